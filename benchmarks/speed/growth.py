"""The `fit` and `score` commands at a tenth of a usual size, at that size, and at ten times it."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.drift.pools import CLINC
from benchmarks.quality.cache import Prepared
from benchmarks.scoring_cost import many
from benchmarks.speed.commands import run, write_rows


def growth(usual: int, precision: str, folder: Path) -> Iterator[tuple]:
    yield "command", "rows", "seconds", "ms for each added row", "peak GB"
    prepared = Prepared(CLINC)
    data, profile = folder / "data.jsonl", folder / "profile"
    calibration = write_rows(folder / "calibration.jsonl", prepared.rows["calibration"])
    commands = {
        "fit": [
            *("--model", prepared.classifier(), "--data", data, "--calibration", calibration),
            *("--precision", precision, "--out", profile, "--trust-calibration"),
        ],
        "score": ["--profile", profile, data],
    }
    for command, arguments in commands.items():
        before = None
        for count in (usual // 10, usual, 10 * usual):
            write_rows(data, many(prepared.rows["reference"], count))
            seconds, peak = run(command, *arguments)
            added = f"{1000 * (seconds - before) / (0.9 * count):.2f}" if before else ""
            before = seconds
            yield command, f"{count:,}", f"{seconds:.0f}", added, f"{peak / 1e9:.2f}"
