"""Class means and a shared covariance for each layer, gathered a chunk at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from layerwatch.detectors.layerwise.mahalanobis import Gaussians


class Moments:
    """Sums in float64, about an `origin` (L, d) near the mean so that they do not cancel."""

    def __init__(self, origin: Tensor) -> None:
        self._origin = origin.double()
        layers, width = origin.shape
        self._counts = self._origin.new_zeros(0)
        self._sums = self._origin.new_zeros(layers, 0, width)
        self._products = self._origin.new_zeros(layers, width, width)

    def add(self, states: Tensor, classes: Tensor) -> None:
        """States (n, L, d), and class ids (n,) that may have gaps."""
        counts = torch.bincount(classes, minlength=len(self._counts))
        if new := len(counts) - len(self._counts):
            self._counts, self._sums = pad(self._counts, (0, new)), pad(self._sums, (0, 0, 0, new))
        self._counts += counts
        for layer, origin in enumerate(self._origin):
            rows = states[:, layer] - origin
            self._sums[layer].index_add_(0, classes, rows)
            self._products[layer].addmm_(rows.T, rows)

    @property
    def shares(self) -> Tensor:
        """(C,) of the rows, for the classes that have any."""
        return self._counts[self._counts > 0] / self._counts.sum()

    def gaussians(self, shrinkage: float) -> Iterator[Gaussians]:
        """For each layer, with its covariance drawn that share of the way to a sphere."""
        seen, n, shares = self._counts > 0, self._counts.sum(), self.shares
        for origin, sums, products in zip(self._origin, self._sums, self._products, strict=True):
            centre, means = sums.sum(0) / n, sums[seen] / self._counts[seen, None]
            # Classes of one row each have no spread of their own.
            between = means.T * shares @ means if len(shares) < n else centre.outer(centre)
            covariance = products / n - between
            sphere = covariance.diagonal().mean().clamp(min=0)
            covariance *= 1 - shrinkage
            covariance.diagonal().add_(shrinkage * sphere)
            yield Gaussians.of(origin + centre, means - centre, covariance, (origin + centre).square().mean())
