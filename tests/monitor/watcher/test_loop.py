"""The watcher on Apache Kafka, when its topics lose records. The scorer's records are made up."""

import logging
from threading import Event, Thread

import pytest

from layerwatch.connectors.kafka.confluent.cluster import ConfluentCluster
from layerwatch.connectors.kafka.interface import ConsumerLag, Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.incidents import Incidents
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.scorer.outputs import RecordWriter
from layerwatch.monitor.service import Service
from tests.support.services import eventually, running
from tests.support.streams import START, Traffic, baseline

TRAFFIC = Traffic()
MESSAGES = TRAFFIC(300) + TRAFFIC(600, 0.4)


class Monitor:
    def __init__(self, topics, **config):
        self.topics, self.config = topics, topics.config("unused", window={"grace_seconds": 0}, **config)
        self.settings = Settings(**self.config)
        self.writer = RecordWriter(self.settings, "first", baseline())
        topics.create(".scores", partitions=1)

    def score(self, first, last, expired=0):
        outputs, now = [], START + 2_000_000 + last
        for at in range(first, last, 20):
            records = [Record("in", 0, n, START + n * 1000, b"") for n in range(at, at + 20)]
            texts, segments, verdicts = zip(*MESSAGES[at : at + 20], strict=True)
            messages = list(map(Message, records, [None] * 20, texts, segments))
            outputs += self.writer.scores(records, messages, verdicts, 1, now)
        outputs.append(self.writer.progress(ConsumerLag(1, {0: 0}, expired), now))
        self.topics.send([output.value for output in outputs], partition=0, suffix=".scores")

    def drain(self):
        Service(self.settings, "watcher").run(Event(), until_idle=0)

    def total(self):
        return sum(window["scored"] for window in self.topics.windows())

    def alerts(self, kind):
        return [record for record in self.topics.read(".alerts") if record["type"] == kind]

    def losses(self):
        name = self.topics.input
        return [(r["topic"].replace(name, "in"), r["cause"], r["offsets"]) for r in self.alerts("loss")]


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_scores_topic_that_is_recreated_while_the_watcher_is_away(topics, monkeypatch, has_ids):
    if not has_ids:
        monkeypatch.setattr(ConfluentCluster, "topic_id", lambda self, topic: None)
    monitor = Monitor(topics)
    monitor.score(0, 300)
    monitor.drain()
    topics.recreate(".scores", partitions=1)
    monitor.score(300, 900)
    monitor.drain()
    assert (monitor.total(), monitor.losses()) == (900, [("in.scores", "recreated", None)])
    assert list(Incidents(monitor.settings).pages()) == [monitor.alerts("incident")[0]["id"]]


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_a_scores_topic_that_is_recreated_under_the_watcher_before_its_next_checkpoint(topics, delivery):
    monitor = Monitor(topics, delivery=delivery)
    monitor.score(0, 20)
    with running(monitor.config, None, "watcher") as watcher:
        eventually(lambda: watcher.metric("drift_tested_total") == 20)
        monitor.score(20, 300)
        eventually(lambda: watcher.metric("drift_tested_total") == 300)
        topics.recreate(".scores", partitions=1)
        monitor.score(300, 900)
        eventually(lambda: monitor.total() == 900 and watcher.metric("drift_active"))
        assert watcher.metric("losses_total") == 1
        assert watcher.metric("last_loss_timestamp_seconds") > START / 1000
    assert monitor.losses() == [("in.scores", "recreated", None)]


def test_what_a_killed_publisher_last_sent_is_tested_and_its_windows_close(topics):
    monitor = Monitor(topics)
    records = [Record("serve-1", 0, n, START + n * 1000, b"") for n in range(len(MESSAGES))]
    texts, segments, verdicts = zip(*MESSAGES, strict=True)
    messages = list(map(Message, records, [None] * len(records), texts, segments))
    # The first has yet to send its verdicts, and so holds back the messages of the second.
    silent, busy = (
        RecordWriter(monitor.settings, "first", baseline(), name) for name in ("serve-0", "serve-1")
    )
    outputs = [silent.progress(ConsumerLag(1, {0: 1}, 0), sent := records[-1].timestamp, False)]
    outputs += busy.scores(records, messages, verdicts, 1, sent)
    topics.send([output.value for output in outputs], partition=0, suffix=".scores")
    window = monitor.settings.window.model_copy(update={"stall_seconds": 0.2})
    service, stop = Service(monitor.settings.model_copy(update={"window": window}), "watcher"), Event()
    (thread := Thread(target=service.run, args=[stop])).start()
    try:
        eventually(lambda: monitor.total() == len(MESSAGES) and monitor.alerts("incident"))
    finally:
        stop.set()
        thread.join()
    assert all(window["closed"] for window in topics.windows())


def test_a_first_start_is_calm_and_a_lost_checkpoint_and_retention_are_told(topics, caplog):
    monitor = Monitor(topics)
    monitor.score(0, 100)
    monitor.drain()
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []

    topics.recreate(".state", partitions=1, cleanup_policy="compact")
    monitor.drain()
    assert (monitor.total(), monitor.losses()) == (100, [("in.state", "checkpoint", None)])
    assert "has no checkpoint of test" in caplog.text

    monitor.score(100, 200)
    topics.expire(".scores")
    monitor.score(200, 300, expired=40)
    monitor.drain()
    assert monitor.total() == 200
    assert sorted(monitor.losses()[1:]) == [("in", "retention", 40), ("in.scores", "retention", 6)]
