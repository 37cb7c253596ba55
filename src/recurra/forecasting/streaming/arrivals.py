"""Turns what a stream is given, rows or plain values, into arrays."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recurra.data.arrays import is_array
from recurra.data.grid import Grid
from recurra.data.panel import Panel
from recurra.data.schema import Schema
from recurra.errors import InputError, listing, suggestion
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.predictors.steps import StepMaker
from recurra.io.numbers import LARGEST
from recurra.io.table import Table

_MOST_TIMES_KEPT = 10_000


class Rows(NamedTuple):
    """`(steps, columns)` values of one series from the unit `first` on, and its static values."""

    first: int
    values: np.ndarray
    static: np.ndarray


def stacked(series: Mapping[Hashable, Rows]) -> Iterator[tuple[list[Hashable], np.ndarray, np.ndarray, np.ndarray]]:
    """For each group of series with equally many rows: their names, and an array of each field of their `Rows`."""
    alike = defaultdict(list)
    for name, rows in series.items():
        alike[len(rows.values)].append(name)
    for names in alike.values():
        firsts, values, static = map(np.array, zip(*(series[name] for name in names), strict=True))
        yield names, firsts, values, static


class Arrived(NamedTuple):
    """The rows of each series that a table names, with the table's `source` and `backend`.

    Attributes:
        absent: Among summed events, the steps between a series' rows that had none, and so have a sum of 0.
        revise, repeats: Whether rows may change the latest steps, and whether they may repeat those.
    """

    series: dict[Hashable, Rows]
    source: str
    backend: str
    absent: dict[Hashable, np.ndarray]
    revise: bool = False
    repeats: bool = False

    def given(self, name: Hashable) -> np.ndarray:
        """A series' values, with NaN at the steps for which no row came."""
        values = self.series[name].values
        return np.where(self.absent[name][:, None], np.nan, values) if name in self.absent else values


