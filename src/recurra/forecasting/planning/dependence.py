"""How errors persist over the steps ahead and move together across series, from the errors at common origins.

The normal score of an error is a sum of independent parts: one that all series share, one for each group that the
series is in, and its own. Each part's covariance over the steps is a mixture of a few simple shapes.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy

from recurra.forecasting.planning.groups import crossed, summing
from recurra.forecasting.planning.marginals import FINE, MASSES, finely
from recurra.forecasting.planning.shapes import CONSTANT, SHAPES, WALK, WHITE, covariances, mixed
from recurra.store.records import stored

# Intervals that widen with the step are a sign of errors that build up, so the series fall in three kinds by how much
# theirs do. Without evidence, their own errors are noise about an unsure level, a random walk, or between the two.
_WIDENINGS = (1.15, 1.5)
_PRIORS = np.array([0.9 * WHITE + 0.1 * CONSTANT, 0.5 * WHITE + 0.5 * WALK, 0.1 * WHITE + 0.9 * WALK])
_PRIOR_STEPS = 40  # how many steps of evidence those count as
_MOST_STEPS = 48  # of a longer horizon, that the shapes are fitted at
# One spike must not set a correlation. An error is cut short if it is both so many standard deviations and so rare.
_LARGEST_ERROR, _RARE = 4.0, 0.002
_HEAVIEST = 20  # times a typical series: the most that one weighs, since totals follow their largest series
_MOST_PAIRED = 60  # up to this many series, each pair may have a correlation of its own


def fitted_steps(horizon: int) -> np.ndarray:
    """The positions of the steps ahead that the shapes are fitted at: all, or the first and some evenly spaced."""
    if horizon <= _MOST_STEPS:
        return np.arange(horizon)
    half = _MOST_STEPS // 2
    return np.unique(np.r_[:half, np.linspace(0, horizon - 1, half + 1).astype(int)])


def kinds_of(quantiles: np.ndarray) -> np.ndarray:
    """The kind of each of the `(rows, horizon, scores)` forecasts."""
    widths, third = quantiles[..., -6] - quantiles[..., 5], max(1, quantiles.shape[1] // 3)  # at about 95%
    first, last = widths[:, :third].sum(axis=1), widths[:, -third:].sum(axis=1)
    return np.sum([last > each * first for each in _WIDENINGS], axis=0)


class Errors(NamedTuple):
    """Past errors, with a row for each origin, series and target, and a column for each of some steps.

    Attributes:
        errors: Actual values less the mean, weighted so that large series count for more but none decides alone.
        sizes: Their standard deviations, by the forecast.
        slopes: Their covariances with their normal scores. For counts and other skewed values, these are below `sizes`.
    """

    steps: np.ndarray
    errors: np.ndarray
    sizes: np.ndarray
    slopes: np.ndarray
    kinds: np.ndarray

    @classmethod
    def of(
        cls,
        steps: np.ndarray,
        quantiles: np.ndarray,
        actual: np.ndarray,
        kinds: np.ndarray,
        targets: np.ndarray,
        whole: np.ndarray,
    ) -> Self:
        """From `(rows, steps, scores)` forecasts, as paths are drawn from them.

        Args:
            kinds, targets, whole: Each row's kind, the number of its target, and whether its values are whole.
        """
        values = finely(quantiles)
        mean = values @ MASSES
        values -= mean[..., None]
        seen = np.isfinite(actual - mean)
        # Whole numbers vary at least as a choice between the two that lie around their mean does.
        chance = np.where(whole[:, None], mean.round(9) % 1, 0)
        sizes = np.sqrt(np.maximum(values**2 @ MASSES, chance * (1 - chance)))
        slopes = np.maximum(
            values @ (MASSES * FINE), np.exp(-(scipy.special.ndtri(chance) ** 2) / 2) / (2 * np.pi) ** 0.5
        )
        errors, sizes, slopes = (np.where(seen, each, 0) for each in (actual - mean, sizes, slopes))
        weights, spread = np.zeros(errors.shape), sizes > 1e-9 * np.abs(mean) + 1e-100
        for target in np.unique(targets[spread.any(axis=1)]):
            rows = targets == target
            typical = np.exp(np.log(sizes[rows][spread[rows]]).mean())
            weights[rows] = 1 / np.maximum(typical, sizes[rows] / _HEAVIEST)
        errors, sizes, slopes = weights * errors, weights * sizes, weights * slopes
        # To cut every sale of a slow seller short would leave a bias, which all such series would seem to share.
        largest = np.maximum(_LARGEST_ERROR * sizes, np.quantile(np.abs(errors), 1 - _RARE))
        return cls(steps + 1, _as_large_as(sizes, errors.clip(-largest, largest)), sizes, slopes, kinds)


def _as_large_as(sizes: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The errors, scaled at each step to the variance that was forecast. Only their correlations are wanted."""
    return errors * np.sqrt((sizes**2).sum(axis=0) / (errors**2).sum(axis=0).clip(min=1e-12))


