"""Turns the monitor's errors into alarms: lasting drift, shifts of level, and series that have fallen silent."""

from itertools import accumulate

import numpy as np
import pandas as pd

from recurra.data.panel import Panel

# Errors are counted in a series' usual mean absolute error, which is 0.8 standard deviations if they are
# normal. The slacks and limits give under one false alarm in 100,000 steps of such errors.
_CAP = 4.0  # no single error counts for more, so an alarm takes at least six steps
_SIZE_SLACK, _SIZE_LIMIT = 2.0, 10.0
_BIAS_SLACK, _BIAS_LIMIT = 1.25, 15.0
# A sum can run this far past its limit, and an alarm lasts until it is as far below. So one alarm does not flicker, and
# it does not outlast its cause for long.
_MARGIN = 0.25
HIGHEST_DRIFT = 1 + _MARGIN
_SHORTEST_SILENCE = 6  # steps: as many as a drift alarm takes, so that a late delivery raises none

KEYS = ["series", "target"]
_COLUMNS = [*KEYS, "direction", "start", "end", "steps", "ongoing", "bias", "relative_bias", "error_ratio"]


def drift(errors: np.ndarray, run: int) -> np.ndarray:
    """The largest of three cumulative sums (Page, 1954), over its limit: of size, and of bias up and down.

    Args:
        run: How many consecutive errors are worth one independent error. Each counts for that much less.
    """
    sums = []
    for values, slack, limit in (
        (np.abs(errors), _SIZE_SLACK, _SIZE_LIMIT),
        (errors, _BIAS_SLACK, _BIAS_LIMIT),
        (-errors, _BIAS_SLACK, _BIAS_LIMIT),
    ):
        steps = ((values - slack) / run).clip(-_CAP - slack, _CAP - slack) / limit
        sums.append(list(accumulate(steps.tolist(), _bounded_sum, initial=0.0)))
    return np.max(sums, axis=0)[1:]


def _bounded_sum(total: float, step: float) -> float:
    return min(max(total + step, 0), HIGHEST_DRIFT)


def in_alarm(drifts: np.ndarray) -> np.ndarray:
    """The steps from where the `drift` passes its limit. One that has ended is dated to the last that added to it."""
    switches = np.select([drifts > 1, drifts <= 1 - _MARGIN], [1, 0], np.nan)
    alarmed = pd.Series(switches).ffill().to_numpy() == 1
    for start, stop in _runs(alarmed):
        if stop < len(drifts):
            added = np.flatnonzero(np.diff(drifts[start:stop], prepend=0) >= 0)
            alarmed[start + added[-1] + 1 : stop] = False
    return alarmed


def in_shift(shifts: np.ndarray, drifting: np.ndarray) -> np.ndarray:
    """Like `in_alarm`, but without the alarms that have ended and that a drift alarm has told of."""
    shifted = in_alarm(shifts)
    for start, stop in _runs(shifted):
        if stop < len(shifts) and drifting[start:stop].any():
            shifted[start:stop] = False
    return shifted


def _runs(marks: np.ndarray) -> np.ndarray:
    """The start and the stop of each run of marked steps."""
    return np.flatnonzero(np.diff(np.r_[False, marks, False])).reshape(-1, 2)


def drift_alarms(timeline: pd.DataFrame) -> list[tuple[object, ...]]:
    """A row for each run of steps in alarm, with the size of the errors in just those steps."""
    rows = []
    alarmed = timeline[timeline.groupby(KEYS, sort=False).alarm.transform("any")]
    for key, own in alarmed.groupby(KEYS, sort=False):
        for start, stop in _runs(own.alarm.to_numpy()):
            steps = own.iloc[start:stop]
            shifted = steps.shifted.iloc[-1]
            missed = steps.change if shifted else steps.actual - steps.forecast
            bias = missed.mean()
            direction = "above" if bias > 0 else "below"
            if shifted:
                direction = "shifted"
            elif abs(bias) < missed.abs().mean() / 2:  # less than three quarters of the error lies on one side
                direction = "erratic"
            sizes = bias, bias / ((steps.actual - missed).abs().mean() or np.nan), steps.error.abs().mean()
            times = steps.time.iloc[0], steps.time.iloc[-1]
            rows.append((*key, direction, *times, len(steps), stop == len(own), *sizes))
    return rows


def silences(panel: Panel, first: int, now: int) -> list[tuple[object, ...]]:
    """A row for each series and target that has had no value for too long by `now`.

    Too long is more than three times its own long gaps, such as weekends. A series that was already silent for that
    long before `first` had ended, so its alarm is not ongoing.
    """
    rows, step = [], panel.axis.step
    overdue = (now - panel.ends) // step > _SHORTEST_SILENCE
    for i in np.flatnonzero(overdue | (len(panel.roles.targets) > 1)).tolist():
        for target, y in zip(panel.roles.targets, panel.history(i).T, strict=True):
            if not len(seen := np.flatnonzero(~np.isnan(y))):
                continue
            allowed = max(_SHORTEST_SILENCE, 3 * np.quantile(np.r_[1, np.diff(seen)], 0.95))
            last = int(panel.grid.starts[i] + seen[-1] * step)
            if (steps := (now - last) // step) > allowed:
                times = panel.axis.times(np.array([last + step, last + steps * step]))
                ongoing = (first - last) // step <= allowed
                rows.append((panel.ids[i], target, "silent", *times, steps, ongoing, np.nan, np.nan, np.nan))
    return rows


def alarm_table(rows: list[tuple[object, ...]], timeline: pd.DataFrame) -> pd.DataFrame:
    """The ongoing alarms first, and then the latest."""
    types = {"start": timeline.time.dtype, "end": timeline.time.dtype, "steps": int, "ongoing": bool}
    table = pd.DataFrame(rows, columns=_COLUMNS).astype(types | dict.fromkeys(_COLUMNS[-3:], float))
    return table.sort_values(["ongoing", "end", "steps"], ascending=False, kind="stable", ignore_index=True)
