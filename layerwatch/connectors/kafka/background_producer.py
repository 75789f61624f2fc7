"""Sends records without waiting for Kafka, for a process that has other work to do."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from threading import Event, Thread

from layerwatch.connectors.kafka.client import KafkaFailure, NewTopicSettings, StatusCallback
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.interface import Output
from layerwatch.errors import ServiceError

_HELD_BYTES = 128 * 2**20


class BackgroundProducer:
    """During an outage, records wait in memory. `on_loss` gets a count of lost ones, and why.

    Call `send` and `close` from one thread at a time.
    """

    def __init__(
        self,
        cluster: Cluster,
        topics: Mapping[str, NewTopicSettings],
        on_loss: Callable[[int, str], None],
        report: StatusCallback,
    ) -> None:
        self._cluster, self._on_loss = cluster, on_loss
        self._producer = cluster.idempotent_producer()
        self._closed = Event()
        self._prepared = Event()  # it has tried to create the topics
        # Until then, since a broker would answer a record by creating its topic with the wrong settings.
        self._held: list[Output] = []
        self._held_bytes = 0
        self._confirmed = time.monotonic()
        Thread(target=self._create_topics, args=(topics, report), daemon=True).start()

    def send(self, outputs: Iterable[Output]) -> None:
        if not self._prepared.is_set():
            self._hold(list(outputs))
            return
        unsent, self._held = iter([*self._held, *outputs]), []
        for output in unsent:
            if not self._producer.send(output, partial(self._on_delivery, output)):
                count = 1 + sum(1 for _ in unsent)
                self._on_loss(count, "Kafka is not taking them, and the client can hold no more")
        self._producer.flush(0)

    def close(self, seconds: float) -> None:
        seconds = min(max(seconds, 0.1), 10**6)  # librdkafka counts milliseconds in 32 bits
        deadline = time.monotonic() + seconds
        if self._prepared.wait(seconds):
            self.send([])
            self._producer.flush(max(deadline - time.monotonic(), 0.1))
        elif self._held:
            self._on_loss(len(self._held), "Kafka did not take them before the stop")
        self._producer.close()
        self._closed.set()

    def silent_seconds(self) -> float:
        """Since Kafka last confirmed a record, or else since the start."""
        return time.monotonic() - self._confirmed

    def _hold(self, outputs: list[Output]) -> None:
        if self._held_bytes < _HELD_BYTES:
            self._held += outputs
            self._held_bytes += sum(len(output.value) for output in outputs)
        else:
            self._on_loss(len(outputs), "Kafka has not yet answered, and no more can be held")

    def _on_delivery(self, output: Output, topic: str, failure: KafkaFailure | None) -> None:
        if failure is None:
            self._confirmed = time.monotonic()
            return
        # A topic that was just created may not confirm its first records. Readers know a repeat.
        if failure.kind != "unconfirmed" or not self._producer.send(
            output, partial(self._on_delivery, output)
        ):
            self._on_loss(1, f"the topic {topic} did not take them: {failure}")

    def _create_topics(self, topics: Mapping[str, NewTopicSettings], report: StatusCallback) -> None:
        self._cluster.wait_for_topic(None, self._closed, report)
        try:
            if not self._closed.is_set():
                self._cluster.ensure_topics(topics)
            report(None)
        except ServiceError as error:
            report(str(error).rstrip("."))
        self._prepared.set()
