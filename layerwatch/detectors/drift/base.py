"""What every drift test offers, and the bounds that they share."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

BLOCK = 8  # messages weighed at once. It is several times faster than one at a time
# Evidence for normal traffic that ends a drift, as a log likelihood ratio.
RECOVERY = 9.0
NEARLY = 1 - 1e-9  # of a threshold; a sum that is added in another order may differ in its last bits


class FalseAlarmBudget(NamedTuple):
    messages_per_false_alarm: float  # clean messages for each false alarm of one test
    tolerance: float  # a share of OOD messages that still counts as clean

    def risk(self, rows: int, share: float = 0.0) -> float:
        """The chance that may be taken that a calibration set understates one of normal traffic's rates.

        Such a set gives false alarms in proportion to 1 / rows. A test for a change in a large `share`
        of traffic is harder to mislead, and may risk more. In simulations with uniform p-values and
        50 to 20,000 rows, false alarms then came to at most a third of the budget.
        """
        return min(0.25, max(1, share * rows / 30) * min(0.02, 30 * rows / self.messages_per_false_alarm))


class Caution(NamedTuple):
    """What the traffic's own rhythm asks of the tests."""

    spending: float = 1.0  # the part of the budget in messages that the budget in time leaves
    bursts: float = 1.0  # this many messages say as much about scores as an independent one
    class_bursts: float = 1.0  # and about the class mix
    is_early: bool = False  # bursts may not have shown yet


INDEPENDENT = Caution()


class DriftTest(Protocol):
    """Takes a small integer for each message. An alarm lasts until the test finds traffic normal again."""

    @property
    def drifting(self) -> bool: ...

    @property
    def calm(self) -> float:
        """While drifting: the latest messages' evidence for normal traffic, from 0 to RECOVERY."""

    def update(self, values: Sequence[int], caution: Caution = INDEPENDENT) -> bool:
        """Weigh a block of values as one. Returns whether that changed `drifting`."""

    def update_quietly(self, blocks: NDArray[np.intp], cautions: Sequence[Caution]) -> list[float]:
        """`update` for each row in turn, to the same bit. Returns `calm` after each.

        The list ends before a block that could raise or end an alarm, and the state is then unusable.
        Fields of the state are replaced and never changed in place, so a shallow copy can restore it.
        """

    def age(self, values: Sequence[int]) -> int:
        """Just after an alarm: how many of the latest `values` came after the change."""


def upper_bound(count: ArrayLike, rows: int, risk: float) -> NDArray[np.float64]:
    """The Clopper-Pearson bound on the rate of something that `count` of `rows` calibration rows did."""
    count = np.asarray(count, dtype=np.float64)
    return np.where(count < rows, betaincinv(count + 1, np.maximum(rows - count, 1), 1 - risk), 1.0)


def recovering(calm: float, evidence: Iterable[float]) -> list[float]:
    """A CUSUM after each step, for as long as it stays under RECOVERY."""
    calms = []
    for step in evidence:
        if (calm := max(0.0, calm + step)) >= RECOVERY:
            break
        calms.append(calm)
    return calms


def first_true(flags: NDArray[np.bool_]) -> int:
    """Its index, or the length if there is none."""
    return int(np.append(flags, True).argmax())


def count_in_rows(values: NDArray[np.intp], rows: NDArray[np.intp], kinds: int) -> NDArray[np.intp]:
    """How often each value comes, (row, value). `rows` rise, and broadcast to `values`."""
    cells = (values + rows * kinds).ravel()
    return np.bincount(cells, minlength=(rows.item(-1) + 1) * kinds).reshape(-1, kinds)


def likeliest_age(log_ratios: NDArray[np.float64]) -> int:
    """The number of last values with the highest sum, which is the maximum-likelihood change point."""
    return int(np.argmax(np.cumsum(log_ratios[::-1]))) + 1
