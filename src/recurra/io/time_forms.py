"""Ways to write a time that no `strptime` format describes: ranges, quarters, and plain numbers."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from recurra.errors import counted
from recurra.io.headers import MONTH, is_value
from recurra.io.months import in_english
from recurra.io.periods import YEAR, fiscal_year, split_status
from recurra.io.table import Table, as_text, is_text

_TO = "\\s+(?:[-\u2013\u2014]|to)\\s+"
_DATE = r"[^:]*?(?:\d{4}|\d[./-]\d+[./-]\d)[^:]*?"
_RANGES = (
    rf"^(.*?\d:\d\d.*?){_TO}.*\d:\d\d.*$",
    rf"^({_DATE}){_TO}{_DATE}$",
    r"^(\d{4}-\d\d-\d\d(?:[T ][^/]*)?)(?:/|--)\d{4}-\d\d-\d\d.*$",
    "^(\\d\\d?[./]\\d\\d?[./]\\d{2,4})[-\u2013]\\d\\d?[./]\\d\\d?[./]\\d{2,4}$",
)
_PERIODS = {
    "months": rf"(?i){YEAR}[\s\-/]*(?:M?\d\d|{MONTH})|{MONTH}[\s\-/]*{YEAR}",
    "quarters": rf"(?i){YEAR}[\s\-/]*Q[1-4]|Q[1-4][\s\-/]*{YEAR}",
    "years": YEAR,
}
_WEEKDAY = re.compile(r"^[^\W\d][\w-]+\.?,? (?=\d\d?\.? [^\W\d]{2,}\.? .*\d{4})")  # any word before a full date
_SHORT_YEAR = re.compile(r"^([A-Za-z]{3}) ?'?(\d\d)$")
_ZONES = {"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5, "EST": -5, "EDT": -4, "CET": 1, "CEST": 2}
_ZONE = re.compile(rf" ({'|'.join(_ZONES)})$| ?(?:GMT|UTC)(?=[+-]\d\d:?\d\d$)")
_EAST_ASIAN = re.compile(r"(\d{4})[年년] ?(\d\d?)[月월](?: ?(\d\d?)[日일])?")
STAMP_NAME = re.compile(r"(?i)time|date|unix|epoch|stamp|^[dt]s?$")
_UNIX_UNITS = {9: "s", 10: "s", 12: "ms", 13: "ms", 16: "us", 19: "ns"}  # by digits, for the years 1973 to 2100
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def range_starts(text: pd.Series) -> pd.Series:
    """The start of each range, such as "2019-01-07 - 2019-01-13" or the year "2019/20". Other cells stay."""
    if not len(text) or not text.head(50).str.contains(f"{_TO}|\\d[-/\u2013]\\d").any():
        return text
    if text.head(50).str.fullmatch(span := f"(?:FY ?)?({YEAR})[-/\u2013](?:\\d\\d)?(\\d\\d)").all():
        years = text.str.extract(f"^{span}$").astype(float)
        months = len(text) < 3 and text.str.len().max() == 7 and years[1].max() <= 12
        return text if months or ((years[0] + 1) % 100 != years[1]).any() else text.str.extract(span)[0]
    for form in _RANGES:
        if any(re.match(form, cell) for cell in text.head(5)):
            return text.str.replace(form, r"\1", regex=True).str.replace(r"\s*\([A-Z]+\)$", "", regex=True)
    return text


def clock_starts(text: pd.Series) -> pd.Series:
    """The start of each range of the clock, such as "09:00-09:30". Other cells stay."""
    return text.str.replace(
        "^(\\d\\d?:\\d\\d(?::\\d\\d)?)\\s*(?:[-\u2013]|to)\\s*\\d\\d?:\\d\\d(?::\\d\\d)?$", r"\1", regex=True
    )


def rewritten(text: pd.Series) -> pd.Series:
    """Drop weekdays and marks such as the A of "Jan-23A", and write months and zones as pandas reads them."""
    if not any(re.search(r"[^\W\dTZ_]", cell) for cell in text.head(50)):
        return text
    text = text.str.replace(r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", "", regex=True)
    if _plainly(forms := _forms(text)) == forms:
        return text
    return pd.Series(_plainly(list(text)), text.index, text.dtype)


def _forms(text: pd.Series) -> list[str]:
    """One cell of each form, since a long column has few. Digits do not count."""
    return list(text[~text.str.replace(r"\d", "0", regex=True).duplicated().to_numpy()])


def _plainly(cells: list[str]) -> list[str]:
    cells = in_english([_WEEKDAY.sub("", fiscal_year(split_status(cell)[0])) for cell in cells])
    cells = [_SHORT_YEAR.sub(r"\1 \2", cell) for cell in cells]
    cells = [_ZONE.sub(lambda zone: f" {_ZONES[zone[1]]:+03}00" if zone[1] else " ", cell) for cell in cells]
    return [_EAST_ASIAN.sub(_as_iso, cell) for cell in cells]


def _as_iso(date: re.Match[str]) -> str:
    return f"{date[1]}-{date[2]:0>2}-{date[3] or '1':0>2}"


def from_integers(numbers: pd.Series, *, hours: bool) -> pd.Index:
    """Whole numbers are steps, unless all are like 201901, 20190131 or, if `hours` are allowed, 2019013123."""
    digits = len(str(numbers.max()))
    centuries = numbers // 10 ** max(0, digits - 2)
    if digits in _COMPACT and (hours or digits <= 8) and centuries.between(18, 21).all():
        stamps = pd.DatetimeIndex(pd.to_datetime(numbers.astype(str), format=_COMPACT[digits], errors="coerce"))
        if not stamps.hasnans:
            return stamps
    return pd.Index(numbers.to_numpy())


def is_unix(name: str, text: pd.Series) -> bool:
    """Whether these cells count the seconds since 1970, or their thousandths, millionths or billionths."""
    if re.fullmatch(r"(?i)step|cycle|index|.*id", name) or not text.str.fullmatch(r"[1-9]\d{8,18}(?:\.\d*)?").all():
        return False
    whole = text.str.replace(r"\..*", "", regex=True)
    latest = max(whole.unique(), key=lambda cell: (len(cell), cell), default="")
    if len(latest) not in _UNIX_UNITS or (len(latest) % 3 and latest >= "41"):
        return False
    named = STAMP_NAME.search(name) or len(latest) % 3
    return bool(named) and not isinstance(from_integers(whole.astype("int64"), hours=True), pd.DatetimeIndex)


def from_unix(table: Table, name: str, text: pd.Series) -> pd.DatetimeIndex:
    """The times of cells that `is_unix` accepts. They are in UTC, unless all are plain dates."""
    whole = text.str.replace(r"\..*", "", regex=True).astype("int64")
    unit = _UNIX_UNITS[len(str(whole.max()))]
    fractions = pd.to_timedelta(text.str.replace(r"^\d+", "0", regex=True).astype(float), unit)
    stamps = pd.DatetimeIndex(pd.to_datetime(whole, unit=unit, utc=True) + fractions).round("us")
    words = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}[unit]
    table.notes.append(f"Read the numbers in '{name}' as Unix time, which counts {words} from 1970 in UTC.")
    dates = (stamps == stamps.normalize()).all() and not table.reading.timezone
    return stamps.tz_localize(None) if dates and table.settled.get("offsets") != "zone" else stamps


def not_actual(labels: Iterable[str]) -> list[str]:
    """The periods that are marked as forecasts or budgets, such as "Jan-24F", unless all are."""
    actual = {label: split_status(label)[1] for label in labels if is_value(label)}
    planned = [label for label, found in actual.items() if found is False]
    return planned if len(planned) < len(actual) else []


def keep_actuals(table: Table, name: str) -> None:
    """Drop the rows of periods that are `not_actual`. They are no history."""
    if not is_text(column := table.cells[name]):
        return
    text = as_text(column)
    worded = text[text.str.contains(r"[A-Ya-y)]$").to_numpy(bool)]
    if any(split_status(cell)[1] is False for cell in _forms(worded)) and (planned := not_actual(text.unique())):
        table.cells = table.cells[~text.isin(planned).to_numpy(bool)]
        table.notes.append(
            f"Left out {counted(len(planned), 'period')} of forecasts or budgets, such as '{planned[0]}'."
        )


def keep_one_frequency(table: Table, name: str, freq: str | None) -> None:
    """If a column mixes years, quarters and months, keep the rows that `freq` names, or else the shortest periods."""
    if not is_text(column := table.cells[name]) or len(column) < 4 or len(str(column.iloc[0])) > 14:
        return
    codes, distinct = pd.factorize(as_text(column))
    kinds = {kind: np.asarray(distinct.str.fullmatch(form), bool) for kind, form in _PERIODS.items()}
    kinds = {kind: found for kind, found in kinds.items() if found.sum() > 1}  # a lone one may be mistyped
    # A long count of steps passes through numbers that look like years and like months, but most do not.
    if len(kinds) < 2 or np.any(list(kinds.values()), axis=0).mean() < 0.9:
        return
    wanted = {"Q": "quarters", "Y": "years", "A": "years"}.get((freq or "M")[0].upper(), "months")
    wanted = wanted if wanted in kinds else next(iter(kinds))
    others = np.any([found for kind, found in kinds.items() if kind != wanted], axis=0)
    table.cells = table.cells[~others[codes]]
    if wanted == "years":
        table.cells = table.cells.assign(**{name: as_text(table.cells[name]) + "-01-01"})
    table.notes.append(
        f"Column '{name}' mixes {', '.join(list(kinds)[:-1])} and {list(kinds)[-1]}, so only the {wanted} were kept. "
        "Choose others with freq= (--freq), such as QS or YS."
    )
