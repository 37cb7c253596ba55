"""The time of year that monthly or quarterly series have in common, for those too young to show their own."""

import numpy as np
import pandas as pd

from recurra.data.clock import DAY, months_of
from recurra.forecasting.predictors.base import TIME_OF_YEAR
from recurra.forecasting.predictors.regression.almanac import Almanac, tabulated
from recurra.forecasting.predictors.regression.rows import ObservedSteps
from recurra.forecasting.predictors.regression.terms import MarkedDays

YOUNG = 24  # months


def common_year(rows: ObservedSteps, logs: np.ndarray, almanac: Almanac) -> MarkedDays | None:
    """A column with each month's mean log factor in the older series, shrunk by how much they differ.

    None if they share no pattern.
    """
    older = (rows.counts * almanac.axis.step >= YOUNG)[rows.series]
    seasons = pd.Series(logs - rows.moving_mean(logs, 12 // almanac.axis.step))[older]
    table = seasons.groupby([rows.series[older], months_of(rows.clock[older] // DAY) % 12]).mean().unstack()
    if len(table) < 3:
        return None
    means = table.mean() - table.mean().mean()
    share = 1 - 2 * (table.sem() ** 2).mean() / (means.var() + 1e-100)
    if not share > 0.5:
        return None
    months = months_of(np.arange(almanac.wide.first, almanac.wide.last + 1)) % 12
    values = share * means.reindex(range(12)).fillna(0).to_numpy()[months]
    return tabulated(TIME_OF_YEAR, almanac.wide.first, np.tile(values[:, None], (len(almanac.calendars), 1, 1)))
