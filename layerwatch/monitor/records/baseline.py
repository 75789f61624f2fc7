"""The summary of a calibration that scorers send to the watcher, which has no profile."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from layerwatch.detectors.accuracy import AccuracyCurve
from layerwatch.detectors.drift.adwin import Scale
from layerwatch.detectors.drift.tail import Tail
from layerwatch.monitor.profile.calibration import Calibration

MAX_CLASSES = 300  # the rarer ones are tested as one
MIN_SEGMENT_ROWS = 200
_MAX_SEGMENTS = 100
_ROUNDING = 1e-6  # of a score or a confidence in a record


@dataclass(frozen=True)
class Norm:
    """How normal messages score: all of them, or one segment's."""

    scores: Tail
    doubts: Tail | None  # the tail of minus the confidence; None without classes
    scale: Scale

    @classmethod
    def of(cls, calibration: Calibration, rows: NDArray[np.bool_], has_classes: bool) -> Self:
        scores, rounding = calibration.scores[rows].astype(np.float64), calibration.tolerance + _ROUNDING
        doubts = Tail.of(-calibration.confidences[rows], _ROUNDING) if has_classes else None
        return cls(Tail.of(scores, rounding), doubts, Scale.of(scores, rounding))

    def key(self) -> str:
        scores, doubts = (
            tail and f"Tail(rows={tail.rows}, ranks={tail.ranks}, cuts={tail.cuts})"
            for tail in (self.scores, self.doubts)
        )
        scale = f"Scale(low={self.scale.low}, high={self.scale.high}, usual={self.scale.usual})"
        return f"Norm(scores={scores}, doubts={doubts}, scale={scale})"


@dataclass(frozen=True)
class Baseline:
    """What the drift tests compare traffic with. A repeated text counts once, as it does in those tests."""

    false_flag_rate: float
    accuracy_curve: AccuracyCurve | None
    everything: Norm
    segments: dict[str, Norm]
    classes: dict[str, int]  # rows predicted as each; empty unless the model picks among classes
    flag_rate: float | None = None  # the share of usual traffic that is flagged; None if it is all in scope

    @property
    def usual_flag_rate(self) -> float:
        return self.false_flag_rate if self.flag_rate is None else self.flag_rate

    def __post_init__(self) -> None:
        counts = [*self.classes.values(), self.everything.scores.rows - sum(self.classes.values())]
        if not 0 < self.false_flag_rate < 1 or min(counts) < 0:
            raise ValueError("the false-flag rate or the class counts are impossible")

    @classmethod
    def of(cls, calibration: Calibration, labels: Sequence[str]) -> Self:
        distinct, has_classes = ~calibration.repeats, len(labels) > 1
        classes = Counter(dict.fromkeys(labels if has_classes else (), 0))
        if has_classes:
            classes.update(labels[i] for i in calibration.predictions[distinct].tolist())
        names = np.array(calibration.segments or [None] * len(distinct), dtype=object)
        sizes = Counter(filter(None, names[distinct]))
        return cls(
            calibration.false_flag_rate,
            calibration.accuracy_curve,
            Norm.of(calibration, distinct, has_classes),
            {
                name: Norm.of(calibration, distinct & (names == name), has_classes)
                for name, size in sizes.most_common(_MAX_SEGMENTS)
                if size >= MIN_SEGMENT_ROWS
            },
            dict(classes.most_common(MAX_CLASSES)),
        )

    def key(self) -> str:
        """All its values as text. Checkpoints hold a digest of this, so the wording must never change."""
        curve = self.accuracy_curve
        accuracy = curve and f"AccuracyCurve(slope={curve.slope}, intercept={curve.intercept})"
        segments = ", ".join(f"{name!r}: {norm.key()}" for name, norm in self.segments.items())
        flag_rate = "" if self.flag_rate is None else f", flag_rate={self.flag_rate}"
        return (
            f"Baseline(false_flag_rate={self.false_flag_rate}, accuracy_curve={accuracy}, "
            f"everything={self.everything.key()}, segments={{{segments}}}, classes={self.classes}{flag_rate})"
        )
