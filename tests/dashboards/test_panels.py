"""What panels show for the metrics that the watcher's own code gives."""

from scipy.stats import binomtest

from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.scorer.metrics import ScorerMetrics
from tests.dashboards.queries import BOTH, check_queries, panels, query, scraped, serving_queries
from tests.support.figures import labelled_ledger, measured, rate, version, watched, window
from tests.support.streams import Stream, Traffic

FOLDED = [panel for row in BOTH["layerwatch"]["panels"] for panel in row.get("panels", [])]
SERVING = serving_queries()
ANNOTATIONS = {each["name"]: each.get("expr") for each in BOTH["layerwatch"]["annotations"]["list"]}


def by(label, **values):
    return {f'{{{label}="{name}"}}': value for name, value in values.items()}


def shows(folder, registry, due):
    check_queries(folder, scraped(registry), [(query(*where), 0, values) for where, values in due.items()])


def test_a_multi_label_models_shares_are_of_messages_and_not_of_labels(tmp_path):
    newest = window(by_class={"toxic": rate(90), "insult": rate(60)}, mean_confidence=0.97)
    due = {("Class mix",): by("class", toxic=0.9, insult=0.6), ("Mean confidence",): {"{}": 0.97}}
    shows(tmp_path, watched(newest), due | {("Mean value",): {}})


def test_a_regression_has_a_value_and_an_error_and_no_confidence(tmp_path):
    newest = window(mean_value=-3.5, accuracy={"estimate": None, "calibrated": False, "reliable": False})
    due = {
        ("Mean value",): {"{}": -3.5},
        ("Mean absolute error",): by("group", all=0.4),
        ("Mean confidence",): {},
        ("Estimated accuracy",): {},
    }
    shows(tmp_path, watched(newest, labelled_ledger(overall=measured(7, 10, mean_error=0.4))), due)


def test_a_canary_stands_beside_the_old_version_and_one_that_has_ended_does_not(tmp_path):
    differing = {"compared": 8, "disagreed": 2, "rate": 0.25}
    versions = {
        "v1": version(90, 9, 0.9, classes={"a": 45, "b": 45}),
        "v2": version(10, 5, 0.6, classes={"a": 10}, disagreement=differing),
    }
    labels = labelled_ledger(by_version={"v0": measured(1, 2), "v1": measured(45, 50), "v2": measured(2, 5)})
    columns = {
        "Traffic": {"v1": 0.9, "v2": 0.1},
        "OOD rate": {"v1": 0.1, "v2": 0.5},
        "Estimated accuracy": {"v1": 0.9, "v2": 0.6},
        "Measured accuracy": {"v1": 0.9, "v2": 0.4},
        "Labelled": {"v1": 50, "v2": 5},
        "Disagreement": {"v2": 0.25},
    }
    due = {("Versions side by side", name): by("version", **values) for name, values in columns.items()}
    mix = {("v1", "a"): 0.5, ("v1", "b"): 0.5, ("v2", "a"): 1, ("v2", "b"): 0}
    due["Class mix by version",] = {f'{{version="{v}",class="{c}"}}': share for (v, c), share in mix.items()}
    shows(tmp_path, watched(window(by_version=versions), labels), due)


def test_measured_accuracy_has_its_interval_and_count_beside_the_estimate(tmp_path):
    flags = {"flagged": measured(2, 10), "unflagged": measured(38, 40)}
    labels = labelled_ledger(overall=measured(40, 50), by_flag=flags, by_class={"all": measured(1, 4)})
    low, high = map(float, binomtest(40, 50).proportion_ci(method="wilson"))
    lines = {"Measured": 0.8, "95% low": low, "95% high": high, "Labelled": 50, "Estimated": 0.85}
    due = {("Measured accuracy", legend): {"{}": value} for legend, value in lines.items()} | {
        ("Accuracy by flag",): by("group", flagged=0.2, unflagged=0.95),
        ("Accuracy by class",): by("group", all=0.25),
        ("True labels by state",): by("state", joined=50, waiting=3, unknown=0, expired=0, unreadable=1),
    }
    newest = window(accuracy={"estimate": 0.85, "calibrated": True, "reliable": True})
    shows(tmp_path, watched(newest, labels), due)


