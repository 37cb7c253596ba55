"""Chooses and fits one series' SARIMA or ETS model, and forecasts from any origin with it.

Values go to statsmodels as they are given, since its ARIMA is sensitive to their units.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np

from recurra.forecasting.naive import carry_forward
from recurra.store.records import stored

_MOST_CANDIDATES = 30
_LONGEST_SEASONAL_ARMA = 24  # past this season its terms take minutes, so the search only differences
Order = tuple[int, ...]


class Fitted(Protocol):
    def moments(
        self, y: np.ndarray, x: np.ndarray, places: np.ndarray, horizon: int, state: Any = None
    ) -> tuple[np.ndarray, Any]:
        """The mean and deviation `(places, horizon, 2)` of the forecast from each of `places` of `y`.

        With it comes the state after `y`, from which another call can go on. Place -1 is before its first step.
        """


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """Its result, or None if these values defeat statsmodels."""
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            from statsmodels.tsa import api  # noqa: F401 (its import sets warning filters)

            warnings.simplefilter("ignore")
            return function(*arguments)
    except (ValueError, IndexError, ArithmeticError):
        return None


@stored("FittedSarima")
@dataclass(frozen=True)
class FittedSarima:
    """`used` are the regressors that varied, and `means` stand in for their missing values."""

    order: Order
    seasonal_order: Order
    used: np.ndarray
    means: np.ndarray
    parameters: np.ndarray | None = None

    def model(self, y: np.ndarray, x: np.ndarray) -> Any:
        from statsmodels.tsa.arima.model import ARIMA

        x = np.where(np.isnan(x[:, self.used]), self.means, x[:, self.used])
        orders = {"order": self.order, "seasonal_order": self.seasonal_order}
        return ARIMA(y, x if x.size else None, **orders, validate_specification=self.parameters is None)

    def moments(
        self, y: np.ndarray, x: np.ndarray, places: np.ndarray, horizon: int, state: Any = None
    ) -> tuple[np.ndarray, Any]:
        """One pass of the Kalman filter gives the state after every origin; each is then run forward."""
        padded = np.r_[y, np.full(horizon, np.nan)]

        def filtered() -> Any:
            model = self.model(padded, x[: len(padded)])
            if state is not None:
                model.initialize_known(*state)
            return model.filter(self.parameters, return_ssm=True)

        run = _attempt(filtered)
        result = np.full((len(places), horizon, 2), np.nan)
        if run is None:
            return result, state
        transition, selection = run.transition[..., 0], run.selection[..., 0]
        loadings = np.array(
            list(itertools.accumulate(range(horizon - 1), lambda row, _: row @ transition, initial=run.design[0, :, 0]))
        )
        shocks = np.einsum("hi,ij,hj->h", loadings, selection @ run.state_cov[..., 0] @ selection.T, loadings)
        regression = np.broadcast_to(run.obs_intercept[0], len(padded))[places[:, None] + 1 + np.arange(horizon)]
        result[..., 0] = (loadings @ run.predicted_state[:, places + 1]).T + regression
        variance = np.stack(
            [((loadings @ run.predicted_state_cov[..., place + 1]) * loadings).sum(axis=1) for place in places]
        )
        result[..., 1] = np.sqrt((variance + np.cumsum(shocks) - shocks).clip(min=0))
        return result, (run.predicted_state[:, len(y)].copy(), run.predicted_state_cov[..., len(y)].copy())


def fit_sarima(
    order: Order | None, seasonal: Order | None, season: int, criterion: str, horizon: int, y: np.ndarray, x: np.ndarray
) -> FittedSarima | None:
    """Fit the orders that are given, or search from a few small ones to their neighbours."""
    seen = y[~np.isnan(y)]
    if len(seen) < 6 or not np.ptp(seen):
        return None
    used = np.flatnonzero(np.fmax.reduce(x, axis=0) > np.fmin.reduce(x, axis=0))
    means = np.nanmean(x[:, used], axis=0)

    def fit(order: Order, seasonal: Order, steps: int) -> tuple[FittedSarima | None, Any]:
        form = order, seasonal, used, means
        if (
            steps - order[1] - seasonal[1] * seasonal[3]
            < order[0] + order[2] + seasonal[0] + seasonal[2] + len(used) + 3
        ):
            return None, None
        result = _attempt(lambda: FittedSarima(*form).model(y[:steps], x[:steps]).fit(cov_type="none"))
        return (None, None) if result is None else (FittedSarima(*form, result.params), result)

    if order is not None:
        return fit(order, seasonal or (0, 0, 0, 0), len(y))[0]
    d, seasonal_d = _differences(y, season, seasonal)

    @cache
    def trial(terms: Order) -> tuple[float, Order, Order]:
        p, q, big_p, big_q = terms
        orders = (p, d, q), seasonal or (big_p, seasonal_d, big_q, season if big_p + seasonal_d + big_q else 0)
        cut = len(y) - min(max(horizon, len(y) // 5), len(y) // 2) if criterion == "backtest" else len(y)
        fitted, result = fit(*orders, cut)
        if fitted is None:
            return math.inf, *orders
        if criterion != "backtest":
            return np.nan_to_num(
                result.aicc if criterion == "aic" else result.bic, nan=math.inf
            ) if result.llf else math.inf, *orders
        places, steps = np.arange(cut - 1, len(y) - 1), np.arange(1, horizon + 1)
        forecast = fitted.moments(y, np.pad(x, ((0, horizon), (0, 0)), "edge"), places, horizon)[0][..., 0]
        errors = np.abs(np.r_[y, np.full(horizon, np.nan)][places[:, None] + steps] - forecast)
        return (math.inf if np.isnan(errors).all() else np.nanmean(errors)), *orders

    most = int(seasonal is None and 1 < season <= _LONGEST_SEASONAL_ARMA and len(y) >= 3 * season)
    best: Order = min([(0, 0, 0, 0), (1, 0, most, 0), (0, 1, 0, most), (2, 2, 0, most)], key=trial)
    while trial.cache_info().currsize < _MOST_CANDIDATES:
        if (better := min(_neighbours(best, (3, 3, most, most)), key=trial)) == best:
            break
        best = better
    return fit(*trial(best)[1:], len(y))[0]


def _neighbours(terms: Order, limits: Order) -> Iterator[Order]:
    yield terms
    for i, change in itertools.product(range(4), (-1, 1)):
        if 0 <= terms[i] + change <= limits[i]:
            yield (*terms[:i], terms[i] + change, *terms[i + 1 :])


def _differences(y: np.ndarray, season: int, seasonal: Order | None) -> tuple[int, int]:
    """A seasonal difference if the season is strong, then plain ones while the KPSS test finds a trend."""
    from statsmodels.tsa.seasonal import STL
    from statsmodels.tsa.stattools import kpss

    y = _without_gaps(y, season)
    if seasonal is not None:
        seasonal_d, season = seasonal[1], seasonal[3]
    else:
        parts = STL(y, season, seasonal=11).fit() if season > 1 and len(y) >= 2 * season + 4 else None
        seasonal_d = int(parts is not None and parts.resid.var() < 0.36 * (parts.resid + parts.seasonal).var())
    for _ in range(seasonal_d):
        y = y[season:] - y[:-season]

    def trending(values: np.ndarray) -> bool:
        return kpss(values, nlags=int(3 * len(values) ** 0.5 / 13))[1] < 0.05

    d = 0
    while d + seasonal_d < 2 and _attempt(trending, np.diff(y, d)):
        d += 1
    return d, seasonal_d


def _without_gaps(y: np.ndarray, season: int) -> np.ndarray:
    filled = carry_forward(carry_forward(y[:, None], season))[:, 0]
    return np.where(np.isnan(filled), filled[np.isnan(filled).argmin()], filled)


@stored("FittedEts")
@dataclass(frozen=True)
class FittedEts:
    """The error is multiplicative if the season is. `seasons` are the states before the first step."""

    trend: str
    seasonal: str
    season: int
    smoothing: tuple[float, ...]  # level, trend, season, damping
    start: tuple[float, float]  # level, trend
    seasons: np.ndarray
    deviation: float

    def moments(
        self, y: np.ndarray, x: np.ndarray, places: np.ndarray, horizon: int, state: Any = None
    ) -> tuple[np.ndarray, Any]:
        """The recursions of Hyndman et al. (2008), which pass over a missing value as an error of 0."""
        alpha, beta, gamma, phi = self.smoothing
        multiplicative, steps = self.seasonal == "multiplicative", np.arange(1, horizon + 1)
        damping, (level, slope, seasons) = np.cumsum(phi**steps), state or (*self.start, self.seasons)
        echoes = np.r_[0, np.cumsum((alpha + beta * damping + gamma * (steps % self.season == 0)) ** 2)[:-1]]
        wanted, means, seasons = set(places.tolist()), [], seasons.copy()
        with np.errstate(all="ignore"):
            for t in range(-1, len(y)):
                if t >= 0:
                    base, own = level + phi * slope, seasons[t % self.season]
                    error = 0.0 if math.isnan(y[t]) else y[t] - (base * own if multiplicative else base + own)
                    level = base + alpha * error / (own if multiplicative else 1)
                    slope = phi * slope + beta * error / (own if multiplicative else 1)
                    seasons[t % self.season] += gamma * error / (base if multiplicative else 1)
                if t in wanted:
                    line, cycle = level + damping * slope, seasons[(t + steps) % self.season]
                    means.append(line * cycle if multiplicative else line + cycle)
        mean = np.array(means)
        deviation = self.deviation * np.sqrt(1 + echoes) * (np.abs(mean) if multiplicative else np.ones_like(mean))
        return np.stack([mean, deviation], axis=2), (level, slope, np.roll(seasons, -len(y)))


def fit_ets(forms: list[tuple[str, str]], season: int, y: np.ndarray, x: np.ndarray) -> FittedEts | None:
    """Fit each (trend, seasonal) form that the values allow, and keep the one with the least AICc."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    seen = y[~np.isnan(y)]
    if len(seen) < 6 or not np.ptp(seen):
        return None
    unit = np.abs(seen).mean()  # its optimiser stalls on large values
    y = _without_gaps(y, season) / unit

    def fit(trend: str, seasonal: str) -> Any:
        kinds = {"none": None, "additive": "add", "damped": "add", "multiplicative": "mul"}
        error, start = (
            "mul" if seasonal == "multiplicative" else "add",
            "heuristic" if season > 24 and seasonal != "none" else "estimated",
        )
        model = ETSModel(
            y, error, kinds[trend], trend == "damped", kinds[seasonal], season if kinds[seasonal] else None, start
        )
        return model.fit(disp=False)

    results = {form: _attempt(fit, *form) for form in forms if form[1] == "none" or season > 1}
    results = {form: result for form, result in results.items() if result is not None and np.isfinite(result.aicc)}
    if not results:
        return None
    trend, seasonal = min(results, key=lambda form: results[form].aicc)
    best, scale = results[trend, seasonal], 1 if seasonal == "multiplicative" else unit
    smoothing = [
        getattr(best, name, default) for name, default in (("alpha", 0), ("beta", 0), ("gamma", 0), ("phi", 1))
    ]
    start = best.initial_level * unit, getattr(best, "initial_trend", 0) * unit
    seasons = np.zeros(1) if seasonal == "none" else np.array(best.initial_seasonal) * scale
    deviation = np.sqrt(np.sum(best.resid**2) / max(1, len(y) - best.df_model)) * scale
    return FittedEts(trend, seasonal, len(seasons), tuple(smoothing), start, seasons, deviation)
