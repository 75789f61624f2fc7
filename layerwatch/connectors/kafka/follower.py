"""Reads every partition of a topic for as long as it is asked to, for a caller that keeps its own place."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from threading import Event
from typing import NamedTuple

from layerwatch.connectors.kafka.client import KafkaFailure, Keyed, Reader
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.interface import Record

log = logging.getLogger(__name__)

_BATCH = 200
_BATCH_SECONDS = 0.2
_LOOK_SECONDS = 10.0  # for new partitions, and for an outage, of which a poll says nothing


class Position(NamedTuple):
    """Of the last record read. Its timestamp tells it from one at the same offset of a recreated topic."""

    offset: int
    timestamp: int | None


def follow(
    cluster: Cluster,
    topic: str,
    group: str,
    positions: dict[int, Position],
    stop: Event,
    report: Callable[[str | None], None],
) -> Iterator[list[Record]]:
    """Batches from after `positions`, which it keeps up. It joins no group, and waits out any failure."""
    while not stop.is_set():
        try:
            with closing(cluster.reader(topic, group)) as reader:
                if not (count := reader.partitions()):
                    raise KafkaFailure("it does not exist yet. `layerwatch run` creates it", "no_topic")
                reader.assign({p: _start(reader, topic, p, positions) for p in range(count)})
                report(None)
                yield from _batches(reader, count, positions, stop)
        except KafkaFailure as failure:
            silent = failure.kind in ("transient", "login")
            report(f"cannot read {topic}: {cluster.describe_failure(failure) if silent else failure}")
            stop.wait(1)


def _start(reader: Reader, topic: str, partition: int, positions: dict[int, Position]) -> int:
    low, high = reader.watermarks(partition)
    if (last := positions.get(partition)) is None:
        return low
    if low <= last.offset < high:
        return last.offset
    if low > last.offset + 2:  # one more may be a transaction's marker
        log.warning("Retention deleted %d unread offsets of %s/%d.", low - last.offset - 1, topic, partition)
    del positions[partition]
    return low


def _batches(
    reader: Reader, count: int, positions: dict[int, Position], stop: Event
) -> Iterator[list[Record]]:
    """Ends when the partitions must be assigned again."""
    looked, expected = time.monotonic(), dict(positions)  # each partition begins with its last record again
    while not stop.is_set():
        batch: list[Record] = []
        deadline = time.monotonic() + _BATCH_SECONDS
        while len(batch) < _BATCH and (left := deadline - time.monotonic()) > 0:
            if isinstance(item := reader.poll(left), Keyed):
                record = item.record
                if (last := expected.pop(record.partition, None)) is None:
                    batch.append(record)
                elif (record.offset, record.timestamp) != last:
                    del positions[record.partition]
                    return
        if batch:
            yield batch
            positions |= {record.partition: Position(record.offset, record.timestamp) for record in batch}
        if time.monotonic() > looked + _LOOK_SECONDS:
            if reader.partitions() != count:
                return
            looked = time.monotonic()
