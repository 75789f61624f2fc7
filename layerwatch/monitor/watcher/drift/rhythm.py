"""How fast messages come, and how far in bursts. Both decide how much evidence an alarm needs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from layerwatch.detectors.drift.base import BLOCK, Caution
from layerwatch.detectors.drift.dispersion import STRETCH, Dispersion, Neighbours
from layerwatch.detectors.drift.tail import Tail
from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.watcher.drift.live import LiveMessage
from layerwatch.times import DAY_MS

_KEPT = 0.999  # of the pace's sums at each stretch
_FIRST_STRETCHES = 48
_MAX_BLOCK, _BLOCK_MS = 4 * BLOCK, 50  # a busy monitor saves work by larger blocks, which fill this quickly
_PACE_MESSAGES = 5_000  # fewer may be one rush, on a monitor that is seldom busy
HEIGHTS = ("low", "high")  # the kinds of a score or a doubt
# Bursts are heavier in the tail than their variance says. A burst of one class is only partly one of scores.
_SCORE_BURSTS, _CLASS_BURSTS, _MIX_BURSTS = 1.5, 0.5, 2.0

Kinds: TypeAlias = tuple[NDArray[np.intp], Sequence[str]]  # see `Dispersion.add_each`


@dataclass
class Rhythm:
    waiting: int = 0  # messages since the last stretch
    last_time: int | None = None
    messages: float = 0.0  # lately
    millis: float = 0.0  # that those took
    scores: Dispersion = field(default_factory=Dispersion)
    neighbours: Neighbours = field(default_factory=Neighbours)
    doubts: Dispersion = field(default_factory=Dispersion)
    classes: Dispersion = field(default_factory=Dispersion)

    @property
    def gap(self) -> float:
        """The usual ms between two messages; 0 at first."""
        return self.millis / max(1, self.messages)

    @property
    def block(self) -> int:
        """The messages that the tests of all traffic weigh at once."""
        pace = self.messages / max(1, self.millis) if self.messages >= _PACE_MESSAGES else 0
        return min(BLOCK * max(1, int(pace * _BLOCK_MS / BLOCK)), _MAX_BLOCK)

    @property
    def is_early(self) -> bool:
        return self.neighbours.stretches < _FIRST_STRETCHES

    def add_time(self, time: int) -> None:
        """Ends a stretch."""
        if self.last_time is not None:
            self.messages = self.messages * _KEPT + self.waiting
            self.millis = self.millis * _KEPT + time - self.last_time
        self.waiting, self.last_time = 0, time

    def add_bursts(
        self, stretch: list[LiveMessage], scores: Tail, doubts: Tail | None, is_drifting: bool
    ) -> None:
        if is_drifting:  # the start and end of a drift would pass for bursts, and slow its recovery
            return
        if self.is_early:
            self.neighbours.add([message.score for message in stretch])
        cut = scores.cuts[0]
        self.scores.add(Counter([HEIGHTS[message.score > cut] for message in stretch]))
        if doubts:
            cut = doubts.cuts[0]
            self.doubts.add(Counter([HEIGHTS[m.doubt is not None and m.doubt > cut] for m in stretch]))
        if (classes := Counter([message.prediction or "" for message in stretch])).keys() != {""}:
            self.classes.add(classes)

    def add_stretches(
        self, times: list[int], kinds: Sequence[Kinds | None], settings: DriftSettings, lanes: int
    ) -> list[Caution]:
        """Whole stretches that end at those times. Returns the caution after each, while `block` holds.

        `kinds` are of their scores, doubts and classes, or None for what `add_bursts` would leave out.
        """
        factors = [
            dispersion.add_each(*given) if given else [dispersion.factor] * len(times)
            for dispersion, given in zip((self.scores, self.doubts, self.classes), kinds, strict=True)
        ]
        cautions, block = [], self.block
        for time, scores, doubts, classes in zip(times, *factors, strict=True):
            self.waiting = STRETCH
            self.add_time(time)
            if self.block != block:
                break
            cautions.append(self._caution(settings, lanes, max(scores, doubts) - 1, classes - 1))
        return cautions

    def forget_collapse(self) -> None:
        """Its start has been measured as a burst. Among few stretches, that outweighs all the rest."""
        if self.classes.pairs < _FIRST_STRETCHES:
            self.classes = Dispersion()

    def caution(self, settings: DriftSettings, lanes: int = 1) -> Caution:
        """Messages that all have one time have no pace, so only the budget in messages holds for them.

        The budget in time is divided between the `lanes`. That in messages divides itself.
        """
        scores = max(self.scores.factor, self.doubts.factor)
        return self._caution(settings, lanes, scores - 1, self.classes.factor - 1)

    def _caution(self, settings: DriftSettings, lanes: int, scores: float, classes: float) -> Caution:
        allowed = self.millis / lanes / (settings.days_per_false_incident * DAY_MS or 1e-9)
        spent = self.messages / settings.messages_per_false_incident
        if is_early := self.is_early:  # bursts count as long until that can be measured
            scores = max(scores, self.neighbours.correlation * STRETCH)
        return Caution(
            spending=min(1.0, allowed / spent) if allowed else 1.0,
            bursts=1 + max(_SCORE_BURSTS * scores, _CLASS_BURSTS * classes),
            class_bursts=1 + _MIX_BURSTS * classes,
            is_early=is_early,
        )
