"""Guesses the roles of a table's columns, for `inspect` to propose. `Panel` itself infers only what is certain."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from recurra.data.across import unfold
from recurra.data.clock import DAY, HOUR, JITTER, MINUTE, SECOND, centred
from recurra.data.ids import ID_NAME, find_ids
from recurra.data.plausibility import AMOUNT
from recurra.data.roles import holds_unix_time, time_candidates
from recurra.data.time_parts import date_parts
from recurra.io.layout import drop_notes, drop_total
from recurra.io.numbers import looks_numeric
from recurra.io.table import MISSING_MARKS, Table, as_text
from recurra.io.times import looks_like_clock, looks_like_dates

ROLES = ("time", "id", "target", "past", "future", "static")
_TARGET_NAME = re.compile(rf"(?i)(?:^|[\W_])(?:target|value|load|close|consumption|{AMOUNT})(?:$|[\W_])|^y$")
_TIME_NAME = re.compile(
    r"(?i)(?:.*[ _.])?(?:t|ds|time|timestamp|date|year|yr|quarter|month|mnth|week|weekday|day|hour|hr|minute|period"
    r"|step|cycle)(?:[ _]?(?:of.*|no|num|number))?"
)
_COUNTER_NAME = re.compile(r"(?i)|#|n|no\.?|row|index|idx|id|instant|rownames|unnamed.*|column1|.*[ _](?:id|no|number)")
_PLACE_NAME = re.compile(r"(?i)lat(?:itude)?|lon[g_]?|longitude|lng")
_LONG_RUN = 20  # rows; a label that stays for fewer describes the rows, and does not name a series
_STEPS = {"s": SECOND, "10s": 10 * SECOND, "min": MINUTE, "5min": 5 * MINUTE, "10min": 10 * MINUTE}
_STEPS |= {"15min": 15 * MINUTE, "30min": 30 * MINUTE, "h": HOUR, "D": DAY, "W": 7 * DAY, "MS": 31 * DAY}


@dataclass
class Proposal:
    """The columns of each role, and whether the table's time runs across its columns."""

    roles: dict[str, list[str]] = field(default_factory=dict)
    across: bool = False

    def free(self, columns: Iterable[str]) -> list[str]:
        """The columns that have no role."""
        return [name for name in columns if not any(name in names for names in self.roles.values())]


def propose(table: Table, given: dict[str, list[str]], wide: bool, freq: str | None) -> Proposal:
    """The `given` roles, with a likely time, id and target, and the columns that are known ahead.

    The table loses its footer, and gets the long form if its time runs across the columns.
    """
    own = {role: [table.find(name) for name in names if table.has(name)] for role, names in given.items()}
    found = Proposal({role: names for role, names in own.items() if names})
    roles, named = found.roles, [name for names in own.values() for name in names]
    if not wide and "target" not in roles and (long := unfold(table, named, roles.get("id", []), freq)):
        return Proposal(roles | {"time": [long.time], "target": [long.value], "id": long.ids}, across=True)
    if table.cells.shape[1] == 1:
        return Proposal({"target": list(table.cells)})
    if not roles.setdefault("time", _time(table, found.free(table.cells))):
        return found
    drop_notes(table, roles["time"][0])
    clock = [name for name in found.free(table.cells) if looks_like_clock(table.cells[name])][:1]
    if "id" not in roles and not wide:
        columns = [name for name in found.free(table.cells) if name not in clock]
        items = _item_rows(table, [*roles["time"], *clock], roles.get("target") or _target(table, columns))
        roles["id"] = [] if items else _ids(table, roles["time"], clock, columns)
    for name in (ids := roles.get("id", [])):
        drop_total(table, name)
    series = table.cells.groupby(ids, dropna=False).ngroup().to_numpy() if ids else np.zeros(len(table.cells))
    varying = [
        name
        for name in found.free(table.cells)
        if name not in clock and not looks_like_dates(table.cells[name])
        if table.cells[name].groupby(series).nunique().max() > 1
    ]
    if "target" not in roles and not wide:
        roles["target"] = _target(table, varying)
    if roles.get("target") and "future" not in roles:
        ahead = is_missing(table, roles["target"][0])[::-1].groupby(series[::-1]).cummin()[::-1].to_numpy()
        ahead = ahead & ~table.cells.duplicated([*roles["time"], *clock, *ids]).to_numpy()  # not an order's items
        known = [name for name in found.free(varying) if not is_missing(table, name)[ahead].any()]
        if pd.Series(ahead).groupby(series).any().all():
            roles["future"] = [name for name in known if not is_bookkeeping(table, name)]
    return found


def is_missing(table: Table, name: str) -> pd.Series:
    """Whether each cell of a column is a missing value."""
    marks = [*MISSING_MARKS, *(str(mark).lower() for mark in table.reading.missing)]
    return as_text(table.cells[name]).str.lower().isin(marks if looks_numeric(table, name) else [""])


