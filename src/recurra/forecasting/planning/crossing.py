"""The chance that each series has reached a threshold by each step, from its joint paths."""

from collections.abc import Iterator
from numbers import Real

import numpy as np
import pandas as pd

from recurra.errors import InputError
from recurra.forecasting.planning.groups import columns_named
from recurra.forecasting.planning.outlook import Outlook
from recurra.forecasting.planning.paths import Paths, Series

DIRECTIONS = ("above", "below")


def crossing_tables(
    outlook: Outlook, paths: Paths, threshold: float | str, direction: str | None, summed: bool
) -> Iterator[pd.DataFrame]:
    """The rows of `Model.crossing`, some series at a time."""
    series, schema = paths.series, outlook.panel.schema
    thresholds = _thresholds(threshold, series)[:, None]
    usual, latest = _usual_and_latest(outlook)
    if summed:
        usual = latest = np.zeros(series.whole.shape)
    chances, rising = np.zeros((*series.whole.shape, outlook.horizon)), np.empty(series.whole.shape, bool)
    for numbers, point, _, values in paths.batches(np.arange(len(series.ids))):
        own = thresholds[numbers]
        side = np.where(np.isnan(usual[numbers]), point[..., 0], usual[numbers])
        side = np.where(side == own, latest[numbers], side)
        rising[numbers] = side <= own if direction is None else direction == "above"
        signs = np.where(rising[numbers], 1, -1)
        values = values.cumsum(axis=2) if summed else values
        reached = signs[..., None, None] * (values - own[..., None, None]) >= 0
        reached[:, :, 0] |= (signs * (latest[numbers] - own) >= 0)[..., None]
        chances[numbers] += np.logical_or.accumulate(reached, axis=2).sum(axis=3)
    chances /= paths.n
    for numbers in outlook.parts():
        row, target, step = np.indices(chances[numbers].shape).reshape(3, -1)
        times = schema.axis.times(series.units[numbers][row] + (step + 1) * schema.axis.step)
        table = pd.DataFrame(
            {
                "series": pd.Index(series.ids[numbers]).take(row),
                "time": times,
                "target": pd.Index(schema.roles.targets).take(target),
                "probability": chances[numbers].ravel(),
                "direction": np.where(rising[numbers][row, target], *DIRECTIONS),
            }
        )
        likely = table.time.convert_dtypes().where(table.probability >= 0.5)
        yield schema.with_id_columns(table.assign(likely_time=likely.groupby([row, target]).transform("min")))


def _thresholds(threshold: float | str, series: Series) -> np.ndarray:
    """That of each series."""
    if not isinstance(threshold, str):
        if isinstance(threshold, bool) or not isinstance(threshold, Real) or not np.isfinite(threshold):
            raise InputError(f"threshold must be a number or a static column, not {threshold!r}.")
        return np.full(len(series.ids), threshold, float)
    traits = series.table()
    numbers = pd.to_numeric(traits[columns_named(threshold, traits, "threshold")[0]], errors="coerce").to_numpy(float)
    if np.isnan(numbers).any():
        name = series.ids[np.isnan(numbers).argmax()]
        raise InputError(f"Column '{threshold}' has no number for series '{name}', so it has no threshold. Fill it in.")
    return numbers


def _usual_and_latest(outlook: Outlook) -> tuple[np.ndarray, np.ndarray]:
    """The median and the last of each series' recent values, as `(series, targets)`; NaN for one that has none."""
    usual, latest = np.full((2, len(outlook.ids), outlook.panel.y.shape[1]), np.nan)
    for numbers in outlook.parts(np.arange(len(outlook.origins.series))):
        y = outlook.recent(numbers)
        table = pd.DataFrame(y.swapaxes(0, 1).reshape(y.shape[1], -1))
        usual[numbers] = table.median().to_numpy().reshape(len(numbers), -1)
        latest[numbers] = table.ffill().iloc[-1].to_numpy().reshape(len(numbers), -1)
    return usual, latest
