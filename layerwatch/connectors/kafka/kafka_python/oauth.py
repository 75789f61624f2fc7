"""OAuth tokens for kafka-python, which has no means of fetching them."""

import time

import httpx2
from authlib.integrations.httpx_client import OAuth2Client, OAuthError
from kafka.net.sasl.oauth import AbstractTokenProvider

from layerwatch.connectors.kafka.client import KafkaFailure
from layerwatch.connectors.kafka.security import Login
from layerwatch.errors import InputError


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Uses the client credentials grant. Errors quote neither the URL nor the answer, which may be secret."""

    def __init__(self, login: Login) -> None:
        try:
            self._url = httpx2.URL(login.token_url or "")
        except httpx2.InvalidURL:
            raise InputError("kafka.sasl.token_url is not a valid URL.") from None
        self._login = login
        self._token, self._renew_at = "", 0.0

    def token(self) -> str:
        if time.monotonic() < self._renew_at:
            return self._token
        login, server = self._login, f"the OAuth server at {self._url.netloc.decode()}"
        try:
            with OAuth2Client(scope=login.scope, timeout=5, follow_redirects=False) as client:
                client.register_compliance_hook("access_token_response", httpx2.Response.raise_for_status)
                # Authlib's own `auth` percent-encodes the secret. librdkafka does not, and both must work.
                auth = login.username or "", login.password or ""
                answer = client.fetch_token(str(self._url), grant_type="client_credentials", auth=auth)
            self._token = str(answer["access_token"])
            # At half its life, so that a connection made with it does not soon end.
            self._renew_at = time.monotonic() + float(answer.get("expires_in", 0)) / 2
        except httpx2.HTTPStatusError as error:
            refused = (status := error.response.status_code) in (400, 401, 403)
            raise KafkaFailure(
                f"{server} gave status {status}", "login" if refused else "transient"
            ) from None
        except httpx2.HTTPError as error:
            raise KafkaFailure(f"{server} does not answer: {type(error).__name__}") from None
        except (OAuthError, ValueError, KeyError, TypeError):
            raise KafkaFailure(f"{server} gave no access token", "login") from None
        return self._token
