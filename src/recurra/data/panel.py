"""`Panel`: one or many regular series, with the role of each column."""

import copy
import datetime
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from recurra.data import held, slicing, summary
from recurra.data.arrays import is_array, named_arrays
from recurra.data.axis import Time
from recurra.data.events import steps_within
from recurra.data.first_reading import first_schema, with_calendars, with_events
from recurra.data.grid import Grid
from recurra.data.held import AnyGrid
from recurra.data.known_ahead import Joining, KnownAhead
from recurra.data.lookup import PanelLookup
from recurra.data.mapped import blocks_of, opened, remade, sample_of, store
from recurra.data.plausibility import warn_if_unfinished
from recurra.data.roles import Names, Roles, as_names
from recurra.data.schema import Schema, moved
from recurra.data.seasons import infer_season
from recurra.errors import InputError, counted, listing
from recurra.io.files import to_backend
from recurra.io.notes import Tally, merged
from recurra.io.sql import Query
from recurra.io.table import Reading, Table


class Panel(PanelLookup):
    """One or many time series, read from a table, checked, and put on a regular time axis.

    Args:
        data: A path or URL of a file or a folder of Parquet, a glob, "-" for standard input, or a pandas, Polars or
            PyArrow table. With `query`, the SQLAlchemy URL of a database. Or a pandas Series, an array of `(steps,)`
            or `(steps, targets)`, or a list with such an array for each series.
        time: The column of dates or whole numbers, or a date and a time-of-day column.
        target: The column or columns to forecast.
        id: The column or columns that name each series. `ds`, `y` and `unique_id` need no naming, and
            time and target are inferred where only one column fits.
        past: Columns that are known only up to the origin of a forecast.
        future: Columns that are known ahead too. Rows at the end of a series whose target is empty
            carry their values.
        static: Columns with one value per series.
        freq: A pandas frequency, or a whole number for whole-number times; inferred if omitted.
        holidays: A country, or a part of one, whose public holidays are an input: "US", "AU-VIC". Or a list of
            them, or the name of a column that holds each series' own.
        events: A file or frame of your own events, past and future. It has the columns `name` and `start`, and may
            have `end`, and id or static columns for an event that concerns only some series.
        censored: A column that flags the rows where demand was at least the target's value, as in a stock-out.
        categorical: Covariates whose numbers are labels. Text columns are categorical anyway.
        wide: Whether each target column is a series of its own.
        aggregate: "sum" or "mean", to combine irregular rows to `freq`.
        date_format: A `strptime` format, such as "%d/%m/%Y".
        timezone: The zone of times that have none. Other times are converted to it.
        decimal: The decimal mark, "." or ",".
        missing: More values to read as missing, such as -200.
        sheet: The sheet of a workbook.
        encoding: The encoding of a text file, if it is not UTF-8, UTF-16 or Windows-1252.
        mapped: Whether to keep the data in scratch files instead of in memory; by default, if the file is large.

    Attributes:
        notes: What was dropped or inferred, in sentences.
        counts: What those notes count, by kind, such as "repeats".
        grid: The values, with all series end to end.
        y: The targets among them, as `(rows, targets)`.
        lengths: Each series' steps up to its last target value.
        empty_before, empty_after: For each series whose rows begin or end without a target value, how many steps do.
        mapped: Whether the values lie in scratch files, or on a cluster. Such a panel is worked on in `blocks`.
        upcoming: The series that have no target value yet, but rows ahead or a static value; None without any. Their
            `lengths` are 0, and they start after the last value of the others, or at their own first row if later.
    """

    upcoming: "Panel | None"

    def __init__(
        self,
        data: object,
        time: Names = None,
        target: Names = None,
        id: Names = None,
        past: Names = (),
        future: Names = (),
        static: Names = (),
        freq: str | int | datetime.timedelta | pd.offsets.BaseOffset | None = None,
        holidays: Names = None,
        *,
        query: str | None = None,
        events: object = None,
        censored: str | None = None,
        categorical: Names = (),
        wide: bool = False,
        aggregate: str | None = None,
        date_format: str | None = None,
        timezone: str | None = None,
        decimal: str | None = None,
        missing: str | float | Sequence[str | float] = (),
        sheet: str | None = None,
        encoding: str | None = None,
        mapped: bool | None = None,
    ) -> None:
        if is_array(data):
            if time or target or id:
                raise InputError("An array has no columns to name. Leave out time, target and id, or give a frame.")
            data, time, target, id = named_arrays(data, wide)
        if isinstance(freq, datetime.timedelta | pd.offsets.BaseOffset):
            freq = to_offset(freq).freqstr
        named = None if freq is None else str(freq)
        roles = {"time": time, "target": target, "id": id, "past": past, "future": future, "static": static}
        options = {"wide": wide, "freq": named, "aggregate": aggregate, "holidays": holidays, "censored": censored}
        assign = partial(first_schema, categorical=categorical, **roles, **options)  # type: ignore[arg-type]
        reading = Reading(date_format, timezone, decimal, as_names(missing), sheet, encoding)
        self._read(data if query is None else Query(data, query), reading, mapped, assign, events)

    @classmethod
    def like(cls, data: object, schema: Schema) -> "Panel":
        """Newer data for a model with this schema. A table gets its roles, and any data its zone and open times."""
        if not isinstance(data, Panel):
            panel = cls.__new__(cls)
            panel._read(schema.named(data), schema.reading, None, schema.of_table, newer=True)
            return panel
        if data.roles.censored and not schema.roles.censored:
            raise InputError("The model was fitted without a censored flag, so it would ignore this one. Fit it again.")
        if (axis := schema.axis_for(data.schema)) is data.axis:
            return data
        panel = data._changed(lambda _, grid: moved(grid, data.roles, axis, data.source), "")
        if data.upcoming is not None:
            panel.upcoming = data.upcoming.with_grid(moved(data.upcoming.grid, data.roles, axis, data.source))
        return panel

    @classmethod
    def of_grids(cls, grids: Iterable[AnyGrid], schema: Schema, source: str, backend: str, *, mapped: bool) -> "Panel":
        """The series of one grid or, if the panel is to be `mapped`, of many."""
        panel = cls.__new__(cls)
        panel.schema, panel.source, panel.backend, panel.mapped = schema, source, backend, mapped
        panel._take(grids, [])
        return panel

    def _read(
        self,
        data: object,
        reading: Reading,
        mapped: bool | None,
        assign: Callable[[Table], Schema],
        events: object = None,
        newer: bool = False,
    ) -> None:
        with ExitStack() as stack:
            table, self.schema, grids, self.mapped = opened(data, reading, mapped, assign, stack, warn=newer)
            self.source, self.backend = table.source, table.backend
            self._take(grids, table.notes)
        warn_if_unfinished(self.grid, self.roles, self.lengths)
        self.schema = with_calendars(self.schema, self.grid, self.notes)
        if events is not None:
            both = [panel.grid for panel in (self, self.upcoming) if panel is not None]
            self.schema = with_events(self.schema, both, events, replace(table, notes=self.notes))
        if self.upcoming is not None:
            self.upcoming.schema = self.schema

    def _take(self, grids: Iterable[AnyGrid], notes: list[str]) -> None:
        """Hold the series that have values, and set the others aside."""
        roles, empty, unseen = self.roles, [], set(self.roles.targets)
        self.empty_before, self.empty_after = dict[object, int](), dict[object, int]()

        def with_values() -> Iterator[AnyGrid]:
            for kept, rest in held.changed(partial(slicing.with_remainder, roles=roles), grids, roles):
                unseen.difference_update(rest.seen)
                empty.extend(rest.empty)
                self.empty_before |= rest.before
                self.empty_after |= rest.after
                yield kept
            if unseen:
                name = min(unseen, key=roles.targets.index)
                raise InputError(f"In {self.source}, column '{name}' has no values to learn from.")

        self._hold(list(with_values()) if not self.mapped else with_values(), "")
        self.upcoming, notes = None, merged(notes)
        self.notes = list(map(str, notes))
        self.counts = {note.kind: note.total for note in notes if isinstance(note, Tally)}
        if self.axis.hours:
            self.notes.append(f"No row is outside {self.axis.hours}, so other times get no forecast.")
        if empty:
            self._set_aside(slicing.joined(empty, self.grid.labels))

    def _set_aside(self, empty: Grid) -> None:
        """Keep as `upcoming` those of these series without values that can still be forecast."""
        grid = slicing.upcoming(empty, self.roles, self.ends.max())
        if len(lost := empty.ids[~pd.Index(empty.ids).isin(grid.ids)]):
            self.notes.append(f"Left out {counted(len(lost), 'series')} with no values: {listing(lost)}.")
        if len(grid.ids):
            self.notes.append(f"Found {counted(len(grid.ids), 'series')} with no history yet: {listing(grid.ids)}.")
            grid = grid if self.upcoming is None else slicing.joined([self.upcoming.grid, grid], self.grid.labels)
            self.upcoming = self.with_grid(slicing.selected(grid, self.roles, pd.Index(grid.ids).argsort()))

    def _hold(self, grids: Iterable[AnyGrid], description: str) -> None:
        """Take the values of one grid or, if this panel is mapped, of many."""
        found: tuple[Grid, np.ndarray, np.ndarray] | None
        if self.mapped:
            found = store(grids, self.roles, self.source)
        else:
            (grid,) = grids
            assert isinstance(grid, Grid)
            columns = [grid.values[name] for name in self.roles.targets]
            y = np.stack(columns, axis=1) if len(columns) > 1 else columns[0][:, None]
            found = grid, y, slicing.lengths_of(grid, self.roles)
        if found is None or not len(found[2]):
            raise InputError(f"There are no values {description} in {self.source}.")
        self.grid, self.y, self.lengths = found
        self.schema = self.schema if self.schema.axis is self.axis else replace(self.schema, axis=self.axis)
        self.__dict__.pop("season", None)

    def _changed(self, change: Callable[[np.ndarray, Grid], Grid], description: str) -> Self:
        """A copy with `change` made to each block, which it is given as the numbers of its series and their grid."""
        blocks = remade(self.grid, self.roles, self.mapped, lambda series, grid: (change(series, grid), None))
        return self._holding((grid for grid, _ in blocks), description)

    def _holding(self, grids: Iterable[AnyGrid], description: str = "") -> Self:
        panel = copy.copy(self)
        panel._hold(grids, description)
        return panel

    def with_grid(self, grid: Grid, roles: Roles | None = None) -> "Panel":
        """A panel in memory that is like this one, but holds other series, and has other `roles` if they are given."""
        panel = copy.copy(self)
        panel.mapped, panel.upcoming = False, None
        panel.schema = self.schema if roles is None else replace(self.schema, roles=roles)
        panel._hold([grid], "there")
        return panel

    def without_flag(self, change: Callable[[Grid], Grid]) -> Self:
        """A copy with `change` made to each block, in which the `censored` column has no role."""
        panel, roles = self._changed(lambda _, grid: change(grid), ""), self.roles
        past = tuple(name for name in roles.past if name != roles.censored)
        panel.schema = replace(self.schema, roles=replace(roles, past=past, censored=None))
        panel.grid = replace(panel.grid, values={k: v for k, v in panel.grid.values.items() if k != roles.censored})
        return panel

    def describe(self) -> str:
        """What it holds, in a phrase."""
        span = f"{self.axis.label(self.grid.starts.min())} to {self.axis.label(self.ends.max())}"
        return f"{counted(len(self), 'series')} of {listing(self.roles.targets)}, {self.axis} from {span}"

    def _facts(self) -> dict[str, str]:
        return summary.facts(self.schema, self.ids, self.lengths)

    def __repr__(self) -> str:
        return summary.as_lines(self.describe(), self._facts(), self.notes)

    def _repr_html_(self) -> str:
        first = self.select(np.arange(1))._long_table()
        return summary.as_html(self.describe(), self._facts(), self.notes, first[: max(1, self.lengths[0])].tail())

    @cached_property
    def season(self) -> int:
        """Steps per cycle: the calendar's, or the data's if times are whole numbers. 1 for none."""
        return infer_season(self.axis, self.sample_histories())

    def select(self, series: np.ndarray) -> "Panel":
        """Some of the series, by their numbers in order, as a panel in memory."""
        return self.with_grid(slicing.selected(self.grid, self.roles, series))

    def blocks(self) -> Iterator[tuple[np.ndarray, "Panel"]]:
        """All the series, as many at a time as are light on memory: their numbers, and their panel."""
        if not self.mapped:
            return iter([(np.arange(len(self)), self)])
        return ((series, self.select(series)) for series in blocks_of(self.grid))

    def sample(self, turn: int = 0) -> "Panel":
        """All the series or, if they are mapped, some at random. The turns go through all of them."""
        return self.select(sample_of(self.grid, turn)) if self.mapped else self

    @property
    def identity(self) -> tuple[object, ...]:
        """What tells this data from any other: its values, and what each of them means."""
        grid, schema = self.grid, self.schema
        meaning = repr(self.roles), repr(self.axis), self.holidays, schema.holiday_column, schema.events
        values = {name: np.asarray(column) for name, column in grid.values.items()}
        return grid.starts, grid.offsets, self.lengths, values, grid.labels, self.ids.astype(str), *meaning

    def sample_histories(self) -> list[np.ndarray]:
        """The `history` of a few hundred series at most, evenly spaced: enough to judge the whole by."""
        series = np.arange(0, len(self), max(1, len(self) // 200))
        if held.workers_with(self.grid).remote:  # one request, and not one for each series
            return list(map(self.select(series).history, range(len(series))))
        return list(map(self.history, series.tolist()))

    def _bound(self, time: Time, *, upper: bool) -> int:
        if self.grid.resolution:
            return steps_within(self.axis, time, self.grid.resolution, upper=upper)
        return self.axis.bound(time, upper=upper)

    def until(self, time: Time) -> Self:
        """What is known at `time`, inclusive: later targets and `past` values go, `future` values stay.

        A step that combines events stays only if it is over by then.
        """
        return self.cut((self._bound(time, upper=True) - self.grid.starts) // self.axis.step + 1, f"up to {time}")

    def since(self, time: Time) -> Self:
        """The rows from `time` on, inclusive."""
        skip = -((self.grid.starts - self._bound(time, upper=False)) // self.axis.step)
        panel = self._changed(lambda series, grid: slicing.trimmed(grid, self.roles, skip[series]), f"from {time} on")
        panel.empty_before = {}
        return panel

    def cut(self, lengths: np.ndarray, description: str = "there") -> Self:
        """`until`, with a number of steps for each series. Series with nothing left are dropped."""
        panel = self._changed(lambda series, grid: slicing.hidden(grid, self.roles, lengths[series]), description)
        panel.upcoming, panel.empty_after = self.upcoming if (lengths >= self.lengths).all() else None, {}
        return panel

    def with_future(self, data: object, steps: int | np.ndarray | None = None) -> Self:
        """This panel with the `future` values of a second file or frame after the end of each series.

        The table is joined on the time and on whichever id columns it has, and its values replace the panel's own. A
        series that only it names becomes `upcoming` if it gives the static columns too.

        Args:
            steps: How many steps after each series' end are needed; all that the table has by default.
        """
        ahead = KnownAhead(data, self.schema, self.ids)
        needed = np.broadcast_to(np.iinfo(np.int32).max if steps is None else steps, len(self))

        def joined(series: np.ndarray, grid: Grid) -> tuple[Grid, Joining]:
            return ahead.join(grid, self.lengths[series], needed[series])

        panel = self._holding(map(ahead.recorded, remade(self.grid, self.roles, self.mapped, joined)))
        if (new := self.upcoming) is not None:
            panel.upcoming = self.with_grid(ahead.recorded(ahead.join(new.grid, new.lengths, needed.max())))
        panel.notes = [*self.notes, *map(str, merged(ahead.notes))]
        if len((named := ahead.new_series(self.grid)).ids):
            panel._set_aside(named)
        else:
            ahead.require_used(self.source)
        return panel

    def _long_table(self) -> pd.DataFrame:
        table = slicing.long_table(self.grid, self.roles, keep_gaps=True)
        shown = table.drop(columns=[name for name in self.roles.keys if name in table])
        return self.schema.with_id_columns(shown, self.roles.id or "")

    def to_frame(self) -> Any:
        """The series as a long table, with a row for every step, in the kind of frame that they came in."""
        return to_backend(self._long_table(), self.backend)


def as_panel(data: object) -> Panel:
    """`data` itself, or the panel that a frame or a file makes with no roles named."""
    return data if isinstance(data, Panel) else Panel(data)
