"""Runs int8 passes side by side, each on one thread.

That is faster than one pass on many threads, and a text then meets the same arithmetic in any pass.
"""

import ctypes
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

_Work = TypeVar("_Work")
_Result = TypeVar("_Result")
_TORCH = ctypes.CDLL(torch._C.__file__)  # and the libraries that it links
_SOFT_PAUSE = 1  # OpenMP ends the calling thread's helpers, and starts others when it needs them


def map_in_threads(run: Callable[[_Work], _Result], passes: Iterable[_Work]) -> list[_Result]:
    # After torch's last step, its idle threads would spin for milliseconds on the cores that the passes need.
    # Ending them costs less than that, but more than the short spin that the commands ask for.
    if "GOMP_SPINCOUNT" not in os.environ:
        _call_if_linked("omp_pause_resource_all", _SOFT_PAUSE)
    return list(_workers(torch.get_num_threads(), os.getpid()).map(run, passes))


@cache
def _workers(count: int, process: int) -> ThreadPoolExecutor:
    """By process, since a fork has none of its parent's threads."""
    return ThreadPoolExecutor(count, "int8", _keep_torch_on_this_thread)


def _keep_torch_on_this_thread() -> None:
    """`torch.set_num_threads` would also hold for threads that start later, which may be a server's."""
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo this
    _call_if_linked("omp_set_num_threads", 1)
    _call_if_linked("MKL_Set_Num_Threads_Local", 1)


def _call_if_linked(function: str, argument: int) -> None:
    if hasattr(_TORCH, function):  # a build for ARM has no MKL
        getattr(_TORCH, function)(argument)
