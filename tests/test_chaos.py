"""The chaos command in a short form, and that its audit can fail."""

import copy
import subprocess
import sys
from collections import Counter

import pytest

from benchmarks.chaos.audit import audit, audit_console, audit_losses
from benchmarks.chaos.backlog import backlog
from benchmarks.chaos.traffic import Sent
from scripts import local_kafka
from tests.support import needs
from tests.support.paths import ROOT
from tests.support.scores import columns_of
from tests.support.services import Topics

SENT = {"in/0/0": Sent(1, False), "in/0/1": Sent(2, True), "in/0/2": Sent(3, None)}
WINDOW = {"id": "w", "revision": 0, "start": "1970-01-01T00:00:00Z", "scored": 2, "flagged": 1}
OPENED = {
    "type": "incident",
    "idempotency_key": "i/opened",
    "state": "opened",
    "position": 2,
    "onset": "12:00",
}
OUTPUTS = {
    "scores": [{"topic": "in", "partition": 0, "columns": columns_of([{"offset": 0}, {"offset": 1}])}],
    "review": [{"id": "in/0/1"}],
    "dead": [{"id": "in/0/2"}],
    "windows": [WINDOW],
    "alerts": [OPENED],
}


def passes(outputs, exactly_once):
    return all(passed for passed, _ in audit(SENT, OUTPUTS | outputs, 1000, exactly_once, [OPENED]))


@pytest.mark.parametrize("topic", OUTPUTS)
def test_the_audit_finds_a_loss_and_a_repeat(topic):
    twice = {topic: copy.deepcopy(OUTPUTS[topic]) * 2}
    assert [passes({}, True), passes(twice, False)] == [True, True]
    assert [passes({topic: []}, False), passes(twice, True)] == [False, False]


def test_the_audit_finds_a_stray_flag_and_a_window_that_counts_too_many():
    assert not passes({"review": [{"id": "in/0/0"}, {"id": "in/0/1"}]}, False)
    assert not passes({"windows": [WINDOW, WINDOW | {"revision": 1, "scored": 3}]}, False)


def test_the_audit_finds_an_incident_that_replay_does_not_give():
    assert not passes({"alerts": [OPENED | {"onset": "12:01"}]}, False)
    assert not passes({"alerts": [OPENED, OPENED | {"idempotency_key": "j/opened"}]}, False)


def test_the_audit_tells_a_recreated_topic_from_the_old_one():
    sent = {f"{id}/new": message for id, message in SENT.items()}
    for topic_id, passed in (("new", True), ("old", False)):
        outputs = OUTPUTS | {"scores": [OUTPUTS["scores"][0] | {"topic_id": topic_id}]}
        outputs |= {name: [OUTPUTS[name][0] | {"source": {"topic_id": "new"}}] for name in ("review", "dead")}
        assert all(check for check, _ in audit(sent, outputs, 1000, True, [OPENED])) == passed


def test_the_audit_finds_what_the_console_lacks_or_has_too_much_of():
    assert [audit_console(Counter("aa"), Counter("a" * n))[0] for n in (1, 2, 3)] == [False, True, False]
    shown = [{"topic": "in", "cause": "recreated"}, {"topic": "in", "cause": "retention"}]
    assert [audit_losses(["in"], shown[:n])[0] for n in (0, 1, 2)] == [False, True, False]


def test_a_backlog_on_six_partitions_with_a_kill_gives_the_incidents_of_replay(
    kafka, profile, profile_folder, tmp_path
):
    topics = Topics(kafka.address, partitions=6)
    slow = {"batch": {"max_messages": 16}, "cache": {"max_texts": 0}}  # so that the kill comes part-way
    config = topics.config(profile_folder, window={}, drift={"repeat_horizon": 0}, **slow)
    checks = backlog(topics, profile, config, tmp_path, messages=3600, replicas=2)
    assert [finding for passed, finding in checks if not passed] == []


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_no_message_is_lost_to_kills_a_freeze_and_a_restart_of_kafka(delivery):
    if what := local_kafka.missing():
        needs.lacking(f"{what} to run Apache Kafka")
    short = ["--messages=6000", "--kills=2", "--handovers=0", "--restarts=1", "--recreations=0"]
    command = [sys.executable, "-m", "benchmarks.chaos", *short, f"--delivery={delivery}"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
