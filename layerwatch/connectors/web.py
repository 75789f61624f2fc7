"""What the console and `serve` share: their listening socket, and who may use them."""

import socket
from base64 import b64decode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hmac import compare_digest
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from layerwatch.connectors.addresses import is_loopback
from layerwatch.errors import InputError

# The command sets up logging, and a URL may hold a search.
UVICORN_OPTIONS: dict[str, Any] = {"lifespan": "off", "ws": "none", "log_config": None, "access_log": False}


class Denial(NamedTuple):
    status: int
    reason: str

    @property
    def headers(self) -> dict[str, str]:
        return {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}


class Access:
    """The token travels in a header and never in a cookie, so another site has no way to borrow it.

    Without a token, and behind a sign-in proxy that does use a cookie, other sites are kept out by the checks
    of host, origin and content type.

    Args:
        section: The config's section that sets this server up.
        what: The server's name in messages.
        proxy_urls: Its addresses behind a sign-in proxy; None if there is no proxy.
    """

    def __init__(
        self, section: str, what: str, token: str | None, proxy_urls: Iterable[str] | None = None
    ) -> None:
        self._section, self._what, self._token = section, what, token
        self._has_proxy = proxy_urls is not None
        urls = [urlsplit(url.lower()) for url in proxy_urls or ()]
        self._proxy_names = {url.hostname for url in urls}
        self._proxy_origins = {f"{url.scheme}://{url.netloc}" for url in urls}

    def check_host(self, headers: Mapping[str, str]) -> Denial | None:
        """For every request. Any other host could be another site's name, pointed at 127.0.0.1."""
        host = headers.get("host", "")
        name = host if host.endswith("]") else host.rpartition(":")[0] or host
        if self._token is not None or is_loopback(host) or name.lower() in self._proxy_names:
            return None
        names = (
            f"localhost, 127.0.0.1 or {self._section}.url" if self._has_proxy else "localhost or 127.0.0.1"
        )
        return Denial(403, f"Without {self._section}.token, {self._what} answers only as {names}.")

    def check_caller(self, method: str, headers: Mapping[str, str]) -> Denial | None:
        """For a request that reads or sends data."""
        origins = (None, f"http://{headers.get('host', '')}", *self._proxy_origins)
        foreign = self._token is None and headers.get("origin") not in origins
        if foreign or headers.get("sec-fetch-site") not in (None, "none", "same-origin"):
            return Denial(403, f"Other sites may not use {self._what}.")
        if self._token is not None and not compare_digest(self._given_token(headers), self._token.encode()):
            return Denial(401, "The token is missing or wrong.")
        kind = headers.get("content-type", "").partition(";")[0].strip().lower()
        if method == "POST" and kind != "application/json":
            return Denial(415, "The body must be application/json, and its Content-Type must say so.")
        return None

    def _given_token(self, headers: Mapping[str, str]) -> bytes:
        """A sign-in proxy may give it as the password of its user, so that nobody has to type it."""
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic" and self._has_proxy:
            with suppress(ValueError):
                return b64decode(given).partition(b":")[2]
        return given.encode(errors="surrogateescape") if scheme.lower() == "bearer" else b""


def guarded_address(section: str, host: str, port: int, has_token: bool) -> str:
    """As host:port. Raises InputError if it would be open to others without a token."""
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if not has_token and not is_loopback(address):
        raise InputError(f"{section}.listen is {address}, which others can reach, so set {section}.token.")
    return address


def listen(section: str, host: str, port: int, has_token: bool) -> socket.socket:
    """Raises InputError if the address is taken, or is no `guarded_address`."""
    address = guarded_address(section, host, port, has_token)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        why = str(error.strerror).partition(" (")[0]
        raise InputError(f"{section}.listen: cannot listen on {address}: {why}.") from error
    # Connections inherit it. Otherwise an answer's body waits 40 ms for the client to acknowledge its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
