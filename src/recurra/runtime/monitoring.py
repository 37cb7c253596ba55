"""`monitor`: compares a forecaster's errors over its whole horizon with its usual ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.axis import Axis, Time
from recurra.errors import InputError, counted, listing, require_counts
from recurra.forecasting.distribution import bound_names
from recurra.forecasting.model import Model
from recurra.io.files import to_backend, to_pandas
from recurra.runtime.alarms import KEYS, alarm_table, drift_alarms, silences
from recurra.runtime.timeline import WORKING_COLUMNS, timeline_of

_MOST_TOLD = 5  # alarms in the findings, which are to be read at a glance


@dataclass(frozen=True)
class Monitoring:
    """What the monitor found.

    Attributes:
        timeline: A row per observation: `series`, `time`, `target`, `forecast` from a horizon before and its
            bounds, `median`, `actual`, the median's `error` as a multiple of the usual one, whether it is `unusual`
            beside the forecast from the step before, `drift` (1 is the limit) and `alarm`.
        summary: A row per series and target: `mae` and coverage over the recent steps, beside the usual error
            (`validation_mae`) and the coverage at validation, the count of `unusual` ones, `alarm` at the last step,
            and `since` when.
        alarms: A row per alarm, ended ones too: `series`, `target`, `direction` ("above" or "below" the forecast,
            "erratic", "shifted" or "silent"), `start`, `end`, `steps`, whether it is `ongoing`, and its size in those
            steps: `bias` (the mean of actual minus forecast), `relative_bias` (as a share of the forecast) and
            `error_ratio` (the mean absolute error over the usual one). A shift's bias is measured from the values
            before it, since the forecast has followed.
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
        silent, shifted = (ongoing[ongoing.direction == wanted] for wanted in ("silent", "shifted"))
        drifting = ongoing.drop(silent.index).drop(shifted.index)
        parts = [
            f"{kind} alarm since {_when(own.start.min())}: {problem.format(listing(own.series.unique(), 3))}."
            for kind, own, problem in (
                ("Drift", drifting, "the forecasts of {} keep missing"),
                ("Drift", shifted, "the level of {} has shifted further than was forecast"),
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
            f"Recent errors are {ratio:.1f} times the usual ones" if np.isfinite(ratio) else "There was no error before"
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
        if alarm.direction == "shifted":
            side = "above" if alarm.bias > 0 else "below"
            return f"{name}, {period} ({length}): values ran {gap} {side} their earlier level."
        side = "on both sides of" if alarm.direction == "erratic" else f"{gap} {alarm.direction}"
        size = f", with errors {alarm.error_ratio:.1f} times the usual ones" if alarm.error_ratio < np.inf else ""
        return f"{name}, {period} ({length}): values ran {side} the forecast{size}."


def _when(time: object) -> str:
    return str(time).removesuffix(" 00:00:00")


def monitor(model: Model, data: object, start: Time | None = None, recent: int = 28) -> Monitoring:
    """Check a forecaster for drift and silent series.

    Each new observation is compared with the forecast that was made a whole horizon earlier.

    Args:
        data: The new observations, after any history that the model does not keep.
        start: The first time to score; by default the first after the training data.
        recent: How many of each series' last observations the summary covers.
    """
    if not isinstance(model, Model):
        raise InputError(f"The monitor is for forecasters, not for a {type(model).__name__}.")
    model._require_fitted()
    require_counts(recent=recent)
    panel = model._joined(data)
    first = model.end_ + 1 if start is None else panel.axis.bound(start, upper=False)
    parts = [timeline_of(model, block, first, len(panel)) for _, block in panel.blocks()]
    parts = [part for part in parts if len(part)]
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
        to_backend(table, panel.backend) for table in (timeline.drop(columns=WORKING_COLUMNS), summary, alarms)
    )
    known, given = (pd.Index(ids).astype(str) for ids in (model.validation_.ids, panel.ids))
    absent = list(known.difference(given)) if known.isin(given).any() else []
    return Monitoring(timeline, summary, listed, bool(alarms.ongoing.any()), absent, panel.axis)


def _summary(model: Model, timeline: pd.DataFrame, alarms: pd.DataFrame, recent: int) -> pd.DataFrame:
    rows = timeline.assign(mae=(timeline.actual - timeline["median"]).abs())
    for level in model.levels_:
        rows[f"coverage_{level:g}"] = rows.actual.between(*(rows[name] for name in bound_names([level])))
    latest = rows.groupby(KEYS, sort=False).tail(recent).groupby(KEYS, sort=False)
    summary = latest.agg(n=("mae", "size"), mae=("mae", "mean"), validation_mae=("usual", "mean"))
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
