"""Reader, Member and Sender on confluent-kafka."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from layerwatch.connectors.kafka.client import (
    REQUEST_SECONDS,
    KafkaFailure,
    Keyed,
    Kind,
    Listener,
    Reached,
    Report,
    Starts,
)
from layerwatch.connectors.kafka.deadline import in_time
from layerwatch.connectors.kafka.interface import Output, Record

log = logging.getLogger(__name__)

_KINDS: dict[int, Kind] = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "denied",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "denied",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "denied",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "denied",
    KafkaError.UNKNOWN_TOPIC_OR_PART: "no_topic",
    KafkaError._UNKNOWN_TOPIC: "no_topic",
    KafkaError._UNKNOWN_PARTITION: "no_topic",
    KafkaError._AUTHENTICATION: "login",
    KafkaError._SSL: "login",
    KafkaError.MSG_SIZE_TOO_LARGE: "fatal",
    KafkaError.RECORD_LIST_TOO_LARGE: "fatal",
    KafkaError.INVALID_RECORD: "fatal",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: "fatal",
    KafkaError.INVALID_TIMESTAMP: "fatal",
    KafkaError.POLICY_VIOLATION: "fatal",
    KafkaError._UNSUPPORTED_FEATURE: "fatal",
    # A batch that cannot be read, which the client would fetch again for ever.
    KafkaError._BAD_COMPRESSION: "fatal",
    KafkaError._BAD_MSG: "fatal",
    KafkaError._NOT_IMPLEMENTED: "fatal",
}
# Under TLS 1.3 a broker refuses a client's certificate after the handshake, so it is a failed read.
_REFUSED_CERTIFICATE = re.compile(r"alert (\w+ )?(certificate|unknown ca|access denied)")


def failure(error: KafkaError) -> KafkaFailure:
    reason = error.str().partition(" (after ")[0]
    if error.code() == KafkaError._TRANSPORT and _REFUSED_CERTIFICATE.search(reason):
        return KafkaFailure(reason, "login")
    return KafkaFailure(reason, _KINDS.get(error.code(), "transient"))


@contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise failure(error.args[0]) from error


def watermarks(consumer: Consumer, topic: str, partition: int) -> tuple[int, int]:
    """A partition's first offset, and the one after its last."""
    deadline = time.monotonic() + REQUEST_SECONDS
    while True:
        try:
            return consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=REQUEST_SECONDS)
        except KafkaException as error:  # a new topic's leader needs a moment
            if time.monotonic() > deadline or failure(error.args[0]).kind == "denied":
                raise
            time.sleep(0.1)


class ConfluentReader:
    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer, self._topic = consumer, topic
        self.close = consumer.close

    @translating()
    def partitions(self) -> int:
        found = self._consumer.list_topics(self._topic, timeout=REQUEST_SECONDS).topics[self._topic]
        if found.error is not None and failure(found.error).kind == "denied":
            raise failure(found.error)
        return len(found.partitions)

    @translating()
    def committed(self, partitions: Iterable[int]) -> dict[int, int]:
        places = [TopicPartition(self._topic, partition) for partition in partitions]
        return _offsets(self._consumer.committed(places, timeout=REQUEST_SECONDS))

    @translating()
    def watermarks(self, partition: int) -> tuple[int, int]:
        return watermarks(self._consumer, self._topic, partition)

    @translating()
    def offsets_at(self, partitions: Iterable[int], time: int) -> dict[int, int]:
        places = _places(self._topic, dict.fromkeys(partitions, time))
        return _offsets(self._consumer.offsets_for_times(places, timeout=REQUEST_SECONDS))

    @translating()
    def assign(self, starts: Mapping[int, int]) -> None:
        self._consumer.unassign()
        self._consumer.assign(_places(self._topic, starts))

    def pause(self, partition: int) -> None:
        self._consumer.pause([TopicPartition(self._topic, partition)])

    def poll(self, seconds: float) -> Keyed | Reached | None:
        if (message := self._consumer.poll(seconds)) is None:
            return None
        if (error := message.error()) is None:
            return Keyed(message.key(), _record(self._topic, message))
        if error.code() != KafkaError._PARTITION_EOF:
            raise failure(error)
        return Reached(message.partition() or 0, message.offset() or 0)


