"""Fits the second model that is blended with the network: a bank of filters for sequences, or trees for steps."""

import numpy as np

from recurra.sequences.examples import Examples
from recurra.sequences.filters import Bank, Filters
from recurra.sequences.trees import MOST_ROWS, Trees

Expert = Bank | Trees


def fit_bank(
    examples: Examples, filters: Filters | None, generator: np.random.Generator
) -> tuple[Bank, np.ndarray, np.ndarray]:
    """A bank fitted on the judged cases, their rows, and their scores had each been left out."""
    rows, inputs, weights = examples.judged, examples.inputs, examples.weights
    rows = rows[weights[rows] > 0] if weights[rows].any() else np.flatnonzero(weights)[: len(rows)]
    if filters is None:
        sample = [inputs[i][:4096] for i in generator.permutation(rows)[:32]]
        filters = Filters.draw(sample, examples.lengths[rows], inputs.encoding.shape[0], generator)
    features = filters.features(inputs[i] for i in rows)
    bank, left_out = Bank.fit(filters, features, examples.targets.linear(examples.y[rows]), weights[rows])
    return bank, rows, left_out


class TreeFitter:
    """Fits trees on the values of the judged cases' labelled steps, which are the `rows`."""

    def __init__(self, examples: Examples, generator: np.random.Generator) -> None:
        self.targets = examples.targets
        self.rows, self.x = examples.labelled_steps()
        self.y, self.weights, self.folds = (each[self.rows] for each in (examples.y, examples.weights, examples.folds))
        self.sample = generator.permutation(len(self.rows))[: 2 * MOST_ROWS // max(2, self.targets.outputs)]

    def fit(self, without: int | None = None) -> Trees:
        """Trees that have not seen this fold."""
        rows = self.sample[self.folds[self.sample] != without]
        return Trees.fit(self.x[rows], self.y[rows], self.weights[rows], self.targets)

    def refit(self, trees: Trees) -> Trees:
        """Earlier trees, moved toward these steps."""
        rows = self.sample
        return trees.refitted(self.x[rows], self.y[rows], self.weights[rows], self.targets)

    def left_out(self, rows: np.ndarray) -> np.ndarray:
        """The scores of these held-out rows, each from trees that did not see its fold."""
        positions, scores = self.rows.searchsorted(rows), np.zeros((len(rows), self.targets.outputs))
        for fold in np.unique(folds := self.folds[positions]):
            scores[folds == fold] = self.fit(fold).scores(self.x[positions[folds == fold]])
        return scores
