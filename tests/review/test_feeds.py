"""The console on Apache Kafka."""

import json
import re
import signal
import sqlite3
import sys
import time
from contextlib import closing, contextmanager

import pytest
import yaml
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions

import layerwatch
from layerwatch.connectors.kafka import follower
from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.scorer.outputs import RecordWriter
from layerwatch.review.console import serve_console
from layerwatch.review.store import Store
from scripts.local_kafka import free_port
from tests.support.clients import CLIENTS
from tests.support.models import NORMAL, STRANGE
from tests.support.reviews import NOW, Api, ageing, loss, record
from tests.support.services import eventually, get, process, running


@pytest.fixture
def config(topics, profile_folder, tmp_path):
    return topics.config(
        profile_folder, review={"listen": "127.0.0.1:0", "store": str(tmp_path / "review.db")}
    )


@contextmanager
def console(config):
    with serve_console(Settings(**config)) as url:
        yield Api(url)


def publish(topics, *records, **how):
    values = [each if isinstance(each, bytes | None) else json.dumps(each).encode() for each in records]
    topics.send(values, suffix=".review", **{"partition": 0} | how)


def counts(api):
    return {item["text"]: item["count"] for item in api.items()}


def test_a_message_retried_500_times_is_one_item_and_no_incident(topics, config, profile):
    config["review"]["sample_rate"] = 0.3
    texts = NORMAL[:100] + [STRANGE[0]] * 500
    topics.send(texts)
    flagged = {text for text, v in zip(texts, layerwatch.score(profile, texts), strict=True) if v.flagged}
    with console(config) as api:  # before its topics exist
        eventually(lambda: "does not exist yet" in " ".join(api.get("overview")["problems"]))
        with running(config, profile):
            eventually(lambda: sum(point["scored"] for point in api.get("overview")["points"]) == 600)
        eventually(lambda: sum(counts(api).values()) == len(topics.raw(".review")))
        found, sample = (
            eventually(lambda: not (o := api.get("overview"))["problems"] and o),
            api.items(kind="sample"),
        )
        assert (counts(api)[STRANGE[0]], set(api.texts(kind="flags"))) == (500, flagged)
    assert (found["incidents"], found["points"][0]["expected"]) == ([], pytest.approx(0.05))
    assert 10 < len(sample) < 50
    assert not any(item["flagged"] or item["text"] in flagged for item in sample)


def test_the_sample_is_off_by_default_and_the_same_at_a_redelivery():
    messages = [Message(Record("in", n % 3, n, 1, b""), None, "same text", None) for n in range(5000)]
    verdicts = [Verdict(0, 0.5, False, None, None, [])] * len(messages)

    def chosen(**review):
        settings = Settings(profile="p", kafka={"topics": {"input": "in"}}, review=review)
        return [output.key for output in RecordWriter(settings, "abc").reviews(messages, verdicts)]

    assert chosen() == []
    assert chosen(sample_rate=0.1) == chosen(sample_rate=0.1)
    assert len(chosen(sample_rate=0.1)) == pytest.approx(500, abs=70)


@pytest.mark.parametrize("client", CLIENTS)
def test_it_skips_what_is_no_record_and_goes_on_where_it_stopped(topics, config, client):
    config["kafka"]["client"] = client
    topics.create(".review")
    deep = json.dumps(record("deep"))[:-1] + ', "fields": ' + "[" * 600 + "]" * 600 + "}"
    publish(
        topics, record("first"), b"{", None, b"[1]", record("x", score="NaN"), deep.encode(), record("b", 1)
    )
    with console(config) as api:
        eventually(lambda: counts(api) == {"first": 1, "b": 1})
        assert api.get("overview")["unreadable"] == 4
    publish(topics, record("first"), record("not ours", 3, monitor="another"), record("first", 2))
    with console(config) as api:
        eventually(lambda: counts(api) == {"first": 2, "b": 1})
        assert api.get("overview")["unreadable"] == 0


def test_the_budget_never_takes_an_item_from_a_list_nor_after_a_restart(topics, config):
    config["review"]["max_per_hour"] = 1
    topics.create(".review")

    def arrives(api, text, score):
        publish(topics, record(f"alike {text}", score, score, time=1000))
        eventually(lambda: api.get("overview")["over_budget"] == score - 1)

    with console(config) as api:
        arrives(api, "mild", 1)
        arrives(api, "odd", 2)
        assert api.texts() == ["alike odd"]
        arrives(api, "odder", 3)
    with console(config) as api:
        arrives(api, "oddest", 4)
        assert api.texts() == ["alike odd"]


def test_new_partitions_and_a_recreated_topic_are_read_whole(topics, config, monkeypatch):
    monkeypatch.setattr(follower, "_LOOK_SECONDS", 0.3)
    admin, name = AdminClient({"bootstrap.servers": topics.address}), f"{topics.input}.review"
    topics.create(".review", partitions=1)
    publish(topics, record("a"), record("b", 1), timestamp=1000)
    with console(config) as api:
        eventually(lambda: len(counts(api)) == 2)
        admin.create_partitions([NewPartitions(name, 2)])[name].result()
        eventually(lambda: len(topics._producer.list_topics(name).topics[name].partitions) == 2)
        publish(topics, record("c", 2), partition=1)
        eventually(lambda: len(counts(api)) == 3)
    admin.delete_topics([name])[name].result()
    eventually(lambda: name not in topics.cluster.topic_names())
    topics.create(".review", partitions=1)
    producer = topics.cluster.producer()
    for offset, text in enumerate("def"):
        producer.produce(name, json.dumps(record(text, offset)), timestamp=2000)
    producer.flush()
    with console(config) as api:
        eventually(lambda: sorted(counts(api)) == list("abcdef"))


