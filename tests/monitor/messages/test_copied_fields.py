import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.config.message import MAX_COPIED
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.copied_fields import MAX_CHARS
from layerwatch.monitor.messages.decoding import Decoder
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.scorer.outputs import RecordWriter

KAFKA = {"topics": {"input": "in"}, "max_record_bytes": 600_000}
FLAG = Verdict(9.0, 0.01, True, "label", 0.5, [1.0])


def outputs(values, sent_headers=(), **message):
    settings = Settings(profile="p", kafka=KAFKA, message=message)
    records = [Record("in", 0, 0, 0, json.dumps(v).encode(), tuple(sent_headers or ())) for v in values]
    writer = RecordWriter(settings, "abc")
    return [writer.review(message, FLAG).value for message in Decoder(settings.message)(records)[0]]


def reviews(*arguments, **message):
    return [json.loads(value) for value in outputs(*arguments, **message)]


def passed(value):
    return reviews([{"text": "hi", "x": value}], fields=["x"])[0]["fields"]["x"]


def test_nothing_is_passed_unless_it_is_chosen():
    (review,) = reviews([{"text": "hi", "id": 7}], [("trace", b"t")])
    assert not review.keys() & {"fields", "headers"}


def test_a_listed_field_is_a_key_or_a_path():
    value = {"text": "hi", "request-id": 7, "user": {"id": "u"}, "http.ok": False, "secret": "s"}
    (review,) = reviews([value], fields=["request-id", "user.id", "http.ok", "absent"])
    assert review["fields"] == {"request-id": 7, "user.id": "u", "http.ok": False, "absent": None}


def test_each_text_has_the_named_fields_of_its_own_value():
    values = [{"text": ["a", "b"], "tags": [1, 2]}, {"text": "c", "tags": [3]}, "plain"]
    found = [review["fields"] for review in reviews(values, fields={"tag": "tags[0]", "fails": "abs(text)"})]
    assert found == [{"tag": tag, "fails": None} for tag in (1, 1, 3, None)]


def test_chosen_headers_are_passed():
    sent = [("trace", b"old"), ("trace", "né".encode()), ("raw", b"\xff\0"), ("null", None), ("key", b"s")]
    (review,) = reviews(["hi"], sent, headers=["trace", "raw", "null", "absent"])
    assert review["headers"] == {"trace": "né", "raw": "base64:/wA=", "null": None, "absent": None}
    assert reviews(["hi"], headers=["trace"])[0]["headers"] == {"trace": None}


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-9, 9) | st.text(max_size=20),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=20), inner),
        max_leaves=6,
    )
)
def test_a_small_value_is_passed_unchanged(value):
    assert passed(value) == value


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (2**70, str(2**70)),
        (float("nan"), None),
        ({"\ud800": "\ud800"}, {"\ufffd": "\ufffd"}),
        ("x" * 5_000, "x" * (MAX_CHARS - 1) + "…"),
        ([None] * 5_000, [None] * (MAX_CHARS - 1) + ["…"]),
        (json.loads("[" * 90 + "]" * 90), json.loads("[" * 16 + '"…"' + "]" * 16)),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_an_awkward_value_is_made_plain_and_small(value, shown):
    assert passed(value) == shown


def test_the_most_that_can_be_passed_fits_the_smallest_record():
    names = [f"{number:02}" + "\1" * 198 for number in range(MAX_COPIED)]
    value = {"text": "x" * 900_000} | dict.fromkeys(names, "\1" * 2_000)
    (review,) = outputs([value], [(name, b"\x1b" * 2_000) for name in names], fields=names, headers=names)
    assert len(review) <= 600_000
    assert json.loads(review)["text"].startswith("x" * 50_000)
