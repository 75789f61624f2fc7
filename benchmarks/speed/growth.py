"""The `fit` and `score` commands at a tenth of a usual size, at that size, and at ten times it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.drift.pools import CLINC
from benchmarks.quality.cache import Prepared
from benchmarks.scoring_cost import many


def growth(usual: int, precision: str, folder: Path) -> Iterator[tuple]:
    yield "command", "rows", "seconds", "ms for each added row", "peak GB"
    prepared = Prepared(CLINC)
    data, profile = folder / "data.jsonl", folder / "profile"
    calibration = _write(folder / "calibration.jsonl", prepared.rows["calibration"])
    commands = {
        "fit": [
            *("--model", prepared.classifier(), "--data", data, "--calibration", calibration),
            *("--precision", precision, "--out", profile),
        ],
        "score": ["--profile", profile, data],
    }
    for command, arguments in commands.items():
        before = None
        for count in (usual // 10, usual, 10 * usual):
            _write(data, many(prepared.rows["reference"], count))
            seconds, peak = _run(command, *arguments, "--device", "cpu")
            added = f"{1000 * (seconds - before) / (0.9 * count):.2f}" if before else ""
            before = seconds
            yield command, f"{count:,}", f"{seconds:.0f}", added, f"{peak / 1e9:.2f}"


def _write(path: Path, rows) -> Path:
    path.write_text("".join(json.dumps({"text": row.text, "label": row.label}) + "\n" for row in rows))
    return path


def _run(*arguments: object) -> tuple[float, int]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "layerwatch", *map(str, arguments)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"layerwatch {arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024
