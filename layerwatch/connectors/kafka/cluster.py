"""A Kafka cluster, whichever client reaches it: waiting for it, making topics, reading one key back."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, closing
from threading import Event

from layerwatch.connectors.kafka.client import (
    REQUEST_SECONDS,
    KafkaFailure,
    Listener,
    Member,
    NewTopicSettings,
    Reached,
    Reader,
    Sender,
    TopicFacts,
)
from layerwatch.errors import InputError, ServiceError

log = logging.getLogger(__name__)

_LOGIN_ATTEMPTS = 2  # a broker that has just started may not know its users yet


class Cluster(ABC):
    servers: str

    @abstractmethod
    def reader(self, topic: str, group: str, *, uncommitted: bool = False) -> Reader:
        """ACLs may require the group's name, though a reader never joins it."""

    @abstractmethod
    def member(self, topic: str, group: str, listener: Listener) -> Member: ...

    @abstractmethod
    def sender(self, transactional_id: str | None = None) -> Sender: ...

    @abstractmethod
    def topic_names(self, seconds: float = REQUEST_SECONDS) -> Collection[str]: ...

    @abstractmethod
    def describe(self, topic: str) -> TopicFacts: ...

    @abstractmethod
    def _group_operations(self, group: str) -> frozenset[str] | None:
        """One attempt at `group_operations`."""

    @abstractmethod
    def translating(self) -> AbstractContextManager[None]:
        """Turns the client's own errors into KafkaFailure."""

    @abstractmethod
    def _create(self, topics: Mapping[str, NewTopicSettings]) -> Mapping[str, str | None]:
        """Why each could not be created, or None if it was. One that existed already is left out."""

    @abstractmethod
    def _unready(self, topic: str) -> str | None:
        """Why the topic cannot be written yet. Asking may have the broker create it."""

    def wait_for_topic(
        self, topic: str | None, stop: Event, waiting: Callable[[str], None], *, needs_login: bool = False
    ) -> None:
        """Return once the cluster answers and has the topic, or `stop` is set.

        With `needs_login`, a refused login or certificate raises InputError, and is not waited out.
        """
        refusals = 0
        while not stop.is_set():
            try:
                if topic in {None, *self.topic_names(3)}:
                    return
                waiting(f"the topic {topic} does not exist, or may not be read. Waiting for it")
            except KafkaFailure as failure:
                refusals = refusals + 1 if failure.kind == "login" else 0
                if needs_login and refusals >= _LOGIN_ATTEMPTS:
                    raise InputError(
                        f"{self.describe_failure(failure)}. Check kafka.sasl and kafka.tls."
                    ) from None
                waiting(f"{self.describe_failure(failure)}. Waiting for it")
            stop.wait(0.5)

    def describe_failure(self, failure: KafkaFailure) -> str:
        """Words for a failure of `topic_names`."""
        if failure.kind == "login":
            return f"Cannot log in to Kafka at {self.servers}: {failure}"
        return f"Kafka at {self.servers} does not answer ({failure})"

    def group_operations(self, group: str) -> frozenset[str] | None:
        """What this login may do with a group; None if the broker does not tell."""
        deadline = time.monotonic() + REQUEST_SECONDS
        while True:
            try:
                return self._group_operations(group)
            except KafkaFailure as failure:  # a cluster that has never had a group needs a moment
                if failure.kind != "transient" or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def ensure_topics(self, topics: Mapping[str, NewTopicSettings]) -> None:
        """Create those that are missing. A cluster that refuses may still create them on first use."""
        try:
            known = self.topic_names()
            missing = {name: wanted for name, wanted in topics.items() if name not in known}
            results = self._create(missing) if missing else {}
        except KafkaFailure as failure:
            raise ServiceError(f"Cannot list or create Kafka's topics: {failure}.") from failure
        for name, why in results.items():
            if why is None:
                log.info("Created the topic %s.", name)
            else:
                log.warning("Could not create the topic %s: %s.", name, why)
        for name in missing:
            deadline = time.monotonic() + REQUEST_SECONDS
            while why := self._unready(name):
                if time.monotonic() > deadline:
                    raise ServiceError(
                        f"The topic {name} is missing and could not be created ({why}). Create it."
                    )
                time.sleep(0.1)

    def latest(self, topic: str, key: str, group: str) -> bytes | None:
        """The newest value under `key` in partition 0, searching back from the end.

        It waits for transactions that are open there: one may hold the last owner's last value.
        """
        with closing(self.reader(topic, group, uncommitted=True)) as reader:
            low, high = reader.watermarks(0)
        with closing(self.reader(topic, group)) as reader:
            span = 2  # a value, and its transaction's marker
            while high > low:
                start = max(low, high - span)
                if values := _values(reader, start, high, key.encode()):
                    return values[0]
                high, span = start, span * 16
        return None


def _values(reader: Reader, start: int, end: int, key: bytes) -> list[bytes | None]:
    """The last value under `key` from `start` to before `end`, as a list of one or none."""
    reader.assign({0: start})
    found: list[bytes | None] = []
    while start < end:
        if (item := reader.poll(REQUEST_SECONDS)) is None:
            raise KafkaFailure("Kafka does not answer, or a transaction is still open")
        if isinstance(item, Reached):
            start = item.offset
        else:
            start = item.record.offset + 1
            if start <= end and item.key == key:
                found = [item.record.value]
    return found
