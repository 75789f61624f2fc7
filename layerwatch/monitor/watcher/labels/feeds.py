"""Fills the join from the scores, labels and windows topics, each in a thread of its own.

They have their own offsets, which are stored with the join. So a rebuild never holds up the ledger.
"""

import logging
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain
from threading import Event, Lock, Thread

import msgspec
import orjson

from layerwatch.batches import batches
from layerwatch.connectors.kafka.follower import Position, follow
from layerwatch.connectors.kafka.interface import Record
from layerwatch.connectors.schema_registry import RegistryError
from layerwatch.monitor.cluster import cluster_for
from layerwatch.monitor.cluster.own_topics import keep_for_labels
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.heads import Head
from layerwatch.monitor.records.label import LabelRecord, parse_label_record
from layerwatch.monitor.records.scores import NewerSchema, parse_scorer_record
from layerwatch.monitor.records.window import WindowRecord
from layerwatch.monitor.watcher.labels.join import Join, Label
from layerwatch.monitor.watcher.labels.reading import LabelReader
from layerwatch.monitor.watcher.labels.revisions import Revisions
from layerwatch.monitor.watcher.labels.store import discard, open_store, read_positions, save_positions
from layerwatch.times import now, parse_time

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 2.0
_WARNING_SECONDS = 600.0  # between warnings of one kind
_RETRY_SECONDS = 5.0
_SWEEP_SLICES = 8  # at a time
_LABELS_A_TURN = 500  # the watcher's loop may be waiting for the store


class Stopped(Exception):
    """The feeds have been stopped, or have failed."""


class StartedAfresh(Exception):
    """The monitor's topics have been recreated, so the store is of a history that is gone."""


def open_own_store(settings: Settings) -> sqlite3.Connection:
    topics, labels = settings.kafka.topics, settings.labels
    terms = topics.scores, topics.labels, topics.windows, settings.window.seconds, labels.id, labels.label
    return open_store(labels.store_of(settings.name), settings.name, repr([*terms, labels.out_of_scope]))


