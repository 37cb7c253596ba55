"""Finds the series whose steady fall is cut off by the floor at 0, which was inferred and may be wrong."""

import numpy as np

from recurra.errors import counted, listing
from recurra.forecasting.planning.outlook import Outlook
from recurra.forecasting.predictors.statistics import mean_over

_STEADY = 0.8  # the correlation of values with time, from which they count as following a line
_FEWEST_VALUES = 12  # in fewer, noise often looks steady


def notes_on_the_floor(outlook: Outlook, steps: int) -> list[str]:
    """Name the series that have never come down to the inferred floor, and would pass it within so many steps."""
    limits, count = outlook.fitted.pipeline.limits, len(outlook.origins.series)
    inferred = np.array([limits.nonnegative and floor is None for floor, _ in limits.pairs])
    length = max(_FEWEST_VALUES, 2 * steps, 2 * outlook.fitted.season)

    def cut_off(part: np.ndarray) -> np.ndarray:
        found = _heads_below_zero(outlook.recent(part, length), steps)
        if len(rows := np.flatnonzero(found.any(axis=1))):  # only these few need their longer history read
            found[rows] &= ~(outlook.recent(part[rows]) <= 0).any(axis=1)
        return found

    job = outlook.job(cut_off, np.arange(count))
    falling = inferred & np.concatenate(list(job.results()))
    if falling.any():
        falling &= outlook.floors_and_caps[0][:count, :, 0].numpy() == 0
    if not len(ids := outlook.ids[:count][falling.any(axis=1)]):
        return []
    return [
        f"A steady fall would take {counted(len(ids), 'series')} below 0 within the horizon, but the forecast of a "
        f"series that has never been negative stops at 0: {listing(ids)}. If it can be negative, fit with "
        "nonnegative=False (--allow-negative). If it cannot, say so with bounds=(0, None) (--bounds 0,)."
    ]


def _heads_below_zero(y: np.ndarray, steps: int) -> np.ndarray:
    """Whether positive `(series, time, targets)` values follow a line that is below 0 so many steps after the last.

    A decline that levels off does not count. Its logarithms lie nearer to a line than its values do.
    """
    positive = (y > 0).sum(axis=1) >= _FEWEST_VALUES
    correlation, end = _line(y, steps)
    of_logarithms, _ = _line(np.log(y.clip(min=1e-300)), steps)
    return positive & (end < 0) & (correlation < np.minimum(-_STEADY, of_logarithms))


def _line(y: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The correlation of values with time, and where their least-squares line is some steps after the last."""
    times = np.where(np.isnan(y), np.nan, np.arange(1 - y.shape[1], 1)[:, None])
    middle, level = mean_over(times, 1), mean_over(y, 1)
    x, deviations = times - middle[:, None], y - level[:, None]
    covariance, spread = mean_over(x * deviations, 1), mean_over(x**2, 1).clip(min=1)
    correlation = covariance / np.sqrt(spread * mean_over(deviations**2, 1)).clip(min=1e-300)
    return correlation, level + covariance / spread * (steps - middle)
