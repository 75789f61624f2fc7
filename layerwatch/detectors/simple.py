"""The base of methods that give one number a message, and none by layer."""

from abc import abstractmethod
from typing import Self

from torch import Tensor

from layerwatch.detectors.base import Detector, Features, Learner, Scores
from layerwatch.detectors.layerwise.mahalanobis import Mahalanobis
from layerwatch.detectors.standardise import Standardiser


class LayerView(Learner):
    """By layer: the standardised Mahalanobis distance of the unit-length mean state to the nearest class."""

    def __init__(self) -> None:
        super().__init__()
        self.distance = Mahalanobis(unit_length=True)
        self.scale = Standardiser()

    def fit(self, reference: Features, classes: Tensor, held_out: Features) -> Self:
        self.scale.fit(self.distance.fit(reference.mean, classes).score(held_out.mean).amin(2))
        return self

    def score(self, features: Features) -> Tensor:
        return self.scale.transform(self.distance.score(features.mean).amin(2))


class SimpleDetector(Detector):
    """A base for your own detector: write `total`, and `fit_total` if there is something to learn.

    The layer scores in its verdicts are Mahalanobis distances. See `Detector` for options and plug-ins.

    >>> class Centroid(SimpleDetector):
    ...     def fit_total(self, reference, classes):
    ...         self.learn(centre=reference.mean[:, -1].mean(0))
    ...
    ...     def total(self, features):
    ...         return (features.mean[:, -1] - self.centre).norm(dim=1)
    """

    def __init__(self) -> None:
        super().__init__()
        self.layer_view = LayerView()

    def fit_total(self, reference: Features, classes: Tensor) -> None:
        """Learn from the reference, keeping the result with `self.learn(name=tensor)`."""

    @abstractmethod
    def total(self, features: Features) -> Tensor:
        """(n,); higher means stranger."""

    def fit(self, reference: Features, classes: Tensor, held_out: Features) -> Self:
        self.layer_view.fit(reference, classes, held_out)
        self.fit_total(reference, classes)
        return self

    def score(self, features: Features) -> Scores:
        return Scores(self.total(features), self.layer_view.score(features))
