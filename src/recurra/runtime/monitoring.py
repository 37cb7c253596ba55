"""`monitor`: compares a forecaster's errors one step ahead with those at validation."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.axis import Axis, Time
from recurra.data.panel import Panel
from recurra.errors import FallbackWarning, InputError, counted, listing, require_counts
from recurra.forecasting.distribution import bound_names
from recurra.forecasting.model import Model
from recurra.forecasting.predictors.runner import Origins
from recurra.forecasting.predictors.statistics import mean_change
from recurra.io.files import to_backend, to_pandas
from recurra.runtime.alarms import KEYS, alarm_table, drift, drift_alarms, silences

UNUSUAL = 4.5  # mean absolute errors at validation: one normal error in 3,000 is larger
_MOST_TOLD = 5  # alarms in the findings, which are to be read at a glance
_PRIOR_ERRORS = 10  # what the other series' validation is worth, for one that has little of its own


@dataclass(frozen=True)
class Monitoring:
    """What the monitor found.

    Attributes:
        timeline: A row per observation: `series`, `time`, `target`, `forecast` from the step before and its
            bounds, `median`, `actual`, the median's `error` as a multiple of the mean absolute error at validation,
            `unusual`, `drift` (1 is the limit) and `alarm`.
        summary: A row per series and target: `mae` and coverage over the recent steps, beside those at
            validation, the count of `unusual` ones, `alarm` at the last step, and `since` when.
        alarms: A row per alarm, ended ones too: `series`, `target`, `direction` ("above" or "below" the forecast,
            "erratic" or "silent"), `start`, `end`, `steps`, whether it is `ongoing`, and its size: `bias` (the mean of
            actual minus forecast), `relative_bias` (as a share of the forecast) and `error_ratio` (the mean absolute
            error over that at validation).
        alarm: Whether any alarm is ongoing.
        absent: The series that the model was validated on, and that the data lacks altogether. They raise no
            alarm, since a file may hold some of the series on purpose.
    """

    timeline: Any
    summary: Any
    alarms: Any
    alarm: bool
    absent: list[str]
    axis: Axis

    def findings(self) -> list[str]:
        """The result in plain sentences, the first of them the headline."""
        summary, alarms = to_pandas(self.summary)[0], to_pandas(self.alarms)[0]
        ongoing, watched = alarms[alarms.ongoing], counted(summary.series.nunique(), "series")
        silent, drifting = (ongoing[(ongoing.direction == "silent") == wanted] for wanted in (True, False))
        parts = [
            f"{kind} alarm since {_when(own.start.min())}: {problem.format(listing(own.series.unique(), 3))}."
            for kind, own, problem in (
                ("Drift", drifting, "the forecasts of {} keep missing"),
                ("Silence", silent, "no new values have come for {}"),
            )
            if len(own)
        ]
        ended = alarms[~alarms.ongoing & (alarms.direction != "silent")]
        if not parts and len(ended):
            longest = ended.loc[ended.steps.idxmax()]
            period = f"{'the longest' if len(ended) > 1 else 'it'} ran from {_when(longest.start)}"
            parts = [f"No alarm now, but {counted(len(ended), 'earlier alarm')}: {period} to {_when(longest.end)}."]
        ratio = (summary.mae / summary.validation_mae).median()
        size = (
            f"Recent errors are {ratio:.1f} times those at validation"
            if np.isfinite(ratio)
            else "There was no error at validation"
        )
        keys = [key for key in KEYS if summary[key].nunique() > 1] or ["series"]
        return [
            " ".join(parts) or f"No drift alarm in {watched}.",
            *(self._told(alarm, keys) for _, alarm in alarms.head(_MOST_TOLD).iterrows()),
            *[f"There are {counted(len(alarms), 'alarm')} in all."] * (len(alarms) > _MOST_TOLD),
            *[f"Not monitored, since the data has no row for them: {listing(self.absent, 5)}."] * bool(self.absent),
            f"{size}, with {counted(summary.unusual.sum(), 'unusual observation')} among {summary.n.sum():,}.",
        ]

    def _told(self, alarm: pd.Series, keys: list[str]) -> str:
        name = f"'{': '.join(map(str, alarm[keys]))}'"
        length = self.axis.duration(alarm.steps)
        if alarm.direction == "silent":
            ended = " It had stopped before the monitored period, so this is no alarm." * (not alarm.ongoing)
            return f"{name} has been silent for {length}, since {_when(alarm.start)}.{ended}"
        period = f"since {_when(alarm.start)}" if alarm.ongoing else f"from {_when(alarm.start)} to {_when(alarm.end)}"
        gap = f"{abs(alarm.relative_bias):.0%}" if np.isfinite(alarm.relative_bias) else f"{abs(alarm.bias):.3g}"
        side = "on both sides of" if alarm.direction == "erratic" else f"{gap} {alarm.direction}"
        size = f", with errors {alarm.error_ratio:.1f} times those at validation" if alarm.error_ratio < np.inf else ""
        return f"{name}, {period} ({length}): values ran {side} the forecast{size}."


def _when(time: object) -> str:
    return str(time).removesuffix(" 00:00:00")


def monitor(model: Model, data: object, start: Time | None = None, recent: int = 28) -> Monitoring:
    """Forecast each new observation from the step before, and judge the errors.

    Args:
        data: The history and the new observations.
        start: The first time to judge; by default the first after the training data.
        recent: How many of each series' last observations the summary covers.
    """
    if not isinstance(model, Model):
        raise InputError(f"The monitor is for forecasters, not for a {type(model).__name__}.")
    model._require_fitted()
    require_counts(recent=recent)
    panel = model._matching(data)
    first = model.end_ + 1 if start is None else panel.axis.bound(start, upper=False)
    parts = [part for _, block in panel.blocks() if len(part := _timeline(model, block, first))]
    if not parts:
        raise InputError(
            f"There is nothing to judge in {panel.source}: it needs observations after {panel.axis.label(first - 1)}, "
            "and the history before them. Add newer rows, or give an earlier start= (--start)."
        )
    timeline = pd.concat(parts, ignore_index=True)
    silent = [row for _, block in panel.blocks() for row in silences(block, first, int(panel.ends.max()))]
    alarms = alarm_table(silent + drift_alarms(timeline), timeline)
    summary = _summary(model, timeline, alarms, recent)
    timeline, summary, listed = (
        to_backend(table, panel.backend) for table in (timeline.drop(columns="usual"), summary, alarms)
    )
    known, given = (pd.Index(ids).astype(str) for ids in (model.validation_.ids, panel.ids))
    absent = list(known.difference(given)) if known.isin(given).any() else []
    return Monitoring(timeline, summary, listed, bool(alarms.ongoing.any()), absent, panel.axis)


def _timeline(model: Model, panel: Panel, first: int) -> pd.DataFrame:
    # A series is judged once the model has two seasons of it to go by.
    firsts = np.maximum(
        -((panel.grid.starts - first) // panel.axis.step),
        np.minimum(2 * model.season_ + 2, panel.lengths // 2).clip(min=1),
    )
    counts = (panel.lengths - firsts).clip(min=0)
    if not counts.any():
        return pd.DataFrame()
    origins = Origins.runs(firsts - 1, counts)
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        values = model.forecast_values(panel, origins)[:, :, :1]
    table = model.pipeline().table(panel.ids[origins.series], panel.units(*origins), values, panel.schema)
    table["actual"] = panel.take(panel.y, origins.series, origins.positions + 1).ravel()
    table["usual"] = _usual_errors(model, panel, firsts)[origins.series].ravel()
    table["error"] = _errors(table, table["median"])
    table["unusual"] = table.error.abs() > UNUSUAL
    # A spike also spoils the forecasts that follow it. Those errors are no drift, so a step counts with the
    # smaller of its errors from the history as it is and from the history without its spikes.
    without = _errors(table, _forecasts_without_spikes(model, panel, origins, table))
    table["drift"] = without.where(without.abs() < table.error.abs(), table.error)
    table = table.dropna(subset=["actual", "forecast"])
    table["drift"] = table.groupby(KEYS, sort=False).drift.transform(drift)
    return table.assign(alarm=table.drift > 1)


def _errors(table: pd.DataFrame, forecast: pd.Series | np.ndarray) -> pd.Series:
    missed = table.actual - forecast
    return (missed / table.usual).where(missed.abs() > 1e-9 * table.actual.abs(), 0)  # rounding is no error


def _forecasts_without_spikes(model: Model, panel: Panel, origins: Origins, table: pd.DataFrame) -> np.ndarray:
    """The table's forecasts, had each unusual observation that follows two calm seasons been as forecast."""
    targets, span = panel.roles.targets, 2 * model.season_ + 2
    so_far = table.groupby(KEYS, sort=False).unusual.cumsum()
    lately = so_far - so_far.groupby([table.series, table.target], sort=False).shift(span, fill_value=0)
    spikes = (table.unusual & (lately == 1)).to_numpy().reshape(-1, len(targets))
    forecasts = table["median"].to_numpy(copy=True).reshape(spikes.shape)
    if len(spiked := np.unique(origins.series[spikes.any(axis=1)])):
        calm, own = panel.select(spiked), np.isin(origins.series, spiked)
        series, positions = (each[own] for each in origins)
        series = np.searchsorted(spiked, series)
        for name, replaced, expected in zip(targets, spikes[own].T, forecasts[own].T, strict=True):
            calm.grid.values[name][(calm.grid.offsets[series] + positions + 1)[replaced]] = expected[replaced]
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):
            forecasts[own] = model.forecast_values(calm, Origins(series, positions))[:, :, 0, -1]
    return forecasts.ravel()


