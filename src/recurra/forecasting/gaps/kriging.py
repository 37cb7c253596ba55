"""Kriging: what is usual for each step of a gap, plus the departure from it that the steps around the gap predict.

A hot day before a gap says something of the next afternoon and less of the night between. The departures'
autocovariance knows that, where a straight line between the gap's edges does not.
"""

import numpy as np
import pandas as pd
from scipy.fft import irfft, next_fast_len, rfft

from recurra.data.clock import ranges
from recurra.forecasting.gaps.estimates import CYCLES, in_parts, middle_mean
from recurra.forecasting.gaps.layout import Column

_MOST_CONTEXT = 100  # steps on each side of a gap; the solution takes time in the cube of this
_WILDEST = 8  # times a series' mean departure, so that an outlier neither sets the covariance nor spreads into a gap
_NUGGET = 0.002  # of the variance, which keeps the equations well conditioned


def kriged(column: Column, forecast: np.ndarray, season: int, period: int) -> np.ndarray:
    """An estimate for each missing value, or NaN in a gap so long that what is usual for its middle is not known.

    Args:
        forecast: For each missing value. It stands in for those that lie around another gap.
        period: The steps after which the pattern repeats, a multiple of `season`.
    """
    gaps, sizes = column.gaps, np.diff(column.offsets)
    series, values = np.repeat(np.arange(len(sizes)), sizes), column.values.copy()
    usual, values[gaps.rows] = _usual(column, series, season, period), forecast
    departures = np.nan_to_num(values - usual)
    scales = (np.bincount(series, np.abs(departures), len(sizes)) / sizes.clip(min=1)).clip(min=1e-150)
    around = Column((departures / scales[series]).clip(-_WILDEST, _WILDEST), column.offsets)

    context, longest = min(2 * season, _MOST_CONTEXT), CYCLES * period // 2
    covariance = _autocovariance(around.values, longest + 2 * context)
    found = np.full(len(values), np.nan)
    for length in np.unique(gaps.lengths[gaps.lengths <= longest]):
        known = np.r_[-context:0, length : length + context][:, None]
        weights = np.linalg.solve(covariance[abs(known - known.T)], covariance[abs(known - np.arange(length))])
        for own in map(gaps.select, in_parts(np.flatnonzero(gaps.lengths == length))):
            given = np.nan_to_num(around.take(own.series, own.firsts[:, None] + known.T))
            found[own.rows] = (given @ weights * scales[own.series, None]).ravel()
    return (usual + found)[gaps.rows]


def _usual(column: Column, series: np.ndarray, season: int, period: int) -> np.ndarray:
    """For each row: its series' median at that step of the period, moved as it is at that step of the seasons around.

    So each day of the weeks around tells of a Monday, and not the few Mondays alone.
    """
    sizes = np.diff(column.offsets)
    phases = series * period + ranges(0 * sizes, sizes) % period
    pattern = pd.Series(column.values).groupby(phases).transform("median").to_numpy()
    rest, later = Column(column.values - pattern, column.offsets), np.arange(season, CYCLES * period + 1, season)
    around = (
        rest.take(series[rows], rows[:, None] + np.r_[-later, later]) for rows in in_parts(np.arange(len(series)))
    )
    return pattern + np.concatenate([middle_mean(each, len(later)) for each in around])


def _autocovariance(values: np.ndarray, lags: int) -> np.ndarray:
    """At lags from 0, of values whose size is about 1."""
    size = next_fast_len(len(values) + lags)
    found = irfft(np.abs(rfft(values, size)) ** 2, size)[:lags] / len(values)
    found[0] += _NUGGET
    return found