class Arrivals:
    """Reads a stream's rows, with their values as `Steps` holds them.

    Attributes:
        columns: Those of `Rows.values`: the targets, then the `past` and `future` columns that the model reads.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        schema, given = pipeline.schema, pipeline.schema.given
        self.pipeline = pipeline
        self.schema = schema
        self.maker = StepMaker(pipeline.reads, schema.axis)
        self.columns = (*pipeline.targets, *pipeline.past, *pipeline.future)
        self._required = {given.time, *given.id_columns, *pipeline.targets, *pipeline.past}
        self._allowed = self._required | set(given.covariates)
        special = schema.wide, schema.aggregate, given.keys, schema.reading.missing, schema.reading.date_format
        self._reads_plainly = not (any(special) or schema.settled.keys() & {"counted", "parts", "clock"})
        self._spellings: dict[int, tuple[object, ...]] = {}

    def next_rows(self, rows: object, due: Callable[[Hashable], int | None]) -> Arrived | None:
        """The quick way to read rows that each plainly hold the next step of a known series; None for anything else.

        Args:
            rows: A dict, or a `Table` of them.
            due: Gives the unit of a series' next step, or None if the series is not known.
        """
        if not self._reads_plainly:
            return None
        if isinstance(rows, Table) and len(rows.cells) and rows.cells.columns.is_unique:
            columns, source = rows.cells.columns.tolist(), rows.source
            records = (dict(zip(columns, cells, strict=True)) for cells in rows.cells.to_numpy(object))
        elif isinstance(rows, dict):
            records, source = (row for row in [rows]), "the row"
        else:
            return None
        series = {}
        for row in records:
            found = self._next_row(row, due)
            if found is None or found[0] in series:
                return None
            series[found[0]] = found[1]
        return Arrived(series, source, "pandas", {})

    def _next_row(self, row: dict, due: Callable[[Hashable], int | None]) -> tuple[Hashable, Rows] | None:
        if not self._required <= row.keys() <= self._allowed:
            return None
        given = self.schema.given
        name = row[given.id] if given.id else self.pipeline.targets[0]
        unit = due(name) if type(name) in (str, int) else None
        time = row[given.time]
        if unit is None or not isinstance(time, str | int | datetime) or time not in self._written(unit):
            return None
        values = [self._plainly(column, row.get(column)) for column in (*self.columns, *self.pipeline.static)]
        if None in values:
            return None
        changing = len(self.columns)
        return name, Rows(unit, np.array([values[:changing]], float), np.array(values[changing:], float))

    def _written(self, unit: int) -> tuple[object, ...]:
        """A unit's time, and the usual ways to write it."""
        if unit not in self._spellings:
            if len(self._spellings) >= _MOST_TIMES_KEPT:
                self._spellings.clear()
            time = self.schema.axis.times(np.array([unit])).tolist()[0]
            text = str(time)
            iso = text.replace(" ", "T")
            self._spellings[unit] = time, text, text.removesuffix(" 00:00:00"), iso, iso.replace("+00:00", "Z")
        return self._spellings[unit]

    def _plainly(self, column: str, value: object) -> float | None:
        """A number or the code of a known label; None if the value takes more reading than that, or a warning."""
        if value is None:
            return np.nan
        if column in self.maker.vocabularies:
            return self.maker.vocabularies[column].exact.get(value) if isinstance(value, str) and value else None
        low, high = self.maker.reads.ranges.get(column, (-LARGEST, LARGEST))
        return value if isinstance(value, int | float) and not (value < low or value > high) else None

    def read(self, rows: object, next_step: int, revise: bool, repeats: bool) -> Arrived:
        """A panel, a table, or a dict for each row.

        Args:
            next_step: Where the rows count from, if the training data had no times.
            revise, repeats: As in `Arrived`.
        """
        if isinstance(rows, Panel):
            grid = self.pipeline.matching(rows).select(np.arange(len(rows))).grid
            return Arrived(self._by_series(grid), rows.source, rows.backend, {})
        table = self._table(rows, next_step)
        # The gaps between revised rows are steps to leave as they are.
        schema = replace(self.schema, interpolates=False) if revise else self.schema
        if schema.aggregate == "sum":
            return self._events(schema, table)
        if (revise or repeats) and not schema.aggregate:
            table.cells = table.cells.drop_duplicates()
        return Arrived(self._by_series(schema.grid_of(table)), table.source, table.backend, {})

    def _table(self, rows: object, next_step: int) -> Table:
        """The cells of the rows, with the columns that they may leave out."""
        if isinstance(rows, float | int | np.number):
            raise InputError("update takes rows with their times. For the next value alone, use step.")
        if isinstance(rows, pd.Series) and self.schema.given.time in rows.index:
            rows = rows.to_dict()
        if isinstance(rows, Mapping) or (isinstance(rows, list) and not (rows and is_array(rows))):
            rows = pd.DataFrame([rows] if isinstance(rows, Mapping) and not any(map(np.ndim, rows.values())) else rows)
        schema, table, given = self.schema, self.schema.table(rows), self.schema.given
        # Rows that only carry future values need no other column, and a wide table's need not have every series.
        observed = any(map(table.has, given.targets))
        needed = (*self.pipeline.past, *given.targets * (not (schema.wide and observed)))
        needed = needed if observed or not any(map(table.has, self.pipeline.future)) else ()
        absent: dict[str, object] = {name: np.nan for name in (*given.targets, *given.covariates) if name not in needed}
        if "counted" in schema.settled:
            absent[given.time] = next_step + np.arange(len(table.cells))
        table.cells = table.cells.assign(**{name: value for name, value in absent.items() if not table.has(name)})
        return table

    def _events(self, schema: Schema, table: Table) -> Arrived:
        """Sums of events. Each series ends at its own last row, so that no other series' time can move it on."""
        other = replace(table, cells=table.cells.copy(), settled=dict(table.settled), notes=[])
        series = self._by_series(schema.grid_of(table))
        # A step without a row has a sum of 0, but no mean.
        means = replace(schema, aggregate="mean", interpolates=False).grid_of(other)
        empty = np.all([np.isnan(means.values[name]) for name in self.pipeline.targets], axis=0)
        absent = {}
        for (name, rows), own in zip(series.items(), np.split(empty, means.offsets[1:-1]), strict=True):
            series[name] = rows._replace(values=rows.values[: len(own)])
            absent[name] = own & (series[name].values[:, 0] == 0)
        return Arrived(series, table.source, table.backend, absent)

    def _by_series(self, grid: Grid) -> dict[Hashable, Rows]:
        self.maker.warn_of_news_in(grid)
        column = partial(self.maker.column, grid)
        values = np.split(np.stack(list(map(column, self.columns)), axis=1), grid.offsets[1:-1])
        static = np.array(list(map(column, self.pipeline.static))).reshape(-1, len(grid.ids)).T
        names = list(pd.DatetimeIndex(grid.ids)) if grid.ids.dtype.kind == "M" else grid.ids.tolist()
        return dict(zip(names, map(Rows, grid.starts, values, static), strict=True))

    def _coded(self, name: str, values: ArrayLike) -> np.ndarray:
        labels = np.asarray(values, object)
        present, codes = ~np.asarray(pd.isna(labels)), np.full(labels.shape, np.nan)
        self.maker.warn_of_new_labels(name, texts := labels[present].astype(str).tolist())
        codes[present] = self.maker.vocabularies[name].codes(texts)
        return codes

    def plain(self, given: Mapping[str, ArrayLike], allowed: tuple[str, ...], shape: tuple[int, ...]) -> np.ndarray:
        """Plain values by name, as rows of this shape."""
        rows = np.empty((*shape, len(self.columns)))
        rows.fill(np.nan)
        for name, values in given.items():
            if name not in allowed:
                raise InputError(f"'{name}' is not one of the columns {listing(allowed)}.{suggestion(name, allowed)}")
            try:
                coded = self._coded(name, values) if name in self.maker.vocabularies else values
                rows[..., self.columns.index(name)] = coded
            except (ValueError, TypeError) as error:
                kind = "labels" if name in self.maker.vocabularies else "numbers"
                raise InputError(f"'{name}' must be {kind} of shape {shape}: {error}") from None
            if name in self.maker.reads.ranges:
                self.maker.warn_of_far_values(name, rows[..., self.columns.index(name)])
        if np.count_nonzero(np.abs(rows) > LARGEST):
            raise InputError("A value is too large to use. Give NaN for a missing one.")
        return rows
