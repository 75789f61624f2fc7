"""The loop with a fast model, whose work overlaps Kafka's."""

import json
import random
from threading import Event, current_thread
from unittest.mock import Mock

import pytest

from layerwatch.connectors.kafka.interface import ConsumerLag, PollLimits, Record, Rewound
from layerwatch.errors import ServiceError
from layerwatch.monitor.config.settings import BatchSettings, Settings
from layerwatch.monitor.health import Health
from layerwatch.monitor.messages.decoding import Decoder
from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.scorer import loop, pace
from layerwatch.monitor.scorer.pace import Pace
from tests.support.models import NORMAL
from tests.support.scores import messages_of
from tests.support.services import eventually, running

TOTAL, BATCH = 200, 5


@pytest.fixture(autouse=True)
def always_fast(monkeypatch):
    monkeypatch.setattr(pace, "_FAST_BATCHES", 0)
    monkeypatch.setattr(loop, "_OVERLAP_SECONDS", 60)


class Group:
    """A transport with one partition. It rewinds and rebalances at random, and checks every commit."""

    def __init__(self, trouble=0.0, seed=0):
        self.stop, self.scored, self.group_metadata = Event(), [], 0
        self.position = self.committed = self.polls_ahead = 0
        self._trouble, self._random = trouble, random.Random(seed)

    def run(self, profile):
        kafka = {"bootstrap_servers": "127.0.0.1:9092", "topics": {"input": "in"}}
        settings = Settings(profile="p", kafka=kafka, batch={"max_messages": BATCH}, cache={"max_texts": 0})
        shared = Metrics("test"), Health(), Mock(own_member=lambda _: self)
        loop.Scorer(settings, {None: profile}, self, *shared, {}, Event()).run(self.stop)

    def poll(self, limits, ahead=False):
        assert self.position - self.committed <= (BATCH if ahead else 0)
        self.polls_ahead += ahead
        self.group_metadata += self._random.random() < self._trouble
        if ahead:
            self._perhaps_rewind()
        offsets = range(self.position, min(self.position + limits.max_messages, TOTAL))
        self.position = offsets.stop
        return [Record("in", 0, offset, None, NORMAL[offset % 50].encode()) for offset in offsets]

    def settle(self, records, outputs):
        self._perhaps_rewind()
        assert records[0].offset == self.committed
        self.committed = records[-1].offset + 1
        self.scored += [each for output in outputs for each in messages_of(json.loads(output.value))]
        if self.committed == TOTAL:
            self.stop.set()

    def consumer_lag(self):
        return None

    def read_notes(self, partitions, topic_id):
        return {}

    def write_notes(self, notes, topic_id):
        assert notes[0][0] == self.committed, "a note would commit an unsettled batch"

    def _perhaps_rewind(self):
        if self._random.random() < self._trouble:
            self.position = self.committed
            raise Rewound


@pytest.mark.parametrize(("trouble", "seed"), [(0, 0), (0.15, 1), (0.15, 2)])
def test_batches_are_settled_in_order_and_once_through_rewinds_and_rebalances(profile, trouble, seed):
    (group := Group(trouble, seed)).run(profile)
    assert group.polls_ahead >= 10
    assert [each["offset"] for each in group.scored] == list(range(TOTAL))
    expected = [verdict.score for verdict in profile.judge(profile.encoder.encode(NORMAL[:50]))]
    assert [each["score"] for each in group.scored] == pytest.approx(expected * 4, abs=5e-3, rel=5e-3)


def test_the_model_stays_in_its_thread_and_a_stop_settles_all_that_was_read(profile, monkeypatch):
    group, encode, threads = Group(), profile.encoder.encode, []

    def encode_then_stop(texts):
        threads.append(current_thread())
        if len(threads) == 6:
            group.stop.set()
        return encode(texts)

    monkeypatch.setattr(profile.encoder, "encode", encode_then_stop)
    group.run(profile)
    assert (group.committed, group.position, set(threads)) == (7 * BATCH, 7 * BATCH, {current_thread()})


