"""The product of a few messages with a large matrix, which is most of a detector's time."""

import platform

import torch
from torch import Tensor

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
HAS_ONEDNN = _IS_X86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def dot_products(rows: Tensor, others: Tensor) -> Tensor:
    """(n, d), (m, d) -> (n, m). On AMD's CPUs oneDNN takes half the time of torch's default, MKL."""
    if HAS_ONEDNN and rows.is_cpu and rows.dtype == torch.float32 and rows.numel() and others.numel():
        products: Tensor = torch.ops.mkldnn._linear_pointwise(rows, others, None, "none", [], "")
        return products
    return rows @ others.T
