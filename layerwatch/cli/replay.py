"""`layerwatch replay`"""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import orjson
from typer import Argument, Option

from layerwatch.backfill.inputs import AUTHOR_NAMES, TIME_NAMES, find_inputs, is_scored
from layerwatch.cli import options
from layerwatch.cli.inputs import load_settings, with_indicators, with_served
from layerwatch.cli.outputs import check_writable
from layerwatch.cli.terminal import announce, progress_bars
from layerwatch.connectors.files.reader import Row, open_input
from layerwatch.connectors.files.tables import Columns
from layerwatch.detectors.wilson import wilson_interval
from layerwatch.errors import InputError

if TYPE_CHECKING:
    from layerwatch.monitor.config.settings import Settings
    from layerwatch.monitor.messages.decoding import Message

log = logging.getLogger(__name__)

_T = TypeVar("_T")


def replay(
    folder: options.ProfileFolder,
    paths: Annotated[
        list[Path],
        Argument(help="Past traffic, as for `score`, or the folder that it wrote.", metavar="FILE..."),
    ],
    plot: Annotated[Path | None, Option(help="Also draw it: a .png, .svg or .pdf.", metavar="FILE")] = None,
    config: Annotated[Path | None, options.FileOption(help="Gives the monitor's settings.")] = None,
    window_seconds: Annotated[int | None, Option(help="In place of window.seconds.")] = None,
    window_messages: Annotated[
        int, Option(help="The size of a window, for a file without times.", min=1, max=10**9)
    ] = 200,
    messages_per_false_incident: Annotated[float | None, Option(help="In place of that drift key.")] = None,
    min_ood_share: Annotated[float | None, Option(help="Likewise.")] = None,
    repeat_horizon: Annotated[int | None, Option(help="Likewise.")] = None,
    model: options.MovedModel = None,
    members: options.MovedMembers = None,
    companion: options.MovedCompanion = None,
    device: options.Device = "auto",
    text_column: options.TextColumn = "text",
    pair_column: options.PairColumn = None,
    time_column: options.TimeColumn = None,
    time_format: Annotated[str | None, Option(help="For times such as 01/02/2026: '%d/%m/%Y'.")] = None,
    ignore_times: Annotated[bool, Option("--ignore-times", help="Go by the rows' order alone.")] = False,
    segment_column: options.SegmentColumn = None,
    author_column: Annotated[
        str | None,
        Option(help="That of who wrote it; author if there is one.", rich_help_panel="Reading the file"),
    ] = None,
    label_column: options.LabelColumn = None,
    label_columns: options.LabelColumns = None,
    ignore_labels: Annotated[
        bool, Option("--ignore-labels", help="Measure no accuracy.", rich_help_panel="Reading the file")
    ] = False,
    prediction_column: options.PredictionColumn = None,
    confidence_column: options.ConfidenceColumn = None,
    model_version_column: options.VersionColumn = None,
    ignore_predictions: options.IgnorePredictions = False,
    encoding: options.Encoding = None,
) -> None:
    """Print the windows, incidents and surges of past traffic, as JSON Lines."""
    announce()

    from layerwatch.backfill.past import ScoredFolder
    from layerwatch.backfill.place import ProfilePlace
    from layerwatch.evaluation.timeline import FORMATS, Timeline
    from layerwatch.monitor.replay import Calibrated, PastTraffic, replay_messages, replay_verdicts
    from layerwatch.monitor.scorer.profile_swaps import moved_companion, moved_model
    from layerwatch.monitor.scorer.unused_profiles import UnusedProfiles

    if plot is not None and plot.suffix.lower() not in FORMATS:
        raise InputError(f"--plot {plot} must end in one of {', '.join(FORMATS)}.")
    if plot is not None:
        check_writable(plot, "the plot", plot.parent)
    settings = _settings(
        config,
        window={"seconds": window_seconds},
        drift={
            "messages_per_false_incident": messages_per_false_incident,
            "min_ood_share": min_ood_share,
            "repeat_horizon": repeat_horizon,
        },
    )
    usual = {"author": AUTHOR_NAMES, "time": () if ignore_times else TIME_NAMES}
    time_column = None if ignore_times else time_column
    columns = Columns(text_column, pair_column, time=time_column, segment=segment_column, usual=usual)
    if ignore_labels:
        columns = replace(columns, usual=usual | {"label": ()})
    else:
        columns = with_indicators(replace(columns, label=label_column), label_columns)
    columns = with_served(
        columns, prediction_column, confidence_column, ignore_predictions, model_version_column
    )
    columns = replace(columns, time_format=time_format, author=author_column)
    file = ", ".join(map(str, paths))
    if len(paths) > 1 and (output := next(filter(is_scored, paths), None)):
        raise InputError(f"{output} has verdicts already, so it can be replayed only alone.")
    scored = ScoredFolder(paths[0], folder) if is_scored(paths[0]) else None
    rows = scored.rows(columns, encoding) if scored else _rows(paths, columns, encoding)
    counts: Counter[tuple[str, object]] = Counter()
    right = labelled = 0
    with closing(PastTraffic(rows, settings.window.seconds * 1000, window_messages)) as traffic:
        if not traffic.count:
            raise InputError(f"{file} has no text to replay.")
        if traffic.has_doubtful_times:
            raise InputError(
                f"{file}: the times are small numbers, like durations or a spreadsheet's day numbers. "
                "Save them as dates, name another column with --time-column, or pass --ignore-times."
            )
        if not traffic.in_order:
            log.warning("The rows are not in order of time, so they are sorted by it.")
        (unused := UnusedProfiles(settings)).add(traffic)
        unused.warn(after_texts=1)
        companion = companion or moved_companion(settings, folder)
        place = ProfilePlace(folder, model, members or (), companion, device)
        own = {
            version: ProfilePlace(
                path, moved_model(settings, version), (), moved_companion(settings, path), device
            )
            for version, path in settings.profiles.items()
            if traffic.has_versions
        }
        profile: Calibrated
        if scored:
            _check_one_profile(file, traffic, {version for version in own if own[version].id != place.id})
            profile = place.without_model()
        else:
            profile = loaded = place.load()
            by_version = {version: its.load() for version, its in own.items()}
        timeline = Timeline(profile.calibration.false_flag_rate, bool(traffic.timed))
        with progress_bars(visible=not sys.stdout.isatty()) as progress:
            advance = progress("Replaying", traffic.count)
            if scored:
                records = replay_verdicts(
                    profile, _counted(traffic.judged(scored.manifest.served), advance), settings
                )
            else:
                records = replay_messages(loaded, _counted(traffic, advance), settings, by_version)
            for record in records:
                sys.stdout.buffer.write(orjson.dumps(record) + b"\n")
                counts[record["type"], record.get("state")] += 1
                if record["type"] == "window" and (accuracy := record.get("accuracy")):
                    right, labelled = right + accuracy.get("right", 0), labelled + accuracy.get("labelled", 0)
                if plot is not None:
                    timeline.add(record)
    sys.stdout.flush()
    if plot is not None:
        timeline.save(plot)
    by = "time" if traffic.timed else f"{window_messages:,} messages"
    print(
        f"Replayed {traffic.count:,} texts. Windows, by {by}: {counts['window', None]:,}. "
        f"Incidents: {counts['incident', 'opened']} opened, {counts['incident', 'resolved']} resolved. "
        f"Surges: {counts['surge', 'opened']} opened, {counts['surge', 'ended']} ended. "
        f"Notices to recalibrate: {counts['ageing', None]}.",
        file=sys.stderr,
    )
    if traffic.labelled:
        print(_measured(right, labelled, traffic.labelled), file=sys.stderr)


