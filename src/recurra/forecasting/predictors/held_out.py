"""Forecasts from origins that the predictors were not fitted on, beside what happened."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from recurra.data.panel import Panel
from recurra.forecasting.distribution import Distribution, bound_probabilities
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.runner import Origins, forecast
from recurra.forecasting.predictors.statistics import mean_change
from recurra.store.records import stored


def effective_sample_size(origins: Origins, horizon: int) -> float:
    """About how many of these origins' errors do not overlap. Those half a horizon apart count as independent."""
    _, firsts, counts = np.unique(origins.series, return_index=True, return_counts=True)
    spans = np.maximum.reduceat(origins.positions, firsts) - np.minimum.reduceat(origins.positions, firsts)
    return float(np.minimum(counts, 1 + spans / (0.5 + horizon / 2)).sum())


class HeldOut(NamedTuple):
    """What blending, calibration and the monitor judge predictors by.

    Attributes:
        actual: `(origins, targets, horizon)`, with NaN where there is no value.
        forecasts: By name, each predictor's distribution, with a row for each origin.
    """

    origins: Origins
    actual: np.ndarray
    forecasts: dict[str, Distribution]

    @classmethod
    def of(cls, panel: Panel, origins: Origins, horizon: int, predictors: Mapping[str, Predictor]) -> Self:
        """Run these predictors from these origins."""
        actual = panel.actual(origins.series[:, None], origins.positions[:, None] + 1 + np.arange(horizon))
        forecasts = {name: forecast(each, panel, origins, horizon).distribution for name, each in predictors.items()}
        return cls(origins, actual.swapaxes(1, 2), forecasts)


@stored("validation")
class Validation(NamedTuple):
    """A summary of a model's errors one step ahead, which the monitor compares later ones with.

    Attributes:
        counts, errors: `(ids, targets)`: how many errors there were, and the sum of their sizes.
        ratio: The size of an error over a series' mean change from step to step.
        coverage: The share of the actual values inside the interval of each level.
    """

    ids: np.ndarray
    counts: np.ndarray
    errors: np.ndarray
    ratio: float
    coverage: np.ndarray

    @classmethod
    def of(cls, panel: Panel, held_out: HeldOut, name: str, levels: Sequence[float]) -> Self:
        """Summarise the errors of one of the held-out forecasts' medians."""
        actual, (series, rows) = held_out.actual[..., 0], np.unique(held_out.origins.series, return_inverse=True)
        values = np.empty((*actual.shape, 1 + 2 * len(levels)))
        if len(series):
            values = held_out.forecasts[name].at((0.5, *bound_probabilities(levels))).quantiles[:, :, 0].numpy()
        seen = ~np.isnan(sizes := np.abs(actual - values[..., 0]))
        counts, errors = np.zeros((2, len(series), actual.shape[1]))
        np.add.at(counts, rows, seen)
        np.add.at(errors, rows, np.where(seen, sizes, 0))
        moves = np.array([mean_change(panel.history(i)) for i in series]).reshape(counts.shape)
        ratio = (errors[moves > 0] / moves[moves > 0]).sum() / max(1, counts[moves > 0].sum())
        inside = (values[..., 1::2] <= actual[..., None]) & (actual[..., None] <= values[..., 2::2])
        coverage = inside[seen].sum(axis=0) / (seen.sum() or np.nan)
        return cls(panel.ids[series], counts, errors, float(ratio or 1), coverage)
