"""Reads each file format as numbered records of the wanted columns."""

import csv
import io
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeAlias

from layerwatch.connectors.files.expansion import check_expansion
from layerwatch.connectors.files.fences import is_fence
from layerwatch.connectors.files.layout import HEADER_LINES, Header, body, choose_header, fold, warn_once
from layerwatch.connectors.files.textio import MAX_LINE_CHARS, Lines
from layerwatch.errors import InputError

log = logging.getLogger(__name__)

MAX_DEPTH = 100  # JSON objects and lists inside one another
MAX_ARRAY_CHARS = 128 * 2**20  # a JSON array is parsed whole
_USUAL: dict[str, Sequence[str]] = {
    "text": (),
    "pair": ("text_pair",),
    "label": ("label",),
    "time": (),
    "segment": (),
}
_EMPTY = object()  # an empty line among JSON values

Cells: TypeAlias = Iterator[tuple[str, Mapping[str, Any]]]
"""Where each record stands ("line 7"), and its values under the roles of `Columns`; none if it is empty."""


class MissingColumn(InputError):
    def __init__(self, where: object, role: str, wanted: str, names: list[str]) -> None:
        shown = ", ".join(repr(name[:40]) for name in names[:12])
        self.problem = f"{where} has no column {wanted!r}, only: {shown}."
        super().__init__(f"{self.problem} Name one with --{role}-column.")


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
                matches = [n for n in names if n == wanted] or [n for n in names if fold(n) == fold(wanted)]
                if len(matches) > 1:
                    raise InputError(f"{where} has {len(matches)} columns named {wanted!r}.")
                if matches:
                    found[role] = matches[0]
                    break
            if given is not None and role not in found:
                raise MissingColumn(where, role, given, names)
        return found


def plain_lines(lines: Lines, warn: Callable[[str], None] = log.warning) -> Cells:
    fences = 0
    for number, line in enumerate(lines, 1):
        if is_fence(line) and (fences := fences + 1) == 1:
            warn(f"{lines.path}, line {number}: a Markdown fence amid the lines is read as a text.")
        yield f"line {number}", {"text": line} if line.strip() else {}


def json_lines(lines: Lines, columns: Columns) -> Cells:
    values = (
        (f"line {number}", _json_line(line, f"{lines.path}, line {number}"))
        for number, line in enumerate(lines, 1)
    )
    return _objects(values, lines.path, columns)


def json_array(lines: Lines, columns: Columns) -> Cells:
    text = io.StringIO()
    for line in lines:
        if text.write(line) and text.tell() > MAX_ARRAY_CHARS:
            raise InputError(
                f"{lines.path} is a JSON array of over {MAX_ARRAY_CHARS:,} characters. Save it as JSON Lines."
            )
    items = _parse_json(text.getvalue(), str(lines.path))
    return _objects(((f"item {number}", item) for number, item in enumerate(items, 1)), lines.path, columns)


def _json_line(line: str, where: str) -> Any:
    if line.strip() == "{":
        raise InputError(f"{where}: a JSON object spans several lines. Save one a line, or an array of them.")
    return _parse_json(line, where) if line.strip() else _EMPTY


def _parse_json(text: str, where: str) -> Any:
    try:
        value = json.loads(text, strict=False)
        if text.count("[") + text.count("{") <= MAX_DEPTH or not _is_too_deep(value):
            return value
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 20) : error.pos + 20].strip()
        line = f", line {error.lineno}" * ("\n" in text.strip())
        raise InputError(
            f"{where}{line}: not valid JSON near {near!r} ({error.msg}). "
            "JSON has no comments, single quotes or comma before a closing bracket."
        ) from error
    except ValueError as error:
        raise InputError(f"{where}: a whole number in the JSON has too many digits.") from error
    except RecursionError:
        pass
    raise InputError(f"{where}: the JSON is nested more than {MAX_DEPTH} deep.")


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        insides = (
            one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)
        )
        level = [item for inside in insides for item in inside if isinstance(item, dict | list)]
    return bool(level)


def _objects(values: Iterable[tuple[str, Any]], path: Path, columns: Columns) -> Cells:
    keys, found = None, {}
    for place, value in values:
        if not isinstance(value, dict):
            yield place, {} if value is _EMPTY else {"text": value}
            continue
        if value.keys() != keys:
            keys, found = value.keys(), columns.find(value, f"{path}, {place}")
        yield place, {role: value[name] for role, name in found.items()}


def parquet(stream: IO[bytes], path: Path, columns: Columns) -> Cells:
    import pyarrow.parquet  # slow to import

    try:
        file = pyarrow.parquet.ParquetFile(stream)
        found = columns.find(file.schema_arrow.names, path)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_expansion(path, stream.seek(0, 2), sum(group.total_byte_size for group in groups))
        batches = file.iter_batches(1024, columns=list(set(found.values())))
        for number, row in enumerate((row for batch in batches for row in _python_rows(batch)), 1):
            yield f"row {number}", {role: row[name] for role, name in found.items()}
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is a damaged Parquet file: {error}") from error


def _python_rows(batch: Any) -> Any:
    import pyarrow

    # pandas writes nanoseconds, which a datetime cannot hold.
    fields = [
        one.with_type(pyarrow.timestamp("us", one.type.tz)) if pyarrow.types.is_timestamp(one.type) else one
        for one in batch.schema
    ]
    return batch.cast(pyarrow.schema(fields), safe=False).to_pylist()


def find_header(lines: Lines, text_column: str, delimiters: str) -> Header | None:
    """The first line near the top that names the text column."""
    top = [(number, line) for number, line in enumerate(islice(lines, HEADER_LINES), 1) if line.strip()]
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
        if fold(text_column) in map(fold, names := _split(line, delimiter))
    ]
    header = choose_header(headers)
    return header and replace(header, fenced=lines.has_fence_above(header.line))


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
        raise MissingColumn(
            lines.path, "text", columns.text, max((_split(top, d) for d in delimiters), key=len)
        )
    if header.titles:
        log.warning(
            "%s: taking line %d as the header, and skipping what is above it.", lines.path, header.line
        )
    index = {role: header.names.index(name) for role, name in columns.find(header.names, lines.path).items()}
    # Spreadsheets quote cells in tab-separated files, but many programs write a quote as itself.
    quoted = header.delimiter != "\t" or _parses_quoted(lines, header)
    warn = warn_once()

    def read() -> Cells:
        for number, cells in body(_rows(lines, header, quoted), header, f"{lines.path}, line", warn):
            values = (
                {role: cells[i] if i < len(cells) else None for role, i in index.items()} if cells else {}
            )
            yield f"line {number}", values

    return read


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
    named = max(i for i, name in enumerate(header.names, 1) if name.strip())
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
            if header.fenced and len(cells) == 1 and is_fence(cells[0]):
                yield number, cells
                return  # what follows is prose, whose commas and quotes mean nothing
            if len(cells) > width and any(cell.strip() for cell in cells[named:]):
                raise InputError(
                    f"{lines.path}, line {number}: {len(cells)} cells under {width} column names. "
                    f"Put quotes around a text that holds {header.delimiter!r}."
                )
            yield number, cells
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{lines.path}, line {number}: a quote is out of place ({error}).") from error
