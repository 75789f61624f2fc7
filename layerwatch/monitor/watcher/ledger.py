"""All that the watcher knows. It changes only by the scores topic's records, and does no I/O."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.config.settings import WindowSettings
from layerwatch.monitor.heads import AnyHead, Headless
from layerwatch.monitor.records.alerts import Alert
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.records.columns import Columns
from layerwatch.monitor.records.command import CommandRecord
from layerwatch.monitor.records.incident import IncidentRecord
from layerwatch.monitor.records.scores import ProgressRecord, ScoresRecord
from layerwatch.monitor.records.surge import SurgeRecord
from layerwatch.monitor.watcher.drift.tracker import Drift
from layerwatch.monitor.watcher.event_time import END
from layerwatch.monitor.watcher.labels.alarm import AccuracyAlarm
from layerwatch.monitor.watcher.losses import Loss
from layerwatch.monitor.watcher.ordering import Batch, ReorderBuffer, Run, by_profile
from layerwatch.monitor.watcher.redelivery import SeenTopics
from layerwatch.monitor.watcher.retirement import Retirement
from layerwatch.monitor.watcher.state import State, pack, restore
from layerwatch.monitor.watcher.windows import Scoring

log = logging.getLogger(__name__)

_MAX_IDLE_GRACE_MS = 5_000  # a longer window.grace_seconds must not delay alerts
_MAX_NEW_BASELINES = 2  # they take room in the checkpoint
_BULK = 50_000  # messages; this bounds the memory of those that are tested together
_WINDOW_BATCH = 2_000  # messages; windows count many at once far faster than a few at a time


class Ledger:
    """Counts each verdict once, in order of event time. Its windows and alerts wait in `state.notices`."""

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
        self._untested: list[Run] = []  # in order, and only `in_bulk`
        self._untested_size = self._bulk = 0
        self._uncounted: dict[tuple[str, bool], list[Columns]] = {}  # tested, but not yet in windows
        self._uncounted_sizes: Counter[tuple[str, bool]] = Counter()
        self._length = settings.seconds * 1000
        self._grace = round(settings.grace_seconds * 1000)
        self._stall = round(settings.stall_seconds * 1000)
        self.state = State() if checkpoint is None else restore(checkpoint)
        self._seen = SeenTopics(self.state.seen, self.state.input_ids)
        self._buffer, self.state.waiting = ReorderBuffer(self.state.waiting), []
        self._reread_from = self.start_offset if self._buffer.next_unread else None
        self.drift = Drift(monitor, drift or DriftSettings(), self.state.drift)
        self.accuracy = AccuracyAlarm(monitor, drift or DriftSettings(), self.state.accuracy)
        if len(self.state.pages.open()) < len(self.state.drift.incidents):  # format 2 has no pages
            for record in self.drift.updates():
                self.state.pages.note(record)

    def checkpoint(self, max_bytes: int | None = None, whole: bool = False) -> bytes:
        """Over `max_bytes`, it leaves out as much as it must of what soon builds up again.

        If they fit, a `whole` one holds the waiting messages, which then outlast the scores topic.
        """
        self._catch_up()
        self._count_in_windows()
        if whole:
            saved = pack(replace(self.state, waiting=self._buffer.saved(whole=True)))
            if max_bytes is None or len(saved) <= max_bytes:
                return saved
        state = replace(self.state, waiting=self._buffer.saved())
        saved = pack(state)
        if max_bytes is None or len(saved) <= max_bytes:
            return saved
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "The checkpoint outgrows kafka.max_record_bytes, so a restart resets some drift tests."
            )
        for drift in state.drift.lighter():
            if len(saved := pack(replace(state, drift=drift))) <= max_bytes:
                break
        return saved

    @property
    def stalled_partitions(self) -> int:
        return self.state.clock.stalled(self._stall)

    @property
    def start_offset(self) -> int | None:
        """Where to read the scores topic from. A checkpoint names the waiting messages' records only."""
        return self.state.offset if (batch := self._buffer.next_unread) is None else batch.offset

    @contextmanager
    def in_bulk(self) -> Iterator[None]:
        """Within it, the messages of many records are tested together. It changes only the speed."""
        self._bulk = _BULK
        try:
            yield
        finally:
            self._bulk = 0
        self._catch_up()

    def observe(
        self, record: ScoresRecord | ProgressRecord | CommandRecord, offset: int | None = None
    ) -> None:
        """Without its `offset` in the scores topic, a record's waiting messages are checkpointed whole."""
        if record["type"] == "command":
            self._obey(record)
            return
        clock = self.state.clock
        if record["sent"] < clock.latest - self._stall:  # what waits may have times from a clock far ahead
            self.flush()
        if self._seen.note_id(record["topic"], record.get("topic_id")):
            self._note_recreated_input(record)
            clock.restart()
        if record.get("producer"):
            clock.pass_time(record["sent"], self._stall)
        else:
            clock.tick(record["sent"], record["topic"], record["partitions"], self._stall)
        if "baselines" in record or "baseline" in record:
            self._catch_up()
        self.drift.note_version_baselines(baselines := record.get("baselines", {}))
        for profile in baselines:
            self.state.missed.found(profile)
        if record["type"] == "progress":
            self._note_progress(record)
        else:
            self._note_scores(record, offset)
        if self.state.missed.profiles and clock.elapsed >= self.state.missed.until:
            self._give_up_on_baselines()
        if (oldest := self._buffer.oldest) is not None:
            if not self.state.missed.profiles:
                self._test(self._buffer.release(clock.passed(oldest, self._stall)))
            self._test(self._buffer.release_excess())
        if record.get("leaving") and not clock.producers:
            self.wind_up()

    def reread(
        self,
        record: ScoresRecord | ProgressRecord | CommandRecord | None,
        offset: int,
        topic_id: str | None = None,
    ) -> bool:
        """Whether the checkpoint has counted this record already. Its waiting messages are taken back."""
        state = self.state
        expected = state.offset if self._reread_from is None else self._reread_from
        if offset < (expected or 0) or (topic_id and state.topic_id not in (None, topic_id)):
            self.leave_scores_topic()
        state.topic_id = topic_id
        if self._reread_from is None:
            return False
        self._drop_unread(before=offset)
        if (batch := self._buffer.next_unread) is not None and batch.offset == offset:
            if record is None or record["type"] != "scores" or record["sent"] != batch.sent:
                self.leave_scores_topic()
                return False
            self._buffer.refill(record)
        self._reread_from = offset if offset < (state.offset or 0) else None
        return self._reread_from is not None

    def leave_scores_topic(self) -> None:
        """It has been recreated, so no offset in it means anything now."""
        state = self.state
        self.note_loss(Loss(None, "recreated", f"{state.topic_id}/{state.offset}/{state.clock.latest}"))
        self._drop_unread(before=END[1])
        self.flush()
        state.offset = self._reread_from = None
        self.note_gap()

    def note_gap(self) -> None:
        """Records before the next one may be missing, and with them a baseline."""
        self.state.missed.after_gap = True

    def note_loss(self, loss: Loss) -> None:
        for earlier in self.state.losses:
            if (earlier.topic, earlier.cause) == (loss.topic, loss.cause):
                earlier.offsets = earlier.offsets and min(earlier.offsets + (loss.offsets or 0), 2**63 - 1)
                return
        self.state.losses.append(loss)

    def flush(self) -> None:
        """Test every waiting message now, because no earlier one is expected."""
        if self._buffer.next_unread is None:
            self._give_up_on_baselines()
            self._test(self._buffer.release(END))

    def wind_up(self) -> None:
        """For when no attached scorer is left to move time on. A later one revises the last window."""
        clock = self.state.clock
        if self.stalled_partitions == len(clock.sources):
            self.flush()
            self._close_until(clock.latest + self._length)

    def close_windows(self) -> None:
        """Add a notice for each window that event time has passed, or that late data has revised."""
        self._close_until(self.state.clock.watermark(self._stall) - self._grace)

    def _close_until(self, time: int) -> None:
        self._catch_up()
        self._count_in_windows()
        state = self.state
        passed = min(time, self._buffer.earliest[0])
        for window in state.windows.close(passed):
            record = window.next_record(self._monitor, closed=True)
            state.notices.append(record)
            if not window.part and (
                state.newest_window is None or record["end"] >= state.newest_window["end"]
            ):
                state.newest_window = record

    def preview_windows(self) -> None:
        """Add a notice for each open window as it stands."""
        self._count_in_windows()
        self.state.notices += [
            w.next_record(self._monitor, closed=False) for w in self.state.windows.preview()
        ]

    def updates(self) -> list[IncidentRecord]:
        """Each open incident as it stands."""
        return [*self.drift.updates(), *self.accuracy.updates()]

    def head(self, profile: str) -> AnyHead:
        """What that profile's answers mean, once its baseline has come."""
        baseline = self.drift.baseline(profile)
        return baseline.head if baseline else Headless()

    def _obey(self, command: CommandRecord) -> None:
        """A command on an incident that is not open does nothing, so a repeated one is harmless."""
        self._catch_up()
        if command["action"] == "retire":
            self.state.retired, self.state.retirement = True, Retirement(self.state.clock.latest)
            self.announce(self.drift.retire())
            self._retire_accuracy_incidents()
        if (page := self.state.pages.open().get(id := command["incident"])) is None:
            if command["action"] == "accept":
                self.announce(self.drift.accept_surge(id))
            return
        if command["action"] == "accept":
            self._count_in_windows()
            self.announce([*self.drift.accept(id), *self.accuracy.resolve(id, "accepted")])
        elif command["action"] == "ack" and not page.acknowledged:
            page.acknowledged = True
            (update,) = (record for record in self.updates() if record["id"] == id)
            update["idempotency_key"] = f"{id}/acknowledged" + (
                f"/{page.escalations}" if page.escalations else ""
            )
            self.announce([update])

    def _retire_accuracy_incidents(self, versions: list[str] | None = None) -> None:
        for record in self.accuracy.updates():
            if versions is None or record.get("version") in versions:
                self.announce(self.accuracy.resolve(record["id"], "retired"))

    def announce(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            if alert["type"] != "ageing":
                _end_after_onset(alert)
            if alert["type"] == "incident" or alert["type"] == "incident_update":
                self.state.pages.note(alert)
        self.state.notices += alerts

    def _note_progress(self, record: ProgressRecord) -> None:
        clock, producer = self.state.clock, record.get("producer")
        unseen = (self._seen.count_expired(record, *start) for start in record.get("log_starts", ()))
        if expired := record.get("expired", 0) + sum(unseen):
            place = f"{record['sent']}/{record['idle']}/{record['busy']}"
            self.note_loss(Loss(record["topic"], "retention", place, expired, record["sent"]))
        if "baseline" in record and "profile" in record and not self._has_baseline(record["profile"]):
            self._note_baseline(record["profile"], record["baseline"])
            self.state.missed.found(record["profile"])
        grace = min(self._grace, _MAX_IDLE_GRACE_MS)
        for partition in [] if self._is_outdated(record) else record["idle"]:
            clock.hear(producer or partition).note_idle(record["sent"], grace, self.state.batches)
        for partition in record["busy"]:
            clock.wake(source := clock.hear(producer or partition), self.state.batches + 1)
            source.note_busy()
        leaving = [producer] if producer and record.get("leaving") else []
        for gone in leaving + clock.silent_producers(self._stall):
            clock.producers.pop(gone, None)
            self.state.seen.pop(f"{gone}/0", None)

    def _note_scores(self, record: ScoresRecord, offset: int | None) -> None:
        state = self.state
        source = state.clock.hear(record.get("producer") or record["partition"])
        if (baseline := record.get("baseline")) is not None:
            self._note_baseline(record["profile"], baseline)
        for profile in by_profile(record["profile"], record["columns"]):
            state.missed.note(profile, self._has_baseline(profile), state.clock.elapsed)
        if self._seen.note_reuse(record):
            self._note_recreated_input(record)
        batch = Batch(state.batches + 1, offset, record["sent"], self._seen.add(record))
        if columns := batch.fill(record):
            state.batches = batch.number
            state.retired = state.retired and not state.retirement.is_over(batch.sent, len(columns))
            state.clock.wake(source, batch.number)
            if not self._is_outdated(record):
                source.note_messages(columns)
            self._buffer.add(batch, columns)

    def _is_outdated(self, record: ScoresRecord | ProgressRecord) -> bool:
        """A scorer that has yet to notice the new input topic says nothing of how far that has been read.

        One that goes on for `stall` is believed: the two topics' first records came in the wrong order.
        """
        clock = self.state.clock
        return self._seen.is_of_earlier_topic(record) and clock.elapsed - clock.restarted < self._stall

    def _has_baseline(self, profile: str) -> bool:
        drift = self.state.drift
        return any(
            profile in known for known in (drift.baselines, drift.version_baselines, self.state.new_baselines)
        )

    def _note_baseline(self, profile: str, baseline: Baseline) -> None:
        """A new one would switch the tests, so it waits for the profile's first message in event time."""
        waiting = self.state.new_baselines
        waiting.pop(profile, None)
        if baseline == self.state.drift.baselines.get(profile):
            self.drift.baseline(profile, baseline)
            return
        if len(waiting) >= _MAX_NEW_BASELINES:
            self.flush()
            waiting.clear()
        waiting[profile] = baseline

    def _test(self, runs: Sequence[Run]) -> None:
        self._untested += runs
        self._untested_size += sum([len(run.columns) for run in runs])
        if self._untested_size >= self._bulk or self.state.new_baselines or self.state.retired:
            self._catch_up()

    def _catch_up(self) -> None:
        """Windows come second, since the tests put the segments past their cap under one name."""
        runs, self._untested, self._untested_size = self._untested, [], 0
        for (profile, served), alike in groupby(runs, attrgetter("profile", "served")):
            columns = Columns.joined([run.columns for run in alike])
            if (baseline := self.state.new_baselines.pop(profile, None)) is not None:
                self._count_in_windows()
                self.drift.baseline(profile, baseline)
            self.announce(self.drift.observe(profile, columns, served, not self.state.retired))
            if ended := self.drift.take_ended_versions():
                self._retire_accuracy_incidents(ended)
            self._uncounted.setdefault((profile, served), []).append(columns)
            self._uncounted_sizes[profile, served] += len(columns)
            if self._uncounted_sizes[profile, served] >= _WINDOW_BATCH:
                self._count_in_windows()

    def _count_in_windows(self) -> None:
        uncounted, self._uncounted = self._uncounted, {}
        self._uncounted_sizes.clear()
        for (main, served), parts in uncounted.items():
            for profile, some in by_profile(main, Columns.joined(parts)).items():
                scoring = Scoring(profile, self.drift.baseline(profile), served)
                for window in self.state.windows.add(some, self._length, scoring, self.state.clock.latest):
                    self.state.notices.append(window.next_record(self._monitor, closed=True))

    def _drop_unread(self, before: int) -> None:
        lost = 0
        while (batch := self._buffer.next_unread) is not None and (batch.offset or 0) < before:
            self._buffer.refill(None)
            lost += 1
        if lost:
            log.error("The scores topic no longer has %d records whose messages waited to be tested.", lost)

    def _note_recreated_input(self, record: ScoresRecord | ProgressRecord) -> None:
        place = record.get("topic_id") or str(record["sent"])
        self.note_loss(Loss(record["topic"], "recreated", place, time=record["sent"]))

    def _give_up_on_baselines(self) -> None:
        for profile in self.state.missed.profiles:
            log.error(
                "The baseline of the profile %s is no longer on the scores topic. Its messages count in "
                "windows, but are not tested for drift until a scorer sends it again.",
                profile,
            )
        self.state.missed.profiles = []


def _end_after_onset(alert: IncidentRecord | SurgeRecord) -> None:
    """A late message can be the one that opens or ends it. These times sort as text."""
    if alert["type"] != "surge":
        alert["time"] = max(alert["time"], alert["onset"])
    if alert["end"] is not None:
        alert["end"] = max(alert["end"], alert["onset"])
