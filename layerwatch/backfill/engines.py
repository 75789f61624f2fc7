"""Scores parts: in this process, or on Ray's workers. Both give the parts in order, and write nothing."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import msgspec
import pyarrow as pa

from layerwatch.backfill.folder import Folder, Manifest
from layerwatch.backfill.judging import Outcome, judge_rows
from layerwatch.backfill.kept import converted
from layerwatch.backfill.parts import COLUMNS, TALLY, VERDICT, unscored_rows
from layerwatch.backfill.place import ProfilePlace
from layerwatch.backfill.tally import Tally
from layerwatch.batches import batches
from layerwatch.errors import InputError
from layerwatch.monitor.profile.folder import read_manifest
from layerwatch.monitor.profile.inputs import BLOCK

Scored: TypeAlias = Generator[pa.Table, None, None]
Engine: TypeAlias = Callable[[ProfilePlace, Folder, Manifest, range], Scored]
"""Given the numbers of unscored parts, it gives each with its verdicts, but for their probabilities."""


class PartScorer:
    def __init__(self, place: ProfilePlace, folder: Folder, manifest: Manifest) -> None:
        self._profile, self._folder, self._manifest = place.load(), folder, manifest
        if place.id != manifest.profile:
            raise InputError(f"{place.folder} no longer holds the profile {manifest.profile}.")

    def __call__(self, number: int) -> pa.Table:
        part, served = self._folder.read_unscored(number), self._manifest.served
        items, outcomes, tally = unscored_rows(part), list[Outcome](), Tally()
        for batch in batches(items, max(BLOCK, self._profile.encoder.chunk)):
            outcomes += judge_rows(self._profile, [item.row for item in batch], served)
        for item, outcome in zip(items, outcomes, strict=True):
            tally.add(item, outcome, served)
        made = _verdict_columns(outcomes)
        columns = {
            name: pa.array(made[name], kind) if name in made else part[name] for name, kind in COLUMNS.items()
        }
        for field in self._manifest.kept_schema:
            columns[field.name] = converted(part[field.name].combine_chunks(), field.type)
        return pa.table(columns, metadata={TALLY: msgspec.json.encode(tally)})


def _verdict_columns(outcomes: Sequence[Outcome]) -> dict[str, list[object]]:
    verdicts = [outcome.verdict for outcome in outcomes]
    return {
        **{name: [verdict and getattr(verdict, name) for verdict in verdicts] for name in VERDICT},
        "flagged": [bool(verdict and verdict.flagged) for verdict in verdicts],
        "model_answer": [
            own.answer if own and said and said.disagrees else None for said, own, _ in outcomes
        ],
        "error": [outcome.error for outcome in outcomes],
    }


def local(place: ProfilePlace, folder: Folder, manifest: Manifest, numbers: range) -> Scored:
    yield from map(PartScorer(place, folder, manifest), numbers)


def on_ray(
    address: str | None,
    workers: int | None,
    place: ProfilePlace,
    folder: Folder,
    manifest: Manifest,
    numbers: range,
) -> Scored:
    from layerwatch.connectors import ray

    is_int8 = read_manifest(place.folder)["model"]["precision"] == "int8"
    with ray.connected(address):
        pool = ray.plan_pool(
            workers, "cpu" if is_int8 and place.device == "auto" else place.device, len(numbers)
        )
        place = replace(place.absolute(), device="cuda" if pool.gpus else "cpu")
        start = partial(_worker, place, Folder(folder.path.absolute()), manifest)
        yield from ray.map_in_order(start, numbers, pool)


def _worker(place: ProfilePlace, folder: Folder, manifest: Manifest) -> PartScorer:
    if not (folder.path.is_dir() and place.folder.is_dir()):
        raise InputError(f"A Ray worker cannot see {folder.path} or {place.folder}. Every node needs both.")
    return PartScorer(place, folder, manifest)
