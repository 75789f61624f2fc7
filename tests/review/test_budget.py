"""What `review.max_per_hour` keeps."""

import random
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerwatch.review import budget as budgeting
from layerwatch.review.export import selected
from layerwatch.review.intake import HOUR
from layerwatch.review.overview import overview
from layerwatch.review.queue import Selection
from layerwatch.review.store import Store
from layerwatch.times import DAY_MS as DAY
from tests.support.reviews import NOW, fill, flags_on, leading, record


def texts(store, **selection):
    return [item["text"] for item in selected(store, Selection(**selection))]


def over_budget(store):
    with store.reading() as database:
        return overview(database, DAY)["over_budget"]


def arrive(store, flags, budget, at_once=20):
    for start in range(0, len(flags), at_once):
        fill(store, flags[start : start + at_once], budget=budget)


def unrelated(count, **fields):
    words = ("".join(random.Random(n).choices("aeilmnortu", k=7)) for n in range(count))
    return [flag for word in words for flag in flags_on(word, 1, **fields)]


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 99)), unique=True, max_size=40),
    st.integers(1, 6),
    st.integers(10, 80),
)
def test_each_hour_keeps_its_budget_of_one_topics_strangest_and_counts_the_rest(arrivals, budget, at_once):
    records = [record(f"alike {h}/{s}", n, s, NOW - 2 * h * HOUR) for n, (h, s) in enumerate(arrivals)]
    hours = [sorted((s for h, s in arrivals if h == hour), reverse=True) for hour in range(3)]
    due = {f"alike {hour}/{score}" for hour, scores in enumerate(hours) for score in scores[:budget]}
    with tempfile.TemporaryDirectory() as folder, closing(Store(Path(folder) / "a.db", create=True)) as store:
        arrive(store, records * 2, budget, at_once)
        assert (set(texts(store)), over_budget(store)) == (due, len(records) - len(due))


@pytest.mark.parametrize("compared", [500, 15])
def test_noise_a_large_topic_and_a_spammer_leave_room_and_dropped_flags_count(store, monkeypatch, compared):
    monkeypatch.setattr(budgeting, "_COMPARED", compared)
    noise = [record("." * n, n, 999, p_value=0.001) for n in range(1, 40)]
    spam = unrelated(40, p_value=0.001, author="0001")
    small = [flag for words in ("parcel late", "weather today") for flag in flags_on(words, 8)]
    arrive(store, [*noise, *flags_on("outage again", 150, p_value=0.001), *spam, *small], 20)
    kept = Counter(text.split()[0] for text in texts(store))
    assert (kept.total(), over_budget(store)) == (20, 39 + 150 + 40 + 16 - 20)
    assert min(kept["outage"], kept["parcel"], kept["weather"]) > 0
    assert not any(text.startswith(".") for text in kept)
    if compared == 500:
        assert sorted(leading(store)) == [("outage", 150), ("parcel", 8), ("weather", 8)]
        assert sum(kept[flag["text"].split()[0]] for flag in spam) <= 5


def test_a_weak_topic_that_starts_late_in_the_hour_gets_in(store):
    strange = unrelated(60, p_value=0.001)
    pairs = zip(flags_on("parcel late", 20, p_value=0.04), strange[40:], strict=True)
    late = [flag for pair in pairs for flag in pair]
    arrive(store, strange[:40], 10)
    arrive(store, late, 10, at_once=2)
    assert leading(store) == [("parcel", 20)]


def test_a_listed_flag_stays_and_counts_the_people_of_its_topic(store):
    parcels = flags_on("parcel late", 9, p_value=0.04)
    fill(store, [record("....."), *parcels[-2:]], budget=4)
    listed = texts(store)
    fill(store, [*parcels[:-2], *flags_on("outage again", 30, p_value=0.001)], budget=4, listed=3)
    assert len(texts(store)) == 4
    assert set(texts(store)) > set(listed)
    assert leading(store)[:2] == [("outage", 30), ("parcel", 9)]


@pytest.mark.parametrize(("earlier", "due"), [(10, [10, 10, 10, 10]), (11, [5, 8, 10, 10])])
def test_after_a_full_hour_the_places_open_as_time_passes(store, earlier, due):
    fill(store, flags_on("old news", earlier, time=NOW - HOUR), budget=10)
    held = []
    for minute, words in [(0, "parcel late"), (30, "weather today"), (60, "outage again"), (90, "cold tea")]:
        fill(store, flags_on(words, 20), NOW + 60_000 * minute, budget=10)
        held.append(len(texts(store, since=NOW)))
    assert held == due


def test_a_late_topic_gets_in_though_a_reviewer_has_listed_all_before_it(store):
    fill(store, flags_on("old news", 11, time=NOW - HOUR), budget=10)
    fill(store, unrelated(40, p_value=0.001), budget=10)
    listed = set(texts(store))
    fill(store, flags_on("parcel late", 20, p_value=0.04), NOW + HOUR // 2, budget=10, listed=51)
    assert set(texts(store)) > listed
    assert leading(store, since=NOW) == [("parcel", 20)]


def test_it_spares_decided_items_and_the_sample_and_counts_repeats(store, api):
    fill(store, [record("decided", 0, 1), record("twice", 1, 2), record("twice", 2, 2)], budget=2)
    api.decide(api.items(search="decided"), "out_of_scope")
    fill(store, [record("chance", 3, -1, sampled=True, p_value=0.7), record("strange", 4, 9)], budget=2)
    assert (texts(store), over_budget(store)) == (["strange", "decided", "chance"], 2)
    assert texts(store, search="twice") == []


def test_a_lowered_budget_drops_no_more_than_arrives(store):
    fill(store, unrelated(8))
    fill(store, ["one more"], budget=2)
    assert len(texts(store)) == 8


def test_future_timestamps_do_not_open_new_budgets(store):
    fill(store, [record(f"t{n}", n, time=NOW + n * DAY) for n in range(4)], budget=1)
    assert len(texts(store)) == 1
