"""The Sender on kafka-python."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from threading import Condition
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition, errors

from layerwatch.connectors.kafka.client import REQUEST_SECONDS, KafkaFailure, Report
from layerwatch.connectors.kafka.deadline import in_time
from layerwatch.connectors.kafka.interface import Output
from layerwatch.connectors.kafka.kafka_python.errors import failure, translating
from layerwatch.connectors.kafka.kafka_python.repairs import close_at_once

_MAX_WAITING_BYTES = 2**30  # librdkafka's default; kafka-python has no limit of its own
_RETRY_SECONDS = 1.0


class PythonSender:
    """Connects on first use, since a producer cannot be made while Kafka is down."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._producer: Any = None
        self._has_begun = False
        self._waiting: dict[object, Callable[[KafkaFailure | None], None]] = {}
        self._bytes = 0
        self._retry_at = 0.0  # after a failure to connect
        self._changed = Condition()

    def send(self, output: Output, report: Report) -> bool:
        topic, key, value, partition = output
        if self._bytes > _MAX_WAITING_BYTES or time.monotonic() < self._retry_at:
            return False
        try:
            self._producer = self._producer or self._connect()
            with translating():
                future = self._producer.send(topic, value, key.encode(), partition=partition)
        except KafkaFailure as error:
            if error.kind in ("transient", "login") and not self._has_begun:
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                return False
            report(topic, error)
            return True
        with self._changed:
            self._waiting[future] = partial(report, topic)
            self._bytes += len(value)
        future.add_callback(lambda _: self._finish(future, len(value), None))
        future.add_errback(lambda error: self._finish(future, len(value), failure(error)))
        return True

    def wait(self, seconds: float) -> int:
        if not self._waiting:
            time.sleep(min(seconds, max(0, self._retry_at - time.monotonic())))
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, seconds)
            return len(self._waiting)

    def close(self) -> None:
        if self._producer is not None:
            close_at_once(self._producer)
        for future in list(self._waiting):
            self._finish(future, 0, KafkaFailure("it was given up"))

    def begin(self) -> None:
        self._producer = self._producer or self._connect()
        deadline = time.monotonic() + REQUEST_SECONDS
        with translating():
            while not self._has_begun:
                try:
                    self._producer.init_transactions()
                    self._has_begun = True
                except errors.KafkaTimeoutError:
                    if time.monotonic() > deadline:
                        raise
            self._producer.begin_transaction()

    @translating()
    def commit(self, topic: str, offsets: Mapping[int, int], membership: object) -> None:
        if offsets:
            ends = {TopicPartition(topic, p): OffsetAndMetadata(at, "", -1) for p, at in offsets.items()}
            in_time(partial(self._producer.send_offsets_to_transaction, ends, membership), REQUEST_SECONDS)
        in_time(self._producer.commit_transaction, REQUEST_SECONDS)

    @translating()
    def abort(self) -> None:
        if not self._has_begun:
            raise KafkaFailure("no transaction has begun")
        in_time(self._producer.abort_transaction, 2)

    def _finish(self, future: object, size: int, error: KafkaFailure | None) -> None:
        with self._changed:
            if report := self._waiting.pop(future, None):
                self._bytes -= size
                report(error)
                if not self._waiting:
                    self._changed.notify_all()
