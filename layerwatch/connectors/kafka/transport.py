"""The Transport, on either Kafka client."""

import logging
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from threading import Event

from layerwatch.connectors.kafka import client
from layerwatch.connectors.kafka.abreast import AbreastConsumer, RecordTime
from layerwatch.connectors.kafka.client import Commit, KafkaFailure, StartOffsets, StatusCallback
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.collector import IDLE_POLL_SECONDS, Collector
from layerwatch.connectors.kafka.delivery import Delivery
from layerwatch.connectors.kafka.interface import (
    ConsumerLag,
    OffsetStore,
    Output,
    PollLimits,
    Record,
    Rewound,
    TransactionAborted,
)
from layerwatch.connectors.kafka.places import Places
from layerwatch.connectors.kafka.stalls import StallWatch
from layerwatch.connectors.kafka.starts import group_starts, stored_starts
from layerwatch.connectors.kafka.topic_identity import TopicIdentity, TopicState
from layerwatch.errors import Routine, ServiceError

log = logging.getLogger(__name__)

_CHECK_SECONDS = 1.0  # between checks for a recreated topic, while no record comes


def transactional_id(group: str) -> str:
    """New for each process. The group's generation fences one that has been replaced (KIP-447)."""
    return f"{group}.{uuid.uuid4().hex}"


