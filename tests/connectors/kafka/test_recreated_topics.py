"""A topic that is deleted and made again is read whole and once, by both clients."""

from contextlib import closing
from itertools import product
from threading import Event

import pytest

from layerwatch.connectors.kafka.client import KafkaFailure
from layerwatch.connectors.kafka.embedded import embedded_broker
from layerwatch.connectors.kafka.interface import Output, PollLimits, TransactionAborted
from layerwatch.connectors.kafka.topic_identity import TopicIdentity
from layerwatch.connectors.kafka.transport import KafkaTransport
from tests.connectors.kafka.changes import recreate, send, usually_on
from tests.support.clients import CLIENTS, FULL_MATRIX, cases, caught_up, cluster_of, take
from tests.support.services import Topics, eventually, running


def by_time(record):
    return record.timestamp


def seen(records):
    return sorted((record.partition, record.offset, record.value, record.topic_id) for record in records)


class Store:
    def __init__(self, offset=None, topic_id=None):
        self.offset, self.id, self.calls = offset, topic_id, []

    def on_assign(self, partition):
        self.calls.append("assigned")
        return self.offset

    def topic_id(self):
        return self.id

    def on_revoke(self, partition):
        self.calls.append("revoked")


@pytest.mark.parametrize("transactions", [False, True])
def test_a_topic_that_passes_the_old_offset_is_read_whole(topics, join, transactions):
    transport = join(transactions=transactions, abreast_by=by_time, from_latest=True)
    eventually(lambda: caught_up(transport))
    old = send(topics, b"old", 500)
    transport.settle(records := take(transport, 500), [])
    assert seen(records) == old
    recreate(topics)
    new = send(topics, b"new", 800)
    transport.settle(records := take(transport, 800), [])
    assert seen(records) == new
    assert (eventually(lambda: caught_up(transport)).topic_id, topics.committed()) == (new[0][3], 800)


@pytest.mark.parametrize(("partitions", "transactions"), [(1, True), (5, False)])
@usually_on("confluent-kafka")
def test_a_batch_in_hand_is_delivered_and_the_new_partitions_are_read(topics, join, partitions, transactions):
    topics.create(".out", partitions=1)
    send(topics, b"old", 30)
    transport = join({"topic.metadata.refresh.interval.ms": 3000}, transactions=transactions)
    records = take(transport, 30)
    recreate(topics, partitions)
    new = send(topics, b"new", 60, partitions)
    transport.settle(records, [Output(f"{topics.input}.out", "key", b"1")])
    assert seen(take(transport, 60)) == new
    assert eventually(lambda: topics.read(".out")) == [1]
    eventually(lambda: (lag := caught_up(transport)) and len(lag.lags) == lag.partitions == partitions)


@usually_on("kafka-python")
def test_what_was_fetched_from_the_old_topic_never_gets_the_new_id(topics, join):
    send(topics, b"old", 3000)
    transport = join()
    eventually(lambda: transport.poll(PollLimits(1, 10**6, 1)))
    recreate(topics)
    new = send(topics, b"new", 30)
    assert seen(take(transport, 30)) == new


@usually_on("confluent-kafka")
def test_old_offsets_that_land_on_the_new_topic_skip_nothing_after_a_restart(topics, join):
    send(topics, b"old", 30)
    first = join()
    records = take(first, 30)
    recreate(topics)
    new = send(topics, b"new", 60)
    first.settle(records, [])
    assert topics.committed() == 30
    first.close()
    first.close = lambda: None
    assert seen(take(join(from_latest=True), 60)) == new


@usually_on("confluent-kafka")
def test_what_another_replica_has_settled_of_the_new_topic_is_not_read_again(topics, join):
    send(topics, b"old", 30)
    late = join({"session.timeout.ms": 1500, "max.poll.interval.ms": 1500})
    late.settle(take(late, 30), [])
    recreate(topics)
    send(topics, b"settled", 60)
    other = join()
    other.settle(take(other, 60), [])
    other.close()
    other.close = lambda: None
    new = send(topics, b"new", 6)
    assert seen(take(late, 6)) == new


@usually_on("confluent-kafka")
def test_a_topic_that_ends_at_the_old_offset_is_noticed_without_a_record(topics, join):
    recreate(topics, 1)
    send(topics, b"old", 5, 1)
    store = Store()
    transport = join(offset_store=store)
    take(transport, 5)
    recreate(topics, 1)
    new = send(topics, b"new", 5, 1)
    assert seen(take(transport, 5)) == new
    assert store.calls == ["assigned"]


@pytest.mark.parametrize("is_same", [True, False], ids=["its topic", "an earlier topic"])
@usually_on("confluent-kafka")
def test_a_stored_offset_holds_only_in_its_own_topic(topics, join, is_same):
    sent = send(topics, b"a", 30)
    transport = join(offset_store=Store(7, sent[0][3] if is_same else "0" * 31 + "1"))
    wanted = [each for each in sent if each[1] >= 7 or not is_same]
    assert seen(take(transport, len(wanted))) == wanted


