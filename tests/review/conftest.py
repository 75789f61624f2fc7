import socket
from contextlib import ExitStack, closing

import pytest

from layerwatch.monitor.config.settings import Settings
from layerwatch.review.console import serve_console
from layerwatch.review.feeds import Feeds
from layerwatch.review.store import Store
from tests.support.reviews import Api


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "review.db", create=True)) as store:
        yield store


@pytest.fixture
def serve(store, monkeypatch):
    """Serves `store`, without reading Kafka. Takes keys of the config's `review` section."""
    monkeypatch.setattr(Feeds, "run", lambda *_: None)
    with ExitStack() as stack:
        holder = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        kafka = {"bootstrap_servers": f"127.0.0.1:{holder.getsockname()[1]}", "topics": {"input": "in"}}

        def serve(profile="absent", **review):
            review = {"listen": "127.0.0.1:0", "store": store.path} | review
            settings = Settings(name="test", profile=profile, device="cpu", kafka=kafka, review=review)
            return Api(stack.enter_context(serve_console(settings)))

        yield serve


@pytest.fixture
def api(serve):
    return serve()
