"""Spares the encoder the texts that it has lately seen."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Sequence

from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.text import Text


class VerdictCache:
    """The verdicts of the `size` texts most recently met, under one profile. A size of 0 turns it off."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._verdicts: OrderedDict[bytes, Verdict] = OrderedDict()

    def verdicts(
        self, texts: Sequence[Text], judge: Callable[[list[Text]], list[Verdict]]
    ) -> tuple[list[Verdict], int]:
        """A verdict for each text, and how many were known. Only new texts go to `judge`, each once."""
        if not self._size:
            return judge(list(texts)), 0
        known, keys = self._verdicts, list(map(_key, texts))
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in known}
        known.update(zip(new, judge(list(new.values())), strict=True))
        verdicts = [known[key] for key in keys]
        for key in keys:
            known.move_to_end(key)
        while len(known) > self._size:
            known.popitem(last=False)
        return verdicts, len(keys) - len(new)


def _key(text: Text) -> bytes:
    """Of the exact text, since a model may tell case or spacing apart."""
    framed = f":{text}" if isinstance(text, str) else f"{len(text[0])}:{text[0]}{text[1]}"
    return hashlib.blake2b(framed.encode("utf-8", "surrogatepass"), digest_size=16).digest()
