"""Reads parts of a topic, without joining a group or committing."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from layerwatch.connectors.kafka.client import KafkaFailure, Reached, Reader
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.interface import Record
from layerwatch.errors import InputError, ServiceError

log = logging.getLogger(__name__)

# Producers set timestamps, so they need not rise. A partition is done after this many in a row past the end.
_PAST_THE_END = 10_000
_SILENCE_SECONDS = 30.0


def read_range(cluster: Cluster, topic: str, group: str, start: int, end: int) -> Iterator[Record]:
    """The records with timestamps from `start` to before `end`. ACLs may require the group's name."""
    with _reading(cluster, topic, group) as (reader, partitions):
        starts, ends = {}, {}
        for partition, offset in reader.offsets_at(partitions, start).items():
            low, high = reader.watermarks(partition)
            if offset < high:
                starts[partition], ends[partition] = offset, high
                if offset == low > 0:
                    log.warning(
                        "Retention may have deleted the start of the range in partition %d.", partition
                    )
        past = dict.fromkeys(ends, 0)
        for record in _scan(reader, starts, ends):
            timestamp, partition = record.timestamp or 0, record.partition
            past[partition] = past[partition] + 1 if timestamp >= end else 0
            if start <= timestamp < end:
                yield record
            elif past[partition] >= _PAST_THE_END:
                ends[partition] = 0


def read_last(cluster: Cluster, topic: str, group: str, count: int) -> list[Record]:
    """Up to `count` of the newest records, drawn evenly from the partitions that have any."""
    with _reading(cluster, topic, group) as (reader, partitions):
        spans = {p: span for p in partitions if (span := reader.watermarks(p))[0] < span[1]}
        each = 2 * -(-count // max(1, len(spans)))  # every other offset may be a transaction's marker
        spans = dict(list(spans.items())[:count])
        starts = {partition: max(low, high - each) for partition, (low, high) in spans.items()}
        ends = {partition: high for partition, (_, high) in spans.items()}
        records = list(_scan(reader, starts, dict(ends)))
        return sorted(records, key=lambda record: ends[record.partition] - record.offset)[:count]


@contextmanager
def _reading(cluster: Cluster, topic: str, group: str) -> Iterator[tuple[Reader, range]]:
    try:
        if topic not in cluster.topic_names():
            raise InputError(f"The topic {topic} does not exist, or may not be read.")
        with closing(cluster.reader(topic, group)) as reader:
            yield reader, range(reader.partitions())
    except KafkaFailure as failure:
        raise ServiceError(f"Cannot read the topic {topic} at {cluster.servers}: {failure}.") from failure


def _scan(reader: Reader, starts: Mapping[int, int], ends: dict[int, int]) -> Iterator[Record]:
    """The caller may lower an end as it goes."""
    reader.assign(starts)
    unread = set(starts)
    while unread:
        if (item := reader.poll(_SILENCE_SECONDS)) is None:
            raise KafkaFailure("it timed out")
        if not isinstance(item, Reached):
            if item.record.partition in unread and item.record.offset < ends[item.record.partition]:
                yield item.record
            item = Reached(item.record.partition, item.record.offset + 1)
        if item.partition in unread and item.offset >= ends[item.partition]:
            unread.remove(item.partition)
            reader.pause(item.partition)
