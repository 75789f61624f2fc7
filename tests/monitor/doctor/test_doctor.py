import json
import re
import socket
from threading import Event

import pytest
import yaml

import layerwatch
from layerwatch.connectors.kafka.confluent.cluster import ConfluentCluster
from layerwatch.monitor.doctor import access, checks
from layerwatch.monitor.profile.profile import Profile
from tests.support.models import CALIBRATION, NORMAL, REFERENCE, STRANGE
from tests.support.registry import avro, framed, registry

OUTPUTS = ["review", "dead_letter", "scores", "windows", "alerts", "state"]
CLIENTS = ["confluent-kafka", "kafka-python"]


class Report:
    def __init__(self, status, out, err):
        self.status, self.all = status, out + err
        self.lines = [(line[:8].strip(), line[8:23].strip(), line[23:]) for line in out.splitlines()]

    def marked(self, mark):
        return [name for given, name, _ in self.lines if given == mark]

    def __getitem__(self, check):
        return " ".join(f"{mark}: {words}" for mark, name, words in self.lines if name == check)


@pytest.fixture
def doctor(cli, tmp_path):
    def run(config, *flags):
        (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        report = Report(*cli("doctor", "--config", path, *flags))
        print(report.all)
        assert "Traceback" not in report.all
        return report

    return run


@pytest.fixture
def no_broker(monkeypatch):
    monkeypatch.setattr(access, "BROKER_SECONDS", 0.1)
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))  # holds the port, and refuses connections
        yield {"bootstrap_servers": f"127.0.0.1:{holder.getsockname()[1]}", "topics": {"input": "in"}}


def own_topics(topics):
    return {name.removeprefix(topics.input) for name in topics.cluster.topic_names() if topics.input in name}


@pytest.mark.parametrize("client", CLIENTS)
def test_it_changes_nothing_until_asked_to_create_topics(client, doctor, topics, profile_folder, profile):
    topics.send(NORMAL[:12])
    config = topics.config(profile_folder, {"client": client}, delivery="exactly_once")
    report = doctor(config)
    assert (report.status, report.marked("warning")) == (0, OUTPUTS)
    assert "--create-topics" in report["state"]
    assert (own_topics(topics), topics.committed()) == ({""}, 0)

    report = doctor(config, "--create-topics")
    groups = ["scorer group", "transactions", "watcher group", "transactions"]
    rest = ["messages", "profile", "device", "verdicts"]
    assert (report.status, report.marked("ok")) == (
        0,
        ["config", "broker", "input", *OUTPUTS, *groups, *rest],
    )
    assert own_topics(topics) == {"", ".review", ".dead", ".scores", ".windows", ".alerts", ".state"}
    assert (topics.raw(".scores"), topics.committed()) == ([], 0)
    flagged = sum(verdict.flagged for verdict in layerwatch.score(profile, NORMAL[:12]))
    assert report["verdicts"] == f"ok: {flagged} of 12 texts would be flagged."
    assert profile.id in report["profile"]
    assert report["device"] == "ok: cpu, at fp32."


def test_every_fault_is_reported_in_one_run(doctor, topics, tmp_path):
    topics.create(".state")
    topics.create(".review", max_message_bytes=900_000)
    topics.send([json.dumps({"id": 1, "body": {"message": "hello"}}).encode()] * 2)
    report = doctor(topics.config(tmp_path / "absent", device="cuda:99", webhook={"url": "hooks/hunter2"}))
    assert report.status == 2
    assert report.marked("failed") == ["webhook", "review", "state", "messages", "profile", "device"]
    assert "max.message.bytes to 901000" in report["review"]
    assert "not compacted" in report["state"]
    assert "fields with text: body.message" in report["messages"]
    assert "absent" in report["profile"]
    assert "hunter2" not in report.all


def test_a_mistyped_input_is_not_created(doctor, topics, profile_folder):
    config = topics.config(profile_folder, {"topics": {"input": f"{topics.input}x"}})
    report = doctor(config, "--role", "scorer", "--create-topics")
    assert (report.status, report.marked("failed"), report.marked("warning")) == (2, ["input"], ["messages"])
    assert f"did you mean {topics.input}?" in report["input"]
    assert own_topics(topics) == {"", "x.review", "x.dead", "x.scores"}


def test_a_watcher_needs_no_profile_and_no_input(doctor, topics, tmp_path):
    topics.create(".state", cleanup_policy="compact,delete")
    report = doctor(topics.config(tmp_path / "absent"), "--role", "watcher")
    assert (report.status, report.marked("ok")) == (0, ["config", "broker", "watcher group"])
    assert "also deletes" in report["state"]


