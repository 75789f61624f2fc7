"""Tells a table's header and rows from what people put around them, in a CSV file or on a sheet."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from layerwatch.connectors.files.fences import is_fence

log = logging.getLogger(__name__)

HEADER_LINES = 30  # how far down a header may stand, under titles and notes
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d[\d.,' ]*%?")
_RULE = re.compile(r":?-{2,}:?")

_Cells = TypeVar("_Cells", bound=Sequence[str])


@dataclass(frozen=True)
class Header:
    line: int  # counted from 1
    delimiter: str
    names: list[str]
    titles: int  # lines above it that are not empty
    regular: bool  # the next line has as many cells
    fenced: bool = False  # a Markdown fence opens above it


def fold(name: str) -> str:
    """Equal for names that differ only in case, spacing or how an accent is stored."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("-", " ").split())


def warn_once() -> Callable[[str], None]:
    """For one file, which may be read several times."""
    return cache(lambda message: log.warning("%s", message))


def choose_header(candidates: Sequence[Header]) -> Header | None:
    """Among the lines that name the text column, from the top."""
    if not candidates:
        return None
    # The name alone on a line is a title only if a wider header comes straight after it.
    near = (header for header in candidates if header.titles <= candidates[0].titles + 1)
    return next((header for header in near if sum(map(bool, header.names)) > 1), candidates[0])


def body(
    rows: Iterable[tuple[int, _Cells]], header: Header, where: str, warn: Callable[[str], None]
) -> Iterator[tuple[int, _Cells | None]]:
    """The numbered rows under a header, with None for an empty one. `where` is as in "a.csv, line"."""
    wide = len(header.names) > 1
    total: list[tuple[int, _Cells | None]] = []  # may be a row of totals, if it turns out to be the last
    for number, cells in rows:
        filled = [text for cell in cells if (text := cell.strip())]
        if not filled:
            yield number, None
            continue
        if header.fenced and len(filled) == 1 and is_fence(filled[0]):
            warn(f"{where} {number}: the Markdown fence ends the table. Skipping what is below it.")
            break
        yield from total
        total = []
        is_rule = number == header.line + 1 and len(filled) > 1 and all(map(_RULE.fullmatch, filled))
        if wide and (is_rule or list(cells) == header.names):
            continue
        if len(filled) > 1 and _TOTAL.fullmatch(filled[0]) and all(map(_NUMBER.fullmatch, filled[1:])):
            total = [(number, cells)]
        else:
            yield number, cells
    if total:
        warn(f"{where} {total[0][0]}: taking the last row as a row of totals, and skipping it.")
