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
        self.horizon, self.season, self.levels, self.nonnegative = horizon, season, levels, nonnegative
        self.bounds, self.cumulative = bounds, cumulative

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
        self.horizon, self.levels, self.nonnegative = horizon, levels, nonnegative
        self.bounds, self.cumulative = bounds, cumulative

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
        self.horizon, self.levels, self.smoothing, self.nonnegative = horizon, levels, smoothing, nonnegative
        self.bounds, self.cumulative = bounds, cumulative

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
        estimate, main = self._estimate(), self._unfitted(panel)
        self._require_steps(panel, FEWEST_VALUES)
        for _, block in panel.blocks():
            main = main.with_fits(block, block.lengths, estimate, self.jobs)
        warning = f"Used the seasonal naive forecast for {{}} that {type(self).__name__} could not fit"
        return Fallback(main, RandomWalk.fit(panel, self.horizon, self.season_), warning)

    def _pipeline_for(self, panel: Panel, origins: Origins) -> Pipeline:
        """A series that it has not seen is first fitted up to its first origin."""
        lengths, (series, firsts) = np.zeros(len(panel), int), np.unique(origins.series, return_index=True)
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
        self.horizon, self.order, self.seasonal_order, self.season = horizon, order, seasonal_order, season
        self.levels, self.criterion, self.jobs, self.nonnegative = levels, criterion, jobs, nonnegative
        self.bounds, self.cumulative = bounds, cumulative

    def _estimate(self) -> Estimate:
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
        plain, seasonal = (order if order is None else tuple(order) for order in (self.order, self.seasonal_order))
        return partial(fit_sarima, plain, seasonal, self.season_, self.criterion, self.horizon)

    def _unfitted(self, panel: Panel) -> PerSeries:
        grid, vocabularies = (some := panel.sample()).grid, {}
        for name in (name for name in panel.roles.future if name in grid.labels):
            counts = pd.Series(grid.values[name][ranges(grid.offsets[:-1], some.lengths)]).value_counts()
            labels = Vocabulary.distinct(grid.labels[name][counts.index.astype(int)].tolist())
            vocabularies[name] = labels[1:] + labels[:1]
        return PerSeries(self.horizon, panel.roles.targets, {}, panel.roles.future, panel.holidays, vocabularies)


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
        self.horizon, self.season, self.levels = horizon, season, levels
        self.trend, self.seasonal, self.jobs, self.nonnegative = trend, seasonal, jobs, nonnegative
        self.bounds, self.cumulative = bounds, cumulative

    def _estimate(self) -> Estimate:
        choices = []
        for name, known in (
            ("trend", ("none", "additive", "damped")),
            ("seasonal", ("none", "additive", "multiplicative")),
        ):
            if (given := getattr(self, name)) is not None:
                require_choice(name, given, known)
            choices.append(known if given is None else (given,))
        return partial(fit_ets, list(itertools.product(*choices)), self.season_)
