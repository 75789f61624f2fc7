"""Chooses the messages that the surge test weighs, so that a busy watcher keeps up."""

from dataclasses import dataclass

_RESERVE = 10_000.0  # messages; a rush of this many is weighed whole


@dataclass
class Sampler:
    """A token bucket in event time. Once it is empty, the chosen messages are evenly spaced."""

    tokens: float = _RESERVE
    time: int = 0  # the latest event time, in ms
    skipped: int | None = None  # the event time at which it last left a message out

    @property
    def is_low(self) -> bool:
        return self.tokens < _RESERVE / 2

    def takes(self, time: int, per_second: float) -> bool:
        if time > self.time:
            self.tokens = min(self.tokens + (time - self.time) * per_second / 1000, _RESERVE)
            self.time = time
        if self.tokens < 1:
            self.skipped = self.time
            return False
        self.tokens -= 1
        return True
