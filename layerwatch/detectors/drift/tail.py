"""A mixture of Shiryaev-Roberts tests on conformal p-values."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import pairwise, repeat
from operator import add, mul, truediv
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri

from layerwatch.detectors.drift.base import (
    INDEPENDENT,
    NEARLY,
    Caution,
    FalseAlarmBudget,
    likeliest_age,
    recovering,
    upper_bound,
)
from layerwatch.detectors.drift.bursts import could_be_bursts

LEVELS = (0.25, 0.1, 0.05, 0.02, 0.01, 0.003, 0.001)  # the p-values at which bins meet
_SHARES = (0.015, 0.05, 0.15, 0.4)  # of traffic that might have changed
_SHIFTS = (1.5, 3.0)  # how far it might have moved, in normal deviates: AUROC 0.86 and 0.98
_LIKE_FLAGS = 0.8  # of the smaller shift's messages score like the usual flags, where those are many
_SHARE_LEVEL = 0.1
_MAX_RECOVERY_SHARE = 0.04
_MIN_MASS = 1e-4  # a bin that learned traffic has left empty is not impossible
_KEPT_IF_WITHDRAWN = 0.25  # of the threshold


@dataclass(frozen=True)
class Tail:
    """The top of the calibration values. A value above `cuts[i]` has p <= `ranks[i] / (rows + 1)`."""

    rows: int
    ranks: tuple[int, ...]  # falling
    cuts: tuple[float, ...]  # rising

    def __post_init__(self) -> None:
        ranks = (self.rows + 1, *self.ranks, 0)
        if not 0 < len(self.ranks) == len(self.cuts) <= 32 or list(ranks) != sorted(set(ranks))[::-1]:
            raise ValueError("a tail needs a cut for each rank, and ranks that fall from its rows to 1")

    @classmethod
    def of(cls, values: NDArray[np.floating], rounding: float) -> Self:
        ranks = sorted({max(1, int(level * (len(values) + 1))) for level in LEVELS}, reverse=True)
        top = np.sort(values)[::-1]
        return cls(len(values), tuple(ranks), tuple(float(top[rank - 1]) + rounding for rank in ranks))

    def bins(self, values: Iterable[float]) -> list[int]:
        """0 for the bulk of normal values, and higher for stranger ones."""
        cuts, bulk = self.cuts, self.cuts[0]
        return [bisect_left(cuts, value) if value > bulk else 0 for value in values]

    def excess(self) -> list[float]:
        """By bin. Its mean over some values estimates the share of strange ones (after Storey, 2002).

        Strange values that score like the bulk of normal ones are missed, so it errs low.
        """
        levels = [rank / (self.rows + 1) for rank in self.ranks]
        cut = min(range(len(levels)), key=lambda i: abs(levels[i] - _SHARE_LEVEL))
        return [-levels[cut] / (1 - levels[cut])] * (cut + 1) + [1.0] * (len(levels) - cut)


class Ratios(NamedTuple):
    """By bin, then by hypothesis."""

    drift: NDArray[np.float64]  # its likelihood over that of the worst clean traffic
    recovery: NDArray[np.float64]  # the log likelihood of normal traffic, less that of what is left of it


class Looks(NamedTuple):
    """Places among the values of many blocks, and the caution at each."""

    at: NDArray[np.intp]  # rising
    spending: NDArray[np.float64]
    bursts: NDArray[np.float64]


@lru_cache(maxsize=512)
def ratios(
    rows: int, ranks: tuple[float, ...], budget: FalseAlarmBudget, has_flag_bin: bool = False
) -> Ratios:
    """Each drift ratio rises with the bin and has mean 1 under the worst clean traffic.

    So its mean is at most 1 for any traffic whose tails are lighter, which is all that the test needs.
    """
    levels = np.array(ranks) / (rows + 1)
    tolerated = levels + budget.tolerance * (ndtr(_SHIFTS[-1] + ndtri(levels)) - levels)

    @cache
    def moved(shift: float, risk: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """By bin: the worst clean traffic's share, and how many times that moved messages have."""
        worst = _masses(np.maximum(upper_bound(np.array(ranks) - 1, rows, risk), tolerated))
        tails = ndtr(shift + ndtri(levels))
        if has_flag_bin and shift == _SHIFTS[0]:
            tails += _LIKE_FLAGS * (levels / levels[0] - tails)
        return worst, isotonic_regression(_masses(tails) / worst, weights=worst).x

    drift, recovery = [], []
    for shift in _SHIFTS:
        worst, lift = moved(shift, budget.risk(rows))  # so that an unlucky calibration recovers too
        for share in _SHARES:
            drift.append(1 - share + share * moved(shift, budget.risk(rows, share))[1])
            # A large drift may end quickly. A marginal one must not, or it would come and go.
            left = min(share / 4, _MAX_RECOVERY_SHARE)
            drifted = worst * (1 - left + left * lift)
            recovery.append(np.log(_masses(levels).clip(min=_MIN_MASS) / drifted.clip(min=_MIN_MASS)))
    return Ratios(np.column_stack(drift), np.column_stack(recovery))


