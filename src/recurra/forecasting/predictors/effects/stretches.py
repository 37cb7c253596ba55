"""Finds stretches of the year that begin and end on the same dates, such as a high season or a works holiday."""

import numpy as np
import pandas as pd

from recurra.forecasting.predictors.effects.days import Almanac, Event
from recurra.forecasting.predictors.effects.residuals import typical_size

_SHORTEST, _LONGEST = 10, 183  # days; a shorter one is a few special days, and a longer one the rest of the year
_JUMP = 4.0  # mean absolute changes from one day to the next
_MOST_EDGES = 6  # more are a monthly pattern


def stretches(almanac: Almanac, y: np.ndarray) -> list[Event]:
    """Those in the values of each day of the almanac, with NaN where there is none. Waves would round them off."""
    values, dates = pd.Series(y), almanac.within("date")
    swings = values - values.rolling(15, 1, center=True).median()
    values = values - swings.groupby(almanac.within("weekday")).transform("median")
    changes = values.bfill(limit=3) - values.ffill(limit=3).shift()
    lasting = values[::-1].rolling(7, 3).median()[::-1] - values.rolling(7, 3).median().shift()
    if not changes.count():
        return []
    # An edge is a jump from one day to the next that lasts, and that comes on the same date each year.
    signs, noise = np.sign(changes), typical_size(changes.dropna().to_numpy()) + 1e-100
    years = (signs * np.minimum(changes.abs(), (signs * lasting).clip(lower=0)) / noise).groupby(dates)
    jumps = years.quantile(0.25, "lower").clip(lower=0) + years.quantile(0.75, "higher").clip(upper=0)
    edges = jumps[(jumps.abs() > _JUMP) & (years.count() > 1)]
    if not 1 < len(edges) <= _MOST_EDGES:
        return []
    days = pd.to_datetime((20000000 + edges.index).astype(str)).day_of_year.to_numpy()
    lengths, turns = (np.roll(days, -1) - days) % 366, edges * np.roll(edges, -1) < 0
    kept = turns & (lengths >= _SHORTEST) & (lengths <= _LONGEST)
    return [Event("dates", int(a), until=int(b)) for a, b in np.c_[edges.index, np.roll(edges.index, -1)][kept]]
