"""The day-one steps of docs/getting-started.md, on a chatbot whose traffic is half out of scope.

The set's real messages are shuffled. One half is the first day's traffic, where the set's labels stand in
for a reviewer. All figures are from the other half, and from two sets of foreign text. That half has under
500 messages, so each stream is also resampled to 5,000, with the repeat filter off.
"""

import argparse
import logging
import random
from collections.abc import Iterator

import numpy as np

import layerwatch
from benchmarks.common import print_table, rows
from benchmarks.quality.cache import Prepared
from benchmarks.quality.tasks import TASKS
from benchmarks.remembering import Remembering
from layerwatch.connectors.files import Row
from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.replay import replay_verdicts

_FOREIGN_SHARE, _SECONDS_APART, _WINDOW_SECONDS = 0.2, 6, 1200
_RESAMPLED = 5_000
_START = 1_700_000_000_000


class DayOne:
    def __init__(self) -> None:
        prepared = Prepared(next(task for task in TASKS if task.name == "hint3-curekart"))
        parts = prepared.rows
        parts["banking77"] = rows("banking77/test")[:600]
        self._encoder = Remembering(
            prepared, ["reference", "standardising", "calibration", "known", "near", "banking77", "far/sst2"]
        )
        self._reference = parts["reference"] + parts["standardising"]
        self._real = parts["calibration"] + parts["known"] + parts["near"]
        self._foreign = {"banking77": parts["banking77"], "sst2": parts["far/sst2"]}

    def run(self, seed: int) -> Iterator[tuple[str, dict[str, float]]]:
        chance = random.Random(seed)
        real = chance.sample(self._real, len(self._real))
        first, later = real[: len(real) // 2], real[len(real) // 2 :]
        unlabelled, in_scope = [Row(row.text) for row in first], [row for row in first if row.label != "oos"]
        profile = self._encoder.fit(self._reference, calibration=in_scope, traffic=unlabelled)
        try:
            layerwatch.calibrate(profile, unlabelled)
            refused = False
        except layerwatch.InputError:
            refused = True
        yield (
            "Day one",
            self._measure(profile, later, chance) | {"All traffic refused as calibration": refused},
        )
        taught, rest = in_scope[: len(in_scope) // 2], in_scope[len(in_scope) // 2 :]
        feedback = layerwatch.Feedback(taught, [row.text for row in first if row.label == "oos"])
        profile = self._encoder.fit(self._reference, calibration=rest, traffic=unlabelled, feedback=feedback)
        yield "With feedback", self._measure(profile, later, chance)

    def _measure(
        self, profile: layerwatch.Profile, later: list[Row], chance: random.Random
    ) -> dict[str, float]:
        usual = _judged(profile, later)
        flags = np.array([verdict.flagged for _, verdict in usual])
        is_oos = np.array([row.label == "oos" for row in later])
        steady = _replay(profile, usual)
        accuracies = [record["accuracy"] for record in steady if record["type"] == "window"]
        figures = {
            "In scope, flagged": flags[~is_oos].mean(),
            "Out of scope, flagged": flags[is_oos].mean(),
            "True accuracy": np.mean([verdict.prediction == row.label for row, verdict in usual]),
            "Estimated accuracy": np.mean([accuracy["estimate"] for accuracy in accuracies]),
            "Windows marked reliable": np.mean([accuracy["reliable"] for accuracy in accuracies]),
            "Paged on steady traffic": _pages(steady),
            "The same, resampled": _pages(
                _replay(profile, chance.choices(usual, k=_RESAMPLED), repeat_horizon=0)
            ),
        }
        for name, some in self._foreign.items():
            foreign = _judged(profile, some)
            mixed = usual + foreign[: round(len(usual) * _FOREIGN_SHARE / (1 - _FOREIGN_SHARE))]
            resampled = [
                chance.choice(foreign if chance.random() < _FOREIGN_SHARE else usual)
                for _ in range(_RESAMPLED)
            ]
            figures |= {
                f"`{name}`, flagged": np.mean([verdict.flagged for _, verdict in foreign]),
                f"Paged with 20% `{name}`": _pages(_replay(profile, chance.sample(mixed, len(mixed)))),
                f"The same, resampled with `{name}`": _pages(_replay(profile, resampled, repeat_horizon=0)),
            }
        return figures


def _judged(profile: layerwatch.Profile, some: list[Row]) -> list[tuple[Row, layerwatch.Verdict]]:
    return list(zip(some, layerwatch.score(profile, some), strict=True))


def _replay(
    profile: layerwatch.Profile, stream: list[tuple[Row, layerwatch.Verdict]], **drift: int
) -> list[dict]:
    settings = Settings(
        name="day-one",
        profile="unused",
        kafka={"topics": {"input": "in"}},
        window={"seconds": _WINDOW_SECONDS},
        drift=drift,
    )
    judged = (
        (Message(Record("in", 0, n, _START + 1000 * _SECONDS_APART * n, b""), None, row.text, None), verdict)
        for n, (row, verdict) in enumerate(stream)
    )
    return list(replay_verdicts(profile, judged, settings))


def _pages(records: list[dict]) -> bool:
    return any(record["type"] == "incident" for record in records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    logging.getLogger("layerwatch").setLevel(logging.ERROR)
    day_one = DayOne()
    trials = [dict(day_one.run(seed)) for seed in range(parser.parse_args().trials)]
    for way in trials[0]:
        figures = {name: [trial[way][name] for trial in trials] for name in trials[0][way]}
        lines = [
            (name, f"{np.mean(each):.1%}", f"{min(each):.0%} to {max(each):.0%}")
            for name, each in figures.items()
        ]
        print_table(iter([(way, "mean", "range"), *lines]))


if __name__ == "__main__":
    main()
