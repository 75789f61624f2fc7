"""Requests together, and the server's life."""

import json
import resource
import sys
from contextlib import ExitStack
from functools import partial
from threading import Event

import pytest

import layerwatch
from layerwatch.connectors.kafka.background_producer import BackgroundProducer
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.errors import InputError, ServiceError
from layerwatch.monitor.encoder.encoder import Encoder
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.records.label import message_key
from layerwatch.monitor.scorer.profile_swaps import ProfileSource
from layerwatch.serving.http import api, connections, publishing, scoring
from scripts.local_kafka import free_port
from tests.dashboards.queries import serving_queries
from tests.support import needs
from tests.support.models import CALIBRATION, NORMAL, REFERENCE, STRANGE
from tests.support.services import Topics, eventually, prometheus, running
from tests.support.serving import HEAD, answer, serving


class Model:
    """Notes each batch. It stops at the text "hold" until `go` is set, and raises on "poison"."""

    def __init__(self, monkeypatch):
        self.batches, self.go, self.is_broken, self._held = [], Event(), False, Event()
        encode = Encoder.encode

        def watched(encoder, texts):
            self.batches.append(list(texts))
            if "hold" in texts:
                self._held.set()
                assert self.go.wait(60)
            if "poison" in texts or self.is_broken:
                raise RuntimeError(f"cannot take {texts[0]}")
            return encode(encoder, texts)

        monkeypatch.setattr(Encoder, "encode", watched)

    def hold(self, server):
        connection = server.send({"texts": ["hold"]})
        assert self._held.wait(60)
        self.batches.clear()
        return connection


@pytest.fixture
def watched(monkeypatch):
    return Model(monkeypatch)


@pytest.fixture
def config(profile_folder, monkeypatch):
    monkeypatch.setattr(connections, "TRANSFER_SECONDS", 600)
    return {"profile": str(profile_folder), "cache": {"max_texts": 0}, "serve": {"max_wait_seconds": 3_600}}


def test_requests_share_a_batch_and_neither_a_bad_text_nor_a_gone_client_harms_it(
    watched, config, tmp_path, caplog
):
    with serving(tmp_path, config | {"batch": {"max_messages": 8}}) as server:
        held, waiting = watched.hold(server), []
        for count, texts in [(40, NORMAL[:40]), (41, ["gone"]), (42, ["small"]), (44, ["fine", "poison"])]:
            waiting.append(server.send({"texts": texts}))
            server.await_waiting(count)
        huge, gone, small, bad = waiting
        gone.close()
        server.await_waiting(43)
        watched.go.set()
        assert [len(answer(each)[1]["verdicts"]) for each in (held, small, huge)] == [1, 1, 40]
        why = "texts[1] was not scored: the model raised RuntimeError: cannot take poison."
        assert answer(bad)[:2] == (422, {"error": why, "index": 1})
        assert watched.batches[0] == [NORMAL[0], "small", "fine", NORMAL[1], "poison", *NORMAL[2:5]]
        assert not any("gone" in batch for batch in watched.batches)
        assert [server.requests(status) for status in (200, 422, 499)] == [3, 1, 1]
        assert server.metric("messages_scored_total") == 43
    assert caplog.messages == ["A text was not scored: the model raised RuntimeError."]


def test_a_client_that_asks_again_at_once_joins_those_that_wait(watched, config, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "_CATCH_UP_SECONDS", 60)
    one, two = (HEAD + b'Content-Length: 19\r\n\r\n{"texts": ["%s"]}' % text for text in (b"hold", b"more"))
    with serving(tmp_path, config) as server, server.raw(one + two):
        eventually(lambda: watched.batches[-1] == ["hold"])
        other = server.send({"texts": ["other"]})
        server.await_waiting(1)
        watched.go.set()
        assert (answer(other)[0], watched.batches[-1]) == (200, ["other", "more"])


def test_overload_is_refused_at_once_and_a_stop_answers_what_was_accepted(watched, config, tmp_path):
    with serving(tmp_path, config | {"serve": {"max_wait_seconds": 1e-9}}) as server:
        held, accepted = watched.hold(server), server.send({"texts": NORMAL[:3]})
        server.await_waiting(3)
        status, refusal, headers = server.ask({"texts": ["one more"]})
        assert (status, "overloaded" in refusal["error"], int(headers["Retry-After"]) > 0) == (
            429,
            True,
            True,
        )
        server.stop.set()
        eventually(lambda: server.get("/readyz")[0] != 200)
        watched.go.set()
        assert [len(answer(each)[1]["verdicts"]) for each in (held, accepted)] == [1, 3]
        server.ended.result(60)
        assert server.get("/healthz")[0] == 0


