"""An hour's backlog with one shift, and a replica killed part-way. Its incidents must be those of replay."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import layerwatch
from benchmarks.chaos.audit import OUTPUTS, audit, published_counts, window_counts
from benchmarks.chaos.faults import wait_on
from benchmarks.chaos.replicas import Replica
from benchmarks.chaos.traffic import Traffic
from tests.support.services import Topics

_HOUR_MS = 3_600_000
_WINDOW_MS = 60_000
_SHIFT = (24 / 60, 36 / 60)  # of the hour


def backlog(
    topics: Topics, profile: layerwatch.Profile, config: dict, folder: Path, messages: int, replicas: int
) -> Iterator[tuple[bool, str]]:
    """Whether each check holds, and its figures. `config` is for `topics`, with the default windows."""
    traffic = Traffic(topics, profile, messages, seed=0, shift=_SHIFT)
    start = time.time_ns() // 10**6 - _HOUR_MS - 2 * _WINDOW_MS  # so that the last window can close
    traffic.send(messages, lambda index: start + index * _HOUR_MS // messages)
    due = window_counts(traffic.sent, _WINDOW_MS)
    with ExitStack() as stack:
        running = [Replica(config, folder / f"{topics.input}-{number}") for number in range(replicas)]
        for replica in running:
            stack.callback(replica.kill)
        wait_on(running, lambda: sum(replica.scored for replica in running) >= messages / 3)
        victim = max(running, key=lambda replica: (replica.scored > 0, replica.is_watcher))
        role = "the watcher" if victim.is_watcher else "a scorer"
        victim.kill()
        committed = topics.committed()
        victim.start()
        yield committed < messages, f"killed {role} with {committed:,} of {messages:,} messages committed"
        with suppress(AssertionError):  # the audit says what is missing
            wait_on(running, lambda: time.sleep(0.5) or topics.committed() == messages)
            wait_on(running, lambda: time.sleep(0.5) or published_counts(topics.read(".windows")) >= due)
        for replica in running:
            replica.stop()
    outputs = {name: topics.read(f".{name}") for name in OUTPUTS}
    exactly_once = config.get("delivery") == "exactly_once"
    yield from audit(traffic.sent, outputs, _WINDOW_MS, exactly_once, traffic.replayed(config))
