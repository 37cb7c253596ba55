"""SARIMA and ETS from statsmodels, behind the interface of `Forecaster`."""

import itertools
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from recurra.data.calendar import holiday_features
from recurra.data.grid import ranges
from recurra.data.panel import Panel
from recurra.errors import InputError, require_choice
from recurra.forecasting import estimation
from recurra.forecasting.estimation import Fitted
from recurra.forecasting.live_classical import LiveClassical
from recurra.forecasting.model import Model, Origins, bound_probabilities
from recurra.forecasting.naive import SeasonalNaive, relative_change
from recurra.store.records import stored
from recurra.training.ranks import fan_out

_FEWEST_VALUES = 6


class _Task(NamedTuple):
    """One target of one series. `x` holds its regressors, which run a horizon past `y`."""

    key: tuple[Any, str]
    y: np.ndarray
    x: np.ndarray


class _PerSeries(Model):
    """A model for each target of each series, fitted in parallel.

    Attributes:
        fitted_: By (series, target): the chosen form and its parameters, or None if none could be fitted.
    """

    _stored: tuple[str, ...] = ("fitted",)
    jobs: int
    fitted_: dict[tuple[Any, str], Fitted | None]

    @abstractmethod
    def _estimator(self) -> Callable[[np.ndarray, np.ndarray], Fitted | None]: ...

    def _regressors(self, panel: Panel, series: int, steps: int) -> np.ndarray:
        return np.zeros((steps, 0))

    def _tasks(self, panel: Panel, series: int, steps: int) -> list[_Task]:
        y, x = panel.y[panel.grid.offsets[series] :][:steps], self._regressors(panel, series, steps + self.horizon)
        return [_Task((panel.ids[series], name), y[:, i], x) for i, name in enumerate(panel.roles.targets)]

    def _parallel(self, function: Callable[..., Any], arguments: list[tuple[Any, ...]]) -> list[Any]:
        return fan_out(function, arguments, self.jobs if len(arguments) > 3 else 1)

    def live(self) -> LiveClassical:
        return LiveClassical(self)

    def _fit(self, panel: Panel) -> None:
        self._require_steps(panel, _FEWEST_VALUES)
        self.relative_change_ = relative_change(panel)
        self.fitted_ = {}
        for _, block in panel.blocks():
            tasks = [task for series, steps in enumerate(block.lengths) for task in self._tasks(block, series, steps)]
            results = self._parallel(self._estimator(), [(task.y, task.x[: len(task.y)]) for task in tasks])
            self.fitted_ |= {task.key: result for task, result in zip(tasks, results, strict=True)}

    def _forecast(self, panel: Panel, origins: Origins) -> np.ndarray:
        arguments, places = [], []
        for series, these in origins.by_series():
            for target, task in enumerate(self._tasks(panel, series, origins.places[these].max() + 1)):
                estimator = None if task.key in self.fitted_ else self._estimator()
                arguments.append(
                    (self.fitted_.get(task.key), estimator, task.y, task.x, origins.places[these], self.horizon)
                )
                places.append((these, target))
        moments = np.empty((len(origins.series), len(panel.roles.targets), self.horizon, 2))
        for place, found in zip(places, self._parallel(_moments, arguments), strict=True):
            moments[place] = found
        values = moments[..., :1] + moments[..., 1:] * ndtri(np.r_[0.5, bound_probabilities(self.levels_)])
        failed = ~np.isfinite(values).all(axis=(2, 3))
        if (some := failed.any(axis=1)).any():
            with warnings.catch_warnings(action="ignore"):
                values[failed] = SeasonalNaive.standing_in(self, self.season_)._forecast(panel, origins.select(some))[
                    failed[some]
                ]
            self._warn_of_fallback(
                panel, origins.series[some], f"that {type(self).__name__} could not fit", "seasonal naive"
            )
        return values


def _moments(
    fitted: Fitted | None,
    estimator: Callable[..., Fitted | None] | None,
    y: np.ndarray,
    x: np.ndarray,
    places: np.ndarray,
    horizon: int,
) -> np.ndarray:
    """`(origins, horizon, 2)` means and deviations. A new series is fitted up to its first origin."""
    if estimator is not None:
        fitted = estimator(y[: places[0] + 1], x[: places[0] + 1])
    return np.full((len(places), horizon, 2), np.nan) if fitted is None else fitted.moments(y, x, places, horizon)[0]


