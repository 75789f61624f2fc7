"""The benchmark as one picture."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.quality.protocol import BASELINE, published
from benchmarks.quality.summary import Summary, mean
from layerwatch.detectors import DEFAULT_DETECTOR
from layerwatch.evaluation.charts import COLOURS, KNOWN, STYLE


def plot(summary: Summary, path: Path) -> None:
    results, marks = (
        summary.reporting,
        {DEFAULT_DETECTOR: ("The default", COLOURS[0]), BASELINE: ("The baseline", COLOURS[1])},
    )
    with matplotlib.rc_context(STYLE | {"svg.fonttype": "none", "font.sans-serif": ["DejaVu Sans", "Arial"]}):
        figure = Figure(figsize=(10, 4.8), layout="constrained")
        methods, tasks = figure.subplots(1, 2)
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.14), "ncols": 2}

        def place(names: list[str]) -> list[list[float]]:
            return [[mean(results, name, kind) for name in names] for kind in ("far", "near")]

        methods.scatter(*place(published()), 12, KNOWN, alpha=0.45, linewidths=0, label="Published methods")
        methods.scatter(*place(["cosine-irw"]), 50, COLOURS[2], label="cosine-irw")
        names = [result.prepared.task.name for result in results]
        for name, (label, colour) in marks.items():
            methods.scatter(*place([name]), 50, colour, label=label)
            for kind, marker in (("far", "o"), ("near", "x")):
                values = [mean([result], name, kind) for result in results]
                tasks.plot(values, names, marker, color=colour, label=f"{label}, {kind}")
        methods.set(xlabel="Far AUROC", ylabel="Near AUROC", title="Every method and option")
        methods.legend(**below)
        tasks.set(xlabel="AUROC", title="By task")
        tasks.invert_yaxis()
        tasks.legend(**below)
        figure.savefig(path, metadata={"Date": None})
