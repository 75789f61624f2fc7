"""Times several ways to do the same work, in turns, since a machine's speed wanders."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch

_Way = Callable[[list[str]], object]


def in_turns(ways: Sequence[_Way], messages: list[str], rounds: int) -> np.ndarray:
    """Messages a second, (ways, rounds)."""
    return np.transpose([[_rate(way, messages) for way in ways] for _ in range(rounds)])


def compared(rates: np.ndarray, others: np.ndarray) -> tuple[str, str, str]:
    """The median rate, the median ratio within a round, and that ratio's range."""
    ratios = rates / others
    return f"{np.median(rates):.1f}", f"{np.median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"


def _rate(way: _Way, messages: list[str]) -> float:
    """On one thread by CPU time, which other programs disturb less."""
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    started = clock()
    way(messages)
    return len(messages) / (clock() - started)
