"""Writes a scorer's records in a thread of its own, for a process that serves and so cannot wait."""

import logging
import time
import uuid
from abc import ABC, abstractmethod
from collections import Counter as Tally
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from threading import Event, Lock, Thread
from typing import Generic, TypeVar

from prometheus_client import Counter, Gauge

from layerwatch import times
from layerwatch.connectors.kafka.background_producer import BackgroundProducer
from layerwatch.connectors.kafka.client import NewTopicSettings
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.interface import ConsumerLag, Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.health import Health
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.scorer.failing_texts import Judged
from layerwatch.monitor.scorer.metrics import ScorerMetrics
from layerwatch.monitor.scorer.outputs import RecordWriter
from layerwatch.text import printable

log = logging.getLogger(__name__)

Work = TypeVar("Work")

_CAUGHT_UP = ConsumerLag(partitions=1, lags={0: 0}, expired=0)  # it numbers its texts as one partition
_WAIT_SECONDS = 1.0
_QUIET_SECONDS = 60.0  # between two reports of one kind of loss


@dataclass
class _Waiting(Generic[Work]):
    """Work that the same profiles judge. `first` puts a new one to use, once earlier work is written."""

    first: Callable[[], None] = lambda: None
    work: list[Work] = field(default_factory=list)
    texts: int = 0


class Publisher(ABC, Generic[Work]):
    """None of its methods but `close` waits. What cannot be published is counted and logged.

    Args:
        main_id: The id of the monitor's main profile.
        batch: So many texts are published at once, and fewer after a second.
    """

    kind: str  # starts the ids of its records, and the name of its counter of losses
    losses: tuple[str, ...] = ("backlog", "failed", "kafka")

    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        metrics: Metrics,
        scorer_metrics: ScorerMetrics,
        health: Health,
        main_id: str,
        batch: int,
    ) -> None:
        self._id, self._offsets = f"{self.kind}-{uuid.uuid4().hex[:12]}", count()
        self._writer = RecordWriter(settings, main_id, producer=self._id)
        self._metrics, self._batch = scorer_metrics, batch
        self._redact = Redactor.strict(settings.redact)  # an error may quote a text
        self._lock, self._due, self._closing = Lock(), Event(), False
        self._waiting, self._size = [_Waiting[Work]()], 0
        losses = metrics.family(Counter, f"{self.kind}_losses", "Texts or records not published", "cause")
        self._losses = {cause: losses.labels(settings.name, cause) for cause in self.losses}
        self._lost, self._quiet_until = Tally[str](), dict.fromkeys(self.losses, 0.0)
        topics = settings.kafka.topics
        self._producer = BackgroundProducer(
            cluster,
            {topics.scores: NewTopicSettings(1), topics.review: NewTopicSettings()},
            partial(self.lose, "kafka"),
            partial(health.report, "publisher"),
        )
        silence = metrics.single(Gauge, "unconfirmed_seconds", "Since Kafka last confirmed a record")
        silence.set_function(self._producer.silent_seconds)  # a progress record goes out each second
        self._thread = Thread(target=self._run, name="layerwatch", daemon=True)
        self._thread.start()

    def use_profile(self, profile: Profile, version: str | None) -> None:
        """For the work that is submitted from now on."""
        baseline = Baseline.of(profile.calibration, profile.head)
        with self._lock:
            self._waiting.append(_Waiting(partial(self._writer.use_profile, profile.id, baseline, version)))

    def lose(self, cause: str, count: int, why: str) -> None:
        self._losses[cause].inc(count)
        self._lost[cause] += count
        if time.monotonic() >= self._quiet_until[cause]:
            self._quiet_until[cause] = time.monotonic() + _QUIET_SECONDS
            log.error("Some verdicts are not published, because %s.", printable(self._redact(why)))

    def close(self, seconds: float) -> None:
        """Publishes what is left, and waits that long for Kafka to confirm it."""
        self._closing = True
        self._due.set()
        self._thread.join()
        self._producer.close(seconds)
        if self._lost:  # no scrape will see the last of them
            counts = ", ".join(f"{cause} {count:,}" for cause, count in sorted(self._lost.items()))
            log.error("Texts or records that were never published, by cause: %s.", counts)

    @abstractmethod
    def _judged(self, work: list[Work]) -> Judged:
        """In the publisher's thread. Each message's record must come from `_record`."""

    def _submit(self, work: Work, texts: int, size: int, limit: int) -> bool:
        """False if what waits has reached the `limit`, in the same unit as `size`."""
        with self._lock:
            waiting = self._waiting[-1]
            if has_room := self._size < limit:
                waiting.work.append(work)
                waiting.texts, self._size = waiting.texts + texts, self._size + size
        if waiting.texts >= self._batch:
            self._due.set()
        return has_room

    def _record(self, time: int) -> Record:
        """Stands for the Kafka record of the next text."""
        return Record(self._id, 0, next(self._offsets), time, b"")

    def _run(self) -> None:
        last = False
        while not last:
            self._due.wait(_WAIT_SECONDS)
            self._due.clear()
            last, now = self._closing, times.now()
            with self._lock:
                taken, self._waiting, self._size = self._waiting, [_Waiting()], 0
            for waiting in taken:
                self._attempt(waiting.texts, partial(self._publish, waiting, now))
            self._attempt(0, partial(self._send_progress, now, last))

    def _attempt(self, texts: int, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:  # such as a full GPU; later calls may fare better
            self.lose("failed", texts, repr(error))

    def _publish(self, waiting: _Waiting[Work], now: int) -> None:
        waiting.first()
        if waiting.work:
            judged = self._judged(waiting.work)
            records = [message.record for message in judged.messages]
            with self._metrics.stage("settle"):
                self._producer.send(self._writer.outputs(records, judged, 1, now))
            held_back = self._writer.selection.count_held_back(judged.messages, judged.verdicts)
            self._metrics.count_held_back(held_back)

    def _send_progress(self, now: int, leaving: bool) -> None:
        self._producer.send([self._writer.progress(_CAUGHT_UP, now, leaving)])
