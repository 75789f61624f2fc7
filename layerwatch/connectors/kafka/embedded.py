"""librdkafka's mock cluster: a broker inside this process, for the demo.

It speaks the real protocol on loopback, but keeps only the last 5 MiB of a partition, has no admin
API and enforces no transactions.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer


@contextmanager
def embedded_broker() -> Iterator[str]:
    """Yields the broker's address."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    broker = next(iter(host.list_topics(timeout=10).brokers.values()))
    try:
        yield f"{broker.host}:{broker.port}"
    finally:
        host.close()
