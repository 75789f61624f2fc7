"""What a profile knows of normal traffic."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from layerwatch.detectors.accuracy import AccuracyCurve


@dataclass(frozen=True)
class Calibration:
    """Verdicts on normal messages: the threshold, and the baseline that traffic is compared with."""

    false_flag_rate: float
    held_out: bool  # from the reference, for want of unseen text
    tolerance: float  # scores this close count as equal
    counts: dict[str, int]  # rows left out: blank, in_reference
    scores: NDArray[np.float32]
    confidences: NDArray[np.float32]
    predictions: NDArray[np.int32]
    repeats: NDArray[np.bool_]  # the text also stands in an earlier row
    digests: NDArray[np.uint8] = field(default_factory=lambda: np.empty((0, 8), np.uint8))  # may be unknown
    segments: Sequence[str | None] = ()  # of each row, if any has one
    accuracy_curve: AccuracyCurve | None = None  # None if no rows have had labels
