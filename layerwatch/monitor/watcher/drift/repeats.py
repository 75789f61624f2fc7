"""Keeps a retry storm from counting as drift."""

from dataclasses import dataclass, field

_STORM_GAP = 20  # a text that recurs within 1 / this of the horizon is still in its storm


@dataclass
class Repeats:
    """The texts that have been seen lately."""

    texts: dict[str, tuple[int, int]] = field(default_factory=dict)  # by hash: position counted, and seen

    def counts(self, text: str, position: int, horizon: int) -> bool:
        """A text counts once in `horizon` messages, and not again while its storm lasts.

        Without the second rule, a long storm would leave the tests little else to see.
        """
        if len(self.texts) > horizon * 1.25:  # whatever is dropped here would count again anyway
            self.texts = {key: last for key, last in self.texts.items() if position - last[1] < horizon}
        last = self.texts.get(text)
        if last and (position - last[0] < horizon or (position - last[1]) * _STORM_GAP < horizon):
            self.texts[text] = last[0], position
            return False
        self.texts[text] = position, position
        return True
