"""Refuses a compressed file that unpacks to far more than any real table does."""

from pathlib import Path

from layerwatch.errors import InputError

MAX_RATIO = 200  # text packs about 3 to 1, and a sheet's XML about 10 to 1
FREE_BYTES = 64 * 2**20  # up to here, any ratio is harmless
CHUNK_BYTES = 2**20


def check_expansion(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > max(FREE_BYTES, MAX_RATIO * packed):
        raise InputError(
            f"{path} unpacks to over {MAX_RATIO} times its size, as a zip bomb does. "
            "If you trust it, save its table as an uncompressed CSV file."
        )
