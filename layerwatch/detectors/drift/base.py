"""What every drift test offers, and the bounds that they share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

# The chance that a calibration set makes one of normal traffic's rates look lower than its bound.
CALIBRATION_RISK = 0.01
# Evidence for normal traffic that ends a drift, as a log likelihood ratio.
RECOVERY = 9.0


class Promise(NamedTuple):
    patience: float  # clean messages for each false alarm of one test
    tolerance: float  # a share of OOD messages that still counts as clean


class DriftTest(Protocol):
    """Takes one small integer a message. An alarm lasts until the test finds traffic normal again."""

    @property
    def drifting(self) -> bool: ...

    @property
    def recovering(self) -> bool:
        """While drifting: whether the latest messages speak for normal traffic."""

    def update(self, value: int) -> bool:
        """Whether this value changed `drifting`."""

    def age(self, values: Sequence[int]) -> int:
        """Just after an alarm: how many of the latest `values` came after the change."""


def upper_bound(count: ArrayLike, rows: int, risk: float = CALIBRATION_RISK) -> NDArray[np.float64]:
    """The Clopper-Pearson bound on the rate of something that `count` of `rows` calibration rows did."""
    count = np.asarray(count, dtype=np.float64)
    return np.where(count < rows, betaincinv(count + 1, np.maximum(rows - count, 1), 1 - risk), 1.0)


def likeliest_age(log_ratios: NDArray[np.float64]) -> int:
    """The number of last values with the highest sum, which is the maximum-likelihood change point."""
    return int(np.argmax(np.cumsum(log_ratios[::-1]))) + 1
