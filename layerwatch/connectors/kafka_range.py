"""Reads a time range of a topic, without joining a group or committing."""

import logging
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from layerwatch.connectors.kafka_cluster import REQUEST_SECONDS, Cluster, reason, watermarks
from layerwatch.connectors.transport import Record
from layerwatch.errors import InputError, ServiceError

log = logging.getLogger(__name__)

# Producers set timestamps, so they need not rise. A partition is done after this many in a row past the end.
_PAST_THE_END = 10_000
_SILENCE_SECONDS = 30.0


def read_range(cluster: Cluster, topic: str, group: str, start: int, end: int) -> Iterator[Record]:
    """The records with timestamps from `start` to before `end`. ACLs may require the group's name."""
    with closing(cluster.consumer(group)) as consumer:
        try:
            yield from _read(consumer, topic, start, end)
        except KafkaException as error:
            raise ServiceError(
                f"Cannot read the topic {topic} at {cluster.servers}: {reason(error)}."
            ) from error


def _read(consumer: Consumer, topic: str, start: int, end: int) -> Iterator[Record]:
    found = consumer.list_topics(timeout=REQUEST_SECONDS).topics.get(topic)
    if found is None:
        raise InputError(f"The topic {topic} does not exist, or may not be read.")
    wanted = [TopicPartition(topic, partition, start) for partition in found.partitions]
    starts, unread = [], {}
    for place in consumer.offsets_for_times(wanted, timeout=REQUEST_SECONDS):
        if place.error is not None:
            raise KafkaException(place.error)
        low, high = watermarks(consumer, topic, place.partition)
        if 0 <= place.offset < high:
            starts.append(place)
            unread[place.partition] = high
            if place.offset == low > 0:
                log.warning(
                    "Retention may have deleted the start of the range in partition %d.", place.partition
                )
    consumer.assign(starts)
    past = dict.fromkeys(unread, 0)
    while unread:
        if (message := consumer.poll(_SILENCE_SECONDS)) is None:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        error, partition, offset = message.error(), message.partition() or 0, message.offset() or 0
        if error is not None and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        if partition not in unread:
            continue
        if error is None:
            _, timestamp = message.timestamp()
            past[partition] = past[partition] + 1 if timestamp >= end else 0
            if start <= timestamp < end:
                yield Record(topic, partition, offset, timestamp, message.value())
        if error is not None or offset + 1 >= unread[partition] or past[partition] >= _PAST_THE_END:
            del unread[partition]
            consumer.pause([TopicPartition(topic, partition)])
