"""Turns a schema id into a way to read a value, asking the registry as seldom as it can."""

import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from layerwatch.connectors.http import Target
from layerwatch.connectors.schema_registry import Reference, Schema, SchemaRegistry
from layerwatch.connectors.tls import Tls
from layerwatch.errors import missing_extra
from layerwatch.monitor.config.message import Registry
from layerwatch.monitor.config.section import revealed
from layerwatch.monitor.messages.json_values import read_json
from layerwatch.monitor.messages.undecodable import MAX_DEPTH, Undecodable

MAX_SCHEMAS = 1_000
MISS_SECONDS = 10.0  # for which an unknown id is not asked for again, at most
_MAX_REFERENCES = 500

Reader = Callable[[bytes], Any]


class Schemas:
    def __init__(self, settings: Registry, clock: Callable[[], float] = time.monotonic) -> None:
        try:
            from layerwatch.monitor.messages.avro import AvroSchema
        except ImportError as error:
            raise missing_extra("message.registry", "avro") from error
        self._avro = AvroSchema
        self._registry = _connect(settings)
        self._clock = clock
        self._known: OrderedDict[int, Reader] = OrderedDict()  # the least recently used first
        self._missing: set[int] = set()
        self._missing_until = 0.0

    def check(self) -> str:
        return f"{self._registry.name} ({', '.join(self._registry.kinds())})"

    def reader(self, number: int) -> Reader:
        """Raises ServiceError if the registry cannot say, so that an outage makes no dead letters."""
        if number in self._known:
            self._known.move_to_end(number)
            return self._known[number]
        schema = self._look_up(number)
        try:
            reader = self._reader_of(schema)
        except Undecodable as error:
            reader = _refuser(error.args[0], f"the value has schema id {number}, and {error.args[1]}")
        self._known[number] = reader
        if len(self._known) > MAX_SCHEMAS:
            self._known.popitem(last=False)
        return reader

    def _look_up(self, number: int) -> Schema:
        if (now := self._clock()) >= self._missing_until:
            self._missing, self._missing_until = set(), now + MISS_SECONDS
        if number < 2**31 and number not in self._missing:  # the registry's ids are signed
            if schema := self._registry.schema(number):
                return schema
            self._missing.add(number)
        raise Undecodable("unknown_schema", f"the registry has no schema with id {number}")

    def _reader_of(self, schema: Schema) -> Reader:
        kind = schema.kind or "AVRO"
        if kind == "JSON":
            return read_json
        if kind != "AVRO":
            name = "Protobuf" if kind == "PROTOBUF" else kind[:20]
            raise Undecodable("unsupported_schema", f"that is {name}; only Avro and JSON are read")
        texts: dict[Reference, str] = {}
        self._gather(schema, texts, 0)
        return self._avro([*texts.values(), schema.text]).read

    def _gather(self, schema: Schema, texts: dict[Reference, str], depth: int) -> None:
        """Adds what `schema` refers to, each after what it refers to in turn."""
        for reference in schema.references or ():
            if reference in texts:
                continue
            if depth == MAX_DEPTH or len(texts) >= _MAX_REFERENCES:
                raise Undecodable("unsupported_schema", "its references are circular, or too many")
            if (inner := self._registry.referenced(reference)) is None:
                what = f"version {reference.version} of {reference.subject}"
                raise Undecodable("unsupported_schema", f"the registry lacks {what}, to which it refers")
            self._gather(inner, texts, depth + 1)
            texts[reference] = inner.text


def _refuser(cause: str, reason: str) -> Reader:
    def refuse(body: bytes) -> Any:
        raise Undecodable(cause, reason)

    return refuse


def _connect(settings: Registry) -> SchemaRegistry:
    user, password = revealed(settings.username), revealed(settings.password) or ""
    url, token = revealed(settings.url) or "", revealed(settings.token)
    tls = Tls(settings.ca_file, settings.cert_file, settings.key_file, revealed(settings.key_password))
    return SchemaRegistry(
        Target.of("message.registry", url, token, user and f"{user}:{password}"),
        tls.context("message.registry"),
        settings.timeout_seconds,
    )
