"""The plot of a replay: the OOD rate of each window, with the incidents."""

from datetime import datetime
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from layerwatch.evaluation.charts import COLOURS, KNOWN, STYLE
from layerwatch.monitor.records.alerts import Alert
from layerwatch.monitor.records.window import WindowRecord

FORMATS = (".png", ".svg", ".pdf")


class Timeline:
    """Without times, the horizontal axis counts messages."""

    def __init__(self, false_flag_rate: float, timed: bool) -> None:
        self._expected, self._timed = false_flag_rate, timed
        self._windows: list[tuple[Any, Any, float, float, float]] = []
        self._incidents: dict[str, dict[str, Any]] = {}
        self._scored = 0

    def add(self, record: WindowRecord | Alert) -> None:
        if record["type"] == "window":
            start = self._place(record["start"], self._scored)
            self._scored += record["scored"]
            end = self._place(record["end"], self._scored)
            low, high = record["ood_rate_interval"]
            self._windows.append((start, end, record["ood_rate"], low, high))
        elif record["type"] == "incident" or record["type"] == "incident_update":
            opened = self._place(record["time"], record["position"])
            self._incidents.setdefault(record["id"], {"opened": opened}).update(
                onset=self._place(record["onset"], record["onset_position"]),
                end=record["end"] and self._place(record["end"], record["end_position"] or 0),
            )

    def save(self, path: Path) -> None:
        with matplotlib.rc_context(STYLE):
            figure = Figure(figsize=(10, 4), layout="constrained")
            axes = figure.subplots()
            places, rates, lows, highs = self._steps()
            axes.fill_between(places, lows, highs, color=COLOURS[1], alpha=0.18, lw=0, label="95% interval")
            axes.plot(places, rates, color=COLOURS[1], label="Flagged, by window")
            axes.axhline(self._expected, color=KNOWN, lw=1, ls="--", label="Normal traffic")
            for number, incident in enumerate(self._incidents.values()):
                hide = "_" if number else ""  # the legend leaves out a label that starts so
                end = incident["end"] or places[-1]
                axes.axvspan(
                    incident["onset"], end, color=COLOURS[0], alpha=0.12, lw=0, label=f"{hide}Estimated drift"
                )
                axes.axvline(incident["opened"], color=COLOURS[0], lw=1.2, label=f"{hide}Incident opened")
            axes.set(ylim=(0, None), xlabel="UTC" if self._timed else "Messages", ylabel="OOD rate")
            axes.margins(x=0)
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            if self._timed:
                axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))  # type: ignore[no-untyped-call]
            figure.legend(loc="outside upper left", ncols=5)
            figure.savefig(path, dpi=150)

    def _place(self, time: str, position: int) -> Any:
        return datetime.fromisoformat(time) if self._timed else position

    def _steps(self) -> list[tuple[Any, ...]]:
        """Each window as a flat step. The line breaks where there were no messages."""
        points: list[tuple[Any, ...]] = []
        for start, end, *values in self._windows:
            if points and points[-1][0] != start:
                points.append((start, *[float("nan")] * 3))
            points += [(start, *values), (end, *values)]
        return list(zip(*points, strict=True))
