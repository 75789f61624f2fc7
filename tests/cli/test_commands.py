import csv
import json
import subprocess
import sys

import pytest

import layerwatch
from layerwatch.cli import logs
from layerwatch.detectors import DEFAULT_DETECTOR
from tests.support.models import CALIBRATION, FILMS, NORMAL, OTHERS, REFERENCE


def write_csv(path, header, rows):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *rows])
    return path


def test_fit_calibrate_and_score_agree_with_the_python_api(cli, model, tmp_path):
    labels = [i % 2 for i in range(len(REFERENCE))]
    data = write_csv(tmp_path / "train.csv", ["Body", "Y"], [*zip(REFERENCE, labels, strict=True), ("", 1)])
    normal = tmp_path / "normal.txt"
    normal.write_text("\n".join(CALIBRATION), encoding="utf-8")
    out = tmp_path / "profile"

    columns = ["--text-column", "body", "--label-column", "y"]
    fit = ["fit", "--model", model, "--data", data, "--out", out, *columns]
    status, _, errors = cli(*fit)
    assert (status, "Give --calibration" in errors, out.exists()) == (2, True, False)
    status, summary, _ = cli(*fit, "--reference-unseen")
    assert status == 0
    for fact in (
        f"{DEFAULT_DETECTOR}, fitted on 340 texts in 2 classes",
        "1 blank reference rows",
        "5% of messages",
        "Caution",
    ):
        assert fact in summary

    status, summary, _ = cli(
        "calibrate", "--profile", out, "--data", normal, "--out", out, "--false-flag-rate", 0.2
    )
    assert status == 0
    assert "350 rows of normal text" in summary
    assert "Caution" not in summary

    texts = [*NORMAL, "", *OTHERS]
    status, output, errors = cli("score", "--profile", out, write_csv(data, ["id", "text"], enumerate(texts)))
    rows = [json.loads(line) for line in output.splitlines()]
    assert status == 0
    assert [(row["row"], row["text"]) for row in rows] == list(enumerate(texts, 1))
    assert rows.pop(len(NORMAL))["error"] == "the text is blank"
    profile = layerwatch.calibrate(
        layerwatch.fit(model, REFERENCE, labels=labels, reference_unseen=True), normal, false_flag_rate=0.2
    )
    for row, verdict in zip(rows, layerwatch.score(profile, NORMAL + OTHERS), strict=True):
        assert row.items() >= verdict.fields().items()
    assert f"Flagged {sum(row['flagged'] for row in rows)} of {len(rows)}" in errors


def test_a_calibration_file_of_plain_lines_suits_a_reference_with_named_columns(cli, model, tmp_path):
    data = write_csv(tmp_path / "train.csv", ["body", "y"], [(text, "odd") for text in REFERENCE])
    (normal := tmp_path / "normal.txt").write_text("\n".join(CALIBRATION), encoding="utf-8")
    flags = ["--data", data, "--calibration", normal, "--text-column", "body", "--label-column", "y"]
    status, summary, _ = cli("fit", "--model", model, "--out", tmp_path / "p", "--ignore-labels", *flags)
    assert (status, "350 rows of normal text" in summary) == (0, True)


def test_pairs_are_fitted_and_scored_as_pairs(cli, model, tmp_path):
    data = write_csv(tmp_path / "pairs.csv", ["text", "text_pair"], zip(FILMS[:99], OTHERS, strict=False))
    assert cli("fit", "--model", model, "--data", data, "--out", tmp_path / "p", "--reference-unseen")[0] == 0
    write_csv(data, ["text", "text_pair"], [("same", "one"), ("same", "another")])
    first, second = map(json.loads, cli("score", "--profile", tmp_path / "p", data)[1].splitlines())
    assert (first["text_pair"], first["score"] != second["score"]) == ("one", True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit --model {model} --data {tmp}/absent.csv --out {tmp}/p", "absent.csv: No such file"),
        ("fit --model {tmp}/absent --data {data} --out {tmp}/p --reference-unseen", "absent does not exist"),
        ("fit --model {tmp} --data {data} --out {tmp}/p --reference-unseen", "is not a model"),
        ("fit --model {model} --data {data} --out {data}", "not a writable folder"),
        (
            "fit --model {model} --data {data} --out {tmp}/p --reference-unseen --precision int4",
            "fp32 or bf16",
        ),
        ("fit --model {model} --data {data} --out {tmp}/p --label-column y", "no column"),
        ("score --profile {tmp} {data}", "is not a profile"),
        ("fit --model {model} --data {tmp} --out {tmp}/p", "is a folder, but not of one table's parts"),
        ("run --config {tmp}/absent.yaml", "absent.yaml: No such file"),
    ],
)
def test_wrong_input_is_one_line_and_status_2(cli, model, profile_folder, tmp_path, command, message):
    (data := tmp_path / "data.txt").write_text("\n".join(REFERENCE), encoding="utf-8")
    status, output, errors = cli(
        *command.format(model=model, tmp=tmp_path, data=data, profile=profile_folder).split()
    )
    assert (status, output) == (2, "")
    assert message in errors.splitlines()[-1]
    assert "Traceback" not in errors
    assert not (tmp_path / "p").exists()


def test_help_needs_no_torch_and_names_the_default_detector():
    script = "import sys; sys.modules['torch'] = None; from layerwatch.cli.app import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", script, "fit", "--help"], capture_output=True, text=True, check=True
    )
    assert DEFAULT_DETECTOR in result.stdout


@pytest.mark.parametrize("form", ["text", "json"])
def test_quoted_text_cannot_forge_a_log_line(cli, capfd, form):
    logs.for_a_service(form, "info")
    logs.logging.getLogger("layerwatch").info("%s", "one\nERROR two \x1b[31m")
    (line,) = capfd.readouterr().err.splitlines()
    assert "\x1b" not in line
