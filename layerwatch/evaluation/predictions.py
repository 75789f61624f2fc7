"""Whether a classifier's confidence can be trusted, on rows with labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from layerwatch.evaluation.separation import Array

BINS = 15


@dataclass(frozen=True)
class Predictions:
    """A classifier's predictions, held against the labels. Each field has one entry a row."""

    confidence: Array  # the highest probability
    wrong: NDArray[np.bool_]
    loss: Array  # -log of the right class's probability
    score: Array  # the detector's

    @classmethod
    def of(cls, log_probabilities: Array, labels: NDArray[np.int64], scores: Array) -> Self:
        right = log_probabilities[np.arange(len(labels)), labels]
        return cls(np.exp(log_probabilities.max(1)), log_probabilities.argmax(1) != labels, -right, scores)

    def resample(self, rng: np.random.Generator) -> "Predictions":
        rows = rng.integers(len(self.wrong), size=len(self.wrong))
        return Predictions(*(column[rows] for column in vars(self).values()))

    def reliability(self) -> tuple[Array, Array, Array]:
        """Mean confidence, accuracy and share of rows, in each bin ((m - 1) / 15, m / 15] that has any."""
        bins = np.ceil(self.confidence * BINS).clip(1, BINS).astype(np.int64)
        rows, confidence, right = (
            np.bincount(bins, column) for column in (None, self.confidence, ~self.wrong)
        )
        used = rows > 0
        return confidence[used] / rows[used], right[used] / rows[used], rows[used] / len(bins)

    def risks(self, doubt: Array) -> Array:
        """The error rate among the 1, 2, ... n rows with the least doubt. Tied rows share their errors."""
        _, group, sizes = np.unique(doubt, return_inverse=True, return_counts=True)
        errors = np.repeat(np.bincount(group, self.wrong) / sizes, sizes).cumsum()
        return np.asarray(errors / np.arange(1, len(doubt) + 1))

    def measures(self) -> dict[str, float]:
        confidence, accuracy, share = self.reliability()
        gaps = np.abs(confidence - accuracy)
        return {
            "accuracy": 1 - float(self.wrong.mean()),
            "ece": float(gaps @ share),
            "mce": float(gaps.max()),
            "nll": float(self.loss.mean()),
            "aurc": float(self.risks(-self.confidence).mean()),
            "aurc_by_score": float(self.risks(self.score).mean()),
        }
