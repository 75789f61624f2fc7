"""The tokens that kafka-python logs in with."""

import base64
import json
import socket
import time
import traceback
from contextlib import closing

import pytest

from layerwatch.connectors.kafka.client import KafkaFailure
from layerwatch.connectors.kafka.kafka_python.oauth import TokenProvider
from layerwatch.connectors.kafka.security import Login
from layerwatch.errors import InputError
from scripts.kafka_tokens import TokenServer

SECRET = "hunter2 +/%=é€"


@pytest.fixture
def server():
    with closing(TokenServer({"ann": SECRET})) as server:
        yield server


def provider(url, scope=None):
    return TokenProvider(Login("OAUTHBEARER", "ann", SECRET, f"{url}?key=hunter2", scope))


def failure_of(url):
    with pytest.raises(KafkaFailure) as caught:
        provider(url).token()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    return caught.value


def test_a_token_has_its_scope_and_is_kept_for_half_its_life(server, monkeypatch):
    tokens, now = provider(server.url, "read write"), time.monotonic()
    for seconds, issued in ((0, 1), (1799, 1), (1801, 2)):
        monkeypatch.setattr(time, "monotonic", lambda seconds=seconds: now + seconds)
        assert (tokens.token(), len(server.issued)) == (server.issued[-1], issued)
    claims = json.loads(base64.urlsafe_b64decode(server.issued[0].split(".")[1] + "=="))
    assert (claims["sub"], claims["scope"]) == ("ann", "read write")


@pytest.mark.parametrize(
    ("status", "answer", "kind", "message"),
    [
        (401, {"error": SECRET}, "login", "gave status 401"),
        (503, {"error": SECRET}, "transient", "gave status 503"),
        (200, {"error": SECRET}, "login", "gave no access token"),
        (200, {"id_token": SECRET}, "login", "gave no access token"),
        (200, [SECRET], "login", "gave no access token"),
    ],
)
def test_a_bad_answer_is_named_and_not_quoted(server, status, answer, kind, message):
    server.grant = lambda *_: (status, answer)
    failure = failure_of(server.url)
    assert failure.kind == kind
    assert str(failure) == f"the OAuth server at 127.0.0.1:{server.server_port} {message}"


def test_a_redirect_is_not_followed(server):
    with closing(TokenServer({"ann": SECRET})) as other:
        server.grant, server.location = lambda *_: (307, {}), other.url
        assert "gave status 307" in str(failure_of(server.url))
    assert other.issued == []


def test_a_server_that_is_down_may_come_back():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))  # holds the port, and refuses connections
        failure = failure_of(f"http://127.0.0.1:{holder.getsockname()[1]}/token")
    assert (failure.kind, "does not answer" in str(failure)) == ("transient", True)


def test_a_malformed_url_is_named_by_its_key():
    with pytest.raises(InputError, match=r"kafka\.sasl\.token_url"):
        provider("http://127.0.0.1:port/token")
