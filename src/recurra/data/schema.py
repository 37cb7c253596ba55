"""`Schema`: how a panel was read, so that a fitted model can read newer data in the same way."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recurra.data.arrays import cells_of, is_array, is_several, with_steps
from recurra.data.axis import NAMED_SEASONS, Axis
from recurra.data.clock import DAY, HOUR, centred, local_clock
from recurra.data.event_table import Event
from recurra.data.frequency import in_zone_of, same_pace, skips_times
from recurra.data.grid import Grid, SortedRows, grid_on
from recurra.data.ids import id_types, split_names
from recurra.data.interpolation import interpolated
from recurra.data.plausibility import notes_on_unused_columns, require_absence_is_clear, require_no_strays
from recurra.data.roles import Roles, assign_roles, stacked
from recurra.data.slicing import long_table
from recurra.errors import DataWarning, InputError
from recurra.io.files import read_table
from recurra.io.table import Reading, Table

UNKNOWN = Axis("integer")  # the axis of a schema whose times have not been read yet


@dataclass(frozen=True)
class Schema:
    """What a panel is like and how it was read, without its data.

    Attributes:
        given: The roles of the table's own columns. They differ from `roles` if it is `wide`.
        holidays: The codes of all the calendars that any series follows, with commas between.
        settled: What the table showed of its date format and decimal mark, for one too short to show it.
        id_types: If there are several id columns, NumPy's letter for the kind of value in each.
        holiday_column: The id or static column that holds each series' own calendars, if they differ.
        events: The user's own events, past and future.
        interpolates: Whether short gaps in numeric `future` columns are filled.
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
    id_types: tuple[str, ...] = ()
    holiday_column: str | None = None
    events: tuple[Event, ...] = ()
    interpolates: bool = False

    def named(self, data: object) -> object:
        """Other data, with the names of the targets if it has only values, as an array has."""
        counted = "counted" in self.settled
        if isinstance(data, pd.Series) and len(self.given.targets) == 1 and (counted or data.name is None):
            return data.rename(self.given.targets[0])
        if not is_array(data):
            return data
        if not counted:
            raise InputError(
                f"The model was fitted on data with times, which an array lacks. Give a table with the column "
                f"'{self.given.time}'."
            )
        if is_several(data) and not self.given.id:
            raise InputError("The model was fitted on one series, so give it one array at a time.")
        return cells_of([np.asanyarray(data)] if self.given.id and not is_several(data) else data, self.given.targets)

    def table(self, data: object) -> Table:
        """The cells of other data."""
        table = data if isinstance(data, Table) else read_table(self.named(data), self.reading)
        table.reading, table.settled = self.reading, dict(self.settled)
        if self.axis.zone is not None:
            table.settled["offsets"] = "zone"
        table.settled["unix"] = "no" if self.axis.kind == "integer" else "yes"
        return table

    def assign(self, table: Table) -> Roles:
        """These roles, in a table whose names may differ in case."""
        given = self.given
        others = {role: getattr(given, role) for role in ("past", "future", "static", "categorical")}
        time = None if table.cells.shape[1] == 1 else given.time
        roles = assign_roles(table, time, given.targets, given.id_columns, self.wide, self.freq, **others)
        found, wanted = ((*each.targets, *each.covariates, *each.keys) for each in (roles, given))
        if found != wanted:
            table.cells = table.cells.rename(columns=dict(zip(found, wanted, strict=True)))
        return replace(given, time=roles.time, id=given.id and roles.id)

    def of_table(self, table: Table) -> "Schema":
        """This schema for another table, which it gives its roles."""
        if "counted" in self.settled and table.cells.shape[1] == len(self.given.targets) > 1:
            table.cells = with_steps(table.cells)  # a lone column is counted as it gets its role
        given = self.assign(self.table(table))
        return replace(self, given=given, id_types=id_types(table, given.keys))

    def grid_of(self, table: Table) -> Grid:
        """The rows that a stream is sent, on this axis."""
        roles = self.assign(table)
        roles = stacked(table, roles) if self.wide else roles
        return self.filled(grid_on(table, roles, self.axis, self.aggregate, repeats=False), table.notes, warn=True)

    def filled(self, grid: Grid, notes: list[str], *, warn: bool) -> Grid:
        """A grid with its `future` columns interpolated.

        Args:
            warn: Whether steps ahead get a warning too, as they must where nobody sees the notes.
        """
        if not self.interpolates:
            return grid
        found = interpolated(grid, self.roles)
        notes.extend(found.notes)
        for note in found.ahead if warn else ():
            warnings.warn(note, DataWarning, stacklevel=2)
        return found.grid

    def with_axis(self, table: Table) -> tuple["Schema", SortedRows]:
        """Read the rows of a table that has its roles, and find their axis. This schema's own, if any, is a hint."""
        roles = stacked(table, self.given) if self.wide else self.given
        rows = SortedRows(table, roles)
        axis = rows.find_axis(self.freq, self.aggregate, None if self.axis is UNKNOWN else self.axis)
        require_no_strays(rows, axis, self.aggregate == "sum")
        if self.axis is UNKNOWN:
            table.notes.extend(notes_on_unused_columns(rows))
        if self.axis is UNKNOWN and self.aggregate is None:
            require_absence_is_clear(rows, axis)
        if axis.kind == "integer" and table.settled.get("frequency") in NAMED_SEASONS:
            axis = replace(axis, anchor=table.settled["frequency"])
        return replace(self, roles=roles, axis=axis, settled=table.settled), rows

    def axis_for(self, other: "Schema") -> Axis:
        """The axis that a panel has to be moved to for a model with this schema: the fitted zone and open times."""
        own, fitted = other.axis, self.axis
        if own == fitted or own.kind == "integer" or not same_pace(own, fitted):
            return own
        times = own.times(np.zeros(1, int))
        converted = own.zone is not None and fitted.zone is not None and str(own.zone) != str(fitted.zone)
        if converted and other.aggregate and own.kind != "span":
            raise InputError(
                f"The model was fitted on steps by the clock of {fitted.zone}, but this data was combined by that of "
                f"{own.zone}. Read it with timezone='{fitted.zone}'."
            )
        converted = converted and in_zone_of(fitted, times, instants=False) is not times
        if own.fiscal and fitted.fiscal and own.fiscal.earliest is not None and fitted.fiscal.earliest is None:
            return own  # newer data may be the first to show a 53rd week
        if converted or skips_times(own) or skips_times(fitted):
            return fitted if converted else replace(fitted, zone=own.zone)
        return own

    def id_table(self, names: Iterable[object]) -> pd.DataFrame:
        """The id columns of the series with these names, a row for each."""
        codes, distinct = pd.factorize(pd.Index(names))
        if self.roles.keys:
            return split_names(distinct, self.roles.keys, self.id_types).take(codes).reset_index(drop=True)
        return pd.DataFrame(dict.fromkeys(self.roles.id_columns, distinct[codes]), pd.RangeIndex(len(codes)))

    def with_id_columns(self, table: pd.DataFrame, column: str = "series") -> pd.DataFrame:
        """A table with the id columns after its column of series names, if there are several of them.

        An id column whose name the table uses for something else gets "_id" after it.
        """
        if not self.roles.keys:
            return table
        ids, at = self.id_table(table[column]).set_axis(table.index), table.columns.get_loc(column) + 1
        ids = ids.rename(columns=lambda name: f"{name}_id" if name in table else name)
        return pd.concat([table.iloc[:, :at], ids, table.iloc[:, at:]], axis=1)

    def with_own_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """A result with the data's own id and time columns in place of `series` and `time`.

        A column keeps its name if the table uses the data's for something else, or if the data had no one such column.
        """
        roles = self.roles
        names = {"series": roles.id}
        if roles.keys or not roles.id:
            table = table.drop(columns="series", errors="ignore")
        if not self.settled.keys() & {"counted", "parts", "clock"}:
            names["time"] = roles.time
        return table.rename(columns={ours: own for ours, own in names.items() if own not in table})


def moved(grid: Grid, roles: Roles, axis: Axis, source: str) -> Grid:
    """A grid's values at the same times on another axis."""
    if grid.axis.kind == axis.kind == "span":
        return replace(grid, axis=axis)
    cells = long_table(grid, roles, keep_gaps=False)
    times = pd.DatetimeIndex(cells[roles.time])
    if axis.kind not in ("span", "open") and str(times.tz) != str(axis.zone):
        # A daily grid in another zone has one time of day, which daylight saving puts an hour off for half the year.
        clock = local_clock(times.tz_convert(axis.zone))
        off = centred(clock - axis.clock, DAY)
        clock = np.where(np.abs(off) <= HOUR, clock - off, clock)
        cells[roles.time] = Axis("day", 1, axis.zone, axis.clock).times(clock // DAY)
    return replace(grid_on(Table(cells, source), roles, axis, None, repeats=False), resolution=grid.resolution)
