"""Boosted trees on each step alone. They are blended with a network that has an output at each step.

A recurrent network is slow to learn a sharp rule about the present step, and can overfit to the steps before it.
With the trees beside it, it need not lose to a model of single rows. scikit-learn fits them, and here they run as
two matrix products, so that they stream and export.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recurra.networks.backbones import State
from recurra.store.records import stored

MOST_OUTPUTS = 20  # each has trees of its own, so more would take longer than the network does
MOST_ROWS = 50_000  # for one output; trees this small gain little from more
_ROWS_AT_ONCE = 512  # so that the decisions of all nodes stay in the processor's cache
_TREES, _RATE, _LEAVES = 50, 0.2, 31  # scikit-learn's default size, in half as many trees at twice the rate
_PENALTY = 0.01  # on the square of a leaf's value; without one, leaves of a rare class can diverge
_NEVER = -12.0  # the logit of a class that training did not show


@stored("trees")
@dataclass(frozen=True)
class Trees:
    """A node sends a step to the right if its input is above its threshold.

    Attributes:
        inputs, thresholds: `(trees, nodes)`.
        paths: `(trees, leaves, nodes)`: 1 where the way to a leaf turns right, -1 where it turns left, and 0 elsewhere.
        values: `(trees, leaves)`, which is 0 for a leaf that a tree lacks.
        outputs: `(trees,)`, the score that each adds to.
        bias: What the scores start from.
    """

    inputs: np.ndarray
    thresholds: np.ndarray
    paths: np.ndarray
    values: np.ndarray
    outputs: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, weights: np.ndarray, classes: int | None) -> Self:
        """Trees that give the logits of this many `classes` or, for None, the responses."""
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
        from threadpoolctl import threadpool_limits

        def boosted(kind: type, y: np.ndarray, outputs: np.ndarray) -> None:
            if not (known := ~np.isnan(y)).any():
                return
            model = kind(
                learning_rate=_RATE,
                max_iter=_TREES,
                max_leaf_nodes=_LEAVES,
                l2_regularization=_PENALTY,
                early_stopping=False,
                random_state=0,
            )
            own = weights[known] / weights[known].mean()
            model.fit(x[known], y[known], own if np.ptp(own) else None)
            # scikit-learn has no public view of these trees. A test holds ours equal to its predictions.
            bias[outputs] = model._baseline_prediction.ravel()
            for each in model._predictors:
                trees.extend((*_as_arrays(tree.nodes), output) for tree, output in zip(each, outputs, strict=True))

        bias = np.zeros(y.shape[1]) if classes is None else np.full(classes, _NEVER)
        trees = [(*_as_arrays(None), 0)]
        with threadpool_limits(1, "openmp"):  # its threads gain nothing at this size, and stall on a busy machine
            if classes is None:
                for i in range(y.shape[1]):
                    boosted(HistGradientBoostingRegressor, y[:, i], np.array([i]))
            else:
                seen = np.unique(y).astype(int)
                bias[seen] = 0
                if len(seen) > 1:  # of two classes, only the second has trees
                    boosted(HistGradientBoostingClassifier, y[:, 0], seen[len(seen) == 2 :])
        return cls(*map(np.array, zip(*trees, strict=True)), bias)  # type: ignore[call-arg]

    @cached_property
    def _tensors(self) -> list[Tensor]:
        weight = self.values[..., None] * (self.outputs[:, None, None] == np.arange(len(self.bias)))
        rights = (self.paths > 0).sum(axis=2, keepdims=True)
        arrays = self.thresholds[..., None], self.paths, 1 - rights, weight.reshape(-1, len(self.bias)), self.bias
        return [torch.tensor(self.inputs).flatten(), *(torch.tensor(each).float() for each in arrays)]

    def _leaves(self, rows: Tensor) -> Tensor:
        """`(trees, leaves, rows)`: 1 for the leaf that each of `(rows, inputs)` falls in, and otherwise 0."""
        inputs, thresholds, paths, offsets, _, _ = self._tensors
        rights = rows.T.index_select(0, inputs).view(*self.inputs.shape, -1) > thresholds
        return torch.baddbmm(offsets, paths, rights.float()).relu()

    def advance(self, x: Tensor, state: State, lengths: Tensor | None) -> tuple[Tensor, State]:
        """`(batch, time, outputs)` scores in float64. Trees keep no state."""
        *_, weight, bias = self._tensors
        scores = torch.addmm(bias, self._leaves(x.flatten(0, 1)).flatten(0, 1).T, weight)
        return scores.view(x.shape[0], -1, len(self.bias)).double(), {}

    def scores(self, x: np.ndarray) -> np.ndarray:
        """`(rows, outputs)` for `(rows, inputs)`."""
        parts = torch.from_numpy(x)[None].split(_ROWS_AT_ONCE, dim=1)
        return torch.cat([self.advance(part, {}, None)[0][0] for part in parts]).numpy()

    def refitted(
        self, x: np.ndarray, weights: np.ndarray, residuals: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    ) -> Self:
        """The same trees, with each one's leaves moved a little toward newer rows.

        Args:
            residuals: From these rows' scores to the downward slope of their loss, and its curvature.
        """
        parts = torch.from_numpy(x).split(_ROWS_AT_ONCE)
        leaves = torch.cat([(self._leaves(part) * self._used).argmax(dim=1).byte() for part in parts], dim=1).numpy()
        scores, values, weights = self.scores(x), self.values.copy(), weights / weights.mean()
        for own, leaf, output in zip(values, leaves, self.outputs, strict=True):
            slope, curvature = (np.bincount(leaf, weights * each[:, output], _LEAVES) for each in residuals(scores))
            step = _RATE / 4 * slope / (curvature + 1)
            own += step
            scores[:, output] += step[leaf]
        return replace(self, values=values)

    @property
    def _used(self) -> Tensor:
        return torch.from_numpy(self.paths.any(axis=2, keepdims=True))


def _as_arrays(nodes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The inputs, thresholds, paths and values of one of scikit-learn's trees, or of an empty one."""
    inputs, thresholds = np.zeros(_LEAVES - 1, np.int64), np.zeros(_LEAVES - 1, np.float32)
    paths, values = np.zeros((_LEAVES, _LEAVES - 1), np.int8), np.zeros(_LEAVES)
    waiting, splits, leaves = [] if nodes is None else [(nodes[0], paths[0].copy())], 0, 0
    while waiting and nodes is not None:
        node, path = waiting.pop()
        if node["is_leaf"]:
            paths[leaves], values[leaves], leaves = path, node["value"], leaves + 1
            continue
        inputs[splits], thresholds[splits] = node["feature_idx"], node["num_threshold"]
        turn, splits = np.arange(len(path)) == splits, splits + 1
        waiting += [(nodes[node["left"]], path - turn), (nodes[node["right"]], path + turn)]
    return inputs, thresholds, paths, values
