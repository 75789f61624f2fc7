"""Turns what a reviewer types into a condition on items. None of it is read as query syntax."""

import re
import unicodedata

MAX_CHARS = 5_000  # of a text; the rest is not searched
_TRIGRAM = 3


def folded(text: str) -> str:
    """Equal whatever the case, spacing and accents' encoding."""
    return " ".join(unicodedata.normalize("NFKC", text[:MAX_CHARS]).casefold().replace("\0", " ").split())


def phrase(term: str) -> str:
    """A full-text query for exactly this folded text."""
    return '"' + term.replace('"', '""') + '"'


def matching(search: str) -> tuple[str, list[str]] | None:
    """SQL and its values, for items that hold every word and every "quoted phrase"; None for no words."""
    terms = {quoted.strip() or word for quoted, word in re.findall(r'"([^"]+)"|(\S+)', folded(search))} - {""}
    if not terms:
        return None
    indexed = [phrase(term) for term in terms if len(term) >= _TRIGRAM]
    short = [term for term in terms if len(term) < _TRIGRAM]
    conditions, values = ["instr(folded, ?)" for _ in short], short
    if indexed:
        conditions, values = ["texts MATCH ?", *conditions], [" ".join(indexed), *values]
    return f"key IN (SELECT rowid FROM texts WHERE {' AND '.join(conditions)})", values
