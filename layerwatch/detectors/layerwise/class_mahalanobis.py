"""Mahalanobis distance with a covariance for each class (Darrin et al., 2024)."""

from typing import Self

import torch
from torch import Tensor

from layerwatch.detectors.base import LayerScore
from layerwatch.detectors.layerwise.mahalanobis import rounding_floor

_LEAST_SHRINKAGE = 1e-3  # below it, the subtraction in `score` would cancel in float32


class ClassMahalanobis(LayerScore):
    """sqrt((z - mean_c)' S_c^-1 (z - mean_c)), with a Ledoit-Wolf covariance S_c for each class and layer.

    S_c is a sphere plus a part whose rank is at most the class's rows, and is stored so: 150 full
    matrices a layer would take gigabytes. A class of one or two rows is a sphere with the variance
    of the larger classes.
    """

    centre: Tensor  # (L, d)
    means: Tensor  # (L, C, d), centred
    precision: Tensor  # (L, C) of the sphere
    axes: Tensor  # (L, R, d) principal axes, each times the root of the precision that it takes off
    offsets: Tensor  # (L, R) the class mean along each axis
    owners: Tensor  # (R,) the class of each axis

    def fit(self, states: Tensor, classes: Tensor) -> Self:
        centre, counts = states.mean(0), torch.bincount(classes)
        centred = states - centre
        means = torch.stack([centred[classes == c].mean(0) for c in range(len(counts))])
        floor = rounding_floor(states.square().mean((0, 2)).double())
        large = counts[classes] > 2
        usual = (centred - means[classes])[large] if large.any() else centred
        spheres = (usual.square().mean((0, 2)).double() + floor).repeat(len(counts), 1)
        axes, owners = [centred[:0].transpose(0, 1)], [classes[:0]]
        for c in (counts > 2).nonzero().flatten():
            residuals = (centred[classes == c] - means[c]).transpose(0, 1).double()
            spheres[c], scaled = _decompose(residuals, floor)
            axes.append(scaled.float())
            owners.append(c.expand(scaled.shape[1]))
        self.learn(centre=centre, means=means.transpose(0, 1), precision=(1 / spheres).T.float())
        self.learn(axes=torch.cat(axes, dim=1), owners=torch.cat(owners))
        self.learn(offsets=(self.axes * self.means[:, self.owners]).sum(2))
        return self

    def score(self, states: Tensor) -> Tensor:
        centred = (states - self.centre).transpose(0, 1)  # (L, n, d)
        squared = torch.cdist(centred.double(), self.means.double()).square() * self.precision[:, None]
        for layer, rows in enumerate(centred):
            along = (rows @ self.axes[layer].T - self.offsets[layer]).square()
            squared[layer].index_add_(1, self.owners, along.double(), alpha=-1)
        return squared.clamp(min=0).sqrt().float().transpose(0, 1)


def _decompose(residuals: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
    """From (L, n, d): the sphere's variance (L,) and the scaled axes (L, min(n, d), d)."""
    _, n, d = residuals.shape
    _, singular, axes = torch.linalg.svd(residuals, full_matrices=False)
    variances = singular.square() / n
    mean, power = variances.sum(1) / d, variances.square().sum(1)
    noise = (residuals.square().sum(2).square().mean(1) - power) / n
    shrinkage = (noise / (power - d * mean.square()).clamp(min=1e-300)).clamp(_LEAST_SHRINKAGE, 1)
    sphere = (shrinkage * mean + floor)[:, None]
    taken_off = 1 / sphere - 1 / (sphere + (1 - shrinkage[:, None]) * variances)
    return sphere.flatten(), axes * taken_off.sqrt()[:, :, None]
