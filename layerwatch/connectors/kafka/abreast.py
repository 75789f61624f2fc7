"""Reads a backlog's partitions side by side in time. A client by itself gives a megabyte of each in turn."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from layerwatch.connectors.kafka import client
from layerwatch.connectors.kafka.client import Commit, FetchPosition, StartOffsets, Watermarks
from layerwatch.connectors.kafka.interface import Record

RecordTime: TypeAlias = Callable[[Record], int]
_Item: TypeAlias = Record | FetchPosition

TURN = 64  # records in a row from one partition
FAIR_TURNS = 32  # one turn in this many goes to the partition that has waited longest, whatever its times
MAX_BYTES = 32 * 2**20  # read ahead, for all partitions together
_RECORD_BYTES = 300  # in memory, besides its size
_PATIENCE_SECONDS = 2.0  # for a partition with a backlog that gives nothing
# The client must be polled to stay in its group, and kafka-python first hands over 500 records that it holds.
_KEEP_ALIVE_SECONDS, _READ_ITEMS = 0.5, 512


@dataclass
class _Partition:
    next_offset: int  # after what has been read ahead
    high: int = -1  # watermark, as last seen
    items: deque[_Item] = field(default_factory=deque)
    size: int = 0  # bytes
    is_overdue: bool = False  # it is not waited for until it gives something


class AbreastConsumer:
    """A GroupConsumer that reads ahead, and gives each turn to the partition that is furthest behind.

    A partition that has used its share of MAX_BYTES is paused. Nothing is committed here, so what has
    been read ahead is simply dropped at a revocation or a seek.
    """

    def __init__(
        self,
        join: Callable[[client.RebalanceListener], client.PausableConsumer],
        listener: client.RebalanceListener,
        time_of: RecordTime,
    ) -> None:
        self._listener, self._time_of = listener, time_of
        self._partitions: dict[int, _Partition] = {}
        self._ready: dict[int, int] = {}  # the time of each one's first item; longest waiting first
        self._awaited: set[int] = set()  # short of a turn, though the broker has more
        self._paused: set[int] = set()  # librdkafka keeps a partition paused through a rebalance
        self._turn: deque[_Item] = deque()
        self._turns = 0
        self._give_up_at: float | None = None
        self._keep_alive_at = 0.0
        self._consumer = join(self)

    @property
    def group_metadata(self) -> object:
        return self._consumer.group_metadata

    def poll(self, seconds: float) -> _Item | None:
        now = time.monotonic()
        if now >= self._keep_alive_at:
            self._keep_alive()
        if not self._turn and self._read_ahead(now + seconds):
            self._start_turn()
        return self._turn.popleft() if self._turn else None

    def following(self, last: Record, count: int, room: int) -> list[Record]:
        return client.take_following(self._turn, last, count, room)

    def seek(self, starts: StartOffsets) -> None:
        self._start_at(starts)
        self._resume(starts)
        self._consumer.seek(starts)

    def commit(self, offsets: Mapping[int, Commit]) -> None:
        self._consumer.commit(offsets)

    def watermarks(self, partition: int, fresh: bool = False) -> Watermarks:
        return self._consumer.watermarks(partition, fresh)

    def close(self) -> None:
        self._consumer.close()

    def on_partitions_assigned(self, partitions: list[int]) -> StartOffsets:
        starts = self._listener.on_partitions_assigned(partitions)
        self._start_at(starts)
        self._keep_alive_at = 0.0  # which resumes them; the client takes no such call here
        return starts

    def on_partitions_revoked(self, partitions: list[int]) -> None:
        self._drop(partitions)
        self._listener.on_partitions_revoked(partitions)

    def on_outage(self, outage: client.Outage | None) -> None:
        self._listener.on_outage(outage)

    def _keep_alive(self) -> None:
        self._keep_alive_at = time.monotonic() + _KEEP_ALIVE_SECONDS
        self._resume(self._partitions)
        if self._ready or self._turn:  # or else it is about to be polled anyway
            self._read(0)

    def _read_ahead(self, deadline: float) -> bool:
        """Whether the next turn can be chosen."""
        while self._awaited or not self._ready:
            now = time.monotonic()
            if self._ready:
                self._give_up_at = self._give_up_at or now + _PATIENCE_SECONDS
                if now >= self._give_up_at:
                    for partition in self._awaited:
                        self._partitions[partition].is_overdue = True
                    self._awaited.clear()
                    break
            if not self._read(max(0, deadline - now)):
                for partition in list(self._awaited):  # its end may be known by now
                    self._review(partition)
                return bool(self._ready) and not self._awaited
        return True

    def _read(self, seconds: float) -> bool:
        """Waits for one item, and takes those that are at hand. A rebalance may come between any two."""
        given: dict[int, _Partition] = {}
        left = _READ_ITEMS
        while left and (item := self._consumer.poll(seconds)) is not None:
            seconds, left = 0, left - 1
            if (state := self._partitions.get(item.partition)) is not None:
                given[item.partition] = state
                left -= self._keep(item, state, left)
        for partition, state in given.items():
            if self._partitions.get(partition) is state:
                last, state.is_overdue = state.items[-1], False
                state.next_offset = last.offset + 1 if isinstance(last, Record) else last.offset
                if partition not in self._ready:
                    self._ready[partition] = self._time(state.items[0])
                self._review(partition)
        return left < _READ_ITEMS

    def _keep(self, item: _Item, state: _Partition, count: int) -> int:
        """With it, up to `count` records that follow it. Returns how many did."""
        state.items.append(item)
        if not isinstance(item, Record):
            return 0
        state.size += _RECORD_BYTES + item.size
        if (room := self._share() - state.size) < 0 and item.partition not in self._paused:
            self._paused.add(item.partition)
            self._consumer.pause(item.partition)
        # Half of the room is for their sizes, and half for what each takes besides.
        run = self._consumer.following(item, min(count, room // 2 // _RECORD_BYTES), room // 2)
        state.items += run
        state.size += _RECORD_BYTES * len(run) + sum([record.size for record in run])
        return len(run)

    def _start_turn(self) -> None:
        self._turns, self._give_up_at = self._turns + 1, None
        is_fair = self._turns % FAIR_TURNS == 0
        partition = next(iter(self._ready)) if is_fair else min(self._ready, key=self._ready.__getitem__)
        state = self._partitions[partition]
        self._turn = deque([state.items.popleft() for _ in range(min(TURN, len(state.items)))])
        state.size -= sum([_RECORD_BYTES + item.size for item in self._turn if isinstance(item, Record)])
        del self._ready[partition]
        if state.items:
            self._ready[partition] = self._time(state.items[0])
        self._resume([partition])
        self._review(partition)

    def _review(self, partition: int) -> None:
        """Less than a turn is not waited for, since it may be only markers or an open transaction."""
        state = self._partitions[partition]
        is_awaited = len(state.items) < TURN and not state.is_overdue and partition not in self._paused
        if is_awaited and (wanted := state.next_offset + TURN) > state.high:
            state.high = self._consumer.watermarks(partition).high
            is_awaited = state.high < 0 or wanted <= state.high
        if is_awaited:
            self._awaited.add(partition)
        else:
            self._awaited.discard(partition)

    def _resume(self, partitions: Iterable[int]) -> None:
        """At half its share, so that more has come by the time that it is needed."""
        for partition in self._paused.intersection(partitions):
            if self._partitions[partition].size <= self._share() // 2:
                self._consumer.resume(partition)
                self._paused.remove(partition)
                self._review(partition)

    def _start_at(self, starts: StartOffsets) -> None:
        self._drop(starts)
        self._partitions |= {partition: _Partition(offset) for partition, offset in starts.items()}
        self._awaited.update(starts)
        self._give_up_at = None

    def _drop(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            self._partitions.pop(partition, None)
            self._ready.pop(partition, None)
            self._awaited.discard(partition)
            if self._turn and self._turn[0].partition == partition:
                self._turn.clear()

    def _share(self) -> int:
        return MAX_BYTES // max(1, len(self._partitions))

    def _time(self, item: _Item) -> int:
        return self._time_of(item) if isinstance(item, Record) else 0
