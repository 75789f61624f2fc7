"""The aggregators of Darrin et al. (2024) that need no reference."""

from collections.abc import Callable
from typing import Self

from torch import Tensor

from layerwatch.detectors.base import Aggregator


def _median(scores: Tensor) -> Tensor:
    layers = scores.shape[1]
    return scores.sort(dim=1).values[:, (layers - 1) // 2 : layers // 2 + 1].mean(1)


STATISTICS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda scores: scores.mean(1),
    "median": _median,
    "min": lambda scores: scores.amin(1),
    "max": lambda scores: scores.amax(1),
}


class Statistic(Aggregator):
    """A statistic of each class's scores over the layers, and then the lowest over classes."""

    needs_reference = False

    def __init__(self, name: str) -> None:
        super().__init__()
        self.statistic = STATISTICS[name]

    def fit(self, traces: Tensor, classes: Tensor, n_classes: int) -> Self:
        return self

    def score(self, layer_scores: Tensor) -> Tensor:
        return self.statistic(layer_scores).amin(1)
