"""`layerwatch calibrate`"""

from typing import Annotated

from typer import Option

import layerwatch
from layerwatch.cli import options
from layerwatch.cli.inputs import choose_traffic
from layerwatch.cli.terminal import announce, print_summary, progress_bars
from layerwatch.connectors.files.tables import Columns


def calibrate(
    folder: options.ProfileFolder,
    data: options.Unseen = None,
    out: options.Out = options.REQUIRED,
    false_flag_rate: Annotated[
        float | None, Option(help="The share of normal messages to flag; by default the profile's.")
    ] = None,
    model: options.MovedModel = None,
    members: options.MovedMembers = None,
    device: options.Device = "auto",
    text_column: options.TextColumn = "text",
    pair_column: options.PairColumn = None,
    encoding: options.Encoding = None,
    label_column: options.LabelColumn = None,
    segment_column: options.SegmentColumn = None,
    config: options.TopicConfig = None,
    since: options.Since = None,
    until: options.Until = None,
) -> None:
    """Set a new threshold and drift baseline from normal traffic, without refitting."""
    from layerwatch.monitor.profile.folder import check_writable

    check_writable(out)
    columns = Columns(text_column, pair_column, label_column, segment=segment_column)
    traffic = choose_traffic("--data FILE", data, columns, encoding, config, since, until)
    with traffic.rows as rows:
        announce()
        old = layerwatch.Profile.load(folder, **traffic.model_options(model, members, device))
        with progress_bars() as progress:
            profile = layerwatch.calibrate(old, rows, false_flag_rate=false_flag_rate, progress=progress)
    profile.save(out)
    print_summary(profile, out, old)
