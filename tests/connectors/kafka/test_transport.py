"""The Transport's promises, for both clients, on Apache Kafka."""

import threading
import time
from contextlib import closing
from threading import Event
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions
from kafka import KafkaProducer
from kafka.errors import KafkaTimeoutError

from layerwatch.connectors.kafka import delivery
from layerwatch.connectors.kafka.client import KafkaFailure
from layerwatch.connectors.kafka.confluent.clients import ConfluentStandaloneConsumer
from layerwatch.connectors.kafka.embedded import embedded_broker
from layerwatch.connectors.kafka.interface import Output, PollLimits, Record
from layerwatch.connectors.kafka.kafka_python.consumers import PythonStandaloneConsumer
from layerwatch.connectors.kafka.transport import KafkaTransport
from layerwatch.errors import InputError, ServiceError
from tests.support.clients import BIG, CLIENTS, caught_up, cluster_of, take
from tests.support.services import eventually


def test_a_batch_ends_at_its_count_its_bytes_or_its_wait(topics, join):
    topics.send([b"x" * 100] * 30, partition=0)
    transport = join()
    assert len(eventually(lambda: transport.poll(PollLimits(7, 10**6, 5)))) == 7
    assert len(transport.poll(PollLimits(1000, 250, 5))) == 3
    assert transport.consumer_lag().lags[0] == 20
    assert [record.offset for record in transport.poll(BIG)] == list(range(10, 30))


def test_a_join_that_is_answered_between_two_polls_counts(topics, join):
    topics.send([b"first"])
    member = join()._consumer
    item = eventually(lambda: time.sleep(0.05) or (isinstance(item := member.poll(0), Record) and item), 30)
    assert item.value == b"first"


def test_only_settling_commits(topics, join):
    topics.send(["a"] * 9)
    transport = join()
    records = take(transport, 9)
    assert topics.committed() == 0
    topics.create(".out")
    transport.settle(records, [Output(f"{topics.input}.out", "key", b"1")])
    assert topics.committed() == 9
    assert topics.read(".out") == [1]


@pytest.mark.parametrize("size", [5_000, 2_000_000], ids=["by the broker", "by the client"])
def test_a_refused_output_commits_nothing(topics, join, size):
    topics.create(".out", max_message_bytes=1000)
    topics.send(["a"] * 3)
    transport = join()
    with pytest.raises(ServiceError, match=f"{topics.input}.out.*too large"):
        transport.settle(take(transport, 3), [Output(f"{topics.input}.out", "key", b"x" * size)])
    assert topics.committed() == 0


@pytest.mark.parametrize("client", CLIENTS)
def test_outputs_wait_out_an_outage_until_told_to_stop(monkeypatch, client):
    stop, problems, threads = Event(), [], set(threading.enumerate())
    with embedded_broker() as address:
        # The embedded broker does not tell kafka-python its version.
        options = {"api.version": "2.3"} if client == "kafka-python" else {}
        cluster = cluster_of(client, {"bootstrap_servers": address}, options)
        transport = KafkaTransport(cluster, stop, lambda problem: (problems.append(problem), stop.set()))
        transport.settle([], [Output("out", "key", b"1")])
        stop.clear()
    monkeypatch.setattr(delivery, "_SLOW_SECONDS", 0.2)
    monkeypatch.setattr(delivery, "_DRAIN_SECONDS", 0.2)
    with closing(transport), pytest.raises(ServiceError, match="Nothing of them was committed"):
        transport.settle([], [Output("out", "key", b"2")])
    assert problems[-1] == f"waiting for Kafka at {address} to confirm outputs"
    eventually(lambda: set(threading.enumerate()) <= threads, 20)  # nothing goes on sending


def test_starting_at_the_latest_is_remembered_before_any_message(topics, join):
    topics.send(["old"] * 6)
    transport = join(from_latest=True)
    eventually(lambda: caught_up(transport))
    assert topics.committed() == 6
    topics.send([b"new"])
    assert [record.value for record in take(transport, 1)] == [b"new"]


def test_a_partition_that_is_added_later_is_read_whole(topics, join):
    transport = join({"topic.metadata.refresh.interval.ms": 2000}, from_latest=True)
    eventually(lambda: caught_up(transport))
    admin = AdminClient({"bootstrap.servers": topics.address})
    admin.create_partitions([NewPartitions(topics.input, 4)])[topics.input].result()
    producer = topics.cluster.producer()
    eventually(lambda: len(producer.list_topics(topics.input).topics[topics.input].partitions) == 4)
    producer.produce(topics.input, b"early", partition=3)
    producer.flush()
    assert [record.value for record in take(transport, 1)] == [b"early"]


