"""Access tokens by OAuth's client credentials grant (RFC 6749, 4.4)."""

import json
import time
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, build_opener

from layerwatch.connectors.http import NoRedirects, Target, failure
from layerwatch.connectors.kafka.client import KafkaFailure
from layerwatch.connectors.kafka.security import Login

_SECONDS = 5.0
_MAX_BYTES = 2**20


class Tokens:
    """Keeps a token for half its life, so that a connection made with it does not soon end."""

    def __init__(self, login: Login) -> None:
        self._target = Target.of(
            "kafka.sasl", login.token_url or "", None, f"{login.username}:{login.password}"
        )
        self._form = {"grant_type": "client_credentials", **({"scope": login.scope} if login.scope else {})}
        self._kept = ("", 0.0)

    def __call__(self) -> str:
        token, until = self._kept
        if time.monotonic() >= until:
            token, life = self._fetch()
            self._kept = token, time.monotonic() + life / 2
        return token

    def _fetch(self) -> tuple[str, float]:
        request = Request(self._target.url, urlencode(self._form).encode(), self._target.headers)
        server = f"the OAuth server at {self._target.host}"
        try:
            with build_opener(NoRedirects).open(request, timeout=_SECONDS) as response:
                answer = json.loads(response.read(_MAX_BYTES))
            return str(answer["access_token"]), float(answer.get("expires_in", 0))
        except HTTPError as error:
            refused = error.code in (400, 401, 403)
            raise KafkaFailure(
                f"{server} gave status {error.code}", "login" if refused else "transient"
            ) from None
        except (OSError, HTTPException) as error:
            raise KafkaFailure(f"{server} does not answer: {failure(error)}") from None
        except (ValueError, KeyError, TypeError):
            raise KafkaFailure(f"{server} gave no access token", "login") from None
