"""The routes: who may ask, how much they may send, and what they are answered."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from threading import Event
from typing import TYPE_CHECKING, Any

import orjson
from aiohttp import web
from prometheus_client import Counter, Histogram, generate_latest

from layerwatch.connectors.web import Access, Denial
from layerwatch.monitor.config.section import revealed
from layerwatch.monitor.config.serve import ServeSettings
from layerwatch.monitor.health import Health
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.metrics import Metrics
from layerwatch.serving.http import connections
from layerwatch.serving.http.batching import Job, Outcome
from layerwatch.serving.http.bodies import Refusal, read_messages

if TYPE_CHECKING:
    from layerwatch.serving.http.scoring import Scoring

_METHODS = {"/v1/score": ("POST",)} | dict.fromkeys(("/healthz", "/readyz", "/metrics"), ("GET", "HEAD"))
_GONE = 499  # nginx's status for a client that has left
_STATUSES = (200, 400, 401, 403, 405, 408, 413, 415, 422, 429, _GONE, 503)
_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_HELD_BODIES = 16  # of the largest size, for all requests together
_CATCH_UP_TURNS = 10  # one writes the answers, and a new request takes three to reach the batcher
_CATCH_UP_SECONDS = 0.02  # so that a flood of requests cannot keep the model idle
_SOON = {"Retry-After": "1"}


class Api:
    """It answers the probes from the start, and scores once it has been given its `scoring`."""

    def __init__(self, settings: ServeSettings, metrics: Metrics, health: Health) -> None:
        self.scoring: Scoring | None = None
        self._settings, self._metrics = settings, metrics
        self._access = Access("serve", "this server", revealed(settings.token))
        self._checks = {"/healthz": health.not_alive, "/readyz": health.not_ready}
        self._held = 0  # bytes of the requests under way
        self._outcomes: dict[Job, asyncio.Future[Outcome]] = {}  # of the requests that wait for the model
        self._loop: asyncio.AbstractEventLoop | None = None
        requests = metrics.family(Counter, "serve_requests", "Requests to score, by HTTP status", "status")
        self._requests = {status: requests.labels(metrics.monitor, status) for status in _STATUSES}
        self._seconds = metrics.single(
            Histogram, "serve_request_seconds", "Time until a request's verdicts", buckets=_SECONDS
        )

    async def __call__(self, request: web.BaseRequest) -> web.Response:
        """It is cancelled when its client leaves."""
        try:
            response = await self._route(request)
        except Refusal as refusal:
            response = _response(refusal.status, orjson.dumps(refusal.body), headers=refusal.headers)
        except asyncio.CancelledError:
            self._requests[_GONE].inc()
            raise
        if request.path == "/v1/score":
            self._requests[response.status].inc()
        return response

    def finish(self, outcomes: Mapping[Job, Outcome]) -> None:
        """For the model's thread, which waits until the web server has caught up.

        Clients that ask again at once then share the next batch with those that wait already. Otherwise they
        would fall into two groups that take turns, and each would pay for a pass over the model's weights.
        """
        if outcomes and self._loop:
            caught_up = Event()
            with suppress(RuntimeError):  # the clients left during the last batch, and the loop has closed
                self._loop.call_soon_threadsafe(self._finish, outcomes, caught_up)
                caught_up.wait(_CATCH_UP_SECONDS)

    def _finish(self, outcomes: Mapping[Job, Outcome], caught_up: Event) -> None:
        for job, outcome in outcomes.items():
            if (waiting := self._outcomes.get(job)) and not waiting.cancelled():
                waiting.set_result(outcome)
        _after_turns(_CATCH_UP_TURNS, caught_up.set)

    async def _route(self, request: web.BaseRequest) -> web.Response:
        path = request.path
        _refuse(self._access.check_host(request.headers))
        if (methods := _METHODS.get(path)) is None:
            raise Refusal(404, f"There is no such route. The routes are {', '.join(_METHODS)}.")
        if request.method not in methods:
            raise Refusal(405, f"{path} takes {methods[0]}.", headers={"Allow": ", ".join(methods)})
        if path == "/v1/score":
            _refuse(self._access.check_caller(request.method, request.headers))
            return _response(200, await self._score(request))
        if path == "/metrics":
            return _response(200, generate_latest(self._metrics.registry), "text/plain; version=0.0.4")
        problems = self._checks[path]()
        lines = "".join(f"{line}\n" for line in problems or ["ok"])
        return _response(503 if problems else 200, lines.encode(), "text/plain; charset=utf-8")

    async def _score(self, request: web.BaseRequest) -> bytes:
        started, body = time.perf_counter(), bytearray()
        if (scoring := self.scoring) is None:
            raise Refusal(503, "The model is still loading.", headers=_SOON)
        try:
            await self._read(request, body)
            messages = read_messages(body, self._settings, scoring.takes_pairs)
            verdicts = await self._verdicts(scoring, messages) if messages else []
        finally:
            self._held -= len(body)
        self._seconds.observe(time.perf_counter() - started)
        return orjson.dumps({"verdicts": verdicts})

    async def _read(self, request: web.BaseRequest, body: bytearray) -> None:
        """Into `body`, which counts as held from its first byte."""
        limit, content = self._settings.max_bytes, request.content
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise Refusal(415, "The body must not be compressed.")
        self._check_size(request.content_length or 0)
        if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        deadline = asyncio.get_running_loop().time() + connections.TRANSFER_SECONDS
        while not content.at_eof():
            part = await connections.next_part(content, deadline)
            self._check_size(len(body) + len(part))
            if self._held + len(part) > _HELD_BODIES * max(limit, 2**20):
                raise Refusal(429, "The server is overloaded: it holds too much text.", headers=_SOON)
            body += part
            self._held += len(part)

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_bytes:
            raise Refusal(413, f"The body is too large; serve.max_bytes is {self._settings.max_bytes}.")

    async def _verdicts(self, scoring: "Scoring", messages: list[Message]) -> list[dict[str, Any]]:
        loop = self._loop = asyncio.get_running_loop()
        job = scoring.submit(messages)
        self._outcomes[job] = loop.create_future()
        try:
            outcome = await self._outcomes[job]
        except asyncio.CancelledError:
            scoring.drop(job)
            raise
        finally:
            del self._outcomes[job]
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome


def _after_turns(turns: int, call: Callable[[], None]) -> None:
    """In each turn, the event loop does all that is ready, and waits for nothing."""
    if turns:
        asyncio.get_running_loop().call_soon(_after_turns, turns - 1, call)
    else:
        call()


def _refuse(denial: Denial | None) -> None:
    if denial:
        raise Refusal(*denial, headers=denial.headers)


def _response(
    status: int, body: bytes, kind: str = "application/json", headers: Mapping[str, str] = {}
) -> web.Response:
    fields = {"Content-Type": kind, "X-Content-Type-Options": "nosniff", **headers}
    return web.Response(status=status, body=body, headers=fields)