def test_every_query_of_a_folded_row_and_of_the_list_has_data_when_there_is_some(tmp_path):
    ScorerMetrics(metrics := Metrics("m"), "id", "fusion", 0.05)
    answers = {"mean_value": 1, "disagreement": {"compared": 8, "disagreed": 2, "rate": 0.25}}
    versions = {"v1": version(100, 5, 0.9, classes={"a": 100}, **answers)}
    newest = window(by_version=versions, accuracy=versions["v1"]["accuracy"], **answers)
    each = {"v1": measured(4, 5, mean_error=0.1)}
    labels = labelled_ledger(overall=each["v1"], end=60_000, by_class=each, by_version=each, by_flag=each)
    series = {
        name: "0+60x5" if "_total{" in name else f"{value}x5"
        for name, value in scraped(watched(newest, labels, metrics)).items()
    }
    queries = [target["expr"] for panel in FOLDED + panels(BOTH["monitors"]) for target in panel["targets"]]
    queries = [each for each in queries if each not in SERVING]  # the tests of `serve` ask those
    check_queries(tmp_path, series, [(f"group(({each}) > -Inf)", 5, {"{}": 1}) for each in queries])


def test_a_panel_that_a_monitor_may_never_fill_says_why():
    titles = {"Class mix", "Mean confidence", "Estimated accuracy", "OOD rate by predicted class"}
    for panel in FOLDED + [each for each in panels(BOTH["layerwatch"]) if each["title"] in titles]:
        assert panel["fieldConfig"]["defaults"]["noValue"] != "No data"


def test_the_signals_of_an_open_incident_are_shown(tmp_path):
    stream, traffic = Stream(surges={"enabled": False}), Traffic()
    stream.send(traffic(600))
    shows(tmp_path, watched(ledger=stream.ledger), {("Signals that fired",): by("signal", **{"None": 0})})
    stream.send(traffic(300, mix=[0.85, 0.05, 0.05, 0.05]))
    stream.restart()
    shows(tmp_path, watched(ledger=stream.ledger), {("Signals that fired",): by("signal", class_mix=1)})


def test_a_signal_is_marked_once_when_it_fires(tmp_path):
    series = {
        'signal_active{monitor="m",signal="ood",instance="a"}': "0 1 1 stale",
        'signal_active{monitor="m",signal="ood",instance="b"}': "_ _ _ _ 1 1",  # after a failover
        'signal_active{monitor="m",signal="accuracy",instance="b"}': "_ _ _ _ 0 1",
    }
    marks = {1: by("signal", ood=1), 5: by("signal", accuracy=1)}
    check_queries(tmp_path, series, [(ANNOTATIONS["Signals"], at, marks.get(at, {})) for at in range(6)])


def test_a_swap_a_rollback_and_a_restart_with_a_new_profile_are_marked_and_other_starts_are_not(tmp_path):
    series = {
        'profile_info{monitor="m",profile="old",instance="a"}': "1 1 stale _ 1 1 stale",
        'profile_info{monitor="m",profile="new",instance="a"}': "_ _ 1 1 stale",
        'profile_swaps_total{monitor="m",result="swapped",instance="a"}': "0 0 1 1 2 2 stale",
        'profile_info{monitor="m",profile="old",instance="b"}': "_x7 1 stale",
        'profile_info{monitor="m",profile="newer",instance="c"}': "_x9 1 1",
    }
    marks = {2: by("profile", new=1), 4: by("profile", old=1), 9: by("profile", newer=1)}
    checks = [(ANNOTATIONS["Profile swaps"], at, marks.get(at, {})) for at in range(11)]
    check_queries(tmp_path, series, checks)


def test_the_list_of_monitors_says_what_is_the_matter_with_each(tmp_path):
    well = {
        "false_flag_rate": "0.05x20",
        "usual_flag_rate": "0.1x20",
        "watcher_active": "1x20",
        "stalled_partitions": "0x20",
        "messages_scored_total": "0+600x20",
        "messages_flagged_total": "0+120x20",
        "retired_timestamp_seconds": "0x20",
        "working_timestamp_seconds": "0+60x20",
    }
    gone = dict.fromkeys(well, "1 1 stale")
    monitors = {
        "OK": well,
        "Retired": gone | {"retired_timestamp_seconds": "0 60 stale"},
        "No traffic": well | {"messages_scored_total": "7x20"},
        "Partition stalled": well | {"stalled_partitions": "1x20"},
        "No watcher": well | {"watcher_active": "0x20"},
        "No scorer": gone | {"watcher_active": "1x20"},
        "Down": gone,
    }
    series = {f'{k}{{monitor="{name}"}}': v for name, each in monitors.items() for k, v in each.items()}
    overrides = BOTH["monitors"]["panels"][0]["fieldConfig"]["overrides"]
    (words,) = (p["value"][0]["options"] for o in overrides for p in o["properties"] if p["id"] == "mappings")
    health = by("monitor", **{word["text"]: int(code) for code, word in words.items()})
    busy = dict.fromkeys(["OK", "Partition stalled", "No watcher"], 2)
    checks = [
        (query("Monitors", "Health", "monitors"), 20, health),
        (query("Monitors", "Against normal", "monitors"), 20, by("monitor", **busy)),
    ]
    check_queries(tmp_path, series, checks)
