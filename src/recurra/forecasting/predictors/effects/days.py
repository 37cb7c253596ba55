"""The days of the calendar that may have an effect of their own, and the search for those that do."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from dateutil.easter import easter

from recurra.data.axis import Axis
from recurra.data.calendar import holiday_calendar, step_span
from recurra.data.clock import DAY
from recurra.forecasting.predictors.effects.residuals import typical_size
from recurra.forecasting.predictors.effects.terms import Days, Hours

HOLIDAYS, MONTH, YEAR = "holidays", "day of month", "time of year"
_YEARS_AROUND = 50  # how far a fitted table reaches before and after the data
_CAP = 3.0  # standard deviations; no one occurrence is more evidence than this
# The evidence that a day needs, in standard deviations. It grows with how many days of that kind are tried.
_NAMED, _NEAR_NAMED, _UNNAMED = 2.0, 3.2, 4.0
_MOST_EVENTS = 80
_MOVED = {"day or Friday": -1, "day or Monday": 1}  # a day of the month that moves off the weekend, as a payday does


class Event(NamedTuple):
    """Days that have something in common.

    Attributes:
        kind, value: Which of `Almanac.kinds` has which value on them; "holiday" and its name; "dates"; or one of
            `_MOVED` and a day of the month.
        offset: Steps from those days to the ones that are meant.
        workdays: Whether it counts only from Monday to Friday.
        until: For the kind "dates", which start at `value`: the first date after them.
    """

    kind: str
    value: int | str
    offset: int = 0
    workdays: bool = False
    until: int = 0

    @property
    def part(self) -> str:
        """The part of a forecast that its effect belongs to."""
        if self.kind in ("holiday", "easter"):
            return HOLIDAYS
        return YEAR if self.kind in ("date", "dates", "weekday of a month") else MONTH


class Almanac:
    """The calendar from `first` to `last`, which are days since 1970, for steps of one axis."""

    def __init__(self, axis: Axis, holidays: str | None, first: int, last: int, unnamed: bool) -> None:
        """`unnamed` is whether days other than the named holidays are tried."""
        self.axis, self.code, self.first, self.last, self.unnamed = axis, holidays, first, last, unnamed
        self.length = max(1, round(step_span(axis) / DAY))  # of a step, in days
        self._margin = 12 + 3 * self.length
        self._dates = pd.DatetimeIndex(np.arange(first - self._margin, last + self._margin + 1).astype("datetime64[D]"))

    @cached_property
    def kinds(self) -> dict[str, np.ndarray]:
        """The ways in which days are numbered."""
        dates = self._dates
        day, month, weekday = dates.day.to_numpy(), dates.month.to_numpy(), dates.day_of_week.to_numpy()
        left, years = dates.days_in_month.to_numpy() - day, np.unique(dates.year)
        sundays = np.array([easter(min(max(year, 1583), 4099)) for year in years.tolist()], "datetime64[D]")
        days = dates.to_numpy().astype("datetime64[D]")
        starts, working = days.astype("datetime64[M]"), weekday < 5
        before = np.busday_count(starts.astype("datetime64[D]"), days)
        after = np.busday_count(days + 1, (starts + 1).astype("datetime64[D]"))
        return {
            "date": 100 * month + day,
            "day": np.where(left < 2, -1 - left, day),  # the last two days of a month are counted from its end
            "workday": np.select([working & (before == 0), working & (after == 0)], [1, -1], 0),
            "weekday of a month": 100 * month + 10 * np.where(left < 7, 9, (day - 1) // 7) + weekday,
            "fourth weekday": np.where((day - 1) // 7 == 3, 10 * month + weekday, 0),
            "weekday": weekday,
            "easter": (days - sundays[years.searchsorted(dates.year)]).astype(int),
        }

    @cached_property
    def holidays(self) -> dict[str, np.ndarray]:
        """Whether each day is each named holiday. "" is any. With "+", days observed in its place count too."""
        found: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(self._dates), bool))
        start, end = self._dates[0].date(), self._dates[-1].date()
        calendar = holiday_calendar(self.code, self.axis, range(start.year, end.year + 1)) if self.code else None
        for date in [date for date in calendar or () if start <= date <= end]:
            for name in calendar.get_list(date) if calendar else ():
                plain = re.sub(r"\s*[(\uff08].*", "", name)
                for key in ("", f"{plain}+", *[plain] * ("observed" not in name)):
                    found[key][(date - start).days] = True
        return found

    def within(self, kind: str) -> np.ndarray:
        """One of the `kinds`, from the first day to the last."""
        return self.kinds[kind][self._margin : -self._margin]

    def _days_of(self, event: Event) -> np.ndarray:
        if event.kind == "holiday":
            return self.holidays[str(event.value)]
        if event.kind == "dates":
            first = int(event.value)
            return (self.kinds["date"] - first) % 1300 < (event.until - first) % 1300
        if direction := _MOVED.get(event.kind):
            days, weekday = self.kinds["day"] == event.value, self.kinds["weekday"]
            saturdays, sundays = days & (weekday == 5), days & (weekday == 6)
            near, far = (saturdays, sundays)[::-direction]
            return days & (weekday < 5) | np.roll(near, direction) | np.roll(far, 2 * direction)
        return self.kinds[event.kind] == event.value

    def counts(self, event: Event) -> np.ndarray:
        """For each day, how many of the event's days the step of that date holds."""
        days, size = self._days_of(event), self.last - self.first + 1
        if self.length == 1:
            days = np.roll(days, event.offset) & ~days if event.offset else days
            return (days & (self.kinds["weekday"] < 5) if event.workdays else days)[self._margin :][:size].astype(float)
        starts = self._margin + np.arange(size) - event.offset * self.length
        ends = starts + self.length
        if self.axis.kind == "month":
            months = self._dates.to_numpy().astype("datetime64[M]")
            last = months[starts] + (self.axis.anchor in ("end", "last workday")) * (1 - self.axis.step)
            starts, ends = months.searchsorted(last), months.searchsorted(last + self.axis.step)
        totals = np.r_[0, np.cumsum(days)]
        return (totals[ends] - totals[starts]).astype(float)

    def general_events(self) -> list[Event]:
        """Those that are always in the regression, which judges them."""
        if self.axis.kind == "month":  # the trading days of a month, and the holidays that move between months
            names = [name for name in self.holidays if name and not name.endswith("+")]
            moving = [name for name in names if len(set(self._dates.month[self.holidays[name]])) > 1]
            events = [Event("weekday", day) for day in range(7)] + [Event("easter", -3)]
            return (events * self.unnamed + [Event("holiday", name) for name in moving]) * (self.axis.step < 6)
        offsets = (0, -1, 1) if self.length == 1 else (0,)
        return [Event("holiday", "", offset, True) for offset in offsets] if self.code and self.length < 32 else []

    def candidates(self) -> dict[Event, float]:
        """Those that are tried, each with the evidence that it needs."""
        if self.length > 14:
            return {}
        daily, found = self.length == 1, {}
        for name in filter(None, list(self.holidays)):
            for offset in range(-7, 8) if daily else range(-2, 2):
                for workdays in (False, True)[: 1 + daily]:
                    found[Event("holiday", name, offset, workdays)] = _NEAR_NAMED if offset else _NAMED
        if not self.unnamed:
            return found
        found |= {Event("easter", day): _UNNAMED - 0.5 for day in (*range(-7, 8), -48, -47, 39, 49, 50, 60)}
        for kind in ("date", "day", "workday", "weekday of a month", "fourth weekday")[: 5 if daily else 2]:
            for value in np.unique(self.kinds[kind][self.kinds[kind] != 0]).tolist():
                for workdays in (False, True)[: 1 + (daily and kind == "date")]:
                    found[Event(kind, value, 0, workdays)] = _UNNAMED
        return found | {Event(kind, day): _UNNAMED for kind in _MOVED for day in range(2, 29) if daily}

    def term(self, events: list[Event]) -> Days:
        """The events as a term of the regression."""
        counts = np.stack([self.counts(event) for event in events], axis=1)
        if self.axis.kind == "month":
            counts -= counts.mean(axis=0)
        counts = np.pad(counts, ((1, 1), (0, 0)))
        table = pd.factorize(counts @ np.random.default_rng(0).random(len(events)))[0]  # equal rows get equal numbers
        parts = ["trading days" if event.kind == "weekday" else event.part for event in events]
        return Days(parts, self.first - 1, counts[np.unique(table, return_index=True)[1]], table.astype(np.int32))

    def hours(self, events: list[Event]) -> Hours | None:
        """The term for the hours of any holiday on a working day or, without a calendar, of these days of the year."""
        events = [Event("holiday", "", 0, True)] if self.code else [each for each in events if each.part != MONTH]
        if step_span(self.axis) >= DAY or not events:
            return None
        days = self.term(events)
        return Hours(replace(days, parts=days.parts[:1], patterns=days.patterns.max(axis=1, keepdims=True)))

    def widened(self) -> "Almanac":
        """The almanac that a fitted model keeps."""
        around = 366 * _YEARS_AROUND
        return Almanac(
            self.axis, self.code, max(self.first - around, -700_000), min(self.last + around, 2_900_000), self.unnamed
        )


