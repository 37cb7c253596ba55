"""Times that are written as a year and a number within it: 2023Q4, 4-2023, FY23 P01, 2023-W52 or 202352."""

import datetime
import re
from typing import NamedTuple

import pandas as pd

from recurra.io.table import Table

YEAR = r"(?:1[5-9]|2[01])\d\d"
# What a period is called, before its number or in the name of its column.
KINDS = {
    "half": r"h|s|hy|half|semest\w*|halbjahr",
    "quarter": r"q|t|k|qtr|quarter|quartal|trim\w*|k[vw]ar?t[ae]+l",
    "month": r"m|mm|mo|mon|mnth|month|monat|mois|m[eê]s|mese|maand|m[åa]n[ae]d|月",
    "period": r"p|per|period[eo]?",
    "week": r"w|ww|wk|week|[kc]w|woche|kalenderwoche|semaine|semana|settimana|vecka|uge|uke|週",
}
_MONTHS_IN = {"half": 6, "quarter": 3, "month": 1, "period": 1}
_MOST = {"half": 2, "quarter": 4, "month": 12, "period": 13, "week": 53}
_MARK, _NUMBER, _GAP = f"(?P<mark>{'|'.join(KINDS.values())})", r"(?P<number>\d\d?)", r"[\s\-/._']"
_YEAR = rf"(?:FY{_GAP}?)?(?P<year>{YEAR}|(?:(?<=FY)|(?<=FY{_GAP}))\d\d)"
_MARKED = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_YEAR}{_GAP}*{_MARK}{_GAP}?{_NUMBER}",
        rf"{_MARK}{_GAP}?{_NUMBER},?{_GAP}+{_YEAR}",
        rf"(?P<mark>Q)(?P<number>[1-4]){_GAP}*(?:FY)?(?P<year>{YEAR}|(?<!\d)\d\d)",
        rf"(?P<number>[1-4])(?:\.|st|nd|rd|th)?{_GAP}?(?P<mark>H|{KINDS['quarter']}){_GAP}*(?:FY)?(?P<year>{YEAR}|\d\d)",
    )
]
_BARE = [re.compile(rf"(?P<year>{YEAR})[\s\-/._]?{_NUMBER}"), re.compile(rf"{_NUMBER}[\s\-/._](?P<year>{YEAR})")]
_FISCAL_YEAR = re.compile(rf"(?i)FY{_GAP}?({YEAR}|\d\d)")
# Whether a period's figure is an actual one, or a forecast, an estimate or a budget.
_STATUS = re.compile(
    r"(?i)(.*\d\d|.*[QP]\d)[ _]?\(?(?:(a|act|actuals?)|[feb]|fc|fcst|forecast|est|estimate|bud|budget|plan)\)?"
)


class Period(NamedTuple):
    """A number within a year. Its kind is one of `KINDS`, or "" if its cell does not say."""

    year: int
    number: int
    kind: str


