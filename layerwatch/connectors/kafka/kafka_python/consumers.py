"""Reader and Member on kafka-python."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition, errors
from kafka.structs import MemberState

from layerwatch.connectors.kafka.client import REQUEST_SECONDS, KafkaFailure, Keyed, Listener, Reached, Starts
from layerwatch.connectors.kafka.interface import Record
from layerwatch.connectors.kafka.kafka_python.errors import failure, translating
from layerwatch.connectors.kafka.kafka_python.repairs import Joins

log = logging.getLogger(__name__)

_REQUEST_MS = 1000 * REQUEST_SECONDS
_QUIET_SECONDS = 3.0  # after which it asks whether Kafka and the topic are still there


class _Fetching:
    """Turns the client's batches and positions into single items."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._consumer: Any = None
        self._items: deque[Keyed | Reached] = deque()
        self._positions: dict[int, int | None] = {}  # after the last of `_items`, in each partition read

    def _place(self, partition: int) -> Any:
        return TopicPartition(self._topic, partition)

    def _seek(self, starts: Starts) -> None:
        self._drop(starts)
        for partition, offset in starts.items():
            if offset is None:
                self._consumer.seek_to_beginning(self._place(partition))
            else:
                self._consumer.seek(self._place(partition), offset)
        self._positions |= starts

    def _drop(self, partitions: Collection[int]) -> None:
        self._items = deque(
            item
            for item in self._items
            if (item if isinstance(item, Reached) else item.record).partition not in partitions
        )
        for partition in partitions:
            self._positions.pop(partition, None)

    def _take(self, fetched: Mapping[Any, list[Any]]) -> None:
        for place, messages in fetched.items():
            if place.partition in self._positions:
                self._items.extend(Keyed(message.key, _record(message)) for message in messages)
                self._positions[place.partition] = messages[-1].offset + 1
        for partition, known in self._positions.items():
            with suppress(errors.KafkaError):
                position = self._consumer.position(self._place(partition), timeout_ms=0)
                if position is not None and position != known:
                    self._positions[partition] = position
                    self._items.append(Reached(partition, position))


class PythonReader(_Fetching):
    def __init__(self, consumer: Any, topic: str, partitions: Callable[[], int]) -> None:
        super().__init__(topic)
        self._consumer = consumer
        self._partitions = partitions

    def partitions(self) -> int:
        return self._partitions()

    @translating()
    def committed(self, partitions: Iterable[int]) -> dict[int, int]:
        found = {p: self._consumer.committed(self._place(p), timeout_ms=_REQUEST_MS) for p in partitions}
        return {partition: offset for partition, offset in found.items() if offset is not None}

    @translating()
    def watermarks(self, partition: int) -> tuple[int, int]:
        place = self._place(partition)
        return (
            self._consumer.beginning_offsets([place], _REQUEST_MS)[place],
            self._consumer.end_offsets([place], _REQUEST_MS)[place],
        )

    @translating()
    def offsets_at(self, partitions: Iterable[int], time: int) -> dict[int, int]:
        found = self._consumer.offsets_for_times({self._place(p): time for p in partitions}, _REQUEST_MS)
        return {place.partition: at.offset for place, at in found.items() if at is not None}

    @translating()
    def assign(self, starts: Mapping[int, int]) -> None:
        self._drop(set(self._positions))
        self._consumer.assign(list(map(self._place, starts)))
        self._seek(starts)

    def pause(self, partition: int) -> None:
        self._consumer.pause(self._place(partition))

    @translating()
    def poll(self, seconds: float) -> Keyed | Reached | None:
        deadline = time.monotonic() + seconds
        while not self._items and time.monotonic() < deadline:
            self._take(self._consumer.poll(timeout_ms=20))  # a longer poll would sit on a marker
        return self._items.popleft() if self._items else None

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)


class _Losses(ConsumerRebalanceListener):  # type: ignore[misc]
    """Called in the client's own thread, where nothing may wait, so it only takes notes."""

    def __init__(self) -> None:
        self._partitions: deque[int] = deque()

    def take(self) -> set[int]:
        return {self._partitions.popleft() for _ in range(len(self._partitions))}

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self._partitions.extend([place.partition for place in revoked])

    on_partitions_lost = on_partitions_revoked

    def on_partitions_assigned(self, assigned: object) -> None:
        """The member compares assignments, since this is not called when nothing is added."""