def recreate(topics, suffix, partitions):
    admin, name = AdminClient({"bootstrap.servers": topics.address}), topics.input + suffix
    admin.delete_topics([name])[name].result()
    eventually(lambda: name not in topics.cluster.topic_names())
    topics.create(suffix, partitions=partitions)


def produce(topics, suffix, records, partitions=1):
    """With one timestamp, and by a new producer, which knows nothing of an earlier topic."""
    producer = topics.cluster.producer()
    for n, each in enumerate(records):
        producer.produce(
            topics.input + suffix, json.dumps(each), partition=n % partitions, timestamp=NOW // 2
        )
    producer.flush()


def losses(api):
    return [
        (each["topic"], each["cause"], each["times"], each["offsets"])
        for each in api.get("overview")["losses"]
    ]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_topic_that_is_recreated_and_passes_the_old_offset_is_read_whole(
    topics, config, client, monkeypatch, caplog
):
    monkeypatch.setattr(follower, "_LOOK_SECONDS", 0.3)
    config["kafka"]["client"], name = client, f"{topics.input}.review"

    def flags(word, count, partitions=1):
        produce(topics, ".review", [record(f"{word} {n}", n) for n in range(count)], partitions)

    topics.create(".review", partitions=2)
    started = time.time()
    flags("first", 100, partitions=2)
    with console(config) as api:
        eventually(lambda: len(counts(api)) == 100)
        recreate(topics, ".review", 2)
        flags("running", 160, partitions=2)
        eventually(lambda: len(counts(api)) == 260)
        assert losses(api) == [(name, "recreated", 1, None)]
        times = dict(re.findall(r'last_loss_timestamp_seconds{cause="(\w+)".* (.*)', api.ask("/metrics")[1]))
        assert (float(times["recreated"]) >= started, float(times["retention"])) == (True, 0)
        assert any(name in line and "recreated" in line for line in caplog.messages)
    recreate(topics, ".review", 1)
    flags("away", 90)
    with console(config) as api:
        eventually(lambda: len(counts(api)) == 350)
    flags("later", 1)
    with console(config) as api:
        eventually(lambda: len(counts(api)) == 351)
        assert (set(counts(api).values()), losses(api)) == ({1}, [(name, "recreated", 2, None)])


def test_what_retention_deleted_unread_is_shown_once(topics, config):
    admin, name = AdminClient({"bootstrap.servers": topics.address}), f"{topics.input}.alerts"
    topics.create(".alerts", partitions=1)
    produce(topics, ".alerts", [loss()])
    with console(config) as api:
        eventually(lambda: losses(api) == [("in", "retention", 1, 40)])
    for round in (1, 2):  # the second time, nothing was read since the first loss
        produce(topics, ".alerts", [ageing(n) for n in range(30)])
        for deleting in admin.delete_records([TopicPartition(name, 0, 1 + 30 * round)]).values():
            deleting.result()
        with console(config) as api:
            eventually(lambda: (name, "retention", round, 30 * round) in losses(api))  # noqa: B023
            assert f'offsets_lost_total{{monitor="test",topic="{name}"}} 30.0' in api.ask("/metrics")[1]
    produce(topics, ".alerts", [ageing()])
    with console(config) as api:
        eventually(lambda: api.get("overview")["ageing"])
        assert (name, "retention", 2, 60) in losses(api)


def test_a_loss_shows_though_the_console_had_read_nothing_yet(topics, config):
    admin, name = AdminClient({"bootstrap.servers": topics.address}), f"{topics.input}.review"
    topics.create(".review", partitions=1)
    with console(config), closing(sqlite3.connect(config["review"]["store"])) as database:
        eventually(lambda: database.execute("SELECT 1 FROM positions WHERE topic = ?", [name]).fetchall())
    produce(topics, ".review", [record(f"text {n}", n) for n in range(9)])
    for deleting in admin.delete_records([TopicPartition(name, 0, 7)]).values():
        deleting.result()
    with console(config) as api:
        eventually(lambda: len(counts(api)) == 2)
        assert losses(api) == [(name, "retention", 1, 7)]


def test_a_store_that_fails_is_reported_and_loses_nothing(topics, config, monkeypatch):
    topics.create(".review")
    publish(topics, record("a"), record("b", 1))
    connect = Store._connect

    def read_only(store):
        (database := connect(store)).execute("PRAGMA query_only = ON")
        return database

    Store(Settings(**config).review.store, create=True).close()
    monkeypatch.setattr(Store, "_connect", read_only)
    with console(config) as api:
        eventually(lambda: "readonly database" in " ".join(api.get("overview")["problems"]))
        monkeypatch.undo()
        eventually(lambda: counts(api) == {"a": 1, "b": 1})


def test_the_command_survives_a_kill_and_needs_no_model(topics, config, tmp_path):
    config["review"]["listen"] = f"127.0.0.1:{free_port()}"
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-X", "importtime", "-m", "layerwatch", "review", "serve", "--config", path]
    api, log = Api(f"http://{config['review']['listen']}"), tmp_path / "log"
    topics.create(".review")
    publish(topics, *(record(f"text {n % 1500}", n) for n in range(3000)), partition=None)
    with process(command, log):
        eventually(lambda: get(f"{api.url}/healthz")[0] == 200 and api.items(limit=1))
        assert api.decide(api.items(limit=1), "out_of_scope")[0] == 200
    with process(command, log) as child:
        eventually(lambda: get(f"{api.url}/healthz")[0] == 200 and sum(counts(api).values()) >= 3000)
        assert (set(counts(api).values()), len(api.items(state="out_of_scope"))) == ({2}, 1)
        child.send_signal(signal.SIGTERM)
        assert child.wait(60) == 0
    assert f"console is at {api.url}" in log.read_text()
    assert " torch\n" not in log.read_text()