class Feeds:
    """One spell as the active watcher. Use `database`, `join` and `revisions` inside `locked`."""

    def __init__(self, settings: Settings, heads: Mapping[str, Head]) -> None:
        self._settings, self._topics = settings, settings.kafka.topics
        self._cluster = cluster_for(settings.kafka, auto_create=False)
        self._read_labels = LabelReader(settings)
        self._lock, self._next_in_line, self._stop = Lock(), Lock(), Event()
        self._recreated: set[str] = set()
        self._next_commit = 0.0
        self._next_warnings: dict[str, float] = {}
        self.database = open_own_store(settings)
        self.join = Join(self.database, settings)
        self.revisions = Revisions(self.database, settings.window.seconds * 1000)
        for profile, head in heads.items():  # their baselines may have left the scores topic
            self.join.add_head(profile, head, now())
        takers = {self._topics.scores: self._take_scores, self._topics.windows: self._take_windows}
        if self._topics.labels:
            takers[self._topics.labels] = self._take_labels
        self.failure: BaseException | None = None
        self.read_until = dict.fromkeys(takers, 0)  # by topic: a time as of which all its records are in
        self.blocked: set[str] = set()  # topics that cannot be read just now
        self.last_label = 0  # when one was last read
        self._threads = [
            Thread(target=self._feed, args=(topic, read_positions(self.database, topic), take), daemon=True)
            for topic, take in takers.items()
        ]
        for thread in self._threads:
            thread.start()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A block takes effect whole or not at all. After an error in it, every block raises Stopped."""
        with self._in_turn():
            if self._stop.is_set():
                raise Stopped
            try:
                yield
                if time.monotonic() >= self._next_commit:
                    self.database.commit()
                    self._next_commit = time.monotonic() + _COMMIT_SECONDS
            except Exception as error:
                self.failure = error
                self._stop.set()
                self.database.close()  # which rolls back
                raise Stopped from error

    def stop(self, seconds: float = 0) -> None:
        """Frees the store at once, and waits this long for the threads."""
        with self._in_turn(), closing(self.database), suppress(sqlite3.Error):
            self._stop.set()
            self.database.commit()
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """With one lock alone, a busy thread takes it again before the thread that waits has woken."""
        with self._next_in_line:
            self._lock.acquire()
        try:
            yield
        finally:
            self._lock.release()

    def _feed(self, topic: str, positions: dict[int, Position], take: Callable[[list[Record]], None]) -> None:
        try:
            self._check_retention(topic)
            batches = follow(
                self._cluster,
                topic,
                self._settings.kafka.watcher_group_id,
                positions,
                self._stop,
                partial(self._report, topic),
                on_loss=partial(self._note_loss, topic),
                on_caught_up=partial(self._note_caught_up, topic),
                advice="Create it, or correct kafka.topics",
            )
            with closing(batches):  # or a failure's traceback keeps its consumers alive
                for batch in batches:
                    take(batch)
                    reached = {r.partition: Position(r.offset, r.timestamp, r.topic_id) for r in batch}
                    with self.locked():
                        save_positions(self.database, topic, positions | reached)
        except Stopped:
            pass
        except Exception as error:
            self.failure = error

    def _check_retention(self, topic: str) -> None:
        if self._topics.labels:
            keep_for_labels(self._cluster, topic, self._settings.labels, is_own=topic != self._topics.labels)

    def _note_loss(self, topic: str, cause: str, _: int | None) -> None:
        if cause == "recreated":
            self._recreated.add(topic)
            self._check_retention(topic)
        if self._recreated >= {self._topics.scores, self._topics.windows}:  # ids may begin again too
            with self.locked():
                discard(self.database)
                raise StartedAfresh

    def _note_caught_up(self, topic: str, as_of: int) -> None:
        self.read_until[topic] = as_of
        with self.locked():  # this runs about once a second, even while no record comes
            self.join.expire(now(), _SWEEP_SLICES, min(self.read_until.values()))

    def _report(self, topic: str, problem: str | None) -> None:
        if problem is None:
            self.blocked.discard(topic)
        else:
            self.blocked.add(topic)
            self._warn(topic, f"Accuracy is not being measured: {problem}.")

    def _warn(self, kind: str, message: str) -> None:
        if time.monotonic() >= self._next_warnings.get(kind, 0) and not self._stop.is_set():
            self._next_warnings[kind] = time.monotonic() + _WARNING_SECONDS
            log.warning("%s", message)

    def _take_scores(self, batch: list[Record]) -> None:
        """The ledger's loop reports what is unreadable here."""
        name = self._settings.name
        for record in batch:
            value = record.value or b""
            if b'"label"' in value and (label := parse_label_record(value)):  # a search is faster
                self._take_decision(label, record.timestamp or now())
            elif self._topics.labels or b'"baseline' in value:  # reviewers' labels need only the heads
                with suppress(NewerSchema):
                    scores = parse_scorer_record(value)
                    if scores and scores["type"] != "command" and scores["monitor"] == name:
                        if scores["type"] == "scores" and not self._topics.labels:
                            scores["columns"] = scores["columns"][:0]
                        with self.locked():
                            self.join.add_scores(scores, now())

    def _take_decision(self, label: LabelRecord, time: int) -> None:
        if label["monitor"] == self._settings.name and time >= now() - self.join.retention:
            self.last_label = now()
            with self.locked():
                self.join.add_decision(label, now())

    def _take_labels(self, batch: list[Record]) -> None:
        labels = chain.from_iterable(map(self._labels_in, batch))
        for some in batches(labels, _LABELS_A_TURN):
            with self.locked():
                self.join.add_labels(some, now())
            self.last_label = now()

    def _labels_in(self, record: Record) -> list[Label]:
        while True:
            try:
                labels, problem = self._read_labels(record)
                break
            except RegistryError as error:
                self._report(record.topic, str(error).rstrip("."))
                if self._stop.wait(_RETRY_SECONDS):
                    raise Stopped from None
        self._report(record.topic, None)
        if problem:
            place = f"{record.topic}/{record.partition}/{record.offset}"
            self._warn("(unreadable)", f"Skipping unreadable labels, such as {place}: {problem}.")
            with self.locked():
                self.join.count_unreadable()
        return labels

    def _take_windows(self, batch: list[Record]) -> None:
        for record in batch:
            time = min(record.timestamp or now(), now())
            window = _window(record.value or b"")
            if window and window["monitor"] == self._settings.name and time >= now() - self.join.retention:
                with self.locked():
                    self.revisions.note_published(window, time)


def _window(value: bytes) -> WindowRecord | None:
    """With any fields that this release does not know."""
    with suppress(ValueError, RecursionError):
        checked = msgspec.json.decode(value, type=WindowRecord)
        if parse_time(checked["start"]) < parse_time(checked["end"]) and 0 <= checked["revision"] < 2**62:
            window: WindowRecord = orjson.loads(value)
            return window
    return None
