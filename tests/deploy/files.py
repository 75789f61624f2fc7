"""Reads what `deploy/` holds, without Docker or kubectl."""

import json
import re
import shlex
from pathlib import Path

import yaml
from typer.main import get_command

from layerwatch.cli.app import app
from layerwatch.monitor.config.loading import load_settings
from tests.support.paths import ROOT

DEPLOY = ROOT / "deploy"


def read_yaml(path):
    return yaml.safe_load(path.read_bytes())


def instructions(name, *, last_stage=True):
    """The arguments of each Dockerfile instruction of that name."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{name} (.*)", text.rpartition("\nFROM ")[2] if last_stage else text, re.MULTILINE)


def image_environment():
    return dict(pair.split("=", 1) for line in instructions("ENV") for pair in shlex.split(line))


def image_command(name):
    return json.loads(instructions(name)[-1])


def parse(arguments, command=None):
    """The options of a command line, by the real parser, which raises on what it does not know."""
    command = command or get_command(app)
    name, *rest = arguments
    return command.commands[name].make_context(name, rest).params


def settings_with(path, environment, monkeypatch):
    with monkeypatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        return load_settings(path)


def is_under(path, folders):
    return any(Path(path).is_relative_to(folder) for folder in folders)
