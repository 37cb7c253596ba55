"""Which cycles the default follows, and which of its parts follows each."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from recurra.data.calendar import YEAR, local_tick, mean_span
from recurra.data.clock import local_clock
from recurra.data.panel import Panel
from recurra.data.seasons import detect_seasons, rival_seasons

LONGEST_SEASON = 2016  # a week of five minutes
_COMPARED_SERIES, _SEARCHED_DAYS = 12, 1000
# With whole-number times, these seasons are most often a day, whose long season is a week, or a week in a year.
_LIKELY_LONG = {24: 168, 48: 336, 96: 672, 7: 364}


class Seasons(NamedTuple):
    """The season and the long season that the pretrained network follows, and those that are left to the regression."""

    season: int
    long: int
    others: tuple[int, ...]

    @classmethod
    def of(cls, panel: Panel, given: tuple[int, ...]) -> Self:
        """The seasons that were `given` and, if that is one or none, the longer ones of the calendar or the data."""
        longest, found = int(panel.lengths.max()), given if len(given) > 1 else _cycles(panel)
        season = given[0] if given else next((each for each in found if each < longest and each <= LONGEST_SEASON), 1)
        longer = [each for each in found if each > season > 1]
        if not longer and panel.axis.kind == "integer" and season in _LIKELY_LONG:
            longer = [_LIKELY_LONG[season]]
        usable = (each for each in longer if each % season == 0 and each <= min(LONGEST_SEASON, longest - season))
        long = max(usable, default=0)
        # The regression has the time of year anyway, and needs two cycles of any other season.
        others = (
            each for each in longer if abs(each * mean_span(panel.axis) / YEAR - 1) > 0.01 and 2 * each <= longest
        )
        further = _further_cycle(panel, season) if len(given) < 2 else ()
        return cls(season, long, tuple(each for each in (*others, *further) if each != long))

    @property
    def period(self) -> int:
        """The long season if it is no more than a week of days, and otherwise the season."""
        return self.long if 0 < self.long <= 7 * self.season else self.season

    def tick(self, panel: Panel) -> int:
        """The length of a step if the seasons follow the local clock through daylight saving, and otherwise 0.

        People keep to the clock, and nature does not. The data is taken to be people's unless it shows otherwise.
        """
        axis, lag, gains = panel.axis, self.long or self.season, []
        if not (tick := local_tick(axis, self.season)):
            return 0
        for series in range(0, len(panel), -(-len(panel) // _COMPARED_SERIES)):
            y, steps = panel.history(series), np.arange(panel.lengths[series])
            shifts = local_clock(axis.times(panel.units(np.array(series), steps))) // tick - steps
            at = lag + np.flatnonzero(moved := shifts[lag:] - shifts[:-lag])
            plain, local = (np.abs(y[at] - y[(at - lag + each).clip(0)]) for each in (0, moved[at - lag]))
            gains.append(np.nan_to_num((plain - local) / (np.nansum(plain + local, axis=0) + 1e-100)).ravel())
        gain = np.concatenate(gains)
        return tick * bool(gain.sum() >= -2 * np.linalg.norm(gain))


def _further_cycle(panel: Panel, week: int) -> tuple[int, ...]:
    """A cycle of days that the calendar does not have, such as a fortnight's pay or a roster of eight days."""
    if panel.axis.kind not in ("day", "workday") or panel.axis.step > 1 or week not in panel.axis.seasons:
        return ()
    histories = [pd.DataFrame(y[-_SEARCHED_DAYS:]) for y in panel.sample_histories()]
    histories = histories[:: -(-len(histories) // _COMPARED_SERIES)]
    rests = [(y - y.groupby(y.index % week).transform("mean")).to_numpy() for y in histories]
    found, longest = detect_seasons(rests)[-1:], min(9 * week, max(map(len, rests)) // 4)
    # The regression follows the month by its days, since it is no whole number of steps.
    months = [12 * each * mean_span(panel.axis) / YEAR for each in found]
    monthly = any(abs(each / share - 1) < 0.04 for each in months for share in (0.5, 1, 2))
    return tuple(each for each in found if each != week and each <= longest and not monthly)


def _cycles(panel: Panel) -> tuple[int, ...]:
    """The cycles of the calendar, shortest first, or those of the data where the calendar has none of use."""
    axis, cycles = panel.axis, panel.axis.seasons
    if axis.kind in ("month", "fiscal", "dates") or (axis.kind == "integer" and axis.anchor and not cycles):
        return (panel.season,)
    if not cycles or cycles[0] > LONGEST_SEASON:
        return tuple(detect_seasons(panel.sample_histories()))
    if axis.kind == "span" and (own := rival_seasons(axis, panel.sample_histories())):
        return tuple(own)
    if axis.kind in ("day", "workday") and cycles[0] <= 7:
        return cycles[0], 52 * cycles[0]
    if len(cycles) > 2 and cycles[1] <= min(LONGEST_SEASON, panel.lengths.max() // 3):
        return cycles[1:]  # in minutes, the day matters more than the hour
    return cycles
