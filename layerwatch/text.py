"""What a text is, and when two of them count as the same."""

import hashlib
import math
from typing import TypeAlias
from uuid import UUID

Text: TypeAlias = str | tuple[str, str]
"""One classifier input: a string, or a pair for models that take two."""


def clean(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but UTF-8 and tokenizers cannot."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def parts(text: Text) -> tuple[str, str | None]:
    """The text and its pair, if it has one."""
    return (text, None) if isinstance(text, str) else text


def joined(text: Text) -> str:
    """A text as one string, for people to read."""
    return text if isinstance(text, str) else " ||| ".join(text)


def unjoined(text: str) -> Text:
    first, _, pair = text.partition(" ||| ")
    return (first, pair) if pair else text


def digest(text: Text) -> bytes:
    """Eight bytes that are equal for texts that differ only in case and spacing.

    Profiles store these, so the rule is part of their format.
    """
    folded = " ".join(joined(text).casefold().split())
    return hashlib.blake2b(folded.encode("utf-8", "surrogatepass"), digest_size=8).digest()


def segment_name(value: object) -> str | None:
    """None for a list, an object or null."""
    return clean(str(value)[:64]) if isinstance(value, str | int | float) else None


def author_name(value: object) -> str | None:
    """None for a list, an object, null or a blank, so that unknown authors do not count as one."""
    if isinstance(value, bytes):  # as Avro may give an id
        return value.hex() or None
    if isinstance(value, float) and math.isnan(value):  # a table's blank
        return None
    return (clean(str(value)).strip() or None) if isinstance(value, str | int | float | UUID) else None


def printable(text: str) -> str:
    """One line that is safe for a terminal or a log: control characters become spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
