"""Tells a table's header, columns and rows from what people put around them, in a CSV file or on a sheet."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from layerwatch.errors import InputError

HEADER_LINES = 30  # how far down a header may stand, under titles and notes
_USUAL = {"pair": ("text_pair",), "label": ("label",)}
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d[\d.,' ]*%?")
_RULE = re.compile(r":?-{2,}:?")  # under the header of a Markdown table

Rows: TypeAlias = Iterator[tuple[int, list[str]]]  # each with its number
Cells: TypeAlias = Iterator[tuple[str, dict[str, Any]]]
"""Where each row stands ("a.csv, line 7"), and its values under the roles of `Columns`; none if empty."""


class MissingColumn(InputError):
    """`problem` is the message without its advice, for a command that has no option to name a column."""

    def __init__(self, where: object, role: str, wanted: str, names: Sequence[str]) -> None:
        self.problem = f"{where} has no column {wanted!r}, only: {listed(names)}."
        super().__init__(f"{self.problem} Name one with --{role}-column.")


@dataclass(frozen=True)
class Columns:
    """The column for each role. Names match whatever their case, and one that is named here must exist.

    A role that is not named takes the first of its `usual` names that the file has, if any.
    """

    text: str = "text"
    pair: str | None = None
    label: str | None = None
    time: str | None = None
    segment: str | None = None
    usual: Mapping[str, Sequence[str]] = field(default_factory=dict)  # in addition to _USUAL
    time_format: str | None = None  # for strptime
    author: str | None = None
    extra: Sequence[str] = ()  # more columns, whose roles are their names

    @property
    def required(self) -> dict[str, str]:
        roles = "pair", "label", "time", "segment", "author"
        named = {role: name for role in roles if (name := getattr(self, role))}
        return {"text": self.text} | named | {name: name for name in self.extra}

    def find(self, names: Sequence[str], where: object) -> dict[str, str]:
        """The file's own spelling of each wanted column that it has."""
        required, usual, found = self.required, {**_USUAL, **self.usual}, {}
        for role in required | usual:
            for wanted in [required[role]] if role in required else usual[role]:
                if len(matches := matching(names, wanted)) > 1:
                    raise InputError(f"{where} has {len(matches)} columns named {wanted!r}.")
                if matches:
                    found[role] = matches[0]
                    break
            if role in required and role not in found:
                raise MissingColumn(where, role, required[role], names)
        return found


class Header(NamedTuple):
    """A row near the top, which is the header or may be."""

    line: int  # counted from 1
    names: list[str]
    titles: int  # rows above it that are not empty
    delimiter: str = ""  # a sheet has none


def fold(name: str) -> str:
    """Equal for names that differ only in case, spacing or how an accent is stored."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("-", " ").split())


def matching(names: Sequence[str], wanted: str) -> list[str]:
    return [name for name in names if name == wanted] or [n for n in names if fold(n) == fold(wanted)]


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if len(names) > 12 else "")


def find_header(top: Sequence[Header], column: str) -> Header | None:
    """The first row that names the column. The name alone is a title if a wider header comes next."""
    named = [row for row in top if matching(row.names, column)]
    wide = [row for row in named if row.titles <= named[0].titles + 1 and sum(map(bool, row.names)) > 1]
    return next(iter(wide or named), None)


def body(rows: Rows, header: Header, columns: Columns, table: str, warn: Callable[[str], None]) -> Cells:
    """The rows under a header. `table` names the file, and its sheet if it has one."""
    unit = "line" if header.delimiter else "row"
    if header.titles:
        warn(f"{table}: taking {unit} {header.line} as the header, and skipping what is above it.")
    index = {role: header.names.index(name) for role, name in columns.find(header.names, table).items()}
    total = None  # a row that looks like totals, held back until another follows it
    for number, cells in rows:
        where = f"{table}, {unit} {number}"
        if not (filled := [text for cell in cells if (text := cell.strip())]):
            yield where, {}
            continue
        if total:
            yield total
            total = None
        is_rule = number == header.line + 1 and len(filled) > 1 and all(map(_RULE.fullmatch, filled))
        if len(header.names) > 1 and (is_rule or cells == header.names):
            continue
        row = where, {role: cells[i] if i < len(cells) else None for role, i in index.items()}
        if len(filled) > 1 and _TOTAL.fullmatch(filled[0]) and all(map(_NUMBER.fullmatch, filled[1:])):
            total = row
        else:
            yield row
    if total:
        warn(f"{total[0]}: taking the last row as a row of totals, and skipping it.")
