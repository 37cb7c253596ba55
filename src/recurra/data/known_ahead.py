"""Joins known-ahead values from a second table, such as a price plan, to the ends of a panel's series."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.data.clock import ranges
from recurra.data.grid import MOST_STEPS_PER_ROW, Grid, SortedRows
from recurra.data.ids import ID_NAME, joined_names
from recurra.data.interpolation import SHORT_GAP, usual_spacing
from recurra.data.roles import assign_roles
from recurra.data.schema import Schema
from recurra.data.slicing import recoded, selected
from recurra.errors import DataWarning, InputError, listing, suggestion
from recurra.io.files import read_table
from recurra.io.table import Table, as_text
from recurra.io.times import localized
from recurra.io.workers import T


class Joining(NamedTuple):
    """What one join used of the second table: the positions of its series, and whether any value. And its notes."""

    series: np.ndarray
    any_value: bool
    notes: list[str]


class KnownAhead:
    """The second table, on the panel's axis.

    Args:
        ids: The names of the panel's series.

    Attributes:
        keys: The panel's id columns that it has.
        columns: The panel's `future` columns that it has.
        used: Whether each of its series has been joined to one of the panel's.
        notes: What the joins have interpolated.
    """

    def __init__(self, data: object, schema: Schema, ids: np.ndarray) -> None:
        self.schema, self.ids = schema, ids
        roles, axis = schema.roles, schema.axis
        if not roles.future:
            raise InputError("The data has no future columns to give values for. Name them with future= (--future).")
        table = schema.table(read_table(data, replace(schema.reading, sheet=None)))
        self.source = table.source = "the future values" if table.source == "the data" else table.source
        self.keys, self.columns = (tuple(filter(table.has, names)) for names in (roles.id_columns, roles.future))
        if not self.columns:
            raise InputError(
                f"There is none of the future columns {listing(roles.future)} in {table.source}. "
                f"Its columns: {listing(table.cells.columns)}."
            )
        # A series that the panel lacks can be forecast only if this table says what it is like.
        whole = self.keys == roles.id_columns and self.keys and all(map(table.has, roles.static))
        self.static = roles.static if whole else ()
        names = (*self.keys, *self.columns, *self.static)
        table.cells = table.cells.rename(columns={table.find(name): name for name in names})
        for written in ("clock", "parts"):  # its times need not be written as the history's are
            if written in table.settled and not all(map(table.has, table.settled[written].split(","))):
                del table.settled[written]
        time = roles.time if table.has(roles.time) else None
        found = assign_roles(table, time, self.columns, self.keys, True, past=(), future=(), static=(), categorical=())
        self._check_other_columns(table, found.time)
        rows = SortedRows(
            table,
            replace(found, targets=(), future=self.columns, static=self.static, categorical=roles.categorical),
        )
        if axis.zone is not None and isinstance(rows.times, pd.DatetimeIndex) and rows.times.tz is None:
            rows.times = localized(table, roles.time, rows.times, rows.series, axis.zone, rows.rows)
        rows.match(axis, schema.aggregate)
        if schema.aggregate is None:
            rows.drop_closed(axis)
        self.grid = rows.lay_out(axis, schema.aggregate and "mean", repeats=True)
        self.used = np.zeros(len(self.grid.ids), bool)
        self.notes = list[str]()
        self._any_value_used = False
        self._spacing = usual_spacing(self.grid, self.columns) if schema.interpolates else 1

    def _check_other_columns(self, table: Table, time: str) -> None:
        """Raise if a column that would be ignored seems meant as one of the id or `future` columns that it lacks."""
        roles, given = self.schema.roles, self.schema.given
        lacking = [name for name in (*given.id_columns, *roles.future) if not table.has(name)]
        if not lacking:
            return
        times = ",".join([time, *(table.settled.get(written, "") for written in ("clock", "parts"))]).split(",")
        known = {table.find(name) for name in (*times, *given.id_columns, *given.targets) if name and table.has(name)}
        known |= {table.find(name) for name in (*given.past, *given.future) if table.has(name)}
        if self.keys or not given.id_columns:  # otherwise a static column may be meant to pick the series
            known |= {table.find(name) for name in given.static if table.has(name)}
        others = [name for name in table.cells.columns if name not in known]
        for name in others:
            for wanted in lacking:
                names_series = wanted in given.id_columns and self._names_series(table, name, wanted)
                if names_series or suggestion(name, [wanted]) or suggestion(wanted, [name]):
                    role = "id" if wanted in given.id_columns else "future"
                    raise InputError(
                        f"In {self.source}, column '{name}' would be ignored, and the {role} column '{wanted}' is "
                        f"absent. Give it as '{wanted}' or, if it means something else, leave it out."
                    )
        if others:
            message = f"Ignored {listing(others)} in {self.source}, which has no column {listing(lacking)}."
            warnings.warn(message, DataWarning, stacklevel=2)

    def _names_series(self, table: Table, name: str, key: str) -> bool:
        """Whether a column picks series: by its name, or because most of its values are those of the id column."""
        if not self.keys and (ID_NAME.fullmatch(str(name)) or name in self.schema.roles.static):
            return True
        values = as_text(table.cells[name].drop_duplicates())
        return bool(values.isin(self.schema.id_table(self.ids)[key].astype(str)).mean() > 0.5)

    def require_used(self, source: str) -> None:
        """After every `join`: raise if the table has changed nothing, and name the series whose ids may be mistyped."""
        if not self.used.any():
            raise InputError(
                f"None of the series in {self.source} is in {source}: it has {listing(self.grid.ids, 3)}, and "
                f"the history {listing(self.ids, 3)}. Write the ids alike."
            )
        if not self._any_value_used:
            axis = self.grid.axis
            last = (self.grid.starts + (np.diff(self.grid.offsets) - 1) * axis.step).max()
            raise InputError(
                f"No value in {self.source} lies within the horizon, which follows the history in {source}: its rows "
                f"run from {axis.label(self.grid.starts.min())} to {axis.label(last)}. Correct its times."
            )
        if not self.used.all() and (self._matches(self.ids) < 0).any():
            message = f"Ignored the series in {self.source} that {source} lacks: {listing(self.grid.ids[~self.used])}."
            warnings.warn(message, DataWarning, stacklevel=2)

    def _matches(self, ids: np.ndarray) -> np.ndarray:
        """The position of each series among this table's, or -1. Ids match as text, so that 7 is "7"."""
        if not self.keys:
            return np.zeros(len(ids), int)
        columns = [column.to_numpy() for _, column in self.schema.id_table(ids)[list(self.keys)].items()]
        names = joined_names(columns) if len(columns) > 1 else pd.Index(columns[0]).astype(str)
        return pd.Index(self.grid.ids).astype(str).get_indexer(names)

    def join(self, grid: Grid, lengths: np.ndarray, steps: np.ndarray) -> tuple[Grid, Joining]:
        """`grid` with these values for the `steps` after each series' first `lengths`. Its history stays as it is.

        It may run on a worker, so the result has to be `recorded` here.
        """
        plan, step, which = self.grid, grid.axis.step, self._matches(grid.ids)
        any_value, notes = False, list[str]()
        shifts, off = np.divmod(plan.starts[which] - grid.starts, step)
        if (stray := (off != 0) & (which >= 0)).any():
            raise InputError(
                f"In {self.source}, the time {grid.axis.label(plan.starts[which[stray.argmax()]])} is off the grid of "
                f"series '{grid.ids[stray.argmax()]}', which is {grid.axis} from "
                f"{grid.axis.label(grid.starts[stray.argmax()])}. Use the same times as the history."
            )
        firsts, ends = np.maximum(lengths, shifts), shifts + np.diff(plan.offsets)[which]
        # A gap at the end of the horizon is filled from the next value, and a coarser feed's last value holds a while.
        ends = np.minimum(ends, lengths + steps + max(self._spacing, SHORT_GAP))
        counts = np.where(which >= 0, ends - firsts, 0).clip(min=0)
        sizes = np.maximum(np.diff(grid.offsets), np.where(counts > 0, ends + self._spacing - 1, 0))
        if (sizes - lengths - counts).sum(dtype=float) > MOST_STEPS_PER_ROW * grid.offsets[-1] + 1_000_000:
            raise InputError(f"The times in {self.source} lie far beyond the history. Correct them.")
        series, kept = np.arange(len(grid.ids)), np.maximum(np.diff(grid.offsets), np.minimum(sizes, lengths + steps))
        grid = selected(grid, self.schema.roles, series, sizes=sizes)
        labels = {name: pd.Index(each, str) for name, each in grid.labels.items()}
        rows, own = ranges(grid.offsets[:-1] + firsts, counts), ranges(plan.offsets[which] + firsts - shifts, counts)
        within = rows < np.repeat(grid.offsets[:-1] + lengths + steps, counts)
        for name in self.columns:
            given = recoded(plan, name, labels)[own]
            any_value |= not np.isnan(given[within]).all()
            grid.values[name][rows] = np.where(np.isnan(given), grid.values[name][rows], given)
        grid = replace(grid, labels={name: each.to_numpy(str) for name, each in labels.items()})
        grid = selected(self.schema.filled(grid, notes, warn=True), self.schema.roles, series, sizes=kept)
        return grid, Joining(which[which >= 0], any_value, notes)

    def recorded(self, joined: tuple[T, Joining]) -> T:
        """The grid of a `join`, having noted what that used."""
        grid, joining = joined
        self.used[joining.series] = True
        self._any_value_used |= joining.any_value
        self.notes += joining.notes
        return grid

    def new_series(self, like: Grid) -> Grid:
        """Its series that no `join` has met, with the columns of `like`, if it has their static values."""
        roles, series = self.schema.roles, np.flatnonzero(~self.used & bool(self.static))
        grid = selected(self.grid, roles, series)
        values = {name: grid.values.get(name, np.full(grid.offsets[-1], np.nan)) for name in like.values}
        try:
            ids = grid.ids.astype(like.ids.dtype) if like.ids.dtype != object else grid.ids.astype(str).astype(object)
        except ValueError:
            ids = grid.ids
        return replace(grid, ids=ids, values=values | {name: values[name][: len(series)] for name in roles.static})
