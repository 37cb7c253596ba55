"""Forecasts from past origins, beside what happened."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.axis import Time
from recurra.data.clock import ranges
from recurra.data.panel import Panel, as_panel
from recurra.errors import FallbackWarning, InputError, counted, require_counts
from recurra.forecasting.model import Model
from recurra.forecasting.planning.planner import Reconciler
from recurra.forecasting.predictors.runner import Origins
from recurra.forecasting.predictors.statistics import changes, mean_over
from recurra.io.files import to_backend
from recurra.training.ranks import fan_out

MOST_ROWS = 50_000_000
Models = Model | Sequence[Model] | Mapping[str, Model]


def backtest(
    models: Models,
    data: object,
    start: Time | None = None,
    end: Time | None = None,
    every: int | None = None,
    refit: bool = False,
    *,
    jobs: int | None = None,
) -> Any:
    """Forecast from past origins, each time from the data up to that origin alone.

    Copies of the models are fitted on the data before `start`; the models given are not changed.

    Args:
        models: By name, or one or a list to be named by their classes.
        start, end: The first and last time to forecast. Only origins whose whole horizon lies
            between them are used. By default the latest fifth of the time, in whole horizons.
        every: Steps from one origin to the next; the horizon by default.
        refit: Whether to fit again at each origin.
        jobs: Processes to fit in, through joblib; -1 for one per core. By default one, or what
            `joblib.parallel_config` says.

    Returns:
        A table of `model`, `series`, `origin`, `time`, `step`, `target`, `forecast`, the bounds, `median`,
        `actual`, `mase_scale` and `rmsse_scale`. The scales are the mean absolute and the root mean squared error of
        the seasonal naive forecast before `start`, at the data's season.
    """
    panel = as_panel(data)
    return to_backend(Backtest(models, panel, start, end, every).run(refit, jobs), panel.backend)


def backtest_batches(
    models: Models,
    data: object,
    start: Time | None = None,
    end: Time | None = None,
    every: int | None = None,
    refit: bool = False,
) -> Iterator[pd.DataFrame]:
    """The rows of `backtest` as they come, for data that is larger than memory. `score` takes them so too."""
    return Backtest(models, as_panel(data), start, end, every).batches(refit)


class Backtest:
    """The origins of a backtest, which all its models share.

    Attributes:
        notes: After `run`, what each model noted when it was first fitted.
        rule_shares: Likewise, the share of each network model's forecast that came from simple rules.
    """

    def __init__(self, models: Models, panel: Panel, start: Time | None, end: Time | None, every: int | None) -> None:
        self.models, self.panel = _named(models), panel
        self.notes, self.rule_shares = dict[str, list[str]](), dict[str, float]()
        for model in self.models.values():
            require_counts(horizon=model.horizon, every=1 if every is None else every)
        horizon, axis = max(model.horizon for model in self.models.values()), panel.axis
        every = every or horizon
        last = int(panel.ends.max()) if end is None else min(axis.bound(end, upper=True), int(panel.ends.max()))
        if start is None:
            steps = np.median((np.minimum(panel.ends, last) - panel.grid.starts).clip(min=0) // axis.step + 1)
            first = last - (max(1, int(steps / 5 / horizon)) * horizon - 1) * axis.step
        else:
            first = axis.bound(start, upper=False)

        # Each series' origins count from its last step before `first`, or where that would be.
        self.before = -((panel.grid.starts - first) // axis.step)
        limits = np.minimum(panel.lengths, (last - panel.grid.starts) // axis.step + 1)
        skipped = (-(-(1 - self.before) // every)).clip(min=0)
        counts = ((limits - horizon - self.before) // every + 1 - skipped).clip(min=0)
        self.period = f"{axis.label(first)} to {axis.label(last)}"
        if not (self.before > 0).any():
            raise InputError(
                f"There is too little data in {panel.source}: nothing before {axis.label(first)} to learn from."
            )
        if not counts.any():
            raise InputError(
                f"No horizon of {counted(horizon, 'step')} fits from {self.period}: the data runs from "
                f"{axis.label(panel.grid.starts.min())} to {axis.label(panel.ends.max())}. Move start or end, "
                "or shorten the horizon."
            )
        if not counts.all():
            self.period += f", leaving out {counted((counts == 0).sum(), 'series')} without a whole horizon there"
        self.skipped, self.counts, self.every = skipped, counts, every
        self.size = int(counts.sum()) * horizon * len(panel.roles.targets) * len(self.models)

    def run(self, refit: bool, jobs: int | None = None) -> pd.DataFrame:
        """The table that `backtest` describes."""
        if self.size > MOST_ROWS:
            raise InputError(
                f"This backtest would have {self.size:,} rows; the limit in memory is {MOST_ROWS:,}. "
                "Raise every, start later, or take the rows as they come from backtest_batches."
            )
        rows = pd.concat(self.batches(refit, jobs), ignore_index=True)
        if refit:
            order = np.lexsort((pd.Index(self.panel.ids).get_indexer(rows.series), pd.factorize(rows.model)[0]))
            rows = rows.take(order).reset_index(drop=True)
        return rows

    def batches(self, refit: bool, jobs: int | None = None) -> Iterator[pd.DataFrame]:
        """Its rows, for one fit and some series at a time. Fits on data in memory may run in `jobs` processes."""
        training, used = self.panel.cut(self.before), self.counts > 0
        season = training.season  # the data's, so that every model is measured on one scale
        rounds = np.unique(ranges(*np.unique([self.skipped[used], self.counts[used]], axis=1))) if refit else [None]
        tasks = [(name, number, training, season) for name in self.models for number in rounds]
        if self.panel.mapped:
            for task in tasks:
                yield from self._round(*task)
            return
        for tables, notes, shares, caught in fan_out(self._collected, tasks, jobs):
            self.notes, self.rule_shares = notes | self.notes, shares | self.rule_shares
            for warning in caught:
                warnings.warn(warning, stacklevel=2)
            yield from tables

    def _collected(
        self, name: str, number: int | None, training: Panel, season: int
    ) -> tuple[list[pd.DataFrame], dict[str, list[str]], dict[str, float], list[Warning | str]]:
        """A round's tables, with the notes and warnings that another process would otherwise keep to itself."""
        with warnings.catch_warnings(record=True, action="always", category=FallbackWarning) as caught:
            tables = list(self._round(name, number, training, season))
        return tables, self.notes, self.rule_shares, [each.message for each in caught]

    def _round(self, name: str, number: int | None, training: Panel, season: int) -> Iterator[pd.DataFrame]:
        """Fit one model, and forecast from the origins of one round, or of all."""
        model = self.models[name].clone().fit(self.panel.cut(self.before + number * self.every) if number else training)
        self.notes.setdefault(name, model.notes_)
        self.rule_shares.setdefault(name, 1 - getattr(model, "trust_", 1.0))
        reconciled = Reconciler(model.planning(), self.panel)
        for series, panel in self.panel.blocks():
            firsts, counts, before = self.skipped[series], self.counts[series], self.before[series]
            if number is not None:
                firsts, counts = (
                    np.full_like(firsts, number),
                    ((firsts <= number) & (number < firsts + counts)).astype(int),
                )
            if not counts.any():
                continue
            own = np.repeat(np.arange(len(panel)), counts)
            origins = Origins(own, before[own] - 1 + ranges(firsts, counts) * self.every)
            scales = np.full((2, len(panel), len(panel.roles.targets)), np.nan)
            for i in np.flatnonzero(counts).tolist():
                y = panel.history(i)[: max(0, before[i])]
                sizes = np.abs(changes(y, season if len(y) > season else 1))
                scales[:, i] = mean_over(sizes, 0), np.sqrt(mean_over(sizes**2, 0))
            positions = origins.positions[:, None] + 1 + np.arange(model.horizon)
            pipeline = model.planning().pipeline_for(panel, origins)
            values = pipeline.values(
                reconciled(pipeline.forecast(panel, origins), panel.ids[own], panel.units(*origins))
            )
            table = model.pipeline().table(panel.ids[own], panel.units(*origins), values, panel.schema, origins=True)
            table.insert(0, "model", name)
            actual = panel.take(panel.y, own[:, None], positions).swapaxes(1, 2).ravel()
            mase, rmsse = (each[own].repeat(model.horizon) for each in scales)
            yield table.assign(actual=actual, mase_scale=mase, rmsse_scale=rmsse)


def _named(models: Models) -> dict[str, Model]:
    if not isinstance(models, Mapping):
        listed = list(models) if isinstance(models, Sequence) else [models]
        kinds = [type(model).__name__ for model in listed]
        models = {
            kind + (f" {kinds[: i + 1].count(kind)}" if kinds.count(kind) > 1 else ""): listed[i]
            for i, kind in enumerate(kinds)
        }
    if not models or not all(isinstance(model, Model) for model in models.values()):
        raise InputError("Give the models first, as in backtest({'lstm': Forecaster(14)}, data).")
    return dict(models)
