"""Groups texts of like length, so that little of a forward pass is spent on padding."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray


def plan_batches(lengths: NDArray[np.int64], budget: int, slack: int) -> Iterator[NDArray[np.int64]]:
    """Row numbers for each forward pass, longest text first.

    A batch holds at most `budget` tokens with its padding (or one longer text), of which at most
    `slack` are padding. Slack is thus the price of starting another pass, in tokens.
    """
    order = np.argsort(-lengths, kind="stable")
    ordered = lengths[order]
    start = 0
    while start < len(order):
        width = ordered[start]
        padding = np.cumsum(width - ordered[start : start + max(1, budget // width)])
        end = start + int(np.searchsorted(padding, slack, side="right"))
        yield order[start:end]
        start = end
