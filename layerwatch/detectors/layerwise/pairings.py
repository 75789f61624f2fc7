"""Every pairing of a layer score and an aggregation in Darrin et al. (2024), named SCORE-AGGREGATION."""

from functools import partial

from layerwatch.detectors.base import Aggregator, Detector, LayerScore
from layerwatch.detectors.layerwise.class_mahalanobis import ClassMahalanobis
from layerwatch.detectors.layerwise.cosine import Cosine, CosineAggregator
from layerwatch.detectors.layerwise.detector import LayerWise
from layerwatch.detectors.layerwise.irw import IRW, IRWDepth
from layerwatch.detectors.layerwise.isolation_forest import IsolationForest
from layerwatch.detectors.layerwise.lof import LOF
from layerwatch.detectors.layerwise.mahalanobis import Mahalanobis, MahalanobisAggregator
from layerwatch.detectors.layerwise.one_vector import Logits, OneLayer, PowerMean
from layerwatch.detectors.layerwise.statistic import STATISTICS, Statistic
from layerwatch.detectors.method import Default, Method
from layerwatch.errors import InputError

_Options = dict[str, Default]
_POOLED: _Options = {"pooling": ("mean", "first")}
_LAYERS: _Options = _POOLED | {"logits": False}
_REFERENCE: _Options = _LAYERS | {"scope": ("class", "global")}
_SEED: _Options = {"seed": 0}

SCORES: dict[str, _Options] = {"mahalanobis": {"covariance": ("shared", "class")}, "cosine": {}, "irw": _SEED}
AGGREGATIONS: dict[str, _Options] = {
    **dict.fromkeys(STATISTICS, _LAYERS),
    "iforest": _REFERENCE | _SEED,
    "lof": _REFERENCE,
    "mahalanobis": _REFERENCE,
    "cosine": _REFERENCE,
    "irw": _REFERENCE | _SEED,
    "last": _POOLED,
    "layer": _POOLED | {"layer": -1},
    "logits": {},
    "pmean": _POOLED | {"power": 1.0},
}


def _build(
    score: str,
    aggregation: str,
    *,
    covariance: str = "shared",
    pooling: str = "mean",
    logits: bool = False,
    scope: str = "class",
    layer: int = -1,
    power: float = 1.0,
    seed: int = 0,
) -> Detector:
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.")
    new = partial(_layer_score, score, covariance, seed)
    aggregator: Aggregator
    match aggregation:
        case "last" | "layer":
            return OneLayer(new(), pooling, layer)
        case "logits":
            return Logits(new())
        case "pmean":
            return PowerMean(new(), pooling, power)
        case "iforest":
            aggregator = IsolationForest(seed=seed)
        case "lof":
            aggregator = LOF()
        case "mahalanobis":
            aggregator = MahalanobisAggregator()
        case "cosine":
            aggregator = CosineAggregator(new().origin)
        case "irw":
            aggregator = IRW(seed=seed)
        case _:
            aggregator = Statistic(aggregation)
    return LayerWise(new(), aggregator, pooling, new() if logits else None, per_class=scope == "class")


def _layer_score(name: str, covariance: str, seed: int) -> LayerScore:
    if name == "mahalanobis":
        return Mahalanobis() if covariance == "shared" else ClassMahalanobis()
    return Cosine() if name == "cosine" else IRWDepth(seed=seed)


PAIRINGS = {
    f"{score}-{aggregation}": Method(partial(_build, score, aggregation), SCORES[score] | options)
    for score in SCORES
    for aggregation, options in AGGREGATIONS.items()
}
