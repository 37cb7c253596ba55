"""`Seasons`: chooses the cycles that a forecast follows, from the clock and from each series' own values."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.data.calendar import YEAR, local_tick, mean_span
from recurra.data.clock import WEEK, local_clock
from recurra.data.cycles import own_periods
from recurra.data.panel import Panel
from recurra.data.seasons import detect_seasons
from recurra.forecasting.predictors.steps import series_name
from recurra.store.records import stored

LONGEST_SEASON = 10_080  # a week of minutes
_LONGEST_DAY = 2880  # steps; in finer data a forecast seldom reaches the next day, so the hour is followed
_COMPARED_SERIES = 12
# With whole-number times, these seasons are most often a day, whose long season is a week, or a week in a year.
_LIKELY_LONG = {24: 168, 48: 336, 96: 672, 144: 1008, 288: 2016, 7: 364}


@stored("seasons")
@dataclass(frozen=True)
class Seasons:
    """The season and the long season that the pretrained network follows, and those that are left to the regression.

    Attributes:
        season, long: In steps. 1 and 0 stand for none. The season need not be whole.
        tick: The microseconds in a step if the seasons follow a local clock through daylight saving, and otherwise 0.
        own: For each series that keeps to a cycle of its own, the period of each target, or 0 where it has none.
    """

    season: float
    long: int = 0
    others: tuple[int, ...] = ()
    tick: int = 0
    own: dict[str, tuple[float, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, panel: Panel, given: tuple[int, ...]) -> Self:
        """The seasons that were `given` and, if that is one or none, the longer ones of the calendar or the data."""
        found = given if len(given) > 1 else _cycles(panel)
        season = given[0] if given else found[0] if found else 1
        longer = [each for each in found if each > season > 1]
        if not longer and panel.axis.kind == "integer" and season in _LIKELY_LONG:
            longer = [_LIKELY_LONG[season]]
        multiples = [each for each in longer if each % season == 0 and each <= LONGEST_SEASON]
        long = max(multiples, default=0) if given else min(multiples, default=0)
        # The regression has the time of year anyway, and needs two cycles of any other season.
        span, longest = mean_span(panel.axis), panel.lengths.max()
        others = [each for each in longer if each != long and abs(each * span / YEAR - 1) > 0.01]
        exact = YEAR / span if season * span == 52 * WEEK else season
        others = [each for each in others if 2 * each <= longest]
        return cls(exact, long, tuple(others), _tick(panel, season, long))

    def with_own_cycles(self, panel: Panel) -> "Seasons":
        """With the cycles that series keep to far more closely than to these, as a machine or the tide does.

        One that all the series share becomes the season, so that a new series follows it too.
        """
        periods = own_periods(panel.y, panel.grid.offsets[:-1], panel.lengths, self.season, self.long)
        if periods.min() > 0 and np.ptp(periods) < periods.min() ** 2 / panel.lengths.max() / 10:
            return Seasons(float(np.median(periods)))
        rows = np.flatnonzero(periods.any(axis=1))
        return replace(self, own={series_name(panel.ids[i]): tuple(periods[i].tolist()) for i in rows})

    @property
    def whole(self) -> int:
        """The season in whole steps."""
        return round(self.season)

    @property
    def period(self) -> int:
        """The long season if it is no more than a week of days, and otherwise the season."""
        return self.long if 0 < self.long <= 7 * self.season else self.whole

    @property
    def series(self) -> tuple[str, ...]:
        """The names of the series with a cycle of their own."""
        return tuple(self.own)

    def table(self, targets: int) -> Tensor:
        """`(1 + series, targets, 2)`: the season and the long season of any other series, and then of each of those."""
        own = torch.tensor([(0,) * targets, *self.own.values()], dtype=torch.float64)
        return torch.stack([own.where(own > 0, self.season), (own == 0).double() * self.long], dim=2)


def _cycles(panel: Panel) -> tuple[int, ...]:
    """The cycles of the calendar, shortest first, or those of the data where the calendar has none of use."""
    axis, cycles = panel.axis, panel.axis.seasons
    if axis.kind in ("month", "fiscal", "dates") or (axis.kind == "integer" and axis.anchor and not cycles):
        return (panel.season,)
    if not cycles or cycles[0] > _LONGEST_DAY:
        return tuple(detect_seasons(panel.sample_histories()))
    if axis.kind in ("day", "workday") and cycles[0] <= 7:
        return cycles[0], 52 * cycles[0]
    if len(cycles) > 2 and cycles[1] <= min(_LONGEST_DAY, panel.lengths.max() // 3):
        return cycles[1:]  # in minutes, the day matters more than the hour
    return cycles


def _tick(panel: Panel, season: int, long: int) -> int:
    """People keep to the clock, and nature does not. The data is taken to be people's unless it shows otherwise."""
    tick, lag, gains = local_tick(panel.axis, season), long or season, []
    if not tick:
        return 0
    for series in range(0, len(panel), -(-len(panel) // _COMPARED_SERIES)):
        y, steps = panel.history(series), np.arange(panel.lengths[series])
        shifts = local_clock(panel.axis.times(panel.units(np.array(series), steps))) // tick - steps
        moved = pd.Series(shifts).diff(lag).fillna(0).to_numpy(int)
        at = np.flatnonzero(moved)
        plain, local = (np.abs(y[at] - y[(at - lag + each).clip(0)]) for each in (0, moved[at]))
        gains.append(np.nan_to_num((plain - local) / (np.nansum(plain + local, axis=0) + 1e-100)).ravel())
    gain = np.concatenate(gains)
    return tick * bool(gain.sum() >= -2 * np.linalg.norm(gain))
