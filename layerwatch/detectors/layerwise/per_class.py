"""The rows that stand for each class."""

import torch
from torch import Tensor

MIN_TRACES = 8


def class_rows(classes: Tensor, n_classes: int, seed: int) -> tuple[list[Tensor], Tensor]:
    """The row numbers of each class, and of all together, in random order."""
    order = torch.randperm(len(classes), generator=torch.Generator().manual_seed(seed)).to(classes.device)
    shuffled = classes[order]
    return [order[shuffled == c] for c in range(n_classes)], order


def class_traces(traces: Tensor, classes: Tensor, n_classes: int, limit: int, seed: int) -> list[Tensor]:
    """At most `limit` traces (m, L) for each class.

    A class with too few to describe it borrows the traces of all classes.
    """
    groups, everyone = class_rows(classes, n_classes, seed)
    return [traces[(rows if len(rows) >= MIN_TRACES else everyone)[:limit]] for rows in groups]
