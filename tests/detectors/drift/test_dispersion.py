from collections import Counter

import numpy as np
import pytest
from scipy.signal import lfilter

from layerwatch.detectors.drift.dispersion import STRETCH, Dispersion, Neighbours


def factor(kinds):
    dispersion = Dispersion()
    for stretch in np.reshape(kinds, (-1, STRETCH)).tolist():
        dispersion.add(Counter(map(str, stretch)))
    return dispersion.factor


@pytest.mark.parametrize("kinds", [2, 5, 150])
@pytest.mark.parametrize("copies", [1, 4, 16])
def test_the_factor_of_messages_that_each_come_several_times_is_about_that_number(kinds, copies):
    messages = np.repeat(np.random.default_rng(kinds).integers(kinds, size=300 * STRETCH // copies), copies)
    assert max(1, 0.65 * copies) <= factor(messages) <= 1.2 * copies


def test_one_step_or_a_slow_change_is_no_burst():
    chance, size = np.random.default_rng(0), 40 * STRETCH
    assert factor(chance.random(size) < np.repeat([0.1, 0.9], size // 2)) == 1
    assert factor(chance.random(size) < np.linspace(0.1, 0.9, size)) == 1
    assert factor(np.zeros(size)) == 1


@pytest.mark.parametrize("correlation", [0, 0.2, 0.5])
def test_the_neighbours_correlation_is_that_of_an_autoregression(correlation):
    values, neighbours = (
        lfilter([1], [1, -correlation], np.random.default_rng(1).normal(size=6400)),
        Neighbours(),
    )
    for stretch in values.reshape(-1, STRETCH).tolist():
        neighbours.add(stretch)
    assert neighbours.correlation == pytest.approx(correlation, rel=0.2)
