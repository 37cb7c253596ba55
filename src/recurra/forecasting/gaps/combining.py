"""Combines the estimates, and sets the bounds, by what would have been right for gaps that are made on purpose."""

from typing import NamedTuple

import numpy as np

from recurra.data.panel import Panel
from recurra.forecasting.distribution import Probabilities
from recurra.forecasting.gaps.estimates import BothWays, Forecast, Interpolator
from recurra.forecasting.gaps.kriging import kriged
from recurra.forecasting.gaps.layout import Column, trial
from recurra.forecasting.predictors.seasons import Seasons

_FURTHEST = 4.0  # standard deviations; an interpolation that strays further from the forecasts rests on an outlier
_PENALTY = 12.0  # on the squared weights, so that a handful of trial gaps moves the forecasts little
_PRIOR_GAPS = 10  # the network's own bounds count as much as this many trial gaps
# The bounds' least and largest factor. Errors that need a larger one had forecasts without width, which none can mend.
_FACTORS = 0.02, 3.0
_ROOM = 1.3  # deviations between a median and the floor, which an 80% interval needs
_ROUNDS = 15  # of reweighting, which takes least squares to least absolute errors


class Estimates(NamedTuple):
    """For each missing value: the forecast, each interpolation's distance from it in deviations, and about its gap.

    Attributes:
        bands: `Gaps.bands`, or -1 for a gap at the end of a series.
        sample_weights: The share of an independent error that it makes up. The values of one gap err together, so a
            gap counts as the fourth root of its length.
    """

    forecast: Forecast
    moves: np.ndarray
    bands: np.ndarray
    sample_weights: np.ndarray


class Filler:
    """Fills a column whose known effects have been taken out."""

    def __init__(self, like: Panel, seasons: Seasons, probabilities: Probabilities, nonnegative: bool) -> None:
        self._forecaster = BothWays(like, seasons, probabilities, nonnegative)
        self._interpolator = Interpolator(like.axis, seasons.whole, seasons.long)
        self._seasons, self._probabilities = seasons, np.array(probabilities)

    def fill(self, column: Column) -> np.ndarray:
        """A row for each of `column.gaps.rows`, with the value and then its bounds."""
        real = self._estimates(column)
        values, deviations, distances, least, floor = real.forecast
        # A lower bound at the floor stands for a mass there, which no later move or calibration takes away.
        at_floor = (values[:, None] + distances <= floor[:, None]) & (self._probabilities < 0.5)
        if (inner := np.logical_and(*column.sides(column.gaps))).any():
            hidden, actual = trial(column, column.gaps.select(inner))
            tried = self._estimates(hidden)
            errors = (actual[hidden.gaps.rows] - tried.forecast.median) / tried.forecast.deviation
            # Where the floor is likely, as in a shop at night, an error says little of how good the forecast was.
            room = (tried.forecast.median - tried.forecast.floor) / tried.forecast.deviation
            scored = ~np.isnan(errors) & (tried.bands >= 0) & (room > 0)
            for band in np.intersect1d(tried.bands[scored], real.bands):
                own, rows = scored & (tried.bands == band), real.bands == band
                weights = _weights(tried.moves[own], errors[own], tried.sample_weights[own])
                values[rows] += deviations[rows] * (real.moves[rows] @ weights)
                if (own := own & (room > _ROOM)).any():
                    bounds = tried.forecast.distances[own] / tried.forecast.deviation[own, None]
                    distances[rows] *= self._factors(
                        errors[own] - tried.moves[own] @ weights, bounds, tried.sample_weights[own]
                    )
        distances = np.where(at_floor, np.minimum(distances, (floor - values)[:, None]), distances)
        return np.c_[values, values[:, None] + _nested(distances, least)]

    def _estimates(self, column: Column) -> Estimates:
        gaps, forecast = column.gaps, self._forecaster.forecast(column)
        median = forecast.median.clip(forecast.floor)
        by_kriging = kriged(column, median, self._seasons.whole, self._seasons.period) - median
        moves = np.c_[self._interpolator.moves(column, median), by_kriging] / forecast.deviation[:, None]
        bands = np.where(np.logical_and(*column.sides(gaps)), gaps.bands, -1)
        moves = np.nan_to_num(moves).clip(-_FURTHEST, _FURTHEST) * (median > forecast.floor)[:, None]
        return Estimates(forecast, moves, gaps.per_row(bands), gaps.per_row(gaps.lengths**-0.75))

    def _factors(self, errors: np.ndarray, distances: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
        """What the distances to each level's pair of bounds must be multiplied by to hold that share of the errors."""
        low, high, count = distances[:, 0::2], distances[:, 1::2], sample_weights.sum()
        needed = np.abs(errors)[:, None] / np.where(errors[:, None] < 0, -low, high).clip(min=1e-6)
        # As in conformal prediction, few errors call for a higher quantile.
        levels = (np.diff(self._probabilities)[::2] * (1 + 1 / count)).clip(max=1)
        found = [
            np.quantile(own, level, weights=sample_weights, method="inverted_cdf")
            for own, level in zip(needed.T, levels, strict=True)
        ]
        return np.repeat(np.clip(found, *_FACTORS) ** (count / (count + _PRIOR_GAPS)), 2)


def _weights(moves: np.ndarray, errors: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """The weights of the `moves` that leave the least absolute error."""
    weights = np.zeros(moves.shape[1])
    for _ in range(_ROUNDS):
        weighted = moves.T * sample_weights / np.abs(errors - moves @ weights).clip(min=0.05)
        weights = np.linalg.solve(weighted @ moves + 2 * _PENALTY * np.eye(len(weights)), weighted @ errors)
    return weights


def _nested(distances: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The distances to the bounds, no less than `least`, with each interval holding the narrower ones."""
    sides = np.resize([-1, 1], distances.shape[1])
    pairs = np.maximum(distances * sides, least * sides).reshape(len(distances), -1, 2)
    return np.maximum.accumulate(pairs, axis=1).reshape(distances.shape) * sides
