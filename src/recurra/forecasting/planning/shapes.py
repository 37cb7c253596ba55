"""The simple ways in which errors may persist over the steps ahead. Any covariance is a mixture of these shapes."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy

SHAPES = 10
WHITE, CONSTANT, WALK = np.eye(SHAPES)[:3]
_FADINGS = (0.5, 0.8, 0.95)
_LONGEST_FACTORED = 1000  # steps; past this, drawing each shape apart is quicker than one product with a factor


def covariances(first: np.ndarray, second: np.ndarray, horizon: int, season: int) -> Iterator[np.ndarray]:
    """Each shape's covariance between these steps ahead, which are counted from 1."""
    early, late = np.minimum(first, second), np.maximum(first, second)
    yield 1.0 * (early == late)
    yield np.ones(early.shape)
    yield np.sqrt(early / late)
    yield from (fading ** (late - early) for fading in _FADINGS)
    yield ((late - early) % season == 0) * np.sqrt(np.ceil(early / season) / np.ceil(late / season))
    # These let a part's share of the variance grow or shrink over the horizon.
    yield from (early / horizon, early * late / horizon**2, (early == late) * (1 - early / horizon))


def mixed(weights: np.ndarray, first: np.ndarray, second: np.ndarray, horizon: int, season: int) -> np.ndarray:
    """The covariance of a mixture between these steps ahead."""
    shapes = covariances(first, second, horizon, season)
    return sum((weight * shape for weight, shape in zip(weights, shapes, strict=True)), 1e-8 * (first == second))


def _filters(horizon: int, season: int) -> list[Callable[[np.ndarray], np.ndarray]]:
    """For each of the `covariances`, the function that gives it to `(rows, horizon, paths)` white noise."""
    steps = np.arange(1, horizon + 1, dtype=np.float32)[:, None]

    def fading(rate: float) -> Callable[[np.ndarray], np.ndarray]:
        shocks = np.where(steps == 1, 1, (1 - rate**2) ** 0.5)
        return lambda noise: scipy.signal.lfilter([1], [1, -rate], shocks * noise, axis=1)

    def seasonal_walk(noise: np.ndarray) -> np.ndarray:
        cycles = np.pad(noise, ((0, 0), (0, -horizon % season), (0, 0))).reshape(len(noise), -1, season, noise.shape[2])
        return (
            cycles.cumsum(axis=1).reshape(len(noise), -1, noise.shape[2])[:, :horizon] / np.ceil(steps / season) ** 0.5
        )

    return [
        lambda noise: noise,
        lambda noise: noise[:, :1] * np.ones_like(steps),
        lambda noise: noise.cumsum(axis=1) / steps**0.5,
        *map(fading, _FADINGS),
        seasonal_walk,
        lambda noise: noise.cumsum(axis=1) / horizon**0.5,
        lambda noise: noise[:, :1] * steps / horizon,
        lambda noise: noise * (1 - steps / horizon) ** 0.5,
    ]


class Process:
    """Normal values over a horizon, whose covariance is a mixture of the shapes.

    Attributes:
        variances: Those of each step.
    """

    def __init__(self, weights: np.ndarray, horizon: int, season: int) -> None:
        steps = np.arange(1, horizon + 1)
        self.variances = mixed(weights, steps, steps, horizon, season).astype(np.float32)
        self._weights, self._filters, self._factor = weights + 1e-8 * WHITE, _filters(horizon, season), None
        if horizon <= _LONGEST_FACTORED:
            self._factor = np.linalg.cholesky(mixed(weights, steps[:, None], steps, horizon, season)).astype(np.float32)

    def drawn(self, noise: Callable[[int], np.ndarray]) -> np.ndarray:
        """`(rows, horizon, paths)` values. `noise` gives white noise of that shape, and another for each number."""
        if self._factor is not None:
            return self._factor @ noise(0)
        used = np.flatnonzero(self._weights).tolist()
        return sum((float(self._weights[i]) ** 0.5 * self._filters[i](noise(i)) for i in used), np.zeros(1, np.float32))
