"""Five intents that the classifier lacks, each 1% of traffic, and noise: where does the queue show them?

The classifier is that of the quality benchmark's banking77 task. Messages are scored, written as review
records and taken in as by a running monitor. The rows are those that the queue's page gets from the API.
"""

import argparse
import json
import random
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from typing import NamedTuple

import layerwatch
from benchmarks.common import print_table, rows
from benchmarks.quality.cache import Prepared
from benchmarks.quality.tasks import MAX_TOKENS, TASKS
from layerwatch.connectors.kafka.embedded import embedded_broker
from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.profile.flag_probabilities import FlagProbabilities
from layerwatch.monitor.profile.scoring import stream_verdicts
from layerwatch.monitor.scorer.outputs import RecordWriter
from layerwatch.review.console import serve_console
from layerwatch.review.intake import HOUR
from layerwatch.review.listed import Listed
from layerwatch.review.store import Store
from layerwatch.text import digest
from tests.support.reviews import NOW, Api, fill

INTENTS, SHARE, NOISE_SHARE, ROWS = 5, 0.01, 0.02, 50
_BATCH = 32  # messages
_NOISE = "noise"
_LOOKS = 12  # at the queue in the hour, if it is watched


class Shown(NamedTuple):
    """One draw's queue."""

    ranks: list[int | None]  # of each intent's first row, if that is among the first ROWS
    sizes: list[int]  # of those rows, in items
    purities: list[float]
    noise: int  # rows among the first 20


