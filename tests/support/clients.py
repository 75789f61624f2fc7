"""Both Kafka clients, made as a config makes them."""

import os

import pytest

from layerwatch.connectors.kafka.interface import PollLimits
from layerwatch.monitor.cluster import cluster_for
from layerwatch.monitor.config.kafka import KafkaSettings
from tests.support.services import eventually

CLIENTS = ["confluent-kafka", "kafka-python"]
FULL_MATRIX = bool(os.environ.get("LAYERWATCH_FULL_MATRIX"))
BIG = PollLimits(max_messages=1000, max_bytes=10**6, max_wait=0.3)


def cluster_of(client, connection, options=None, **keys):
    options = {name: str(value) for name, value in (options or {}).items()}
    return cluster_for(
        KafkaSettings(client=client, topics={"input": "in"}, options=options, **connection, **keys)
    )


def cases(usual, rest):
    """Parameters for a test: the `rest` run only in the full matrix."""
    return [pytest.param(*case, id="-".join(case)) for case in (usual + rest if FULL_MATRIX else usual)]


def take(transport, count):
    records = []
    eventually(lambda: records.extend(transport.poll(BIG)) or len(records) >= count)
    return records


def caught_up(transport):
    assert not transport.poll(BIG)
    lag = transport.consumer_lag()
    return lag if lag is not None and lag.lags and lag.caught_up else None
