"""Counts of verdicts by event-time window."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress, takewhile
from typing import NamedTuple

import numpy as np

from layerwatch.monitor.heads import Headless
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.records.columns import Columns
from layerwatch.monitor.records.window import WindowRecord
from layerwatch.monitor.watcher.accuracy import Accuracy
from layerwatch.monitor.watcher.classes import OTHER, ClassNames, classes_of
from layerwatch.monitor.watcher.figures import AnswerSums, VersionSums, flag_rate
from layerwatch.monitor.watcher.ranges import Ranges
from layerwatch.times import iso

# Bounds memory and the checkpoint. A window takes four cells, and one for each layer, class and segment.
MAX_CELLS = 40_000
_MAX_VERSIONS = 40  # in a long window; fewer have traffic at any one time


class Scoring(NamedTuple):
    """What some messages have in common."""

    profile: str
    baseline: Baseline | None = None
    served: bool = False

    def classes(self, columns: Columns, names: ClassNames | None) -> list[tuple[str, ...]]:
        head = self.baseline.head if self.baseline else Headless()
        classes = classes_of(columns, head)
        if not (self.served and names):
            return classes
        known = {*head.class_names, *(self.baseline.classes if self.baseline else ())}
        return [names.bounded(own, time, known) for own, time in zip(classes, columns.time, strict=True)]


@dataclass
class Window:
    """The counts of one span of event time."""

    start: int  # ms
    end: int
    part: int = 0  # above 0, it adds to a window of the same span that has been forgotten
    scored: int = 0
    flagged: int = 0
    by_class: dict[str, tuple[int, int]] = field(default_factory=dict)  # scored, flagged
    layer_sums: list[int] = field(default_factory=list)  # thousandths, so that order cannot matter
    layer_count: int = 0
    revisions: int = 0  # records sent so far
    by_segment: dict[str, tuple[int, int]] = field(default_factory=dict)
    accuracy: Accuracy = field(default_factory=Accuracy)
    false_flag_rate: float | None = None  # this and the next are of the profile that scored the most
    calibration_rows: int | None = None
    usual_flag_rate: float | None = None  # the mean over its messages' profiles
    answers: AnswerSums = field(default_factory=AnswerSums)
    by_version: dict[str, VersionSums] = field(default_factory=dict)
    profiles: dict[str, int] = field(default_factory=dict)  # the messages that each scored
    added: int = 0  # when its last message was counted, by the scorers' clock

    @property
    def cells(self) -> int:
        versions = sum([4 + len(sums.classes) for sums in self.by_version.values()])
        return 4 + len(self.by_class) + len(self.by_segment) + len(self.layer_sums) + versions

    def add(self, columns: Columns, scoring: Scoring, names: ClassNames | None = None) -> None:
        profile, baseline, served = scoring
        flags, classes = columns.flagged, []
        self.scored += len(flags)
        self.flagged += sum(flags)
        if served or columns.labels or columns.value or columns.version:
            classes = scoring.classes(columns, names)
            _count(self.by_class, chain.from_iterable(classes), chain(*compress(classes, flags)))
        else:
            _count(self.by_class, columns.prediction, compress(columns.prediction, flags))
        if columns.segment != [None] * len(flags):
            _count(self.by_segment, columns.segment, compress(columns.segment, flags))
        self.answers.add(columns)
        self.profiles[profile] = self.profiles.get(profile, 0) + len(columns)
        leads = self.profiles[profile] == max(self.profiles.values())
        if baseline is not None:
            self.accuracy.add(columns, baseline, served)
            usual = baseline.window_flag_rate if self.usual_flag_rate is None else self.usual_flag_rate
            self.usual_flag_rate = usual + (baseline.window_flag_rate - usual) * len(flags) / self.scored
            if leads or self.false_flag_rate is None:
                self.false_flag_rate = baseline.false_flag_rate
                self.calibration_rows = baseline.everything.scores.rows
        self._add_layers(columns, leads)
        self._add_versions(columns, classes, scoring)

    def _add_layers(self, columns: Columns, leads: bool) -> None:
        rows, depths = columns.layers, set(map(len, columns.layers))
        if len(depths) > 1:
            rows = [row[: min(depths)] for row in rows]
        scores = np.fromiter(chain.from_iterable(rows), float, len(rows) * min(depths))
        sums = list(map(int, np.rint(scores * 1000).reshape(len(rows), min(depths)).sum(0)))
        if len(sums) != len(self.layer_sums):  # the first messages, or a model of another depth
            if not leads:
                return
            self.layer_sums, self.layer_count = [0] * len(sums), 0
        self.layer_sums = [old + new for old, new in zip(self.layer_sums, sums, strict=True)]
        self.layer_count += len(columns)

    def _add_versions(self, columns: Columns, classes: list[tuple[str, ...]], scoring: Scoring) -> None:
        places = defaultdict(list)
        for place, version in enumerate(columns.version):
            if version is not None:
                places[version].append(place)
        for version, own in places.items():
            has_room = version in self.by_version or len(self.by_version) < _MAX_VERSIONS
            sums = self.by_version.setdefault(version if has_room else OTHER, VersionSums())
            sums.add(some := columns.take(own), [classes[place] for place in own])
            if scoring.baseline is not None:
                sums.accuracy.add(some, scoring.baseline, scoring.served)

    def next_record(self, monitor: str, closed: bool) -> WindowRecord:
        start, end = iso(self.start), iso(self.end)
        self.revisions += 1
        rate = flag_rate(self.scored, self.flagged)
        record: WindowRecord = {
            "schema": 1,
            "type": "window",
            "id": f"{monitor}/{start}/{end}" + (f"/{self.part}" if self.part else ""),
            "monitor": monitor,
            "start": start,
            "end": end,
            "scored": rate["scored"],
            "flagged": rate["flagged"],
            "ood_rate": rate["ood_rate"],
            "ood_rate_interval": rate["ood_rate_interval"],
            "false_flag_rate": self.false_flag_rate,
            "usual_flag_rate": self.usual_flag_rate,
            "calibration_rows": self.calibration_rows,
            "by_class": {label: flag_rate(*counts) for label, counts in sorted(self.by_class.items())},
            "by_segment": {name: flag_rate(*counts) for name, counts in sorted(self.by_segment.items())},
            "accuracy": self.accuracy.estimate(self.flagged / self.scored),
            "layers": [round(total / self.layer_count / 1000, 3) for total in self.layer_sums],
            "revision": self.revisions - 1,
            "closed": closed,
            "supplement": self.part > 0,
            "profiles": sorted(self.profiles),
        }
        self.answers.fill(record)
        if self.by_version:
            record["by_version"] = {name: sums.figures() for name, sums in sorted(self.by_version.items())}
        return record


def _count(
    counts: dict[str, tuple[int, int]], names: Iterable[str | None], of_flags: Iterable[str | None]
) -> None:
    hits = Counter(of_flags)
    for name, count in Counter(names).items():
        if name is not None:
            scored, flagged = counts.get(name, (0, 0))
            counts[name] = scored + count, flagged + hits.get(name, 0)


def _by_window(columns: Columns, length: int) -> Iterator[tuple[int, Columns]]:
    """Each window's start and messages. Nearly all come in order of time, and need only be sliced."""
    times, row = columns.time, 0
    if times != sorted(times) and min(times) // length != max(times) // length:
        yield from columns.grouped([time - time % length for time in times]).items()
        return
    while row < len(times):
        start = times[row] - times[row] % length
        stop = bisect_left(times, start + length, row)
        yield start, columns if stop - row == len(times) else columns[row:stop]
        row = stop


