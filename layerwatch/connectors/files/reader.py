"""Opens a file of texts, in any of the formats, as rows."""

import json
import logging
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from layerwatch.connectors.files.class_names import ClassName, ClassNames
from layerwatch.connectors.files.delimited import read_delimited
from layerwatch.connectors.files.folders import (
    InputFile,
    find_parts,
    partition_values,
    read_parts,
    with_values,
)
from layerwatch.connectors.files.formats import Reader, choose_reader
from layerwatch.connectors.files.label_studio_tasks import Disputed
from layerwatch.connectors.files.sheets import is_workbook, open_sheets
from layerwatch.connectors.files.spreadsheet import unescaped
from layerwatch.connectors.files.tables import Cells, Columns, fold
from layerwatch.connectors.files.textio import open_source
from layerwatch.connectors.files.workbooks import read_workbook, split_sheet
from layerwatch.errors import InputError
from layerwatch.text import Text, author_name, clean, parts, segment_name, version_name
from layerwatch.times import parse_time

log = logging.getLogger(__name__)

_PRINTED_LIST = re.compile(r"""\[(['"])([^'"]+)\1\]""")  # of one label, as pandas writes it to a CSV file
_YES_OR_NO = {"true": 1.0, "yes": 1.0, "x": 1.0, "false": 0.0, "no": 0.0}
# As a spreadsheet may format it, but for 1.000, which is one or a thousand.
_COUNT = re.compile(r"(\d{1,15}|\d{1,3}(?![.,]000$)(?:[.,'\s]\d{3}){1,4})(?:[.,]00?)?")
_MAX_SPELLINGS = 1_000  # segments that are compared with one another


class Row(NamedTuple):
    """A text with what is known about it. `fit`, `calibrate` and `Feedback` take rows as they take texts.

    Args:
        text: A string, or a pair for a model that takes two. It is "" where a file's row has none.
        label: Its class by name or number, a list of them, or a regression's number. A file's is always text.
        time: When it was written, in milliseconds since the epoch.
        segment: Its tenant, language or the like.
        author: Who wrote it, so that one person cannot make a surge.
        prediction, confidence: What production answered, in any form of a label. A blank cell is "".
        model_version: The version that answered.
        decision: A reviewer's. A row that is out_of_scope or of a new_class does not calibrate.
        sample_count: For a review item, how many messages of the decided random sample it stands for.

    Example:
        >>> Row("wheres my stuff", "delivery").label
        'delivery'
    """

    text: Text
    label: str | None = None
    time: int | None = None
    segment: str | None = None
    author: str | None = None
    prediction: object = None
    confidence: object = None
    model_version: str | None = None
    decision: str | None = None
    sample_count: int | None = None

    @classmethod
    def tidied(cls, text: str, pair: str = "", label: object = None) -> "Row":
        """Without lone surrogates. A blank text is "", and a blank pair makes it a single text."""
        text, pair = ("" if part.isspace() else clean(part) for part in (text, pair))
        return cls((text, pair) if text and pair else text, label_name(label))


def label_name(value: Any) -> str | None:
    """A list of one label is that label. Any other list, and an object, becomes JSON for a head to read."""
    if hasattr(value, "ndim") and value.ndim:  # a row of an array
        value = value.tolist()
    if isinstance(value, list | tuple | set | dict):
        return _several(value if isinstance(value, dict) else list(value))
    if isinstance(value, ClassName | ClassNames):
        return value
    if isinstance(value, str) and (printed := _PRINTED_LIST.fullmatch(value.strip())):
        value = printed[2]
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    return unicodedata.normalize("NFC", clean(str(value).strip())) or None


def _several(labels: list[Any] | dict[Any, Any]) -> str | None:
    if isinstance(labels, list) and labels:
        is_repeated = isinstance(labels[0], str) and all(label == labels[0] for label in labels)
        if is_repeated or len(labels) == 1:
            return label_name(labels[0])
        if all(isinstance(label, ClassName) for label in labels):
            names = ClassNames(json.dumps(labels, ensure_ascii=False))
            names.numbers = [label.number for label in labels]
            return names
    return clean(json.dumps(labels, ensure_ascii=False, default=str))


def _indicated(where: str, values: Mapping[str, Any], names: Sequence[str]) -> list[str] | None:
    """The labels whose columns say yes; None if none says anything. -1 is Kaggle's mark for that."""
    shares = {}
    for name in names:
        cell = (label_name(values.get(f"label {name}")) or "-1").lower()
        try:
            shares[name] = _YES_OR_NO[cell] if cell in _YES_OR_NO else float(cell.replace(",", "."))
        except ValueError:
            raise InputError(f"{where}: the column {name!r} holds {cell[:40]!r}, not 0 or 1.") from None
    return [name for name in names if shares[name] >= 0.5] if max(shares.values()) >= 0 else None


