"""The product of a few messages with a large matrix, which is most of a detector's time."""

import platform
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
HAS_ONEDNN = _IS_X86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_USUAL_ROWS = 256  # a hint for the layout; any number works

# By a matrix's memory, and then its place there, since callers take a new view of it for each call.
_LAID_OUT: WeakKeyDictionary[torch.UntypedStorage, dict[tuple[object, ...], Tensor]] = WeakKeyDictionary()


def dot_products(rows: Tensor, learned: Tensor) -> Tensor:
    """(n, d), (m, d) -> (n, m). `learned` must not change afterwards, since a copy of it is kept.

    On AMD's CPUs oneDNN takes half the time of torch's default, MKL. For a few rows, laying out `learned`
    at each call would take a third of that.
    """
    if not (HAS_ONEDNN and rows.is_cpu and rows.dtype == torch.float32 and rows.numel() and learned.numel()):
        return rows @ learned.T
    copies = _LAID_OUT.setdefault(learned.untyped_storage(), {})
    if (place := (learned.storage_offset(), learned.shape, learned.stride())) not in copies:
        copies[place] = lay_out(learned)
    return linear(rows, copies[place])


def lay_out(weight: Tensor) -> Tensor:
    """A copy in the order in which oneDNN reads it, for `linear`."""
    laid_out: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), _USUAL_ROWS)
    return laid_out


def linear(rows: Tensor, laid_out: Tensor, bias: Tensor | None = None) -> Tensor:
    products: Tensor = torch.ops.mkldnn._linear_pointwise(rows, laid_out, bias, "none", [], "")
    return products