@pytest.mark.parametrize("in_mid_batch", [False, True])
@usually_on("confluent-kafka")
def test_without_ids_the_loss_of_the_groups_offsets_tells(topics, join, without_ids, in_mid_batch):
    send(topics, b"old", 30)
    transport = join()
    records = take(transport, 30)
    if not in_mid_batch:
        transport.settle(records, [])
    recreate(topics)
    eventually(lambda: topics.committed() == 0)
    new = send(topics, b"new", 60)
    if in_mid_batch:
        transport.settle(records, [])
    assert seen(take(transport, 60)) == [(*each[:3], None) for each in new]


@usually_on("confluent-kafka")
def test_a_batch_whose_topic_cannot_be_confirmed_is_read_again(topics, join, monkeypatch):
    transport, failures, check = (
        join(abreast_by=by_time),
        [KafkaFailure("timed out")] * 2,
        TopicIdentity.check,
    )
    eventually(lambda: caught_up(transport))

    def failing(identity):
        if failures and transport._collector.batch:
            raise failures.pop()
        return check(identity)

    monkeypatch.setattr(TopicIdentity, "check", failing)
    sent = send(topics, b"a", 30)
    assert (seen(take(transport, 30)), failures, join.problems[-1]) == (sent, [], None)
    assert any("cannot tell whether" in str(problem) for problem in join.problems)


def test_a_broker_without_an_admin_api_is_read():
    with embedded_broker() as address:
        topics = Topics(address)
        topics.send([b"a"] * 3)
        cluster = cluster_of("confluent-kafka", {"bootstrap_servers": address})
        with closing(KafkaTransport(cluster, Event(), print)) as transport:
            transport.subscribe(topics.input, "group")
            assert [record.topic_id for record in take(transport, 3)] == [None] * 3


@usually_on("confluent-kafka")
def test_retention_is_counted_where_nothing_was_ever_read(topics, join):
    first = join()
    eventually(lambda: caught_up(first))
    first.close()
    first.close = lambda: None
    send(topics, b"a", 30)
    topics.expire(partition=0)
    topics.expire(partition=1, before=4)
    second = join()
    second.settle(take(second, 16), [])
    assert eventually(lambda: caught_up(second)).expired == 14
    assert topics.committed() == 30


@pytest.mark.parametrize(
    ("change", "transactions"),
    list(product(["recreated", "smaller", "deleted"], [False, True]))
    if FULL_MATRIX
    else [("smaller", False)],
)
def test_outputs_reach_a_topic_that_changes_under_the_producer(topics, join, change, transactions):
    def outputs(value):
        return [Output(f"{topics.input}.out", f"key {n}", value) for n in range(20)]

    topics.create(".out")
    send(topics, b"a", 3)
    transport = join(transactions=transactions)
    records = take(transport, 3)
    transport.settle([], outputs(b"1"))
    if change == "deleted":  # the broker creates it again
        topics.delete(".out")
        eventually(lambda: f"{topics.input}.out" not in topics.cluster.topic_names())
    else:
        recreate(topics, 1 if change == "smaller" else 3, ".out")
    settle_in_the_end(transport, records, outputs(b"2"))
    found = eventually(lambda: topics.raw(".out"))
    assert (len({message.key() for message in found}), topics.committed()) == (20, 3)
    assert len(found) == 20 or not transactions


def settle_in_the_end(transport, records, outputs):
    try:
        transport.settle(records, outputs)
    except TransactionAborted:
        transport.settle(take(transport, len(records)), outputs)


@pytest.mark.parametrize(
    ("client", "delivery"),
    cases(
        [("confluent-kafka", "at_least_once")],
        [("kafka-python", "at_least_once"), *product(CLIENTS, ["exactly_once"])],
    ),
)
def test_a_running_monitor_scores_500_and_then_800(topics, profile, client, delivery):
    with running(topics.config("unused", {"client": client}, delivery=delivery), profile) as monitor:
        send(topics, b'{"text": "old"}', 500)
        eventually(lambda: monitor.metric("messages_scored_total") == 500)
        recreate(topics)
        send(topics, b'{"text": "new"}', 800)
        eventually(lambda: sum(window["scored"] for window in topics.windows()) == 1300)
        assert monitor.metric("messages_scored_total") == 1300


@usually_on("confluent-kafka")
def test_a_client_that_fetches_nothing_from_the_new_topic_is_replaced(topics, join, monkeypatch):
    monkeypatch.setattr("layerwatch.connectors.kafka.stalls._SECONDS", 0.2)
    send(topics, b"old", 30)
    transport = join()
    transport.settle(take(transport, 30), [])
    deaf = transport._consumer
    monkeypatch.setattr(deaf, "poll", lambda seconds, poll=deaf.poll: poll(seconds) and None)
    recreate(topics)
    new = send(topics, b"new", 60)
    assert seen(take(transport, 60)) == new
