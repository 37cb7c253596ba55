"""What befalls a signal, and how it is recorded."""

import numpy as np
from draws import Draws, smoothed
from scipy.signal import lfilter


def watched_steps(season: int) -> int:
    """Training forecasts from this many steps at the end of a history. Finer steps do not make a day more eventful."""
    return max(450, 18 * season)


def disturbed(draws: Draws, y: np.ndarray, season: int, long_season: int, history: int) -> np.ndarray:
    """Add lasting shifts, lockdowns, episodes, promotions and wild values to a signal that is never negative."""
    length, lag = len(y), min(season, len(y) - 1)
    noise = np.median(np.abs(y[lag:] - y[:-lag])) / (np.median(y) + 1e-9) + 0.003
    watched = max(1, history - watched_steps(season))
    often = (min(length, 400) / 150) ** 0.5 * min(1, length / watched_steps(season) if season > 52 else 1)

    def start() -> int:
        """Most often among the watched steps or a long season before them, where an event could be echoed."""
        first = draws.pick(1, watched, watched, max(1, watched - long_season))
        return int(draws.integers(first, length))

    for _ in range(draws.poisson((0.16 if season in (1, 4, 12) else 0.36) * often)):
        after = np.arange(length - start())
        if draws.chance(0.8 if season in (1, 4, 12) else 0.65):
            jump = draws.normal() * min(noise * draws.between(2, 12), 0.7)
            fading = draws.pick(1, 1, 1 - 1 / draws.between(5, 300))
        else:
            jump, fading = draws.normal(-0.5, 1), 1
        ramp = np.minimum(1, (after + 1) / draws.pick(1, 1, draws.between(1, 2 + season)))
        y[-len(after) :] *= np.exp(jump * ramp * fading**after)
    if draws.chance(0.11 * often):
        y *= _interruption(draws, length, start(), draws.between(1.5, 3 + season / 2 * draws.pick(1, 1, 2)))
    if long_season and watched > season and draws.chance(0.35):  # a lockdown that is over, and must not be echoed
        steps = draws.uniform(season, max(season + 1, long_season / 3))
        first = max(1, watched - 1.5 * steps - draws.random() * long_season / 4)
        y *= _interruption(draws, length, round(first), steps)
    if length > 200 and draws.chance(0.17 if season > 12 or season == 1 else 0.06):
        y *= _episodes(draws, length)
    if draws.chance(0.06):
        promoted = lfilter(np.ones(draws.pick(1, 1, 2, 4)), 1, draws.random(length) < draws.between(0.02, 0.25)) > 0
        y *= np.exp(promoted * draws.gamma(3, min(noise * draws.between(0.5, 3), 0.5), length))
    if draws.chance(0.06):  # bursts of attention that die away
        bursts = (draws.random(length) < draws.between(0.003, 0.03)) * draws.lognormal(1.5, 1, length) * noise
        y *= 1 + lfilter([1], [1, -draws.uniform(0.2, 0.9)], bursts)
    if draws.chance(0.2):
        odd = draws.random(length) < draws.between(0.003, 0.04)
        y[odd] *= np.exp(draws.normal(draws.pick(-1, 0, 1), 1, odd.sum()) * min(noise * draws.between(2, 10), 1))
    for _ in range(draws.poisson(0.3 * often**2)):
        y[start()] *= draws.pick(0, draws.between(0.05, 0.6), draws.between(1.5, 12), draws.between(2, 100))
    return y


def _interruption(draws: Draws, length: int, first: int, steps: float) -> np.ndarray:
    """Factors for an outage, a lockdown or a boom of so many steps, after which the series recovers."""
    since = np.arange(length) - first
    recovery = np.exp(-(since - steps).clip(0) / (steps * draws.between(0.02, 0.7)))
    depth = draws.pick(1, draws.uniform(0.2, 1), draws.uniform(0.2, 1), -draws.between(0.3, 3))
    return 1 - depth * recovery * (since >= 0)


