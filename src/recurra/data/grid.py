"""Puts a table's rows on a regular grid: sorted, without repeats, with gaps as missing values."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recurra.data.axis import Axis
from recurra.data.clock import JITTER, centred, ranges
from recurra.data.events import Events, edges, instants, longest_pauses
from recurra.data.frequency import bin_units, in_zone_of, infer_axis, named_axis, same_pace, skips_times
from recurra.data.roles import Roles
from recurra.errors import CellError, InputError, counted, listing, require_choice
from recurra.io.notes import Tally
from recurra.io.numbers import looks_numeric, read_categories, read_flags, read_ids, read_numbers, stable_order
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
        resolution: If each step combines events, what their times are multiples of; otherwise 0.
    """

    axis: Axis
    ids: np.ndarray
    starts: np.ndarray
    offsets: np.ndarray
    values: dict[str, np.ndarray]
    labels: dict[str, np.ndarray]
    resolution: int = 0


class IrregularTimes(CellError):
    """Rows that do not fit one grid. It has the `times` and `series` of all the rows, sorted."""

    times: pd.Index
    series: np.ndarray


def grid_on(table: Table, roles: Roles, axis: Axis, aggregate: str | None, repeats: bool) -> Grid:
    """Lay rows out on an axis that is known. `repeats` is whether identical ones are dropped, and not refused."""
    rows = SortedRows(table, roles)
    rows.match(axis, aggregate)
    return rows.lay_out(axis, aggregate, repeats=repeats)


