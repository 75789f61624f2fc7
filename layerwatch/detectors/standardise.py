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
    """Standardises each column, after adding what a text's length hides.

    A mean over n tokens varies by about 1/sqrt(n), so a long strange text can lie nearer the centre than a
    short normal one. Each column is regressed on 1/sqrt(n), from the median length to the longest seen.
    Length only ever raises a score: among long texts, a short one must not be excused for being short.
    """

    bounds: Tensor  # (2,) the median and longest
    usual: Tensor  # (1,) the mean of 1/sqrt(n)
    slopes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.rest = Standardiser()

    def fit(self, columns: Tensor, lengths: Tensor) -> Self:
        self.learn(bounds=torch.stack([lengths.quantile(0.5), lengths.max()]))
        roots = self._inverse_root(lengths).double()
        centred = roots - roots.mean()
        deviations = columns.double() - columns.double().mean(0)
        slopes = centred @ deviations / centred.square().sum().clamp(min=1e-12)
        self.learn(usual=roots.mean(0, keepdim=True).float(), slopes=slopes.float())
        self.rest.fit(self._raised(columns, lengths))
        return self

    def transform(self, columns: Tensor, lengths: Tensor) -> Tensor:
        return self.rest.transform(self._raised(columns, lengths))

    def _inverse_root(self, lengths: Tensor) -> Tensor:
        return lengths.clamp(self.bounds[0], self.bounds[1]).rsqrt()

    def _raised(self, columns: Tensor, lengths: Tensor) -> Tensor:
        return columns + ((self.usual - self._inverse_root(lengths))[:, None] * self.slopes).clamp(min=0)


def by_depth(layers: Tensor) -> Tensor:
    """The mean of (n, L), with weights that rise linearly with depth."""
    depth = torch.arange(1, layers.shape[1] + 1, dtype=layers.dtype, device=layers.device)
    return layers @ depth / depth.sum()