def _numbers(table: Table, name: str) -> np.ndarray:
    return pd.to_numeric(as_text(table.cells[name].head(1000)), errors="coerce").dropna().to_numpy(float)


def _counts_rows(table: Table, name: str) -> bool:
    return len(steps := np.diff(_numbers(table, name))) > 1 and bool((np.abs(steps) == 1).all() and not np.ptp(steps))


def _time(table: Table, columns: list[str]) -> list[str]:
    if parts := date_parts(table, columns):
        return parts
    candidates = [*time_candidates(table, columns), *(name for name in columns if holds_unix_time(table, name))]

    def rank(name: str) -> tuple[bool, ...]:
        dated = looks_like_dates(table.cells[name]) or holds_unix_time(table, name)
        named = bool(_TIME_NAME.fullmatch(name))
        return (
            name == "ds",
            dated,
            dated or named,
            dated or not ID_NAME.fullmatch(name),
            not _COUNTER_NAME.fullmatch(name),
            is_missing(table, name).mean() < 0.1,
        )

    return sorted(candidates, key=lambda name: (rank(name), table.cells[name].nunique()), reverse=True)[:1]


def _item_rows(table: Table, times: list[str], target: list[str]) -> bool:
    """Whether rows repeat a time to list the items of an order, whose amount only its first row has."""
    again = table.cells.duplicated(times).to_numpy()
    return bool(target and again.any() and is_missing(table, target[0])[again].mean() > 0.9)


def _ids(table: Table, times: list[str], clock: list[str], columns: list[str]) -> list[str]:
    if table.has("unique_id") and table.find("unique_id") in columns:
        return [table.find("unique_id")]
    columns = [name for name in columns if not _TARGET_NAME.search(name) and not _TIME_NAME.fullmatch(name)]
    if ids := find_ids(table, [*times, *clock], columns):
        return ids
    # No time is repeated if the series are runs that follow each other, or if each has its own clock.
    for name in columns:
        if ID_NAME.fullmatch(name) and not is_missing(table, name).any() and not (_numbers(table, name) % 1).any():
            sizes = table.cells[name].value_counts()
            if len(sizes) > 1 and sizes.median() >= _LONG_RUN:
                return [name]
    return []


def is_bookkeeping(table: Table, name: str) -> bool:
    """Whether a column of numbers counts the rows, or names a thing, a place or a time, and so measures nothing."""
    numbers = _numbers(table, name)
    if _TARGET_NAME.search(name) or not len(numbers):
        return False
    steps, whole = np.diff(numbers), not (numbers % 1).any()
    years = numbers.min() > 1500 and numbers.max() < 2200 and len(steps) > 2 and (steps >= 0).all()
    return bool(
        (_COUNTER_NAME.fullmatch(name) and whole and (steps > 0).all())
        or (whole and ID_NAME.fullmatch(name))
        or _PLACE_NAME.fullmatch(name)
        or _TIME_NAME.fullmatch(name)
        or holds_unix_time(table, name)
        or (years and steps.max() <= 1 and np.ptp(steps) <= 0.2 * steps.max())  # decimal years
    )


def _target(table: Table, columns: list[str]) -> list[str]:
    def rank(name: str) -> tuple[bool, ...]:
        named = bool(_TARGET_NAME.search(name))
        return named and name.isalpha(), named, not _counts_rows(table, name), table.cells[name].nunique() > 2

    numeric = [name for name in columns if looks_numeric(table, name) and not is_bookkeeping(table, name)]
    return sorted(numeric, key=rank, reverse=True)[:1]


def combining(times: pd.DatetimeIndex, series: np.ndarray, target: str) -> dict[str, str]:
    """`freq` and `aggregate` for rows that are sorted by series and time, if they are irregular by nature.

    A logger's clock may wander, but a few repeated times or stray dates are mistakes, and should be reported.
    """
    within = np.diff(series) == 0
    gaps, owners = np.diff(times.asi8)[within], series[1:][within]
    if not (gaps > 0).any():
        return {}
    typical = int(pd.Series(gaps[gaps > 0]).groupby(owners[gaps > 0]).median().median())
    odd = (gaps == 0) | (np.abs(centred(gaps, typical)) > JITTER * typical)
    many = odd.sum() >= max(3, 0.01 * len(gaps))
    if not many and not (typical < DAY and (odd & (gaps > 0)).any()):
        return {}
    summed = many and bool(re.search(f"(?i){AMOUNT}", target))
    least = max(0.9 * max(typical, np.mean(gaps) * summed), summed * (DAY if np.ptp(times.asi8) > 14 * DAY else HOUR))
    freq = next((name for name, step in _STEPS.items() if step >= least), "MS")
    return {"freq": freq, "aggregate": "sum" if summed else "mean"}
