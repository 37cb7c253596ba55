"""Which column is what: the user's choices, and inference where only one column fits."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TypeVar

import numpy as np
import pandas as pd

from recurra.data.across import unfold
from recurra.data.ids import join_ids
from recurra.errors import InputError, listing
from recurra.io.headers import MONTHS, YEAR
from recurra.io.layout import drop_footer, drop_total
from recurra.io.numbers import looks_numeric, read_numbers
from recurra.io.table import Table, as_text, unused_name
from recurra.io.time_forms import STAMP_NAME, clock_starts, is_unix, keep_one_frequency
from recurra.io.times import looks_like_clock, looks_like_dates

Names = str | Sequence[str] | None
Name = TypeVar("Name", bound=str | int | float)
_PARTS = ("year", "month", "day", "hour", "minute")
_SHORT_PARTS = {
    "yr": "year",
    "yyyy": "year",
    "mo": "month",
    "mon": "month",
    "qtr": "quarter",
    "dy": "day",
    "hr": "hour",
}
_MONTHS = {name: str(i) for i, name in enumerate(MONTHS.split("|"), 1)}
_TIME_NAME = re.compile(r"(?i)t|time|date|day|week|month|year|period|step|cycle|timestep|index")


@dataclass(frozen=True)
class Roles:
    """Column names.

    Attributes:
        id: The column that names each series. If several do so together, it is one that is made from them.
        categorical: The covariates that hold labels, not numbers.
        keys: The id columns, if there are several.
    """

    time: str
    targets: tuple[str, ...]
    id: str | None = None
    past: tuple[str, ...] = ()
    future: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()

    @property
    def id_columns(self) -> tuple[str, ...]:
        """The table's own id columns: none, one or several."""
        return self.keys or tuple(as_names(self.id))

    @property
    def covariates(self) -> tuple[str, ...]:
        return self.past + self.future + self.static


def as_names(names: Name | Iterable[Name] | None) -> list[Name]:
    """One name, several or none, as a list."""
    return [] if names is None else [names] if isinstance(names, str | int | float) else list(names)


def assign_roles(
    table: Table, time: Names, target: Names, id: Names, wide: bool, freq: str | None = None, **others: Names
) -> Roles:
    """Resolve names against the table, give it the long form without a footer, and infer what is not given."""
    table.settled.setdefault("unix", "no" if str(freq).isdigit() else "yes")
    if not wide and not (as_names(target) and all(map(table.has, as_names(target)))):
        named = [table.find(name) for names in (id, *others.values()) for name in as_names(names)]
        own = [table.find(name) for name in as_names(time) if table.has(name)]
        if long := unfold(table, [*named, *own], list(map(table.find, as_names(id))), freq):
            time, target, id = time or long.time, target or long.value, long.ids
    given = {role: tuple(map(table.find, as_names(names))) for role, names in others.items()}
    categorical = given.pop("categorical")
    times, targets = ([table.find(name) for name in as_names(names)] for names in (time, target))
    ids = [table.find(name) for name in as_names(id) or ["unique_id"] * (table.has("unique_id") and not wide)]
    taken = [*times, *targets, *(name for names in given.values() for name in names)]
    taken += [name for name in ids if len(ids) == 1 or name not in given["static"]]  # a store is a trait of a series
    if repeated := [name for name in taken if taken.count(name) > 1]:
        raise InputError(f"Column '{repeated[0]}' is given two roles. Give each column one.")
    if stray := set(categorical) - {name for names in given.values() for name in names}:
        raise InputError(
            f"Only past, future and static columns can be categorical, and {listing(sorted(stray))} is none."
        )

    def free() -> list[str]:
        columns = table.cells.columns
        return [name for name in columns[~columns.duplicated(keep=False)] if name not in (*taken, *times)]

    times = times or date_parts(table, free()) or [_infer_time(table, free(), bool(targets))]
    drop_footer(table, times[0])
    for name in ids:
        drop_total(table, name)
    keep_one_frequency(table, times[0], freq)
    in_parts = (len(times) > 1 or "parts" in table.settled) and _part(table, times[0]) == "year"
    time = _join_parts(table, times) if in_parts else _join_clock(table, times, free(), ids)
    targets = targets or _infer_targets(table, free(), wide)
    covariates = [name for names in given.values() for name in names]
    labelled = [name for name in covariates if name in categorical or not _is_numeric_covariate(table, name)]
    id, keys = next(iter(ids), None), tuple(ids) if len(ids) > 1 else ()
    if keys:
        join_ids(table, keys, id := unused_name("series", [*taken, *times, *targets]))
    return Roles(time, tuple(targets), id, given["past"], given["future"], given["static"], tuple(labelled), keys)


