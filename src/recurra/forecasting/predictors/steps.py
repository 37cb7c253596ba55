"""Makes the `Steps` that a predictor reads, for panels and for streams alike."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.data.axis import Axis
from recurra.data.calendar import holiday_features, step_span
from recurra.data.clock import DAY, local_clock, ranges
from recurra.data.grid import Grid
from recurra.data.panel import Panel
from recurra.errors import DataWarning, InputError
from recurra.forecasting.predictors.base import Reads, Steps
from recurra.io.notes import Listed, Note
from recurra.io.numbers import label_key

_MOST_TIMES_KEPT = 1 << 20


def series_name(id: object) -> str:
    """A series' id as `Reads.series` holds it."""
    return str(pd.Timestamp(id) if isinstance(id, np.datetime64) else id)


def vocabularies_of(panel: Panel, names: Sequence[str]) -> dict[str, list[str]]:
    """The sorted labels of those of these columns that hold labels, up to each series' last target value."""
    found = {}
    for name in filter(panel.grid.labels.__contains__, names):
        rows = slice(None) if name in panel.roles.static else ranges(panel.grid.offsets[:-1], panel.lengths)
        codes = pd.unique(panel.grid.values[name][rows])
        found[name] = sorted(panel.grid.labels[name][codes[~np.isnan(codes)].astype(int)].tolist())
    return found


class Vocabulary:
    """Gives labels their codes. One that is not listed as it is written may differ in case, spaces or a last ".0"."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.exact = {label: code for code, label in enumerate(labels, 1)}
        self.loose = {label_key(label): code for label, code in reversed(self.exact.items())}

    @staticmethod
    def distinct(labels: Iterable[str]) -> list[str]:
        """The first of each group of labels that match each other."""
        groups: dict[str, str] = {}
        return [label for label in labels if groups.setdefault(label_key(label), label) is label]

    def codes(self, labels: Iterable[str]) -> np.ndarray:
        """Each label's position, counted from 1, or 0 if it is unknown."""
        return np.array([self.exact.get(label) or self.loose.get(label_key(label), 0) for label in labels], float)


