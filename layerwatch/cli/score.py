"""`layerwatch score`"""

import logging
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from layerwatch.backfill.inputs import Reading, find_inputs, kept_names, open_rows
from layerwatch.cli import options
from layerwatch.cli.inputs import with_served
from layerwatch.cli.terminal import announce, progress_bars
from layerwatch.connectors.files.tables import Columns
from layerwatch.errors import InputError, missing_extra
from layerwatch.monitor.profile.inputs import are_served

if TYPE_CHECKING:
    from layerwatch.backfill.place import ProfilePlace

log = logging.getLogger(__name__)

_Backfill = partial(Option, rich_help_panel="Writing Parquet")


def score(
    folder: options.ProfileFolder,
    paths: Annotated[
        list[Path],
        Argument(help="CSV, Excel (FILE#SHEET), JSON, Parquet, lines or folders.", metavar="FILE..."),
    ],
    keep_columns: Annotated[
        list[str] | None, Option(help="Columns to pass on. NEW=OLD renames one.", metavar="A,B,...")
    ] = None,
    out: Annotated[
        Path | None, _Backfill(help="A folder for Parquet parts. Run again to resume.", metavar="DIR")
    ] = None,
    part_rows: Annotated[int, _Backfill(help="About how many rows a part has.", min=1, max=2**20)] = 16_384,
    engine: Annotated[Literal["local", "ray"], _Backfill(help="This process, or Ray's workers.")] = "local",
    ray_address: Annotated[
        str | None, _Backfill(help="HOST:PORT or auto; by default $RAY_ADDRESS, or else a Ray of its own.")
    ] = None,
    workers: Annotated[
        int | None, _Backfill(help="Ray's; by default one a GPU, or one for 4 cores.", min=1)
    ] = None,
    model: options.MovedModel = None,
    members: options.MovedMembers = None,
    companion: options.MovedCompanion = None,
    device: options.Device = "auto",
    text_column: options.TextColumn = "text",
    pair_column: options.PairColumn = None,
    encoding: options.Encoding = None,
    prediction_column: options.PredictionColumn = None,
    confidence_column: options.ConfidenceColumn = None,
    ignore_predictions: options.IgnorePredictions = False,
    model_version_column: options.VersionColumn = None,
) -> None:
    """Give each row a verdict, in the files' order: as JSON Lines, or as Parquet with --out."""
    from layerwatch.backfill.folder import Folder
    from layerwatch.backfill.parts import COLUMNS
    from layerwatch.backfill.place import ProfilePlace
    from layerwatch.backfill.planning import plan

    _check_engine(engine, out, device, has_ray_options=bool(ray_address or workers))
    columns = Columns(text_column, pair_column)
    columns = with_served(
        columns, prediction_column, confidence_column, ignore_predictions, model_version_column
    )
    kept = kept_names(keep_columns or [], taken=[*COLUMNS] if out else [*COLUMNS, "schema"])
    reading, place = (
        Reading(columns, encoding, kept),
        ProfilePlace(folder, model, members or (), companion, device),
    )
    if out is None:
        _print(paths, reading, place)
        return
    files, output, profile = find_inputs(paths, out), Folder(out), place.id
    with output.locked(), progress_bars() as progress:
        manifest = plan(output, files, reading, profile, part_rows, progress)
        announce()

        from layerwatch.backfill import engines, job

        address = ray_address or os.environ.get("RAY_ADDRESS")
        chosen = partial(engines.on_ray, address, workers) if engine == "ray" else engines.local
        job.run(place, output, manifest, chosen, progress)


def _check_engine(engine: str, out: Path | None, device: str, has_ray_options: bool) -> None:
    if engine != "ray":
        if has_ray_options:
            raise InputError("--ray-address and --workers need --engine ray.")
    elif out is None:
        raise InputError("--engine ray needs --out DIR.")
    elif device not in ("auto", "cpu", "cuda"):
        raise InputError("Ray deals out the GPUs, so --device must be auto, cpu or cuda.")
    elif find_spec("ray") is None:
        raise missing_extra("--engine ray", "ray")


def _print(paths: Sequence[Path], reading: Reading, place: "ProfilePlace") -> None:
    with open_rows(paths, reading) as rows:
        total, served = 0, False
        for item in rows():  # so a bad row is refused before any time is spent
            total, served = total + 1, served or are_served([item.row])
        announce()

        from layerwatch.backfill.lines import verdict_lines
        from layerwatch.backfill.tally import Tally

        profile, tally = place.load(), Tally()
        with progress_bars(visible=not sys.stdout.isatty()) as progress:  # bars would overwrite verdicts
            advance = progress("Scoring", total)
            for line in verdict_lines(profile, rows(), served, list(reading.kept), tally):
                sys.stdout.buffer.write(line)
                advance(1)
    sys.stdout.flush()
    if not total:
        log.warning("%s has no rows.", ", ".join(map(str, paths)))
    tally.report(profile.calibration.false_flag_rate)
