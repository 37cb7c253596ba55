"""Tables whose time runs across the columns, turned into long ones with a row for each time.

Each layout is a function that returns an `Across` if the table has it.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.data.ids import find_ids
from recurra.errors import CellError, InputError, listing
from recurra.io.headers import is_value
from recurra.io.layout import FOOT_ROWS, TOTAL, drop_notes
from recurra.io.months import month_numbers
from recurra.io.numbers import read_numbers
from recurra.io.periods import YEAR, fiscal_year, split_status
from recurra.io.table import MISSING_MARKS, Reading, Table, as_text, is_text, unused_name
from recurra.io.time_forms import clock_starts, keep_one_frequency, not_actual, range_starts, rewritten
from recurra.io.times import is_date, looks_like_clock, looks_like_dates, read_times

_FEWEST = 3  # columns of times; two may be names that happen to look like them
_YEAR = re.compile(rf"(?i)(?:[xyf]|fy|yr|year)?[ _]?({YEAR})(?:\.0)?(?: \[YR\d+\]| ?\*+| ?[\[(]?[pre][\])]?)?")
_STEP = re.compile(r"(?i)(?:d|day|wk|week|month|period|step)[ _-]?(\d+)")
_CLOCK = re.compile(r"(?i)(?:[a-z]+[ _])?(\d\d?):(\d\d)(?::00)? ?([ap]m)?")
_COUNTED = re.compile(r"(?i)(?:h[hre]?|hour|period|interval)?[ _]?(\d\d?)")


class Across(NamedTuple):
    """The `columns` that stand for times, the time of each of their cells, row by row, and the layout in words.

    Attributes:
        key: The column that gives the rest of each time, if any, such as the year.
    """

    columns: list[str]
    times: pd.Index
    key: str | None
    layout: str


def _months_named(labels: Iterable[str]) -> dict[str, int]:
    """For the labels that name a month or a quarter, the number from 0 of that month or of the quarter's first."""
    labels = list(dict.fromkeys(labels))
    found = {label: number - 1 for label, number in month_numbers(labels, fewest=_FEWEST).items()}
    for label in labels:
        if quarter := re.fullmatch(r"(?i)(?:q|qtr|quarter) ?([1-4])\.?", label):
            found[label] = 3 * int(quarter[1]) - 3
    return {label: found[label] for label in labels if label in found}


def _clock(label: str) -> int | None:
    """The minutes after midnight that a label names."""
    if not (found := _CLOCK.fullmatch(label)) or int(found[1]) > 24:
        return None
    hour = int(found[1]) % 12 + 12 * (found[3].lower() == "pm") if found[3] else int(found[1])
    return 60 * hour + int(found[2])


def _numbered(table: Table, form: re.Pattern[str]) -> dict[str, int]:
    """The columns with a number in this form, if they count up from 0 or 1."""
    found = {name: int(match[1]) for name in table.cells if (match := form.fullmatch(name))}
    first = min(found.values(), default=1)
    return found if first <= 1 and list(found.values()) == list(range(first, first + len(found))) else {}


