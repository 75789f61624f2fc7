"""The interfaces that every method fills.

Shapes use n for messages, L for layers (the embeddings are layer 0), d for the model's width and
C for classes. Class ids run from 0 to C - 1, and every one occurs in the rows given to `fit`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from torch import Tensor, nn


@dataclass(frozen=True)
class Features:
    """What one forward pass says about each message, in float32."""

    mean: Tensor  # (n, L, d): the mean over a message's own tokens
    first: Tensor  # (n, L, d): the first token's state; the last token's in a causal model
    logits: Tensor  # (n, outputs); no columns for an encoder without a head

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, rows: slice | Tensor) -> "Features":
        return Features(self.mean[rows], self.first[rows], self.logits[rows])

    def __setitem__(self, rows: slice | Tensor, other: "Features") -> None:
        self.mean[rows], self.first[rows], self.logits[rows] = other.mean, other.first, other.logits

    def blank(self, n: int) -> "Features":
        """Room for n rows like these."""
        return Features(*(part.new_empty(n, *part.shape[1:]) for part in vars(self).values()))


class Scores(NamedTuple):
    total: Tensor  # (n,)
    layers: Tensor  # (n, L), in standard deviations of normal text


class Learner(nn.Module):
    """Settings go to the constructor. All that `fit` learns is tensors, so saving needs no pickle."""

    def learn(self, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.contiguous())

    def restore(self, state: Mapping[str, Tensor]) -> Self:
        """Take on the `state_dict()` of a fitted learner with the same settings."""
        for key, tensor in state.items():
            owner, _, name = key.rpartition(".")
            self.get_submodule(owner).register_buffer(name, tensor)
        return self


class LayerScore(Learner, ABC):
    """How far a message lies from each class, at each layer."""

    @abstractmethod
    def fit(self, states: Tensor, classes: Tensor) -> Self:
        """Learn from pooled states (n, L, d) and their classes (n,)."""

    @abstractmethod
    def score(self, states: Tensor) -> Tensor:
        """(n, L, d) -> (n, L, C)."""


class Aggregator(Learner, ABC):
    """Turns a message's layer scores into one score."""

    @abstractmethod
    def fit(self, traces: Tensor, classes: Tensor, n_classes: int) -> Self:
        """Learn from traces (n, L): each reference row's cross-fitted scores against its own class.

        A class may have few traces or none.
        """

    @abstractmethod
    def score(self, layer_scores: Tensor) -> Tensor:
        """(n, L, C) -> (n,)."""


class Detector(Learner, ABC):
    """A whole method, from features to scores."""

    @abstractmethod
    def fit(self, reference: Features, classes: Tensor, held_out: Features) -> Self:
        """Learn from the reference. `held_out` are other normal rows, for standardising."""

    @abstractmethod
    def score(self, features: Features) -> Scores:
        """Score each row independently of the others."""
