"""On simulated scores, whose true probabilities follow from Bayes' rule."""

import numpy as np
import pytest
from scipy.stats import norm

from layerwatch.detectors.precision import RecentTraffic


def draw(rng, count, share, distance=3.0):
    is_ood = rng.random(count) < share
    return rng.normal(size=count) + distance * is_ood, is_ood


def follow(traffic, scores, batch=500):
    parts = np.split(np.arange(len(scores)), range(batch, len(scores), batch))
    return np.hstack([traffic.follow(scores[rows], scores[rows].tolist()) for rows in parts])


@pytest.mark.parametrize("share", [0.03, 0.2, 0.6])
def test_with_much_data_the_probability_is_bayes_rule(share):
    rng = np.random.default_rng(0)
    scores, _ = draw(rng, 10_000, share)
    probability, _ = RecentTraffic(rng.normal(size=20_000)).follow(scores, range(len(scores)))
    ood = share * norm.pdf(scores, 3)
    true = ood / (ood + (1 - share) * norm.pdf(scores))
    assert abs(probability - true)[scores > 1.645].mean() < 0.07  # half a step of the grid of shares


def test_streams_with_one_calibration_do_not_share_their_traffic():
    rng = np.random.default_rng(0)
    calibration, (quiet, _), (strange, _) = rng.normal(size=500), draw(rng, 600, 0.02), draw(rng, 600, 0.6)
    parts = np.split(quiet, [598])  # the second is too short for a new estimate
    alone, beside = RecentTraffic(calibration), RecentTraffic(calibration)
    expected = [follow(alone, part) for part in parts]
    for part, its in zip(parts, expected, strict=True):
        follow(RecentTraffic(calibration), strange)
        np.testing.assert_array_equal(follow(beside, part), its)


@pytest.mark.parametrize("in_scope", ["normal", "gumbel"])
def test_the_wanted_precision_holds_over_small_calibrations(in_scope):
    sent = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        is_ood, noise = rng.random(2000) < 0.1, getattr(rng, in_scope)
        _, precision = follow(RecentTraffic(noise(size=300)), noise(size=2000) + 5.5 * is_ood)
        sent += is_ood[precision >= 0.8].tolist()
    assert 0.78 < np.mean(sent) < 0.95
    assert sum(sent) > 0.5 * 8 * 200


def test_an_unlucky_calibration_does_not_become_evidence_as_traffic_grows():
    rng = np.random.default_rng(0)
    calibration = np.sort(rng.normal(size=303))[:-3]  # four times as much text as expected lies above it
    _, precision = follow(RecentTraffic(calibration), rng.normal(size=20_000), 2000)
    assert (precision >= 0.8).mean() < 0.001


def test_in_scope_traffic_that_is_all_a_little_stranger_is_not_sent():
    rng = np.random.default_rng(0)
    scores = rng.normal(1.0, size=5000)  # a quarter is flagged
    _, precision = follow(RecentTraffic(rng.normal(size=500), trusted=False), scores)
    assert (precision >= 0.8).mean() < 0.002


def test_text_far_above_the_calibration_is_found_though_rarer_than_the_smallest_p_value():
    rng = np.random.default_rng(0)
    scores, is_ood = draw(rng, 5000, 0.004, distance=10)
    _, precision = follow(RecentTraffic(rng.normal(size=200)), scores)
    assert (precision[is_ood] >= 0.8).mean() > 0.9
    assert is_ood[precision >= 0.8].mean() > 0.75


@pytest.mark.parametrize("batch", [20, 10_000])
def test_a_burst_changes_the_estimate_only_while_it_lasts(batch):
    rng = np.random.default_rng(0)
    scores = np.hstack([draw(rng, count, share)[0] for count, share in ((2000, 0), (400, 0.6), (1000, 0))])
    probability, _ = follow(RecentTraffic(rng.normal(size=1000)), scores, batch)
    before, during, after = (
        probability[part][scores[part] > 1.645].mean() for part in np.s_[:1950, 2050:2350, 2450:]
    )
    assert max(before, after) < 0.25
    assert during > 0.9


def test_one_text_that_keeps_coming_is_no_sign_of_out_of_scope_traffic():
    rng = np.random.default_rng(0)
    calibration, scores = rng.normal(size=500), rng.normal(size=2000)
    scores[::3] = 3.0
    assert follow(RecentTraffic(calibration), scores)[0][::3].max() < 0.5
    assert RecentTraffic(calibration).follow(scores, range(2000)).probability[::3].min() > 0.9


def test_usual_traffic_serves_from_the_first_message_until_it_proves_wrong():
    rng = np.random.default_rng(0)
    calibration, usual, flag = rng.normal(size=500), np.sort(draw(rng, 3000, 0.4)[0]), np.array([2.5])
    assert RecentTraffic(calibration).follow(flag, ["a"]).precision < 0.7
    traffic = RecentTraffic(calibration, usual)
    assert traffic.follow(flag, ["a"]).precision > 0.9
    follow(traffic, rng.normal(size=300))
    assert traffic.follow(flag, ["b"]).probability < 0.4


@pytest.mark.parametrize(
    "calibration",
    [[0.0], [1.0] * 50, [0.0] * 40 + [1.0] * 10, [*range(30), 1e6], np.linspace(-1, 0, 19)],
    ids=["one row", "constant", "two values", "overflow", "fewest"],
)
def test_any_calibration_gives_probabilities_that_rise_with_the_score(calibration):
    traffic, scores = RecentTraffic(np.array(calibration, np.float32)), np.r_[np.arange(-50, 50) / 10, 1e6]
    assert traffic.follow(scores[:0], []).probability.shape == (0,)
    traffic.follow(np.random.default_rng(0).permutation(scores), range(len(scores)))
    for values in traffic.follow(scores, [0] * len(scores)):
        assert values[0] >= 0
        assert values[-1] <= 1
        assert (np.diff(values) > -1e-9).all()
