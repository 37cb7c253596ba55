"""The known-ahead values of a horizon: those of a plan, and those that stand in where there is none."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recurra.data import slicing
from recurra.data.axis import Time
from recurra.data.panel import Panel
from recurra.forecasting.planning.scope import is_over, origin_unit
from recurra.forecasting.predictors.runner import Origins


def with_plan(panel: Panel, future: object, horizon: int, origin: Time | None = None) -> Panel:
    """The panel with the known-ahead values of a second table, if there is one.

    A series that lags may be forecast from the origin or the latest end, so it needs the steps up to there too.
    """
    if future is None:
        return panel
    if origin is not None:
        behind = (origin_unit(panel, origin) - panel.ends) // panel.axis.step
    else:
        behind = np.where(is_over(panel, horizon), 0, (panel.ends.max() - panel.ends) // panel.axis.step)
    return panel.with_future(future, behind + horizon)


def carried_on(panel: Panel, origins: Origins, names: Sequence[str], horizon: int) -> Panel:
    """The panel with the last value of these columns wherever they have none in a horizon. A series has one origin."""
    positions = origins.positions[:, None] + np.arange(horizon + 1)
    values = {name: panel.take(panel.grid.values[name], origins.series[:, None], positions) for name in names}
    filled = {name: pd.DataFrame(x).ffill(axis=1).to_numpy()[:, 1:] for name, x in values.items() if np.isnan(x).any()}
    return _with_values_ahead(panel, origins, filled, horizon)


def repeated(panel: Panel, origins: Origins, names: Sequence[str], horizon: int, season: int) -> Panel:
    """The panel with the last season of these columns over each horizon, whatever is planned for it."""
    positions = (origins.positions[:, None] + 1 - season + np.arange(horizon) % season).clip(min=0)
    values = {name: panel.take(panel.grid.values[name], origins.series[:, None], positions) for name in names}
    return _with_values_ahead(panel, origins, values, horizon)


def _with_values_ahead(panel: Panel, origins: Origins, values: dict[str, np.ndarray], horizon: int) -> Panel:
    if not values:
        return panel
    grid = slicing.selected(panel.grid, panel.roles, origins.series, sizes=origins.positions + 1 + horizon)
    for name, ahead in values.items():
        grid.values[name][grid.offsets[1:, None] + np.arange(-horizon, 0)] = ahead
    return panel.with_grid(grid)