class Search:
    """Finds the events on which residuals stand out time after time. A single spike is never taken for one."""

    def __init__(self, almanac: Almanac, *, monthly: bool = False) -> None:
        """With `monthly` it takes only days of the month, on twice the evidence, so that many series can be tried."""
        needs = almanac.candidates()
        if monthly:
            needs = {event: 2 * need for event, need in needs.items() if event.kind in ("day", "workday", *_MOVED)}
        self.events, self.needs = list(needs), np.array(list(needs.values()))
        self.marks = np.array([almanac.counts(event) > 0 for event in needs], np.float32)

    def __call__(self, residuals: np.ndarray, *, sparse: bool = False) -> list[Event]:
        """The events in the residuals of each day of the almanac, with NaN where there is none.

        Among the zeros of `sparse` series any sale stands out, so it counts only as far as it is rare. A 0 does not.
        """
        seen = ~np.isnan(residuals)
        if not self.events or seen.sum() < 20 or not (noise := 1.25 * typical_size(residuals[seen])):
            return []
        marks, left = self.marks[:, seen], residuals[seen] / noise
        low, high = (0, min(_CAP, -scipy.special.ndtri((left > _CAP).mean() / 2))) if sparse else (-_CAP, _CAP)
        counts, needs, found = marks.sum(axis=1), self.needs.copy(), list[Event]()
        needs[counts < 1 + (needs > _NAMED)] = np.inf

        def weighed() -> np.ndarray:
            scores = left.clip(low, high).astype(np.float32)
            return np.abs(marks @ (scores - sparse * scores.mean())) / counts.clip(min=1) ** 0.5

        evidence = weighed()
        while len(found) < _MOST_EVENTS and (evidence - needs).max() > 0:
            best = (evidence - needs).argmax()
            needs[best], own = np.inf, left[days := marks[best] > 0]
            effect = np.median(own)
            if np.quantile(own * np.sign(effect), 0.25, method="lower") >= (0.3 if len(own) < 4 else -0.5) * abs(
                effect
            ):
                found.append(self.events[best])
                left[days] -= effect
                evidence = weighed()
        return found
