"""Tells a file's format from its content and its name."""

import re
from collections.abc import Callable

from layerwatch.connectors.files.delimited import read_delimited, top_lines
from layerwatch.connectors.files.json_files import read_json
from layerwatch.connectors.files.tables import Cells, Columns, find_header, matching
from layerwatch.connectors.files.textio import FENCE, Source, head
from layerwatch.errors import InputError

Reader = Callable[[Source, Columns], Cells]

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")  # many "Excel exports" are text under such a name
_JSON = re.compile(r'(\[\s*)?\{\s*"[^"]*"\s*:|\[\s*\{?$|\{$')
_OTHER_FORMATS = {
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x1f\x8b|(?s:.){257}ustar[\0 ][0 ]": (
        "an archive that layerwatch cannot open. Unpack it"
    ),
    rb"%PDF-|\{\\rtf": "a PDF or RTF document. Save its texts as CSV or plain text",
    rb"SQLite format 3\0": "a database. Only --feedback reads one: a review store, not gzipped or piped",
    rb"ARROW1|\xff\xff\xff\xff|Obj\x01|\x80[\x04\x05]\x95": "an Arrow, Avro or pickle file. Export it as CSV",
}


def choose_reader(source: Source, columns: Columns, suffix: str) -> Reader:
    """For any file but a workbook."""
    start = head(source.stream, 512)
    if start.startswith(b"PAR1") or suffix == ".parquet":
        from layerwatch.connectors.files.parquet import read_parquet  # pyarrow is slow to import

        return read_parquet
    for signature, what in _OTHER_FORMATS.items():
        if re.match(signature, start):
            raise InputError(f"{source.path} is {what}.")
    if suffix in (*_WORKBOOKS, ".html", ".htm", ".xml") and source.first_line.startswith("<"):
        raise InputError(f"{source.path} is HTML or XML. Open it in a spreadsheet, and save it as CSV.")
    if suffix in (*_WORKBOOKS, ".csv", ".tsv"):
        return read_delimited
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON.match(source.first_line):
        return read_json
    # A pipe has no suffix, and a spreadsheet saves tab-separated text as .txt.
    return read_delimited if len(columns.required) > 1 or _is_table(source, columns.text) else _read_lines


def _is_table(source: Source, text_column: str) -> bool:
    """A header has to be told from a sentence that has the word "text" in it. Doubt gets a warning."""
    top, regular = top_lines(source), False
    if header := find_header(top, text_column):
        if text_column != "text":
            return True
        below = [row for row in top if (row.titles, row.delimiter) == (header.titles + 1, header.delimiter)]
        regular = all(len(row.names) == len(header.names) for row in below)
        if len(header.names) == 1 and not header.titles:
            source.warn(f"{source.path}: taking line {header.line} as a header, not as a text.")
            return True
        convincing = not header.titles or header.delimiter == "\t" or matching(header.names, "label")
        if len(header.names) > 1 and regular and convincing:
            return True
    widths = [sum(map(bool, row.names)) for row in top if row.delimiter == "\t"]
    labels = find_header(top, "label")
    if regular or (len(widths) > 1 and min(widths) == max(widths) > 1) or (labels and len(labels.names) > 1):
        source.warn(f"{source.path} looks like a table, but is read as plain lines. Name a table .csv.")
    return False


def _read_lines(source: Source, _: Columns) -> Cells:
    fences = 0
    for number, line in enumerate(source.lines(), 1):
        if FENCE.match(line) and (fences := fences + 1) == 1:
            source.warn(f"{source.path}, line {number}: a Markdown fence amid the lines is read as a text.")
        yield f"{source.path}, line {number}", {"text": line} if line.strip() else {}
