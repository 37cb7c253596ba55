"""Summaries of arrays that have missing values, and the probabilities at which a sample's quantiles are taken."""

from collections.abc import Sequence

import numpy as np

from recurra.forecasting.distribution import Probabilities, bound_probabilities

_GRID = (0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99)


def grid_with(levels: Sequence[float]) -> Probabilities:
    """The probabilities of the bounds at these levels, and enough others to interpolate any level."""
    return tuple(sorted({*_GRID, *bound_probabilities(levels)}))


def changes(y: np.ndarray, lag: int) -> np.ndarray:
    """Each value less the one `lag` steps before; NaN for the first `lag`."""
    result = np.full_like(y, np.nan)
    result[lag:] = y[lag:] - y[:-lag]
    return result


def mean_over(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """`np.nanmean`, without its warning where there is nothing to average."""
    count = (~np.isnan(values)).sum(axis=axis)
    return np.nansum(values, axis=axis) / np.where(count, count, np.nan)


def mean_change(y: np.ndarray) -> np.ndarray:
    """For each column, the mean size of the change from one value to the next."""
    steps = [np.abs(np.diff(column[~np.isnan(column)])) for column in y.T]
    return np.array([each.mean() if len(each) else 0 for each in steps])
