"""Finds the texts in a Kafka record, or says why it has none."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from msgspec import Struct

from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.config.message import MessageSettings, RedactSettings
from layerwatch.monitor.heads import Served
from layerwatch.monitor.messages.details import DetailFinder
from layerwatch.monitor.messages.paths import DECODERS, JsonPath
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.messages.text_formats import BASE64, JSON, is_prose, text_format
from layerwatch.monitor.messages.undecodable import Cause, Undecodable
from layerwatch.monitor.messages.values import ValueReader
from layerwatch.text import Text, clean

MAX_TEXTS = 256  # in one record, so that its verdicts fit one scores record

_PATH_CAUSES = ("no_text", "not_a_string", "blank", "not_text")  # what a wrong message.text leads to
_MAX_KEY_CHARS = 40  # a reason shows a longer key as *, since a cut one could slip past redaction
_MAX_VISITS = 2_000  # parts of a value that are searched for a reason's list of fields
_FUNCTIONS = {JSON: "from_json", BASE64: "from_base64"}
_TYPES = {
    dict: "an object",
    list: "a list",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    bytes: "binary",
}


class Message(Struct, gc=False):
    """One text to score, and the Kafka record that it came in."""

    record: Record
    item: int | None  # its place in the record's list of texts
    text: Text
    segment: str | None = None
    source: Any = None  # the decoded value, in which `message.fields` are searched if the text is flagged
    author: str | None = None
    id: str | None = None  # message.id
    served: Served | None = None  # None unless message.prediction is set
    version: str | None = None  # of the model that served it


class Reject(NamedTuple):
    """A Kafka record that becomes a dead letter, and why."""

    record: Record
    cause: Cause
    reason: str


class Decoder:
    """Turns records into messages and rejects. It redacts reasons only, since the model needs the texts."""

    def __init__(self, settings: MessageSettings, redact: RedactSettings | None = None) -> None:
        self._settings = settings
        self._values = ValueReader(settings)
        self._text = JsonPath(settings.text)
        self._pair = JsonPath(settings.text_pair)
        self._has_usual_paths = (settings.text, settings.text_pair) == ("text", "text_pair")
        self._details = DetailFinder(settings)
        self._refuses_structure = settings.format != "text" and not settings.score_structured
        self._redactor = Redactor(redact or RedactSettings())

    def __call__(self, records: Sequence[Record]) -> tuple[list[Message], list[Reject]]:
        """Tombstones give neither. A list with bad items gives its good ones, and one reject.

        Raises RegistryError while the schema registry fails. Call again with the same records.
        """
        messages: list[Message] = []
        rejects = []
        read_usual, details = self._values.read_usual, self._details.of_text
        has_usual_paths, has_details = self._has_usual_paths, bool(self._details)
        for record in records:
            value: Any = read_usual(record)
            if value and has_usual_paths and "text_pair" not in value and is_prose(text := value.get("text")):
                messages.append(  # as `_add_messages` would
                    Message(record, None, text, **details(value))
                    if has_details
                    else Message(record, None, text)
                )
                continue
            if record.value is None:
                continue
            try:
                if record.unreadable:
                    raise Undecodable("unreadable", record.unreadable)
                value = value or self._values.read(record.value, record.headers)
                self._add_messages(record, value, messages)
            except Undecodable as error:
                reason = error.reason
                if error.cause in _PATH_CAUSES and (value is not None or error.cause != "not_text"):
                    paths = filter(None, islice(_string_fields(value), _MAX_VISITS))
                    fields = ", ".join(islice(paths, 12)) or "none"
                    reason += f"; fields with text: {fields}"
                rejects.append(Reject(record, error.cause, self._redactor(clean(reason))))
        return messages, rejects

    def check(self) -> str | None:
        """Describes the schema registry, if there is one. Raises RegistryError if it fails."""
        return self._values.check()

    def _add_messages(self, record: Record, value: Any, messages: list[Message]) -> None:
        found = self._find_text(value)
        pair = self._find_pair(value)
        if not isinstance(found, list):
            text = self._checked_text(found, self._checked_pair(pair))
            messages.append(Message(record, None, text, **self._details.of_text(value)))
            return
        if not found:
            raise Undecodable("no_text", "the list of texts is empty")
        if len(found) > MAX_TEXTS:
            raise Undecodable("too_large", f"the list has {len(found)} texts; the limit is {MAX_TEXTS}")
        if isinstance(pair, list) and len(pair) != len(found):
            raise Undecodable("no_text", f"there are {len(found)} texts but {len(pair)} pairs")
        shared = None if isinstance(pair, list) else self._checked_pair(pair)  # once, since it may be long
        bad = {}
        details = self._details.of_list(value, len(found))
        for item, text in enumerate(found):
            try:
                other = self._checked_pair(pair[item]) if isinstance(pair, list) else shared
                messages.append(Message(record, item, self._checked_text(text, other), **details[item]))
            except Undecodable as error:
                bad[item] = error
        if bad:
            first = bad[min(bad)]
            raise Undecodable(first.cause, f"items {list(bad)} of the list were not scored: {first.reason}")

    def _find_text(self, value: Any) -> Any:
        if self._settings.text != "text":
            found = _search(self._text, value, "text")
        elif isinstance(value, dict):
            found = value.get("text", value.get("instances"))
        else:
            found = value
        if found is None or (found == [] and found is not value):
            raise Undecodable("no_text", f"message.text ({self._settings.text}) finds no text")
        return found

    def _find_pair(self, value: Any) -> Any:
        if self._settings.text_pair != "text_pair":
            return _search(self._pair, value, "text_pair")
        return value.get("text_pair") if isinstance(value, dict) else None  # JMESPath takes far longer

    def _checked_pair(self, pair: Any) -> str | None:
        return None if pair is None else self._checked_string(pair, "pair")

    def _checked_text(self, found: Any, pair: str | None) -> Text:
        if (text := self._checked_string(found, "text")) is None:
            raise Undecodable("blank", "the text is blank")
        return text if pair is None else (text, pair)

    def _checked_string(self, found: Any, name: str) -> str | None:
        """None if it is blank."""
        if not isinstance(found, str):
            raise Undecodable(
                "not_a_string", f"the {name} is {_TYPES.get(type(found), 'null')}, not a string"
            )
        if self._refuses_structure and (kind := text_format(found)):
            remedy = f"{_FUNCTIONS[kind]}() reads it" if kind in _FUNCTIONS else "that is not read"
            advice = f"{remedy}, and message.score_structured scores it as it is"
            raise Undecodable("not_text", f"the {name} looks like {kind}; {advice}")
        return clean(found) if found.strip() else None


def _search(expression: JsonPath, value: Any, key: str) -> Any:
    try:
        return expression.search(value)
    except Undecodable:
        raise
    except Exception as error:  # JMESPath's functions raise many kinds
        raise Undecodable("no_text", f"message.{key} fails on this value: {type(error).__name__}") from None


def _string_fields(value: Any, path: str = "", depth: int = 0) -> Iterator[str | None]:
    """JMESPath expressions that would find a text in `value`, and None for each part that it visits."""
    yield None
    if isinstance(value, str) and (kind := text_format(value)):
        if depth < 6 and kind in _FUNCTIONS:
            function = _FUNCTIONS[kind]
            with suppress(Undecodable):
                yield from _string_fields(DECODERS[function](value), f"{function}({path or '@'})", depth + 1)
    elif isinstance(value, str) and value.strip():
        yield path or "@"
    elif depth < 6 and isinstance(value, list) and value:
        yield from _string_fields(value[0], f"{path}[0]", depth + 1)
    elif depth < 6 and isinstance(value, dict):
        for key, inner in islice(value.items(), 50):
            name = key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else json.dumps(key)
            name = name if len(key) <= _MAX_KEY_CHARS else "*"
            yield from _string_fields(inner, f"{path}.{name}" if path else name, depth + 1)
