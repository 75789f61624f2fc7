"""The Markdown fence that stays around a table copied from a chat or a README."""

import re
from collections.abc import Iterable, Iterator

_FENCE = re.compile(r"\s*```+ *[\w+-]{0,20}\s*")


def is_fence(line: str) -> bool:
    return "```" in line and _FENCE.fullmatch(line) is not None


def unfenced(lines: Iterable[str]) -> Iterator[str]:
    """Without a fence that is the first or the last line. The other lines keep their numbers."""
    lines = iter(lines)
    for line in lines:
        yield "\n" if is_fence(line) else line
        if line.strip():
            break
    held: list[str] = []  # a fence, and the empty lines after it
    for line in lines:
        if held and line.strip():
            yield from held
            held.clear()
        if held or (is_fence(line) and not line.strip().strip("`")):
            held.append(line)
        else:
            yield line
