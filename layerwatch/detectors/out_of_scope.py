"""The share of messages that are out of scope, estimated from their p-values without labels."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

HALF = 0.5  # half of in-scope text has a lower p-value, as has nearly all out-of-scope text
_Z = 3.0  # standard errors


class Excess(NamedTuple):
    """The share of messages that must be out of scope, for so many p-values to be low (Storey, 2002)."""

    share: float
    margin: float  # how far chance alone can move it

    @classmethod
    def of(cls, low: int, count: int, level: float, rows: int) -> "Excess":
        """`low` of `count` p-values are under `level`. They come from a calibration of `rows` rows."""
        error = math.sqrt(level * (1 - level) * (1 / count + 1 / rows))
        return cls((low / count - level) / (1 - level), _Z * error / (1 - level))


def evident_share(*excesses: Excess) -> float:
    """The largest share that chance does not explain, or 0. Each misses the messages above its level.

    >>> evident_share(Excess.of(300, 1000, 0.05, 500), Excess.of(750, 1000, HALF, 500))
    0.5
    """
    return max((excess.share for excess in excesses if excess.share > excess.margin), default=0.0)


def share_of(p_values: NDArray[np.float64], false_flag_rate: float, rows: int) -> float:
    flagged, low = int((p_values <= false_flag_rate).sum()), int((p_values < HALF).sum())
    count = len(p_values)
    return evident_share(Excess.of(flagged, count, false_flag_rate, rows), Excess.of(low, count, HALF, rows))