def _products(values: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """For each two steps, the sum over the groups of the product of their totals."""
    totals = values if groups is None else summing(groups) @ values
    return totals.T @ totals


@stored("dependence")
class Dependence(NamedTuple):
    """The weights of the shapes in each part.

    Attributes:
        shared: `(groupings, shapes)`.
        own: `(kinds, shapes)`.
        mixing: For a few series, the matrix that gives their own parts the correlations that no group accounts for.
    """

    season: int
    shared: np.ndarray
    own: np.ndarray
    mixing: np.ndarray | None = None

    @classmethod
    def assumed(cls, season: int, groupings: int) -> Self:
        """For data that is too short to have any past errors."""
        return cls(season, np.zeros((groupings, SHAPES)), _PRIORS)

    @classmethod
    def fit(cls, found: Errors, groupings: Sequence[np.ndarray], horizon: int, season: int, overlap: float) -> Self:
        """Match the covariances of the groups' total errors.

        Args:
            groupings: The group of each row in each way of grouping. A group's rows have one origin.
            overlap: How many of the origins' horizons cover each time.
        """
        shapes = np.stack(list(covariances(found.steps[:, None], found.steps, horizon, season)), axis=-1)
        levels, rest = [*groupings, np.arange(len(found.errors))], found.sizes**2 - found.slopes**2
        terms, wanted = [], []
        for level in levels:
            moments = _products(found.errors, level) - np.diag(rest.sum(axis=0))
            pairs = np.stack([_products(found.slopes, crossed(level, other)) for other in levels], axis=-1)
            # Each level is matched to the same relative error, but the single series' is known far better.
            weight = (3 if level is levels[-1] else 1) / max(np.trace(moments), np.trace(pairs[..., -1]), 1e-12)
            terms.append(weight * (pairs[..., None] * shapes[:, :, None]).reshape(moments.size, -1))
            wanted.append(weight * moments.ravel())
        shared = _mixture(np.concatenate(terms), np.concatenate(wanted)).reshape(-1, SHAPES)[:-1]
        common, own = shapes @ shared.sum(axis=0), []
        for kind, prior in enumerate(_PRIORS):
            pairs = _products(found.slopes[rows := found.kinds == kind])
            errors = _as_large_as(found.sizes[rows], found.errors[rows])
            moments = _products(errors) - np.diag(rest[rows].sum(axis=0)) - pairs * common
            weights = _mixture((pairs[..., None] * shapes).reshape(-1, SHAPES), moments.ravel())
            steps = (found.sizes[rows] > 0).mean(axis=1).sum() * horizon / overlap
            prior = prior * max(0.02, 1 - np.diag(common).mean())
            own.append(prior + (weights - prior) * steps / (steps + _PRIOR_STEPS))
        # A shared part's size rests on few independent periods, so it is widened as Student's t widens an 80% interval.
        periods = np.array([max(3, (each.max() + 1) / overlap) for each in groupings])
        widening = (scipy.special.stdtrit(periods, 0.9) / scipy.special.ndtri(0.9)) ** 2
        return cls(season, shared * widening[:, None], np.array(own))

    def paired(self, found: Errors, groupings: Sequence[np.ndarray], horizon: int, overlap: float) -> Self:
        """With `mixing`, if there are few series and some pair of them stands out from chance.

        Args:
            found: With the rows as `(series and targets, origins)`.
            groupings: The group of each series and target.
        """
        if not 1 < (count := len(found.errors)) <= _MOST_PAIRED:
            return self
        errors, sizes, slopes = (each.reshape(count, -1) for each in found[1:4])
        squares = errors**2 @ (seen := 1.0 * (sizes > 0)).T
        observed = errors @ errors.T / np.sqrt(squares * squares.T).clip(min=1e-12)
        fading = slopes.sum(axis=1) / sizes.sum(axis=1).clip(min=1e-12)
        commonest = self.own[np.bincount(found.kinds.ravel()).argmax()]
        own = mixed(commonest, found.steps[:, None], found.steps, horizon, self.season)
        shares = [mixed(each, found.steps, found.steps, horizon, self.season).mean() for each in self.shared]
        implied = sum(share * np.equal.outer(each, each) for share, each in zip(shares, groupings, strict=True))
        left = observed / np.outer(fading, fading).clip(min=0.1) - implied
        cases = seen @ seen.T / overlap / max(1, (own**2).sum() / (np.diag(own) ** 2).sum())
        left *= (np.abs(left) * np.outer(fading, fading) * np.sqrt(cases) > 3) & ~np.eye(count, dtype=bool)
        if not left.any():
            return self
        values, vectors = np.linalg.eigh(np.eye(count) + (left / np.diag(own).mean()).clip(-1, 1))
        mixing = vectors * np.sqrt(values.clip(min=0)) @ vectors.T
        return self._replace(mixing=mixing / np.linalg.norm(mixing, axis=1, keepdims=True))


def _mixture(terms: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Least squares without negative weights. A slight ridge settles terms that the data cannot tell apart."""
    scales = np.linalg.norm(terms, axis=0).clip(min=1e-100)
    gram = (terms := terms / scales).T @ terms + 1e-6 * np.eye(len(scales))
    root = np.linalg.cholesky(gram)
    return scipy.optimize.nnls(root.T, np.linalg.solve(root, terms.T @ wanted), maxiter=100 * len(scales))[0] / scales
