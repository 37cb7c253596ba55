"""What is learned from the training data about how to turn columns into numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.data.calendar import cycles_seen
from recurra.data.grid import ranges
from recurra.data.panel import Panel
from recurra.errors import InputError
from recurra.forecasting.naive import changes, running_mean
from recurra.store.records import stored
from recurra.training.arrays import known

_FURTHEST = 20.0  # standard deviations; a covariate further out is held there


class Covariates(NamedTuple):
    """Standardised numbers, and codes of labels with 0 for one that is missing or was never seen."""

    numbers: Tensor
    codes: Tensor

    def at(self, index: object) -> "Covariates":
        """Both, indexed alike."""
        return Covariates(self.numbers[index], self.codes[index])  # type: ignore[index]


@stored("Columns")
@dataclass(frozen=True)
class Columns:
    """How the columns of one role become `Covariates`.

    Attributes:
        moments: Each numeric column's mean and standard deviation in training.
        gappy: Those that had missing values there; each gets a flag for them.
        vocabularies: Each categorical column's sorted labels in training.
    """

    moments: dict[str, tuple[float, float]]
    gappy: tuple[str, ...]
    vocabularies: dict[str, list[str]]

    @classmethod
    def fit(cls, panel: Panel, names: tuple[str, ...], rows: np.ndarray) -> Self:
        """Learn from these rows alone."""
        moments, gappy, vocabularies = {}, [], {}
        for name in names:
            values = panel.grid.values[name][rows]
            seen = values[~np.isnan(values)]
            if name in panel.grid.labels:
                vocabularies[name] = sorted(panel.grid.labels[name][np.unique(seen).astype(int)].tolist())
            else:  # a column that never varied teaches nothing, so it reads as 0 from then on
                moments[name] = (float(seen.mean()), float(seen.std())) if len(seen) and np.ptp(seen) else (0.0, np.inf)
                gappy += [name] * (len(seen) < len(values))
        return cls(moments, tuple(gappy), vocabularies)

    @property
    def width(self) -> int:
        """How many numbers it makes."""
        return len(self.moments) + len(self.gappy)

    def numbers(self, columns: Mapping[str, Any]) -> list[Any]:
        """The `width` numbers, each as float32 with a last axis of 1."""
        scaled = (known((columns[name] - mean) / deviation) for name, (mean, deviation) in self.moments.items())
        parts = [np.minimum(np.maximum(each, -_FURTHEST), _FURTHEST) for each in scaled]
        return [
            part[..., None].astype(np.float32) for part in (*parts, *(np.isnan(columns[name]) for name in self.gappy))
        ]

    def apply(self, panel: Panel, rows: np.ndarray) -> Covariates:
        """Encode these rows; -1 stands for one that is not there."""
        columns = {
            name: np.where(rows < 0, np.nan, panel.grid.values[name][rows])
            for name in (*self.moments, *self.vocabularies)
        }
        numbers = np.hstack([np.zeros((len(rows), 0), np.float32), *self.numbers(columns)])
        codes = np.empty((len(rows), len(self.vocabularies)), np.int32)
        for i, (name, vocabulary) in enumerate(self.vocabularies.items()):
            codes_of = np.r_[pd.Index(vocabulary).get_indexer(panel.grid.labels[name]) + 1, 0]
            codes[:, i] = codes_of[np.nan_to_num(columns[name], nan=-1).astype(int)]
        return Covariates(torch.from_numpy(numbers), torch.from_numpy(codes))


@stored("Encoding")
@dataclass(frozen=True)
class Encoding:
    """All that is learned from the training data to prepare any panel.

    Attributes:
        season: Steps between the values that are compared.
        lags: How many of those seasonal changes each step sees.
        fill_lag: A gap takes the last value a whole number of these steps before.
        shift: Added to the targets before their logarithm is taken; None for no logarithm.
        difference: The lag at which the targets are differenced; 0 for none.
        units: What each target and numeric `past` column is divided by, to suit float32.
        cycles: The calendar's cycles that are inputs.
    """

    season: int
    lags: int
    fill_lag: int
    shift: float | None
    difference: int
    units: tuple[float, ...]
    cycles: tuple[str, ...]
    holidays: str | None
    past: Columns
    future: Columns
    static: Columns

    @classmethod
    def fit(cls, panel: Panel, season: int, lags: int, *, log: bool, difference: int, calendar: bool) -> Self:
        """Learn from the rows up to each series' last target value."""
        rows, roles = ranges(panel.grid.offsets[:-1], panel.lengths), panel.roles
        past, future = (Columns.fit(panel, names, rows) for names in (roles.past, roles.future))
        static = Columns.fit(panel, roles.static, np.arange(len(panel)))
        shift = None
        if log:
            smallest = float(np.min(panel.y, where=panel.y > 0, initial=np.inf))
            shift = 1.0 if np.isinf(smallest) else smallest * (0.5 if (panel.y == 0).any() else 1e-3)
        sizes = (
            np.nanmax(np.abs(panel.grid.values[name][rows]), initial=0) for name in (*roles.targets, *past.moments)
        )
        units = [2.0 ** np.frexp(size)[1] for size in sizes]
        if log:
            units[: len(roles.targets)] = [1.0] * len(roles.targets)
        sample = panel.sample_histories()
        whole, half = (
            np.concatenate([running_mean(np.abs(changes(y, lag)))[-1] for y in sample])
            for lag in (season, -(-season // 2))
        )
        fill_lag = season if (whole < half).mean() > 0.5 else 1
        cycles = cycles_seen(panel.axis, int(panel.lengths.max())) if calendar else ()
        return cls(
            season, lags, fill_lag, shift, difference, tuple(units), cycles, panel.holidays, past, future, static
        )

    @cached_property
    def reach(self) -> int:
        """How many earlier steps the inputs of a step come from."""
        return self.lags + self.season - 1

    @property
    def fewest_steps(self) -> int:
        """The history that a forecast needs: enough for one seasonal change, to set the scale."""
        return self.season + self.difference + 1

    @cached_property
    def targets(self) -> int:
        return len(self.units) - len(self.past.moments)

    @cached_property
    def _target_units(self) -> np.ndarray:
        return np.array(self.units[: self.targets])[:, None, None]

    def forward(self, panel: Panel) -> np.ndarray:
        """The panel's targets on the scale that is modelled, before any differencing."""
        if self.shift is None:
            return panel.y / self.units[: self.targets]
        if (panel.y < 0).any():
            row, column = np.argwhere(panel.y < 0)[0]
            series = np.searchsorted(panel.grid.offsets, row, "right") - 1
            when = panel.axis.label(panel.units(series, row - panel.grid.offsets[series]))
            raise InputError(
                f"transform='log' needs values of 0 or more, but '{panel.roles.targets[column]}' is "
                f"{panel.y[row, column]:g} at {when} in series '{panel.ids[series]}'."
            )
        return np.log(panel.y + self.shift)

    def inverse(self, values: Any) -> Any:
        """Undo `forward` on `(origins, targets, steps, quantiles)`."""
        if self.shift is None:
            return values * self._target_units
        return np.exp(np.minimum(values, 230)) - self.shift
