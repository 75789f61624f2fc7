"""Reads JSON Lines, and one JSON array."""

import io
import json
from collections.abc import Iterator
from typing import Any

from layerwatch.connectors.files.tables import Cells, Columns
from layerwatch.connectors.files.textio import Source
from layerwatch.errors import InputError

MAX_DEPTH = 100  # objects and lists inside one another
MAX_ARRAY_CHARS = 128 * 2**20  # an array is parsed whole
_EMPTY = object()  # stands for an empty line


def read_json(source: Source, columns: Columns) -> Cells:
    """A value that is no object is the text itself."""
    keys, found = None, {}
    for where, value in _items(source) if source.first_line.startswith("[") else _lines(source):
        if not isinstance(value, dict):
            yield where, {} if value is _EMPTY else {"text": value}
            continue
        if value.keys() != keys:
            keys, found = value.keys(), columns.find(list(value), where)
        yield where, {role: value[name] for role, name in found.items()}


def _lines(source: Source) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(source.lines(), 1):
        where = f"{source.path}, line {number}"
        if line.strip() == "{":
            raise InputError(f"{where}: a JSON object spans several lines. Save one a line, or an array.")
        yield where, _parse(line, where) if line.strip() else _EMPTY


def _items(source: Source) -> Iterator[tuple[str, Any]]:
    text, path = io.StringIO(), source.path
    for line in source.lines():
        if text.tell() + text.write(line) > MAX_ARRAY_CHARS:
            raise InputError(
                f"{path} is an array of over {MAX_ARRAY_CHARS:,} characters. Save it as JSON Lines."
            )
    return ((f"{path}, item {n}", item) for n, item in enumerate(_parse(text.getvalue(), str(path)), 1))


def _parse(text: str, where: str) -> Any:
    try:
        value = json.loads(text, strict=False)
        if text.count("[") + text.count("{") <= MAX_DEPTH or _depth(value) <= MAX_DEPTH:
            return value
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 20) : error.pos + 20].strip()
        line = f", line {error.lineno}" if "\n" in text.strip() else ""
        raise InputError(
            f"{where}{line}: not valid JSON near {near!r} ({error.msg}). "
            "JSON has no comments, single quotes or comma before a closing bracket."
        ) from error
    except ValueError as error:
        raise InputError(f"{where}: a whole number in the JSON has too many digits.") from error
    except RecursionError:
        pass
    raise InputError(f"{where}: the JSON is nested more than {MAX_DEPTH} deep.")


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
