"""Checks a job against what its folder holds, and reads the inputs that are new into unscored parts."""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from layerwatch.backfill.folder import Folder, Manifest, StoredInput
from layerwatch.backfill.inputs import Reading, SourceRow
from layerwatch.backfill.kept import common_type, holds
from layerwatch.backfill.parts import no_rows, unscored_parts
from layerwatch.batches import batches
from layerwatch.connectors.files.folders import InputFile
from layerwatch.connectors.files.reader import open_input
from layerwatch.connectors.files.workbooks import split_sheet
from layerwatch.errors import InputError
from layerwatch.monitor.profile.inputs import BLOCK, Progress, are_served
from layerwatch.text import clean

log = logging.getLogger(__name__)

_AFRESH = "To start afresh, name a new folder with --out."


def plan(
    folder: Folder, files: Sequence[InputFile], reading: Reading, profile: str, rows: int, progress: Progress
) -> Manifest:
    """Until it writes the manifest, at its end, the job is as it was. `rows` is the size of a part."""
    inputs = [_identified(file.path) for file in files]
    wanted = Manifest(profile=profile, options=reading.options())
    manifest = folder.read_manifest()
    if manifest:
        _follow_moves(manifest.inputs, inputs)
        if (change := _change(manifest, wanted, inputs)) or not any(manifest.parts):
            if any(manifest.parts) and any(folder.path.glob("part-*")):
                raise InputError(f"{folder.path} cannot be resumed: {change}. {_AFRESH}")
            manifest = None  # no row is scored yet, so nothing is lost
    if manifest is None:
        folder.clear()
        manifest = wanted
    known = {each.path for each in manifest.inputs}
    new = [file for file, each in zip(files, inputs, strict=True) if each.path not in known]
    if new or not manifest.parts:
        _add(folder, manifest, new, reading, rows, progress("Reading", 0))
        manifest.inputs += [each for each in inputs if each.path not in known]
        folder.write_manifest(manifest)
    return manifest


def _identified(path: Path) -> StoredInput:
    """By content, since a copy or a new download has another date."""
    file, _ = split_sheet(path)
    try:
        if file.exists() and not file.is_file():
            raise InputError(
                f"{path} is not a plain file, so a job could not resume from it. Save it as one."
            )
        with file.open("rb") as stream:
            return StoredInput(
                clean(os.path.realpath(path)), hashlib.file_digest(stream, "sha256").hexdigest()
            )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _follow_moves(stored: Sequence[StoredInput], inputs: Sequence[StoredInput]) -> None:
    """An input that is gone has moved, if a new one has its name and content."""
    known, given = {each.path for each in stored}, {each.path for each in inputs}
    new = defaultdict[tuple[str, str], list[str]](list)
    for each in inputs:
        if each.path not in known:
            new[Path(each.path).name, each.sha256].append(each.path)
    for each in stored:
        if each.path not in given and (paths := new[Path(each.path).name, each.sha256]):
            backwards = each.path[::-1]
            endings = [len(os.path.commonprefix([path[::-1], backwards])) for path in paths]  # noqa: RUF071
            each.path = paths.pop(endings.index(max(endings)))  # copies differ only in their folders


def _change(stored: Manifest, wanted: Manifest, inputs: Sequence[StoredInput]) -> str | None:
    if stored.profile != wanted.profile:
        return f"it was begun with the profile {stored.profile}, and this one is {wanted.profile}"
    if option := stored.other_option(wanted.options):
        return f"it was begun {option}"
    digests = {each.path: each.sha256 for each in inputs}
    for each in stored.inputs:
        if each.path not in digests:
            return f"it was begun with {each.path}, which is not among these inputs"
        if digests[each.path] != each.sha256:
            return f"{each.path} has changed since it was read"
    return None


def _add(
    folder: Folder,
    manifest: Manifest,
    files: Sequence[InputFile],
    reading: Reading,
    rows: int,
    advance: Callable[[int], None],
) -> None:
    served = False

    def items() -> Iterator[SourceRow]:
        for file in files:
            with open_input(file, reading.wanted(for_replay=True), reading.encoding) as opened:
                yield from reading.rows(file, opened)

    def blocks() -> Iterator[list[SourceRow]]:
        nonlocal served
        for block in batches(items(), BLOCK):
            served = served or are_served(item.row for item in block)
            advance(len(block))
            yield block

    is_begun, kept = bool(manifest.parts), list(reading.kept)
    types: dict[str, dict[int, pa.DataType]] = {name: {} for name in kept}  # of each new part
    for number, part in enumerate(unscored_parts(blocks(), kept, rows), len(manifest.parts)):
        folder.write_unscored(number, part)
        manifest.parts.append(len(part))
        for name in kept:
            types[name][number] = part[name].type
    if not manifest.parts:  # one part with no rows still tells a reader the columns
        log.warning("There are no rows to score.")
        folder.write_unscored(0, no_rows(kept))
        manifest.parts.append(0)
    if not is_begun:
        manifest.served = served
        manifest.keep(pa.schema({name: _type_for(folder, name, types[name]) for name in kept}))
        return
    if served and not manifest.served:
        raise InputError(f"The new files have predictions, and those in {folder.path} had none. {_AFRESH}")
    for field in manifest.kept_schema:
        if not _all_fit(folder, field.name, types[field.name], field.type):
            raise InputError(
                f"The column {field.name!r} is {field.type} in {folder.path}, which cannot hold its values "
                f"in the new files. {_AFRESH}"
            )


def _type_for(folder: Folder, name: str, types: dict[int, pa.DataType]) -> pa.DataType:
    kind = common_type(set(types.values()))
    return kind if kind != pa.null() and _all_fit(folder, name, types, kind) else pa.string()


def _all_fit(folder: Folder, name: str, types: dict[int, pa.DataType], kind: pa.DataType) -> bool:
    others = (number for number, its in types.items() if its != kind)
    return all(holds(kind, folder.read_unscored(number)[name].combine_chunks()) for number in others)
