"""The HTTP endpoints that Prometheus and an orchestrator read."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from layerwatch.errors import InputError


class _QuietHandler(WSGIRequestHandler):
    timeout = 10  # seconds, so that a silent client does not keep its thread

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and would drown the log."""


@contextmanager
def serve_metrics(
    host: str, port: int, registry: CollectorRegistry, checks: Mapping[str, Callable[[], list[str]]]
) -> Iterator[int]:
    """Serve /metrics, and under each path of `checks` its problems (503) or "ok". Yields the port."""
    metrics = make_wsgi_app(registry)

    def application(environ: dict[str, Any], respond: Any) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            body: Iterable[bytes] = metrics(environ, respond)
            return body
        if path in checks:
            problems = checks[path]()
            status, lines = ("503 Service Unavailable", problems) if problems else ("200 OK", ["ok"])
        else:
            status, lines = "404 Not Found", ["/metrics", *checks]
        respond(
            status, [("Content-Type", "text/plain; charset=utf-8"), ("X-Content-Type-Options", "nosniff")]
        )
        return ["".join(f"{line}\n" for line in lines).encode()]

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = make_server(host, port, application, Server, _QuietHandler)
    except OSError as error:
        raise InputError(f"metrics.listen: cannot listen on {host}:{port}: {error.strerror}.") from error
    threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
