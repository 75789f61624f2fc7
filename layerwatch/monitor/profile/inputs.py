"""The forms in which the Python API takes texts."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from layerwatch.connectors.files.reader import Row, label_name, read_rows
from layerwatch.connectors.files.tables import Columns
from layerwatch.errors import InputError
from layerwatch.text import Text

Texts: TypeAlias = Path | Iterable[Text | Row]
"""A file, or strings, or (text, pair) tuples."""

Progress: TypeAlias = Callable[[str, int], Callable[[int], None]]
"""Told a step's name and size as it starts; returns what to call with each amount done."""

BLOCK = 1024  # texts that wait for each other, so that the first flags are not judged by the past alone


def no_progress(step: str, size: int) -> Callable[[int], None]:
    return lambda done: None


def as_rows(texts: Texts, labels: Iterable[object] | None = None) -> Iterator[Row]:
    if isinstance(texts, str):
        raise InputError("Give a list of texts, or a file as a pathlib.Path, not one string.")
    rows = read_rows(texts, Columns()) if isinstance(texts, Path) else map(_row, texts)
    return rows if labels is None else _labelled(rows, labels)


def are_served(rows: Iterable[Row]) -> bool:
    """Whether they say what production answered. With a confidence, a blank says that no label is active."""
    return any(
        _is_given(row.prediction) or (row.prediction is not None and _is_given(row.confidence))
        for row in rows
    )


def _is_given(value: object) -> bool:
    return bool(value.strip()) if isinstance(value, str) else value is not None


def _labelled(rows: Iterator[Row], labels: Iterable[object]) -> Iterator[Row]:
    names, count = [label_name(label) for label in labels], 0
    for count, row in enumerate(rows, 1):
        if count <= len(names):
            yield row._replace(label=names[count - 1])
    if count != len(names):
        raise InputError(f"There are {count} texts but {len(names)} labels.")


def _row(item: object) -> Row:
    match item:
        case str():
            return Row.tidied(item)
        case Row():
            return item if isinstance(item.label, str | None) else item._replace(label=label_name(item.label))
        case (str(text), str(pair)):
            return Row.tidied(text, pair)
        case None:
            return Row("")
    raise InputError(f"A text must be a string or a pair of strings, not {item!r:.60}.")
