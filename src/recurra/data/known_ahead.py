"""Joins known-ahead values from a second table, such as a price plan, to the ends of a panel's series."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recurra.data.clock import ranges
from recurra.data.grid import MOST_STEPS_PER_ROW, Grid, SortedRows
from recurra.data.ids import joined_names
from recurra.data.roles import assign_roles
from recurra.data.schema import Schema
from recurra.data.slicing import recoded, selected
from recurra.errors import InputError, listing
from recurra.io.files import read_table
from recurra.io.times import localized


class KnownAhead:
    """The second table, on the panel's axis.

    Attributes:
        keys: The panel's id columns that it has.
        columns: The panel's `future` columns that it has.
        used: Whether each of its series has been joined to one of the panel's.
    """

    def __init__(self, data: object, schema: Schema, steps: int | None) -> None:
        self.schema, self.steps, roles, axis = schema, steps, schema.roles, schema.axis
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

    def _matches(self, ids: np.ndarray) -> np.ndarray:
        """The position of each series among this table's, or -1. Ids match as text, so that 7 is "7"."""
        if not self.keys:
            return np.zeros(len(ids), int)
        columns = [column.to_numpy() for _, column in self.schema.id_table(ids)[list(self.keys)].items()]
        names = joined_names(columns) if len(columns) > 1 else pd.Index(columns[0]).astype(str)
        return pd.Index(self.grid.ids).astype(str).get_indexer(names)

    def join(self, grid: Grid, lengths: np.ndarray) -> Grid:
        """`grid` with these values after each series' first `lengths` steps. Its history stays as it is."""
        plan, step, which = self.grid, grid.axis.step, self._matches(grid.ids)
        self.used[which[which >= 0]] = True
        shifts, off = np.divmod(plan.starts[which] - grid.starts, step)
        if (stray := (off != 0) & (which >= 0)).any():
            raise InputError(
                f"In {self.source}, the time {grid.axis.label(plan.starts[which[stray.argmax()]])} is off the grid of "
                f"series '{grid.ids[stray.argmax()]}', which is {grid.axis} from "
                f"{grid.axis.label(grid.starts[stray.argmax()])}. Use the same times as the history."
            )
        firsts, ends = np.maximum(lengths, shifts), shifts + np.diff(plan.offsets)[which]
        ends = ends if self.steps is None else np.minimum(ends, lengths + self.steps)
        counts = np.where(which >= 0, ends - firsts, 0).clip(min=0)
        sizes = np.maximum(np.diff(grid.offsets), np.where(counts > 0, ends, 0))
        if (sizes - lengths - counts).sum(dtype=float) > MOST_STEPS_PER_ROW * grid.offsets[-1] + 1_000_000:
            raise InputError(f"The times in {self.source} lie far beyond the history. Correct them.")
        grid = selected(grid, self.schema.roles, np.arange(len(grid.ids)), sizes=sizes)
        labels = {name: pd.Index(each, str) for name, each in grid.labels.items()}
        rows, own = ranges(grid.offsets[:-1] + firsts, counts), ranges(plan.offsets[which] + firsts - shifts, counts)
        for name in self.columns:
            given = recoded(plan, name, labels)[own]
            grid.values[name][rows] = np.where(np.isnan(given), grid.values[name][rows], given)
        return replace(grid, labels={name: each.to_numpy(str) for name, each in labels.items()})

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
