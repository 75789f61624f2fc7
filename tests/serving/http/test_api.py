"""What one request gets."""

import json
import math
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPResponse

import pytest
from hypothesis import given, strategies

from layerwatch.monitor.config.serve import ServeSettings
from layerwatch.serving.http import connections
from layerwatch.serving.http.bodies import FIELDS, Refusal, read_messages
from tests.support.models import NORMAL, STRANGE
from tests.support.serving import HEAD, answer, serving


@pytest.fixture(scope="module")
def server(profile_folder, tmp_path_factory):
    limits = {"max_bytes": 50_000, "max_texts": 100, "max_text_chars": 1_000}
    config = {"profile": str(profile_folder), "serve": limits, "cache": {"max_texts": 0}}
    with serving(tmp_path_factory.mktemp("serve"), config) as server:
        yield server


def test_many_clients_get_what_score_prints(server, cli, profile_folder, tmp_path):
    texts = NORMAL[:54] + STRANGE[:10]
    served = [("positive", "negative")[len(text) % 2] for text in texts]
    rows = [
        {"text": text, "prediction": p, "confidence": 0.75} for text, p in zip(texts, served, strict=True)
    ]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    printed = [json.loads(line) for line in cli("score", "--profile", profile_folder, file)[1].splitlines()]

    def ask(start):
        two = slice(start, start + 2)
        return server.verdicts(texts[two], predictions=served[two], confidences=[0.75, 0.75])

    with ThreadPoolExecutor(16) as clients:
        verdicts = [verdict for some in clients.map(ask, range(0, 64, 2)) for verdict in some]
    for ours, theirs in zip(verdicts, printed, strict=True):
        assert ours.keys() == theirs.keys() - {"schema", "row", "text"}
        assert ours["score"] == pytest.approx(theirs["score"], abs=1e-3)
        assert all(ours[key] == theirs[key] for key in ("flagged", "prediction", "confidence", "disagrees"))
    assert all(0 <= verdict["ood_probability"] <= 1 and verdict["neighbours"] for verdict in verdicts[54:])
    assert 0 < sum("model_answer" in verdict for verdict in verdicts) < 64


@pytest.mark.parametrize(
    ("body", "status", "index", "words"),
    [
        ({"texts": ["a", " \n"]}, 400, 1, "texts[1] is blank"),
        ({"texts": ["a", "b", "cut \ud83d"]}, 400, 2, "texts[2] has a lone surrogate"),
        ({"texts": [None]}, 400, 0, "texts[0] is null, not a string"),
        ({"texts": ["a", {"text": "b"}]}, 400, 1, "is an object"),
        ({"texts": [["a", "b", "c"]]}, 400, 0, "not a pair of two strings"),
        ({"texts": ["a", ["b", "c"]]}, 400, 1, "fitted on single texts"),
        ({"texts": "a"}, 400, None, "texts is a string, not a list"),
        ({"text": "a"}, 400, None, '{"texts": ["Hello"]}'),
        ({"texts": ["a"], "id\ud83d": [1]}, 400, None, r"'id\ud83d' is not one of texts, ids"),
        ({"texts": ["a"], "ids": [1, 2]}, 400, None, "ids must have an item for each text, but has 2 for 1"),
        ({"texts": ["a", "b"], "authors": ["x", {}]}, 400, 1, "authors[1] is an object"),
        ({"texts": ["a"], "confidences": [0.5]}, 400, None, "needs predictions"),
        ({"texts": ["a"], "predictions": ["\ud83d"]}, 400, 0, "predictions[0] has a lone surrogate"),
        ({"texts": ["a"], "predictions": ["b"], "confidences": [10**400]}, 400, 0, "over 64 bits"),
        ({"texts": ["a"], "segments": "b" * 999}, 400, 0, "has 1001 bytes as JSON; the limit is 1000"),
        (b"", 400, None, "not JSON"),
        (b'{"texts": ["\xe9"]}', 400, None, "not UTF-8, at byte 12"),
        pytest.param(b"[" * 40_000, 400, None, "nested too deeply", id="deep"),
        ({"texts": ["a"] * 101}, 413, None, "101 texts; serve.max_texts is 100"),
        ({"texts": ["a", "b" * 1_001]}, 413, 1, "serve.max_text_chars is 1000"),
    ],
)
def test_a_bad_request_is_told_the_cause_and_the_index(server, body, status, index, words):
    given_status, refusal, _ = server.ask(body)
    assert (given_status, refusal.get("index")) == (status, index)
    assert words in refusal["error"]


def test_odd_requests_that_make_sense_are_scored(server):
    assert server.verdicts([]) == []
    assert len(server.verdicts(["\0", "\u200b", "🙂" * 1_000, ["a blank pair", " "]], segments="web")) == 4
    assert server.ask(iter([b'\xef\xbb\xbf{"texts"', b': ["in chunks"]}']))[0] == 200
    assert server.verdicts(["a"], predictions=[None])[0]["prediction"] is None
    assert server.verdicts(["a"], predictions=["positive"], confidences=[math.nan])[0]["confidence"] is None


_VALUES = strategies.recursive(
    strategies.none() | strategies.booleans() | strategies.floats() | strategies.text(max_size=3),
    lambda inner: strategies.lists(inner, max_size=2) | strategies.dictionaries(strategies.just("a"), inner),
    max_leaves=4,
)


