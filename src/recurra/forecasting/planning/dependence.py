"""How errors persist over the steps ahead and move together across series, from the errors at common origins.

The normal score of an error is a sum of independent parts: one that all series share, one for each group that the
series is in, and its own. Each part's covariance over the steps is a mixture of a few simple shapes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy

from recurra.forecasting.planning.groups import crossed, summing
from recurra.forecasting.planning.marginals import FINE, MASSES, finely
from recurra.store.records import stored

_SHAPES = 10
_WHITE, _CONSTANT, _WALK = np.eye(_SHAPES)[:3]
# Intervals that widen with the step are a sign of errors that build up, so the series fall in three kinds by how much
# theirs do. Without evidence, their own errors are noise about an unsure level, a random walk, or between the two.
_WIDENINGS = (1.15, 1.5)
_PRIORS = np.array([0.9 * _WHITE + 0.1 * _CONSTANT, 0.5 * _WHITE + 0.5 * _WALK, 0.1 * _WHITE + 0.9 * _WALK])
_PRIOR_CASES = 5  # how many whole horizons of evidence those count as
_MOST_STEPS = 48  # of a longer horizon, that the shapes are fitted at
_LARGEST_ERROR = 4.0  # standard deviations; one spike must not set a correlation
_HEAVIEST = 20  # times a typical series: the most that one weighs, since totals follow their largest series
_MOST_PAIRED = 60  # up to this many series, each pair may have a correlation of its own


def _shapes(steps: np.ndarray, horizon: int, season: int) -> Iterator[np.ndarray]:
    """Covariances between these steps ahead, which are counted from 1."""
    early, late = np.minimum.outer(steps, steps), np.maximum.outer(steps, steps)
    yield 1.0 * (early == late)
    yield np.ones(early.shape)
    yield np.sqrt(early / late)
    yield from (fading ** (late - early) for fading in (0.5, 0.8, 0.95))
    yield ((late - early) % season == 0) * np.sqrt(np.ceil(early / season) / np.ceil(late / season))
    # These let a part's share of the variance grow or shrink over the horizon.
    yield from (early / horizon, early * late / horizon**2, (early == late) * (1 - early / horizon))


def kinds_of(quantiles: np.ndarray) -> np.ndarray:
    """The kind of each of the `(rows, horizon, scores)` forecasts."""
    widths, third = quantiles[..., -5] - quantiles[..., 4], max(1, quantiles.shape[1] // 3)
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
    def of(cls, quantiles: np.ndarray, actual: np.ndarray, targets: np.ndarray) -> Self:
        """From `(rows, horizon, scores)` forecasts. `targets` has the number of each row's target."""
        horizon, half = actual.shape[1], _MOST_STEPS // 2
        steps = np.unique(np.r_[: min(half, horizon), np.linspace(0, horizon - 1, half + 1).astype(int)])
        steps = np.arange(horizon) if horizon <= _MOST_STEPS else steps
        values = finely(quantiles[:, steps])
        values -= (mean := values @ MASSES)[..., None]
        sizes, errors = np.sqrt(values**2 @ MASSES), actual[:, steps] - mean
        seen = np.isfinite(errors) & (sizes > 1e-9 * np.abs(mean) + 1e-100)
        sizes, weights = np.where(seen, sizes, 1), np.zeros(errors.shape)
        for own in (seen & (targets == target)[:, None] for target in np.unique(targets[seen.any(axis=1)])):
            weights[own] = (sizes[own] / np.exp(np.log(sizes[own]).mean())).clip(1 / _HEAVIEST, _HEAVIEST)
        errors = weights * np.where(seen, errors / sizes, 0).clip(-_LARGEST_ERROR, _LARGEST_ERROR)
        slopes = weights * np.where(seen, values @ (MASSES * FINE), 0) / sizes
        return cls(steps + 1, _as_large_as(weights, errors), weights, slopes, kinds_of(quantiles))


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
        return cls(season, np.zeros((groupings, _SHAPES)), _PRIORS)

    @classmethod
    def fit(cls, found: Errors, groupings: Sequence[np.ndarray], horizon: int, season: int, overlap: float) -> Self:
        """Match the covariances of the groups' total errors.

        Args:
            groupings: The group of each row in each way of grouping. A group's rows have one origin.
            overlap: How many of the origins' horizons cover each time.
        """
        shapes = np.stack(list(_shapes(found.steps, horizon, season)), axis=-1)
        levels, rest = [*groupings, np.arange(len(found.errors))], found.sizes**2 - found.slopes**2
        terms, wanted = [], []
        for level in levels:
            moments = _products(found.errors, level) - np.diag(rest.sum(axis=0))
            pairs = np.stack([_products(found.slopes, crossed(level, other)) for other in levels], axis=-1)
            # Each level is matched to the same relative error, but the single series' is known far better.
            weight = (3 if level is levels[-1] else 1) / max(np.trace(moments), np.trace(pairs[..., -1]), 1e-12)
            terms.append(weight * (pairs[..., None] * shapes[:, :, None]).reshape(moments.size, -1))
            wanted.append(weight * moments.ravel())
        shared = _mixture(np.concatenate(terms), np.concatenate(wanted)).reshape(-1, _SHAPES)[:-1]
        common, own = shapes @ shared.sum(axis=0), []
        for kind, prior in enumerate(_PRIORS):
            pairs = _products(found.slopes[rows := found.kinds == kind])
            errors = _as_large_as(found.sizes[rows], found.errors[rows])
            moments = _products(errors) - np.diag(rest[rows].sum(axis=0)) - pairs * common
            weights = _mixture((pairs[..., None] * shapes).reshape(-1, _SHAPES), moments.ravel())
            cases = (found.sizes[rows] > 0).mean(axis=1).sum() / overlap
            prior = prior * max(0.02, 1 - np.diag(common).mean())
            own.append(prior + (weights - prior) * cases / (cases + _PRIOR_CASES))
        # A shared part's size rests on few independent periods, so it is widened as Student's t widens an 80% interval.
        periods = np.array([max(3, (each.max() + 1) / overlap) for each in groupings])
        doubt = (scipy.special.stdtrit(periods, 0.9) / scipy.special.ndtri(0.9)) ** 2
        return cls(season, shared * doubt[:, None], np.array(own))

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
        own = self.covariance(self.own[np.bincount(found.kinds.ravel()).argmax()], horizon, found.steps)
        shares = [np.diag(self.covariance(each, horizon, found.steps)).mean() for each in self.shared]
        implied = sum(share * np.equal.outer(each, each) for share, each in zip(shares, groupings, strict=True))
        left = observed / np.outer(fading, fading).clip(min=0.1) - implied
        cases = seen @ seen.T / overlap / max(1, (own**2).sum() / (np.diag(own) ** 2).sum())
        left *= (np.abs(left) * np.outer(fading, fading) * np.sqrt(cases) > 3) & ~np.eye(count, dtype=bool)
        if not left.any():
            return self
        values, vectors = np.linalg.eigh(np.eye(count) + (left / np.diag(own).mean()).clip(-1, 1))
        mixing = vectors * np.sqrt(values.clip(min=0)) @ vectors.T
        return self._replace(mixing=mixing / np.linalg.norm(mixing, axis=1, keepdims=True))

    def covariance(self, weights: np.ndarray, horizon: int, steps: np.ndarray) -> np.ndarray:
        """That of one part, between these steps ahead."""
        mixed = (weight * shape for weight, shape in zip(weights, _shapes(steps, horizon, self.season), strict=True))
        return sum(mixed, 1e-8 * np.eye(len(steps)))


def _mixture(terms: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Least squares without negative weights. A slight ridge settles terms that the data cannot tell apart."""
    scales = np.linalg.norm(terms, axis=0).clip(min=1e-100)
    gram = (terms := terms / scales).T @ terms + 1e-6 * np.eye(len(scales))
    root = np.linalg.cholesky(gram)
    return scipy.optimize.nnls(root.T, np.linalg.solve(root, terms.T @ wanted), maxiter=100 * len(scales))[0] / scales
