"""The regular grid that times lie on.

Each kind of axis counts time in its own whole *units*, and a step is a fixed number of them. So a
series is just the unit of its first row, and series on one axis may start on different weekdays.
"""

from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, SupportsInt

import numpy as np
import pandas as pd

from recurra.errors import InputError

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
_MONDAY = np.datetime64("0001-01-01")  # working days count from here
_SPANS = (("day", DAY), ("hour", HOUR), ("minute", MINUTE), ("second", SECOND), ("microsecond", 1))


@dataclass(frozen=True)
class Axis:
    """A frequency.

    Attributes:
        kind: The unit: "integer"; "span" for microseconds of UTC; or "day", "workday" or "month" of
            the local calendar.
        step: Units from one row to the next.
        clock: The local time of day of a calendar kind's stamps, in microseconds.
        anchor: For "workday", the week as in "1111100". For "month", the day: a number, "end",
            "first workday" or "last workday".
    """

    kind: str
    step: int = 1
    zone: tzinfo | None = None
    clock: int = 0
    anchor: str = ""

    def units(self, times: pd.Index) -> np.ndarray:
        """The unit that each time falls in."""
        if self.kind == "integer":
            return times.to_numpy(np.int64)
        if self.kind == "span":
            return times.as_unit("us").asi8
        local = times.tz_localize(None).to_numpy()
        if self.kind == "workday":
            return np.busday_count(_MONDAY, local.astype("datetime64[D]") + 1, self.anchor) - 1
        return local.astype("datetime64[D]" if self.kind == "day" else "datetime64[M]").astype(np.int64)

    def times(self, units: np.ndarray) -> pd.Index:
        """The time of each unit."""
        units = np.asarray(units, np.int64)
        if self.kind == "integer":
            return pd.Index(units)
        if self.kind == "span":
            stamps = pd.DatetimeIndex(units.astype("datetime64[us]"))
            return stamps if self.zone is None else stamps.tz_localize("UTC").tz_convert(self.zone)
        stamps = pd.DatetimeIndex(self._days(units).astype("datetime64[us]") + np.timedelta64(self.clock, "us"))
        return stamps.tz_localize(self.zone, ambiguous=np.ones(len(stamps), bool), nonexistent="shift_forward")

    def _days(self, units: np.ndarray) -> np.ndarray:
        if self.kind == "day":
            return units.astype("datetime64[D]")
        if self.kind == "workday":
            return np.busday_offset(_MONDAY, units, "forward", self.anchor)
        first, after = (month.astype("datetime64[M]").astype("datetime64[D]") for month in (units, units + 1))
        if self.anchor == "first workday":
            return np.busday_offset(first, 0, "forward")
        if self.anchor == "last workday":
            return np.busday_offset(after - 1, 0, "backward")
        return after - 1 if self.anchor == "end" else np.minimum(first + int(self.anchor) - 1, after - 1)

    def bound(self, when: Any, *, upper: bool) -> int:
        """The last unit at or before `when` if `upper`, else the first at or after it.

        As an upper bound, text such as "2019-05" or "2019-05-31" takes in that whole month or day.
        """
        try:
            if self.kind == "integer":
                return int(when)
            text = str(when) if isinstance(when, int | np.integer) or type(when).__name__ == "date" else when
            stamp = pd.Timestamp(text)
            if upper and isinstance(text, str) and ":" not in text and stamp == stamp.normalize():
                stamp = pd.Period(text).end_time.floor("us")
            if stamp.tz is None:
                stamp = stamp.tz_localize(self.zone, ambiguous=not upper, nonexistent="shift_forward")
            else:
                stamp = stamp.tz_convert(self.zone) if self.zone else stamp.tz_localize(None)
            unit = int(self.units(pd.DatetimeIndex([stamp]))[0])
            found = self.times(np.array([unit]))[0]
        except (ValueError, TypeError):
            example = (
                "a whole number, as the data's times are" if self.kind == "integer" else "a time such as 2019-05-31"
            )
            raise InputError(f"'{when}' is not {example}.") from None
        return unit - (found > stamp) if upper else unit + (found < stamp)

    def label(self, unit: SupportsInt) -> str:
        """One time, for a message."""
        time = self.times(np.array([int(unit)]))[0]
        return str(time) if self.kind in ("integer", "span") else f"{time.date()}"

    @property
    def seasons(self) -> tuple[int, ...]:
        """The cycles of the clock and calendar, in steps, shortest first."""
        cycles: tuple[float, ...] = ()
        if self.kind == "span":
            cycles = (HOUR if self.step < 5 * MINUTE else 0, DAY, 7 * DAY)
        elif self.kind == "day":
            cycles = (7,) if self.step == 1 else (364,) if self.step % 7 == 0 else ()
        elif self.kind != "integer":
            cycles = (12,) if self.kind == "month" else (self.anchor.count("1"),)
        return tuple(int(cycle // self.step) for cycle in cycles if cycle > self.step and cycle % self.step == 0)

    def __str__(self) -> str:
        count, unit = self.step, {"integer": "step", "workday": "working day"}.get(self.kind, self.kind)
        if self.kind == "span":
            count, unit = next((self.step // size, name) for name, size in _SPANS if self.step % size == 0)
        for name, size, larger in (("day", 7, "week"), ("month", 12, "year"), ("month", 3, "quarter")):
            if unit == name and count % size == 0:
                count, unit = count // size, larger
        return f"every {unit}" if count == 1 else f"every {count} {unit}s"
