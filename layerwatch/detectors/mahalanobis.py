"""Mahalanobis distance to each class (Lee et al., 2018)."""

from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from layerwatch.detectors.base import LayerScore


def ledoit_wolf(residuals: Tensor) -> Tensor:
    """The shrunk covariance (d, d) of centred rows (n, d), after Ledoit and Wolf (2004)."""
    n, d = residuals.shape
    sample = residuals.T @ residuals / n
    target = sample.trace() / d * torch.eye(d, dtype=sample.dtype, device=sample.device)
    distance = (sample - target).square().sum()
    noise = (residuals.square().sum(1).square().mean() - sample.square().sum()) / n
    shrinkage = (noise / distance.clamp(min=1e-300)).clamp(0, 1)
    return (1 - shrinkage) * sample + shrinkage * target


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

    def fit(self, states: Tensor, classes: Tensor) -> Self:
        layers = [self._fit_layer(self._prepare(layer.double()), classes) for layer in states.unbind(1)]
        centre, whitener, means = (torch.stack(part) for part in zip(*layers, strict=True))
        self.learn(centre=centre, whitener=whitener, means=means)
        return self

    def score(self, states: Tensor) -> Tensor:
        # Centring comes first: early states are nearly constant, and their differences would
        # cancel to zero in float32.
        white = (self._prepare(states) - self.centre).transpose(0, 1) @ self.whitener
        lengths = white.square().sum(2, keepdim=True) + self.means.square().sum(2)[:, None]
        squared = torch.baddbmm(lengths, white, self.means.mT, alpha=-2)
        return squared.clamp(min=0).sqrt().transpose(0, 1)

    def _prepare(self, states: Tensor) -> Tensor:
        return normalize(states, dim=-1) if self.unit_length else states

    @staticmethod
    def _fit_layer(rows: Tensor, classes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        centre = rows.mean(0).float()
        centred = rows - centre
        counts = torch.bincount(classes)
        means = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, classes, centred) / counts[:, None]
        # A class of one row has no spread to offer.
        spread = counts[classes] > 1
        covariance = ledoit_wolf((centred - means[classes])[spread] if spread.any() else centred)
        # The floor keeps float32 rounding from counting as distance where nothing varies.
        covariance.diagonal().add_(1e-9 * rows.square().mean() + 1e-30)
        identity = torch.eye(len(covariance), dtype=rows.dtype, device=rows.device)
        whitener = torch.linalg.solve_triangular(torch.linalg.cholesky(covariance), identity, upper=False).T
        return centre, whitener.float(), (means @ whitener).float()
