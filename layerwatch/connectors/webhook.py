"""Posts JSON to a webhook, plain or in Slack's form."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

import orjson

from layerwatch.errors import InputError, ServiceError

_SLACK_CHARS = 3_000  # in one block


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow one with a GET, without the body, and report success."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


class Webhook:
    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        """The URL's path is often the secret, so errors name only its host."""
        url, token = url.strip(), token and token.strip()
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not (valid and url.isascii() and url.isprintable() and " " not in url):
            raise InputError("webhook.url must be an http:// or https:// URL, in ASCII and without spaces.")
        self._host = parts.netloc.rpartition("@")[2]
        self._url, self._timeout = parts._replace(netloc=self._host).geturl(), timeout
        self._headers = {"Content-Type": "application/json", "User-Agent": "layerwatch"}
        if token:
            if not (token.isascii() and token.isprintable()):
                raise InputError("webhook.token holds characters that no token has.")
            self._headers["Authorization"] = f"Bearer {token}"
        elif parts.username:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"

    def post(self, body: Mapping[str, Any], idempotency_key: str) -> None:
        """Raises ServiceError unless the answer is 2xx."""
        request = Request(self._url, orjson.dumps(body), self._headers | {"Idempotency-Key": idempotency_key})
        try:
            build_opener(_NoRedirects).open(request, timeout=self._timeout).close()
        except HTTPError as error:
            error.close()
            raise ServiceError(f"{self._host} answers with status {error.code}.") from None
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            raise ServiceError(f"{self._host} does not answer ({type(cause).__name__}).") from None


def slack_message(headline: str, lines: Sequence[str], footer: str) -> dict[str, Any]:
    """All in plain text, so that a quoted message can mention nobody and link nowhere."""

    def plain(text: str) -> dict[str, Any]:
        return {"type": "plain_text", "text": escape(text, quote=False)[:_SLACK_CHARS], "emoji": False}

    return {
        "text": escape(headline, quote=False),  # for notifications
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [
            *({"type": "section", "text": plain(text)} for text in (headline, "\n".join(lines))),
            {"type": "context", "elements": [plain(footer)]},
        ],
    }
