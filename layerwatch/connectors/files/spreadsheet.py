"""Writes CSV whose cells a spreadsheet shows as text, and never runs as formulas."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

# Also after white space, in full width, and after the apostrophes that escaping adds, so it can be undone.
_FORMULA = re.compile(r"""['"\s\x00-\x1f\ufeff]*[=+\-@＝＋－＠]""")
_BREAK_FIRST = re.compile(r"'*[\t\r\n]")
# A spreadsheet that expects semicolons or tabs misses our quotes, and starts a cell after each of these.
_PIECE = re.compile(r"[^;\t\r\n]+")


def escaped(text: str) -> str:
    return _marked(_PIECE.sub(lambda piece: _marked(piece[0], _FORMULA), text), _BREAK_FIRST)


def unescaped(cell: str) -> str:
    return _PIECE.sub(lambda piece: _unmarked(piece[0], _FORMULA), _unmarked(cell, _BREAK_FIRST))


def _marked(text: str, risk: re.Pattern[str]) -> str:
    return f"'{text}" if risk.match(text) else text


def _unmarked(text: str, risk: re.Pattern[str]) -> str:
    return text[1:] if text.startswith("'") and risk.match(text, 1) else text


def write_csv(out: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """With a byte order mark, from which Excel knows UTF-8. `out` must not translate line ends."""
    out.write("\ufeff")
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow([escaped(cell) if isinstance(cell, str) else cell for cell in row])
