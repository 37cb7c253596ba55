"""The regular grid that times lie on.

Each kind of axis counts time in its own whole *units*, such as days since 1970, and a step is a fixed number of
them. A series therefore needs only the unit of its first row, and series on one axis may start on different weekdays.
"""

import datetime
from dataclasses import dataclass
from typing import SupportsInt

import numpy as np
import pandas as pd

from recurra.data.clock import DAY, HOUR, MINUTE, SECOND, WEEK, WEEKDAYS, first_days, local_clock, months_of
from recurra.data.fiscal import Fiscal
from recurra.data.hours import Hours
from recurra.errors import InputError, counted

Time = str | int | np.integer | datetime.date | np.datetime64

_MONDAY = np.datetime64("0001-01-01")  # working days count from here
_SPANS = (("day", DAY), ("hour", HOUR), ("minute", MINUTE), ("second", SECOND), ("millisecond", 1000))
# The cycles of whole-number times whose file names their frequency.
NAMED_SEASONS = {
    "yearly": (),
    "quarterly": (4,),
    "monthly": (12,),
    "weekly": (52,),
    "daily": (7,),
    "hourly": (24, 168),
    "half_hourly": (48, 336),
    "15_minutes": (96, 672),
    "10_minutes": (144, 1008),
    "minutely": (60, 1440, 10_080),
    "4_seconds": (900, 21_600, 151_200),
}


