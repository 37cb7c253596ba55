"""The days of the calendar that may have an effect of their own."""

from __future__ import annotations  # so that naming SciPy's types does not import them

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from dateutil.easter import easter

from recurra.data.axis import Axis
from recurra.data.calendar import holiday_calendar, step_span
from recurra.data.clock import DAY, months_of, ranges
from recurra.forecasting.predictors.base import HOLIDAYS, TIME_OF_YEAR
from recurra.forecasting.predictors.regression.terms import MarkedDays

DAY_OF_MONTH, TRADING_DAYS, CYCLE_OF_WEEKS = "day of month", "trading days", "cycle of weeks"
_YEARS_AROUND = 50  # how far a fitted table reaches before and after the data
_NEAR = 7  # the days before and after a holiday that may have effects of their own
_STRETCHES_NEAR = (2, 3, 5, 7, 14, 29)  # days, up to a lunar month
_DAYS_BEFORE_MONTH = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])  # in a leap year
Marks = Iterator[tuple[np.ndarray, Any]]  # the positions of some days, with one key for all or a key for each


class DayKind(NamedTuple):
    """A way to group days. Each of its keys, such as a date or a holiday's name, is a column.

    Attributes:
        name: That of the method of `_Calendar` which lists its days.
        part: The part of a forecast that its effects belong to.
        steps: The shortest and the longest step that it suits, in days.
        named: Whether it comes from the holidays that the user named.
        likely: Whether such days often have an effect.
        recurring: Whether an effect has to show on more than one occasion.
        shaped: Whether a day of the year may also act through the weekly profiles.
        cycle: If it is above 0, a column is no single day but a jump on that day, which a slow ramp undoes within a
            cycle of so many keys. Two opposite jumps make a stretch of the year or the month.
        running: Whether its one column is the logarithm of the days so far, as in a total that runs up from the start
            of each month.
    """

    name: str
    part: str
    steps: tuple[int, int]
    named: bool = False
    likely: bool = False
    recurring: bool = True
    shaped: bool = True
    cycle: int = 0
    running: bool = False

    @property
    def marks(self) -> bool:
        """Whether its columns mark single days."""
        return not (self.cycle or self.running)


DATES = DayKind("dates", TIME_OF_YEAR, (1, 14))
KINDS = (
    DayKind("days_off", HOLIDAYS, (1, 92), named=True, likely=True, recurring=False),
    DayKind("holidays", HOLIDAYS, (1, 92), named=True, likely=True, recurring=False),
    DayKind("near_holidays", HOLIDAYS, (1, 14), named=True, likely=True),
    DayKind("feasts", HOLIDAYS, (1, 14), likely=True),
    DayKind("near_easter", HOLIDAYS, (1, 92)),
    DATES,
    DayKind("dates", TIME_OF_YEAR, (1, 14), cycle=366),
    DayKind("runs_of_dates", TIME_OF_YEAR, (1, 1), shaped=False),
    DayKind("weekdays_of_year", TIME_OF_YEAR, (1, 7)),
    DayKind("days_of_month", DAY_OF_MONTH, (1, 14)),
    DayKind("days_from_month_start", DAY_OF_MONTH, (1, 1), cycle=31),
    DayKind("days_from_month_start", DAY_OF_MONTH, (1, 1), running=True),
    DayKind("days_to_month_end", DAY_OF_MONTH, (1, 1), cycle=31),
    DayKind("days_of_quarter", DAY_OF_MONTH, (1, 14)),
    DayKind("working_days_of_month", DAY_OF_MONTH, (1, 1)),
    DayKind("weekdays_of_month", DAY_OF_MONTH, (1, 1)),
    DayKind("paydays", DAY_OF_MONTH, (1, 1)),
    DayKind("days_of_weeks", CYCLE_OF_WEEKS, (1, 7), shaped=False),
    DayKind("weekdays", TRADING_DAYS, (28, 92)),
)


