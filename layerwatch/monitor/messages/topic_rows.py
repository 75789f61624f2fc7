"""A time range of the input topic, as rows to calibrate on."""

import logging
from collections.abc import Iterator

from layerwatch.connectors.files.reader import Row
from layerwatch.connectors.kafka.ranges import read_range
from layerwatch.errors import InputError
from layerwatch.monitor.cluster import cluster_for
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.decoding import Decoder
from layerwatch.times import iso

log = logging.getLogger(__name__)


def topic_rows(settings: Settings, start: int, end: int) -> Iterator[Row]:
    """Decoded as a scorer would."""
    kafka, decode = settings.kafka, Decoder(settings.message, settings.redact)
    cluster = cluster_for(kafka)
    texts = dead = 0
    why = ""
    for record in read_range(cluster, kafka.topics.input, kafka.group_id, start, end):
        messages, rejects = decode([record])
        texts, dead = texts + len(messages), dead + len(rejects)
        if rejects:
            why = f"the latest because {rejects[0].reason}"
        for message in messages:
            yield Row(message.text, time=record.timestamp, segment=message.segment)
    if not texts:
        span = f"from {iso(start)} to {iso(end)}"
        cause = f" {dead} records could not be decoded, {why}." * bool(dead)
        raise InputError(f"The topic {kafka.topics.input} has no texts {span}.{cause}")
    if dead:
        log.warning("%d records could not be decoded and are left out, %s.", dead, why)
