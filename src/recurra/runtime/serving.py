"""Runs a stream over lines of CSV or JSON, answering each as it comes."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd

from recurra.errors import InputError, counted
from recurra.forecasting.model import Model
from recurra.io.files import decoded
from recurra.io.headers import is_value
from recurra.io.numbers import read_numbers
from recurra.io.records import json_record
from recurra.io.table import Table
from recurra.io.writing import as_json_lines, write_csv

_SOURCE = "standard input"
_LONGEST_LINE = 1 << 24


def _arrivals(source: Any) -> Iterator[list[bytes]]:
    """The whole lines that have come since the last time, without waiting for more."""
    rest = b""
    while block := source.read1(2048):
        *lines, rest = (rest + block).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            raise InputError(f"A line of {_SOURCE} is over {_LONGEST_LINE >> 20} MB long. End each row with a newline.")
        yield lines
    yield [rest]


class _Lines:
    """Makes a table of each line. The first says whether they are JSON or, with a header, CSV."""

    def __init__(self, names: list[str] | None) -> None:
        self.json: bool | None = None
        self.names, self.lone = list[str](), names

    def table(self, line: str, number: int) -> Table | None:
        if self.json is None:
            self.json, self.mark = line.lstrip().startswith("{"), max(",;\t|", key=line.count)
            self.names = [] if self.json else self._cells(line)
            if not self.json and not all(map(is_value, self.names)):
                return None
            self.names = self.lone or [f"column{i + 1}" for i in range(len(self.names))]
        if self.json:
            return Table(pd.DataFrame([json_record(line, _SOURCE, number)], [number], dtype=object), _SOURCE)
        if (cells := self._cells(line)) == self.names or not any(cells):
            return None
        if len(cells) != len(self.names):
            raise InputError(
                f"In {_SOURCE}, row {number} has {counted(len(cells), 'cell')}, but the header has {len(self.names)}."
            )
        return Table(
            pd.DataFrame([cells], [number], self.names, "string[pyarrow]"), _SOURCE, comma_free=self.mark == ";"
        )

    def _cells(self, line: str) -> list[str]:
        try:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=self.mark, strict=True))]
        except csv.Error as error:
            raise InputError(f"A row of {_SOURCE} is not CSV: {error}.") from None


class _Forecasts:
    """Unless the user gave a state or a history, a series that is sent again from its start is replayed."""

    def __init__(self, stream: Any, settled: bool, note: Callable[[str], None]) -> None:
        self.stream, self.note, self.unheard = stream, note, set() if settled else set(stream.series)
        self.waited = False

    def __call__(self, table: Table) -> pd.DataFrame:
        if self.unheard:
            named, early = self.stream.overlapping(Table(**vars(table)))
            if again := self.unheard.intersection(early):
                self.stream.reset(list(again))
                self.note(f"Row {table.cells.index[0]} is within the training data, so its series starts afresh there.")
            self.unheard -= set(named)
        if not len(found := self.stream.feed(table)) and not self.waited:
            self.waited = True
            self.note(
                "A series is forecast once it has a value, and rows with an empty target have given its future columns."
            )
        return found


def _from_arrays(model: Any, stream: Any, table: Table) -> pd.DataFrame:
    """For a model that knows no column names: an optional id and time, then the channels in order, or the text."""
    cells = table.cells
    id = next((name for name in cells if name.lower() in ("id", "series", "unique_id")), None)
    series, time = (
        str(cells[id].iloc[0]) if id else "0",
        next((name for name in cells if name.lower() in ("time", "step", "t", "ds")), None),
    )
    names = [name for name in cells if name not in (id, time)]
    if model.encoding_.vocabulary or (len(names) == 1 and isinstance(cells[names[0]].iloc[0], list)):
        x = cells[names[-1]].iloc[0] if names else ""
    else:
        x = np.array([read_numbers(table, name) for name in names]).T
    step = read_numbers(table, time)[0] if time else None
    if step is not None and step % 1 != 0:
        raise table.error(time, cells.index[0], "the time must be a whole number of steps.")
    found = stream.update(x, stream.known_as(series), time=step, proba=True)
    columns = model.targets_.columns(np.reshape(found, (-1, model.targets_.outputs)))
    return pd.DataFrame({"id": series} | ({"time": int(step)} if step is not None else {}) | columns)


@contextmanager
def _alone_with(state: Path) -> Iterator[None]:
    """Keep a second stream from this state. The system frees the lock when the process ends, however it does."""
    try:
        held = filelock.FileLock(f"{state.resolve()}.lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another stream is using {state}. Stop it, or give this one a state of its own.") from None
    with held:
        yield


def serve(
    model: Any,
    source: Any,
    send: Callable[[str], None],
    note: Callable[[str], None],
    state: Path | None,
    history: str | None,
    forget: list[str] | None,
) -> int:
    """Answer the lines of `source` until it ends, and return how many were refused.

    The state is saved before the answers to the lines that it holds are sent.

    Args:
        forget: The series to reset first; None for all.
    """
    with nullcontext() if state is None else _alone_with(state):
        stream = model.stream(resume=state) if state is not None and state.exists() else model.stream(history)
        if forget != []:
            known = {str(name): name for name in stream.series}
            stream.reset(None if forget is None else [known.get(name, name) for name in dict.fromkeys(forget)])
            if state is not None:
                stream.save(state)
        return _answer(model, stream, source, send, note, state, state is not None or history is not None)


def _answer(
    model: Any,
    stream: Any,
    source: Any,
    send: Callable[[str], None],
    note: Callable[[str], None],
    state: Path | None,
    settled: bool,
) -> int:
    if isinstance(model, Model):
        answer: Callable[[Table], pd.DataFrame] = _Forecasts(stream, settled, note)
    else:
        answer = stream.update if model.columns_ else lambda table: _from_arrays(model, stream, table)
    counts_rows = isinstance(model, Model) and "counted" in model.schema_.settled
    lines, number, refused, first = _Lines(list(model.schema_.given.targets) if counts_rows else None), 0, 0, True
    for arrived in _arrivals(source):
        out, changed = io.StringIO(), False
        for raw in arrived:
            number += 1
            try:
                line = decoded(raw, f"Row {number}")[0].strip("\r") if raw.strip() else ""
                if line and (table := lines.table(line, number)) is not None:
                    found, changed = answer(table), True
                    out.write(as_json_lines(found)) if lines.json else write_csv(found, out, header=first)
                    first = False
            except InputError as error:
                refused += 1
                note(f"Error in row {number}: {error}")
        if changed and state is not None:
            stream.save(state)
        send(out.getvalue())
    return refused
