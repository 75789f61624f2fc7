"""A backlog's partitions are read side by side, on both clients, and each record still comes once."""

from collections import Counter
from operator import attrgetter
from unittest.mock import Mock

import pytest
from confluent_kafka import Producer

from layerwatch.connectors.kafka import abreast
from layerwatch.connectors.kafka.abreast import FAIR_TURNS, TURN, AbreastConsumer
from layerwatch.connectors.kafka.client import Watermarks
from layerwatch.connectors.kafka.interface import PollLimits, Record
from tests.support.clients import BIG, caught_up, take
from tests.support.services import eventually

START = 1_700_000_000_000
BY_TIME = attrgetter("timestamp")


def fill(topics, count=1500):
    for partition in range(3):
        topics.send([b"x" * 100] * count, lambda index: START + index, partition)


def offsets(records):
    return [[record.offset for record in records if record.partition == p] for p in range(3)]


@pytest.fixture
def small_shares(monkeypatch):
    monkeypatch.setattr(abreast, "MAX_BYTES", 3 * 600 * 400)  # 600 records each
    monkeypatch.setattr(abreast, "_PATIENCE_SECONDS", 60)


def test_a_backlog_is_read_side_by_side_through_pauses(topics, join, small_shares):
    fill(topics)
    transport = join(abreast_by=BY_TIME)
    records = take(transport, 4500)
    assert offsets(records) == [list(range(1500))] * 3
    newest = lead = 0
    for record in records:
        newest = max(newest, record.timestamp)
        lead = max(lead, newest - record.timestamp)
    assert lead <= 2 * TURN
    assert eventually(lambda: caught_up(transport))


def test_paused_partitions_go_on_after_leaving_and_coming_back(topics, join, small_shares):
    fill(topics)
    first = join(abreast_by=BY_TIME)
    first.settle(records := take(first, 1), [])
    second = join(abreast_by=BY_TIME)

    def has_handed_over():
        first._consumer._keep_alive()  # in the group, but taking no records
        second._consumer._read(0.05)
        return second._places.positions

    eventually(has_handed_over)
    second.close()
    second.close = lambda: None
    eventually(lambda: records.extend(first.poll(BIG)) or len(records) >= 4500)
    assert offsets(records) == [list(range(1500))] * 3


def test_a_seek_drops_what_was_read_ahead(topics, join, small_shares):
    fill(topics)
    transport = join(abreast_by=BY_TIME, transactions=True)
    transport.settle(records := take(transport, 1), [])
    take(transport, 1)
    transport._forget_positions()  # as after an aborted transaction
    assert offsets(records + take(transport, 4500 - len(records))) == [list(range(1500))] * 3


class Backlog:
    """A client whose partitions never run out. It gives 500 records of each in turn."""

    def __init__(self, times, silent=()):
        self.times, self.read, self.paused = times, Counter(), set(silent)
        self.pause, self.resume = self.paused.add, self.paused.remove
        self.consumer = AbreastConsumer(lambda _: self, Mock(on_partitions_assigned=dict.fromkeys), BY_TIME)
        self.consumer.on_partitions_assigned(list(times))

    def poll(self, seconds):
        if not (fetched := [p for p in self.times if p not in self.paused]):
            return None
        partition = min(fetched, key=lambda p: self.read[p] // 500)
        self.read[partition] += 1
        return Record("in", partition, self.read[partition] - 1, self.times[partition], b"x" * 100)

    def following(self, last, count, room):
        count = min(count, -self.read[last.partition] % 500, -(-room // 100))
        return [self.poll(0) for _ in range(count)]

    def watermarks(self, partition, fresh=False):
        return Watermarks(0, 10**9)

    def served(self, count):
        return Counter(self.consumer.poll(0).partition for _ in range(count))


def test_a_partition_with_a_clock_far_ahead_is_neither_starved_nor_read_without_bound(small_shares):
    backlog = Backlog({0: START, 1: START + 10**9})
    assert backlog.served(3 * FAIR_TURNS * TURN)[1] == 3 * TURN
    assert backlog.read[1] <= 3 * TURN + 901


def test_a_partition_that_gives_nothing_does_not_hold_up_the_others(monkeypatch):
    monkeypatch.setattr(abreast, "_PATIENCE_SECONDS", 0)
    assert Backlog({0: START, 1: START}, silent=[1]).served(1000) == {0: 1000}


def test_a_run_of_records_ends_at_a_batchs_limits_and_at_a_gap(topics, join):
    producer = Producer({"bootstrap.servers": topics.address, "transactional.id": topics.input})
    producer.init_transactions(60)
    for _ in range(3):  # each leaves a marker after its ten records
        producer.begin_transaction()
        for _ in range(10):
            producer.produce(topics.input, b"x" * 100, partition=0)
        producer.commit_transaction(60)
    transport = join(abreast_by=BY_TIME)
    records = eventually(lambda: transport.poll(PollLimits(4, 10**6, 5)))
    more = transport.poll(PollLimits(1000, 250, 5))
    assert (len(records), len(more)) == (4, 3)
    records += more + take(transport, 23)
    assert offsets(records)[0] == [offset for offset in range(32) if offset % 11 != 10]
    assert {record.topic_id for record in records} == {topics.cluster.topic_id(topics.input)}
    assert eventually(lambda: caught_up(transport)).expired == 0
