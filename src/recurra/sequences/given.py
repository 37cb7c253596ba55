"""What is given to a fit or a score: cases, with their labels, weights and groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from recurra.sequences.cases import Cases
from recurra.sequences.groups import group_codes
from recurra.sequences.windows import RecordingWindows


@dataclass(frozen=True)
class LabelledCases:
    """The cases, and all that goes with them.

    Attributes:
        y: None if the labels come paired with the cases, or if there are none.
        groups: A code for each case, if there are two groups or more.
    """

    cases: Cases
    y: object
    weights: object
    groups: np.ndarray | None

    @classmethod
    def of(cls, cases: Cases, y: object, weights: object, groups: object, numeric: bool, output: str) -> Self:
        """With the labels that were passed, or else those that came with the cases."""
        table = cases.table
        if table is not None and (y is None or isinstance(y, str)):
            y = table.labels(numeric, output)
        elif table is not None and isinstance(y, pd.Series | pd.DataFrame) and set(y.index) == set(table.ids):
            y = y.loc[table.ids]
        return cls(cases, cases.labels if y is None else y, weights, _several(group_codes(groups, cases)))

    def labels(self, paired: object = None) -> object:
        """The labels. `paired` are those that came with the cases, if they have been read already."""
        if self.y is not None or not self.cases.paired:
            return self.y
        return paired or [self.cases.with_label(i)[1] for i in range(len(self.cases))]

    def in_windows(self, size: int, stride: int | None, numeric: bool) -> "LabelledCases":
        """The same for windows over these recordings."""
        windows = RecordingWindows(self.cases, size, stride)
        labels = windows.labelled(self.labels(), numeric)
        return LabelledCases(windows, labels, windows.weights(self.weights), _several(windows.groups(self.groups)))


def _several(groups: np.ndarray | None) -> np.ndarray | None:
    """A lone group cannot be held out, so it is as good as none."""
    return groups if groups is not None and np.ptp(groups) else None
