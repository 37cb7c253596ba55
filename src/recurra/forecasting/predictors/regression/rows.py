"""The steps that the regression is fitted on, with all series end to end."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy
import torch

from recurra.forecasting.predictors.regression.terms import Given, Term, design

_STEADY_SEASONS = 8  # cycles, after which a season may have another shape


@dataclass(frozen=True)
class ObservedSteps:
    """Steps that have a value of one target, in the order of their series and their times.

    Attributes:
        numbers, positions: Each step's series in the panel, and its position in that series.
        places: Each step's row in the panel.
        period: The steps in the season that each series has of its own.
        columns: The covariates at all the rows of the panel, as `Given` has them.
        calendars: For each series of the panel, which set of holidays it has.
    """

    y: np.ndarray
    clock: np.ndarray
    numbers: np.ndarray
    positions: np.ndarray
    places: np.ndarray
    period: int
    columns: dict[str, np.ndarray]
    calendars: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def where(self, kept: np.ndarray) -> Self:
        """Some of the steps."""
        names = ("y", "clock", "numbers", "positions", "places")
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    @cached_property
    def starts(self) -> np.ndarray:
        """The first step of each series."""
        return np.flatnonzero(np.diff(self.numbers, prepend=-1))

    @cached_property
    def counts(self) -> np.ndarray:
        """How many steps each series has."""
        return np.diff(self.starts, append=len(self))

    @cached_property
    def series(self) -> np.ndarray:
        """Each step's series, counted among those that are here."""
        return np.repeat(np.arange(len(self.starts)), self.counts)

    @cached_property
    def slices(self) -> list[slice]:
        """The steps of each series."""
        return [slice(start, start + count) for start, count in zip(self.starts, self.counts, strict=True)]

    @cached_property
    def phases(self) -> np.ndarray:
        """Equal numbers for the steps of one series at one phase. One with under two seasons has a single phase."""
        lengths = self.positions[self.starts + self.counts - 1] - self.positions[self.starts] + 1
        seasonal = (lengths >= 2 * self.period)[self.series]
        return pd.factorize(self.series * self.period + seasonal * (self.positions % self.period))[0]

    @cached_property
    def spells(self) -> np.ndarray:
        """Equal numbers for the steps of one series within some seasons, over which its season is taken to be fixed."""
        if self.period == 1:
            return self.series
        since = self.positions - self.positions[self.starts][self.series]
        lengths = 1 + since[self.starts + self.counts - 1]
        spells = (lengths // (_STEADY_SEASONS * self.period)).clip(min=1)
        return pd.factorize(self.series * spells.max() + since * spells[self.series] // lengths[self.series])[0]

    @cached_property
    def local_phases(self) -> np.ndarray:
        """Equal numbers for the steps of one spell at one phase."""
        return pd.factorize(self.spells * (self.phases.max() + 1) + self.phases)[0]

    @cached_property
    def times(self) -> np.ndarray:
        """Equal numbers for the steps of all series at one time."""
        return pd.factorize(self.clock)[0]

    def means(self, values: np.ndarray) -> np.ndarray:
        """The mean of each series."""
        return np.add.reduceat(values, self.starts, dtype=float) / self.counts

    def chances(self, outcome: np.ndarray, condition: np.ndarray) -> np.ndarray:
        """For each series, the chance of an outcome at the steps that meet a condition. It is never 0 or 1."""
        return (self.means(outcome & condition) * self.counts + 0.5) / (self.means(condition) * self.counts + 1)

    def before(self, values: np.ndarray) -> np.ndarray:
        """Each step's previous value. The first of a series gets its own."""
        previous = np.roll(values, 1, axis=0)
        previous[self.starts] = values[self.starts]
        return previous

    def run_lengths(self, values: np.ndarray) -> np.ndarray:
        """For each step, the length of the run of equal values that it is in."""
        runs = np.cumsum(values != self.before(values)) + self.series
        return np.bincount(runs)[runs]

    def column(self, name: str, lag: int = 0, window: int = 1) -> np.ndarray:
        """A covariate as `Given` has it. It was 0 before the series began."""
        if window == 1:
            return np.where(self.positions >= lag, self.columns[name][(self.places - lag).clip(0)], 0)
        totals = np.r_[0, np.cumsum(self.columns[name])]
        first, end = (self.places + 1 - np.minimum(lag + back, self.positions + 1) for back in (window, 0))
        return (totals[end] - totals[first]) / window

    def design(self, *terms: Term) -> np.ndarray:
        """The `(steps, columns)` design matrix, as a fitted model works it out."""
        given = Given(
            lambda *which: torch.from_numpy(self.column(*which))[:, None],
            torch.from_numpy(self.clock)[:, None],
            torch.from_numpy(1 + self.numbers),
            torch.from_numpy(self.calendars[self.numbers]),
        )
        return design(terms, given)[:, 0].numpy()

    def centred(self, values: np.ndarray) -> np.ndarray:
        """`(steps, columns)` values less the mean of their phase."""
        return values - (sums_by(self.phases, values) / np.bincount(self.phases)[:, None])[self.phases]

    def season_remover(self, scales: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A function that takes each spell's season and each series' mean out of values whose rows have been scaled."""
        bases = []
        for groups in (self.local_phases, self.spells, self.series):
            unit = scales / np.sqrt(np.bincount(groups, scales**2) + 1e-100)[groups]
            bases.append(scipy.sparse.csr_array((unit, groups, np.arange(len(self) + 1))))
        basis = scipy.sparse.hstack(bases, format="csr")
        signs = np.repeat([1, -1, 1], [each.shape[1] for each in bases])[:, None]
        return lambda values: values - basis @ (signs * (basis.T @ values))

    def deseasonalised(self, values: np.ndarray) -> np.ndarray:
        """The values less their season, which neither a trend nor an outlier has a say in."""
        values = values - medians_by(self.phases, values)
        rest = values - self.moving_mean(values, self.period)
        season = medians_by(self.local_phases, rest)
        limits = 4 * self.means(np.abs(rest - season))[self.series]
        rest = season + (rest - season).clip(-limits, limits)
        return values - (np.bincount(self.local_phases, rest) / np.bincount(self.local_phases))[self.local_phases]

    def moving_mean(self, values: np.ndarray, width: int) -> np.ndarray:
        """The mean of about `width` steps around each one, within its series."""
        first, end = self.starts[self.series], (self.starts + self.counts)[self.series]
        low = np.maximum(np.minimum(np.arange(len(self)) - width // 2, end - width), first)
        high = np.minimum(low + width, end)
        totals = np.r_[0, np.cumsum(values)]
        return (totals[high] - totals[low]) / (high - low)

    def in_open_phases(self) -> np.ndarray:
        """Which steps are not in a phase, such as Sundays, at which the series is as good as always 0."""
        active = self.y != 0
        shares = np.bincount(self.phases, active) / np.bincount(self.phases)
        return shares[self.phases] > 0.05 * self.means(active)[self.series]

    def design_effect(self, errors: np.ndarray) -> float:
        """By how much errors that the series share raise the variance of a sum over them (Kish, 1965)."""
        return max(1.0, np.square(np.bincount(self.times, errors)).sum() / (np.square(errors).sum() + 1e-100))

    def groups(self, steps: int, series: int) -> Iterator[Self]:
        """All the series, in groups of about so many steps and at most so many series. Each is spread over them all."""
        count = min(len(self.starts), max(round(len(self) / steps), -(-len(self.starts) // series)))
        group = np.empty(len(self.starts), int)
        group[np.argsort(-self.counts, kind="stable")] = np.arange(len(group)) % max(count, 1)
        return (self.where(group[self.series] == each) for each in range(count))


def sums_by(
    groups: np.ndarray, values: np.ndarray, count: int | None = None, weights: np.ndarray | None = None
) -> np.ndarray:
    """The weighted sums of the rows of `values` that belong to each of `count` groups."""
    shape = int(groups.max()) + 1 if count is None else count, len(groups)
    weights = np.ones(len(groups)) if weights is None else weights
    return scipy.sparse.csc_array((weights, groups, np.arange(len(groups) + 1)), shape) @ values


def medians_by(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the median of its group. The groups are numbered from 0, with no number left out."""
    return pd.Series(values).groupby(groups).median().to_numpy()[groups]
