"""Maximum cosine similarity to the reference (Zhou et al., 2021), as a distance."""

from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from layerwatch.detectors.base import LayerScore


class Cosine(LayerScore):
    """1 - max_i cos(z, z_i) over the reference rows i of each class."""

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
            torch.stack([part.amax(1) for part in (layer @ bank.T).split(counts, dim=1)], dim=1)
            for layer, bank in zip(normalize(states, dim=2).unbind(1), self.bank, strict=True)
        ]
        return 1 - torch.stack(nearest, dim=1)
