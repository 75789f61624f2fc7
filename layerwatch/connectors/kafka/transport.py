"""The Transport, on either Kafka client."""

import logging
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from threading import Event

from layerwatch.connectors.kafka.client import KafkaFailure, Member, Reached, Reader, Starts, Trouble
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.delivery import Delivery
from layerwatch.connectors.kafka.interface import (
    ConsumerLag,
    OffsetStore,
    Output,
    PollLimits,
    Record,
    TransactionAborted,
)
from layerwatch.errors import Routine, ServiceError

log = logging.getLogger(__name__)

_IDLE_POLL_SECONDS = 0.2  # a longer poll would delay a stop
_AT_ONCE = 0.002  # seconds


def transactional_id(group: str) -> str:
    """New for each process. The group's generation fences one that has been replaced (KIP-447)."""
    return f"{group}.{uuid.uuid4().hex}"


class KafkaTransport:
    """`report` is told what keeps the transport from working, or None when nothing does.

    With a `transactional_id`, each `settle` is one transaction.
    """

    def __init__(
        self,
        cluster: Cluster,
        stop: Event,
        report: Callable[[str | None], None],
        transactional_id: str | None = None,
    ) -> None:
        self._cluster = cluster
        self._stop = stop
        self._report = report
        self._delivery = Delivery(cluster, stop, self._on_delay, transactional_id)
        self._transacts = transactional_id is not None
        self._member: Member
        self._topic = self._group = ""
        self._offset_store: OffsetStore | None = None
        self._from_latest = False
        self._joined = False
        self._outage: str | None = None
        self._delay: str | None = None
        self._partitions = 0
        self._expired = 0
        self._batch: list[Record] = []
        self._polled = time.monotonic()
        self._next: dict[int, int | None] = {}  # of each owned partition: the offset after the last read
        self._owed: dict[int, int] = {}  # offsets to commit that no record of a batch stands for
        self._settled: dict[int, int | None] = {}  # the offset before which all is settled
        self._markers: dict[int, tuple[int, int]] = {}  # the last span that was passed and held no record
        self._uncommitted: dict[int, set[int]] = {}  # hashes of the last records whose commit failed
        self._undone: set[int] = set()  # owned, but to be read again from where the last transaction ended
        self._most: int | None = None  # records in a batch, while it recovers from a failed transaction

    def subscribe(
        self, topic: str, group: str, *, from_latest: bool = False, offset_store: OffsetStore | None = None
    ) -> None:
        """`from_latest` applies to a group that has no offset in the topic yet."""
        self._member = self._cluster.member(topic, group, self)
        self._topic, self._group, self._from_latest, self._offset_store = (
            topic,
            group,
            from_latest,
            offset_store,
        )
        self._report_state()

    def poll(self, batching: PollLimits) -> list[Record]:
        if self._most is not None and self._most < batching.max_messages:
            batching = replace(batching, max_messages=self._most)
        try:
            if self._undone:
                self._rewind()
                return []
            batch = self._collect(batching)
        except KafkaFailure as failure:
            raise ServiceError(f"Cannot read the topic {self._topic}: {failure}.") from failure
        if self._joined and not self._outage:
            self._owe_markers()
            self._commit([])  # now, since the batch may outlast our membership
        return batch

    def settle(self, records: Sequence[Record], outputs: Sequence[Output]) -> None:
        if self._transacts:
            self._transact(records, outputs)
        else:
            self._delivery.confirm(outputs)
            self._commit(records)
        self._settled |= _ends(records)

    def consumer_lag(self, fresh: bool = False) -> ConsumerLag | None:
        if not self._joined or self._outage or self._undone:
            return None
        lags: dict[int, int | None] = {}
        for partition, offset in self._next.items():
            high = self._member.high(partition, fresh)
            lags[partition] = None if offset is None or high < 0 else max(0, high - offset)
        return ConsumerLag(self._partitions, lags, self._expired)

    def close(self) -> None:
        """Leave the group at once, so that another replica need not wait for a timeout."""
        self._report = lambda problem: None
        if self._topic:
            self._member.close()
        self._delivery.close()

    def gain(self, partitions: list[int]) -> Starts:
        while (starts := self._find_starts(partitions)) is None:
            if self._stop.wait(1):
                raise ServiceError(f"Stopped before it found where to start in {self._topic}.")
        self._next |= starts
        self._settled |= starts
        self._joined, self._delay = True, None  # one that is given no partition would never clear it
        self._report_state()
        log.info("Reading %s, partitions %s.", self._topic, sorted({*self._next, *self._undone}))
        return starts

    def lose(self, partitions: list[int]) -> None:
        # Nothing is committed here, so a revoked partition and a lost one need the same care.
        for partition in partitions:
            self._next.pop(partition, None)
            self._owed.pop(partition, None)
            self._markers.pop(partition, None)
            self._undone.discard(partition)
            if self._offset_store is not None:
                self._offset_store.on_revoke(partition)
        self._batch[:] = [record for record in self._batch if record.partition in self._next]
        self._joined = False
        self._report_state()

    def trouble(self, what: Trouble | None) -> None:
        self._outage = {
            "no_login": f"Kafka at {self._cluster.servers} refuses the login or the certificate",
            "no_broker": f"Kafka at {self._cluster.servers} does not answer",
            "no_topic": f"the topic {self._topic} does not exist",
            None: None,
        }[what]
        self._report_state()

    def _collect(self, batching: PollLimits) -> list[Record]:
        batch = self._batch = []
        size, deadline = 0, (started := time.monotonic()) + _IDLE_POLL_SECONDS
        while len(batch) < batching.max_messages and size < batching.max_bytes:
            left = deadline - time.monotonic()
            item = self._member.poll(min(max(left, 0), _IDLE_POLL_SECONDS))
            if item is None:
                if left <= _IDLE_POLL_SECONDS or self._stop.is_set():
                    break
            elif (record := self._accept(item)) is not None:
                if not batch:
                    # A message that was there at once has been waiting since the last poll, at the most.
                    now = time.monotonic()
                    deadline = (self._polled if now - started < _AT_ONCE else now) + batching.max_wait
                batch.append(record)
                size += len(record.value or b"")
        self._batch, self._polled = [], time.monotonic()
        return batch

    def _accept(self, item: Record | Reached) -> Record | None:
        partition, offset = item.partition, item.offset
        if partition not in self._next:
            return None
        expected = self._next[partition]
        if expected is not None and offset > expected:
            self._note_gap(partition, expected, offset)
        if isinstance(item, Reached):
            if expected is not None and offset > expected and self._offset_store is None:
                first, end = self._markers.get(partition, (expected, expected))
                self._markers[partition] = first if end == expected else expected, offset
            self._next[partition] = offset
            return None
        self._next[partition] = offset + 1
        if partition in self._uncommitted:
            if hash(item) in self._uncommitted[partition]:
                # Its outputs are confirmed. Scoring it again could outlast the poll interval again, for ever.
                self._owed[partition] = offset + 1
                return None
            del self._uncommitted[partition]  # a later skip would commit past this record
        return item

    def _note_gap(self, partition: int, expected: int, offset: int) -> None:
        # Above the log's start, a gap is only compaction or a transaction's marker.
        if (gap := min(self._member.low(partition), offset) - expected) > 0:
            self._expired += gap
            if not any(record.partition == partition for record in self._batch):
                self._owed[partition] = expected + gap
            log.error("Retention deleted %d unread offsets of %s/%d.", gap, self._topic, partition)

    def _owe_markers(self) -> None:
        """Left uncommitted, a transaction's marker would show as lag, and as lost once retention takes it."""
        for partition, (first, end) in list(self._markers.items()):
            if self._settled.get(partition) == first:
                self._owed[partition] = self._settled[partition] = end
                del self._markers[partition]

    def _commit(self, records: Sequence[Record]) -> None:
        offsets, self._owed = self._owed | _ends(records), {}
        if not offsets:
            return
        try:
            self._member.commit(offsets)
        except KafkaFailure as failure:
            if failure.kind == "denied":
                raise ServiceError(f"Cannot commit offsets of {self._topic}: {failure}.") from failure
            log.warning("Could not commit offsets of %s: %s.", self._topic, failure)
            if failure.kind != "no_topic":  # a new topic of that name starts again from 0
                self._owed = offsets
            if self._offset_store is None:
                for partition in {record.partition for record in records}:
                    self._uncommitted[partition] = {hash(r) for r in records if r.partition == partition}

    def _transact(self, records: Sequence[Record], outputs: Sequence[Output]) -> None:
        offsets = self._owed | _ends(records)
        if self._offset_store is not None:  # only a transaction with offsets is fenced, and its state must be
            offsets = {partition: at for partition, at in self._next.items() if at is not None} | offsets
        try:
            self._delivery.transact(
                outputs, self._topic, offsets, self._member.membership if offsets else None
            )
        except TransactionAborted:
            if records or self._offset_store is not None:
                self._forget_positions()
            if records:  # or a batch that outlasts the poll interval would be replayed for ever
                self._most = max(1, len(records) // 2)
            raise
        self._owed = {}
        if records and self._most is not None:
            self._most = min(2 * self._most, 2**20)

    def _rewind(self) -> None:
        # First it hears of the rebalance that most often is the cause. Nothing that this brings is kept.
        self._member.poll(_IDLE_POLL_SECONDS)
        self._forget_positions()
        if not self._undone or self._outage or (starts := self._find_starts(sorted(self._undone))) is None:
            return
        self._next, self._settled, self._markers, self._undone = dict(starts), dict(starts), {}, set()
        try:
            self._member.seek(starts)
        except KafkaFailure as failure:
            log.warning("Could not go back in %s: %s.", self._topic, failure)
            self._forget_positions()
        self._report_state()

    def _forget_positions(self) -> None:
        for partition in self._next:
            self._undone.add(partition)
            if self._offset_store is not None:
                self._offset_store.on_revoke(partition)
        self._next = {}

    def _find_starts(self, partitions: list[int]) -> Starts | None:
        """None if Kafka cannot tell just now."""
        try:
            with self._cluster.translating(), closing(self._cluster.reader(self._topic, self._group)) as ask:
                self._partitions = ask.partitions()
                if self._offset_store is not None:
                    return {partition: self._offset_store.on_assign(partition) for partition in partitions}
                return self._committed(ask, partitions) if partitions else {}
        except KafkaFailure as failure:
            problem = f"cannot find where to start in {self._topic}: {failure}"
            if failure.kind == "denied":
                raise ServiceError(f"Stopped, because it {problem}.") from failure
            self._report(problem)
            return None

    def _committed(self, reader: Reader, partitions: list[int]) -> Starts:
        offsets = reader.committed(partitions)
        if self._from_latest and not offsets:
            everywhere = {*range(self._partitions), *partitions}
            # Another replica may have committed since the first look-up.
            if not (offsets := self._owed or reader.committed(everywhere)):
                # Committed at once and for the whole group, so that neither a restart nor a partition
                # added later skips anything.
                offsets = self._owed = {each: reader.watermarks(each)[1] for each in everywhere}
        return {partition: offsets.get(partition) for partition in partitions}

    def _on_delay(self, delay: str | None) -> None:
        if delay or self._delay:
            self._delay = delay
            self._report_state()

    def _report_state(self) -> None:
        joining = None if self._joined else Routine(f"joining the consumer group {self._group}")
        self._report(self._delay or self._outage or joining)


def _ends(records: Sequence[Record]) -> dict[int, int]:
    return {record.partition: record.offset + 1 for record in records}
