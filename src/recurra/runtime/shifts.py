"""Finds a large and lasting change of level that a model did not foresee, however fast it has followed since.

A model that follows a collapse within a few steps makes too few large errors for a drift alarm. But those errors add up
to the size of the collapse at least, and the values stay far from the earlier ones. A shift must show both, since a
spike shows only the first, and a promotion that was forecast shows only the second.
"""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from recurra.data.panel import Panel
from recurra.forecasting.predictors.runner import Origins

_SHORTEST_SPAN = 14  # steps, within which even a slow model has made most of its errors
_LASTING = 6  # steps: as many as a drift alarm takes
# In usual sizes. The limit on the change is the higher, since a history holds few independent changes to measure by.
_ERRORS_LIMIT, _CHANGE_LIMIT = 4.5, 6.0


def shift_span(season: int) -> int:
    """The steps over which a change is measured. They are whole seasons, so that the season is no change."""
    return season * -(-_SHORTEST_SPAN // season)


def changes(panel: Panel, steps: Origins, span: int) -> np.ndarray:
    """`(steps, targets)`: how far each value lies above the one a `span` before it."""
    return panel.actual(*steps) - panel.actual(steps.series, steps.positions - span)


def usual_changes(panel: Panel, ends: np.ndarray, most: int, span: int) -> np.ndarray:
    """`(series, targets)`: the mean size of the `changes` in at `most` so many steps before each end, or NaN."""
    counts = np.minimum(ends, most).clip(min=0)
    steps = Origins.runs(ends - counts, counts)
    sizes = pd.DataFrame(np.abs(changes(panel, steps, span)))
    return sizes.groupby(steps.series).mean().reindex(range(len(panel))).to_numpy()


def shift_sizes(errors: np.ndarray, changed: np.ndarray, span: int, run: int) -> np.ndarray:
    """At each of a series' steps, the weaker of the two signs of a shift, over its limit.

    Args:
        errors, changed: The errors and the `changes`, as multiples of their usual sizes.
        run: How many consecutive errors are worth one independent error.
    """
    width = span + _LASTING - 1  # the median sees a change so many steps late
    unforeseen = _windows(errors, width).sum(axis=1) / np.sqrt(width * run) / _ERRORS_LIMIT
    lasting = np.median(_windows(changed, 2 * _LASTING - 1), axis=1) / _CHANGE_LIMIT
    return np.where(unforeseen * lasting > 0, np.minimum(np.abs(unforeseen), np.abs(lasting)), 0)


def _windows(values: np.ndarray, width: int) -> np.ndarray:
    """The latest values at each step. What is not known counts as 0, and what is infinite as very large."""
    return sliding_window_view(np.r_[np.zeros(width - 1), np.nan_to_num(values, posinf=1e9, neginf=-1e9)], width)
