"""How far event time has come, over all partitions of the input and all attached scorers."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import TypeAlias

from layerwatch.monitor.records.columns import Columns

Place: TypeAlias = tuple[int, int]  # a message's time and input offset
END: Place = (2**63, 2**63)

_RECENT = 15  # messages
_LEAP_MS = 60_000  # a longer step in time is believed only once most recent messages have made it


@dataclass
class SourceTime:
    """How far one partition or attached scorer has come."""

    heard: int  # the clock's `elapsed` at its latest record
    reached: int | None = None  # the highest event time
    recent: list[Place] = field(default_factory=list)  # of its latest messages
    place: Place = (0, 0)  # its further messages should come after this
    is_idle: bool = False
    idle_time: int = 0  # when last idle, it had nothing earlier left to read
    idle_after: int = 0  # the number of batches that had arrived by then
    busy_since: int | None = None  # `elapsed` when it first reported unread messages, if none has come since

    def note_messages(self, columns: Columns) -> None:
        """They are in order of time. A few wrong times, ahead or behind, do not move `place`."""
        times, offsets = columns.time, columns.offset
        self.reached = max(self.reached or 0, times[-1])
        latest = list(zip(times[-_RECENT:], offsets[-_RECENT:], strict=True))
        if offsets != sorted(offsets):
            latest = sorted(zip(times, offsets, strict=True), key=itemgetter(1))[-_RECENT:]
        self.recent = (self.recent + latest)[-_RECENT:]
        self.place, *later = sorted(self.recent)[(len(self.recent) - 1) // 2 :]
        for place in later:
            if place[0] - self.place[0] > _LEAP_MS:
                break
            self.place = place
        self.is_idle, self.busy_since = False, None

    def note_idle(self, sent: int, grace: int, batches: int) -> None:
        self.reached = max(self.reached or 0, sent)
        self.idle_time, self.idle_after = sent - grace, batches
        self.is_idle, self.busy_since = True, None

    def note_busy(self) -> None:
        self.is_idle, self.idle_time = False, 0  # what it has yet to read may be of any age
        if self.busy_since is None:
            self.busy_since = self.heard

    def passed(self, batch: int) -> Place:
        """Having been idle counts only if that was after the batch of that number."""
        return max(self.place, (self.idle_time, END[1])) if batch <= self.idle_after else self.place


@dataclass
class EventClock:
    """Follows the slowest live partition. All times are in ms, and come from the records alone,
    so that a replay behaves as the first reading did.
    """

    topic: str = ""
    sources: dict[int, SourceTime] = field(default_factory=dict)
    latest: int = 0  # when the newest record was sent
    elapsed: int = 0  # time during which some scorer was talking
    producers: dict[str, SourceTime] = field(default_factory=dict)  # attached scorers, which come and go
    woken: int = 0  # the number of the first batch since an idle source last got work
    restarted: int = 0  # `elapsed` when the input topic was last found to be a new one

    def tick(self, sent: int, topic: str, partitions: int, stall: int) -> None:
        """Note a scorer's record. A partition not yet heard from holds time back like any other."""
        self.pass_time(sent, stall)
        if (topic, partitions) != (self.topic, len(self.sources)):
            known = self.sources if topic == self.topic else {}
            self.sources = {p: known.get(p) or SourceTime(self.elapsed) for p in range(partitions)}
            self.topic = topic

    def restart(self) -> None:
        """The input topic has been recreated, and the new one's times may be earlier."""
        self.sources, self.restarted = {}, self.elapsed

    def pass_time(self, sent: int, stall: int) -> None:
        step = sent - self.latest
        if step < -stall:  # a scorer's clock was far ahead, and so is the event time that it gave
            self.latest = sent
            for source in self._all():
                source.reached = source.reached and min(source.reached, sent)
        elif step > 0:
            self.latest = sent
            # When all scorers pause together, the first one back must not find the rest stalled.
            self.elapsed += min(step, stall // 4)

    def hear(self, partition: int | str) -> SourceTime:
        """Note a record about a partition, or from a producer by its name."""
        if isinstance(partition, str):
            source = self.producers.setdefault(partition, SourceTime(self.elapsed))
        else:
            source = self.sources.setdefault(partition, SourceTime(self.elapsed))
        source.heard = self.elapsed
        return source

    def wake(self, source: SourceTime, batch: int) -> None:
        """Work for an idle source may start a backfill of old messages, which the others get too."""
        if source.is_idle:
            self.woken = batch

    def silent_producers(self, stall: int) -> list[str]:
        return [name for name, source in self.producers.items() if self.elapsed - source.heard > stall]

    def stalled(self, stall: int) -> int:
        return sum(self.elapsed - source.heard > stall for source in self.sources.values())

    def watermark(self, stall: int) -> int:
        """The event time that every live partition has reached; 0 until each has one."""
        live = (source for source in self._all() if self.elapsed - source.heard <= stall)
        return min((source.reached or 0 for source in live), default=0)

    def passed(self, batch: int, stall: int) -> Place:
        """Up to where messages can be tested, while the batch of that number is the oldest that waits.

        A source is not waited for once it has been silent, or busy without a result, for `stall`.
        """
        since, batch = self.elapsed - stall, min(batch, self.woken)
        live = (s for s in self._all() if (s.heard if s.busy_since is None else s.busy_since) >= since)
        return min((source.passed(batch) for source in live), default=END)

    def _all(self) -> list[SourceTime]:
        return [*self.sources.values(), *self.producers.values()]
