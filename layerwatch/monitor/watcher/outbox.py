"""Delivers incidents to receivers outside Kafka, each from a thread of its own."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Event, Thread
from typing import TypeAlias

from layerwatch.errors import InputError, ServiceError
from layerwatch.monitor.records.incident import IncidentRecord

log = logging.getLogger(__name__)

MAX_LETTERS = 50  # they are part of the checkpoint
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0  # seconds between attempts

Receiver: TypeAlias = Callable[[IncidentRecord], None]
"""Returns once it has the record, and raises otherwise."""


@dataclass
class Letter:
    record: IncidentRecord
    owed: list[str]  # receivers


class Outbox:
    """The letters belong to the watcher's state, and only the watcher's thread changes them."""

    def __init__(self, receivers: Mapping[str, Receiver]) -> None:
        self._couriers = {name: _Courier(name, receiver) for name, receiver in receivers.items()}

    def post(self, letters: list[Letter], record: IncidentRecord) -> list[Letter]:
        """Returns the letters that made room for it."""
        if self._couriers:
            letters.append(Letter(record, list(self._couriers)))
        dropped, letters[:] = letters[:-MAX_LETTERS], letters[-MAX_LETTERS:]
        for letter in dropped:
            key, owed = letter.record["idempotency_key"], " and ".join(letter.owed)
            log.error("Giving up on sending %s to %s. It is on the alerts topic.", key, owed)
        return dropped

    def tend(self, letters: list[Letter]) -> bool:
        """Strike off what has been delivered, and hand out the rest. Returns whether any was delivered."""
        done = {(name, key) for name, courier in self._couriers.items() for key in courier.receipts()}
        delivered = False
        for letter in letters:
            key = letter.record["idempotency_key"]
            delivered |= any((name, key) in done for name in letter.owed)
            letter.owed = [name for name in letter.owed if name in self._couriers and (name, key) not in done]
        letters[:] = [letter for letter in letters if letter.owed]
        for name, courier in self._couriers.items():
            courier.load = [letter.record for letter in letters if name in letter.owed]
        return delivered

    def waiting(self) -> dict[str, int]:
        return {name: len(courier.load) for name, courier in self._couriers.items()}

    def close(self) -> None:
        for courier in self._couriers.values():
            courier.halt.set()


class _Courier:
    def __init__(self, name: str, receiver: Receiver) -> None:
        self._name, self._receiver = name, receiver
        self._receipts: SimpleQueue[str] = SimpleQueue()
        self._problem: str | None = None
        self.load: Sequence[IncidentRecord] = ()  # replaced whole, never changed
        self.halt = Event()
        Thread(target=self._run, name=name, daemon=True).start()  # a stop does not wait for a hung receiver

    def receipts(self) -> list[str]:
        return [self._receipts.get() for _ in range(self._receipts.qsize())]

    def _run(self) -> None:
        wait, retry_at = _FIRST_WAIT, 0.0
        sent: set[str] = set()  # but still in the load, until the watcher has read the receipt
        while not self.halt.wait(0.05):
            sent &= {record["idempotency_key"] for record in self.load}
            if self._receipts.empty():  # a watcher that lost its partition and won it back has not read them
                for key in sent:
                    self._receipts.put(key)
            if time.monotonic() >= retry_at:
                if self._round(sent):
                    wait = _FIRST_WAIT
                else:
                    wait, retry_at = min(2 * wait, _LONGEST_WAIT), time.monotonic() + wait

    def _round(self, sent: set[str]) -> bool:
        """An incident's records go in order, and one that is refused holds up no other incident."""
        blocked = set()
        for record in self.load:
            key = record["idempotency_key"]
            if key in sent or record["id"] in blocked or record not in self.load or self.halt.is_set():
                continue
            if self._send(record):
                sent.add(key)
                self._receipts.put(key)
            else:
                blocked.add(record["id"])
        return not blocked

    def _send(self, record: IncidentRecord) -> bool:
        try:
            self._receiver(record)
        except Exception as error:
            # Only our own errors are known to hold no secret.
            problem = str(error) if isinstance(error, ServiceError | InputError) else type(error).__name__
            if problem != self._problem:
                log.warning("Cannot deliver an incident to %s, and will try again: %s", self._name, problem)
            self._problem = problem
            return False
        self._problem = None
        log.info("Delivered %s to %s.", record["idempotency_key"], self._name)
        return True