def test_a_topic_deleted_in_mid_batch_is_reported_and_read_whole_when_it_is_back(topics, connect, join):
    topics.send([b"old"] * 5, partition=0)
    sooner = {"topic.metadata.propagation.max.ms": 500} if connect.client == "confluent-kafka" else {}
    transport = join({"topic.metadata.refresh.interval.ms": 500} | sooner)
    records = take(transport, 5)
    admin = AdminClient({"bootstrap.servers": topics.address})
    admin.delete_topics([topics.input])[topics.input].result()
    eventually(lambda: topics.input not in admin.list_topics().topics)
    transport.settle(records, [])
    eventually(lambda: not transport.poll(BIG) and "does not exist" in (join.problems[-1] or ""))
    topics.create()
    producer = topics.cluster.producer()
    for _ in range(8):
        producer.produce(topics.input, b"new", partition=0)
    producer.flush()
    assert [record.offset for record in take(transport, 8)] == list(range(8))
    eventually(lambda: caught_up(transport) and join.problems[-1] is None)


def test_records_up_to_the_size_limit_are_delivered_whatever_is_sent_with_them(topics, connect):
    topics.create(".out", partitions=1, max_message_bytes=2_001_000)
    sizes = [400_000, 1_700_000, 2_000_000, 300_000]
    with closing(KafkaTransport(connect(max_record_bytes=2_000_000), Event(), print)) as transport:
        transport.settle([], [Output(f"{topics.input}.out", "key", b"x" * size) for size in sizes])
    assert [len(message.value()) for message in topics.raw(".out")] == sizes


def test_a_failed_look_up_of_where_to_start_is_tried_again(topics, join):
    class OffsetStore:
        failures = iter([True])

        def on_assign(self, partition):
            if next(self.failures, False):
                raise KafkaFailure("timed out")
            return 2

        def topic_id(self):
            return None

        def on_revoke(self, partition):
            pass

    topics.send(["a"] * 9)
    assert [record.offset for record in take(join(offset_store=OffsetStore()), 3)] == [2, 2, 2]
    assert any("cannot find where to start" in str(problem) for problem in join.problems)


def test_a_batch_that_outlasts_the_poll_interval_is_not_scored_again(topics, join):
    topics.send(["a"] * 5, partition=0)
    transport = join({"session.timeout.ms": 1500, "max.poll.interval.ms": 1500})
    records = take(transport, 5)
    time.sleep(3)
    transport.settle(records, [])
    assert topics.committed() == 0
    topics.send([b"next"], partition=0)
    records = take(transport, 1)
    assert [record.value for record in records] == [b"next"]
    transport.settle(records, [])
    assert topics.committed() == 6


def test_offsets_lost_to_retention_are_counted_and_reading_goes_on(topics, join, caplog):
    topics.send(["a"] * 20, partition=0)
    with closing(topics.cluster.consumer(topics.input)) as consumer:
        consumer.commit(offsets=[TopicPartition(topics.input, 0, 4)], asynchronous=False)
    admin = AdminClient({"bootstrap.servers": topics.address})
    for deletion in admin.delete_records([TopicPartition(topics.input, 0, 15)]).values():
        deletion.result()
    transport = join(from_latest=True)
    assert [record.offset for record in take(transport, 5)] == [15, 16, 17, 18, 19]
    assert transport.consumer_lag().expired == 11
    assert "Retention deleted 11" in caplog.text


def test_transactions_are_read_once_committed_and_their_markers_are_no_gap_or_lag(topics, join):
    producer = Producer({"bootstrap.servers": topics.address, "transactional.id": topics.input})
    producer.init_transactions(60)
    for value, end in ((b"1", "commit"), (b"2", "abort"), (b"3", "commit")):
        producer.begin_transaction()
        producer.produce(topics.input, value, partition=0)
        producer.flush()
        getattr(producer, f"{end}_transaction")(60)
    transport = join()
    assert [record.value for record in take(transport, 2)] == [b"1", b"3"]
    assert eventually(lambda: caught_up(transport)).expired == 0


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enable.auto.commit": True}, "cannot be changed"),
        ({"no.such": 1}, "No such configuration property"),
        ({"max.poll.interval.ms": 15_000}, "session.timeout.ms"),
    ],
)
def test_unsafe_or_unknown_options_are_refused(client, options, message):
    with pytest.raises(InputError, match=message):
        cluster_of(client, {"bootstrap_servers": "127.0.0.1:9092"}, options)


def test_a_marker_is_committed_once_all_before_it_is_settled(topics, join):
    producer = Producer({"bootstrap.servers": topics.address, "transactional.id": topics.input})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topics.input, b"a", partition=0)
    producer.commit_transaction(60)
    transport = join()
    records = take(transport, 1)
    eventually(lambda: caught_up(transport))
    assert topics.committed() == 0
    transport.settle(records, [])
    assert (transport.poll(BIG), topics.committed()) == ([], 2)


