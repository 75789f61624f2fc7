"""Tells a table's header, columns and rows from what people put around them, in a CSV file or on a sheet."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from layerwatch.connectors.files.totals import UsualRows, looks_like_totals
from layerwatch.errors import InputError

HEADER_LINES = 30  # how far down a header may stand, under titles and notes
SERVED_ROLES = ("prediction", "confidence", "model_version")
_REVIEW_ROLES = ("decision", "sampled", "sample_count")  # as `review export` writes them
# `p_value` marks a file of our own verdicts, whose predictions and labels are not production's or true ones.
_USUAL = {"pair": ("text_pair",), "label": ("label",)} | {
    role: (role,) for role in (*SERVED_ROLES, "p_value", *_REVIEW_ROLES)
}
KEEP = "keep "  # before a kept column's name, it makes that column's role
_LABEL = re.compile(r"[\w.-]*", re.ASCII)
_RULE = re.compile(r":?-+:?")  # under the header of a Markdown table

Rows: TypeAlias = Iterator[tuple[int, list[str]]]  # each with its number
Cells: TypeAlias = Iterator[tuple[str, dict[str, Any]]]
"""Where each row stands ("a.csv, line 7"), and its values under the roles of `Columns`; none if empty."""


class MissingColumn(InputError):
    """`problem` is the message without its advice, for a command that has no option to name a column."""

    def __init__(self, where: object, role: str, wanted: str, names: Sequence[str], note: str = "") -> None:
        self.problem = f"{where} has no column {wanted!r}, only: {listed(names)}."
        kind, _, name = role.partition(" ")
        option = f"{kind}-columns" if name else f"{role.replace('_', '-')}-column"
        super().__init__(f"{self.problem} Name one with --{option}. {note}".strip())


@dataclass(frozen=True)
class Columns:
    """The column for each role. Names match whatever their case.

    A column that is named here must exist, unless it is `optional`. A role that is not named takes
    the first of its `usual` names that the file has, if any.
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
    prediction: str | None = None
    confidence: str | None = None
    model_version: str | None = None
    indicators: Sequence[str] = ()  # in place of `label`: a column of 0 or 1 for each label, named after it
    kept: Sequence[str] = ()  # columns that are only passed on, whatever other role they have
    not_required: frozenset[str] = frozenset()  # see `optional`

    @property
    def wanted(self) -> dict[str, Sequence[str]]:
        """By role, the names to look for, best first."""
        wanted = {**_USUAL, **self.usual} | {role: [name] for role, name in self._named.items()}
        return wanted | ({"label_list": ["labels"]} if wanted["label"] and not self.label else {})

    @property
    def required(self) -> dict[str, str]:
        spared = self.not_required
        if "indicators" in spared:
            spared |= {f"label {name}" for name in self.indicators}
        return {role: name for role, name in self._named.items() if role not in spared}

    @property
    def _named(self) -> dict[str, str]:
        roles = "pair", "label", "time", "segment", "author", *SERVED_ROLES
        named = {role: name for role in roles if (name := getattr(self, role))}
        named |= {f"label {name}": name for name in self.indicators}
        named |= {KEEP + name: name for name in self.kept}
        return {"text": self.text} | named | {name: name for name in self.extra}

    def optional(self, roles: Iterable[str]) -> "Columns":
        """With these roles' columns taken if the file has them. "indicators" stands for all of those."""
        return replace(self, not_required=frozenset(roles) | self.not_required)

    def unserved(self) -> "Columns":
        """Blind to what production answered."""
        return replace(self.without(SERVED_ROLES), usual={**self.usual, **dict.fromkeys(SERVED_ROLES, ())})

    def without(self, roles: Collection[str]) -> "Columns":
        """With none of these roles required, but for the text."""
        unnamed: dict[str, Any] = {role: None for role in roles if role != "text" and hasattr(self, role)}
        return replace(self, **unnamed, kept=tuple(name for name in self.kept if KEEP + name not in roles))

    def present(self, names: Sequence[str], where: object) -> dict[str, str]:
        """The file's own spelling of each wanted column that it has."""
        found = {}
        for role, choices in self.wanted.items():
            for wanted in choices:
                if len(matches := matching(names, wanted)) > 1:
                    if role in _REVIEW_ROLES and role not in self.extra:  # the user's own, and not asked for
                        break
                    raise InputError(f"{where} has {len(matches)} columns named {wanted!r}.")
                if matches:
                    found[role] = matches[0]
                    break
        return found

    def find(self, names: Sequence[str], where: object) -> dict[str, str]:
        """Likewise, but a required column must be there."""
        found = self.present(names, where)
        for role, name in self.required.items():
            if role not in found:
                raise MissingColumn(where, role, name, names)
        return found


class Header(NamedTuple):
    """A row near the top, which is the header or may be."""

    line: int  # counted from 1
    names: list[str]
    titles: int  # rows above it that are not empty
    delimiter: str = ""  # a sheet has none

    @property
    def filled(self) -> list[str]:
        return [name for name in self.names if name.strip()]


