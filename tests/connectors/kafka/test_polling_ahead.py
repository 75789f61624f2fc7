"""A poll while the last batch is still to be settled commits nothing of it, whatever happens meanwhile."""

from contextlib import suppress
from unittest.mock import Mock

import pytest

from layerwatch.connectors.kafka.client import KafkaFailure
from layerwatch.connectors.kafka.interface import PollLimits, Rewound, TransactionAborted
from tests.support.clients import BIG, caught_up, take
from tests.support.services import eventually

FIVE = PollLimits(max_messages=5, max_bytes=10**6, max_wait=5)


def places(records):
    return sorted((record.partition, record.offset) for record in records)


def test_batches_are_committed_one_by_one(topics, join):
    topics.send(["a"] * 10, partition=0)
    transport = join()
    first = eventually(lambda: transport.poll(FIVE))
    second = eventually(lambda: transport.poll(FIVE, ahead=True))
    assert topics.committed() == 0
    transport.settle(first, [])
    assert (transport.poll(FIVE, ahead=True), topics.committed()) == ([], 5)
    transport.settle(second, [])
    assert topics.committed() == 5 + len(second)


def test_a_revocation_voids_the_batch_in_hand_and_all_of_it_is_read_again(topics, join):
    topics.send(["a"] * 9)
    first = join()
    in_hand, second, again = take(first, 9), join(), []
    with pytest.raises(Rewound):
        eventually(lambda: again.extend(second.poll(BIG)) or first.poll(BIG, ahead=True))
    eventually(lambda: again.extend(first.poll(BIG) + second.poll(BIG)) or len(again) >= 9)
    assert (places(again), topics.committed()) == (places(in_hand), 0)


def test_old_offsets_are_not_committed_in_a_recreated_topic_without_an_id(topics, join, without_ids):
    topics.send([b"old"] * 15, partition=0)
    transport = join()
    transport.settle(eventually(lambda: transport.poll(FIVE)), [])
    first = transport.poll(FIVE)
    second = eventually(lambda: transport.poll(FIVE, ahead=True))
    topics.recreate()
    topics.send([b"new"] * 20, partition=0)
    eventually(lambda: topics.committed() == 0)
    transport.settle(first, [])  # which notices
    with suppress(Rewound):
        transport.settle(second, [])
    assert topics.committed() == 0


def test_a_gap_that_retention_left_is_not_committed_past_the_batch_in_hand(topics, join):
    topics.send(["a"] * 20, partition=0)
    transport = join()
    eventually(lambda: transport.poll(FIVE))
    topics.expire(before=15)
    transport._consumer.seek({0: 5})  # as if it had fetched no further
    records = eventually(lambda: transport.poll(FIVE, ahead=True))
    assert (records[0].offset, transport.consumer_lag().expired, topics.committed()) == (15, 10, 0)


def test_a_rewind_does_not_go_back_before_settled_batches_whose_commits_failed(topics, join, monkeypatch):
    topics.send(["a"] * 15, partition=0)
    transport = join()
    first = eventually(lambda: transport.poll(FIVE))
    monkeypatch.setattr(transport._consumer, "commit", Mock(side_effect=KafkaFailure("a rebalance")))
    transport.settle(first, [])
    transport.settle(transport.poll(FIVE), [])
    in_hand = transport.poll(FIVE)
    monkeypatch.undo()
    transport._forget_positions()  # as when another partition is revoked
    assert (take(transport, 5), topics.committed()) == (in_hand, 10)


def test_a_transaction_that_did_commit_is_not_undone_by_an_earlier_failed_commit(topics, join, monkeypatch):
    topics.send(["a"] * 5, partition=0)
    transport = join(transactions=True)
    monkeypatch.setattr(transport._consumer, "commit", Mock(side_effect=KafkaFailure("timed out")))
    records, producer = take(transport, 5), transport._delivery._producer

    def unanswered(*arguments, commit=producer.commit):
        commit(*arguments)
        raise KafkaFailure("timed out")

    monkeypatch.setattr(producer, "commit", unanswered)
    with pytest.raises(TransactionAborted):
        transport.settle(records, [])
    monkeypatch.undo()
    eventually(lambda: caught_up(transport) and not transport.poll(BIG))
    assert topics.committed() == 5