def _usual_errors(model: Model, panel: Panel, firsts: np.ndarray) -> np.ndarray:
    """`(series, targets)`: the mean size of an error at validation."""
    validation = model.validation_
    rows = pd.Index(validation.ids).astype(str).get_indexer(pd.Index(panel.ids).astype(str))
    counts, errors = (
        np.r_[part, np.zeros((1, panel.y.shape[1]))][rows] for part in (validation.counts, validation.errors)
    )
    moves = np.stack([mean_change(panel.history(i)[: max(first, 30)][-400:]) for i, first in enumerate(firsts)])
    prior = _PRIOR_ERRORS * (counts < 10 * _PRIOR_ERRORS)
    return (errors + prior * validation.ratio * moves) / (counts + prior)


def _summary(model: Model, timeline: pd.DataFrame, alarms: pd.DataFrame, recent: int) -> pd.DataFrame:
    rows = timeline.assign(mae=(timeline.actual - timeline["median"]).abs())
    for level in model.levels_:
        rows[f"coverage_{level:g}"] = rows.actual.between(*(rows[name] for name in bound_names([level])))
    latest = rows.groupby(KEYS, sort=False).tail(recent).groupby(KEYS, sort=False)
    summary = latest.agg(n=("mae", "size"), mae=("mae", "mean"), validation_mae=("usual", "last"))
    for level, coverage in zip(model.levels_, model.validation_.coverage, strict=True):
        summary[f"coverage_{level:g}"], summary[f"validation_coverage_{level:g}"] = (
            latest[f"coverage_{level:g}"].mean(),
            coverage,
        )
    since = alarms[alarms.ongoing].groupby(KEYS).start.min()
    keys = summary.index.append(since.index.difference(summary.index))  # a silent series may have no new step at all
    return (
        summary.reindex(keys)
        .assign(
            n=summary.n.reindex(keys, fill_value=0),
            unusual=latest.unusual.sum().reindex(keys, fill_value=0),
            alarm=keys.isin(since.index),
            since=since.reindex(keys),
        )
        .reset_index()
    )
