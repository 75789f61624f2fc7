"""Sends records without waiting for Kafka, for a process that has other work to do."""

import logging
from collections.abc import Callable, Iterable, Mapping
from threading import Event, Thread

from confluent_kafka import KafkaError, KafkaException, Message

from layerwatch.connectors.kafka_cluster import Cluster, NewTopicSettings, reason
from layerwatch.connectors.transport import Output
from layerwatch.errors import ServiceError

log = logging.getLogger(__name__)


class Outlet:
    """Through an outage, records wait in the client's own queue. `lose` is told of each that is given up."""

    def __init__(
        self,
        cluster: Cluster,
        topics: Mapping[str, NewTopicSettings],
        lose: Callable[[int, str], None],
        report: Callable[[str | None], None],
    ) -> None:
        self._producer = cluster.producer()
        self._lose = lose
        self._closed = Event()
        self._preparing = Thread(target=self._prepare, args=(cluster, topics, report), daemon=True)
        self._preparing.start()

    def send(self, outputs: Iterable[Output]) -> None:
        for topic, key, value, partition in outputs:
            try:
                place = -1 if partition is None else partition
                self._producer.produce(topic, value, key.encode(), partition=place, on_delivery=self._note)
            except BufferError:
                self._lose(1, "Kafka is not taking them, and the client's queue is full")
            except KafkaException as error:
                self._lose(1, f"the topic {topic} refused them: {reason(error)}")
        self._producer.poll(0)

    def close(self, seconds: float) -> None:
        if self._producer.flush(seconds):
            self._producer.purge()
            self._producer.poll(0)
        self._closed.set()

    def _note(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self._lose(1, f"the topic {message.topic()} did not take them: {error.str()}")

    def _prepare(
        self, cluster: Cluster, topics: Mapping[str, NewTopicSettings], report: Callable[[str | None], None]
    ) -> None:
        cluster.wait_for_topic(None, self._closed, report)
        try:
            if not self._closed.is_set():
                cluster.ensure_topics(topics)
            report(None)
        except ServiceError as error:
            report(str(error).rstrip("."))
