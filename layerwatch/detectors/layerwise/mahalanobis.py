"""Mahalanobis distance to each class (Lee et al., 2018)."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from layerwatch.detectors.base import Aggregator, LayerScore
from layerwatch.detectors.layerwise.per_class import class_traces
from layerwatch.detectors.products import dot_products
from layerwatch.detectors.standardise import Standardiser


def ledoit_wolf(residuals: Tensor) -> Tensor:
    """The shrunk covariance (d, d) of centred rows (n, d), after Ledoit and Wolf (2004)."""
    n, d = residuals.shape
    sample = residuals.T @ residuals / n
    target = sample.trace() / d * torch.eye(d, dtype=sample.dtype, device=sample.device)
    distance = (sample - target).square().sum()
    noise = (residuals.square().sum(1).square().mean() - sample.square().sum()) / n
    shrinkage = (noise / distance.clamp(min=1e-300)).clamp(0, 1)
    return (1 - shrinkage) * sample + shrinkage * target


class Gaussians(NamedTuple):
    """Classes that share a covariance, in the form that scoring needs."""

    centre: Tensor  # (d,)
    whitener: Tensor  # (d, d)
    means: Tensor  # (C, d), centred and whitened

    @classmethod
    def of(cls, centre: Tensor, means: Tensor, covariance: Tensor, mean_square: Tensor) -> Self:
        """From float64 centred `means`. `mean_square` is that of the rows' values before centring."""
        identity = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
        lower = torch.linalg.cholesky(covariance + rounding_floor(mean_square) * identity)
        whitener = torch.linalg.solve_triangular(lower, identity, upper=False).T
        return cls(centre.float(), whitener.float(), (means @ whitener).float())


def rounding_floor(mean_square: Tensor) -> Tensor:
    """A variance that keeps float32 rounding from counting as distance where nothing varies."""
    return 1e-9 * mean_square + 1e-30


def _fit_rows(rows: Tensor, classes: Tensor) -> Gaussians:
    centre = rows.mean(0).float()
    centred = rows - centre
    counts = torch.bincount(classes)
    means = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, classes, centred) / counts[:, None]
    spread = counts[classes] > 1  # a class of one row has none to offer
    covariance = ledoit_wolf((centred - means[classes])[spread] if spread.any() else centred)
    return Gaussians.of(centre, means, covariance, rows.square().mean())


class Mahalanobis(LayerScore):
    """sqrt((z - mean_c)' S^-1 (z - mean_c)), with one Ledoit-Wolf covariance S a layer for all classes.

    With `unit_length`, states are L2-normalised first.
    """

    centre: Tensor  # (L, d)
    whitener: Tensor  # (L, d, d)
    means: Tensor  # (L, C, d), centred and whitened

    def __init__(self, unit_length: bool = False) -> None:
        super().__init__()
        self.unit_length = unit_length

    def extra_repr(self) -> str:
        return f"unit_length={self.unit_length}"

    def fit(self, states: Tensor, classes: Tensor) -> Self:
        return self.use_gaussians(
            _fit_rows(self._prepare(layer.double()), classes) for layer in states.unbind(1)
        )

    def use_gaussians(self, layers: Iterable[Gaussians]) -> Self:
        """Use these estimates, one a layer."""
        centre, whitener, means = (torch.stack(part) for part in zip(*layers, strict=True))
        self.learn(centre=centre, whitener=whitener, means=means)
        return self

    def score(self, states: Tensor) -> Tensor:
        return self.distances(self.whiten(states))

    def whiten(self, states: Tensor) -> Tensor:
        """(n, L, d) -> (L, n, d)"""
        # Centring comes first: early states are nearly constant, and their differences would
        # cancel to zero in float32.
        centred = (self._prepare(states) - self.centre).transpose(0, 1)
        if not centred.is_cpu:
            return centred @ self.whitener
        return torch.stack(list(map(dot_products, centred, self.whitener.mT)))

    def distances(self, white: Tensor) -> Tensor:
        """(L, n, d) -> (n, L, C)"""
        lengths = white.square().sum(2, keepdim=True) + self.means.square().sum(2)[:, None]
        squared = torch.baddbmm(lengths, white, self.means.mT, alpha=-2)
        return squared.clamp(min=0).sqrt().transpose(0, 1)

    def _prepare(self, states: Tensor) -> Tensor:
        return normalize(states, dim=-1) if self.unit_length else states


class MahalanobisAggregator(Aggregator):
    """The Mahalanobis distance of a trace among the traces of a class, and then the lowest over classes.

    Layers are standardised first, or shrinkage would erase those with small scores.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = Standardiser()
        self.distance = Mahalanobis()  # what it calls layers are our classes

    def fit(self, traces: Tensor, classes: Tensor, n_classes: int) -> Self:
        groups = class_traces(self.layers.fit_transform(traces), classes, n_classes, len(traces), seed=0)
        self.distance.use_gaussians(
            _fit_rows(group.double(), classes.new_zeros(len(group))) for group in groups
        )
        return self

    def score(self, layer_scores: Tensor) -> Tensor:
        return self.distance.score(self.layers.transform(layer_scores.mT)).amin((1, 2))
