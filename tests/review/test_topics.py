"""What the queue opens on."""

import pytest

from layerwatch.review import clusters, topics
from tests.support.reviews import NOW, fill, flags_on, leading, record, topics_in


def test_topics_are_ordered_by_people_and_not_by_messages_or_scores(store):
    fill(store, flags_on("weather today", 3))
    fill(store, flags_on("parcel late", 6))
    fill(store, flags_on("spam offer", 40, author="0001"))
    fill(store, [record("repeated again", n, 99) for n in range(40)])
    fill(store, [record("outage now", n, author=f"{n % 4:04x}") for n in range(12)])
    fill(store, [record(f"template number {n}", n, p_value=0.02, embedding=[127]) for n in range(30)])
    assert leading(store) == [("parcel", 6), ("outage", 4), ("weather", 3), ("spam", 1), ("template", 1)]


@pytest.mark.parametrize(
    ("likely", "unlikely"),
    [
        ({"ood_probability": 0.9}, {"ood_probability": 0.1}),
        ({"p_value": 0.001}, {"p_value": 0.04}),
        ({"p_value": 0.001, "ood_probability": 0}, {"p_value": 0.04, "ood_probability": 0}),
    ],
)
def test_a_larger_topic_of_false_flags_does_not_lead(store, likely, unlikely):
    fill(store, [*flags_on("usual question", 12, **unlikely), *flags_on("new product", 4, **likely)])
    assert leading(store) == [("new", 4), ("usual", 12)]
    assert topics_in(store)[0]["ood_probability"] == pytest.approx(likely.get("ood_probability"))


def test_noise_is_one_group_after_the_topics_however_strange_and_plentiful(store):
    noise = [sign * n for sign in ".v🙂哈" for n in range(4, 24)]
    fill(store, [*noise, *flags_on("parcel late", 5, p_value=0.005)])
    parcels, last = topics_in(store)
    assert (parcels["noise"], last["noise"], len(last["items"] + last["unlisted"])) == (False, True, 80)


def test_a_topic_is_named_by_what_sets_it_apart_in_any_script(store):
    parcels = ["where is my parcel", "my parcel is late", "is my parcel lost"]
    logins = ["我无法登录", "为什么无法登录呢", "今天无法登录了"]
    fill(store, [record(text, embedding=[127]) for text in parcels])
    fill(store, [record(text, embedding=[0, 127]) for text in logins])
    fill(store, [record("is my cat ill", embedding=[-127]), record("my bus is here", embedding=[0, -127])])
    assert [each["keywords"] for each in topics_in(store)] == [["my parcel"], ["无法登录"]]


def somewhat_alike(count):
    """They share no word, and any two have a similarity of 0.35."""
    flags = flags_on("", count)
    return [flag | {"embedding": [100, *[0] * n, 65]} for n, flag in enumerate(flags)]


@pytest.mark.parametrize(("count", "due"), [(4, []), (20, [20])])
def test_the_fewer_the_flags_the_more_alike_they_must_be(store, count, due):
    fill(store, somewhat_alike(count))
    assert [each["people"] for each in topics_in(store)] == due


def test_two_like_flags_are_a_topic_apart_from_a_few_that_resemble_them(store):
    fill(store, somewhat_alike(3))
    fill(store, [record(text, embedding=[100, *[0] * 9, 65]) for text in ("parcel late", "parcel lost")])
    assert leading(store) == [("parcel", 2)]


def test_flags_beyond_those_that_are_linked_join_their_topics_and_stay_there(store, monkeypatch):
    monkeypatch.setattr(clusters, "LINKED", 20)
    monkeypatch.setattr(clusters, "_AT_ONCE", 32)
    fill(store, [*flags_on("parcel late", 60), *flags_on("weather today", 30)])
    fill(store, [flag for word in ("one", "two", "six") for flag in flags_on(word, 1)])
    assert leading(store) == [("parcel", 60), ("weather", 30)]
    assert topics_in(store) == topics_in(store)


def test_only_open_flags_that_match_the_filters_count(store, api):
    fill(store, [*flags_on("parcel late", 5, segment="de"), *flags_on("weather today", 4, time=NOW - 9)])
    fill(store, flags_on("unflagged sample", 9, sampled=True))
    assert leading(store, segments=["de"]) == [("parcel", 5)]
    assert leading(store, until=NOW - 1) == leading(store, search="weather") == [("weather", 4)]
    api.decide(api.get("topics")["topics"][0]["items"][:3], "normal")
    assert leading(store) == [("weather", 4), ("parcel", 2)]
    assert api.get("topics", state="decided") == {"topics": []}


def test_the_newest_flags_are_looked_at_and_not_the_strangest(store, monkeypatch):
    monkeypatch.setattr(topics, "RECENT", 4)
    fill(store, [*flags_on("old news", 9, time=NOW - 9, p_value=0.001), *flags_on("parcel late", 4)])
    assert leading(store) == [("parcel", 4)]
