"""The methods that read the classifier's output, against scipy, scikit-learn or a plain loop."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import optimize, special
from sklearn import linear_model, metrics, preprocessing

from layerwatch import InputError
from layerwatch.detectors.registry import new_detector
from layerwatch.evaluation.conformance import draw

ROWS = draw(400, 0, strange=True)
ROWS = replace(ROWS, logits=3 * ROWS.logits)
LOGITS, VOTES = ROWS.logits.double().numpy(), special.softmax(ROWS.votes.double().numpy(), axis=2)


def fitted(name):
    return new_detector(name).fit(draw(100, 1), torch.arange(100) % 5, draw(40, 2))


def confidence(detector):
    return special.expit(-detector.score(ROWS).total.double().numpy())


def labels_from(probabilities):
    return torch.multinomial(torch.tensor(probabilities), 1, generator=torch.Generator().manual_seed(0))[:, 0]


def test_max_softmax_and_energy():
    np.testing.assert_allclose(
        confidence(fitted("max-softmax")), special.softmax(LOGITS, 1).max(1), atol=1e-6
    )
    np.testing.assert_allclose(fitted("energy").score(ROWS).total, -special.logsumexp(LOGITS, 1), atol=1e-5)


def test_very_confident_rows_do_not_tie():
    rows = replace(ROWS[:2], logits=torch.tensor([[40.0, 0, 0, 0, 0], [30.0, 0, 0, 0, 0]]))
    first, second = fitted("max-softmax").score(rows).total
    assert first < second


def test_temperature_has_the_lowest_log_loss():
    labels = labels_from(special.softmax(LOGITS / 2.5, 1))
    grid = np.arange(1, 5, 0.02)
    best = min(grid, key=lambda t: metrics.log_loss(labels, special.softmax(LOGITS / t, 1)))
    assert best == pytest.approx(2.5, abs=0.4)
    actual = confidence(fitted("temperature").tune(ROWS, labels, None))
    np.testing.assert_allclose(actual, special.softmax(LOGITS / best, 1).max(1), atol=3e-3)


@pytest.mark.parametrize("name", ["dropout-mean", "ensemble-average"])
def test_averaged_probabilities(name):
    np.testing.assert_allclose(confidence(fitted(name)), VOTES.mean(1).max(1), atol=1e-6)


def test_dropout_variance():
    expected = [np.var(passes[:, passes.mean(0).argmax()], ddof=1) for passes in VOTES]
    np.testing.assert_allclose(fitted("dropout-variance").score(ROWS).total.exp(), expected, rtol=1e-4)


def test_voting():
    expected = [1 - Counter(members.argmax(1)).most_common(1)[0][1] / 10 for members in VOTES]
    np.testing.assert_allclose(fitted("ensemble-vote").score(ROWS).total, expected, atol=1e-6)


def test_ensemble_weights_have_the_lowest_log_loss():
    labels = labels_from(0.7 * VOTES[:, 0] + 0.3 * VOTES[:, 1])
    right = VOTES[np.arange(400), :, labels]
    best = optimize.minimize(
        lambda weights: -np.log(right @ weights).mean(),
        np.full(10, 0.1),
        bounds=[(1e-9, 1)] * 10,
        constraints=optimize.LinearConstraint(np.ones(10), 1, 1),
        tol=1e-12,
    ).x
    assert best.argmax() == 0
    actual = confidence(fitted("ensemble-weighted").tune(ROWS, labels, None))
    np.testing.assert_allclose(actual, np.einsum("nkc,k->nc", VOTES, best).max(1), atol=2e-3)


@pytest.mark.parametrize("target", ["errors", "ood"])
def test_the_calibrator_is_a_logistic_regression(target):
    labels = labels_from(special.softmax(LOGITS, 1))
    if target == "errors":
        detector, bad = fitted("calibrator").tune(ROWS, labels, None), LOGITS.argmax(1) != labels.numpy()
    else:
        detector, bad = fitted("calibrator").tune(ROWS[:300], None, ROWS[300:]), np.arange(400) >= 300
    total, layers = detector.score(ROWS)
    columns = [
        layers,
        np.log(ROWS.lengths.numpy()),
        np.sort(special.log_softmax(LOGITS, 1)),
        special.logsumexp(LOGITS, 1),
    ]
    table = preprocessing.scale(np.column_stack(columns))
    expected = linear_model.LogisticRegression(tol=1e-8).fit(table, bad).decision_function(table)
    np.testing.assert_allclose(total, expected, atol=0.02)


def test_the_calibrator_needs_errors_to_learn_from():
    with pytest.raises(
        InputError, match="5 rows that the classifier gets wrong and 5 others, but has 0 and 400"
    ):
        fitted("calibrator").tune(ROWS, ROWS.logits.argmax(1), None)
