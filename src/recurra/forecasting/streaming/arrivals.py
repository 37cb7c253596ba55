"""Turns what a stream is given, rows or plain values, into arrays on each series' own grid."""

from collections.abc import Callable, Hashable, Mapping
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recurra.data.calendar import YEAR, mean_span
from recurra.data.clock import JITTER
from recurra.data.grid import LONGEST_GAP_TO_A_STRAY, Grid
from recurra.data.panel import Panel
from recurra.errors import InputError, counted, listing, suggestion
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.predictors.steps import StepMaker
from recurra.forecasting.streaming.tables import Timetable
from recurra.io.numbers import LARGEST

_DOUBTFUL_GAP = 14  # steps; a wrong month or year skips more, and a row that merely came early skips fewer


class Rows(NamedTuple):
    """`(steps, columns)` values of one series from the unit `first` on, and its static values."""

    first: int
    values: np.ndarray
    static: np.ndarray


class Arrived(NamedTuple):
    """The rows of each series that a table names, with the table's `source` and `backend`."""

    series: dict[Hashable, Rows]
    source: str
    backend: str


class Split(NamedTuple):
    """What to do with the rows that have arrived, by series.

    Attributes:
        moves, waiting: The rows up to the last target value, and those after it.
        jumps: If that last value comes after a gap so long that its time may be mistyped, the same without it.
    """

    moves: dict[Hashable, Rows]
    waiting: dict[Hashable, Rows]
    jumps: dict[Hashable, tuple[Rows, Rows]]


