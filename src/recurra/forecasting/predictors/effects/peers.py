"""The time of year that monthly or quarterly series have in common, for those too young to show their own."""

import numpy as np
import pandas as pd

from recurra.data.clock import months_of
from recurra.forecasting.predictors.effects.block import Block
from recurra.forecasting.predictors.effects.days import YEAR, Almanac
from recurra.forecasting.predictors.effects.terms import Days

YOUNG = 2  # years
_FEWEST_PEERS = 3


def common_year(block: Block, logs: np.ndarray, almanac: Almanac) -> Days | None:
    """A column with the logarithm of each month's mean factor, less for doubt. None if the series share no pattern.

    Args:
        logs: `(series, time)`: the logarithms of the block's values, without their other effects.
    """
    assert block.steps.clock is not None
    steps, patterns = 12 // almanac.axis.step, []
    for y, clock in zip(map(pd.Series, logs), block.steps.clock.numpy(), strict=True):
        rest = y - y.rolling(steps, center=True).mean()
        if y.count() >= YOUNG * steps:
            patterns.append(rest.groupby(pd.DatetimeIndex(clock.astype("datetime64[us]")).month.to_numpy() - 1).mean())
    if len(patterns) < _FEWEST_PEERS:
        return None
    table = pd.DataFrame(patterns)
    mean = table.mean() - table.mean().mean()
    if not (share := 1 - 2 * (table.sem() ** 2).mean() / (mean.var() + 1e-100)) > 0.5:
        return None
    wide = almanac.widened()
    months = np.pad(1 + months_of(np.arange(wide.first, wide.last + 1)) % 12, 1).astype(np.int32)
    return Days([YEAR], wide.first - 1, np.r_[0, share * mean.reindex(range(12)).fillna(0)][:, None], months)
