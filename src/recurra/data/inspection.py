"""A first look at a file: its columns and their likely roles, its time axis, and a command to forecast it."""

import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.across import unfold
from recurra.data.axis import Time
from recurra.data.grid import IrregularTimes
from recurra.data.panel import Panel
from recurra.data.plausibility import AbsentRows
from recurra.data.proposals import ROLES, Proposal, combining, is_bookkeeping, is_missing, propose
from recurra.data.roles import as_names, holds_unix_time
from recurra.data.seasons import detect_seasons
from recurra.data.sequence_files import read_cases
from recurra.errors import CellError, InputError, counted, without_secrets
from recurra.io.files import read_table, suffix_of
from recurra.io.numbers import looks_numeric, read_numbers
from recurra.io.parquet import is_parquet
from recurra.io.pieces import is_large, read_pieces
from recurra.io.places import is_glob, is_url, name_of
from recurra.io.sql import Query
from recurra.io.table import Reading, Table, as_text
from recurra.io.times import looks_like_clock, looks_like_dates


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


def inspect(file: str, since: Time | None = None, until: Time | None = None, **options: Any) -> Inspection:
    """Look at a file. `options` are `Panel`'s; the roles that they leave open are guessed."""
    options = {name: value for name, value in options.items() if value not in (None, False, [], ())}
    given = {role: as_names(options[role]) for role in ROLES if role in options}
    large = is_large(file)
    reading = Reading(**{name: options[name] for name in Reading.__dataclass_fields__ if name in options})
    if not given and _may_hold_cases(file, reading) and (cases := read_cases(file, reading.encoding)):
        return _of_cases(file, *cases)
    if large:
        with closing(read_pieces(file, reading)) as pieces:
            if (whole := next(pieces, None)) is None:
                raise InputError(f"There are no rows of data in {file}.")
    else:
        whole = read_table(file, reading)
    table = _copy(whole)
    table.cells = table.cells.loc[:, ~table.cells.columns.duplicated()]
    size = f"{counted(len(table.cells), 'row')} of {counted(table.cells.shape[1], 'column')}."
    result = Inspection(table.source, pd.DataFrame(), [size], notes=table.notes)
    proposal, advice = Proposal(), []
    try:
        proposal = propose(table, given, "wide" in options, options.get("freq"))
        guessed = [role for role in ROLES if proposal.roles.get(role) and (role == "id" or not proposal.across)]
        options = {role: proposal.roles[role] for role in guessed} | options
        try:
            panel = Panel(file if large else _copy(whole), **options)
        except AbsentRows as error:
            options |= {"freq": error.freq, "aggregate": "sum"}
            panel = Panel(file if large else _copy(whole), **options)
            advice = [
                "The command takes each step without a row as 0. If those are missing values, use --aggregate mean."
            ]
        except IrregularTimes as error:
            dated = isinstance(error.times, pd.DatetimeIndex) and "freq" not in options and "target" in options
            if not dated or not (combined := combining(error.times, error.series, str(options["target"]))):
                raise
            options |= combined
            panel = Panel(file if large else _copy(whole), **options)
            advice = [f"The times are irregular, so the command takes the {combined['aggregate']} for {panel.axis}."]
        panel = panel if since is None else panel.since(since)
        result.panel = panel = panel if until is None else panel.until(until)
        result.facts, result.notes = [*_facts(panel), *advice], panel.notes
        result.command = _command(file, panel, options | {"since": since, "until": until})
    except InputError as error:
        result.problem = error
    result.columns = _columns(table, proposal)
    return result


def _may_hold_cases(file: str, reading: Reading) -> bool:
    """Whether it may be a set of sequences. Rows of numbers are not, if a header gives their times."""
    if is_url(file) or is_glob(file):
        return False
    path = Path(file).expanduser()
    if path.is_dir():
        return not any(is_parquet(each) for each in path.iterdir() if each.is_file() and not each.suffix)
    if suffix_of(path) not in (".tsv", ".txt") or is_large(file):
        return suffix_of(path) in (".ts", ".mat")
    try:
        return unfold(read_table(file, reading), [], [], None) is None
    except InputError:
        return True