def _months(years: np.ndarray, months: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex((12 * (years - 1970) + months).ravel().astype("datetime64[M]").astype("datetime64[us]"))


def _times(table: Table, name: str, cells: pd.Series) -> pd.Index:
    """Cells as times, without the table's zone: that is given to the whole times later."""
    part = Table(
        cells.to_frame(name), table.source, Reading(table.reading.date_format), notes=table.notes, settled=table.settled
    )
    return read_times(part, name, np.zeros(len(cells), int))


def _months_of_years(table: Table, freq: str | None) -> Across | None:
    """A row for each year, and a column for each month or quarter."""
    months = _months_named(table.cells)
    if len(months) > 4 and not (freq or "").upper().startswith("Q"):  # the quarters are sums of the months
        months = {name: month for name, month in months.items() if not name.lower().startswith("q")}
    elif len(months) > 4:
        months = {name: month for name, month in months.items() if name.lower().startswith("q")} or months
    if not months and len(numbered := _numbered(table, re.compile(r"(?i)(?:m|month)?[ _]?(\d\d?)"))) == 12:
        months = {name: i for i, name in enumerate(numbered)}
    if len(months) < _FEWEST:
        return None
    others = [name for name in table.cells if name not in months]
    years = (
        name
        for name in others
        if range_starts(as_text(table.cells[name].head(20))).str.match(rf"{YEAR}(?:\.0)?$").mean() > 0.5
    )
    if (key := min(years, key=lambda name: not re.search("(?i)year|yr", name), default=None)) is None:
        return None
    drop_notes(table, key)
    written, offsets = as_text(table.cells[key]), np.array(list(months.values()))
    wraps = np.r_[0, np.cumsum(np.diff(offsets) < 0)] * ((np.diff(offsets) < 0).sum() == 1)
    if wraps.any() and range_starts(written).equals(written):
        raise InputError(
            f"In {table.source}, a row's months run from {next(iter(months))} into the next year, so '{key}' could "
            "be either year. Write it as a range, such as 2019/20."
        )
    numbers = _times(table, key, written).to_numpy()
    return Across(list(months), _months(numbers[:, None], offsets + 12 * wraps), key, "a row for each year")


def _clock_of_days(table: Table, freq: str | None) -> Across | None:
    """A row for each day, and a column for each time of day. Numbered columns divide the day, from midnight on."""
    labels = clock_starts(pd.Series(table.cells.columns, dtype="string[pyarrow]"))
    found = zip(table.cells, map(_clock, labels), strict=True)
    minutes = {name: minute for name, minute in found if minute is not None}
    if not minutes and len(numbered := _numbered(table, _COUNTED)) in (24, 48, 96):
        minutes = {name: i * 1440 // len(numbered) for i, name in enumerate(numbered)}
    others = (name for name in table.cells if name not in minutes and _is_dated(table, name))
    if len(minutes) < _FEWEST or (key := next(others, None)) is None:
        return None
    drop_notes(table, key)
    offsets = np.array(list(minutes.values()))
    offsets += 1440 * np.r_[0, np.cumsum(np.diff(offsets) < -720)]  # "0:00" after "23:30" ends the day
    days = _times(table, key, table.cells[key])
    if not isinstance(days, pd.DatetimeIndex) or (days != days.normalize()).any():
        return None
    times = days.repeat(len(offsets)) + pd.to_timedelta(np.tile(offsets, len(days)), "min")
    return Across(list(minutes), times, key, "a row for each day")


def _is_dated(table: Table, name: str) -> bool:
    column = table.cells[name]
    return looks_like_dates(column) or as_text(column.head(20)).str.fullmatch(rf"{YEAR}[01]\d[0-3]\d").mean() > 0.5


def _dates(table: Table, freq: str | None) -> Across | None:
    """A column for each date, and a row for each series or for each time of day."""
    names = pd.Series(table.cells.columns, dtype="string[pyarrow]")
    names = names[names.str.contains(r"\d\d").to_numpy(bool)]
    if len(names) < _FEWEST:
        return None
    starts = rewritten(range_starts(names))
    dated = [is_date(cell) or bool(re.fullmatch(rf"{YEAR}(?:0[1-9]|1[0-2])(?:[0-3]\d)?", cell)) for cell in starts]
    labels = Table(names[dated].to_frame("header").set_axis(names[dated].index + 1), table.source, notes=table.notes)
    if len(labels.cells) < _FEWEST:
        return None
    keep_one_frequency(labels, "header", freq)
    columns = list(labels.cells.header)
    try:
        dates = _times(table, "the header", labels.cells.header)
    except CellError as error:
        raise InputError(f"In the header of {table.source}: {error.problem}") from None
    times = dates[np.tile(np.arange(len(dates)), len(table.cells))]
    key = next((name for name in table.cells if name not in columns and looks_like_clock(table.cells[name])), None)
    if key is not None and None not in (minutes := list(map(_clock, clock_starts(as_text(table.cells[key]))))):
        return Across(
            columns, times + pd.to_timedelta(np.array(minutes).repeat(len(dates)), "min"), key, "a column for each day"
        )
    return Across(columns, times, None, "a column for each date")


def _years(table: Table, freq: str | None) -> Across | None:
    """A column for each year or numbered step, and a row for each series or for each month."""
    names = pd.Series(table.cells.columns, dtype="string[pyarrow]")
    spans = names[names.str.fullmatch(f"(?:FY ?)?{YEAR}[-/\u2013]\\d+").to_numpy(bool)]
    starts = {name: fiscal_year(split_status(name)[0]) for name in table.cells}
    starts |= dict(zip(spans, range_starts(spans), strict=True))
    years = {name: int(found[1]) for name, start in starts.items() if (found := _YEAR.fullmatch(start))}
    steps = years or {name: int(found[1]) for name in table.cells if (found := _STEP.fullmatch(name))}
    if len(steps) < _FEWEST:
        return None
    numbers, others = np.array(list(steps.values())), [name for name in table.cells if name not in steps]
    for key in others if years else ():
        labels = as_text(table.cells[key])
        months = labels.map(_months_named(labels.head(1000))).astype(float)
        if months.notna().mean() > 0.7:
            table.cells, months = table.cells[months.notna().to_numpy()], months.dropna().to_numpy(int)
            if months[0] > months.min() and np.diff(months)[:1].sum() > 0:
                raise InputError(
                    f"In {table.source}, the months of a year do not start with January. Write full dates."
                )
            return Across(list(steps), _months(numbers, months[:, None]), key, "a column for each year")
    # Beside a column of times, such names are those of products or sensors.
    dated = any(looks_like_dates(table.cells[name]) and table.cells[name].is_unique for name in others[:1])
    if dated or any(re.fullmatch(r"(?i)ds|t|time|date|day|week|month|year|step", name) for name in others):
        return None
    layout = f"a column for each {'year' if years else 'step'}"
    return Across(list(steps), pd.Index(np.tile(numbers, len(table.cells))), None, layout)


class Unfolded(NamedTuple):
    """The columns of the long table that a table has become."""

    time: str
    value: str
    ids: list[str]


def unfold(table: Table, named: Collection[str], ids: list[str], freq: str | None) -> Unfolded | None:
    """If time runs across the columns, make the table a long one.

    Args:
        named: The columns that have been given a role. If a column of times is among them, the table stays as it is.
        ids: Those that name the series. They are found if there are none.
    """
    months = _months_named(table.cells)
    likely = [name for name in table.cells if re.search(r"\d", name) or name in months]
    if len(set(likely)) < max(_FEWEST, len(likely)):
        return None
    cells = table.cells.loc[:, ~table.cells.columns.duplicated()]  # a wide sheet may repeat its years on the right
    trial = replace(table, cells=cells, notes=[], settled=dict(table.settled))
    if planned := not_actual(cells):
        trial.cells = cells.drop(columns=planned)
        trial.notes.append(f"Left out the columns of forecasts or budgets: {listing(planned, 3)}.")
    _drop_last_rows(trial)
    found = next(filter(None, (each(trial, freq) for each in (_months_of_years, _clock_of_days, _dates, _years))), None)
    if found is None or set(named) & set(found.columns):
        return None
    rows, keys = trial.cells.drop(columns=found.columns), [found.key] if found.key else []
    time, value = found.key or unused_name("time", rows), unused_name("value", rows)
    values = _values(trial, found.columns, value)
    rows, ids = _named_rows(rows, keys, ids, [name for name in rows if name not in (*keys, *named)], values)
    # The empty cells after the last value, such as months that are yet to come, are not rows ahead.
    observed = found.times[~np.isnan(values).ravel()]
    used = found.times <= (observed if len(observed) else found.times).max()
    if ids:  # a row without a name or a value is a heading
        used &= np.repeat(rows[ids].notna().all(axis=1).to_numpy() | ~np.isnan(values).all(axis=1), values.shape[1])
    long = rows[[name for name in rows if name in (*ids, *named)]].take(np.arange(len(rows)).repeat(len(found.columns)))
    table.cells = long.assign(**{time: found.times, value: values.ravel()})[used]
    table.settled.update(trial.settled)
    series = f" Took {listing(ids)} as the id." if set(ids) - set(named) else ""
    table.notes += [
        *trial.notes,
        f"The table has {found.layout}, so the columns '{found.columns[0]}' to '{found.columns[-1]}' were read as "
        f"the times of one column, '{value}'.{series}",
    ]
    return Unfolded(time, value, ids)


def _named_rows(
    rows: pd.DataFrame, keys: list[str], ids: list[str], free: list[str], values: np.ndarray
) -> tuple[pd.DataFrame, list[str]]:
    """The rows with their id columns filled in, and those columns.

    A blank among several id columns means that it does not apply, as a province may not; or, if that leaves two rows
    alike, the same as above, as in a pivot table.
    """
    filled, rows = ~np.isnan(values).all(axis=1), rows.mask(rows.apply(as_text).eq("").astype(bool))
    text = [name for name in ids or free if is_text(rows[name]) and rows[name].hasnans and rows[name].notna().any()]
    labels = rows[text].apply(as_text).mask(rows[text].isna()) if text else rows[text]
    blanks = labels.isna().mul(filled, axis=0).astype(bool)
    for i, tried in enumerate((rows[text], labels.mask(blanks, "(none)"), labels.mask(blanks, labels.ffill()))):
        tried = rows.assign(**dict(tried.items()))
        found = ids or find_ids(Table(tried[filled]), keys, free, dense=False)
        own = tried[filled][[*keys, *found]]
        if len(found) > (i > 0) and own.notna().all(axis=None) and not own.duplicated().any():
            return tried, found
    return _by_section(rows, keys, ids or free[:1], filled) or (rows, ids)


def _by_section(
    rows: pd.DataFrame, keys: list[str], ids: list[str], filled: np.ndarray
) -> tuple[pd.DataFrame, list[str]] | None:
    """A report may have a line "Other" under several headings. Such lines are named as in "Income: Other"."""
    if len(ids) != 1:
        return None
    names = as_text(rows[ids[0]])
    sections = names.mask(filled | (names == "")).ffill()
    repeated = rows.assign(**{ids[0]: names.where(filled)}).duplicated([*keys, *ids], keep=False) & filled
    names = names.mask(repeated & sections.notna(), sections + ": " + names)
    named = rows.assign(**{ids[0]: names.mask(~filled)})
    return (named, ids) if repeated.any() and not named[filled].duplicated([*keys, *ids]).any() else None


def _drop_last_rows(table: Table) -> None:
    """Drop the notes and the total under the data."""
    tail = table.cells.tail(FOOT_ROWS).apply(as_text)
    count, names = 0, table.cells.iloc[:, 0]
    for cells in tail.to_numpy()[::-1]:
        total = TOTAL.fullmatch(cells[0]) and (as_text(names) == cells[0]).sum() == 1
        if not total and (any(map(is_value, cells[1:])) or any(cell and cell in MISSING_MARKS for cell in cells)):
            break
        count += 1
    if 0 < count < len(tail):
        table.notes.append(f"Skipped the totals or notes from row {tail.index[-count]} on.")
        table.cells = table.cells.iloc[:-count]


def _values(table: Table, columns: list[str], name: str) -> np.ndarray:
    """These columns as `(rows, columns)` numbers. They are read as one, so that all have the same decimal mark."""
    cells = pd.concat([table.cells[each] for each in columns], ignore_index=True).to_frame(name)
    try:
        return read_numbers(replace(table, cells=cells), name).reshape(len(columns), -1).T
    except CellError as error:
        column, row = divmod(cells.index.get_loc(error.row), len(table.cells))
        raise table.error(columns[column], table.cells.index[row], error.problem) from None
