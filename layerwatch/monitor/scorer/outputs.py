"""The JSON records that a scorer writes. docs/records.md describes their fields."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import orjson

from layerwatch.connectors.kafka.interface import ConsumerLag, Output, Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.binary import as_rough_text
from layerwatch.monitor.messages.copied_fields import CopiedFields
from layerwatch.monitor.messages.decoding import Message, Reject
from layerwatch.monitor.messages.json_values import FRAME_BYTES
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.profile.verdict import SCHEMA, Verdict
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.text import clean, digest, joined, parts

_SNIPPET_CHARS = 160
_REASON_CHARS = 4_000
# These two arrive cut: a profile keeps 300 characters of a reference text, and a segment has 64.
_NEIGHBOUR_CHARS, _NEIGHBOUR_MARGIN = 300, 64  # the longest name before an @
_SEGMENT_CHARS, _SEGMENT_MARGIN = 64, 32  # longer than a card or phone number
_BASELINE_MS = 60_000  # it is repeated, for a watcher that starts where retention has cut the topic
_DAY_MS = 86_400_000
_CLOCK_SKEW_MS = 5_000  # a timestamp further ahead than this is wrong, and becomes the time of scoring


class RecordWriter:
    def __init__(
        self,
        settings: Settings,
        profile_id: str,
        baseline: Baseline | None = None,
        producer: str | None = None,
    ) -> None:
        """`producer` names a scorer that is attached to a live model, and so reads no topic."""
        self._producer = producer
        self._name = settings.name
        self._topics = settings.kafka.topics
        self._max_bytes = settings.kafka.max_record_bytes
        self._sample_rate = settings.review.sample_rate
        self._profile_id = profile_id
        self._redactor = Redactor(settings.redact)
        self._copied_fields = CopiedFields(settings.message, self._redactor)
        self._redact = lru_cache(maxsize=2)(self._redactor)  # the texts of a list may share one long pair
        self._segment = lru_cache(maxsize=1_000)(self._redacted_segment)
        self._baseline = baseline
        if baseline and self._redactor:  # its segments are named too
            kept = {name: norm for name, norm in baseline.segments.items() if self._segment(name) == name}
            self._baseline = replace(baseline, segments=kept)
        self._baseline_sent: int | None = None

    def reviews(self, messages: Sequence[Message], verdicts: Sequence[Verdict]) -> list[Output]:
        """Of the flags, and of the random sample."""
        pairs = zip(messages, verdicts, strict=True)
        return [self.review(m, verdict) for m, verdict in pairs if verdict.flagged or self._is_sampled(m)]

    def review(self, message: Message, verdict: Verdict) -> Output:
        key = _message_id(message)
        text, pair = parts(message.text)
        segment, explanation, passed = message.segment, verdict.explanation(), self._copied_fields(message)
        if self._redactor:
            text, pair, segment = self._redact(text), pair and self._redact(pair), self._segment(segment)
            for neighbour in explanation["neighbours"]:
                neighbour["text"] = self._redacted(neighbour["text"], _NEIGHBOUR_CHARS, _NEIGHBOUR_MARGIN)

        def record(limit: int) -> dict[str, Any]:
            return {
                "schema": SCHEMA,
                "id": key,
                "monitor": self._name,
                **verdict.fields(),
                "text": text[:limit],
                "text_pair": pair and pair[:limit],
                "truncated": limit < length,
                "segment": segment,
                **passed,
                "source": _source(message.record),
                "profile": self._profile_id,
                **explanation,
                "embedding": verdict.embedding,
                "sampled": not verdict.flagged,
            }

        length = max(len(text), len(pair or ""))
        return Output(self._topics.review, key, self._cut_to_fit(record, length))

    def dead_letter(self, reject: Reject) -> Output:
        key, value = _id(reject.record), reject.record.value or b""
        payload, encoding, is_cut = self._payload(value)
        reason = clean(self._redactor.head(reject.reason, _REASON_CHARS))

        def record(limit: int) -> dict[str, Any]:
            whole = limit >= len(payload)
            return {
                "schema": SCHEMA,
                "id": key,
                "monitor": self._name,
                "cause": reject.cause,
                "reason": reason,
                "source": _source(reject.record),
                "payload": payload if whole else payload[: limit - limit % 4],  # base64 decodes in fours
                "payload_encoding": encoding,
                "payload_bytes": len(value),
                "truncated": is_cut or not whole,
            }

        return Output(self._topics.dead_letter, key, self._cut_to_fit(record, len(payload)))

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
        for record in records:
            ranges[record.partition].append(record)
        entries: dict[int, list[dict[str, Any]]] = defaultdict(list)
        for message, verdict in zip(messages, verdicts, strict=True):
            entry = _entry(message, verdict, now)
            if self._redactor:
                self._redact_entry(entry, message)
            entries[message.record.partition].append(entry)
        for partition, run in ranges.items():
            yield from self._scores(run, entries[partition], partitions, now)

    def repeat_baseline(self) -> None:
        """For when the last scores may not have reached the watcher."""
        self._baseline_sent = None

    def progress(self, lag: ConsumerLag, now: int) -> Output:
        """Says that this scorer is alive, and which of its partitions have nothing left to read."""
        mark = {
            **self._heading("progress", lag.partitions, now),
            "idle": sorted(partition for partition, unread in lag.lags.items() if unread == 0),
            "busy": sorted(partition for partition, unread in lag.lags.items() if unread != 0),
        }
        return Output(self._topics.scores, self._name, orjson.dumps(mark), partition=0)

    def presence(self, now: int, leaving: bool) -> Output:
        """An attached scorer's progress mark: it has sent all that it was given before `now`."""
        mark = {**self._heading("progress", 1, now), "idle": [0], "busy": [], "leaving": leaving}
        return Output(self._topics.scores, self._name, orjson.dumps(mark), partition=0)

    def _scores(
        self, run: list[Record], entries: list[dict[str, Any]], partitions: int, now: int
    ) -> Iterator[Output]:
        due = self._baseline_sent is None or abs(now - self._baseline_sent) >= _BASELINE_MS
        value = orjson.dumps(
            {
                **self._heading("scores", partitions, now),
                "partition": run[0].partition,
                "first": run[0].offset,
                "last": run[-1].offset,
                "first_timestamp": _plausible(run[0], now),
                "newest_timestamp": max(_plausible(record, now) for record in run),
                "profile": self._profile_id,
                **({"baseline": self._baseline} if due and self._baseline else {}),
                "messages": entries,
            }
        )
        if len(value) <= self._max_bytes or len(run) == 1:
            if due:
                self._baseline_sent = now
            yield Output(self._topics.scores, self._name, value, partition=0)
            return
        half = len(run) // 2
        cut = sum(entry["offset"] < run[half].offset for entry in entries)
        yield from self._scores(run[:half], entries[:cut], partitions, now)
        yield from self._scores(run[half:], entries[cut:], partitions, now)

    def _heading(self, kind: str, partitions: int, now: int) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "type": kind,
            "monitor": self._name,
            "sent": now,
            "topic": self._producer or self._topics.input,
            "partitions": partitions,
            **({"producer": self._producer} if self._producer else {}),
        }

    def _is_sampled(self, message: Message) -> bool:
        """By its id, so that a redelivery is chosen again."""
        if not self._sample_rate:
            return False
        return int.from_bytes(digest(_message_id(message))) < self._sample_rate * 2**64

    def _redact_entry(self, entry: dict[str, Any], message: Message) -> None:
        entry["segment"] = self._segment(message.segment)
        if "snippet" in entry:
            text, pair = (self._redactor.head(part or "", _SNIPPET_CHARS) for part in parts(message.text))
            entry["snippet"] = joined((text, pair) if pair else text)[:_SNIPPET_CHARS]

    def _redacted_segment(self, name: str | None) -> str | None:
        return name and self._redacted(name, _SEGMENT_CHARS, _SEGMENT_MARGIN)[:_SEGMENT_CHARS]

    def _redacted(self, text: str, cut_at: int, margin: int) -> str:
        return self._redactor(text) if len(text) < cut_at else self._redactor.redact_truncated(text, margin)

    def _payload(self, value: bytes) -> tuple[str, str, bool]:
        """The payload, its encoding, and whether some of it is missing already."""
        if not self._redactor:
            try:
                return value.decode(), "utf-8", False
            except UnicodeDecodeError:
                return base64.b64encode(value).decode(), "base64", False
        is_framed_json = value[:1] == b"\0" and value[FRAME_BYTES : FRAME_BYTES + 1] in (b"{", b"[")
        text = as_rough_text(value[FRAME_BYTES:] if is_framed_json else value)
        if text is None:  # withheld, since nothing can be found in what is packed, compressed or UTF-16
            return "", "base64", True
        return self._redactor.head(text, self._max_bytes), "utf-8", len(text) > self._max_bytes

    def _cut_to_fit(self, record: Callable[[int], dict[str, Any]], length: int) -> bytes:
        """`record(limit)` cuts its long fields, of which the longest has `length` characters."""
        limit = min(length, self._max_bytes)
        while len(value := orjson.dumps(record(limit))) > self._max_bytes and limit:
            limit = limit * 3 // 4
        return value


def _id(record: Record) -> str:
    return f"{record.topic}/{record.partition}/{record.offset}"


def _message_id(message: Message) -> str:
    return _id(message.record) + ("" if message.item is None else f"/{message.item}")


def _source(record: Record) -> dict[str, Any]:
    return {key: getattr(record, key) for key in ("topic", "partition", "offset", "timestamp")}


def _plausible(record: Record, now: int) -> int:
    """Unlike its event time, this is the same when a record is redelivered. 0 if missing or absurd."""
    return record.timestamp if record.timestamp and record.timestamp < now + _DAY_MS else 0


def _entry(message: Message, verdict: Verdict, now: int) -> dict[str, Any]:
    stamp = message.record.timestamp
    entry = verdict.fields()
    entry["offset"] = message.record.offset
    entry["time"] = now if stamp is None or stamp > now + _CLOCK_SKEW_MS else stamp
    entry["hash"] = digest(message.text).hex()
    entry["segment"] = message.segment
    entry["layers"] = verdict.layers
    if message.item is not None:
        entry["item"] = message.item
    if verdict.flagged:
        entry["snippet"] = joined(message.text)[:_SNIPPET_CHARS]
        entry["embedding"] = verdict.embedding
    return entry
