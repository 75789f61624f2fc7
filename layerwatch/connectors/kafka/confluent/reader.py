"""Turns confluent-kafka's messages into records, and gets past a batch that it cannot read."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message
from confluent_kafka.cimpl import TopicPartition

from layerwatch.connectors.kafka.client import FetchPosition, StartOffsets
from layerwatch.connectors.kafka.interface import Record
from layerwatch.connectors.kafka.unreadable import MAX_RECORD_BYTES, stand_ins, too_large

_BAD_BATCH = {
    KafkaError._BAD_COMPRESSION: "its batch unpacks to more than the client's limit, or is corrupt",
    KafkaError._BAD_MSG: "its batch is corrupt",
    KafkaError._NOT_IMPLEMENTED: "its batch has a codec or format that the client lacks",
}
# For a header name that is not UTF-8, `Message.headers` both sets an error and returns a list. A plain
# call stops checking for that once Python has optimized it, and the error then strikes at a later line.
_headers = methodcaller("headers")


@dataclass
class _BadBatch:
    """The client names only its first offset. Its end is found by fetching ever further, then bisecting."""

    base: int
    reason: str
    unread: range  # known to be in it
    after: int | None  # known to be past it
    probe: int = -1

    def narrow(self, is_inside: bool) -> None:
        if is_inside:
            self.unread = range(self.unread.start, self.probe + 1)
        else:
            self.after = self.probe

    def next_probe(self) -> int:
        # In long strides, since the client backs off for half a second after each probe that is inside.
        probe = self.unread.stop + 16 * (len(self.unread) - 1)
        return probe if self.after is None else min(probe, (self.unread.stop + self.after) // 2)


class Reader:
    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer, self._topic = consumer, topic
        self._next: dict[int, int] = {}  # the offset to read, by partition
        self._bad: dict[int, _BadBatch] = {}
        self._stand_ins: dict[int, Iterator[Record]] = {}
        self._held: Message | None = None  # polled, but it did not belong to a run
        self._following: int | None = None  # the partition of the run being read, until that is dropped

    def start_at(self, starts: StartOffsets) -> None:
        """Call it with each assignment and seek."""
        self.drop(starts)
        self._next.update(starts)

    def drop(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            for state in (self._next, self._bad, self._stand_ins):
                state.pop(partition, None)
            if self._following == partition:
                self._following = None
            if self._held is not None and self._held.partition() == partition:
                self._held = None

    def poll(self, seconds: float) -> Record | FetchPosition | KafkaError | None:
        deadline = time.monotonic() + seconds
        while True:
            while self._stand_ins:
                partition, records = next(iter(self._stand_ins.items()))
                if (record := next(records, None)) is not None:
                    return record
                del self._stand_ins[partition]
            # With one message a call, no rebalance callback fires while the client holds unseen messages.
            message, self._held = self._held, None
            if message is None and (message := self._consumer.poll(seconds)) is None:
                return None
            try:
                if (item := self._item(message)) is not None:
                    return item
            except KafkaException as error:  # of a seek, as when a rebalance is taking the partition
                failure: KafkaError = error.args[0]
                return failure
            seconds = max(0, deadline - time.monotonic())

    def following(self, last: Record, count: int, room: int) -> list[Record]:
        """As `GroupConsumer.following`. The client's own bulk call may hold messages through a rebalance."""
        if self._bad or self._stand_ins:
            return []
        run: list[Record] = []
        poll, self._following = self._consumer.poll, (partition := last.partition)
        for offset in range(last.offset + 1, last.offset + 1 + count):
            if room <= 0 or (message := poll(0)) is None:
                break
            is_next = message.partition() == self._following and message.offset() == offset
            if not is_next or message.error() is not None:
                self._held = message
                break
            run.append(record := self._record(partition, offset, message))
            room -= record.size
        if self._following is None:
            return []
        self._next[partition] = last.offset + 1 + len(run)
        return run

    def _item(self, message: Message) -> Record | FetchPosition | KafkaError | None:
        partition, offset, error = message.partition(), message.offset(), message.error()
        reason = None if error is None else _BAD_BATCH.get(error.code())
        if error is not None and not reason and error.code() != KafkaError._PARTITION_EOF:
            return error
        if partition not in self._next or offset is None:
            return error if reason else None
        if (bad := self._bad.get(partition)) is not None:
            bad.narrow(is_inside=bool(reason) and offset == bad.base)
            self._search(partition, bad)
        elif reason:
            first = max(offset, self._next[partition])
            place = TopicPartition(self._topic, partition)
            _, high = self._consumer.get_watermark_offsets(place, cached=True)
            after = high if high > first else None
            self._search(partition, _BadBatch(offset, reason, range(first, first + 1), after))
        elif error is not None:
            self._next[partition] = offset
            return FetchPosition(partition, offset)
        else:
            self._next[partition] = offset + 1
            return self._record(partition, offset, message)
        return None

    def _search(self, partition: int, bad: _BadBatch) -> None:
        bad.probe = bad.next_probe()
        self._bad.pop(partition, None)  # if the seek fails, what comes next is no answer to it
        self._consumer.seek(TopicPartition(self._topic, partition, bad.probe))
        if bad.after == bad.unread.stop:
            self.start_at({partition: bad.probe})
            self._stand_ins[partition] = stand_ins(self._topic, partition, bad.unread, bad.reason)
        else:
            self._bad[partition] = bad

    def _record(self, partition: int, offset: int, message: Message) -> Record:
        _, stamp = message.timestamp()
        try:
            headers: Any = tuple(_headers(message) or ())
        except (SystemError, UnicodeDecodeError):  # a header's name is not UTF-8
            headers = ()
        timestamp = stamp if stamp >= 0 else None
        record = Record(self._topic, partition, offset, timestamp, message.value(), headers, message.key())
        if record.size > MAX_RECORD_BYTES:
            return next(stand_ins(self._topic, partition, range(offset, offset + 1), too_large(record.size)))
        return record
