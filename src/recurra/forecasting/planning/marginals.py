"""The whole distribution of each step ahead, as the quantiles at evenly spaced normal scores.

A forecast's `values` have the columns of a table on their last axis: the point forecast, the bounds and the median.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import scipy

from recurra.forecasting.distribution import bound_probabilities

_SPACING, _KNOTS = 0.35, 10  # on each side of the median, which reaches one chance in 4,000
SCORES = _SPACING * np.arange(-_KNOTS, _KNOTS + 1)
LEVELS = tuple(200 * NormalDist().cdf(score) - 100 for score in SCORES[_KNOTS + 1 :].tolist())
_ORDER = 1 + np.argsort([*bound_probabilities(LEVELS), 0.5])
# A distribution's moments are integrated at these normal scores, with these masses.
FINE = np.linspace(SCORES[0], SCORES[-1], 4 * _KNOTS + 1)
MASSES = np.exp(-(FINE**2) / 2) / np.exp(-(FINE**2) / 2).sum()


def _interpolation(scores: np.ndarray) -> np.ndarray:
    return np.array([np.interp(scores, SCORES, row) for row in np.eye(len(SCORES))])


_TO_FINE = _interpolation(FINE)


def quantiles_of(values: np.ndarray) -> np.ndarray:
    """The quantiles at `SCORES`, from values at `LEVELS`."""
    return values[..., _ORDER]


def finely(quantiles: np.ndarray) -> np.ndarray:
    """The quantiles at `FINE`."""
    return quantiles @ _TO_FINE


def mean_of(quantiles: np.ndarray) -> np.ndarray:
    return quantiles @ (_TO_FINE @ MASSES)


def at_scores(quantiles: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The values at normal scores. Each distribution has its own on the last axis."""
    places = scores.clip(SCORES[0], SCORES[-1]) / _SPACING + _KNOTS
    below = places.astype(np.intp).clip(max=2 * _KNOTS - 1)
    places -= below
    below += len(SCORES) * np.arange(quantiles.size // len(SCORES)).reshape(*quantiles.shape[:-1], 1)
    slopes = np.diff(quantiles, append=quantiles[..., -1:])
    return quantiles.ravel()[below] + places * slopes.ravel()[below]


def shown_scores(levels: Sequence[float]) -> np.ndarray:
    """The normal scores of the bounds at these levels, and of the median."""
    return scipy.special.ndtri([*bound_probabilities(levels), 0.5])


def moved(values: np.ndarray, old: np.ndarray, new: np.ndarray, nonnegative: np.ndarray) -> np.ndarray:
    """Quantiles around the `old` mean, moved to the `new`. Those that cannot be negative are scaled, so 0 stays 0.

    A factor above 2 would blow up a distribution that is nearly all at 0, so the rest of such a move is a shift.
    """
    factor = np.divide(new, old, out=np.ones_like(old), where=nonnegative[..., None] & (old > 0)).clip(0, 2)
    found = values * factor[..., None] + (new - old * factor)[..., None]
    return np.where(nonnegative[..., None, None], found.clip(min=0), found)


def with_point(values: np.ndarray, point: np.ndarray, nonnegative: np.ndarray) -> np.ndarray:
    """A forecast's values, `moved` to another point forecast."""
    return np.concatenate([point[..., None], moved(values[..., 1:], values[..., 0], point, nonnegative)], axis=-1)
