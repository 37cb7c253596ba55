"""Splits forecasts into their level and trend, and their cycles."""

import numpy as np
import scipy

from recurra.forecasting.predictors.statistics import mean_over

CYCLES_SEEN = 8  # of the history: enough to average its noise out, while earlier ones may have had another shape
_SMALLEST_FACTOR = 0.05  # of a phase; the level is the forecast over this, and a forecast off season is seldom just 0


def smoothed(y: np.ndarray, season: int) -> np.ndarray:
    """The centred mean over one season of `(rows, time)` values. It is NaN where that reaches past the values."""

    def means(x: np.ndarray) -> np.ndarray:
        x = scipy.ndimage.uniform_filter1d(x, season, mode="constant")
        return x if season % 2 else scipy.ndimage.uniform_filter1d(x, 2, mode="constant", origin=-1)

    seen = means(1.0 * ~np.isnan(y))
    found = means(np.nan_to_num(y)) / np.where(seen > 0.5, seen, np.nan)
    return np.where(means(1.0 * np.maximum.accumulate(~np.isnan(y), axis=1)) > 1 - 1e-9, found, np.nan)


def without_cycle(forecast: np.ndarray, history: np.ndarray, season: int, ratios: np.ndarray) -> np.ndarray:
    """The `(rows, horizon)` forecasts without their cycle.

    A forecast that is longer than the season shows its cycle by itself. A shorter one cannot tell it from a trend. Its
    level and trend are then the line through what is left when the history's cycle is taken out.

    Args:
        history: Whole seasons up to the origin.
        ratios: Whether a row's history is only proportional to its values.
    """
    horizon = forecast.shape[1]
    if horizon > season:
        rise = (forecast[:, season:] - forecast[:, :-season]).mean(axis=1, keepdims=True)
        extended = np.concatenate([forecast[:, :season] - rise, forecast, forecast[:, -season:] + rise], axis=1)
        return smoothed(extended, season)[:, season:-season]
    level = smoothed(history, season)
    positive = ~(history < 0).any(axis=1) & ~(level <= 0).any(axis=1)
    amounts, amount_fit = _profile(history - level, season)
    shares, share_fit = _profile(history / np.where(level > 0, level, np.nan) - 1, season)
    scaled = ratios | (positive & (share_fit > amount_fit))
    factors = (1 + shares[:, :horizon] * scaled[:, None]).clip(min=_SMALLEST_FACTOR)
    plain = forecast - amounts[:, :horizon] * ~scaled[:, None]
    steps = np.arange(horizon) - (horizon - 1) / 2
    design = factors[..., None] * np.stack([np.ones(horizon), steps / horizon], axis=1)
    intercept, slope = (np.linalg.pinv(design) @ plain[..., None]).swapaxes(0, 1)
    cyclic = (np.where(scaled, share_fit, amount_fit) > 0) | (horizon == season)
    flat = (np.ptp(forecast, axis=1) == 0) & (horizon > 1)
    return np.where((cyclic & ~flat)[:, None], intercept + slope * steps / horizon, forecast)


def _profile(values: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean at each phase, shrunk toward 0 as far as noise could account for it, and the share that is kept."""
    cycles = values.reshape(len(values), -1, season)
    means, counts = mean_over(cycles, 1), (~np.isnan(cycles)).sum(axis=1)
    freedom = (counts - 1).clip(min=0).sum(axis=1)
    noise = np.nansum((cycles - means[:, None]) ** 2, axis=(1, 2)) / freedom.clip(min=1)
    means = np.nan_to_num(means - mean_over(means, 1)[:, None])
    signal = (counts * means**2).sum(axis=1) / (season - 1)
    chance = 1 + 2 * np.sqrt(2 / (season - 1) + 2 / freedom.clip(min=1))  # the ratio that noise alone seldom passes
    kept = np.where(signal > chance * noise, 1 - noise / signal.clip(min=1e-300), 0)
    return means * kept[:, None], kept