@dataclass(frozen=True)
class Axis:
    """A frequency.

    Attributes:
        kind: What a unit is. "integer" is for whole numbers and "span" for microseconds of UTC. The others follow the
            local calendar: "day", "workday", "month", "open" for the steps of opening hours, "fiscal" for periods
            of four and five weeks, and "dates" for a few days of each month.
        step: Units from one row to the next.
        clock: The local time of day of a day, workday, month or fiscal period, in microseconds.
        anchor: For "workday", the open days from Monday on, as in "1111100". For "month", the day: a number, "end",
            "first workday", "last workday", or a weekday as in "2 Tue" and "last Fri". For "integer", any of
            `NAMED_SEASONS`. For a "span" that events are combined on, the unit at which one of its steps starts.
            For "dates", the days, as in "1,11,21" or "15,31", where 31 is any month's last.
            For "day", "end" if each step is named by its last day.
        hours, fiscal: The calendar of the kinds "open" and "fiscal".
        phase: If events are combined on a frequency such as "W-SAT" or "QS-FEB", the unit of any one step.
    """

    kind: str
    step: int = 1
    zone: datetime.tzinfo | None = None
    clock: int = 0
    anchor: str = ""
    hours: Hours | None = None
    fiscal: Fiscal | None = None
    phase: int | None = None

    @property
    def named_by_end(self) -> bool:
        """Whether a step's time is its last day, and not its first."""
        return self.anchor in ("end", "last workday")

    @property
    def per_month(self) -> int:
        """The units in a month, for the kinds that have a whole number of them."""
        return self.anchor.count(",") + 1

    def units(self, times: pd.Index) -> np.ndarray:
        """The unit that each time falls in."""
        if self.kind == "integer":
            return times.to_numpy(np.int64)
        if self.kind == "span":
            return times.as_unit("us").asi8
        if self.hours:
            return self.hours.units(local_clock(times))
        days = local_clock(times) // DAY
        if self.fiscal:
            return self.fiscal.units(days)
        if self.kind == "dates":
            firsts = months_of(days) * self.per_month
            return firsts - 1 + sum(self._days(firsts + i) <= days for i in range(self.per_month))
        if self.kind == "workday":
            return np.busday_count(_MONDAY, (days + 1).astype("datetime64[D]"), self.anchor) - 1
        return days if self.kind == "day" else months_of(days)

    def times(self, units: np.ndarray) -> pd.Index:
        """The time of each unit."""
        units = np.asarray(units, np.int64)
        if self.kind == "integer":
            return pd.Index(units)
        if self.kind == "span":
            stamps = pd.DatetimeIndex(units.astype("datetime64[us]"))
            return stamps if self.zone is None else stamps.tz_localize("UTC").tz_convert(self.zone)
        clock = self.hours.clock(units) if self.hours else self._days(units).astype(np.int64) * DAY + self.clock
        stamps = pd.DatetimeIndex(clock.astype("datetime64[us]"))
        return stamps.tz_localize(self.zone, ambiguous=np.ones(len(stamps), bool), nonexistent="shift_forward")

    def _days(self, units: np.ndarray) -> np.ndarray:
        if self.fiscal:
            return self.fiscal.days(units)
        if self.kind == "day":
            return units
        if self.kind == "workday":
            return np.busday_offset(_MONDAY, units, "forward", self.anchor)
        months, within = np.divmod(units, self.per_month)
        first, last = first_days(months), first_days(months + 1) - 1
        if self.kind == "dates":
            return np.minimum(first + np.array(self.anchor.split(","), int)[within] - 1, last)
        which, _, weekday = self.anchor.partition(" ")
        if not weekday:
            return last if which == "end" else np.minimum(first + int(which) - 1, last)
        week = "1111100" if weekday == "workday" else weekday
        if which == "last":
            return np.busday_offset(last.astype("datetime64[D]"), 0, "backward", week)
        return np.busday_offset(
            first.astype("datetime64[D]"), 0 if which == "first" else int(which) - 1, "forward", week
        )

    def moment(self, when: Time, *, upper: bool) -> pd.Index:
        """A time that the user gave, on this axis' clock, as an index of one.

        As an upper bound, text such as "2019-05" or "2019-05-31" stands for the end of that month or day.
        """
        try:
            if self.kind == "integer":
                return pd.Index([int(when)])  # type: ignore[arg-type]
            text = str(when) if isinstance(when, int | np.integer) or type(when) is datetime.date else when
            stamp = pd.Timestamp(text)
            if upper and isinstance(text, str) and ":" not in text and stamp == stamp.normalize():
                stamp = pd.Period(text).end_time.floor("us")
            if stamp is pd.NaT:
                raise ValueError(when)
            if stamp.tz is None:
                stamp = stamp.tz_localize(self.zone, ambiguous=not upper, nonexistent="shift_forward")
            return pd.DatetimeIndex([stamp.tz_convert(self.zone) if self.zone else stamp.tz_localize(None)])
        except (ValueError, TypeError):
            example = (
                "a whole number, as the data's times are" if self.kind == "integer" else "a time such as 2019-05-31"
            )
            raise InputError(f"'{when}' is not {example}.") from None

    def bound(self, when: Time, *, upper: bool) -> int:
        """The last unit at or before the `moment` if `upper`, or else the first at or after it."""
        moment = self.moment(when, upper=upper)
        unit = self.units(moment)
        found = self.times(unit)
        return int((unit - (found > moment) if upper else unit + (found < moment))[0])

    def label(self, unit: SupportsInt) -> str:
        """One time, for a message."""
        time = self.times(np.array([int(unit)]))[0]
        return str(time) if self.kind in ("integer", "span", "open") else f"{time.date()}"

    @property
    def seasons(self) -> tuple[int, ...]:
        """The cycles of the clock and calendar, in steps, shortest first."""
        cycles: tuple[int, ...]
        if self.kind == "integer":
            return NAMED_SEASONS.get(self.anchor, ())
        if self.hours:  # if Saturdays are shorter, no one number of steps makes a day
            cycles = tuple(dict.fromkeys((self.hours.steps_per_day or 0, len(self.hours.times))))
        elif self.kind == "span":
            cycles = (HOUR if self.step < 5 * MINUTE else 0, DAY, WEEK)
        elif self.kind == "day":
            cycles = (7,) if self.step == 1 else (364,) if self.step % 7 == 0 else ()
        elif self.kind == "dates":
            cycles = self.per_month, 12 * self.per_month
        else:
            cycles = {"month": (12,), "fiscal": (3, 12), "workday": (self.anchor.count("1"),)}[self.kind]
        return tuple(cycle // self.step for cycle in cycles if cycle > self.step and cycle % self.step == 0)

    def duration(self, steps: SupportsInt) -> str:
        """How long that many steps take, in words: "a day", "14 days" or, for whole-number times, "3 steps"."""
        count, unit = self._length(int(steps))
        if self.kind == "span" and unit != "day" and (days := round(int(steps) * self.step / DAY)) > 6 and count > 168:
            return f"about {counted(days, 'day')}"
        return counted(count, unit) if count != 1 or unit == "step" else f"{'an' if unit[0] in 'ho' else 'a'} {unit}"

    def _length(self, steps: int) -> tuple[int, str]:
        """That many steps, as a number of the largest unit in which people would count them."""
        count = steps * self.step
        if self.kind == "integer":
            return steps, "step"
        if self.kind == "span":
            return (1, "week") if count == WEEK else _in_words(count)
        if self.hours:
            sizes = {"week": len(self.hours.times), "day": self.hours.steps_per_day or 0}
            length, unit = _in_words(steps * self.hours.interval)
            plain = length, f"open {unit}"
        elif self.kind == "day":
            sizes = {"year": {1: 365, 7: 364}.get(self.step, 0), "week": 7 * (count == 7 or self.step > 1)}
            plain = count, "day"
        elif self.kind == "workday":
            sizes, plain = {"week": count * (count == self.anchor.count("1") > 1)}, (count, "working day")
        elif self.kind == "dates":
            sizes, plain = {"year": 12 * self.per_month, "month": self.per_month}, (count, "step")
        else:
            sizes = {"year": 12, "quarter": 3 * (self.step % 3 == 0 or (self.kind == "fiscal" and count == 3))}
            plain = count, "fiscal period" if self.fiscal else "month"
        return next(
            ((count // size, unit) for unit, size in sizes.items() if 0 < size <= count and not count % size), plain
        )

    def __str__(self) -> str:
        if self.kind == "dates":
            *days, last = self.anchor.replace("31", "the last").split(",")
            return f"every month's days {', '.join(days)} and {last}"
        count, unit = _in_words(self.hours.interval) if self.hours else self._length(1)
        count = self.step if self.kind == "integer" else count
        every = f"every {unit}" if count == 1 else f"every {count} {unit}s"
        if self.kind == "workday" and self.anchor != "1111100":
            return f"{every} ({', '.join(day for day, used in zip(WEEKDAYS, self.anchor, strict=True) if used == '1')})"
        return f"{every} ({self.hours})" if self.hours else every


def _in_words(span: int) -> tuple[int, str]:
    return next(((span // size, name) for name, size in _SPANS if span % size == 0), (span, "microsecond"))
