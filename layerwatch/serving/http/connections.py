"""The web server: its deadlines for slow clients, and its orderly stop.

It is aiohttp's, which costs a fraction of uvicorn's time for a request. That time is taken from the model.
"""

import asyncio
import logging
import socket
import sys
from collections.abc import Awaitable, Callable
from threading import Event

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from layerwatch.serving.http.bodies import Refusal

log = logging.getLogger(__name__)

TRANSFER_SECONDS = 10.0  # for a request's body, and again for its answer
_IDLE_SECONDS = 75.0  # longer than load balancers keep a connection, so that none sends on one as we close it
_BACKLOG = 2048  # connections that wait to be accepted
_MALFORMED = (HttpProcessingError, web.RequestPayloadError)

# aiohttp would log a request that is not HTTP with the line at fault, which may hold the token or a text.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _MALFORMED)))


class WebServer:
    """Once `stop` is set it closes its port, and ends when no request is under way."""

    def __init__(self, answer: Callable[[web.BaseRequest], Awaitable[web.Response]], stop: Event) -> None:
        self._answer, self._stop = answer, stop
        self._under_way = 0

    def run(self, listener: socket.socket) -> None:
        _allow_many_connections()
        asyncio.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        server = web.Server(
            self._handle,
            handler_cancellation=True,
            keepalive_timeout=_IDLE_SECONDS,  # which also ends the wait for a request's head
            auto_decompress=False,
            logger=log,
            access_log=None,
        )
        await (runner := web.ServerRunner(server, shutdown_timeout=0.1)).setup()
        await (site := web.SockSite(runner, listener, backlog=_BACKLOG)).start()
        await asyncio.to_thread(self._stop.wait)
        await site.stop()
        while self._under_way:  # aiohttp's own stop would ignore the rest of a body
            await asyncio.sleep(0.05)
        await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        self._under_way += 1
        try:
            response = await self._answer(request)
            if self._stop.is_set() or response.status == 408:
                response.force_close()
            await _send(request, response)
            return response
        finally:
            self._under_way -= 1


async def next_part(body: StreamReader, deadline: float) -> bytes:
    """Raises Refusal. The `deadline` is on the event loop's clock."""
    try:
        if part := body.read_nowait():
            return part
        async with asyncio.timeout_at(deadline):
            return await body.readany()
    except TimeoutError:
        raise Refusal(408, f"The body did not arrive in {TRANSFER_SECONDS:g} seconds.") from None
    except _MALFORMED:
        raise Refusal(400, "The body's chunks are not valid HTTP.") from None


async def _send(request: web.BaseRequest, response: web.Response) -> None:
    """Returns when the system has all of it, so that a stop cuts no answer short."""
    if (transport := request.transport) is None:
        return
    transport.set_write_buffer_limits(0)
    deadline = asyncio.get_running_loop().call_later(TRANSFER_SECONDS, transport.abort)
    try:
        await response.prepare(request)
        await response.write_eof()
    except ConnectionError:
        pass  # the client has just left
    finally:
        deadline.cancel()


def _allow_many_connections() -> None:
    """At the usual limit of 1,024 open files, a burst would go unanswered before it could be refused."""
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
