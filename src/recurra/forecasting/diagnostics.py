"""Tables for looking at series before modelling them. Each takes a `Panel`, a frame or a path."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from recurra.data.frequency import bin_units, named_axis
from recurra.data.panel import Panel, as_panel
from recurra.data.seasons import detect_seasons
from recurra.errors import InputError, require_choice, require_counts
from recurra.forecasting.predictors.statistics import changes
from recurra.io.files import to_backend

__all__ = ["acf", "differences", "pacf", "resample", "rolling_mean", "seasons"]

_Z = ndtri(0.975)


def _table(panel: Panel, columns: Callable[[np.ndarray, pd.Index], dict[str, object]]) -> Any:
    """Stack the `columns` made from each target's values and times, after `series` and `target`."""
    parts = []
    for i, name in enumerate(panel.ids):
        times = panel.axis.times(panel.units(np.array(i), np.arange(panel.lengths[i])))
        for target, y in zip(panel.roles.targets, panel.history(i).T, strict=True):
            parts.append(pd.DataFrame({"series": name, "target": target, **columns(y, times)}))
    return to_backend(pd.concat(parts, ignore_index=True), panel.backend)


def _correlations(y: np.ndarray, lags: int | None, season: int) -> np.ndarray:
    """From lag 0 on. A missing value counts as the mean, and a constant series gives NaN."""
    from statsmodels.tsa import stattools

    require_counts(lags=1 if lags is None else lags)
    count = min(lags or max(2 * season + 1, int(10 * np.log10(len(y)))), len(y) - 1)
    seen = y[~np.isnan(y)]
    if not len(seen) or not np.ptp(seen):
        return np.full(count + 1, np.nan)
    return stattools.acf(np.nan_to_num(y - seen.mean()), nlags=count)


def acf(data: object, lags: int | None = None) -> Any:
    """Autocorrelation: `lag`, `acf`, and the `bound` that noise stays within 95% of the time."""
    panel = as_panel(data)

    def columns(y: np.ndarray, _: pd.Index) -> dict[str, object]:
        found = _correlations(y, lags, panel.season)
        return {"lag": np.arange(len(found)), "acf": found, "bound": _Z / np.sqrt(max(1, np.isfinite(y).sum()))}

    return _table(panel, columns)


def pacf(data: object, lags: int | None = None) -> Any:
    """Partial autocorrelation by the Yule-Walker equations: `lag`, `pacf` and `bound`."""
    from statsmodels.tsa.stattools import levinson_durbin

    panel = as_panel(data)

    def columns(y: np.ndarray, _: pd.Index) -> dict[str, object]:
        found = _correlations(y, lags, panel.season)
        found = levinson_durbin(found, len(found) - 1, isacov=True)[2] if len(found) > 1 else found
        return {"lag": np.arange(len(found)), "pacf": found, "bound": _Z / np.sqrt(max(1, np.isfinite(y).sum()))}

    return _table(panel, columns)


def differences(data: object, lag: int | Sequence[int] = 1) -> Any:
    """`time`, `value`, and its `difference` at a lag, or at each of several lags in turn."""
    lags = list(lag) if isinstance(lag, Sequence) else [lag]
    for each in lags:
        require_counts(lag=each)

    def columns(y: np.ndarray, times: pd.Index) -> dict[str, object]:
        difference = y
        for each in lags:
            difference = changes(difference, each)
        return {"time": times, "value": y, "difference": difference}

    return _table(as_panel(data), columns)


def rolling_mean(data: object, window: int | None = None) -> Any:
    """`time`, `value`, and the `mean` of the values in the last `window` steps; a season by default."""
    panel = as_panel(data)
    require_counts(window=(steps := panel.season if window is None else window))

    def columns(y: np.ndarray, times: pd.Index) -> dict[str, object]:
        mean = pd.Series(y).rolling(steps, min_periods=1).mean()
        return {"time": times, "value": y, "mean": mean.where(mean.index >= steps - 1)}

    return _table(panel, columns)


def resample(data: object, freq: Any, how: str = "mean") -> Any:
    """The "mean", "sum", "min" or "max" in each longer step, as `time` and `value`.

    `count` is how many values went in, which shows a period that is not whole.
    """
    require_choice("how", how, ("mean", "sum", "min", "max"))

    def columns(y: np.ndarray, times: pd.Index) -> dict[str, object]:
        axis = named_axis(freq, times, keep_anchor=False)
        units = bin_units(axis, times)
        if units[-1] - units[0] > 2 * len(y) * axis.step:
            raise InputError(f"freq {freq!r} is shorter than the data's own step. Resample to a longer one.")
        groups = pd.Series(y).groupby(units)
        count = groups.count()
        return {
            "time": axis.times(count.index),
            "value": groups.agg(how).where(count > 0).to_numpy(),
            "count": count.to_numpy(),
        }

    return _table(as_panel(data), columns)


def seasons(data: object) -> Any:
    """The cycles found in each series: `season` in steps, and its `strength` from 0 to 1.

    Strength is the share of the variance around a one-season moving mean that the season's average
    shape explains. A series without a cycle has no row.
    """

    def columns(y: np.ndarray, _: pd.Index) -> dict[str, object]:
        found, strengths = detect_seasons([y[:, None]]), []
        for season in found:
            rest = pd.Series(y) - pd.Series(y).rolling(season, center=True, min_periods=season // 2).mean()
            strengths.append(1 - (rest - rest.groupby(rest.index % season).transform("mean")).var() / rest.var())
        return {"season": np.array(found, int), "strength": np.array(strengths, float)}

    return _table(as_panel(data), columns)