def _masses(tails: NDArray[np.float64]) -> NDArray[np.float64]:
    return (-np.diff([1.0, *tails, 0.0])).clip(min=1e-12)


@dataclass
class TailState:
    sums: list[float] = field(default_factory=lambda: [0.0] * (len(_SHARES) * len(_SHIFTS)))
    leader: int | None = None  # while drifting: the hypothesis that raised the alarm
    calm: float = 0.0  # while drifting: a CUSUM of the evidence for normal traffic

    @classmethod
    def in_doubt(cls) -> Self:
        """Drifting, until traffic is found normal."""
        return cls(leader=len(_SHARES) * len(_SHIFTS) - 2)


class TailTest:
    """Alarms when too many values lie in the calibration's tail (Shiryaev, 1963; Roberts, 1966).

    Each hypothesis keeps R = (R + block's length) x the block's likelihood ratio. On clean traffic their
    mean grows by at most 1 a message in expectation, so it takes at least N messages on average to
    reach the threshold N = `messages_per_false_alarm`. For traffic in bursts, a root of the ratio is taken.
    `flag_rate` adds a bin under the tail's own, for a baseline of which far more than the tail is flagged.

    >>> test = TailTest(Tail.of(np.arange(2000.0), 0), FalseAlarmBudget(1e6, 0.003), TailState())
    >>> test.update([0, 1, 0, 0]), test.update([7, 7, 7, 7]), test.drifting
    (False, True, True)
    """

    def __init__(
        self, tail: Tail, budget: FalseAlarmBudget, state: TailState, flag_rate: float | None = None
    ) -> None:
        self._rows, self._budget, self._state = tail.rows, budget, state
        self.has_flag_bin = bool(flag_rate)
        self.threshold = budget.messages_per_false_alarm * len(state.sums)
        self.levels = (*([flag_rate] if flag_rate else []), *(rank / (tail.rows + 1) for rank in tail.ranks))
        self._given: tuple[Sequence[float], float, int | None] | None = None
        self.expect(self.levels)

    def expect(self, levels: Sequence[float], odds: float = 1.0, rows: int | None = None) -> None:
        """Normal traffic has up to `odds` times the odds of these tail rates, as measured on `rows`."""
        if (levels, odds, rows) == self._given:
            return
        self._given, rows = (levels, odds, rows), min(self._rows, rows or self._rows)
        self._expected = [odds * level / (1 + (odds - 1) * level) for level in levels]
        ranks = tuple([(rows + 1) * level for level in self._expected])
        self.ratios = ratios(rows, ranks, self._budget, self.has_flag_bin)

    @property
    def log_ratios(self) -> NDArray[np.float64]:
        """(bin, hypothesis)"""
        return np.log(self.ratios.drift)

    @property
    def drifting(self) -> bool:
        return self._state.leader is not None

    @property
    def calm(self) -> float:
        return self._state.calm

    def update(self, values: Sequence[int], caution: Caution = INDEPENDENT) -> bool:
        state = self._state
        if state.leader is None:
            sums = state.sums = self._sums_after(values, caution)
            if sum(sums) < self.threshold:
                return False
            state.leader, state.sums = sums.index(max(sums)), [0.0] * len(sums)
            return True
        evidence = self.ratios.recovery[:, state.leader].take(values).sum()
        if calms := recovering(state.calm, [float(evidence) / caution.bursts]):
            state.calm = calms[0]
            return False
        state.leader, state.calm = None, 0.0
        return True

    def update_quietly(
        self,
        blocks: NDArray[np.intp],
        cautions: Sequence[Caution],
        expected: Sequence[Ratios] = (),
        looks: Looks | None = None,
    ) -> list[float]:
        """`expected` has `ratios` as they are for each block, if `expect` has changed them meanwhile.

        The list also ends before a block in which `would_alarm` may hold at one of the `looks`. A last
        block that has no caution is not yet full, and is only looked at.
        """
        state, size = self._state, blocks.shape[1]
        expected = expected or [self.ratios] * len(blocks)
        tables = np.concatenate([each.recovery if self.drifting else each.drift for each in expected])
        cells = blocks + len(self.ratios.drift) * np.arange(len(blocks))[:, None]
        if state.leader is not None:
            evidence = tables[:, state.leader].take(cells).sum(1).tolist()
            calms = recovering(state.calm, map(truediv, evidence, [each.bursts for each in cautions]))
            if len(calms) < len(cautions):
                return calms
            state.calm = calms[-1] if calms else state.calm
            return [*calms, state.calm][: len(blocks)]
        products = tables.take(cells.T, 0)  # (place in the block, block, hypothesis)
        for before, product in pairwise(products):
            product *= before
        history, quiet = [state.sums], len(blocks)
        for product, caution in zip(products[-1].tolist(), cautions, strict=False):
            history.append(sums := _next_sums(history[-1], product, size, caution))
            if sum(sums) >= self.threshold:
                quiet = len(history) - 2
                break
        state.sums = history[-1]
        if looks is not None:
            block, place = np.divmod(looks.at[: np.searchsorted(looks.at, len(history) * size)], size)
            spending, bursts = looks.spending[: len(block), None], looks.bursts[: len(block), None]
            seen = np.array(history)[block] + (place[:, None] + 1) * spending
            seen *= products[place, block] ** (1 / bursts)
            quiet = min([quiet, *block[seen.sum(1) >= NEARLY * self.threshold].tolist()])
        return [state.calm] * quiet

    def withdraw_if_bursts(self, values: Sequence[int], longest: int) -> bool:
        """Takes back a new alarm if the latest `values` could be bursts, and are no more than `longest`.

        A shift soon raises it again.
        """
        state = self._state
        if state.leader is None or (age := self.age(values)) > longest:
            return False
        if not could_be_bursts(values[-age:], self._expected):
            return False
        state.sums[state.leader], state.leader = self.threshold * _KEPT_IF_WITHDRAWN, None
        return True

    def would_alarm(self, values: Sequence[int], caution: Caution = INDEPENDENT) -> bool:
        return not self.drifting and sum(self._sums_after(values, caution)) >= self.threshold

    def age(self, values: Sequence[int]) -> int:
        return likeliest_age(self.log_ratios[list(values), self._state.leader])

    def _sums_after(self, values: Sequence[int], caution: Caution) -> list[float]:
        product = np.multiply.reduce(self.ratios.drift.take(values, 0)).tolist()
        return _next_sums(self._state.sums, product, len(values), caution)


def _next_sums(sums: list[float], product: Iterable[float], size: int, caution: Caution) -> list[float]:
    if caution.bursts != 1:
        product = map(pow, product, repeat(1 / caution.bursts))
    return list(map(mul, map(add, sums, repeat(size * caution.spending)), product))
