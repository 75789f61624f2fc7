"""Holds scored messages until they can be tested in order of event time."""

import heapq
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from layerwatch.monitor.records.columns import Columns, ScoredMessage
from layerwatch.monitor.records.scores import ScoresRecord
from layerwatch.monitor.watcher.event_time import END, Place
from layerwatch.monitor.watcher.ranges import Ranges

# The buffer's size is counted in messages, of under 1 kB each. A flag also holds an embedding,
# and a record takes room in the checkpoint.
MAX_SIZE = 100_000
_FLAG_SIZE, _RECORD_SIZE = 2, 10
_EXCESS_PARTS = 10  # a full buffer lets go of about one part in this many
_SAMPLE_STEP = 32  # that part is found from every so many messages


class Run(NamedTuple):
    """Consecutive messages of one profile's records. A message names its version's own profile, if any."""

    profile: str
    columns: Columns
    served: bool = False  # the answers are production's


def by_profile(main: str, columns: Columns) -> dict[str, Columns]:
    """Under the profile that scored each."""
    return columns.grouped(own or main for own in columns.profile) if columns.profile else {main: columns}


@dataclass
class Batch:
    """What still waits of one scores record."""

    number: int  # in order of arrival
    offset: int | None  # of the record in the scores topic, if it can be read again from there
    sent: int  # tells the record from another at that offset, in a recreated topic
    redelivered: Ranges  # input offsets that an earlier record had brought
    released: int = 0  # messages
    source: str = ""
    profile: str = ""
    entries: list[ScoredMessage] = field(default_factory=list)  # only in a checkpoint that holds them
    served: bool = False

    def fill(self, record: ScoresRecord) -> Columns:
        """Returns the record's messages that wait, in order."""
        columns = record["columns"]
        if self.redelivered.spans:
            columns = columns.take(
                [row for row, at in enumerate(columns.offset) if at not in self.redelivered]
            )
        if columns.time != sorted(columns.time) or columns.offset != sorted(columns.offset):
            columns = columns.take(_order(columns))
        self.source, self.profile = f"{record['topic']}/{record['partition']}", record["profile"]
        self.served = record.get("served", False)
        return columns[self.released :] if self.released else columns


class ReorderBuffer:
    """Releases messages by time, then by input offset, then by the name of their partition."""

    def __init__(self, saved: Iterable[Batch] = ()) -> None:
        self._batches = {batch.number: batch for batch in saved}
        self._waiting: dict[int, Columns] = {}  # by batch; none for one that has yet to be read again
        self._arrivals = deque(self._batches)  # may hold numbers of batches that have left
        self._heads: list[tuple[Place, int]] = []  # a heap of each batch's first place and its number
        self._unread = deque(batch for batch in self._batches.values() if not batch.entries)
        self._size = 0
        for batch in self._batches.values():
            if batch.entries:
                self._hold(batch, Columns.of(batch.entries))
                batch.entries = []

    @property
    def oldest(self) -> int | None:
        """The number of the batch that has waited longest."""
        while self._arrivals and self._arrivals[0] not in self._batches:
            self._arrivals.popleft()
        return self._arrivals[0] if self._arrivals else None

    @property
    def earliest(self) -> Place:
        """No waiting message comes before this."""
        if self._unread:
            return 0, 0
        return self._heads[0][0] if self._heads else END

    @property
    def next_unread(self) -> Batch | None:
        """After a restart, the first batch whose record must be read again."""
        return self._unread[0] if self._unread else None

    def saved(self, whole: bool = False) -> list[Batch]:
        """With their messages if `whole`, and otherwise only where those cannot be read again."""
        return [
            replace(batch, entries=self._waiting[number].rows())
            if number in self._waiting and (whole or batch.offset is None)
            else replace(batch, source="", profile="")
            for number, batch in self._batches.items()
        ]

    def add(self, batch: Batch, columns: Columns) -> None:
        if len(self._arrivals) > 2 * len(self._batches):  # one that waits long must not make it grow
            self._arrivals = deque(self._batches)
        self._batches[batch.number] = batch
        self._arrivals.append(batch.number)
        self._hold(batch, columns)

    def refill(self, record: ScoresRecord | None) -> None:
        """Gives `next_unread` its record again, or drops it if that is gone."""
        batch = self._unread.popleft()
        if record is not None and (columns := batch.fill(record)):
            self._hold(batch, columns)
        else:
            del self._batches[batch.number]

    def release(self, until: Place) -> list[Run]:
        """The messages up to and including that place."""
        parts: list[tuple[Batch, Columns]] = []
        while self._heads and self._heads[0][0] <= until:
            batch = self._batches[heapq.heappop(self._heads)[1]]
            columns = self._waiting.pop(batch.number)
            self._size -= _size(columns)
            if (count := _count_until(columns, until)) < len(columns):
                self._hold(batch, columns[count:])
                columns, batch.released = columns[:count], batch.released + count
            else:
                del self._batches[batch.number]
            parts.append((batch, columns))
        return _merged(parts)

    def release_excess(self) -> list[Run]:
        """The earliest messages, until the rest fit."""
        runs = []
        while self._size > MAX_SIZE:
            sample = sorted(
                (columns.time[row], columns.offset[row])
                for columns in self._waiting.values()
                for row in range(0, len(columns), _SAMPLE_STEP)
            )
            runs += self.release(sample[len(sample) // _EXCESS_PARTS])
        return runs

    def _hold(self, batch: Batch, columns: Columns) -> None:
        self._waiting[batch.number] = columns
        heapq.heappush(self._heads, ((columns.time[0], columns.offset[0]), batch.number))
        self._size += _size(columns)


def _size(columns: Columns) -> int:
    return _RECORD_SIZE + len(columns.flagged) + _FLAG_SIZE * sum(columns.flagged)


def _count_until(columns: Columns, until: Place) -> int:
    """The offsets are in order among the messages of one time."""
    time, offset = until
    return bisect_right(
        columns.offset, offset, bisect_left(columns.time, time), bisect_right(columns.time, time)
    )


def _order(columns: Columns) -> list[int]:
    order: list[int] = np.lexsort((columns.offset, columns.time)).tolist()
    return order


def _merged(parts: list[tuple[Batch, Columns]]) -> list[Run]:
    """The sorts are stable, so the source decides a tie."""
    if len(parts) <= 1:
        return [Run(batch.profile, columns, batch.served) for batch, columns in parts]
    parts.sort(key=lambda part: part[0].source)
    whole = Columns.joined([columns for _, columns in parts])
    order, kinds = _order(whole), [(batch.profile, batch.served) for batch, _ in parts]
    if len(set(kinds)) == 1:
        return [Run(kinds[0][0], whole.take(order), kinds[0][1])]
    by_row = [kind for kind, (_, columns) in zip(kinds, parts, strict=True) for _ in columns.offset]
    runs = groupby(order, by_row.__getitem__)
    return [Run(profile, whole.take(list(rows)), served) for (profile, served), rows in runs]
