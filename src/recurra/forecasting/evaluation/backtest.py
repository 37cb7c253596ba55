"""Forecasts from past origins, beside what happened."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.axis import Time
from recurra.data.clock import ranges
from recurra.data.jobs import job_for, workers_for
from recurra.data.mapped import blocks_of
from recurra.data.panel import Panel, as_panel
from recurra.errors import FallbackWarning, InputError, counted, require_counts
from recurra.forecasting.evaluation.foreign import adopted
from recurra.forecasting.evaluation.vintages import Vintages
from recurra.forecasting.model import Model
from recurra.forecasting.planning.planner import Reconciler
from recurra.forecasting.predictors.runner import Origins
from recurra.forecasting.predictors.statistics import changes, mean_over
from recurra.io.batches import Batches, Job, then
from recurra.io.files import to_backend
from recurra.io.workers import HERE, T
from recurra.training.ranks import fan_out

MOST_ROWS = 50_000_000
Models = object  # a model of ours, of sktime or of statsforecast, a list of them, or a dict of them by name


def backtest(
    models: Models,
    data: object,
    start: Time | None = None,
    end: Time | None = None,
    every: int | None = None,
    refit: bool | int = False,
    *,
    windows: int | None = None,
    gap: int = 0,
    future: object = None,
    jobs: int | None = None,
    horizon: int | None = None,
    keep_names: bool = False,
) -> Any:
    """Forecast from past origins, each time from the data up to that origin alone.

    Copies of the models are fitted on the data up to the first origin; the models given are not changed.

    Args:
        models: A dict of models by name. Or one model or a list of them, which are named after their classes.
            Those of sktime and statsforecast may be among them.
        start, end: The first and last time to forecast. Only origins whose whole horizon lies
            between them are used. By default the latest fifth of the time, in whole horizons.
        every: Steps from one origin to the next; the horizon by default.
        refit: True to fit again at each origin, or a number n to do so at every nth.
        windows: How many origins to use: the latest, or the first from `start` on.
        gap: Steps between each origin and its horizon. They are forecast too, but have no rows.
        future: A file or frame of the known-ahead values as they were forecast. It is like a plan, with a column
            `origin` or `issued` of the time at which each row became known. Each origin takes the latest by then.
        jobs: Processes to fit in, through joblib; -1 for one per core. By default one, or what
            `joblib.parallel_config` says.
        horizon: That of the models of other libraries; by default the longest of ours.
        keep_names: Whether the data's own id and time columns take the place of `series` and `time`.

    Returns:
        A table of `model`, `series`, `origin`, `time`, `step`, `target`, `forecast`, the bounds, `median`,
        `actual`, `mase_scale` and `rmsse_scale`. The scales are the mean absolute and the root mean squared error of
        the seasonal naive forecast up to the first origin, at the data's season.
    """
    test = Backtest(models, as_panel(data), start, end, every, windows, gap, future, horizon)
    rows = test.run(refit, jobs)
    return to_backend(test.panel.schema.with_own_names(rows) if keep_names else rows, test.panel.backend)


def backtest_batches(
    models: Models,
    data: object,
    start: Time | None = None,
    end: Time | None = None,
    every: int | None = None,
    refit: bool | int = False,
    *,
    windows: int | None = None,
    gap: int = 0,
    future: object = None,
    horizon: int | None = None,
    keep_names: bool = False,
) -> Iterator[pd.DataFrame]:
    """The rows of `backtest` as they come, for data that is larger than memory. `score` takes them so too."""
    test = Backtest(models, as_panel(data), start, end, every, windows, gap, future, horizon)
    batches = test.batches(refit)
    return then(batches, test.panel.schema.with_own_names) if keep_names else batches


class Backtest:
    """The origins of a backtest, which all its models share. They are numbered from 0.

    Attributes:
        before: Each series' steps up to origin 0, which may be before its first.
        skipped, counts: The number of each series' first origin, and how many it has.
        notes: After `run`, what each model noted when it was first fitted.
        rule_shares: Likewise, the share of each network model's forecast that came from simple rules.
    """

    def __init__(
        self,
        models: Models,
        panel: Panel,
        start: Time | None = None,
        end: Time | None = None,
        every: int | None = None,
        windows: int | None = None,
        gap: int = 0,
        future: object = None,
        horizon: int | None = None,
    ) -> None:
        self.models, self.panel, self.gap = adopted(_named(models), horizon), panel, gap
        self.notes, self.rule_shares = dict[str, list[str]](), dict[str, float]()
        require_counts(**{name: n for name, n in {"every": every, "windows": windows}.items() if n is not None})
        if isinstance(gap, bool) or not _is_count(gap):
            raise InputError(f"gap must be a whole number of steps from 0 up, not {gap!r}.")
        horizon, axis = max(model.horizon for model in self.models.values()), panel.axis
        self.every = every or horizon
        first, last = _period(panel, start, end, horizon, windows and (windows - 1) * self.every + horizon)
        self.period = f"{axis.label(first)} to {axis.label(last)}"
        self.before = -((panel.grid.starts - first) // axis.step) - gap
        limits = np.minimum(panel.lengths, (last - panel.grid.starts) // axis.step + 1)
        self.skipped = (-(-(1 - self.before) // self.every)).clip(min=0)
        self.counts = ((limits - horizon - gap - self.before) // self.every + 1 - self.skipped).clip(min=0)
        if not (self.before > 0).any():
            raise InputError(
                f"There is too little data in {panel.source}: nothing before {axis.label(first - gap * axis.step)} to "
                "learn from." + " Ask for fewer windows." * (windows is not None and start is None)
            )
        if not self.counts.any():
            raise InputError(
                f"No horizon of {counted(horizon, 'step')} fits from {self.period}: the data runs from "
                f"{axis.label(panel.grid.starts.min())} to {axis.label(panel.ends.max())}. Move start or end, "
                "or shorten the horizon."
            )
        if not self.counts.all():
            self.period += f", leaving out {counted((self.counts == 0).sum(), 'series')} without a whole horizon there"
        self.size = int(self.counts.sum()) * horizon * len(panel.roles.targets) * len(self.models)
        self.vintages = None if future is None else Vintages(future, panel)

    def run(self, refit: bool | int, jobs: int | None = None) -> pd.DataFrame:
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

    def batches(self, refit: bool | int, jobs: int | None = None) -> Iterator[pd.DataFrame]:
        """Its rows, for one fit and some series at a time. Fits on data in memory may run in `jobs` processes."""
        if not (isinstance(refit, np.bool_) or _is_count(refit)):
            raise InputError(
                f"refit must be True, False or the number of origins from one fit to the next, not {refit!r}."
            )
        training, used = self.panel.cut(self.before), self.counts > 0
        season = training.season  # the data's, so that every model is measured on one scale
        numbers = ranges(*np.unique([self.skipped[used], self.counts[used]], axis=1))
        size = int(refit) or int(numbers.max()) + 1
        rounds = [range(first, first + size) for first in np.unique(numbers - numbers % size)]
        tasks = [(name, each) for name in self.models for each in rounds]
        fits = [(name, each, training) for name, each in tasks]
        models: Iterable[Model]
        if self.panel.mapped:
            models = starmap(self._fitted, fits)
        elif workers_for(self.panel).remote and not refit:
            models = _fanned_out(self._fitted, fits, jobs)
        else:
            return self._whole_rounds([(*each, season) for each in fits], jobs)
        return Batches(self._job(*task, model, season) for task, model in zip(tasks, models, strict=True))

    def _whole_rounds(self, tasks: list[tuple], jobs: int | None) -> Iterator[pd.DataFrame]:
        for tables, notes, shares in _fanned_out(self._round, tasks, jobs):
            self.notes, self.rule_shares = notes | self.notes, shares | self.rule_shares
            yield from tables

    def _round(
        self, name: str, numbers: range, training: Panel, season: int
    ) -> tuple[list[pd.DataFrame], dict[str, list[str]], dict[str, float]]:
        """The tables of one fit, with the notes that another process would otherwise keep to itself."""
        job = self._job(name, numbers, self._fitted(name, numbers, training), season)
        return list(job.results()), self.notes, self.rule_shares

    def _fitted(self, name: str, numbers: range, training: Panel) -> Model:
        """One model, fitted at the first of these origins."""
        model = self.models[name].clone()
        model.horizon += self.gap
        return model.fit(self.panel.cut(self.before + numbers.start * self.every) if numbers.start else training)

    def _job(self, name: str, numbers: range, model: Model, season: int) -> Job:
        """Forecast from these origins, some series at a time."""
        self.notes.setdefault(name, model.notes_)
        self.rule_shares.setdefault(name, 1 - getattr(model, "trust_", 1.0))
        reconciled = Reconciler(model.planning(), self.panel)
        firsts = np.maximum(self.skipped, numbers.start)
        counts = (np.minimum(self.skipped + self.counts, numbers.stop) - firsts).clip(min=0)

        def rows(series: np.ndarray) -> pd.DataFrame:
            panel = self.panel.select(series)
            own, before = np.repeat(np.arange(len(panel)), counts[series]), self.before[series]
            origins = Origins(own, before[own] - 1 + ranges(firsts[series], counts[series]) * self.every)
            pipeline, ids, units = model.planning().pipeline_for(panel, origins), panel.ids[own], panel.units(*origins)
            found = (
                self.vintages.forecast(pipeline, panel, origins) if self.vintages else pipeline.forecast(panel, origins)
            )
            table = pipeline.table(
                ids, units, pipeline.values(reconciled(found, ids, units)), panel.schema, origins=True
            )
            table.insert(0, "model", name)
            positions = origins.positions[:, None] + 1 + np.arange(model.horizon)
            table["actual"] = panel.actual(own[:, None], positions).swapaxes(1, 2).ravel()
            mase, rmsse = _scales(panel, before, season)[:, own]
            table = table.assign(mase_scale=mase.repeat(model.horizon), rmsse_scale=rmsse.repeat(model.horizon))
            return table[table.step > self.gap].reset_index(drop=True) if self.gap else table

        parts = [series[counts[series] > 0] for series in blocks_of(self.panel.grid) if counts[series].any()]
        if model.hierarchy_:  # every part needs the forecasts of all the series, which one process can keep
            return Job(HERE, rows, parts)
        return job_for(self.panel, rows, parts)


def _fanned_out(function: Callable[..., T], tasks: list[tuple], jobs: int | None) -> Iterator[T]:
    """`fan_out`, with the warnings that other processes would otherwise keep to themselves."""
    for result, caught in fan_out(partial(_with_warnings, function), tasks, jobs):
        for warning in caught:
            warnings.warn(warning, stacklevel=2)
        yield result


def _with_warnings(function: Callable[..., T], *arguments: object) -> tuple[T, list[Warning | str]]:
    with warnings.catch_warnings(record=True, action="always", category=FallbackWarning) as caught:
        result = function(*arguments)
    return result, [each.message for each in caught]


def _is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and bool(value >= 0)


def _period(panel: Panel, start: Time | None, end: Time | None, horizon: int, steps: int | None) -> tuple[int, int]:
    """The units of the first and the last time to forecast. `steps` is its length, if the user's windows fix that."""
    axis, last = panel.axis, int(panel.ends.max())
    if end is not None:
        last = min(axis.bound(end, upper=True), last)
    if start is None:
        if steps is None:
            lengths = (np.minimum(panel.ends, last) - panel.grid.starts).clip(min=0) // axis.step + 1
            steps = max(1, int(np.median(lengths) / 5 / horizon)) * horizon
        return last - (steps - 1) * axis.step, last
    first = axis.bound(start, upper=False)
    if steps is None:
        return first, last
    if first + (steps - 1) * axis.step > last:
        raise InputError(
            f"These windows take {counted(steps, 'step')}, which do not fit from {axis.label(first)} to "
            f"{axis.label(last)}. Ask for fewer, or start earlier."
        )
    # Series may lie at different places within a step, as weeks that end on different days do.
    lags = (panel.grid.starts - first) % axis.step
    return first, min(last, first + (steps - 1) * axis.step + int(lags.max()))


def _scales(panel: Panel, lengths: np.ndarray, season: int) -> np.ndarray:
    """`(2, series, targets)`: the seasonal naive MAE and RMSE over each series' first steps."""
    scales = np.full((2, len(panel), len(panel.roles.targets)), np.nan)
    for i in np.flatnonzero(lengths > 0).tolist():
        y = panel.history(i)[: lengths[i]]
        sizes = np.abs(changes(y, season if len(y) > season else 1))
        scales[:, i] = mean_over(sizes, 0), np.sqrt(mean_over(sizes**2, 0))
    return scales


def _named(models: Models) -> dict[str, object]:
    if not isinstance(models, Mapping):
        listed = list(models) if isinstance(models, Sequence) else [models]
        kinds = [type(model).__name__ for model in listed]
        models = {
            kind + (f" {kinds[: i + 1].count(kind)}" if kinds.count(kind) > 1 else ""): listed[i]
            for i, kind in enumerate(kinds)
        }
    return dict(models)
