"""`layerwatch serve` in a thread of this process, and its clients."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from threading import Event

import yaml

from layerwatch.monitor.config.loading import load_settings
from layerwatch.serving.http.service import ScoringService
from tests.support.services import Endpoints, eventually

JSON = {"Content-Type": "application/json"}
HEAD = b"POST /v1/score HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


class Server(Endpoints):
    def __init__(self, address):
        self.address = address

    def send(self, body, headers=None, method="POST", path="/v1/score"):
        """Returns the connection, without waiting for the answer. An iterator's bytes are sent in chunks."""
        connection = HTTPConnection(self.address, timeout=60)
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, path, body, JSON | (headers or {}))
        return connection

    def ask(self, *request, **options):
        return answer(self.send(*request, **options))

    def verdicts(self, texts, **fields):
        status, body, _ = self.ask({"texts": texts, **fields})
        assert status == 200, body
        return body["verdicts"]

    def raw(self, data):
        host, port = self.address.split(":")
        connection = socket.create_connection((host, port), timeout=60)
        connection.sendall(data)
        return connection

    def requests(self, status):
        (line,) = (each for each in self.lines("serve_requests_total").splitlines() if f'"{status}"' in each)
        return float(line.split()[-1])

    def await_waiting(self, texts):
        eventually(lambda: self.metric("serve_waiting_texts") == texts)


def answer(connection):
    """Status, JSON and headers."""
    with closing(connection):
        if isinstance(connection, HTTPConnection):
            response = connection.getresponse()
        else:
            (response := HTTPResponse(connection)).begin()
        return response.status, json.load(response), response.headers


@contextmanager
def serving(folder, config, ready=True):
    serve = {"listen": "127.0.0.1:0"} | config.get("serve", {})
    (path := folder / "serve.yaml").write_text(yaml.safe_dump(config | {"device": "cpu", "serve": serve}))
    stop, reload = Event(), Event()
    service = ScoringService(load_settings(path, needs_kafka=False), reload)
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(service.run, stop)
        try:
            eventually(lambda: service.url or (ended.done() and ended.result()))
            server = Server(service.url.removeprefix("http://"))
            server.stop, server.reload, server.ended = stop, reload, ended
            eventually(lambda: not ready or server.ready() or (ended.done() and ended.result()))
            yield server
        finally:
            stop.set()
    ended.result()
