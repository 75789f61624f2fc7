"""The default detector's time beside the encoder's, with a reference of any size. See docs/benchmarks.md."""

import argparse
import resource
import statistics
import time
from collections.abc import Iterator
from itertools import cycle, islice

import layerwatch
from benchmarks.common import texts
from benchmarks.quality.cache import Prepared
from benchmarks.quality.tasks import TASKS
from layerwatch.connectors.files import Row

_BATCH, _ROUNDS = 256, 5


def many(rows: list[Row], count: int) -> Iterator[Row]:
    """The rows again and again, each time after another number, so that they stay distinct."""
    for i, row in enumerate(islice(cycle(rows), count)):
        yield Row(f"{i // len(rows)} {row.text}" if i >= len(rows) else row.text, row.label)


def cost(profile: layerwatch.Profile, messages: list[str]) -> str:
    """Judging is all that follows the encoder: scores, p-values, and the neighbours of flags."""
    ratios = []
    for _ in range(_ROUNDS):
        encoding = judging = flagged = 0
        for start in range(0, len(messages), _BATCH):
            began = time.perf_counter()
            features = profile.encoder.encode(messages[start : start + _BATCH])
            between = time.perf_counter()
            flagged += sum(verdict.flagged for verdict in profile.judge(features))
            encoding, judging = encoding + between - began, judging + time.perf_counter() - between
        ratios.append(judging / encoding)
    return (
        f"{flagged / len(messages):.0%} flagged; judging takes {statistics.median(ratios):.1%} of the "
        f"encoder's time ({min(ratios):.1%} to {max(ratios):.1%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scoring_cost", description=__doc__)
    parser.add_argument("--task", default="clinc150", choices=[task.name for task in TASKS])
    parser.add_argument("--reference-rows", type=int, default=200_000)
    options = parser.parse_args()

    prepared = Prepared(next(task for task in TASKS if task.name == options.task))
    rows = prepared.rows
    reference = many(rows["reference"], options.reference_rows)
    profile = layerwatch.fit(
        prepared.classifier(), reference, calibration=rows["calibration"], trust_calibration=True
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"Fitted on {profile.fit.counts} in a peak of {peak:.2f} GB")
    print("Normal traffic:", cost(profile, [row.text for row in rows["known"][:768]]))
    print("OOD traffic:", cost(profile, texts("trec/train")[:768]))


if __name__ == "__main__":
    main()
