"""Fits many methods on one encoding, and scores the same rows with each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import torch
from torch import Tensor

from layerwatch.detectors.base import Detector, Features, LayerScore, Supervised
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
    """Sorts names so that `Trial` computes each layer score once."""
    detector = new_detector(name)
    return (repr(detector.layer_score), detector.pooling) if isinstance(detector, LayerWise) else ("", "")


@dataclass
class _Evidence:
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


class Trial:
    """Gives the scores that each method would give in a profile of its own."""

    def __init__(self, reference: Features, classes: Tensor, held_out: Features, queries: Features) -> None:
        self._reference = reference
        self._classes = classes
        self._held_out = held_out
        self._queries = queries
        self._evidence: dict[str, _Evidence] = {}  # only the latest for each kind of state, to bound memory

    def scores(self, name: str, labelled: tuple[Features, Tensor] | None = None) -> Tensor:
        """(queries,). A supervised method needs `labelled`: unseen rows, and their right outputs."""
        detector = new_detector(name)
        if detector.needs_head and self._queries.logits.shape[1] < 2:
            raise InputError("It needs a classifier with two logits or more.")
        if isinstance(detector, Supervised) and labelled is None:
            raise InputError("It needs labels on the known rows.")
        # The short cuts rely on knowing the class, and a plug-in may override anything.
        if isinstance(detector, LayerWise) and not is_plug_in(name):
            evidence = [self._find(states, score) for states, score in detector.sources.items()]
            if detector.aggregator.needs_reference:
                detector.fit_aggregator([each.cross_fitted for each in evidence])
            return detector.aggregate([each.scores for each in evidence])
        total: Callable[[Features], Tensor]
        if isinstance(detector, SimpleDetector) and not is_plug_in(name):
            detector.fit_total(self._reference, self._classes)
            total = detector.total
        else:
            total = partial(_total, detector.fit(self._reference, self._classes, self._held_out))
        if isinstance(detector, Supervised) and labelled is not None:
            detector.tune(*labelled, None)
        return torch.cat([total(chunk) for chunk in self._queries.split(CHUNK)])

    def by_layer(self, name: str) -> Tensor:
        """(queries, layers): a layer-wise method's scores against the nearest class."""
        detector = new_detector(name)
        assert isinstance(detector, LayerWise)
        return self._find(detector.pooling, detector.layer_score).scores.amin(2)

    def _find(self, states: str, score: LayerScore) -> _Evidence:
        if states not in self._evidence or repr(self._evidence[states].layer_score) != repr(score):
            reference, queries = STATES[states](self._reference), STATES[states](self._queries)
            self._evidence[states] = _Evidence(score, reference, fit_classes(self._classes), queries)
        return self._evidence[states]


def _total(detector: Detector, features: Features) -> Tensor:
    return detector.score(features).total
