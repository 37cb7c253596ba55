"""The steps that the regression is fitted on, with all series end to end."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch

from recurra.data.clock import ranges
from recurra.forecasting.predictors.regression.terms import Given, Term, design

_STEADY_SEASONS = 8  # cycles, after which a season may have another shape


@dataclass(frozen=True, eq=False)
class ObservedSteps:
    """Steps that have a value of one target, in the order of their series and their times.

    Values at these steps have them on their last axis.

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
        """Some of the steps, by a mask or by their numbers."""
        if kept.dtype == bool and kept.all():
            return self
        names = ("y", "clock", "numbers", "positions", "places")
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    @cached_property
    def starts(self) -> np.ndarray:
        """The first step of each series."""
        return np.flatnonzero(np.r_[len(self) > 0, self.numbers[1:] != self.numbers[:-1]])

    @cached_property
    def counts(self) -> np.ndarray:
        """How many steps each series has."""
        return np.diff(self.starts, append=len(self))

    @cached_property
    def series(self) -> np.ndarray:
        """Each step's series, counted among those that are here."""
        return self.repeated(np.arange(len(self.starts)))

    @cached_property
    def slices(self) -> list[slice]:
        """The steps of each series."""
        return [slice(start, start + count) for start, count in zip(self.starts, self.counts, strict=True)]

    @cached_property
    def lengths(self) -> np.ndarray:
        """How many steps each series spans, with its gaps."""
        return self.positions[self.starts + self.counts - 1] - self.positions[self.starts] + 1

    @cached_property
    def _periods(self) -> np.ndarray:
        """How many phases each series has. One with under two seasons has a single one."""
        return np.where(self.lengths >= 2 * self.period, self.period, 1)

    @cached_property
    def phases(self) -> np.ndarray:
        """Equal numbers for the steps of one series at one phase."""
        return self.repeated(_firsts(self._periods)) + self.positions % self.repeated(self._periods)

    @cached_property
    def _spells(self) -> np.ndarray:
        """Into how many spells each series is cut. Its season is taken to be fixed within each."""
        return (self.lengths // (_STEADY_SEASONS * self.period) * (self.period > 1)).clip(min=1)

    @cached_property
    def local_phases(self) -> np.ndarray:
        """Equal numbers for the steps of one spell at one phase."""
        since = self.positions - self.repeated(self.positions[self.starts])
        spells = since * self.repeated(self._spells) // self.repeated(self.lengths)
        moved = _firsts(self._spells * self._periods) - _firsts(self._periods)
        return self.phases + self.repeated(moved) + spells * self.repeated(self._periods)

    @cached_property
    def seasonal_means(self) -> np.ndarray:
        """How many local phases each series has a step in."""
        return np.add.reduceat(np.bincount(self.local_phases) > 0, _firsts(self._spells * self._periods), dtype=int)

    @cached_property
    def times(self) -> np.ndarray:
        """Equal numbers for the steps of all series at one time."""
        return pd.factorize(self.clock)[0]

    def repeated(self, values: np.ndarray) -> np.ndarray:
        """Each series' value at each of its steps."""
        return np.repeat(values, self.counts, axis=-1)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The sum of each series."""
        return np.add.reduceat(values, self.starts, axis=-1, dtype=np.result_type(values, np.int32))

    def means(self, values: np.ndarray) -> np.ndarray:
        """The mean of each series."""
        return self.sums(values) / self.counts

    def in_usual_sales(self, sizes: np.ndarray) -> np.ndarray:
        """Values from 0 up, each over the mean of those in its series that are not 0."""
        return sizes * self.repeated(self.means(sizes > 0) / self.means(sizes).clip(min=1e-100))

    def chances(self, outcome: np.ndarray, condition: np.ndarray) -> np.ndarray:
        """For each series, the chance of an outcome at the steps that meet a condition. It is never 0 or 1."""
        return (self.sums(outcome & condition) + 0.5) / (self.sums(condition) + 1)

    def before(self, values: np.ndarray) -> np.ndarray:
        """Each step's previous value. The first of a series gets its own."""
        previous = np.roll(values, 1)
        previous[self.starts] = values[self.starts]
        return previous

    def run_lengths(self, values: np.ndarray) -> np.ndarray:
        """For each step, the length of the run of equal values that it is in."""
        begins = values != self.before(values)
        begins[self.starts] = True
        lengths = np.diff(np.flatnonzero(begins), append=len(self))
        return np.repeat(lengths, lengths)

    def column(self, name: str, lag: int = 0, window: int = 1) -> np.ndarray:
        """A covariate as `Given` has it. It was 0 before the series began."""
        if window == 1 and not lag:
            return self.columns[name][self.places]
        if window == 1:
            return np.where(self.positions >= lag, self.columns[name][(self.places - lag).clip(0)], 0)
        totals = np.r_[0, np.cumsum(self.columns[name])]
        first, end = (self.places + 1 - np.minimum(lag + back, self.positions + 1) for back in (window, 0))
        return (totals[end] - totals[first]) / window

    def design(self, *terms: Term) -> np.ndarray:
        """The `(columns, steps)` design matrix, as a fitted model works it out."""
        given = Given(
            lambda *which: torch.from_numpy(self.column(*which))[:, None],
            torch.from_numpy(self.clock)[:, None],
            torch.from_numpy(1 + self.numbers),
            torch.from_numpy(self.calendars[self.numbers]),
        )
        return design(terms, given)[:, :, 0].numpy()

    def centred(self, values: np.ndarray) -> np.ndarray:
        """The values less the mean of their phase."""
        return values - means_by(self.phases, values).take(self.phases, axis=-1)

    def without_local_season(self, values: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Take each spell's season and each series' mean out of values that have been multiplied by `scales`.

        It is in place. How the mean of a spell differs from that of its series is left in.
        """
        phases_of_spells = np.repeat(self._periods, self._spells)
        phases_of_series = self._periods * self._spells
        weights = np.bincount(self.local_phases, scales**2, phases_of_series.sum()) + 1e-100
        sums = np.array([np.bincount(self.local_phases, each * scales, len(weights)) for each in values])

        def means_of(sizes: np.ndarray) -> np.ndarray:
            total, weight = (np.add.reduceat(each, _firsts(sizes), axis=-1) for each in (sums, weights))
            return np.repeat(total / weight, sizes, axis=-1)

        seasons = sums / weights - means_of(phases_of_spells) + means_of(phases_of_series)
        for each, season in zip(values, seasons, strict=True):
            each -= season.take(self.local_phases) * scales
        return values

    def deseasonalised(self, values: np.ndarray) -> np.ndarray:
        """The values less their season, which neither a trend nor an outlier has a say in."""
        values = self.centred(values)
        if self.period == 1:
            return values
        rest = values - self.moving_mean(values, self.period)
        season = medians_by(self.local_phases, rest)[self.local_phases]
        limits = self.repeated(4 * self.means(np.abs(rest - season)))
        rest = season + (rest - season).clip(-limits, limits)
        return values - means_by(self.local_phases, rest)[self.local_phases]

    def moving_mean(self, values: np.ndarray, width: int) -> np.ndarray:
        """The mean of about `width` steps around each one, within its series."""
        first, end = self.repeated(self.starts), self.repeated(self.starts + self.counts)
        low = np.maximum(np.minimum(np.arange(len(self)) - width // 2, end - width), first)
        high = np.minimum(low + width, end)
        totals = np.r_[0, np.cumsum(values)]
        return (totals[high] - totals[low]) / (high - low)

    def in_open_phases(self) -> np.ndarray:
        """Which steps are not in a phase, such as Sundays, at which the series is as good as always 0."""
        active = self.y != 0
        return means_by(self.phases, active)[self.phases] > self.repeated(0.05 * self.means(active))

    def design_effect(self, errors: np.ndarray) -> float:
        """By how much errors that the series share raise the variance of a sum over them (Kish, 1965)."""
        return max(1.0, np.square(np.bincount(self.times, errors)).sum() / (np.square(errors).sum() + 1e-100))

    def groups(self, steps: int, series: int) -> Iterator[Self]:
        """All the series, in groups of about so many steps and at most so many series. Each is spread over them all."""
        count = min(len(self.starts), max(round(len(self) / steps), -(-len(self.starts) // series)))
        if count == 1:
            yield self
            return
        order = np.argsort(-self.counts, kind="stable")
        for first in range(count):
            members = np.sort(order[first::count])
            yield self.where(ranges(self.starts[members], self.counts[members]))


def _firsts(sizes: np.ndarray) -> np.ndarray:
    """Where each of some pieces begins, if they are laid end to end."""
    return np.cumsum(sizes) - sizes


def means_by(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The mean of each of the groups, which are numbered from 0, along the last axis. That of an empty one is 0."""
    sums = np.array([np.bincount(groups, each) for each in np.atleast_2d(values)])
    return sums.reshape(*values.shape[:-1], -1) / np.bincount(groups).clip(min=1)


def medians_by(groups: np.ndarray, values: np.ndarray, count: int = 0) -> np.ndarray:
    """The median of each of at least `count` groups, which are numbered from 0. That of an empty one is NaN."""
    categories = pd.Categorical.from_codes(groups, pd.RangeIndex(max(count, groups.max() + 1)), validate=False)
    return pd.Series(values, copy=False).groupby(categories, observed=False).median().to_numpy()
