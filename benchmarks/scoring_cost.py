"""The time of the default detector, or of a companion, beside the model's. See docs/benchmarks.md."""

import argparse
import resource
import statistics
import time
from collections.abc import Iterator
from copy import copy
from itertools import cycle, islice

import layerwatch
from benchmarks.common import texts
from benchmarks.quality.cache import Prepared
from benchmarks.quality.tasks import TASKS
from layerwatch.connectors.files import Row

_BATCH, _ROUNDS = 256, 5
_COMPANION_BATCH, _COMPANION_MESSAGES = 64, 448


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


def companion_cost(profile: layerwatch.Profile, messages: list[str]) -> str:
    """In CPU time, of encoding and scoring. The two take turns on each batch, which gives one ratio."""
    alone = copy(profile.encoder)
    alone.companion = None
    ways, ratios = ((alone, profile.fit.detector.own), (profile.encoder, profile.fit.detector)), []
    for start in range(0, len(messages), _COMPANION_BATCH):
        seconds = []
        for encoder, detector in ways:
            began = time.process_time()
            detector.score(encoder.encode(messages[start : start + _COMPANION_BATCH]))
            seconds.append(time.process_time() - began)
        ratios.append(seconds[1] / seconds[0])
    return f"{statistics.median(ratios):.2f} times the CPU time ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scoring_cost", description=__doc__)
    parser.add_argument("--task", default="clinc150", choices=[task.name for task in TASKS])
    parser.add_argument("--reference-rows", type=int, default=200_000)
    parser.add_argument("--companion", help="Measure this companion's cost instead.")
    parser.add_argument("--precision")
    options = parser.parse_args()

    prepared = Prepared(next(task for task in TASKS if task.name == options.task))
    rows = prepared.rows
    reference = many(rows["reference"], options.reference_rows)
    profile = layerwatch.fit(
        prepared.classifier(),
        reference,
        calibration=rows["calibration"][:100] if options.companion else rows["calibration"],
        trust_calibration=True,
        companion=options.companion,
        precision=options.precision,
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"Fitted on {profile.fit.counts} in a peak of {peak:.2f} GB")
    if options.companion:
        print(profile.fit.companion_note)
        print("With it:", companion_cost(profile, [row.text for row in rows["known"][:_COMPANION_MESSAGES]]))
        return
    print("Normal traffic:", cost(profile, [row.text for row in rows["known"][:768]]))
    print("OOD traffic:", cost(profile, texts("trec/train")[:768]))


if __name__ == "__main__":
    main()
