"""Sets of texts' digests, in the form that a profile keeps them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Reviewed:
    """Digests of the texts that reviewers decided on. They were chosen by score, so none may calibrate."""

    normal: frozenset[bytes] = frozenset()
    ood: frozenset[bytes] = frozenset()  # by any reviewer


def digest_table(digests: Iterable[bytes]) -> NDArray[np.uint8]:
    """(texts, 8), as a profile stores them."""
    return np.frombuffer(b"".join(sorted(digests)), dtype=np.uint8).reshape(-1, 8).copy()


def digest_set(table: NDArray[np.uint8]) -> set[bytes]:
    return {row.tobytes() for row in table}
