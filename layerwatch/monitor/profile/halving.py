"""Finds the texts on which the model raises, so that the rest of their batch is scored."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from layerwatch.errors import ServiceError
from layerwatch.text import clean

_ERROR_CHARS = 300
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Halving:
    """Halves a batch that fails until it has the cause.

    `probe` runs the model on a text that it can take. `head` shortens an error, which may quote a text.
    """

    def __init__(
        self, probe: Callable[[], object], head: Callable[[str, int], str] = lambda said, chars: said[:chars]
    ) -> None:
        self._probe, self._head = probe, head

    def run(
        self, model: Callable[[Sequence[_Item]], _Result], items: Sequence[_Item]
    ) -> Iterator[tuple[Sequence[_Item], _Result | str]]:
        """Gives the items in order: groups with their result, and single ones with why they have none.

        Raises ServiceError if the probe fails too.
        """
        outcome = self._attempt(lambda: model(items))
        if isinstance(outcome, str):
            if half := len(items) // 2:
                yield from self.run(model, items[:half])
                yield from self.run(model, items[half:])
                return
            if isinstance(probed := self._attempt(self._probe), str):
                raise ServiceError(f"The model fails even on a reference text ({probed}).")
            outcome = self._attempt(lambda: model(items))  # a lack of memory, say, may have passed
        yield items, f"the model raised {outcome}" if isinstance(outcome, str) else outcome

    def _attempt(self, step: Callable[[], _Result]) -> _Result | str:
        try:
            return step()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in the Rust tokenizer is no Exception
            said = self._head(clean(str(error)).strip().partition("\n")[0], _ERROR_CHARS)
            return f"{type(error).__name__}: {said}".rstrip(": .")
