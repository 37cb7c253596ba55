"""`Panel`: one or many regular series, with the role of each column."""

import copy
import datetime
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from recurra.data.axis import Axis
from recurra.data.calendar import holiday_calendar
from recurra.data.grid import Grid, build_grid, ranges
from recurra.data.roles import Names, Roles, as_names, assign_roles
from recurra.data.seasons import infer_season
from recurra.errors import InputError, counted, listing
from recurra.io.files import read_table, to_backend
from recurra.io.numbers import read_numbers
from recurra.io.pieces import can_be_pieced, is_large, read_pieces
from recurra.io.table import Reading, Table

_UNKNOWN = Axis("integer")  # until the times have been read


@dataclass(frozen=True)
class Schema:
    """What a panel is like and how it was read, without its data: enough to read newer tables alike.

    Attributes:
        given: The roles of the table's own columns. They differ from `roles` if it is `wide`.
        settled: What the table showed of its date format and decimal mark, for one too short to show it.
    """

    reading: Reading
    given: Roles
    wide: bool
    freq: str | None
    aggregate: str | None
    holidays: str | None
    roles: Roles
    axis: Axis
    settled: dict[str, str]

    def table(self, data: Any) -> Table:
        """The cells of other data."""
        table = data if isinstance(data, Table) else read_table(data, self.reading)
        table.reading, table.settled = self.reading, dict(self.settled)
        return table

    def assign(self, table: Table) -> Roles:
        """These roles, in a table whose names may differ in case."""
        names = asdict(self.given)
        names["target"] = names.pop("targets")
        if table.cells.shape[1] == 1:
            names["time"] = None
        roles = assign_roles(table, wide=self.wide, **names)
        spelled = zip((*roles.targets, *roles.covariates), (*self.given.targets, *self.given.covariates), strict=True)
        table.cells = table.cells.rename(columns=dict(spelled))
        return replace(self.given, time=roles.time, id=self.given.id and roles.id)

    def read(self, data: Any) -> "Panel":
        """Other data, with these roles and options."""
        panel = Panel.__new__(Panel)
        panel._read(data, self.reading, None, lambda table: replace(self, given=self.assign(self.table(table))))
        return panel


class NoValues(InputError):
    """No series has a target value."""


class Panel:
    """Series on a regular time axis, checked once, on entry.

    Args:
        data: A path to a file or a folder of Parquet, "-" for standard input, or a pandas, Polars or PyArrow table.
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
        mapped: Whether to prepare a file in bounded memory and map it from scratch files; by default if it is large.

    Attributes:
        notes: What was dropped or inferred, in sentences.
    """

    mapped = False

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
        mapped: bool | None = None,
    ) -> None:
        marks = [missing] if isinstance(missing, float) else as_names(missing)
        if isinstance(freq, datetime.timedelta | pd.offsets.BaseOffset):
            freq = to_offset(freq).freqstr

        def assign(table: Table) -> Schema:
            roles = assign_roles(
                table, time, target, id, wide, past=past, future=future, static=static, categorical=categorical
            )
            named = None if freq is None else str(freq)
            return Schema(table.reading, roles, wide, named, aggregate, holidays, roles, _UNKNOWN, table.settled)

        self._read(data, Reading(date_format, timezone, decimal, marks, sheet), mapped, assign)

    def _read(self, data: Any, reading: Reading, mapped: bool | None, assign: Callable[[Table], Schema]) -> None:
        if mapped and not can_be_pieced(data):
            raise InputError("mapped=True needs a Parquet file or folder, or a file of delimited text.")
        if is_large(data) if mapped is None else mapped:
            from recurra.data.mapped import MappedPanel

            with closing(read_pieces(data, reading)) as pieces:
                if (first := next(pieces, None)) is None:
                    raise InputError(f"There are no rows of data in {data}.")
                if (schema := assign(first)).given.id and not schema.wide:  # or one series is the whole table
                    self.__class__ = MappedPanel
                    return MappedPanel.prepare(self, first, pieces, schema)  # type: ignore[arg-type]
        table = read_table(data, reading)
        return self.lay_out(table, assign(table))

    def lay_out(self, table: Table, schema: Schema) -> None:
        """Set it up from a table whose columns have their roles. The schema's axis, if any, is a hint."""
        roles = stacked(table, schema.given) if schema.wide else schema.given
        grid = build_grid(table, roles, schema.freq, schema.aggregate, None if schema.axis is _UNKNOWN else schema.axis)
        self.hold(table, replace(schema, roles=roles, axis=grid.axis, settled=table.settled), grid)

    def hold(self, table: Table, schema: Schema, grid: Grid) -> None:
        """Set it up from the grid of a table."""
        self.schema, self.roles, self.holidays, self.grid = schema, schema.roles, schema.holidays, grid
        self.source, self.backend, self.notes = table.source, table.backend, table.notes
        if self.holidays is not None:
            holiday_calendar(self.holidays, grid.axis)
        if empty := [name for name in self.roles.targets if np.isnan(grid.values[name]).all()]:
            error = NoValues if len(empty) == len(self.roles.targets) else InputError
            raise error(f"In {self.source}, column '{empty[0]}' has no values to learn from.")
        if not self.lengths.all():
            self.notes.append(
                f"Left out {counted((self.lengths == 0).sum(), 'series')} with no values: "
                f"{listing(self.ids[self.lengths == 0])}."
            )
        self._trim(np.zeros(len(self), int))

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

    def select(self, series: np.ndarray) -> "Panel":
        """Some of the series, by their numbers in order, as a panel in memory."""
        grid, panel = self.grid, Panel.__new__(Panel)
        sizes = np.diff(grid.offsets)[series]
        rows = ranges(grid.offsets[series], sizes)
        values = {
            name: np.asarray(column[series if name in self.roles.static else rows])
            for name, column in grid.values.items()
        }
        for name in ("roles", "schema", "source", "backend", "notes", "holidays"):
            setattr(panel, name, getattr(self, name))
        panel.grid = replace(
            grid, ids=grid.ids[series], starts=grid.starts[series], offsets=np.r_[0, np.cumsum(sizes)], values=values
        )
        return panel

    def blocks(self) -> Iterator[tuple[np.ndarray, "Panel"]]:
        """All the series, as many at a time as are light on memory: their numbers, and their panel."""
        yield np.arange(len(self)), self

    def sample(self, turn: int = 0) -> "Panel":
        """All the series or, if they are mapped, some at random. The turns go through all of them."""
        return self

    @property
    def identity(self) -> Any:
        """Arrays that tell this data from any other."""
        return self.grid.starts, self.grid.offsets, self.lengths, self.grid.values, self.holidays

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
            raise NoValues(f"There are no values {description} in {self.source}.")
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


def stacked(table: Table, roles: Roles) -> Roles:
    """Turn a column per series into the long form."""
    if roles.id is not None:
        raise InputError("A wide table has a column per series, so it takes no id.")
    shared = table.cells[[roles.time, *roles.covariates]]
    id, target = (name + "_" * (name in shared) for name in ("series", "value"))
    table.cells = pd.concat(shared.assign(**{id: name, target: read_numbers(table, name)}) for name in roles.targets)
    return replace(roles, id=id, targets=(target,))
