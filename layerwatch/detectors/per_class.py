"""The reference of each class's aggregator."""

import torch
from torch import Tensor

MIN_TRACES = 8


def class_traces(traces: Tensor, classes: Tensor, n_classes: int, limit: int, seed: int) -> list[Tensor]:
    """At most `limit` traces (m, L) for each class.

    A class with too few to describe it borrows the traces of all classes.
    """
    order = torch.randperm(len(traces), generator=torch.Generator().manual_seed(seed)).to(traces.device)
    traces, classes = traces[order], classes[order]
    groups = (traces[classes == c] for c in range(n_classes))
    return [(group if len(group) >= MIN_TRACES else traces)[:limit] for group in groups]
