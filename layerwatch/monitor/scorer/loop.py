"""The scorer's loop: poll, decode, encode, judge, settle."""

import gc
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from threading import Event
from typing import NamedTuple

from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.interface import Output, Record, Rewound, Transport
from layerwatch.errors import ServiceError
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.health import Health
from layerwatch.monitor.idleness import Idleness
from layerwatch.monitor.messages.decoding import Decoder, Message, Reject
from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.scorer.backlog import Backlog
from layerwatch.monitor.scorer.failing_texts import Judged
from layerwatch.monitor.scorer.fatal_texts import FatalTexts
from layerwatch.monitor.scorer.metrics import ScorerMetrics
from layerwatch.monitor.scorer.missing_fields import MissingFieldLog, count_missing
from layerwatch.monitor.scorer.outputs import RecordWriter
from layerwatch.monitor.scorer.pace import Pace
from layerwatch.monitor.scorer.profile_swaps import ProfileSource, ProfileSwaps
from layerwatch.monitor.scorer.profiles import Judge, judge_by_version
from layerwatch.monitor.scorer.totals import Totals
from layerwatch.monitor.scorer.unused_profiles import UnusedProfiles
from layerwatch.times import now

_PROGRESS_SECONDS = 1.0
_OVERLAP_SECONDS = 1.0  # then all is settled, for the progress record and for profile swaps
_RETRY_SECONDS = 1.0
_YOUNG_OBJECTS = 30_000  # more than the batches in hand hold, so that they set off no garbage collection


class _Stopped(Exception):
    """The batch in hand could not be finished before the stop, and stays uncommitted."""


class _Batch(NamedTuple):
    records: list[Record]
    messages: list[Message]
    rejects: list[Reject]
    waited: float  # seconds, in polling for it
    is_full: bool  # so more is likely to be waiting


