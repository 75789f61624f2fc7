"""Reads each file format as numbered records of the wanted columns."""

import csv
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeAlias

from layerwatch.connectors.textio import MAX_LINE_CHARS, Lines
from layerwatch.errors import InputError

log = logging.getLogger(__name__)

_HEADER_LINES = 30  # how far down a header may stand, under titles and notes
_USUAL: dict[str, Sequence[str]] = {
    "text": (),
    "pair": ("text_pair",),
    "label": ("label",),
    "time": (),
    "segment": (),
}

Cells: TypeAlias = Iterator[tuple[str, Mapping[str, Any]]]
"""Where each record stands ("line 7"), and its values under the roles of `Columns`."""


@dataclass(frozen=True)
class Columns:
    """Names match whatever their case. A column that is named here must exist.

    A role that is not named takes the first of its `usual` names that the file has, if any.
    """

    text: str = "text"
    pair: str | None = None
    label: str | None = None
    time: str | None = None
    segment: str | None = None
    usual: Mapping[str, Sequence[str]] = field(default_factory=dict)  # in addition to _USUAL
    time_format: str | None = None  # for strptime

    @property
    def named(self) -> bool:
        """Whether any column but the text's must exist."""
        return bool(self.pair or self.label or self.time or self.segment)

    def find(self, names: Iterable[str], where: object) -> dict[str, str]:
        """The file's own spelling of each wanted column that it has."""
        names, found = list(names), {}
        for role, usual in (_USUAL | dict(self.usual)).items():
            given = getattr(self, role)
            for wanted in [given] if given else usual:
                matches = [n for n in names if n == wanted] or [n for n in names if _fold(n) == _fold(wanted)]
                if len(matches) > 1:
                    raise InputError(f"{where} has {len(matches)} columns named {wanted!r}.")
                if matches:
                    found[role] = matches[0]
                    break
            if given is not None and role not in found:
                raise _no_column(where, role, given, names)
        return found


def _fold(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def _no_column(where: object, role: str, wanted: str, names: list[str]) -> InputError:
    shown = ", ".join(repr(name[:40]) for name in names[:12])
    return InputError(f"{where} has no column {wanted!r}, only: {shown}. Name one with --{role}-column.")


def plain_lines(lines: Lines) -> Cells:
    return ((f"line {number}", {"text": line}) for number, line in enumerate(lines, 1) if line.strip())


def json_lines(lines: Lines, columns: Columns) -> Cells:
    values = (
        (f"line {number}", _parse_json(line, f"{lines.path}, line {number}"))
        for number, line in enumerate(lines, 1)
        if line.strip()
    )
    return _objects(values, lines.path, columns)


def json_array(lines: Lines, columns: Columns) -> Cells:
    items = _parse_json("".join(lines), str(lines.path))
    return _objects(((f"item {number}", item) for number, item in enumerate(items, 1)), lines.path, columns)


def _parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON ({error}).") from error


def _objects(values: Iterable[tuple[str, Any]], path: Path, columns: Columns) -> Cells:
    keys, found = None, {}
    for place, value in values:
        if not isinstance(value, dict):
            yield place, {"text": value}
            continue
        if value.keys() != keys:
            keys, found = value.keys(), columns.find(value, f"{path}, {place}")
        yield place, {role: value[name] for role, name in found.items()}


def parquet(stream: IO[bytes], path: Path, columns: Columns) -> Cells:
    import pyarrow.parquet  # slow to import

    try:
        file = pyarrow.parquet.ParquetFile(stream)
        found = columns.find(file.schema_arrow.names, path)
        batches = file.iter_batches(1024, columns=list(set(found.values())))
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield f"row {number}", {role: row[name] for role, name in found.items()}
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file: {error}") from error


@dataclass(frozen=True)
class Header:
    line: int  # counted from 1
    delimiter: str
    names: list[str]
    titles: int  # lines above it that are not empty
    regular: bool  # the next line has as many cells


def find_header(lines: Lines, text_column: str, delimiters: str) -> Header | None:
    """The first line near the top that names the text column."""
    top = [(number, line) for number, line in enumerate(islice(lines, _HEADER_LINES), 1) if line.strip()]
    headers = [
        Header(
            number,
            delimiter,
            names,
            i,
            all(len(_split(below, delimiter)) == len(names) for _, below in top[i + 1 : i + 2]),
        )
        for i, (number, line) in enumerate(top)
        for delimiter in delimiters
        if _fold(text_column) in map(_fold, names := _split(line, delimiter))
    ]
    if not headers:
        return None
    # The name alone on a line is a title only if a wider header comes straight after it.
    near = (header for header in headers if header.titles <= headers[0].titles + 1)
    return next((header for header in near if sum(map(bool, header.names)) > 1), headers[0])


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])


def delimited(lines: Lines, columns: Columns, delimiters: str) -> Callable[[], Cells]:
    """Works the table's layout out once, and returns its reader."""
    csv.field_size_limit(MAX_LINE_CHARS)
    header = find_header(lines, columns.text, delimiters)
    if header is None:
        top = next((line for line in lines if line.strip()), None)
        if top is None:
            return lambda: iter(())
        raise _no_column(lines.path, "text", columns.text, max((_split(top, d) for d in delimiters), key=len))
    if header.titles:
        log.warning(
            "%s: taking line %d as the header, and skipping what is above it.", lines.path, header.line
        )
    index = {role: header.names.index(name) for role, name in columns.find(header.names, lines.path).items()}
    # Spreadsheets quote cells in tab-separated files, but many programs write a quote as itself.
    quoted = header.delimiter != "\t" or _parses_quoted(lines, header)
    return lambda: (
        (f"line {number}", {role: cells[i] if i < len(cells) else None for role, i in index.items()})
        for number, cells in _rows(lines, header, quoted)
    )


def _parses_quoted(lines: Lines, header: Header) -> bool:
    width, doubtful = len(header.names), None
    try:
        for number, cells in _rows(lines, header, quoted=True):
            # A cell with a line break and a line's worth of tabs is two stray quotes that have met.
            if any("\n" in cell and cell.count("\t") >= width - 1 for cell in cells):
                if width > 1:
                    return False
                doubtful = doubtful or number  # with one column, there are no tabs to tell by
    except InputError:
        return False
    if doubtful:
        log.warning("%s, line %d: reading several lines in quotes as one text.", lines.path, doubtful)
    return True


def _rows(lines: Lines, header: Header, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    width = len(header.names)
    reader = csv.reader(
        islice(lines, header.line, None),
        # With one column nothing shows the delimiter, and a comma in a text may be unquoted.
        delimiter=header.delimiter if width > 1 else "\x1f",
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    number = header.line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    f"{lines.path}, line {number}: {len(cells)} cells under {width} column names. "
                    f"Put quotes around a text that holds {header.delimiter!r}."
                )
            repeated_header = width > 1 and cells == header.names
            if any(cell.strip() for cell in cells) and not repeated_header:
                yield number, cells
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{lines.path}, line {number}: a quote is out of place ({error}).") from error
