"""Puts columns of scores on one scale."""

from typing import Self

import torch
from torch import Tensor

from layerwatch.detectors.base import Learner


class Standardiser(Learner):
    """(x - mean) / standard deviation, by column."""

    mean: Tensor
    gain: Tensor

    def fit(self, columns: Tensor) -> Self:
        mean, deviation = columns.double().mean(0), columns.double().std(0)
        # A column that varies only by rounding says nothing, and dividing would magnify its noise.
        varies = deviation > 1e-6 * mean.abs().clamp(min=1.0)
        self.learn(mean=mean.float(), gain=torch.where(varies, 1 / deviation, 0.0).float())
        return self

    def transform(self, columns: Tensor) -> Tensor:
        return (columns - self.mean) * self.gain

    def fit_transform(self, columns: Tensor) -> Tensor:
        return self.fit(columns).transform(columns)


class LengthStandardiser(Learner):
    """Standardises each column among normal texts of the same length.

    A mean over n tokens wanders by about 1/sqrt(n), so a short normal text lies further out than a long
    strange one. Each column is regressed on 1/sqrt(n), within the lengths seen, and the rest standardised.
    """

    bounds: Tensor  # (2,) the shortest and longest
    slopes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.rest = Standardiser()

    def fit(self, columns: Tensor, lengths: Tensor) -> Self:
        wander = lengths.double().rsqrt()
        wander -= wander.mean()
        slopes = (
            wander @ (columns.double() - columns.double().mean(0)) / wander.square().sum().clamp(min=1e-12)
        )
        self.learn(bounds=torch.stack(lengths.aminmax()), slopes=slopes.float())
        self.rest.fit(self._level(columns, lengths))
        return self

    def transform(self, columns: Tensor, lengths: Tensor) -> Tensor:
        return self.rest.transform(self._level(columns, lengths))

    def _level(self, columns: Tensor, lengths: Tensor) -> Tensor:
        return columns - lengths.clamp(self.bounds[0], self.bounds[1]).rsqrt()[:, None] * self.slopes


def by_depth(layers: Tensor) -> Tensor:
    """The mean of (n, L), with weights that rise linearly with depth."""
    depth = torch.arange(1, layers.shape[1] + 1, dtype=layers.dtype, device=layers.device)
    return layers @ depth / depth.sum()