def stacked(table: Table, roles: Roles) -> Roles:
    """Turn a column per series into the long form."""
    if roles.id is not None:
        raise InputError("A wide table has a column per series, so it takes no id.")
    shared = table.cells[[roles.time, *roles.covariates]]
    id, target = (unused_name(name, shared) for name in ("series", "value"))
    table.cells = pd.concat(shared.assign(**{id: name, target: read_numbers(table, name)}) for name in roles.targets)
    return replace(roles, id=id, targets=(target,))


def _is_numeric_covariate(table: Table, name: str) -> bool:
    return looks_numeric(table, name) or not (as_text(table.cells[name]) != "").any()


def time_candidates(table: Table, columns: Sequence[str]) -> list[str]:
    """The columns of dates or, if there are none, those that count steps."""
    if dated := [name for name in columns if looks_like_dates(table.cells[name])]:
        return dated
    return [name for name in columns if _counts_steps(name, table.cells[name])]


def holds_unix_time(table: Table, name: str) -> bool:
    """Whether a column looks like Unix time: by its size, and by its name or by its even steps."""
    head = as_text(table.cells[name].head(40))
    if not is_unix(name, head := head[head.str.match(r"\d").to_numpy(bool)]):
        return False
    steps = np.diff(head.astype(float))
    steady = len(steps) > 1 and steps.all() and (steps == np.median(steps)).mean() > 0.5
    return bool(STAMP_NAME.search(name) or name.lower() == "dt" or steady)


def _counts_steps(name: str, column: pd.Series) -> bool:
    head = as_text(column.head(40))
    head = head[head.str.fullmatch(r"-?\d{1,18}(?:\.0)?")]
    steps = np.diff(head.astype(float))
    if len(head) < 0.7 * min(40, len(column)):
        return False
    compact_dates = head.str.fullmatch(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-3]\d(?:\d\d){0,3})?").all()
    return bool(compact_dates or _TIME_NAME.fullmatch(name) or (len(steps) > 1 and (np.abs(steps) == 1).mean() > 0.9))


def _infer_time(table: Table, columns: list[str], has_target: bool) -> str:
    if table.has("ds") and table.find("ds") in columns:
        return table.find("ds")
    if table.cells.shape[1] == 1:
        rows = table.cells.index  # an empty line is a missing value here
        table.cells = table.cells.assign(step=rows - rows[0] + 1)
        table.settled["counted"] = "yes"
        table.notes.append("There is no time column, so the rows are taken as steps 1, 2, 3 and so on.")
        return "step"
    candidates = time_candidates(table, columns)
    if not any(_TIME_NAME.fullmatch(name) or looks_like_dates(table.cells[name]) for name in candidates):
        candidates = [name for name in columns if holds_unix_time(table, name)] or candidates
    if len(candidates) > 1 and not has_target:
        candidates = [
            name for name in candidates if _TIME_NAME.fullmatch(name) and looks_numeric(table, name)
        ] or candidates
    if len(candidates) != 1:
        found = (
            f"It could be {listing(candidates)}"
            if candidates
            else f"None of {listing(table.cells.columns)} looks like it"
        )
        raise InputError(f"Which column of {table.source} is the time? {found}. Name it with time= (--time).")
    table.notes.append(f"Took '{candidates[0]}' as the time.")
    return candidates[0]


