"""Keeps the store up with Kafka's review, windows and alerts topics."""

import logging
from contextlib import ExitStack
from functools import partial
from sqlite3 import Connection
from threading import Event

import msgspec
import orjson
from prometheus_client import Counter, Gauge

from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.follower import Position, follow
from layerwatch.connectors.kafka.interface import Record
from layerwatch.errors import InputError, ServiceError
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.health import Health
from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.records.review import ReviewRecord
from layerwatch.review.budget import keep_to
from layerwatch.review.history import watcher_records
from layerwatch.review.intake import admit
from layerwatch.review.listed import Listed
from layerwatch.review.losses import keep_loss, last_own_loss
from layerwatch.review.store import Store
from layerwatch.times import now

log = logging.getLogger(__name__)

TOPICS = ("review", "windows", "alerts")
_RETRY_SECONDS = 2.0


class Feeds:
    """Offsets are kept in the store, in the transaction that keeps their records."""

    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        store: Store,
        listed: Listed,
        health: Health,
        metrics: Metrics,
    ) -> None:
        self._settings, self._cluster, self._store, self._health = settings, cluster, store, health
        self._listed, self._has_warned = listed, False
        self.unreadable = dict.fromkeys(TOPICS, 0)
        # Named as the watcher's, so that the same rules alert on it.
        last_loss = metrics.family(
            Gauge, "last_loss_timestamp_seconds", "When the console last lost records unread", "cause"
        )
        for cause in ("retention", "recreated"):
            last_loss.labels(settings.name, cause).set_function(partial(self._last_loss, cause))
        self._lost = metrics.family(
            Counter, "console_offsets_lost", "Offsets that retention deleted unread", "topic"
        )
        self._skipped = metrics.family(
            Counter, "console_unreadable_records", "Records that no monitor wrote", "topic"
        )
        for topic in (getattr(settings.kafka.topics, key) for key in TOPICS):  # so that a first one is a rise
            self._lost.labels(settings.name, topic)
            self._skipped.labels(settings.name, topic)

    def run(self, key: str, stop: Event) -> None:
        """Follows the topic that has this key in the config."""
        kafka, report = self._settings.kafka, partial(self._health.report, f"{key} topic")
        topic = getattr(kafka.topics, key)
        positions: dict[int, Position]

        def on_status(problem: str | None) -> None:
            if problem is None:  # reading starts. A later loss shows against these, even if no record comes
                with self._store.writing() as database:
                    _keep_positions(database, topic, positions)
            report(problem)

        while not stop.is_set():
            try:
                positions = self._positions(topic)
                on_loss = partial(self._keep_loss, topic, positions)
                group = kafka.console_group_id
                for batch in follow(self._cluster, topic, group, positions, stop, on_status, on_loss):
                    self._keep(key, batch, positions)
            except (ServiceError, InputError) as error:  # as when the disk is full
                report(f"cannot keep the records of {topic}. {error}".rstrip("."))
                stop.wait(_RETRY_SECONDS)

    def _positions(self, topic: str) -> dict[int, Position]:
        with self._store.reading() as database:
            rows = database.execute(
                "SELECT partition, offset, timestamp, topic_id FROM positions WHERE topic = ?", [topic]
            )
            return {partition: Position(*place) for partition, *place in rows}

    def _last_loss(self, cause: str) -> float:
        with self._store.reading() as database:
            return last_own_loss(database, cause) / 1000

    def _keep_loss(self, topic: str, positions: dict[int, Position], cause: str, offsets: int | None) -> None:
        with self._store.writing() as database:
            keep_loss(database, None, topic, cause, offsets, now(), now())
            _keep_positions(database, topic, positions)  # or a restart would find the same loss
        self._lost.labels(self._settings.name, topic).inc(offsets or 0)

    def _keep(self, key: str, batch: list[Record], positions: dict[int, Position]) -> None:
        with (
            ExitStack() as until_committed,
            self._store.writing() as database,
            watcher_records(database, self._settings.name, now()) as keep,
        ):
            new: list[int] = []
            if key == "review":
                keep = partial(self._keep_review, database, new)
            for record in batch:
                try:
                    if record.value is not None:
                        keep(record.value)
                except (ValueError, RecursionError) as error:
                    self.unreadable[key] += 1
                    self._skipped.labels(self._settings.name, record.topic).inc()
                    if self.unreadable[key].bit_count() == 1:  # ever less often
                        place = f"{record.topic}/{record.partition}/{record.offset}"
                        log.warning("Skipped %s, which no monitor wrote: %.200s", place, error)
            if new and (budget := self._settings.review.max_per_hour):
                keep_to(database, budget, new, now(), until_committed.enter_context(self._listed.newest()))
            last = {r.partition: Position(r.offset, r.timestamp, r.topic_id) for r in batch}
            _keep_positions(database, batch[0].topic, positions | last)

    def _keep_review(self, database: Connection, new: list[int], json: bytes) -> None:
        """Adds to `new` what counts towards the budget."""
        record = orjson.loads(json)
        # Written again, so that only what can be served is kept: orjson reads deeper nesting than it writes.
        try:
            json = orjson.dumps([[record]])[2:-2]
        except TypeError as error:
            raise ValueError("it is nested too deep") from error
        review = msgspec.convert(record, ReviewRecord)
        if review.monitor in (None, self._settings.name):
            if key := admit(database, review, json, now()):
                new.append(key)
        elif not self._has_warned:
            self._has_warned = True
            log.warning("Skipping the flags of other monitors, such as %.80r.", review.monitor)


def _keep_positions(database: Connection, topic: str, positions: dict[int, Position]) -> None:
    """All of them, since a recreated topic may have fewer partitions."""
    database.execute("DELETE FROM positions WHERE topic = ?", [topic])
    rows = ((topic, partition, *position) for partition, position in positions.items())
    database.executemany("INSERT INTO positions VALUES (?, ?, ?, ?, ?)", rows)
