"""What a profile knows of in-scope text, and of usual traffic."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from layerwatch.detectors.accuracy import AccuracyCurve
from layerwatch.detectors.conformal import Conformal


@dataclass(frozen=True)
class ScoredRows:
    """Rows that a baseline is made of."""

    scores: NDArray[np.float32]
    confidences: NDArray[np.float32]
    predictions: NDArray[np.int32]
    repeats: NDArray[np.bool_]  # the text also stands in an earlier row
    segments: Sequence[str | None] = ()  # of each row, if any has one


@dataclass(frozen=True)
class Calibration:
    """Verdicts on in-scope messages, which set the threshold. Without `traffic`, also the baseline."""

    false_flag_rate: float
    held_out: bool  # from the reference, for want of other text
    tolerance: float  # scores this close count as equal
    # Rows left out: blank, in_reference, reviewed. Rows that stay but seem to be out_of_scope.
    counts: dict[str, int]
    scores: NDArray[np.float32]
    confidences: NDArray[np.float32]
    predictions: NDArray[np.int32]
    repeats: NDArray[np.bool_]  # the text also stands in an earlier row
    digests: NDArray[np.uint8] = field(default_factory=lambda: np.empty((0, 8), np.uint8))  # may be unknown
    segments: Sequence[str | None] = ()  # of each row, if any has one
    accuracy_curve: AccuracyCurve | None = None  # None if no rows have had labels
    traffic: ScoredRows | None = None  # usual traffic, however much of it is out of scope
    earlier: ScoredRows | None = None  # an earlier baseline's, kept for its segments if this one has none

    @property
    def conformal(self) -> Conformal:
        return Conformal(self.scores, self.false_flag_rate, self.tolerance)

    @property
    def out_of_scope(self) -> float:
        """The share of these rows that seem out of scope, judged by those that had labels."""
        return self.counts.get("out_of_scope", 0) / len(self.scores)

    @property
    def usual(self) -> ScoredRows:
        """The rows of the baseline."""
        own = ScoredRows(self.scores, self.confidences, self.predictions, self.repeats, self.segments)
        return self.traffic or own

    @property
    def segmented(self) -> ScoredRows | None:
        """The rows of the segments' baselines."""
        return self.usual if self.usual.segments else self.earlier
