"""The labelled cases of one fit, and how they are split into folds."""

from dataclasses import InitVar, dataclass

import numpy as np
import pandas as pd

from recurra.data.clock import ranges
from recurra.sequences.bank import MOST_CASES
from recurra.sequences.classes import Classes
from recurra.sequences.familiarity import FamiliarReadings
from recurra.sequences.groups import dealt
from recurra.sequences.held_out import HeldOutScores, independent_share
from recurra.sequences.plan import independent_cases
from recurra.sequences.reading import CaseInputs
from recurra.sequences.targets import Targets
from recurra.training.ranks import Ranks

_SCORED_VALUES = 4_000_000  # so that a check of the held-out loss takes under a second
_FEWEST_SCORED = 200  # sequences, however large they are, since fewer could not calibrate a blend


@dataclass
class Examples:
    """A row is a case or, with a label for each step, a step. The rows of one case follow those of the last.

    Args:
        validation: The share of the rows in a fold.
        members: How many there are. Each holds out a fold of its own, as far as there are enough.

    Attributes:
        y, weights: For each row. The weight is 0 where there is no label.
        named_groups: For each case, the code of its person or machine, if those are known.
        groups: Those, or else a code of its own for each case. A group is held out whole.
        starts, sizes: Each case's first row, and its number of rows.
        folds: The fold of each row, or -1 for one that is never held out.
        own_folds: The fold that each member holds out.
        scored: The cases that held-out scores come from: as many as are quick to read at each check.
    """

    inputs: CaseInputs
    lengths: np.ndarray
    targets: Targets
    y: np.ndarray
    weights: np.ndarray
    per_step: bool
    named_groups: np.ndarray | None
    validation: InitVar[float]
    members: InitVar[int]
    generator: InitVar[np.random.Generator]

    def __post_init__(self, validation: float, members: int, generator: np.random.Generator) -> None:
        self.groups = np.arange(len(self.lengths)) if self.named_groups is None else self.named_groups
        self.sizes = self.lengths if self.per_step else np.ones_like(self.lengths)
        self.starts, count = np.cumsum(self.sizes) - self.sizes, max(2, round(1 / validation))
        self.folds = self._folds(count, generator)
        self.own_folds = np.arange(members) % max(2, self.folds.max() + 1)
        order, width = generator.permutation(len(self.lengths)), max(8, np.prod(self.inputs.encoding.shape))
        affordable = (np.cumsum(self.lengths[order]) * width <= _SCORED_VALUES * (1 if self.per_step else 4)).sum()
        self.scored = np.sort(order[: min(max(affordable, 1 if self.per_step else _FEWEST_SCORED), MOST_CASES)])

    def _folds(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Whole groups or, for a label at each step of a few long sequences, two stretches of time for each fold."""
        if self.per_step and self.named_groups is None and self.lengths.max() * count > self.lengths.sum():
            return (count - 1 - np.arange(len(self.y)) * 2 * count // len(self.y) % count).astype(np.int16)
        labels = self.y[:, 0]
        if self.per_step:
            labels = np.fmax.reduceat(labels, self.starts) - np.fmin.reduceat(labels, self.starts) > 0
        folds = dealt(self.groups, labels, count, generator)
        if not self.per_step:  # a group that alone has some class is needed to learn it
            labelled = np.flatnonzero(self.weights)
            folds[np.isin(self.groups, self.groups[labelled[~self.learnable_elsewhere(labelled)]])] = -1
        return folds.repeat(self.sizes)

    def learnable_elsewhere(self, cases: np.ndarray) -> np.ndarray:
        """For each of these cases, whether another group among them has its class. Responses are all one class."""
        classes = self.y[cases, 0] if isinstance(self.targets, Classes) else np.zeros(len(cases))
        return pd.Series(self.groups[cases]).groupby(classes).transform("nunique").to_numpy() > 1

    def held_out(self, rows: np.ndarray, network: np.ndarray, expert: np.ndarray | None) -> HeldOutScores:
        """These rows with their scores, weighted by the evidence that each is worth."""
        labels = self.y[~np.isnan(self.y[:, 0]), 0]
        share = independent_cases(self.lengths, self.per_step) / len(self.y)
        share = max(share, independent_share(labels - labels.mean())) if len(labels) else share
        weights = share * self.weights[rows] / self.weights[self.weights > 0].mean()
        skips_labels = np.diff(np.flatnonzero(self.weights).searchsorted(rows)) > 1
        run_starts = 1 + np.flatnonzero(skips_labels | (np.diff(self.starts.searchsorted(rows, "right")) > 0))
        return HeldOutScores(network, expert, self.y[rows], weights, self.per_step, tuple(run_starts.tolist()))

    def familiar(self, readings: FamiliarReadings, ranks: Ranks) -> FamiliarReadings:
        """These readings, with examples from all the cases."""
        summaries, groups = [np.zeros((0, 2 * len(readings.mean)))], [np.zeros(0, int)]
        for case in np.arange(len(self.lengths))[ranks.share]:
            ends, own = readings.summaries(self.inputs.raw(case), self.per_step)
            summaries.append(own)
            groups.append(self.folds[self.starts[case] + ends] if self.per_step else self.groups[[case]])
        shares = ranks.gather((np.concatenate(summaries), np.concatenate(groups)))
        return readings.fitted(*map(np.concatenate, zip(*shares, strict=True)))

    @property
    def scored_rows(self) -> np.ndarray:
        return ranges(self.starts[self.scored], self.sizes[self.scored])

    def labelled_steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The labelled rows of the scored cases, or of all if those have none, and each one's normalised values."""
        cases = self.scored if self.weights[self.scored_rows].any() else np.arange(len(self.lengths))
        rows, channels = ranges(self.starts[cases], self.sizes[cases]), self.inputs.encoding.shape[0]
        used = self.weights[rows] > 0
        return rows[used], np.concatenate([self.inputs[i][:, :channels] for i in cases])[used]

    @property
    def holds_out(self) -> bool:
        """Whether any member holds out a labelled row of the scored cases."""
        rows = self.scored_rows
        return bool((np.isin(self.folds[rows], self.own_folds) & (self.weights[rows] > 0)).any())
