"""Reads CSV, TSV and Markdown tables."""

import csv
from itertools import islice

from layerwatch.connectors.files import tables
from layerwatch.connectors.files.tables import HEADER_LINES, Cells, Columns, Header, MissingColumn, Rows
from layerwatch.connectors.files.textio import FENCE, MAX_LINE_CHARS, Source
from layerwatch.errors import InputError


def top_lines(source: Source, delimiters: str = "\t,;|") -> list[Header]:
    """Each line that could be the header, split by each delimiter."""
    top = [(n, line) for n, line in enumerate(islice(source.lines(), HEADER_LINES), 1) if line.strip()]
    return [
        Header(n, next(csv.reader([line[:100_000]], delimiter=mark, skipinitialspace=True)), titles, mark)
        for titles, (n, line) in enumerate(top)
        for mark in delimiters
    ]


def read_delimited(source: Source, columns: Columns) -> Cells:
    csv.field_size_limit(MAX_LINE_CHARS)
    top = top_lines(source, ",;\t|" if source.suffix == ".csv" else "\t,;|")
    if header := tables.find_header(top, columns.text):
        # Spreadsheets quote cells in tab-separated files, but many programs write a quote as itself.
        rows = _rows(source, header, quoted=header.delimiter != "\t" or _parses_quoted(source, header))
        yield from tables.body(rows, header, columns, str(source.path), source.warn)
    elif source.first_line:
        names = max((line.names for line in top if not line.titles), key=len, default=[])
        raise MissingColumn(source.path, "text", columns.text, names)


def _parses_quoted(source: Source, header: Header) -> bool:
    tabs = len(header.names) - 1
    rows = _rows(source, header, quoted=True)
    try:
        # A cell with a line break and a line's worth of tabs is two stray quotes that have met.
        met = [n for n, cells in rows if any("\n" in cell and cell.count("\t") >= tabs for cell in cells)]
    except InputError:
        return False
    if met and not tabs:  # with one column, there are no tabs to tell by
        source.warn(f"{source.path}, line {met[0]}: reading several lines in quotes as one text.")
    return not (met and tabs)


def _rows(source: Source, header: Header, quoted: bool) -> Rows:
    width = len(header.names)
    named = max(i for i, name in enumerate(header.names, 1) if name.strip())
    fenced = any(map(FENCE.match, islice(source.raw_lines(), header.line - 1)))
    reader = csv.reader(
        islice(source.lines(), header.line, None),
        # With one column nothing shows the delimiter, and a comma in a text may be unquoted.
        delimiter=header.delimiter if width > 1 else "\x1f",
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    number, where = header.line + 1, f"{source.path}, line"
    try:
        for cells in reader:
            if fenced and cells and FENCE.match(cells[0]) and not "".join(cells[1:]).strip():
                source.warn(f"{where} {number}: the Markdown fence ends the table. Skipping the rest.")
                return
            if len(cells) > width and any(cell.strip() for cell in cells[named:]):
                raise InputError(
                    f"{where} {number}: {len(cells)} cells under {width} column names. "
                    f"Put quotes around a text that holds {header.delimiter!r}."
                )
            yield number, cells
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{where} {number}: a quote is out of place ({error}).") from error
