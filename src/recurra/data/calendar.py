"""What the clock and the calendar say about each time."""

import re
from typing import Any

import holidays
import numpy as np
import pandas as pd

from recurra.data.axis import DAY, HOUR, Axis
from recurra.errors import InputError

YEAR = 365.2425 * DAY


def step_span(axis: Axis) -> float:
    """About how many microseconds a step takes; 0 for whole-number times."""
    return axis.step * {"integer": 0, "span": 1, "day": DAY, "workday": DAY, "month": YEAR / 12}[axis.kind]


def cycles_seen(axis: Axis, steps: int) -> tuple[str, ...]:
    """The cycles that are longer than a step and that `steps` steps go round more than once."""
    span = step_span(axis)
    lengths = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "year": YEAR}
    return tuple(name for name, length in lengths.items() if 0 < 2 * span <= length <= steps * span / 1.5)


def calendar_features(axis: Axis, units: np.ndarray, cycles: tuple[str, ...]) -> np.ndarray:
    """`(len(units), features)`: the weekday one-hot, and the other `cycles` as harmonics of local time."""
    if not cycles:
        return np.zeros((len(units), 0), np.float32)
    local = axis.times(units).tz_localize(None)
    columns = []
    for cycle in cycles:
        if cycle == "week":
            columns.append(local.day_of_week.to_numpy()[:, None] == np.arange(7))
            continue
        if cycle != "year":
            phase = local.asi8 % (length := HOUR if cycle == "hour" else DAY) / length
        elif axis.kind == "month":
            phase = local.month.to_numpy() / 12
        else:
            phase = (local.day_of_year.to_numpy() - 1) / (365 + local.is_leap_year)
        angles = 2 * np.pi * phase[:, None] * np.arange(1, 2 if cycle == "hour" else 4)
        columns += [np.sin(angles), np.cos(angles)]
    return np.concatenate(columns, axis=1, dtype=np.float32)


def holiday_calendar(code: str, axis: Axis, years: Any = None) -> holidays.HolidayBase:
    """The public holidays of "US" or "AU-VIC"."""
    if axis.kind == "integer":
        raise InputError("holidays needs dates, but the times are whole numbers.")
    country, *part = re.split("[-_]", str(code).upper(), maxsplit=1)
    try:
        return holidays.country_holidays(country, subdiv=part[0] if part else None, years=years)
    except NotImplementedError:
        raise InputError(
            f"No holidays are known for '{code}'. Use a country's ISO code, such as 'US' or 'AU-VIC'."
        ) from None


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