@given(strategies.dictionaries(strategies.sampled_from(FIELDS), _VALUES, max_size=2))
def test_any_json_gives_a_message_for_each_text_or_a_refusal(fields):
    fields = {"texts": ["a", ["b", "c"]]} | fields
    try:
        messages = read_messages(json.dumps(fields).encode(), ServeSettings(), lambda _: True)
    except Refusal:
        return
    assert len(messages) == len(fields["texts"])


def test_too_large_a_body_is_refused_before_it_has_come(server):
    chunk = b"c800\r\n" + b" " * 51_200 + b"\r\n"
    for start in (b"Content-Length: 9999999999\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n" + chunk):
        status, refusal, _ = answer(server.raw(HEAD + start))
        assert (status, refusal) == (413, {"error": "The body is too large; serve.max_bytes is 50000."})
    # As urllib does, this client reads only once it has sent everything, and asks for the connection's end.
    assert server.ask(b" " * 20 * 2**20, {"Connection": "close"})[0] == 413


def test_a_slow_client_is_sent_away(server, monkeypatch):
    (in_body := server.send({"texts": []})).getresponse().read()  # an idle connection has no such deadline
    monkeypatch.setattr(connections, "TRANSFER_SECONDS", 0.2)
    in_body.sock.sendall(HEAD + b"Content-Length: 20\r\n\r\n{")
    assert answer(in_body.sock)[0] == 408


def test_a_connection_that_brings_no_request_is_closed(profile_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "_IDLE_SECONDS", 0.2)
    with serving(tmp_path, {"profile": str(profile_folder)}, ready=False) as server:
        for start in (b"", HEAD):
            with suppress(ConnectionError), server.raw(start) as connection:  # closed either way
                assert connection.recv(1) == b""


def test_the_habits_of_common_clients_work_and_log_nothing(server, caplog):
    body = b'{"texts": ["a"]}'
    length = b"Content-Length: %d\r\n\r\n" % len(body)
    # Java's client offers HTTP/2 with each request, and sends the body with the head or after it.
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    with server.raw(HEAD + offer + length + body) as connection:
        for _ in range(2):
            (response := HTTPResponse(connection)).begin()
            assert len(json.load(response)["verdicts"]) == 1
            connection.sendall(HEAD + offer + b"Transfer-Encoding: chunked\r\n\r\n")
            connection.sendall(b"10\r\n" + body + b"\r\n0\r\n\r\n")
    # curl asks first, if the body is large.
    connection = server.raw(HEAD + b"Expect: 100-continue\r\n" + length)
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(body)
    assert answer(connection)[0] == 200
    assert answer(server.raw(HEAD.replace(b"1.1", b"1.0") + length + body))[0] == 200
    assert not caplog.text


def test_what_is_not_http_is_refused_and_not_logged(server, caplog):
    caplog.set_level("DEBUG")
    chunks = b"Transfer-Encoding: chunked\r\n\r\n"
    for rest in (
        b"Authorization : Bearer hunter2\r\n\r\n",
        b"X: " + b"hunter2" * 1_300,
        chunks + b"hunter2\r\n",
    ):
        with server.raw(HEAD + rest) as connection:
            assert b" 400 " in connection.recv(100)
    assert "hunter2" not in caplog.text


def test_without_a_token_other_sites_are_kept_out(server):
    body = {"texts": ["a"]}
    for headers, status in [
        ({"Origin": "http://example.org"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "example.org"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Encoding": "gzip"}, 415),
        ({"Content-Type": "application/json; charset=utf-8", "Origin": f"http://{server.address}"}, 200),
    ]:
        assert server.ask(body, headers)[0] == status
    assert server.ask(None, {"Host": "example.org"}, "GET", "/metrics")[0] == 403
    status, _, headers = server.ask(None, method="GET")
    assert (status, headers["Allow"], server.ask(body, path="/score")[0]) == (405, "POST", 404)


def test_a_token_guards_scoring_but_not_the_probes(profile_folder, tmp_path, caplog):
    caplog.set_level("DEBUG")
    with serving(tmp_path, {"profile": str(profile_folder), "serve": {"token": "hunter2"}}) as server:
        for given_token, status in [("", 401), ("hunter", 401), ("hünter2", 401), ("hunter2", 200)]:
            headers = {"Authorization": f"Bearer {given_token}", "Host": "scoring.example.org"}
            assert server.ask({"texts": ["a"]}, headers)[0] == status
        assert server.ask({"texts": ["a"]})[2]["WWW-Authenticate"] == "Bearer"
        assert (server.get("/healthz"), server.requests(401)) == ((200, "ok\n"), 4)
    assert "hunter" not in caplog.text


def test_the_command_refuses_a_wrong_start(cli, profile_folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for profile, listen, words in [
            (profile_folder, "0.0.0.0:0", "which others can reach, so set serve.token"),
            (profile_folder, f"127.0.0.1:{taken.getsockname()[1]}", "serve.listen: cannot listen"),
            (tmp_path / "none", "127.0.0.1:0", "none"),
        ]:
            (config := tmp_path / "c.yaml").write_text(f"profile: {profile}\nserve: {{listen: '{listen}'}}")
            status, _, error = cli("serve", "--config", config)
            assert (status, words in error, "Traceback" in error) == (2, True, False)
    status, _, error = cli("run", "--config", config)
    assert (status, "kafka is missing" in error) == (2, True)
