"""Known-ahead values as they were forecast at each origin, such as an archive of weather forecasts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recurra.data import slicing
from recurra.data.panel import Panel
from recurra.errors import InputError, listing
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.pipeline import Pipeline, require_future
from recurra.forecasting.planning import marginals
from recurra.forecasting.predictors.runner import Origins
from recurra.io.files import read_table
from recurra.io.times import read_times

_ISSUED = ("origin", "issued")


class Vintages:
    """A table like a plan, with a further column of the time at which each row became known."""

    def __init__(self, data: object, panel: Panel) -> None:
        schema, roles, axis = panel.schema, panel.roles, panel.axis
        table = schema.table(read_table(data, replace(schema.reading, sheet=None)))
        self.source = "the future values" if table.source == "the data" else table.source
        table.source = self.source
        if not (names := [name for name in _ISSUED if table.has(name) and name not in roles.id_columns]):
            raise InputError(
                f"A backtest needs to know when each row of {self.source} became known. Give that time in a column "
                f"'origin' or 'issued'. Its columns: {listing(table.cells.columns)}."
            )
        self.columns = tuple(filter(table.has, roles.future))
        self.keys = [table.find(roles.time), *map(table.find, filter(table.has, roles.id_columns))]
        column = table.find(names[0])
        codes, times = pd.factorize(read_times(replace(table, settled={}), column, np.zeros(len(table.cells), int)))
        units = np.array([axis.units(axis.moment(time, upper=False))[0] for time in times])[codes]
        order = times.take(codes).argsort(kind="stable")
        self.cells, self.units = table.cells.drop(columns=column).iloc[order], units[order]

    def forecast(self, pipeline: Pipeline, panel: Panel, origins: Origins) -> Distribution:
        """`Pipeline.forecast`, with each origin's latest known values in place of those that came about."""
        units, parts = panel.units(*origins), []
        for unit in np.unique(units):
            series, positions = origins.select(units == unit)
            own, ends = self._known_at(unit, panel.select(series), positions, pipeline.horizon)
            require_future(own, ends, [name for name in self.columns if name in pipeline.future], pipeline.horizon)
            parts.append(pipeline.forecast(own, ends))
        return marginals.rows_of(marginals.concatenated(parts), np.argsort(units, kind="stable").argsort())

    def _known_at(self, unit: int, panel: Panel, positions: np.ndarray, horizon: int) -> tuple[Panel, Origins]:
        rows = self.cells[self.units <= unit].drop_duplicates(self.keys, keep="last")
        if rows.empty:
            raise InputError(
                f"No row of {self.source} was known by the origin {panel.axis.label(unit)}. Start the backtest later."
            )
        unknown = replace(panel.roles, past=panel.roles.past + self.columns)
        panel = panel.with_grid(slicing.hidden(panel.grid, unknown, positions + 1))
        panel.source = f"the data as known at {panel.axis.label(unit)}"
        return panel.with_future(rows, positions + 1 + horizon - panel.lengths), Origins(
            np.arange(len(panel)), positions
        )