class KafkaTransport:
    """One member of a consumer group, with a producer. A `transactional_id` makes `settle` a transaction."""

    def __init__(
        self, cluster: Cluster, stop: Event, report: StatusCallback, transactional_id: str | None = None
    ) -> None:
        self._cluster, self._stop, self._report = cluster, stop, report
        self._delivery = Delivery(cluster, stop, self._on_delay, transactional_id)
        self._is_transactional = transactional_id is not None
        self._topic = self._group = ""
        self._offset_store: OffsetStore | None = None
        self._stall_watch: StallWatch | None = None
        self._joined = False
        self._outage: str | None = None  # what keeps the consumer from reading
        self._doubt: str | None = None  # what keeps it from telling which topic it has read
        self._delay: str | None = None  # what keeps the producer from delivering
        self._places = Places()
        self._batch_limit: int | None = None  # lowered by a failed transaction, and raised by later ones
        self._is_ahead = False  # at the last poll, an earlier batch was still to be settled
        self._is_stale = False  # a partition has just been revoked, or the topic recreated
        self._last_check = time.monotonic()
        self._just_assigned: set[int] = set()  # partitions from which nothing has been fetched since
        self._log_starts: dict[int, int] = {}  # as in `ConsumerLag`

    def subscribe(
        self,
        topic: str,
        group: str,
        *,
        from_latest: bool = False,
        offset_store: OffsetStore | None = None,
        abreast_by: RecordTime | None = None,
    ) -> None:
        """`from_latest` applies to a group that has no offset in the topic yet, and not to a recreated topic.

        With `abreast_by`, the partitions of a backlog are read side by side, in order of that time.
        """
        join = partial(self._cluster.group_consumer, topic, group)
        self._join: Callable[[], client.GroupConsumer] = (
            partial(join, self) if abreast_by is None else partial(AbreastConsumer, join, self, abreast_by)
        )
        self._consumer: client.GroupConsumer = self._join()
        self._topic, self._group = topic, group
        self._identity = TopicIdentity(self._cluster, topic, group)
        self._collector = Collector(
            self._identity, self._places, self._stop, self._on_fetch, commits_markers=offset_store is None
        )
        self._from_latest, self._offset_store = from_latest, offset_store
        self._report_state()

    def poll(self, batching: PollLimits, ahead: bool = False) -> list[Record]:
        self._is_ahead = ahead
        if self._batch_limit is not None and self._batch_limit < batching.max_messages:
            batching = replace(batching, max_messages=self._batch_limit)
        try:
            if self._places.to_rewind:
                self._rewind()
                self._refuse_stale()
                return []
            self._collector.collect(self._consumer, batching, may_wait=not ahead)
            self._confirm_topic()
            if len(self._collector.batch) < batching.max_messages:  # or a partition may only await its turn
                self._rejoin_if_stalled()
        except KafkaFailure as failure:
            raise ServiceError(f"Cannot read the topic {self._topic}: {failure}.") from failure
        batch = self._collector.take()
        self._refuse_stale()
        if self._joined and not self._outage and not self._doubt:
            self._places.skip_gaps()
            self._commit([])  # now, since the group may drop this member while it scores the batch
        return batch

    def settle(self, records: Sequence[Record], outputs: Sequence[Output]) -> None:
        self._refuse_stale()
        if self._is_transactional:
            self._transact(records, outputs)
        else:
            self._delivery.confirm(outputs)
            self._commit(records)

    def consumer_lag(self, fresh: bool = False) -> ConsumerLag | None:
        if not self._joined or self._outage or self._doubt or self._places.to_rewind:
            return None
        lags: dict[int, int | None] = {}
        for partition, offset in self._places.positions.items():
            if partition < self._places.partitions:
                high = self._consumer.watermarks(partition, fresh).high
                if partition in self._just_assigned and 0 <= high <= offset:
                    # librdkafka keeps the end from when this member last had the partition.
                    high = self._consumer.watermarks(partition, fresh=True).high
                    if 0 <= high <= offset:
                        self._just_assigned.remove(partition)
                lags[partition] = None if high < 0 else max(0, high - offset)
        expired = self._collector.expired
        return ConsumerLag(self._places.partitions, lags, expired, self._identity.id, self._log_starts)

    def close(self) -> None:
        """Leave the group at once, so that another replica need not wait for a timeout."""
        self._report = lambda problem: None
        if self._topic:
            self._consumer.close()
            self._identity.close()
        self._delivery.close()

    def on_partitions_assigned(self, partitions: list[int]) -> StartOffsets:
        while (starts := self._find_starts(partitions)) is None:
            if self._stop.wait(1):
                raise ServiceError(f"Stopped before it found where to start in {self._topic}.")
        self._places.positions |= starts
        self._places.settled |= starts
        self._just_assigned |= {*starts}
        self._joined = True
        self._delay = None  # a member without partitions sends nothing, so nothing else would clear it
        self._report_state()
        log.info("Reading %s, partitions %s.", self._topic, self._places.assigned)
        return starts

    def on_partitions_revoked(self, partitions: list[int]) -> None:
        # Nothing is committed here, so a revoked partition and a lost one need the same care.
        self._is_stale |= bool(partitions)
        self._places.revoke(partitions)
        self._collector.drop_revoked()
        if self._offset_store is not None:
            for partition in partitions:
                self._offset_store.on_revoke(partition)
        self._joined = False
        self._report_state()

    def on_outage(self, outage: client.Outage | None) -> None:
        self._outage = {
            "no_login": f"Kafka at {self._cluster.servers} refuses the login or the certificate",
            "no_broker": f"Kafka at {self._cluster.servers} does not answer",
            "no_topic": f"the topic {self._topic} does not exist",
            None: None,
        }[outage]
        self._report_state()

    def _on_fetch(self, partition: int) -> None:
        self._just_assigned.discard(partition)
        if self._stall_watch is not None:
            self._stall_watch.fetched.add(partition)

    def _refuse_stale(self) -> None:
        """Only an earlier batch can be stale. The one being collected follows each change by itself."""
        is_stale, self._is_stale = self._is_stale, False
        if is_stale and self._is_ahead:
            self._forget_positions()
            raise Rewound

    def _rejoin_if_stalled(self) -> None:
        if self._stall_watch is not None and self._stall_watch.is_stalled(self._places.positions):
            log.warning(
                "The client reads nothing from the recreated topic %s. Making a new one.", self._topic
            )
            self._stall_watch = None
            self._consumer.close()
            self.on_partitions_revoked(self._places.assigned)
            self._consumer = self._join()

    def _confirm_topic(self) -> None:
        """Empties the batch, unless the topic is still the one whose id its records carry."""
        is_due = self._joined and not self._outage and time.monotonic() > self._last_check + _CHECK_SECONDS
        if not self._collector.batch and not is_due:
            return
        try:
            self._check_topic()
        except KafkaFailure as failure:
            if failure.kind in ("denied", "fatal"):
                raise
            self._set_doubt(f"cannot tell whether the topic {self._topic} has been recreated: {failure}")
            self._collector.put_back()

    def _check_topic(self) -> TopicState:
        """Forgets all about a topic that has been recreated. Raises KafkaFailure."""
        try:
            state = self._identity.check()
        finally:
            self._last_check = time.monotonic()
        self._set_doubt(None)
        if state == "recreated":
            log.warning(
                "The topic %s has been recreated. What was unread in the old one is lost.", self._topic
            )
            # Another replica may have settled some of the new topic, which the group's offsets show.
            self._places.forget_topic(start=None if self._offset_store is None else 0)
            self._from_latest, self._log_starts = False, {}
            self._stall_watch = StallWatch(
                partial(self._cluster.standalone_consumer, self._topic, self._group)
            )
            self._collector.batch.clear()
            self._is_stale = True
        return state

    def _commit(self, records: Sequence[Record]) -> None:
        if not records and not self._places.to_commit:
            return
        # Without an id in them, old offsets would pass for those of a recreated topic.
        offsets = self._offsets_to_commit(records, must_check=self._identity.id is None)
        self._places.to_commit = {}
        if not offsets:
            return
        try:
            self._consumer.commit(self._as_commits(offsets))
        except KafkaFailure as failure:
            if failure.kind == "denied":
                raise ServiceError(f"Cannot commit offsets of {self._topic}: {failure}.") from failure
            log.warning("Could not commit offsets of %s: %s.", self._topic, failure)
            if failure.kind != "no_topic":  # a new topic of that name starts again from 0
                self._places.to_commit = offsets
            if self._offset_store is None:
                self._places.commit_failed(records)
        else:
            self._on_committed(offsets)

    def _transact(self, records: Sequence[Record], outputs: Sequence[Output]) -> None:
        offsets = {}
        if self._topic and (records or self._places.to_commit or self._offset_store is not None):
            # An offset of a deleted partition would abort it, and its records could not be read again.
            offsets = self._offsets_to_commit(records, must_check=True)
        group_metadata = self._consumer.group_metadata if offsets else None
        try:
            self._delivery.transact(outputs, self._topic, self._as_commits(offsets), group_metadata)
        except TransactionAborted:
            self._forget_positions()
            if records:  # or a batch that outlasts the poll interval would be replayed for ever
                self._batch_limit = max(1, len(records) // 2)
            raise
        self._places.to_commit = {}
        if offsets:
            self._on_committed(offsets)
        if records and self._batch_limit is not None:
            self._batch_limit = min(2 * self._batch_limit, 2**20)

    def _offsets_to_commit(self, records: Sequence[Record], must_check: bool) -> dict[int, int]:
        """Leaves out those of a topic that is gone."""
        if must_check:
            with suppress(KafkaFailure):  # the commit will meet the same trouble
                if self._check_topic() != "same":
                    return {}
        read = {r.partition: r.offset + 1 for r in records if r.topic_id in (None, self._identity.id)}
        self._places.settled |= read
        offsets = self._places.to_commit | read
        if self._is_transactional and self._offset_store is not None:
            # A replaced member must not write its state, and Kafka only fences transactions with offsets.
            offsets = {p: at for p, at in self._places.known.items() if p < self._places.partitions} | offsets
        return offsets

    def _as_commits(self, offsets: Mapping[int, int]) -> dict[int, Commit]:
        return {partition: Commit.of(offset, self._identity.id) for partition, offset in offsets.items()}

    def _on_committed(self, offsets: Mapping[int, int]) -> None:
        self._identity.committed.update(offsets)
        self._from_latest = False

    def _rewind(self) -> None:
        places = self._places
        # A rebalance is the usual cause, so poll once to learn of it. Any record is read again.
        if (item := self._consumer.poll(IDLE_POLL_SECONDS)) and item.partition in places.positions:
            places.rewind({item.partition: places.positions[item.partition]})
        if not places.to_rewind or self._outage:
            return
        if (found := self._find_starts([p for p, at in places.to_rewind.items() if at is None])) is None:
            return
        places.settled |= found
        for partition, offset in (places.to_rewind | found).items():
            if offset is None:  # the topic was recreated just now
                continue
            places.rewind({partition: offset})
            try:
                self._consumer.seek({partition: offset})
            except KafkaFailure as failure:
                if partition < places.partitions:  # or else the collector tries again, once it exists
                    log.warning("Could not go back in %s: %s.", self._topic, failure)
                    continue
            places.start_at(partition, offset)
        self._report_state()

    def _forget_positions(self) -> None:
        known = self._places.known
        self._places.rewind(dict.fromkeys(known))
        if self._offset_store is not None:
            for partition in known:
                self._offset_store.on_revoke(partition)
        self._is_stale = False

    def _find_starts(self, partitions: list[int]) -> dict[int, int] | None:
        """None if Kafka cannot tell just now."""
        try:
            if self._check_topic() == "deleted" and partitions:
                raise KafkaFailure("the topic does not exist", "no_topic")
            with closing(self._cluster.standalone_consumer(self._topic, self._group)) as consumer:
                count, topic_id = consumer.partitions(), self._identity.id
                self._places.partitions, uncommitted = count, self._places.to_commit
                if self._offset_store is not None:
                    return stored_starts(consumer, partitions, count, topic_id, self._offset_store)
                starts = group_starts(consumer, partitions, count, topic_id, self._from_latest, uncommitted)
        except KafkaFailure as failure:
            problem = f"cannot find where to start in {self._topic}: {failure}"
            if failure.kind == "denied":
                raise ServiceError(f"Stopped, because it {problem}.") from failure
            self._report(problem)
            return None
        if not self._from_latest:
            self._log_starts = self._log_starts | {p: offset for p, offset in starts.new.items() if offset}
        if starts.committed:
            self._on_committed(starts.committed)
        self._places.to_commit = starts.new | uncommitted
        found = self._places.furthest(starts.new | starts.committed)
        return {partition: found.get(partition, 0) for partition in partitions}

    def _set_doubt(self, doubt: str | None) -> None:
        if doubt or self._doubt:
            self._doubt = doubt
            self._report_state()

    def _on_delay(self, delay: str | None) -> None:
        if delay or self._delay:
            self._delay = delay
            self._report_state()

    def _report_state(self) -> None:
        joining = None if self._joined else Routine(f"joining the consumer group {self._group}")
        self._report(self._delay or self._outage or self._doubt or joining)
