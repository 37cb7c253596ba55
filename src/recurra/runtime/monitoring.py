"""`monitor`: compares a forecaster's errors one step ahead with those at validation."""

import warnings
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.grid import ranges
from recurra.data.panel import Panel
from recurra.errors import FallbackWarning, InputError, counted, listing, require_counts
from recurra.forecasting.model import Model, Origins, bound_names
from recurra.forecasting.validation import mean_change
from recurra.io.files import to_backend, to_pandas

# All in units of a series' usual error, which is 0.8 standard deviations if errors are normal.
UNUSUAL = 4.5
_CAP = 4.0  # no one error counts for more toward an alarm
_SIZE_SLACK, _SIZE_LIMIT = 2.0, 10.0
_BIAS_SLACK, _BIAS_LIMIT = 1.25, 15.0
_HEADROOM = 1.5  # of a limit: how far a sum can run past it, which bounds how long an alarm outlasts its cause
_PRIOR_ERRORS = 10  # what the other series' validation is worth, for one that has little of its own


@dataclass(frozen=True)
class Monitoring:
    """What the monitor found.

    Attributes:
        timeline: A row per observation: `series`, `time`, `target`, `forecast` from the step before and its
            bounds, `actual`, `error` in usual errors, `unusual`, `drift` (1 is the limit) and `alarm`.
        summary: A row per series and target: `mae` and coverage over the recent steps, beside those at
            validation, the count of `unusual` ones, `alarm` at the last step, and `since` when.
        alarm: Whether any series is in alarm at its last step.
    """

    timeline: Any
    summary: Any
    alarm: bool

    def findings(self) -> list[str]:
        """The result in plain sentences."""
        summary = to_pandas(self.summary)[0]
        drifting, ratio = summary[summary.alarm], (summary.mae / summary.validation_mae).median()
        if self.alarm:
            since = str(drifting.since.min()).removesuffix(" 00:00:00")
            first = (
                f"Drift alarm since {since}: the errors of {listing(drifting.series.unique(), 3)} are lastingly off."
            )
        else:
            first = f"No drift alarm in {counted(summary.series.nunique(), 'series')}."
        size = (
            f"Recent errors are {ratio:.1f} times those at validation"
            if np.isfinite(ratio)
            else "There was no error at validation"
        )
        return [
            first,
            f"{size}, with {counted(summary.unusual.sum(), 'unusual observation')} among {summary.n.sum():,}.",
        ]


def monitor(model: Model, data: Any, start: Any = None, recent: int = 28) -> Monitoring:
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
    summary = _summary(model, timeline, recent)
    tables = [to_backend(table, panel.backend) for table in (timeline.drop(columns="usual"), summary)]
    return Monitoring(tables[0], tables[1], bool(summary.alarm.any()))


def _timeline(model: Model, panel: Panel, first: int) -> pd.DataFrame:
    # A series is judged once the model has two seasons of it to go by.
    firsts = np.maximum(
        -((panel.grid.starts - first) // panel.axis.step),
        np.minimum(2 * model.season_ + 2, panel.lengths // 2).clip(min=1),
    )
    counts = (panel.lengths - firsts).clip(min=0)
    if not counts.any():
        return pd.DataFrame()
    origins = Origins(np.repeat(np.arange(len(panel)), counts), ranges(firsts - 1, counts))
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        values = model.forecast_values(panel, origins)[:, :, :1]
    table = model.table_of(panel.ids[origins.series], panel.units(*origins), values, panel.axis).drop(
        columns=["origin", "step"]
    )
    table["actual"] = panel.take(panel.y, origins.series, origins.places + 1).ravel()
    table["usual"] = _usual_errors(model, panel, firsts)[origins.series].ravel()
    table = table.dropna(subset=["actual", "forecast"])
    missed = table.actual - table.forecast
    table["error"] = (missed / table.usual).where(missed.abs() > 1e-9 * table.actual.abs(), 0)
    table["unusual"] = table.error.abs() > UNUSUAL
    table["drift"] = table.groupby(["series", "target"], sort=False).error.transform(_drift)
    return table.assign(alarm=table.drift > 1)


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


def _drift(errors: pd.Series) -> np.ndarray:
    """The largest of three cumulative sums (Page, 1954), over its limit: of size, and of bias up and down."""
    capped = errors.clip(-_CAP, _CAP).to_numpy()
    steps = (
        (np.abs(capped) - _SIZE_SLACK) / _SIZE_LIMIT,
        (capped - _BIAS_SLACK) / _BIAS_LIMIT,
        (-capped - _BIAS_SLACK) / _BIAS_LIMIT,
    )
    sums = [
        list(accumulate(each.tolist(), lambda total, step: min(max(total + step, 0), _HEADROOM), initial=0.0))
        for each in steps
    ]
    return np.max(sums, axis=0)[1:]


def _summary(model: Model, timeline: pd.DataFrame, recent: int) -> pd.DataFrame:
    keys = ["series", "target"]
    calm = (~timeline.alarm)[::-1].groupby([timeline.series, timeline.target]).cummax()
    rows = timeline.assign(mae=(timeline.actual - timeline.forecast).abs(), since=timeline.time.where(~calm))
    for level in model.levels_:
        rows[f"coverage_{level:g}"] = rows.actual.between(*(rows[name] for name in bound_names([level])))
    latest = rows.groupby(keys, sort=False).tail(recent).groupby(keys, sort=False)
    summary = latest.agg(n=("mae", "size"), mae=("mae", "mean"), validation_mae=("usual", "last"))
    for level, coverage in zip(model.levels_, model.validation_.coverage, strict=True):
        summary[f"coverage_{level:g}"], summary[f"validation_coverage_{level:g}"] = (
            latest[f"coverage_{level:g}"].mean(),
            coverage,
        )
    return summary.assign(
        unusual=latest.unusual.sum(), alarm=latest.alarm.last(), since=rows.groupby(keys).since.first()
    ).reset_index()
