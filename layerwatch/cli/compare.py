"""`layerwatch compare`"""

import json
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import layerwatch
from layerwatch.cli import options
from layerwatch.cli.terminal import announce, progress_bars
from layerwatch.connectors.files.reader import Row, open_texts
from layerwatch.connectors.files.tables import Columns
from layerwatch.errors import InputError
from layerwatch.evaluation.rollout_text import lines

log = logging.getLogger(__name__)


def compare(
    old: Annotated[Path, Option(help="The profile in use.", metavar="DIR")],
    new: Annotated[Path, Option(help="The profile that would replace it.", metavar="DIR")],
    file: Annotated[Path | None, Argument(help="Recent traffic, in any format that `score` reads.")] = None,
    feedback: Annotated[
        list[Path] | None,
        Option(help="A review store or export, to test both profiles on; repeat it.", metavar="FILE"),
    ] = None,
    examples: Annotated[
        int, Option(help="How many to show of each profile's own flags.", min=0, max=1000)
    ] = 5,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
    model: options.MovedModel = None,
    members: options.MovedMembers = None,
    device: options.Device = "auto",
    text_column: options.TextColumn = "text",
    pair_column: options.PairColumn = None,
    encoding: options.Encoding = None,
    config: options.TopicConfig = None,
    since: options.Since = None,
    until: options.Until = None,
) -> None:
    """Show what a new profile would flag differently from the old one, on the same traffic."""
    with ExitStack() as stack:
        rows: Iterable[Row]
        redact: Callable[[str], str] = str
        total = 0
        if file is not None and not (config or since or until):
            rows = stack.enter_context(open_texts(file, Columns(text_column, pair_column), encoding))
            total = sum(1 for _ in rows)  # so a bad row is refused before any time is spent
        elif file is None and config is not None and since is not None:
            from layerwatch.monitor.config.loading import load_settings
            from layerwatch.monitor.messages.redaction import Redactor
            from layerwatch.monitor.messages.topic_rows import topic_rows

            if text_column != "text" or pair_column or encoding:
                raise InputError("Columns and --encoding are for a file. A topic is read as `message` says.")
            settings = load_settings(config)
            rows, redact = topic_rows(settings, *options.time_range(since, until)), Redactor(settings.redact)
            model, members = model or settings.model, members or list(settings.members)
            device = settings.device if device == "auto" else device
        else:
            raise InputError("Give either a FILE of traffic, or --config FILE with --since TIME.")
        decisions = options.read_feedback(feedback)
        announce()

        from layerwatch.evaluation.rollout import Rollout

        rollout = Rollout(*_load(old, new, model, members or [], device))
        advance = stack.enter_context(progress_bars())("Comparing", total)
        record = rollout.compare(rows, decisions, examples=examples, redact=redact, advance=advance)
    print(json.dumps(record, indent=1) if as_json else "\n".join(lines(record)))
    for note in record["notes"]:
        log.warning("%s", note)


def _load(
    old: Path, new: Path, model: str | None, members: list[str], device: str
) -> list["layerwatch.Profile"]:
    """`model` and `members` are the old profile's, and the new one's too if it names the same ones."""
    from layerwatch.monitor.profile.folder import read_manifest

    before, after = read_manifest(old), read_manifest(new)
    weights = [
        [each["fingerprint"]["weights"] for each in (manifest["model"], *manifest.get("members", []))]
        for manifest in (before, after)
    ]
    return [
        layerwatch.Profile.load(
            folder,
            model=model if its[0] == weights[0][0] else None,
            members=members if its[1:] == weights[0][1:] else (),
            device=device,
        )
        for folder, its in zip((old, new), weights, strict=True)
    ]