class _Calendar:
    """Consecutive days under one set of holidays. Each public method gives the `Marks` of a `DayKind`."""

    def __init__(self, days: pd.DatetimeIndex, codes: Sequence[str], axis: Axis) -> None:
        self._days, self._codes, self._axis = days, codes, axis
        self._all, self._day, self._weekday = np.arange(len(days)), days.day.to_numpy(), days.day_of_week.to_numpy()
        self._month = days.month.to_numpy()
        self._left = days.days_in_month.to_numpy() - self._day

    @cached_property
    def _calendars(self) -> list:
        years = range(self._days[0].year, self._days[-1].year + 1)
        return [holiday_calendar(code, self._axis, years) for code in self._codes]

    @cached_property
    def _names(self) -> dict[str, np.ndarray]:
        """The days of each holiday, under its name as the package writes it."""
        found, first, last = dict[str, list[int]](), self._days[0].date(), self._days[-1].date()
        for calendar in self._calendars:
            for day in [day for day in calendar if first <= day <= last]:
                for name in calendar.get_list(day):
                    found.setdefault(name, []).append((day - first).days)
        return {name: np.array(days) for name, days in found.items()}

    @cached_property
    def _holiday(self) -> np.ndarray:
        return np.isin(self._all, np.concatenate([[], *self._names.values()]))

    @cached_property
    def _weekend(self) -> np.ndarray:
        if not self._codes:
            return self._weekday > 4
        return np.array(list(map(self._calendars[0].is_weekend, self._days.date)))

    @cached_property
    def _working(self) -> np.ndarray:
        made_up = [day for calendar in self._calendars for day in calendar.weekend_workdays]
        return np.where(self._weekend, self._days.isin(pd.to_datetime(made_up)), ~self._holiday)

    def days_off(self) -> Marks:
        off = self._holiday & ~self._weekend
        before, after = (self._working & np.roll(off, shift) for shift in (-1, 1))
        alone = ~np.roll(self._working, 1) & ~np.roll(self._working, -1)
        masks = {"day off": off, "holiday": self._holiday, "make-up day": self._weekend & self._working}
        masks |= {"eve": before, "day after": after, "bridge": (before | after) & alone}
        masks["long weekend"] = self._weekend & ~self._working & np.any([np.roll(off, i) for i in (-2, -1, 1, 2)], 0)
        return ((np.flatnonzero(mask), key) for key, mask in masks.items())

    def holidays(self) -> Marks:
        for name, days in self._names.items():
            yield days, _plain(name)
            yield days[~self._weekend[days]], f"{_plain(name)}: day off"
            if "observed" not in name:
                yield days, f"{_plain(name)}: itself"

    def near_holidays(self) -> Marks:
        """Single days before and after each holiday, and stretches up to it and from it."""
        for name, days in self._names.items():
            if "observed" not in name:
                edges = {-1: np.setdiff1d(days, days + 1), 1: np.setdiff1d(days, days - 1)}
                for side, edge in edges.items():
                    for away in range(1, _NEAR + 1):
                        yield edge + side * away, f"{_plain(name)}: {side * away}"
                    for length in _STRETCHES_NEAR:
                        stretch = (edge[:, None] + side * np.arange(1, length + 1)).ravel()
                        yield stretch, f"{_plain(name)}: {side * length} days"

    @cached_property
    def _easter(self) -> np.ndarray:
        years = np.arange(self._days[0].year, self._days[-1].year + 1).clip(1583, 4099).tolist()
        return (pd.to_datetime([easter(year) for year in years]) - self._days[0]).days.to_numpy()

    def feasts(self) -> Marks:
        """The days that are quiet in much of the world, and so are likelier than others to have an effect."""
        dates = 100 * self._month + self._day
        for key, own in enumerate([[1225], [101], [1224], [1226], [1231], [501], [1225, 1226, 101]]):
            yield np.flatnonzero(np.equal.outer(own, dates).any(axis=0)), key
        yield np.flatnonzero((dates >= 1224) | (dates == 101)), -1
        yield np.r_[self._easter - 2, self._easter + 1], -2

    def near_easter(self) -> Marks:
        """From Carnival to Corpus Christi or, for months, the days that Easter moves between March and April."""
        offsets = range(-48, 61) if step_span(self._axis) < 28 * DAY else (-7, -3, 1)
        return ((self._easter + offset, offset) for offset in offsets)

    def dates(self) -> Marks:
        yield self._all, _DAYS_BEFORE_MONTH[self._month - 1] + self._day - 1

    def runs_of_dates(self) -> Marks:
        """Up to a week of them, such as the days before Christmas. Jumps describe longer stretches."""
        for days, dates in self.dates():
            for length in range(2, _NEAR + 1):
                yield from ((days + later, 1000 * length + dates) for later in range(length))

    def weekdays_of_year(self) -> Marks:
        """Such as the fourth Thursday of November, and the day after it."""
        for days, keys in self.weekdays_of_month():
            months = 1000 * self._month[days]
            yield days[keys < 110], (months + keys)[keys < 110]
            yield days[keys < 100] + 1, -(months + keys)[keys < 100]

    def days_from_month_start(self) -> Marks:
        yield self._all, self._day - 1

    def days_to_month_end(self) -> Marks:
        yield self._all, 30 - self._left

    def days_of_quarter(self) -> Marks:
        """The days and the working days around the turn of each quarter."""
        month = self._month % 3
        for base, mask in ((0, self._all >= 0), (100, self._working)):
            from_start, from_end = self._ranks(mask)
            for first_or_last, ranks in ((1, from_start), (0, from_end)):
                kept = (month[mask] == first_or_last) & (ranks < _NEAR)
                yield self._all[mask][kept], base + 50 * first_or_last + ranks[kept]

    def _ranks(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of some days, how many of them come before it in its month, and how many after it."""
        days = self._all[mask]
        months = pd.Series(days).groupby(days - self._day[days])
        return months.cumcount().to_numpy(), months.cumcount(ascending=False).to_numpy()

    def days_of_month(self) -> Marks:
        yield self._all, self._day
        yield self._all[self._left < 7], -1 - self._left[self._left < 7]

    def working_days_of_month(self) -> Marks:
        """Counted from both ends of the month, without the holidays and with them."""
        for base, mask in enumerate([~self._weekend, self._working][: 1 + bool(self._codes)]):
            from_start, from_end = self._ranks(mask)
            yield self._all[mask], 100 * base + from_start
            yield self._all[mask], 100 * base + 50 + from_end

    def weekdays_of_month(self) -> Marks:
        """Such as the second Tuesday or the last Friday."""
        yield self._all, 10 * ((self._day - 1) // 7) + self._weekday
        late = self._all[self._left < 14]
        yield late, 100 + 10 * (self._left[late] // 7) + self._weekday[late]

    def paydays(self) -> Marks:
        """A day of the month that moves back, or on, to the nearest working day."""
        yield np.maximum.accumulate(np.where(self._working, self._all, -1)), self._day
        yield np.minimum.accumulate(np.where(self._working, self._all, len(self._all))[::-1])[::-1], -self._day

    def days_of_weeks(self) -> Marks:
        """Each day of a cycle of two to five weeks, such as a payday every other Friday."""
        days = self._days[0].toordinal() + self._all
        for weeks in range(2, 6):
            yield self._all, 100 * weeks + days % (7 * weeks)

    def weekdays(self) -> Marks:
        """Each day of the week, the days that are no weekend, and the working days."""
        yield self._all, self._weekday
        yield self._all[~self._weekend], 7
        yield self._all[self._working], 8


def _plain(name: str) -> str:
    """A holiday's name without remarks such as "(observed)"."""
    return re.sub(r"\s*\(.*", "", name)


class Almanac:
    """The days from `first` to `last` since 1970, for steps of one axis, under each of some sets of calendars."""

    def __init__(self, axis: Axis, calendars: Sequence[tuple[str, ...]], first: int, last: int) -> None:
        self.axis, self.calendars, self.first, self.last = axis, calendars, first, last
        self.length = max(1, round(step_span(axis) / DAY))  # of a step, in days
        self._margin = 40 + self.length
        self._days = pd.DatetimeIndex(np.arange(first - self._margin, last + self._margin + 1).astype("datetime64[D]"))
        self._calendars = [_Calendar(self._days, codes, axis) for codes in calendars]
        self._marks: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def wide(self) -> Almanac:
        """The almanac that a fitted model keeps."""
        around = 366 * _YEARS_AROUND
        first, last = max(self.first - around, -700_000), min(self.last + around, 2_900_000)  # years 53 to 9909
        return Almanac(self.axis, self.calendars, first, last)

    def positions(self, clock: np.ndarray, calendars: np.ndarray) -> np.ndarray:
        """Where steps with these times and sets of calendars are, for `counts`."""
        return clock // DAY - self.first + self._margin + len(self._days) * calendars

    def _marked(self, kind: DayKind) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the days of a kind, and their keys. A day is listed once for each key that it has."""
        days, keys = [np.zeros(0, int)], [np.zeros(0, object if kind.named else int)]
        for number, calendar in enumerate(self._calendars):
            for own, key in getattr(calendar, kind.name)():
                inside = (own >= 0) & (own < len(self._days))
                days.append(own[inside] + number * len(self._days))
                keys.append(np.full(own.shape, key, keys[0].dtype)[inside])
        return np.concatenate(days), np.concatenate(keys)

    def counts(
        self, kind: DayKind, positions: np.ndarray, keys: np.ndarray | None = None
    ) -> tuple[np.ndarray, scipy.sparse.csr_array]:
        """These keys of a kind, or all of them, and `(keys, positions)`: how many days of each the steps hold."""
        if kind.name not in self._marks:
            self._marks[kind.name] = self._marked(kind)
        days, found = self._marks[kind.name]
        keys = np.sort(pd.unique(found)) if keys is None else keys
        rows, length = pd.Index(keys).get_indexer(found), len(self._days) * len(self._calendars)
        cells = rows[rows >= 0], days[rows >= 0]
        marks = scipy.sparse.csr_array((np.ones(len(cells[0]), bool), cells), (len(keys), length))
        days = positions % len(self._days)
        starts = days + self.axis.named_by_end * (1 - self.length)
        ends = starts + self.length
        if self.axis.kind == "month":
            first = self._months[days] + self.axis.named_by_end * (1 - self.axis.step)
            starts, ends = self._months.searchsorted(first), self._months.searchsorted(first + self.axis.step)
        held = ranges(positions - days + starts, ends - starts)
        steps = np.ones(len(held)), held, np.r_[0, np.cumsum(ends - starts)]
        return keys, marks @ scipy.sparse.csc_array(steps, (length, len(positions)))

    @cached_property
    def _months(self) -> np.ndarray:
        return months_of(self.first - self._margin + np.arange(len(self._days)))

    def term(self, kind: DayKind, keys: np.ndarray, mixture: np.ndarray) -> MarkedDays:
        """The term whose columns are a `(columns, keys)` mixture of `counts`, for many years around the data."""
        wide, count, used = self.wide, len(self.calendars), mixture.any(axis=0)
        days = np.arange(wide.first, wide.last + 1)
        repeats = np.ones(len(days), int)
        if self.axis.kind == "month":  # one day stands for its month
            _, firsts, repeats = np.unique(months_of(days), return_index=True, return_counts=True)
            days = days[firsts]
        positions = wide.positions(np.tile(days * DAY, count), np.repeat(np.arange(count), len(days)))
        values = wide.counts(kind, positions, keys[used])[1].T @ mixture[:, used].T
        values = values.reshape(count, len(days), -1)
        if self.axis.kind == "month":  # only how a month differs from the others is an effect
            values = np.repeat(values - values.mean(axis=1, keepdims=True), repeats, axis=1)
        return tabulated(kind.part, wide.first, values)


def tabulated(part: str, first: int, values: np.ndarray) -> MarkedDays:
    """The term that has these `(calendars, days, columns)` values from the day `first` on."""
    rows = np.pad(values, ((0, 0), (1, 1), (0, 0))).reshape(-1, values.shape[2])
    table, distinct = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(rows, copy=False), index=False))
    patterns = np.empty((values.shape[2], len(distinct)))
    patterns[:, table] = rows.T
    table = table.astype(np.int16 if len(distinct) < 2**15 else np.int32).reshape(len(values), -1)
    return MarkedDays([part] * values.shape[2], first - 1, patterns, table)
