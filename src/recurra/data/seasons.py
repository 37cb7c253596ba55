"""Finds the cycles that series repeat in."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from recurra.data.axis import Axis

LONGEST_SEASON = 1000  # steps; the search takes time in the square of this
_PERIODS = np.arange(2, LONGEST_SEASON + 1)
# The frequencies of every period's harmonics, end to end, and the period that each belongs to.
_OWNERS = np.repeat(_PERIODS, _PERIODS // 2)
_HARMONICS = np.concatenate([np.arange(1, period // 2 + 1) for period in _PERIODS]) / _OWNERS


def _prominence(y: np.ndarray) -> np.ndarray | None:
    """The power at each of `_HARMONICS` over that of the frequencies around it: about 1 for noise.

    It ends with the longest period that the series has two and a half times.
    """
    changes = np.diff(y[-20 * LONGEST_SEASON :])  # which takes out any trend
    seen = ~np.isnan(changes)
    if seen.sum() < 8 or not np.ptp(changes[seen]):
        return None
    changes = np.where(seen, changes - changes[seen].mean(), 0)
    finer = 4  # frequencies for each of the plain transform's, so that one lies near every harmonic
    power = np.abs(np.fft.rfft(changes / changes.std(), finer * len(changes))) ** 2 / len(changes)
    width = min(41, max(9, len(changes) // 3))
    padded = np.pad(power[finer::finer], (width // 2, (width - 1) // 2), "symmetric")
    around = np.sort(sliding_window_view(padded, width))[:, width // 2] / np.log(2)  # a moving median
    harmonics = _HARMONICS[: _OWNERS.searchsorted(int(len(y) / 2.5), "right")]
    at = np.minimum(np.rint(harmonics * finer * len(changes)).astype(int), len(power) - 1)
    return power[at] / np.maximum(around[(at // finer - 1).clip(0, len(around) - 1)], 1e-3)


def detect_seasons(histories: Sequence[np.ndarray]) -> list[int]:
    """The cycles of `(steps, targets)` arrays, shortest first: at most a main one and a multiple of it.

    A period scores by how far its harmonics stand out of the spectrum. Each harmonic also costs a
    little, so a multiple of the true period loses to it.
    """
    columns = [column for history in histories for column in history.T]
    total, count = np.zeros(len(_HARMONICS)), 0
    for column in columns[:: max(1, len(columns) // 40)]:
        if (ratio := _prominence(column)) is not None:
            total[: len(ratio)] += ratio
            count += 1
    if not count:
        return []
    # Noise has a mean prominence of 1. The margins above that shrink as more series are averaged, as its error does.
    luck = count**-0.5
    scores = np.bincount(_OWNERS, total / count - 1.3 - 0.9 * luck)
    # A multiple of the true period has no power at its own two slowest harmonics.
    slow = np.bincount(_OWNERS, np.where(np.rint(_HARMONICS * _OWNERS) <= 2, total / count, 0))
    scores[slow < 3] = 0
    best = int(scores.argmax())
    if scores[best] < 3 + 11 * luck:
        return []
    main = next(period for period in range(2, best + 1) if best % period == 0 and scores[period] >= 0.7 * scores[best])
    return [main, best] if scores[best] > 1.05 * scores[main] else [main]


def infer_season(axis: Axis, histories: Sequence[np.ndarray]) -> int:
    """The calendar's shortest cycle or, where it has none to offer, the data's. 1 for none."""
    if axis.kind in ("fiscal", "dates") and max(map(len, histories)) >= 2 * axis.seasons[-1]:
        return axis.seasons[-1]  # a year holds the shorter pattern too
    if axis.seasons or axis.kind == "month" or (axis.kind == "integer" and axis.anchor):
        return axis.seasons[0] if axis.seasons else 1
    return next(iter(detect_seasons(histories)), 1)
