"""Reads texts from the files that people have, and writes CSV that is safe to open."""

from layerwatch.connectors.files.reader import Row

__all__ = ["Row"]
