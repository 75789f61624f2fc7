"""A Kafka cluster through confluent-kafka, the default client."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from threading import Lock
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from layerwatch.connectors.kafka.client import (
    OVERHEAD_BYTES,
    REQUEST_SECONDS,
    TRANSACTION_MS,
    KafkaFailure,
    Listener,
    NewTopicSettings,
    TopicFacts,
)
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.confluent.clients import (
    ConfluentMember,
    ConfluentReader,
    ConfluentSender,
    failure,
    translating,
)
from layerwatch.connectors.kafka.security import Security
from layerwatch.errors import InputError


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
        # A failed transaction is routine in a rebalance, and is logged where it is handled.
        return not message.startswith(("CONFWARN", "TXNERR"))


_client_log = logging.getLogger("librdkafka")
_client_log.addFilter(_LessNoise())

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


class ConfluentCluster(Cluster):
    def __init__(
        self,
        bootstrap_servers: str,
        options: Mapping[str, Any] | None = None,
        max_record_bytes: int = 10**6,
        security: Security | None = None,
    ) -> None:
        options = options or {}
        if reserved := sorted(_RESERVED.intersection(options)):
            raise InputError(f"kafka.options: {reserved[0]} is set by layerwatch, and cannot be changed.")
        self.servers = bootstrap_servers
        self._shared_admin: AdminClient | None = None
        self._admin_lock = Lock()
        self._settings = {
            **_DEFAULTS,
            "message.max.bytes": max(10**6, max_record_bytes + OVERHEAD_BYTES),
            **_secured(security or Security()),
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

    def reader(self, topic: str, group: str, *, uncommitted: bool = False) -> ConfluentReader:
        own = {"group.id": group, "isolation.level": "read_uncommitted" if uncommitted else "read_committed"}
        return ConfluentReader(_build(Consumer, self._settings | _CONSUMER | own), topic)

    def member(self, topic: str, group: str, listener: Listener) -> ConfluentMember:
        return ConfluentMember(partial(self.consumer, group), topic, listener)

    def sender(self, transactional_id: str | None = None) -> ConfluentSender:
        if transactional_id is None:
            return ConfluentSender(self.producer())
        settings = {"transaction.timeout.ms": TRANSACTION_MS} | self._settings | _PRODUCER
        # An output may wait no longer than its transaction lasts.
        own = {"transactional.id": transactional_id, "message.timeout.ms": settings["transaction.timeout.ms"]}
        return ConfluentSender(_build(Producer, settings | own))

    def topic_names(self, seconds: float = REQUEST_SECONDS) -> Collection[str]:
        errors: list[KafkaError] = []
        admin = _build(AdminClient, self._settings | {"error_cb": errors.append, "log_level": 2})
        deadline, wait = time.monotonic() + seconds, 0.25  # a refusal is only seen between two waits
        while True:
            try:
                return set(admin.list_topics(timeout=wait).topics)
            except KafkaException as error:
                admin.poll(0)
                causes = [failure(e) for e in errors if e.code() != KafkaError._ALL_BROKERS_DOWN]
                if refusal := next((cause for cause in causes if cause.kind == "login"), None):
                    raise refusal from error
                if (wait := min(2 * wait, deadline - time.monotonic())) <= 0:
                    raise causes[-1] if causes else failure(error.args[0]) from error

    @translating()
    def describe(self, topic: str) -> TopicFacts:
        found = self._admin.describe_topics(
            TopicCollection([topic]), include_authorized_operations=True, request_timeout=REQUEST_SECONDS
        )[topic].result()
        config = {}
        with suppress(KafkaException):
            asked = [ConfigResource(ResourceType.TOPIC, topic)]
            (entries,) = self._admin.describe_configs(asked, request_timeout=REQUEST_SECONDS).values()
            config = {name: entry.value for name, entry in entries.result().items()}
        return TopicFacts(len(found.partitions), _names(found.authorized_operations), config)

    @translating()
    def _group_operations(self, group: str) -> frozenset[str] | None:
        found = self._admin.describe_consumer_groups(
            [group], include_authorized_operations=True, request_timeout=REQUEST_SECONDS
        )
        return _names(found[group].result().authorized_operations)

    def latest(self, topic: str, key: str, group: str) -> bytes | None:
        """A failure is a KafkaException, as from `producer` and `consumer`."""
        try:
            return super().latest(topic, key, group)
        except KafkaFailure as error:
            denied = error.kind == "denied"
            code = KafkaError.TOPIC_AUTHORIZATION_FAILED if denied else KafkaError._TRANSPORT
            raise KafkaException(KafkaError(code, str(error))) from error

    @property
    def _admin(self) -> AdminClient:
        """One for all threads: a client that another replaced would be destroyed under its requests."""
        with self._admin_lock:  # from Python 3.12 on, cached_property takes none
            if self._shared_admin is None:
                self._shared_admin = _build(AdminClient, self._settings)
            return self._shared_admin

    @translating()
    def _create(self, topics: Mapping[str, NewTopicSettings]) -> dict[str, str | None]:
        admin = _build(AdminClient, self._settings)
        metadata = admin.list_topics(timeout=REQUEST_SECONDS)
        if metadata.controller_id not in metadata.brokers:  # there is no admin API to ask
            return {}
        new = [NewTopic(name, each.partitions, -1, config=each.config) for name, each in topics.items()]
        results = admin.create_topics(new, request_timeout=REQUEST_SECONDS)
        errors = {name: result.exception() for name, result in results.items()}
        return {
            name: None if error is None else reason(error)
            for name, error in errors.items()
            if error is None or error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS
        }

    def translating(self) -> AbstractContextManager[None]:
        return translating()

    def _unready(self, topic: str) -> str | None:
        try:
            found = self.producer().list_topics(topic, timeout=REQUEST_SECONDS).topics[topic]
            if found.error is not None:
                return str(found.error.str())
            # Metadata names a new partition's leader a moment before that broker takes records.
            admin = _build(AdminClient, self._settings)
            latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
            ends = {TopicPartition(topic, partition): latest for partition in found.partitions}
            for answer in admin.list_offsets(ends, request_timeout=REQUEST_SECONDS).values():
                answer.result()
        except KafkaException as error:
            return reason(error)
        return None


def reason(error: BaseException) -> str:
    return str(error.args[0].str()).rstrip(".")


def _secured(security: Security) -> dict[str, Any]:
    settings: dict[str, Any] = {"security.protocol": security.protocol}
    if tls := security.tls:
        tls.context("kafka.tls")  # for its clearer errors
        settings |= {
            "ssl.ca.location": tls.ca_file,
            "ssl.certificate.location": tls.cert_file,
            "ssl.key.location": tls.key_file or tls.cert_file,
            "ssl.key.password": tls.key_password,
            "ssl.endpoint.identification.algorithm": "https" if tls.check_hostname else "none",
        }
    if login := security.login:
        settings["sasl.mechanism"] = login.mechanism
        if login.mechanism == "OAUTHBEARER":
            settings |= {
                "sasl.oauthbearer.method": "oidc",
                "sasl.oauthbearer.token.endpoint.url": login.token_url,
                "sasl.oauthbearer.client.id": login.username,
                "sasl.oauthbearer.client.secret": login.password,
                "sasl.oauthbearer.scope": login.scope,
            }
        elif login.mechanism == "GSSAPI":
            settings |= {"sasl.kerberos.service.name": login.service_name}
        else:
            settings |= {"sasl.username": login.username, "sasl.password": login.password}
    return {key: str(value) for key, value in settings.items() if value is not None}


def _names(operations: Collection[Any] | None) -> frozenset[str] | None:
    return None if operations is None else frozenset(operation.name for operation in operations)


def _build(client: Callable[[dict[str, Any]], _Client], settings: dict[str, Any]) -> _Client:
    try:
        return client(settings)
    except KafkaException as error:
        if settings.get("sasl.mechanism") == "GSSAPI" and "No provider" in reason(error):
            raise InputError(
                "This build of confluent-kafka has no Kerberos. Set kafka.client to kafka-python."
            ) from None
        raise InputError(f"kafka.options: {reason(error)}.") from None