def _part(table: Table, name: str) -> str:
    """The part of a time that a column is named for. In a table without a header, four digits are a year."""
    if re.fullmatch(r"column\d+", name) and as_text(table.cells[name].head(40)).str.fullmatch(YEAR).all():
        return "year"
    return _SHORT_PARTS.get(name.casefold(), name.casefold())


def date_parts(table: Table, columns: Sequence[str]) -> list[str]:
    """The columns of the year, the month and so on, if the time is written so and in no other way."""
    names = {_part(table, name): name for name in reversed(columns)}
    if "ds" in names or "year" not in names or any(looks_like_dates(table.cells[name]) for name in columns):
        return []
    if names["year"].startswith("column"):
        return _unnamed_parts(table, columns[columns.index(names["year"]) :])
    parts = list(takewhile(names.__contains__, ("year", "quarter") if "month" not in names else _PARTS))
    return [names[part] for part in parts] if len(parts) > 1 else []


def _unnamed_parts(table: Table, columns: Sequence[str]) -> list[str]:
    """A year, and as many of the next columns as fit a month, a day and so on, until each time comes once."""
    parts = [columns[0]]
    for name, most in zip(columns[1:], (12, 31, 23, 59), strict=False):
        numbers = pd.to_numeric(table.cells[name], errors="coerce")
        if not table.cells.duplicated(parts).any() or not (numbers.between(0, most) & (numbers % 1 == 0)).all():
            break
        parts.append(name)
    quarters = len(parts) == 2 and pd.to_numeric(table.cells[parts[1]]).max() <= 4
    return parts if len(parts) > 1 and not quarters else []


def _join_parts(table: Table, times: list[str]) -> str:
    """Make a year, a month or quarter, and any day, hour and minute into one column."""
    times = times if len(times) > 1 else list(map(table.find, table.settled["parts"].split(",")))
    parts = _PARTS if times[0].startswith("column") else [_part(table, name) for name in times]
    table.settled["parts"] = ",".join(times)
    cells = {part: as_text(table.cells[name]) for part, name in zip(parts, times, strict=False)}
    if tuple(cells) not in (("year", "quarter"), _PARTS[: len(times)]):
        raise InputError(
            f"A time in parts needs columns named {listing(_PARTS)} or the first of them, not {listing(times)}."
        )
    joined = cells.pop("year").str.removesuffix(".0")
    for mark, (name, part) in zip("-- :", cells.items(), strict=False):
        part = part.str.removesuffix(".0")
        part = part.str.slice(0, 3).str.lower().map(_MONTHS).fillna(part) if name == "month" else part
        joined += "Q" + part.str.lstrip("Qq") if name == "quarter" else mark + part.str.zfill(2)
    table.cells = table.cells.assign(**{times[0]: joined + ":00" * (len(times) == 4)})
    table.notes.append(f"Made the time from {listing(times)}.")
    return times[0]


def _join_clock(table: Table, times: list[str], columns: list[str], ids: list[str]) -> str:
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


def _infer_targets(table: Table, columns: list[str], wide: bool) -> list[str]:
    if not wide and table.has("y") and table.find("y") in columns:
        return [table.find("y")]
    candidates = [name for name in columns if looks_numeric(table, name)]
    if not candidates or (len(candidates) > 1 and not wide):
        found = (
            f"It could be {listing(candidates)}"
            if candidates
            else f"None of {listing(columns or table.cells.columns)} holds numbers"
        )
        hint = ", or take each as a series with wide=True (--wide)" if candidates else ""
        raise InputError(
            f"Which column of {table.source} is to be forecast? {found}. Name it with target= (--target){hint}."
        )
    if not wide:
        table.notes.append(f"Took '{candidates[0]}' as the target.")
    return candidates