def _copy(table: Table) -> Table:
    return replace(table, notes=list(table.notes), settled=dict(table.settled))


def _command(file: str, panel: Panel, options: dict[str, Any]) -> str:
    """The horizon is a season or two, within a fifth of the history; or as far as the future values go."""
    cycles = panel.season * (1 + (panel.season < 12)) if panel.season > 1 else 6
    horizon = int(min(cycles, max(1, np.median(panel.lengths) // 5)))
    if panel.roles.future:
        horizon = max(1, min(int((np.diff(panel.grid.offsets) - panel.lengths).min()), 10 * horizon))
    words = ["recurra", "forecast", f"./{file}" if file.startswith("-") and file != "-" else name_of(file)]
    words += ["--query", file.statement] if isinstance(file, Query) else []
    for name, value in ({"horizon": horizon} | options).items():
        flag = f"--{name.replace('_', '-')}"
        words += [flag] if value is True else [word for each in as_names(value) for word in (flag, str(each))]
    return without_secrets(shlex.join(words))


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


def _columns(table: Table, proposal: Proposal) -> pd.DataFrame:
    """A row for each column. One without a role gets the role that it could have, with a question mark."""
    roles = {name: role for role, names in proposal.roles.items() for name in names}
    rows, ids = [], [table.cells[name].to_numpy() for name in proposal.roles.get("id", [])]
    for name, column in table.cells.items():
        missing, numeric = is_missing(table, name), looks_numeric(table, name)
        timed = looks_like_dates(column) or looks_like_clock(column) or holds_unix_time(table, name)
        kind = "times" if timed else "numbers" if numeric else "labels"
        values = ", ".join(as_text(column[~missing].drop_duplicates().head(3)).str.slice(0, 26))
        if kind == "numbers" and not missing.all():
            try:
                numbers = read_numbers(_copy(table), name)
                missing = pd.Series(np.isnan(numbers), column.index)
                values = f"{np.fmin.reduce(numbers):,.7g} to {np.fmax.reduce(numbers):,.7g}"
            except CellError as error:
                values = f"row {error.row}: {error.problem.split('. ')[0]}"
        distinct = column[~missing].nunique()
        if distinct <= 1 or timed:
            likely = ""
        elif ids and column.groupby(ids).nunique().max() <= 1:
            likely = "static?"
        else:
            likely = "past or future?" if not numeric else "" if is_bookkeeping(table, name) else "past?"
        rows.append((name, kind, roles.get(name, likely), int(missing.sum()), distinct, values))
    return pd.DataFrame(rows, columns=["column", "holds", "role", "missing", "distinct", "values"])


def _span(lengths: Sequence[int] | np.ndarray) -> str:
    return f"{min(lengths):,} to {max(lengths):,} steps" if np.ptp(lengths) else counted(lengths[0], "step")


def _facts(panel: Panel) -> list[str]:
    some, duration = panel.sample(), panel.axis.duration
    gaps = sum(int(np.isnan(some.history(i)).sum()) for i in range(len(some)))
    repeats = panel.counts.get("repeats", 0)
    cycles = " and of ".join(map(duration, detect_seasons(panel.sample_histories())))
    season = f"a season of {duration(panel.season)}" if panel.season > 1 else "no season"
    return [
        f"{panel.describe()}.",
        f"{'Each has' if len(panel) > 1 else 'It has'} {_span(panel.lengths)}, with "
        f"{counted(gaps, 'missing value')}{' in a sample' * panel.mapped}. "
        + (f"Dropped {counted(repeats, 'repeated row')}." if repeats else "No repeated rows."),
        f"The data shows {f'a cycle of {cycles}' if cycles else 'no clear cycle'}; forecasts take {season} unless "
        "--season says otherwise.",
    ]
