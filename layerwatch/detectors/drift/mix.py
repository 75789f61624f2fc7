"""A sequential test for a predicted class that has become much more common."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit

from layerwatch.detectors.drift.base import (
    INDEPENDENT,
    NEARLY,
    RECOVERY,
    Caution,
    FalseAlarmBudget,
    count_in_rows,
    first_true,
    likeliest_age,
    recovering,
    upper_bound,
)

BLOCK = 64
TOLERATED_ODDS = 2.0  # real traffic's mix wanders, so a class may double its odds
_RISES = (1.6, 5.0)  # the hypotheses, as odds beyond that
_BLOCK_EVIDENCE = 4.0  # the most that one block may give, so that a burst of one topic is not enough


@dataclass
class MixState:
    block: list[int] = field(default_factory=list)  # values not yet weighed
    sums: list[list[float]] = field(default_factory=list)  # by hypothesis, then class
    calm: dict[int, float] = field(default_factory=dict)  # of each class that has risen


class MixTest:
    """Shiryaev-Roberts tests as in `TailTest`, on each class's count in blocks of messages.

    `counts` are those of the calibration rows, and values index them.
    """

    def __init__(self, counts: Sequence[int], budget: FalseAlarmBudget, state: MixState) -> None:
        self._budget, self._state = budget, state
        self.threshold = budget.messages_per_false_alarm * len(_RISES) * len(counts)
        state.sums = state.sums or np.zeros((len(_RISES), len(counts))).tolist()
        self._sums = np.array(state.sums)  # the state's, kept as an array
        self.expect(counts, sum(counts))

    def expect(self, counts: ArrayLike, rows: int, odds: float = TOLERATED_ODDS) -> None:
        """Normal traffic has up to `odds` times the odds of these counts in `rows` messages."""
        budget, counts = self._budget, np.asarray(counts, dtype=np.float64)
        usual = (counts + 0.5) / (rows + 1)
        bound = upper_bound(counts, rows, budget.risk(rows) / len(counts))
        worst = np.maximum(expit(logit(bound) + math.log(odds)), bound + budget.tolerance)
        worst = worst.clip(max=1 - 1e-9)
        risen = expit(logit(worst) + np.log(_RISES)[:, None])
        self._drift = _log_ratios(risen, worst)
        self._recovery = _log_ratios(usual, risen[0])

    @property
    def drifting(self) -> bool:
        return bool(self._state.calm)

    @property
    def calm(self) -> float:
        return min(self._state.calm.values(), default=0.0)

    def update(self, values: Sequence[int], caution: Caution = INDEPENDENT) -> bool:
        state = self._state
        state.block += values
        if len(state.block) < BLOCK:
            return False
        was, size, sums = self.drifting, len(state.block), self._sums
        counts = np.bincount(state.block, minlength=sums.shape[1])
        state.block = []
        sums += size * caution.spending
        sums *= np.exp(self.evidence(counts, size, caution))
        if state.calm:
            sums[:, list(state.calm)] = 0
            calmer = _weigh(self._recovery, counts, size, caution.class_bursts).tolist()
            calm = {i: max(0.0, so_far + calmer[i]) for i, so_far in state.calm.items()}
            state.calm = {i: so_far for i, so_far in calm.items() if so_far < RECOVERY}
        while sums.sum() >= self.threshold:
            risen = int(sums.sum(0).argmax())
            state.calm[risen], sums[:, risen] = 0.0, 0
        if was and not self.drifting:
            sums[:] = 0  # evidence that is left belongs to the drift that has ended
        state.sums = sums.tolist()
        return self.drifting != was

    def update_quietly(self, blocks: NDArray[np.intp], cautions: Sequence[Caution]) -> list[float]:
        state, (count, size), calm = self._state, blocks.shape, self.calm
        values = np.concatenate([np.array(state.block, np.intp), blocks.ravel()])
        weighing = range((BLOCK - 1 - len(state.block)) // size, count, -(-BLOCK // size))  # which blocks
        ends = [0, *(len(state.block) + (block + 1) * size for block in weighing)]
        state.block = values[ends[-1] :].tolist()
        if not weighing:
            return [calm] * count
        sizes, sums = np.diff(ends), self._sums
        counts = count_in_rows(values[: ends[-1]], np.arange(len(sizes)).repeat(sizes), sums.shape[1])
        bursts = np.array([cautions[block].class_bursts for block in weighing])
        steps = np.exp(_weigh(self._drift, counts[:, None], sizes[:, None, None], bursts[:, None, None]))
        steps[:, :, self.risen] = 0
        with np.errstate(over="ignore"):  # past the threshold
            for step, length, block in zip(steps, sizes.tolist(), weighing, strict=True):
                sums = np.multiply(sums + length * cautions[block].spending, step, out=step)
            quiet = first_true(steps.sum((1, 2)) >= NEARLY * self.threshold)
        calms = {
            i: recovering(so_far, _weigh(self._recovery[:, i], counts[:, i], sizes, bursts).tolist())
            for i, so_far in state.calm.items()
        }
        if (quiet := min([quiet, *map(len, calms.values())])) == len(weighing):
            self._sums = sums.copy()
            state.sums, state.calm = sums.tolist(), {i: each[-1] for i, each in calms.items()}
        least = list(map(min, zip(*calms.values(), strict=False)))[:quiet] if calms else [0.0] * quiet
        return [*np.repeat([calm, *least], np.diff([0, *weighing, count])[: quiet + 1]).tolist()]

    def evidence(self, counts: NDArray[np.intp], size: int, caution: Caution) -> NDArray[np.float64]:
        """The log likelihood ratios of the class counts in a block of that size, (hypothesis, class)."""
        return _weigh(self._drift, counts, size, caution.class_bursts)

    def age(self, values: Sequence[int]) -> int:
        risen = self.risen[0]
        hit, miss = self._drift[:, -1, risen]
        return likeliest_age(np.where(np.array(values) == risen, hit, miss))

    @property
    def risen(self) -> list[int]:
        return list(self._state.calm)


def _log_ratios(share: NDArray[np.float64], against: NDArray[np.float64]) -> NDArray[np.float64]:
    """For a message of the class, and for any other."""
    return np.stack([np.log(share / against), np.log1p(-share) - np.log1p(-against)])


def _weigh(
    log_ratios: NDArray[np.float64], counts: NDArray[np.intp], size: ArrayLike, bursts: ArrayLike
) -> NDArray[np.float64]:
    hits = counts.astype(np.float64)
    evidence: NDArray[np.float64] = hits * log_ratios[0] + np.subtract(size, hits) * log_ratios[1]
    return np.minimum(np.divide(evidence, bursts), _BLOCK_EVIDENCE)
