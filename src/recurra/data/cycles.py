"""Finds the period at which a single series repeats. It need not be a whole number of steps.

The measure is that of the YIN pitch estimator (de Cheveigné and Kawahara, 2002): the variogram at a lag, over its
mean up to that lag. This *dip* is about 1 for noise, above 1 for a random walk, and 0 at the period of a clean wave.
"""

import math

import numpy as np

_LATEST_STEPS, _VALUES_AT_ONCE = 8192, 1 << 19
_FEWEST_CYCLES, _COMPARED_CYCLES = 3, 4
_SHORTEST_SERIES = 36


def own_periods(values: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, season: float, long: int) -> np.ndarray:
    """`(series, targets)`: the period of each that dips far lower than these seasons do, and 0 for the others.

    Args:
        values: `(rows, targets)`, in which each series has `lengths` rows from `firsts` on.
    """
    found, counts = np.zeros((len(lengths), values.shape[1])), np.minimum(lengths, _LATEST_STEPS)
    waiting = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= _SHORTEST_SERIES)]
    while len(waiting):
        lags = np.arange(counts[waiting[0]])
        series, waiting = np.split(waiting, [max(1, _VALUES_AT_ONCE // len(lags))])
        rows = (firsts + lengths - 1)[series, None] - lags
        for target, column in enumerate(values.T):
            y = np.where(lags < counts[series, None], column[rows.clip(0)], np.nan)
            for one, dips in zip(series, _dips(y), strict=True):
                found[one, target] = _period(dips[: counts[one]], season, long)
    return found


def _dips(y: np.ndarray) -> np.ndarray:
    """Those of each row at every lag, after a straight line is taken out. A lag with no pair of values has 1."""
    seen = ~np.isnan(y)

    def centred(x: np.ndarray) -> np.ndarray:
        return np.where(seen, x - np.sum(x, 1, keepdims=True, where=seen) / seen.sum(1, keepdims=True).clip(1), 0)

    y, time = centred(y), centred(np.broadcast_to(np.arange(y.shape[1]), y.shape))
    y /= np.abs(y).max(axis=1, keepdims=True).clip(1e-300)
    y -= time * (time * y).sum(axis=1, keepdims=True) / np.square(time).sum(axis=1, keepdims=True).clip(1)
    size = _quick_size(2 * y.shape[1])
    plain, squared, present = (np.fft.rfft(each.astype(np.float32), size) for each in (y, y * y, seen))
    sums = np.fft.irfft(2 * (squared * present.conj()).real - 2 * np.abs(plain) ** 2, size)[:, : y.shape[1]]
    pairs = np.fft.irfft(np.abs(present) ** 2, size)[:, : y.shape[1]].round()
    pairs[:, 0] = 0
    variogram = np.where(pairs > 0, sums.clip(0) / pairs.clip(1), 0) + 1e-9
    means = variogram.cumsum(axis=1) / (pairs > 0).cumsum(axis=1).clip(1)
    return np.where(pairs > 0, variogram / means, 1)


def _quick_size(least: int) -> int:
    """A length that suits the Fourier transform. SciPy would give one, but is slow to import."""
    return min(factor * 2 ** math.ceil(math.log2(least / factor)) for factor in (1, 3, 5))


def _period(dips: np.ndarray, season: float, long: int) -> float:
    """The shortest lag whose dip is about the lowest, if its multiples bear it out and the seasons do not rival it."""
    low_enough = np.exp(-0.5 - 5 / len(dips) ** 0.5)  # a short series dips by chance
    searched, reach = dips[: len(dips) // _FEWEST_CYCLES + 1], len(dips) * 3 // 4

    def mean_dip(cycle: float) -> float:
        lags = np.rint(cycle * np.arange(1, _COMPARED_CYCLES + 1)).astype(int)
        return dips[lags[lags < reach]].mean() if 1 < cycle < reach - 1 else 1

    if searched.min() > low_enough or dips[:reach].min() > low_enough * mean_dip(season):
        return 0
    first = int(np.argmax(searched <= 1.2 * searched.min() + 0.03))
    period = float(first + np.argmin(searched[first : first + first // 3 + 1]))
    multiple = 1
    while period >= 2 and (multiple + 0.3) * period + 2 < reach:  # each later dip tells the period more exactly
        period = _lowest_near(dips, multiple * period, max(1, period / 4)) / multiple
        multiple *= 2
    # A long season that is many times the period comes round too seldom to stand in for it.
    rivals = [1, mean_dip(season), mean_dip(long) if long < 2 * _COMPARED_CYCLES * period else 1]
    return period if period >= 2 and mean_dip(period) + 1e-3 < low_enough * min(rivals) else 0


def _lowest_near(dips: np.ndarray, lag: float, distance: float) -> float:
    """The bottom of a parabola through the lowest dip within this distance of the lag, and its neighbours."""
    first = max(1, round(lag - distance))
    at = first + int(np.argmin(dips[first : round(lag + distance) + 1]))
    before, here, after = dips[at - 1 : at + 2]
    return at + float(np.clip((before - after) / max(2 * (before - 2 * here + after), 1e-12), -0.5, 0.5))