class TextFile:
    """The rows of a file, from the top each time it is iterated. Wholly empty lines are not rows."""

    def __init__(
        self, path: Path, columns: Columns, cells: Callable[[], Cells], is_spreadsheet: bool
    ) -> None:
        self._path, self._columns = path, columns
        self._warn = cache(lambda message: log.warning("%s", message))
        self._spellings: dict[str, str] = {}
        self.cells = cells  # gives the values as the file has them
        self.is_spreadsheet = is_spreadsheet  # a workbook or delimited text
        self.empty = 0  # rows with nothing in them, below the first row, in the latest pass

    def __iter__(self) -> Iterator[Row]:
        return (row for row, _ in self.with_cells())

    def with_cells(self) -> Iterator[tuple[Row, Mapping[str, Any]]]:
        """Each row, and the values that it was made of."""
        self.empty, begun = 0, False
        for where, values in self.cells():
            if values:
                begun = True
                yield self._row(where, values), values
            else:
                self.empty += begun

    def _row(self, where: str, values: Mapping[str, Any]) -> Row:
        row = labelled_text(where, {**values, "label": self._label(where, values)})
        if "prediction" in values and (self._columns.prediction or "p_value" not in values):
            prediction = "" if values["prediction"] is None else values["prediction"]
            row = row._replace(prediction=prediction, confidence=values.get("confidence"))
        if "model_version" in values:
            row = row._replace(model_version=version_name(values["model_version"]))
        if "decision" in values:
            row = row._replace(decision=label_name(values["decision"]))
        if (count := sample_count(where, values)) is not None:
            row = row._replace(sample_count=count)
            if self.is_spreadsheet and row.text:
                first, pair = parts(row.text)
                row = row._replace(text=Row.tidied(unescaped(first), unescaped(pair or "")).text)
        if values.keys().isdisjoint(("time", "segment", "author")):
            return row
        time = self._time(where, values.get("time")) if row.text else None
        segment, author = self._segment(values.get("segment")), author_name(values.get("author"))
        return row._replace(time=time, segment=segment, author=author)

    def _label(self, where: str, values: Mapping[str, Any]) -> object:
        if self._columns.indicators:
            return _indicated(where, values, self._columns.indicators)
        if values.get("label") is Disputed:
            self._warn(f"{self._path}: tasks on which annotators disagree are read as texts without a label.")
            return None
        if "label" in values or "p_value" in values:
            return values.get("label")
        several = values.get("label_list")
        return several if isinstance(several, list) or str(several).startswith("[") else None

    def _segment(self, value: object) -> str | None:
        """Spellings stay apart, as they do in the monitor."""
        name = segment_name(label_name(value) if value != [] else None)
        if name is not None and len(self._spellings) < _MAX_SPELLINGS:
            first = self._spellings.setdefault(fold(name).rstrip("."), name)
            if first != name:
                self._warn(f"{self._path}: {first!r} and {name!r} are spelled apart: two segments.")
        return name

    def _time(self, where: str, value: object) -> int | None:
        try:
            return None if label_name(value) is None else parse_time(value, self._columns.time_format)
        except (ValueError, re.error):
            raise InputError(
                f"{where}: cannot read the time {value!r:.40}. Give its form, as in "
                "--time-format '%d/%m/%Y %H:%M', or pass --ignore-times."
            ) from None


def sample_count(where: str, values: Mapping[str, Any]) -> int | None:
    """None unless the row is an item of the review queue. Other files may have a column of that name too."""
    if not values.keys() >= {"decision", "sampled", "p_value"}:
        return None
    if not (count := _COUNT.fullmatch(label_name(values.get("sample_count")) or "0")):
        raise InputError(f"{where}: sample_count is {values['sample_count']!r:.40}, not a whole number.")
    return int(re.sub(r"\D", "", count[1]))


def labelled_text(where: str, values: Mapping[str, Any]) -> Row:
    text, pair = values["text"], values.get("pair")
    for value in (text, pair):
        if value is not None and not isinstance(value, str):
            raise InputError(f"{where}: the text is not a string but {value!r:.60}.")
    return Row.tidied(text or "", pair or "", values.get("label"))


@contextmanager
def open_input(file: InputFile, columns: Columns, encoding: str | None) -> Iterator[TextFile]:
    shared = partition_values(file.root or file.path, file.path, columns)
    with open_texts(file.path, columns.without(shared), encoding) as own:
        yield TextFile(file.path, columns, lambda: with_values(own.cells(), shared), own.is_spreadsheet)


@contextmanager
def open_texts(
    path: Path, columns: Columns, encoding: str | None = None, *, trust_suffix: bool = True
) -> Iterator[TextFile]:
    """`path` may end in #SHEET, to name one sheet of a workbook. It may be a folder of one table's parts."""
    path, sheet = split_sheet(path)
    if os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises on a name that is too long)
        yield TextFile(path, columns, partial(read_parts, path, find_parts(path), columns, encoding), False)
        return
    with ExitStack() as stack:
        source = stack.enter_context(open_source(path, encoding))
        if is_workbook(source):
            read: Reader = partial(read_workbook, stack.enter_context(open_sheets(source)), sheet)
        elif sheet is None:
            read = choose_reader(source, columns, source.suffix if trust_suffix else "")
        else:
            raise InputError(f"{path} is not a workbook, so it has no sheet {sheet!r}.")
        is_spreadsheet = is_workbook(source) or read is read_delimited
        file = TextFile(path, columns, partial(read, source, columns), is_spreadsheet)
        if file.is_spreadsheet:
            next(file.cells(), None)  # so that a wrong column is refused before any time is spent
        yield file


def read_rows(path: Path, columns: Columns, encoding: str | None = None) -> Iterator[Row]:
    with open_texts(path, columns, encoding) as rows:
        yield from rows
