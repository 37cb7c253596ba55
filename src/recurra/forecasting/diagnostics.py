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
        times = panel.times(i)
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


def autocorrelations(y: np.ndarray, lags: int | None, season: int) -> dict[str, Any]:
    """The columns of `acf` for one series."""
    found = _correlations(y, lags, season)
    return {"lag": np.arange(len(found)), "acf": found, "bound": _Z / np.sqrt(max(1, np.isfinite(y).sum()))}


def partial_autocorrelations(correlations: np.ndarray) -> np.ndarray:
    """Those that follow from these autocorrelations, from lag 0 on."""
    from statsmodels.tsa.stattools import levinson_durbin

    lags = len(correlations) - 1
    return levinson_durbin(correlations, lags, isacov=True)[2] if lags else correlations


def trailing_means(y: np.ndarray, window: int) -> np.ndarray:
    """The mean of the values in the last `window` steps; NaN until there are so many steps."""
    require_counts(window=window)
    means = pd.Series(y).rolling(window, min_periods=1).mean().to_numpy()
    return np.where(np.arange(len(y)) >= window - 1, means, np.nan)


def differenced(y: np.ndarray, lag: int | Sequence[int]) -> np.ndarray:
    """The difference at a lag, or at each of several lags in turn."""
    for each in lag if isinstance(lag, Sequence) else [lag]:
        require_counts(lag=each)
        y = changes(y, each)
    return y


def acf(data: object, lags: int | None = None) -> Any:
    """Autocorrelation: `lag`, `acf`, and the `bound` that noise stays within 95% of the time."""
    panel = as_panel(data)
    return _table(panel, lambda y, _: autocorrelations(y, lags, panel.season))


def pacf(data: object, lags: int | None = None) -> Any:
    """Partial autocorrelation by the Yule-Walker equations: `lag`, `pacf` and `bound`."""
    panel = as_panel(data)

    def columns(y: np.ndarray, _: pd.Index) -> dict[str, object]:
        found = autocorrelations(y, lags, panel.season)
        return {"lag": found["lag"], "pacf": partial_autocorrelations(found["acf"]), "bound": found["bound"]}

    return _table(panel, columns)


def differences(data: object, lag: int | Sequence[int] = 1) -> Any:
    """`time`, `value`, and its `difference` at a lag, or at each of several lags in turn."""
    return _table(as_panel(data), lambda y, times: {"time": times, "value": y, "difference": differenced(y, lag)})


def rolling_mean(data: object, window: int | None = None) -> Any:
    """`time`, `value`, and the `mean` of the values in the last `window` steps; a season by default."""
    panel = as_panel(data)
    steps = panel.season if window is None else window
    return _table(panel, lambda y, times: {"time": times, "value": y, "mean": trailing_means(y, steps)})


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
