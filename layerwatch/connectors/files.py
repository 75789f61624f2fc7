"""Files of texts: CSV, TSV, JSON Lines, Parquet or plain lines, gzipped or not."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from layerwatch.connectors import tables
from layerwatch.connectors.tables import Cells, Columns
from layerwatch.connectors.textio import Lines, head, open_bytes
from layerwatch.errors import InputError
from layerwatch.text import Text, clean, segment_name
from layerwatch.times import parse_time


class Row(NamedTuple):
    text: Text  # "" where the row has none
    label: str | None = None

    @classmethod
    def tidied(cls, text: str, pair: str = "", label: object = None) -> "Row":
        """Without outer white space or lone surrogates. A blank pair makes it a single text."""
        text, pair = clean(text.strip()), clean(pair.strip())
        return cls((text, pair) if text and pair else text, label_name(label))


class TrafficRow(Row):
    """A row of past traffic. It passes as a `Row` wherever its time and segment do not matter."""

    time: int | None = None  # ms
    segment: str | None = None

    @classmethod
    def of(cls, row: Row, time: int | None, segment: str | None) -> "TrafficRow":
        made = cls(*row)
        made.time, made.segment = time, segment
        return made


class TextFile:
    """The rows of a file, from the top each time it is iterated. Wholly empty lines are not rows."""

    def __init__(self, path: Path, cells: Callable[[], Cells], time_format: str | None = None) -> None:
        self._path = path
        self._cells = cells
        self._time_format = time_format

    def __iter__(self) -> Iterator[Row]:
        return (self._row(place, values) for place, values in self._cells())

    def _row(self, place: str, values: Mapping[str, Any]) -> Row:
        text, pair = self._string(place, values["text"]), self._string(place, values.get("pair"))
        row = Row.tidied(text, pair, values.get("label"))
        if "time" not in values and "segment" not in values:
            return row
        time = self._time(place, values.get("time")) if row.text else None
        return TrafficRow.of(row, time, segment_name(label_name(values.get("segment"))))

    def _time(self, place: str, value: object) -> int | None:
        try:
            return None if label_name(value) is None else parse_time(value, self._time_format)
        except (ValueError, re.error):
            raise InputError(
                f"{self._path}, {place}: cannot read the time {value!r:.40}. Give its form, as in "
                "--time-format '%d/%m/%Y %H:%M', or pass --ignore-times."
            ) from None

    def _string(self, place: str, value: object) -> str:
        if value is not None and not isinstance(value, str):
            raise InputError(f"{self._path}, {place}: the text is not a string but {value!r:.60}.")
        return value or ""


def label_name(value: object) -> str | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    return clean(str(value).strip()) or None


@contextmanager
def open_texts(path: Path, columns: Columns, encoding: str | None = None) -> Iterator[TextFile]:
    with open_bytes(path) as stream:
        yield TextFile(path, _choose_reader(stream, path, columns, encoding), columns.time_format)


def read_rows(path: Path, columns: Columns, encoding: str | None = None) -> Iterator[Row]:
    with open_texts(path, columns, encoding) as rows:
        yield from rows


def _choose_reader(
    stream: IO[bytes], path: Path, columns: Columns, encoding: str | None
) -> Callable[[], Cells]:
    magic = head(stream, 4)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if magic == b"PAR1" or suffix == ".parquet":
        return partial(tables.parquet, stream, path, columns)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is a workbook or a zip archive. Save its table as CSV.")
    lines = Lines(stream, path, encoding)
    if suffix in (".csv", ".tsv"):
        return tables.delimited(lines, columns, ",;\t|" if suffix == ".csv" else "\t,;|")
    top = next((line.strip() for line in lines if line.strip()), "")
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\{\s*"[^"]*"\s*:', top):
        return partial(tables.json_array if top.startswith("[") else tables.json_lines, lines, columns)
    # A pipe has no suffix, and a spreadsheet saves tab-separated text as .txt.
    header = tables.find_header(lines, columns.text, "\t,;")
    # Below the first line, only tabs tell a header from a sentence that has the name in it.
    is_table = (
        header is not None
        and header.regular
        and len(header.names) > 1
        and (not header.titles or header.delimiter == "\t")
    )
    if is_table or columns.named or (header is not None and columns.text != "text"):
        return tables.delimited(lines, columns, "\t,;")
    return partial(tables.plain_lines, lines)
