"""Each measure against scikit-learn, scipy or a plain loop."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import calibration, metrics

from layerwatch.detectors.base import Features
from layerwatch.evaluation.bootstrap import estimate, mean_auroc_interval
from layerwatch.evaluation.importance import shapley_values
from layerwatch.evaluation.predictions import Predictions
from layerwatch.evaluation.separation import Separation, best_column
from tests.support.numbers import normal

tied_scores = st.lists(st.integers(-8, 8), min_size=1, max_size=60).map(np.array)


@given(tied_scores, tied_scores)
def test_separation(known, ood):
    scores, is_ood = np.concatenate([known, ood]), np.arange(len(known) + len(ood)) >= len(known)
    rates = [(np.mean(known >= t), np.mean(ood >= t)) for t in [*scores, math.inf]]
    assert Separation.of(known, ood).measures() == pytest.approx(
        {
            "auroc": metrics.roc_auc_score(is_ood, scores),
            "aupr_in": metrics.average_precision_score(~is_ood, -scores),
            "aupr_out": metrics.average_precision_score(is_ood, scores),
            "fpr95": min(false for false, true in rates if true >= 0.95),
            "detection_error": min((false + 1 - true) / 2 for false, true in rates),
        }
    )


def test_the_oracle_takes_the_best_column():
    chance = np.random.default_rng(0)
    assert best_column(chance.normal(size=(99, 3)), chance.normal([0.5, 2, -3], size=(99, 3))) == 1


def test_intervals_are_those_of_scipys_bootstrap():
    chance = np.random.default_rng(0)
    known, near, far = chance.normal(size=40), chance.normal(0.5, size=300), chance.normal(1, size=200)

    def mean_auroc(known, *files):
        return np.mean([(file[:, None] > known).mean() for file in files])

    def expected(*files):
        result = stats.bootstrap((known, *files), mean_auroc, n_resamples=2000, method="percentile", rng=0)
        return pytest.approx(tuple(result.confidence_interval), abs=0.01)

    assert estimate(Separation.of(known, near))["intervals"]["auroc"] == expected(near)
    assert mean_auroc_interval([(known, near), (known, far)], 1000) == expected(near, far)


@given(st.integers(0, 1000), st.integers(2, 200))
def test_calibration_measures(seed, n):
    chance = np.random.default_rng(seed)
    probabilities, labels = (
        special.softmax(2 * chance.normal(size=(n, 3)), axis=1),
        chance.integers(3, size=n),
    )
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    accuracy, mean = calibration.calibration_curve(right, confidence, n_bins=15)
    sizes = np.histogram(confidence, np.linspace(0, 1, 16))[0]
    ordered = ~right[np.argsort(-confidence)]
    actual = Predictions.of(np.log(probabilities), labels, confidence).measures()
    assert actual == pytest.approx(
        {
            "accuracy": right.mean(),
            "ece": np.average(abs(accuracy - mean), weights=sizes[sizes > 0]),
            "mce": abs(accuracy - mean).max(),
            "nll": metrics.log_loss(labels, probabilities, labels=[0, 1, 2]),
            "aurc": np.mean([ordered[:k].mean() for k in range(1, n + 1)]),
            "aurc_by_score": np.mean([ordered[-k:].mean() for k in range(1, n + 1)]),
        }
    )


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=5))
def test_tied_rows_have_the_mean_risk_of_all_their_orders(rows):
    doubt, wrong = map(np.array, zip(*rows, strict=True))
    orders = [
        list(o) for o in itertools.permutations(range(len(rows))) if (np.diff(doubt[list(o)]) >= 0).all()
    ]
    expected = np.mean([wrong[order].cumsum() / np.arange(1, len(rows) + 1) for order in orders], axis=0)
    np.testing.assert_allclose(Predictions(doubt, wrong, doubt, doubt).risks(doubt), expected)


def test_shapley_values_are_those_of_all_orders():
    known, ood = (
        Features(normal(s, 1, 3, 1), normal(s + 1, 1, 3, 1), normal(s + 2, 1, 1), torch.tensor([s + 1.0]))
        for s in (0, 3)
    )

    def players(features):
        return torch.column_stack(
            [(features.mean + features.first)[:, :, 0], features.logits, features.lengths]
        )

    def game(x):
        return x[:, 0] * x[:, 1] * x[:, 4] + torch.maximum(x[:, 1], x[:, 3])  # layer 2 plays no part

    expected = np.zeros(5)
    for order in itertools.permutations(range(5)):
        x = players(known)
        for player in order:
            before, x[:, player] = game(x), players(ood)[:, player]
            expected[player] += float(game(x) - before) / 120
    actual = shapley_values(lambda features: game(players(features)), known, ood)
    assert list(actual) == ["0", "1", "2", "logits", "length"]
    np.testing.assert_allclose(list(actual.values()), expected, atol=0.2)  # orders are sampled
    assert (sum(actual.values()), actual["2"]) == pytest.approx((expected.sum(), 0), abs=1e-5)
