"""Percentile bootstrap intervals. The same rows always give the same interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerwatch.evaluation.predictions import Predictions
from layerwatch.evaluation.separation import Array, Separation

RESAMPLES = 1000


def estimate(rows: Separation | Predictions) -> dict[str, Any]:
    """The measures, with the middle 95% of each over resamples under `intervals`."""
    rng, measures = np.random.default_rng(0), rows.measures()
    draws = [rows.resample(rng).measures() for _ in range(RESAMPLES)]
    return {**measures, "intervals": {name: _middle([draw[name] for draw in draws]) for name in measures}}


def mean_auroc_interval(pairs: Sequence[tuple[Array, Array]], resamples: int) -> list[float]:
    """For pairs of known and OOD scores whose known rows are the same, and so are redrawn together."""
    rng, n = np.random.default_rng(0), len(pairs[0][0])
    drawn = np.stack([np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(resamples)])
    aurocs = []
    for known, ood in pairs:
        order = known.argsort()
        below = np.pad(drawn[:, order].cumsum(1), ((0, 0), (1, 0))) / n
        lower, upper = known[order].searchsorted(ood, "left"), known[order].searchsorted(ood, "right")
        beaten = (below[:, lower] + below[:, upper]) / 2  # (resamples, OOD rows)
        aurocs.append(np.take_along_axis(beaten, rng.integers(len(ood), size=beaten.shape), 1).mean(1))
    return _middle(np.mean(aurocs, axis=0).tolist())


def _middle(values: list[float]) -> list[float]:
    return [float(bound) for bound in np.quantile(values, [0.025, 0.975])]