class Arrivals:
    """Reads a stream's rows, with their values as `Steps` holds them.

    Attributes:
        columns: Those of `Rows.values`: the targets, then the `past` and `future` columns that the model reads.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.schema, self.maker = (
            pipeline,
            pipeline.schema,
            StepMaker(pipeline.reads, pipeline.schema.axis),
        )
        self.columns, self._targets = (*pipeline.targets, *pipeline.past, *pipeline.future), len(pipeline.targets)
        self.timetable = Timetable(self.schema.axis)
        steps_in_a_year = round(YEAR / (mean_span(self.schema.axis) or 1))
        schema, given = self.schema, self.schema.given
        self._required = {given.time, *given.id_columns, *pipeline.targets, *pipeline.past}
        self._allowed = self._required | set(given.covariates)
        special = schema.wide, schema.aggregate, given.keys, schema.reading.missing, schema.reading.date_format
        self._reads_plainly = not (any(special) or schema.settled.keys() & {"counted", "parts", "clock"})
        self._doubtful_gap = max(2, min(_DOUBTFUL_GAP, steps_in_a_year - 1))

    def next_row(self, row: object, due: Callable[[Hashable], int | None]) -> Arrived | None:
        """The quick way to read a dict that plainly holds the next step of a known series; None for anything else.

        Args:
            due: Gives the unit of a series' next step, or None if the series is not known.
        """
        schema, pipeline = self.schema, self.pipeline
        if not (self._reads_plainly and isinstance(row, dict) and self._required <= row.keys() <= self._allowed):
            return None
        name, time = row[schema.given.id] if schema.given.id else pipeline.targets[0], row[schema.given.time]
        if not isinstance(name, str | int) or (unit := due(name)) is None:
            return None
        expected = self.timetable.time(unit)
        if isinstance(time, str):
            on_time = time in (text := str(expected), text.replace(" ", "T"), text.removesuffix(" 00:00:00"))
        else:
            on_time = isinstance(time, int | datetime) and time == expected
        values = [self._plainly(column, row.get(column)) for column in (*self.columns, *pipeline.static)]
        if not on_time or None in values:
            return None
        changing, static = np.array(values[: len(self.columns)], float), np.array(values[len(self.columns) :], float)
        return Arrived({name: Rows(unit, changing[None], static)}, "the row", "pandas")

    def _plainly(self, column: str, value: object) -> float | None:
        """A number or the code of a known label; None if the value takes more reading than that."""
        if value is None:
            return np.nan
        if column in self.maker.vocabularies:
            return self.maker.vocabularies[column].exact.get(value) if isinstance(value, str) and value else None
        return value if isinstance(value, int | float) and not abs(value) > LARGEST else None

    def read(self, rows: object, next_step: int) -> Arrived:
        """A panel, a table, or a dict for each row. If the training data had no times, they count from `next_step`."""
        if isinstance(rows, Panel):
            grid = self.pipeline.matching(rows).select(np.arange(len(rows))).grid
            return Arrived(self._by_series(grid), rows.source, rows.backend)
        if isinstance(rows, float | int | np.number):
            raise InputError("update takes rows with their times. For the next value alone, use step.")
        if isinstance(rows, pd.Series) and self.schema.given.time in rows.index:
            rows = rows.to_dict()
        if isinstance(rows, Mapping | list):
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
        grid = schema.grid_of(table)
        return Arrived(self._by_series(grid), table.source, table.backend)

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

    def split(
        self, arrived: Arrived, counts: np.ndarray, dues: np.ndarray, static: np.ndarray, waiting: dict[Hashable, Rows]
    ) -> Split:
        """Check and sort new rows, given each series' steps so far, the unit of its next one and its static values."""
        found, rows = Split({}, {}, {}), list(arrived.series.values())
        # Most often a series' rows are one step that simply follows on, and nothing more needs to be done about it.
        firsts, own = np.array([each.first for each in rows]), np.array([each.static for each in rows])
        observed = ~np.isnan(np.array([each.values[0, : self._targets] for each in rows])).all(axis=1)
        simple = (counts > 0) & (firsts == dues) & observed & ((own == static) | np.isnan(own)).all(axis=1)
        for i, (name, new) in enumerate(arrived.series.items()):
            if simple[i] and len(new.values) == 1 and name not in waiting:
                found.moves[name] = Rows(new.first, new.values, static[i])
                continue
            none = Rows(dues[i], new.values[:0], static[i]) if counts[i] else new._replace(values=new.values[:0])
            joined = self._joined(waiting.get(name, none), new, counts[i], f"In {arrived.source}, series '{name}'")
            seen = np.flatnonzero(~np.isnan(joined.values[:, : self._targets]).all(axis=1))
            if not len(seen):
                found.waiting[name] = self._parted(joined, 0, 0, None)[1]
                continue
            start, previous = 0 if counts[i] else seen[0], seen[-2] + 1 if len(seen) > 1 else 0
            if seen[-1] - previous >= self._doubtful_gap and (counts[i] or previous):
                found.jumps[name] = self._parted(joined, start, previous, seen[-1])
            if self.schema.aggregate == "sum":  # nothing happened in a step that the new rows have passed over
                joined.values[start : max(0, (new.first - joined.first) // self.schema.axis.step), : self._targets] = 0
            found.moves[name], found.waiting[name] = self._parted(joined, start, seen[-1] + 1, None)
        return found

    def _parted(self, rows: Rows, start: int, end: int, stop: int | None) -> tuple[Rows, Rows]:
        """The rows from `start` up to `end`, and those from there up to `stop` without any empty ones at their end."""
        step, later = self.schema.axis.step, rows.values[end:stop]
        later = later[: np.flatnonzero(~np.isnan(later).all(axis=1)).max(initial=-1) + 1].copy()
        moving = Rows(rows.first + start * step, rows.values[start:end], rows.static)
        return moving, Rows(rows.first + end * step, later, rows.static)

    def _joined(self, old: Rows, new: Rows, count: int, where: str) -> Rows:
        """The rows that wait after a series' `count` steps, and its new ones, on one grid."""
        axis, problem = self.schema.axis, None
        offset, off = divmod(new.first - old.first + axis.step // 2, axis.step)
        if abs(off - axis.step // 2) > (JITTER * axis.step if axis.kind == "span" else 0):
            problem = f"is off its grid of {axis}. Correct the time"
        elif offset < 0 and count:
            latest = axis.label(old.first - axis.step)
            problem = f"is late or repeated: the stream is already at {latest}. Leave the row out"
        elif abs(offset) > len(old.values) + max(LONGEST_GAP_TO_A_STRAY, count // 2, self.pipeline.horizon):
            problem = f"is {counted(abs(offset), 'step')} from the last row. Correct the time"
        elif (changed := np.abs(new.static - old.static) > 0).any():
            problem = f"changes the static column '{self.pipeline.static[changed.argmax()]}'. Correct it"
        if problem:
            raise InputError(f"{where}: the row for {axis.label(new.first)} {problem}, or reset the series.")
        values = merged(old.values, new.values, offset)
        static = np.where(np.isnan(new.static), old.static, new.static)
        return Rows(old.first + min(offset, 0) * axis.step, values, static)


def merged(old: np.ndarray, new: np.ndarray, offset: int) -> np.ndarray:
    """`new` rows laid over `old` ones from row `offset` on, which may be negative. A missing value changes nothing."""
    early = max(0, -offset)
    rows = np.full((early + max(len(old), offset + len(new)), old.shape[1]), np.nan)
    rows[early : early + len(old)] = old
    np.copyto(rows[early + offset :][: len(new)], new, where=~np.isnan(new))
    return rows
