"""The consumers on kafka-python."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, TopicPartition, errors
from kafka.structs import MemberState

from layerwatch.connectors.kafka import client
from layerwatch.connectors.kafka.client import (
    REQUEST_SECONDS,
    Commit,
    FetchPosition,
    KafkaFailure,
    Watermarks,
)
from layerwatch.connectors.kafka.interface import Record
from layerwatch.connectors.kafka.kafka_python.errors import to_failure, translate_errors
from layerwatch.connectors.kafka.kafka_python.offsets import as_commit, as_stored
from layerwatch.connectors.kafka.kafka_python.repairs import (
    JoinTracker,
    discard_fetched,
    read_in_bounds,
    topic_metadata,
)

log = logging.getLogger(__name__)

_REQUEST_MS = 1000 * REQUEST_SECONDS
_QUIET_SECONDS = 3.0  # without a record, before it checks that Kafka and the topic are still there


class _Consumer:
    """Turns the client's batches and positions into single items. `tp` is a TopicPartition."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._consumer: Any = None
        self._items: deque[Record | FetchPosition] = deque()
        self._positions: dict[int, int] = {}  # by partition: the offset after its buffered items

    def pause(self, partition: int) -> None:
        with suppress(KeyError):  # a rebalance has just taken the partition
            self._consumer.pause(self._tp(partition))

    def resume(self, partition: int) -> None:
        with suppress(KeyError):
            self._consumer.resume(self._tp(partition))

    def _tp(self, partition: int) -> Any:
        return TopicPartition(self._topic, partition)

    def _seek(self, starts: client.StartOffsets) -> None:
        self._drop(starts)
        self._positions |= (
            starts  # first, so that one which a rebalance has just taken is reported as revoked
        )
        for partition, offset in starts.items():
            self._consumer.seek(self._tp(partition), offset)
        if starts:
            discard_fetched(self._consumer)

    def _drop(self, partitions: Collection[int]) -> None:
        self._items = deque(item for item in self._items if item.partition not in partitions)
        for partition in partitions:
            self._positions.pop(partition, None)

    def _buffer(self, fetched: Mapping[Any, list[Any]]) -> None:
        for tp, messages in fetched.items():
            if tp.partition in self._positions:
                self._items.extend(messages)
                self._positions[tp.partition] = messages[-1].offset + 1
        for partition, known in self._positions.items():
            with suppress(errors.KafkaError):
                position = self._consumer.position(self._tp(partition), timeout_ms=0)
                if position is not None and position != known:
                    self._positions[partition] = position
                    self._items.append(FetchPosition(partition, position))


class PythonStandaloneConsumer(_Consumer):
    def __init__(self, consumer: Any, topic: str, partitions: Callable[[], int]) -> None:
        super().__init__(topic)
        self._consumer, self.partitions = consumer, partitions
        read_in_bounds(consumer)

    @translate_errors()
    def topic_id(self, ask_admin: Callable[[], str | None]) -> str | None:
        """On this consumer's connection, where the admin client would make a new one and log in."""
        found = topic_metadata(self._consumer, self._topic, _REQUEST_MS)
        if found.error_code:
            raise errors.for_code(found.error_code)()
        return found.topic_id.hex if found.topic_id and found.topic_id.int else None

    @translate_errors()
    def committed(self, partitions: Iterable[int]) -> dict[int, Commit]:
        found = {p: self._consumer.committed(self._tp(p), True, _REQUEST_MS) for p in partitions}
        return {p: as_commit(at) for p, at in found.items() if at is not None}

    @translate_errors()
    def watermarks(self, partition: int) -> Watermarks:
        tp = self._tp(partition)
        return Watermarks(
            self._consumer.beginning_offsets([tp], _REQUEST_MS)[tp],
            self._consumer.end_offsets([tp], _REQUEST_MS)[tp],
        )

    @translate_errors()
    def offsets_for_time(self, partitions: Iterable[int], time: int) -> dict[int, int]:
        found = self._consumer.offsets_for_times({self._tp(p): time for p in partitions}, _REQUEST_MS)
        return {tp.partition: at.offset for tp, at in found.items() if at is not None}

    @translate_errors()
    def assign(self, starts: Mapping[int, int]) -> None:
        self._drop(set(self._positions))
        self._consumer.assign(list(map(self._tp, starts)))
        self._seek(starts)

    @translate_errors()
    def poll(self, seconds: float) -> Record | FetchPosition | None:
        deadline = time.monotonic() + seconds
        while not self._items and time.monotonic() < deadline:
            self._buffer(self._consumer.poll(timeout_ms=20))  # a marker does not end a poll early
        return self._items.popleft() if self._items else None

    @translate_errors()
    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)


class _Revocations(ConsumerRebalanceListener):  # type: ignore[misc]
    """Called in the client's own thread, which must not block, so it only collects the partitions."""

    def __init__(self) -> None:
        self._partitions: deque[int] = deque()

    def take(self) -> set[int]:
        return {self._partitions.popleft() for _ in range(len(self._partitions))}

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._partitions.extend([each.partition for each in revoked])

    on_partitions_lost = on_partitions_revoked

    def on_partitions_assigned(self, assigned: object) -> None:
        """Unused, since the client does not call it after a rebalance that adds nothing."""


