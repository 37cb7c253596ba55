"""How errors persist over the steps ahead and move together across series, from the errors at common origins.

The normal score of an error is a sum of independent parts: one that all series share, one for each group that the
series is in, and its own. Each part's covariance over the steps is a mixture of a few simple shapes.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy

from recurra.forecasting.planning.groups import crossed, summing
from recurra.forecasting.planning.shapes import CONSTANT, SHAPES, WALK, WHITE, covariances, mixed
from recurra.store.records import stored

# Intervals that widen with the step are a sign of errors that build up, so the series fall in three kinds by how much
# theirs do. Without evidence, their own errors are noise about an unsure level, a random walk, or between the two.
_WIDENINGS = (1.15, 1.5)
_PRIORS = np.array([0.9 * WHITE + 0.1 * CONSTANT, 0.5 * WHITE + 0.5 * WALK, 0.1 * WHITE + 0.9 * WALK])
_WALKS = 2  # the last of those kinds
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
    """Past errors as `(series, targets, origins, steps)`. All three arrays are 0 where there is none.

    Attributes:
        steps: The steps ahead, counted from 1.
        errors: Actual values less the mean.
        deviations: Their standard deviations, by the forecast.
        slopes: Their covariances with their normal scores. For counts and other skewed values, these are the smaller.
        kinds: That of each forecast, as `(series, targets, origins)`.
    """

    steps: np.ndarray
    errors: np.ndarray
    deviations: np.ndarray
    slopes: np.ndarray
    kinds: np.ndarray

    def weighted(self) -> Self:
        """In units in which large series count for more, but no series and no single error decides alone."""
        weights = np.zeros(self.errors.shape)
        for target, own in enumerate(self.deviations.swapaxes(0, 1)):
            if own.any():
                typical = np.exp(np.log(own[own > 0]).mean())
                weights[:, target] = 1 / np.maximum(typical, own / _HEAVIEST)
        errors, deviations = weights * self.errors, weights * self.deviations
        # To cut every sale of a slow seller short would leave a bias, which all such series would seem to share.
        largest = np.maximum(_LARGEST_ERROR * deviations, np.quantile(np.abs(errors), 1 - _RARE))
        return self._replace(errors=errors.clip(-largest, largest), deviations=deviations, slopes=weights * self.slopes)


def _as_large_as(deviations: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The errors, scaled at each step to the variance that was forecast."""
    return errors * np.sqrt((deviations**2).sum(axis=0) / (errors**2).sum(axis=0).clip(min=1e-12))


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
        """Match the covariances of the groups' total errors, and then how each series' own errors persist.

        Args:
            groupings: In each way of grouping, the group of each series, target and origin. A group has one origin.
            overlap: How many of the origins' horizons cover each time.
        """
        shapes = np.stack(list(covariances(found.steps[:, None], found.steps, horizon, season)), axis=-1)
        errors, deviations, slopes = (each.reshape(-1, len(found.steps)) for each in found[1:4])
        shared = _shared_parts(errors, slopes, groupings, shapes)
        # A shared part's size rests on few independent periods, so it is widened as Student's t widens an 80% interval.
        periods = np.array([max(3, (each.max() + 1) / overlap) for each in groupings])
        shared *= (scipy.special.stdtrit(periods[:, None], 0.9) / scipy.special.ndtri(0.9)) ** 2
        common, own = shapes @ shared.sum(axis=0), []
        for kind, prior in enumerate(_PRIORS):
            rows = found.kinds.ravel() == kind
            # Where errors were smaller than forecast, the rest is drawn as white noise. That would make a walk jagged.
            of_kind = _as_large_as(deviations[rows], errors[rows]) if kind == _WALKS else errors[rows]
            weights = _own_part(of_kind, slopes[rows], common, shapes)
            steps = (deviations[rows] > 0).mean(axis=1).sum() * horizon / overlap
            prior = prior * max(0.02, 1 - np.diag(common).mean())
            own.append(prior + (weights - prior) * steps / (steps + _PRIOR_STEPS))
        return cls(season, shared, np.array(own))

    def paired(self, found: Errors, groupings: Sequence[np.ndarray], horizon: int, overlap: float) -> Self:
        """With `mixing`, if there are few series and some pair of them stands out from chance.

        Args:
            groupings: The group of each series and target.
        """
        count = found.kinds[:, :, 0].size
        if not 1 < count <= _MOST_PAIRED:
            return self
        errors, deviations, slopes = (each.reshape(count, -1) for each in found[1:4])
        squares = errors**2 @ (seen := 1.0 * (deviations > 0)).T
        observed = errors @ errors.T / np.sqrt(squares * squares.T).clip(min=1e-12)
        fading = slopes.sum(axis=1) / deviations.sum(axis=1).clip(min=1e-12)
        commonest = self.own[np.bincount(found.kinds.ravel()).argmax()]
        own = mixed(commonest, found.steps[:, None], found.steps, horizon, self.season)
        shares = [mixed(each, found.steps, found.steps, horizon, self.season).mean() for each in self.shared]
        implied = sum(share * np.equal.outer(each, each) for share, each in zip(shares, groupings, strict=True))
        left = observed / np.outer(fading, fading).clip(min=0.1) - implied
        sample_sizes = seen @ seen.T / overlap / max(1, (own**2).sum() / (np.diag(own) ** 2).sum())
        left *= (np.abs(left) * np.outer(fading, fading) * np.sqrt(sample_sizes) > 3) & ~np.eye(count, dtype=bool)
        if not left.any():
            return self
        values, vectors = np.linalg.eigh(np.eye(count) + (left / np.diag(own).mean()).clip(-1, 1))
        mixing = vectors * np.sqrt(values.clip(min=0)) @ vectors.T
        return self._replace(mixing=mixing / np.linalg.norm(mixing, axis=1, keepdims=True))


