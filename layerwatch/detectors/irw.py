"""Integrated rank-weighted depth (Ramsay et al., 2019) as an aggregator (Darrin et al., 2024)."""

from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from layerwatch.detectors.base import Aggregator
from layerwatch.detectors.per_class import class_traces


class IRW(Aggregator):
    """Minus the depth of a trace in the class where it lies deepest.

    depth(s) = mean over random directions u of min(F_u, 1 - F_u), where F_u is the share of the
    class's traces t with <u, t> <= <u, s>.
    """

    directions: Tensor  # (K, L)
    projections: Tensor  # (C, K, m), sorted, padded with infinity
    counts: Tensor  # (C,)

    def __init__(self, n_directions: int = 256, max_traces: int = 2048, seed: int = 0) -> None:
        super().__init__()
        self.n_directions = n_directions
        self.max_traces = max_traces
        self.seed = seed

    def fit(self, traces: Tensor, classes: Tensor, n_classes: int) -> Self:
        generator = torch.Generator().manual_seed(self.seed)
        directions = normalize(torch.randn(self.n_directions, traces.shape[1], generator=generator), dim=1)
        directions = directions.to(traces.device)
        groups = class_traces(traces, classes, n_classes, self.max_traces, self.seed)
        projected = [(group @ directions.T).sort(dim=0).values for group in groups]
        self.learn(
            directions=directions,
            projections=pad_sequence(projected, batch_first=True, padding_value=torch.inf).mT,
            counts=torch.tensor([len(group) for group in groups], device=traces.device),
        )
        return self

    def score(self, layer_scores: Tensor) -> Tensor:
        projected = self.directions @ layer_scores.permute(2, 1, 0)  # (C, K, n)
        ranks = torch.searchsorted(self.projections, projected.contiguous(), right=True, out_int32=True)
        below = ranks / self.counts[:, None, None]
        return -torch.minimum(below, 1 - below).mean(1).amax(0)
