import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import layerwatch
from layerwatch.backfill.parts import COLUMNS
from layerwatch.monitor.profile.profile import Profile
from tests.support.backfills import leave_after, read, traffic, write
from tests.support.models import CALIBRATION, NORMAL, make_pinned_model
from tests.support.paths import DOCS, ROOT

START = 1_700_000_040
FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture
def replay(cli, profile_folder):
    """Returns the records and the summary, or the error."""

    def replay(*arguments, status=0, profile=profile_folder):
        got, output, errors = cli("replay", "--profile", profile, "--device", "cpu", *arguments)
        assert got == status, errors
        # Scores are rounded from the sixth digit on, where a text's batch-mates play a part.
        records = [
            json.loads(line, parse_float=lambda x: pytest.approx(float(x), 1e-3, 2e-3))
            for line in output.splitlines()
        ]
        return (
            errors
            if status
            else (records, [*map(json.loads, output.splitlines())], errors.partition("Replayed")[2])
        )

    return replay


@pytest.mark.parametrize(
    ("reading", "options"),
    [
        ((), ()),
        (("--ignore-predictions",), ("--ignore-times", "--ignore-labels", "--segment-column", "tenant")),
    ],
)
def test_the_output_replays_as_its_files_do_without_the_model(
    score, replay, tmp_path, monkeypatch, reading, options
):
    rows = traffic(2200)
    for n, row in enumerate(rows):
        if n > 1800 and n % 2:
            row["text"] = f"{NORMAL[n % len(NORMAL)]} zyx outage"
        answer = ("negative", "positive")[len(row["text"]) % 2]
        row |= {"Time": START + n / 4, "author": f"u{n % 50}", "tenant": "ab"[n % 2], "model_version": "v1"}
        row |= {"prediction": answer, "confidence": 0.9, "label": ("negative", "positive", None)[n % 3]}
    files = write(tmp_path / "a.jsonl", rows[900:]), write(tmp_path / "b.jsonl", rows[:900])
    expected, _, summary = replay(*files, *reading, *options)
    assert {record["type"] for record in expected} >= {"window", "incident", "surge"}
    score(*files, *reading, "--keep-columns", "tenant", "--part-rows", 1024, "--out", tmp_path / "out")
    monkeypatch.delattr(Profile, "load")
    assert replay(tmp_path / "out", *options)[1:] == (expected, summary)


def test_an_option_names_the_files_column_and_never_the_verdicts(score, replay, tmp_path):
    rows = [
        row | {"source": "ab"[n % 2], "labels": ["negative"], "timestamp": START + n}
        for n, row in enumerate(traffic(200))
    ]
    file, out = write(tmp_path / "a.jsonl", rows), tmp_path / "out"
    score(file, "--keep-columns", "channel=source", "--out", out)
    options = "--time-column", "timestamp", "--segment-column"
    expected, _, summary = replay(file, *options, "source")
    for name in ("source", "channel"):
        assert replay(out, *options, name)[1:] == (expected, summary)
    assert "--keep-columns my_labels=labels" in replay(out, "--label-column", "labels", status=2)


def test_a_time_format_spares_the_times_that_had_a_type(score, replay, tmp_path):
    files = tmp_path / "a.parquet", write(tmp_path / "b.jsonl", [{"text": "b", "time": "02/01/2026"}])
    pd.DataFrame({"text": ["a"], "time": [pd.Timestamp("2026-01-02 01:05+01:00")]}).to_parquet(files[0])
    score(*files, "--out", tmp_path / "out")
    expected, _, summary = replay(*files, "--time-format", "%d/%m/%Y")
    assert replay(tmp_path / "out", "--time-format", "%d/%m/%Y")[1:] == (expected, summary)


def test_what_cannot_be_replayed_is_refused_with_the_cause(
    score, replay, profile, profile_folder, tmp_path, monkeypatch
):
    file, out = (
        write(tmp_path / "a.jsonl", [*traffic(1100), {"text": "hi", "model_version": "v2"}]),
        tmp_path / "out",
    )
    with monkeypatch.context() as patched:
        leave_after(patched, 1)
        score(file, "--out", out, "--part-rows", 1024, status=130)
    assert "is unfinished: 1,024 of 1,101 rows" in replay(out, status=2)
    score(file, "--out", out)
    layerwatch.calibrate(profile, CALIBRATION, false_flag_rate=0.1).save(other := tmp_path / "other")
    assert f"was scored with the profile {profile.id}" in replay(out, profile=other, status=2)
    assert "Score the files with --keep-columns id" in replay(out, "--author-column", "id", status=2)
    assert "scored without --ignore-predictions" in replay(out, "--ignore-predictions", status=2)
    assert "only alone" in replay(out, file, status=2)
    config = {
        "profile": str(profile_folder),
        "profiles": {"v2": str(other)},
        "kafka": {"topics": {"input": "a"}},
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config | {"message": {"model_version": "v"}}))
    assert "gives the version 'v2' another" in replay(out, "--config", tmp_path / "config.yaml", status=2)


def test_a_folder_of_format_1_resumes_and_replays(score, replay, tmp_path, monkeypatch):
    """It was stopped with the rows of a.jsonl scored, and those of b.jsonl waiting."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / "backfill-1", tmp_path / "job"))
    manifest = Path("out/_layerwatch.json")
    manifest.write_text(manifest.read_text().replace("/data", str(Path.cwd())))
    profile = FIXTURES / "profile-4" / "profile"
    model = "--model", make_pinned_model(tmp_path / "model")
    job = "a.jsonl", "b.jsonl", *model, "--keep-columns", "id", "--out"
    assert "3 of 5 rows are scored already" in (said := score(*job, "out", profile=profile))
    assert said.splitlines()[-3:] == score(*job, "new", profile=profile).splitlines()[-3:]
    for old, new in zip(read("out"), read("new"), strict=True):
        for name in ("source", "row", "id", "text", "score", "p_value", "labels", "source_time", "error"):
            assert old[name] == pytest.approx(new[name], abs=1e-3)
    expected, _, summary = replay("a.jsonl", "b.jsonl", *model, profile=profile)
    assert replay("out", profile=profile)[1:] == (expected, summary)


def test_the_manual_lists_the_columns():
    table = (DOCS / "backfill.md").read_text(encoding="utf-8").split("| column |")[1].split("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\| `.*?\|", table, re.MULTILINE)))) == {*COLUMNS}
