"""Finds the table of texts in a workbook."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from layerwatch.connectors.files.layout import HEADER_LINES, Header, body, choose_header, fold, warn_once
from layerwatch.connectors.files.sheets import Sheet, as_text
from layerwatch.connectors.files.tables import Cells, Columns, MissingColumn
from layerwatch.errors import InputError

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class _Shown(list[str]):
    """A row's cells as text, with the values behind them."""

    def __init__(self, values: list[Any]) -> None:
        super().__init__(map(as_text, values))
        self.values = values


def split_sheet(path: Path) -> tuple[Path, str | None]:
    """The file and the sheet of `book.xlsx#Sheet`. A file whose own name is like that is taken whole."""
    pieces = path.name.split("#")
    with suppress(OSError):  # opening it will say what is wrong
        for count in range(len(pieces), 0, -1):
            if (file := path.parent / "#".join(pieces[:count])).is_file():
                return file, "#".join(pieces[count:]) or None
    return path, None


def table(sheets: Sequence[Sheet], name: str | None, path: Path, columns: Columns) -> Callable[[], Cells]:
    """Chooses the sheet and its header once, and returns its reader."""
    among = [_named(sheets, name, path)] if name else [sheet for sheet in sheets if not sheet.hidden]
    found = [(sheet, header) for sheet in among if (header := _header(sheet, columns.text))]
    if len(found) > 1:
        raise InputError(
            f"{path} has a column {columns.text!r} on several sheets: {_names([s for s, _ in found])}. "
            f"Name one, as in '{path}#{found[0][0].name}'."
        )
    if not found:
        tops = [(sheet, [c for c in row if c]) for sheet in among for _, row in _top(sheet)]
        if not tops:
            return lambda: iter(())
        sheet, names = max(tops, key=lambda top: len(top[1]))
        others = f" (like its other {len(among) - 1} sheets)" * (len(among) > 1)
        raise MissingColumn(f"{path}, sheet {sheet.name!r}{others}", "text", columns.text, names)
    (sheet, header), warn = found[0], warn_once()
    where = f"{path}, sheet {sheet.name!r}"
    if header.titles:
        warn(f"{where}: taking row {header.line} as the header, and skipping what is above it.")
    for other in among:
        if other is not sheet and len(_top(other)) == HEADER_LINES:  # too long for notes
            warn(f"{path}: skipping the sheet {other.name!r}, which has no column {columns.text!r}.")
    index = {role: header.names.index(name) for role, name in columns.find(header.names, where).items()}
    return partial(_cells, sheet, header, index, path, warn)


def _names(sheets: Sequence[Sheet]) -> str:
    return ", ".join(repr(sheet.name) for sheet in sheets[:12]) + ", ..." * (len(sheets) > 12)


def _named(sheets: Sequence[Sheet], name: str, path: Path) -> Sheet:
    matches = [s for s in sheets if s.name == name] or [s for s in sheets if fold(s.name) == fold(name)]
    if len(matches) != 1:
        raise InputError(f"{path} has no sheet {name!r}, only: {_names(sheets)}.")
    return matches[0]


def _top(sheet: Sheet) -> list[tuple[int, _Shown]]:
    return [(number, _Shown(values)) for number, values in islice(sheet, HEADER_LINES)]


def _header(sheet: Sheet, text_column: str) -> Header | None:
    return choose_header(
        [
            Header(number, "", list(row), titles, regular=True)
            for titles, (number, row) in enumerate(_top(sheet))
            if fold(text_column) in map(fold, row)
        ]
    )


def _below(sheet: Sheet, header: Header) -> Iterator[tuple[int, _Shown]]:
    last = header.line
    for number, values in sheet:
        if number > header.line:
            yield from ((empty, _Shown([])) for empty in range(last + 1, number))
            yield number, _Shown(values)
            last = number


def _cells(
    sheet: Sheet, header: Header, index: dict[str, int], path: Path, warn: Callable[[str], None]
) -> Cells:
    row_of = f"sheet {sheet.name!r}, row"
    merged: dict[str, tuple[int, object]] = {}  # by role: the last row of a merged cell, and its value
    warned = False
    for number, row in body(_below(sheet, header), header, f"{path}, {row_of}", warn):
        if row is None:
            yield f"{row_of} {number}", {}
            continue
        values: dict[str, object] = {}
        for role, column in index.items():
            value = row.values[column]
            values[role] = value if role == "time" and isinstance(value, datetime) else row[column]
            if role in ("text", "pair"):
                if not (warned or isinstance(value, str)):
                    warned = True
                    warn(
                        f"{path}, {row_of} {number}: the cell is a number or a date, and is read as "
                        f"{row[column]!r}. To keep texts like 007 or 1/2, format their column as Text."
                    )
            elif (number, column) in sheet.merged:
                merged[role] = sheet.merged[number, column], values[role]
            elif role in merged and number <= merged[role][0]:
                values[role] = merged[role][1]
        yield f"{row_of} {number}", values
