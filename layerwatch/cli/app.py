"""The `layerwatch` command."""

import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from layerwatch.cli import (
    calibrate,
    compare,
    demo,
    detectors,
    doctor,
    environment,
    evaluate,
    fit,
    grafana,
    incident,
    init,
    logs,
    replay,
    retire,
    review,
    run,
    score,
    serve,
)
from layerwatch.cli.outputs import guard_terminal
from layerwatch.errors import InputError, ServiceError

log = logging.getLogger("layerwatch")

app = typer.Typer(
    help="Flags the messages that a text classifier was not built for.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    init.init,
    fit.fit,
    calibrate.calibrate,
    score.score,
    evaluate.evaluate,
    compare.compare,
    detectors.detectors,
    doctor.doctor,
    run.run,
    serve.serve,
    replay.replay,
    retire.retire,
):
    app.command(cls=evaluate.ManyOod if command is evaluate.evaluate else None)(command)
app.add_typer(incident.app, name="incident")
app.add_typer(review.app, name="review")
app.add_typer(grafana.app, name="grafana")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"layerwatch {version('layerwatch')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    environment.set_defaults()
    logs.for_a_command()
    guard_terminal()
    try:
        app(prog_name="layerwatch")
    except InputError as error:
        log.error("%s", error)
        sys.exit(2)
    except (ServiceError, OSError) as error:
        log.error("%s", error)
        sys.exit(1)
    except Exception:
        log.exception("Unexpected failure.")
        sys.exit(1)
