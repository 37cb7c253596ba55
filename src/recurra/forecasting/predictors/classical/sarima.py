"""Chooses and fits one series' SARIMA model, and runs its Kalman filter.

Values go to statsmodels as they are given, since its ARIMA is sensitive to their units.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from recurra.forecasting.predictors.classical.common import attempt, can_be_fitted, without_gaps
from recurra.store.records import stored

_MOST_CANDIDATES = 30  # each is a fit of its own, and the search has seldom moved after so many
_LONGEST_SEASONAL_ARMA = 24  # past this season its terms take minutes, so the search only differences
_WEAK_SEASON = 0.36  # a season that leaves less than this share of the variance is differenced away
Order = tuple[int, ...]


@stored("fitted sarima")
@dataclass(frozen=True)
class FittedSarima:
    """A regression with SARIMA errors. Its state is the Kalman filter's mean for the next step, then its covariance.

    Attributes:
        used: The regressors that varied in training.
        means: What stands in for their missing values.
        parameters: Any constant, the regression's coefficients, and then those of the errors.
    """

    order: Order
    seasonal_order: Order
    used: np.ndarray
    means: np.ndarray
    parameters: np.ndarray
    first: int | None = None

    @cached_property
    def _states(self) -> int:
        (p, d, q), (big_p, big_d, big_q, season) = self.order, self.seasonal_order
        return max(p + big_p * season, q + big_q * season + 1) + d + big_d * season

    @property
    def size(self) -> int:
        return self._states * (self._states + 1)

    @property
    def _constant(self) -> int:
        """1 if there is a constant, as there is without differences."""
        return int(not (self.order[1] or self.seasonal_order[1]))

    def _regression(self, x: np.ndarray) -> np.ndarray:
        x, coefficients = x[..., self.used], self.parameters[self._constant :][: len(self.used)]
        return np.where(np.isnan(x), self.means, x) @ coefficients + self.parameters[0] * self._constant

    def _filtered(self, errors: np.ndarray, state: np.ndarray | None) -> Any:
        from statsmodels.tsa.arima.model import ARIMA

        model = ARIMA(errors, None, self.order, self.seasonal_order, "n", validate_specification=False)
        if state is not None:
            model.initialize_known(state[: self._states], state[self._states :].reshape(self._states, -1))
        return model.filter(self.parameters[self._constant + len(self.used) :], return_ssm=True)

    @cached_property
    def _system(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """How a value follows from the state, how the state moves, and the covariance that each step adds to it."""
        if (run := attempt(self._filtered, np.zeros(1), None)) is None:
            return None
        selection = run.selection[..., 0]
        return run.design[0, :, 0], run.transition[..., 0], selection @ run.state_cov[..., 0] @ selection.T

    def start(self, period: int) -> None:
        """The filter starts as statsmodels chooses, knowing nothing of the level and the season."""

    def run(self, state: np.ndarray | None, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        if (run := attempt(self._filtered, y - self._regression(x), state)) is None:
            return np.full((len(y), self.size), np.nan)
        return np.vstack([run.predicted_state, run.predicted_state_cov.reshape(-1, len(y) + 1)]).T[1:]

    def moments(self, states: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._system is None:
            return np.full(x.shape[:2], np.nan), np.full(x.shape[:2], np.nan)
        (design, transition, added), size = self._system, self._states
        loadings = np.array(list(itertools.accumulate([transition] * (x.shape[1] - 1), np.matmul, initial=design)))
        shocks = ((loadings @ added) * loadings).sum(axis=1)
        variance = np.stack([((loadings @ row[size:].reshape(size, size)) * loadings).sum(axis=1) for row in states])
        mean = states[:, :size] @ loadings.T + self._regression(x)
        return mean, np.sqrt((variance + np.cumsum(shocks) - shocks).clip(min=0))


def fit_sarima(
    order: Order | None,
    seasonal: Order | None,
    season: int,
    criterion: str,
    horizon: int,
    y: np.ndarray,
    x: np.ndarray,
    first: int,
) -> FittedSarima | None:
    """Fit the orders that are given, or search from a few small ones to their neighbours."""
    if not can_be_fitted(y):
        return None
    used = np.flatnonzero(np.fmax.reduce(x, axis=0) > np.fmin.reduce(x, axis=0))
    means = np.nanmean(x[:, used], axis=0)

    def fit(order: Order, seasonal: Order, steps: int) -> tuple[FittedSarima | None, float]:
        """The model of the first `steps` values, and its information criterion."""
        from statsmodels.tsa.arima.model import ARIMA

        terms = order[0] + order[2] + seasonal[0] + seasonal[2] + len(used)
        if steps - order[1] - seasonal[1] * seasonal[3] < terms + 3:
            return None, math.inf
        filled = np.where(np.isnan(x[:steps, used]), means, x[:steps, used]) if len(used) else None
        result = ARIMA(y[:steps], filled, order, seasonal).fit(cov_type="none")
        value = result.bic if criterion == "bic" else result.aicc
        fitted = FittedSarima(order, seasonal, used, means, result.params, first)
        return fitted, value if result.llf and not np.isnan(value) else math.inf

    def tried(order: Order, seasonal: Order, steps: int) -> tuple[FittedSarima | None, float]:
        return attempt(fit, order, seasonal, steps) or (None, math.inf)

    if order is not None:
        return tried(order, seasonal or (0, 0, 0, 0), len(y))[0]
    d, seasonal_d = _differences(y, season, seasonal)

    @cache
    def trial(terms: Order) -> tuple[float, Order, Order]:
        p, q, big_p, big_q = terms
        orders = (p, d, q), seasonal or (big_p, seasonal_d, big_q, season if big_p + seasonal_d + big_q else 0)
        cut = len(y) - min(max(horizon, len(y) // 5), len(y) // 2) if criterion == "backtest" else len(y)
        fitted, value = tried(*orders, cut)
        if fitted is None or criterion != "backtest":
            return value, *orders
        ahead = np.arange(cut, len(y))[:, None] + np.arange(horizon)
        forecast = fitted.moments(fitted.run(None, y, x)[cut - 1 : -1], x[ahead.clip(max=len(y) - 1)])[0]
        errors = np.abs(np.r_[y, np.full(horizon, np.nan)][ahead] - forecast)
        return (math.inf if np.isnan(errors).all() else np.nanmean(errors)), *orders

    most = int(seasonal is None and 1 < season <= _LONGEST_SEASONAL_ARMA and len(y) >= 3 * season)
    best: Order = min([(0, 0, 0, 0), (1, 0, most, 0), (0, 1, 0, most), (2, 2, 0, most)], key=trial)
    while trial.cache_info().currsize < _MOST_CANDIDATES:
        if (better := min(_neighbours(best, (3, 3, most, most)), key=trial)) == best:
            break
        best = better
    return tried(*trial(best)[1:], len(y))[0]


def _neighbours(terms: Order, limits: Order) -> Iterator[Order]:
    yield terms
    for i, change in itertools.product(range(4), (-1, 1)):
        if 0 <= terms[i] + change <= limits[i]:
            yield (*terms[:i], terms[i] + change, *terms[i + 1 :])


def _differences(y: np.ndarray, season: int, seasonal: Order | None) -> tuple[int, int]:
    """A seasonal difference if the season is strong, then plain ones while the KPSS test finds a trend."""
    from statsmodels.tsa.seasonal import STL
    from statsmodels.tsa.stattools import kpss

    y = without_gaps(y, season)
    if seasonal is not None:
        seasonal_d, season = seasonal[1], seasonal[3]
    else:
        parts = STL(y, season, seasonal=11).fit() if season > 1 and len(y) >= 2 * season + 4 else None
        seasonal_d = int(parts is not None and parts.resid.var() < _WEAK_SEASON * (parts.resid + parts.seasonal).var())
    for _ in range(seasonal_d):
        y = y[season:] - y[:-season]

    def trending(values: np.ndarray) -> bool:
        return kpss(values, nlags=int(3 * len(values) ** 0.5 / 13))[1] < 0.05

    d = 0
    while d + seasonal_d < 2 and attempt(trending, np.diff(y, d)):
        d += 1
    return d, seasonal_d