def test_a_stop_waits_for_a_body_on_its_way_but_not_for_an_idle_connection(config, tmp_path):
    body = b'{"texts": ["a"]}'
    with serving(tmp_path, config) as server:
        (idle := server.send(body)).getresponse().read()
        sending = server.raw(HEAD + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
        assert b"100 Continue" in sending.recv(100)
        server.stop.set()
        eventually(lambda: server.get("/healthz")[0] == 0)
        sending.sendall(body)
        status, _, headers = answer(sending)
        assert (status, headers["Connection"]) == (200, "close")
        server.ended.result(60)
        assert idle.sock.recv(1) == b""
        idle.close()


def test_a_large_answer_outlasts_a_stop_but_one_that_is_not_read_is_given_up(config, tmp_path, monkeypatch):
    monkeypatch.setattr(Verdict, "explanation", lambda _: {"more": "x" * 2**24})  # than a socket holds
    with serving(tmp_path, config) as server:
        response = server.send({"texts": ["a"]}).getresponse()
        monkeypatch.setattr(connections, "TRANSFER_SECONDS", 0.01)
        body = b'{"texts": ["a"]}'
        with server.raw(HEAD + b"Content-Length: %d\r\n\r\n" % len(body) + body):
            eventually(lambda: server.requests(200) == 2)
            server.stop.set()
            eventually(lambda: server.get("/healthz")[0] == 0)
            assert len(response.read()) > 2**24
            server.ended.result(60)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep their limit")
def test_it_may_hold_as_many_connections_as_the_system_allows(config, tmp_path):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most - 1, most))
    with serving(tmp_path, config):
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == (most, most)


def test_it_scores_while_a_new_profile_loads_and_after_one_is_refused(config, tmp_path, monkeypatch):
    loading, go = Event(), Event()

    def load(source):
        loading.set()
        go.wait(60)
        raise InputError("It is damaged.")

    with serving(tmp_path, config) as server:
        before = server.verdicts(NORMAL[:1])
        monkeypatch.setattr(ProfileSource, "load", load)
        server.reload.set()
        assert loading.wait(60)
        assert server.verdicts(NORMAL[:1])[0]["score"] == before[0]["score"]
        assert (server.ready(), server.metric("profile_swaps_total")) == (True, 0)
        go.set()
        eventually(lambda: server.metric("profile_swaps_total") == 1)
        assert server.verdicts(NORMAL[:1])[0]["score"] == before[0]["score"]


def test_the_bodies_in_memory_are_bounded(watched, config, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "_HELD_BODIES", 1)
    body = json.dumps({"texts": ["a"]}).encode().ljust(3 * 2**20)
    with serving(tmp_path, config) as server:
        held, first = watched.hold(server), server.send(body)
        server.await_waiting(1)
        assert server.ask(body)[0] == 429
        watched.go.set()
        assert [answer(held)[0], answer(first)[0], server.ask(body)[0]] == [200] * 3


def test_it_is_alive_but_not_ready_while_it_loads_and_ends_if_the_model_breaks(
    watched, config, tmp_path, monkeypatch
):
    load, go = ProfileSource.load, Event()
    monkeypatch.setattr(ProfileSource, "load", lambda source: go.wait(60) and load(source))
    with ExitStack() as stack:
        server = stack.enter_context(serving(tmp_path, config, ready=False))
        assert (server.get("/healthz")[0], server.get("/readyz")) == (200, (503, "server: loading\n"))
        status, _, headers = server.ask({"texts": ["a"]})
        assert (status, headers["Retry-After"]) == (503, "1")
        go.set()
        eventually(server.ready)
        watched.is_broken = True
        assert server.ask({"texts": ["a"]})[0] == 503
        with pytest.raises(ServiceError, match="fails even on a reference text"):
            stack.close()