class PythonMember(_Fetching):
    def __init__(
        self,
        connect: Callable[[], Any],
        topic: str,
        listener: Listener,
        topic_names: Callable[[], Collection[str]],
    ) -> None:
        super().__init__(topic)
        self._connect, self._listener, self._topic_names = connect, listener, topic_names
        self._losses = _Losses()
        self._joins: Joins
        self._lows: dict[int, int] = {}
        self._heard = time.monotonic()
        self._in_trouble = False
        self.membership: Any = None

    def poll(self, seconds: float) -> Record | Reached | None:
        if not self._items:
            self._fetch(seconds)
        if not self._items:
            return None
        item = self._items.popleft()
        return item if isinstance(item, Reached) else item.record

    @translating()
    def seek(self, starts: Starts) -> None:
        try:
            self._seek(starts)
        except (KeyError, ValueError):  # a join has just ended, and the next poll tells of the loss
            raise KafkaFailure("a partition has gone to another member") from None

    @translating()
    def commit(self, offsets: Mapping[int, int]) -> None:
        ends = {self._place(partition): OffsetAndMetadata(at, "", -1) for partition, at in offsets.items()}
        try:
            self._consumer.commit(ends, timeout_ms=1000)
        except errors.KafkaTimeoutError:  # it retries an unknown topic until then
            if self._topic not in self._topic_names():
                raise KafkaFailure("the topic does not exist", "no_topic") from None
            self._consumer.commit(ends, timeout_ms=_REQUEST_MS / 2)

    def low(self, partition: int) -> int:
        return self._lows.get(partition, -1)

    def high(self, partition: int, fresh: bool) -> int:
        place = self._place(partition)
        try:
            high = (
                self._consumer.end_offsets([place], 2000)[place] if fresh else self._consumer.highwater(place)
            )
        except (errors.KafkaError, KeyError):  # a join has just taken the partition
            return -1
        return -1 if high is None else int(high)

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close(autocommit=False, timeout_ms=2000)

    def _fetch(self, seconds: float) -> None:
        fetched: Mapping[Any, list[Any]] = {}
        try:
            if self._consumer is None:
                self._consumer = self._connect()
                self._joins = Joins(self._consumer)
                self._consumer.subscribe([self._topic], listener=self._losses)
            fetched = self._consumer.poll(timeout_ms=max(1, 1000 * seconds))
        except errors.NoOffsetForPartitionError:
            pass  # of a partition just gained, which is given its start below
        except errors.OffsetOutOfRangeError as error:
            self._restart(list(error.args[0]))
        except (errors.KafkaError, KafkaFailure) as error:
            if (problem := failure(error)).kind in ("denied", "fatal"):
                raise problem from error
            log.warning("Reading %s: %s.", self._topic, problem)
            time.sleep(seconds)
        if self._consumer is not None:
            self._follow_group(fetched)
        if fetched and not self._in_trouble:
            self._heard = time.monotonic()
        elif time.monotonic() - self._heard > (0.5 if self._in_trouble else _QUIET_SECONDS):
            self._look_for_trouble()

    def _follow_group(self, fetched: Mapping[Any, list[Any]]) -> None:
        is_joining = self._joins.under_way  # asked first, since a join may end at any moment
        now, before = self._consumer.group_metadata(), self.membership
        assigned = {place.partition for place in self._consumer.assignment()}
        is_settled = not is_joining and now.state == MemberState.STABLE and now.generation_id >= 0
        kept = assigned - self._losses.take()
        if is_settled and before is not None and now.member_id != before.member_id:
            kept = set()  # it was put out of the group while it rejoined, which the client does not tell
        if lost := sorted(self._positions.keys() - kept):
            self._drop(lost)
            self._listener.lose(lost)
        if not is_joining:
            self._take(fetched)
        gained = sorted(assigned - self._positions.keys())
        if is_settled and (gained or lost or now != before):
            self.membership = now
            self._seek(self._listener.gain(gained))

    def _restart(self, places: list[Any]) -> None:
        with suppress(errors.KafkaError):  # the next fetch is out of range again
            for place, low in self._consumer.beginning_offsets(places, _REQUEST_MS).items():
                self._lows[place.partition] = low
                self._consumer.seek(place, low)

    def _look_for_trouble(self) -> None:
        """The client retries in silence, and has no callback for errors."""
        try:
            if not self._in_trouble and self._consumer is not None:
                with suppress(errors.KafkaError):
                    self._consumer.end_offsets([self._place(0)], 1000)
                    return
            self._in_trouble = self._topic not in self._topic_names()
            self._listener.trouble("no_topic" if self._in_trouble else None)
        except KafkaFailure as error:
            self._in_trouble = True
            self._listener.trouble("no_login" if error.kind == "login" else "no_broker")
        finally:
            self._heard = time.monotonic()


def _record(message: Any) -> Record:
    stamp = message.timestamp if message.timestamp is not None and message.timestamp >= 0 else None
    return Record(
        message.topic, message.partition, message.offset, stamp, message.value, tuple(message.headers)
    )
