"""The default detector against its formula, written with scikit-learn and scipy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial import distance
from sklearn import covariance, preprocessing

from layerwatch.detectors import multiview
from layerwatch.detectors.base import Features
from layerwatch.detectors.multiview import MultiView
from layerwatch.detectors.standardise import LengthStandardiser
from tests.support.numbers import normal


def rows(seed, n):
    """Six groups, whose texts wander less the longer they are."""
    lengths = (3 + 9 * normal(seed, n).abs()).round()
    mean = (
        1
        + normal(99, 6, 3, 8)[torch.arange(n) % 6]
        + 2 * normal(seed + 1, n, 3, 8) / lengths.sqrt()[:, None, None]
    )
    return Features(mean, 5 + normal(seed + 2, n, 3, 8), torch.zeros(n, 0), lengths)


REFERENCE, HELD_OUT, QUERIES = rows(0, 120), rows(10, 40), rows(20, 9)


def standardised(column):
    """Held-out rows and then queries, on the scale of the former."""
    return (column - column[:40].mean(0)) / column[:40].std(0, ddof=1)


@pytest.mark.parametrize(
    ("n_classes", "weights"), [(6, [1 / 3, 2 / 3, 1 / 3]), (2, [0, 0, 0]), (1, [0, 1, 0.5])]
)
def test_the_formula(n_classes, weights):
    classes, asked = np.arange(120) % n_classes, Features.join([HELD_OUT, QUERIES])
    wander = (
        asked.lengths.clamp(np.median(HELD_OUT.lengths).item(), HELD_OUT.lengths.max()).double().numpy()
        ** -0.5
    )

    def by_length(column):
        line = stats.linregress(wander[:40], column[:40])
        return standardised(
            column + np.maximum(column[:40].mean() - (line.intercept + line.slope * wander), 0)
        )

    def gaussians(states):
        means = np.stack([states[classes == c].mean(0) for c in range(n_classes)])
        return means, covariance.ShrunkCovariance(shrinkage=0.5).fit(states - means[classes]).covariance_

    def nearest_class(states, queries):
        means, within = gaussians(states)
        return distance.cdist(queries, means, "mahalanobis", VI=np.linalg.inv(within)).min(1)

    def relative(states, queries):
        means, within = gaussians(states)
        overall = np.linalg.inv(within + covariance.empirical_covariance(means[classes]))
        everyone = distance.cdist(queries, states.mean(0)[None], "mahalanobis", VI=overall)[:, 0]
        return nearest_class(states, queries) ** 2 - everyone**2

    unit = [[preprocessing.normalize(f.mean[:, i].double()) for f in (REFERENCE, asked)] for i in range(3)]
    first = [[f.first[:, i].double().numpy() for f in (REFERENCE, asked)] for i in (1, 2)]
    shares = [(i + 1) / np.sqrt(queries[:40].var(0, ddof=1).sum()) for i, (_, queries) in enumerate(unit)]
    blend = [sum(share * layer[side] for share, layer in zip(shares, unit, strict=True)) for side in (0, 1)]
    root = np.linalg.cholesky(np.linalg.inv(gaussians(blend[0])[1]))
    white = [(side - blend[0].mean(0)) @ root for side in blend]
    layers = np.column_stack([by_length(nearest_class(*layer)) for layer in unit])
    views = [
        layers @ [1, 2, 3],
        sum(by_length(nearest_class(*layer)) for layer in first),
        np.column_stack([by_length(relative(*layer)) for layer in unit]) @ [1, 2, 3]
        if weights[0]
        else wander,
        by_length(distance.cdist(white[1], white[0], "cosine").min(1)),
        by_length(np.sqrt(distance.cdist(unit[2][1], unit[2][0], "cosine").min(1))),
    ]
    actual = MultiView().fit(REFERENCE, torch.tensor(classes), HELD_OUT).score(QUERIES)
    np.testing.assert_allclose(
        actual.total, standardised(np.column_stack(views))[40:] @ [1, 0.5, *weights], atol=2e-3
    )
    np.testing.assert_allclose(actual.layers, layers[40:], atol=1e-3)


@given(st.integers(1, 120))
def test_chunks_of_any_size_and_gaps_in_the_classes_change_nothing(size):
    classes = (torch.arange(120) % 6).sort().values  # so that later chunks bring new ones
    whole = MultiView().fit(REFERENCE, classes, HELD_OUT)
    streamed = MultiView().fit_stream(
        zip(REFERENCE.split(size), (3 * classes + 1).split(size), strict=True), HELD_OUT
    )
    torch.testing.assert_close(streamed.score(QUERIES), whole.score(QUERIES), atol=1e-3, rtol=0)


def test_what_it_keeps_does_not_grow_with_the_reference(monkeypatch):
    monkeypatch.setattr(multiview, "BANK_ROWS", 150)

    def shapes(chunks):
        stream = ((rows(seed, 120), torch.arange(120) % 6) for seed in range(chunks))
        return {name: t.shape for name, t in MultiView().fit_stream(stream, HELD_OUT).state_dict().items()}

    assert shapes(2) == shapes(20)
    assert shapes(2)["nearest.bank"] == (2, 150, 8)


def test_length_raises_a_long_texts_score_and_never_lowers_a_short_ones():
    lengths = torch.arange(1.0, 101)
    scale = LengthStandardiser().fit(10 / lengths.sqrt()[:, None], lengths)
    short, median, long, longer = scale.transform(
        torch.full((4, 1), 2.0), torch.tensor([1, 50.5, 100, 10_000])
    )
    assert short == median < long == longer
