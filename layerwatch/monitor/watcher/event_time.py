"""How far event time has come, over all partitions of the input and all attached scorers."""

from dataclasses import dataclass, field


@dataclass
class SourceTime:
    """How far one partition or attached scorer has come."""

    heard: int  # the clock's `elapsed` at its latest record
    reached: int | None = None  # event time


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

    def tick(self, sent: int, topic: str, partitions: int, stall: int) -> None:
        """Note a scorer's record. A partition not yet heard from holds time back like any other."""
        self.pass_time(sent, stall)
        if (topic, partitions) != (self.topic, len(self.sources)):
            known = self.sources if topic == self.topic else {}
            self.sources = {p: known.get(p) or SourceTime(self.elapsed) for p in range(partitions)}
            self.topic = topic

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

    def advance(self, partition: int | str, reached: int | None) -> None:
        """From a partition, or from a producer by its name."""
        if isinstance(partition, str):
            source = self.producers.setdefault(partition, SourceTime(self.elapsed))
        else:
            source = self.sources.setdefault(partition, SourceTime(self.elapsed))
        source.heard = self.elapsed
        if reached is not None:
            source.reached = max(source.reached or 0, reached)

    def silent_producers(self, stall: int) -> list[str]:
        return [name for name, source in self.producers.items() if self.elapsed - source.heard > stall]

    def stalled(self, stall: int) -> int:
        return sum(self.elapsed - source.heard > stall for source in self.sources.values())

    def watermark(self, stall: int) -> int:
        """The event time that every live partition has reached; 0 until each has one."""
        live = (source for source in self._all() if self.elapsed - source.heard <= stall)
        return min((source.reached or 0 for source in live), default=0)

    def _all(self) -> list[SourceTime]:
        return [*self.sources.values(), *self.producers.values()]
