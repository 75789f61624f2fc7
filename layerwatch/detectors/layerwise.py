"""The method of Darrin et al. (2024): score every layer against every class, then aggregate."""

from typing import Self

import torch
from torch import Tensor

from layerwatch.detectors.base import Aggregator, Detector, Features, LayerScore, Scores
from layerwatch.detectors.standardise import Standardiser

_CHUNK = 512  # rows scored at once, which bounds the (rows, reference) matrices


def cross_fitted_traces(
    layer_score: LayerScore, states: Tensor, classes: Tensor, folds: int = 5
) -> tuple[Tensor, Tensor]:
    """Each row's scores (m, L) against its own class, from a fit without it; and its class (m,).

    Scored against a reference that holds it, every row would look perfectly normal. The only row of
    a class has nothing else to be compared with, so it gets no trace.
    """
    fold = torch.empty_like(classes)
    fold[classes.argsort(stable=True)] = torch.arange(len(classes), device=classes.device) % folds
    fold[torch.bincount(classes)[classes] == 1] = -1
    traces, owners = [], []
    for k in fold[fold >= 0].unique():
        layer_score.fit(states[fold != k], classes[fold != k])
        for rows in (fold == k).nonzero().flatten().split(_CHUNK):
            scores = layer_score.score(states[rows])
            traces.append(scores[torch.arange(len(rows), device=rows.device), :, classes[rows]])
            owners.append(classes[rows])
    return torch.cat(traces), torch.cat(owners)


class LayerWise(Detector):
    """A layer score on mean-pooled states, followed by an aggregator."""

    def __init__(self, layer_score: LayerScore, aggregator: Aggregator) -> None:
        super().__init__()
        self.layer_score = layer_score
        self.aggregator = aggregator
        self.layers = Standardiser()

    def fit(self, reference: Features, classes: Tensor, held_out: Features) -> Self:
        if torch.bincount(classes).max() == 1:  # no class could be cross-fitted, so treat them as one
            classes = torch.zeros_like(classes)
        traces, owners = cross_fitted_traces(self.layer_score, reference.mean, classes)
        self.aggregator.fit(traces, owners, int(classes.max()) + 1)
        self.layer_score.fit(reference.mean, classes)
        self.layers.fit(self.layer_score.score(held_out.mean).amin(2))
        return self

    def score(self, features: Features) -> Scores:
        totals, nearest = [], []
        for states in features.mean.split(_CHUNK):
            scores = self.layer_score.score(states)
            totals.append(self.aggregator.score(scores))
            nearest.append(scores.amin(2))
        return Scores(torch.cat(totals), self.layers.transform(torch.cat(nearest)))
