"""A first look at a file: its columns and their likely roles, its time axis, and a command to forecast it."""

import re
import shlex
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.data.roles import as_names, date_parts, time_candidates
from recurra.data.seasons import detect_seasons
from recurra.data.sequence_files import read_cases
from recurra.errors import CellError, InputError, counted
from recurra.io.files import read_table
from recurra.io.layout import drop_footer
from recurra.io.numbers import looks_numeric, read_numbers
from recurra.io.pieces import is_large, read_pieces
from recurra.io.table import MISSING_MARKS, Reading, Table, as_text
from recurra.io.times import looks_like_clock, looks_like_dates

_ROLES = ("time", "id", "target", "past", "future", "static")
_TARGET_NAME = re.compile(r"(?i)y|target|value|sales|demand|load|count|total.*")


@dataclass
class Inspection:
    """What a file holds.

    Attributes:
        facts: Plain sentences, the first of them the summary.
        problem: Why it cannot be forecast as it is, if so.
    """

    source: str
    columns: pd.DataFrame
    facts: list[str]
    command: str | None = None
    panel: Panel | None = None
    cases: Any = None
    notes: list[str] = field(default_factory=list)
    problem: InputError | None = None


def inspect(file: str, since: Any = None, until: Any = None, **options: Any) -> Inspection:
    """Look at a file. `options` are `Panel`'s; the roles that they leave open are guessed."""
    options = {name: value for name, value in options.items() if value not in (None, False, [], ())}
    if (
        not set(_ROLES) & set(options)
        and file != "-"
        and (file.endswith(".ts") or Path(file).is_dir() or not is_large(file))
        and (found := read_cases(file))
    ):
        return _of_cases(file, *found)
    reading = Reading(**{name: options[name] for name in Reading.__dataclass_fields__ if name in options})
    if large := is_large(file):
        with closing(read_pieces(file, reading)) as pieces:
            whole = next(pieces)
    else:
        whole = read_table(file, reading)
    table = replace(whole, cells=whole.cells.loc[:, ~whole.cells.columns.duplicated()], notes=list(whole.notes))
    options = _guessed(table, options)
    roles = {table.find(name): role for role in _ROLES for name in as_names(options.get(role))}
    result = Inspection(
        table.source,
        _columns(table, roles),
        [f"{counted(len(table.cells), 'row')} of {counted(table.cells.shape[1], 'column')}."],
    )
    try:
        panel = Panel(file if large else whole, **options)
        panel = panel if since is None else panel.since(since)
        result.panel = panel = panel if until is None else panel.until(until)
    except InputError as error:
        result.problem, result.notes = error, table.notes
        return result
    result.facts, result.notes = _facts(panel), panel.notes
    horizon = int(
        min(panel.season * (1 + (panel.season < 12)) if panel.season > 1 else 6, max(1, np.median(panel.lengths) // 5))
    )
    if panel.roles.future:
        horizon = max(1, min(int((np.diff(panel.grid.offsets) - panel.lengths).min()), 10 * horizon))
    words = [
        "recurra",
        "forecast",
        file if not file.startswith("-") or file == "-" else f"./{file}",
        "--horizon",
        str(horizon),
    ]
    for name, value in (options | {"since": since, "until": until}).items():
        flag = f"--{name.replace('_', '-')}"
        words += [flag] if value is True else [word for each in as_names(value) for word in (flag, str(each))]
    result.command = shlex.join(words)
    return result


def _of_cases(file: str, X: Any, y: Any) -> Inspection:
    sample = [X[i] for i in range(0, len(X), 1 + len(X) // 1000)]
    text = isinstance(sample[0], str)
    lengths = [len(case.split() if text else case) for case in sample]
    width = "of text" if text else f"of {counted(np.prod(np.shape(sample[0])[1:]), 'channel')}"
    facts = [f"{counted(len(X), 'sequence')} {width}, with {_span(lengths)}."]
    if y is None:
        return Inspection(file, pd.DataFrame({"label": [], "sequences": []}), [*facts, "They have no labels."], cases=X)
    numeric = y.dtype.kind == "f"
    columns = (
        pd.Series(y).describe().rename_axis("label").reset_index(name="value")
        if numeric
        else pd.Series(y).value_counts().rename_axis("label").reset_index(name="sequences")
    )
    return Inspection(
        file, columns, facts, shlex.join(["recurra", "regress" if numeric else "classify", file]), cases=X
    )


def _guessed(table: Table, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with a likely time, id and target where none is given, and the columns that are known ahead."""
    options, cells = dict(options), table.cells

    def free() -> list[str]:
        taken = {table.find(name) for role in _ROLES for name in as_names(options.get(role))}
        return [name for name in cells if name not in taken]

    if cells.shape[1] == 1:
        return {"target": cells.columns[0]} | options
    if "time" not in options and (parts := date_parts(table, free())):
        options["time"] = parts
    if "time" not in options and (times := time_candidates(table, free())):
        options["time"] = max(times, key=lambda name: (name == "ds", cells[name].nunique()))
    if "time" not in options:
        return options
    keys = [table.find(name) for name in as_names(options["time"])]
    drop_footer(table, keys[0])
    cells = table.cells
    keys += [name for name in free() if looks_like_clock(cells[name])][:1]
    distinct = cells.drop_duplicates()
    if "id" not in options and "wide" not in options and (table.has("unique_id") or distinct.duplicated(keys).any()):
        few = (name for name in free() if cells[name].nunique() <= max(1, len(distinct) // 2) or name == "unique_id")
        ids = sorted(few, key=lambda name: (name != "unique_id", looks_numeric(table, name), cells[name].nunique()))
        if id := next((name for name in ids if not distinct.duplicated([*keys, name]).any()), None):
            options["id"] = id
    numbers = [name for name in free() if looks_numeric(table, name) and cells[name].nunique() > 1 and name != "row"]
    if "target" not in options and "wide" not in options and numbers:
        options["target"] = next((name for name in numbers if _TARGET_NAME.fullmatch(name)), numbers[0])
    if "target" in options and "future" not in options:
        empty = _missing(table, table.find(as_names(options["target"])[0]))
        series = cells[table.find(options["id"])].to_numpy() if "id" in options else np.zeros(len(cells))
        ahead = empty[::-1].groupby(series[::-1]).cummin()[::-1]
        varying = [
            name
            for name in free()
            if name not in keys
            and not looks_like_dates(cells[name])
            and cells[name].groupby(series).nunique().max() > 1
        ]
        if ahead.groupby(series).any().all() and (
            known := [name for name in varying if not _missing(table, name)[ahead].any()]
        ):
            options["future"] = known
    return {role: options.pop(role) for role in _ROLES if role in options} | options


def _missing(table: Table, name: str) -> pd.Series:
    marks = [*MISSING_MARKS, *(str(mark).lower() for mark in table.reading.missing)]
    return as_text(table.cells[name]).str.lower().isin(marks if looks_numeric(table, name) else [""])


def _columns(table: Table, roles: dict[str, str]) -> pd.DataFrame:
    rows, id = [], next((name for name, role in roles.items() if role == "id"), None)
    for name, column in table.cells.items():
        missing, numeric = _missing(table, name), looks_numeric(table, name)
        kind = "times" if looks_like_dates(column) or looks_like_clock(column) else "numbers" if numeric else "labels"
        values = ", ".join(as_text(column[~missing]).drop_duplicates().head(3).str.slice(0, 26))
        if kind == "numbers" and not missing.all():
            try:
                numbers = read_numbers(table, name)
                values = f"{np.nanmin(numbers):,.7g} to {np.nanmax(numbers):,.7g}"
            except CellError as error:
                values = f"row {error.row}: {error.problem.split('. ')[0]}"
        distinct = column[~missing].nunique()
        static = id is not None and column.groupby(table.cells[id]).nunique().max() <= 1
        likely = (
            ""
            if distinct <= 1 or kind == "times" or name == "row"
            else "static?"
            if static
            else "past?"
            if numeric
            else "past or future?"
        )
        rows.append((name, kind, roles.get(name, likely), int(missing.sum()), distinct, values))
    return pd.DataFrame(rows, columns=["column", "holds", "role", "missing", "distinct", "values"])


def _span(lengths: Any) -> str:
    return f"{min(lengths):,} to {max(lengths):,} steps" if np.ptp(lengths) else counted(lengths[0], "step")


def _facts(panel: Panel) -> list[str]:
    some, lengths = panel.sample(), panel.lengths
    gaps = sum(int(np.isnan(some.history(i)).sum()) for i in range(len(some)))
    repeats = (
        f"Dropped {counted(panel.counts['repeats'], 'repeated row')}."
        if "repeats" in panel.counts
        else "No repeated rows."
    )
    seasons = detect_seasons(panel.sample_histories())
    found = (
        f"The data shows a cycle of {' and of '.join(map(str, seasons))} steps"
        if seasons
        else "The data shows no clear cycle"
    )
    return [
        f"{panel.describe()}.",
        f"{'Each has' if len(panel) > 1 else 'It has'} {_span(lengths)}, with "
        f"{counted(gaps, 'missing value')}{' in a sample' * panel.mapped}. {repeats}",
        f"{found}; forecasts take {f'a season of {panel.season}' if panel.season > 1 else 'no season'} unless "
        "--season says otherwise.",
    ]
