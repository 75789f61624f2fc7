import errno
import json
import os
import shutil

import pandas as pd
import pyarrow.parquet
import pytest

import layerwatch
from layerwatch.backfill.folder import Folder
from layerwatch.backfill.inputs import find_inputs
from layerwatch.monitor.encoder.encoder import Encoder
from tests.support.backfills import contents, leave_after, read, traffic, write
from tests.support.models import CALIBRATION, NORMAL

SMALL = "--part-rows", 1024


@pytest.fixture
def files(tmp_path):
    return write(tmp_path / "in" / "2.jsonl", traffic(1500)), write(
        tmp_path / "in" / "10.jsonl", traffic(900, 1500)
    )


def test_the_parts_have_each_row_once_with_what_is_printed_whatever_their_size(score, files, tmp_path):
    printed = [json.loads(line) for line in score(*files, "--keep-columns", "id").splitlines()]
    said = score(tmp_path / "in", "--keep-columns", "id", "--out", out := tmp_path / "out", *SMALL)
    score(*files, files[0], "--keep-columns", "id", "--out", tmp_path / "whole")
    rows, parts = read(out), sorted(out.rglob("*.parquet"))
    assert (len(parts), rows) == (3, read(tmp_path / "whole"))
    places = [
        (str(file), row)
        for file, count in zip(files, (1500, 900), strict=True)
        for row in range(1, count + 1)
    ]
    assert [(row["source"], row["row"]) for row in rows] == places
    for row, line in zip(rows, printed, strict=True):
        assert (row | {"schema": 1}).items() >= line.items()
    assert [row["id"] for row in rows if row["error"] == "the text is blank"] == [7, 1007, 2007]
    flags = [row for row in rows if row["flagged"]]
    assert len({row["ood_probability"] for row in flags} - {None}) > 10
    assert f"Flagged {len(flags)} of 2,397" in said
    assert f"3 rows have no text, and so no verdict. The first is row 8 of {files[0]}." in said
    assert len({pyarrow.parquet.read_schema(part).remove_metadata() for part in parts}) == 1
    assert pd.read_parquet(out)["id"].tolist() == list(range(2400))


def test_a_resumed_job_scores_only_the_rest_and_ends_the_same(score, files, tmp_path, monkeypatch, encoded):
    whole = score(*files, "--out", tmp_path / "whole", *SMALL)
    job = *files, "--out", tmp_path / "out", *SMALL
    encoded.clear()
    for parts in (1, 2):
        with monkeypatch.context() as patched:
            leave_after(patched, parts)
            score(*job, status=130)
        assert len(pd.read_parquet(tmp_path / "out")) == 1024 * parts
        assert "has not finished" in score(tmp_path / "out", status=2)
    resumed, again = score(*job), score(*job)
    assert encoded == [row["text"] for row in traffic(2400) if row["text"]]
    assert read(tmp_path / "out") == read(tmp_path / "whole")
    assert "2,048 of 2,400 rows are scored already" in resumed
    assert whole.splitlines()[-2:] == resumed.splitlines()[-2:] == again.splitlines()[-2:]
    assert {path.name for path in (tmp_path / "out").glob("_*")} == {
        "_SUCCESS",
        "_layerwatch.json",
        "_layerwatch.lock",
    }


def test_a_changed_job_is_refused_with_the_cause_and_changes_nothing(score, profile, tmp_path):
    first, second = (write(tmp_path / name, traffic(5)) for name in ("a.jsonl", "b.jsonl"))
    layerwatch.calibrate(profile, CALIBRATION, false_flag_rate=0.1).save(tmp_path / "other")
    out = "--out", tmp_path / "out"
    score(first, second, *out)
    before = contents(tmp_path / "out")
    assert f"begun with the profile {profile.id}" in score(
        first, second, *out, profile=tmp_path / "other", status=2
    )
    assert "begun without --keep-columns." in score(first, second, *out, "--keep-columns", "id", status=2)
    assert "begun with --text-column text." in score(first, second, *out, "--text-column", "id", status=2)
    assert f"{second}, which is not among these inputs" in score(first, *out, status=2)
    write(first, traffic(5))  # the same content, with a later date
    score(second, first, *out)
    write(first, traffic(5, 1))
    assert f"{first} has changed" in score(first, second, *out, status=2)
    assert contents(tmp_path / "out") == before


def test_a_job_that_scored_nothing_can_be_corrected(score, tmp_path):
    job = write(tmp_path / "a.jsonl", traffic(5)), "--out", tmp_path / "out"
    assert "no column 'body'" in score(*job, "--text-column", "body", status=2)
    score(*job, "--model", tmp_path, status=2)
    score(*job, "--keep-columns", "id")
    assert [row["id"] for row in read(tmp_path / "out")] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("name", ["day-{}.jsonl", "part-{}.jsonl"])
