"""Finds the files in a folder, and reads a table in parts, as Spark, Dask and `datasets` write them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from layerwatch.connectors.files.formats import choose_reader
from layerwatch.connectors.files.tables import Cells, Columns, listed
from layerwatch.connectors.files.textio import open_source
from layerwatch.errors import InputError

_PART = re.compile(r"part[-._]")
_SHARD = re.compile(r"(.+)-\d{5}-of-(\d{5})")
_VERSIONED = "_delta_log", ".hoodie", "_spark_metadata"  # logs that say which of the files count
_NULL = "__HIVE_DEFAULT_PARTITION__"
_NO_DATA = re.compile(r"~\$|(README(\.\w+)?|Thumbs\.db|desktop\.ini|lost\+found)$")  # ~$ is Excel's lock


class InputFile(NamedTuple):
    path: Path  # a workbook's may end in #SHEET
    table: Path | None = None  # the folder, if it is one of a table's parts
    root: Path | None = None  # what the user named. Folders below that, such as `label=spam`, give columns


def find_files(paths: Iterable[Path], skips: Callable[[Path], bool]) -> list[InputFile]:
    """The files, and all that are in or under the folders, in order and each once."""
    found: dict[str, InputFile] = {}
    for path in paths:
        for file in _under(path, skips):
            found.setdefault(os.path.realpath(file.path), file._replace(root=path))
    return list(found.values())


def _under(path: Path, skips: Callable[[Path], bool], above: tuple[Path, ...] = ()) -> Iterator[InputFile]:
    if not os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises on a name that is too long)
        yield InputFile(path)
    elif (parts := _table_parts(path, skips)) is not None:
        yield from (InputFile(part, path) for part in parts)
    elif path.resolve() not in above:  # a link may lead back up
        for inner in _visible(path, skips):
            if not _NO_DATA.match(inner.name):
                yield from _under(inner, skips, (*above, path.resolve()))


def find_parts(folder: Path) -> list[Path]:
    """In order. Any other folder is refused, since it may hold training and test texts side by side."""
    if (parts := _table_parts(folder, lambda path: False)) is None:
        held = f"holds {listed(names)}" if (names := _names(folder)) else "is empty"
        raise InputError(f"{folder} is a folder, but not of one table's parts: it {held}. Name a file.")
    return parts


def _table_parts(folder: Path, skips: Callable[[Path], bool]) -> list[Path] | None:
    """None if it is no table. One that is unfinished or may be stale is refused."""
    names, parts = _names(folder), _partitions(folder, skips)
    if "dataset_dict.json" in names:
        splits = [name for name in names if (folder / name).is_dir()]
        raise InputError(f"{folder} holds the splits {listed(splits)}. Name the folder of one.")
    if logs := [name for name in names if name in _VERSIONED]:
        raise InputError(
            f"{folder} has a {logs[0]}, so some files may be stale. Export the table as Parquet."
        )
    if "_temporary" in names and "_SUCCESS" not in names:
        raise InputError(f"{folder} has _temporary but no _SUCCESS: the job that writes it has not finished.")
    if "state.json" in names:  # the rest are its notes, and the caches of later steps
        parts = [part for part in parts if part.name.startswith("data-")]
    shards = {shard.groups() if (shard := _SHARD.match(part.name)) else None for part in parts}
    if len(shards) == 1 and (only := shards.pop()):
        if len(parts) != int(only[1]):
            raise InputError(f"{folder} has {len(parts)} of its {int(only[1])} parts.")
    elif not ("_SUCCESS" in names or (parts and all(_PART.match(part.name) for part in parts))):
        return None
    return parts


def _partitions(folder: Path, skips: Callable[[Path], bool]) -> list[Path]:
    found = []
    for path in _visible(folder, skips):
        found += _partitions(path, skips) if "=" in path.name and path.is_dir() else [path]
    return found


def _visible(folder: Path, skips: Callable[[Path], bool]) -> list[Path]:
    names = sorted(_names(folder), key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    return [folder / name for name in names if not name.startswith(("_", ".")) and not skips(folder / name)]


def _names(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir())
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error


def read_parts(folder: Path, parts: Sequence[Path], columns: Columns, encoding: str | None) -> Cells:
    for part in parts:
        shared = partition_values(folder, part, columns)
        rest = columns.without(shared)
        with open_source(part, encoding) as source:
            yield from with_values(choose_reader(source, rest, source.suffix)(source, rest), shared)


def partition_values(folder: Path, file: Path, columns: Columns) -> dict[str, str | None]:
    """By role. A column by which a table was partitioned is only in folders' names, as in `label=spam`."""
    pairs = (name.split("=", 1) for name in file.relative_to(folder).parts[:-1] if "=" in name)
    stored = {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}
    return {role: stored[name] for role, name in columns.present(list(stored), file).items()}


def with_values(cells: Cells, shared: dict[str, str | None]) -> Cells:
    return ((where, values and values | shared) for where, values in cells)
