"""`PanelLookup`: the part of a `Panel` that looks up what it holds, and changes nothing."""

import numpy as np
import pandas as pd

from recurra.data.axis import Axis
from recurra.data.grid import Grid
from recurra.data.roles import Roles, as_names
from recurra.data.schema import Schema
from recurra.data.traits import calendar_codes


class PanelLookup:
    """A series is given by its number, and a step by its position in that series. `Panel` describes the attributes."""

    schema: Schema
    grid: Grid
    y: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.grid.ids)

    @property
    def roles(self) -> Roles:
        """Which column is what."""
        return self.schema.roles

    @property
    def holidays(self) -> str | None:
        """All the `calendars` as one code, with commas between."""
        return self.schema.holidays

    @property
    def calendars(self) -> tuple[str, ...]:
        """The codes of the calendars whose holidays are an input to any series."""
        return calendar_codes(as_names(self.holidays))

    @property
    def axis(self) -> Axis:
        """The frequency."""
        return self.grid.axis

    @property
    def ids(self) -> np.ndarray:
        """The names of the series, sorted. A lone series takes its target's name."""
        return self.grid.ids

    def id_table(self) -> pd.DataFrame:
        """The id columns, with a row for each series."""
        return self.schema.id_table(self.ids)

    @property
    def ends(self) -> np.ndarray:
        """The axis unit of each series' last target value."""
        return self.units(np.arange(len(self)), self.lengths - 1)

    def history(self, series: int) -> np.ndarray:
        """One series' `(steps, targets)` values."""
        first = self.grid.offsets[series]
        return self.y[first : first + self.lengths[series]]

    def times(self, series: int) -> pd.Index:
        """The time of each step of one series' `history`."""
        return self.axis.times(self.units(np.array(series), np.arange(self.lengths[series])))

    def units(self, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The axis units of steps `positions` of `series`, which may lie past the data."""
        return self.grid.starts[series] + positions * self.axis.step

    def take(self, values: np.ndarray, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Look up a flat column at steps `positions` of `series`, with NaN outside the series."""
        offsets = self.grid.offsets
        inside = (positions >= 0) & (positions < np.diff(offsets)[series])
        found = values[offsets[series] + np.where(inside, positions, 0)]
        found[~inside] = np.nan
        return found

    def actual(self, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """`take` the targets that forecasts are judged by. A censored one is missing, since it is only a bound."""
        found = self.take(self.y, series, positions)
        if self.roles.censored:
            found[self.take(self.grid.values[self.roles.censored], series, positions) > 0] = np.nan
        return found