def _episodes(draws: Draws, length: int) -> np.ndarray:
    """Factors for jams, outages or batch jobs, which recur and last about as long each time."""
    steps = draws.between(2, min(100, length / 50))
    depth, spread = draws.pick(-draws.uniform(0.1, 1), draws.between(0.2, 5)), draws.between(0.15, 0.8)
    count = round(length / steps / draws.between(4, 60)) + 1
    factors = np.ones(length)
    for first in draws.integers(length, size=count):
        factors[first : first + round(steps * draws.lognormal(0, spread))] = 1 + depth * draws.uniform(0.5, 1)
    return smoothed(factors, draws.pick(0.1, draws.between(0.2, 1 + steps / 5)))


def recorded(draws: Draws, y: np.ndarray, season: int) -> tuple[np.ndarray, bool]:
    """Turn a signal into counts, rounded or signed values. Also returns whether they cannot be negative."""
    y = y / (np.median(y) or y.mean() or 1)
    kind = draws.weighted({"plain": 62, "counts": 12 if season > 20 else 25, "signed": 10, "rounded": 6})
    if kind == "counts":
        counts = _counts(draws, y)
        if draws.chance(0.06):  # a few returns
            counts[draws.integers(len(y), size=draws.pick(1, 2, 5))] = -1
        return counts, bool(counts.min() >= 0)
    if kind == "signed":
        return (y - draws.pick(0, y[0], y.mean(), np.quantile(y, draws.random() ** 2))) * draws.pick(1, 1, -1), False
    if kind == "rounded":
        return np.round(y / ((y.std() or 1) * draws.between(0.01, 1))), True
    return y + draws.between(3, 3000) * draws.chance(0.04), True


def _counts(draws: Draws, y: np.ndarray) -> np.ndarray:
    """Sales in whole pieces, up to hundreds in a step.

    The rates reach below one sale in the whole series. If they did not, a single sale would stand for a higher rate.
    """
    length = len(y)
    rate = draws.between(0.3 / length, 3) if draws.chance(0.65) else draws.between(3, 200)
    if draws.chance(0.3):  # demand that does not change at all
        return draws.poisson(rate, length).astype(float)
    return counted(draws, y, rate)


def counted(draws: Draws, y: np.ndarray, rate: float) -> np.ndarray:
    """Sales whose mean follows the signal, at this rate where the signal is 1."""
    length = len(y)
    mean = (y * rate).clip(max=1e6)
    if draws.chance(0.4):  # a product's popularity comes and goes
        swing = draws.between(0.1, 1) / max(1, rate) ** 0.5
        mean *= np.exp(draws.wander(length, draws.between(10, 200)) * swing)
    shape = draws.between(0.5, 50) * max(1, rate)
    counts = draws.poisson(mean * draws.gamma(shape, 1 / shape, length)).astype(float)
    if draws.chance(0.2):  # orders come in lumps
        lumps = 1.0 + draws.poisson(draws.between(0.3, 8), length)
        counts = (draws.random(length) < -np.expm1(-mean / (1 + rate))) * lumps
    for first in draws.integers(length, size=draws.poisson(length / 150) * draws.chance(0.35)):  # out of stock
        counts[first : first + round(draws.between(3, 5 + min(length, 1000) / 8))] = 0
    if draws.chance(0.15):  # not on sale yet
        counts[: draws.integers(length * 9 // 10)] = 0
    if draws.chance(0.06):
        counts[draws.integers(length) :] = 0
    return counts


def missing_steps(draws: Draws, length: int, season: int) -> np.ndarray:
    """Which values are lost: single ones, stretches, whole days, or one phase of each season. The first never is."""
    missing = draws.random(length) < draws.between(0.003, 0.25) * draws.chance(0.6)
    for first in draws.integers(length, size=draws.poisson(0.5 + length / 1000)):
        missing[first : first + round(draws.between(2, 4 + 3 * season))] = True
    if season > 10 and draws.chance(0.3):
        missing |= (draws.random(length // season + 1) < draws.between(0.02, 0.15)).repeat(season)[:length]
    if season > 1 and draws.chance(0.15):
        closed = np.arange(draws.integers(season), length + season)[:length] % season < season * draws.uniform(0, 0.4)
        missing |= closed & (draws.random(length) < 0.95)
    missing[0] = False
    return missing
