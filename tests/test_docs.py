import pkgutil
import re
from pathlib import Path

import yaml

import layerwatch
from layerwatch.cli.grafana import DASHBOARDS
from layerwatch.connectors.files import Row
from layerwatch.detectors.layerwise.pairings import AGGREGATIONS, PAIRINGS, SCORES
from layerwatch.detectors.registry import DETECTORS
from layerwatch.monitor.config.review import ReviewSettings
from layerwatch.monitor.config.serve import ServeSettings
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.undecodable import CAUSES
from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.records.ageing import AgeingRecord
from layerwatch.monitor.records.incident import IncidentRecord
from layerwatch.monitor.records.loss import LossRecord
from layerwatch.monitor.records.surge import SurgeRecord
from layerwatch.monitor.records.window import WindowRecord
from layerwatch.monitor.scorer.metrics import ScorerMetrics
from layerwatch.monitor.watcher.losses import LossMetrics
from layerwatch.monitor.watcher.metrics import WatcherMetrics
from layerwatch.monitor.watcher.windows import Scoring, Window
from layerwatch.serving.http.bodies import FIELDS
from layerwatch.serving.watch_publisher import WatchPublisher
from tests.support.figures import labelled_ledger
from tests.support.models import CALIBRATION, NORMAL, OTHERS, REFERENCE, STRANGE, load_live
from tests.support.paths import DOCS, ROOT
from tests.support.scores import columns_of
from tests.support.serving import serving
from tests.support.streams import baseline, one_incident


def first_cells(text):
    """The names in backticks in each table's first column."""
    return {
        name
        for cell in re.findall(r"^\| (.*?) \|", text, re.MULTILINE)
        for name in re.findall("`(.*?)`", cell)
    }


def page(name):
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


def section(name, heading):
    return dict(part.split("\n", 1) for part in page(name).split("\n## "))[heading]


def test_the_tables_list_exactly_what_the_code_has():
    window = Window(0, 1000)
    window.add(
        columns_of([{"flagged": True, "prediction": "a", "confidence": 0.9, "layers": [1.0]}]),
        Scoring("p", baseline()),
    )
    record, metrics = window.next_record("m", closed=True), Metrics("m")
    ScorerMetrics(metrics, "id", "fusion", 0.05)
    LossMetrics(metrics)
    watcher = WatcherMetrics(metrics, ReviewSettings())
    watcher.show_alerts(labelled_ledger())
    watcher.window = record
    names = {
        family.name.removeprefix("layerwatch_") + ("_total" if family.type == "counter" else "")
        for family in metrics.registry.collect()
        if family.name.startswith("layerwatch_") and not family.name.endswith("_created")
    }
    common = {"schema", "monitor"}
    assert first_cells(section("reference", "Metrics")) - {"role"} == names
    of_serve = first_cells(section("serving", "Running it")) | {"attached_losses_total"}
    rules = (ROOT / "dashboards" / "prometheus" / "rules.yaml").read_text()
    assert set(re.findall(r"\blayerwatch_(\w+?)(?:_sum)?\b", rules)) <= names | of_serve
    assert first_cells(section("reference", "Window")) == WindowRecord.__annotations__.keys() - common
    for heading, kind in {
        "Incident": IncidentRecord,
        "Surge": SurgeRecord,
        "Ageing": AgeingRecord,
        "Loss": LossRecord,
    }.items():
        assert first_cells(section("reference", heading)) == kind.__annotations__.keys() - common
    assert one_incident("refund")[0].keys() <= IncidentRecord.__annotations__.keys()
    assert first_cells(section("messages", "Dead letters")) == {"cause", *CAUSES}
    (group,) = yaml.safe_load((DASHBOARDS / "prometheus" / "rules.yaml").read_text())["groups"]
    assert re.findall(r"## (\w+)", page("runbooks")) == [rule["alert"] for rule in group["rules"]]
    assert all(
        rule["annotations"]["runbook"].endswith(f"#{rule['alert'].lower()}") for rule in group["rules"]
    )


def test_the_evaluation_page_runs_and_lists_the_measures(profile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = [Row(text, str(len(text) % 2)) for text in NORMAL]
    names = {
        "layerwatch": layerwatch,
        "Path": Path,
        "profile": profile,
        "known_texts": known,
        "ood_texts": OTHERS,
    }
    exec(re.search(r"```python\n(.*?)```", page("evaluation"), re.DOTALL)[1], names)
    record = names["evaluation"].record
    given = {*record["known"], *record["ood"][0], *record["confidence"]["classifier"]}
    given.add("mae")  # only a regression has it
    assert first_cells(page("evaluation")) == given - {"name", "rows", "left_out", "intervals"}
    assert "Reliability diagram" in Path("report.html").read_text(encoding="utf-8")


def test_the_attach_page_runs_and_lists_the_losses(topics, model, profile_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.yaml").write_text(yaml.safe_dump(topics.config(profile_folder)))
    names = dict(zip(("model", "tokenizer"), load_live(model), strict=True), texts=STRANGE[:2])
    exec(re.search(r"```python\n(.*?)```", page("attach"), re.DOTALL)[1], names)
    assert (names["flags"], len(topics.read(".review"))) == ([True, True], 2)
    assert first_cells(section("attach", "Failures")) == {"cause", *WatchPublisher.losses}


def test_the_serving_page_runs_and_lists_the_fields_and_metrics(profile_folder, tmp_path):
    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page("serving"), re.DOTALL)[1])
    assert config["serve"]["listen"] == ServeSettings().listen
    (tmp_path / "profiles").mkdir()
    (tmp_path / config["profile"]).symlink_to(profile_folder)
    with serving(tmp_path, config | {"serve": {}}) as server:
        assert server.ask(re.search("-d '(.*)'", page("serving"))[1].encode())[0] == 200
        names = set(re.findall(r"# TYPE layerwatch_(serve_\w+)(?<!_created) ", server.get("/metrics")[1]))
    assert first_cells(section("serving", "Requests")) == set(FIELDS)
    assert first_cells(section("serving", "Running it")) == {
        *names,
        "serve_losses_total",
        "unconfirmed_seconds",
    }


def test_the_reference_lists_the_public_python_names():
    names = first_cells(section("reference", "Python names"))
    assert {name for name in names if "." not in name} == set(layerwatch.__all__)
    assert all(pkgutil.resolve_name(name if "." in name else f"layerwatch:{name}") for name in names)


def test_the_operations_page_lists_the_config_sections():
    assert first_cells(section("operations", "Configuration")) == Settings.model_fields.keys()


def test_every_detector_is_documented():
    named = set(re.findall("`(.*?)`", page("detectors")))
    assert {*SCORES, *AGGREGATIONS, *(DETECTORS.keys() - PAIRINGS.keys())} <= named


def test_the_python_example_runs(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("last-week.txt").write_text("\n".join(NORMAL), encoding="utf-8")
    names = {"model": model, "training_texts": REFERENCE, "unseen_texts": CALIBRATION}
    exec(re.search(r"```python\n(.*?)```", page("profiles"), re.DOTALL)[1], names)
    assert len(capsys.readouterr().out.splitlines()) == 2
    assert names["stricter"].calibration.false_flag_rate == 0.01
