"""From a classifier's confidence to the chance that it is right."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

_EDGE = 1e-6  # records round a confidence to this


@dataclass(frozen=True)
class AccuracyCurve:
    """A logistic curve in the confidence's log odds (Platt, 1999)."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, confidences: NDArray[np.floating], right: NDArray[np.bool_]) -> Self:
        from sklearn.linear_model import LogisticRegression  # slow to import, and a watcher never fits

        odds = _log_odds(confidences.astype(np.float64))
        # Platt's softened targets keep the fit finite when no row is wrong.
        hits, misses = int(right.sum()), int((~right).sum())
        targets = np.where(right, (hits + 1) / (hits + 2), 1 / (misses + 2))
        model = LogisticRegression(tol=1e-8).fit(
            np.tile(odds, 2)[:, None], np.repeat([1, 0], len(odds)), np.concatenate([targets, 1 - targets])
        )
        return cls(float(model.coef_[0, 0]), float(model.intercept_[0]))

    def __call__(self, confidences: NDArray[np.float64]) -> NDArray[np.float64]:
        return 0.5 + 0.5 * np.tanh((self.slope * _log_odds(confidences) + self.intercept) / 2)


def _log_odds(confidences: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.log((confidences + _EDGE) / (1 - confidences + _EDGE))
