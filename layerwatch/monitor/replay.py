"""Runs past traffic through the scorer's records and the watcher's ledger, without Kafka."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import groupby, tee
from typing import Protocol, TypeAlias

from msgspec import json, msgpack

from layerwatch.batches import batches
from layerwatch.connectors.files.reader import Row
from layerwatch.connectors.kafka.interface import ConsumerLag, Output, Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.heads import AnyHead, Served
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.profile.calibration import Calibration
from layerwatch.monitor.profile.inputs import are_served
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.profile.scoring import stream_verdicts
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.records.label import message_key
from layerwatch.monitor.records.scores import parse_scorer_record
from layerwatch.monitor.scorer.outputs import RecordWriter
from layerwatch.monitor.scorer.served import with_served
from layerwatch.monitor.watcher.labels.join import Label
from layerwatch.monitor.watcher.labels.past import PastLabels
from layerwatch.monitor.watcher.ledger import Ledger
from layerwatch.monitor.watcher.state import Notice
from layerwatch.text import parts, version_name
from layerwatch.times import DAY_MS

log = logging.getLogger(__name__)

_BATCH = 256
_MIXED_BATCH = 4096  # messages that are dealt to their versions' profiles at a time
_YEAR_MS = 365 * DAY_MS
_DAY_NUMBER_MS = 36_000 * 1000  # a spreadsheet's number for a day in 1998, read as seconds


Scored: TypeAlias = tuple[Row, Verdict | None]
"""A row that has been judged already. It has no verdict if the model failed on it."""


class Calibrated(Protocol):
    """What a replay of verdicts needs of a `Profile`."""

    @property
    def id(self) -> str: ...
    @property
    def calibration(self) -> Calibration: ...
    @property
    def head(self) -> AnyHead: ...


class PastTraffic:
    """A file's messages in order of time. They wait in a temporary database, so memory stays flat."""

    def __init__(self, rows: Iterable[Row | Scored], window_ms: int, window_messages: int) -> None:
        """If no row has a time, `window_messages` of them fill each window, from the epoch on."""
        self._window_ms, self._window_messages = window_ms, window_messages
        self._table = sqlite3.connect("", check_same_thread=False)  # the encoder may read ahead in a thread
        self._table.execute(
            "CREATE TABLE messages (time INTEGER, text TEXT, pair TEXT, row BLOB, verdict BLOB)"
        )
        self._first: int | None = None
        self.count = self.blank = self.failed = self.timed = self.labelled = 0
        self.in_order, self.has_versions, self._is_served = True, False, False
        self._table.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?)", self._values(rows))

    def _values(self, rows: Iterable[Row | Scored]) -> Iterator[tuple[int | str | bytes | None, ...]]:
        last = None
        for item in rows:
            row, verdict = (item, None) if isinstance(item, Row) else item
            if not row.text:
                self.blank += 1
                continue
            if verdict is None and row is not item:
                self.failed += 1
                continue
            time = row.time
            self.count += 1
            self.labelled += row.label is not None
            self.has_versions |= row.model_version is not None
            self._is_served = self._is_served or are_served([row])
            if time is not None:
                self.in_order &= time >= (last or 0)
                self.timed, self._first, last = self.timed + 1, time if last is None else self._first, time
            served = row.prediction, row.confidence, row.model_version
            rest = json.encode([row.segment, row.author, row.label, *served], enc_hook=str)
            yield last, *parts(row.text), rest, msgpack.encode(verdict)
        if self.blank:
            log.warning("%d rows have no text, and are left out.", self.blank)
        if self.failed:
            log.warning("%d rows have no verdict, since the model failed on them.", self.failed)
        if 0 < self.timed < self.count:
            log.warning("%d rows have no time, and take that of the row before.", self.count - self.timed)

    @property
    def has_doubtful_times(self) -> bool:
        """Times in 1970 are taken only as seconds that count up from the start of a run."""
        earliest, latest = self._table.execute("SELECT min(time), max(time) FROM messages").fetchone()
        return bool(self.timed and latest < _YEAR_MS and (earliest >= _DAY_NUMBER_MS or not self.in_order))

    def __iter__(self) -> Iterator[Message]:
        """A message with a true label has an `id`, and that label as its `source`."""
        return (message for message, _ in self._read(self._is_served))

    def judged(self, served: bool) -> Iterator[tuple[Message, Verdict]]:
        """For rows that came with verdicts. `served` says that those have production's answers."""
        return ((message, msgpack.decode(stored, type=Verdict)) for message, stored in self._read(served))

    def _read(self, served: bool) -> Iterator[tuple[Message, bytes]]:
        query = "SELECT coalesce(time, ?) AS at, text, pair, row, verdict FROM messages ORDER BY at, rowid"
        rows = self._table.execute(query, [self._first])
        for offset, (time, text, pair, rest, verdict) in enumerate(rows):
            segment, author, label, prediction, confidence, version = json.decode(rest)
            made_up = offset * self._window_ms // self._window_messages
            record = Record("replay", 0, offset, made_up if time is None else time, b"")
            message = Message(
                record,
                None,
                (text, pair) if pair else text,
                segment,
                source=label,
                author=author,
                id=None if label is None else str(offset),
                served=Served(prediction, confidence) if served else None,
                version=version_name(version),
            )
            yield message, verdict

    def close(self) -> None:
        self._table.close()


