"""`Panel`: one or many regular series, with the role of each column."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from recurra.data.axis import Axis
from recurra.data.calendar import holiday_calendar
from recurra.data.files import read_table, to_backend
from recurra.data.grid import Grid, build_grid, ranges
from recurra.data.numbers import read_numbers
from recurra.data.roles import Names, Roles, as_names, assign_roles
from recurra.data.seasons import infer_season
from recurra.data.table import Reading, Table
from recurra.errors import InputError, counted, listing


class _How(NamedTuple):
    """How a panel's table was read, to read newer ones alike."""

    reading: Reading
    roles: Roles
    wide: bool
    freq: Any
    aggregate: str | None


class Panel:
    """Series on a regular time axis, checked once, on entry.

    Args:
        data: A path, "-" for standard input, or a pandas, Polars or PyArrow table.
        time: The column of dates or whole numbers, or a date and a time-of-day column.
        target: The column or columns to forecast.
        id: The column that names each series. `ds`, `y` and `unique_id` need no naming, and time and
            target are inferred where only one column fits.
        past: Columns that are known only up to the origin of a forecast.
        future: Columns that are known ahead too. Rows at the end of a series whose target is empty
            carry their values.
        static: Columns with one value per series.
        freq: A pandas frequency, or a whole number for whole-number times; inferred if omitted.
        holidays: A country, or a part of one, whose public holidays are an input: "US", "AU-VIC".
        categorical: Covariates whose numbers are labels. Text columns are categorical anyway.
        wide: Whether each target column is a series of its own.
        aggregate: "sum" or "mean", to combine irregular rows to `freq`.
        date_format, timezone, decimal, missing, sheet: See `Reading`.

    Attributes:
        notes: What was dropped or inferred, in sentences.
    """

    def __init__(
        self,
        data: Any,
        time: Names = None,
        target: Names = None,
        id: str | None = None,
        past: Names = (),
        future: Names = (),
        static: Names = (),
        freq: Any = None,
        holidays: str | None = None,
        *,
        categorical: Names = (),
        wide: bool = False,
        aggregate: str | None = None,
        date_format: str | None = None,
        timezone: str | None = None,
        decimal: str | None = None,
        missing: str | float | Sequence[str | float] = (),
        sheet: str | None = None,
    ) -> None:
        marks = [missing] if isinstance(missing, float) else as_names(missing)
        table = read_table(data, Reading(date_format, timezone, decimal, marks, sheet))
        roles = assign_roles(
            table, time, target, id, wide, past=past, future=future, static=static, categorical=categorical
        )
        self.holidays, self._how = holidays, _How(table.reading, roles, wide, freq, aggregate)
        self._set_up(table, roles, None)

    def _set_up(self, table: Table, roles: Roles, known: Axis | None) -> None:
        self.roles = roles = _stack(table, roles) if self._how.wide else roles
        self.grid = grid = build_grid(table, roles, self._how.freq, self._how.aggregate, known)
        self.source, self.backend, self.notes = table.source, table.backend, table.notes
        if self.holidays is not None:
            holiday_calendar(self.holidays, grid.axis)
        if empty := [name for name in roles.targets if np.isnan(grid.values[name]).all()]:
            raise InputError(f"In {self.source}, column '{empty[0]}' has no values to learn from.")
        if not self.lengths.all():
            self.notes.append(
                f"Left out {counted((self.lengths == 0).sum(), 'series')} with no values: "
                f"{listing(self.ids[self.lengths == 0])}."
            )
        self._trim(np.zeros(len(self), int))

    def like(self, data: Any) -> "Panel":
        """Read other data with this panel's roles and options."""
        table, names = read_table(data, self._how.reading), asdict(self._how.roles)
        names["target"] = names.pop("targets")
        if table.cells.shape[1] == 1:
            names["time"] = None
        panel = Panel.__new__(Panel)
        panel.holidays, panel._how = self.holidays, self._how
        panel._set_up(table, assign_roles(table, wide=self._how.wide, **names), self.axis)
        return panel

    def __len__(self) -> int:
        return len(self.grid.ids)

    def __repr__(self) -> str:
        return f"Panel({self.describe()})"

    def describe(self) -> str:
        """What it holds, in a phrase."""
        span = f"{self.axis.label(self.grid.starts.min())} to {self.axis.label(self.ends.max())}"
        return f"{counted(len(self), 'series')} of {listing(self.roles.targets)}, {self.axis} from {span}"

    @property
    def axis(self) -> Axis:
        """The frequency."""
        return self.grid.axis

    @property
    def ids(self) -> np.ndarray:
        """The names of the series, sorted. A lone series takes its target's name."""
        return self.grid.ids

    @cached_property
    def y(self) -> np.ndarray:
        """The targets as `(rows, targets)`, with all series end to end."""
        return np.stack([self.grid.values[name] for name in self.roles.targets], axis=1)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each series' steps up to its last target value."""
        seen = np.where(np.isnan(self.y).all(axis=1), 0, np.arange(1, len(self.y) + 1))
        firsts = self.grid.offsets[:-1]
        return (np.maximum.reduceat(seen, firsts) - firsts).clip(min=0)

    @property
    def ends(self) -> np.ndarray:
        """The axis unit of each series' last target value."""
        return self.units(np.arange(len(self)), self.lengths - 1)

    @cached_property
    def season(self) -> int:
        """Steps per cycle: the calendar's, or the data's if times are whole numbers. 1 for none."""
        return infer_season(self.axis, self.sample_histories())

    def sample_histories(self) -> list[np.ndarray]:
        """The `history` of a few hundred series at most, evenly spaced: enough to judge the whole by."""
        return [self.history(i) for i in range(0, len(self), max(1, len(self) // 200))]

    def history(self, series: int) -> np.ndarray:
        """One series' `(steps, targets)` values."""
        return self.y[self.grid.offsets[series] :][: self.lengths[series]]

    def units(self, series: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The axis units of steps `places` of `series`, which may lie past the data."""
        return self.grid.starts[series] + places * self.axis.step

    def take(self, values: np.ndarray, series: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Look up a flat column at steps `places` of `series`, with NaN outside the series."""
        offsets = self.grid.offsets
        inside = (places >= 0) & (places < np.diff(offsets)[series])
        found = values[np.where(inside, offsets[series] + places, 0)]
        found[~inside] = np.nan
        return found

    def until(self, time: Any) -> Self:
        """What is known at `time`, inclusive: later targets and `past` values go, `future` values stay."""
        return self.cut((self.axis.bound(time, upper=True) - self.grid.starts) // self.axis.step + 1, f"up to {time}")

    def since(self, time: Any) -> Self:
        """The rows from `time` on, inclusive."""
        panel = copy.copy(self)
        panel._trim(-((self.grid.starts - self.axis.bound(time, upper=False)) // self.axis.step), f"from {time} on")
        return panel

    def cut(self, lengths: np.ndarray, description: str = "there") -> Self:
        """`until`, with a number of steps for each series. Series with nothing left are dropped."""
        sizes = np.diff(self.grid.offsets)
        known = ranges(np.zeros_like(sizes), sizes) < np.repeat(lengths, sizes)
        hidden = {
            name: np.where(known, self.grid.values[name], np.nan) for name in self.roles.targets + self.roles.past
        }
        panel = copy.copy(self)
        panel._replace(replace(self.grid, values=self.grid.values | hidden))
        panel._trim(np.zeros(len(self), int), description)
        return panel

    def _replace(self, grid: Grid) -> None:
        self.grid = grid
        for name in ("y", "lengths", "season"):
            self.__dict__.pop(name, None)

    def _trim(self, skip: np.ndarray, description: str = "") -> None:
        """Start each series at its first target value from step `skip` on, and drop those with none."""
        grid = self.grid
        seen = np.r_[np.flatnonzero(~np.isnan(self.y).all(axis=1)), grid.offsets[-1]]
        firsts = seen[np.searchsorted(seen, np.minimum(grid.offsets[:-1] + skip.clip(min=0), grid.offsets[-1]))]
        kept = np.flatnonzero(firsts < grid.offsets[1:])
        if not len(kept):
            raise InputError(f"There are no values {description} in {self.source}.")
        if np.array_equal(firsts[kept], grid.offsets[:-1]):
            return
        sizes = (grid.offsets[1:] - firsts)[kept]
        rows = ranges(firsts[kept], sizes)
        values = {name: column[kept if name in self.roles.static else rows] for name, column in grid.values.items()}
        starts = self.units(kept, (firsts - grid.offsets[:-1])[kept])
        self._replace(
            replace(grid, ids=grid.ids[kept], starts=starts, offsets=np.r_[0, np.cumsum(sizes)], values=values)
        )

    def to_frame(self) -> Any:
        """The series as a long table, with a row for every step."""
        grid, sizes = self.grid, np.diff(self.grid.offsets)
        series = np.repeat(np.arange(len(self)), sizes)
        columns = {self.roles.id: grid.ids[series]} if self.roles.id else {}
        columns[self.roles.time] = self.axis.times(self.units(series, ranges(np.zeros_like(sizes), sizes)))
        for name, values in grid.values.items():
            values = values[series] if name in self.roles.static else values
            if name in grid.labels:
                values = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), grid.labels[name])
            columns[name] = values
        frame = pd.DataFrame(columns)
        known = frame[list(self.roles.future)].notna().any(axis=1) | (
            ranges(np.zeros_like(sizes), sizes) < self.lengths[series]
        )
        return to_backend(frame[known].reset_index(drop=True), self.backend)


def as_panel(data: Any) -> Panel:
    """`data` itself, or the panel that a frame or a file makes with no roles named."""
    return data if isinstance(data, Panel) else Panel(data)


def _stack(table: Table, roles: Roles) -> Roles:
    """Turn a column per series into the long form."""
    if roles.id is not None:
        raise InputError("A wide table has a column per series, so it takes no id.")
    shared = table.cells[[roles.time, *roles.covariates]]
    id, target = (name + "_" * (name in shared) for name in ("series", "value"))
    table.cells = pd.concat(shared.assign(**{id: name, target: read_numbers(table, name)}) for name in roles.targets)
    return replace(roles, id=id, targets=(target,))
