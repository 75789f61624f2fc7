"""`layerwatch calibrate`"""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

import layerwatch
from layerwatch.cli import options
from layerwatch.cli.terminal import announce, print_summary, progress_bars
from layerwatch.connectors.files.reader import Row, open_texts
from layerwatch.connectors.files.tables import Columns
from layerwatch.errors import InputError


def calibrate(
    folder: options.ProfileFolder,
    data: Annotated[
        Path | None, Option(help="Normal traffic that the classifier was not trained on.", metavar="FILE")
    ] = None,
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
    with ExitStack() as stack:
        rows: Iterable[Row]
        if data is not None and not (config or since or until):
            columns = Columns(text_column, pair_column, label_column, segment=segment_column)
            rows = stack.enter_context(open_texts(data, columns, encoding))
        elif data is None and config is not None and since is not None:
            from layerwatch.monitor.config.loading import load_settings
            from layerwatch.monitor.messages.topic_rows import topic_rows

            if text_column != "text" or pair_column or label_column or segment_column or encoding:
                raise InputError("Columns and --encoding are for --data. A topic is read as `message` says.")
            settings = load_settings(config)
            rows = topic_rows(settings, *options.time_range(since, until))
            model, members = model or settings.model, members or list(settings.members)
            device = settings.device if device == "auto" else device
        else:
            raise InputError("Give either --data FILE, or --config FILE with --since TIME.")
        announce()
        old = layerwatch.Profile.load(folder, model=model, members=members or (), device=device)
        progress = stack.enter_context(progress_bars())
        profile = layerwatch.calibrate(old, rows, false_flag_rate=false_flag_rate, progress=progress)
    profile.save(out)
    print_summary(profile, out, old)
