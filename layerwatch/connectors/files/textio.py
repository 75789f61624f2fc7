"""Opens a file as text, whether it is gzipped, piped or saved by Windows."""

import codecs
import gzip
import io
import logging
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, cast

from layerwatch.connectors.files.expansion import CHUNK_BYTES, check_expansion
from layerwatch.connectors.files.fences import is_fence, unfenced
from layerwatch.errors import InputError

log = logging.getLogger(__name__)

MAX_LINE_CHARS = 16 * 2**20

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_BEYOND_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content, unzipped, in a form that can be read more than once."""
    with ExitStack() as stack:
        try:
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        if not stream.seekable():
            pipe, stream = stream, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, stream)
        try:
            if head(stream, 2) == b"\x1f\x8b":
                packed = stream
                stream = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=packed, mode="rb")))
                while stream.read(CHUNK_BYTES):
                    check_expansion(path, packed.tell(), stream.tell())
            yield stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file: {error}.") from error


def head(stream: IO[bytes], size: int) -> bytes:
    stream.seek(0)
    start = stream.read(size)
    stream.seek(0)
    return start


class Lines:
    """A text file's lines, each ending in \\n, from the top each time it is iterated.

    A Markdown fence around them is left out.
    """

    def __init__(self, stream: IO[bytes], path: Path, encoding: str | None = None) -> None:
        self.path = path
        self._stream = stream
        try:
            self._encoding = codecs.lookup(encoding).name if encoding else self._guess_encoding()
            "".encode(self._encoding)  # some codecs, such as hex, are not for text
        except (LookupError, UnicodeError) as error:
            raise InputError(f"There is no text encoding named {encoding!r}.") from error

    def __iter__(self) -> Iterator[str]:
        return unfenced(self._decoded())

    def has_fence_above(self, line: int) -> bool:
        return any(map(is_fence, islice(self._decoded(), line - 1)))

    def _decoded(self) -> Iterator[str]:
        try:
            for line in self._read(self._encoding, "strict"):
                yield line.lstrip("\ufeff")  # files joined with `cat` have a mark at each seam
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self._encoding} text. Save it as UTF-8, or pass --encoding."
            ) from error

    def _read(self, encoding: str, errors: str) -> Iterator[str]:
        self._stream.seek(0)
        reader = io.TextIOWrapper(self._stream, encoding, errors)
        try:
            for number, line in enumerate(iter(lambda: reader.readline(MAX_LINE_CHARS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARS:
                    raise InputError(
                        f"{self.path}, line {number}: over {MAX_LINE_CHARS:,} characters long. "
                        "Save one record a line."
                    )
                yield line
        finally:
            if not self._stream.closed:
                reader.detach()

    def _guess_encoding(self) -> str:
        """The mark's encoding, else UTF-8, else Windows-1252: the three that spreadsheets write."""
        start = head(self._stream, 256)
        for mark, encoding in _BOMS.items():
            if start.startswith(mark):
                return encoding
        if start.count(0) > max(2, len(start) // 4):
            return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
        first_bad, has_utf8 = None, False
        for number, line in enumerate(self._read("utf-8", "surrogateescape"), 1):
            if line.isascii():
                continue
            if _UNDECODED.search(line):
                first_bad = first_bad or number
            elif _BEYOND_ASCII.search(line):
                has_utf8 = True
        if first_bad is None:
            return "utf-8"
        if has_utf8:
            raise InputError(
                f"{self.path}, line {first_bad}: not UTF-8, though other lines are. "
                "Mend the line, or pass --encoding."
            )
        log.warning("%s is not UTF-8; reading it as Windows-1252. --encoding chooses another.", self.path)
        return "cp1252"
