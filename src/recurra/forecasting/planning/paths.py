"""Joint sample paths: correlated normal scores, each turned into a value by its own step's quantiles."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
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
_FEWEST_PATHS_AT_ONCE = 256  # however long the horizon; in fewer, rounding would add variance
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


class PathBatch(NamedTuple):
    """All the paths of some series, or some of the paths of one.

    Attributes:
        numbers: Those of the series.
        point: Their `(series, targets, horizon)` point forecasts.
        paths: The numbers of the paths.
        values: `(series, targets, horizon, paths)`.
    """

    numbers: np.ndarray
    point: np.ndarray
    paths: slice
    values: np.ndarray


class Paths:
    """Draws `n` paths. Each series and group has random numbers of its own, so any order gives the same paths."""

    def __init__(self, series: Series, dependence: Dependence, source: Source, horizon: int, n: int, seed: int) -> None:
        self.series, self.source, self.horizon, self.n, self.seed = series, source, horizon, n, seed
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

    def batches(self, order: np.ndarray) -> Iterator[PathBatch]:
        """The paths of the series in this order. A batch is light on memory however many paths there are."""
        in_a_path = self.series.whole.shape[1] * self.horizon
        size = max(1, _VALUES_AT_ONCE // (in_a_path * self.n))
        blocks = max(1, self.n // max(_FEWEST_PATHS_AT_ONCE, _VALUES_AT_ONCE // in_a_path))
        edges = np.linspace(0, self.n, blocks + 1).round().astype(int).tolist()
        for numbers, found in self.source(order):
            point = found.mean.numpy()
            floor = torch.from_numpy(self.series.floor[numbers])
            quantiles = marginals.of_paths(found, floor, self.series.negative_shares[numbers], self.series.means)
            for part in (slice(at, at + size) for at in range(0, len(numbers), size)):
                for paths in (slice(*each) for each in pairwise(edges)):
                    values = self._drawn(numbers[part], quantiles[part], paths)
                    yield PathBatch(numbers[part], point[part], paths, values)

    def _drawn(self, numbers: np.ndarray, quantiles: np.ndarray, paths: slice) -> np.ndarray:
        targets = quantiles.shape[1]
        rows = (numbers[:, None] * targets + np.arange(targets)).ravel()
        quantiles = quantiles.reshape(len(rows), *quantiles.shape[2:])
        scores = self._scores(rows, kinds_of(quantiles), paths)
        values = marginals.at_scores(quantiles, scores)
        for i in np.flatnonzero(self.series.whole[numbers].ravel()):
            chances = self._generator(paths, 1, rows[i]).random(self.horizon)
            values[i] = marginals.rounded(values[i], scores[i], chances)
        values = values.reshape(len(numbers), targets, self.horizon, -1)
        values.clip(self.series.floor[numbers, ..., None], self.series.cap[numbers, ..., None], out=values)
        return np.sort(values, axis=2) if self.series.cumulative else values

    def _scores(self, rows: np.ndarray, kinds: np.ndarray, paths: slice) -> np.ndarray:
        """The normal scores of some targets of some series."""
        scores = np.empty((len(rows), self.horizon, paths.stop - paths.start), np.float32)
        for kind in np.unique(kinds):
            scores[kinds == kind] = self._own[kind].drawn(partial(self._own_noise, paths, rows[kinds == kind]))
        for part, (groups, process) in enumerate(self._shared, 2):
            present, which = np.unique(groups[rows], return_inverse=True)
            scores += process.drawn(partial(self._noise, paths, part, present))[which]
        return scores / self._deviations[kinds, :, None]

    def _own_noise(self, paths: slice, rows: np.ndarray, draw: int) -> np.ndarray:
        noise = self._noise(paths, 0, rows, draw)
        if self._mixing is not None and (mixed := rows < len(self._mixing)).any():
            weights = self._mixing[rows[mixed]]
            used = np.flatnonzero((np.abs(weights) > 1e-9).any(axis=0)).tolist()
            noise[mixed] = sum(weights[:, i, None, None] * self._noise(paths, 0, [i], draw) for i in used)
        return noise

    def _noise(self, paths: slice, part: int, keys: Iterable[int], draw: int) -> np.ndarray:
        shape = self.horizon, paths.stop - paths.start
        return np.array([self._generator(paths, part, key, draw).standard_normal(shape, np.float32) for key in keys])

    def _generator(self, paths: slice, part: int, key: int, draw: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, part, key, draw, paths.start])