def fold(name: str) -> str:
    """Equal for names that differ only in case, spacing or how an accent is stored."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("-", " ").split())


def matching(names: Sequence[str], wanted: str) -> list[str]:
    return [name for name in names if name == wanted] or [n for n in names if fold(n) == fold(wanted)]


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if len(names) > 12 else "")


def find_header(top: Sequence[Header], columns: Columns) -> Header | None:
    """The first row that names the text column, unless that row or those above it could be data."""
    named = [row for row in top if matching(row.names, columns.text)]
    # The name alone is a title if a wider header comes next.
    wide = [row for row in named if row.titles <= named[0].titles + 1 and len(row.filled) > 1]
    if (header := next(iter(wide or named), None)) is None:
        return None
    others = {"label", *(name for names in columns.wanted.values() for name in names)}
    others -= {columns.text, *_REVIEW_ROLES} - set(columns.extra)  # "decision" may well be a row's label
    below = [row for row in top if row.titles > header.titles and row.delimiter == header.delimiter]
    above = [row for row in top if row.titles < header.titles and not _is_note(row)]
    if any(matching(header.names, name) for name in others):  # the header for sure, but maybe amid the rows
        nearest = [row for row in above if (row.line, row.delimiter) == (header.line - 1, header.delimiter)]
        return None if any(len(row.filled) >= len(header.filled) for row in nearest) else header
    is_data = _is_labelled_text(header, below, columns.text) or (above and _continues(header, above, below))
    return None if is_data else header


def _is_note(row: Header) -> bool:
    return "".join(row.names[:1]).startswith(("# ", "sep=", "```"))


def _is_labelled_text(row: Header, below: Sequence[Header], column: str) -> bool:
    """A message whose label is the column's name: only single words under it, and a sentence beside it.

    Sentences further down count too, if the name stands under itself.
    """
    name = matching(row.names, column)[0]
    place = row.names.index(name)
    under = [cell for other in below for cell in other.names[place : place + 1]]
    rows = [row, *below] if name in under else [row]
    is_sentence = any(len(cell.split()) > 2 for each in rows for cell in each.names if cell != name)
    return is_sentence and bool(under) and all(map(_LABEL.fullmatch, under))


def _continues(row: Header, above: Sequence[Header], below: Sequence[Header]) -> bool:
    """Whether the rows above may be the same table's. Titles are narrower, or an empty line ends them."""
    width = len(row.filled)
    if width > 1 and below and len(below[0].names) < len(row.names) and len(below[0].filled) < 2:
        return True  # a sentence with commas, among texts
    widest = max(len(other.filled) for other in above)
    if widest == 1 < width or widest < width - 1:  # R and pandas leave the first column without a name
        return False
    is_apart = above[-1].line < row.line - 1 and (not below or below[0].line == row.line + 1)
    return not is_apart or any(len(name.split()) > 2 for name in row.names)


def no_header(top: Sequence[Header], column: str, where: object, note: str = "") -> MissingColumn:
    """Lists the first row that has several cells, which is the likeliest header."""
    first = min(top, key=lambda row: (len(row.filled) < 2, row.titles, -len(row.filled)))
    if named := [row.line for row in top if matching(row.names, column)]:
        note = (
            f"Row {named[0]} has {column!r} in it, but it or the rows above could be data. "
            f"If it is the header, move it to the top, with names of a word or two. {note}"
        )
    return MissingColumn(where, "text", column, first.filled, note)


def body(rows: Rows, header: Header, columns: Columns, table: str, warn: Callable[[str], None]) -> Cells:
    """The rows under a header. `table` names the file, and its sheet if it has one."""
    unit = "line" if header.delimiter else "row"
    if header.titles:
        warn(f"{table}: taking {unit} {header.line} as the header, and skipping the titles above it.")
    index = {role: header.names.index(name) for role, name in columns.find(header.names, table).items()}
    names = [name.strip().lower() for name in header.names]
    text_name, usual = names[index["text"]], UsualRows()
    is_padded = any(name != name.strip() for name in header.filled)  # to line up its columns
    totals = None  # a row that looks like totals, held back until another follows it
    for number, cells in rows:
        where = f"{table}, {unit} {number}"
        if not (filled := [text for cell in cells if (text := cell.strip())]):
            yield where, {}
            continue
        if header.delimiter == "|" and number == header.line + 1 and all(map(_RULE.fullmatch, filled)):
            continue
        if text_name in map(str.lower, filled) and _repeats_header(cells, names, where):
            continue
        if is_padded:
            cells = [cell.strip() for cell in cells]
        values = {role: cells[i] if i < len(cells) else None for role, i in index.items()}
        if totals:  # it was not the last row
            yield totals[:2]
            totals = None
        if looks_like_totals(filled):
            totals = where, values, cells
        else:
            usual.add(cells, values.get("label"))
            yield where, values
    if totals:
        where, values, cells = totals
        if values["text"] and usual.could_include(cells, values.get("label")):
            warn(f"{where}: the last row is read as a text. If it is a row of totals, delete it.")
            yield where, values
        else:
            warn(f"{where}: skipping the last row, which holds totals and is unlike the other rows.")


def _repeats_header(cells: list[str], names: list[str], where: str) -> bool:
    """Files that were joined have a header at each seam. Under another one, columns would be mixed up."""
    spelled = [cell.strip().lower() for cell in cells]
    if len(shared := set(spelled) & set(names) - {""}) < 2:
        return False
    if any(spelled.index(name) != names.index(name) for name in shared):
        raise InputError(
            f"{where}: a second header, with other columns: {listed(cells)}. "
            "Give the joined files the same columns, in the same order."
        )
    return list(filter(None, spelled)) == list(filter(None, names))
