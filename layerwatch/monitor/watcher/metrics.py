"""The watcher's Prometheus metrics."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from prometheus_client import Counter, Gauge
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.records.window import WindowRecord
from layerwatch.monitor.watcher.drift.scope import BUDGET
from layerwatch.monitor.watcher.drift.tracker import Drift


class WatcherMetrics(Collector):
    """A standby watcher exposes no window, so that replicas never disagree."""

    def __init__(self, metrics: Metrics) -> None:
        self.show_lag = metrics.show_lag
        single = metrics.single
        self.active = single(Gauge, "watcher_active", "1 on the replica that is the watcher")
        self.stalled = single(Gauge, "stalled_partitions", "Input partitions that no scorer reports on")
        self.unreadable = single(
            Counter, "scores_unreadable", "Records on the scores topic that were not ours"
        )
        self.dropped = single(Counter, "notices_dropped", "Incident records that a full outbox gave up on")
        incidents = metrics.family(Counter, "incidents", "Incidents opened, by their first signal", "signal")
        self.incidents = {signal: incidents.labels(metrics.monitor, signal) for signal in BUDGET}
        self._drifting = single(Gauge, "drift_active", "1 while an incident is open")
        self._tested = single(Counter, "drift_tested", "Texts that the drift tests have weighed")
        self._repeated = single(Counter, "drift_repeats", "Texts that the drift tests skipped as repeats")
        self._waiting = metrics.family(Gauge, "notices_waiting", "Incident records not delivered", "receiver")
        self._segments: Mapping[str, bool] = {}
        self.window: WindowRecord | None = None  # the newest closed one
        self._monitor = metrics.monitor
        metrics.registry.register(self)

    def show_drift(self, drift: Drift | None) -> None:
        """None on a standby."""
        self._drifting.set(bool(drift and drift.state.incidents))
        self._segments = drift.drifting_segments() if drift else {}
        tested, repeated = drift.take_counts() if drift else (0, 0)
        self._tested.inc(tested)
        self._repeated.inc(repeated)

    def show_outbox(self, waiting: Mapping[str, int]) -> None:
        for receiver, count in waiting.items():
            self._waiting.labels(self._monitor, receiver).set(count)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        segments = GaugeMetricFamily(
            "layerwatch_segment_drift_active",
            "1 while a segment's tests find drift",
            labels=["monitor", "segment"],
        )
        for segment, drifting in self._segments.items():
            segments.add_metric([self._monitor, segment], drifting)
        yield segments
        if (window := self.window) is None:
            return
        low, high = window["ood_rate_interval"]
        end = datetime.fromisoformat(window["end"]).timestamp()
        for name, description, value in (
            ("ood_rate", "The share flagged", window["ood_rate"]),
            ("ood_rate_low", "The lower end of the rate's 95% interval", low),
            ("ood_rate_high", "The upper end of the rate's 95% interval", high),
            ("scored", "Texts scored", window["scored"]),
            ("flagged", "Texts flagged", window["flagged"]),
            ("end_timestamp_seconds", "The end", end),
        ):
            yield self._gauge(name, description, (), {(): value})
        for kind, rates in (("class", window["by_class"]), ("segment", window.get("by_segment", {}))):
            shares = {(name,): rate["ood_rate"] for name, rate in rates.items()}
            yield self._gauge(f"{kind}_ood_rate", f"The share flagged by {kind}", (kind,), shares)
            counts = {(name,): rate["scored"] for name, rate in rates.items()}
            yield self._gauge(f"{kind}_scored", f"Texts scored by {kind}", (kind,), counts)
        if accuracy := window.get("accuracy"):
            yield self._gauge("accuracy_estimate", "The estimated accuracy", (), {(): accuracy["estimate"]})
            yield self._gauge("accuracy_reliable", "1 if that can be trusted", (), {(): accuracy["reliable"]})
        layers = {(f"{layer:02}",): score for layer, score in enumerate(window["layers"])}
        yield self._gauge("layer_score", "The mean score by layer", ("layer",), layers)

    def _gauge(
        self, name: str, description: str, labels: Sequence[str], values: Mapping[Any, float]
    ) -> GaugeMetricFamily:
        family = GaugeMetricFamily(
            f"layerwatch_window_{name}",
            f"{description}, in the newest closed window",
            labels=["monitor", *labels],
        )
        for label_values, value in values.items():
            family.add_metric([self._monitor, *label_values], value)
        return family
