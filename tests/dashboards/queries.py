"""Runs the dashboards' queries and the alert rules on given series, with promtool."""

import json
import subprocess

import yaml

from layerwatch.cli.grafana import DASHBOARDS
from tests.support import needs

BOTH = {path.stem: json.loads(path.read_bytes()) for path in sorted(DASHBOARDS.glob("*.json"))}


def panels(dashboard):
    """With those of folded rows."""
    return [panel for each in dashboard["panels"] for panel in each.get("panels", [each])]


def query(title, legend=None, dashboard="layerwatch"):
    (targets,) = (p["targets"] for p in panels(BOTH[dashboard]) if p["title"] == title)
    return next(target["expr"] for target in targets if legend in (None, target["legendFormat"]))


def serving_queries():
    (row,) = (each for each in BOTH["layerwatch"]["panels"] if each["title"].startswith("Serving"))
    return [target["expr"] for panel in row["panels"] for target in panel["targets"]]


def scraped(*registries):
    """The series that Prometheus would get, each with one sample."""
    return {
        f"{sample.name}{{{','.join(f'{k}={json.dumps(v)}' for k, v in sample.labels.items())}}}": (
            f"{sample.value:.12f}"
        )
        for registry in registries
        for family in registry.collect()
        for sample in family.samples
        if sample.name.startswith("layerwatch_")
    }


def check_queries(folder, series, checks, minutes=1, rules=False):
    """`series` has samples in promtool's notation, so many `minutes` apart.

    Each check is a query about the monitor m, a minute, and the values that are due by their labels.
    """
    needs.program("promtool")
    given = [
        {"series": f"layerwatch_{name.removeprefix('layerwatch_')}", "values": values}
        for name, values in series.items()
    ]
    tests = [
        {
            "expr": f"round({_filled(expr)}, 0.000001)",
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": labels, "value": round(value, 6)} for labels, value in due.items()],
        }
        for expr, minute, due in checks
    ]
    file = {
        "rule_files": [str(DASHBOARDS / "prometheus" / "rules.yaml")] if rules else [],
        "evaluation_interval": f"{minutes}m",
        "tests": [{"interval": f"{minutes}m", "input_series": given, "promql_expr_test": tests}],
    }
    (path := folder / "queries.yaml").write_text(yaml.safe_dump(file))
    result = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def _filled(expr):
    return expr.replace("$monitor", "m").replace("$__rate_interval", "4m").replace("$__interval", "1m")
