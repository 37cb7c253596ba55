"""Chooses and fits one series' exponential smoothing model, and runs the recursions of Hyndman et al. (2008)."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recurra.forecasting.predictors.classical.common import attempt, can_be_fitted, without_gaps
from recurra.store.records import stored

_LONGEST_ESTIMATED_SEASON = 24  # optimising a starting value for each step of a longer one takes minutes
_FIXED_SLOPE = 1e-3  # with less smoothing than this, the slope is in effect a parameter


@stored("fitted ets")
@dataclass(frozen=True)
class FittedEts:
    """Its state is the level, the slope, and the seasonal terms of the next steps. Its error is of the season's kind.

    Attributes:
        smoothing: The rates of the level, the slope and the season, and the damping.
        deviation: That of the errors one step ahead.
        initial, final: The state before the training data, and after its `steps`.
    """

    trend: str
    seasonal: str
    smoothing: tuple[float, ...]
    deviation: float
    initial: np.ndarray
    first: int | None = None
    final: np.ndarray | None = None
    steps: int = 0

    @property
    def size(self) -> int:
        return len(self.initial)

    def start(self, period: int) -> np.ndarray:
        """The nearer of the two known states, moved to this period so that the season is in phase."""
        state, gap = self.initial, 0 if self.first is None else period - self.first
        _, beta, _, phi = self.smoothing
        if self.final is not None and 2 * gap > self.steps:
            state, gap = self.final, gap - self.steps
        level, slope = state[:2]
        if beta < _FIXED_SLOPE and phi == 1 and (gap > 0 or state is self.final):
            level += slope * gap
        elif beta < _FIXED_SLOPE and gap > 0:
            level, slope = level + slope * phi * (1 - phi**gap) / (1 - phi), slope * phi**gap
        return np.r_[level, slope, np.roll(state[2:], -gap)]

    def run(self, state: np.ndarray | None, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """A missing value counts as an error of 0."""
        (alpha, beta, gamma, phi), multiplicative = self.smoothing, self.seasonal == "multiplicative"
        (level, slope, *seasons), lines = self.initial if state is None else state, []
        with np.errstate(all="ignore"):
            for t, value in enumerate(y):
                base, own = level + phi * slope, seasons[t]
                error = 0.0 if math.isnan(value) else value - (base * own if multiplicative else base + own)
                level = base + alpha * error / (own if multiplicative else 1)
                slope = phi * slope + beta * error / (own if multiplicative else 1)
                seasons.append(own + gamma * error / (base if multiplicative else 1))
                lines.append((level, slope))
        return np.hstack([lines, np.lib.stride_tricks.sliding_window_view(seasons[1:], self.size - 2)])

    def moments(self, states: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (alpha, beta, gamma, phi), season, steps = self.smoothing, self.size - 2, np.arange(1, x.shape[1] + 1)
        damping = np.cumsum(phi**steps)
        carried_variance = np.r_[0, np.cumsum((alpha + beta * damping + gamma * (steps % season == 0)) ** 2)[:-1]]
        line, cycle = states[:, :1] + damping * states[:, 1:2], states[:, 2 + (steps - 1) % season]
        deviation = self.deviation * np.sqrt(1 + carried_variance)
        if self.seasonal == "multiplicative":
            return line * cycle, deviation * np.abs(line * cycle)
        return line + cycle, np.broadcast_to(deviation, line.shape)


def fit_ets(forms: list[tuple[str, str]], season: int, y: np.ndarray, x: np.ndarray, first: int) -> FittedEts | None:
    """Fit each (trend, seasonal) form that the values allow, and keep the one with the least AICc."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    if not can_be_fitted(y):
        return None
    unit = np.nanmean(np.abs(y))  # its optimiser stalls on large values
    scaled = without_gaps(y, season) / unit

    def fit(trend: str, seasonal: str) -> Any:
        kinds = {"none": None, "additive": "add", "damped": "add", "multiplicative": "mul"}
        error = "mul" if seasonal == "multiplicative" else "add"
        start = "heuristic" if season > _LONGEST_ESTIMATED_SEASON and seasonal != "none" else "estimated"
        model = ETSModel(
            scaled, error, kinds[trend], trend == "damped", kinds[seasonal], season if kinds[seasonal] else None, start
        )
        return model.fit(disp=False)

    tried = {form: attempt(fit, *form) for form in forms if form[1] == "none" or season > 1}
    results = {form: result for form, result in tried.items() if result is not None and np.isfinite(result.aicc)}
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
    fitted = FittedEts(trend, seasonal, tuple(smoothing), deviation, np.r_[start, seasons], first)
    return replace(fitted, final=fitted.run(fitted.initial, y, x)[-1].copy(), steps=len(y))
