"""The flagged messages that are kept to explain incidents."""

from dataclasses import dataclass, field


@dataclass
class Flag:
    """A flagged message, with as much of it as an explanation needs."""

    position: int
    time: int
    segment: str | None
    prediction: str | None
    text: str
    layers: list[float]
    embedding: list[int]


@dataclass
class FlagSample:
    """Every `stride`-th of the flags offered, so that it spans a drift of any length."""

    flags: list[Flag] = field(default_factory=list)
    stride: int = 1
    offered: int = 0

    def offer(self, flag: Flag, limit: int) -> None:
        if self.offered % self.stride == 0:
            self.flags.append(flag)
        self.offered += 1
        self.thin(limit)

    def thin(self, limit: int) -> None:
        while len(self.flags) > limit:
            self.flags, self.stride = self.flags[::2], self.stride * 2
