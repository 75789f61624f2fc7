"""A layer score on one vector a message: a chosen layer, the logits, or a power mean of the layers."""

import math
from abc import abstractmethod

from torch import Tensor

from layerwatch.detectors.base import Features, LayerScore
from layerwatch.detectors.layerwise.detector import STATES, fit_classes, in_chunks
from layerwatch.detectors.simple import SimpleDetector
from layerwatch.errors import InputError


class OneVector(SimpleDetector):
    """The vector's score against the nearest class."""

    def __init__(self, layer_score: LayerScore) -> None:
        super().__init__()
        self.layer_score = layer_score

    @abstractmethod
    def vector(self, features: Features) -> Tensor:
        """(n, width)"""

    def check(self, features: Features) -> None:
        self.vector(features)

    def fit_total(self, reference: Features, classes: Tensor) -> None:
        self.layer_score.fit(self.vector(reference)[:, None], fit_classes(classes))

    def total(self, features: Features) -> Tensor:
        return in_chunks(self.layer_score.score, self.vector(features)[:, None]).amin((1, 2))


class OneLayer(OneVector):
    """A layer score on one layer alone: the detectors SCORE-last and SCORE-layer (Darrin et al., 2024).

    Args:
        pooling: Which states to score: `mean` or `first`.
        layer: From 0 for the embeddings, or from -1 for the last.

    >>> options = dict(detector="cosine-layer:layer=1", calibration=unseen)  # doctest: +SKIP
    >>> profile = layerwatch.fit(model, texts, **options)  # doctest: +SKIP
    """

    def __init__(self, layer_score: LayerScore, pooling: str = "mean", layer: int = -1) -> None:
        super().__init__(layer_score)
        self.pooling = pooling
        self.layer = layer

    def vector(self, features: Features) -> Tensor:
        states, count = STATES[self.pooling](features), features.mean.shape[1]
        lowest = count - states.shape[1]
        layer = self.layer + count if self.layer < 0 else self.layer
        if not lowest <= layer < count:
            raise InputError(
                f"With {self.pooling} pooling, the layers are {lowest} to {count - 1}, not {self.layer}."
            )
        return states[:, layer - lowest]


class Logits(OneVector):
    """A layer score on the logits alone: the detectors SCORE-logits (Darrin et al., 2024).

    >>> options = dict(detector="mahalanobis-logits", calibration=unseen)  # doctest: +SKIP
    >>> profile = layerwatch.fit(model, texts, **options)  # doctest: +SKIP
    """

    needs_head = True

    def vector(self, features: Features) -> Tensor:
        return features.logits


class PowerMean(OneVector):
    """A layer score on (mean over layers of z^p)^(1/p), keeping signs: SCORE-pmean (Colombo et al., 2022).

    Args:
        pooling: Which states to average: `mean` or `first`.
        power: p, from 0.1 to 16. `inf` takes the largest value in each dimension, and `-inf` the smallest.

    >>> options = dict(detector="cosine-pmean:power=3", calibration=unseen)  # doctest: +SKIP
    >>> profile = layerwatch.fit(model, texts, **options)  # doctest: +SKIP
    """

    def __init__(self, layer_score: LayerScore, pooling: str = "mean", power: float = 1.0) -> None:
        super().__init__(layer_score)
        if not (0.1 <= power <= 16 or math.isinf(power)):
            raise InputError(f"The power must be from 0.1 to 16, inf or -inf, not {power:g}.")
        self.pooling = pooling
        self.power = power

    def vector(self, features: Features) -> Tensor:
        states = STATES[self.pooling](features)
        if math.isinf(self.power):
            return states.amax(1) if self.power > 0 else states.amin(1)
        total = sum((_power(layer.double(), self.power) for layer in states.unbind(1)), states.new_zeros(()))
        return _power(total / states.shape[1], 1 / self.power).float()


def _power(values: Tensor, power: float) -> Tensor:
    return values.abs().pow(power).copysign(values)