def _shared_parts(
    errors: np.ndarray, slopes: np.ndarray, groupings: Sequence[np.ndarray], shapes: np.ndarray
) -> np.ndarray:
    """The weights of the shapes that give different series in a group the covariances that their errors had.

    A series' products with itself are left out, and the errors keep their size. So intervals that are too wide for
    single series do not make the shared parts too large as well.
    """
    if not groupings:
        return np.zeros((0, SHAPES))
    own_moments, own_pairs = _products(errors), _products(slopes)
    terms, wanted = [], []
    for groups in groupings:
        moments = _products(errors, groups)
        pairs = np.stack([_products(slopes, crossed(groups, other)) - own_pairs for other in groupings], axis=-1)
        weight = 1 / max(np.trace(moments), np.trace(own_moments), 1e-12)  # each is matched to the same relative error
        terms.append(weight * (pairs[..., None] * shapes[:, :, None]).reshape(moments.size, -1))
        wanted.append(weight * (moments - own_moments).ravel())
    return _mixture(np.concatenate(terms), np.concatenate(wanted)).reshape(-1, SHAPES)


def _own_part(errors: np.ndarray, slopes: np.ndarray, common: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """The weights of the shapes that, beside the `common` covariance, give a series' steps their covariances."""
    moments, pairs = _products(errors), _products(slopes)
    np.fill_diagonal(moments, np.diag(pairs))  # a normal score has a variance of 1
    return _mixture((pairs[..., None] * shapes).reshape(-1, SHAPES), (moments - pairs * common).ravel())


def _mixture(terms: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Least squares without negative weights. A slight ridge settles terms that the data cannot tell apart."""
    scales = np.linalg.norm(terms, axis=0).clip(min=1e-100)
    gram = (terms := terms / scales).T @ terms + 1e-6 * np.eye(len(scales))
    root = np.linalg.cholesky(gram)
    return scipy.optimize.nnls(root.T, np.linalg.solve(root, terms.T @ wanted), maxiter=100 * len(scales))[0] / scales