class SortedRows:
    """The rows of a table, sorted by series and time, with their row numbers for messages."""

    def __init__(self, table: Table, roles: Roles) -> None:
        self.table, self.roles = table, roles
        series, self.ids = np.zeros(len(table.cells), np.int64), np.array([*roles.targets, ""][:1], object)
        if roles.id is not None:
            series, self.ids = read_ids(table, roles.id)
        self.labels: dict[str, np.ndarray] = {}
        values = {name: read_numbers(table, name) for name in roles.targets}
        times = read_times(table, roles.time, series, np.all([np.isnan(each) for each in values.values()], axis=0))
        for name in roles.covariates:
            if name == roles.censored:
                values[name] = read_flags(table, name)
            elif name in roles.categorical:
                values[name], self.labels[name] = read_categories(table, name)
            else:
                values[name] = read_numbers(
                    table, name, " If the column holds labels, name it in categorical= (--categorical)."
                )
        self.series, self.times, self.rows, self.values = series, times, table.cells.index.to_numpy(), values
        if times.hasnans:
            table.notes.append(Tally("skipped", "Dropped ", times.isna().sum(), "empty row", " for skipped hours."))
            self._drop(times.isna())
        if (np.diff(self.series) < 0).any():
            self._keep(stable_order(self.series))
        clock = self.times.asi8 if isinstance(self.times, pd.DatetimeIndex) else self.times.to_numpy()
        if ((np.diff(clock) < 0) & (np.diff(self.series) == 0)).any():  # most tables have each series in order
            self._keep(np.lexsort((clock, self.series)))

    def _keep(self, rows: np.ndarray) -> None:
        self.series, self.times, self.rows = self.series[rows], self.times[rows], self.rows[rows]
        self.values = {name: column[rows] for name, column in self.values.items()}

    def _drop(self, unwanted: np.ndarray) -> None:
        if unwanted.all():
            raise InputError(f"There are no rows of data in {self.table.source}.")
        self._keep(np.flatnonzero(~unwanted))
        kept, self.series = np.unique(self.series, return_inverse=True)
        self.ids = self.ids[kept]

    def observed(self) -> np.ndarray:
        """Whether each row has a target value."""
        return ~np.all([np.isnan(self.values[name]) for name in self.roles.targets], axis=0)

    def _firsts(self) -> np.ndarray:
        return np.searchsorted(self.series, np.arange(len(self.ids)))

    def error(self, at: int, problem: str) -> InputError:
        """An error that names the time and the series of a row, by its position."""
        time = self.times[at]
        shown = time.date() if isinstance(time, pd.Timestamp) and time == time.normalize() else time
        of = f" of series '{self.ids[self.series[at]]}'" if self.roles.id else ""
        return self.table.error(self.roles.time, self.rows[at], f"the time {shown}{of} {problem}")

    def _irregular(self, at: int, problem: str) -> IrregularTimes:
        error = IrregularTimes(*self.error(at, problem).args)
        error.times, error.series = self.times, self.series
        return error

    def match(self, axis: Axis, aggregate: str | None) -> None:
        """Put the times on the clock of a known axis, or raise if they are of another kind."""
        if (axis.kind == "integer") == isinstance(self.times, pd.DatetimeIndex):
            kind = "whole numbers" if axis.kind == "integer" else "dates"
            raise self.error(0, f"is not like the earlier times, which are {kind}.")
        if axis.kind != "integer" and (axis.zone is None) != (self.times.tz is None):
            has = "no" if axis.zone else "a"
            raise self.error(0, f"has {has} time zone, unlike the earlier times. Write it as they were.")
        self.times = in_zone_of(axis, self.times, instants=aggregate is not None)

    def find_axis(self, freq: str | None, aggregate: str | None, known: Axis | None) -> Axis:
        """The axis that `freq` names, or the one that the times show. `known` is that of the earlier data."""
        if aggregate is not None and freq is None:
            raise InputError("aggregate needs the frequency to aggregate to. Give it with freq= (--freq).")
        if known is not None and (known.kind == "integer") == isinstance(self.times, pd.DatetimeIndex):
            known = None
        if known is not None:
            self.times = in_zone_of(known, self.times, instants=aggregate is not None)
            known = replace(known, zone=getattr(self.times, "tz", None))
        if freq is not None:
            return known if known and aggregate else named_axis(freq, self.times, keep_anchor=aggregate is None)
        if known is not None and len(self.series) < 8 * len(self.ids):  # too few rows to tell
            return known
        axis = infer_axis(self.times, self.series)
        if known is None or not same_pace(axis, known) or not (skips_times(axis) or skips_times(known)):
            return axis
        # Newer data may be the first to show a 53rd week.
        return axis if axis.fiscal and known.fiscal and self._off_grid(known)[2].any() else known

    def drop_closed(self, axis: Axis) -> None:
        """Drop the rows at times that the axis skips."""
        if axis.kind in ("open", "workday") and not (closed := self._off_grid(axis)[2]).all():
            self._drop(closed)

    def lay_out(self, axis: Axis, aggregate: str | None, *, repeats: bool, events: Events | None = None) -> Grid:
        """The rows on this axis.

        Args:
            repeats: Whether identical rows are dropped. A stream refuses them, and parts of summed steps too.
            events: Those of the whole table, if these rows are only some of its series.
        """
        static = {name: self._static(name) for name in self.roles.static}
        zeros_to = None
        if aggregate is None:
            units = self._without_repeats(self._snap(axis), repeats)
        else:
            require_choice("aggregate", aggregate, ("sum", "mean"))
            if events is None:
                events = Events(axis)
                events.add(self.times[self.observed()] if self.roles.targets else self.times)
            units, zeros_to = self._aggregate(axis, aggregate, events, streamed=not repeats)

        firsts = self._firsts()
        starts = units[firsts]
        positions = units - starts[self.series] if axis.step == 1 else (units - starts[self.series]) // axis.step
        sizes = positions[np.r_[firsts[1:], len(positions)] - 1] + 1
        zeros = None if zeros_to is None else ((zeros_to - starts) // axis.step + 1).clip(min=0)
        sizes = sizes if zeros is None else np.maximum(sizes, zeros)
        offsets, values = np.r_[0, np.cumsum(sizes)], self.values
        if sizes.sum(dtype=float) > len(positions):
            self._check_gaps(positions, sizes, axis, sparse=aggregate is not None)
            values = self._with_gaps(axis, starts, offsets, offsets[self.series] + positions, zeros)
        return Grid(axis, self.ids, starts, offsets, values | static, self.labels, events.resolution if events else 0)

    def _with_gaps(
        self, axis: Axis, starts: np.ndarray, offsets: np.ndarray, rows: np.ndarray, zeros: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """The values at these `rows` of a grid. In each series' first `zeros` steps, no row means a sum of 0."""
        absent, summed, values = np.ones(offsets[-1], bool), np.zeros(offsets[-1], bool), {}
        absent[rows] = False
        if zeros is not None:
            summed[ranges(offsets[:-1], zeros)] = True
        for name, column in self.values.items():
            values[name] = np.where(summed & (name in self.roles.targets), 0.0, np.nan)
            values[name][rows] = column
        for meaning, gaps in (("have a sum of 0", absent & summed), ("are missing values", absent & ~summed)):
            if gaps.any():
                series = offsets.searchsorted(at := gaps.argmax(), "right") - 1
                before = axis.label(starts[series] + (at - offsets[series] - 1) * axis.step)
                words = f" without a row, the first after {before}, {meaning}."
                self.table.notes.append(Tally(meaning, "", gaps.sum(), "step", words))
        return values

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

    def _off_grid(self, axis: Axis) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's unit on its series' grid, whether it was moved there, and whether it is too far away for that."""
        if axis.hours:
            slack = int(JITTER * axis.hours.interval)
            units = axis.units(self.times + pd.Timedelta(slack, "us"))
            off = self.times.asi8 - axis.times(units).asi8
            return units, off != 0, np.abs(off) > slack
        units, stray = axis.units(self.times), np.zeros(len(self.times), bool)
        if axis.kind in ("fiscal", "dates"):
            stray = Axis("day").units(axis.times(units)) != Axis("day").units(self.times)
        elif axis.kind == "workday":
            stray = np.array(list(axis.anchor))[self.times.day_of_week] == "0"
        if axis.step == 1 or not (off := centred(units - units[self._firsts()][self.series], axis.step)).any():
            return units, stray, stray
        if axis.kind == "span":
            off -= pd.Series(off).groupby(self.series).median().to_numpy().astype(np.int64)[self.series]
            # Stamps that jitter are meant to be round, if they lie about a round time.
            phase = centred(units - off, axis.step)
            off += np.where(np.abs(phase) <= JITTER * axis.step / 2, phase, 0)
        return units - off, off != 0, stray | (np.abs(off) > (JITTER * axis.step if axis.kind == "span" else 0))

    def _snap(self, axis: Axis) -> np.ndarray:
        units, moved, stray = self._off_grid(axis)
        if stray.any():
            raise self._irregular(
                int(stray.argmax()),
                f"is off the grid of {axis}. Correct it or, for irregular events, give freq= and aggregate= "
                "(--freq, --aggregate).",
            )
        if moved.any():
            self.table.notes.append(Tally("snapped", "Snapped ", moved.sum(), "time", f" to the grid of {axis}."))
        return units

    def _aggregate(self, axis: Axis, how: str, events: Events, streamed: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """Combine the rows of each step: targets by `how`, other numbers by their mean, labels by the first.

        Returns:
            The steps' units and, for sums, the unit up to which a step without a row is 0 in each series.
        """
        units, summed = bin_units(axis, self.times), how == "sum" and events.last is not None
        new = np.r_[True, (np.diff(units) != 0) | (np.diff(self.series) != 0)]
        self.table.notes.append(Tally("combined", f"Took the {how} of ", len(new), "row", f" for {axis}."))
        zeros_to = self._sum_whole_steps(axis, units, np.cumsum(new), events, streamed) if summed else None
        groups = pd.DataFrame(self.values).groupby(np.cumsum(new))
        self._keep(np.flatnonzero(new))
        for name in self.values:
            column, added = groups[name], how == "sum" and name in self.roles.targets
            self.values[name] = (
                column.first() if name in self.labels else column.sum(min_count=1) if added else column.mean()
            ).to_numpy(copy=True)
        return units[new], zeros_to

    def _sum_whole_steps(
        self, axis: Axis, units: np.ndarray, groups: np.ndarray, events: Events, streamed: bool
    ) -> np.ndarray:
        """Blank the partial steps at the ends of the data, and return the last unit that each series is known for."""
        assert events.first is not None
        assert events.last is not None
        observed, (late, early) = self.observed(), (False, False) if streamed else events.partial()
        first, last = events.first + late * axis.step, events.last - early * axis.step
        if first > last:
            raise InputError(f"{self.table.source} covers no whole step of the data {axis}. Give a shorter freq.")
        for partial, unit, verb in ((late, events.first, "starts"), (early, events.last, "ends")):
            if partial:
                self.table.notes.append(f"Left out the partial step {axis.label(unit)}: the data {verb} within it.")
        for name in self.roles.targets + self.roles.past:
            self.values[name] = np.where((units < first) | (units > last), np.nan, self.values[name])
        rows = np.flatnonzero(self.observed())
        if streamed:
            self._require_whole_steps(axis, units, rows)
        elif len(turns := np.flatnonzero(np.diff(groups[rows]))) >= 3:  # fewer say too little of the usual pauses
            opening, closing = rows[np.r_[0, turns + 1]], rows[np.r_[turns, -1]]
            pauses = longest_pauses(axis, units[opening], self.times[opening], self.times[closing])
            self.table.settled["pauses"] = ",".join(map(str, pauses))
        # Rows with an empty target after a series' last event say that it is not known from there on.
        firsts, never = self._firsts(), np.iinfo(np.int64)
        latest = np.maximum.reduceat(np.where(observed, units, never.min), firsts)
        ahead = np.where(units > latest[self.series], units - axis.step, last)
        return np.minimum(np.minimum.reduceat(ahead, firsts), last)

    def _require_whole_steps(self, axis: Axis, units: np.ndarray, rows: np.ndarray) -> None:
        """Raise if the events start later or stop sooner than they did in any step of the earlier data."""
        if "pauses" not in self.table.settled or self.times[rows].equals(axis.times(units[rows])):
            return  # rows at the very times of their steps are sums already
        now = instants(axis, self.times[rows])
        ends = rows[[now.argmin(), now.argmax()]]
        starts, stops = edges(axis, units[ends])
        pauses = (now.min() - starts[0], stops[1] - now.max())
        for at, pause, longest, side in zip(
            ends, pauses, map(int, self.table.settled["pauses"].split(",")), ("start", "end"), strict=True
        ):
            if pause > longest:
                raise self.error(
                    at,
                    f"is far from the {side} of the step {axis.label(units[at])}, so its sum would be partial. Send "
                    f"all the rows of a step together, with a row of 0 at its {side} if nothing happened then.",
                )

    def _without_repeats(self, units: np.ndarray, allowed: bool) -> np.ndarray:
        again = np.flatnonzero((np.diff(units) == 0) & (np.diff(self.series) == 0)) + 1
        if not len(again):
            return units
        if not allowed:
            raise self.error(again[0], f"is also in row {self.rows[again[0] - 1]}. Send each row once.")
        for name, column in self.values.items():
            now, before = column[again], column[again - 1]
            if (differs := (now != before) & ~(np.isnan(now) & np.isnan(before))).any():
                at = int(again[differs.argmax()])
                raise self._irregular(
                    at, f"is also in row {self.rows[at - 1]}, with another '{name}'. {self._advice_on_repeats()}"
                )
        self.table.notes.append(Tally("repeats", "Dropped ", len(again), "repeated row", "."))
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
        if any(isinstance(note, Tally) and note.kind == "headers" for note in table.notes):
            advice += " The header comes again, so if the file holds several tables, save each by itself."
        if isinstance(self.times, pd.DatetimeIndex) and self.times.tz is None and self.times.hour.any():
            advice += " If clocks went back then, name the zone with timezone= (--timezone)."
        return advice

    def _check_gaps(self, positions: np.ndarray, sizes: np.ndarray, axis: Axis, sparse: bool) -> None:
        jumps = np.diff(positions, prepend=0)
        at = int(jumps.argmax())
        first, after = np.searchsorted(self.series, [self.series[at], self.series[at] + 1])
        stray = min(at - first, after - at) <= 2 and jumps[at] > max(
            LONGEST_GAP_TO_A_STRAY, sizes[self.series[at]] // 2
        )
        # Sums of 0 are values, so a table of events may be far sparser than any other.
        most = MOST_STEPS_PER_ROW * len(positions) + (20_000_000 if sparse else 1_000_000)
        if (stray and not sparse) or sizes.sum(dtype=float) > most:
            odd = at - 1 if at - first < after - at else at
            raise self._irregular(
                odd,
                f"is {counted(jumps[at], 'step')} from its neighbour, with the data {axis}. "
                "Correct it or, if the data is this sparse, give a longer freq= with aggregate= (--freq, --aggregate).",
            )