def test_a_header_whose_name_is_not_text_neither_crashes_nor_stalls(topics, join):
    class Raw(str):
        def encode(self, *_):
            return b"\xff"

    with closing(KafkaProducer(bootstrap_servers=topics.address)) as producer:
        producer.send(topics.input, b"a", headers=[(Raw(), b"value")]).get(60)
    transport = join()
    assert [record.value for record in take(transport, 1)] == [b"a"]
    topics.send([b"b"] * 200, partition=0)  # after which Python has optimized the code that reads them
    with closing(KafkaProducer(bootstrap_servers=topics.address)) as producer:
        producer.send(topics.input, b"c", partition=0, headers=[(Raw(), b"value")]).get(60)
    assert take(transport, 201)[-1].value == b"c"


def test_starting_at_the_latest_heeds_a_replica_that_commits_meanwhile(topics, join, monkeypatch):
    topics.send([b"old"] * 9)
    (first := join(from_latest=True)).poll(BIG)
    eventually(lambda: caught_up(first) and topics.committed() == 9)
    first.close()
    for consumer in (ConfluentStandaloneConsumer, PythonStandaloneConsumer):
        late, committed = iter([True]), consumer.committed
        monkeypatch.setattr(
            consumer, "committed", lambda *asked, a=late, b=committed: {} if next(a, False) else b(*asked)
        )
    second = join(from_latest=True)
    eventually(lambda: caught_up(second))


def test_an_error_of_the_client_while_it_reads_a_checkpoint_is_a_kafka_failure(topics, connect, monkeypatch):
    topics.send(["a"], partition=0)
    cluster = connect()
    error = (
        KafkaException(KafkaError(KafkaError._TRANSPORT))
        if connect.client == "confluent-kafka"
        else KafkaTimeoutError()
    )
    real = cluster.standalone_consumer

    def failing(*arguments):
        consumer = real(*arguments)
        consumer._consumer = Mock(wraps=consumer._consumer, poll=Mock(side_effect=error))
        return consumer

    monkeypatch.setattr(cluster, "standalone_consumer", failing)
    with pytest.raises(KafkaFailure) as caught:
        cluster.latest(topics.input, "key", "tests")
    assert (caught.value.kind, caught.value.__cause__) == ("transient", error)


def test_a_partition_that_comes_back_is_not_idle_by_its_old_end(topics, join):
    topics.send([b"a"] * 3)
    first = join({"fetch.wait.max.ms": 2000})  # so that the partition waits for the others' fetch
    first.settle(take(first, 3), [])
    second, lags = join(), []

    def shared():
        """A member learns that the rebalance has ended only in a poll, and either may be the last to."""
        first.poll(BIG), second.poll(BIG)
        both = [lag.lags for lag in (first.consumer_lag(), second.consumer_lag()) if lag and lag.lags]
        return len(both) == 2 and both

    def is_read():
        if not (records := first.poll(BIG)) and (lag := first.consumer_lag()):
            lags.append(lag.lags.get(moved))
        return records

    kept, moved = map(min, eventually(shared))
    topics.send([b"a"], partition=kept)  # which ends any fetch that still names the other
    take(first, 1)
    second.close()
    topics.send([b"b"] * 5, partition=moved)
    eventually(is_read)
    assert 0 not in lags


@pytest.mark.parametrize("transactions", [False, True])
def test_each_client_goes_on_from_the_offsets_of_the_other(topics, transactions):
    for offset, client in enumerate([*CLIENTS, CLIENTS[0]]):
        topics.send([b"a"], partition=0)
        cluster = cluster_of(client, {"bootstrap_servers": topics.address})
        name = f"{topics.input}.{offset}" if transactions else None
        with closing(KafkaTransport(cluster, Event(), lambda problem: None, name)) as transport:
            transport.subscribe(topics.input, topics.input)
            records = eventually(lambda: transport.poll(BIG))
            assert [record.offset for record in records] == [offset]
            transport.settle(records, [])


def test_a_partition_that_goes_just_before_a_seek_is_reported_as_revoked(topics):
    topics.send([b"a"], partition=0)
    cluster = cluster_of("kafka-python", {"bootstrap_servers": topics.address})
    with closing(KafkaTransport(cluster, Event(), lambda problem: None)) as transport:
        transport.subscribe(topics.input, topics.input)
        take(transport, 1)
        transport._consumer._positions[99] = 0  # the client itself no longer has it
        transport._places.to_rewind[99] = 0
        with pytest.raises(KafkaFailure, match="gone to another member"):
            transport._consumer.seek({99: 0})
        transport._consumer.poll(0.1)
        assert transport._places.to_rewind == {}
