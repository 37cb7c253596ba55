"""The labelled cases of one fit, and how they are split into folds."""

from dataclasses import InitVar, dataclass

import numpy as np

from recurra.data.clock import ranges
from recurra.sequences.classes import Classes
from recurra.sequences.filters import MOST_CASES
from recurra.sequences.reading import Inputs
from recurra.sequences.targets import Targets

_JUDGED_VALUES = 4_000_000  # so that a check of the held-out loss takes under a second
_FEWEST_JUDGED = 200  # sequences, however large they are, since fewer could not calibrate a blend
_FEWEST_TO_SPARE = 3  # cases of a class; with fewer, all are needed to learn it


@dataclass
class Examples:
    """A row is a case or, with a label for each step, a step. The rows of one case follow those of the last.

    Args:
        validation: The share of the rows in a fold.
        members: How many there are. Each holds out a fold of its own, as far as there are enough.

    Attributes:
        y, weights: For each row. The weight is 0 where there is no label.
        starts, sizes: Each case's first row, and its number of rows.
        folds: The fold of each row, or -1 for one that is never held out.
        own_folds: The fold that each member holds out.
        judged: The cases that held-out scores come from: as many as are quick to read at each check.
    """

    inputs: Inputs
    lengths: np.ndarray
    targets: Targets
    y: np.ndarray
    weights: np.ndarray
    per_step: bool
    validation: InitVar[float]
    members: InitVar[int]
    generator: InitVar[np.random.Generator]

    def __post_init__(self, validation: float, members: int, generator: np.random.Generator) -> None:
        self.sizes = self.lengths if self.per_step else np.ones_like(self.lengths)
        self.starts, count = np.cumsum(self.sizes) - self.sizes, max(2, round(1 / validation))
        self.folds, self.own_folds = self._folds(count, generator), np.arange(members) % count
        order, width = generator.permutation(len(self.lengths)), max(8, np.prod(self.inputs.encoding.shape))
        affordable = (np.cumsum(self.lengths[order]) * width <= _JUDGED_VALUES * (1 if self.per_step else 4)).sum()
        self.judged = np.sort(order[: min(max(affordable, 1 if self.per_step else _FEWEST_JUDGED), MOST_CASES)])

    def _folds(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Whole sequences where they can fill the folds evenly, and otherwise two stretches of time for each fold."""
        if self.per_step and self.lengths.max() * count > self.lengths.sum():
            return (count - 1 - np.arange(len(self.y)) * 2 * count // len(self.y) % count).astype(np.int16)
        # Sorted by their labels, the cases give each fold its part of each class, or of each size of response.
        order, labels = generator.permutation(len(self.lengths)), self.y[:, 0]
        if self.per_step:
            labels = np.fmax.reduceat(labels, self.starts) - np.fmin.reduceat(labels, self.starts) > 0
        order = order[np.argsort(labels[order], kind="stable")]
        folds = np.empty(len(order), np.int16)
        folds[order] = np.arange(len(order)) % count
        if isinstance(self.targets, Classes) and not self.per_step:
            codes = np.nan_to_num(labels).astype(int)
            folds[np.bincount(codes)[codes] < _FEWEST_TO_SPARE] = -1
        return folds.repeat(self.sizes)

    @property
    def judged_rows(self) -> np.ndarray:
        return ranges(self.starts[self.judged], self.sizes[self.judged])

    def labelled_steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The labelled rows of the judged cases, or of all if those have none, and each one's normalised values."""
        cases = self.judged if self.weights[self.judged_rows].any() else np.arange(len(self.lengths))
        rows, channels = ranges(self.starts[cases], self.sizes[cases]), self.inputs.encoding.shape[0]
        used = self.weights[rows] > 0
        return rows[used], np.concatenate([self.inputs[i][:, :channels] for i in cases])[used]

    @property
    def holds_out(self) -> bool:
        """Whether any member holds out a labelled row of the judged cases."""
        rows = self.judged_rows
        return bool((np.isin(self.folds[rows], self.own_folds) & (self.weights[rows] > 0)).any())
