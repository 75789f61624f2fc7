"""Each formula against scikit-learn, scipy or a plain loop."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import distance
from sklearn import covariance, ensemble

from layerwatch.detectors.base import Features
from layerwatch.detectors.conformal import Conformal, rows_needed
from layerwatch.detectors.fusion import Fusion
from layerwatch.detectors.layerwise.cosine import Cosine
from layerwatch.detectors.layerwise.detector import cross_fitted_traces
from layerwatch.detectors.layerwise.irw import IRW
from layerwatch.detectors.layerwise.isolation_forest import IsolationForest, grow_trees
from layerwatch.detectors.layerwise.mahalanobis import Mahalanobis, ledoit_wolf
from layerwatch.detectors.layerwise.per_class import class_traces
from layerwatch.detectors.wilson import wilson_interval
from tests.support.numbers import normal


def mahalanobis_oracle(states, classes, queries):
    """(n, L, C)"""
    layers = []
    for rows, asked in zip(states.double().unbind(1), queries.double().unbind(1), strict=True):
        means = torch.stack([rows[classes == c].mean(0) for c in classes.unique()])
        shrunk, _ = covariance.ledoit_wolf((rows - means[classes]).numpy(), assume_centered=True)
        layers.append(distance.cdist(asked, means, "mahalanobis", VI=np.linalg.inv(shrunk)))
    return np.stack(layers, axis=1)


@given(st.integers(3, 60), st.integers(2, 30), st.integers(0, 1000))
def test_ledoit_wolf(n, d, seed):
    rows = (normal(seed, n, d) * torch.arange(1, d + 1)).double()
    expected, _ = covariance.ledoit_wolf(rows.numpy(), assume_centered=True)
    np.testing.assert_allclose(ledoit_wolf(rows), expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(("offset", "spread", "tolerance"), [(0, 1, 1e-4), (10, 0.01, 5e-3)])
def test_mahalanobis_also_on_nearly_constant_states(offset, spread, tolerance):
    states, queries = (offset + spread * normal(seed, n, 3, 8) for seed, n in ((0, 90), (1, 10)))
    classes = torch.arange(90) % 3
    actual = Mahalanobis().fit(states, classes).score(queries)
    np.testing.assert_allclose(actual, mahalanobis_oracle(states, classes, queries), rtol=tolerance)


def test_cosine():
    states, queries, classes = normal(0, 30, 2, 8), normal(1, 5, 2, 8), torch.arange(30) % 4
    actual = Cosine().fit(states, classes).score(queries)
    for layer in range(2):
        for c in range(4):
            expected = distance.cdist(queries[:, layer], states[classes == c, layer], "cosine").min(1)
            np.testing.assert_allclose(actual[:, layer, c], expected, atol=1e-6)


def test_irw():
    traces, classes, scores = normal(0, 50, 3), (torch.arange(50) < 20).long(), normal(1, 6, 3, 2)
    irw = IRW(n_directions=40).fit(traces, classes, 2)

    def depth(point, cloud):
        sides = [np.mean([float(u @ (row - point)) <= 0 for row in cloud]) for u in irw.directions]
        return np.mean([min(side, 1 - side) for side in sides])

    expected = [-max(depth(score[:, c], traces[classes == c]) for c in range(2)) for score in scores]
    np.testing.assert_allclose(irw.score(scores), expected, atol=1e-6)


def test_isolation_forest():
    traces, classes, scores = normal(0, 400, 4), (torch.arange(400) < 40).long(), 2 * normal(1, 50, 4, 2)
    actual = IsolationForest(n_trees=300).fit(traces, classes, 2).score(scores)
    chance, same_trees, other_trees = np.random.RandomState(0), [], []
    for c, group in enumerate(class_traces(traces, classes, 2, 4096, seed=0)):
        forest, asked = ensemble.IsolationForest(n_estimators=300, random_state=0).fit(group), scores[:, :, c]
        other_trees.append(-forest.score_samples(asked))
        paths = [
            tree.decision_path(asked.numpy()).sum(1).A1
            - 1
            + search_path(tree.n_node_samples[tree.apply(asked.numpy())])
            for tree in grow_trees(group.numpy(), forest.max_samples_, 300, chance)
        ]
        same_trees.append(2 ** -(np.mean(paths, axis=0) / search_path([forest.max_samples_])))
    np.testing.assert_allclose(actual, np.min(same_trees, axis=0), atol=1e-6)
    assert np.abs(actual.numpy() - np.min(other_trees, axis=0)).mean() < 0.012  # other random trees


def search_path(sizes):
    return np.array([2 * (np.log(n - 1) + np.euler_gamma - (n - 1) / n) if n > 2 else n - 1 for n in sizes])


@pytest.mark.parametrize("logits", [0, 3])
def test_fusion(logits):
    reference, held_out, queries = (
        Features(1 + normal(seed, n, 3, 8), normal(seed + 1, n, 3, 8), normal(seed + 2, n, logits))
        for seed, n in ((0, 90), (10, 40), (20, 7))
    )
    classes = torch.arange(90) % 3

    def standardised(view):
        """`view` of the held-out rows and then of the queries, on the scale of the former."""
        return (view - view[:40].mean(0)) / view[:40].std(0, ddof=1)

    def unit(states):
        return states / states.norm(dim=2, keepdim=True)

    mean, first, logit = list(vars(Features.join([held_out, queries])).values())[:3]
    by_layer = standardised(mahalanobis_oracle(unit(reference.mean), classes, unit(mean)).min(2))
    by_first = standardised(mahalanobis_oracle(reference.first[:, 1:], classes, first[:, 1:]).min(2))
    total = (
        standardised(by_layer @ [1, 2, 3])
        + standardised(by_first @ [1, 2])
        + standardised(distance.cdist(mean[:, -1], reference.mean[:, -1], "cosine").min(1))
        + (0.5 * standardised(-np.log(np.exp(logit.numpy()).sum(1))) if logits else 0)
    )
    actual = Fusion().fit(reference, classes, held_out).score(queries)
    np.testing.assert_allclose(actual.total, total[40:], atol=1e-3)
    np.testing.assert_allclose(actual.layers, by_layer[40:], atol=1e-3)


def test_no_reference_row_is_scored_against_itself():
    classes = torch.tensor([0] * 30 + [1] * 2 + [2])
    traces, owners = cross_fitted_traces(Cosine(), normal(0, 33, 2, 64), classes)
    assert traces.min() > 0.3  # against itself, a row is at distance 0
    assert owners.bincount().tolist() == [30, 2]


@given(st.lists(st.integers(-5, 5), min_size=19, max_size=60), st.integers(-6, 6))
def test_conformal_p_values_and_threshold_with_ties(calibration, score):
    conformal = Conformal(np.array(calibration, dtype=float), 0.05)
    (p,) = conformal.p_values(np.array([float(score)]))
    assert p == (1 + sum(c >= score for c in calibration)) / (len(calibration) + 1)
    assert (p <= 0.05) == (score > conformal.threshold)


@given(st.floats(1e-6, 0.5))
def test_rows_needed_is_the_least_that_can_flag(rate):
    n = rows_needed(rate)
    assert 1 / (n + 1) <= rate < 1 / n


def test_the_promised_interval_holds_95_of_100_calibrations():
    chance = np.random.default_rng(0)
    # Scores are uniform, so the share above a threshold is known exactly.
    rates = np.array([1 - Conformal(chance.random(199), 0.05).threshold for _ in range(4000)])
    low, high = Conformal(chance.random(199), 0.05).realised_rate_interval()
    assert rates.mean() == pytest.approx(0.05, abs=0.001)
    assert np.mean((low <= rates) & (rates <= high)) == pytest.approx(0.95, abs=0.01)


@given(st.integers(1, 10_000), st.floats(0, 1))
def test_wilson(total, share):
    count = round(total * share)
    expected = stats.binomtest(count, total).proportion_ci(method="wilson")
    assert wilson_interval(count, total) == pytest.approx(expected, abs=1e-9)
