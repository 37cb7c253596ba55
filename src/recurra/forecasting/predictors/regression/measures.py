"""How a numeric covariate is measured against the values that are usual for its own series."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.forecasting.predictors.regression.rows import ObservedSteps
from recurra.forecasting.predictors.regression.terms import of_series
from recurra.store.records import stored

_TRIMMED = (0, 0.003, 0.01, 0.03, 0.1, 0.25)  # the shares of the values at each end that may be mistakes


@stored("regression.measure")
@dataclass(frozen=True)
class Measure:
    """Turns a covariate's values into distances from the series' median.

    A value is *wild* if it lies further from the usual range than that range is wide.

    Attributes:
        logarithmic: Whether the logarithm is taken first, which makes an effect an elasticity.
        centres, units: `(series,)`: the median, and the size of a distance of 1.
        low, high: The usual range of the distances.
        mistakes: Whether training had wild values, and showed that they mean nothing.
    """

    logarithmic: bool
    centres: np.ndarray
    units: np.ndarray
    low: float
    high: float
    mistakes: bool = False

    @property
    def limits(self) -> tuple[float, float]:
        """The distances beyond which a value is wild."""
        return 2 * self.low - self.high, 2 * self.high - self.low

    @property
    def familiar(self) -> tuple[float, float]:
        """The values beyond which they are wild in every series."""
        low, high = (self.centres + limit * self.units for limit in self.limits)
        ends = float(low.min()), float(high.max())
        return (math.exp(ends[0]), math.exp(min(ends[1], 700))) if self.logarithmic else ends

    def distances(self, values: Tensor, series: Tensor) -> Tensor:
        """Those of `(batch, time)` values, with NaN for any that has no logarithm."""
        if self.logarithmic:
            values = values.where(values > 0, torch.nan).log()
        return (values - of_series(self.centres, series)[:, None]) / of_series(self.units, series)[:, None]

    def wild(self, distances: Tensor) -> Tensor:
        """Which of these distances are."""
        return (distances < self.limits[0]) | (distances > self.limits[1])

    def flattened(self, distances: Tensor) -> Tensor:
        """The distances with the wild ones drawn in, so that their effect grows ever more slowly, or not at all."""
        near, width = distances.clamp(*self.limits), self.high - self.low
        if self.logarithmic:
            return near
        return near + (distances - near).sign() * width * ((distances - near).abs() / width).log1p()

    def tame(self, values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The distances of the values of these series. A wild or missing one takes the one before it."""
        distances = self.distances(torch.tensor(values)[:, None], torch.from_numpy(1 + numbers))[:, 0]
        kept = pd.Series(distances.masked_fill(self.wild(distances), torch.nan).numpy())
        return (kept.groupby(numbers).ffill() if kept.hasnans else kept).fillna(0).to_numpy()


def best_measure(
    name: str, every: ObservedSteps, rows: ObservedSteps, changes: np.ndarray, multiplicative: bool
) -> Measure | None:
    """The measure of a column whose changes best follow the target's `changes`. None if it is constant in each series.

    Of those that do about as well, it is the one that calls the fewest values wild.

    Args:
        every: All the steps, which give the medians and the ranges.
        rows: The steps that the `changes` are of.
    """
    values, found = every.column(name), []
    known = values[~np.isnan(values)]
    if not len(known):
        return None
    # Effects that multiply go with the logarithm of a column such as a price, in which a few zeros are mistakes.
    price_like = multiplicative and known.min() >= 0 and (known > 0).mean() > 0.9
    for logarithmic in (True, False) if price_like else (False,):
        for wild, measure in _candidates(every, values, logarithmic):
            distances = measure.tame(rows.column(name), rows.numbers)
            shapes = distances, distances.clip(min=0), distances.clip(max=0)  # so that a V-shaped effect counts too
            moves = [shape - rows.before(shape) for shape in shapes]
            fit = sum((each @ changes) ** 2 / (each @ each + 1e-100) for each in moves)
            found.append((wild, fit, measure))
    # The changes have a variance of 1, so this allows a tenth of the best, and two standard errors.
    enough = 0.9 * max((fit for _, fit, _ in found), default=0) - 4
    found.sort(key=lambda each: each[0])
    return next((measure for _, fit, measure in found if fit >= enough), None)


def _candidates(rows: ObservedSteps, values: np.ndarray, logarithmic: bool) -> Iterator[tuple[int, Measure]]:
    """Measures that call ever more values wild, each with how many it does."""
    column = pd.Series(np.log(np.where(values > 0, values, np.nan)) if logarithmic else values)
    centres = column.groupby(rows.numbers).quantile(0.5, "lower")
    distances = column - centres.to_numpy()[rows.series]
    distances = distances[distances.abs() > 0]
    if distances.empty:
        return
    numbers, units = rows.numbers[distances.index], np.ones(1)
    if not logarithmic:
        sizes = distances.abs().groupby(numbers).quantile(0.75)
        units = by_series(sizes.clip(lower=sizes.median()), len(rows.calendars))
        distances = distances / of_series(units, torch.from_numpy(1 + numbers)).numpy()
    measure, wild_before = Measure(logarithmic, by_series(centres, len(rows.calendars)), units, 0, 0), -1
    for low, high in zip(*np.quantile(distances, [_TRIMMED, 1 - np.array(_TRIMMED)]), strict=True):
        measure = replace(measure, low=min(float(low), 0), high=max(float(high), 0))
        wild = int(measure.wild(torch.tensor(distances.to_numpy())).sum())
        if wild > wild_before and measure.low < measure.high:
            yield wild, replace(measure, mistakes=wild > 0)
        wild_before = wild


def by_series(values: pd.Series, count: int) -> np.ndarray:
    """A table for `of_series`, from the values of some of `count` series. The others get the median."""
    if values.nunique() <= 1:
        return np.array([values.median()])
    return values.reindex(range(-1, count)).fillna(values.median()).to_numpy(float, copy=True)