def test_labels_are_tried_and_a_short_retention_is_named(doctor, topics):
    topics.create(".true", retention_ms=2 * 86_400_000)
    topics.send([b'{"id": 1, "category": "a"}'], suffix=".true")
    config = topics.config("unused", {"topics": {"input": topics.input, "labels": f"{topics.input}.true"}})
    report = doctor(config, "--role", "watcher")
    assert (report.status, report.marked("failed")) == (2, ["true labels"])
    assert "labels.label (label) finds nothing" in report["true labels"]
    assert "keeps records for 2 days" in report["true labels"]


def test_a_text_is_shown_redacted_and_harmless(doctor, topics, profile_folder):
    config = topics.config(profile_folder, redact={"emails": True})
    assert "no recent messages" in doctor(config, "--role", "scorer")["messages"]
    # The address lies across the cut.
    topics.send(["[bold]a[/]\x1b[2J\nb :smile:" + "." * 28 + " annabel.lee@example.org and more"])
    report = doctor(config, "--role", "scorer")
    assert r'"[bold]a[/]\x1b[2J b :smile:' + "." * 28 + ' [email]..."' in report["messages"]
    assert "anna" not in report.all


def test_a_few_texts_are_shown_and_misread_values_fail(doctor, topics, profile_folder):
    topics.send([json.dumps({"text": text}).encode() for text in ("one", "one", "two", "three", "four")])
    report = doctor(topics.config(profile_folder), "--role", "scorer")
    assert len(set(re.findall('"(one|two|three|four)"', report["messages"]))) == 3
    report = doctor(topics.config(profile_folder, message={"format": "text"}), "--role", "scorer")
    assert (report.status, "Most texts look like JSON" in report["messages"]) == (2, True)
    topics.send([b"\n\x03a-1\x12\x02hi"])
    report = doctor(topics.config(profile_folder), "--role", "scorer")
    assert (report.status, "looks like Protobuf" in report["messages"]) == (2, True)


def test_odd_traffic_gives_warnings(doctor, topics, model, tmp_path):
    def pairs(texts):
        return [(text[:30], text[30:60] or "b") for text in texts]

    layerwatch.fit(model, pairs(REFERENCE), calibration=pairs(CALIBRATION), device="cpu").save(tmp_path / "p")
    topics.send([*STRANGE[:8], b'{"text": 5}', None])
    report = doctor(topics.config(tmp_path / "p", message={"segment": "tenant"}), "--role", "scorer")
    assert report.status == 0
    assert (
        "warning: 1 of the newest 9 messages would be dead letters: the text is a number"
        in report["messages"]
    )
    assert "message.segment finds nothing" in report["messages"]
    assert "8 of 8 texts have no pair" in report["verdicts"]
    assert "8 of 8 texts would be flagged. One is" in report["verdicts"]


def test_traffic_that_would_all_be_flagged_fails(doctor, topics, profile_folder):
    topics.send(STRANGE[:12])
    report = doctor(topics.config(profile_folder), "--role", "scorer")
    assert (report.status, report.marked("failed")) == (2, ["verdicts"])


def test_topics_with_the_brokers_defaults_are_named_and_mended_on_request(doctor, topics):
    topics.create(".state")
    topics.create(".scores")
    report = doctor(topics.config("unused"), "--role", "watcher")
    assert (report.status, report.marked("failed")) == (2, ["state"])
    assert f"warning: {topics.input}.scores has 3 partitions" in report["scores"]
    report = doctor(topics.config("unused"), "--role", "watcher", "--create-topics")
    assert (report.status, "was changed to compact" in report["state"]) == (0, True)


def test_the_registry_decodes_and_its_refusal_differs_from_its_outage(doctor, topics, profile_folder):
    schema = {"type": "record", "name": "m", "fields": [{"name": "text", "type": "string"}]}
    with registry() as server:
        topics.send([framed(server.add(schema), avro(schema, {"text": "a fine film"}))])
        login = {"url": server.url, "username": "ann", "password": "hunter2"}
        config = topics.config(profile_folder, message={"registry": login})
        for fault, status in ((None, 0), ((401, b""), 2), ("hang up", 1)):
            server.fault = fault
            report = doctor(config, "--role", "scorer")
            assert (report.status, report.marked("failed")) == (
                status,
                ["registry", "messages"] if fault else [],
            )
            assert ('"a fine film"' in report["messages"]) == (fault is None)
            assert "hunter2" not in report.all


