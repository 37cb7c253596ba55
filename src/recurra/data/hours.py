"""Opening hours and closed weekdays: the times of the week at which a table never has a row."""

from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from itertools import groupby

import numpy as np
import pandas as pd

from recurra.data.clock import (
    DAY,
    FIRST_MONDAY,
    HOUR,
    JITTER,
    MINUTE,
    WEEK,
    WEEKDAYS,
    centred,
    commonest,
    local_clock,
    ranges,
)

# The highest chance that random gaps may have of explaining a closed time. A weekend needs less evidence.
_CHANCE, _CHANCE_OF_A_WEEKEND = 0.001, 0.35
_DAYS_OF_PATCHY_ROWS = 10  # needed to judge the hours of days that have rows at under half of them
_WEEKENDS = ("1111100", "1111110", "1111001", "1111011")


@dataclass(frozen=True)
class Hours:
    """The times of the week that have a step, on the local clock.

    Attributes:
        interval: Microseconds from one step of a session to the next.
        sessions: For each unbroken run of steps in a day, its first time in microseconds after Monday 00:00, and
            its number of steps.
    """

    interval: int
    sessions: tuple[tuple[int, int], ...]

    @cached_property
    def times(self) -> np.ndarray:
        """Every step of a week, in microseconds after Monday 00:00."""
        return np.concatenate([first + self.interval * np.arange(count) for first, count in self.sessions])

    def units(self, clock: np.ndarray) -> np.ndarray:
        """The number of the last step at or before each time of the local clock."""
        weeks, within = np.divmod(clock - FIRST_MONDAY * DAY, WEEK)
        return weeks * len(self.times) + self.times.searchsorted(within, "right") - 1

    def clock(self, units: np.ndarray) -> np.ndarray:
        """The local time of each step."""
        weeks, within = np.divmod(units, len(self.times))
        return FIRST_MONDAY * DAY + weeks * WEEK + self.times[within]

    @property
    def steps_per_day(self) -> int | None:
        """The steps of an open day, if all have the same number."""
        counts = np.unique(np.unique(self.times // DAY, return_counts=True)[1])
        return int(counts[0]) if len(counts) == 1 else None

    def __str__(self) -> str:
        def hours_of(day: int) -> str:
            own = [(first, first + (n - 1) * self.interval) for first, n in self.sessions if first // DAY == day]
            spans = ("-".join(dict.fromkeys(f"{t % DAY // HOUR:02}:{t % HOUR // MINUTE:02}" for t in s)) for s in own)
            return " and ".join(spans)

        runs = ((hours, [WEEKDAYS[day] for day in days]) for hours, days in groupby(range(7), hours_of))
        return ", ".join(f"{'-'.join(dict.fromkeys([days[0], days[-1]]))} {hours}" for hours, days in runs if hours)


def _open(positions: np.ndarray, period: int, chance: float = _CHANCE, least: int = 2) -> np.ndarray:
    """Which slots of a cycle are open, given the sorted and distinct positions that have a row.

    A run of slots without a row is closed if at least `least` separate gaps pass over it, so that one outage does
    not count, and if runs of its length are so rarely missing elsewhere that luck cannot explain it.
    """
    cycles, slots = np.divmod(positions, period)
    seen, found = np.unique(slots), np.ones(period, bool)
    ranks = cycles * len(seen) + seen.searchsorted(slots)
    gaps, counts = np.unique(np.diff(ranks) - 1, return_counts=True)
    lengths = np.diff(seen, append=seen[0] + period) - 1
    for length in np.unique(lengths[lengths > 0]):
        share = (gaps - length + 1).clip(min=0) @ counts / (np.ptp(ranks) + 1)
        if period * share ** (np.ptp(cycles) + 1) > chance:
            continue
        for first in seen[lengths == length] + 1:
            passes = np.count_nonzero(np.diff((positions - first) // period))
            found[(first + np.arange(length)) % period] = passes < least or period * share**passes > chance
    return found


def open_weekdays(days: np.ndarray, *, one_weekend: bool = True) -> str:
    """The open days of the week from Monday on, as in "1111100", given the days that have a row.

    Args:
        one_weekend: Whether a single Saturday and Sunday without rows are enough to close the weekend.
    """
    days = np.unique(days) - FIRST_MONDAY
    seen = "".join(str(int(count > 0)) for count in np.bincount(days % 7, minlength=7))
    least = 1 if one_weekend and seen == "1111100" else 2
    found = _open(days, 7, _CHANCE_OF_A_WEEKEND if seen in _WEEKENDS else _CHANCE, least)
    return "".join(map(str, found.astype(int)))


def find_hours(times: pd.DatetimeIndex, interval: int) -> Hours | None:
    """The opening hours of times that are mostly `interval` apart, or None if no time of the week is closed."""
    days, clocks = np.divmod(_regular(np.unique(local_clock(times.unique())), interval), DAY)
    if len(days) < 2 or days[-1] == days[0]:
        return None
    # First the times of day are judged, then whole weekdays, then what single weekdays lack of the rest.
    seen = np.unique(clocks)
    room = np.maximum(1, np.diff(seen, append=seen[0] + DAY) // interval)
    day = np.sort((seen.repeat(room) + interval * ranges(np.zeros_like(room), room)) % DAY)
    in_use = _open(np.unique(days, return_inverse=True)[1] * len(day) + day.searchsorted(clocks), len(day))
    weekdays = np.flatnonzero(np.array(list(open_weekdays(days, one_weekend=not in_use.all()))) == "1")
    week, dates = (weekdays[:, None] * DAY + day[in_use]).ravel(), np.unique(days)
    if len(dates) < _DAYS_OF_PATCHY_ROWS and 2 * len(days) < len(dates) * in_use.sum():
        return None  # a few recordings, each of another part of the day, say nothing of the hours between them
    if len(dates) >= 2 * len(weekdays):  # a weekday's own hours show from its second time on
        weeks, within = np.divmod((days - FIRST_MONDAY) * DAY + clocks, WEEK)
        week = week[_open(weeks * len(week) + week.searchsorted(within), len(week))]
    if len(week) == 7 * len(day) or _clocks_change_within(week, times.tz, days[-1]):
        return None
    firsts = np.flatnonzero(np.r_[True, (np.diff(week) != interval) | (np.diff(week // DAY) != 0)])
    return Hours(interval, tuple(zip(week[firsts].tolist(), np.diff(firsts, append=len(week)).tolist(), strict=True)))


def _regular(clock: np.ndarray, interval: int) -> np.ndarray:
    """The times without their jitter, and without the strays that the grid will report."""
    phases = clock % interval
    if len(np.unique(phases)) > 3:
        middle = np.angle(np.exp(2j * np.pi * phases / interval).mean()) / (2 * np.pi)
        off = centred(clock - (0 if abs(middle) < JITTER / 2 else round(12 * middle) * interval // 12), interval)
        near = np.abs(off) <= JITTER * interval
        return np.unique((clock - off)[near]) if near.mean() > 0.9 else clock[:0]
    # An afternoon session may be out of step with the morning's, but then it is so on most days.
    _, which, counts = np.unique(clock % DAY, return_inverse=True, return_counts=True)
    return clock[(phases == commonest(phases)) | (counts[which] > max(1, counts.max() / 2))]


def _clocks_change_within(week: np.ndarray, zone: tzinfo | None, last_day: int) -> bool:
    """Whether daylight saving skips or repeats an open hour. Such data has to step in UTC."""
    if zone is None:
        return False
    hours = last_day * DAY - HOUR * np.arange(24 * 366)
    changed = pd.DatetimeIndex(hours.astype("datetime64[us]")).tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    return bool(np.isin((hours[changed.isna()] - FIRST_MONDAY * DAY) % WEEK // HOUR, week // HOUR).any())
