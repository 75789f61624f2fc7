"""What the HTTP client takes from the environment, and what it keeps out of logs."""

import logging
import os

import pytest

from layerwatch.connectors.webhook import Webhook
from layerwatch.errors import InputError
from tests.support.hook import hook


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def test_no_log_shows_a_secret_at_any_level(caplog):
    caplog.set_level(logging.DEBUG)
    with hook() as server:
        Webhook(server.url.replace("//", "//me:hunter2@"), "hunter2", 10).post({}, "key")
    assert server.posts[0].headers["Authorization"] == "Bearer hunter2"
    assert "hunter2" not in caplog.text


def test_the_proxy_variables_are_followed(monkeypatch):
    with hook() as proxy, hook() as server:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.server_port}")
        Webhook(server.url, None, 10).post({"way": "proxy"}, "key")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        Webhook(server.url, None, 10).post({"way": "direct"}, "key")
    assert [(post.path, post.body) for post in proxy.posts] == [(server.url, {"way": "proxy"})]
    assert [post.body for post in server.posts] == [{"way": "direct"}]


def test_an_unusable_proxy_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "ftp://me:hunter2@127.0.0.1")
    with pytest.raises(InputError, match="HTTPS_PROXY") as caught:
        Webhook("http://127.0.0.1", None, 10)
    assert "hunter2" not in str(caught.value)
