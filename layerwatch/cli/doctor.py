"""`layerwatch doctor`"""

import logging
from contextlib import nullcontext
from typing import Annotated, Literal

from rich.console import Console
from rich.text import Text
from typer import Option

from layerwatch.cli import options
from layerwatch.errors import InputError, ServiceError
from layerwatch.text import printable

_CLIENTS = ("librdkafka", "kafka")


def doctor(
    config: options.Config,
    create_topics: Annotated[
        bool, Option("--create-topics", help="Create the output topics that are missing.")
    ] = False,
    role: Annotated[
        Literal["all", "scorer", "watcher", "serve"], Option(help="Check what this role needs.")
    ] = "all",
) -> None:
    """Check the config, Kafka and the profile, and try a few live messages. Commits nothing."""
    from layerwatch.monitor.doctor.checks import run_checks
    from layerwatch.monitor.doctor.finding import Severity

    for handler in logging.root.handlers:  # the clients would log what a check's line says, many times over
        handler.addFilter(lambda record: record.name.partition(".")[0] not in _CLIENTS)
    marks = {Severity.OK: ("ok", "green"), Severity.WARNING: ("warning", "yellow")}
    console, failed = Console(soft_wrap=True), dict[str, Severity]()
    with console.status("Checking", spinner="line") if console.is_terminal else nullcontext():
        for name, (severity, message) in run_checks(config, role, create_topics):
            mark, colour = marks.get(severity, ("failed", "bold red"))
            console.print(Text.assemble((f"{mark:<8}", colour), f"{name:<14} {printable(message)}"))
            if severity not in marks:
                failed[name] = max(severity, failed.get(name, severity))
    if failed:
        error = InputError if Severity.MISCONFIGURED in failed.values() else ServiceError
        raise error(f"These checks failed: {', '.join(failed)}.")
