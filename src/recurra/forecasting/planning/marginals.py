"""The whole distribution of each step ahead, as the quantiles at evenly spaced normal scores."""

from statistics import NormalDist

import numpy as np
import scipy
import torch
from torch import Tensor

from recurra.forecasting.distribution import Distribution

# The bounds at 80% are among the scores. So many on each side of the median reach one chance in 5,000.
_SPACING, _KNOTS = NormalDist().inv_cdf(0.9) / 4, 11
SCORES = _SPACING * np.arange(-_KNOTS, _KNOTS + 1)
PROBABILITIES = tuple(map(NormalDist().cdf, SCORES.tolist()))
# A distribution's moments are integrated at these normal scores, with these masses.
FINE = np.linspace(SCORES[0], SCORES[-1], 4 * _KNOTS + 1)
MASSES = np.exp(-(FINE**2) / 2) / np.exp(-(FINE**2) / 2).sum()
_TO_FINE = np.array([np.interp(FINE, SCORES, row) for row in np.eye(len(SCORES))])
_TO_MEAN = torch.from_numpy(_TO_FINE @ MASSES)
# For each shift of the scores by some knots, up to the bounds at 80%: the knots that it takes the quantiles from.
_SHIFTED = (torch.arange(len(SCORES)) + torch.arange(-4, 5)[:, None]).clamp(0, len(SCORES) - 1)
_TO_SHIFTED_MEANS = torch.eye(len(SCORES), dtype=torch.float64)[:, _SHIFTED] @ _TO_MEAN


def finely(quantiles: np.ndarray) -> np.ndarray:
    """The quantiles at `FINE`."""
    return quantiles @ _TO_FINE


def moments(quantiles: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distribution's mean, its standard deviation, and the covariance of its values with their normal scores."""
    values = finely(quantiles)
    means = values @ MASSES
    values -= means[..., None]
    # `whole` numbers vary at least as a choice between the two that lie around their mean does.
    chances = np.where(whole, means.round(9) % 1, 0)
    variances = np.maximum(values**2 @ MASSES, chances * (1 - chances))
    slopes_of_choices = np.exp(-(scipy.special.ndtri(chances) ** 2) / 2) / np.sqrt(2 * np.pi)
    return means, np.sqrt(variances), np.maximum(values @ (MASSES * FINE), slopes_of_choices)


def negative_shares(y: np.ndarray) -> np.ndarray:
    """The most often that each of these `(series, time, targets)` values may be negative.

    Values that are 0 more often than below it stop at 0, as sales do but for a return. Others have no such limit.
    """
    negatives, count = (y < 0).sum(axis=1), (~np.isnan(y)).sum(axis=1).clip(min=1)
    return np.where((negatives > 0) & ((y == 0).sum(axis=1) > negatives), negatives / count, 1.0)


def of_paths(found: Distribution, floor: Tensor, negative_shares: np.ndarray, means: bool) -> np.ndarray:
    """The quantiles that paths are drawn from. If the point forecasts are `means`, these average to them."""
    if (negative_shares < 1).any():
        shares = torch.from_numpy(negative_shares)[..., None]
        least = torch.where(torch.tensor(PROBABILITIES) > shares, 0.0, -torch.inf)
        found = found._replace(quantiles=found.quantiles.maximum(least[:, :, None]))
        floor = torch.where(shares < 1, 0.0, floor)
    if means:
        found = _shifted(found)
        found = moved(found, found.quantiles @ _TO_MEAN, found.mean, floor)
    return found.quantiles.numpy()


def _shifted(found: Distribution) -> Distribution:
    """The quantiles, each taken at a higher or lower normal score, so that they average to the mean or nearly so.

    This moves a normal distribution and scales a log-normal one. For a slow seller it changes the chance of a sale,
    and not its size: scaling those quantiles would change the variance by the square of the factor.
    """
    means, wanted = found.quantiles @ _TO_SHIFTED_MEANS, found.mean[..., None]
    below = (means[..., 1:-1] <= wanted).sum(dim=-1, keepdim=True)
    low, high = means.gather(-1, below), means.gather(-1, below + 1)
    shares = ((wanted - low) / (high - low)).nan_to_num().clamp(0, 1)
    lower, upper = (found.quantiles.gather(-1, _SHIFTED[each[..., 0]]) for each in (below, below + 1))
    return found._replace(quantiles=lower.lerp(upper, shares))


def rounded(values: np.ndarray, scores: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """`(steps, paths)` values as whole numbers with the same sums: those with the largest fractions are rounded up.

    Rounding each at random would add variance, and take -0.05 to -1 at times. Ties go to the higher normal `scores`,
    and `chances`, one for each step and uniform from 0 to 1, round the sums.
    """
    wholes = np.floor(values)
    fractions = values - wholes
    counts = np.floor(fractions.sum(axis=1) + chances).astype(int)
    fractions += 1e-9 * scores
    kept = values.shape[1] - counts  # how many are rounded down
    limits = np.where(kept > 0, np.sort(fractions)[np.arange(len(values)), kept - 1], -np.inf)
    wholes += fractions > limits[:, None]
    return wholes


def at_scores(quantiles: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The values at normal scores. Each distribution has its own on the last axis."""
    places = (scores / _SPACING + _KNOTS).clip(0, 2 * _KNOTS)
    knots = np.floor(places)
    below = knots.astype(np.intp)
    below += len(SCORES) * np.arange(quantiles.size // len(SCORES)).reshape(*quantiles.shape[:-1], 1)
    values = np.diff(quantiles, append=quantiles[..., -1:]).take(below)
    values *= places - knots
    values += quantiles.take(below)
    return values


def moved(found: Distribution, old: Tensor, new: Tensor, floor: Tensor) -> Distribution:
    """A forecast under the change that takes the mean `old` to `new`. Above a floor that is a scaling, so it stays.

    A factor above 2 would blow up one that is nearly all at its floor, so the rest of such a move is a shift.
    """
    factor = torch.where(floor.isfinite() & (old > floor), (new - floor) / (old - floor), 1).clamp(0, 2)
    shift = new - old * factor
    quantiles = found.quantiles * factor[..., None] + shift[..., None]
    return Distribution(found.mean * factor + shift, quantiles, found.probabilities)


def rows_of(found: Distribution, rows: np.ndarray) -> Distribution:
    """The forecasts of some of the series."""
    return Distribution(found.mean[rows], found.quantiles[rows], found.probabilities)


def concatenated(parts: list[Distribution]) -> Distribution:
    """The forecasts of all the series in these parts."""
    means, quantiles, probabilities = zip(*parts, strict=True)
    return Distribution(torch.cat(means), torch.cat(quantiles), probabilities[0])
