"""Sends records without waiting for Kafka, for a process that has other work to do."""

import time
from collections.abc import Callable, Iterable, Mapping
from threading import Event, Thread

from layerwatch.connectors.kafka.client import KafkaFailure, NewTopicSettings
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.interface import Output
from layerwatch.errors import ServiceError


class BackgroundProducer:
    """Through an outage, records wait in the client's own queue. `lose` is told of each that is given up."""

    def __init__(
        self,
        cluster: Cluster,
        topics: Mapping[str, NewTopicSettings],
        lose: Callable[[int, str], None],
        report: Callable[[str | None], None],
    ) -> None:
        self._sender = cluster.sender()
        self._lose = lose
        self._closed = Event()
        self._preparing = Thread(target=self._prepare, args=(cluster, topics, report), daemon=True)
        self._preparing.start()

    def send(self, outputs: Iterable[Output]) -> None:
        unsent = iter(outputs)
        for output in unsent:
            if not self._sender.send(output, self._note):
                rest = 1 + sum(1 for _ in unsent)
                self._lose(rest, "Kafka is not taking them, and the client can hold no more")
        self._sender.wait(0)

    def close(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._sender.wait(0.1) and time.monotonic() < deadline:
            continue
        self._sender.close()
        self._closed.set()

    def _note(self, topic: str, failure: KafkaFailure | None) -> None:
        if failure is not None:
            self._lose(1, f"the topic {topic} did not take them: {failure}")

    def _prepare(
        self,
        cluster: Cluster,
        topics: Mapping[str, NewTopicSettings],
        report: Callable[[str | None], None],
    ) -> None:
        cluster.wait_for_topic(None, self._closed, report)
        try:
            if not self._closed.is_set():
                cluster.ensure_topics(topics)
            report(None)
        except ServiceError as error:
            report(str(error).rstrip("."))
