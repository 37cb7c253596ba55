"""Summaries of arrays that have missing values."""

import numpy as np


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
