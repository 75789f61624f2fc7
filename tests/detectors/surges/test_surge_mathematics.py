import numpy as np
import pytest
from scipy.stats import chi2_contingency

from layerwatch.detectors.surges.bursts import Contrast, fading
from layerwatch.detectors.surges.counts import WINDOWS, TermCounts, empty_past
from layerwatch.detectors.surges.neighbours import Bank, Neighbours, newest_cluster
from layerwatch.detectors.surges.terms import Terms


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Add-ons DON\u2019T work in FF66, 66.0.3", ["add-ons", "don't", "work", "in", "ff"]),
        ("Café: see https://example.org/a?b [order number] 3rd März [ema", ["café", "see"]),
        ("Не работает", ["не", "работает"]),
        ("भुगतान विफल", ["भुगतान", "विफल"]),
        ("\uff30\uff23が3月に故障[電話]", ["pc", "に故", "故障"]),
        ("จ่ายเงิน", ["จ่า", "าย", "ยเ", "เงิ", "งิน"]),
        ("🙂 123", []),
    ],
)
def test_words(text, words):
    assert Terms.of(text).words == words


def test_evidence_is_half_the_g_statistic():
    chance = np.random.default_rng(0)
    for _ in range(50):
        hits, size, other_hits, other_size = chance.integers([10, 40, 1, 2000], [40, 200, 20, 9000]).tolist()
        table = [[hits, size - hits], [other_hits, other_size - other_hits]]
        g = chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
        assert Contrast(hits, size, other_hits, other_size).evidence == pytest.approx(g / 2)


def test_chance_seldom_gives_evidence_and_a_mild_rise_gives_none():
    draws = np.random.default_rng(0).binomial([96, 3000], 0.005, (30_000, 2)).tolist()
    evidence = np.array([Contrast(hits, 96, others, 3000).evidence for hits, others in draws])
    assert all(0 < np.mean(evidence > x) < np.exp(-x) for x in (2, 4))
    assert Contrast(3000, 10_000, 1000, 10_000).evidence == 0


@pytest.mark.parametrize("usual", [0.0001, 0.01, 0.2, 0.9])
def test_fading_grows_at_the_usual_rate(usual):
    assert fading(True, usual) < 0 < usual * fading(True, usual) + (1 - usual) * fading(False, usual)


def test_the_past_is_halved_before_it_overflows():
    counts = TermCounts(empty_past(10))
    cells = counts.cells(["a"])
    for place in range(1, 25_000):
        counts.age(place)
        counts.push(cells)
    assert 8_000 < counts.split("a").other_hits == counts.split("a").other_size < 9_000


def test_neighbours_are_found_by_age_once_the_ring_has_wrapped():
    chance, neighbours = np.random.default_rng(0), Neighbours(bank := Bank())
    ages = list(range(1, 200, 20))
    for age in range(1100, 0, -1):
        neighbours.add(
            [f"w{n}" for n in chance.integers(300, size=6)] + ["new", "topic"] * (age in ages), 0.1
        )
    nearest = neighbours.nearest()
    assert sorted(nearest[:10]) == ages
    assert Neighbours(bank).nearest() == nearest
    assert newest_cluster(nearest, set(ages), 1024).ages == ages
    assert neighbours.split("topic", 100)[:3] == (5, 100, 5)


def test_texts_that_are_all_alike_make_no_cluster():
    neighbours = Neighbours(Bank())
    for number in range(300):
        neighbours.add(["same", f"w{number}"], 0.1)
    assert newest_cluster(neighbours.nearest(), set(range(300)), 300).evidence == 0


def test_counts_are_those_of_the_messages():
    chance, counts = np.random.default_rng(0), TermCounts(empty_past(1000))
    messages = [None if x < 0.2 else ["a", "b"] if x < 0.5 else ["b"] for x in chance.random(3000)]
    for terms in messages:
        counts.push(None if terms is None else counts.cells(terms))
    recent, past = (list(filter(None, part)) for part in (messages[-WINDOWS[-1] :], messages[: -WINDOWS[-1]]))
    assert counts.split("a") == (recent.count(["a", "b"]), len(recent), past.count(["a", "b"]), len(past))
    for _ in range(8):
        counts.push(cells := counts.cells(["a", "new", "b"]))
    assert counts.rising(cells, 20) == [1]