class Scorer:
    """Stores nothing between runs. It swaps a profile when its source has a new one, or on `reload`."""

    def __init__(
        self,
        settings: Settings,
        profiles: dict[str | None, Profile],
        transport: Transport,
        metrics: Metrics,
        health: Health,
        cluster: Cluster,
        sources: dict[str | None, ProfileSource],
        reload: Event,
    ) -> None:
        """`profiles` and `sources` are by version, with the main profile under None."""
        self._settings, self._transport, self._health = settings, transport, health
        main = profiles[None]
        self._decoder = Decoder(settings.message, settings.redact)
        self._backlog = Backlog(cluster, settings.kafka, main.fit.expects_pairs)
        self._fatal_texts = FatalTexts(partial(cluster.own_member, settings.kafka.group_id))
        self._on_join: Callable[[], None] | None = None
        self._metrics = ScorerMetrics(metrics, *_identity(main))
        self._swaps = ProfileSwaps(sources, reload, self._use, self._metrics.count_swap)
        self._missing_fields = MissingFieldLog()
        self._unused_profiles = UnusedProfiles(settings)
        self._writer = RecordWriter(settings, main.id)  # it outlives a profile, to count what expired
        self._judges: dict[str | None, Judge] = {}
        for version, profile in profiles.items():
            self._use(profile, version)
        self._last_partitions = 0
        self._next_progress = 0.0
        self.idleness, self.totals = Idleness(), Totals()

    def run(self, stop: Event, on_join: Callable[[], None] | None = None) -> None:
        """Work until `stop` is set. The batches in hand are finished and committed first.

        `on_join` is called once it is in its group, and before it writes anything.
        """
        self._on_join = on_join
        gc.set_threshold(_YOUNG_OBJECTS)
        with ThreadPoolExecutor(1, "scorer-kafka") as thread, ExitStack() as stack:
            stack.callback(stop.set)  # or after an error here, that thread would wait out an outage
            while not stop.is_set():
                self._swaps.poll()
                try:
                    batch = self._overlap(self._read(stop), thread, stop)
                    if batch.records:
                        self._fatal_texts.begin(batch.records)
                        self._settle(batch, self._judge(batch))
                    self._report_progress()
                except Rewound:
                    pass  # what was in hand is polled again
                except _Stopped:
                    break
                self._health.beat("scorer")
                self.totals.log()
        self.totals.log(final=True)

    def _overlap(self, batch: _Batch, thread: Executor, stop: Event) -> _Batch:
        """While a fast model judges a backlog's batch, `thread` settles the one before and reads the next.

        Returns the first batch that it has not judged, with all before it settled.
        """

        def settle_and_read(previous: tuple[_Batch, Judged] | None) -> _Batch:
            if previous:
                self._settle(*previous)
            return self._read(stop, ahead=True)

        previous, until = None, time.monotonic() + _OVERLAP_SECONDS
        while batch.is_full and self._pace.is_fast and self._fatal_texts.is_routine(batch.records):
            if stop.is_set() or time.monotonic() > until:
                break
            following = thread.submit(settle_and_read, previous)
            previous = batch, self._judge(batch)
            try:
                batch = following.result()
            except _Stopped:  # which only concerns the batch being read
                self._settle(*previous)
                raise
        if previous:
            self._settle(*previous)
        return batch

    def _read(self, stop: Event, ahead: bool = False) -> _Batch:
        limits, started = self._pace.limits, time.perf_counter()
        records = self._transport.poll(limits, ahead)
        waited = time.perf_counter() - started
        if self._on_join is not None and (records or self._transport.consumer_lag() is not None):
            self._on_join()
            self._on_join = None
            if stop.is_set():
                raise _Stopped
        if not records:
            return _Batch([], [], [], waited, is_full=False)
        self.idleness.working()
        messages, rejects = self._decode(records, stop)
        self._backlog.check(records, messages, partial(self._decode, stop=stop))
        is_full = len(records) == limits.max_messages or sum(r.size for r in records) >= limits.max_bytes
        return _Batch(records, messages, rejects, waited, is_full)

    def _judge(self, batch: _Batch) -> Judged:
        started = time.perf_counter()
        try:
            judged = judge_by_version(self._judges, batch.messages, batch.rejects, self._fatal_texts.guard)
        except ServiceError as error:
            raise ServiceError(f"{error} The batch was not committed.") from None
        self._pace.add(len(judged.verdicts) - judged.cached, time.perf_counter() - started)
        return judged

    def _settle(self, batch: _Batch, judged: Judged) -> None:
        records = batch.records
        with self._metrics.stage("settle"):
            self._write(records, self._writer.outputs(records, judged, self._partitions(), now()))
        self._metrics.count(records, judged, batch.waited)
        self._metrics.count_held_back(
            self._writer.selection.count_held_back(judged.messages, judged.verdicts)
        )
        missing = count_missing(self._settings.message, judged.messages, judged.verdicts)
        self._metrics.count_missing(missing)
        self._missing_fields.add(missing, len(judged.messages))
        self._missing_fields.add_answers(judged.messages, judged.verdicts)
        self._unused_profiles.add(judged.messages)
        self._unused_profiles.warn()
        self.totals.add(judged)
        self._health.report("messages", self.totals.only_dead_letters)

    def _write(self, records: list[Record], outputs: list[Output]) -> None:
        try:
            self._transport.settle(records, outputs)
        except Rewound:  # unlike one from a poll, it means that the watcher lacks these outputs
            self._writer.repeat_baseline()
            raise

    def _decode(self, records: list[Record], stop: Event) -> tuple[list[Message], list[Reject]]:
        """Waits for as long as the schema registry fails."""
        while True:
            try:
                with self._metrics.stage("decode"):
                    decoded = self._decoder(records)
            except ServiceError as error:
                self._health.report("registry", str(error).rstrip("."))
                self._health.beat("scorer")
                if stop.wait(_RETRY_SECONDS):
                    raise _Stopped from None
            else:
                self._health.report("registry", None)
                return decoded

    def _partitions(self) -> int:
        """The number that the input topic had when Kafka last said."""
        if (lag := self._transport.consumer_lag()) is not None:
            self._last_partitions = lag.partitions
        return self._last_partitions

    def _report_progress(self) -> None:
        lag = self._transport.consumer_lag()
        self.idleness.resting(lag)
        if lag is not None and time.monotonic() >= self._next_progress:
            self._next_progress = time.monotonic() + _PROGRESS_SECONDS
            self._metrics.show_lag("scorer", lag)
            self._write([], [self._writer.progress(lag, now())])

    def _use(self, profile: Profile, version: str | None) -> None:
        self._judges[version] = Judge(self._settings, profile, self._metrics.stage)
        self._writer.use_profile(profile.id, Baseline.of(profile.calibration, profile.head), version)
        self._metrics.show_profile(*_identity(profile), version)
        self._pace = Pace(self._settings.batch, profile.encoder.device.type == "cuda")  # it may be slower


def _identity(profile: Profile) -> tuple[str, str, float]:
    return profile.id, profile.fit.detector_name, profile.calibration.false_flag_rate
