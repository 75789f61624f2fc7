"""Integrated rank-weighted depth (Ramsay et al., 2019).

depth(z) = mean over random directions u of min(F_u, 1 - F_u), where F_u is the share of a cloud's
points t with <u, t> <= <u, z>.
"""

from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from layerwatch.detectors.base import Aggregator, LayerScore
from layerwatch.detectors.layerwise.per_class import class_rows, class_traces


class IRWDepth(LayerScore):
    """Minus the depth of a state among at most `max_rows` states of each class (Colombo et al., 2022)."""

    centre: Tensor  # (L, d); early states are nearly constant, and would tie in float32
    directions: Tensor  # (K, d)
    projections: Tensor  # (L, C, K, m)
    counts: Tensor  # (C,)

    def __init__(self, n_directions: int = 256, max_rows: int = 256, seed: int = 0) -> None:
        super().__init__()
        self.n_directions = n_directions
        self.max_rows = max_rows
        self.seed = seed

    def extra_repr(self) -> str:
        return f"{self.n_directions}, {self.max_rows}, {self.seed}"

    def fit(self, states: Tensor, classes: Tensor) -> Self:
        centre, directions = states.mean(0), _directions(self.n_directions, states, self.seed)
        groups = [rows[: self.max_rows] for rows in class_rows(classes, int(classes.max()) + 1, self.seed)[0]]
        projections = [
            _project([layer[rows] - middle for rows in groups], directions)
            for layer, middle in zip(states.unbind(1), centre, strict=True)
        ]
        counts = classes.new_tensor(list(map(len, groups)))
        self.learn(centre=centre, directions=directions, projections=torch.stack(projections), counts=counts)
        return self

    def score(self, states: Tensor) -> Tensor:
        projected = self.directions @ (states - self.centre).permute(1, 2, 0)  # (L, K, n)
        depths = [
            _depth(clouds, self.counts, layer.expand(len(clouds), -1, -1))
            for clouds, layer in zip(self.projections, projected, strict=True)
        ]
        return -torch.stack(depths).permute(2, 0, 1)


class IRW(Aggregator):
    """Minus the depth of a trace in the class where it lies deepest (Darrin et al., 2024)."""

    directions: Tensor  # (K, L)
    projections: Tensor  # (C, K, m)
    counts: Tensor  # (C,)

    def __init__(self, n_directions: int = 256, max_traces: int = 2048, seed: int = 0) -> None:
        super().__init__()
        self.n_directions = n_directions
        self.max_traces = max_traces
        self.seed = seed

    def fit(self, traces: Tensor, classes: Tensor, n_classes: int) -> Self:
        directions = _directions(self.n_directions, traces, self.seed)
        groups = class_traces(traces, classes, n_classes, self.max_traces, self.seed)
        counts = classes.new_tensor(list(map(len, groups)))
        self.learn(directions=directions, projections=_project(groups, directions), counts=counts)
        return self

    def score(self, layer_scores: Tensor) -> Tensor:
        return -_depth(self.projections, self.counts, self.directions @ layer_scores.permute(2, 1, 0)).amax(0)


def _directions(count: int, like: Tensor, seed: int) -> Tensor:
    random = torch.randn(count, like.shape[-1], generator=torch.Generator().manual_seed(seed))
    return normalize(random, dim=1).to(like.device)


def _project(clouds: list[Tensor], directions: Tensor) -> Tensor:
    """(C, K, m), sorted, padded with infinity."""
    projected = [(cloud @ directions.T).sort(dim=0).values for cloud in clouds]
    return pad_sequence(projected, batch_first=True, padding_value=torch.inf).mT


def _depth(clouds: Tensor, counts: Tensor, projected: Tensor) -> Tensor:
    """(C, K, n) -> (C, n)"""
    ranks = torch.searchsorted(clouds, projected.contiguous(), right=True, out_int32=True)
    below = ranks / counts[:, None, None]
    return torch.minimum(below, 1 - below).mean(1)
