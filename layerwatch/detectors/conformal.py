"""Split-conformal p-values: how strange a score is among the scores of normal messages."""

import math

import numpy as np
from numpy.typing import NDArray


def rows_needed(false_flag_rate: float) -> int:
    """The fewest calibration rows with which a p-value can reach the rate."""
    n = max(1, math.floor(1 / false_flag_rate) - 2)
    while 1 / (n + 1) > false_flag_rate:
        n += 1
    return n


class Conformal:
    """p = (1 + number of calibration scores >= score) / (n + 1); a message is flagged if p <= rate.

    Scores within `tolerance` count as equal. Otherwise rounding alone could lift a common text above
    all of its copies among the calibration rows.

    >>> Conformal(np.arange(19.0), 0.05).p_values(np.array([18.0, 18.5])).tolist()
    [0.1, 0.05]
    """

    def __init__(self, scores: NDArray[np.floating], false_flag_rate: float, tolerance: float = 0.0) -> None:
        self._scores = np.sort(scores).astype(np.float64) + tolerance
        self.false_flag_rate = false_flag_rate
        n = len(scores)
        self._flagging_ranks = int((np.arange(1, n + 1) / (n + 1) <= false_flag_rate).sum())

    def p_values(self, scores: NDArray[np.floating]) -> NDArray[np.float64]:
        n = len(self._scores)
        return (1 + n - np.searchsorted(self._scores, scores, side="left")) / (n + 1)

    @property
    def threshold(self) -> float:
        """Scores above this are flagged."""
        return float(self._scores[-self._flagging_ranks])

    def realised_rate_interval(self) -> tuple[float, float]:
        """Where the long-run share of normal messages flagged lies, for 95% of calibration sets."""
        from scipy.stats import beta  # slow to import, and scoring does not need it

        k = self._flagging_ranks
        low, high = beta.interval(0.95, k, len(self._scores) + 1 - k)
        return float(low), float(high)
