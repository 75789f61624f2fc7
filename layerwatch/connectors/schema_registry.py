"""Reads schemas from a registry that speaks Confluent's REST API."""

import ssl
from http.client import HTTPException
from typing import TypeVar
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import HTTPSHandler, Request, build_opener

import msgspec

from layerwatch.connectors.http import NoRedirects, Target, failure
from layerwatch.errors import ServiceError

_MAX_ANSWER_BYTES = 16 * 2**20
_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA = 40401, 40402, 40403
_HINTS = {
    401: "; check the login in message.registry",
    403: "; the login in message.registry may not read schemas",
    404: "; check message.registry.url",
}

T = TypeVar("T")


class RegistryError(ServiceError):
    """The registry gave no usable answer. `misconfigured`: the URL, login or certificate is wrong."""

    def __init__(self, message: str, misconfigured: bool) -> None:
        super().__init__(message)
        self.misconfigured = misconfigured


class Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class Schema(msgspec.Struct, rename={"text": "schema", "kind": "schemaType"}):
    text: str
    kind: str | None = None  # AVRO, which may be left out; JSON; or PROTOBUF
    references: list[Reference] | None = None


class _Refusal(msgspec.Struct):
    error_code: int


class SchemaRegistry:
    """A call raises ServiceError unless it gets the answer, or the registry's word that there is none."""

    def __init__(self, target: Target, tls: ssl.SSLContext, timeout: float) -> None:
        self.name = f"schema registry at {target.host}"
        self._url = target.url.rstrip("/")
        self._headers = target.headers | {
            "Accept": "application/vnd.schemaregistry.v1+json, application/json"
        }
        self._opener = build_opener(NoRedirects, HTTPSHandler(context=tls))
        self._timeout = timeout

    def schema(self, number: int) -> Schema | None:
        return self._get(f"/schemas/ids/{number}", Schema, _NO_SCHEMA)

    def referenced(self, reference: Reference) -> Schema | None:
        """Also one that was soft-deleted, since old messages still need it."""
        path = f"/subjects/{quote(reference.subject, safe='')}/versions/{reference.version}?deleted=true"
        return self._get(path, Schema, _NO_SUBJECT, _NO_VERSION, _NO_SCHEMA)

    def kinds(self) -> list[str]:
        return self._get("/schemas/types", list[str]) or []

    def _get(self, path: str, shape: type[T], *absent: int) -> T | None:
        status, body = self._request(path)
        try:
            if status == 200:
                return msgspec.json.decode(body, type=shape)
            # A 404 without such a code is from a wrong URL or a proxy, and says nothing of the schema.
            if status == 404 and msgspec.json.decode(body, type=_Refusal).error_code in absent:
                return None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            if status == 200:
                raise RegistryError(
                    f"The {self.name} does not answer as a registry{_HINTS[404]}.", True
                ) from None
        raise RegistryError(
            f"The {self.name} answers with status {status}{_HINTS.get(status, '')}.", status in _HINTS
        )

    def _request(self, path: str) -> tuple[int, bytes]:
        try:
            try:
                answer = self._opener.open(
                    Request(self._url + path, None, self._headers), None, self._timeout
                )
            except HTTPError as error:
                answer = error
            with answer:
                return answer.status, answer.read(_MAX_ANSWER_BYTES)
        except (OSError, HTTPException) as error:
            tls = isinstance(getattr(error, "reason", None), ssl.SSLError) or isinstance(error, ssl.SSLError)
            raise RegistryError(f"The {self.name} does not answer ({failure(error)}).", tls) from None