class Traffic:
    def __init__(self, companion: str | None, highest_rate: float) -> None:
        prepared = Prepared(next(task for task in TASKS if task.name == "banking77"))
        training, calibration = (
            prepared.rows["reference"] + prepared.rows["standardising"],
            prepared.rows["calibration"],
        )
        self.profile = layerwatch.fit(
            prepared.classifier(),
            training,
            calibration=calibration,
            companion=companion,
            false_flag_rate=highest_rate,
            max_tokens=MAX_TOKENS,
        )
        used = {digest(row.text) for row in training + calibration}
        unused = {digest(row.text): row for row in rows("banking77/test") + rows("banking77/train")}
        unused = [row for key, row in unused.items() if key not in used]
        self.known = [row.text for row in unused if row.label in prepared.labels]
        self.total = round(len(self.known) / (1 - INTENTS * SHARE - NOISE_SHARE))
        self.new: dict[str, list[str]] = {}
        for row in unused:
            if row.label not in prepared.labels:
                self.new.setdefault(row.label, []).append(row.text)
        self._verdicts = {}

    def draw(self, seed: int) -> tuple[list[str], dict[str, str | None]]:
        """The intents, and each message in its order, with its intent if that is new."""
        chance = random.Random(seed)
        intents = chance.sample(sorted(self.new), INTENTS)
        messages = [(text, None) for text in self.known]
        messages += [
            (text, name)
            for name in intents
            for text in chance.sample(self.new[name], round(SHARE * self.total))
        ]
        messages += [(noise(chance), _NOISE) for _ in range(round(NOISE_SHARE * self.total))]
        chance.shuffle(messages)
        return intents, dict(messages)

    def reviews(self, texts: list[str], settings: Settings, rate: float) -> Iterator[list[dict]]:
        """Each batch's records. A text is put through the model once, whichever draws it is in."""
        fresh = [text for text in texts if text not in self._verdicts]
        self._verdicts.update(zip(fresh, stream_verdicts(self.profile, fresh), strict=True))
        probabilities, writer = (
            FlagProbabilities(self.profile.calibration),
            RecordWriter(settings, self.profile.id),
        )
        for start in range(0, len(texts), _BATCH):
            batch = texts[start : start + _BATCH]
            verdicts = [self._verdicts[text].copy() for text in batch]
            for verdict in verdicts:
                verdict.flagged = verdict.p_value <= rate
            verdicts = probabilities.add(batch, verdicts)
            messages = [
                Message(Record("in", 0, n, NOW + n * HOUR // len(texts), b""), None, text, None)
                for n, text in enumerate(batch, start)
            ]
            yield [json.loads(output.value) for output in writer.reviews(messages, verdicts)]


def noise(chance: random.Random) -> str:
    length = chance.randint(4, 14)
    return chance.choice(
        [
            "".join(chance.choices(".?!,-", [9, 3, 2, 1, 1], k=length)),
            (chance.choice("abcdefghijklmnopqrstuvwxyz") * length).capitalize(),
            "".join(chance.choices("🙂👍😡🙏💸", k=length // 3)),
            "".join(chance.choices("asdfghjkl", k=length + 2)),
        ]
    )


def take_in(store: Store, batches: list[list[dict]], budget: int | None, is_watched: bool) -> None:
    """Into an empty store. If `is_watched`, the hour before was full, and the queue is loaded often."""
    with store.writing() as database:
        for table in ("items", "seen", "over_budget"):
            database.execute(f"DELETE FROM {table}")
        if is_watched:
            database.execute("INSERT INTO over_budget VALUES (?, 1, ?)", (NOW // HOUR - 1, NOW))
    listed = Listed(store)
    for number, batch in enumerate(batches, 1):
        with listed.newest() as newest:
            fill(store, batch, NOW + HOUR * number // len(batches), budget, newest)
        if is_watched and number % (len(batches) // _LOOKS) == 0:
            with listed.reading():
                pass


def page_rows(api: Api, order: str) -> list[list[str]]:
    """The texts of each row, with the one that it displays first."""
    items = api.items(state="open", brief=True)
    by_key = {item["key"]: item for item in items}
    groups = [] if order == "strangest" else api.get(order, state="open")[order]
    grouped = [[item["key"] for item in group["items"] + group.get("unlisted", [])] for group in groups]
    placed = {key for keys in grouped for key in keys}
    listed = grouped + [[key] for key in by_key if key not in placed]
    return [[by_key[key]["snippet"] for key in keys] for keys in listed[:ROWS]]


def judged(listed: list[list[str]], intents: list[str], truth: dict[str, str | None]) -> Shown:
    """A row shows an intent if the text that it displays is of that intent, and most of its items are."""
    of_snippet = {text[:240]: intent for text, intent in truth.items()}
    first: dict[str | None, tuple[int, int, float]] = {}
    noise_rows = 0
    for rank, texts in enumerate(listed, 1):
        kinds = [of_snippet[text] for text in texts]
        if (purity := kinds.count(kinds[0]) / len(kinds)) > 0.5:
            first.setdefault(kinds[0], (rank, len(kinds), purity))
            noise_rows += kinds[0] == _NOISE and rank <= 20
    found = [first[name] for name in intents if name in first]
    ranks = [first[name][0] if name in first else None for name in intents]
    return Shown(ranks, [size for _, size, _ in found], [purity for *_, purity in found], noise_rows)


def summary(results: dict[tuple[str, str, float], list[Shown]]):
    yield (
        "order",
        "flags kept",
        "false-flag rate",
        "draws with all five",
        "intents shown",
        "median rank",
        "items in its row",
        "purity",
        "noise in the first 20",
    )
    for (order, kept, rate), draws in results.items():
        ranks = [rank for each in draws for rank in each.ranks]
        yield (
            order,
            kept,
            f"{rate:.0%}",
            f"{sum(all(each.ranks) for each in draws)} of {len(draws)}",
            f"{sum(map(bool, ranks))} of {len(ranks)}",
            f"{statistics.median(rank or float('inf') for rank in ranks):g}",
            f"{statistics.mean([size for each in draws for size in each.sizes] or [0]):.1f}",
            f"{statistics.mean([purity for each in draws for purity in each.purities] or [0]):.2f}",
            f"{statistics.mean(each.noise for each in draws):.1f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument(
        "--budget", type=int, default=100, help="review.max_per_hour. The traffic is one hour's."
    )
    parser.add_argument("--companion", help="As for fit.")
    parser.add_argument(
        "--rates", type=float, nargs="+", default=[0.05, 0.02, 0.1, 0.2], help="False-flag rates."
    )
    options = parser.parse_args()
    traffic, results = Traffic(options.companion, max(options.rates)), {}
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "review.db"
        store = stack.enter_context(closing(Store(path, create=True)))
        kafka = {"bootstrap_servers": stack.enter_context(embedded_broker()), "topics": {"input": "in"}}
        settings = Settings(
            name="test", profile="", kafka=kafka, review={"listen": "127.0.0.1:0", "store": path}
        )
        api = Api(stack.enter_context(serve_console(settings)))
        for rate, seed in product(options.rates, range(options.draws)):
            intents, truth = traffic.draw(seed)
            batches = list(traffic.reviews(list(truth), settings, rate))
            flags = [review for batch in batches for review in batch]
            kinds = [truth[review["text"]] for review in flags]
            print(f"Draw {seed}: {len(truth):,} messages, {len(flags)} flags, {kinds.count(None)} false.")
            print("  flags:", ", ".join(f"{name} {kinds.count(name)}" for name in intents))
            strangest = sorted(flags, key=lambda review: (review["p_value"], -review["score"]))
            most = options.budget
            ways = [
                ("all", [flags], None, False, ("topics", "groups", "strangest")),
                (f"{most} by the budget", batches, most, False, ("topics",)),
                (f"{most} by the budget, watched", batches, most, True, ("topics",)),
                (f"the {most} strangest", [strangest[:most]], None, False, ("groups",)),
            ]
            if rate != options.rates[0]:
                ways = [("all", [flags], None, False, ("topics",))]
            for kept, arrivals, budget, is_watched, orders in ways:
                take_in(store, arrivals, budget, is_watched)
                for order in orders:
                    shown = judged(page_rows(api, order), intents, truth)
                    results.setdefault((order, kept, rate), []).append(shown)
                    print(f"  ranks by {order}, keeping {kept}:", shown.ranks)
    print()
    print_table(summary(results))


if __name__ == "__main__":
    main()
