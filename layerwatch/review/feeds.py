"""Keeps the store up with Kafka's review, windows and alerts topics."""

import logging
from collections.abc import Callable
from functools import partial
from sqlite3 import Connection
from threading import Event

import msgspec
import orjson

from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.follower import Position, follow
from layerwatch.connectors.kafka.interface import Record
from layerwatch.errors import InputError, ServiceError
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.health import Health
from layerwatch.monitor.records.review import ReviewRecord
from layerwatch.review.history import keep_watcher_record
from layerwatch.review.intake import admit
from layerwatch.review.store import Store
from layerwatch.times import now

log = logging.getLogger(__name__)

TOPICS = ("review", "windows", "alerts")
_RETRY_SECONDS = 2.0


class Feeds:
    """Offsets are kept in the store, in the transaction that keeps their records."""

    def __init__(self, settings: Settings, cluster: Cluster, store: Store, health: Health) -> None:
        self._settings, self._cluster, self._store, self._health = settings, cluster, store, health
        self._has_warned = False
        self.unreadable = dict.fromkeys(TOPICS, 0)

    def run(self, key: str, stop: Event) -> None:
        """Follows the topic that has this key in the config."""
        kafka, report = self._settings.kafka, partial(self._health.report, f"{key} topic")
        topic = getattr(kafka.topics, key)
        while not stop.is_set():
            try:
                positions = self._positions(topic)
                for batch in follow(self._cluster, topic, kafka.console_group_id, positions, stop, report):
                    self._keep(key, batch)
            except (ServiceError, InputError) as error:  # as when the disk is full
                report(f"cannot keep the records of {topic}. {error}".rstrip("."))
                stop.wait(_RETRY_SECONDS)

    def _positions(self, topic: str) -> dict[int, Position]:
        with self._store.reading() as database:
            rows = database.execute(
                "SELECT partition, offset, timestamp FROM positions WHERE topic = ?", [topic]
            )
            return {partition: Position(*place) for partition, *place in rows}

    def _keep(self, key: str, batch: list[Record]) -> None:
        keep: Callable[[Connection, bytes], None] = (
            self._keep_review if key == "review" else self._keep_watcher_record
        )
        with self._store.writing() as database:
            for record in batch:
                try:
                    if record.value is not None:
                        keep(database, record.value)
                except (ValueError, RecursionError) as error:
                    self.unreadable[key] += 1
                    if self.unreadable[key].bit_count() == 1:  # ever less often
                        place = f"{record.topic}/{record.partition}/{record.offset}"
                        log.warning("Skipped %s, which no monitor wrote: %.200s", place, error)
            last = {r.partition: (r.topic, r.partition, r.offset, r.timestamp) for r in batch}
            database.executemany("INSERT OR REPLACE INTO positions VALUES (?, ?, ?, ?)", last.values())

    def _keep_review(self, database: Connection, json: bytes) -> None:
        record = orjson.loads(json)
        # Written again, so that only what can be served is kept: orjson reads deeper nesting than it writes.
        try:
            json = orjson.dumps([[record]])[2:-2]
        except TypeError as error:
            raise ValueError("it is nested too deep") from error
        review = msgspec.convert(record, ReviewRecord)
        if review.monitor in (None, self._settings.name):
            admit(database, review, json, now(), self._settings.review.max_per_hour)
        elif not self._has_warned:
            self._has_warned = True
            log.warning("Skipping the flags of other monitors, such as %.80r.", review.monitor)

    def _keep_watcher_record(self, database: Connection, json: bytes) -> None:
        keep_watcher_record(database, json, self._settings.name, now())
