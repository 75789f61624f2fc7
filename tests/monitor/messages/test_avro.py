"""Avro values. fastavro's writer is the oracle."""

import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from hypothesis import given
from hypothesis import strategies as st

from layerwatch.connectors.kafka.interface import Record
from layerwatch.errors import InputError
from layerwatch.monitor.config.message import MessageSettings
from layerwatch.monitor.messages.avro import AvroSchema
from layerwatch.monitor.messages.decoding import Decoder
from layerwatch.monitor.messages.undecodable import CAUSES, MAX_DEPTH, Undecodable
from tests.support.avro_notes import HI, NOTE, decoder, outcome, record
from tests.support.registry import avro, framed


def array(items):
    return {"type": "array", "items": items}


CHAIN = record("Chain", next=["null", "Chain"])
EVERYTHING = record(
    "a.Everything",
    text={"type": "string", "avro.java.string": "String"},
    numbers=array("long"),
    scalars=record("b.Scalars", small="int", single="float", double="double", flag="boolean", nothing="null"),
    kind={"type": "enum", "name": "Kind", "symbols": ["A", "B"]},
    kinds={"type": "map", "values": ["null", "Kind", "double"]},
    more=["null", "a.Everything"],
)


def everything(more):
    scalars = {
        "small": st.integers(-(2**31), 2**31 - 1),
        "single": st.floats(width=32, allow_nan=False),
        "double": st.floats(allow_nan=False),
        "flag": st.booleans(),
        "nothing": st.none(),
    }
    fields = {
        "text": st.text(),
        "numbers": st.lists(st.integers(-(2**63), 2**63 - 1), max_size=3),
        "scalars": st.fixed_dictionaries(scalars),
        "kind": st.sampled_from("AB"),
        "kinds": st.dictionaries(st.text(), st.sampled_from([None, "B", 0.5]), max_size=3),
        "more": more,
    }
    return st.fixed_dictionaries(fields)


def read(schema, body):
    return AvroSchema([json.dumps(schema)]).read(body)


@given(everything(st.none() | everything(st.none())))
def test_what_fastavro_writes_is_read_back(value):
    assert read(EVERYTHING, avro(EVERYTHING, value)) == value


@given(everything(st.none()), st.integers(0, 40), st.binary(max_size=12), st.integers(0, 12))
def test_a_damaged_value_is_read_or_refused_with_a_cause(value, place, junk, dropped):
    body = avro(EVERYTHING, value)
    try:
        result = read(EVERYTHING, body[:place] + junk + body[place + dropped :]).keys()
    except Undecodable as error:
        result = error.cause
    assert result == value.keys() or result in CAUSES


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        ({"type": "int", "logicalType": "date"}, date(2026, 1, 31), "2026-01-31"),
        (
            {"type": "long", "logicalType": "timestamp-millis"},
            datetime(2026, 1, 31, 12, tzinfo=UTC),
            "2026-01-31T12:00:00+00:00",
        ),
        ({"type": "long", "logicalType": "timestamp-millis"}, 2**62, 2**62),
        ({"type": "long", "logicalType": "unheard-of"}, 7, 7),
        ({"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}, Decimal("12.50"), "12.50"),
        ({"type": "string", "logicalType": "uuid"}, UUID(int=7), str(UUID(int=7))),
        ({"type": "fixed", "name": "Two", "size": 2}, b"\xff\0", b"\xff\0"),
        ("bytes", "é".encode(), "é"),
    ],
)
def test_logical_types_and_bytes_are_as_json_would_hold_them(schema, value, expected):
    outer = record("Outer", value=schema)
    assert read(outer, avro(outer, {"value": value})) == {"value": expected}


def test_blocks_that_give_their_size_are_read():
    assert read(array("long"), b"\x03\x04\x02\x04" + b"\x02\x06" + b"\0") == [1, 2, 3]


def test_one_topic_may_mix_versions_and_formats_and_each_schema_is_fetched_once(server):
    newer = record("Note", language="string", text=array("string"))
    newer["fields"][0]["default"] = None  # wrong for a string, as in many a registry
    values = [
        framed(1, HI),
        framed(
            server.add(newer), avro(record("N", a="string", b=array("string")), {"a": "", "b": ["a", "b"]})
        ),
        framed(server.add({"type": "object"}, "JSON"), b'{"text": "json"}'),
        framed(server.add('"string"', "AVRO"), avro("string", "bare")),
        framed(server.add('"bytes"'), b"raw"),
        b"plain",
    ]
    assert outcome(decoder(server), *values * 3) == (["hi", "a", "b", "json", "bare", "raw", "plain"] * 3, [])
    assert [path for path, _ in server.requests] == [f"/schemas/ids/{number}" for number in range(1, 6)]


