"""Ids, served answers and versions, in each format and for lists of texts."""

import json
import math

import pytest
from google.protobuf import descriptor_pool
from google.protobuf.message_factory import GetMessageClass

from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.config.message import MessageSettings
from layerwatch.monitor.messages.decoding import Decoder
from layerwatch.monitor.messages.details import UNMATCHED
from tests.monitor.messages import test_protobuf
from tests.support import avro_notes
from tests.support.registry import avro

PATHS = {"id": "id", "prediction": "label", "confidence": "score", "model_version": "model"}
CALL = {"text": "hi", "id": 7, "label": "refund", "score": 0.75, "model": "v2"}


def details(value, decode=None, **paths):
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    messages, _ = (decode or Decoder(MessageSettings(**PATHS | paths)))([Record("in", 0, 0, 0, value)])
    return [(message.id, *message.served, message.version) for message in messages]


def test_json_avro_and_protobuf_give_the_same(tmp_path):
    schema = avro_notes.record(
        "Call", text="string", id="long", label="string", score="float", model="string"
    )
    (tmp_path / "call.avsc").write_text(json.dumps(schema))
    from_avro = Decoder(MessageSettings(format="avro", schema_file=tmp_path / "call.avsc", **PATHS))
    fields = {"text": "string", "id": "int64", "label": "string", "score": "float", "model": "string"}
    proto = test_protobuf.file("call.proto", test_protobuf.message("Call", **fields))
    (pool := descriptor_pool.DescriptorPool()).Add(proto)
    call = GetMessageClass(pool.FindMessageTypeByName("shop.Call"))(**CALL)
    expected = [("7", "refund", 0.75, "v2")]
    assert details(CALL) == expected
    assert details(avro(schema, CALL), from_avro) == expected
    assert details(call.SerializeToString(), test_protobuf.from_file(tmp_path, [proto], **PATHS)) == expected


@pytest.mark.parametrize(
    ("given", "id"),
    [(7.0, "7"), (" 7", "7"), (0, "0"), ("007", "007"), (2**63 + 1, "9223372036854775809")]
    + [(nothing, None) for nothing in (None, True, "", [], {"a": 1}, math.nan)],
)
def test_an_id_is_the_same_however_it_is_written(given, id):
    assert details(CALL | {"id": given})[0][0] == id


def test_each_text_of_a_list_has_its_own_even_after_a_bad_one():
    lists = {"text": ["a", 7, "c"], "id": [1, 2, 3], "label": ["x", "y", None], "score": [0.1, 0.2, 0.3]}
    assert details(CALL | lists) == [("1", "x", 0.1, "v2"), ("3", None, 0.3, "v2")]


@pytest.mark.parametrize("label", ["x", ["x"], ["x", "y", "z"]])
def test_one_id_is_numbered_and_answers_that_do_not_match_the_texts_are_nobodys(label):
    found = details(CALL | {"text": ["a", "b"], "label": label})
    assert found == [(id_, UNMATCHED, None, "v2") for id_ in ("7/0", "7/1")]


@pytest.mark.parametrize(("label", "its"), [("x", "x"), (["x"], "x"), ([], []), (["x", "y"], ["x", "y"])])
def test_the_only_text_of_a_list_takes_all_that_is_found(label, its):
    assert details(CALL | {"text": ["a"], "label": label}) == [("7", its, 0.75, "v2")]


@pytest.mark.parametrize(
    ("log", "share"), [(0, 1), (-math.log(4), 0.25), (None, None), ("x", None), (1e9, None)]
)
def test_exp_reads_a_log_probability_and_a_failing_path_loses_no_text(log, share):
    assert details(CALL | {"score": log}, confidence="exp(score)") == [("7", "refund", share, "v2")]