def kind_named(name: str) -> str:
    """The kind of period that a mark, or any word of a column's name, stands for; "" for none."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?i)^(?:year|iso|fiscal)", "", name))
    return next((kind for kind, form in KINDS.items() for word in words if re.fullmatch(form, word, re.I)), "")


def _full_year(digits: str) -> int:
    return int(digits) if len(digits) > 2 else datetime.datetime.strptime(digits, "%y").year


def marked_period(cell: str) -> Period | None:
    """The period of a cell that says what kind it is."""
    found = next(filter(None, (form.fullmatch(cell) for form in _MARKED)), None)
    if found is None:
        return None
    period = Period(_full_year(found["year"]), int(found["number"]), kind_named(found["mark"]))
    return period if 1 <= period.number <= _MOST[period.kind] else None


def bare_period(cell: str) -> Period | None:
    """The period of a cell that has only a year and a number."""
    found = next(filter(None, (form.fullmatch(cell) for form in _BARE)), None)
    return Period(int(found["year"]), int(found["number"]), "") if found and 1 <= int(found["number"]) <= 53 else None


def fiscal_year(cell: str) -> str:
    """The four digits of a year such as "FY23". Any other cell stays."""
    return str(_full_year(found[1])) if (found := _FISCAL_YEAR.fullmatch(cell)) else cell


def split_status(cell: str) -> tuple[str, bool | None]:
    """A label such as "Jan-23A" without its last mark, and whether that says "actual"; None if it has no such mark."""
    return (found[1], bool(found[2])) if (found := _STATUS.fullmatch(cell)) else (cell, None)


def _bare_kind(name: str, periods: list[Period]) -> str:
    """What the numbers beside the years count: by the column's name, or else by how far they go."""
    numbers, years = {each.number for each in periods}, {each.year for each in periods}
    named = kind_named(name)
    if len(name) > 1 and named not in ("", "period") and max(numbers) <= _MOST[named]:
        return named
    if sum(each.number > 12 for each in periods) > 1:  # a lone one is a mistyped month
        return "period" if max(numbers) == 13 and len(years) > 1 else "week"
    return "quarter" if numbers == {1, 2, 3, 4} and len(years) > 1 else "month"


def read_periods(table: Table, name: str, text: pd.Series, *, compact: bool) -> pd.DatetimeIndex | None:
    """The first day of each cell's period; None if the cells are times of another form.

    Args:
        compact: Whether plain whole numbers, such as 202352, may be periods.
    """
    periods, marked = [], marked_period(text.iloc[0]) is not None
    for row, cell in text.items():
        if (period := marked_period(cell) if marked else bare_period(cell)) is None and marked:
            raise table.error(name, row, f"'{cell}' is not a period like '{text.iloc[0]}'. Correct it.")
        if period is None or (cell.isdigit() and not (compact and (len(cell) == 6 or kind_named(name) == "quarter"))):
            return None
        periods.append(period)
    if not marked:
        if "bare periods" not in table.settled:
            table.settled["bare periods"] = _bare_kind(name, periods)
        if (kind := table.settled["bare periods"]) == "month":
            return None
        table.notes.append(f"Read the times in '{name}' as a year and the number of a {kind}.")
        periods = [period._replace(kind=kind) for period in periods]
    if any(period.kind == "period" for period in periods) or re.search("(?i)FY", text.iloc[0]):
        table.notes.append(f"Dated the periods in '{name}' as if each fiscal year began in January.")
    if any(period.kind == "period" and period.number == 13 for period in periods):
        table.settled.setdefault("year of four-week periods", str(periods[0].year))
    if any(period.kind == "week" and _week(period, 0) is None for period in periods):
        table.settled.setdefault("weeks start", "Sunday")
    days = [_first_day(period, table.settled) for period in periods]
    if None in days:
        at = days.index(None)
        problem = f"{periods[at].year} has no {periods[at].kind} {periods[at].number}. Correct it, or write full dates."
        raise table.error(name, text.index[at], problem)
    return pd.DatetimeIndex(days)


def _first_day(period: Period, settled: dict[str, str]) -> datetime.date | None:
    if period.kind == "week":
        return _week(period, early=int("weeks start" in settled))
    if period.kind == "period" and (first := settled.get("year of four-week periods")):
        periods = 13 * (period.year - int(first)) + period.number - 1
        return datetime.date(int(first), 1, 1) + datetime.timedelta(weeks=4 * periods)
    month = _MONTHS_IN[period.kind] * (period.number - 1) + 1
    return datetime.date(period.year, month, 1) if month <= 12 else None


def _week(period: Period, early: int) -> datetime.date | None:
    """Week 1 is the one with January 4 in it, and weeks start `early` days before Monday."""

    def first_week(year: int) -> datetime.date:
        fourth = datetime.date(year, 1, 4)
        return fourth - datetime.timedelta((fourth.weekday() + early) % 7)

    day = first_week(period.year) + datetime.timedelta(weeks=period.number - 1)
    return day if day < first_week(period.year + 1) else None