def test_without_a_broker_the_profile_is_still_checked(doctor, no_broker, model, tmp_path, monkeypatch):
    monkeypatch.setattr("layerwatch.monitor.doctor.model.HAS_ONEDNN", False)  # as on ARM
    layerwatch.fit(model, REFERENCE, calibration=CALIBRATION, precision="bf16").save(tmp_path / "p")
    config = {"profile": "p", "device": "cpu", "kafka": no_broker}
    report = doctor(config)
    assert (report.status, report.marked("failed"), report.marked("ok")) == (
        1,
        ["broker"],
        ["config", "profile"],
    )
    assert no_broker["bootstrap_servers"] in report["broker"]
    assert "warning: The profile is bf16" in report["device"]
    monkeypatch.setattr("layerwatch.monitor.doctor.model.HAS_ONEDNN", True)
    assert "device" in doctor(config).marked("ok")
    report = doctor(config | {"device": "cuda:99"})
    assert (report.status, report.marked("failed")) == (2, ["broker", "device"])


def test_a_stuck_or_crashing_check_costs_no_other(doctor, topics, profile_folder, monkeypatch):
    released = Event()
    monkeypatch.setattr(checks, "TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(ConfluentCluster, "group_operations", lambda *_: released.wait())
    monkeypatch.setattr(Profile, "probe", lambda _: 1 / 0)
    report = doctor(topics.config(profile_folder), "--role", "scorer")
    released.set()
    assert report.status == 1
    assert "failed: No answer in 2 seconds" in report["scorer group"]
    assert "ZeroDivisionError" in report["profile"]
    assert "device" in report.marked("ok")


@pytest.mark.parametrize(
    ("kafka", "check", "words"),
    [({"topic": "in"}, "config", "did you mean topics?"), ({"options": {"acks": 0}}, "broker", "acks")],
)
def test_a_wrong_key_is_named(kafka, check, words, doctor, no_broker):
    report = doctor({"profile": "p", "kafka": no_broker | kafka}, "--role", "watcher")
    assert (report.status, report.marked("failed")) == (2, [check])
    assert words in report[check]


def test_it_says_what_the_paths_to_ids_answers_and_versions_find(doctor, topics, profile_folder):
    calls = [{"text": text, "id": 1, "label": "ann@example.org", "log": -0.2, "v": 2} for text in NORMAL[:12]]
    topics.send([json.dumps(call).encode() for call in calls])
    message = {"id": "id", "prediction": "label", "confidence": "log", "model_version": "v"}
    report = doctor(topics.config(profile_folder, message=message, profiles={"2": str(profile_folder)}))
    assert (report.status, report.marked("failed")) == (2, ["fields"])
    assert "For the version 2" in report["profile"]
    for words in (
        "message.confidence gives nothing usable for 12 of 12 texts: it is not a number from 0 to 1",
        "12 texts have only 1 id",
        'Production answered "[email]" (12)',
        "disagrees with the profile's model on 12 of 12",
        '"2" (12, by its own profile)',
    ):
        assert words in report["fields"]
    report = doctor(topics.config(profile_folder, message={"prediction": "lable"}))
    assert report["fields"].startswith("failed: message.prediction gives nothing usable for 12 of 12")


def test_a_config_without_kafka_is_checked_for_serve(doctor, profile_folder):
    config = {"profile": str(profile_folder), "profiles": {"v2": str(profile_folder)}, "device": "cpu"}
    report = doctor(config, "--role", "serve")
    assert (report.status, report.marked("ok")) == (0, ["config", "serve", "profile", "device"])
    assert "publishes nothing" in report["serve"]
    report = doctor(config | {"serve": {"listen": "0.0.0.0:8471"}})
    assert (report.status, report.marked("warning"), report.marked("failed")) == (2, ["config"], ["serve"])
    assert "set serve.token" in report["serve"]
    assert "kafka is missing" in doctor(config, "--role", "scorer")["config"]


def test_a_server_that_publishes_needs_two_topics_and_no_input(doctor, topics, profile_folder):
    config = topics.config(profile_folder, {"topics": {"input": f"{topics.input}.none"}})
    report = doctor(config | {"serve": {"token": "hunter2"}}, "--role", "serve", "--create-topics")
    checked = ["config", "serve", "broker", "review", "scores", "profile", "device"]
    assert (report.status, report.marked("ok"), len(report.lines)) == (0, checked, len(checked))
    assert (own_topics(topics), "hunter2" in report.all) == ({"", ".none.review", ".none.scores"}, False)
