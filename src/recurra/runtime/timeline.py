"""The monitor's timeline: each new observation beside its forecast from a whole horizon before."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.signal

from recurra.data.calendar import YEAR, mean_span
from recurra.data.panel import Panel
from recurra.errors import FallbackWarning
from recurra.forecasting.model import Model
from recurra.forecasting.predictors.runner import Origins
from recurra.forecasting.predictors.statistics import mean_change
from recurra.runtime.alarms import HIGHEST_DRIFT, KEYS, drift, in_alarm, in_shift
from recurra.runtime.shifts import changes, shift_sizes, shift_span, usual_changes

UNUSUAL = 4.5  # mean absolute errors at validation: one normal error in 3,000 is larger
# The usual error, the change over the span of a shift, and whether a step is in alarm for a shift alone.
WORKING_COLUMNS = ["usual", "change", "shifted"]
_PRIOR_ERRORS = 10  # what an estimate from elsewhere is worth, for a series that has few errors of its own
# Before the monitored period, or a year if that is more, since errors vary with the time of year.
_REFERENCE_STEPS = 400
_STRETCHES, _STRETCH_STEPS, _STRETCH_HORIZONS = 24, 128, 8  # a long reference is sampled in stretches at least so long
_REFERENCE_VALUES = 3_000_000  # forecast values for all series together, which bounds the time that a reference takes
_ORIGIN_VALUES = 20  # reading the history before an origin takes as long as forecasting so many values
_SUSPECT = 0.5  # the drift from which a series is checked against a longer reference
_FEWEST_ERRORS = 30  # that show how large errors are, or how long they persist
_TIME_OF_YEAR = 1 / 6  # the share of a year that counts as one time of it
_FADED = 0.1  # an autocorrelation below this is taken for none


class _Forecasted(NamedTuple):
    """The forecasts of some steps, as `(steps, targets, columns)`: from a horizon before, and from the step before."""

    far: np.ndarray
    near: np.ndarray


def timeline_of(model: Model, block: Panel, first: int, series: int) -> pd.DataFrame:
    """`Monitoring.timeline` from the unit `first` on, with the `WORKING_COLUMNS`, for a block of so many `series`.

    Among many series each gets only a short reference. The few that come near an alarm then get a longer one.
    """
    reference = _reference_steps(model, block, series)
    table = _timeline(model, block, first, reference)
    if table.empty:
        return table
    suspects = np.flatnonzero(pd.Index(block.ids).isin(table.series[table.drift > _SUSPECT]))
    longer = _reference_steps(model, block, max(1, len(suspects)) * series // len(block))
    if not len(suspects) or longer == reference:
        return table
    rows = table.series.isin(block.ids[suspects])
    again = _timeline(model, block.select(suspects), first, longer).set_axis(table.index[rows])
    return pd.concat([table[~rows], again]).sort_index()


def _reference_steps(model: Model, panel: Panel, series: int) -> int:
    """How many steps before the monitored period show what the errors of each of so many series are usually like."""
    wanted = max(_REFERENCE_STEPS, _steps_in_a_year(panel))
    affordable = _REFERENCE_VALUES // ((_ORIGIN_VALUES + model.horizon) * series * len(panel.roles.targets))
    return max(min(wanted, affordable), 4 * model.horizon, 2 * _FEWEST_ERRORS)


def _timeline(model: Model, panel: Panel, first: int, reference: int) -> pd.DataFrame:
    """The timeline of a panel in memory, with a reference of so many steps."""
    # A series is scored once the model has two seasons of it to go by.
    earliest = np.minimum(2 * model.season_ + 2, panel.lengths // 2).clip(min=1)
    firsts = np.maximum(_positions(panel, first), earliest)
    counts = (panel.lengths - firsts).clip(min=0)
    if not counts.any():
        return pd.DataFrame()
    steps = Origins.runs(firsts, counts)
    far = np.maximum(steps.positions - model.horizon, earliest[steps.series] - 1)
    forecasts = _Forecasted(*_forecasts(model, panel, steps, far, steps.positions - 1))
    units = panel.units(steps.series, steps.positions - 1)
    table = model.pipeline().table(panel.ids[steps.series], units, forecasts.far[:, :, None], panel.schema)
    actual = panel.actual(*steps)

    one_step = _errors_at_validation(model, panel, firsts)
    # What came after the training data may have drifted already, so it is no reference.
    ends = np.minimum(firsts, _positions(panel, model.end_ + 1))
    before = _errors_before(model, panel, np.where(counts > 0, ends, 0), reference, earliest)
    usual = _usual_sizes(before, one_step, _widening(forecasts))[steps.series]
    usual = np.fmax(usual, _sizes_a_year_before(before, ends, steps, _steps_in_a_year(panel)))
    errors = _scaled(actual, forecasts.far, usual)
    unusual = np.abs(_scaled(actual, forecasts.near, one_step[steps.series])) > UNUSUAL

    # A spike also spoils the forecasts that follow it. Those errors are no drift, so a step counts with the
    # smaller of its errors from the history as it is and from the history without its spikes.
    calm = _scaled(actual, _without_spikes(model, panel, steps, far, forecasts, unusual), usual)
    runs = np.array([[_run_length(each, model.horizon) for each in own.T] for own in before])
    runs = runs.clip(max=2 * model.horizon)[steps.series]  # longer runs are persistence that the model misses
    columns = {"actual": actual, "usual": usual, "error": errors, "unusual": unusual, "run": runs}
    columns["counted"] = np.where(np.abs(calm) < np.abs(errors), calm, errors)

    span = shift_span(model.season_)
    columns["change"] = changes(panel, steps, span)
    columns["usual_change"] = np.maximum(usual_changes(panel, ends, reference, span)[steps.series], usual)
    table = table.assign(**{name: column.ravel() for name, column in columns.items()})
    return _with_alarms(table.dropna(subset=["actual", "forecast"]), span)


def _with_alarms(table: pd.DataFrame, span: int) -> pd.DataFrame:
    """Turn the columns `counted` (the errors that count), `run` and `usual_change` into `drift` and the alarms."""
    counted = table.pop("counted").to_numpy()
    runs = table.pop("run").to_numpy()
    errors = table.error.to_numpy()
    changed = (table.change / table.pop("usual_change")).to_numpy()
    drifts, shifts = np.zeros((2, len(table)))
    drifting, shifted = np.zeros((2, len(table)), bool)
    for rows in table.groupby(KEYS, sort=False).indices.values():
        drifts[rows] = drift(counted[rows], runs[rows[0]])
        shifts[rows] = shift_sizes(errors[rows], changed[rows], span, runs[rows[0]]).clip(max=HIGHEST_DRIFT)
        drifting[rows] = in_alarm(drifts[rows])
        shifted[rows] = in_shift(shifts[rows], drifting[rows])
    drifts = np.where(shifted, np.maximum(drifts, shifts), drifts)
    return table.assign(drift=drifts, alarm=drifting | shifted, shifted=shifted & ~drifting)


def _steps_in_a_year(panel: Panel) -> int:
    """0 for whole-number times."""
    span = mean_span(panel.axis)
    return round(YEAR / span) if span else 0


def _positions(panel: Panel, unit: int) -> np.ndarray:
    """Each series' first position at this unit or after it."""
    return -((panel.grid.starts - unit) // panel.axis.step)


def _forecasts(model: Model, panel: Panel, steps: Origins, *origins: np.ndarray) -> np.ndarray:
    """`(origins, steps, targets, columns)`: the forecasts of some steps, from each of these arrays of positions."""
    positions, longest = np.stack(origins), panel.lengths.max()
    distinct, rows = np.unique(steps.series * longest + positions, return_inverse=True)
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        values = model.forecast_values(panel, Origins(*np.divmod(distinct, longest)))
    return values[rows.reshape(positions.shape), :, steps.positions - positions - 1]


def _scaled(actual: np.ndarray, forecasts: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The medians' errors, as multiples of the usual ones."""
    missed = actual - forecasts[..., -1]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.abs(missed) > 1e-9 * np.abs(actual), missed / usual, 0)  # rounding is no error


def _errors_at_validation(model: Model, panel: Panel, firsts: np.ndarray) -> np.ndarray:
    """`(series, targets)`: the mean size of an error one step ahead."""
    validation = model.validation_
    rows = pd.Index(validation.ids).astype(str).get_indexer(pd.Index(panel.ids).astype(str))
    unknown = np.zeros((1, panel.y.shape[1]))
    counts = np.r_[validation.counts, unknown][rows]
    errors = np.r_[validation.errors, unknown][rows]
    moves = np.stack([mean_change(panel.history(i)[: max(first, 30)][-400:]) for i, first in enumerate(firsts)])
    prior = _PRIOR_ERRORS * (counts < 10 * _PRIOR_ERRORS)
    return (errors + prior * validation.ratio * moves) / (counts + prior)


def _errors_before(model: Model, panel: Panel, ends: np.ndarray, most: int, earliest: np.ndarray) -> list[np.ndarray]:
    """For each series, the `(steps, targets)` errors a horizon ahead, in at `most` so many steps before its end.

    Of very many steps, evenly spaced stretches are forecast, and the other errors are NaN.
    """
    starts = np.maximum(ends - most, earliest + model.horizon - 1)
    counts = (ends - starts).clip(min=0)
    steps = Origins.runs(starts, counts)
    ages = ends[steps.series] - 1 - steps.positions
    sampled = ages % (most // _STRETCHES) < max(_STRETCH_STEPS, _STRETCH_HORIZONS * model.horizon)
    errors, some = np.full((len(ages), panel.y.shape[1]), np.nan), steps.select(sampled)
    if counts.any():
        [far] = _forecasts(model, panel, some, some.positions - model.horizon)
        errors[sampled] = panel.actual(*some) - far[..., -1]
    return np.split(errors, np.cumsum(counts)[:-1])


def _widening(forecasts: _Forecasted) -> float:
    """How many times wider the model's intervals are at the end of its horizon than at the start."""
    far, near = (np.ptp(each, axis=2) for each in forecasts)
    known = (near > 0) & (far > 0)
    return float(np.median(far[known] / near[known])) if known.any() else 1.0


def _usual_sizes(before: list[np.ndarray], one_step: np.ndarray, widening: float) -> np.ndarray:
    """`(series, targets)`: the mean size of an error a horizon ahead.

    The model may have been trained on the steps `before`, so it is taken to be no less than at validation.
    """
    sums = np.array([np.nansum(np.abs(errors), axis=0) for errors in before])
    counts = np.array([np.isfinite(errors).sum(axis=0) for errors in before])
    return np.maximum(one_step, (sums + _PRIOR_ERRORS * widening * one_step) / (counts + _PRIOR_ERRORS))


def _sizes_a_year_before(before: list[np.ndarray], ends: np.ndarray, steps: Origins, year: int) -> np.ndarray:
    """`(steps, targets)`: the mean size of the errors at that time of year, or NaN where those are too few."""
    found = np.full((len(steps.series), before[0].shape[1]), np.nan)
    window = round(_TIME_OF_YEAR * year)
    bounds = np.searchsorted(steps.series, np.arange(len(before) + 1))
    for series, errors in enumerate(before):
        if len(errors) >= year and window >= _FEWEST_ERRORS:
            sizes = pd.DataFrame(np.abs(errors[-year:])).rolling(window, _FEWEST_ERRORS, center=True).mean()
            own = slice(bounds[series], bounds[series + 1])
            found[own] = sizes.to_numpy()[(steps.positions[own] - ends[series]) % year]
    return found


def _run_length(errors: np.ndarray, horizon: int) -> int:
    """How many consecutive errors are worth one independent error: their autocorrelation time, in whole steps."""
    errors = errors[np.isfinite(errors)]
    if len(errors) < _FEWEST_ERRORS:
        return (1 + horizon) // 2  # forecasts that are less than half a horizon apart share most of their error
    errors = errors.clip(*np.quantile(errors, [0.01, 0.99]))
    errors = errors - errors.mean()
    covariances = scipy.signal.correlate(errors, errors)[len(errors) - 1 :]
    faded = np.argmax(covariances <= _FADED * covariances[0])
    return int(1 + 2 * covariances[1:faded].sum() / covariances[0]) if faded else 1


def _without_spikes(
    model: Model, panel: Panel, steps: Origins, far: np.ndarray, forecasts: _Forecasted, unusual: np.ndarray
) -> np.ndarray:
    """The `far` forecasts, had each unusual observation that follows two calm seasons been as forecast."""
    so_far = pd.DataFrame(unusual).groupby(steps.series).cumsum()
    lately = so_far - so_far.groupby(steps.series).shift(2 * model.season_ + 2, fill_value=0)
    spikes = unusual & (lately == 1).to_numpy()
    spiked = np.unique(steps.series[spikes.any(axis=1)])
    found = forecasts.far.copy()
    if len(spiked):
        calm = panel.select(spiked)
        own = pd.Series(spikes.any(axis=1)).groupby(steps.series).cummax().to_numpy()  # from the first spike on
        some = Origins(np.searchsorted(spiked, steps.series[own]), steps.positions[own])
        rows = calm.grid.offsets[some.series] + some.positions
        for target, name in enumerate(panel.roles.targets):
            replaced = spikes[own, target]
            calm.grid.values[name][rows[replaced]] = forecasts.near[own, target, -1][replaced]
        found[own] = _forecasts(model, calm, some, far[own])[0]
    return found
