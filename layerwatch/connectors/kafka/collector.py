"""Gathers what a client gives into a batch, and accounts for each offset on the way."""

import logging
import time
from collections.abc import Callable
from threading import Event

from layerwatch.connectors.kafka.client import FetchPosition, GroupConsumer
from layerwatch.connectors.kafka.interface import PollLimits, Record
from layerwatch.connectors.kafka.places import Places
from layerwatch.connectors.kafka.topic_identity import TopicIdentity

log = logging.getLogger(__name__)

IDLE_POLL_SECONDS = 0.2  # a longer poll would delay a stop
_BUFFERED_SECONDS = 0.002  # a record that comes this soon was already in the client's buffer


class Collector:
    """`on_fetch` is told of each partition that gives something."""

    def __init__(
        self,
        identity: TopicIdentity,
        places: Places,
        stop: Event,
        on_fetch: Callable[[int], None],
        commits_markers: bool,
    ) -> None:
        self._topic, self._identity, self._places = identity.topic, identity, places
        self._stop, self._on_fetch, self._commits_markers = stop, on_fetch, commits_markers
        self._last_taken = time.monotonic()
        self.batch: list[Record] = []  # a rebalance may change it during any call to the client
        self.expired = 0  # offsets that retention deleted before they were read

    def collect(self, consumer: GroupConsumer, limits: PollLimits, may_wait: bool) -> None:
        batch = self.batch = []
        room, started = limits.max_bytes, time.monotonic()
        deadline = started + IDLE_POLL_SECONDS if may_wait else started
        while len(batch) < limits.max_messages and room > 0:
            left = deadline - time.monotonic()
            if (item := consumer.poll(min(max(left, 0), IDLE_POLL_SECONDS))) is None:
                if left <= IDLE_POLL_SECONDS or self._stop.is_set():
                    break
            elif (record := self._accept(item, consumer)) is not None:
                if may_wait and not batch:
                    now = time.monotonic()  # a buffered record may have waited since the last batch
                    arrived = self._last_taken if now - started < _BUFFERED_SECONDS else now
                    deadline = arrived + limits.max_wait
                batch.append(record)
                room -= record.size
                # Those that follow it without a gap need none of its checks.
                run = consumer.following(record, limits.max_messages - len(batch), room)
                if run and record.partition in self._places.positions:  # or its topic has just been recreated
                    for each in run:
                        each.topic_id = record.topic_id
                        room -= each.size
                    batch += run
                    self._places.positions[record.partition] += len(run)

    def take(self) -> list[Record]:
        batch, self.batch, self._last_taken = self.batch, [], time.monotonic()
        return batch

    def put_back(self) -> None:
        """The batch is to be read again."""
        self._places.rewind({record.partition: record.offset for record in reversed(self.batch)})
        self.batch.clear()

    def drop_revoked(self) -> None:
        self.batch[:] = [record for record in self.batch if record.partition in self._places.positions]

    def _accept(self, item: Record | FetchPosition, consumer: GroupConsumer) -> Record | None:
        """Advances the partition's position. Returns the record, if it belongs in the batch."""
        places, partition, offset = self._places, item.partition, item.offset
        if (expected := places.positions.get(partition)) is None:
            return None
        if partition >= places.partitions:  # it is new, and the client's position may be a deleted topic's
            places.rewind({partition: expected})
            return None
        self._on_fetch(partition)
        # Above the log's start, a gap is only compaction or a transaction's marker.
        if offset > expected and (low := min(consumer.watermarks(partition).low, offset)) > expected:
            self.expired += low - expected
            log.error("Retention deleted %d unread offsets of %s/%d.", low - expected, self._topic, partition)
            places.add_gap(partition, expected, low)
            places.skip_gaps()
            expected = low
        if isinstance(item, FetchPosition):
            if offset > expected and self._commits_markers:
                places.add_gap(partition, expected, offset)
            places.positions[partition] = offset
            return None
        places.positions[partition] = offset + 1
        item.topic_id = self._identity.id
        return None if places.skip_if_settled(item) else item