@stored("sarima")
class Sarima(_PerSeries):
    """Seasonal ARIMA, with the `future` columns and any holidays as regressors.

    Args:
        order: `(p, d, q)`. If None, it is searched for, and so is `seasonal_order` unless given.
        seasonal_order: `(P, D, Q, season)`; no seasonal part if only `order` is given.
        criterion: What the search goes by: "aic" (corrected for small samples), "bic", or "backtest"
            for the error over the latest fifth of the series.
        jobs: Processes to fit series in, through joblib; -1 for one per core.
    """

    _uses = ("future",)
    _stored = ("fitted", "labels")

    def __init__(
        self,
        horizon: int,
        order: Sequence[int] | None = None,
        seasonal_order: Sequence[int] | None = None,
        season: int | None = None,
        levels: Sequence[float] = (80, 95),
        *,
        criterion: str = "aic",
        jobs: int = -1,
        nonnegative: bool = True,
    ) -> None:
        self.horizon, self.order, self.seasonal_order, self.season = horizon, order, seasonal_order, season
        self.levels, self.criterion, self.jobs, self.nonnegative = levels, criterion, jobs, nonnegative

    def _fit(self, panel: Panel) -> None:
        require_choice("criterion", self.criterion, ("aic", "bic", "backtest"))
        for name, size, form in (("order", 3, "(p, d, q)"), ("seasonal_order", 4, "(P, D, Q, season)")):
            given = np.asarray(order if (order := getattr(self, name)) is not None else [0] * size)
            if (
                given.shape != (size,)
                or given.dtype.kind != "i"
                or given.min() < 0
                or (size == 4 and given[:3].any() and given[3] < 2)
            ):
                raise InputError(f"{name} must be {form}, in whole numbers, not {order!r}.")
        some = panel.sample()
        rows = ranges(some.grid.offsets[:-1], some.lengths)
        # Each label but the commonest, which a missing or unseen one then counts as.
        self.labels_ = {
            name: panel.grid.labels[name][pd.Series(some.grid.values[name][rows]).value_counts().index[1:].astype(int)]
            for name in panel.roles.future
            if name in panel.grid.labels
        }
        super()._fit(panel)

    def _estimator(self) -> Callable[[np.ndarray, np.ndarray], Fitted | None]:
        order, seasonal = (order if order is None else tuple(order) for order in (self.order, self.seasonal_order))
        return partial(estimation.fit_sarima, order, seasonal, self.season_, self.criterion, self.horizon)

    def _regressors(self, panel: Panel, series: int, steps: int) -> np.ndarray:
        places, columns = np.arange(steps), [np.zeros((steps, 0))]
        for name in self.schema_.roles.future:
            values = panel.take(panel.grid.values[name], np.array(series), places)
            if name in self.labels_:
                columns.append(values[:, None] == pd.Index(panel.grid.labels[name]).get_indexer(self.labels_[name]))
            else:
                columns.append(pd.DataFrame(values).ffill().to_numpy())
        if self.schema_.holidays:
            columns.append(
                holiday_features(panel.axis, panel.units(np.array(series), places), self.schema_.holidays)[:, :1]
            )
        return np.hstack(columns)


@stored("ets")
class Ets(_PerSeries):
    """Exponential smoothing, with its trend, damping and season chosen by AIC for each series.

    Args:
        trend: None to choose; otherwise "none", "additive" or "damped".
        seasonal: None to choose; otherwise "none", "additive" or "multiplicative".
        jobs: Processes to fit series in, through joblib; -1 for one per core.
    """

    def __init__(
        self,
        horizon: int,
        season: int | None = None,
        levels: Sequence[float] = (80, 95),
        *,
        trend: str | None = None,
        seasonal: str | None = None,
        jobs: int = -1,
        nonnegative: bool = True,
    ) -> None:
        self.horizon, self.season, self.levels = horizon, season, levels
        self.trend, self.seasonal, self.jobs, self.nonnegative = trend, seasonal, jobs, nonnegative

    def _estimator(self) -> Callable[[np.ndarray, np.ndarray], Fitted | None]:
        choices = []
        for name, known in (
            ("trend", ("none", "additive", "damped")),
            ("seasonal", ("none", "additive", "multiplicative")),
        ):
            if (given := getattr(self, name)) is not None:
                require_choice(name, given, known)
            choices.append(known if given is None else (given,))
        return partial(estimation.fit_ets, list(itertools.product(*choices)), self.season_)
