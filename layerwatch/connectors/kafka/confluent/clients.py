"""The consumers and the producer on confluent-kafka, and its errors as KafkaFailure."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from confluent_kafka.cimpl import TopicPartition

from layerwatch.connectors.kafka import client
from layerwatch.connectors.kafka.client import (
    REQUEST_SECONDS,
    Commit,
    FetchPosition,
    KafkaFailure,
    Watermarks,
)
from layerwatch.connectors.kafka.confluent.reader import Reader
from layerwatch.connectors.kafka.interface import Output, Record
from layerwatch.connectors.kafka.timeouts import call_with_timeout, retrying

log = logging.getLogger(__name__)

_KINDS: dict[int, client.ErrorKind] = {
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
    # An answer that cannot be read, and that names no batch for `Reader` to pass over.
    KafkaError._BAD_COMPRESSION: "fatal",
    KafkaError._BAD_MSG: "fatal",
    KafkaError._NOT_IMPLEMENTED: "fatal",
}
# Under TLS 1.3 a broker refuses a client's certificate after the handshake. librdkafka then gives the
# code of any failed read, and only OpenSSL's text tells the two apart.
_REFUSED_CERTIFICATE = re.compile(r"alert (\w+ )?(certificate|unknown ca|access denied)")


def to_failure(error: KafkaError) -> KafkaFailure:
    reason = error.str().partition(" (after ")[0]
    if error.code() == KafkaError._TRANSPORT and _REFUSED_CERTIFICATE.search(reason):
        return KafkaFailure(reason, "login")
    return KafkaFailure(reason, _KINDS.get(error.code(), "transient"))


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise to_failure(error.args[0]) from error


class ConfluentStandaloneConsumer:
    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer, self._topic = consumer, topic
        self._reader = Reader(consumer, topic)
        self._has_admin_api = False
        self.close = translate_errors()(consumer.close)

    @translate_errors()
    def partitions(self) -> int:
        found = self._consumer.list_topics(self._topic, timeout=REQUEST_SECONDS).topics[self._topic]
        if found.error is not None and (failure := to_failure(found.error)).kind == "denied":
            raise failure
        return len(found.partitions)

    @translate_errors()
    def topic_id(self, ask_admin: Callable[[], str | None]) -> str | None:
        """Only the admin client gives ids, and it waits for a controller, which some brokers never name."""
        if not self._has_admin_api:
            metadata = self._consumer.list_topics(self._topic, timeout=REQUEST_SECONDS)
            if (error := metadata.topics[self._topic].error) is not None:
                raise to_failure(error)
            self._has_admin_api = metadata.controller_id in metadata.brokers
        return ask_admin() if self._has_admin_api else None

    @translate_errors()
    def committed(self, partitions: Iterable[int]) -> dict[int, Commit]:
        wanted = [TopicPartition(self._topic, partition) for partition in partitions]
        found = _with_offsets(self._consumer.committed(wanted, timeout=REQUEST_SECONDS))
        return {each.partition: Commit(each.offset, each.metadata or "") for each in found}

    @retrying.wraps
    @translate_errors()
    def watermarks(self, partition: int) -> Watermarks:
        wanted = TopicPartition(self._topic, partition)
        return Watermarks(*self._consumer.get_watermark_offsets(wanted, timeout=REQUEST_SECONDS))

    @translate_errors()
    def offsets_for_time(self, partitions: Iterable[int], time: int) -> dict[int, int]:
        wanted = _topic_partitions(self._topic, dict.fromkeys(partitions, time))
        found = _with_offsets(self._consumer.offsets_for_times(wanted, timeout=REQUEST_SECONDS))
        return {each.partition: each.offset for each in found}

    @translate_errors()
    def assign(self, starts: Mapping[int, int]) -> None:
        self._consumer.unassign()
        self._consumer.assign(_topic_partitions(self._topic, starts))
        self._reader = Reader(self._consumer, self._topic)
        self._reader.start_at(starts)

    def pause(self, partition: int) -> None:
        self._consumer.pause([TopicPartition(self._topic, partition)])

    @translate_errors()
    def poll(self, seconds: float) -> Record | FetchPosition | None:
        if isinstance(item := self._reader.poll(seconds), KafkaError):
            raise to_failure(item)
        return item


class ConfluentGroupConsumer:
    def __init__(self, connect: Callable[..., Consumer], topic: str, listener: client.RebalanceListener):
        self._topic, self._listener = topic, listener
        self._in_outage = False
        self._login_refused = False  # at the last attempt to connect
        self.group_metadata: object = None
        self._consumer = connect(self._on_error)
        self._reader = Reader(self._consumer, topic)
        self._consumer.subscribe([topic], self._assign, on_revoke=self._revoke, on_lost=self._revoke)
        self.following, self.close = self._reader.following, self._consumer.close

    def poll(self, seconds: float) -> Record | FetchPosition | None:
        item = self._reader.poll(seconds)
        if self._in_outage:
            self._check_recovery()
        if not isinstance(item, KafkaError):
            return item
        if item.fatal():
            raise KafkaFailure(item.str(), "fatal")
        if (failure := to_failure(item)).kind in ("denied", "fatal"):
            raise failure
        log.warning("Reading %s: %s.", self._topic, item.str())
        self._on_error(item)
        return None

    @translate_errors()
    def seek(self, starts: client.StartOffsets) -> None:
        self._reader.start_at(starts)
        for start in _topic_partitions(self._topic, starts):
            self._consumer.seek(start)

    @translate_errors()
    def pause(self, partition: int) -> None:
        self._consumer.pause([TopicPartition(self._topic, partition)])

    @translate_errors()
    def resume(self, partition: int) -> None:
        self._consumer.resume([TopicPartition(self._topic, partition)])

    @translate_errors()
    def commit(self, offsets: Mapping[int, Commit]) -> None:
        _with_offsets(self._consumer.commit(offsets=_commits(self._topic, offsets), asynchronous=False))

    def watermarks(self, partition: int, fresh: bool = False) -> Watermarks:
        with suppress(KafkaException):
            wanted = TopicPartition(self._topic, partition)
            if found := self._consumer.get_watermark_offsets(wanted, timeout=2, cached=not fresh):
                return Watermarks(*found)
        return Watermarks(-1, -1)

    def _assign(self, consumer: Consumer, added: list[TopicPartition]) -> None:
        # No request on `consumer` here: confluent-kafka would abort the process at its next callback.
        self.group_metadata = consumer.consumer_group_metadata()
        starts = self._listener.on_partitions_assigned([each.partition for each in added])
        self._reader.start_at(starts)
        consumer.incremental_assign(_topic_partitions(self._topic, starts))

    def _revoke(self, _: Consumer, removed: list[TopicPartition]) -> None:
        self._reader.drop([each.partition for each in removed])
        self._listener.on_partitions_revoked([each.partition for each in removed])

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._in_outage = True
            self._listener.on_outage("no_login" if self._login_refused else "no_broker")
            return
        kind = to_failure(error).kind
        self._login_refused = kind == "login"
        if kind == "no_topic":
            self._in_outage = True
            self._listener.on_outage("no_topic")

    def _check_recovery(self) -> None:
        with suppress(KafkaException):
            if self._consumer.list_topics(self._topic, timeout=0.5).topics[self._topic].partitions:
                self._in_outage = False
                self._listener.on_outage(None)


class ConfluentProducer:
    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._initialized = False  # for transactions

    def send(self, output: Output, on_delivery: client.DeliveryCallback) -> bool:
        try:
            self._producer.produce(
                output.topic,
                output.value,
                output.key.encode(),
                partition=-1 if output.partition is None else output.partition,
                on_delivery=lambda error, message: on_delivery(output.topic, _send_failure(error, message)),
            )
        except BufferError:
            return False
        except KafkaException as error:
            on_delivery(output.topic, to_failure(error.args[0]))
        return True

    @translate_errors()  # the client raises a fatal error from any call that polls
    def flush(self, seconds: float) -> int:
        return self._producer.flush(seconds)

    def close(self) -> None:
        with suppress(KafkaException):
            self._producer.purge(blocking=False)
            self._producer.poll(0)

    @translate_errors()
    def begin(self) -> None:
        if not self._initialized:
            self._producer.init_transactions(REQUEST_SECONDS)
            self._initialized = True
        self._producer.begin_transaction()

    @translate_errors()
    def commit(self, topic: str, offsets: Mapping[int, Commit], group_metadata: object) -> None:
        if offsets:
            # After a broker's restart this call can overrun its own timeout, for ever.
            send, ends = self._producer.send_offsets_to_transaction, _commits(topic, offsets)
            call_with_timeout(lambda: send(ends, group_metadata, REQUEST_SECONDS), REQUEST_SECONDS + 1)
        self._producer.commit_transaction(REQUEST_SECONDS)

    @translate_errors()
    def abort(self) -> None:
        self._producer.abort_transaction(2)


def _send_failure(error: KafkaError | None, message: Message) -> KafkaFailure | None:
    if error is not None:
        return to_failure(error)
    # librdkafka counts a record as written, without an offset, once a later one is acknowledged. But a new
    # leader can refuse a producer's first batch and then accept its second, and the first is then lost.
    return KafkaFailure("Kafka gave it no offset", "unconfirmed") if message.offset() is None else None


def _topic_partitions(topic: str, offsets: client.StartOffsets) -> list[TopicPartition]:
    return [TopicPartition(topic, partition, offset) for partition, offset in offsets.items()]


def _commits(topic: str, offsets: Mapping[int, Commit]) -> list[TopicPartition]:
    return [TopicPartition(topic, partition, *commit) for partition, commit in offsets.items()]


def _with_offsets(answers: list[TopicPartition]) -> list[TopicPartition]:
    if errors := [answer.error for answer in answers if answer.error is not None]:
        raise to_failure(errors[0])
    return [answer for answer in answers if answer.offset >= 0]