@dataclass
class Windows:
    """The windows most recently added to, closed or not, so that late data can revise them."""

    kept: dict[str, Window] = field(default_factory=dict)  # least recently added to first
    due: dict[str, bool] = field(
        default_factory=dict
    )  # those to send when closed; True if changed since a preview
    cells: int = 0
    forgotten: Ranges = field(default_factory=Ranges)  # ms
    parts: int = 0
    class_names: ClassNames = field(default_factory=ClassNames)

    def add(self, columns: Columns, length: int, scoring: Scoring, now: int) -> list[Window]:
        """Count the messages. Returns windows pushed out with counts that were never sent."""
        unsent = []
        for start, group in _by_window(columns, length):
            key = f"{start}+{length}"
            if (window := self.kept.pop(key, None)) is not None:
                self.cells -= window.cells
            else:
                window = Window(start, start + length)
                if start in self.forgotten:
                    window.part = self.parts = self.parts + 1
            window.add(group, scoring, self.class_names)
            self.kept[key], self.due[key], window.added = window, True, now
            self.cells += window.cells
            while self.cells > MAX_CELLS and len(self.kept) > 1:
                oldest = next(iter(self.kept))
                window = self._drop(oldest)
                if self.due.pop(oldest, None) is not None:
                    unsent.append(window)
        return unsent

    def forget(self, before: int) -> None:
        """Those that have been sent, and last added to before that time."""
        old = takewhile(lambda key: (self.kept[key].added or self.kept[key].end) < before, self.kept)
        for key in [key for key in old if key not in self.due]:
            self._drop(key)

    def _drop(self, key: str) -> Window:
        window = self.kept.pop(key)
        self.cells -= window.cells
        self.forgotten.add(window.start, window.end - 1)
        return window

    def close(self, until: int) -> list[Window]:
        """The windows that end by `until` and are owed a record, in order of time."""
        keys = [key for key in self.due if self.kept[key].end <= until]
        for key in keys:
            del self.due[key]
        return sorted((self.kept[key] for key in keys), key=lambda window: window.start)

    def preview(self) -> list[Window]:
        """The open windows with counts that were never sent. They stay open."""
        keys = [key for key, news in self.due.items() if news]
        self.due.update(dict.fromkeys(keys, False))
        return sorted((self.kept[key] for key in keys), key=lambda window: window.start)
