"""Puts a table's rows on a regular grid: sorted, without repeats, with gaps as missing values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.axis import Axis
from recurra.data.frequency import JITTER, bin_units, infer_axis, named_axis
from recurra.data.roles import Roles
from recurra.errors import InputError, counted, listing, require_choice
from recurra.io.numbers import looks_numeric, read_labels, read_numbers
from recurra.io.table import Table
from recurra.io.times import looks_like_dates, read_times

# Past these, empty steps are a mistyped time or events without a frequency, and could fill memory.
MOST_STEPS_PER_ROW = 100
LONGEST_GAP_TO_A_STRAY = 1000


@dataclass(frozen=True)
class Grid:
    """Many series in flat arrays: series `i` has rows `offsets[i]` up to `offsets[i + 1]`.

    Attributes:
        starts: The axis unit of each series' first row.
        values: Float64 by column, NaN where missing. Static columns have one value per series.
        labels: For each categorical column, the text that its values index.
    """

    axis: Axis
    ids: np.ndarray
    starts: np.ndarray
    offsets: np.ndarray
    values: dict[str, np.ndarray]
    labels: dict[str, np.ndarray]


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def build_grid(table: Table, roles: Roles, freq: Any, aggregate: str | None, known: Axis | None = None) -> Grid:
    """Read the columns that have roles and lay them out. `known` is an axis to use, not infer."""
    return _Builder(table, roles).build(freq, aggregate, known)


def grid_on(table: Table, roles: Roles, axis: Axis, aggregate: str | None, repeats: bool) -> Grid:
    """Lay rows out on an axis that is known. `repeats` is whether identical ones are dropped, and not refused."""
    builder = _Builder(table, roles)
    if (axis.kind == "integer") == isinstance(builder.times, pd.DatetimeIndex):
        raise builder._error(
            0, f"is not like the earlier times, which are {'whole numbers' if axis.kind == 'integer' else 'dates'}."
        )
    if axis.kind != "integer":
        if (axis.zone is None) != (builder.times.tz is None):
            raise builder._error(
                0, f"has {'no' if axis.zone else 'a'} time zone, unlike the earlier times. Write it as they were."
            )
        builder.times = builder.times.tz_convert(axis.zone) if axis.zone else builder.times
    return builder.lay_out(axis, aggregate, repeats)


class _Builder:
    """The rows of a table, sorted by series and time, with their row numbers for messages."""

    def __init__(self, table: Table, roles: Roles) -> None:
        self.table, self.roles = table, roles
        series, self.ids = np.zeros(len(table.cells), np.int64), np.array([roles.targets[0]], object)
        if roles.id is not None:
            series, self.ids = read_labels(table, roles.id)
            if (series < 0).any():
                raise table.error(roles.id, table.cells.index[series.argmin()], "the series is not named. Fill it in.")
        times = read_times(table, roles.time, series)
        self.labels: dict[str, np.ndarray] = {}
        values = {name: read_numbers(table, name) for name in roles.targets}
        for name in roles.covariates:
            if name in roles.categorical:
                codes, labels = read_labels(table, name)
                values[name], self.labels[name] = np.where(codes < 0, np.nan, codes), labels.astype(str)
            else:
                values[name] = read_numbers(
                    table, name, " If the column holds labels, name it in categorical= (--categorical)."
                )
        self.series, self.times, self.rows, self.values = series, times, table.cells.index.to_numpy(), values
        self._keep(np.lexsort((times.asi8 if isinstance(times, pd.DatetimeIndex) else times, series)))

    def _keep(self, rows: np.ndarray) -> None:
        self.series, self.times, self.rows = self.series[rows], self.times[rows], self.rows[rows]
        self.values = {name: column[rows] for name, column in self.values.items()}

    def _firsts(self) -> np.ndarray:
        return np.searchsorted(self.series, np.arange(len(self.ids)))

    def _error(self, at: int, problem: str) -> InputError:
        time = self.times[at]
        shown = time.date() if isinstance(time, pd.Timestamp) and time == time.normalize() else time
        of = f" of series '{self.ids[self.series[at]]}'" if self.roles.id else ""
        return self.table.error(self.roles.time, self.rows[at], f"the time {shown}{of} {problem}")

    def build(self, freq: Any, aggregate: str | None, known: Axis | None) -> Grid:
        if aggregate is not None and freq is None:
            raise InputError("aggregate needs the frequency to aggregate to. Give it with freq= (--freq).")
        if known is not None and (known.kind == "integer") == isinstance(self.times, pd.DatetimeIndex):
            known = None
        if freq is not None:
            axis = named_axis(freq, self.times, keep_anchor=aggregate is None)
        elif known is not None and len(self.series) < 8 * len(self.ids):  # too few rows to tell
            axis = known
            if axis.zone is not None and self.times.tz is not None:
                self.times = self.times.tz_convert(axis.zone)
        else:
            axis = infer_axis(self.times, self.series)
        return self.lay_out(axis, aggregate, repeats=True)

    def lay_out(self, axis: Axis, aggregate: str | None, repeats: bool) -> Grid:
        static = {name: self._static(name) for name in self.roles.static}
        units = self._snap(axis) if aggregate is None else self._aggregate(axis, aggregate)
        units = self._without_repeats(units, repeats)

        firsts = self._firsts()
        starts = units[firsts]
        places = (units - starts[self.series]) // axis.step
        sizes = np.maximum.reduceat(places, firsts) + 1
        self._check_gaps(places, sizes, axis, sparse=aggregate is not None)
        offsets = np.r_[0, np.cumsum(sizes)]
        filled = {}
        for name, column in self.values.items():
            # A step in which nothing happened has a sum of zero.
            filled[name] = np.full(offsets[-1], 0.0 if aggregate == "sum" and name in self.roles.targets else np.nan)
            filled[name][offsets[self.series] + places] = column
        if gaps := offsets[-1] - len(places):
            at = int(np.argmax(np.diff(places) > 1))
            meaning = "have a sum of 0" if aggregate == "sum" else "are missing values"
            self.table.notes.append(
                f"{counted(gaps, 'step')} without a row, the first after {axis.label(units[at])}, {meaning}."
            )
        return Grid(axis, self.ids, starts, offsets, filled | static, self.labels)

    def _static(self, name: str) -> np.ndarray:
        column, firsts = self.values.pop(name), self._firsts()
        lowest, highest = np.fmin.reduceat(column, firsts), np.fmax.reduceat(column, firsts)
        if (lowest < highest).any():
            series = int((lowest < highest).argmax())
            present = np.flatnonzero((self.series == series) & ~np.isnan(column))
            row = self.rows[present[(column[present] != column[present[0]]).argmax()]]
            problem = (
                f"a static value changes within series '{self.ids[series]}'. Make the column a past or future one."
            )
            raise self.table.error(name, row, problem)
        return lowest

    def _snap(self, axis: Axis) -> np.ndarray:
        """Each row's unit on its series' grid."""
        units, firsts = axis.units(self.times), self._firsts()
        off = (units - units[firsts][self.series] + axis.step // 2) % axis.step - axis.step // 2
        if axis.kind == "span" and off.any():
            off -= pd.Series(off).groupby(self.series).median().to_numpy().astype(np.int64)[self.series]
            # Stamps that jitter are meant to be round, if they lie about a round time.
            phase = (units - off + axis.step // 2) % axis.step - axis.step // 2
            off += np.where(np.abs(phase) <= JITTER * axis.step / 2, phase, 0)
        stray = np.abs(off) > (JITTER * axis.step if axis.kind == "span" else 0)
        if axis.kind == "workday":
            stray |= np.array(list(axis.anchor))[self.times.day_of_week] == "0"
        if stray.any():
            raise self._error(
                int(stray.argmax()),
                f"is off the grid of {axis}. Correct it or, for irregular events, give freq= and aggregate= "
                "(--freq, --aggregate).",
            )
        if off.any():
            self.table.notes.append(f"Snapped {counted(np.count_nonzero(off), 'time')} to the grid of {axis}.")
        return units - off

    def _aggregate(self, axis: Axis, how: str) -> np.ndarray:
        """Combine the rows of each step: targets by `how`, other numbers by their mean, labels by the first."""
        require_choice("aggregate", how, ("sum", "mean"))
        units = bin_units(axis, self.times)
        new = np.r_[True, (np.diff(units) != 0) | (np.diff(self.series) != 0)]
        groups = pd.DataFrame(self.values).groupby(np.cumsum(new))
        self.table.notes.append(f"Took the {how} of {counted(len(new), 'row')} for {axis}.")
        self._keep(np.flatnonzero(new))
        for name in self.values:
            column = groups[name]
            summed = how == "sum" and name in self.roles.targets
            self.values[name] = (
                column.first() if name in self.labels else column.sum(min_count=1) if summed else column.mean()
            ).to_numpy()
        return units[new]

    def _without_repeats(self, units: np.ndarray, allowed: bool) -> np.ndarray:
        again = np.flatnonzero((np.diff(units) == 0) & (np.diff(self.series) == 0)) + 1
        if len(again) and not allowed:
            raise self._error(again[0], f"is also in row {self.rows[again[0] - 1]}. Send each row once.")
        for name, column in self.values.items():
            now, before = column[again], column[again - 1]
            if (differs := (now != before) & ~(np.isnan(now) & np.isnan(before))).any():
                at = int(again[differs.argmax()])
                raise self._error(
                    at, f"is also in row {self.rows[at - 1]}, with another '{name}'. {self._advice_on_repeats()}"
                )
        if len(again):
            self.table.notes.append(f"Dropped {counted(len(again), 'repeated row')}.")
            self._keep(np.delete(np.arange(len(units)), again))
        return np.delete(units, again)

    def _advice_on_repeats(self) -> str:
        table, roles = self.table, self.roles
        advice = "Keep one row per time, or combine them with freq= and aggregate= (--freq, --aggregate)."
        if roles.id is None:
            unused = [name for name in dict.fromkeys(table.cells.columns) if name not in (roles.time, *roles.targets)]
            names = [name for name in unused if table.cells[name].ndim == 1 and not looks_like_dates(table.cells[name])]
            names = [name for name in names if not looks_numeric(table, name)] or names
            advice += (
                f" If there are several series, name their column with id= (--id): {listing(names)}." if names else ""
            )
        if isinstance(self.times, pd.DatetimeIndex) and self.times.tz is None and self.times.hour.any():
            advice += " If clocks went back then, name the zone with timezone= (--timezone)."
        return advice

    def _check_gaps(self, places: np.ndarray, sizes: np.ndarray, axis: Axis, sparse: bool) -> None:
        jumps = np.diff(places, prepend=0)
        at = int(jumps.argmax())
        first, after = np.searchsorted(self.series, [self.series[at], self.series[at] + 1])
        stray = min(at - first, after - at) <= 2 and jumps[at] > max(
            LONGEST_GAP_TO_A_STRAY, sizes[self.series[at]] // 2
        )
        if (stray and not sparse) or sizes.sum(dtype=float) > MOST_STEPS_PER_ROW * len(places) + 1_000_000:
            odd = at - 1 if at - first < after - at else at
            raise self._error(
                odd,
                f"is {counted(jumps[at], 'step')} from its neighbour, with the data {axis}. "
                "Correct it or, if the data is this sparse, give a longer freq= with aggregate= (--freq, --aggregate).",
            )
