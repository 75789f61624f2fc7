"""The hashes by which the watcher tells repeats and authors apart."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from functools import lru_cache

from layerwatch.text import Text, digest, parts

_AUTHOR_BYTES = 2  # enough to tell a surge's authors apart
_LONG_PAIR = 10_000  # characters
_MAX_NUMBERED = 20_000  # texts
_PROCESS_KEY = secrets.token_bytes(16)  # never written anywhere


class Hashes:
    """With redaction on, nobody can test a guess at what was taken out against these."""

    def __init__(self, monitor: str, redact: Callable[[str], str] | None) -> None:
        """`redact` is None with redaction off."""
        self._monitor, self._redact = monitor, redact or str
        self._key = _PROCESS_KEY if redact else b""
        # By the digests of the redacted text and its original.
        self._numbers: dict[bytes, dict[bytes, int]] = {}
        self._numbered = 0
        self._pair = lru_cache(maxsize=1)(self._pair_forms)  # the texts of a list may share one long pair

    def texts(self, texts: Sequence[Text]) -> list[str]:
        redact, numbered = self._redact, self._numbered_hash
        if redact is str:
            return [digest(text).hex() if isinstance(text, str) else numbered(text) for text in texts]
        return [
            digest(text).hex() if isinstance(text, str) and redact(text) == text else numbered(text)
            for text in texts
        ]

    def _numbered_hash(self, whole: Text) -> str:
        """Texts that are alike once redacted are numbered as they come, and the number is hashed too.

        So a hundred people who send their phone numbers are no repeats, and every scorer still gives
        one message that is sent again and again the same hash, as long as it is the first of its form.
        """
        text, pair = parts(whole)
        original: Text = text
        shown: Text = (redacted := self._redact(text))
        if pair is not None:
            original_pair, shown_pair = self._pair(pair)
            original, shown = (text, original_pair), (redacted, shown_pair)
        form = digest(shown)
        if shown == original or not (number := self._number(form, digest(original))):
            return form.hex()
        return digest(f"{form.hex()} {number}").hex()

    def author(self, name: str) -> str:
        return hashlib.blake2b(
            f"{self._monitor}/{name}".encode(), digest_size=_AUTHOR_BYTES, key=self._key
        ).hexdigest()

    def _number(self, form: bytes, original: bytes) -> int:
        if self._numbered >= _MAX_NUMBERED:
            self._numbers, self._numbered = {}, 0
        numbers = self._numbers.setdefault(form, {})
        self._numbered += original not in numbers
        return numbers.setdefault(original, len(numbers))

    def _pair_forms(self, pair: str) -> tuple[str, str]:
        """As it came, and redacted. A digest stands in for a long one."""
        original, shown = (
            digest(each).hex() if len(each) > _LONG_PAIR else each for each in (pair, self._redact(pair))
        )
        return original, shown
