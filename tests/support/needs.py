"""What a test needs beyond Python. Without it the test is skipped by name, and in CI it fails."""

import os
import shutil
from pathlib import Path

import pytest


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    if shutil.which(name) is None:
        lacking(f"{name} on the PATH")


def data(name):
    """A file or folder of the data that is no part of this project, so CI may lack it too."""
    folder = os.environ.get("LAYERWATCH_DATA")
    if not folder or not (path := Path(folder, name)).exists():
        pytest.skip(f"needs $LAYERWATCH_DATA/{name}")
    return path
