"""Forecasts a series that has no history from the series that are most like it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy
import torch

from recurra.data import slicing
from recurra.data.panel import Panel
from recurra.forecasting.distribution import Distribution, Probabilities
from recurra.forecasting.planning import marginals
from recurra.forecasting.planning.groups import summing, traits_of
from recurra.forecasting.predictors.runner import Origins
from recurra.forecasting.predictors.statistics import mean_over

_FEWEST_PEERS, MOST_PEERS = 5, 24  # enough to show how much like series differ, and few enough to be quick
_RECENT = 52  # the steps that a series' size is taken from, or a season if that is more
_RIDGE = 0.3  # a label that one series has counts for three quarters of that series' difference from the others
Forecast = Callable[[Panel, Origins], Distribution]  # at `marginals.PROBABILITIES`


class Newcomers:
    """The upcoming series of a panel, with their peers among the series that are forecast at the `origins`.

    A regression on the id and static columns gives the size of each series. A new one's forecast is the mixture of its
    peers', each under the new one's `future` values and scaled to its size. So its intervals hold their differences.

    Attributes:
        origin: The unit of time that they are forecast from.
    """

    def __init__(self, new: Panel, panel: Panel, origins: Origins, horizon: int) -> None:
        self.new, self.panel, self.origins, self.horizon = new, panel, origins, horizon
        self.origin, count = int(panel.units(*origins).max()), len(origins.series)
        labels = {*panel.roles.id_columns, *panel.roles.categorical}
        traits = pd.concat([traits_of(panel).iloc[origins.series], traits_of(new)], ignore_index=True)
        self._columns = [
            (_LabelColumn if name in labels else _NumberColumn)(own, count) for name, own in traits.items()
        ]
        recent = panel.lengths[origins.series, None] - 1 - np.arange(max(_RECENT, panel.season))
        sizes = np.nan_to_num(mean_over(np.abs(panel.take(panel.y, origins.series[:, None], recent)), 1))
        self._logs = np.log(sizes + 0.05 * np.median(sizes, axis=0) + 1e-3 * sizes.mean(axis=0) + 1e-100)
        self._regressions: dict[tuple, tuple[np.ndarray, np.ndarray]] = {}

    def _regress(self, columns: tuple["_LabelColumn | _NumberColumn", ...]) -> tuple[np.ndarray, np.ndarray]:
        """The log of every series' size by these columns, and the old series in the order of their residuals."""
        logs, count = self._logs, len(self._logs)
        design = scipy.sparse.hstack(
            [scipy.sparse.csr_array((count + len(self.new), 1)), *(c.design for c in columns)], "csr"
        )
        effects = [scipy.sparse.linalg.lsqr(design[:count], each - each.mean(), damp=_RIDGE**0.5)[0] for each in logs.T]
        fitted = (design @ np.transpose(effects) + logs.mean(axis=0)).clip(logs.min(axis=0), logs.max(axis=0))
        return fitted, np.argsort(logs[:, 0] - fitted[:count, 0], kind="stable")

    def peers(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions among the origins of the series most like a new one, and their factors for each target.

        A column in which it is like no other, as its own id is, is not used. Of too many peers, it takes a spread.
        """
        row = len(self._logs) + number
        columns = tuple(each for each in self._columns if each.telling[row])
        if columns not in self._regressions:
            self._regressions[columns] = self._regress(columns)
        fitted, ranked = self._regressions[columns]
        distances = sum((each.distances(row)[ranked] for each in columns), np.zeros(len(ranked)))
        fewest = min(_FEWEST_PEERS, len(ranked))
        near = ranked[distances <= np.partition(distances, fewest - 1)[fewest - 1] + 1e-9]
        count = min(len(near), MOST_PEERS)
        near = near[((np.arange(count) + 0.5) * len(near) / count).astype(int)]
        return near, np.exp(fitted[row] - fitted[near])

    def forecast(self, numbers: np.ndarray, forecast: Forecast, probabilities: Probabilities) -> Distribution:
        """The forecasts of some of the new series. Before its first row, a series is 0."""
        peers, factors = zip(*map(self.peers, numbers), strict=True)
        owners, chosen = np.repeat(numbers, list(map(len, peers))), np.concatenate(peers)
        found = forecast(*self._borrowed(owners, self.origins.select(chosen)))
        scales = np.concatenate(factors)[..., None] * (self._positions(owners) >= 0)[:, None]
        edges = np.cumsum(list(map(len, peers)))[:-1]
        means = [own.mean(axis=0) for own in np.split(found.mean.numpy() * scales, edges)]
        mixed = [_mixture(own, probabilities) for own in np.split(found.quantiles.numpy() * scales[..., None], edges)]
        return Distribution(torch.from_numpy(np.array(means)), torch.from_numpy(np.array(mixed)), probabilities)

    def _positions(self, numbers: np.ndarray) -> np.ndarray:
        """Those of the steps ahead among the new series' own rows."""
        firsts = (self.origin - self.new.grid.starts[numbers, None]) // self.new.axis.step + 1
        return firsts + np.arange(self.horizon)

    def _borrowed(self, owners: np.ndarray, peers: Origins) -> tuple[Panel, Origins]:
        """The peers with the new series' `future` values, kept within the range that each peer has had."""
        panel, new = self.panel, self.new
        positions = (self.origin - panel.grid.starts[peers.series]) // panel.axis.step
        grid = slicing.selected(panel.grid, panel.roles, peers.series, sizes=positions + 1 + self.horizon)
        ahead = (grid.offsets[:-1] + positions + 1)[:, None] + np.arange(self.horizon)
        labels = {name: pd.Index(each, str) for name, each in grid.labels.items()}
        for name in panel.roles.future:
            column = grid.values[name]
            given = new.take(slicing.recoded(new.grid, name, labels), owners[:, None], self._positions(owners))
            low, high = (limit.reduceat(column, grid.offsets[:-1])[:, None] for limit in (np.fmin, np.fmax))
            if name not in labels:  # a flag has its effect even on a peer that never had it
                flags = np.isin(given, (0, 1)) & np.isin(low, (0, 1)) & np.isin(high, (0, 1))
                given = np.where(flags, given, given.clip(low, high))
            column[ahead] = np.where(np.isnan(given), column[ahead], given)
        grid = replace(grid, labels={name: each.to_numpy(str) for name, each in labels.items()})
        return panel.with_grid(grid), Origins(np.arange(len(owners)), positions)


class _LabelColumn:
    """A column of labels, whose first `count` are those of the series with a history.

    Attributes:
        telling: Whether each series has a value that those with a history can be compared by.
    """

    def __init__(self, column: pd.Series, count: int) -> None:
        self.codes = pd.factorize(column.astype(str).where(column.notna()))[0] + 1
        self.telling = np.isin(self.codes, self.codes[:count]) & (self.codes > 0)
        self.design = summing(self.codes)[1:].T

    def distances(self, row: int) -> np.ndarray:
        return 1.0 * (self.codes != self.codes[row])


class _NumberColumn:
    """The same for a column of numbers. It goes by their ranks, so that no outlier decides."""

    def __init__(self, column: pd.Series, count: int) -> None:
        known = column[:count].dropna()
        ranks = known.rank(pct=True).groupby(known).first()
        self.telling = column.notna().to_numpy() & (len(ranks) > 1)
        self.ranks = np.where(self.telling, np.interp(column, ranks.index, ranks) if len(ranks) else 0, 0.5)
        self.design = scipy.sparse.csr_array(3 * (self.ranks - self.ranks[:count].mean())[:, None])

    def distances(self, row: int) -> np.ndarray:
        return np.abs(self.ranks - self.ranks[row])


def _mixture(quantiles: np.ndarray, probabilities: Probabilities) -> np.ndarray:
    """Some quantiles of an even mixture of the forecasts on the first axis."""
    points = np.moveaxis(marginals.finely(quantiles), 0, -2).reshape(*quantiles.shape[1:3], -1)
    masses = np.tile(marginals.MASSES, len(quantiles))[order := points.argsort()].cumsum(axis=-1) / len(quantiles)
    ranks = (masses[..., None] < probabilities).sum(axis=-2).clip(max=points.shape[-1] - 1)
    return np.take_along_axis(points, np.take_along_axis(order, ranks, -1), -1)
