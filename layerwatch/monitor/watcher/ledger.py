"""All that the watcher knows. It changes only by the scores topic's records, and does no I/O."""

import gzip
import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.config.settings import WindowSettings
from layerwatch.monitor.records.alerts import Alert
from layerwatch.monitor.records.command import CommandRecord
from layerwatch.monitor.records.scores import ProgressRecord, ScoredMessage, ScoresRecord
from layerwatch.monitor.records.window import WindowRecord
from layerwatch.monitor.watcher.drift.repeats import Repeats
from layerwatch.monitor.watcher.drift.tracker import Drift, DriftState
from layerwatch.monitor.watcher.event_time import EventClock
from layerwatch.monitor.watcher.outbox import PendingRecord
from layerwatch.monitor.watcher.pages import Pages
from layerwatch.monitor.watcher.ranges import Ranges
from layerwatch.monitor.watcher.windows import Windows

log = logging.getLogger(__name__)

# The checkpoint is these dataclasses' fields, so renaming one makes a new format.
FORMAT = 3
_READABLE = (1, 2, 3)  # each only added fields, which have defaults

if TYPE_CHECKING:
    Notice: TypeAlias = WindowRecord | Alert
else:  # msgspec cannot decode a union of two TypedDicts
    Notice = dict[str, Any]


@dataclass
class SeenOffsets:
    """The offsets of one input partition that have been counted."""

    offsets: Ranges = field(default_factory=Ranges)
    newest: int = 0  # the highest Kafka timestamp among them


@dataclass
class State:
    """What a checkpoint holds."""

    offset: int | None = None  # the next one of the scores topic
    seen: dict[str, SeenOffsets] = field(default_factory=dict)  # by "topic/partition" of the input
    clock: EventClock = field(default_factory=EventClock)
    windows: Windows = field(default_factory=Windows)
    newest_window: WindowRecord | None = None  # closed
    notices: list[Notice] = field(default_factory=list)  # records not yet confirmed by Kafka
    drift: DriftState = field(default_factory=DriftState)
    outbox: list[PendingRecord] = field(default_factory=list)
    pages: Pages = field(default_factory=Pages)


class Ledger:
    """Counts each verdict once. The windows and incidents that result wait in `state.notices`."""

    def __init__(
        self,
        monitor: str,
        settings: WindowSettings,
        checkpoint: bytes | None = None,
        drift: DriftSettings | None = None,
    ) -> None:
        """Raises ValueError for a checkpoint that is damaged or of another format."""
        self._monitor = monitor
        self._has_warned = False
        self._length = settings.seconds * 1000
        self._grace = round(settings.grace_seconds * 1000)
        self._stall = round(settings.stall_seconds * 1000)
        self.state = State() if checkpoint is None else restore(checkpoint)
        self.drift = Drift(monitor, drift or DriftSettings(), self.state.drift)
        if len(self.state.pages.open()) < len(self.state.drift.incidents):  # format 2 has no pages
            for record in self.drift.updates():
                self.state.pages.note(record)

    def checkpoint(self, max_bytes: int | None = None) -> bytes:
        """Over `max_bytes`, it leaves out what soon builds up again: repeats, and normal segments' tests."""
        saved, drift = _pack(self.state), self.state.drift
        if max_bytes is None or len(saved) <= max_bytes:
            return saved
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "The checkpoint outgrows kafka.max_record_bytes, so a restart resets some drift tests."
            )
        held = {segment for incident in drift.incidents for segment in incident.holding}
        segments = {name: tests for name, tests in drift.segments.items() if name in held}
        return _pack(replace(self.state, drift=replace(drift, repeats=Repeats(), segments=segments)))

    @property
    def stalled_partitions(self) -> int:
        return self.state.clock.stalled(self._stall)

    def observe(self, record: ScoresRecord | ProgressRecord | CommandRecord) -> None:
        if record["type"] == "command":
            self._obey(record)
            return
        clock, producer = self.state.clock, record.get("producer")
        if producer:
            clock.pass_time(record["sent"], self._stall)
        else:
            clock.tick(record["sent"], record["topic"], record["partitions"], self._stall)
        if record["type"] == "progress":
            for partition in record["idle"]:
                clock.advance(producer or partition, record["sent"])
            for partition in record["busy"]:
                clock.advance(producer or partition, None)
            leaving = [producer] if producer and record.get("leaving") else []
            for gone in leaving + clock.silent_producers(self._stall):
                clock.producers.pop(gone, None)
                self.state.seen.pop(f"{gone}/0", None)
        else:
            entries = self._first_deliveries(record)
            clock.advance(
                producer or record["partition"], max((entry["time"] for entry in entries), default=None)
            )
            baseline = self.drift.baseline(record["profile"], record.get("baseline"))
            self._announce(self.drift.observe(record["profile"], entries))
            for window in self.state.windows.add(entries, self._length, baseline):
                self.state.notices.append(window.next_record(self._monitor, closed=True))

    def close_windows(self) -> None:
        """Add a notice for each window that event time has passed, or that late data has revised."""
        state = self.state
        for window in state.windows.close(state.clock.watermark(self._stall) - self._grace):
            record = window.next_record(self._monitor, closed=True)
            state.notices.append(record)
            if not window.part and (
                state.newest_window is None or record["end"] >= state.newest_window["end"]
            ):
                state.newest_window = record

    def preview_windows(self) -> None:
        """Add a notice for each open window as it stands."""
        self.state.notices += [
            w.next_record(self._monitor, closed=False) for w in self.state.windows.preview()
        ]

    def _obey(self, command: CommandRecord) -> None:
        """A command on an incident that is not open does nothing, so a repeated one is harmless."""
        if (page := self.state.pages.open().get(id := command["incident"])) is None:
            return
        if command["action"] == "accept":
            self._announce(self.drift.accept(id))
        elif not page.acknowledged:
            page.acknowledged = True
            (update,) = (record for record in self.drift.updates() if record["id"] == id)
            update["idempotency_key"] = f"{id}/acknowledged"
            self._announce([update])

    def _announce(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            if alert["type"] == "incident" or alert["type"] == "incident_update":
                self.state.pages.note(alert)
        self.state.notices += alerts

    def _first_deliveries(self, record: ScoresRecord) -> list[ScoredMessage]:
        source = f"{record['topic']}/{record['partition']}"
        seen, entries = self.state.seen.setdefault(source, SeenOffsets()), record["messages"]
        if record["first"] in seen.offsets and record["first_timestamp"] > seen.newest:
            # A redelivered record cannot be newer than all that were seen.
            log.warning("The offsets of %s have started again, as after recreating the topic.", source)
            seen.offsets = Ranges()
        if seen.offsets.overlaps(record["first"], record["last"]):
            entries = [entry for entry in entries if entry["offset"] not in seen.offsets]
        seen.offsets.add(record["first"], record["last"])
        seen.newest = max(seen.newest, record["newest_timestamp"])
        return entries


def _pack(state: State) -> bytes:
    saved = msgspec.json.encode({"format": FORMAT, "state": state})
    return gzip.compress(saved, compresslevel=4, mtime=0)


def restore(checkpoint: bytes) -> State:
    try:
        saved = msgspec.json.decode(gzip.decompress(checkpoint))
        if saved["format"] in _READABLE:
            return msgspec.convert(saved["state"], State, str_keys=True)
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError) as error:
        raise ValueError("it is damaged") from error
    raise ValueError(f"it has format {saved['format']!r}, and this layerwatch reads formats up to {FORMAT}")
