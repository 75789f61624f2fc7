"""Checks and writes the files that commands make."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from layerwatch.errors import InputError


def check_writable(path: Path, what: str, folder: Path) -> None:
    """`folder` is the one that has to exist."""
    if path.is_dir() or not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
        raise InputError(f"Cannot write {what} to {path}: name a file in a writable folder.")


@contextmanager
def creating(path: Path) -> Iterator[None]:
    """Reports a failure to make `path` as wrong input."""
    try:
        yield
    except FileExistsError:
        raise InputError(f"{path} exists already. Name another with --out.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def is_plain(path: Path) -> bool:
    """Whether it is a file or nothing yet, and not a pipe, a device or a folder."""
    return path.is_file() or not path.exists()


@contextmanager
def writing(path: Path | None) -> Iterator[TextIO]:
    """In UTF-8. A file is replaced only once the new one is whole."""
    if path is None:
        with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as out:
            yield out
        return
    plain = is_plain(path)
    draft = path.resolve().with_name(f"{path.name}.partial") if plain else path
    with creating(path):
        file = draft.open("w", encoding="utf-8", newline="")
    try:
        with file:
            yield file
        if plain:
            draft.replace(path.resolve())
    finally:
        if plain:
            draft.unlink(missing_ok=True)
