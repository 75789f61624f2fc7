"""Gets outputs into Kafka: each one confirmed, or all in one transaction with their offsets."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from threading import Event

from layerwatch.connectors.kafka.client import KafkaFailure
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.interface import Output, TransactionAborted
from layerwatch.errors import ServiceError

log = logging.getLogger(__name__)

_SLOW_SECONDS = 5.0  # outputs unconfirmed for this long are a problem worth reporting
_DRAIN_SECONDS = 10.0  # how long a stop waits for them
_ROUTINE_FAILURES = 2  # of transactions in a row, as a rebalance may cause


class Delivery:
    """`report` is told what holds deliveries up, or None once nothing does."""

    def __init__(
        self,
        cluster: Cluster,
        stop: Event,
        report: Callable[[str | None], None],
        transactional_id: str | None = None,
    ) -> None:
        self._cluster, self._stop, self._report = cluster, stop, report
        self._transactional_id = transactional_id
        self._sender = cluster.sender(transactional_id)
        self._failures = 0

    def confirm(self, outputs: Sequence[Output]) -> None:
        """Raises ServiceError unless Kafka has taken every output."""
        try:
            try:
                self._send(outputs)
            except KafkaFailure as failure:
                if failure.kind != "unconfirmed":
                    raise
                log.warning("Sending a batch's outputs again: %s.", failure)
                self._send(outputs)  # all of them, so that they end in the right order
        except KafkaFailure as failure:
            raise _stopped(failure) from failure

    def transact(
        self, outputs: Sequence[Output], topic: str, offsets: Mapping[int, int], membership: object
    ) -> None:
        """Raises TransactionAborted if a later try may succeed. The group's offsets tell how it ended."""
        try:
            self._sender.begin()
            self._send(outputs)
            self._sender.commit(topic, offsets, membership)
        except KafkaFailure as failure:
            self._abort()
            if failure.kind not in ("transient", "unconfirmed", "login"):
                raise _stopped(failure) from failure
            self._failures += 1
            log.info("A transaction did not commit, so its work is done again: %s.", failure)
            if self._failures > _ROUTINE_FAILURES:
                self._report(f"transactions keep failing: {failure}")
            raise TransactionAborted from failure
        self._failures = 0
        self._report(None)

    def close(self) -> None:
        self._sender.close()

    def _abort(self) -> None:
        with suppress(KafkaFailure):
            self._sender.abort()
        # A producer can hang after an abort. A new one under the same id ends whatever the old left open.
        self._sender.close()
        self._sender = self._cluster.sender(self._transactional_id)

    def _send(self, outputs: Sequence[Output]) -> None:
        reports: list[tuple[str, KafkaFailure | None]] = []
        started = time.monotonic()
        give_up = None

        def wait(what: str) -> None:
            nonlocal give_up
            self._sender.wait(0.1)
            now = time.monotonic()
            if now - started > _SLOW_SECONDS:
                self._report(f"waiting for Kafka at {self._cluster.servers} to {what}")
            if self._stop.is_set() and now > (give_up := give_up or now + _DRAIN_SECONDS):
                raise ServiceError(
                    "Stopped while Kafka was not confirming outputs. Nothing of them was committed."
                )

        for output in outputs:
            while not self._sender.send(output, lambda *report: reports.append(report)):
                wait(f"take outputs for the topic {output.topic}")
        # A client's flush returns normally after a failed send, so only the reports tell.
        while len(reports) < len(outputs):
            wait("confirm outputs")
        if failed := [(topic, failure) for topic, failure in reports if failure is not None]:
            # In a transaction, the one that was refused takes the others with it.
            topic, failure = min(failed, key=lambda report: report[1].kind in ("transient", "unconfirmed"))
            raise KafkaFailure(f"Kafka refused a record for the topic {topic}: {failure}", failure.kind)
        if not self._failures:
            self._report(None)


def _stopped(failure: KafkaFailure) -> ServiceError:
    why = str(failure) if str(failure).startswith("Kafka") else f"Kafka refused to write: {failure}"
    return ServiceError(f"{why}. Its batch was not committed.")
