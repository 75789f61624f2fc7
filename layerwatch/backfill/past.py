"""Reads a finished folder's rows and verdicts back, for a replay."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from layerwatch.backfill.folder import Folder
from layerwatch.backfill.inputs import Reading, kept_names
from layerwatch.backfill.parts import COLUMNS, VERDICT
from layerwatch.connectors.files.arrow import python_rows
from layerwatch.connectors.files.reader import Row, TextFile
from layerwatch.connectors.files.tables import SERVED_ROLES, Cells, Columns, fold, matching
from layerwatch.errors import InputError
from layerwatch.monitor.profile.folder import read_manifest
from layerwatch.monitor.profile.verdict import Verdict

_FIELDS = [name for name in VERDICT if name != "neighbours"]  # the watcher is not told of those
_USUAL = {"time": "source_time", "author": "source_author", "label": "source_label"}


class ScoredFolder:
    """Refuses one that is unfinished, or that another profile scored."""

    def __init__(self, path: Path, profile: Path) -> None:
        self._folder = Folder(path)
        if (manifest := self._folder.read_manifest()) is None:
            raise InputError(f"{path} is not from `layerwatch score`.")
        self.manifest = manifest
        if manifest.profile != (given := read_manifest(profile)["id"]):
            raise InputError(
                f"{path} was scored with the profile {manifest.profile}, and {profile} is {given}. "
                "Name that profile, or replay the original files."
            )
        if (finished := self._folder.count_finished(manifest)) < len(manifest.parts):
            raise InputError(
                f"{path} is unfinished: {sum(manifest.parts[:finished]):,} of {sum(manifest.parts):,} rows "
                "are scored. Run the same `layerwatch score` again to finish it."
            )

    def rows(self, columns: Columns, encoding: str | None) -> Iterator[tuple[Row, Verdict | None]]:
        """A time, segment, author or label that `columns` names must be a kept column."""
        usual, options = Reading(Columns(), None, {}).options(), Reading(columns, encoding, {}).options()
        if option := self.manifest.other_option({k: v for k, v in options.items() if v != usual[k]}):
            raise InputError(f"{self._folder.path} was scored {option}, which a replay cannot change.")
        names = {role: name for role, name in _USUAL.items() if columns.wanted.get(role)}
        names |= {"text": "text", "pair": "text_pair", "model_version": "model_version"}
        for role, name in replace(columns, pair=None).without(SERVED_ROLES).required.items():
            names[role] = "text" if role == "text" else self._column(name, role)
        cells = partial(self._cells, names, columns.time_format)
        for row, values in TextFile(self._folder.path, columns, cells, False).with_cells():
            yield row, values["verdict"]

    def _column(self, name: str, role: str) -> str:
        """Never one that only shares its name with the files' column, as `source` or `labels` may."""
        options = self.manifest.options
        kept = kept_names([options["--keep-columns"] or ""], taken=())
        stored = {"timestamp": "source_time", "author": "source_author", "label": "source_label"}
        if not options["--ignore-predictions"]:
            stored[options["--model-version-column"] or "model_version"] = "model_version"
        for columns in ({new: new for new in kept}, {old: new for new, old in kept.items()}, stored):
            if found := matching([*columns], name):
                return columns[found[0]]
        keep = f"my_{fold(name)}={name}" if name.casefold() in COLUMNS else name
        advice = f", or name no {role} column, to use the usual one" if role in _USUAL else ""
        raise InputError(
            f"{self._folder.path} has not kept the column {name!r}. "
            f"Score the files with --keep-columns {keep}{advice}."
        )

    def _cells(self, names: dict[str, str], time_format: str | None) -> Cells:
        needed = list(dict.fromkeys(["source", "row", *names.values(), *_FIELDS]))
        for number in range(len(self.manifest.parts)):
            for batch in self._folder.read_part(number, needed).to_batches():
                for stored in python_rows(batch):
                    fields: dict[str, Any] = {name: stored[name] for name in _FIELDS}
                    verdict = None if stored["score"] is None else Verdict(**fields)
                    values = {role: stored[name] for role, name in names.items()}
                    if time_format and isinstance(time := values.get("time"), str):
                        values["time"] = _as_read(time, time_format)
                    yield f"{stored['source']}, row {stored['row']}", values | {"verdict": verdict}


def _as_read(time: str, form: str) -> str | datetime:
    """A file's typed times, to which --time-format does not apply, are stored as ISO text."""
    try:
        datetime.strptime(time, form)
    except (ValueError, re.error):
        with suppress(ValueError):
            return datetime.fromisoformat(time)
    return time
