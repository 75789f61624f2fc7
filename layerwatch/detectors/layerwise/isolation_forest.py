"""Isolation Forest (Liu et al., 2008) as an aggregator (Darrin et al., 2024)."""

import math
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerwatch.detectors.base import Aggregator
from layerwatch.detectors.layerwise.per_class import class_traces

_TREE_ROWS = 256
_MAX_DEPTH = int(math.log2(_TREE_ROWS))


def _mean_path(rows: NDArray[Any]) -> NDArray[np.float64]:
    """c(n): the mean path length of a failed search in a binary tree of n rows."""
    n = np.maximum(rows, 2).astype(np.float64)
    path = np.where(rows > 2, 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n, rows - 1.0)
    return np.asarray(path)


class IsolationForest(Aggregator):
    """2^(-mean path length / c(n)) in one forest a class, and then the lowest over classes.

    scikit-learn grows the trees. They are kept as one table of nodes, which saves without pickle
    and lets all trees be walked at once. A leaf is its own child.
    """

    roots: Tensor  # (C, trees)
    branches: Tensor  # (nodes, 2)
    layer: Tensor  # (nodes,) the layer that a node tests
    threshold: Tensor  # (nodes,)
    path: Tensor  # (nodes,) path length / c(n) for a trace that ends here

    def __init__(self, n_trees: int = 100, max_traces: int = 4096, seed: int = 0) -> None:
        super().__init__()
        self.n_trees = n_trees
        self.max_traces = max_traces
        self.seed = seed

    def fit(self, traces: Tensor, classes: Tensor, n_classes: int) -> Self:
        rng, roots, tables, size = np.random.RandomState(self.seed), [], [], 0
        for group in class_traces(traces, classes, n_classes, self.max_traces, self.seed):
            rows = min(_TREE_ROWS, len(group))
            for tree in grow_trees(group.cpu().numpy(), rows, self.n_trees, rng):
                roots.append(size)
                tables.append(_node_table(tree, size, rows))
                size += tree.node_count
        columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        columns["roots"] = np.reshape(roots, (n_classes, self.n_trees))
        self.learn(**{name: torch.from_numpy(column).to(traces.device) for name, column in columns.items()})
        return self

    def score(self, layer_scores: Tensor) -> Tensor:
        traces = layer_scores.mT  # (n, C, L)
        shape, branches = (len(traces), *self.roots.shape), self.branches.flatten()
        node = self.roots.expand(shape).flatten()
        for _ in range(_MAX_DEPTH):
            tested = traces.gather(2, self.layer.index_select(0, node).view(shape)).flatten()
            node = branches.index_select(0, 2 * node + (tested > self.threshold.index_select(0, node)))
        return torch.exp2(-self.path.index_select(0, node).view(shape).mean(2)).amin(1)


def grow_trees(points: NDArray[np.float32], rows: int, count: int, rng: np.random.RandomState) -> list[Any]:
    """Random trees, as scikit-learn's own forest grows them, without the checks that make it slow."""
    import sklearn.tree  # slow to import, and scoring does not need it

    grower = sklearn.tree.ExtraTreeRegressor(
        max_features=1, max_depth=math.ceil(math.log2(max(rows, 2))), random_state=rng
    )
    with sklearn.config_context(skip_parameter_validation=True):
        subsets = (points[rng.permutation(len(points))[:rows]] for _ in range(count))
        return [grower.fit(subset, np.arange(rows), check_input=False).tree_ for subset in subsets]


def _node_table(tree: Any, offset: int, rows: int) -> dict[str, NDArray[Any]]:
    branches = np.stack([tree.children_left, tree.children_right], axis=1)
    itself = np.arange(tree.node_count)[:, None]
    path = tree.compute_node_depths() - 1 + _mean_path(tree.n_node_samples)
    return {
        "branches": np.where(branches < 0, itself, branches) + offset,
        "layer": np.maximum(tree.feature, 0),
        "threshold": tree.threshold,
        "path": (path / max(float(_mean_path(np.array(rows))), 1.0)).astype(np.float32),
    }
