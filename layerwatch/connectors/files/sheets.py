"""Opens an Excel or OpenDocument workbook as sheets of rows, within limits on size."""

import json
import logging
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, time
from pathlib import Path
from typing import IO, Any

from layerwatch.connectors.files import workbook_dump
from layerwatch.connectors.files.expansion import CHUNK_BYTES, check_expansion
from layerwatch.connectors.files.textio import head
from layerwatch.errors import InputError

log = logging.getLogger(__name__)

ZIP, COMPOUND = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # the first bytes of .xlsx and .ods, and of .xls
MAX_BYTES = 2**30  # unpacked
MAX_MEMORY = 2 * 2**30

_SUFFIXES = {"workbook.xml": ".xlsx", "workbook.bin": ".xlsb", "content.xml": ".ods"}  # by main part
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")  # an .xlsx with a password is wrapped like an .xls

# An error, or a formula that was never worked out. calamine gives both as empty cells.
_NO_VALUE = re.compile(rb' t="e"|</f>(?:<v ?/>|<v></v>)?</c>|value-type="error"')
_EMPTY_STRING = re.compile(rb' t="str"[^>]*><f[^>]*>[^<]*</f>')  # a formula whose value is ""


@dataclass(frozen=True)
class Sheet:
    name: str
    hidden: bool
    merged: dict[tuple[int, int], int]  # from a merged cell's first row and column to its last row
    _dump: IO[bytes]
    _start: int

    def __iter__(self) -> Iterator[tuple[int, list[Any]]]:
        """The rows that are not empty, with the numbers that a spreadsheet shows."""
        self._dump.seek(self._start)
        decode = json.JSONDecoder(object_hook=_typed).decode
        while (line := self._dump.readline()).startswith(b"["):
            number, *cells = decode(line.decode())
            yield number, cells


@dataclass(frozen=True)
class _Clock:
    """A time of day, or a duration."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _typed(cell: dict[str, str]) -> object:
    return datetime.fromisoformat(cell["date"]) if "date" in cell else _Clock(cell["clock"])


def as_text(cell: object) -> str:
    """As a spreadsheet shows a cell that has no format of its own, but with dates in ISO 8601."""
    match cell:
        case bool():
            return str(cell).upper()
        case float():
            return str(int(cell)) if cell.is_integer() and abs(cell) < 1e16 else f"{cell:.15g}"
        case datetime() if cell.time() == time():
            return str(cell.date())
    return str(cell)


@contextmanager
def open_sheets(stream: IO[bytes], path: Path) -> Iterator[list[Sheet]]:
    """The cells wait in a temporary file, so a large workbook holds no memory while it is scored."""
    _check_size(path, stream.seek(0, 2))
    with tempfile.TemporaryFile() as dump:
        with tempfile.TemporaryDirectory() as folder:
            book = Path(folder, "book")
            with book.open("w+b") as copy:
                is_archive = head(stream, 4) == ZIP
                shutil.copyfileobj(stream, copy)
                suffix = _check_archive(copy, path) if is_archive else ".xls"
            # calamine says why it fails only when a suffix tells it the format.
            _dump(book.rename(book.with_suffix(suffix)), dump, path)
        dump.seek(0)
        sheets = []
        for line in dump:
            if line.startswith(b"{"):
                about = json.loads(line)
                merged = {(top, column): bottom for top, column, bottom in about["merged"]}
                sheets.append(Sheet(about["name"], about["hidden"], merged, dump, dump.tell()))
        yield sheets


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds over {MAX_BYTES // 2**20:,} MiB. Save its table as CSV.")


def _check_archive(book: IO[bytes], path: Path) -> str:
    """Returns the suffix of its format."""
    no_value = 0
    try:
        with zipfile.ZipFile(book) as archive:
            parts = archive.infolist()
            unpacked = sum(part.file_size for part in parts)
            check_expansion(path, book.seek(0, 2), unpacked)
            _check_size(path, unpacked)
            names = {part.filename.rpartition("/")[2] for part in parts}
            if not (suffixes := [suffix for name, suffix in _SUFFIXES.items() if name in names]):
                raise InputError(f"{path} is a zip archive, not a workbook. Unpack it, or export a CSV file.")
            for part in parts:  # to its end, where a part that understates its size fails the checksum
                with archive.open(part) as content:
                    while chunk := content.read(CHUNK_BYTES) + content.readline(256):
                        if re.search(r"(worksheets/[^/]*|content)\.xml$", part.filename):
                            no_value += len(_NO_VALUE.findall(_EMPTY_STRING.sub(b"", chunk)))
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is a damaged workbook: {error}.") from error
    if no_value:
        log.warning(
            "%s: %d cells hold an error such as #NAME?, or a formula with no value. They count as empty.",
            path,
            no_value,
        )
    return suffixes[0]


def _dump(book: Path, dump: IO[bytes], path: Path) -> None:
    command = [sys.executable, "-P", workbook_dump.__file__, str(book), str(MAX_MEMORY)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=dump, stderr=subprocess.PIPE, check=False)
    if done.returncode == 0:
        return
    said = done.stderr.decode(errors="replace")
    if re.search("memory allocation|MemoryError|Cell limit", said):
        raise InputError(
            f"{path} needs over {MAX_MEMORY // 2**20:,} MiB of memory. "
            "Delete any stray cell far from the table, or save the table as CSV."
        )
    if "password" in said.lower() or _ENCRYPTED in book.read_bytes():
        raise InputError(f"{path} is protected by a password. Save a copy without one.")
    if done.returncode == workbook_dump.REFUSED or "panicked" in said:
        why = said.strip().splitlines()[-1][:200]
        raise InputError(f"{path} is a damaged workbook, or another kind of document: {why}.")
    raise OSError(f"The reader of {path} ended with status {done.returncode}: {said.strip()[-300:]}")
