"""`Outlook`: what a fitted model expects of a panel, with its new series, without its ended ones, and reconciled."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.data.jobs import job_for
from recurra.data.panel import Panel
from recurra.forecasting.distribution import Distribution, Probabilities
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.planning import marginals
from recurra.forecasting.planning.groups import traits_of
from recurra.forecasting.planning.hierarchy import WIDE, Hierarchy
from recurra.forecasting.planning.newcomers import MOST_PEERS, Newcomers
from recurra.forecasting.planning.paths import Series
from recurra.forecasting.planning.plans import carried_on
from recurra.forecasting.planning.scope import parts_of
from recurra.forecasting.predictors.limits import Limits
from recurra.forecasting.predictors.runner import Origins, forecast
from recurra.io.batches import Job


class FittedModel(NamedTuple):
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

    @property
    def recent_steps(self) -> int:
        """How many of a series' last steps planning reads, besides the predictor's state. A model file keeps them.

        They hold the past errors of many horizons, the cycles of an explanation and a calendar period under way.
        """
        return max(1000, 32 * self.pipeline.horizon, 10 * max(self.season, *self.pipeline.schema.axis.seasons, 1))


class Adjustments(NamedTuple):
    """How reconciliation moves the forecasts of some series: it takes the means `old` to `new`."""

    old: Tensor
    new: Tensor
    floor: Tensor
    cap: Tensor

    def applied(self, found: Distribution, rows: np.ndarray, limits: Limits) -> Distribution:
        """The reconciled forecasts of the series in these rows, given their own."""
        old, new, floor, cap = (each[rows] for each in self)
        return limits.clipped(marginals.moved(found, old, new, floor), floor, cap)


class Outlook:
    """Its series are those of the `origins`, and then the `new` ones. They are numbered in that order.

    Attributes:
        ids, units: The name of each series, and the unit of time that it is forecast from.
    """

    def __init__(self, fitted: FittedModel, panel: Panel, origins: Origins, new: Panel | None = None) -> None:
        self.fitted, self.panel, self.origins, self.horizon = fitted, panel, origins, fitted.pipeline.horizon
        self.ids, self.units = panel.ids[origins.series], panel.units(*origins)
        self._unreconciled: Distribution | None = None
        self.newcomers = None if new is None else Newcomers(new, panel, origins, self.horizon)
        if new is not None:
            self.ids = pd.Index(self.ids).append(pd.Index(new.ids)).to_numpy()
            self.units = np.r_[self.units, np.full(len(new), self.units.max())]

    def parts(self, order: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """The numbers of the series, in their own order or in this one, as many at a time as are light on memory."""
        order, costs = np.arange(len(self.ids)) if order is None else order, self.origins.positions + 10 * self.horizon
        costs = np.r_[costs, np.full(len(self.ids) - len(costs), MOST_PEERS * int(costs.mean()))]
        return (order[part] for part in parts_of(costs[order]))

    def job(self, function: Callable[[np.ndarray], object], order: np.ndarray | None = None) -> Job:
        """Call a function for each of the `parts`, on a cluster if there is one."""
        return job_for(self.panel, function, self.parts(order), self._series_read)

    def _series_read(self, numbers: np.ndarray) -> np.ndarray:
        """The numbers in the panel of those of these series that have a history, and of the others' peers."""
        count = len(self.origins.series)
        peers = [self.newcomers.peers(new - count)[0] for new in numbers[numbers >= count]] if self.newcomers else []
        return self.origins.series[np.concatenate([numbers[numbers < count], *peers])]

    def prepare(self) -> None:
        """Work out what every `forecast` needs of all the series, so that each worker of a cluster does not."""
        _ = self.adjustments, self.newcomers and self.floors_and_caps

    def block(self, numbers: np.ndarray) -> tuple[Panel, Origins]:
        """Some of the series that have a history, in memory."""
        series, positions = self.origins.select(numbers)
        return self.panel.select(series), Origins(np.arange(len(series)), positions)

    def recent(self, numbers: np.ndarray, steps: int | None = None) -> np.ndarray:
        """The `(series, steps, targets)` values up to the origins of some of the series that have a history."""
        if steps is None:
            steps = min(self.fitted.recent_steps, self.origins.positions.max() + 1)
        series, positions = self.origins.select(numbers)
        return self.panel.take(self.panel.y, series[:, None], positions[:, None] + np.arange(1 - steps, 1))

    def forecast(self, numbers: np.ndarray, probabilities: Probabilities = (0.5,)) -> Distribution:
        """The forecasts of some series, at rising probabilities among which is 0.5."""
        count, limits, parts = len(self.origins.series), self.fitted.pipeline.limits, []
        old, new = numbers[numbers < count], numbers[numbers >= count]
        if len(old):
            adjustments, kept = self.adjustments, self._unreconciled
            if kept and set(probabilities) <= set(kept.probabilities):
                found = marginals.rows_of(kept, old).at(probabilities)
            else:
                found = self.unreconciled(*self.block(old), probabilities)
            parts.append(found if adjustments is None else adjustments.applied(found, old, limits))
        if self.newcomers and len(new):
            found = self.newcomers.forecast(new - count, self.unreconciled, probabilities)
            parts.append(limits.clipped(found, *(each[new] for each in self.floors_and_caps)))
        order = np.argsort(numbers >= count, kind="stable")
        return marginals.rows_of(marginals.concatenated(parts), order.argsort())

    def unreconciled(
        self, panel: Panel, origins: Origins, probabilities: Probabilities = marginals.PROBABILITIES
    ) -> Distribution:
        """The forecasts of a panel in memory, from one origin for each series."""
        pipeline = self.fitted.pipeline_for(panel, origins).at((), quantiles=probabilities)
        return pipeline.forecast(carried_on(panel, origins, pipeline.future, self.horizon), origins)

    @cached_property
    def adjustments(self) -> Adjustments | None:
        """Those of the series that have a history, if there is a hierarchy."""
        if (hierarchy := self.fitted.hierarchy) is None:
            return None
        pipeline, season, parts = self.fitted.pipeline, self.fitted.season, []
        probabilities = tuple(sorted({*WIDE, *pipeline.predictor.probabilities}))
        for block, origins in map(self.block, parts_of(self.origins.positions + 1)):
            parts.append(
                self.unreconciled(hierarchy.compared(block, origins, pipeline, season), origins, probabilities)
            )
        own = marginals.concatenated(parts)
        if hierarchy.reads_plan or not pipeline.future:  # these are the series' forecasts, and need not be made twice
            self._unreconciled = own
        floor, cap = (each[: len(own.mean)] for each in self.floors_and_caps)
        means = torch.from_numpy(hierarchy.means(self.panel, self.origins, pipeline, season, own))
        return Adjustments(own.mean, means.clamp(floor, cap), floor, cap)

    @cached_property
    def reconciled(self) -> np.ndarray | None:
        """The point forecasts of the series that have a history, if there is a hierarchy."""
        if self.fitted.hierarchy is None:
            return None
        return np.concatenate([self.forecast(part).mean.numpy() for part in parts_of(self.origins.positions + 1)])

    @cached_property
    def floors_and_caps(self) -> tuple[Tensor, Tensor]:
        """Each is `(series, targets, 1)`. A new series may be negative if any other may."""
        limits = self.fitted.pipeline.limits

        def of_part(numbers: np.ndarray) -> Tensor:
            return forecast(limits, *self.block(numbers), 1).distribution.quantiles

        found = torch.cat(list(self.job(of_part, np.arange(len(self.origins.series))).results()))
        if self.newcomers:
            new = self.newcomers.new
            of_new = replace(limits, nonnegative=limits.nonnegative and bool((found >= 0).all()))
            origins = Origins(np.arange(len(new)), np.zeros(len(new), int))
            found = torch.cat([found, forecast(of_new, new, origins, 1).distribution.quantiles])
        return found[..., 0], found[..., 1]

    def series(self) -> Series:
        """What joint paths need to know of the series. A new one has whole values if all the others have."""
        count, targets = len(self.origins.series), self.panel.y.shape[1]
        whole, shares = np.ones((len(self.ids), targets), bool), np.ones((len(self.ids), targets))
        for part in self.parts(np.arange(count)):
            y = self.recent(part)
            whole[part], shares[part] = ~(y % 1 > 0).any(axis=1), marginals.negative_shares(y)
        whole[count:] = whole[:count].all(axis=0)
        traits = traits_of(self.panel).iloc[self.origins.series]
        if self.newcomers:
            traits = pd.concat([traits, traits_of(self.newcomers.new)])
        columns = {str(name): column.to_numpy() for name, column in traits.items()}
        levels = self.fitted.hierarchy.levels if self.fitted.hierarchy else ()
        floor, cap = (each.numpy() for each in self.floors_and_caps)
        cumulative = self.fitted.pipeline.limits.cumulative
        return Series(self.ids, self.units, columns, levels, floor, cap, whole, shares, cumulative, self.fitted.means)
