"""Reads reviewers' decisions for `fit --feedback`, from a store or from what `review export` wrote."""

import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from layerwatch.connectors.files import sheets, tables, workbooks
from layerwatch.connectors.files.reader import Row, label_name
from layerwatch.connectors.files.spreadsheet import unescaped
from layerwatch.connectors.files.tables import Cells, Columns, MissingColumn
from layerwatch.connectors.files.textio import Lines, head, open_bytes
from layerwatch.errors import InputError
from layerwatch.monitor.fitting.feedback import Feedback
from layerwatch.review.export import selected
from layerwatch.review.queue import Decision, Selection, decision_named
from layerwatch.review.store import Store
from layerwatch.text import digest
from layerwatch.times import parse_time

log = logging.getLogger(__name__)

# The segment's role gives a row one more name, whichever format the file has.
_COLUMNS = Columns(segment="decision", usual={"time": ["decided"]})
_FIELDS = {"text": "text", "pair": "text_pair", "label": "label", "segment": "decision", "time": "decided"}
_LINE_END = re.compile("(\r\n?|\n)\ufeff*")  # what reading a CSV file turns into \n


class _Decided(NamedTuple):
    row: Row
    decision: Decision
    time: float  # ms


def read_feedback(paths: Sequence[Path]) -> Feedback:
    """Of several decisions on one text, the last path's counts, and within a path the latest."""
    latest: dict[bytes, _Decided] = {}
    for path in paths:
        found = [one for place, values in _records(path) if (one := _decided(values, f"{path}, {place}"))]
        if not found:
            raise InputError(f"{path} holds no decisions.")
        latest |= {digest(one.row.text): one for one in sorted(found, key=lambda one: one.time)}
    return Feedback(
        [one.row for one in latest.values() if one.decision == "normal"],
        [Row(one.row.text) for one in latest.values() if one.decision != "normal"],
    )


def _decided(values: Mapping[str, Any], where: str) -> _Decided | None:
    if (named := label_name(values.get("segment"))) is None:
        return None
    if (decision := decision_named(named)) is None:
        raise InputError(f"{where}: the decision {named!r:.60} is not normal, out_of_scope or new_class.")
    text, pair, label = (values.get(role) for role in ("text", "pair", "label"))
    if not isinstance(text, str | None) or not isinstance(pair, str | None):
        raise InputError(f"{where}: the text is not a string.")
    row = Row.tidied(*(_LINE_END.sub("\n", cell or "") for cell in (text, pair, label_name(label))))
    if not row.text:
        log.warning("%s: skipping a decision that has no text.", where)
        return None
    try:
        time: float = parse_time(values.get("time"))
    except ValueError:
        time = math.inf  # decided in the file, and so after the export
    return _Decided(row, decision, time)


def _records(path: Path) -> Cells:
    if _is_sqlite(path):
        with closing(Store(path)) as store:
            for item in selected(store, Selection("decided")):
                yield f"item {item['key']}", {role: item.get(name) for role, name in _FIELDS.items()}
        return
    try:
        with _table(path) as cells:
            yield from cells
    except MissingColumn as error:
        raise InputError(
            f"{error.problem} Feedback is a review store, or CSV or JSON Lines from `review export`. "
            "Label Studio's export goes through `review import`."
        ) from error


def _is_sqlite(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as file:
                return file.read(16) == b"SQLite format 3\0"
    return False


@contextmanager
def _table(path: Path) -> Iterator[Cells]:
    """By its content, since `review export` writes either format under any name, and only CSV is escaped."""
    path, sheet = workbooks.split_sheet(path)
    with open_bytes(path) as stream:
        if head(stream, 4) in (sheets.ZIP, sheets.COMPOUND):
            with sheets.open_sheets(stream, path) as book:
                yield _unescaped(workbooks.table(book, sheet, path, _COLUMNS)())
            return
        if head(stream, 15) == b"SQLite format 3":
            raise InputError(f"{path} is a database that is gzipped or piped. Name the store's own file.")
        lines = Lines(stream, path)
        top = next((line.strip() for line in lines if line.strip()), "")
        if top.startswith("{"):
            yield tables.json_lines(lines, _COLUMNS)
        elif re.match(r"\[\s*(\{|\]|$)", top):
            yield tables.json_array(lines, _COLUMNS)
        else:
            yield _unescaped(tables.delimited(lines, _COLUMNS, ",;\t|")())


def _unescaped(cells: Cells) -> Cells:
    for place, values in cells:
        yield place, {role: unescaped(v) if isinstance(v, str) else v for role, v in values.items()}
