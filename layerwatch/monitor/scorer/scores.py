"""Writes the scores and progress records, which tell the watcher of every verdict."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

import msgspec
import orjson

from layerwatch.connectors.kafka.interface import ConsumerLag, Output, Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.records.columns import Columns
from layerwatch.monitor.records.label import message_key
from layerwatch.monitor.records.scores import ProgressRecord, ScoresRecord
from layerwatch.monitor.scorer.hashes import Hashes
from layerwatch.monitor.scorer.names import Names
from layerwatch.monitor.scorer.timestamps import event_time, faultless_timestamps
from layerwatch.monitor.scorer.writing import ProfilesInUse
from layerwatch.times import DAY_MS

_T = TypeVar("_T")

_BASELINE_MS = 60_000  # it is repeated, for a watcher that starts where retention has cut the topic
_BASELINE_AFTER_SCORES_MS = 10_000  # and follows scores that lack it, since their topic may be a new one
_ABRIDGED_CHARS, _ABRIDGED_LABELS = 16, 2


class ScoresWriter:
    def __init__(
        self, settings: Settings, profiles: ProfilesInUse, names: Names, hashes: Hashes, producer: str | None
    ) -> None:
        self._name, self._topic = settings.name, settings.kafka.topics.scores
        self._producer, self._input = producer, producer or settings.kafka.topics.input
        self._max_bytes = settings.kafka.max_record_bytes
        self._finds_surges = settings.drift.surges.enabled
        self._profiles, self._names, self._hashes = profiles, names, hashes
        # Alerts and their keywords are made from snippets, and go to webhooks, Grafana and Prometheus.
        self._strict = Redactor.strict(settings.redact)
        # Expired offsets that the watcher has been told of, with and without the last record made.
        self._expired = self._expired_before = 0
        self._baseline_sent: int | None = None
        self._scores_without_baseline: int | None = None  # since when

    def profile_changed(self) -> None:
        self._baseline_sent = self._scores_without_baseline = None

    def batch_begins(self) -> None:
        """The last progress record has arrived, so an abort from here on does not undo it."""
        self._expired_before = self._expired

    def scores(
        self,
        records: Sequence[Record],
        messages: Sequence[Message],
        verdicts: Sequence[Verdict],
        partitions: int,
        now: int,
    ) -> Iterator[Output]:
        """One record for each partition's range of offsets, or more where it would be too large."""
        ranges: dict[int, list[Record]] = defaultdict(list)
        for partition, run in groupby(records, attrgetter("partition")):
            ranges[partition] += run
        rows: dict[int, tuple[list[Message], list[Verdict]]] = {partition: ([], []) for partition in ranges}
        is_served = any(map(attrgetter("served"), messages))
        if is_served:
            answer, profiles = self._names.answer, self._profiles
            verdicts = [
                answer(verdict, profiles[m.version].classes) if m.served else verdict
                for m, verdict in zip(messages, verdicts, strict=True)
            ]
        end = 0
        for partition, stretch in groupby([message.record.partition for message in messages]):
            start, end = end, end + len(list(stretch))
            rows[partition][0].extend(messages[start:end])
            rows[partition][1].extend(verdicts[start:end])
        for partition, whole in ranges.items():
            yield from self._scores(whole, self._columns(*rows[partition], now), partitions, now, is_served)

    def repeat_baseline(self) -> None:
        """For when the last batch or progress record has not reached the watcher, as after an abort."""
        self._baseline_sent, self._expired = None, self._expired_before

    def progress(self, lag: ConsumerLag, now: int, leaving: bool | None = None) -> Output:
        """Only an attached scorer says whether it is `leaving`."""
        record: ProgressRecord = {
            "schema": 1,
            "type": "progress",
            "monitor": self._name,
            "sent": now,
            "topic": self._input,
            "partitions": lag.partitions,
            "idle": sorted(partition for partition, unread in lag.lags.items() if unread == 0),
            "busy": sorted(partition for partition, unread in lag.lags.items() if unread != 0),
        }
        if lag.topic_id:
            record["topic_id"] = lag.topic_id
        if behind := sorted((partition, unread) for partition, unread in lag.lags.items() if unread):
            record["unread"] = behind
        if lag.log_starts:
            record["log_starts"] = sorted(lag.log_starts.items())
        self._expired_before = self._expired
        if lag.expired > self._expired:
            record["expired"], self._expired = lag.expired - self._expired, lag.expired
        since = self._scores_without_baseline
        if since is not None and abs(now - since) >= _BASELINE_AFTER_SCORES_MS:
            if self._add_baselines(record):
                record["profile"] = self._profiles[None].id
            self._scores_without_baseline = None
        if leaving is not None:
            record["leaving"] = leaving
        return self._for_watcher(record)

    def _scores(
        self, run: list[Record], columns: Columns, partitions: int, now: int, is_served: bool
    ) -> Iterator[Output]:
        stamps = faultless_timestamps(run, now) or [_plausible_timestamp(each, now) for each in run]
        record: ScoresRecord = {
            "schema": 2,
            "type": "scores",
            "monitor": self._name,
            "sent": now,
            "topic": self._input,
            "partitions": partitions,
            "partition": run[0].partition,
            "first": run[0].offset,
            "last": run[-1].offset,
            "first_timestamp": stamps[0],
            "newest_timestamp": max(stamps),
            "profile": self._profiles[None].id,
            "columns": columns,
        }
        if run[0].topic_id:
            record["topic_id"] = run[0].topic_id
        if is_served:
            record["served"] = True
        is_due = self._baseline_sent is None or abs(now - self._baseline_sent) >= _BASELINE_MS
        if is_due:
            self._add_baselines(record)
        if len((output := self._for_watcher(record)).value) > self._max_bytes:
            if len(run) > 1:
                half = len(run) // 2
                cut = bisect_left(columns.offset, run[half].offset)
                yield from self._scores(run[:half], columns[:cut], partitions, now, is_served)
                yield from self._scores(run[half:], columns[cut:], partitions, now, is_served)
                return
            _abridge(record)
            output, is_due = self._for_watcher(record), False
        if is_due:
            self._baseline_sent, self._scores_without_baseline = now, None
        elif self._scores_without_baseline is None:
            self._scores_without_baseline = now
        yield output

    def _add_baselines(self, record: ScoresRecord | ProgressRecord) -> bool:
        """Returns whether there are any."""
        main = self._profiles[None]
        if main.baseline:
            record["baseline"] = main.baseline
        if own := {p.id: p.baseline for p in self._profiles.values() if p.baseline and p.id != main.id}:
            record["baselines"] = own
        return bool(main.baseline or own)

    def _for_watcher(self, record: ScoresRecord | ProgressRecord) -> Output:
        if self._producer:
            record["producer"] = self._producer
        return Output(self._topic, self._name, _encoded(record), partition=0)

    def _columns(self, messages: Sequence[Message], verdicts: Sequence[Verdict], now: int) -> Columns:
        names, profiles, hashes = self._names, self._profiles, self._hashes
        records, texts = [m.record for m in messages], [m.text for m in messages]
        flagged = [verdict.flagged for verdict in verdicts]
        columns = Columns(
            offset=[record.offset for record in records],
            time=faultless_timestamps(records, now) or [event_time(r.timestamp, now) for r in records],
            score=[verdict.score for verdict in verdicts],
            p_value=[verdict.p_value for verdict in verdicts],
            flagged=flagged,
            prediction=[verdict.prediction for verdict in verdicts],
            confidence=[verdict.confidence for verdict in verdicts],
            hash=hashes.texts(texts),
            segment=[m.segment and names.segment(m.segment) for m in messages],
            layers=[verdict.layers for verdict in verdicts],
            item=_optional([m.item for m in messages]),
            embedding=_optional([list(each.embedding) if each.flagged else None for each in verdicts]),
            labels=_optional([verdict.labels for verdict in verdicts]),
            value=_optional([verdict.value for verdict in verdicts]),
            disagrees=_optional([verdict.disagrees for verdict in verdicts]),
            id=_optional([message_key(self._name, m.id) if m.id else None for m in messages]),
            version=_optional([names.version(m.version) if m.version else None for m in messages]),
        )
        if columns.version:
            ids = [profiles[m.version].id for m in messages]
            columns.profile = _optional([None if id == profiles[None].id else id for id in ids])
        if self._finds_surges:
            columns.snippet = [*self._strict.snippets(texts)]
            columns.author = _optional([hashes.author(m.author) if m.author else None for m in messages])
        else:
            pairs, snippet = zip(texts, flagged, strict=True), self._strict.snippet
            columns.snippet = _optional([snippet(text) if is_flag else None for text, is_flag in pairs])
        return columns


def _encoded(record: ScoresRecord | ProgressRecord) -> bytes:
    """The columns are mostly floats, which orjson writes in half of msgspec's time."""
    if record["type"] != "scores" or not record["columns"]:
        return msgspec.json.encode(record)
    columns = {name: column for name, column in msgspec.structs.asdict(record["columns"]).items() if column}
    return msgspec.json.encode({**record, "columns": msgspec.Raw(orjson.dumps(columns))})


def _optional(column: list[_T | None]) -> list[_T | None]:
    return [] if column.count(None) == len(column) else column


def _abridge(record: ScoresRecord) -> None:
    """For a list of texts whose verdicts cannot be split. The baselines follow in a later record."""
    record.pop("baseline", None)
    record.pop("baselines", None)
    columns = record["columns"]
    columns.snippet = [snippet and snippet[:_ABRIDGED_CHARS] for snippet in columns.snippet]
    columns.labels = [labels and labels[:_ABRIDGED_LABELS] for labels in columns.labels]


def _plausible_timestamp(record: Record, now: int) -> int:
    """Unlike its event time, this is the same when a record is redelivered. 0 if missing or absurd."""
    return record.timestamp if record.timestamp and record.timestamp < now + DAY_MS else 0
