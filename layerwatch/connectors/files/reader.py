"""Files of texts: CSV, TSV, Excel, JSON Lines, Parquet or plain lines, gzipped or not."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from layerwatch.connectors.files import sheets, tables, workbooks
from layerwatch.connectors.files.layout import fold, warn_once
from layerwatch.connectors.files.sniffing import text_reader
from layerwatch.connectors.files.tables import Cells, Columns
from layerwatch.connectors.files.textio import Lines, head, open_bytes
from layerwatch.errors import InputError
from layerwatch.text import Text, clean, segment_name
from layerwatch.times import parse_time

_MAX_SPELLINGS = 1_000  # segments that are compared with one another
_OTHER_FORMATS = {
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x1f\x8b|(?s:.){257}ustar[\0 ][0 ]": (
        "an archive that layerwatch cannot open. Unpack it"
    ),
    rb"%PDF-|\{\\rtf": "a PDF or RTF document. Save its texts as CSV or plain text",
    rb"ARROW1|\xff\xff\xff\xff|Obj\x01|SQLite format 3\0|\x80[\x04\x05]\x95": (
        "an Arrow, Avro, SQLite or pickle file. Export its table as Parquet or CSV"
    ),
}


class Row(NamedTuple):
    text: Text  # "" where the row has none
    label: str | None = None
    time: int | None = None  # ms since the epoch
    segment: str | None = None

    @classmethod
    def tidied(cls, text: str, pair: str = "", label: object = None) -> "Row":
        """Without outer white space or lone surrogates. A blank pair makes it a single text."""
        text, pair = clean(text.strip()), clean(pair.strip())
        return cls((text, pair) if text and pair else text, label_name(label))


class TextFile:
    """The rows of a file, from the top each time it is iterated. Wholly empty lines are not rows."""

    def __init__(self, path: Path, cells: Callable[[], Cells], time_format: str | None = None) -> None:
        self._path = path
        self._cells = cells
        self._time_format = time_format
        self._warn = warn_once()
        self._spellings: dict[str, str] = {}
        self.empty = 0  # rows with nothing in them, below the first row, in the latest pass

    def __iter__(self) -> Iterator[Row]:
        self.empty, begun = 0, False
        for place, values in self._cells():
            if values:
                begun = True
                yield self._row(place, values)
            else:
                self.empty += begun

    def _row(self, place: str, values: Mapping[str, Any]) -> Row:
        text, pair = self._string(place, values["text"]), self._string(place, values.get("pair"))
        row = Row.tidied(text, pair, values.get("label"))
        if "time" not in values and "segment" not in values:
            return row
        time = self._time(place, values.get("time")) if row.text else None
        return row._replace(time=time, segment=self._segment(values.get("segment")))

    def _segment(self, value: object) -> str | None:
        """Spellings stay apart, as they do in the monitor."""
        name = segment_name(label_name(value))
        if name is not None and len(self._spellings) < _MAX_SPELLINGS:
            first = self._spellings.setdefault(fold(name).rstrip("."), name)
            if first != name:
                self._warn(
                    f"{self._path}: {first!r} and {name!r} are spelled apart, so they are two segments."
                )
        return name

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
    return unicodedata.normalize("NFC", clean(str(value).strip())) or None


@contextmanager
def open_texts(path: Path, columns: Columns, encoding: str | None = None) -> Iterator[TextFile]:
    """`path` may end in #SHEET, to name one sheet of a workbook."""
    path, sheet = workbooks.split_sheet(path)
    with ExitStack() as stack:
        stream = stack.enter_context(open_bytes(path))
        if head(stream, 4) in (sheets.ZIP, sheets.COMPOUND):
            cells = workbooks.table(
                stack.enter_context(sheets.open_sheets(stream, path)), sheet, path, columns
            )
        elif sheet is None:
            cells = _choose_reader(stream, path, columns, encoding)
        else:
            raise InputError(f"{path} is not a workbook, so it has no sheet {sheet!r}.")
        yield TextFile(path, cells, columns.time_format)


def read_rows(path: Path, columns: Columns, encoding: str | None = None) -> Iterator[Row]:
    with open_texts(path, columns, encoding) as rows:
        yield from rows


def _choose_reader(
    stream: IO[bytes], path: Path, columns: Columns, encoding: str | None
) -> Callable[[], Cells]:
    start = head(stream, 512)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if start.startswith(b"PAR1") or suffix == ".parquet":
        return partial(tables.parquet, stream, path, columns)
    for signature, what in _OTHER_FORMATS.items():
        if re.match(signature, start):
            raise InputError(f"{path} is {what}.")
    return text_reader(Lines(stream, path, encoding), suffix, columns)
