"""Fits the second model that is blended with the network: the bank for sequences, or trees for steps."""

import numpy as np

from recurra.sequences.bank import MOST_CASES, Bank, View, features_of
from recurra.sequences.classes import Classes
from recurra.sequences.examples import Examples
from recurra.sequences.filters import Filters
from recurra.sequences.ridge import FeatureBlocks, RidgeProblem, Weighing
from recurra.sequences.trees import MOST_OUTPUTS, MOST_ROWS, Trees
from recurra.sequences.views import IntervalSums, Shapelets, Spectra

Expert = Bank | Trees

_FEWEST_FOR_TREES = 100  # held-out steps; a leaf of a tree takes 20
_BANK_LEADS = 0.5  # its held-out errors, as a share of those of the commonest class
_MOST_TO_WEIGH = 400  # cases; they are plenty for some twenty terms, and the time grows with their cube


def _draw_views(examples: Examples, rows: np.ndarray, generator: np.random.Generator) -> list[View]:
    sample = [examples.inputs[i][:4096] for i in generator.permutation(rows)[:64]]
    lengths, channels = examples.lengths[rows], examples.inputs.encoding.shape[0]
    steps = int(np.median(lengths))
    return [
        Filters.draw(sample[:32], lengths, channels, generator),
        Shapelets.draw(sample, steps, channels, generator),
        Spectra.suiting(steps, channels),
        IntervalSums.suiting(steps, channels),
    ]


def fit_bank(
    examples: Examples, views: list[View] | None, generator: np.random.Generator
) -> tuple[Bank, np.ndarray, np.ndarray]:
    """A bank fitted on the scored cases, those of them that a member holds out, and their held-out scores.

    The features are weighed once without each member's fold, so a held-out score owes nothing to its own label. The
    bank takes the mean of those weighings.
    """
    rows, weights = examples.scored, examples.weights
    rows = rows[weights[rows] > 0] if weights[rows].any() else np.flatnonzero(weights)[: len(rows)]
    views = views or _draw_views(examples, rows, generator)
    blocks = FeatureBlocks.of([view.traits for view in views], [view.share for view in views])
    features = features_of(views, (examples.inputs[i] for i in rows))
    mean, deviation = features.mean(axis=0), features.std(axis=0)
    typical = (np.bincount(blocks.codes, deviation) / np.bincount(blocks.codes))[blocks.codes]
    factor = (1 / (deviation + 0.05 * typical + 1e-6)).astype(np.float32)  # one that hardly varies stays small
    y, folds = examples.targets.linear(examples.y[rows]), examples.folds[rows]
    problem = RidgeProblem((features - mean) * factor, y, weights[rows] / weights[rows].mean(), examples.groups[rows])

    weighings, scores = [], np.zeros_like(y)
    for fold in np.unique(examples.own_folds):
        others = generator.permutation(np.flatnonzero(folds != fold))[:_MOST_TO_WEIGH]
        weighings.append(problem.part(others).tuned(blocks, examples.learnable_elsewhere(rows[others])))
        scores[folds == fold] = problem.left_out(weighings[-1])[folds == fold]
    penalty = np.exp(np.mean([np.log(each.penalty) for each in weighings]))
    weighing = Weighing(np.mean([each.features for each in weighings], axis=0), penalty)

    coefficients, intercept = problem.solved(weighing)
    weight = (factor[:, None] * coefficients).astype(np.float32)
    limits = np.stack([features.min(axis=0) - 3 / factor, features.max(axis=0) + 3 / factor])
    scaling = np.stack([mean, factor * np.sqrt(weighing.features)]).astype(np.float32)
    filters, *rest = views
    assert isinstance(filters, Filters)
    bank = Bank(filters, weight, intercept - mean.astype(float) @ weight, len(rows), tuple(rest), limits, scaling)
    held = np.isin(folds, examples.own_folds)
    return bank, rows[held], scores[held]


def bank_leads(examples: Examples, rows: np.ndarray, scores: np.ndarray) -> bool:
    """Whether a classifier's bank has seen all cases, and does so well that a light network adds as much as any.

    Args:
        rows, scores: The held-out cases, and what the bank gave for them. With none, it is used alone.
    """
    if not isinstance(examples.targets, Classes) or len(examples.y) > MOST_CASES:
        return False
    codes = examples.y[rows, 0].astype(int)
    wrong, by_chance = np.sum(scores.argmax(axis=1) != codes), len(codes) - np.bincount(codes, minlength=1).max()
    return bool(wrong <= _BANK_LEADS * by_chance)


class TreeFitter:
    """Fits trees on the values of the scored cases' labelled steps, which are the `rows`."""

    def __init__(self, examples: Examples, generator: np.random.Generator) -> None:
        self.targets = examples.targets
        self.rows, self.x = examples.labelled_steps()
        self.y, self.weights, self.folds = (each[self.rows] for each in (examples.y, examples.weights, examples.folds))
        self.sample = generator.permutation(len(self.rows))[: 2 * MOST_ROWS // max(2, self.targets.outputs)]

    @staticmethod
    def suits(examples: Examples, held_out: np.ndarray) -> bool:
        """Whether there are enough held-out steps to validate trees on, and few enough outputs."""
        return len(held_out) >= _FEWEST_FOR_TREES and examples.targets.outputs <= MOST_OUTPUTS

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
