"""The runs of steps that a total adds up: a lead time, or the periods of the calendar."""

import warnings
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from torch import Tensor

from recurra.data.axis import Axis
from recurra.errors import DataWarning, InputError, counted, listing, require_counts
from recurra.forecasting.planning.groups import columns_named, traits_of
from recurra.forecasting.planning.outlook import Outlook
from recurra.forecasting.planning.paths import Series
from recurra.forecasting.planning.scope import parts_of
from recurra.forecasting.predictors.base import State, Steps
from recurra.forecasting.predictors.runner import Origins, at_origins


class SoFar(NamedTuple):
    """What has happened so far in the period under way.

    Attributes:
        sums: `(series, targets)`, for the series that are forecast and then for those that have ended.
        ended: The id and static columns of the latter.
    """

    sums: np.ndarray
    ended: pd.DataFrame


class Spans(NamedTuple):
    """For each series, runs of steps that follow each other from its origin on.

    Attributes:
        ends: `(series, spans)`: the step ahead that each ends with.
        labels: `(series, spans)`: the position of each one's name among the `times`, or -1 if the series lacks it.
    """

    ends: np.ndarray
    labels: np.ndarray
    times: pd.Index
    observed: SoFar | None = None

    def sums(self, numbers: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The `(series, targets, horizon, paths)` values of some series, summed over each span."""
        found = np.zeros((*values.shape[:2], self.ends.shape[1], values.shape[3]))
        distinct, which = np.unique(self.ends[numbers], axis=0, return_inverse=True)
        for i, ends in enumerate(distinct):
            rows = which.ravel() == i
            found[rows] = np.stack([part.sum(axis=2) for part in np.split(values[rows], ends, axis=2)[:-1]], axis=2)
        if self.observed:
            found[:, :, 0] += self.observed.sums[numbers, :, None]
        return found

    @classmethod
    def of_steps(cls, steps: int | str, series: Series, axis: Axis, horizon: int) -> Self:
        """The first so many steps, or as many as a static column gives each series."""
        counts = _step_counts(steps, series.ids, series.table(), horizon)
        units, labels = np.unique(series.units + counts * axis.step, return_inverse=True)
        return cls(counts[:, None], labels[:, None], axis.times(units))

    @classmethod
    def of_periods(cls, period: str, outlook: Outlook) -> Self:
        """The periods of a pandas frequency that end within the horizon. The first may be under way."""
        axis, horizon, longest = outlook.panel.axis, outlook.horizon, int(outlook.origins.positions.max()) + 1
        units, which = np.unique(outlook.units, return_inverse=True)
        found = [_periods(period, axis, unit, longest, horizon) for unit in units]
        times = found[0].ends.index.append([each.ends.index for each in found[1:]]).unique().sort_values()
        if times.empty:
            raise InputError(
                f"No period of '{period}' ends within the horizon of {counted(horizon, 'step')} after "
                f"{axis.label(units[-1])}. Fit with a longer horizon, or sum the next steps with steps= (--steps)."
            )
        shape = len(units), max(len(each.ends) for each in found)
        ends, labels = np.full(shape, horizon), np.full(shape, -1)
        for i, each in enumerate(found):
            ends[i, : len(each.ends)] = each.ends
            labels[i, : len(each.ends)] = times.get_indexer(each.ends.index)
        elapsed = np.array([each.elapsed for each in found])[which]
        return cls(ends[which], labels[which], times, _observed(outlook, elapsed))


class _Periods(NamedTuple):
    """The steps that the first period has had, and by each period's name the step ahead that it ends with."""

    elapsed: int
    ends: pd.Series


def _periods(period: str, axis: Axis, origin: int, history: int, horizon: int) -> _Periods:
    if axis.kind == "integer":
        raise InputError("period needs dates, and the times are whole numbers. Sum steps with steps= (--steps).")
    steps = np.arange(-history, horizon + 2)  # one more on each side shows whether a period goes on there
    try:
        grouped = pd.Series(steps, axis.times(origin + steps * axis.step)).resample(period)
    except (ValueError, TypeError):
        raise InputError(f"period must be a pandas frequency, such as 'W', 'MS' or 'QS', not {period!r}.") from None
    firsts, lasts = grouped.min(), grouped.max()
    if lasts.count() == len(steps) < len(lasts) / 2:
        raise InputError(
            f"period '{period}' is shorter than the steps of the data, which is {axis}. Give a longer one."
        )
    ends = lasts[lasts.between(1, horizon)].astype(int)
    return _Periods(1 - int(firsts[ends.index[0]]) if len(ends) else 0, ends)


def _observed(outlook: Outlook, elapsed: np.ndarray) -> SoFar:
    """The sums of each series' last `elapsed` steps. A missing value counts as its forecast from the step before."""
    panel, count, longest = outlook.panel, len(outlook.origins.series), int(elapsed.max())
    _require_kept(outlook, elapsed[:count])
    sums, estimated = np.zeros((len(elapsed), panel.y.shape[1])), np.zeros(count, int)
    back = np.arange(longest)[::-1]
    for numbers in outlook.parts(np.arange(count)):
        positions = outlook.origins.positions[numbers, None] - back
        inside = (back < elapsed[numbers, None]) & (positions >= 0)
        y = np.where(inside[..., None], outlook.recent(numbers, longest), 0)
        rows, steps = np.nonzero(np.isnan(y).any(axis=2) & (positions > 0))
        if len(rows):
            forecasts = _next_values(outlook, numbers, Origins(rows, positions[rows, steps] - 1))
            y[rows, steps] = np.where(np.isnan(y[rows, steps]), forecasts, y[rows, steps])
        sums[numbers], estimated[numbers] = np.nansum(y, axis=1), np.bincount(rows, minlength=len(numbers))
    if estimated.any():
        message = (
            f"The period under way lacks {counted(estimated.sum(), 'value')}, and counts the forecast of each instead: "
            f"{listing(outlook.ids[:count][estimated > 0])}."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    ended = np.setdiff1d(np.arange(len(panel)), outlook.origins.series)
    positions = (outlook.units.max() - panel.grid.starts[ended, None]) // panel.axis.step
    parts = parts_of(np.full(len(ended), longest))
    before = [np.nansum(panel.take(panel.y, ended[part, None], positions[part] - back), axis=1) for part in parts]
    return SoFar(np.concatenate([sums, *before]), traits_of(panel).iloc[ended])


def _require_kept(outlook: Outlook, elapsed: np.ndarray) -> None:
    """Raise if the period under way began before the rows that a model file keeps."""
    starts, (series, positions) = outlook.fitted.pipeline.limits.starts, outlook.origins
    if starts and ((starts.rows(outlook.panel)[series] >= 0) & (elapsed > positions + 1)).any():
        raise InputError("The period under way began before the rows that the model file keeps. Pass all its rows.")


def _next_values(outlook: Outlook, numbers: np.ndarray, origins: Origins) -> np.ndarray:
    """The `(origins, targets)` forecasts of one step, for origins among the series with these numbers."""
    block, ends = outlook.block(numbers)
    predictor = outlook.fitted.pipeline_for(block, ends).at(()).predictor

    def read(state: State, ahead: Steps, _: np.ndarray) -> dict[str, Tensor]:
        return {"mean": predictor.predict(state, ahead).mean[..., 0]}

    return at_origins(predictor, block, origins, outlook.horizon, read)["mean"].numpy()


def _step_counts(steps: int | str, ids: np.ndarray, traits: pd.DataFrame, horizon: int) -> np.ndarray:
    """How many steps to sum of each series."""
    if not isinstance(steps, str):
        require_counts(steps=steps)
        if steps > horizon:
            raise InputError(f"steps is {steps:,}, but the horizon is {horizon:,}. Fit with a longer horizon.")
        return np.full(len(ids), steps)
    column = traits[columns_named(steps, traits, "steps")[0]]
    counts = pd.to_numeric(column, errors="coerce").to_numpy(float)
    if (wrong := ~np.isin(counts, np.arange(horizon + 1))).any():
        row = wrong.argmax()
        shown = "empty" if pd.isna(column.iloc[row]) else column.iloc[row]
        fix = "Fit with a longer horizon." if counts[row] > horizon else "Correct it."
        raise InputError(
            f"Column '{steps}' is {shown} for series '{ids[row]}', "
            f"but it must be a whole number of steps up to the horizon of {horizon:,}. {fix}"
        )
    return counts.astype(int)
