import json
from datetime import date
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support.backfills import read, write
from tests.support.files import class_label, dataset, parquet_file

TYPED = {
    "small": pa.array([-1, None], pa.int8()),
    "huge": pa.array([2**64 - 1, 0], pa.uint64()),
    "ratio": pa.array([0.1, float("inf")], pa.float32()),
    "timestamp": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "Europe/Paris")),
    "day": pa.array([date(2026, 1, 2), None]),
    "price": pa.array([Decimal("1.10"), None], pa.decimal128(9, 2)),
    "label": pa.array([1, 0], pa.int16()),
    "code": pa.array(["007", ""], pa.large_string()),
    "raw": pa.array([b"\xff\0", None]),
    "tags": pa.array([["a", "b"], []]),
    "meta": pa.array([{"user": "x", "n": 1}, None]),
    "pairs": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int32())),
    "nothing": pa.array([None, None], pa.int32()),
}


def test_parquet_s_columns_keep_their_types(score, tmp_path):
    extra = {"text": ["good", None], "kind": pa.array(["a", "b"]).dictionary_encode()}
    (tmp_path / "in" / "lang=en").mkdir(parents=True)
    pyarrow.parquet.write_table(
        pa.table(TYPED | extra), file := tmp_path / "in" / "lang=en" / "part-0.parquet"
    )
    keep = "--keep-columns", ",".join(TYPED), "--keep-columns", "kind, lang, user=meta.user, my_text=text"
    score(tmp_path / "in", "--out", tmp_path / "out", *keep)
    table = pyarrow.parquet.read_table(tmp_path / "out")
    assert table.select([*TYPED]).equals(pyarrow.parquet.ParquetFile(file).read([*TYPED]))
    others = {"kind": ["a", "b"], "lang": ["en", "en"], "user": ["x", None], "my_text": ["good", None]}
    assert table.select([*others]).to_pydict() == others
    line = json.loads(score(tmp_path / "in", *keep).splitlines()[0])
    assert line.items() >= {"huge": 2**64 - 1, "price": "1.10", "raw": "ff00", "tags": ["a", "b"]}.items()
    assert line["timestamp"] == "2023-11-14T23:13:20.123456789+0100"


def test_no_value_is_rounded_or_garbled_on_its_way_to_text(score, tmp_path):
    uuid, digits = UUID(int=65), "12345678901234567890.1"
    columns = {
        "text": ["a"],
        "key": pa.array([uuid.bytes], pa.uuid()),
        "price": [Decimal(digits)],
        "name": pa.array(["é"], pa.string_view()),
        "tags": pa.array([[{"v": "a"}]], pa.list_(pa.struct({"v": pa.string_view()}))),
        "meta": pa.StructArray.from_arrays([TYPED["timestamp"][:1]], ["at"]),
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    other = {"key": "k", "price": 0.5, "name": "n", "tags": None}
    write(tmp_path / "b.jsonl", [other | {"text": "b", "meta": {"at": "then"}}])
    score(tmp_path, "--keep-columns", "key,price,name,tags,at=meta.at", "--out", tmp_path / "out")
    assert [[row[name] for name in (*other, "at")] for row in read(tmp_path / "out")] == [
        [str(uuid), digits, "é", [{"v": "a"}], "2023-11-14 23:13:20.123456789+01:00"],
        ["k", "0.5", "n", None, "then"],
    ]


def test_a_dataset_s_class_numbers_get_their_names(score, tmp_path):
    table = dataset({"text": ["a", "b"], "label": [1, -1]}, label=class_label("spam", "ham"))
    (file := tmp_path / "a.parquet").write_bytes(parquet_file(table))
    score(file, "--out", tmp_path / "out", "--keep-columns", "label")
    assert [row["label"] for row in read(tmp_path / "out")] == ["ham", None]


@pytest.mark.parametrize("gap", [0, 1024])  # within one part, and in two
def test_json_s_values_get_one_type_that_holds_them_all(score, tmp_path, gap):
    cases = {
        "whole": ([2**62 + 1, None], [2**62 + 1, None]),
        "late": ([None, True], [None, True]),
        "number": ([1, 2.5], [1.0, 2.5]),
        "inexact": ([2**62 + 1, 2.5], [str(2**62 + 1), "2.5"]),
        "mixed": ([7, "007"], ["7", "007"]),
        "truth": ([True, 2], ["true", "2"]),
        "giant": ([1, 10**30], ["1", str(10**30)]),
        "nested": ([{"a": [1, "é"]}, []], ['{"a": [1, "é"]}', "[]"]),
        "broken": (["\ud800", None], ["\ufffd", None]),
        "never": ([None, None], [None, None]),
    }
    first, last = ({"text": "hi"} | {name: case[0][n] for name, case in cases.items()} for n in (0, 1))
    job = write(tmp_path / "a.jsonl", [first, *[{"text": ""}] * gap, last]), "--keep-columns", ",".join(cases)
    score(*job, "--out", tmp_path / "out", "--part-rows", 1)
    rows = read(tmp_path / "out")
    assert repr({name: [rows[0][name], rows[-1][name]] for name in cases}) == repr(
        {n: c[1] for n, c in cases.items()}
    )
    lines = score(*job).splitlines()
    assert (json.loads(lines[0]).items() >= first.items(), json.loads(lines[-1]).items() >= last.items()) == (
        True,
        True,
    )


def test_files_of_several_kinds_share_one_type(score, tmp_path):
    pyarrow.parquet.write_table(
        pa.table({"text": ["a"], "id": pa.array([1], pa.int8())}), tmp_path / "a.parquet"
    )
    files = [tmp_path / "a.parquet", write(tmp_path / "b.jsonl", [{"text": "b", "id": 300}])]
    score(*files, "--keep-columns", "id", "--out", tmp_path / "numbers")
    assert [row["id"] for row in read(tmp_path / "numbers")] == [1, 300]
    (tmp_path / "c.csv").write_text("ID;Text\n007;c\n")
    score(*files, tmp_path / "c.csv", "--keep-columns", "id", "--out", tmp_path / "texts")
    assert [row["id"] for row in read(tmp_path / "texts")] == ["1", "300", "007"]


@pytest.mark.parametrize("out", [(), ("--out", "out")])
@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (
            "id,Score",
            "'score' already. Keep yours under another name, as in --keep-columns 'my_score=Score'",
        ),
        ("id,ID=text", "has a column 'id' already"),
        ("id=", "neither a column's name nor"),
        ("id", "b.csv has no column 'id', only: 'text'. Name one with --keep-columns."),
    ],
)
def test_a_clashing_or_missing_column_is_refused_before_the_model_loads(
    score, tmp_path, monkeypatch, out, names, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("id,text,Score\n1,hi,2\n")
    (tmp_path / "b.csv").write_text("text\nhi\n")
    said = score("a.csv", "b.csv", "--keep-columns", names, *out, status=2)
    assert (cause in said, "Loading" in said) == (True, False)
