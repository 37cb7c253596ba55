"""A forecaster's errors at validation, which the monitor compares later ones with."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from recurra.data.panel import Panel
from recurra.store.records import stored

if TYPE_CHECKING:
    from recurra.forecasting.model import Origins


@stored("Validation")
class Validation(NamedTuple):
    """One step ahead, on held-out origins or, for a baseline, the latest of those it was fitted on.

    Attributes:
        counts, errors: `(ids, targets)`: how many errors there were, and the sum of their sizes.
        ratio: The size of an error over a series' mean change from step to step.
        coverage: Of each level.
    """

    ids: np.ndarray
    counts: np.ndarray
    errors: np.ndarray
    ratio: float
    coverage: np.ndarray

    @classmethod
    def of(cls, panel: Panel, origins: "Origins", values: np.ndarray) -> Self:
        """From the `(origins, targets, point and bounds)` forecasts of the next step."""
        actual = panel.take(panel.y, origins.series, origins.places + 1)
        sizes, (series, rows) = np.abs(actual - values[..., 0]), np.unique(origins.series, return_inverse=True)
        seen = ~np.isnan(sizes)
        counts, errors = np.zeros((2, len(series), actual.shape[1]))
        np.add.at(counts, rows, seen)
        np.add.at(errors, rows, np.where(seen, sizes, 0))
        moves = np.array([mean_change(panel.history(i)) for i in series]).reshape(counts.shape)
        ratio = (errors[moves > 0] / moves[moves > 0]).sum() / max(1, counts[moves > 0].sum())
        inside = (values[..., 1::2] <= actual[..., None]) & (actual[..., None] <= values[..., 2::2])
        return cls(
            panel.ids[series], counts, errors, float(ratio or 1), inside[seen].sum(axis=0) / (seen.sum() or np.nan)
        )


def mean_change(y: np.ndarray) -> np.ndarray:
    """For each target, the mean size of the change from one value to the next."""
    steps = [np.abs(np.diff(column[~np.isnan(column)])) for column in y.T]
    return np.array([each.mean() if len(each) else 0 for each in steps])
