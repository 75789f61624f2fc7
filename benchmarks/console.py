"""Times the console's answers over HTTP, with a large store and with a small one."""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from benchmarks.common import print_table, rows
from layerwatch.connectors.kafka.embedded import embedded_broker
from layerwatch.monitor.config.settings import Settings
from layerwatch.review.console import serve_console
from layerwatch.review.store import Store
from layerwatch.times import now
from tests.support.reviews import Api, fill, record

_SMALL = 2_000
_ROUNDS = 20
_LIST = {"state": "open", "limit": 100, "brief": True}  # as the page asks
_READS = {
    "The queue": ("items", _LIST),
    "The queue as whole records": ("items", {"limit": 100}),
    "Most repeated first": ("items", _LIST | {"order": "repeats"}),
    "One predicted class": ("items", _LIST | {"prediction": "balance"}),
    "Search for a rare word": ("items", _LIST | {"search": "visa"}),
    "Search for two common words": ("items", _LIST | {"search": "what the"}),
    "Search for one letter, which nearly all have": ("items", _LIST | {"search": "e"}),
    "Grouped by similarity": ("groups", {"state": "open"}),
    "The overview": ("overview", {}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=200_000)
    size = parser.parse_args().items
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kafka = {"bootstrap_servers": stack.enter_context(embedded_broker()), "topics": {"input": "in"}}
        apis = []
        for count in (_SMALL, size):
            review = {"listen": "127.0.0.1:0", "store": make_store(folder / f"{count}.db", count)}
            apis.append(
                Api(stack.enter_context(serve_console(Settings(profile="", kafka=kafka, review=review))))
            )
        print_table(table(apis, size))


def make_store(path: Path, count: int) -> Path:
    """clinc150's texts, each with a number that keeps it distinct, and made-up scores."""
    texts, chance, vectors = rows("clinc150/train"), random.Random(0), np.random.default_rng(0)
    directions = {row.label: vectors.normal(size=64) for row in texts}
    started, moment = time.perf_counter(), now()

    def made(n):
        row = chance.choice(texts)
        return record(
            f"{row.text} {n}",
            n,
            score := chance.expovariate(0.2),
            moment - 10_000 * (count - n),
            p_value=max(0.001, 0.05 / (1 + score)),
            prediction=row.label,
            embedding=(11 * (directions[row.label] + vectors.normal(size=64))).round().astype(int).tolist(),
            neighbours=[
                {"text": near.text, "label": near.label, "similarity": 0.5}
                for near in chance.sample(texts, 3)
            ],
        )

    with closing(Store(path, create=True)) as store:
        for start in range(0, count, 200):
            fill(store, map(made, range(start, min(count, start + 200))), moment)
    speed = count / (time.perf_counter() - started)
    print(f"{count:,} items take {path.stat().st_size / 1e6:.0f} MB, and went in at {speed:,.0f} a second.\n")
    return path


def table(apis: list[Api], size: int):
    yield (
        "request",
        f"{_SMALL:,} items, median ms",
        f"{size:,} items, median ms",
        "slowest",
        "ratio of medians",
    )

    def reading(name, query):
        return lambda api: timed(api.get, name, **query)

    def deciding(count):
        def work(api):
            items = api.items(state="open", limit=count, brief=True)
            return timed(lambda: len(api.decide(items, "out_of_scope")[1]["changed"]) / len(items))

        return work

    works = {title: reading(*asked) for title, asked in _READS.items()}
    for title, work in (works | {"A decision": deciding(1), "A decision on 50 items": deciding(50)}).items():
        # In turns, so that both meet the same noise. The first round warms up.
        small, large = zip(*[[work(api) for api in apis] for _ in range(_ROUNDS + 1)][1:], strict=True)
        medians = statistics.median(small), statistics.median(large)
        yield title, *(f"{ms:.0f}" for ms in (*medians, max(large))), f"{medians[1] / medians[0]:.1f}"


def timed(call, *arguments, **keywords) -> float:
    started = time.perf_counter()
    assert call(*arguments, **keywords)
    return 1000 * (time.perf_counter() - started)


if __name__ == "__main__":
    main()
