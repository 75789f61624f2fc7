"""The size of what a scorer writes, and what it tells the watcher only once."""

import base64
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerwatch.connectors.kafka.interface import ConsumerLag, Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.decoding import Decoder, Message
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.records.columns import Columns
from layerwatch.monitor.scorer.failing_texts import Judged
from layerwatch.monitor.scorer.outputs import RecordWriter
from tests.support.streams import baseline

FLAG = Verdict(9.0, 0.01, True, "label", 0.5, [1.0])
NAMES = [f"f{number}" for number in range(32)]


def settings(**message):
    return Settings(profile="p", kafka={"topics": {"input": "in"}}, message=message)


def written(value, sent_headers=(), **message):
    """The input's size, the size of all output, and the reviews."""
    record = Record("in", 0, 0, 0, json.dumps(value, ensure_ascii=False).encode(), sent_headers)
    messages, _ = Decoder((chosen := settings(**message)).message)([record])
    outputs = RecordWriter(chosen, "abc").outputs(
        [record], Judged(messages, [FLAG] * len(messages), [], 0), 1, 0
    )
    reviews = [json.loads(output.value) for output in outputs if output.topic == "in.review"]
    return len(record.value), sum(len(output.value) for output in outputs), reviews


@pytest.mark.parametrize("unit", ["word ", "语言", '"\n'], ids=["ascii", "han", "escaped"])
def test_a_pair_that_many_texts_share_is_not_written_for_each(unit):
    pair = unit * (900_000 // len(json.dumps(unit, ensure_ascii=False)[1:-1].encode()))
    size, total, reviews = written({"text": [f"t{n}" for n in range(256)], "text_pair": pair})
    assert total < 1.4 * size
    assert len(reviews) == 256
    assert all(each["truncated"] and each["text_pair"].startswith(pair[:1_000]) for each in reviews)


def test_an_ordinary_shared_pair_and_pairs_of_their_own_stay_whole():
    texts = [f"t{n}" for n in range(20)]
    for pair in ("x" * 10_000, ["x" * 500_000, *texts[1:]]):
        *_, reviews = written({"text": texts, "text_pair": pair})
        assert [review["truncated"] for review in reviews] == [False] * 20


def test_fields_and_headers_that_many_texts_share_are_cut_shorter():
    value = {"text": [f"t{n}" for n in range(256)]} | dict.fromkeys(NAMES, "x" * 25_000) | {"f0": "i" * 55}
    size, total, reviews = written(
        value, tuple((name, b"h" * 2_000) for name in NAMES), fields=NAMES, headers=NAMES
    )
    assert total < 2 * size
    assert {review["fields"]["f0"] for review in reviews} == {"i" * 55}


def test_expired_offsets_are_told_once_across_aborts_and_profiles():
    writer = RecordWriter(settings(), "first")

    def told(expired):
        return json.loads(writer.progress(ConsumerLag(1, {0: 0}, expired), 0).value).get("expired", 0)

    assert (told(5), told(5), told(8)) == (5, 0, 3)
    writer.repeat_baseline()  # that record was aborted
    assert told(9) == 4
    writer.outputs([], Judged([], [], [], 0), 1, 0)
    writer.repeat_baseline()  # only the batch was
    assert told(9) == 0
    writer.use_profile("second", None)
    assert (told(9), told(10)) == (0, 1)


def test_the_baseline_soon_follows_scores_that_lack_it_and_is_not_repeated_while_idle():
    writer, record = RecordWriter(settings(), "first", baseline()), Record("in", 0, 0, 0, b"")

    def progress(seconds):
        return json.loads(writer.progress(ConsumerLag(1, {0: 0}, 0), 1000 * seconds).value).get("profile")

    for seconds, has_baseline in ((0, True), (20, False)):
        assert progress(seconds) is None
        (scores,) = writer.scores([record], [], [], 1, 1000 * seconds)
        assert ("baseline" in json.loads(scores.value)) == has_baseline
    assert [progress(seconds) for seconds in (25, 30, 31, 500)] == [None, "first", None, None]


SECRET = b"Please write to ann@example.org about my order, which has still not come after three weeks."
ENCODED = [
    base64.b64encode(SECRET),
    base64.encodebytes(SECRET),
    SECRET.hex().encode(),
    base64.b64encode(SECRET[16:31]),
]


@pytest.mark.parametrize("encoded", [each.decode() for each in ENCODED])
def test_with_redaction_no_dead_letter_or_copied_field_holds_encoded_text(encoded):
    message = {"fields": {"raw": "raw", "id": "from_json(meta).id"}}
    chosen = Settings(
        profile="p", kafka={"topics": {"input": "in"}}, message=message, redact={"emails": True}
    )
    values = [
        encoded,
        json.dumps({"text": encoded}),
        json.dumps({"text": "hi", "raw": encoded, "meta": '{"id": 7}'}),
    ]
    records = [Record("in", 0, n, 0, value.encode()) for n, value in enumerate(values)]
    messages, rejects = Decoder(chosen.message)(records)
    review, *letters, _ = RecordWriter(chosen, "abc").outputs(
        records, Judged(messages, [FLAG], rejects, 0), 1, 0
    )
    assert (json.loads(review.value)["fields"]["id"], len(letters)) == (7, 2)
    for output in (review, *letters):
        assert b"[encoded]" in output.value
        assert encoded[4:16].encode() not in output.value


@given(st.lists(st.tuples(st.integers(0, 2), st.floats(), st.text(min_size=1)), max_size=8))
def test_each_partitions_verdicts_stay_in_order_and_are_written_as_msgspec_would(rows):
    records = [Record("in", partition, offset, 0, b"") for offset, (partition, *_) in enumerate(rows)]
    messages = [Message(record, None, text) for record, (*_, text) in zip(records, rows, strict=True)]
    verdicts = [Verdict(score, 0.5, False, text, None, [score]) for _, score, text in rows]
    tombstone = Record("in", 3, 0, 0, None)
    for output in RecordWriter(settings(), "abc").scores([*records, tombstone], messages, verdicts, 4, 0):
        record = json.loads(output.value)
        own = [(offset, *row[1:]) for offset, row in enumerate(rows) if row[0] == record["partition"]]
        columns = record["columns"]
        assert columns == msgspec.to_builtins(Columns(**columns))  # which leaves out empty optional ones
        found = zip(columns["offset"], columns["score"], columns["prediction"], strict=True)
        assert list(map(list, found)) == json.loads(msgspec.json.encode(own))
