"""`Outlook`: what a fitted model expects of a panel, with its new series, without its ended ones, and reconciled."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.planning import marginals
from recurra.forecasting.planning.dependence import Dependence, Errors
from recurra.forecasting.planning.groups import crossed, traits_of
from recurra.forecasting.planning.hierarchy import WIDE, Hierarchy
from recurra.forecasting.planning.newcomers import MOST_PEERS, Newcomers
from recurra.forecasting.planning.paths import Series
from recurra.forecasting.planning.scope import parts_of
from recurra.forecasting.predictors.runner import Origins, forecast

# The past errors that a dependence is estimated from: about this many values, which take a second or two.
_ERRORS, _FEWEST_ORIGINS, _MOST_ORIGINS, _FEWEST_SERIES = 200_000, 16, 100, 30


class Fitted(NamedTuple):
    """What planning needs of a model.

    Attributes:
        pipeline_for: Gives the pipeline that can forecast a panel from some origins.
        means: Whether the point forecast is meant as the mean.
    """

    pipeline: Pipeline
    pipeline_for: Callable[[Panel, Origins], Pipeline]
    hierarchy: Hierarchy | None
    season: int
    means: bool


class Outlook:
    """Its series are those of the `origins`, and then the `new` ones. They are numbered in that order.

    Attributes:
        ids, units: The name of each series, and the unit of time that it is forecast from.
    """

    def __init__(self, fitted: Fitted, panel: Panel, origins: Origins, new: Panel | None = None) -> None:
        self.fitted, self.panel, self.origins, self.horizon = fitted, panel, origins, fitted.pipeline.horizon
        self.ids, self.units = panel.ids[origins.series], panel.units(*origins)
        self._unreconciled: dict[tuple[float, ...], np.ndarray] = {}
        self.newcomers = None if new is None else Newcomers(new, panel, origins, self.horizon)
        if new is not None:
            self.ids = pd.Index(self.ids).append(pd.Index(new.ids)).to_numpy()
            self.units = np.r_[self.units, np.full(len(new), self.units.max())]

    def parts(self, order: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """The numbers of the series, in their own order or in this one, as many at a time as are light on memory."""
        order, costs = np.arange(len(self.ids)) if order is None else order, self.origins.positions + 10 * self.horizon
        costs = np.r_[costs, np.full(len(self.ids) - len(costs), MOST_PEERS * int(costs.mean()))]
        return (order[part] for part in parts_of(costs[order]))

    def block(self, numbers: np.ndarray) -> tuple[Panel, Origins]:
        """Some of the series that have a history, in memory."""
        series, positions = self.origins.select(numbers)
        return self.panel.select(series), Origins(np.arange(len(series)), positions)

    def values(self, numbers: np.ndarray, levels: tuple[float, ...] = marginals.LEVELS) -> np.ndarray:
        """The `(series, targets, horizon, columns)` forecasts of some series, as `Pipeline.values` gives them."""
        count = len(self.origins.series)
        found = np.empty((len(numbers), self.panel.y.shape[1], self.horizon, 2 + 2 * len(levels)))
        if len(old := numbers[known := numbers < count]):
            means, kept = self.reconciled, self._unreconciled.get(levels)
            values = self._forecast(*self.block(old), levels) if kept is None else kept[old]
            if means is not None:
                values = marginals.with_point(values, means[old], self.nonnegative[old])
            found[known] = values
        if self.newcomers and not known.all():
            found[~known] = self.newcomers.values(numbers[~known] - count, self._forecast, levels)
        return found

    def _forecast(self, panel: Panel, origins: Origins, levels: Sequence[float] = marginals.LEVELS) -> np.ndarray:
        return self.fitted.pipeline_for(panel, origins).at(levels).values(panel, origins)

    @cached_property
    def reconciled(self) -> np.ndarray | None:
        """The point forecasts of the series that have a history, if there is a hierarchy."""
        if (hierarchy := self.fitted.hierarchy) is None:
            return None
        pipeline = self.fitted.pipeline
        levels = pipeline.levels if WIDE in pipeline.levels else (WIDE,)
        values = np.concatenate(
            [self._forecast(*self.block(part), levels) for part in parts_of(self.origins.positions + 1)]
        )
        self._unreconciled[levels], low = values, 1 + 2 * levels.index(WIDE)  # kept, so that they are not made twice
        means = hierarchy.means(self.panel, self.origins, pipeline, values[..., [0, low, low + 1]])
        return np.where(self.nonnegative[..., None], means.clip(min=0), means)

    @property
    def nonnegative(self) -> np.ndarray:
        """`(origins, targets)`: whether each series that has a history cannot be negative."""
        return self._kinds[0]

    @cached_property
    def _kinds(self) -> np.ndarray:
        """`(2, origins, targets)`: whether each cannot be negative, and whether it has had only whole numbers."""
        found = []
        for part in parts_of(self.origins.positions + 1):
            block, origins = self.block(part)
            sizes, firsts = np.diff(block.grid.offsets), block.grid.offsets[:-1]
            seen = (np.arange(sizes.sum()) <= np.repeat(firsts + origins.positions, sizes))[:, None]
            found.append([~np.logical_or.reduceat(seen & odd, firsts) for odd in (block.y < 0, block.y % 1 > 0)])
        return np.concatenate(found, axis=1) & np.array([self.fitted.pipeline.nonnegative, True])[:, None, None]

    def series(self) -> Series:
        """What joint paths need to know of the series. A new one is of the kind that all the others are."""
        traits, kinds = traits_of(self.panel).iloc[self.origins.series], self._kinds
        if self.newcomers:
            traits = pd.concat([traits, traits_of(self.newcomers.new)])
            kinds = np.concatenate([kinds, kinds.all(axis=1, keepdims=True).repeat(len(self.newcomers.new), 1)], axis=1)
        columns = {str(name): column.to_numpy() for name, column in traits.items()}
        levels = self.fitted.hierarchy.levels if self.fitted.hierarchy else ()
        series = Series(self.ids, self.units, columns, levels, kinds[0], kinds[1], self.fitted.means, None)
        return series._replace(dependence=self._dependence(series.groupings()))

    def _dependence(self, groupings: list[np.ndarray]) -> Dependence:
        """From the errors of some series at origins in the later half of their history."""
        horizon, targets, count = self.horizon, self.panel.y.shape[1], len(self.origins.series)
        forecasts = _ERRORS // (horizon * targets)
        most = max(_FEWEST_SERIES, forecasts // _FEWEST_ORIGINS)
        numbers = np.sort(np.random.default_rng(0).permutation(count)[:most])
        block, (_, ends) = self.block(numbers)
        wanted = int(np.clip(forecasts // len(numbers), _FEWEST_ORIGINS, _MOST_ORIGINS))
        span = max(1, min(int(np.quantile(ends, 0.75)) // 2, wanted * horizon))
        backs = np.unique(np.linspace(1, span, wanted).round().astype(int))[::-1]
        usable = (positions := ends[:, None] - backs) >= ends[:, None] // 3 + 1
        if not usable.any():
            return Dependence.assumed(self.fitted.season, len(groupings))
        origins = Origins(np.nonzero(usable)[0], positions[usable])
        predictor = self.fitted.pipeline_for(block, Origins.ends(block)).at(marginals.LEVELS).predictor
        quantiles = np.zeros((len(numbers), targets, len(backs), horizon, len(marginals.SCORES)))
        quantiles.swapaxes(1, 2)[usable] = forecast(predictor, block, origins, horizon).distribution.quantiles
        ahead = positions[..., None] + 1 + np.arange(horizon)
        actual = np.moveaxis(block.take(block.y, np.arange(len(block))[:, None, None], ahead), 3, 1)
        row, target, origin = np.indices(actual.shape[:3]).reshape(3, -1)
        found = Errors.of(quantiles.reshape(len(row), horizon, -1), actual.reshape(len(row), -1), target)
        groups = [crossed(each[numbers[row] * targets + target], origin) for each in groupings]
        overlap = max(1, horizon * len(backs) / (span + horizon))
        dependence = Dependence.fit(found, groups, horizon, self.fitted.season, overlap)
        if len(numbers) < count or np.ptp(self.units):
            return dependence
        by_row = Errors(found.steps, *(each.reshape(count * targets, len(backs), -1) for each in found[1:]))
        return dependence.paired(by_row, [each[: count * targets] for each in groupings], horizon, overlap)
