"""Reads a column as times: whole numbers, or stamps with or without a zone."""

import re
import warnings
import zoneinfo
from datetime import timedelta, timezone, tzinfo

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from recurra.errors import InputError
from recurra.io.headers import is_value
from recurra.io.periods import YEAR, bare_period, marked_period, read_periods
from recurra.io.table import Table, as_text, is_text, without_categories
from recurra.io.time_forms import clock_starts, from_integers, from_unix, is_unix, range_starts, rewritten

_OFFSET = r"(\d:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?)\s*(?:Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)$"
_CLOCK = r"\d{1,2}[:.]\d\d(?:[:.]\d\d(?:\.\d+)?)?(?:\s*[AaPp][Mm])?"
_SHORT_DATES = (
    "%m{0}%d{0}%y",
    "%d{0}%m{0}%y",
    "%y{0}%m{0}%d",
    "%d{0}%b{0}%y",
    "%b{0}%y",
    "%b{0}%Y",
    "%B{0}%Y",
    "%m{0}%Y",
    "%Y{0}%m",
    "%Y{0}%b",
    "%Y{0}%B",
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", " %H.%M.%S")
_FIX = "Correct it, or give the format with date_format= (--date-format), such as '%d/%m/%Y'."


def _sample(column: pd.Series) -> pd.Series:
    text = as_text(column.iloc[:: max(1, len(column) // 20)])
    return text[text != ""]


def _holds_text(column: pd.Series) -> bool:
    return is_text(without_categories(column.head(50)))


def looks_like_clock(column: pd.Series) -> bool:
    """Whether a column holds times of day without dates, or is one of whole hours."""
    if re.fullmatch(r"(?i)hour|hr", str(column.name)):
        return bool(clock_starts(_sample(column)).str.fullmatch(rf"[01]?\d|2[0-3]|{_CLOCK}").all())
    text = clock_starts(_sample(column)) if _holds_text(column) else pd.Series()
    return bool(len(text)) and text.str.fullmatch(_CLOCK).mean() > 0.7 and text.str.count("[:]|[.].*[.]").mean() > 0.7


def is_date(cell: str) -> bool:
    """Whether a cell is a date in a form that `rewritten` gives."""
    if marked_period(cell) or (bare_period(cell) and re.search("[-/]", cell)):
        return True
    return is_value(cell) and not re.fullmatch(rf"[-+]?[\d ]*[.,]?\d*|{_CLOCK}", cell) and bool(_formats(cell))


def looks_like_dates(column: pd.Series) -> bool:
    """Whether most of a column is dates, in any form."""
    if not _holds_text(column):
        head = without_categories(column.head(50))
        return pd.api.types.is_datetime64_any_dtype(head) or isinstance(head.dtype, pd.PeriodDtype)
    text = _sample(column)
    starts = rewritten(range_starts(text))
    dates, years = sum(map(is_date, starts)), starts.str.fullmatch(YEAR)
    # A year counts if it starts a range such as 2019/20, or stands among quarters or months.
    return bool(dates + (years & ((starts != text) | (dates > 1))).sum() > 0.6 * len(text))


def _formats(cell: str) -> list[str]:
    """Every format that could have written this cell."""
    if re.match(r"\d{4}-\d\d-\d\d(?:$|[ T]\d\d(?::\d\d){0,2}(?:\.\d+)?(?:Z|[+-][\d:]+)?$)", cell):
        return ["ISO8601"]
    if zoned := re.fullmatch(r"(.*:\d\d ?[AP]M) [+-]\d\d:?\d\d", cell):  # which pandas cannot guess
        return [f"{form} %z" for form in _formats(zoned[1])]
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(cell, dayfirst=first) for first in (False, True)]
    found = [guess for guess in guesses if guess and "%Y" in guess and not re.match("%Y.?%d", guess)]
    if not found:
        mark = re.search(r"[-/. ]|$", cell)[0]  # type: ignore[index]
        dates = [
            *(date.format(mark) for date in _SHORT_DATES),
            f"%m{mark}%d{mark}%Y",
            f"%d{mark}%m{mark}%Y",
            "%G-W%V-%u",
        ]
        clocks = _CLOCKS if re.search(r"\s\d+[:.]\d", cell) else _CLOCKS[:1]
        found = [date + clock for date in dates for clock in clocks]
        found = [form for form in found if pd.notna(pd.to_datetime(cell, format=form, errors="coerce"))]
    return list(dict.fromkeys(found))


def read_times(table: Table, name: str, series: np.ndarray, spare: np.ndarray | bool = False) -> pd.Index:
    """A column as an int64 `Index` or a `DatetimeIndex`.

    Args:
        series: The number of each row's series.
        spare: The rows without values. Such a row gets NaT if daylight saving skipped its time.
    """
    column = without_categories(table.cells[name])
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if (empty := (as_text(column) == "") if is_text(column) else column.isna()).any():
        raise table.error(name, empty.idxmax(), "the time is empty. Fill it in, or remove the row.")
    if pd.api.types.is_datetime64_any_dtype(column):
        stamps = pd.DatetimeIndex(column)
    elif pd.api.types.is_signed_integer_dtype(column) and not table.reading.date_format and column.max() < 19_000:
        return pd.Index(column.to_numpy(np.int64))  # too small for any way of writing a date as a number
    else:
        codes, distinct = pd.factorize(as_text(column))
        parsed = _parse(table, name, pd.Series(distinct, column.index[np.unique(codes, return_index=True)[1]]))
        if not isinstance(parsed, pd.DatetimeIndex):
            return parsed[codes]
        stamps = parsed[codes]
    return _in_zone(table, name, stamps.as_unit("us"), series, spare)


def _parse(table: Table, name: str, text: pd.Series) -> pd.Index:
    """Parse distinct cells, indexed by the row where each first stands."""
    dated = re.search(r"(?i)date|datum|fecha", name) and not table.reading.date_format
    if dated and text.str.fullmatch(r"[2-6]\d{4}(?:\.\d+)?").all():
        table.notes.append(f"Read the numbers in '{name}' as a spreadsheet's dates, which count days from 1899-12-30.")
        return pd.DatetimeIndex(pd.to_datetime(text.astype(float), unit="D", origin="1899-12-30")).round("s")
    # Only a panel reads large numbers as times, and not if it knows them to be steps.
    stamped = table.settled.get("unix") == "yes" and not table.reading.date_format
    if stamped and is_unix(name, text):
        return from_unix(table, name, text)
    text = text if table.reading.date_format else rewritten(range_starts(text))
    if (midnight := text.str.contains(r"[ T]24:00(?::00)?$").to_numpy(bool)).any():  # the end of a day
        text = text.mask(midnight, text.str.replace("24:00", "00:00"))
        return _parse(table, name, text) + pd.to_timedelta(midnight.astype(int), "D")
    if table.reading.date_format:
        formats = [table.reading.date_format]
    elif (periods := read_periods(table, name, text, compact=stamped)) is not None:
        return periods
    elif (whole := text.str.fullmatch(r"[-+]?\d{1,18}(?:\.0*)?").astype(bool)).mean() > 0.5:
        if not whole.all():
            raise table.error(
                name, whole.idxmin(), f"'{text[~whole].iloc[0]}' is not a whole number, as the other times are."
            )
        return from_integers(text.str.replace(r"\.0*$", "", regex=True).astype("int64"), hours=stamped)
    else:
        formats = list(dict.fromkeys(form for cell in _sample(text)[::3] for form in _formats(cell)))
    zoned = text.str.contains(_OFFSET.replace("(", "(?:", 1)).astype(bool)
    if zoned.any() and not zoned.all():
        row = (zoned != zoned.iloc[0]).idxmax()
        raise table.error(
            name, row, f"'{text.loc[[row]].iloc[0]}' mixes times with and without a UTC offset. Write all alike."
        )

    readings = {form: _apply(text, form, zoned.any()) for form in formats}
    whole_readings = {form: stamps for form, stamps in readings.items() if not stamps.hasnans}
    if not whole_readings:
        unread = min((stamps.isna() for stamps in readings.values()), key=np.sum, default=np.ones(len(text), bool))
        raise table.error(
            name,
            text.index[unread.argmax()],
            f"'{text.iloc[unread.argmax()]}' is not a date or time with a year. {_FIX}",
        )
    stamps = _most_regular(table, name, text, whole_readings)
    if not table.reading.date_format and any("%y" in form for form in whole_readings):
        stamps = _settle_century(table, name, text, stamps)
    return _with_offsets(table, text, stamps, next(iter(whole_readings))) if zoned.any() else stamps


def _apply(text: pd.Series, form: str, zoned: bool) -> pd.DatetimeIndex:
    try:
        stamps = pd.to_datetime(text, format=form, errors="coerce", utc=zoned)
    except (ValueError, re.error) as error:
        raise InputError(f"'{form}' is not a date format: {error}") from None
    if stamps.hasnans and not zoned:  # spreadsheets leave out the time at midnight, or the seconds
        for shorter in {re.sub(r"[ T]%[HI].*", "", form), form.replace(":%S", "")} - {form}:
            stamps = stamps.fillna(pd.to_datetime(text, format=shorter, errors="coerce"))
    return pd.DatetimeIndex(stamps)


def _regularity(stamps: pd.DatetimeIndex) -> float:
    """The share of the span that the stamps would fill at their usual step."""
    gaps = np.diff(np.unique(stamps.as_unit("us").asi8))
    return min(1.0, float(np.median(gaps) * len(gaps) / gaps.sum())) if len(gaps) else 1.0


def _most_regular(table: Table, name: str, text: pd.Series, readings: dict[str, pd.DatetimeIndex]) -> pd.DatetimeIndex:
    if (earlier := table.settled.get("date_format")) in readings:
        return readings[earlier]
    (form, best), *others = sorted(readings.items(), key=lambda item: -_regularity(item[1]))
    for other_form, other in others:
        if not other.equals(best) and _regularity(other) > 0.6 * _regularity(best):
            at = (other != best).argmax()
            raise table.error(
                name,
                text.index[at],
                f"'{text.iloc[at]}' could be {best[at]:%d %B %Y} or {other[at]:%d %B %Y}, and the column does "
                "not settle it. "
                f"Give the format with date_format= (--date-format): '{form}' or '{other_form}'.",
            )
    table.settled["date_format"] = form
    if "%d" in form and "%m" in form and not form.startswith("%Y"):
        table.notes.append(
            f"Read the dates in '{name}' as {'day' if form.index('%d') < form.index('%m') else 'month'} first."
        )
    return best


def _settle_century(table: Table, name: str, text: pd.Series, stamps: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Two-digit years turn from 2068 to 1969, so a series that crosses that line is from the 1900s."""
    late = stamps.year > 2050
    if late.any() and (stamps.year == 1969).any():
        return stamps.where(stamps.year < 2000 + 45, stamps - pd.DateOffset(years=100))
    if late.any():
        raise table.error(
            name, text.index[late.argmax()], f"'{text[late].iloc[0]}' has no plausible year. Write all four digits."
        )
    return stamps


def _with_offsets(table: Table, text: pd.Series, utc: pd.DatetimeIndex, form: str) -> pd.DatetimeIndex:
    """Keep one offset as the zone. If it changes, days and opening hours go by the clock, and the rest by UTC.

    Events that are combined by the clock always go by their own, and later ones get the zone of the first, if any.
    """
    clock = _apply(text.str.replace(_OFFSET, r"\1", regex=True), re.sub(r"\s*%[zZ]", "", form), False)
    offsets, earlier = (clock - utc.tz_localize(None)).unique(), table.settled.get("offsets")
    if clock.hasnans:
        return utc
    if earlier == "clock":
        return clock
    if table.settled.get("combined") == "by the clock" and earlier != "zone":
        table.settled.setdefault("first offset", str(offsets[0].total_seconds()) if len(offsets) == 1 else "")
    if (seconds := table.settled.get("first offset")) is not None:
        return clock.tz_localize(timezone(timedelta(seconds=float(seconds)))) if seconds else clock
    if len(offsets) == 1:
        return utc.tz_convert(timezone(offsets[0]))
    by_clock, by_utc = ((each - each.normalize()).nunique() for each in (clock, utc))
    local = by_clock == 1 or (by_clock < by_utc and by_clock <= len(clock) / 3 and clock.is_unique)
    if not local or earlier == "zone" or table.reading.timezone:
        return utc
    table.settled["offsets"] = "clock"
    return clock


def _in_zone(
    table: Table, name: str, stamps: pd.DatetimeIndex, series: np.ndarray, spare: np.ndarray | bool
) -> pd.DatetimeIndex:
    if table.reading.timezone is None:
        return stamps
    try:
        zone = zoneinfo.ZoneInfo(table.reading.timezone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"There is no time zone '{table.reading.timezone}'. Use a name such as 'Europe/Berlin'."
        ) from None
    if stamps.tz is not None:
        return stamps.tz_convert(zone)
    return localized(table, name, stamps, series, zone, table.cells.index.to_numpy(), spare)


def localized(
    table: Table,
    name: str,
    stamps: pd.DatetimeIndex,
    series: np.ndarray,
    zone: tzinfo,
    rows: np.ndarray,
    spare: np.ndarray | bool = False,
) -> pd.DatetimeIndex:
    """Clock times as times of this zone. `rows` are their row numbers, for a message."""
    # When clocks go back an hour comes twice, summer time's first in the order of time.
    summer = ~pd.MultiIndex.from_arrays([series, stamps]).duplicated("first" if stamps[0] <= stamps[-1] else "last")
    daily = (stamps == stamps.normalize()).all()
    local = stamps.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward" if daily else "NaT")
    if (skipped := local.isna() & np.logical_not(spare)).any():
        at = skipped.argmax()
        raise table.error(name, rows[at], f"clocks in {zone} skipped {stamps[at]}. Is that the right zone?")
    return local
