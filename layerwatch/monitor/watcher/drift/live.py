"""The latest traffic, and the baseline that is made of it when an incident is accepted."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
from msgspec import Struct

from layerwatch.detectors.drift.adwin import Scale
from layerwatch.detectors.drift.tail import Tail
from layerwatch.monitor.records.baseline import MIN_SEGMENT_ROWS, Baseline, Norm

FULL_ROWS = 2_000  # a baseline of live traffic grows until it has this many
_MIN_ROWS = 50
_ROUNDING = 1e-4  # one text's score varies a little between scorers


# Checkpoints store it as an array, so its fields must keep this order.
class LiveMessage(Struct, array_like=True, gc=False):
    """One of the latest messages that were tested, whatever its segment."""

    position: int
    time: int
    score: float
    doubt: float | None  # minus the confidence
    prediction: str | None  # the first class that it counts under
    flagged: bool
    segment: str | None
    version: str | None = None


def since(messages: list[LiveMessage], position: int) -> list[LiveMessage]:
    return messages[bisect_left(messages, position, key=attrgetter("position")) :]


@dataclass
class LiveBaseline:
    """Stands in for a profile's baseline. It is made again each time that it can have twice the rows."""

    replaces: str  # a digest of that profile and its baseline
    start: int  # the position of its first message
    kept: dict[str, Norm]  # of the segments that have not changed
    baseline: Baseline | None = None  # None until there are enough messages; nothing is tested meanwhile

    @property
    def rows(self) -> int:
        return self.baseline.everything.scores.rows if self.baseline else 0

    def grow(self, old: Baseline, messages: list[LiveMessage]) -> bool:
        """Returns whether the baseline was made again, from these messages."""
        if len(messages) < max(_MIN_ROWS, min(2 * self.rows, FULL_ROWS)):
            return False
        has_doubts, predicted = old.everything.doubts is not None, Counter(m.prediction for m in messages)
        segments = defaultdict(list)
        for message in messages:
            if message.segment is not None:
                segments[message.segment].append(message)
        own = {
            name: _norm(some, has_doubts) for name, some in segments.items() if len(some) >= MIN_SEGMENT_ROWS
        }
        self.baseline = replace(
            old,
            everything=_norm(messages, has_doubts),
            segments=own | self.kept,
            classes={label: predicted[label] for label in old.classes},
            flag_rate=sum(message.flagged for message in messages) / len(messages),
        )
        return True


def _norm(messages: list[LiveMessage], has_doubts: bool) -> Norm:
    scores = np.array([message.score for message in messages])
    doubts = np.array([message.doubt for message in messages if has_doubts and message.doubt is not None])
    return Norm(
        Tail.of(scores, _ROUNDING),
        Tail.of(doubts, 1e-6) if len(doubts) else None,
        Scale.of(scores, _ROUNDING),
    )
