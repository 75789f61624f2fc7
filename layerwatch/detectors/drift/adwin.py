"""river's ADWIN (Bifet and Gavaldà, 2007), for a rise in the score over its recent past."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from river.drift import ADWIN

from layerwatch.detectors.drift.base import BLOCK, INDEPENDENT, RECOVERY, Caution, FalseAlarmBudget

STEPS = 20
_CLOCK = 8  # ADWIN looks for a change once in this many blocks
_MIN_VARIANCE = 0.02
_WANDER = 0.3  # of the mean, which a daily cycle may add


@dataclass(frozen=True)
class Scale:
    """Maps scores to 0..STEPS. ADWIN's bound is for values in a known range, and scores have none."""

    low: float
    high: float
    usual: float  # the calibration's mean, from 0 to 1

    @classmethod
    def of(cls, scores: NDArray[np.floating], rounding: float) -> Self:
        low, high = np.quantile(scores, [0.5, 0.995]).tolist()
        high = max(high, low + 100 * rounding)
        steps = cls(low, high, 0).steps(scores.tolist())
        return cls(low, high, sum(steps) / len(scores) / STEPS)

    def steps(self, scores: Iterable[float]) -> list[int]:
        return list(map(partial(bisect_left, _edges(self.low, self.high)), scores))


@lru_cache(maxsize=512)
def _edges(low: float, high: float) -> list[float]:
    return [low + (high - low) * (step + 0.5) / STEPS for step in range(STEPS)]


@dataclass
class AdwinState:
    means: list[float] = field(default_factory=list)  # all that ADWIN has been given since it was made
    rise: tuple[float, float] | None = None  # while drifting: the mean before, and after
    calm: float = 0.0


class AdwinTest:
    """ADWIN on each block's mean. It reports any change, but only a rise above the usual level is an alarm.

    river cannot save it, so it is rebuilt from the means. It is also rebuilt from the latest half of
    them whenever there are `memory`, so that a restart changes nothing.
    """

    def __init__(self, scale: Scale, budget: FalseAlarmBudget, memory: int, state: AdwinState) -> None:
        self._usual, self._budget, self._memory, self._state = scale.usual, budget, memory, state
        self._rebuild(state.means)

    @property
    def drifting(self) -> bool:
        return self._state.rise is not None

    @property
    def calm(self) -> float:
        return self._state.calm

    def update(self, values: Sequence[int], caution: Caution = INDEPENDENT) -> bool:
        state = self._state
        if state.rise is not None:
            return self._recover(values, *state.rise, caution.bursts)
        if len(state.means) >= self._memory:
            self._rebuild(state.means[-(self._memory // 2) :])
        state.means.append(sum(values) / (len(values) * STEPS))
        self._adwin.update(state.means[-1])
        return self._adwin.drift_detected and self._judge(caution.bursts)

    def _judge(self, bursts: float) -> bool:
        state = self._state
        values, age = np.array(state.means), self.age(state.means)
        before, after = max(values[:-age].mean(), self._usual), values[-age:]
        # A few blocks of one burst can be all alike, so their own spread is not enough.
        error = max(after.std(), values.std()) * math.sqrt(bursts / age)
        if after.mean() - 3 * error <= before * (1 + _WANDER * (1 - before)) + self._budget.tolerance:
            self._rebuild(state.means[-age:])
            return False
        state.rise = float(before), float(after.mean())
        self._rebuild([])
        return True

    def age(self, values: Sequence[float]) -> int:
        """Where one step in the mean fits the values best."""
        if (n := len(values)) < 2:
            return n
        ages = np.arange(1, n)
        excess = np.cumsum(np.array(values[:0:-1]) - np.mean(values))
        return int(np.argmax(excess**2 / (ages * (n - ages)))) + 1

    def _recover(self, values: Sequence[int], before: float, after: float, bursts: float) -> bool:
        state = self._state
        variance = max(_MIN_VARIANCE, after * (1 - after))  # the most that values from 0 to 1 can have
        below = len(values) * (before + after) / 2 - sum(values) / STEPS
        state.calm = max(0.0, state.calm + (after - before) / (variance * bursts) * below)
        if state.calm < RECOVERY:
            return False
        state.rise, state.calm = None, 0.0
        return True

    def _rebuild(self, means: list[float]) -> None:
        self._adwin = ADWIN(delta=_CLOCK * BLOCK / self._budget.messages_per_false_alarm, clock=_CLOCK)
        for mean in means:
            self._adwin.update(mean)
        self._state.means = means
