"""What the webhook and the schema registry share: a checked URL, a login, and errors without secrets."""

import base64
from http.client import HTTPException
from ssl import SSLError
from typing import Any, NamedTuple, Self
from urllib.error import URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler

from layerwatch.errors import InputError


class NoRedirects(HTTPRedirectHandler):
    """urllib would take the login to another host, or drop a POST's body and report success."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


class Target(NamedTuple):
    url: str  # without its login
    host: str  # all of it that a message may show
    headers: dict[str, str]

    @classmethod
    def of(cls, section: str, url: str, token: str | None, login: str | None = None) -> Self:
        """Errors name the config's `section`. `login` is `user:password`, which a URL may hold too."""
        url, token = url.strip(), token and token.strip()
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not (valid and url.isascii() and url.isprintable() and " " not in url):
            raise InputError(
                f"{section}.url must be an http:// or https:// URL, in ASCII and without spaces."
            )
        headers = {"User-Agent": "layerwatch"}
        if token:
            if not (token.isascii() and token.isprintable()):
                raise InputError(f"{section}.token holds characters that no token has.")
            headers["Authorization"] = f"Bearer {token}"
        elif login or parts.username:
            login = login or f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        host = parts.netloc.rpartition("@")[2]
        return cls(parts._replace(netloc=host).geturl(), host, headers)


def failure(error: OSError | HTTPException) -> str:
    """A name for it, since its message may quote the URL or the answer."""
    cause = error.reason if isinstance(error, URLError) else error
    return (isinstance(cause, SSLError) and getattr(cause, "reason", None)) or type(cause).__name__
