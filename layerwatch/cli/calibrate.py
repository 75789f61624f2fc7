"""`layerwatch calibrate`"""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

import layerwatch
from layerwatch.cli import options
from layerwatch.cli.terminal import print_summary, progress_bars
from layerwatch.connectors.files import Row, open_texts
from layerwatch.connectors.tables import Columns
from layerwatch.errors import InputError
from layerwatch.times import parse_time_or_age

_TOPIC = "From the input topic instead"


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
    config: Annotated[
        Path | None, Option(help="The monitor's config.", metavar="FILE", rich_help_panel=_TOPIC)
    ] = None,
    since: Annotated[
        str | None,
        Option(
            help="As in 2026-01-31T12:00Z, or how long ago: 30m, 12h, 7d.",
            metavar="TIME",
            rich_help_panel=_TOPIC,
        ),
    ] = None,
    until: Annotated[
        str | None, Option(help="Likewise; by default now.", metavar="TIME", rich_help_panel=_TOPIC)
    ] = None,
) -> None:
    """Set a new threshold and drift baseline from normal traffic, without refitting."""
    from layerwatch.monitor.profile_folder import check_writable

    check_writable(out)
    with ExitStack() as stack:
        rows: Iterable[Row]
        if data is not None and not (config or since or until):
            columns = Columns(text_column, pair_column, label_column, segment=segment_column)
            rows = stack.enter_context(open_texts(data, columns, encoding))
        elif data is None and config is not None and since is not None:
            from layerwatch.monitor.config import load_settings
            from layerwatch.monitor.topic_rows import topic_rows

            if text_column != "text" or pair_column or label_column or segment_column or encoding:
                raise InputError("Columns and --encoding are for --data. A topic is read as `message` says.")
            settings = load_settings(config)
            rows = topic_rows(settings, *_range(since, until or "now"))
            model, members = model or settings.model, members or list(settings.members)
            device = settings.device if device == "auto" else device
        else:
            raise InputError("Give either --data FILE, or --config FILE with --since TIME.")
        old = layerwatch.Profile.load(folder, model=model, members=members or (), device=device)
        progress = stack.enter_context(progress_bars())
        profile = layerwatch.calibrate(old, rows, false_flag_rate=false_flag_rate, progress=progress)
    profile.save(out)
    print_summary(profile, out, old)


def _range(since: str, until: str) -> list[int]:
    now, ends = time.time_ns() // 1_000_000, []
    for option, text in (("--since", since), ("--until", until)):
        try:
            ends.append(parse_time_or_age(text, now))
        except ValueError:
            raise InputError(
                f"{option} {text!r} is neither a time like 2026-01-31T12:00Z nor an age like 12h."
            ) from None
    if ends[0] >= ends[1]:
        raise InputError(f"--since {since} is not before --until {until}.")
    return ends
