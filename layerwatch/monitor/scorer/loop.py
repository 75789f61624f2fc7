"""The scorer: poll, decode, score, settle."""

import gc
import logging
import time
from collections.abc import Sequence
from threading import Event

from layerwatch.connectors.kafka.interface import PollLimits, Record, TransactionAborted, Transport
from layerwatch.errors import InputError, ServiceError
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.health import Health
from layerwatch.monitor.idleness import Idleness
from layerwatch.monitor.messages.decoding import Decoder, Message, Reject
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.scorer.cache import VerdictCache
from layerwatch.monitor.scorer.failing_texts import FailingTexts
from layerwatch.monitor.scorer.metrics import ScorerMetrics
from layerwatch.monitor.scorer.outputs import RecordWriter
from layerwatch.monitor.scorer.profile_swaps import ProfileSource
from layerwatch.text import Text
from layerwatch.times import now

log = logging.getLogger(__name__)

_MARK_SECONDS = 1.0
_RETRY_SECONDS = 1.0
_SUMMARY_SECONDS = 60.0
_DEAD_RUN = 20  # this many dead letters in a row point at the config, not at the messages


class Scorer:
    def __init__(
        self,
        settings: Settings,
        profile: Profile,
        transport: Transport,
        metrics: Metrics,
        health: Health,
        source: ProfileSource | None = None,
    ) -> None:
        """With a `source`, it swaps the profile between batches."""
        # On a CPU a batch is a few seconds of work, and at most about 70,000 tokens.
        messages, size = (2048, 8 * 2**20) if profile.encoder.device.type == "cuda" else (256, 256 * 2**10)
        batch = settings.batch
        self._batching = PollLimits(
            batch.max_messages or messages, batch.max_bytes or size, batch.max_wait_ms / 1000
        )
        self._settings = settings
        self._transport = transport
        self._health = health
        self._source = source
        self._decode = Decoder(settings.message, settings.redact)
        self._metrics = ScorerMetrics(metrics, *_identity(profile))
        self._use(profile)
        self._held: list[Record] = []  # a batch that waits for the schema registry
        self._partitions = 0
        self._next_mark = 0.0
        self._dead_run = 0
        self._last_reason = ""
        self.idleness = Idleness()
        self.scored = self.flagged = self.dead = 0
        self.all_dead: str | None = None  # why, while nothing but dead letters arrives

    def run(self, stop: Event) -> None:
        """Work until `stop` is set. The batch in hand is finished and committed first."""
        next_summary = time.monotonic() + _SUMMARY_SECONDS
        while not stop.is_set():
            self.step()
            if time.monotonic() > next_summary:
                next_summary = time.monotonic() + _SUMMARY_SECONDS
                self._log_totals()
        self._log_totals()
        if self.dead and not self.scored:
            log.error("Every message was a dead letter, the latest because %s.", self._last_reason)

    def step(self) -> None:
        if self._source is not None and not self._held and self._source.due():
            self._swap(self._source)
        started = time.perf_counter()
        try:
            if records := self._held or self._transport.poll(self._batching):
                self.idleness.working()
                self._score(records, waited=time.perf_counter() - started)
            if not self._held:  # a mark would call their partitions idle
                self._mark_progress()
        except TransactionAborted:
            self._writer.repeat_baseline()
        self._health.beat("scorer")

    def _use(self, profile: Profile) -> None:
        settings, self._profile = self._settings, profile
        cache = VerdictCache(self._judge, settings.cache.max_texts)
        self._isolate = FailingTexts(cache, profile.probe, Redactor(settings.redact))
        baseline = Baseline.of(profile.calibration, profile.encoder.labels)
        self._writer = RecordWriter(settings, profile.id, baseline)
        self._expects_pairs = profile.fit.expects_pairs

    def _swap(self, source: ProfileSource) -> None:
        """In this thread and with no batch in hand: a GPU cannot record its graphs beside other work."""
        try:
            profile = source.load()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in the Rust tokenizer is no Exception
            self._metrics.swaps["refused"].inc()
            why = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            log.error("The new profile is refused, and %s serves on. %s", self._profile.id, why)
        else:
            log.info("Swapped from the profile %s to %s.", self._profile.id, profile.id)
            self._use(profile)
            self._metrics.show_profile(*_identity(profile))
            self._metrics.swaps["swapped"].inc()
        gc.collect()  # a model's weights hang on reference cycles

    def _score(self, records: list[Record], waited: float) -> None:
        stage, writer = self._metrics.stage, self._writer
        if (decoded := self._decoded(records)) is None:
            return
        messages, verdicts, rejects, cached = self._isolate(*decoded)
        with stage("settle"):
            reviews = writer.reviews(messages, verdicts)
            scores = writer.scores(records, messages, verdicts, self._partition_count(), now())
            self._transport.settle(records, [*reviews, *map(writer.dead_letter, rejects), *scores])
        self._metrics.count(records, verdicts, rejects, waited)
        self._metrics.cached.inc(cached)
        self.scored += len(verdicts)
        self.flagged += sum(verdict.flagged for verdict in verdicts)
        self.dead += len(rejects)
        self._notice_dead_run(messages, rejects)

    def _decoded(self, records: list[Record]) -> tuple[list[Message], list[Reject]] | None:
        """None if the schema registry fails. The records are then held for the next step."""
        try:
            with self._metrics.stage("decode"):
                decoded = self._decode(records)
        except ServiceError as error:
            self._held = records
            self._health.report("registry", str(error).rstrip("."))
            time.sleep(_RETRY_SECONDS)
            return None
        self._held = []
        self._health.report("registry", None)
        return decoded

    def _judge(self, texts: list[Text]) -> list[Verdict]:
        """A chunk at a time, since records that hold lists can bring far more texts than records."""
        stage, encoder, verdicts = self._metrics.stage, self._profile.encoder, []
        if self._expects_pairs and any(isinstance(text, str) for text in texts):
            self._expects_pairs = False  # say it once
            log.warning("The profile was fitted on pairs, but a message has none. Check message.text_pair.")
        for start in range(0, len(texts), encoder.chunk):
            with stage("encode"):
                features = encoder.encode(texts[start : start + encoder.chunk])
            with stage("score"):
                verdicts += self._profile.judge(features)
        return verdicts

    def _partition_count(self) -> int:
        if (lag := self._transport.consumer_lag()) is not None:
            self._partitions = lag.partitions
        return self._partitions

    def _mark_progress(self) -> None:
        lag = self._transport.consumer_lag()
        self.idleness.resting(lag)
        if lag is not None and time.monotonic() >= self._next_mark:
            self._next_mark = time.monotonic() + _MARK_SECONDS
            self._metrics.show_lag("scorer", lag)
            self._transport.settle([], [self._writer.progress(lag, now())])

    def _notice_dead_run(self, messages: Sequence[Message], rejects: Sequence[Reject]) -> None:
        self._dead_run = 0 if messages else self._dead_run + len(rejects)
        self._last_reason = rejects[-1].reason if rejects else self._last_reason
        if self._dead_run < _DEAD_RUN:
            self.all_dead = None
        elif self.all_dead is None:
            self.all_dead = f"every message is a dead letter, the latest because {self._last_reason}"
            log.error("Check `message` in the config: %s.", self.all_dead)
        self._health.report("messages", self.all_dead)

    def _log_totals(self) -> None:
        log.info("So far: %d scored, %d flagged, %d dead letters.", self.scored, self.flagged, self.dead)


def _identity(profile: Profile) -> tuple[str, str, float]:
    return profile.id, profile.fit.detector_name, profile.calibration.false_flag_rate
