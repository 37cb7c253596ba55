"""Runs a stream over lines of CSV or JSON, answering each as soon as it has come."""

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import filelock
import numpy as np
import pandas as pd

from recurra.data.ids import joined_names
from recurra.errors import InputError, listing
from recurra.forecasting.model import Model
from recurra.forecasting.streaming.stream import Stream
from recurra.io.numbers import read_labels, read_numbers
from recurra.io.table import Table
from recurra.io.writing import as_json_lines, write_csv
from recurra.runtime.lines import LineReader, arrivals
from recurra.sequences.estimators import SequenceModel
from recurra.sequences.stream import SequenceStream
from recurra.store.journal import Journal

# A batch's answers are sent together, so these bound their memory and how long the first one waits.
_MOST_ROWS = 100_000
_MOST_ROUNDS = 256


class _Forecasts:
    """Feeds a forecaster's stream.

    Args:
        replayable: Whether a series starts afresh if the first row for it is the first of its history.
    """

    def __init__(self, stream: Stream, replayable: bool, note: Callable[[str], None]) -> None:
        self._stream, self._note, self._waited = stream, note, False
        self._unheard = set(map(str, stream.series)) if replayable else set()

    def __call__(self, table: Table, names: Sequence[str]) -> pd.DataFrame:
        if self._unheard and ("" in names or not self._unheard.isdisjoint(names)):
            named, replayed = self._stream.overlapping(replace(table))
            if again := [name for name in replayed if str(name) in self._unheard]:
                self._stream.reset(again)
                self._note(f"The input goes back to the start of {listing(again, 3)}, which starts afresh there.")
            self._unheard.difference_update(map(str, named))
        if not len(found := self._stream.feed(table)) and not self._waited:
            self._waited = True
            self._note(
                "A series is forecast once it has a value, and rows with an empty target have given its future columns."
            )
        return found


def _prediction(model: SequenceModel, stream: SequenceStream, table: Table, _: Sequence[str]) -> pd.DataFrame:
    """A model that knows no column names takes an optional id and time, then the channels in order, or the text."""
    if model.columns_:
        return stream.update(table)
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
    columns = stream.update_columns(x, stream.known_as(series), step)
    return pd.DataFrame({"id": series} | ({"time": int(step)} if step is not None else {}) | columns)


def _series_names(table: Table, id_columns: Sequence[str]) -> list[str]:
    """The series of each row as the stream will name it, or "" where that is not known."""
    try:
        read = [read_labels(table, table.find(name)) for name in id_columns]
    except InputError:  # the stream will say so of each row
        read = []
    if not read:
        return [""] * len(table.cells)
    columns = [np.r_[labels.astype(str), [""]][codes] for codes, labels in read]
    return (joined_names(columns) if len(columns) > 1 else columns[0]).tolist()


@dataclass
class _Batches:
    """Answers the lines that have arrived in rounds, each of which takes the next line of every series at once.

    Attributes:
        id_columns: Without any, each line is a round.
    """

    answer: Callable[[Table, Sequence[str]], pd.DataFrame]
    id_columns: Sequence[str]
    refuse: Callable[[int, InputError], None]

    def answers(self, tables: list[Table]) -> Iterator[pd.DataFrame]:
        """The answers in the order of the lines, for a batch at a time that has changed the state."""
        lines = [
            (number, name, which)
            for which, table in enumerate(tables)
            for number, name in zip(table.cells.index, _series_names(table, self.id_columns), strict=True)
        ]
        turns, rounds = Counter[str](), defaultdict[tuple[int, int, bool], dict[int, str]](dict)
        for i, (number, name, which) in enumerate(sorted(lines), 1):
            rounds[turns[name], which, not name][number] = name
            turns[name] += 1
            if turns[name] == _MOST_ROUNDS or i == len(lines):
                found = [part for key in sorted(rounds) for part in self._round(tables[key[1]], rounds[key])]
                if found:
                    yield pd.concat([part for part in found if len(part)] or found).sort_index(kind="stable")
                turns.clear()
                rounds.clear()

    def _round(self, table: Table, names: dict[int, str]) -> Iterator[pd.DataFrame]:
        """The answers to some lines of different series, indexed by line. Halving finds a line that is refused."""
        numbers = list(names)
        rows = replace(table, cells=table.cells.loc[numbers], notes=[])
        try:
            found = self.answer(rows, list(names.values()))
        except InputError as error:
            if len(numbers) == 1:
                self.refuse(numbers[0], error)
                return
            again = [numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]]
        else:
            if len(numbers) == 1:
                yield found.set_axis(np.repeat(numbers, len(found)))
                return
            yield found.set_axis(np.take(numbers, pd.Index(names.values()).get_indexer(found.series.astype(str))))
            # The reader takes last rows without a time for a file's footer. Alone, each gets its error.
            again = [[number] for number in numbers[len(rows.cells) :]]
        for some in again:
            yield from self._round(table, {number: names[number] for number in some})


@contextmanager
def _alone_with(state: Path) -> Iterator[None]:
    """Keep a second stream from this state. The system frees the lock when the process ends, however it does."""
    try:
        held = filelock.FileLock(f"{state.resolve()}.lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another stream is using {state}. Stop it, or give this one a state of its own.") from None
    with held:
        yield


def _as_text(found: pd.DataFrame, json: bool, header: bool, timed: bool) -> str:
    if timed:  # or a batch that has only midnights would lose its times of day
        found = found.assign(time=found.time.astype("category").cat.rename_categories(str))
    if json:
        return as_json_lines(found)
    write_csv(found, text := io.StringIO(), header)
    return text.getvalue()


def serve(
    model: Model | SequenceModel,
    source: io.BufferedIOBase,
    send: Callable[[str], None],
    note: Callable[[str], None],
    state: Path | None = None,
    history: str | None = None,
    forget: Sequence[str] | None = (),
) -> int:
    """Answer the lines of `source` until it ends, and return how many were refused.

    The state is on the disk before the answers to the lines that it holds are sent.

    Args:
        forget: The series to reset first; None for all.
    """
    with nullcontext() if state is None else _alone_with(state):
        stream = model.stream(resume=state) if state is not None and state.exists() else model.stream(history)
        if forget is None or forget:
            known = {str(name): name for name in stream.series}
            stream.reset(forget and [known.get(name, name) for name in dict.fromkeys(forget)])
            if state is not None:
                stream.save(state)
        errors: dict[int, InputError] = {}
        if isinstance(model, Model):
            schema, given = model.schema_, model.schema_.given
            answer = _Forecasts(cast(Stream, stream), state is None and history is None, note)
            counts_rows, timed = "counted" in schema.settled, schema.axis.kind in ("span", "open")
            batches = _Batches(answer, () if counts_rows else given.id_columns, errors.__setitem__)
            reader = LineReader(list(given.targets) if counts_rows else None, errors.__setitem__)
            most = max(1, _MOST_ROWS // (model.horizon * len(given.targets)))
        else:
            batches = _Batches(partial(_prediction, model, cast(SequenceStream, stream)), (), errors.__setitem__)
            reader, most, timed = LineReader(None, errors.__setitem__), _MOST_ROWS, False
        refused, header, journal = 0, True, state and Journal(state, stream.save)
        for lines in arrivals(source, most):
            for found in batches.answers(reader.tables(lines)):
                if journal:
                    journal.record(stream.changes())
                send(_as_text(found, bool(reader.json), header, timed and len(found) > 0))
                header = False
            for number in sorted(errors):
                note(f"Error in row {number}: {errors.pop(number)}")
                refused += 1
        if journal:
            journal.close()
        return refused
