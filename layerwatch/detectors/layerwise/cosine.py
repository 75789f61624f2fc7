"""Maximum cosine similarity to the reference (Zhou et al., 2021), as a distance."""

from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from layerwatch.detectors.base import Aggregator, LayerScore
from layerwatch.detectors.layerwise.per_class import class_traces
from layerwatch.detectors.products import dot_products


class Cosine(LayerScore):
    """1 - max_i cos(z, z_i) over the reference rows i of each class."""

    origin = 1.0
    bank: Tensor  # (L, rows, d), unit length, sorted by class
    counts: Tensor  # (C,) rows of each class

    def fit(self, states: Tensor, classes: Tensor) -> Self:
        bank = states.transpose(0, 1)[:, classes.argsort(stable=True)]
        self.learn(bank=normalize(bank, dim=2, out=bank), counts=torch.bincount(classes))
        return self

    def score(self, states: Tensor) -> Tensor:
        # With one class there is nothing to split, and no need to wait for a GPU to tell the counts.
        counts = self.counts.tolist() if len(self.counts) > 1 else self.bank.shape[1]
        nearest = [
            torch.stack([part.amax(1) for part in dot_products(layer, bank).split(counts, dim=1)], dim=1)
            for layer, bank in zip(normalize(states, dim=2).unbind(1), self.bank, strict=True)
        ]
        return 1 - torch.stack(nearest, dim=1)


class CosineAggregator(Aggregator):
    """The chord from a trace's direction to the nearest of a class's traces; the lowest over classes.

    That is sqrt(2 - 2 cos), which ranks as the cosine does. Directions are taken from `origin`.
    """

    bank: Tensor  # (traces, L), unit length, sorted by class; float64, as all point nearly one way
    counts: Tensor  # (C,)

    def __init__(self, origin: float = 0.0, max_traces: int = 2048) -> None:
        super().__init__()
        self.origin = origin
        self.max_traces = max_traces

    def fit(self, traces: Tensor, classes: Tensor, n_classes: int) -> Self:
        groups = class_traces(traces, classes, n_classes, self.max_traces, seed=0)
        self.learn(bank=self._direction(torch.cat(groups)), counts=classes.new_tensor(list(map(len, groups))))
        return self

    def score(self, layer_scores: Tensor) -> Tensor:
        banks = self.bank.split(self.counts.tolist())
        pairs = zip(self._direction(layer_scores).unbind(2), banks, strict=True)
        similarity = torch.stack([(traces @ bank.T).amax(1) for traces, bank in pairs]).amax(0)
        return (2 - 2 * similarity).clamp(min=0).sqrt().float()

    def _direction(self, traces: Tensor) -> Tensor:
        return normalize(traces.double() - self.origin, dim=1)
