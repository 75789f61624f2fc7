"""Takes personal data out of a text."""

import logging
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote_plus

import regex

from layerwatch.monitor.config.message import RedactSettings
from layerwatch.monitor.messages import personal_data
from layerwatch.monitor.messages.personal_data import Span

log = logging.getLogger(__name__)

PATTERN_SECONDS = 1.0  # of processor time, for one custom pattern on one text
_LOOK_AHEAD = 10_000  # characters past a cut, to see the whole of what lies across it
_ESCAPE_LEVELS = 2  # JSON, and JSON inside one of its strings
_ESCAPE = re.compile(
    r"""\\(u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2})|\\([\\/"'bfnrt])"""
    r"|%(?i:[0-7][0-9a-f]|[cd][0-9a-f]%[89ab][0-9a-f]|e[0-9a-f](?:%[89ab][0-9a-f]){2})"  # a character's UTF-8
    r"|\+(?<=[\d)]\+)(?=[\d(%])"  # a form's space, inside a number
)
_CONTROLS = dict(zip("bfnrt", "\b\f\n\r\t", strict=True))


class _Found(NamedTuple):
    start: int
    stop: int
    name: str


class Redactor:
    """Replaces personal data by its kind. It is falsy, and changes nothing, if no kind is chosen.

    >>> Redactor(RedactSettings(emails=True))("Write to ann@example.org.")
    'Write to [email].'
    """

    def __init__(self, settings: RedactSettings) -> None:
        built_in = (
            (settings.emails, "email", personal_data.emails),
            (settings.cards, "card", personal_data.cards),
            (settings.phones, "phone", personal_data.phones),
        )
        self._finders: list[tuple[str, Callable[[str], Iterable[Span]]]] = [
            *((name, _UserPattern(name, pattern)) for name, pattern in settings.patterns.items()),
            *((name, find) for wanted, name, find in built_in if wanted),
        ]

    def __bool__(self) -> bool:
        return bool(self._finders)

    def __call__(self, text: str) -> str:
        return self._redact(text, len(text)) if self._finders else text

    def head(self, text: str, length: int) -> str:
        """The first `length` characters of the redacted text, without reading all of a long one."""
        if not self._finders:
            return text[:length]
        end = length + _LOOK_AHEAD
        return self._redact(text[: end + _LOOK_AHEAD], end)[:length]

    def redact_truncated(self, text: str, margin: int) -> str:
        """For a text that is already cut. Its last `margin` characters go, as they may hold half a number."""
        if not self._finders:
            return text
        # The ending completes an address that was cut before the end of its domain.
        return self._redact(text + "x.xx", max(len(text) - margin, 0))

    def _redact(self, text: str, end: int) -> str:
        """Redacts `text[:end]`. All finders read the original, so that none breaks up another's match."""
        pieces, done = [], 0
        for start, stop, name in sorted(self._find(text, _ESCAPE_LEVELS), key=lambda f: (f.start, -f.stop)):
            if done <= start < end:
                pieces.append(f"{text[done:start]}[{name}]")
            if start < end:
                done = max(done, stop)
        return "".join(pieces) + text[done:end]

    def _find(self, text: str, levels: int) -> Iterator[_Found]:
        for name, find in self._finders:
            for start, stop in find(text):
                # The n of \n reads as part of an address. Its backslash must not be left behind.
                splits_escape = start and text[start - 1] == "\\" and text[start] in "bfnrtux"
                yield _Found(start - 1 if splits_escape else start, stop, name)
        if levels and _ESCAPE.search(text):
            plain, original = _unescape(text)
            for start, stop, name in self._find(plain, levels - 1):
                yield _Found(original(start), original(stop), name)


class _UserPattern:
    """A user's pattern may backtrack without end. Unlike `re`, `regex` can be stopped."""

    def __init__(self, name: str, pattern: str) -> None:
        self._name, self._pattern = name, regex.compile(pattern)
        self._has_warned = False

    def __call__(self, text: str) -> list[Span]:
        try:
            # It keeps the GIL, or the time of other threads would count against it.
            matches = self._pattern.finditer(text, timeout=PATTERN_SECONDS, concurrent=False)
            return [match.span() for match in matches if match[0]]
        except TimeoutError:
            if not self._has_warned:
                self._has_warned = True
                log.warning("redact.patterns.%s is too slow on some texts, which are withheld.", self._name)
            return [(0, len(text))]


def _unescape(text: str) -> tuple[str, Callable[[int], int]]:
    """The text without the escapes of JSON, Python and URLs, and a map of its positions to the original's."""
    places: list[int] = []  # of each escape, in the plain text
    saved = [0]  # characters by which the text has shrunk, before each escape and after the last

    def character(match: re.Match[str]) -> str:
        places.append(match.start() - saved[-1])
        saved.append(saved[-1] + len(match[0]) - 1)
        if match[1]:
            return chr(int(match[1][1:], 16))
        return _CONTROLS.get(match[2], match[2]) if match[2] else unquote_plus(match[0])[0]

    return _ESCAPE.sub(character, text), lambda place: place + saved[bisect_left(places, place)]
