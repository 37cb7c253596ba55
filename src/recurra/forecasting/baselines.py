"""The baselines: naive, seasonal naive, the mean, Croston's method, SARIMA and ETS."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from recurra.data.clock import ranges
from recurra.data.panel import Panel
from recurra.errors import InputError, require_choice
from recurra.forecasting.model import Model
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.predictors.averages import Intermittent, RunningMean
from recurra.forecasting.predictors.classical.common import FEWEST_VALUES, Fitted
from recurra.forecasting.predictors.classical.ets import fit_ets
from recurra.forecasting.predictors.classical.per_series import Estimate, PerSeries
from recurra.forecasting.predictors.classical.sarima import fit_sarima
from recurra.forecasting.predictors.combining import Fallback
from recurra.forecasting.predictors.limits import Bounds
from recurra.forecasting.predictors.naive import RandomWalk
from recurra.forecasting.predictors.runner import Origins
from recurra.forecasting.predictors.steps import Vocabulary
from recurra.store.records import stored

_TOO_FEW = "Used the naive forecast for {} with fewer than two values to average"


@stored("seasonal naive")
class SeasonalNaive(Model):
    """Repeats the last season. The intervals are those of a seasonal random walk with normal steps.

    A series with less than a season of values gets the naive forecast, with a `FallbackWarning`.
    """

    def __init__(
        self,
        horizon: int,
        season: int | None = None,
        levels: Sequence[float] = (80, 95),
        *,
        nonnegative: bool = True,
        bounds: Bounds = None,
        cumulative: bool = False,
    ) -> None:
        self.horizon = horizon
        self.season = season
        self.levels = levels
        self.nonnegative = nonnegative
        self.bounds = bounds
        self.cumulative = cumulative

    def _fit(self, panel: Panel) -> RandomWalk:
        return RandomWalk.fit(panel, self.horizon, self.season_)


@stored("naive")
class Naive(SeasonalNaive):
    """Repeats the last value. The intervals are those of a random walk with normal steps."""

    def __init__(
        self,
        horizon: int,
        levels: Sequence[float] = (80, 95),
        *,
        nonnegative: bool = True,
        bounds: Bounds = None,
        cumulative: bool = False,
    ) -> None:
        super().__init__(horizon, 1, levels, nonnegative=nonnegative, bounds=bounds, cumulative=cumulative)


@stored("mean")
class Mean(Model):
    """Forecasts the mean of the whole history. The intervals are those of independent normal values."""

    season = 1

    def __init__(
        self,
        horizon: int,
        levels: Sequence[float] = (80, 95),
        *,
        nonnegative: bool = True,
        bounds: Bounds = None,
        cumulative: bool = False,
    ) -> None:
        self.horizon = horizon
        self.levels = levels
        self.nonnegative = nonnegative
        self.bounds = bounds
        self.cumulative = cumulative

    def _fit(self, panel: Panel) -> Fallback:
        main = RunningMean(self.horizon, len(panel.roles.targets))
        return Fallback(main, RandomWalk.fit(panel, self.horizon, 1), _TOO_FEW)


@stored("croston")
class Croston(Model):
    """For intermittent demand: the smoothed chance of a demand, times its smoothed size.

    This is the TSB form of Croston's method, whose forecast fades when demand stops. The intervals are quantiles of the
    recent values.

    Args:
        smoothing: The weight of the latest step in the chance, and of the latest demand in the size.
    """

    season = 1

    def __init__(
        self,
        horizon: int,
        levels: Sequence[float] = (80, 95),
        *,
        smoothing: float = 0.1,
        nonnegative: bool = True,
        bounds: Bounds = None,
        cumulative: bool = False,
    ) -> None:
        self.horizon = horizon
        self.levels = levels
        self.smoothing = smoothing
        self.nonnegative = nonnegative
        self.bounds = bounds
        self.cumulative = cumulative

    def _fit(self, panel: Panel) -> Fallback:
        if not (isinstance(self.smoothing, float | np.floating) and 0 < self.smoothing < 1):
            raise InputError(f"smoothing must lie between 0 and 1, such as 0.1, not {self.smoothing!r}.")
        main = Intermittent(self.horizon, len(panel.roles.targets), float(self.smoothing), self.levels_)
        return Fallback(main, RandomWalk.fit(panel, self.horizon, 1), _TOO_FEW)


class _Classical(Model):
    """A model for each target of each series, fitted in parallel. One that cannot be fitted is seasonal naive."""

    jobs: int
    predictor_: Fallback

    @abstractmethod
    def _estimate(self) -> Estimate:
        """The function that fits one target of one series."""

    def _unfitted(self, panel: Panel) -> PerSeries:
        return PerSeries(self.horizon, panel.roles.targets)

    @property
    def _per_series(self) -> PerSeries:
        assert isinstance(self.predictor_.main, PerSeries)
        return self.predictor_.main

    @property
    def fitted_(self) -> dict[tuple[str, str], Fitted | None]:
        """By the series' name and the target: the chosen form and its parameters, or None if none could be fitted."""
        return self._per_series.fitted

    def _fit(self, panel: Panel) -> Fallback:
        estimate = self._estimate()
        main = self._unfitted(panel)
        self._require_steps(panel, FEWEST_VALUES)
        for _, block in panel.blocks():
            main = main.with_fits(block, block.lengths, estimate, self.jobs)
        warning = f"Used the seasonal naive forecast for {{}} that {type(self).__name__} could not fit"
        return Fallback(main, RandomWalk.fit(panel, self.horizon, self.season_), warning)

    def _pipeline_for(self, panel: Panel, origins: Origins) -> Pipeline:
        """A series that it has not seen is first fitted up to its first origin."""
        series, firsts = np.unique(origins.series, return_index=True)
        lengths = np.zeros(len(panel), int)
        lengths[series] = np.minimum.reduceat(origins.positions, firsts) + 1
        main = self._per_series.with_fits(panel, lengths, self._estimate(), self.jobs)
        return self.pipeline(replace(self.predictor_, main=main))


