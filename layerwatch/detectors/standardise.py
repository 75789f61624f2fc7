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
