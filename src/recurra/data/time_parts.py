"""A time that is spread over several columns: a year, a month and so on, or a date and a time of day."""

import re
from collections.abc import Sequence
from itertools import takewhile

import pandas as pd

from recurra.errors import InputError, listing
from recurra.io.layout import TOTAL
from recurra.io.months import month_numbers
from recurra.io.periods import KINDS, YEAR, fiscal_year, marked_period
from recurra.io.table import Table, as_text
from recurra.io.time_forms import clock_starts
from recurra.io.times import looks_like_clock, looks_like_dates

_PARTS = ("year", "month", "day", "hour", "minute")
_NAMES = KINDS | {
    "year": r"year|yr|yyyy|fy|jahr|ann[ée]e|a[ñn]o|anno|jaar|år|年",
    "day": r"day|dy|dd|tag|jour|d[ií]a|giorno|dag|日",
    "hour": r"hour|hr|hh|stunde|heure|hora",
    "minute": r"minute",
}
_ROWS_SEEN = 100_000
_UNNAMED = re.compile(r"column\d+|Unnamed: \d+")


def part_of(table: Table, name: str) -> str:
    """The part of a time that a column holds, by its name or its cells; "" for none.

    A column of cells such as "Q1" or "P01", which say what they count, is "marked".
    """
    word = re.sub(r"^(?:iso|fiscal)[ _]?|[ _](?:no|num|number)$", "", name.casefold())
    named = [part for part, form in _NAMES.items() if re.fullmatch(form, word)]
    named = [] if re.fullmatch("[a-z]", word) else named  # one letter, such as t, is too little to go by
    cells = list(filter(None, as_text(table.cells[name].head(_ROWS_SEEN).drop_duplicates().head(40)))) or [""]
    # Under another name, S1 and P1 are more likely a store and a product.
    if all(marked_period(f"2000 {cell}") and (named or cell.startswith(("Q", "q"))) for cell in cells):
        return "marked"
    if named:
        return named[0]
    if _UNNAMED.fullmatch(name) and all(re.fullmatch(rf"{YEAR}(?:\.0)?", cell) for cell in cells):
        return "year"
    return "month" if month_numbers(cells, fewest=max(3, len(cells) // 2)) else ""


def date_parts(table: Table, columns: Sequence[str]) -> list[str]:
    """The columns of the year, the month and so on, if the time is written so and in no other way."""
    if table.has("ds"):
        return []
    names = {part_of(table, name): name for name in reversed(columns)}
    if "year" not in names:
        return []
    if any(looks_like_dates(table.cells[name]) for name in columns if name != names["year"]):
        return []
    if _UNNAMED.fullmatch(names["year"]) and (parts := _unnamed(table, columns[columns.index(names["year"]) :])):
        return parts
    if "week" in names and "day" not in names and _counts_weeks_of_years(table.cells[names["week"]]):
        return [names["year"], names["week"]]
    if "month" in names:
        return [names[part] for part in takewhile(names.__contains__, _PARTS)]
    periods = [names[part] for part in ("quarter", "half", "marked") if part in names]
    return [names["year"], periods[0]] if periods else []


def _counts_weeks_of_years(column: pd.Series) -> bool:
    """Whether it goes further than the weeks of a month do, and yet starts again."""
    return bool(6 < pd.to_numeric(column.astype(object), errors="coerce").max() <= 53)


def _unnamed(table: Table, columns: Sequence[str]) -> list[str]:
    """A year, and as many of the next columns as fit a month, a day and so on, until each time comes once."""
    parts, highest = [columns[0]], 0
    for name, most in zip(columns[1:], (12, 31, 23, 59), strict=False):
        numbers = pd.to_numeric(_with_month_numbers(as_text(table.cells[name])).astype(object), errors="coerce")
        if not table.cells.duplicated(parts).any() or not (numbers.between(0, most) & (numbers % 1 == 0)).all():
            break
        parts.append(name)
        highest = numbers.max()
    quarters = len(parts) == 2 and highest <= 4
    return parts if len(parts) > 1 and not quarters else []


def _with_month_numbers(text: pd.Series) -> pd.Series:
    numbers = month_numbers(text.unique())
    return text.replace({name: str(number) for name, number in numbers.items()}) if numbers else text


def fill_years(table: Table, times: list[str]) -> None:
    """A report writes each year only beside its first period. Give it to the others."""
    times = times if len(times) > 1 else list(map(table.find, table.settled["parts"].split(",")))
    years, periods = (as_text(table.cells[name]) for name in times[:2])
    blank = (years == "") & (periods != "") & ~periods.str.fullmatch(TOTAL.pattern)
    if blank.any() and part_of(table, times[0]) == "year":
        table.cells = table.cells.assign(**{times[0]: years.mask(blank).ffill()})


def join_parts(table: Table, times: list[str]) -> str:
    """Make a year and a period within it, or a year, a month and any day, hour and minute, into one column."""
    times = times if len(times) > 1 else list(map(table.find, table.settled["parts"].split(",")))
    unnamed = _UNNAMED.fullmatch(times[0])
    parts = tuple(part_of(table, name) or part * bool(unnamed) for name, part in zip(times, _PARTS, strict=False))
    if table.settled.get("parts") == ",".join(times) and "" in parts:  # too few rows to show names of months
        parts = tuple(part or "month" for part in parts)
    table.settled["parts"] = ",".join(times)
    year, *cells = (as_text(table.cells[name]).str.removesuffix(".0") for name in times)
    joined = year.replace({cell: fiscal_year(cell) for cell in year.unique() if not cell.isdigit()})
    if parts == _PARTS[: len(times)]:
        for mark, part in zip("-- :", [_with_month_numbers(cells[0]), *cells[1:]], strict=False):
            joined += mark + part.str.zfill(2)
        joined += ":00" * (len(times) == 4)
    elif len(times) == 2 and parts[1] in (*KINDS, "marked"):
        joined += " " + parts[1] * (parts[1] != "marked") + cells[0]
    else:
        raise InputError(
            f"A time in parts needs columns named {listing(_PARTS)} or the first of them, or a year and a quarter "
            f"or a week, not {listing(times)}."
        )
    table.cells = table.cells.assign(**{times[0]: joined})
    table.notes.append(f"Made the time from {listing(times)}.")
    return times[0]


def join_clock(table: Table, times: list[str], columns: list[str], ids: list[str]) -> str:
    """Make a date and a time of day in two columns into one column."""
    if len(times) > 2:
        raise InputError(f"time takes one column, or a date and a time of day, not {listing(times)}.")
    if len(times) == 1 and "clock" in table.settled:
        times.append(table.find(table.settled["clock"]))
    if len(times) == 1:
        clocks = [name for name in columns if looks_like_clock(table.cells[name])]
        timed = len(clocks) != 1 or as_text(table.cells[times[0]]).str.contains(r"[1-9]\d?:|:\d?[1-9]").any()
        if timed or not table.cells.drop_duplicates().duplicated([times[0], *ids]).any():
            return times[0]
        times.append(clocks[0])
        table.notes.append(f"Took the time of day from '{clocks[0]}'.")
    table.settled["clock"] = times[1]
    date, clock = (as_text(table.cells[name]) for name in times)
    clock = clock_starts(clock).str.replace(r"^(\d\d?)$", r"\1:00", regex=True)
    joined = date.str.removesuffix(" 00:00:00") + " " + clock.str.replace(r"^(\d\d?)\.(\d\d)\.", r"\1:\2:", regex=True)
    table.cells = table.cells.assign(**{times[0]: joined.str.replace(r" (\d:)", r" 0\1", regex=True)})
    return times[0]
