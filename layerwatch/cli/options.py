"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

_FILE = "Reading the file"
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
    str | None, Option(help="If it is none of UTF-8, UTF-16 and Windows-1252.", rich_help_panel=_FILE)
]
