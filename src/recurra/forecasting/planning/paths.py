"""Joint sample paths: correlated normal scores, each turned into a value by its own step's quantiles."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from recurra.errors import InputError, require_counts
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.planning import marginals
from recurra.forecasting.planning.dependence import Dependence, kinds_of
from recurra.forecasting.planning.groups import crossed, group_numbers
from recurra.forecasting.planning.shapes import Process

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
        negative_shares: `(series, targets)`: the most often that they may be negative.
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
    negative_shares: np.ndarray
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
    if n * horizon * targets > MOST_VALUES:
        raise InputError(f"n is {n:,}, but at most {MOST_VALUES // (horizon * targets):,} paths fit in memory.")


class Paths:
    """Draws `n` paths. Each series and group has random numbers of its own, so any order gives the same paths."""

    def __init__(self, series: Series, source: Source, horizon: int, n: int, seed: int) -> None:
        dependence = series.dependence
        assert dependence is not None
        self.series, self.source, self.shape, self.seed = series, source, (horizon, n), seed
        shared = zip(series.groupings(), dependence.shared, strict=True)
        self._shared = [
            (groups, Process(weights, horizon, dependence.season))
            for groups, weights in shared
            if weights.sum() > _LEAST_SHARE
        ]
        self._own = [Process(weights, horizon, dependence.season) for weights in dependence.own]
        common = sum(process.variances for _, process in self._shared)
        self._deviations = np.sqrt([process.variances + common for process in self._own])
        self._mixing = dependence.mixing

    def batches(self, order: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Runs of the series in this order, with their point forecasts and `(series, targets, horizon, n)` paths."""
        size = max(1, _VALUES_AT_ONCE // (self.series.whole.shape[1] * self.shape[0] * self.shape[1]))
        for numbers, found in self.source(order):
            point = found.mean.numpy()
            floor = torch.from_numpy(self.series.floor[numbers])
            quantiles = marginals.of_paths(found, floor, self.series.negative_shares[numbers], self.series.means)
            for part in (slice(at, at + size) for at in range(0, len(numbers), size)):
                yield numbers[part], point[part], self._drawn(numbers[part], quantiles[part])

    def _drawn(self, numbers: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        targets = quantiles.shape[1]
        rows = (numbers[:, None] * targets + np.arange(targets)).ravel()
        quantiles = quantiles.reshape(len(rows), *quantiles.shape[2:])
        scores = self._scores(rows, kinds_of(quantiles))
        paths = marginals.at_scores(quantiles, scores)
        for i in np.flatnonzero(self.series.whole[numbers].ravel()):
            paths[i] = marginals.rounded(paths[i], scores[i], self._generator(1, rows[i]).random(self.shape[0]))
        paths = paths.reshape(len(numbers), targets, *self.shape)
        paths = paths.clip(self.series.floor[numbers, ..., None], self.series.cap[numbers, ..., None], out=paths)
        return np.sort(paths, axis=2) if self.series.cumulative else paths

    def _scores(self, rows: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        """The normal scores of some targets of some series."""
        scores = np.empty((len(rows), *self.shape), np.float32)
        for kind in np.unique(kinds):
            scores[kinds == kind] = self._own[kind].drawn(partial(self._own_noise, rows[kinds == kind]))
        for part, (groups, process) in enumerate(self._shared, 2):
            present, which = np.unique(groups[rows], return_inverse=True)
            scores += process.drawn(partial(self._noise, part, present))[which]
        return scores / self._deviations[kinds, :, None]

    def _own_noise(self, rows: np.ndarray, draw: int) -> np.ndarray:
        noise = self._noise(0, rows, draw)
        if self._mixing is not None and (mixed := rows < len(self._mixing)).any():
            weights = self._mixing[rows[mixed]]
            used = np.flatnonzero((np.abs(weights) > 1e-9).any(axis=0)).tolist()
            noise[mixed] = sum(weights[:, i, None, None] * self._noise(0, [i], draw) for i in used)
        return noise

    def _noise(self, part: int, keys: Iterable[int], draw: int) -> np.ndarray:
        return np.array([self._generator(part, key, draw).standard_normal(self.shape, np.float32) for key in keys])

    def _generator(self, part: int, key: int, draw: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, part, key, draw])
