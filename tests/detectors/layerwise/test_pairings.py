"""The layer scores and aggregations of Darrin et al., against scikit-learn, scipy or a plain loop."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import distance
from sklearn import covariance, neighbors

from layerwatch import InputError
from layerwatch.detectors.base import Features
from layerwatch.detectors.layerwise.class_mahalanobis import ClassMahalanobis
from layerwatch.detectors.layerwise.cosine import CosineAggregator
from layerwatch.detectors.layerwise.irw import IRWDepth
from layerwatch.detectors.layerwise.lof import LOF
from layerwatch.detectors.layerwise.mahalanobis import MahalanobisAggregator
from layerwatch.detectors.registry import new_detector
from tests.support.numbers import normal

CLASSES = torch.arange(60) % 3
REFERENCE, HELD_OUT, QUERIES = (
    Features(1 + normal(seed, n, 4, 6), 1 + normal(seed + 1, n, 4, 6), normal(seed + 2, n, 3))
    for seed, n in ((0, 60), (10, 20), (20, 9))
)
TRACES, OWNERS = normal(0, 70, 4) * torch.tensor([0.01, 1, 2, 3]), (torch.arange(70) < 12).long()
ASKED = 2 * normal(1, 15, 4, 2) * torch.tensor([0.01, 1, 2, 3])[:, None]


def scored(name):
    return new_detector(name).fit(REFERENCE, CLASSES, HELD_OUT).score(QUERIES).total


def shrunk_distance(rows, asked):
    return np.sqrt(covariance.LedoitWolf().fit(np.asarray(rows, float)).mahalanobis(np.asarray(asked, float)))


def cosine_by_class(rows, classes, asked):
    """(n, C) for one layer"""
    return np.stack([distance.cdist(asked, rows[classes == c], "cosine").min(1) for c in range(3)], axis=1)


def lowest_over_classes(score):
    return np.min([score(TRACES[c == OWNERS].double(), ASKED[:, :, c].double()) for c in range(2)], axis=0)


@given(st.integers(3, 40), st.integers(2, 25), st.sampled_from([(0, 1), (10, 0.1)]), st.integers(0, 99))
def test_mahalanobis_by_class_with_fewer_or_more_rows_than_dimensions(rows, width, placing, seed):
    offset, spread = placing
    states, asked = (offset + spread * normal(seed + n, n, 2, width) for n in (2 * rows, 5))
    classes = torch.arange(2 * rows) % 2
    actual = ClassMahalanobis().fit(states, classes).score(asked)
    for layer, c in np.ndindex(2, 2):
        expected = shrunk_distance(states[classes == c, layer], asked[:, layer])
        np.testing.assert_allclose(actual[:, layer, c], expected, rtol=5e-3)


def test_a_class_of_one_row_borrows_the_variance_of_the_others():
    states, asked, classes = normal(0, 21, 1, 6), normal(1, 5, 1, 6), torch.tensor([0] * 20 + [1])
    expected = (asked - states[20]).norm(dim=2) / states[:20].var(0, correction=0).mean().sqrt()
    torch.testing.assert_close(ClassMahalanobis().fit(states, classes).score(asked)[:, :, 1], expected)


def test_irw_depth():
    depth = IRWDepth(n_directions=20).fit(REFERENCE.mean, CLASSES)
    actual = depth.score(QUERIES.mean)
    for row, layer, c in np.ndindex(3, 4, 3):
        gaps = REFERENCE.mean[c == CLASSES, layer] - QUERIES.mean[row, layer]
        sides = [np.mean([float(u @ gap) <= 0 for gap in gaps]) for u in depth.directions]
        assert actual[row, layer, c] == pytest.approx(-np.mean([min(s, 1 - s) for s in sides]), abs=1e-6)


def test_lof():
    def factor(traces, asked):
        return (
            -neighbors.LocalOutlierFactor(min(20, len(traces) - 1), novelty=True)
            .fit(traces)
            .score_samples(asked)
        )

    np.testing.assert_allclose(
        LOF().fit(TRACES, OWNERS, 2).score(ASKED), lowest_over_classes(factor), rtol=1e-5
    )


def test_the_mahalanobis_aggregator():
    expected = lowest_over_classes(lambda t, asked: shrunk_distance(t / TRACES.std(0), asked / TRACES.std(0)))
    np.testing.assert_allclose(
        MahalanobisAggregator().fit(TRACES, OWNERS, 2).score(ASKED), expected, rtol=1e-4
    )


@pytest.mark.parametrize("origin", [0, 1])
def test_the_cosine_aggregator(origin):
    expected = lowest_over_classes(
        lambda t, asked: distance.cdist(asked - origin, t - origin, "cosine").min(1)
    )
    actual = CosineAggregator(origin).fit(TRACES, OWNERS, 2).score(ASKED)
    np.testing.assert_allclose(actual**2 / 2, expected, rtol=1e-5)


@pytest.mark.parametrize("statistic", ["mean", "median", "min", "max"])
@pytest.mark.parametrize("options", ["", "pooling=first", "logits=true", "pooling=first,logits=true"])
def test_statistics_run_over_layers_before_classes(statistic, options):
    def layers(features):
        pooled = features.first[:, 1:] if "first" in options else features.mean
        return [*pooled.unbind(1), *[features.logits] * ("logits" in options)]

    matrix = [cosine_by_class(r, CLASSES, q) for r, q in zip(layers(REFERENCE), layers(QUERIES), strict=True)]
    expected = getattr(np, statistic)(matrix, axis=0).min(1)
    np.testing.assert_allclose(scored(f"cosine-{statistic}:{options}"), expected, atol=1e-6)


@pytest.mark.parametrize("scope", ["class", "global"])
def test_an_aggregator_learns_from_cross_fitted_scores(scope):
    def matrix(kept, asked):
        """(n, L, C)"""
        return np.stack(
            [cosine_by_class(REFERENCE.mean[kept, i], CLASSES[kept], asked[:, i]) for i in range(4)], 1
        )

    def factor(traces, asked):
        return (
            -neighbors.LocalOutlierFactor(min(20, len(traces) - 1), novelty=True)
            .fit(traces)
            .score_samples(asked)
        )

    fold = torch.arange(60) // 3 % 5  # each class's rows are dealt out in turn
    crossed = np.concatenate([matrix(fold != fold[i], REFERENCE.mean[i : i + 1]) for i in range(60)])
    asked = matrix(fold >= 0, QUERIES.mean)
    if scope == "global":
        expected = factor(crossed.reshape(60, -1), asked.reshape(9, -1))
    else:
        expected = np.min([factor(crossed[c::3, :, c], asked[:, :, c]) for c in range(3)], axis=0)
    np.testing.assert_allclose(scored(f"cosine-lof:scope={scope}"), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "vector"),
    [
        ("last", lambda f: f.mean[:, 3]),
        ("last:pooling=first", lambda f: f.first[:, 3]),
        ("layer:layer=0", lambda f: f.mean[:, 0]),
        ("layer:layer=1,pooling=first", lambda f: f.first[:, 1]),
        ("layer:layer=-2", lambda f: f.mean[:, 2]),
        ("logits", lambda f: f.logits),
        ("pmean", lambda f: f.mean.mean(1)),
        ("pmean:power=3", lambda f: torch.tensor(np.cbrt((f.mean.numpy() ** 3).mean(1)))),
        ("pmean:power=inf", lambda f: f.mean.amax(1)),
        ("pmean:power=-inf,pooling=first", lambda f: f.first[:, 1:].amin(1)),
    ],
)
def test_one_vector(name, vector):
    expected = distance.cdist(vector(QUERIES), vector(REFERENCE), "cosine").min(1)
    np.testing.assert_allclose(scored(f"cosine-{name}"), expected, atol=1e-6)


@given(st.floats(0.1, 16))
def test_the_power_mean_of_positive_states(power):
    states = normal(0, 5, 4, 6).exp()
    actual = new_detector(f"cosine-pmean:power={power}").vector(Features(states, states, torch.zeros(5, 0)))
    np.testing.assert_allclose(actual, stats.pmean(states.double().numpy(), power, axis=1), rtol=1e-5)


def test_the_global_variant_refuses_too_many_scores():
    many = Features(normal(0, 2200, 4, 2), normal(1, 2200, 4, 2), torch.zeros(2200, 0))
    with pytest.raises(InputError, match="4,096 scores at most, not 4 × 1,100 classes"):
        new_detector("cosine-mahalanobis:scope=global").fit(many, torch.arange(2200) // 2, many)
