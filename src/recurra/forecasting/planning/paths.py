"""Joint sample paths: correlated normal scores, each turned into a value by its own step's quantiles."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from recurra.errors import InputError, require_counts
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.planning import marginals
from recurra.forecasting.planning.dependence import Dependence, kinds_of
from recurra.forecasting.planning.groups import crossed, group_numbers

LONGEST_HORIZON = 3000  # the covariance of the steps is factored whole
MOST_VALUES = 50_000_000  # in the paths of one series, and in one table
_VALUES_AT_ONCE = 1 << 18  # few enough to stay in the processor's cache
_MOST_GROUPINGS = 16
_LEAST_SHARE = 1e-5  # of the variance; a shared part with less is not drawn


class Series(NamedTuple):
    """The series that are forecast together.

    Attributes:
        units: The unit of time that each is forecast from.
        traits: The id and static columns.
        levels: Those of the model's hierarchy.
        floor, cap: `(series, targets, 1)`.
        whole: `(series, targets)`: whether the values are whole numbers.
        cumulative: Whether they never fall.
        means: Whether the point forecast is the mean, so that the paths must average to it.
    """

    ids: np.ndarray
    units: np.ndarray
    traits: dict[str, np.ndarray]
    levels: tuple[tuple[str, ...], ...]
    floor: np.ndarray
    cap: np.ndarray
    whole: np.ndarray
    cumulative: bool
    means: bool
    dependence: Dependence | None

    def table(self) -> pd.DataFrame:
        """The traits, with a row for each series."""
        return pd.DataFrame(self.traits, pd.RangeIndex(len(self.ids)))

    def groupings(self) -> list[np.ndarray]:
        """The ways in which errors may be shared. Each gives a group to every target of every series in turn."""
        traits, times = self.table(), pd.factorize(self.units)[0]
        series, target = np.indices(self.whole.shape).reshape(2, -1)
        levels = [(), *self.levels, *((name,) for name in traits)]
        found = [crossed(crossed(group_numbers(traits, level), times)[series], target) for level in levels]
        distinct = {each.tobytes(): each for each in [found[0], times[series], series, *found[1:]]}
        return [each for each in distinct.values() if each.max() + 1 < len(each)][:_MOST_GROUPINGS]


# Given the series' numbers in some order, it gives runs of them with their forecasts at `marginals.PROBABILITIES`.
Source = Callable[[np.ndarray], Iterator[tuple[np.ndarray, Distribution]]]


def require_paths(n: int, seed: int, horizon: int, targets: int) -> None:
    """Raise unless so many paths can be drawn."""
    require_counts(n=n)
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number from 0 up, not {seed!r}.")
    if horizon > LONGEST_HORIZON:
        raise InputError(f"Paths have at most {LONGEST_HORIZON:,} steps, and the horizon is {horizon:,}. Shorten it.")
    if n * horizon * targets > MOST_VALUES:
        raise InputError(f"n is {n:,}, but at most {MOST_VALUES // (horizon * targets):,} paths fit in memory.")


class Paths:
    """Draws `n` paths. Each series and group has random numbers of its own, so any order gives the same paths."""

    def __init__(self, series: Series, source: Source, horizon: int, n: int, seed: int) -> None:
        dependence = series.dependence
        assert dependence is not None
        self.series, self.source, self.shape, self.seed = series, source, (horizon, n), seed

        def root(weights: np.ndarray) -> np.ndarray:
            covariance = dependence.covariance(weights, horizon, np.arange(1, horizon + 1))
            return np.linalg.cholesky(covariance).astype(np.float32)

        shared = zip(series.groupings(), dependence.shared, strict=True)
        self._shared = [(groups, root(weights)) for groups, weights in shared if weights.sum() > _LEAST_SHARE]
        self._own = np.array([root(weights) for weights in dependence.own])
        self._deviations = np.sqrt((self._own**2).sum(axis=2) + sum((each**2).sum(axis=1) for _, each in self._shared))
        self._mixing = dependence.mixing

    def batches(self, order: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Runs of the series in this order, with their point forecasts and `(series, targets, horizon, n)` paths."""
        size = max(1, _VALUES_AT_ONCE // (self.series.whole.shape[1] * self.shape[0] * self.shape[1]))
        for numbers, found in self.source(order):
            point, floor = found.mean.numpy(), self.series.floor[numbers]
            if self.series.means:
                old = torch.from_numpy(marginals.mean_of(found.quantiles.numpy()))
                found = marginals.moved(found, old, found.mean, torch.from_numpy(floor))
            quantiles = found.quantiles.numpy()
            for part in (slice(at, at + size) for at in range(0, len(numbers), size)):
                yield numbers[part], point[part], self._drawn(numbers[part], quantiles[part])

    def _drawn(self, numbers: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        targets = quantiles.shape[1]
        rows = (numbers[:, None] * targets + np.arange(targets)).ravel()
        kinds = kinds_of(quantiles := quantiles.reshape(len(rows), *quantiles.shape[2:]))
        noise = self._normal(0, rows)
        if self._mixing is not None and (mixed := rows < len(self._mixing)).any():
            noise[mixed] = np.tensordot(self._mixing[rows[mixed]], self._normal(0, np.arange(len(self._mixing))), 1)
        scores = self._own[kinds] @ noise
        for part, (groups, root) in enumerate(self._shared, 2):
            present, which = np.unique(groups[rows], return_inverse=True)
            scores += (root @ self._normal(part, present))[which]
        paths = marginals.at_scores(quantiles, scores / self._deviations[kinds, :, None])
        for i in np.flatnonzero(self.series.whole[numbers].ravel()):  # rounding up or down at random keeps the mean
            paths[i] = np.floor(paths[i] + self._generator(1, rows[i]).random(self.shape))
        paths = paths.reshape(len(numbers), targets, *self.shape)
        paths = paths.clip(self.series.floor[numbers, ..., None], self.series.cap[numbers, ..., None], out=paths)
        return np.sort(paths, axis=2) if self.series.cumulative else paths

    def _generator(self, part: int, key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, part, key])

    def _normal(self, part: int, keys: np.ndarray) -> np.ndarray:
        return np.array([self._generator(part, key).standard_normal(self.shape, np.float32) for key in keys])
