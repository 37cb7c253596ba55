"""A stream's times and tables. pandas takes longer to make a small one than a step takes, so their parts are reused."""

from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from recurra.data.axis import Axis
from recurra.forecasting.pipeline import Pipeline

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # before pandas 3
    create_dataframe_from_blocks = None

_STEPS_AHEAD = 64  # how many further times are looked up along with those that are needed
_MOST_ROWS = 2000  # a larger table takes little time beside its forecasts

Block: TypeAlias = np.ndarray | ExtensionArray  # a column as pandas keeps it


class _Times(NamedTuple):
    """Some units in order, followed by one that stands for all others, and their times."""

    units: np.ndarray
    index: pd.Index
    block: Block


class Timetable:
    """`Axis.times` for units that move on a step at a time."""

    def __init__(self, axis: Axis) -> None:
        self._axis, self._known = axis, _Times(np.array([np.iinfo(np.int64).max]), pd.Index([]), np.zeros(0))

    def time(self, unit: int) -> pd.Timestamp | int:
        """The time of one unit."""
        known, rows = self._find(np.array([unit]))
        return known.index[rows[0]]

    def block(self, units: np.ndarray) -> Block:
        """The times of some units."""
        known, rows = self._find(units)
        return known.block[..., rows] if isinstance(known.block, np.ndarray) else known.block[rows]

    def _find(self, units: np.ndarray) -> tuple[_Times, np.ndarray]:
        rows = (known := self._known).units.searchsorted(units)
        if np.count_nonzero(known.units[rows] != units):
            wanted = np.union1d(units, units.max() + self._axis.step * np.arange(_STEPS_AHEAD))
            times = self._axis.times(wanted)
            self._known = known = _Times(np.append(wanted, known.units[-1]), times, _block(times))
            rows = wanted.searchsorted(units)
        return known, rows


class _Layout(NamedTuple):
    """A table for some series, with the blocks that stay the same from one step to the next and their places."""

    names: list[Hashable]
    index: pd.Index
    columns: pd.Index
    labels: list[tuple[Block, np.ndarray]]
    time: np.ndarray
    values: np.ndarray


class Tables:
    """`Pipeline.table`. A table for the same series as the last two differs from them only in its times and values."""

    def __init__(self, pipeline: Pipeline, timetable: Timetable) -> None:
        self._pipeline, self._timetable, self._latest = pipeline, timetable, list[Hashable]()
        self._ahead = np.tile(pipeline.schema.axis.step * np.arange(1, pipeline.horizon + 1), len(pipeline.targets))
        self._layout: _Layout | None = None

    def table(self, names: list[Hashable], origins: np.ndarray, values: np.ndarray) -> pd.DataFrame:
        """The `(series, targets, horizon, columns)` values of these series, forecast at these units of time."""
        if (layout := self._layout) and layout.names == names:
            blocks = [(block.copy(), place) for block, place in layout.labels]
            blocks.append((self._timetable.block((origins[:, None] + self._ahead).ravel()), layout.time))
            blocks.append((values.reshape(-1, len(layout.values)).T.copy(), layout.values))
            return create_dataframe_from_blocks(blocks, layout.index.view(), layout.columns.view())
        table = self._pipeline.table(names, origins, values, self._pipeline.schema)
        if create_dataframe_from_blocks and names == self._latest and 0 < len(table) <= _MOST_ROWS:
            places, first = np.arange(table.shape[1]), table.shape[1] - values.shape[-1]
            time = places[table.columns == "time"]
            labels = [(_block(table.iloc[:, i]), places[[i]]) for i in range(first) if i not in time]
            self._layout = _Layout(
                names, table.index.view(), table.columns.copy(deep=True), labels, time, places[first:]
            )
        self._latest = names
        return table


def _block(column: pd.Index | pd.Series) -> Block:
    plain = isinstance(column.dtype, np.dtype) and column.dtype.kind != "M"
    return column.to_numpy(copy=True)[None] if plain else column.array.copy()
