"""A Kafka cluster: client settings, topics, and reading one key back."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import Event
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from layerwatch.errors import InputError, ServiceError

log = logging.getLogger(__name__)


class _LessNoise(logging.Filter):
    """Lets one failed connection through each half minute, where the client logs every attempt."""

    _quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if message.startswith("FAIL"):
            if record.created < self._quiet_until:
                return False
            self._quiet_until = record.created + 30
        # One set of options goes to producers and consumers alike, and each would warn of the other's.
        return not message.startswith("CONFWARN")


_client_log = logging.getLogger("librdkafka")
_client_log.addFilter(_LessNoise())

REQUEST_SECONDS = 10.0
_Client = TypeVar("_Client")

_DEFAULTS = {
    "client.id": "layerwatch",
    "session.timeout.ms": 20_000,
    "queued.max.messages.kbytes": 16_384,  # so that a backlog waits on the broker, not in memory
    "fetch.queue.backoff.ms": 20,
    "linger.ms": 2,
    # A topic's size limit applies to a whole batch, so only a lone record may make a larger one.
    "batch.size": 500_000,
    "topic.metadata.refresh.interval.ms": 30_000,  # finds new partitions
    "message.timeout.ms": 0,  # wait out an outage, however long
    "partitioner": "murmur2_random",  # as Java clients do
}
# The delivery promise rests on these, so options cannot change them.
_PRODUCER = {"enable.idempotence": True, "acks": "all", "delivery.report.only.error": False}
_CONSUMER = {
    "group.protocol": "classic",
    "partition.assignment.strategy": "cooperative-sticky",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
}
_RESERVED = {
    *_PRODUCER,
    *_CONSUMER,
    "request.required.acks",
    "group.id",
    "bootstrap.servers",
    "transactional.id",
}


@dataclass(frozen=True)
class NewTopicSettings:
    partitions: int = -1  # the broker's default
    config: dict[str, str] = field(default_factory=dict)


class Cluster:
    def __init__(
        self, bootstrap_servers: str, options: Mapping[str, Any] | None = None, max_record_bytes: int = 10**6
    ) -> None:
        options = options or {}
        if reserved := sorted(_RESERVED.intersection(options)):
            raise InputError(f"kafka.options: {reserved[0]} is set by layerwatch, and cannot be changed.")
        self.servers = bootstrap_servers
        self._settings = {
            **_DEFAULTS,
            "message.max.bytes": max(10**6, max_record_bytes + 1000),  # with its key
            **options,
            "bootstrap.servers": bootstrap_servers,
            "logger": _client_log,
        }
        # A client without servers checks the options now, before a model takes its time to load.
        alone = self._settings | {"bootstrap.servers": "", "log_level": 0}
        _build(Producer, alone | _PRODUCER)
        _build(Consumer, alone | _CONSUMER | {"group.id": "check"}).close()

    def producer(self) -> Producer:
        return _build(Producer, self._settings | _PRODUCER)

    def consumer(self, group: str, on_error: Callable[[KafkaError], None] = lambda _: None) -> Consumer:
        return _build(Consumer, self._settings | _CONSUMER | {"group.id": group, "error_cb": on_error})

    def wait_for_topic(self, topic: str | None, stop: Event, waiting: Callable[[str], None]) -> None:
        """Return once the cluster answers and has the topic, or `stop` is set."""
        errors: list[KafkaError] = []
        admin = _build(AdminClient, self._settings | {"error_cb": errors.append, "log_level": 2})
        while not stop.is_set():
            try:
                if topic in {None, *admin.list_topics(timeout=3).topics}:
                    return
                waiting(f"the topic {topic} does not exist, or may not be read")
            except KafkaException:
                admin.poll(0)
                causes = [error.str() for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
                cause = f" ({causes[-1].partition(' (after ')[0]})" if causes else ""
                waiting(f"Kafka at {self.servers} does not answer{cause}")
                errors[:] = errors[-8:]
            stop.wait(0.5)

    def ensure_topics(self, topics: Mapping[str, NewTopicSettings]) -> None:
        """Create those that are missing. A cluster that refuses may still create them on first use."""
        admin = _build(AdminClient, self._settings)
        try:
            metadata = admin.list_topics(timeout=REQUEST_SECONDS)
        except KafkaException as error:
            raise ServiceError(f"Cannot list Kafka's topics: {reason(error)}.") from error
        missing = [
            NewTopic(name, wanted.partitions, -1, config=wanted.config)
            for name, wanted in topics.items()
            if name not in metadata.topics
        ]
        if not missing:
            return
        if metadata.controller_id in metadata.brokers:  # otherwise there is no admin API to ask
            for name, result in admin.create_topics(missing, request_timeout=REQUEST_SECONDS).items():
                if (failure := result.exception()) is None:
                    log.info("Created the topic %s.", name)
                elif failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    log.warning("Could not create the topic %s: %s.", name, reason(failure))
        producer = self.producer()
        for topic in missing:
            _await_leaders(producer, topic.topic)

    def latest(self, topic: str, key: str, group: str) -> bytes | None:
        """The newest value under `key` in partition 0, searching back from the end.

        A failure is left as a KafkaException, on which the transport waits and tries again.
        """
        consumer = self.consumer(group)  # never joins the group, but ACLs may require its name
        try:
            low, high = watermarks(consumer, topic, 0)
            span = 1
            while high > low:
                start = max(low, high - span)
                if values := _values(consumer, topic, start, high, key.encode()):
                    return values[0]
                high, span = start, span * 16
            return None
        finally:
            consumer.close()


def reason(error: BaseException) -> str:
    return str(error.args[0].str()).rstrip(".")


def _build(client: Callable[[dict[str, Any]], _Client], settings: dict[str, Any]) -> _Client:
    try:
        return client(settings)
    except KafkaException as error:
        raise InputError(f"kafka.options: {reason(error)}.") from None


def _await_leaders(producer: Producer, topic: str) -> None:
    deadline = time.monotonic() + REQUEST_SECONDS
    while True:
        try:
            found = producer.list_topics(topic, timeout=REQUEST_SECONDS).topics[topic]
            if found.error is None and all(partition.leader >= 0 for partition in found.partitions.values()):
                return
            problem = found.error.str() if found.error else "it has no leader"
        except KafkaException as error:
            problem = reason(error)
        if time.monotonic() > deadline:
            raise ServiceError(
                f"The topic {topic} is missing and could not be created ({problem}). Create it."
            )
        time.sleep(0.1)


def watermarks(consumer: Consumer, topic: str, partition: int) -> tuple[int, int]:
    """A partition's first offset, and the one after its last."""
    deadline = time.monotonic() + REQUEST_SECONDS
    while True:
        try:
            return consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=REQUEST_SECONDS)
        except KafkaException:  # a new topic's leader needs a moment
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _values(consumer: Consumer, topic: str, start: int, end: int, key: bytes) -> list[bytes | None]:
    """The last value under `key` from `start` to before `end`, as a list of one or none."""
    consumer.assign([TopicPartition(topic, 0, start)])
    found: list[bytes | None] = []
    while True:
        message = consumer.poll(REQUEST_SECONDS)
        if message is None:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        if (error := message.error()) is not None and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        offset = message.offset() or 0
        if error is None and offset < end and message.key() == key:
            found = [message.value()]
        if error is not None or offset >= end - 1:
            consumer.unassign()
            return found
