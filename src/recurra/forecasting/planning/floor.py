"""Finds the series whose steady fall is cut off by the floor at 0, which was inferred and may be wrong."""

import numpy as np

from recurra.errors import counted, listing
from recurra.forecasting.planning.outlook import Outlook
from recurra.forecasting.predictors.statistics import mean_over

_STEADY = 0.8  # the correlation of values with time, from which they count as following a line
_FEWEST_VALUES = 12  # in fewer, noise often looks steady


def notes_on_the_floor(outlook: Outlook, steps: int) -> list[str]:
    """Name the series that would pass the inferred floor within so many steps."""
    limits, count = outlook.fitted.pipeline.limits, len(outlook.origins.series)
    inferred = np.array([limits.nonnegative and floor is None for floor, _ in limits.pairs])
    length = min(max(_FEWEST_VALUES, 2 * steps, 2 * outlook.fitted.season), outlook.origins.positions.max() + 1)
    parts = outlook.parts(np.arange(count))
    falling = inferred & np.concatenate([_falls_below_zero(outlook.recent(part, length), steps) for part in parts])
    if falling.any():
        falling &= outlook.floors_and_caps[0][:count, :, 0].numpy() == 0
    if not len(ids := outlook.ids[:count][falling.any(axis=1)]):
        return []
    return [
        f"A steady fall would take {counted(len(ids), 'series')} below 0 within the horizon, but the forecast of a "
        f"series that has never been negative stops at 0: {listing(ids)}. If it can be negative, fit with "
        "nonnegative=False (--allow-negative). If it cannot, say so with bounds=(0, None) (--bounds 0,)."
    ]


def _falls_below_zero(y: np.ndarray, steps: int) -> np.ndarray:
    """Whether `(series, time, targets)` values are all above 0, and follow a line that is below 0 some steps later."""
    times = np.where(np.isnan(y), np.nan, np.arange(1 - y.shape[1], 1)[:, None])
    middle, level = mean_over(times, 1), mean_over(y, 1)
    x, deviations = times - middle[:, None], y - level[:, None]
    covariance, spread = mean_over(x * deviations, 1), mean_over(x**2, 1).clip(min=1)
    steady = covariance < -_STEADY * np.sqrt(spread * mean_over(deviations**2, 1))
    positive = ((y > 0).sum(axis=1) >= _FEWEST_VALUES) & ~(y <= 0).any(axis=1)
    return positive & steady & (level + covariance / spread * (steps - middle) < 0)
