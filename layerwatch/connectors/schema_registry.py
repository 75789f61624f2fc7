"""Reads schemas from a schema registry, through confluent-kafka's client."""

import ssl
from collections.abc import Callable
from typing import Any, TypeVar

import httpx2
import msgspec

from layerwatch.connectors.http import Endpoint, failure_name, root_cause
from layerwatch.errors import ServiceError

_NOT_FOUND_CODES = (40401, 40402, 40403)  # the registry's own, for a subject, a version and a schema
_ADVICE = {
    401: "check the login in message.registry",
    403: "the login in message.registry may not read schemas",
    404: "check message.registry.url",
}
_TLS_ADVICE = "check url, ca_file and cert_file in message.registry"
_OUTAGE_ADVICE = "check that it is up, and message.registry.url"

T = TypeVar("T")


class RegistryError(ServiceError):
    """The registry gave no usable answer. `misconfigured`: the URL, login or certificate is wrong."""

    def __init__(self, message: str, misconfigured: bool) -> None:
        super().__init__(message)
        self.misconfigured = misconfigured


class SchemaReference(msgspec.Struct, frozen=True):
    """Names a schema whose types another one uses."""

    subject: str
    version: int


class Schema(msgspec.Struct, rename={"text": "schema", "kind": "schemaType"}):
    """The parts of a registered schema that decoding needs. The client does not check their types."""

    text: str
    kind: str = "AVRO"  # or JSON, or PROTOBUF
    references: tuple[SchemaReference, ...] = ()


class SchemaRegistry:
    """Each call gives the answer, or None if the registry says there is none, or raises RegistryError."""

    def __init__(self, endpoint: Endpoint) -> None:
        # Imported late, since it loads librdkafka, which a site that uses kafka-python may not allow.
        from confluent_kafka.schema_registry import SchemaRegistryClient

        self.name = f"schema registry at {endpoint.host}"
        url = str(endpoint.url).replace(",", "%2C")  # to the client, a comma separates URLs
        self._client = SchemaRegistryClient({"url": url, "max.retries": 0})  # the scorer retries
        # Its own session trusts certifi's authorities in place of the system's, and takes a bearer
        # token only together with a Confluent Cloud cluster id.
        self._client._rest_client.session = endpoint.client

    def schema(self, schema_id: int) -> Schema | None:
        return self._fetch(lambda: self._client.get_schema(schema_id).to_dict(), Schema)

    def referenced(self, reference: SchemaReference) -> Schema | None:
        """Also one that was soft-deleted, since old messages still need it."""
        subject, version = reference.subject, reference.version
        return self._fetch(lambda: self._client.get_version(subject, version, deleted=True).to_dict(), Schema)

    def kinds(self) -> list[str]:
        return self._fetch(self._client.get_schema_types, list[str]) or []

    def _fetch(self, request: Callable[[], Any], shape: type[T]) -> T | None:
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        try:
            return msgspec.convert(request(), shape)
        except SchemaRegistryError as error:
            # A 404 without such a code is from a wrong URL or a proxy, and says nothing of the schema.
            if (status := error.http_status_code) == 404 and error.error_code in _NOT_FOUND_CODES:
                return None
            problem, misconfigured = f"answers with status {status}", status in _ADVICE
            advice = _ADVICE.get(status, _OUTAGE_ADVICE)
        except httpx2.HTTPError as error:
            problem = f"does not answer ({failure_name(error)})"
            # SSLError's other subclasses are of a connection that broke.
            misconfigured = type(root_cause(error)) in (ssl.SSLError, ssl.SSLCertVerificationError)
            advice = _TLS_ADVICE if misconfigured else _OUTAGE_ADVICE
        except (ValueError, TypeError, AttributeError, RecursionError):  # not JSON, or of another shape
            problem, misconfigured, advice = "does not answer as a registry", True, _ADVICE[404]
        finally:
            # The client's caches have no bound, and the caller keeps its own.
            self._client.clear_caches()  # type: ignore[no-untyped-call]
        raise RegistryError(f"The {self.name} {problem}; {advice}.", misconfigured)
