"""Opens a file as bytes or as lines of text, whether it is gzipped, piped or in a legacy encoding."""

import gzip
import io
import logging
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import IO, cast

from chardet import EncodingEra, detect

from layerwatch.errors import InputError

log = logging.getLogger(__name__)

MAX_LINE_CHARS = 16 * 2**20
MAX_RATIO = 200  # of unpacked to packed size. Text packs about 3 to 1, and a sheet's XML about 10 to 1
FREE_BYTES = 64 * 2**20  # up to here, any ratio is harmless
CHUNK_BYTES = 2**20
FENCE = re.compile(r"\s*```+ *([\w+-]{0,20})\s*\Z")  # Markdown's, which stays on a table copied from a chat
_UNDECODED = re.compile("[\udc80-\udcff]")
_ADVICE = "Save it as UTF-8, or pass --encoding."


def check_expansion(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > max(FREE_BYTES, MAX_RATIO * packed):
        raise InputError(
            f"{path} unpacks to over {MAX_RATIO} times its size, as a zip bomb does. "
            "If you trust it, save its table as an uncompressed CSV file."
        )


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


class Source:
    """An open file. It may be read several times, so `warn` logs each message only once."""

    def __init__(self, stream: IO[bytes], path: Path, encoding: str | None = None) -> None:
        self.stream, self.path, self._named_encoding = stream, path, encoding
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        self.warn = cache(lambda message: log.warning("%s", message))

    @cached_property
    def encoding(self) -> str:
        return self._named_encoding or _detect_encoding(self.stream, self.path)

    @cached_property
    def first_line(self) -> str:
        return next(filter(None, map(str.strip, self.lines())), "")

    def lines(self) -> Iterator[str]:
        """From the top, each ending in \\n. A Markdown fence that is the first or last line is left out."""
        lines = self.raw_lines()
        for line in lines:
            yield "\n" if FENCE.match(line) else line  # so that the other lines keep their numbers
            if line.strip():
                break
        held: list[str] = []  # a closing fence, and the empty lines after it
        for line in lines:
            if held and line.strip():
                yield from held
                held.clear()
            if held or ((fence := FENCE.match(line)) and not fence[1]):
                held.append(line)
            else:
                yield line

    def raw_lines(self) -> Iterator[str]:
        try:
            # Bytes that do not decode are marked, and refused below, where their line is known.
            reader = io.TextIOWrapper(self.stream, self.encoding, "surrogateescape")
        except LookupError as error:
            raise InputError(f"There is no text encoding named {self.encoding!r}.") from error
        try:
            reader.seek(0)
            for number, line in enumerate(iter(lambda: reader.readline(MAX_LINE_CHARS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARS:
                    raise InputError(
                        f"{self.path}, line {number}: over {MAX_LINE_CHARS:,} characters long. "
                        "Save one record a line."
                    )
                if not line.isascii() and _UNDECODED.search(line):
                    raise InputError(f"{self.path}, line {number}: not {self.encoding.upper()}. {_ADVICE}")
                yield line.lstrip("\ufeff")  # files joined with `cat` have a mark at each seam
        except UnicodeError as error:
            raise InputError(f"{self.path} is not {self.encoding.upper()} text. {_ADVICE}") from error
        finally:
            if not self.stream.closed:
                reader.detach()


def _detect_encoding(stream: IO[bytes], path: Path) -> str:
    # Plain ASCII says nothing about the encoding, so chardet gets the first 200 kB of the rest, however
    # far down that lies. Blocks of an even size keep the bytes of UTF-16 paired.
    stream.seek(0)
    blocks = iter(lambda: stream.read(256), b"")
    sample = b"".join(islice((block for block in blocks if not block.isascii() or 0 in block), 780))
    # With DOS, Mac and ISO encodings among the candidates, small Windows files are often misread.
    encoding = detect(sample, encoding_era=EncodingEra.MODERN_WEB, prefer_superset=False)["encoding"]
    if encoding is None:
        raise InputError(f"{path} does not look like text. {_ADVICE}")
    if not encoding.lower().startswith("utf"):
        log.warning("%s is not UTF-8; reading it as %s. --encoding chooses another.", path, encoding)
    return encoding
