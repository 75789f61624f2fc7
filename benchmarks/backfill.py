"""A million rows, killed twice: is each row there once, and does memory stay flat? With and without Ray.

    python -m benchmarks.backfill [--rows N] [--engines local ray] [--workers N]

The model is tiny, so the times are those of everything around it.
"""

import argparse
import csv
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet

import layerwatch
from benchmarks.common import print_table
from tests.support.models import FILMS, make_model

FILES, PART_ROWS = 4, 16_384
STOPS = (1 / 3, 2 / 3, None)  # the share of the parts that is written when each run is killed
WORDS = " ".join(FILMS).split()


class Run(NamedTuple):
    seconds: float
    memory: list[tuple[int, int]]  # how many parts there were, and the bytes of all the job's processes
    children: set[psutil.Process]


def texts(count: int, seed: int) -> Iterator[str]:
    """One in a thousand is blank."""
    rng = random.Random(seed)
    return (" ".join(rng.choices(WORDS, k=rng.randint(2, 4))) if n % 1000 else "" for n in range(count))


def prepare(folder: Path, rows: int) -> None:
    model = make_model(folder / "model", hidden_size=16, intermediate_size=16, num_hidden_layers=1)
    layerwatch.fit(model, list(texts(300, 0)), calibration=list(texts(500, 1)), device="cpu").save(
        folder / "profile"
    )
    (folder / "in").mkdir()
    remaining = texts(rows, 2)
    for number, ids in enumerate(np.array_split(np.arange(rows), FILES)):
        columns = {"id": ids.tolist(), "text": [next(remaining) for _ in ids]}
        if number % 2:
            pyarrow.parquet.write_table(pa.table(columns), folder / "in" / f"{number}.parquet")
        else:
            with (folder / "in" / f"{number}.csv").open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def run(command: list[str], out: Path, stop_at: float | None) -> Run:
    """Sends SIGKILL to the first process alone, once it has written `stop_at` parts."""
    start, memory, seen = time.perf_counter(), [], set()
    with tempfile.TemporaryFile("w+") as log, psutil.Popen(command, stderr=log) as job:
        while job.poll() is None:
            parts, total = len(list(out.glob("part-*"))), 0
            for process in [job, *job.children(recursive=True)]:
                seen.add(process)
                with suppress(psutil.Error):
                    total += process.memory_full_info().pss  # shared pages count once
            memory.append((parts, total))
            if stop_at is not None and parts >= stop_at:
                job.kill()
            time.sleep(1)
        if job.returncode != (0 if stop_at is None else -9):
            log.seek(0)
            sys.exit(f"The job ended with {job.returncode}:\n{log.read()}")
    return Run(time.perf_counter() - start, memory, seen - {job})


def survivors(runs: list[Run]) -> int:
    """Two of Ray's idle agents take a minute to end after a kill."""
    children, deadline = [child for each in runs for child in each.children], time.monotonic() + 120
    while (count := sum(map(is_running, children))) and time.monotonic() < deadline:
        time.sleep(1)
    return count


def is_running(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def audit(table: pa.Table, rows: int) -> tuple[int, int, int]:
    """Rows that are lost, that are there again, and that have a wrong place or text or lack their verdict."""
    ids = table["id"].cast(pa.int64()).to_numpy()
    files = np.array_split(np.arange(rows), FILES)
    places = [(str(number), row) for number, some in enumerate(files) for row in range(1, len(some) + 1)]
    due, stems = (
        list(texts(rows, 2)),
        {name: Path(name).stem for name in table["source"].unique().to_pylist()},
    )
    found = zip(ids, *(table[name].to_pylist() for name in ("source", "row", "text", "score")), strict=True)
    wrong = sum(
        (stems[source], row) != places[n] or text != due[n] or (score is None) != (not text)
        for n, source, row, text, score in found
    )
    distinct = len(np.unique(ids))
    return rows - distinct, len(ids) - distinct, wrong


def peaks(runs: list[Run]) -> str:
    """For each run, in MB: the peak over the first half of the parts that it wrote, and over the second."""
    cells = []
    for each in runs:
        first, last = each.memory[0][0], each.memory[-1][0]
        halves = [
            [size for parts, size in each.memory if (2 * parts > first + last) == late] for late in (0, 1)
        ]
        cells.append(" → ".join(f"{max(half, default=0) / 1e6:,.0f}" for half in halves))
    return ", ".join(cells)


def measure(folder: Path, rows: int, engines: list[str], workers: int) -> Iterator[tuple]:
    yield (
        "engine",
        "rows",
        "lost",
        "repeated",
        "wrong",
        "same as the first",
        "peak MB",
        "left running",
        "seconds",
    )
    first = None
    for engine in engines:
        out = folder / engine
        command = [
            sys.executable,
            "-m",
            "layerwatch",
            "score",
            folder / "in",
            "--profile",
            folder / "profile",
        ]
        command += ["--out", out, "--keep-columns", "id", "--device", "cpu", "--part-rows", PART_ROWS]
        command += ["--engine", "ray", "--workers", workers] if engine == "ray" else []
        runs = [run([*map(str, command)], out, stop and stop * rows / PART_ROWS) for stop in STOPS]
        table = pyarrow.parquet.read_table(out)
        same = "" if first is None else "yes" if table.equals(first) else "no"
        first = table if first is None else first
        left, seconds = survivors(runs), sum(each.seconds for each in runs)
        yield engine, f"{len(table):,}", *audit(table, rows), same, peaks(runs), left, f"{seconds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--engines", nargs="+", choices=["local", "ray"], default=["local", "ray"])
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), options.rows)
        print_table(measure(Path(folder), options.rows, options.engines, options.workers))


if __name__ == "__main__":
    main()
