"""What the clock and the calendar say about each time."""

import re
import warnings
from collections.abc import Iterable

import holidays
import numpy as np
import pandas as pd

from recurra.data.axis import Axis
from recurra.data.clock import DAY, HOUR, WEEK, local_clock
from recurra.errors import DataWarning, InputError, listing

YEAR = 365.2425 * DAY


def step_span(axis: Axis) -> float:
    """About how many microseconds one step covers; 0 for whole-number times."""
    if axis.hours:
        return axis.hours.interval
    return axis.step * {"integer": 0, "span": 1, "day": DAY, "workday": DAY}.get(axis.kind, YEAR / 12 / axis.per_month)


def mean_span(axis: Axis) -> float:
    """The mean number of microseconds from one step to the next, closed times included."""
    if axis.hours:
        return WEEK / len(axis.hours.times)
    return axis.step * WEEK / axis.anchor.count("1") if axis.kind == "workday" else step_span(axis)


def local_tick(axis: Axis, season: int) -> int:
    """The microseconds in a step, if daylight saving can put a season of so many steps out of phase, or else 0."""
    if axis.kind != "span" or axis.zone is None or HOUR % axis.step or season * axis.step % DAY:
        return 0
    months = 30 * DAY * np.arange(12 * 60)  # from 1970 on
    return axis.step * bool(np.ptp(local_clock(axis.times(months)) - months))


def cycles_seen(axis: Axis, steps: int) -> tuple[str, ...]:
    """The cycles that are longer than a step and that `steps` steps go round more than once."""
    span, whole = step_span(axis), steps * mean_span(axis)
    lengths = {"hour": HOUR, "day": DAY, "week": WEEK, "year": YEAR}
    return tuple(name for name, length in lengths.items() if 0 < 2 * span <= length <= whole / 1.5)


def meant_calendar(code: str) -> str:
    """The code that a user's stands for. "GB" alone holds only the holidays that England shares with Scotland."""
    return re.sub(r"(?i)^(GB|UK|GBR)(?=$|\+)", "GB-ENG", code)


def holiday_calendar(code: str, axis: Axis, years: Iterable[int] | None = None) -> holidays.HolidayBase:
    """The public holidays of "US" or "AU-VIC", in any letter case, and further categories as in "JP+bank".

    Their names are in English where the package has it, and never in the language of the user's locale.
    """
    if axis.kind == "integer":
        raise InputError("holidays needs dates, but the times are whole numbers.")
    place, *categories = str(code).split("+")
    country, *part = re.split("[-_]", place, maxsplit=1)
    try:
        whole = holidays.country_holidays(country.upper())
    except NotImplementedError:
        raise InputError(
            f"No holidays are known for '{code}'. Use a country's ISO code, such as 'US' or 'AU-VIC'."
        ) from None
    regions = {name.casefold(): name for name in (*whole.subdivisions_aliases, *whole.subdivisions)}
    if part and part[0].casefold() not in regions:
        choices = f"Its regions: {listing(whole.subdivisions, 60)}" if whole.subdivisions else "It has no regions"
        raise InputError(f"No holidays are known for '{code}'. Use '{country}' alone. {choices}.")
    categories = [category.lower() for category in categories]
    if not set(categories) <= set(whole.supported_categories):
        raise InputError(f"No holidays are known for '{code}'. Its categories: {listing(whole.supported_categories)}.")
    return holidays.country_holidays(
        country.upper(),
        regions[part[0].casefold()] if part else None,
        years,
        language="en_US" if "en_US" in whole.supported_languages else whole.default_language,
        categories=(whole.default_category, *categories),
    )


def warn_of_uncovered_years(codes: str, axis: Axis, first: int, last: int) -> None:
    """Warn of those of the calendars, as in "US,CA", that lack a year from the unit `first` to the unit `last`."""
    for code in codes.split(","):
        calendar = holiday_calendar(code, axis)
        years = axis.times(np.array([first, last])).year
        if years[0] < calendar.start_year or years[1] > calendar.end_year:
            warnings.warn(
                f"The holidays of '{code}' are known from {calendar.start_year} to {calendar.end_year}, but the times "
                f"run from {years[0]} to {years[1]}. The other years count as having no holidays.",
                DataWarning,
                stacklevel=2,
            )


def holiday_features(axis: Axis, units: np.ndarray, codes: str) -> np.ndarray:
    """`(len(units), 3)`: the holidays within each step, on the day before it, and on the day after.

    They are those of any of the calendars in `codes`, as in "US,CA".
    """
    first, after = (
        axis.times(u).tz_localize(None).to_numpy().astype("datetime64[D]") for u in (units, units + axis.step)
    )
    day = np.timedelta64(1, "D")
    after = first + day if step_span(axis) <= DAY else after
    years = pd.DatetimeIndex([first.min() - day, after.max() + day]).year
    calendars = (holiday_calendar(code, axis, range(years[0], years[1] + 1)) for code in codes.split(","))
    days = np.unique(np.array([date for calendar in calendars for date in calendar], "datetime64[D]"))
    spans = (first, after), (first - day, first), (after, after + day)
    return np.stack([days.searchsorted(end) - days.searchsorted(start) for start, end in spans], axis=1).astype(
        np.float32
    )
