"""How far each value of a series stands out from its season and its neighbours."""

import numpy as np
import pandas as pd
import scipy


def standing_out(y: np.ndarray, phases: np.ndarray, window: int, *, sparse: bool = False) -> np.ndarray:
    """The values less their season and the level of the `window` steps around, in mean absolute residuals.

    It looks both ways, so it serves a fit and never a forecast. Medians are used, unless the series is `sparse`.
    """
    level = scipy.ndimage.uniform_filter1d if sparse else scipy.ndimage.median_filter
    for taken in (0, 1):  # first without the level, since the median of a square wave jumps between its two values
        rest = y - level(y, window | 1) if taken else y
        y = y - pd.Series(rest).groupby(phases).transform("mean" if sparse else "median").to_numpy()
    residuals = y - level(y, window | 1)
    return (residuals / (typical_size(residuals) + 1e-100)).clip(-200, 200)


def typical_size(residuals: np.ndarray) -> float:
    """The mean absolute residual, with outliers cut down. A running median leaves exact zeros, which do not count."""
    sizes = np.abs(residuals[residuals != 0] if np.count_nonzero(residuals) > len(residuals) / 10 else residuals)
    return float(sizes.clip(max=4 * sizes.clip(max=4 * sizes.mean()).mean()).mean())
