"""Finds when series are closed: the flags and the days of the calendar at which they are always 0.

No factor can describe those steps, and their zeros would distort every other effect.
"""

from collections.abc import Container, Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.forecasting.predictors.effects.block import ALWAYS, Block, by_phase, closed_phases
from recurra.forecasting.predictors.effects.days import Almanac, Event, Search
from recurra.forecasting.predictors.effects.terms import Flag

_SHORTEST, _MOST_ZEROS = 10, 0.3  # the days of an off season, and the share of zeros outside it
# The evidence that a closure needs, as `_Zeros` measures it. A day's is a multiple of what `Search` asks for an effect.
_BY_FLAG, _BY_DAY, _BY_STRETCH = 5.0, 2.5, 9.0
_MOST_EVIDENCE = 4.0  # of one day, so that no single outage passes for a rule


class _Zeros:
    """Judges whether `(series, time)` values are 0 at some steps for a reason.

    Args:
        days: `(series, time)` numbers from 0. The steps and series of one day count as one piece of evidence.
    """

    def __init__(self, y: Tensor, period: int, days: Tensor) -> None:
        self.seen, self.zero, self.days = ~y.isnan(), y == 0, days
        chances = (by_phase(self.zero.double(), period) + 0.5) / (by_phase(self.seen.double(), period) + 0.5)
        self.surprises = -chances.log()
        # The values above 0 that each step may bring, less the one that it has: a small share of those to be expected.
        self.allowance = ((1 - ALWAYS) * (1 - chances) - (y > 0).double()) * self.seen

    def _daily(self, x: Tensor) -> Tensor:
        return torch.bincount(self.days.flatten(), x.flatten())

    def _evidence(self, marked: Tensor) -> Tensor:
        return self._daily(self.surprises * marked).clamp(max=_MOST_EVIDENCE)

    def at_steps(self, marked: Tensor) -> float:
        """Minus the logarithm of the chance that the marked steps are all 0 by luck, or 0 if they are not."""
        return (self._evidence(marked & self.zero).sum() * (self.allowance[marked].sum() >= 0)).item()

    def on_days(self, marks: Tensor) -> Tensor:
        """The same for each row of `(kinds, days)` marks."""
        marks = marks[:, : int(self.days.max()) + 1].double()
        return marks @ self._evidence(self.zero) * (marks @ self._daily(self.allowance) >= 0)


def closing_flags(
    block: Block, period: int, days: Tensor, names: Sequence[str], labelled: Container[str]
) -> Iterator[Flag]:
    """The labels, and the values of columns of 0 and 1, at which the series are always 0."""
    zeros = _Zeros(block.y, period, days)
    for name in names:
        column = block.steps.columns[name]
        values = column[block.seen & ~column.isnan()].unique().tolist()
        if values == [0, 1] or (len(values) > 1 and name in labelled):
            at_zeros = column[zeros.zero & ~column.isnan()].unique().tolist()
            yield from (Flag(name, value) for value in at_zeros if zeros.at_steps(column == value) > _BY_FLAG)


def closing_days(y: Tensor, period: int, days: Tensor, almanac: Almanac, yearly: bool) -> list[Event]:
    """The same for the days of the calendar. `days` count from the almanac's first."""
    found, search = list[Event](), Search(almanac)
    if yearly:
        telling, size = ~y.isnan() & ~closed_phases(y, period), almanac.last - almanac.first + 1
        found = _off_seasons(
            almanac, *(np.bincount(days[each], minlength=size) for each in (telling, telling & (y == 0)))
        )
    for event in found:
        y = y.masked_fill(torch.from_numpy(almanac.counts(event))[days] > 0, torch.nan)
    marks, needs = torch.from_numpy(search.marks), _BY_DAY * torch.from_numpy(search.needs)
    while search.events and (evidence := _Zeros(y, period, days).on_days(marks) - needs).max() > 0:
        found.append(search.events[best := int(evidence.argmax())])
        y = y.masked_fill(marks[best][days] > 0, torch.nan)
    return found


def _off_seasons(almanac: Almanac, seen: np.ndarray, zeros: np.ndarray) -> list[Event]:
    """The stretches in which all values are 0 in at least two years, from how many each day has, and of them zeros."""
    days = pd.DataFrame({"years": seen > 0, "seen": seen, "zeros": zeros}).groupby(almanac.within("date")).sum()
    days = days[days.years > 0]
    closed = (days.zeros == days.seen).to_numpy()
    if closed.all() or (share := days.zeros[~closed].sum() / days.seen[~closed].sum()) > _MOST_ZEROS:
        return []  # it is a slow seller, or has only lately begun or ceased to sell
    days, closed = days.iloc[order := np.roll(np.arange(len(days)), -closed.argmin())], closed[order]
    runs = np.flatnonzero(np.diff(np.r_[False, closed, False])).reshape(-1, 2)
    found = []
    for run in (days.iloc[first:end] for first, end in runs):
        # Zeros come in runs when stock is out, so each year counts once, and again for every two months.
        evidence = -np.log(share + 0.01) * run.years.mean() * (1 + len(run) / 60)
        if (run.years > 1).sum() >= _SHORTEST and evidence > _BY_STRETCH:
            found.append(Event("dates", int(run.index[0]), until=int(run.index[-1]) + 1))
    return found