def test_a_model_that_breaks_commits_only_the_batches_before(profile, monkeypatch):
    group, encode, calls = Group(), profile.encoder.encode, iter(range(5))
    monkeypatch.setattr(profile.encoder, "encode", lambda texts: (next(calls), encode(texts))[1])
    with pytest.raises(ServiceError, match="The model fails"):
        group.run(profile)
    assert group.committed == 5 * BATCH


def registry_fails_from(offset, monkeypatch, then):
    """`then` is called at each failure."""
    decode = Decoder.__call__

    def failing(decoder, records):
        if records[0].offset < offset:
            return decode(decoder, records)
        then()
        raise ServiceError("The schema registry is down.")

    monkeypatch.setattr(Decoder, "__call__", failing)


def test_a_stop_while_the_next_batch_waits_for_the_registry_commits_the_one_judged(profile, monkeypatch):
    group = Group()
    registry_fails_from(5 * BATCH, monkeypatch, then=group.stop.set)
    group.run(profile)
    assert group.committed == 5 * BATCH


def test_a_model_that_breaks_does_not_wait_for_the_other_threads_outage_to_end(profile, monkeypatch):
    group, encode, calls, waits = Group(), profile.encoder.encode, iter(range(4)), []
    registry_fails_from(
        5 * BATCH, monkeypatch, then=lambda: waits.append(group.stop.wait(60)) or group.stop.set()
    )
    monkeypatch.setattr(profile.encoder, "encode", lambda texts: (next(calls), encode(texts))[1])
    with pytest.raises(ServiceError, match="The model fails"):
        group.run(profile)
    assert (group.committed, waits) == (4 * BATCH, [True])


@pytest.mark.parametrize("rewound_in", ["poll", "settle"])
def test_expired_offsets_are_reported_once_through_a_rewind(profile, monkeypatch, rewound_in):
    monkeypatch.setattr(loop, "_PROGRESS_SECONDS", 0)
    told, failures = [], [Rewound]

    class Expired(Group):
        def consumer_lag(self):
            return ConsumerLag(1, {0: 1}, expired=11)

        def poll(self, limits, ahead=False):
            if ahead and rewound_in == "poll" and failures:
                self.position = self.committed
                raise failures.pop()
            return super().poll(limits, ahead)

        def settle(self, records, outputs):
            if records:
                super().settle(records, outputs)
            elif rewound_in == "settle" and failures:
                raise failures.pop()
            else:
                told.append(json.loads(outputs[0].value).get("expired", 0))

    Expired().run(profile)
    assert (sum(told), failures) == (11, [])


@pytest.mark.parametrize(
    ("client", "delivery"), [("confluent-kafka", "exactly_once"), ("kafka-python", "at_least_once")]
)
def test_a_backlog_on_kafka_gives_each_verdict_once_and_is_not_called_idle(topics, profile, client, delivery):
    topics.send(NORMAL[:50] * 6)
    config = topics.config(
        profile="p", kafka={"client": client}, delivery=delivery, batch={"max_messages": 16}
    )
    with running(config, profile, "scorer"):
        eventually(lambda: topics.committed() == 300)
    offsets = {partition: [] for partition in range(3)}
    for record in topics.read(".scores"):
        assert all(len(offsets[partition]) == 100 for partition in record.get("idle", ()))
        if record["type"] == "scores":
            offsets[record["partition"]] += [each["offset"] for each in messages_of(record)]
    assert list(offsets.values()) == [list(range(100))] * 3


def test_only_a_model_that_has_lately_been_fast_gets_larger_batches(monkeypatch):
    monkeypatch.setattr(pace, "_FAST_BATCHES", 3)
    paces = free, fixed = (
        Pace(BatchSettings(), False),
        Pace(BatchSettings(max_messages=7, max_bytes=99), False),
    )
    sizes = []
    for texts, seconds in [(256, 0.01), (0, 0.001), (256, 0.01), (256, 0.01), (0, 0.001), (4096, 5)]:
        for each in paces:
            each.add(texts, seconds)
        sizes.append(free.limits.max_messages)
        assert fixed.limits == PollLimits(7, 99, BatchSettings().max_wait_ms / 1000)
    assert sizes == [256, 256, 256, 4096, 4096, 256]