class StepMaker:
    """Codes labels and series, and works out what a predictor reads of the time, on one axis."""

    def __init__(self, reads: Reads, axis: Axis) -> None:
        self.reads, self.axis = reads, axis
        self.vocabularies = {name: Vocabulary(labels) for name, labels in reads.vocabularies.items()}
        self._series = {name: code for code, name in enumerate(reads.series, 1)}
        # The times that have been looked up, in order, with what is read of each. The last stands for all others.
        self._units = np.array([np.iinfo(np.int64).max])
        self._clock, self._holidays = np.zeros(1, np.int64), np.zeros((1, 3), np.float32)

    def column(self, grid: Grid, name: str) -> np.ndarray:
        """A column of a grid, with the predictor's codes in place of the grid's own."""
        if name not in self.vocabularies:
            return grid.values[name]
        codes = np.r_[self.vocabularies[name].codes(grid.labels[name].tolist()), np.nan]
        return codes[np.nan_to_num(grid.values[name], nan=-1).astype(int)]

    def warn_of_new_labels(self, name: str, labels: Iterable[str]) -> None:
        """Name those of a column's labels that the predictor does not know."""
        vocabulary, labels = self.vocabularies[name], list(dict.fromkeys(labels))
        new = [label for label, code in zip(labels, vocabulary.codes(labels), strict=True) if not code]
        if new and "" not in vocabulary.exact:
            opening = f"Column '{name}' has labels that the model was not fitted on"
            warnings.warn(Listed(opening, new, " They count as unknown."), DataWarning, stacklevel=2)

    def warn_of_far_values(self, name: str, values: np.ndarray) -> None:
        """Name a numeric column whose values lie far outside those of training."""
        low, high = self.reads.ranges[name]
        if (far := (values < low) | (values > high)).any():
            opening = f"Column '{name}' has values far outside those that the model was fitted on"
            text = f"{opening}, such as {values[far][0]:g}. Its effect there is a guess: check its units."
            warnings.warn(Note(opening, text), DataWarning, stacklevel=2)

    def warn_of_news_in(self, grid: Grid, rows: np.ndarray | slice = slice(None)) -> None:
        """Warn of the new labels and the far values in these rows of a grid."""
        for name in self.reads.ranges:
            self.warn_of_far_values(name, grid.values[name] if name in self.reads.static else grid.values[name][rows])
        for name in self.vocabularies:
            codes = pd.unique(grid.values[name] if name in self.reads.static else grid.values[name][rows])
            self.warn_of_new_labels(name, grid.labels[name][codes[~np.isnan(codes)].astype(int)].tolist())

    def series(self, ids: Iterable[object]) -> Tensor | None:
        """`Steps.series`, for the series with these ids."""
        return torch.tensor([self._series.get(series_name(id), 0) for id in ids]) if self._series else None

    def steps(self, y: np.ndarray, columns: dict[str, np.ndarray], series: Tensor | None, units: np.ndarray) -> Steps:
        """The steps at these `(batch, time)` units of the axis."""
        tensors = {name: torch.from_numpy(column) for name, column in columns.items()}
        periods = torch.from_numpy(units // self.axis.step) if self.reads.periods else None
        return Steps(torch.from_numpy(y), tensors, series, *self.calendar(units), periods)

    def calendar(self, units: np.ndarray) -> tuple[Tensor | None, Tensor | None]:
        """`Steps.clock` and `Steps.holidays` at these units."""
        if not (self.reads.clock or self.reads.holidays):
            return None, None
        rows = self._units.searchsorted(units)
        if (self._units[rows] != units).any():
            self._look_up(units)
            rows = self._units.searchsorted(units)
        clock = torch.from_numpy(self._clock[rows]) if self.reads.clock else None
        return clock, torch.from_numpy(self._holidays[rows]) if self.reads.holidays else None

    def _look_up(self, units: np.ndarray) -> None:
        """Calendars are slow to consult, so this also takes in some further steps, which a stream will soon need."""
        kept = slice(None if len(self._units) < _MOST_TIMES_KEPT else -1, None)
        further = units.max() + self.axis.step * np.arange(128 if step_span(self.axis) <= DAY else 12)
        new = np.setdiff1d(np.r_[pd.unique(units.ravel()), further], self._units[kept])
        order = np.argsort(joined := np.r_[self._units[kept], new], kind="stable")
        self._units = joined[order]
        if self.reads.clock:
            clock = new if self.axis.kind == "integer" else local_clock(self.axis.times(new))
            self._clock = np.r_[self._clock[kept], clock][order]
        if self.reads.holidays:
            self._holidays = np.r_[self._holidays[kept], holiday_features(self.axis, new, self.reads.holidays)][order]


class PanelSteps:
    """The steps of a panel in memory."""

    def __init__(self, reads: Reads, panel: Panel) -> None:
        self.reads, self.panel, self.maker = reads, panel, StepMaker(reads, panel.axis)
        names = (*reads.past, *reads.future, *reads.static)
        self._columns, self._series = {n: self.maker.column(panel.grid, n) for n in names}, self.maker.series(panel.ids)
        if reads.logarithm and (panel.y < 0).any():
            row, column = np.argwhere(panel.y < 0)[0]
            series = np.searchsorted(panel.grid.offsets, row, "right") - 1
            when = panel.axis.label(panel.units(series, row - panel.grid.offsets[series]))
            raise InputError(
                f"transform='log' needs values of 0 or more, but '{panel.roles.targets[column]}' is "
                f"{panel.y[row, column]:g} at {when} in series '{panel.ids[series]}'."
            )

    def at(self, series: np.ndarray, firsts: np.ndarray | int, count: int, *, ahead: bool = False) -> Steps:
        """`count` steps of each series from position `firsts` on, with NaN past its rows.

        Args:
            ahead: Whether they are the steps after an origin, of which no target or `past` value may be seen.
        """
        offsets, positions = self.panel.grid.offsets, np.reshape(firsts, (-1, 1)) + np.arange(count)
        rows = offsets[series, None] + positions
        outside = rows >= offsets[series + 1, None]
        rows[outside] = 0

        def taken(column: np.ndarray) -> np.ndarray:
            values = column[rows]
            values[outside] = np.nan
            return values

        y = np.empty((len(series), 0, self.panel.y.shape[1])) if ahead else taken(self.panel.y)
        columns = {name: taken(self._columns[name]) for name in self.reads.future + self.reads.past * (not ahead)}
        columns |= {name: self._columns[name][series] for name in self.reads.static}
        codes = None if self._series is None else self._series[torch.from_numpy(series)]
        return self.maker.steps(y, columns, codes, self.panel.units(series[:, None], positions))
