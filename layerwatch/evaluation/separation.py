"""How well scores separate OOD rows from known ones. OOD is the positive class, and higher is stranger."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Separation:
    """The number of known and of OOD rows at each distinct score, from the highest down.

    Counting once makes each bootstrap resample a sum instead of a sort.

    >>> Separation.of([0, 1, 2], [2, 3]).auroc == 5.5 / 6
    True
    """

    known: NDArray[np.int64]
    ood: NDArray[np.int64]

    @classmethod
    def of(cls, known: ArrayLike, ood: ArrayLike) -> Self:
        values, place = np.unique(-np.concatenate([known, ood]), return_inverse=True)
        return cls(*(np.bincount(part, minlength=len(values)) for part in np.split(place, np.shape(known))))

    def resample(self, rng: np.random.Generator) -> "Separation":
        """As many rows of each kind, drawn with replacement."""
        return Separation(_redraw(self.known, rng), _redraw(self.ood, rng))

    def roc(self) -> tuple[Array, Array]:
        """The shares of known and of OOD rows flagged, from no flag to all."""
        return _shares(self.known), _shares(self.ood)

    def precision_recall(self) -> tuple[Array, Array]:
        """At each score that an OOD row has."""
        found, held = self.ood.cumsum(), self.ood > 0
        return found[held] / (found + self.known.cumsum())[held], found[held] / found[-1]

    @property
    def auroc(self) -> float:
        """The chance that an OOD row outscores a known one; a tie counts half."""
        known, ood = self.roc()
        return float(np.trapezoid(ood, known))

    @property
    def aupr_out(self) -> float:
        """Average precision in finding OOD rows."""
        precision, recall = self.precision_recall()
        return float(precision @ np.diff(recall, prepend=0))

    @property
    def aupr_in(self) -> float:
        """Average precision in finding known rows."""
        return Separation(self.ood[::-1], self.known[::-1]).aupr_out

    @property
    def fpr95(self) -> float:
        """The share of known rows flagged by the strictest threshold that flags 95% of OOD rows."""
        known, ood = self.roc()
        return float(known[np.argmax(ood >= 0.95)])

    @property
    def detection_error(self) -> float:
        """The error rate at the best threshold, were both kinds equally common."""
        known, ood = self.roc()
        return float((known + 1 - ood).min() / 2)

    def measures(self) -> dict[str, float]:
        names = ("auroc", "aupr_in", "aupr_out", "fpr95", "detection_error")
        return {name: getattr(self, name) for name in names}


def best_column(known: Array, ood: Array) -> int:
    """Which of several scores (rows, k) has the highest AUROC: an oracle's choice, made with the answers."""
    return int(np.argmax([each.auroc for each in map(Separation.of, known.T, ood.T)]))


def _shares(counts: NDArray[np.int64]) -> Array:
    return np.concatenate([[0], counts.cumsum() / counts.sum()])


def _redraw(counts: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
    rows = np.repeat(np.arange(len(counts)), counts)
    return np.bincount(rows[rng.integers(len(rows), size=len(rows))], minlength=len(counts))
