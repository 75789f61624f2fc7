"""A scorer's Prometheus metrics."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Literal, TypeAlias, get_args

import numpy as np
from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.messages.undecodable import CAUSES
from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.scorer.failing_texts import Judged
from layerwatch.monitor.scorer.missing_fields import FIELDS
from layerwatch.monitor.scorer.timestamps import TimestampFault, faultless_timestamps, timestamp_fault
from layerwatch.monitor.watcher.retirement import GRACE_MS
from layerwatch.times import now

SwapResult: TypeAlias = Literal["swapped", "refused"]

STAGES = ("poll", "decode", "encode", "score", "settle")
_P_VALUES = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_BATCH_SIZES = tuple(2**power for power in range(13))
_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class _PValues(Collector):
    """A histogram that takes a batch at once. The library's takes longer for a value than decoding does."""

    def __init__(self, monitor: str) -> None:
        self._monitor = monitor
        self._totals = np.zeros(len(_P_VALUES) + 1), 0.0  # one tuple, since a scrape may come at any time

    def add(self, p_values: list[float]) -> None:
        counts, total = self._totals
        more = np.bincount(np.searchsorted(_P_VALUES, p_values), minlength=len(counts))
        self._totals = counts + more, total + sum(p_values)

    def collect(self) -> Iterator[HistogramMetricFamily]:
        counts, total = self._totals
        family = HistogramMetricFamily(
            "layerwatch_p_value", "P-values; uniform on normal traffic", labels=["monitor"]
        )
        buckets = zip([*map(str, _P_VALUES), "+Inf"], counts.cumsum().tolist(), strict=True)
        family.add_metric([self._monitor], list(buckets), total)
        yield family


class ScorerMetrics:
    def __init__(self, metrics: Metrics, profile_id: str, detector: str, false_flag_rate: float) -> None:
        self.show_lag = metrics.show_lag
        single, family, monitor = metrics.single, metrics.family, metrics.monitor
        self._working = metrics.working("scorer")
        self._scored = single(Counter, "messages_scored", "Texts scored")
        self._flagged = single(Counter, "messages_flagged", "Texts flagged as out of distribution")
        self._held = single(Counter, "flags_held_back", "Flags not sent to review, under review.precision")
        self._dead = single(Counter, "messages_dead_lettered", "Records sent to the dead-letter topic")
        self._cached = single(Counter, "messages_cached", "Texts whose verdict came from the cache")
        self._skipped = single(Counter, "messages_skipped", "Tombstones skipped")
        self._p_values = _PValues(monitor)
        metrics.registry.register(self._p_values)
        self._batch = single(Histogram, "batch_messages", "Records in a batch", buckets=_BATCH_SIZES)
        causes = family(Counter, "dead_letter_causes", "Dead letters by cause", "cause")
        self._causes = {cause: causes.labels(monitor, cause) for cause in CAUSES}
        faults = family(
            Counter, "timestamps_corrected", "Records whose timestamp was wrong, by fault", "fault"
        )
        self._faults = {fault: faults.labels(monitor, fault) for fault in get_args(TimestampFault)}
        stages = family(
            Histogram, "stage_seconds", "Time in each stage of a batch", "stage", buckets=_SECONDS
        )
        self._stages = {stage: stages.labels(monitor, stage) for stage in STAGES}
        missing = family(Counter, "fields_missing", "Texts for which a path gave nothing usable", "field")
        self._missing = {field: missing.labels(monitor, field) for field in FIELDS}
        self._rate = single(Gauge, "false_flag_rate", "The share of normal texts that the main profile flags")
        # The label `version` is empty for the main profile.
        self._swaps = family(Counter, "profile_swaps", "Attempts to load a new profile", "result", "version")
        self._info = family(Gauge, "profile_info", "The profiles in use", "profile", "detector", "version")
        self._by_profile = family(Counter, "profile_scored", "Texts scored by each profile", "version")
        self._shown: dict[str, tuple[str, str]] = {}
        self._monitor = monitor
        self.show_profile(profile_id, detector, false_flag_rate)

    def show_profile(
        self, profile_id: str, detector: str, false_flag_rate: float, version: str | None = None
    ) -> None:
        version = version or ""
        if not version:
            self._rate.set(false_flag_rate)
        if version in self._shown:
            self._info.remove(self._monitor, *self._shown[version], version)
        self._shown[version] = profile_id, detector
        self._info.labels(self._monitor, profile_id, detector, version).set(1)
        self._by_profile.labels(self._monitor, version)
        for result in get_args(SwapResult):
            self._swaps.labels(self._monitor, result, version)

    def count_swap(self, result: SwapResult, version: str | None) -> None:
        self._swaps.labels(self._monitor, result, version or "").inc()

    def count_held_back(self, flags: int) -> None:
        self._held.inc(flags)

    def count_missing(self, missing: dict[str, int]) -> None:
        for field, count in missing.items():
            self._missing[field].inc(count)

    def stage(self, name: str) -> AbstractContextManager[object]:
        timer: AbstractContextManager[object] = self._stages[name].time()
        return timer

    def count(self, records: Sequence[Record], judged: Judged, waited: float) -> None:
        """Call it once the batch is settled. `waited` is the time spent in polling for it, in seconds."""
        verdicts, rejects = judged.verdicts, judged.rejects
        self._cached.inc(judged.cached)
        self._stages["poll"].observe(waited)
        self._batch.observe(len(records))
        self._scored.inc(len(verdicts))
        own = {name: sum([m.version == name for m in judged.messages]) for name in self._shown if name}
        for version, count in (own | {"": len(judged.messages) - sum(own.values())}).items():
            self._by_profile.labels(self._monitor, version).inc(count)
        self._flagged.inc(sum([verdict.flagged for verdict in verdicts]))
        self._dead.inc(len(rejects))
        self._skipped.inc(sum([record.value is None for record in records]))
        self._p_values.add([verdict.p_value for verdict in verdicts])
        scored = now()
        if verdicts:
            self._working.set((scored - GRACE_MS) / 1000)  # messages may follow a retirement for that long
        for record in () if faultless_timestamps(records, scored) else records:
            if fault := timestamp_fault(record.timestamp, scored):
                self._faults[fault].inc()
        for reject in rejects:
            self._causes[reject.cause].inc()
