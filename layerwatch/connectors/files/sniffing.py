"""Tells a text file's format from its name and its first lines."""

import logging
import re
from collections.abc import Callable
from functools import partial
from itertools import islice

from layerwatch.connectors.files import tables, workbooks
from layerwatch.connectors.files.layout import HEADER_LINES, Header, fold, warn_once
from layerwatch.connectors.files.tables import Cells, Columns
from layerwatch.connectors.files.textio import Lines
from layerwatch.errors import InputError

log = logging.getLogger(__name__)

_DELIMITERS = "\t,;|"
_JSON = re.compile(r'(\[\s*)?\{\s*"[^"]*"\s*:|\[\s*\{?$|\{$')


def text_reader(lines: Lines, suffix: str, columns: Columns) -> Callable[[], Cells]:
    if suffix in (".csv", ".tsv"):
        return tables.delimited(lines, columns, ",;\t|" if suffix == ".csv" else _DELIMITERS)
    top = next((line.strip() for line in lines if line.strip()), "")
    if suffix in (*workbooks.SUFFIXES, ".html", ".htm", ".xml") and top.startswith("<"):
        raise InputError(f"{lines.path} is HTML or XML. Open it in a spreadsheet, and save it as CSV.")
    if suffix in workbooks.SUFFIXES:  # many "Excel exports" are delimited text under another name
        return tables.delimited(lines, columns, _DELIMITERS)
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON.match(top):
        return partial(tables.json_array if top.startswith("[") else tables.json_lines, lines, columns)
    # A pipe has no suffix, and a spreadsheet saves tab-separated text as .txt.
    header = tables.find_header(lines, columns.text, _DELIMITERS)
    if columns.named or (header is not None and (columns.text != "text" or _is_table(lines, header))):
        return tables.delimited(lines, columns, _DELIMITERS)
    if (header is not None and header.regular) or _has_other_columns(lines):
        log.warning(
            "%s looks like a table, but each whole line is read as one text. If it is one, name it .csv.",
            lines.path,
        )
    return partial(tables.plain_lines, lines, warn_once())


def _is_table(lines: Lines, header: Header) -> bool:
    if len(header.names) == 1:
        if not header.titles:
            log.warning("%s: taking line %d as a header, not as a text.", lines.path, header.line)
        return not header.titles
    # Below the first line, a header has to be told from a sentence that has the name in it.
    labelled = "label" in map(fold, header.names)
    return header.regular and (not header.titles or header.delimiter == "\t" or labelled)


def _has_other_columns(lines: Lines) -> bool:
    """Whether the top has a label column, or the same number of tabs on every line."""
    tabs = [line.strip().count("\t") for line in islice(lines, HEADER_LINES) if line.strip()]
    header = tables.find_header(lines, "label", _DELIMITERS)
    return (len(tabs) > 1 and min(tabs) == max(tabs) > 0) or (header is not None and len(header.names) > 1)
