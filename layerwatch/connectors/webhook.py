"""Posts JSON to a webhook, plain or in Slack's form."""

from collections.abc import Mapping, Sequence
from html import escape
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, build_opener

import orjson

from layerwatch.connectors.http import NoRedirects, Target, failure
from layerwatch.errors import ServiceError

_SLACK_CHARS = 3_000  # in one block


class Webhook:
    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        """The URL's path is often the secret, so errors name only its host."""
        self._url, self._host, self._headers = Target.of("webhook", url, token)
        self._headers["Content-Type"] = "application/json"
        self._timeout = timeout

    def post(self, body: Mapping[str, Any], idempotency_key: str) -> None:
        """Raises ServiceError unless the answer is 2xx."""
        request = Request(self._url, orjson.dumps(body), self._headers | {"Idempotency-Key": idempotency_key})
        try:
            build_opener(NoRedirects).open(request, timeout=self._timeout).close()
        except HTTPError as error:
            error.close()
            raise ServiceError(f"{self._host} answers with status {error.code}.") from None
        except (OSError, HTTPException) as error:
            raise ServiceError(f"{self._host} does not answer ({failure(error)}).") from None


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