def replay_messages(
    profile: Profile,
    messages: Iterable[Message],
    settings: Settings,
    by_version: Mapping[str, Profile] | None = None,
) -> Iterator[Notice]:
    """Each window once, and the records of each incident, surge and ageing, for messages in order of time.

    `by_version` has the profiles of versions that have their own.
    """
    own = by_version or {}
    judged = _judge_by_version(profile, own, iter(messages)) if own else _judge(profile, messages)
    return replay_verdicts(profile, judged, settings, own)


def _judge(profile: Profile, messages: Iterable[Message]) -> Iterator[tuple[Message, Verdict]]:
    ahead, behind = tee(messages)
    verdicts = stream_verdicts(profile, (message.text for message in ahead))
    for message, verdict in zip(behind, verdicts, strict=True):
        yield message, with_served(profile.head, message, verdict)


def _judge_by_version(
    main: Profile, by_version: Mapping[str, Profile], messages: Iterator[Message]
) -> Iterator[tuple[Message, Verdict]]:
    for batch in batches(messages, _MIXED_BATCH):
        judged = [
            pair
            for version, profile in [*by_version.items(), (None, main)]
            for pair in _judge(
                profile, [m for m in batch if version == (m.version if m.version in by_version else None)]
            )
        ]
        yield from sorted(judged, key=lambda pair: pair[0].record.offset)


def replay_verdicts(
    profile: Calibrated,
    judged: Iterable[tuple[Message, Verdict]],
    settings: Settings,
    by_version: Mapping[str, Profile] | None = None,
) -> Iterator[Notice]:
    """The same, for messages that have been judged already."""
    writer = RecordWriter(settings, profile.id, Baseline.of(profile.calibration, profile.head))
    for version, own in (by_version or {}).items():
        writer.use_profile(own.id, Baseline.of(own.calibration, own.head), version)
    ledger = Ledger(
        settings.name, settings.window.model_copy(update={"grace_seconds": 0}), None, settings.drift
    )
    length = settings.window.seconds * 1000

    def feed(outputs: Iterable[Output]) -> None:
        for output in outputs:
            if (record := parse_scorer_record(output.value)) and record["type"] != "command":
                ledger.observe(record)
                labels.add_scores(record)

    def notices() -> list[Notice]:
        ledger.close_windows()
        taken, ledger.state.notices = ledger.state.notices, []
        return [
            labels.complete(notice) if notice["type"] == "window" and has_labels else notice
            for notice in taken
            if notice["type"] != "incident_update"
        ]

    def window_end(scored: tuple[Message, Verdict]) -> int:
        return ((scored[0].record.timestamp or 0) // length + 1) * length

    has_labels = False
    with closing(PastLabels(settings)) as labels:
        for end, scored in groupby(judged, window_end):
            for batch in batches(scored, _BATCH):
                some, theirs = zip(*batch, strict=True)
                feed(writer.scores([m.record for m in some], some, theirs, 1, end - 1))
                true = [Label.of(message_key(settings.name, m.id), 0, 0, m.source) for m in some if m.id]
                labels.add_labels(true)
                has_labels |= bool(true)
                yield from notices()
            feed([writer.progress(ConsumerLag(1, {0: 0}, 0), end)])
            yield from notices()
            labels.look(ledger)
            yield from notices()
        labels.look(ledger, is_last=True)
        yield from notices()
    yield from ledger.updates()  # the whole story of an incident that is still open
