"""Finds the texts in a Kafka record, or says why it has none."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import jmespath

from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.config.message import MessageSettings, RedactSettings
from layerwatch.monitor.messages.json_values import (
    FRAME,
    FRAME_BYTES,
    read_json,
    read_json_or_text,
    read_text,
)
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.messages.schemas import Schemas
from layerwatch.monitor.messages.undecodable import Cause, Undecodable
from layerwatch.text import Text, author_name, clean, segment_name

MAX_TEXTS = 256  # in one record, so that its verdicts fit one scores record

_READERS = {"auto": read_json_or_text, "json": read_json, "text": read_text}
_PATH_CAUSES = ("no_text", "not_a_string", "blank")  # what a wrong message.text leads to
_MAX_KEY_CHARS = 40  # a reason shows a longer key as *, since a cut one could slip past redaction
_TYPES = {
    dict: "an object",
    list: "a list",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    bytes: "binary",
}


class Message(NamedTuple):
    """One text to score, and the Kafka record that it came in."""

    record: Record
    item: int | None  # its place in the record's list of texts
    text: Text
    segment: str | None
    source: Any = None  # the decoded value, in which `message.fields` are searched if the text is flagged
    author: str | None = None


class Reject(NamedTuple):
    """A Kafka record that becomes a dead letter, and why."""

    record: Record
    cause: Cause
    reason: str


class Decoder:
    """Turns records into messages and rejects. It redacts reasons only, since the model needs the texts."""

    def __init__(self, settings: MessageSettings, redact: RedactSettings | None = None) -> None:
        self._settings = settings
        self._read = _READERS[settings.format]
        self._text = jmespath.compile(settings.text)
        self._pair = jmespath.compile(settings.text_pair)
        self._segment = jmespath.compile(settings.segment) if settings.segment else None
        self._author = jmespath.compile(settings.author) if settings.author else None
        self._schemas = Schemas(settings.registry) if settings.registry.url else None
        self._redactor = Redactor(redact or RedactSettings())

    def __call__(self, records: Sequence[Record]) -> tuple[list[Message], list[Reject]]:
        """Tombstones give neither. A list with bad items gives its good ones, and one reject.

        Raises RegistryError while the schema registry fails. Call again with the same records.
        """
        messages: list[Message] = []
        rejects = []
        for record in records:
            if record.value is None:
                continue
            value = None
            try:
                value = self._parse(record.value)
                self._add_messages(record, value, messages)
            except Undecodable as error:
                reason = error.reason
                if error.cause in _PATH_CAUSES:
                    fields = ", ".join(islice(_string_fields(value), 12)) or "none"
                    reason += f"; fields with text: {fields}"
                rejects.append(Reject(record, error.cause, self._redactor(clean(reason))))
        return messages, rejects

    def check(self) -> str | None:
        """Describes the schema registry, if there is one. Raises RegistryError if it fails."""
        return self._schemas.check() if self._schemas else None

    def _parse(self, value: bytes) -> Any:
        """A JSON value, or a string for plain text."""
        if len(value) > (limit := self._settings.max_bytes):
            raise Undecodable("too_large", f"the value has {len(value)} bytes; message.max_bytes is {limit}")
        if value[:1] != b"\0" or self._settings.format == "text":
            return self._read(value)
        schema_id, body = int.from_bytes(value[1:FRAME_BYTES]), value[FRAME_BYTES:]
        if self._schemas and len(value) >= FRAME_BYTES:
            return self._schemas.reader(schema_id)(body)
        if not FRAME.match(value):
            return self._read(value)
        try:
            return read_json(body)
        except Undecodable as error:
            if error.cause in ("invalid_utf8", "invalid_json"):
                hint = f"it has schema id {schema_id}, and Avro needs message.registry"
                raise Undecodable(error.cause, f"{error.reason}; {hint}") from None
            raise

    def _add_messages(self, record: Record, value: Any, messages: list[Message]) -> None:
        found = self._find_text(value)
        pair = _search(self._pair, value, "text_pair")
        segment = _find_name(self._segment, value, segment_name)
        author = _find_name(self._author, value, author_name)
        source = value if self._settings.fields else None
        if not isinstance(found, list):
            messages.append(Message(record, None, _checked_text(found, pair), segment, source, author))
            return
        if not found:
            raise Undecodable("no_text", "the list of texts is empty")
        if len(found) > MAX_TEXTS:
            raise Undecodable("too_large", f"the list has {len(found)} texts; the limit is {MAX_TEXTS}")
        pairs = pair if isinstance(pair, list) else [pair] * len(found)
        if len(pairs) != len(found):
            raise Undecodable("no_text", f"there are {len(found)} texts but {len(pairs)} pairs")
        bad = {}
        for item, (text, other) in enumerate(zip(found, pairs, strict=True)):
            try:
                messages.append(Message(record, item, _checked_text(text, other), segment, source, author))
            except Undecodable as error:
                bad[item] = error
        if bad:
            first = bad[min(bad)]
            raise Undecodable(first.cause, f"items {list(bad)} of the list were not scored: {first.reason}")

    def _find_text(self, value: Any) -> Any:
        if self._settings.text != "text" and self._settings.format != "text":
            found = _search(self._text, value, "text")
        elif isinstance(value, dict):
            found = value.get("text", value.get("instances"))
        else:
            found = value
        if found is None or (found == [] and found is not value):
            raise Undecodable("no_text", f"message.text ({self._settings.text}) finds no text")
        return found


def _search(expression: Any, value: Any, key: str) -> Any:
    try:
        return expression.search(value)
    except Exception as error:  # JMESPath's functions raise many kinds
        raise Undecodable("no_text", f"message.{key} fails on this value: {type(error).__name__}") from None


def _find_name(expression: Any, value: Any, as_name: Callable[[object], str | None]) -> str | None:
    try:
        return as_name(_search(expression, value, "")) if expression else None
    except (Undecodable, ValueError):  # no reason to leave the text unscored
        return None


def _checked_text(text: Any, pair: Any) -> Text:
    for name, part in (("text", text), ("pair", "" if pair is None else pair)):
        if not isinstance(part, str):
            raise Undecodable("not_a_string", f"the {name} is {_TYPES.get(type(part), 'null')}, not a string")
    if not text.strip():
        raise Undecodable("blank", "the text is blank")
    return (clean(text), clean(pair)) if pair and pair.strip() else clean(text)


def _string_fields(value: Any, path: str = "", depth: int = 0) -> Iterator[str]:
    """JMESPath expressions that would find a text in `value`."""
    if isinstance(value, str) and value.strip():
        yield path or "@"
    elif depth < 6 and isinstance(value, list) and value:
        yield from _string_fields(value[0], f"{path}[0]", depth + 1)
    elif depth < 6 and isinstance(value, dict):
        for key, inner in islice(value.items(), 50):
            name = key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else json.dumps(key)
            name = name if len(key) <= _MAX_KEY_CHARS else "*"
            yield from _string_fields(inner, f"{path}.{name}" if path else name, depth + 1)
