"""Reads a request's JSON, or says why it is refused."""

import json
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import orjson

from layerwatch import times
from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.config.serve import ServeSettings
from layerwatch.monitor.heads import Served
from layerwatch.monitor.messages.decoding import Message
from layerwatch.text import Text, author_name, id_name, segment_name, version_name

FIELDS = ("texts", "ids", "segments", "authors", "versions", "predictions", "confidences")
_SHARED = ("segments", "authors", "versions")  # may be one value for all texts
_ANSWERS = ("predictions", "confidences")
_MAX_NAME_BYTES, _MAX_ANSWER_BYTES = 1_000, 100_000
_KINDS = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    type(None): "null",
}
_numbers = count()


class Refusal(Exception):
    """Why a request gets no verdicts. `index` is that of the text that is to blame."""

    def __init__(
        self, status: int, reason: str, index: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(reason)
        self.status, self.headers = status, dict(headers or {})
        self.body = {"error": reason} | ({} if index is None else {"index": index})


def read_messages(
    body: bytes | bytearray, limits: ServeSettings, takes_pairs: Callable[[str | None], bool]
) -> list[Message]:
    """Raises Refusal. `takes_pairs` says whether a version's profile was fitted on any."""
    fields = _fields(body)
    if not isinstance(texts := fields["texts"], list):
        raise Refusal(400, f"texts is {_KINDS[type(texts)]}, not a list.")
    if len(texts) > limits.max_texts:
        raise Refusal(413, f"There are {len(texts)} texts; serve.max_texts is {limits.max_texts}.")
    is_served = fields.get("predictions") is not None
    if fields.get("confidences") is not None and not is_served:
        raise Refusal(400, "confidences needs predictions, the answers that they are the probabilities of.")
    columns = zip(texts, *(_column(fields, name, len(texts)) for name in FIELDS[1:]), strict=True)
    messages, now = [], times.now()
    for index, (item, id_, segment, author, version, prediction, confidence) in enumerate(columns):
        text, version = _text(item, index, limits.max_text_chars), version_name(version)
        if not isinstance(text, str) and not takes_pairs(version):
            raise Refusal(
                400, f"texts[{index}] is a pair, but the profile was fitted on single texts.", index
            )
        message = Message(
            Record("request", 0, next(_numbers), now, b""),
            None,
            text,
            segment_name(segment),
            author=author_name(author),
            id=id_name(id_),
            served=Served(prediction, confidence) if is_served else None,
            version=version,
        )
        messages.append(message)
    return messages


def _fields(body: bytes | bytearray) -> dict[str, Any]:
    try:
        # The faster parsers refuse a lone surrogate without saying which text has it.
        fields = json.loads(body.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise Refusal(400, f"The body is not UTF-8, at byte {error.start}.") from None
    except json.JSONDecodeError as error:
        raise Refusal(400, f"The body is not JSON: {error}.") from None
    except (RecursionError, ValueError):
        raise Refusal(400, "The body is nested too deeply, or holds too long a number.") from None
    if not isinstance(fields, dict) or "texts" not in fields:
        raise Refusal(400, 'The body must be an object with a list of texts, as in {"texts": ["Hello"]}.')
    if unknown := fields.keys() - FIELDS:
        raise Refusal(400, f"The field {min(unknown)[:40]!a} is not one of {', '.join(FIELDS)}.")
    return fields


def _column(fields: dict[str, Any], name: str, length: int) -> list[Any]:
    values = fields.get(name)
    if values is None:
        return [None] * length
    if name in _SHARED and not isinstance(values, list):
        values = [values] * length
    elif not isinstance(values, list):
        raise Refusal(400, f"{name} is {_KINDS[type(values)]}, not a list with an item for each text.")
    elif len(values) != length:
        raise Refusal(400, f"{name} must have an item for each text, but has {len(values)} for {length}.")
    for index, value in enumerate(values):
        if value is not None and (problem := _problem(value, is_answer=name in _ANSWERS)):
            raise Refusal(400, f"{name}[{index}] {problem}.", index)
    return values


def _problem(value: object, is_answer: bool) -> str | None:
    """With one of the values that go with a text. Whether an answer makes sense is for its head to say."""
    if not is_answer and isinstance(value, bool | list | dict):
        return f"is {_KINDS[type(value)]}, not a string, a number or null"
    try:
        size = len(orjson.dumps(value))
    except TypeError:
        return "has a lone surrogate, a whole number of over 64 bits, or too deep a nesting"
    limit = _MAX_ANSWER_BYTES if is_answer else _MAX_NAME_BYTES
    return f"has {size} bytes as JSON; the limit is {limit}" if size > limit else None


def _text(item: Any, index: int, max_chars: int) -> Text:
    def refusal(problem: str, status: int = 400) -> Refusal:
        return Refusal(status, f"texts[{index}] {problem}.", index)

    match item:
        case str(text):
            pair = ""
        case [str(text), str(pair)]:
            pass
        case list():
            raise refusal("is a list, but not a pair of two strings")
        case _:
            raise refusal(f"is {_KINDS[type(item)]}, not a string or a pair of strings")
    if (length := max(len(text), len(pair))) > max_chars:
        raise refusal(f"has {length} characters; serve.max_text_chars is {max_chars}", 413)
    if not text.strip():
        raise refusal("is blank")
    try:
        (text + pair).encode()
    except UnicodeEncodeError:
        raise refusal("has a lone surrogate, as from cutting a string in the middle of an emoji") from None
    return (text, pair) if pair.strip() else text
