"""Which column is what: the user's choices, and inference where only one column fits."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pandas as pd

from recurra.data.across import unfold
from recurra.data.ids import join_ids
from recurra.data.time_parts import date_parts, fill_years, join_clock, join_parts, part_of
from recurra.errors import InputError, listing
from recurra.io.layout import drop_items, drop_notes, drop_total
from recurra.io.numbers import looks_numeric, read_numbers
from recurra.io.periods import bare_period, kind_named
from recurra.io.table import Table, as_text, unused_name
from recurra.io.time_forms import STAMP_NAME, is_unix, keep_actuals, keep_one_frequency
from recurra.io.times import looks_like_dates

Names = str | Sequence[str] | None
Name = TypeVar("Name", bound=str | int | float)
_TIME_NAME = re.compile(r"(?i)t|time|date|day|week|month|quarter|qtr|year|period|step|cycle|timestep|index")


@dataclass(frozen=True)
class Roles:
    """Column names.

    Attributes:
        id: The column that names each series. If several do so together, it is one that is made from them.
        categorical: The covariates that hold labels, not numbers.
        keys: The id columns, if there are several.
        censored: The `past` column that flags the steps whose targets are only lower bounds.
    """

    time: str
    targets: tuple[str, ...]
    id: str | None = None
    past: tuple[str, ...] = ()
    future: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    censored: str | None = None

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
    if len(times) > 1 or "parts" in table.settled:
        fill_years(table, times)
    drop_notes(table, times[0])
    if targets:
        drop_items(table, [times[0], *ids], [*targets, *given["past"], *given["future"]])
    for name in ids:
        drop_total(table, name)
    keep_actuals(table, times[0])
    keep_one_frequency(table, times[0], freq)
    in_parts = (len(times) > 1 or "parts" in table.settled) and part_of(table, times[0]) == "year"
    time = join_parts(table, times) if in_parts else join_clock(table, times, free(), ids)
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
    compact_dates = compact_dates or (kind_named(name) in ("week", "quarter") and all(map(bare_period, head)))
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
