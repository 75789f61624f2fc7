"""Times the console's answers over HTTP: with many items and with few, or with a year of windows."""

import argparse
import gc
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path

import numpy as np
import orjson

from benchmarks.common import print_table, rows
from layerwatch.connectors.kafka.embedded import embedded_broker
from layerwatch.review.history import watcher_records
from layerwatch.review.store import Store
from layerwatch.times import iso, now
from tests.support.history import MINUTE, full_window
from tests.support.reviews import NOW, Api, fill, incident, record, surge, tell
from tests.support.services import console_process

_SMALL = 2_000
_ROUNDS = 20
_YEAR = 365 * 1440  # minutes
_SPANS = {
    "An hour": 1,
    "A day": 24,
    "25 hours": 25,
    "A week": 168,
    "29 days": 696,
    "90 days": 2160,
    "A year": 8760,
}
_LIST = {"state": "open", "limit": 100, "brief": True}  # as the page asks
_READS = {
    "Topics": ("topics", {"state": "open"}),
    "Topics of a rare word": ("topics", {"state": "open", "search": "visa"}),
    "Strangest first": ("items", _LIST),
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
    parser.add_argument("--history", action="store_true", help="Time the overview of a year instead.")
    parser.add_argument("--classes", type=int, default=10, help="In each window of that year.")
    parser.add_argument(
        "--store", type=Path, help="Keep those items or that year in this file, to time it again."
    )
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kafka = {"bootstrap_servers": stack.enter_context(embedded_broker()), "topics": {"input": "in"}}

        def serve(store: Path) -> Api:
            config = {"name": "test", "profile": "unused", "kafka": kafka}
            return Api(stack.enter_context(console_process(config, store))[1])

        if arguments.history:
            scored = make_year(path := arguments.store or folder / "year.db", arguments.classes)
            time_erasure(path)
            print_table(ranges(serve(path), scored))
        else:
            size = arguments.items
            paths = {folder / "small.db": _SMALL, arguments.store or folder / "large.db": size}
            stores = [path if path.exists() else make_store(path, count) for path, count in paths.items()]
            print_table(table(list(map(serve, stores)), size))


def make_year(path: Path, classes: int) -> np.ndarray:
    """One-minute windows with labels and two versions, an incident a day, and a surge every two hours.

    Returns each window's messages. A week's figures repeat, since making them up takes long.
    """
    names = [f"class_{n}" for n in range(classes)]
    week = [full_window(minute, names) for minute in range(7 * 1440)]
    if not path.exists():
        with closing(Store(path, create=True)) as store:
            started = time.process_time()
            for first in range(0, _YEAR, 1440):
                add_day(store, first, week)
            print(f"The windows went in at {_YEAR / (time.process_time() - started):,.0f} a second of CPU.")
    print(f"{_YEAR:,} windows with {classes} classes take {path.stat().st_size / 1e6:.0f} MB.\n")
    return np.resize([each["scored"] for each in week], _YEAR)


def add_day(store: Store, first: int, week: list[dict]) -> None:
    times = [iso(NOW + MINUTE * minute) for minute in range(first, first + 1441)]
    arrival = NOW + MINUTE * (first + 1440)
    with store.writing() as database, watcher_records(database, "test", arrival) as keep:
        for minute, (start, end) in enumerate(pairwise(times), first):
            keep(
                orjson.dumps(
                    week[minute % len(week)] | {"id": f"test/{start}/{end}", "start": start, "end": end}
                )
            )
    surges = (surge(id=f"s{minute}", minute=minute, minutes=30) for minute in range(first, first + 1440, 120))
    tell(store, incident(id=f"i{first}", onset=times[0], end=times[90]), *surges, now=arrival)


def time_erasure(path: Path) -> None:
    """Decisions wait for as long as this takes."""
    with closing(Store(path)) as store:
        with store.writing() as database:
            database.execute("REPLACE INTO erasure_due VALUES (1)")
        started, cpu = time.perf_counter(), time.process_time()
        store.erase()
    wall, cpu = time.perf_counter() - started, time.process_time() - cpu
    print(f"Erasing took {wall:.1f} s, and {cpu:.1f} s of CPU time.\n")


def ranges(api: Api, scored: np.ndarray):
    """Each length at 20 random places, which start and end in the middle of an hour. Each sum is checked."""
    yield "range", "median ms", "slowest"
    chance = random.Random(0)
    gc.freeze()  # or this process would now and then pause to walk through torch's objects
    for title, hours in _SPANS.items():
        walls = []
        for _ in range(_ROUNDS + 1):  # the first warms up
            minutes = 60 * hours - 7
            first = chance.randrange(_YEAR - minutes)
            started = time.perf_counter()
            found = api.get("overview", since=NOW + MINUTE * first, until=NOW + MINUTE * (first + minutes))
            walls.append(1000 * (time.perf_counter() - started))
            assert found["total"]["scored"] == scored[first : first + minutes].sum()
        yield title, f"{statistics.median(walls[1:]):.0f}", f"{max(walls[1:]):.0f}"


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
