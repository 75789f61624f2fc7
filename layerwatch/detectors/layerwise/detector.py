"""Scores every layer against every class, then aggregates."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from layerwatch.detectors.base import Aggregator, Detector, Features, LayerScore, Scores
from layerwatch.detectors.standardise import Standardiser
from layerwatch.errors import InputError

CHUNK = 512  # rows scored at once, which bounds the (rows, reference) matrices
_MAX_GLOBAL = 4096  # scores in one trace; a covariance grows with its square

# Each gives (n, layers, width). The first token's embedding is the same in every text, so it is left out.
STATES: dict[str, Callable[[Features], Tensor]] = {
    "mean": lambda features: features.mean,
    "first": lambda features: features.first[:, 1:],
    "logits": lambda features: features.logits[:, None],
}


class CrossFitted(NamedTuple):
    """Scores of reference rows, each from a fit without it."""

    scores: Tensor  # (m, L, C)
    classes: Tensor  # (m,)

    @property
    def traces(self) -> Tensor:
        """(m, L): each row's scores against its own class."""
        return self.scores[torch.arange(len(self.classes), device=self.classes.device), :, self.classes]


def cross_fit(layer_score: LayerScore, states: Tensor, classes: Tensor, folds: int = 5) -> CrossFitted:
    return CrossFitted(*map(torch.cat, zip(*_score_folds(layer_score, states, classes, folds), strict=True)))


def cross_fitted_traces(
    layer_score: LayerScore, states: Tensor, classes: Tensor, folds: int = 5
) -> tuple[Tensor, Tensor]:
    """The traces and classes of `cross_fit`, without holding the scores against other classes."""
    chunks = [(chunk.traces, chunk.classes) for chunk in _score_folds(layer_score, states, classes, folds)]
    traces, owners = map(torch.cat, zip(*chunks, strict=True))
    return traces, owners


def _score_folds(
    layer_score: LayerScore, states: Tensor, classes: Tensor, folds: int
) -> Iterator[CrossFitted]:
    """Scored against a reference that holds it, every row would look perfectly normal.

    The only row of a class has nothing else to be compared with, so it gets no scores.
    """
    fold = torch.empty_like(classes)
    fold[classes.argsort(stable=True)] = torch.arange(len(classes), device=classes.device) % folds
    fold[torch.bincount(classes)[classes] == 1] = -1
    for k in fold[fold >= 0].unique():
        layer_score.fit(states[fold != k], classes[fold != k])
        for rows in (fold == k).nonzero().flatten().split(CHUNK):
            yield CrossFitted(layer_score.score(states[rows]), classes[rows])


def fit_classes(classes: Tensor) -> Tensor:
    """Where every class has one row, none could be cross-fitted, so they count as one."""
    return torch.zeros_like(classes) if torch.bincount(classes).max() == 1 else classes


def in_chunks(score: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    return torch.cat([score(chunk) for chunk in rows.split(CHUNK)])


class LayerWise(Detector):
    """A layer score at every layer, followed by an aggregator: the detectors named SCORE-AGGREGATION.

    After Darrin et al. (2024), "Unsupervised Layer-wise Score Aggregation for Textual OOD Detection".

    Args:
        layer_score: Compares a state with each class.
        aggregator: Turns those scores into one.
        pooling: Which states to score: `mean` or `first`.
        logit_score: Adds the logits as a last layer. The option `logits=true` sets it.
        per_class: If false (`scope=global`), one aggregator reads all layers and classes as one long trace.

    >>> options = dict(detector="cosine-irw:pooling=first,seed=3", calibration=unseen)  # doctest: +SKIP
    >>> profile = layerwatch.fit(model, texts, **options)  # doctest: +SKIP
    """

    def __init__(
        self,
        layer_score: LayerScore,
        aggregator: Aggregator,
        pooling: str = "mean",
        logit_score: LayerScore | None = None,
        per_class: bool = True,
    ) -> None:
        super().__init__()
        self.layer_score = layer_score
        self.logit_score = logit_score
        self.aggregator = aggregator
        self.layers = Standardiser()
        self.pooling = pooling
        self.per_class = per_class
        self.needs_head = logit_score is not None

    @property
    def sources(self) -> dict[str, LayerScore]:
        """Which score reads which `STATES`, in the order of the aggregator's layers."""
        return {self.pooling: self.layer_score} | ({"logits": self.logit_score} if self.logit_score else {})

    def fit(self, reference: Features, classes: Tensor, held_out: Features) -> Self:
        classes = fit_classes(classes)
        sources = [(score, STATES[states](reference), classes) for states, score in self.sources.items()]
        if not self.per_class:
            _check_width(sum(states.shape[1] for _, states, _ in sources), int(classes.max()) + 1)
            self.fit_aggregator([cross_fit(*source) for source in sources])
        elif self.aggregator.needs_reference:
            traces, owners = zip(*(cross_fitted_traces(*source) for source in sources), strict=True)
            self.aggregator.fit(torch.cat(traces, dim=1), owners[0], int(classes.max()) + 1)
        for score, states, _ in sources:
            score.fit(states, classes)
        self.layers.fit(in_chunks(self.layer_score.score, STATES[self.pooling](held_out)).amin(2))
        return self

    def fit_aggregator(self, by_source: list[CrossFitted]) -> None:
        fitted = CrossFitted(torch.cat([part.scores for part in by_source], dim=1), by_source[0].classes)
        if self.per_class:
            self.aggregator.fit(fitted.traces, fitted.classes, fitted.scores.shape[2])
        else:
            _check_width(*fitted.scores.shape[1:])
            self.aggregator.fit(fitted.scores.flatten(1), torch.zeros_like(fitted.classes), 1)

    def aggregate(self, by_source: list[Tensor]) -> Tensor:
        scores = torch.cat(by_source, dim=1)
        return in_chunks(self.aggregator.score, scores if self.per_class else scores.flatten(1)[:, :, None])

    def score(self, features: Features) -> Scores:
        by_source = [in_chunks(score.score, STATES[k](features)) for k, score in self.sources.items()]
        layers = self.layers.transform(by_source[0].amin(2))
        return Scores(self.aggregate(by_source), pad(layers, (features.mean.shape[1] - layers.shape[1], 0)))


def _check_width(layers: int, classes: int) -> None:
    if layers * classes > _MAX_GLOBAL:
        raise InputError(
            f"scope=global takes {_MAX_GLOBAL:,} scores at most, not {layers} × {classes:,} classes."
        )
