"""`layerwatch calibrate`"""

from pathlib import Path
from typing import Annotated

from typer import Option

import layerwatch
from layerwatch.cli import options
from layerwatch.cli.terminal import print_summary, progress_bars
from layerwatch.connectors.files import open_texts
from layerwatch.connectors.tables import Columns


def calibrate(
    folder: options.ProfileFolder,
    data: Annotated[
        Path, Option(help="Normal traffic that the classifier was not trained on.", metavar="FILE")
    ],
    out: options.Out,
    false_flag_rate: Annotated[
        float | None, Option(help="The share of normal messages to flag; by default the profile's.")
    ] = None,
    model: options.MovedModel = None,
    members: options.MovedMembers = None,
    device: options.Device = "auto",
    text_column: options.TextColumn = "text",
    pair_column: options.PairColumn = None,
    encoding: options.Encoding = None,
) -> None:
    """Set a new threshold from normal traffic, without refitting."""
    from layerwatch.monitor.profile_folder import check_writable

    check_writable(out)
    with open_texts(data, Columns(text_column, pair_column), encoding) as rows, progress_bars() as progress:
        old = layerwatch.Profile.load(folder, model=model, members=members or (), device=device)
        profile = layerwatch.calibrate(old, rows, false_flag_rate=false_flag_rate, progress=progress)
    profile.save(out)
    print_summary(profile, out)