@pytest.mark.parametrize("options", [{}, {"schema.id.serializer": header_schema_id_serializer}])
def test_what_confluents_serializer_writes_is_read(server, options):
    options = options | {"subject.name.strategy.type": "TOPIC"}
    serialize = AvroSerializer(SchemaRegistryClient({"url": server.url}), json.dumps(NOTE), conf=options)
    context = SerializationContext("in", MessageField.VALUE, headers=[])
    value = serialize({"id": 0, "text": "hi"}, context)  # it starts with a zero, as a frame does
    assert len(context.headers) == len(options) - 1
    assert outcome(decoder(server), value, headers=context.headers) == (["hi"], [])


def test_json_in_an_avro_string_is_read(server):
    assert outcome(decoder(server), framed(server.add('"string"'), avro("string", '{"text": "hi"}'))) == (
        ["hi"],
        [],
    )


def test_a_schema_file_reads_unframed_values(tmp_path):
    def with_file():
        return Decoder(MessageSettings(format="avro", schema_file=tmp_path / "note.avsc"))

    with pytest.raises(InputError, match=r"Cannot read message\.schema_file"):
        with_file()
    (tmp_path / "note.avsc").write_text("record Note {}")
    with pytest.raises(InputError, match="is not an Avro schema"):
        with_file()
    (tmp_path / "note.avsc").write_text(json.dumps(NOTE))
    values = HI, avro(NOTE, {"id": 0, "text": "zero"}), framed(1, HI), b'{"text": "hi"}'
    assert outcome(with_file(), *values) == (["hi", "zero"], ["invalid_avro"] * 2)


def test_references_are_followed(server):
    server.add(NOTE, subject="notes/v 1")
    server.add(record("Row", note="Note"), subject="row", references=["notes/v 1"])
    number = server.add(record("Change", before="Note", after="Row"), references=["row", "notes/v 1"])
    assert outcome(decoder(server, "after.note.text"), framed(number, HI + HI)) == (["hi"], [])


@pytest.mark.parametrize(
    ("schema", "options", "body", "cause"),
    [
        (NOTE, {}, HI[:-1], "invalid_avro"),
        (NOTE, {}, b"", "invalid_avro"),
        (NOTE, {}, HI + b"x", "invalid_avro"),
        (NOTE, {}, b"\x02\x08", "invalid_avro"),
        (NOTE, {}, b"\xff" * 20, "invalid_avro"),
        (NOTE, {}, b"\x02\x02" + avro("long", 2**60), "invalid_avro"),
        (NOTE, {}, b"\x02\x02\x02\xff", "invalid_utf8"),
        (NOTE, {}, avro(NOTE, {"id": 1, "text": None}), "no_text"),
        (record("R", text="bytes"), {}, b"\x02\xff", "not_a_string"),
        (array("null"), {}, avro("long", 2**60) + b"\0", "too_large"),
        (array(array("null")), {}, avro(array(array("null")), [[None] * 900] * 9), "too_large"),
        (CHAIN, {}, b"\x02" * 100_000 + b"\0", "too_deep"),
        (CHAIN, {}, b"\x02" * MAX_DEPTH + b"\0", "too_deep"),
        (CHAIN, {}, b"\x02" * (MAX_DEPTH - 1) + b"\0", "no_text"),
        ('syntax = "proto3";', {"kind": "PROTOBUF"}, b"\0\n\x02hi", "unsupported_schema"),
        ("{", {}, HI, "unsupported_schema"),
        (record("R", text="Unknown"), {}, HI, "unsupported_schema"),
        (NOTE, {"references": ["gone"]}, HI, "unsupported_schema"),
        (NOTE, {"subject": "itself", "references": ["itself"]}, HI, "unsupported_schema"),
    ],
    ids=lambda value: repr(value)[:16],
)
def test_a_bad_value_or_schema_is_a_dead_letter_between_good_ones(server, schema, options, body, cause):
    bad = framed(server.add(schema, **options), body)
    assert outcome(decoder(server), framed(1, HI), bad, framed(1, HI)) == (["hi", "hi"], [cause])


def test_without_a_registry_avro_is_a_dead_letter_that_says_what_is_needed():
    decode = Decoder(MessageSettings())
    _, (reject,) = decode([Record("in", 0, 0, 0, framed(7, HI))])
    assert reject.reason.endswith("it has schema id 7, and Avro or Protobuf needs message.registry")
    assert decode.check() is None


def test_a_missing_extra_gives_the_command(server, monkeypatch):
    monkeypatch.delitem(sys.modules, "layerwatch.monitor.messages.avro")
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(InputError, match=r"pip install 'layerwatch\[avro\]'"):
        decoder(server)
