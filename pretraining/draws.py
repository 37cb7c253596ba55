"""`Draws`: the random numbers and random processes that generated series are made of."""

from typing import TypeVar

import numpy as np
from scipy.signal import lfilter

T = TypeVar("T")


class Draws(np.random.Generator):
    """NumPy's generator, with some more kinds of draw."""

    def between(self, low: float, high: float) -> float:
        """Uniform on a logarithmic scale."""
        return low * (high / low) ** self.random()

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def pick(self, *options: T) -> T:
        return options[int(self.random() * len(options))]

    def weighted(self, weights: dict[T, float]) -> T:
        """One of the keys, with a chance in proportion to its weight."""
        totals = np.cumsum(list(weights.values()))
        return list(weights)[totals.searchsorted(self.random() * totals[-1])]

    def noise(self, length: int, memory: float = 0, season: int = 1) -> np.ndarray:
        """Of about unit size. It may have heavy tails, calm and wild stretches, and larger shocks at some phases."""
        freedom = self.pick(3, 5, 8, 0, 0)
        noise = self.standard_t(freedom, length) * (1 - 2 / freedom) ** 0.5 if freedom else self.normal(size=length)
        if self.chance(0.3):
            noise *= np.exp(self.wander(length, self.between(5, 200)) * self.uniform(0.1, 0.6))
        noise = self.uneven(noise, season)
        return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise) if memory else noise

    def wander(self, length: int, steps: float) -> np.ndarray:
        """Of unit size, and forgetting where it was in about this many steps."""
        keep = np.exp(-1 / steps)
        return lfilter([(1 - keep**2) ** 0.5], [1, -keep], self.normal(size=length), zi=[keep * self.normal()])[0]

    def cycle(self, length: int, period: float) -> np.ndarray:
        """A wave of unit size that keeps its period only roughly."""
        keep = np.exp(-self.between(0.1, 2) / period)
        wave = lfilter([1], [1, -2 * keep * np.cos(2 * np.pi / period), keep**2], self.normal(size=length + 100))[100:]
        return wave / wave.std()

    def season(self, season: int, length: int, drift: float, jitter: float = 0) -> np.ndarray:
        """A pattern of unit size, whose shape moves by `drift` for good and by `jitter` for a while each season."""
        count, phase = length // season + 2, np.arange(season)
        harmonics = np.arange(1, min(season // 2, 24) + 1)
        weights = harmonics ** -self.uniform(0 if season < 13 else 0.2 if season == 52 else 0.6, 2.2)
        angles = 2 * np.pi * np.outer(harmonics, phase).astype(np.float32) / season
        waves = np.vstack([np.cos(angles), np.sin(angles)]) * np.tile(weights, 2)[:, None] / np.linalg.norm(weights)
        shape = self.normal(size=len(waves)) @ waves
        if self.chance(0.3):  # a peak, or a plateau such as a weekend or opening hours
            width = self.pick(1, 2, max(1, round(season * self.uniform(0.1, 0.6))))
            plateau = np.roll(phase < width, self.integers(season))
            shape = shape * self.between(0.05, 1) + plateau * self.normal(0.5, 3)
        moves = np.cumsum(self.normal(size=(count, len(waves))), axis=0) * drift * min(1, (30 / count) ** 0.5)
        if jitter and season > 10:
            moves += lfilter([jitter], [1, -self.uniform(0, 0.8)], self.normal(size=moves.shape), axis=0)
        strength = np.exp(self.wander(count, self.between(2, 40)) * min(drift * self.between(0.5, 5), 0.4))
        pattern = (standardized(shape) + moves @ waves) * strength[:, None]
        return pattern.ravel()[self.integers(season) :][:length]

    def uneven(self, noise: np.ndarray, season: int) -> np.ndarray:
        """Noise whose size may follow the season, smoothly or with a few wild phases."""
        if season > 1 and self.chance(0.25 if season > 12 else 0.08):
            return (
                noise
                * np.resize(np.where(self.random(season) < self.between(0.04, 0.2), self.between(2, 6), 1), len(noise))
                / 1.5
            )
        if season > 1 and self.chance(0.3):
            return noise * np.exp(self.season(season, len(noise), 0).clip(-3, 3) * self.uniform(0.1, 0.6))
        return noise


def standardized(x: np.ndarray) -> np.ndarray:
    return (x - x.mean()) / (x.std() + 1e-9)


def smoothed(x: np.ndarray, steps: float) -> np.ndarray:
    """An exponentially weighted mean over about this many steps."""
    keep = np.exp(-1 / steps)
    return lfilter([1 - keep], [1, -keep], x, zi=[keep * x[0]])[0]