@stored("sarima")
class Sarima(_Classical):
    """Seasonal ARIMA, with the `future` columns and any holidays as regressors.

    Args:
        order: `(p, d, q)`. If None, it is searched for, and so is `seasonal_order` unless given.
        seasonal_order: `(P, D, Q, season)`; no seasonal part if only `order` is given.
        criterion: What the search goes by: "aic" (corrected for small samples), "bic", or "backtest"
            for the error over the latest fifth of the series.
        jobs: Processes to fit series in, through joblib; -1 for one per core.
    """

    _reads_future = True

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
        bounds: Bounds = None,
        cumulative: bool = False,
    ) -> None:
        self.horizon = horizon
        self.order = order
        self.seasonal_order = seasonal_order
        self.season = season
        self.levels = levels
        self.criterion = criterion
        self.jobs = jobs
        self.nonnegative = nonnegative
        self.bounds = bounds
        self.cumulative = cumulative

    def _estimate(self) -> Estimate:
        require_choice("criterion", self.criterion, ("aic", "bic", "backtest"))
        order = _checked_order("order", self.order, "(p, d, q)")
        seasonal_order = _checked_order("seasonal_order", self.seasonal_order, "(P, D, Q, season)")
        return partial(fit_sarima, order, seasonal_order, self.season_, self.criterion, self.horizon)

    def _unfitted(self, panel: Panel) -> PerSeries:
        some = panel.sample()
        vocabularies = {name: _labels(some, name) for name in panel.roles.future if name in some.grid.labels}
        return PerSeries(self.horizon, panel.roles.targets, {}, panel.roles.future, panel.holidays, vocabularies)


def _checked_order(name: str, order: Sequence[int] | None, form: str) -> tuple[int, ...] | None:
    """An order that the user gave, which must have a whole number for each name in `form`."""
    if order is None:
        return None
    given = np.asarray(order)
    valid = given.shape == (len(form.split(",")),) and given.dtype.kind == "i" and given.min() >= 0
    if valid and "season" in form and given[:3].any():
        valid = given[3] >= 2  # seasonal terms need a season
    if not valid:
        raise InputError(f"{name} must be {form}, in whole numbers, not {order!r}.")
    return tuple(order)


def _labels(panel: Panel, name: str) -> list[str]:
    """The labels that a column has within the history, by falling frequency, but with the most frequent last."""
    grid = panel.grid
    codes = grid.values[name][ranges(grid.offsets[:-1], panel.lengths)]
    by_frequency = pd.Series(codes).value_counts().index.astype(int)
    labels = Vocabulary.distinct(grid.labels[name][by_frequency].tolist())
    return labels[1:] + labels[:1]


@stored("ets")
class Ets(_Classical):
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
        bounds: Bounds = None,
        cumulative: bool = False,
    ) -> None:
        self.horizon = horizon
        self.season = season
        self.levels = levels
        self.trend = trend
        self.seasonal = seasonal
        self.jobs = jobs
        self.nonnegative = nonnegative
        self.bounds = bounds
        self.cumulative = cumulative

    def _estimate(self) -> Estimate:
        trends = _choices("trend", self.trend, ("none", "additive", "damped"))
        seasonals = _choices("seasonal", self.seasonal, ("none", "additive", "multiplicative"))
        return partial(fit_ets, list(itertools.product(trends, seasonals)), self.season_)


def _choices(name: str, given: str | None, known: tuple[str, ...]) -> tuple[str, ...]:
    """The forms to try: the one that the user gave, or else all."""
    if given is None:
        return known
    require_choice(name, given, known)
    return (given,)
