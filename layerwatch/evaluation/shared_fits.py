"""Fits many methods on one encoding, and scores the same rows with each."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import torch
from torch import Tensor

from layerwatch.detectors.base import Features, LayerScore, Supervised
from layerwatch.detectors.layerwise.detector import (
    CHUNK,
    STATES,
    CrossFitted,
    LayerWise,
    cross_fit,
    fit_classes,
    in_chunks,
)
from layerwatch.detectors.layerwise.pairings import SCORES
from layerwatch.detectors.method import choices
from layerwatch.detectors.registry import find_method, is_plug_in, new_detector
from layerwatch.detectors.simple import SimpleDetector
from layerwatch.errors import InputError


def variants(method: str) -> list[str]:
    """The method's names with every combination of its flags and choices. Numbers keep their defaults."""
    settings = [
        ["", *(f"{key}={value}" for value in choices(default)[1:])]
        for key, default in find_method(method).options.items()
    ]
    return [f"{method}:{','.join(filter(None, chosen))}".rstrip(":") for chosen in product(*settings)]


def oracles() -> dict[str, str]:
    """By the name of each best-layer oracle, that of a detector with its layer scores."""
    names = (name for score in SCORES for name in variants(f"{score}-mean") if "logits" not in name)
    return {name.replace("-mean", "-oracle"): name for name in names}


def sharing_order(name: str) -> tuple[str, str]:
    """Sorts names so that `SharedFits` computes each layer score once."""
    detector = new_detector(name)
    return (repr(detector.layer_score), detector.pooling) if isinstance(detector, LayerWise) else ("", "")


@dataclass
class _LayerScores:
    """One layer score's results, each computed when it is first needed."""

    layer_score: LayerScore
    reference: Tensor
    classes: Tensor
    queries: Tensor

    @cached_property
    def cross_fitted(self) -> CrossFitted:
        return cross_fit(self.layer_score, self.reference, self.classes)

    @cached_property
    def scores(self) -> Tensor:
        return in_chunks(self.layer_score.fit(self.reference, self.classes).score, self.queries)


@dataclass
class SharedFits:
    """Gives the scores that each method would give in a profile of its own, sharing the layer scores."""

    reference: Features
    classes: Tensor
    held_out: Features
    queries: Features
    labelled: tuple[Features, Tensor] | None = None  # unseen rows and their right outputs, to tune on
    _latest: dict[str, _LayerScores] = field(
        default_factory=dict
    )  # one for each of `STATES`, to bound memory

    def scores(self, name: str) -> Tensor:
        """(queries,)"""
        detector = new_detector(name)
        if detector.needs_head and self.queries.logits.shape[1] < 2:
            raise InputError("It needs a classifier with two logits or more.")
        if isinstance(detector, Supervised) and self.labelled is None:
            raise InputError("It needs labels on the known rows.")
        # The short cuts rely on knowing the class, and a plug-in may override anything.
        if isinstance(detector, LayerWise) and not is_plug_in(name):
            shared = [self._shared(states, score) for states, score in detector.sources.items()]
            if detector.aggregator.needs_reference:
                detector.fit_aggregator([each.cross_fitted for each in shared])
            return detector.aggregate([each.scores for each in shared])
        simple = detector if isinstance(detector, SimpleDetector) and not is_plug_in(name) else None
        if simple:
            simple.fit_total(self.reference, self.classes)
        else:
            detector.fit(self.reference, self.classes, self.held_out)
        if isinstance(detector, Supervised) and self.labelled:
            detector.tune(*self.labelled, None)
        chunks = self.queries.split(CHUNK)
        return torch.cat([simple.total(rows) if simple else detector.score(rows).total for rows in chunks])

    def by_layer(self, name: str) -> Tensor:
        """(queries, layers): a layer-wise method's scores against the nearest class."""
        detector = new_detector(name)
        assert isinstance(detector, LayerWise)
        return self._shared(detector.pooling, detector.layer_score).scores.amin(2)

    def _shared(self, states: str, score: LayerScore) -> _LayerScores:
        if states not in self._latest or repr(self._latest[states].layer_score) != repr(score):
            reference, queries = STATES[states](self.reference), STATES[states](self.queries)
            self._latest[states] = _LayerScores(score, reference, fit_classes(self.classes), queries)
        return self._latest[states]
