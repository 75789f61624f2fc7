"""Places a flagged message among the reference rows, for the people who review it."""

from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from layerwatch.detectors.base import Features, Learner
from layerwatch.detectors.products import dot_products

NEIGHBOURS = 3
EMBEDDING_WIDTH = 64


class Neighbours(Learner):
    """Cosine geometry on the last layer's mean state."""

    bank: Tensor  # (rows, d), unit length
    centre: Tensor  # (d,)
    projection: Tensor  # (d, EMBEDDING_WIDTH)

    def fit(self, reference: Features) -> Self:
        bank = _direction(reference)
        # Random directions keep distances between new kinds of text too. The reference's principal
        # components would keep only what varies among normal ones.
        random = torch.randn(bank.shape[1], EMBEDDING_WIDTH, generator=torch.Generator().manual_seed(0))
        self.learn(bank=bank, centre=bank.mean(0), projection=random.to(bank.device))
        return self

    def nearest(self, features: Features) -> tuple[Tensor, Tensor]:
        """Similarities and row numbers, each (n, NEIGHBOURS), nearest first."""
        similarities, rows = dot_products(_direction(features), self.bank).topk(NEIGHBOURS, dim=1)
        return similarities, rows

    def embed(self, features: Features) -> Tensor:
        """A small int8 vector (n, EMBEDDING_WIDTH) of length 127, for grouping similar flags."""
        small = normalize((_direction(features) - self.centre) @ self.projection, dim=1)
        return (small * 127).round().to(torch.int8)


def _direction(features: Features) -> Tensor:
    return normalize(features.mean[:, -1], dim=1)