def _rows(paths: list[Path], columns: Columns, encoding: str | None) -> Iterator[Row]:
    for file in find_inputs(paths):
        with open_input(file, columns, encoding) as rows:
            yield from rows


def _check_one_profile(output: str, messages: Iterable["Message"], others: set[str]) -> None:
    """`others` are the versions to which the config gives another profile."""
    if others and (version := next((m.version for m in messages if m.version in others), None)):
        raise InputError(
            f"One profile scored all of {output}, but the config gives the version {version!r} another. "
            "Replay the original files, or take that version out of `profiles`."
        )


def _measured(right: int, labelled: int, given: int) -> str:
    line = "No accuracy was measured."
    if labelled:
        low, high = wilson_interval(right, labelled)
        line = f"Measured accuracy: {right / labelled:.1%} of {labelled:,} ({low:.1%} to {high:.1%})."
    if given > labelled:
        line += f" Left out, for an unknown label or no prediction: {given - labelled:,}."
    return line


def _settings(config: Path | None, **sections: dict[str, Any]) -> "Settings":
    """The config, or the defaults, with the values in `sections` that are not None."""
    from pydantic import ValidationError

    from layerwatch.monitor.config.settings import Settings

    plain = {"profile": "unused", "kafka": {"topics": {"input": "replay"}}}
    settings = load_settings(config) if config else Settings.model_validate(plain)
    for name, values in sections.items():
        section = getattr(settings, name)
        given = {key: value for key, value in values.items() if value is not None}
        try:
            settings = settings.model_copy(update={name: section.model_validate(dict(section) | given)})
        except ValidationError as error:
            problem = error.errors()[0]
            option = "window-seconds" if name == "window" else str(problem["loc"][0]).replace("_", "-")
            raise InputError(f"--{option}: {problem['msg']}.") from None
    return settings


def _counted(items: Iterable[_T], advance: Callable[[int], None]) -> Iterator[_T]:
    for item in items:
        advance(1)
        yield item
