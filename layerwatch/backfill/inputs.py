"""The rows of several files, each with the place that it came from."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from layerwatch.connectors.files.folders import InputFile, find_files
from layerwatch.connectors.files.reader import Row, TextFile, open_input
from layerwatch.connectors.files.tables import KEEP, Columns, fold
from layerwatch.errors import InputError
from layerwatch.text import clean

MANIFEST = "_layerwatch.json"  # which marks a folder that `score --out` wrote
TIME_NAMES, AUTHOR_NAMES = ("timestamp", "time"), ("author",)  # where a replay looks, unless it is told


class SourceRow(NamedTuple):
    source: str
    number: int  # from 1, in its file
    row: Row
    time: object = None  # as the file has it
    kept: Sequence[object] = ()


@dataclass(frozen=True)
class Reading:
    """How the inputs are read. `kept` gives each kept column's name in the output, and that in the input."""

    columns: Columns
    encoding: str | None
    kept: dict[str, str]

    def wanted(self, for_replay: bool) -> Columns:
        """Times are stored unread, so that a strange one stops only a replay, which has options for it."""
        usual = {"unread_time": TIME_NAMES, "author": AUTHOR_NAMES} if for_replay else {"label": ()}
        return replace(self.columns, usual={**self.columns.usual, **usual}, kept=tuple(self.kept.values()))

    def rows(self, file: InputFile, opened: TextFile) -> Iterator[SourceRow]:
        source, roles = clean(str(file.path)), [KEEP + name for name in self.kept.values()]
        for number, (row, values) in enumerate(opened.with_cells(), 1):
            yield SourceRow(source, number, row, values.get("unread_time"), [*map(values.get, roles)])

    def options(self) -> dict[str, Any]:
        """By their names on the command line."""
        columns = self.columns
        return {
            "--text-column": columns.text,
            "--pair-column": columns.pair,
            "--prediction-column": columns.prediction,
            "--confidence-column": columns.confidence,
            "--model-version-column": columns.model_version,
            "--ignore-predictions": not columns.wanted["prediction"] or None,
            "--encoding": self.encoding,
            "--keep-columns": ",".join(
                f"{new}={old}".removeprefix(f"{old}=") for new, old in self.kept.items()
            )
            or None,
        }


@contextmanager
def open_rows(paths: Sequence[Path], reading: Reading) -> Iterator[Callable[[], Iterator[SourceRow]]]:
    """Gives a function that reads them all from the top. The rows of one file or table name no source."""
    files, columns = find_inputs(paths), reading.wanted(for_replay=False)
    is_one = len(paths) == 1 and all(paths[0] in (file.path, file.table) for file in files)
    with ExitStack() as stack:
        # A pipe can be opened only once, and there may be too many files to hold all of them open.
        held = {
            file: stack.enter_context(open_input(file, columns, reading.encoding))
            for file in files
            if len(files) == 1 or not os.path.isfile(file.path)  # noqa: PTH113
        }

        def rows() -> Iterator[SourceRow]:
            for file in files:
                opening = (
                    nullcontext(held[file]) if file in held else open_input(file, columns, reading.encoding)
                )
                with opening as opened:
                    yield from reading.rows(file, opened)

        def numbered_through() -> Iterator[SourceRow]:
            return (SourceRow("", number, *item[2:]) for number, item in enumerate(rows(), 1))

        yield numbered_through if is_one else rows


def kept_names(options: Sequence[str], taken: Sequence[str]) -> dict[str, str]:
    """From --keep-columns. Spark and DuckDB take names that differ only in case for the same."""
    kept, used = dict[str, str](), set(taken)
    for item in filter(None, map(str.strip, ",".join(options).split(","))):
        new, is_renamed, old = map(str.strip, item.partition("="))
        if is_renamed and not (new and old):
            raise InputError(f"--keep-columns: {item!r} is neither a column's name nor NEW_NAME=COLUMN.")
        if new.casefold() in used:
            raise InputError(
                f"--keep-columns: the output has a column {new.casefold()!r} already. "
                f"Keep yours under another name, as in --keep-columns 'my_{fold(new)}={old or new}'."
            )
        kept[new] = old or new
        used.add(new.casefold())
    return kept


def is_scored(path: Path) -> bool:
    return os.path.isfile(path / MANIFEST)  # noqa: PTH113  (Path.is_file raises on a name that is too long)


def find_inputs(paths: Sequence[Path], out: Path | None = None) -> list[InputFile]:
    """Never `out` or the file that stdout goes to, nor an earlier output unless it is named itself."""

    def is_ours(path: Path) -> bool:
        with suppress(OSError, ValueError):
            if out is not None:
                return path.resolve().is_relative_to(out.resolve())
            return path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
        return False

    named, ours = [path for path in paths if not is_ours(path)], [*filter(is_ours, paths)]
    inside = [path for path in ours if out and path.resolve() != out.resolve()]  # `ours` may come from a *
    if inside or not named:
        raise InputError(f"{(inside or ours)[0]} is where the output goes, so it cannot be the input too.")
    files = find_files(named, lambda path: is_ours(path) or is_scored(path))
    if not files and not all(os.path.exists(path / "_SUCCESS") for path in named):  # noqa: PTH110
        raise InputError(f"{named[0]} has no files to read.")
    return files
