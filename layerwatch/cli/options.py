"""Options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from layerwatch.errors import InputError
from layerwatch.times import now, parse_time_or_age

if TYPE_CHECKING:
    from layerwatch.monitor.fitting.feedback import Feedback

_FILE = "Reading the file"
_TOPIC = "From the input topic instead"
REQUIRED: Any = ...  # for an option that follows one with a default

Config = Annotated[Path, Option(help="The config file.", metavar="FILE")]
ProfileFolder = Annotated[Path, Option("--profile", help="The profile's folder.", metavar="DIR")]
Out = Annotated[Path, Option(help="The folder to write the profile to.", metavar="DIR")]
Device = Annotated[str, Option(help="auto (CUDA where there is one), cpu, cuda or cuda:N.")]
MovedModel = Annotated[
    str | None,
    Option("--model", help="Where the profile's model is, if it has moved.", metavar="NAME_OR_DIR"),
]
MovedMembers = Annotated[
    list[str] | None,
    Option("--member", help="The same for each other model of an ensemble.", metavar="NAME_OR_DIR"),
]
TextColumn = Annotated[str, Option(help="The column or JSON key of the text.", rich_help_panel=_FILE)]
PairColumn = Annotated[
    str | None, Option(help="That of a pair's second text; text_pair if there is one.", rich_help_panel=_FILE)
]
LabelColumn = Annotated[
    str | None, Option(help="That of the label; label if there is one.", rich_help_panel=_FILE)
]
SegmentColumn = Annotated[
    str | None, Option(help="That of a message's tenant, language or the like.", rich_help_panel=_FILE)
]
TimeColumn = Annotated[
    str | None, Option(help="That of the time; timestamp or time if there is one.", rich_help_panel=_FILE)
]
Encoding = Annotated[
    str | None, Option(help="Such as utf-8 or cp1252; by default it is detected.", rich_help_panel=_FILE)
]
TopicConfig = Annotated[
    Path | None, Option(help="The monitor's config.", metavar="FILE", rich_help_panel=_TOPIC)
]
Since = Annotated[
    str | None,
    Option(
        help="As in 2026-01-31T12:00Z, or how long ago: 30m, 12h, 7d.", metavar="TIME", rich_help_panel=_TOPIC
    ),
]
Until = Annotated[
    str | None, Option(help="Likewise; by default now.", metavar="TIME", rich_help_panel=_TOPIC)
]


def time_range(since: str, until: str | None) -> list[int]:
    """Its start and end, in ms."""
    until = until or "now"
    moment, ends = now(), []
    for option, text in (("--since", since), ("--until", until)):
        try:
            ends.append(parse_time_or_age(text, moment))
        except ValueError:
            raise InputError(
                f"{option} {text!r} is neither a time like 2026-01-31T12:00Z nor an age like 12h."
            ) from None
    if ends[0] >= ends[1]:
        raise InputError(f"--since {since} is not before --until {until}.")
    return ends


def read_feedback(paths: list[Path] | None) -> "Feedback | None":
    if not paths:
        return None
    from layerwatch.review import feedback

    return feedback.read_feedback(paths)
