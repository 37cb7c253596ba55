"""What the clock and the calendar say about each time."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

import holidays
import numpy as np
import pandas as pd

from recurra.data.axis import Axis
from recurra.data.clock import DAY, HOUR, WEEK
from recurra.errors import DataWarning, InputError, listing

YEAR = 365.2425 * DAY
_STRETCH = 256  # steps
_DAYS_BEFORE_1970 = 719_162
_MONTH_STARTS = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30])


def step_span(axis: Axis) -> float:
    """About how many microseconds one step covers; 0 for whole-number times."""
    if axis.hours:
        return axis.hours.interval
    return axis.step * {"integer": 0, "span": 1, "day": DAY, "workday": DAY}.get(axis.kind, YEAR / 12)


def mean_span(axis: Axis) -> float:
    """The mean number of microseconds from one step to the next, closed times included."""
    if axis.hours:
        return WEEK / len(axis.hours.times)
    return axis.step * WEEK / axis.anchor.count("1") if axis.kind == "workday" else step_span(axis)


def cycles_seen(axis: Axis, steps: int) -> tuple[str, ...]:
    """The cycles that are longer than a step and that `steps` steps go round more than once."""
    span, whole = step_span(axis), steps * mean_span(axis)
    lengths = {"hour": HOUR, "day": DAY, "week": WEEK, "year": YEAR}
    return tuple(name for name, length in lengths.items() if 0 < 2 * span <= length <= whole / 1.5)


def calendar_features(axis: Axis, units: np.ndarray, cycles: tuple[str, ...], country: str | None) -> np.ndarray:
    """`(len(units), features)`: the `cycle_features`, then any `holiday_features`."""
    parts = [np.zeros((len(units), 0), np.float32)]
    if cycles:
        parts.append(cycle_features(axis.times(units).tz_localize(None).asi8, cycles, axis.kind == "month"))
    return np.hstack([*parts, holiday_features(axis, units, country)] if country else parts)


def cycle_features(clock: Any, cycles: tuple[str, ...], monthly: bool) -> Any:
    """The weekday one-hot, and the other `cycles` as harmonics, on a further axis.

    It takes local microseconds since 1970, and uses plain arithmetic so that an ONNX graph can too.
    """
    clock, columns = clock[..., None], []
    for cycle in cycles:
        if cycle == "week":
            columns.append(((clock // DAY + 3) % 7 == np.arange(7)).astype(np.float32))
            continue
        length = HOUR if cycle == "hour" else DAY
        phase = _year_phase(clock // DAY, monthly) if cycle == "year" else clock % length / length
        angles = (2 * np.pi * phase * np.arange(1, 2 if cycle == "hour" else 4)).astype(np.float32)
        columns += [np.sin(angles), np.cos(angles)]
    return np.concatenate(columns, axis=-1)


def _year_phase(days: Any, monthly: bool) -> Any:
    def new_year(years: Any) -> Any:  # after the year 1
        return 365 * years + years // 4 - years // 100 + years // 400 - _DAYS_BEFORE_1970

    years = (days + _DAYS_BEFORE_1970 + 2) * 400 // 146_097
    years = years - (new_year(years) > days).astype(np.int64)
    day, length = days - new_year(years), new_year(years + 1) - new_year(years)
    if not monthly:
        return day / length
    begun = day >= _MONTH_STARTS + (length - 365) * (np.arange(12) > 1).astype(np.int64)
    return begun.astype(np.float64).sum(axis=-1, keepdims=True) / 12


def holiday_calendar(code: str, axis: Axis, years: Iterable[int] | None = None) -> holidays.HolidayBase:
    """The public holidays of "US" or "AU-VIC", in any letter case."""
    if axis.kind == "integer":
        raise InputError("holidays needs dates, but the times are whole numbers.")
    country, *part = re.split("[-_]", str(code), maxsplit=1)
    try:
        whole = holidays.country_holidays(country.upper(), years=None if part else years)
    except NotImplementedError:
        raise InputError(
            f"No holidays are known for '{code}'. Use a country's ISO code, such as 'US' or 'AU-VIC'."
        ) from None
    if not part:
        return whole
    regions = {name.casefold(): name for name in (*whole.subdivisions_aliases, *whole.subdivisions)}
    try:
        return holidays.country_holidays(country.upper(), regions.get(part[0].casefold(), part[0].upper()), years)
    except NotImplementedError:
        choices = f"Its regions: {listing(whole.subdivisions, 60)}" if whole.subdivisions else "It has no regions"
        raise InputError(f"No holidays are known for '{code}'. Use '{country}' alone. {choices}.") from None


def warn_of_uncovered_years(code: str, axis: Axis, first: int, last: int) -> None:
    """Warn if the calendar does not know the holidays of every year from the unit `first` to the unit `last`."""
    calendar = holiday_calendar(code, axis)
    years = axis.times(np.array([first, last])).year
    if years[0] < calendar.start_year or years[1] > calendar.end_year:
        warnings.warn(
            f"The holidays of '{code}' are known from {calendar.start_year} to {calendar.end_year}, but the times run "
            f"from {years[0]} to {years[1]}. The other years count as having no holidays.",
            DataWarning,
            stacklevel=2,
        )


def holiday_features(axis: Axis, units: np.ndarray, code: str) -> np.ndarray:
    """`(len(units), 3)`: the holidays within each step, on the day before it, and on the day after."""
    first, after = (
        axis.times(u).tz_localize(None).to_numpy().astype("datetime64[D]") for u in (units, units + axis.step)
    )
    after = first + 1 if step_span(axis) <= DAY else after
    years = pd.DatetimeIndex([first.min() - 1, after.max() + 1]).year
    days = np.sort(np.array(list(holiday_calendar(code, axis, range(years[0], years[1] + 1))), "datetime64[D]"))
    spans = (first, after), (first - 1, first), (after, after + 1)
    return np.stack([days.searchsorted(end) - days.searchsorted(start) for start, end in spans], axis=1).astype(
        np.float32
    )


class Calendar:
    """`calendar_features` for runs of steps, out of a few stretches that are worked out once and kept."""

    def __init__(self, axis: Axis, cycles: tuple[str, ...], country: str | None) -> None:
        self.axis, self.cycles, self.country = axis, cycles, country
        self._stretches: dict[int, np.ndarray] = {}

    def from_each(self, firsts: np.ndarray, count: int) -> np.ndarray:
        """`(len(firsts), count, features)`, for the steps from each of these units on."""
        if len(firsts) == 1:
            return self._from(int(firsts[0]), count)[None]
        distinct, which = np.unique(firsts, return_inverse=True)
        return np.stack([self._from(first, count) for first in distinct.tolist()])[which]

    def _from(self, first: int, count: int) -> np.ndarray:
        at = first // self.axis.step % _STRETCH
        start = first - at * self.axis.step
        if at + count > len(self._stretches.get(start, ())):
            units = start + self.axis.step * np.arange(_STRETCH + count)
            self._stretches = self._stretches if len(self._stretches) < 16 else {}
            self._stretches[start] = calendar_features(self.axis, units, self.cycles, self.country)
        return self._stretches[start][at : at + count]