def test_new_files_are_added_and_the_output_is_no_input(score, tmp_path, encoded, name):
    job = tmp_path, "--out", tmp_path / "out", "--keep-columns", "id"
    write(tmp_path / name.format(2), traffic(5))
    score(*job)
    write(tmp_path / name.format(1), traffic(2, 5))
    assert "of 7 texts" in score(*job)
    score(*tmp_path.iterdir(), *job[1:])  # as a shell gives *
    assert ([row["id"] for row in read(tmp_path / "out")], len(encoded)) == (list(range(7)), 7)
    assert len(score(tmp_path).splitlines()) == 7
    for row, cause in [({"id": "x7"}, "'id' is int64"), ({"id": 1, "prediction": "a"}, "have predictions")]:
        write(tmp_path / name.format(3), [{"text": "hi"} | row])
        assert cause in score(*job, status=2)
    assert "cannot be the input too" in score(tmp_path / "out", *job[1:], status=2)
    assert "cannot be the input too" in score(write(tmp_path / "out" / "_a.jsonl", ["hi"]), *job, status=2)


def test_a_job_resumes_after_its_folders_have_moved(score, tmp_path, monkeypatch, encoded):
    for day in (2, 3):
        write(tmp_path / "old" / "in" / f"day={day}" / "a.jsonl", traffic(3))
    job = "in", "--keep-columns", "day", "--out", "out"
    monkeypatch.chdir(tmp_path / "old")
    score(*job)
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    write(tmp_path / "new" / "in" / "day=1" / "a.jsonl", traffic(3))  # a copy, but a new file
    score(*job)
    monkeypatch.chdir(tmp_path)
    score("new/in", *job[1:-1], "new/out")
    assert ("".join(row["day"] for row in read(tmp_path / "new" / "out")), len(encoded)) == ("222333111", 9)


def test_a_first_run_without_rows_decides_nothing(score, tmp_path):
    job = write(tmp_path / "in" / "1.jsonl", []).parent, "--keep-columns", "id", "--out", tmp_path / "out"
    score(*job)
    write(tmp_path / "in" / "2.jsonl", [{"text": "hi", "id": 7, "prediction": "negative"}])
    score(*job)
    assert [(row["id"], row["prediction"]) for row in read(tmp_path / "out")] == [(7, "negative")]


def test_partitions_give_columns_whatever_their_files_are_called(score, tmp_path):
    rows = pd.DataFrame({"text": ["a", "b"], "model_version": ["v1", "v2"], "label": ["x", "y"]})
    rows.to_parquet(tmp_path / "in", partition_cols=["model_version", "label"])
    write(tmp_path / "in" / "model_version=v3" / "label" / "part-0.jsonl", [{"text": "c", "label": "z"}])
    score(tmp_path / "in", "--out", tmp_path / "out")
    found = [(row["model_version"], row["source_label"]) for row in read(tmp_path / "out")]
    assert found == [("v1", "x"), ("v2", "y"), ("v3", "z")]


def test_a_folder_that_is_busy_foreign_or_damaged_is_refused(score, tmp_path):
    file, out = write(tmp_path / "a.jsonl", traffic(5)), tmp_path / "out"
    with Folder(out).locked():
        assert "Another `layerwatch score` is writing" in score(file, "--out", out, status=2)
    for name in ("part-0000000.parquet", "_temporary/0"):
        foreign = tmp_path / name[:4]
        before = {write(foreign / name, []): b""}
        assert "is not from `layerwatch score`" in score(file, "--out", foreign, status=2)
        assert contents(foreign) == before
    assert "Cannot write to the folder" in score(
        file, "--out", file.with_name("_tem") / "_temporary/0", status=2
    )
    score(file, "--out", out)
    (part := out / "part-0000000.parquet").write_bytes(part.read_bytes()[:-9])
    assert f"{part.name} cannot be read" in score(file, "--out", out, status=2)
    part.unlink()
    assert f"{part.name} is missing" in score(file, "--out", out, status=2)
    (out / "_layerwatch.json").write_text('{"format": 2}')
    assert "has format 2" in score(file, "--out", out, status=2)


@pytest.mark.parametrize(
    "room", [1, 5]
)  # files that fit: while the inputs are read, and then as they are scored
def test_a_full_disk_gives_one_message_and_the_job_resumes(score, files, tmp_path, monkeypatch, room):
    syncs = iter(range(2 * room))

    def fsync(descriptor):
        if next(syncs, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    job = *files, "--out", tmp_path / "out", "--keep-columns", "id", *SMALL
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fsync)
        assert "No space left on device. The finished parts are safe" in score(*job, status=1)
    assert len(list((tmp_path / "out").glob("part-*"))) == max(0, room - 4)
    score(*job)
    assert [row["id"] for row in read(tmp_path / "out")] == list(range(2400))


