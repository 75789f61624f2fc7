"""Delivers alerts to receivers outside Kafka, each from a thread of its own."""

import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Event, Thread
from typing import TypeAlias

from layerwatch.errors import InputError, ServiceError
from layerwatch.monitor.records.alerts import Alert

log = logging.getLogger(__name__)

MAX_PENDING = 50  # they are part of the checkpoint
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0  # seconds between attempts

Receiver: TypeAlias = Callable[[Alert], None]
"""Returns once it has the record, and raises otherwise."""


@dataclass
class PendingRecord:
    record: Alert
    owed: list[str]  # the receivers that have not taken it yet


class Outbox:
    """The list of pending records is part of the watcher's state, and only its thread changes it."""

    def __init__(self, receivers: Mapping[str, Receiver], without_notices: Collection[str] = ()) -> None:
        """The receivers named in `without_notices` get incidents only."""
        self._workers = {name: _Worker(name, receiver) for name, receiver in receivers.items()}
        self._without_notices = without_notices

    def add(self, pending: list[PendingRecord], record: Alert) -> list[PendingRecord]:
        """Returns what had to be dropped to make room: the oldest records, but notices and updates first."""
        is_notice = record["type"] in ("surge", "ageing")
        if owed := [name for name in self._workers if not (is_notice and name in self._without_notices)]:
            pending.append(PendingRecord(record, owed))
        dropped = sorted(pending, key=lambda each: each.record["type"] == "incident")[:-MAX_PENDING]
        for each in dropped:
            pending.remove(each)
            key, names = each.record["idempotency_key"], " and ".join(each.owed)
            log.error("Giving up on sending %s to %s. It is on the alerts topic.", key, names)
        return dropped

    def sync(self, pending: list[PendingRecord]) -> bool:
        """Remove what has been delivered, and give the workers the rest. Returns whether any was."""
        done = {(name, key) for name, worker in self._workers.items() for key in worker.take_delivered()}
        delivered = False
        for each in pending:
            key = each.record["idempotency_key"]
            delivered |= any((name, key) in done for name in each.owed)
            each.owed = [name for name in each.owed if name in self._workers and (name, key) not in done]
        pending[:] = [each for each in pending if each.owed]
        for name, worker in self._workers.items():
            worker.backlog = [each.record for each in pending if name in each.owed]
        return delivered

    def waiting(self) -> dict[str, int]:
        return {name: len(worker.backlog) for name, worker in self._workers.items()}

    def close(self) -> None:
        for worker in self._workers.values():
            worker.halt.set()


class _Worker:
    """Sends one receiver its backlog, with a growing wait after each failure."""

    def __init__(self, name: str, receiver: Receiver) -> None:
        self._name, self._receiver = name, receiver
        self._delivered: SimpleQueue[str] = SimpleQueue()
        self._problem: str | None = None
        self.backlog: Sequence[Alert] = ()  # replaced whole, never changed
        self.halt = Event()
        Thread(target=self._run, name=name, daemon=True).start()  # a stop does not wait for a hung receiver

    def take_delivered(self) -> list[str]:
        return [self._delivered.get() for _ in range(self._delivered.qsize())]

    def _run(self) -> None:
        wait, retry_at = _FIRST_WAIT, 0.0
        sent: set[str] = set()  # these stay in the backlog until the watcher has heard of their delivery
        while not self.halt.wait(0.05):
            sent &= {record["idempotency_key"] for record in self.backlog}
            # Told again, since a watcher that lost its partition and won it back has forgotten.
            if self._delivered.empty():
                for key in sent:
                    self._delivered.put(key)
            if time.monotonic() >= retry_at:
                if self._send_backlog(sent):
                    wait = _FIRST_WAIT
                else:
                    wait, retry_at = min(2 * wait, _LONGEST_WAIT), time.monotonic() + wait

    def _send_backlog(self, sent: set[str]) -> bool:
        """An incident's records go in order, and one that is refused holds up no other incident."""
        blocked = set()
        for record in self.backlog:
            key = record["idempotency_key"]
            if key in sent or record["id"] in blocked or record not in self.backlog or self.halt.is_set():
                continue
            if self._send(record):
                sent.add(key)
                self._delivered.put(key)
            else:
                blocked.add(record["id"])
        return not blocked

    def _send(self, record: Alert) -> bool:
        try:
            self._receiver(record)
        except Exception as error:
            # Only our own errors are known to hold no secret.
            problem = str(error) if isinstance(error, ServiceError | InputError) else type(error).__name__
            if problem != self._problem:
                log.warning("Cannot deliver an alert to %s, and will try again: %s", self._name, problem)
            self._problem = problem
            return False
        self._problem = None
        log.info("Delivered %s to %s.", record["idempotency_key"], self._name)
        return True