def test_verdicts_reach_a_watcher_redacted_and_under_the_profile_that_gave_them(
    topics, model, profile, profile_folder, tmp_path
):
    reference, unseen = (
        [(f"bob@example.org {text}", "a pair") for text in some] for some in (REFERENCE[:200], CALIBRATION)
    )
    pairs = layerwatch.fit(model, reference, calibration=unseen, device="cpu")
    pairs.save(tmp_path / "pairs")
    profile.save(tmp_path / "main")
    stricter = layerwatch.calibrate(profile, CALIBRATION, false_flag_rate=0.02)
    config = topics.config("main", profiles={"v2": "pairs"}, redact={"emails": True})
    strange = f"ann@example.org {STRANGE[1]}"
    with running(config, None, "watcher"), serving(tmp_path, config) as server:
        details = {"ids": [7, "b"], "segments": "web", "authors": ["ann", None], "versions": ["v1", "v2"]}
        texts = [strange, [strange, STRANGE[1]]]
        flags = server.verdicts(texts, **details, predictions=["negative", "positive"])
        assert [near["text"][:8] for near in flags[1]["neighbours"]] == ["[email] "] * 3
        stricter.save(tmp_path / "main")
        server.reload.set()
        eventually(lambda: stricter.id in server.lines("profile_info"))
        server.verdicts(STRANGE[:1])
        eventually(lambda: sum(window["scored"] for window in topics.windows()) == 3)
    reviews = sorted(topics.read(".review"), key=lambda review: review["source"]["offset"])
    assert [review["profile"] for review in reviews] == [profile.id, pairs.id, stricter.id]
    for review, flag, id_, version in zip(reviews, flags, ("7", "b"), ("v1", "v2"), strict=False):
        assert (review["text"], review["segment"]) == (f"[email] {STRANGE[1]}", "web")
        assert (review["message_key"], review["version"]) == (message_key("test", id_), version)
        assert all(review[key] == flag[key] for key in ("score", "ood_probability", "prediction"))
    assert len(topics.ends(".scores")) == 1
    assert not any(b"@example.org" in record.value() for record in topics.raw(".scores"))


def test_a_stop_publishes_what_waited_for_kafka_to_topics_of_the_right_shape(
    topics, profile_folder, tmp_path, monkeypatch
):
    reached, close = Event(), BackgroundProducer.close
    monkeypatch.setattr(Cluster, "wait_for_topic", lambda *_: reached.wait(60))
    monkeypatch.setattr(BackgroundProducer, "close", lambda self, _: reached.set() or close(self, 60))
    with serving(tmp_path, topics.config(profile_folder)) as server:
        server.verdicts(STRANGE[:3])
        eventually(lambda: 'monitor="test",stage="settle"} 1.0' in server.lines("stage_seconds_count"))
        assert f"{topics.input}.scores" not in topics.cluster.topic_names()
        server.verdicts(STRANGE[3:5])
    assert sorted(review["text"] for review in topics.read(".review")) == sorted(STRANGE[:5])
    assert (len(topics.ends(".scores")), topics.read(".scores")[-1]["leaving"]) == (1, True)


def test_without_kafka_it_stays_ready_and_scores_and_counts_its_losses(
    profile_folder, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(scoring, "_FLUSH_SECONDS", 0)
    config = Topics(f"127.0.0.1:{free_port()}", create=False).config(profile_folder)
    with serving(tmp_path, config) as server:
        assert server.verdicts(STRANGE[:1])[0]["flagged"]
        monkeypatch.setattr(publishing, "_BACKLOG_BYTES", 0)
        assert (len(server.verdicts(STRANGE[:3])), server.ready()) == (3, True)
        assert 'cause="backlog",monitor="test"} 3.0' in server.lines("serve_losses_total")
        eventually(lambda: server.metric("unconfirmed_seconds") > 0.2)
    assert "did not take them" in caplog.text
    assert "never published, by cause: backlog 3, kafka " in caplog.text


def test_prometheus_has_data_for_each_panel_of_serving(profile_folder, tmp_path, monkeypatch):
    needs.program("prometheus")
    monkeypatch.setattr(scoring, "_FLUSH_SECONDS", 0)
    config = Topics(f"127.0.0.1:{free_port()}", create=False).config(profile_folder)
    with serving(tmp_path, config) as server, prometheus(tmp_path, server.address) as scraper:

        def has_data(query):
            server.verdicts(["a"])
            return scraper.values(f"({query}) >= 0")

        for query in serving_queries():
            eventually(partial(has_data, query))
