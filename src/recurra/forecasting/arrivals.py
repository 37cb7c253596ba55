"""Turns what a stream is given, rows or plain values, into arrays on each series' own grid."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recurra.data.frequency import JITTER
from recurra.data.grid import LONGEST_GAP_TO_A_STRAY, Grid
from recurra.data.panel import Panel
from recurra.errors import InputError, counted, listing, suggestion
from recurra.forecasting.live import Live
from recurra.forecasting.model import Model
from recurra.io.numbers import LARGEST


class Rows(NamedTuple):
    """`(steps, columns)` values of one series from the unit `first` on, and its static values."""

    first: int
    values: np.ndarray
    static: np.ndarray


class Arrived(NamedTuple):
    """The rows of each series that a table names, with the table's `source` and `backend`."""

    series: dict[Any, Rows]
    source: str
    backend: str


class Arrivals:
    """Values are as `Steps` holds them.

    Attributes:
        columns: Those of `Rows.values`: the targets, then the `past` and `future` columns that the model reads.
    """

    def __init__(self, model: Model, live: Live) -> None:
        self.model, self.schema, self.live = model, model.schema_, live
        self.columns = (*live.targets, *live.past, *live.future)
        self._codes = {
            name: {label: code for code, label in enumerate(labels, 1)} for name, labels in live.vocabularies.items()
        }

    def read(self, rows: Any, next_step: int) -> Arrived:
        """A panel, a table, or a dict for each row. If the training data had no times, they count from `next_step`."""
        if isinstance(rows, Panel):
            grid = self.model._matching(rows).select(np.arange(len(rows))).grid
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
        needed = (*self.live.past, *given.targets * (not (schema.wide and observed)))
        needed = needed if observed or not any(map(table.has, self.live.future)) else ()
        absent: dict[str, Any] = {name: np.nan for name in (*given.targets, *given.covariates) if name not in needed}
        if "counted" in schema.settled:
            absent[given.time] = next_step + np.arange(len(table.cells))
        table.cells = table.cells.assign(**{name: value for name, value in absent.items() if not table.has(name)})
        grid = schema.grid_of(table)
        return Arrived(self._by_series(grid), table.source, table.backend)

    def _by_series(self, grid: Grid) -> dict[Any, Rows]:
        def column(name: str) -> np.ndarray:
            if name not in self._codes:
                return grid.values[name]
            codes = np.r_[self._coded(name, grid.labels[name]), np.nan]
            return codes[np.nan_to_num(grid.values[name], nan=-1).astype(int)]

        values = np.split(np.stack(list(map(column, self.columns)), axis=1), grid.offsets[1:-1])
        static = np.array(list(map(column, self.live.static))).reshape(-1, len(grid.ids)).T
        names = list(pd.DatetimeIndex(grid.ids)) if grid.ids.dtype.kind == "M" else grid.ids.tolist()
        return dict(zip(names, map(Rows, grid.starts, values, static), strict=True))

    def _coded(self, name: str, labels: np.ndarray) -> np.ndarray:
        return np.reshape([self._codes[name].get(label, 0.0) for label in labels.flat], labels.shape)

    def plain(self, given: Mapping[str, Any], allowed: tuple[str, ...], shape: tuple[int, ...]) -> np.ndarray:
        """Plain values by name, as rows of this shape."""
        rows = np.empty((*shape, len(self.columns)))
        rows.fill(np.nan)
        for name, values in given.items():
            if name not in allowed:
                raise InputError(f"'{name}' is not one of the columns {listing(allowed)}.{suggestion(name, allowed)}")
            try:
                if name in self._codes:
                    labels = np.asarray(values, object)
                    values = np.where(pd.isna(labels), np.nan, self._coded(name, labels.astype(str)))
                rows[..., self.columns.index(name)] = values
            except (ValueError, TypeError) as error:
                kind = "labels" if name in self._codes else "numbers"
                raise InputError(f"'{name}' must be {kind} of shape {shape}: {error}") from None
        if np.count_nonzero(np.abs(rows) > LARGEST):
            raise InputError("A value is too large to use. Give NaN for a missing one.")
        return rows

    def joined(self, old: Rows, new: Rows, count: int, where: str) -> Rows:
        """The rows that wait after a series' `count` steps, and its new ones, on one grid."""
        axis, problem = self.schema.axis, None
        offset, off = divmod(new.first - old.first + axis.step // 2, axis.step)
        if abs(off - axis.step // 2) > (JITTER * axis.step if axis.kind == "span" else 0):
            problem = f"is off its grid of {axis}. Correct the time"
        elif offset < 0 and count:
            latest = axis.label(old.first - axis.step)
            problem = f"is late or repeated: the stream is already at {latest}. Leave the row out"
        elif abs(offset) > len(old.values) + max(LONGEST_GAP_TO_A_STRAY, count // 2, self.live.horizon):
            problem = f"is {counted(abs(offset), 'step')} from the last row. Correct the time"
        elif (changed := np.abs(new.static - old.static) > 0).any():
            problem = f"changes the static column '{self.live.static[changed.argmax()]}'. Correct it"
        if problem:
            raise InputError(f"{where}: the row for {axis.label(new.first)} {problem}, or reset the series.")
        values = merged(old.values, new.values, offset)
        if self.schema.aggregate == "sum":  # nothing happened in a step without a row
            values[len(old.values) : max(0, offset), : len(self.live.targets)] = 0
        static = np.where(np.isnan(new.static), old.static, new.static)
        return Rows(old.first + min(offset, 0) * axis.step, values, static)


def merged(old: np.ndarray, new: np.ndarray, offset: int) -> np.ndarray:
    """`new` rows laid over `old` ones from row `offset` on, which may be negative. A missing value changes nothing."""
    early = max(0, -offset)
    rows = np.full((early + max(len(old), offset + len(new)), old.shape[1]), np.nan)
    rows[early : early + len(old)] = old
    np.copyto(rows[early + offset :][: len(new)], new, where=~np.isnan(new))
    return rows
