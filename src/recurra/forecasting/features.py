"""Turns a panel into what the network reads. Nothing at a step depends on a later observation."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.data.calendar import calendar_features, cycles_seen, holiday_features
from recurra.data.grid import ranges
from recurra.data.panel import Panel
from recurra.errors import InputError
from recurra.forecasting.naive import carry_forward, changes, running_mean

VALUES_AT_ONCE = 1 << 20  # about how many inputs are prepared at a time
_FURTHEST = 20.0  # standard deviations; a covariate further out is held there


class Covariates(NamedTuple):
    """Standardised numbers, and codes of labels with 0 for one that is missing or was never seen."""

    numbers: Tensor
    codes: Tensor

    def at(self, index: object) -> "Covariates":
        """Both, indexed alike."""
        return Covariates(self.numbers[index], self.codes[index])  # type: ignore[index]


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

    def apply(self, panel: Panel, rows: np.ndarray) -> Covariates:
        """Encode these rows; -1 stands for one that is not there."""
        numbers = np.empty((len(rows), self.width), np.float32)
        codes = np.empty((len(rows), len(self.vocabularies)), np.int32)

        def column(name: str) -> np.ndarray:
            return np.where(rows < 0, np.nan, panel.grid.values[name][rows])

        for i, (name, (mean, deviation)) in enumerate(self.moments.items()):
            numbers[:, i] = np.nan_to_num((column(name) - mean) / deviation).clip(-_FURTHEST, _FURTHEST)
        for i, name in enumerate(self.gappy, len(self.moments)):
            numbers[:, i] = np.isnan(column(name))
        for i, (name, vocabulary) in enumerate(self.vocabularies.items()):
            known = np.r_[pd.Index(vocabulary).get_indexer(panel.grid.labels[name]) + 1, 0]
            codes[:, i] = known[np.nan_to_num(column(name), nan=-1).astype(int)]
        return Covariates(torch.from_numpy(numbers), torch.from_numpy(codes))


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
        sizes = (np.nanmax(np.abs(panel.grid.values[name][rows]), initial=0) for name in (*roles.targets, *past.moments))
        units = [2.0 ** np.frexp(size)[1] for size in sizes]
        if log:
            units[: len(roles.targets)] = [1.0] * len(roles.targets)
        sample = [panel.history(i) for i in range(0, len(panel), max(1, len(panel) // 200))]
        whole, half = (np.concatenate([running_mean(np.abs(changes(y, lag)))[-1] for y in sample]) for lag in (season, -(-season // 2)))
        fill_lag = season if (whole < half).mean() > 0.5 else 1
        cycles = cycles_seen(panel.axis, int(panel.lengths.max())) if calendar else ()
        return cls(season, lags, fill_lag, shift, difference, tuple(units), cycles, panel.holidays, past, future, static)

    @property
    def reach(self) -> int:
        """How many earlier steps the inputs of a step come from."""
        return self.lags + self.season - 1

    @property
    def targets(self) -> int:
        return len(self.units) - len(self.past.moments)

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

    def inverse(self, values: np.ndarray) -> np.ndarray:
        """Undo `forward` on `(origins, targets, steps, quantiles)`."""
        if self.shift is None:
            return values * np.array(self.units[: self.targets])[:, None, None]
        return np.exp(values.clip(max=230)) - self.shift


@dataclass
class Window:
    """Stretches of series that end at or before an origin: what the network takes.

    Shapes count `steps` positions, the `reach` steps before them and the `ahead` steps after.
    Columns are the targets, then the numeric `past` columns.
    """

    values: Tensor  # (batch, columns, reach + steps), float64, gaps filled
    places: Tensor  # (batch, reach + steps): steps since the series began; negative before it
    summary: Tensor  # (batch, columns, steps, 3): height over the running mean, running scale, whether missing
    past: Covariates  # (batch, steps, ...)
    future: Covariates  # (batch, reach + steps + ahead, ...)
    calendar: Tensor  # (batch, reach + steps + ahead, features), with holidays last
    static: Covariates  # (batch, ...)

    def advanced(self, forecast: Tensor) -> "Window":
        """The window some steps later, if its `(batch, targets, steps)` forecast came true."""
        count = forecast.shape[2]
        summary = self.summary[:, :, -1:].repeat(1, 1, count, 1)
        summary[..., 2] = 0
        changed = {
            "values": torch.cat([self.values, forecast], dim=2)[..., count:],
            "places": self.places + count,
            "summary": torch.cat([self.summary, summary], dim=2)[:, :, count:],
            "future": self.future.at((slice(None), slice(count, None))),
            "calendar": self.calendar[:, count:],
        }
        return Window(**{field.name: changed.get(field.name, getattr(self, field.name)) for field in fields(self)})  # type: ignore[arg-type]


class Features:
    """A panel in flat arrays, from which windows are gathered by index.

    Args:
        lengths: The steps to take of each series.
        ahead: Further steps for which the calendar and the `future` columns are wanted.
    """

    def __init__(self, encoding: Encoding, panel: Panel, lengths: np.ndarray, ahead: int) -> None:
        self.encoding, self.lengths, self.ahead = encoding, lengths, ahead
        self.sizes = lengths + ahead
        self.offsets = np.cumsum(self.sizes) - self.sizes
        series = np.repeat(np.arange(len(panel)), self.sizes)
        places = ranges(np.zeros_like(lengths), self.sizes)
        rows = np.where(places < np.diff(panel.grid.offsets)[series], panel.grid.offsets[series] + places, -1)
        self.future = encoding.future.apply(panel, rows)
        self.past = encoding.past.apply(panel, rows)
        self.static = encoding.static.apply(panel, np.arange(len(panel)))
        self._add_calendar(panel, panel.units(series, places))
        self._add_values(panel)

    def _add_calendar(self, panel: Panel, units: np.ndarray) -> None:
        """One row per distinct time, however many series share it."""
        self.time_rows, distinct = pd.factorize(units)
        axis, zone = panel.axis, self.encoding.holidays
        parts = [calendar_features(axis, distinct, self.encoding.cycles)]
        self.calendar = torch.from_numpy(np.hstack([*parts, holiday_features(axis, distinct, zone)]) if zone else parts[0])

    def _add_values(self, panel: Panel) -> None:
        encoding, total = self.encoding, int(self.sizes.sum())
        targets, lag = encoding.targets, encoding.difference
        y = encoding.forward(panel)
        self.values = np.zeros((len(encoding.units), total))
        self.summary = np.zeros((len(encoding.units), total, 3), np.float32)
        # The targets as they were, NaN where missing, and filled; both before any differencing.
        self.actual = np.full((targets, total), np.nan)
        self.filled = np.zeros((targets, total)) if lag else self.values[:targets]
        for column, unit in enumerate(encoding.units):
            source = y[:, column] if column < targets else panel.grid.values[list(encoding.past.moments)[column - targets]] / unit
            for first, at, length in zip(panel.grid.offsets, self.offsets, self.lengths, strict=False):
                own, raw = slice(at, at + length), source[first : first + length, None]
                filled = carry_forward(carry_forward(raw, encoding.fill_lag))
                if column < targets:
                    self.actual[column, own] = raw[:, 0]
                    if lag:
                        self.filled[column, own] = filled[:, 0]
                        raw, filled = changes(raw, lag), changes(filled, lag)
                # Seasonal changes set the scale; plain ones keep it above 0 for an exact cycle.
                moved = np.fmax(0.1 * np.abs(changes(raw, 1)), np.abs(changes(raw, encoding.season)))
                moved = np.where(np.isnan(moved) & ~np.isnan(raw), 0.1 * np.abs(changes(filled, 1)), moved)
                self.values[column, own] = np.nan_to_num(filled[:, 0])
                self.summary[column, own] = np.nan_to_num(np.hstack([np.zeros_like(raw), running_mean(moved), np.isnan(raw)]))
                self.summary[column, own, 0] = np.nan_to_num(filled - running_mean(raw))[:, 0]

    @property
    def width(self) -> int:
        """About how many values a position of a window takes, for sizing batches."""
        return self.encoding.targets * (self.encoding.reach + self.ahead + 64)

    def rows(self, series: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Where `(batch, steps)` places lie in the flat arrays, held within their series."""
        return self.offsets[series, None] + places.clip(0, self.sizes[series, None] - 1)

    def window(self, series: np.ndarray, firsts: np.ndarray, steps: int) -> Window:
        """`steps` positions of each of `series`, from place `firsts` on."""
        reach = self.encoding.reach
        places = firsts[:, None] + np.arange(-reach, steps + self.ahead)
        rows = self.rows(series, places)
        everything, own = torch.from_numpy(rows), rows[:, reach : reach + steps]
        return Window(
            torch.from_numpy(self.values.take(rows[:, : reach + steps], axis=1)).transpose(0, 1),
            torch.from_numpy(places[:, : reach + steps]),
            torch.from_numpy(self.summary.take(own, axis=1)).transpose(0, 1),
            Covariates(*(_gather(part, everything[:, reach : reach + steps]) for part in self.past)),
            Covariates(*(_gather(part, everything) for part in self.future)),
            _gather(self.calendar, torch.from_numpy(self.time_rows[rows])),
            self.static.at(torch.from_numpy(series)),
        )

    def outcomes(self, series: np.ndarray, places: np.ndarray, limits: np.ndarray, *, differenced: bool) -> np.ndarray:
        """`(batch, targets, steps)` targets at `places`; NaN if missing, or from a series' `limits` on."""
        found = self.actual.take(self.rows(series, places), axis=1)
        if differenced and (lag := self.encoding.difference):
            found = np.where(places < lag, np.nan, found - self.actual.take(self.rows(series, places - lag), axis=1))
        return np.where((places >= 0) & (places < limits[series, None]), found, np.nan).swapaxes(0, 1)


def _gather(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.reshape(-1)).view(*rows.shape, table.shape[1])