class PythonGroupConsumer(_Consumer):
    def __init__(
        self,
        connect: Callable[[], Any],
        topic: str,
        listener: client.RebalanceListener,
        topic_names: Callable[[], Collection[str]],
    ) -> None:
        super().__init__(topic)
        self._connect, self._listener, self._topic_names = connect, listener, topic_names
        self._revocations = _Revocations()
        self._lows: dict[int, int] = {}
        self._last_contact = time.monotonic()
        self._in_outage = False
        self.group_metadata: Any = None

    def poll(self, seconds: float) -> Record | FetchPosition | None:
        if not self._items:
            self._fetch(seconds)
        return self._items.popleft() if self._items else None

    def following(self, last: Record, count: int, room: int) -> list[Record]:
        return client.take_following(self._items, last, count, room)

    @translate_errors()
    def seek(self, starts: client.StartOffsets) -> None:
        try:
            self._seek(starts)
        except (KeyError, ValueError):  # a join has just ended, and the next poll reports the revocation
            raise KafkaFailure("a partition has gone to another member") from None

    @translate_errors()
    def commit(self, offsets: Mapping[int, Commit]) -> None:
        ends = {self._tp(partition): as_stored(at) for partition, at in offsets.items()}
        try:
            self._consumer.commit(ends, timeout_ms=1000)
        except errors.KafkaTimeoutError:  # it retries an unknown topic until then
            if self._topic not in self._topic_names():
                raise KafkaFailure("the topic does not exist", "no_topic") from None
            self._consumer.commit(ends, timeout_ms=_REQUEST_MS / 2)

    def watermarks(self, partition: int, fresh: bool = False) -> Watermarks:
        tp, high = self._tp(partition), None
        with suppress(errors.KafkaError, KeyError):  # a rebalance has just taken the partition
            high = self._consumer.end_offsets([tp], 2000)[tp] if fresh else self._consumer.highwater(tp)
        return Watermarks(self._lows.get(partition, -1), -1 if high is None else high)

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close(autocommit=False, timeout_ms=2000)

    def _fetch(self, seconds: float) -> None:
        fetched: Mapping[Any, list[Any]] = {}
        try:
            if self._consumer is None:
                self._consumer = self._connect()
                read_in_bounds(self._consumer)
                self._joins = JoinTracker(self._consumer)
                self._consumer.subscribe([self._topic], listener=self._revocations)
            fetched = self._consumer.poll(timeout_ms=max(1, 1000 * seconds))
        except errors.NoOffsetForPartitionError:
            pass  # a partition was just assigned, and `_follow_group` gives it its start
        except errors.OffsetOutOfRangeError as error:
            self._reset_to_start(list(error.args[0]))
        except (errors.KafkaError, KafkaFailure) as error:
            if (problem := to_failure(error)).kind in ("denied", "fatal"):
                raise problem from error
            log.warning("Reading %s: %s.", self._topic, problem)
            time.sleep(seconds)
        if self._consumer is not None:
            self._follow_group(fetched)
        if fetched and not self._in_outage:
            self._last_contact = time.monotonic()
        elif time.monotonic() - self._last_contact > (0.5 if self._in_outage else _QUIET_SECONDS):
            self._check_for_outage()

    def _follow_group(self, fetched: Mapping[Any, list[Any]]) -> None:
        is_joining = self._joins.under_way  # asked first, since a join may end at any moment
        now, before = self._consumer.group_metadata(), self.group_metadata
        assigned = {tp.partition for tp in self._consumer.assignment()}
        is_stable = not is_joining and now.state == MemberState.STABLE and now.generation_id >= 0
        kept = assigned - self._revocations.take()
        if is_stable and before is not None and now.member_id != before.member_id:
            kept = set()  # the group dropped this member while it rejoined, and the client does not say so
        if lost := sorted(self._positions.keys() - kept):
            self._drop(lost)
            self._listener.on_partitions_revoked(lost)
        if not is_joining:
            self._buffer(fetched)
        if not assigned and self._joins.assigned_blindly:
            return  # or it would seem to have caught up
        added = sorted(assigned - self._positions.keys())
        if is_stable and (added or lost or now != before):
            self.group_metadata = now
            self._seek(self._listener.on_partitions_assigned(added))

    def _reset_to_start(self, tps: list[Any]) -> None:
        with suppress(errors.KafkaError):  # the next fetch is out of range again
            for tp, low in self._consumer.beginning_offsets(tps, _REQUEST_MS).items():
                self._lows[tp.partition] = low
                self._consumer.seek(tp, low)

    def _check_for_outage(self) -> None:
        """The client retries in silence, and has no callback for errors."""
        try:
            if not self._in_outage and self._consumer is not None:
                with suppress(errors.KafkaError):
                    self._consumer.end_offsets([self._tp(0)], 1000)
                    return
            self._in_outage = self._topic not in self._topic_names()
            self._listener.on_outage("no_topic" if self._in_outage else None)
        except KafkaFailure as error:
            self._in_outage = True
            self._listener.on_outage("no_login" if error.kind == "login" else "no_broker")
        finally:
            self._last_contact = time.monotonic()
