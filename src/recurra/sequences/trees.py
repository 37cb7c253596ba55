"""Boosted trees on each step alone. They are blended with a network that has an output at each step.

A recurrent network is slow to learn a sharp rule about the present step, and can overfit to the steps before it.
With the trees beside it, it need not lose to a model of single rows. scikit-learn grows each, and here they run as
two matrix products, so that they stream and export.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recurra.networks.backbones import State
from recurra.sequences.classes import Classes
from recurra.sequences.targets import Targets
from recurra.store.records import stored

MOST_OUTPUTS = 20  # each has trees of its own, so more would take longer than the network does
MOST_ROWS = 50_000  # for one output; trees this small gain little from more
_ROWS_AT_ONCE = 512  # so that the decisions of all nodes stay in the processor's cache
_TREES, _RATE, _LEAVES = 50, 0.2, 31  # the usual size, in half as many trees at twice the rate
_LEAF_ROWS, _BINS = 20, 255  # as usual too. Splits on bins of a channel are quicker, and overfit less.
_GROWING_ROWS = 3000  # that choose a tree's splits; all rows then set its leaves
_PENALTY = 0.01  # on the square of a leaf's value; without one, leaves of a rare class can diverge
_NEVER = 1e-6  # the share of a class that training did not show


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

    steps_at_once = _ROWS_AT_ONCE

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, weights: np.ndarray, targets: Targets) -> Self:
        """Trees that give the logits of classes, or responses, by Newton's method."""
        weights, generator = weights / weights.mean(), np.random.default_rng(0)
        bias, growing = np.zeros(targets.outputs), np.arange(targets.outputs)
        if isinstance(targets, Classes):
            shares = np.bincount(y[:, 0].astype(int), weights, targets.outputs) / len(y)
            bias, growing = np.log(shares + _NEVER), np.flatnonzero(shares)
            growing = growing[-1:] if len(growing) <= 2 else growing  # one logit tells two classes apart
        edges = np.quantile(x, np.arange(1, _BINS) / _BINS, axis=0).astype(np.float32).T
        bins = np.stack([own.searchsorted(values) for own, values in zip(edges, x.T, strict=True)], axis=1)
        bins = bins.astype(np.float32)
        scores, trees = np.tile(bias, (len(x), 1)), []
        for _ in range(_TREES):
            slopes, curvatures = (weights[:, None] * each for each in targets.residuals(scores, y))
            for output in growing:
                slope, curvature = slopes[:, output], curvatures[:, output]
                tree = _grown(bins, slope, curvature, generator)
                reached = tree.apply(bins)
                steps = _RATE * _newton_steps(reached, slope, curvature, tree.node_count, _PENALTY)
                scores[:, output] += steps[reached]
                trees.append((*_as_arrays(tree, steps, edges), output))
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

    def refitted(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, targets: Targets) -> Self:
        """The same trees, with each one's leaves moved a little toward newer rows."""
        parts = torch.from_numpy(x).split(_ROWS_AT_ONCE)
        leaves = torch.cat([(self._leaves(part) * self._used).argmax(dim=1).byte() for part in parts], dim=1).numpy()
        scores, values, weights = self.scores(x), self.values.copy(), weights / weights.mean()
        for own, leaf, output in zip(values, leaves, self.outputs, strict=True):
            slope, curvature = (weights * each[:, output] for each in targets.residuals(scores, y))
            step = _RATE / 4 * _newton_steps(leaf, slope, curvature, _LEAVES, 1)
            own += step
            scores[:, output] += step[leaf]
        return replace(self, values=values)

    @property
    def _used(self) -> Tensor:
        return torch.from_numpy(self.paths.any(axis=2, keepdims=True))


def _grown(x: np.ndarray, slope: np.ndarray, curvature: np.ndarray, generator: np.random.Generator) -> Any:
    """scikit-learn's tree for Newton's steps, on a sample that favours the rows with most left to learn."""
    from sklearn.tree import DecisionTreeRegressor

    need = np.abs(slope) + curvature + 1e-12
    chances = 1.0 if len(x) <= _GROWING_ROWS else np.minimum(_GROWING_ROWS * need / need.sum(), 1)
    rows, curvature = generator.random(len(x)) < chances, curvature + _PENALTY / _LEAF_ROWS
    tree = DecisionTreeRegressor(max_leaf_nodes=_LEAVES, min_samples_leaf=_LEAF_ROWS, random_state=0)
    return tree.fit(x[rows], (slope / curvature)[rows], (curvature / chances)[rows]).tree_


def _newton_steps(
    leaves: np.ndarray, slope: np.ndarray, curvature: np.ndarray, count: int, penalty: float
) -> np.ndarray:
    return np.bincount(leaves, slope, count) / (np.bincount(leaves, curvature, count) + penalty)


def _as_arrays(tree: Any, steps: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, ...]:
    """The inputs, thresholds, paths and values of a tree on the bins between `edges`, with these leaves' `steps`."""
    inputs, thresholds = np.zeros(_LEAVES - 1, np.int64), np.zeros(_LEAVES - 1, np.float32)
    paths, values = np.zeros((_LEAVES, _LEAVES - 1), np.int8), np.zeros(_LEAVES)
    waiting, splits, leaves = [(0, paths[0].copy())], 0, 0
    while waiting:
        node, path = waiting.pop()
        if tree.children_left[node] < 0:
            paths[leaves], values[leaves] = path, steps[node]
            leaves += 1
        else:
            inputs[splits] = tree.feature[node]
            thresholds[splits] = edges[tree.feature[node], int(tree.threshold[node])]
            turn = np.arange(len(path)) == splits
            waiting += [(tree.children_left[node], path - turn), (tree.children_right[node], path + turn)]
            splits += 1
    return inputs, thresholds, paths, values