def test_a_text_that_the_model_fails_on_gets_an_error_but_a_broken_model_stops_the_job(
    score, cli, profile_folder, tmp_path, monkeypatch
):
    file, encode, fails = write(tmp_path / "a.jsonl", NORMAL[:9]), Encoder.encode, lambda text: True

    def failing(encoder, texts):
        if any(map(fails, texts)):
            raise IndexError("no such token")
        return encode(encoder, texts)

    monkeypatch.setattr(Encoder, "encode", failing)
    assert "even on a reference text" in score(file, "--out", tmp_path / "out", status=1)
    fails = NORMAL[3].__eq__
    assert "1 rows have a text on which the model fails" in score(file, "--out", tmp_path / "out")
    errors = [None] * 3 + ["the model raised IndexError: no such token"] + [None] * 5
    for rows in (read(tmp_path / "out"), map(json.loads, score(file).splitlines())):
        assert [(row.get("error"), row["score"] is None) for row in rows] == [(e, bool(e)) for e in errors]
    said = cli("replay", "--profile", profile_folder, tmp_path / "out")[2]
    assert ("1 rows have no verdict" in said, "Replayed 8 texts" in said) == (True, True)


def test_production_s_answers_are_stored_as_they_are_printed(score, tmp_path):
    answers = ["negative", "positive", "", {"positive": 0.7, "negative": 0.3}, None]
    rows = [
        {"text": "so good", "text_pair": "yes", "prediction": each, "model_version": 2} for each in answers
    ]
    file = write(tmp_path / "a.jsonl", rows)
    assert "2 rows have no prediction" in score(file, "--out", tmp_path / "out")
    stored = read(tmp_path / "out")
    assert {row["disagrees"] for row in stored} == {True, False, None}
    for row, line in zip(stored, map(json.loads, score(file).splitlines()), strict=True):
        own = {name: value for name, value in (row["model_answer"] or {}).items() if value is not None}
        assert (row | {"schema": 1, "model_answer": own}).items() >= line.items()


def test_no_rows_still_give_the_columns(score, tmp_path):
    (file := tmp_path / "a.csv").write_text("id,text\n")
    assert "no rows" in score(file, "--out", tmp_path / "out", "--keep-columns", "id")
    assert pyarrow.parquet.read_table(tmp_path / "out", columns=["id", "score"]).shape == (0, 2)


def test_a_table_s_rows_are_numbered_through_and_a_plain_folder_s_by_file(score, tmp_path):
    for name in ("part-0.jsonl", "part-1.jsonl"):
        write(tmp_path / "table" / name, ["one", "two"])
    lines = [json.loads(line) for line in score(tmp_path / "table").splitlines()]
    assert [(line.get("source"), line["row"]) for line in lines] == [(None, n) for n in (1, 2, 3, 4)]
    for name in ("README.md", ".hidden", "~$book.xlsx", "z/more.jsonl"):
        write(tmp_path / name, ["three"])
    (tmp_path / "z" / "up").symlink_to(tmp_path)
    lines = [json.loads(line) for line in score(tmp_path).splitlines()]
    assert [line["row"] for line in lines] == [1, 2, 1, 2, 1]
    assert lines[-1]["source"] == str(tmp_path / "z" / "more.jsonl")
    shutil.rmtree(tmp_path / "table")
    (tmp_path / "table").mkdir()
    assert "has no files" in score(tmp_path / "table", status=2)


def test_the_file_that_stdout_goes_to_is_no_input(tmp_path, monkeypatch):
    file = write(tmp_path / "a.jsonl", ["hi"])
    with (tmp_path / "verdicts.jsonl").open("w") as stdout, monkeypatch.context() as patched:
        patched.setattr("sys.stdout", stdout)
        assert [each.path for each in find_inputs([tmp_path])] == [file]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--engine ray", "needs --out"),
        ("--workers 2", "need --engine ray"),
        ("--engine ray --out out --device cuda:1", "auto, cpu or cuda"),
        ("--engine ray --out out", "pip install 'layerwatch[ray]'"),
        ("--out out pipe", "not a plain file"),
        ("--out out lost.csv", "Cannot read lost.csv"),
    ],
)
def test_wrong_options_are_refused(score, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("layerwatch.cli.score.find_spec", lambda name: None)
    os.mkfifo("pipe")
    assert cause in score(write(tmp_path / "a.jsonl", ["hi"]), *options.split(), status=2)