class ConfluentMember:
    def __init__(
        self, connect: Callable[[Callable[[KafkaError], None]], Consumer], topic: str, listener: Listener
    ) -> None:
        self._topic, self._listener = topic, listener
        self._in_trouble = False
        self._is_refused = False  # by the last attempt to connect
        self.membership: object = None
        self._consumer = connect(self._on_error)
        self._consumer.subscribe([topic], on_assign=self._gain, on_revoke=self._lose, on_lost=self._lose)
        self.close = self._consumer.close

    def poll(self, seconds: float) -> Record | Reached | None:
        # One message a call: rebalance callbacks then fire between messages, never among some
        # that the client has collected and we have not seen.
        message = self._consumer.poll(seconds)
        if self._in_trouble:
            self._check_trouble()
        if message is None:
            return None
        if (error := message.error()) is None:
            return _record(self._topic, message)
        if error.code() == KafkaError._PARTITION_EOF:
            return Reached(message.partition() or 0, message.offset() or 0)
        if error.fatal():
            raise KafkaFailure(error.str(), "fatal")
        if failure(error).kind in ("denied", "fatal"):
            raise failure(error)
        log.warning("Reading %s: %s.", self._topic, error.str())
        self._on_error(error)
        return None

    @translating()
    def seek(self, starts: Starts) -> None:
        for place in _places(self._topic, starts):
            self._consumer.seek(place)

    @translating()
    def commit(self, offsets: Mapping[int, int]) -> None:
        _offsets(self._consumer.commit(offsets=_places(self._topic, offsets), asynchronous=False))

    def low(self, partition: int) -> int:
        return self._watermarks(partition, fresh=False)[0]

    def high(self, partition: int, fresh: bool) -> int:
        return self._watermarks(partition, fresh)[1]

    def _watermarks(self, partition: int, fresh: bool) -> tuple[int, int]:
        try:
            place = TopicPartition(self._topic, partition)
            return self._consumer.get_watermark_offsets(place, timeout=2, cached=not fresh) or (-1, -1)
        except KafkaException:
            return -1, -1

    def _gain(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        # No request on `consumer` here: confluent-kafka would abort the process at its next callback.
        self.membership = consumer.consumer_group_metadata()
        starts = self._listener.gain([place.partition for place in places])
        consumer.incremental_assign(_places(self._topic, starts))

    def _lose(self, _: Consumer, places: list[TopicPartition]) -> None:
        self._listener.lose([place.partition for place in places])

    def _on_error(self, error: KafkaError) -> None:
        all_down, kind = error.code() == KafkaError._ALL_BROKERS_DOWN, failure(error).kind
        if not all_down:
            self._is_refused = kind == "login"
        if all_down or kind == "no_topic":
            self._in_trouble = True
            self._listener.trouble(
                "no_login" if self._is_refused else "no_broker" if all_down else "no_topic"
            )

    def _check_trouble(self) -> None:
        with suppress(KafkaException):
            if self._consumer.list_topics(self._topic, timeout=0.5).topics[self._topic].partitions:
                self._in_trouble = False
                self._listener.trouble(None)


class ConfluentSender:
    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._has_begun = False

    def send(self, output: Output, report: Report) -> bool:
        topic, key, value, partition = output
        try:
            self._producer.produce(
                topic,
                value,
                key.encode(),
                partition=-1 if partition is None else partition,
                on_delivery=lambda error, message: report(topic, _delivery_failure(error, message)),
            )
        except BufferError:
            return False
        except KafkaException as error:
            report(topic, failure(error.args[0]))
        return True

    def wait(self, seconds: float) -> int:
        try:
            return self._producer.flush(seconds)
        except KafkaException as error:  # a fatal error, which the client raises from any call that polls
            raise failure(error.args[0]) from error

    def close(self) -> None:
        with suppress(KafkaException):
            self._producer.purge(blocking=False)
            self._producer.poll(0)

    @translating()
    def begin(self) -> None:
        if not self._has_begun:
            self._producer.init_transactions(REQUEST_SECONDS)
            self._has_begun = True
        self._producer.begin_transaction()

    @translating()
    def commit(self, topic: str, offsets: Mapping[int, int], membership: object) -> None:
        if offsets:
            # After a broker's restart this call can overrun its own timeout, for ever.
            send, places = self._producer.send_offsets_to_transaction, _places(topic, offsets)
            in_time(lambda: send(places, membership, REQUEST_SECONDS), REQUEST_SECONDS + 1)
        self._producer.commit_transaction(REQUEST_SECONDS)

    @translating()
    def abort(self) -> None:
        self._producer.abort_transaction(2)


def _delivery_failure(error: KafkaError | None, message: Message) -> KafkaFailure | None:
    if error is not None:
        return failure(error)
    # librdkafka counts a record as written, without an offset, once a later one is acknowledged. But a new
    # leader can refuse a producer's first batch and then accept its second, and the first is then lost.
    return KafkaFailure("Kafka gave it no offset", "unconfirmed") if message.offset() is None else None


def _record(topic: str, message: Message) -> Record:
    _, timestamp = message.timestamp()
    stamp = timestamp if timestamp >= 0 else None
    try:
        headers: Any = tuple(message.headers() or ())
    except (SystemError, UnicodeDecodeError):  # a header's name is not UTF-8
        headers = ()
    return Record(topic, message.partition() or 0, message.offset() or 0, stamp, message.value(), headers)


def _places(topic: str, offsets: Starts) -> list[TopicPartition]:
    return [TopicPartition(topic, p, OFFSET_BEGINNING if at is None else at) for p, at in offsets.items()]


def _offsets(places: Iterable[TopicPartition]) -> dict[int, int]:
    if errors := [place.error for place in places if place.error is not None]:
        raise KafkaException(errors[0])
    return {place.partition: place.offset for place in places if place.offset >= 0}
