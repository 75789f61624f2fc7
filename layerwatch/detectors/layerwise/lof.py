"""Local outlier factor (Breunig et al., 2000) as an aggregator (Darrin et al., 2024)."""

from typing import Self

import torch
from torch import Tensor

from layerwatch.detectors.base import Aggregator
from layerwatch.detectors.layerwise.per_class import class_traces


class LOF(Aggregator):
    """The density of a trace's k neighbours in a class over its own; the lowest over classes.

    density(s) = 1 / mean over its neighbours t of max(|s - t|, t's distance to its own k-th neighbour).
    scikit-learn's keeps its fit in private attributes, so it could only be saved with pickle.
    """

    bank: Tensor  # (traces, L) in float64, sorted by class
    radius: Tensor  # (traces,) the distance to the k-th neighbour
    density: Tensor  # (traces,)
    counts: Tensor  # (C,)

    def __init__(self, neighbours: int = 20, max_traces: int = 2048) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.max_traces = max_traces

    def fit(self, traces: Tensor, classes: Tensor, n_classes: int) -> Self:
        groups = class_traces(traces.double(), classes, n_classes, self.max_traces, seed=0)
        radii, densities = [], []
        for group in groups:
            distances, rows = self._nearest(torch.cdist(group, group).fill_diagonal_(torch.inf))
            radii.append(distances[:, -1])
            densities.append(_density(distances, radii[-1][rows]))
        self.learn(bank=torch.cat(groups), radius=torch.cat(radii), density=torch.cat(densities))
        self.learn(counts=classes.new_tensor(list(map(len, groups))))
        return self

    def score(self, layer_scores: Tensor) -> Tensor:
        counts, factors = self.counts.tolist(), []
        by_class = (part.split(counts) for part in (self.bank, self.radius, self.density))
        for traces, bank, radius, density in zip(layer_scores.double().unbind(2), *by_class, strict=True):
            distances, rows = self._nearest(torch.cdist(traces, bank))
            factors.append(density[rows].mean(1) / _density(distances, radius[rows]))
        return torch.stack(factors).amin(0).float()

    def _nearest(self, distances: Tensor) -> tuple[Tensor, Tensor]:
        nearest, rows = distances.topk(min(self.neighbours, distances.shape[1] - 1), largest=False)
        return nearest, rows


def _density(distances: Tensor, radii: Tensor) -> Tensor:
    return 1 / (torch.maximum(distances, radii).mean(1) + 1e-10)
