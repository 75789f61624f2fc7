"""river's ADWIN (Bifet and Gavaldà, 2007), for a rise in the score over its recent past."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray
from river.drift import ADWIN
from scipy.special import ndtri

from layerwatch.detectors.drift.base import BLOCK, INDEPENDENT, Caution, FalseAlarmBudget, recovering
from layerwatch.detectors.drift.level import MAX_WANDER, wander_odds

STEPS = 20
_CLOCK = 8  # ADWIN looks for a change once in this many blocks
_MIN_VARIANCE = 0.02
_STEP = 1.3  # times the odds; a rise that a daily cycle could reach counts if this much of it is sudden
_EDGE = 64  # blocks on each side of a change, in which a cycle hardly moves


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
        edges = self.edges
        return [bisect_left(edges, score) for score in scores]

    @property
    def edges(self) -> list[float]:
        return _edges(self.low, self.high)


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
        self._risk = _CLOCK * BLOCK / budget.messages_per_false_alarm  # at each look
        self._given: list[float] = []  # to ADWIN: the state's means, and perhaps later ones
        self._has_found = False  # a change, at the last of those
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
            if not self._recover([sum(values)], len(values), [caution], *state.rise):
                state.rise, state.calm = None, 0.0
            return state.rise is None
        if len(state.means) >= self._memory:
            self._rebuild(state.means[-(self._memory // 2) :])
        is_quiet = self._give([mean := sum(values) / (len(values) * STEPS)])
        state.means.append(mean)
        return not is_quiet and self._judge(caution)

    def update_quietly(self, blocks: NDArray[np.intp], cautions: Sequence[Caution]) -> list[float]:
        state, totals, size = self._state, blocks.sum(1), blocks.shape[1]
        if state.rise is not None:
            return self._recover(totals.tolist(), size, cautions, *state.rise)
        means = (totals[: max(0, self._memory - len(state.means))] / (size * STEPS)).tolist()
        quiet = self._give(means)
        state.means = state.means + means
        return [state.calm] * quiet

    def _give(self, means: list[float]) -> int:
        """How many of these further means ADWIN takes without finding a change.

        It cannot be restored with the state, so it stays ahead, and is rebuilt only if other means come.
        """
        known = len(self._state.means)
        if (ahead := self._given[known : known + len(means)]) != means[: len(ahead)]:
            self._rebuild(self._state.means)
        for mean in means[len(self._given) - known :]:
            if self._has_found:
                break
            self._given.append(mean)
            self._adwin.update(mean)
            self._has_found = self._adwin.drift_detected
        return min(len(means), len(self._given) - known - self._has_found)

    def _judge(self, caution: Caution) -> bool:
        state = self._state
        values, age = np.array(state.means), self.age(state.means)
        before, after = values[:-age], values[-age:]
        # A few blocks of one burst can be all alike, so their own spread is not enough.
        spread = max(after.std(), values.std()) * math.sqrt(caution.bursts)

        def rose(before: NDArray[np.float64], after: NDArray[np.float64], odds: float, errors: float) -> bool:
            level = max(before.mean(), self._usual)
            most = odds * level / (1 + (odds - 1) * level) + self._budget.tolerance
            return bool(after.mean() - errors * spread / math.sqrt(len(after)) > most)

        # ADWIN's own bound knows nothing of the budget in time, of bursts, or of daily cycles.
        is_sure = rose(before, after, 1, -ndtri(self._risk * caution.spending))
        is_large = rose(before, after, wander_odds(MAX_WANDER), 3)
        is_sudden = rose(before, after, _STEP, 3) and rose(before[-_EDGE:], after[:_EDGE], _STEP, 3)
        if not (is_sure and (is_large or is_sudden)):
            self._rebuild(state.means[-age:])
            return False
        state.rise = max(float(before.mean()), self._usual), float(after.mean())
        self._rebuild([])
        return True

    def age(self, values: Sequence[float]) -> int:
        """Where one step in the mean fits the values best."""
        if (n := len(values)) < 2:
            return n
        ages = np.arange(1, n)
        excess = np.cumsum(np.array(values[:0:-1]) - np.mean(values))
        return int(np.argmax(excess**2 / (ages * (n - ages)))) + 1

    def _recover(
        self, totals: list[int], size: int, cautions: Sequence[Caution], before: float, after: float
    ) -> list[float]:
        """Takes each block's total. Returns `calm` after each, up to one that ends the alarm."""
        variance = max(_MIN_VARIANCE, after * (1 - after))  # the most that values from 0 to 1 can have
        evidence = (
            (after - before) / (variance * caution.bursts) * (size * (before + after) / 2 - total / STEPS)
            for total, caution in zip(totals, cautions, strict=True)
        )
        if calms := recovering(self._state.calm, evidence):
            self._state.calm = calms[-1]
        return calms

    def _rebuild(self, means: list[float]) -> None:
        self._adwin = ADWIN(delta=self._risk, clock=_CLOCK)
        for mean in means:
            self._adwin.update(mean)
        self._state.means, self._given, self._has_found = means, means[:], False
