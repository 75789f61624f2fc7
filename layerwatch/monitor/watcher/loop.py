"""The watcher: reads every scorer's verdicts, and publishes windows and incidents."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from threading import Event

import orjson

from layerwatch.connectors.kafka.interface import (
    ConsumerLag,
    Output,
    PollLimits,
    Record,
    TransactionAborted,
    Transport,
)
from layerwatch.errors import ServiceError
from layerwatch.monitor.cluster import cluster_for
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.health import Health
from layerwatch.monitor.idleness import Idleness
from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.records.label import parse_label_record
from layerwatch.monitor.records.loss import LossRecord
from layerwatch.monitor.records.scores import NewerSchema, parse_scorer_record
from layerwatch.monitor.watcher.alert_log import log_alert
from layerwatch.monitor.watcher.evidence import has_run_before, is_scores_topic_newer
from layerwatch.monitor.watcher.heartbeat import Heartbeat
from layerwatch.monitor.watcher.labels.live import LiveLabels
from layerwatch.monitor.watcher.ledger import Ledger
from layerwatch.monitor.watcher.losses import Loss, LossReporter
from layerwatch.monitor.watcher.metrics import WatcherMetrics
from layerwatch.monitor.watcher.outbox import Outbox
from layerwatch.monitor.watcher.receivers import console_link
from layerwatch.monitor.watcher.state import Notice
from layerwatch.times import now

log = logging.getLogger(__name__)

_POLL_LIMITS = PollLimits(max_messages=2000, max_bytes=4 * 2**20, max_wait=0.1)
_CHECKPOINT_SECONDS = 10.0
_DRAIN_SECONDS = 5.0
_DELIVERY_SECONDS = 2.0  # at a stop; what receivers have not taken by then waits in the checkpoint


class Watcher:
    """Active while it owns partition 0 of the scores topic, and on standby otherwise."""

    def __init__(
        self,
        settings: Settings,
        transport: Transport,
        read_checkpoint: Callable[[], bytes | None],
        metrics: Metrics,
        health: Health,
        outbox: Outbox | None = None,
    ) -> None:
        self._settings = settings
        self._topics = settings.kafka.topics
        self._transport = transport
        self._read_checkpoint = read_checkpoint
        self._metrics = WatcherMetrics(metrics, settings.review)
        self._health = health
        self._outbox = outbox or Outbox({})
        self._cluster = cluster_for(settings.kafka)
        self._losses = LossReporter(settings, metrics)
        self._heartbeat = Heartbeat(settings)
        self._labels = LiveLabels(settings)
        self._expired = 0  # offsets of the scores topic, as far as the ledger has been told
        self._ledger: Ledger | None = None
        self._set_aside: Ledger | None = None  # as it stood when the partition was revoked
        self._checkpoint: bytes | None = None  # the last that this replica read or saved
        self._must_save = False  # an alert has been published or delivered since the checkpoint
        self._unsaved: Record | None = None  # the last record read since the checkpoint
        self._next_checkpoint = 0.0
        self._silent_since: float | None = None
        self._warned = False
        self.idleness = Idleness()
        self.preview_at_stop = False

    def on_assign(self, partition: int) -> int | None:
        if partition != 0:
            return None
        self._ledger = self._resume()
        self._losses.metrics.show(self._ledger.state.last_losses)
        self._metrics.show_alerts(self._ledger)  # first, so that no scrape misses an open incident
        self._metrics.active.set(1)
        log.info("This replica is the watcher.")
        return self._ledger.start_offset

    def topic_id(self) -> str | None:
        """The id of the topic that the offset from `on_assign` belongs to."""
        return self._ledger.state.topic_id if self._ledger else None

    def on_revoke(self, partition: int) -> None:
        if partition == 0:  # the next watcher replays whatever came after the checkpoint
            self._set_aside = self._ledger or self._set_aside
            self._ledger = self._unsaved = self._silent_since = self._metrics.window = None
            self._labels.stop()
            self._metrics.active.set(0)
            self._metrics.stalled.set(0)
            self._metrics.show_alerts(None)
            self._losses.metrics.show({})
            self._outbox.sync([])
            self._metrics.show_outbox(self._outbox.waiting())

    def run(self, stop: Event) -> None:
        """Work until `stop` is set; then read what has been scored so far, and save."""
        with closing(self._labels):
            self._run(stop)

    def _run(self, stop: Event) -> None:
        while not stop.is_set():
            self.step()
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._ledger is not None and time.monotonic() < deadline:
            lag = self._transport.consumer_lag(fresh=True)
            if lag is None or lag.caught_up:
                break
            self.step()
        if self._ledger is not None:
            with suppress(TransactionAborted):  # the next watcher does it again
                self._finish(self._ledger)
        self._metrics.retirement.wait_until_scraped()

    def step(self) -> None:
        records = self._transport.poll(_POLL_LIMITS)
        lag = self._transport.consumer_lag()
        if (ledger := self._ledger) is not None:
            if lag is not None and lag.expired > self._expired:
                place = f"{ledger.state.topic_id}/{ledger.state.offset}"
                ledger.note_loss(Loss(None, "retention", place, lag.expired - self._expired))
                ledger.note_gap()
                self._expired = lag.expired
            self._labels.forget_old_windows(ledger)
            with ledger.in_bulk():
                for record in records:
                    if record.partition == 0:
                        self._observe(ledger, record)
            ledger.close_windows()
            if self._is_silent(bool(records), lag) and ledger.state.clock.producers:
                ledger.wind_up()  # they were killed, and could not say that they were leaving
            try:
                self._look_at_accuracy(ledger)
                self._publish(ledger)
                if self._must_save or (
                    self._unsaved is not None and time.monotonic() >= self._next_checkpoint
                ):
                    self._save(ledger)
                if beats := self._heartbeat.due(ledger, lag):
                    self._transport.settle([], beats)
                    self._must_save |= self._heartbeat.wants_checkpoint
            except TransactionAborted:  # the transport has called `on_revoke`, and will assign again
                self._set_aside = lag = None  # that ledger takes its notices for published
        if self._labels.is_busy():
            self.idleness.working()
        else:
            self.idleness.resting(lag)
        self._metrics.show_lag("watcher", lag)
        self._health.beat("watcher")

    def _is_silent(self, has_read: bool, lag: ConsumerLag | None) -> bool:
        """Whether the scores topic has had nothing to read for `window.stall_seconds`."""
        if has_read or lag is None or not lag.caught_up or self._silent_since is None:
            self._silent_since = time.monotonic()
        return time.monotonic() - self._silent_since > self._settings.window.stall_seconds

    def _resume(self) -> Ledger:
        settings, checkpoint = self._settings, self._read_checkpoint()
        if self._set_aside is not None and checkpoint in (None, self._checkpoint):
            # Nobody else has saved since. What it had read may have gone with a deleted scores topic.
            ledger = self._set_aside
            self._must_save = True
        else:
            ledger = self._restore(checkpoint)
        if is_scores_topic_newer(self._cluster, settings.kafka, settings.name, ledger.state):
            ledger.leave_scores_topic()
            ledger.state.topic_id = None
        self._set_aside, self._checkpoint = None, checkpoint
        return ledger

    def _restore(self, checkpoint: bytes | None) -> Ledger:
        settings = self._settings
        try:
            ledger = Ledger(settings.name, settings.window, checkpoint, settings.drift)
        except ValueError as error:
            raise ServiceError(
                f"Cannot use the checkpoint in the topic {self._topics.state}: {error}. To start "
                "again from the scores topic, give kafka.topics.state a new name."
            ) from error
        if checkpoint is None:
            ledger.note_gap()
            if has_run_before(self._cluster, settings.kafka):
                ledger.note_loss(Loss(self._topics.state, "checkpoint", str(now())))
            else:
                log.info("This is the first watcher of %s, so it reads all of its scores.", settings.name)
        return ledger

    def _finish(self, ledger: Ledger) -> None:
        if self.preview_at_stop:
            ledger.flush()
            ledger.close_windows()
            ledger.preview_windows()
            self._labels.catch_up()
            self._publish(ledger, at_stop=True)
            self._look_at_accuracy(ledger)
        self._publish(ledger, at_stop=True)
        deadline = time.monotonic() + _DELIVERY_SECONDS
        while ledger.state.outbox and time.monotonic() < deadline:
            time.sleep(0.05)
            self._outbox.sync(ledger.state.outbox)
        self._save(ledger, self._heartbeat.due(ledger, None, at_stop=True), at_stop=True)

    def _look_at_accuracy(self, ledger: Ledger) -> None:
        if self._labels.look(ledger) and self._settings.delivery != "exactly_once":
            self._save(ledger)  # first: another watcher would find the fall with other labels, and page again

    def _observe(self, ledger: Ledger, record: Record) -> None:
        try:
            parsed = parse_scorer_record(record.value or b"")
        except NewerSchema:
            raise ServiceError(
                f"The topic {record.topic} holds a newer scorer's records. Upgrade the watcher."
            ) from None
        if ledger.reread(parsed, record.offset, record.topic_id):
            return
        if parsed is None:
            if (label := parse_label_record(record.value or b"")) is None:
                self._skip(record)
            elif label["monitor"] == self._settings.name:
                ledger.state.accuracy.last_decision = now()
        elif parsed["monitor"] == self._settings.name:
            ledger.observe(parsed, record.offset)
            if parsed["type"] == "scores" or parsed["type"] == "progress":
                self._heartbeat.hear(parsed)
            self._must_save |= parsed["type"] == "command"  # its sender waits for the checkpoint
            if parsed["type"] == "scores":
                self.idleness.working()
        ledger.state.offset, self._unsaved = record.offset + 1, record

    def _skip(self, record: Record) -> None:
        self._metrics.unreadable.inc()
        if not self._warned:
            self._warned = True
            log.warning(
                "Skipping records of %s that no scorer wrote, from offset %d.", record.topic, record.offset
            )

    def _publish(self, ledger: Ledger, at_stop: bool = False) -> None:
        state = ledger.state
        losses = self._losses.take_due(state.losses, at_stop)
        notices, state.notices = self._labels.with_accuracy(state.notices, at_stop)
        if notices or losses:
            state.last_losses |= {loss["cause"]: now() for loss in losses}
            alerts = [notice for notice in notices if notice["type"] != "window"]
            for alert in alerts:
                alert["link"] = console_link(alert, self._settings.review)
            outputs = list(map(self._output, [*losses, *notices]))
            for alert in alerts:  # receivers get nothing before `sync`
                self._metrics.dropped.inc(len(self._outbox.add(state.outbox, alert)))
            if self._settings.delivery == "exactly_once":
                self._save(ledger, outputs)  # or a replay from the last checkpoint would repeat them
            else:
                self._transport.settle([], outputs)
            for alert in alerts:
                self._metrics.count(alert)
                log_alert(alert)
            self._losses.tell(losses)
            self._losses.metrics.show(state.last_losses)
            self._must_save |= bool(alerts or losses)
        self._must_save |= self._outbox.sync(state.outbox)
        self._metrics.show_outbox(self._outbox.waiting())
        self._metrics.show_alerts(ledger)
        self._metrics.window = state.newest_window
        self._metrics.stalled.set(ledger.stalled_partitions)

    def _output(self, notice: Notice | LossRecord) -> Output:
        topic = self._topics.windows if notice["type"] == "window" else self._topics.alerts
        return Output(topic, notice["id"], orjson.dumps(notice))

    def _save(self, ledger: Ledger, outputs: Sequence[Output] = (), at_stop: bool = False) -> None:
        # The group's offset only shows lag to other tools. A watcher starts from the checkpoint's.
        read = [] if self._unsaved is None else [self._unsaved]
        checkpoint = ledger.checkpoint(self._settings.kafka.max_record_bytes, whole=at_stop)
        self._transport.settle(
            read, [*outputs, Output(self._topics.state, self._settings.name, checkpoint, 0)]
        )
        self._checkpoint, self._unsaved, self._must_save = checkpoint, None, False
        self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS
