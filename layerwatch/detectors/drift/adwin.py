"""river's ADWIN (Bifet and Gavaldà, 2007), for a rise in the score over its recent past."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray
from river.drift import ADWIN

from layerwatch.detectors.drift.base import RECOVERY, Promise

STEPS = 20
_CLOCK = 32  # ADWIN looks for a change once in this many values
_MIN_VARIANCE = 0.02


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
        steps = map(cls(low, high, 0).step, scores.tolist())
        return cls(low, high, sum(steps) / len(scores) / STEPS)

    def step(self, score: float) -> int:
        if score <= self.low:
            return 0
        return STEPS if score >= self.high else round(STEPS * (score - self.low) / (self.high - self.low))


@dataclass
class AdwinState:
    values: list[int] = field(default_factory=list)  # all that ADWIN has been given since it was made
    rise: tuple[float, float] | None = None  # while drifting: the mean before, and after
    calm: float = 0.0


class AdwinTest:
    """ADWIN also reports falls, and returns to normal. Only a rise above the usual level is an alarm.

    river cannot save it, so it is rebuilt from its values. It is also rebuilt from the latest half of
    them whenever there are `memory`, so that a restart changes nothing.
    """

    def __init__(self, scale: Scale, promise: Promise, memory: int, state: AdwinState) -> None:
        self._usual, self._promise, self._memory, self._state = scale.usual, promise, memory, state
        self._rebuild(state.values)

    @property
    def drifting(self) -> bool:
        return self._state.rise is not None

    @property
    def recovering(self) -> bool:
        return self._state.calm > 0

    def update(self, value: int) -> bool:
        state = self._state
        if state.rise is not None:
            return self._recover(value / STEPS, *state.rise)
        if len(state.values) >= self._memory:
            self._rebuild(state.values[-(self._memory // 2) :])
        state.values.append(value)
        self._adwin.update(value / STEPS)
        if not self._adwin.drift_detected:
            return False
        values, age = np.array(state.values) / STEPS, self.age(state.values)
        before, after = max(values[:-age].mean(), self._usual), values[-age:]
        if after.mean() - 3 * after.std() / math.sqrt(age) <= before + self._promise.tolerance:
            self._rebuild(state.values[-age:])
            return False
        state.rise = float(before), float(after.mean())
        self._rebuild([])
        return True

    def age(self, values: Sequence[int]) -> int:
        """Where one step in the mean fits the values best."""
        if (n := len(values)) < 2:
            return n
        ages = np.arange(1, n)
        excess = np.cumsum(np.array(values[:0:-1]) - np.mean(values))
        return int(np.argmax(excess**2 / (ages * (n - ages)))) + 1

    def _recover(self, value: float, before: float, after: float) -> bool:
        state = self._state
        variance = max(_MIN_VARIANCE, after * (1 - after))  # the most that values from 0 to 1 can have
        state.calm = max(0.0, state.calm + (after - before) / variance * ((before + after) / 2 - value))
        if state.calm < RECOVERY:
            return False
        state.rise, state.calm = None, 0.0
        return True

    def _rebuild(self, values: list[int]) -> None:
        self._adwin = ADWIN(delta=_CLOCK / self._promise.patience, clock=_CLOCK)
        for value in values:
            self._adwin.update(value / STEPS)
        self._state.values = values
