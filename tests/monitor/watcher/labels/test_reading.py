import json

import pytest

from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.records.label import message_key
from layerwatch.monitor.watcher.labels.reading import LabelReader
from tests.monitor.messages import test_protobuf
from tests.monitor.watcher.labels.test_join import NOW, settings
from tests.support import avro_notes
from tests.support.registry import avro, framed, registry


@pytest.mark.parametrize(
    ("value", "paths", "expected"),
    [
        (b'{"id": 7.0, "label": "a"}', {}, {"7": "a"}),
        (b'{"id": "7", "label": null}', {}, {"7": None}),
        (None, {}, {"key": None}),
        (b'{"a": {"id": 7, "is": ["a", "b"]}}', {"id": "a.id", "label": "a.is"}, {"7": ["a", "b"]}),
        (
            b'[{"id": 1, "label": null}, {"id": 2, "label": 0}]',
            {"id": "[].id", "label": "[].label"},
            {"1": None, "2": 0},
        ),
        (b'{"id": [1, 2], "label": ["a"]}', {}, "one label for each"),
        (
            b'[{"id": 1, "label": "a", "sure": null}, {"id": 2, "label": "b", "sure": true}]',
            {"id": "[?sure].id", "label": "[?sure].label"},
            {"2": "b"},
        ),
        (b'{"id": 7, "category": "a"}', {}, "labels.label"),
        (b'{"label": "a"}', {}, "labels.id"),
        (b'{"id": 7, "label": "%s"}' % (b"a" * 9000), {}, "over 8192 bytes"),
        (b'{"id": 7, "label": "a"}', {"label": "abs(label)"}, "fails"),
        (b"\xff\xfe\0\1", {}, "decoded"),
    ],
    ids=range(12),
)
def test_reading_labels(value, paths, expected):
    read, record = LabelReader(settings(labels=paths)), Record("true", 0, 0, NOW, value, key=b"key")
    found, problem = read(record)
    if isinstance(expected, str):
        assert (found, expected in problem) == ([], True)
    else:
        assert (values(found), problem) == (keyed(expected), None)


def values(labels):
    return {label.key: json.loads(label.value) for label in labels}


def keyed(labels):
    return {message_key("m", id): label for id, label in labels.items()}


def test_incomplete_entries_of_a_list_neither_shift_nor_lose_the_others():
    entries = [{"label": "a"}, {"id": None, "label": "a"}, {"id": 1, "label": "b"}, {"id": 2}, {"id": 3}]
    read = LabelReader(settings(labels={"id": "[].id", "label": "[].label"}))
    found, problem = read(Record("true", 0, 0, NOW, json.dumps(entries).encode()))
    assert (values(found), "finds nothing" in problem) == (keyed({"1": "b"}), True)


def test_avro_and_protobuf_labels():
    schema = avro_notes.record("Truth", id="long", label=["null", "string"])
    proto = test_protobuf.file("truth.proto", test_protobuf.message("Truth", id="int64", label="int32"))
    with registry() as server:
        read = LabelReader(settings(message={"registry": {"url": server.url}}))
        bodies = [framed(server.add(schema), avro(schema, {"id": 1, "label": name})) for name in ("a", None)]
        bodies.append(framed(server.add(proto), b"\0\x08\x01"))  # class 0 is left off the wire
        found = [values(read(Record("true", 0, 0, NOW, body)).labels) for body in bodies]
    assert found == [keyed({"1": label}) for label in ("a", None, 0)]
