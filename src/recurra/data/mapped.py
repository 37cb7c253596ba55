"""Prepares a table that is larger than memory, some series at a time, and maps its values from scratch files."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import reduce
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np
import pandas as pd

from recurra.data.axis import Axis
from recurra.data.doubts import notes_on_unused_columns, require_no_strays
from recurra.data.events import Events
from recurra.data.frequency import infer_axis, same_pace, skips_times
from recurra.data.grid import Grid, SortedRows
from recurra.data.roles import Roles
from recurra.data.schema import UNKNOWN, Schema
from recurra.data.slicing import lengths_of, recoded
from recurra.errors import InputError
from recurra.io import pieces
from recurra.io.files import read_table
from recurra.io.places import name_of
from recurra.io.table import Reading, Table

_SAMPLE_ROWS = 1_000_000  # enough to fit on, and light on memory


class Stored(NamedTuple):
    """A grid, its targets as `(rows, targets)`, and each series' steps up to its last target value."""

    grid: Grid
    y: np.ndarray
    lengths: np.ndarray


def opened(
    data: object, reading: Reading, mapped: bool | None, assign: Callable[[Table], Schema], stack: ExitStack
) -> tuple[Table, Schema, Iterator[Grid], bool]:
    """The table or its first piece, its schema, its grids, and whether those are to be mapped.

    Args:
        mapped: Whether the user wants them to be; None if the size is to decide.
        assign: Gives a table its roles.
    """
    if mapped and not pieces.can_be_pieced(data):
        raise InputError("mapped=True needs a Parquet file or folder, or a file of delimited text.")
    if (mapped or (mapped is None and pieces.is_large(data))) and pieces.can_be_pieced(data):
        rest = stack.enter_context(closing(pieces.read_pieces(data, reading)))
        if (table := next(rest, None)) is None:
            raise InputError(f"There are no rows of data in {name_of(data)}.")
        if (schema := assign(table)).given.id and not schema.wide:  # or else one series is the whole table
            return table, *_prepare(table, rest, schema, stack), True
    table = read_table(data, reading)
    schema, rows = assign(table).with_axis(table)
    return table, schema, iter([rows.lay_out(schema.axis, schema.aggregate, repeats=True)]), False


def _prepare(first: Table, rest: Iterator[Table], schema: Schema, stack: ExitStack) -> tuple[Schema, Iterator[Grid]]:
    """The schema with its axis, and the grids of some series each, which can be read while `stack` is open.

    Args:
        first: The first piece of the table, which has been given the schema's roles. It gets the notes of all.
    """
    roles, known = schema.given, schema.axis

    def assigned() -> Iterator[Table]:
        for piece in rest:
            piece.settled = first.settled
            schema.assign(piece)
            first.notes.extend(piece.notes)
            yield piece

    assert roles.id
    if known is UNKNOWN and first.cells.shape[1] > 2 + len(roles.targets + roles.covariates):
        trial = replace(first, notes=[], settled=dict(first.settled))
        with suppress(InputError):  # a piece may not settle how its times are written
            first.notes.extend(notes_on_unused_columns(SortedRows(trial, roles)))
    columns = [roles.id, roles.time, *roles.targets, *roles.covariates]
    tables = stack.enter_context(pieces.by_series(chain([first], assigned()), roles.id, columns))
    found, *opening = schema.with_axis(replace(next(tables()), notes=first.notes))
    axis, events = found.axis, None

    def every_block(last: bool = False) -> Iterator[SortedRows]:
        yield opening.pop() if last else opening[0]  # the last pass lets go of its memory
        for table in islice(tables(), 1, None):
            rows = SortedRows(replace(table, notes=first.notes), roles)
            rows.match(axis, schema.aggregate)
            require_no_strays(rows, axis, schema.aggregate == "sum")
            yield rows

    if schema.aggregate is not None:
        events = Events(axis)
        for rows in every_block():
            events.add(rows.times[rows.observed()])
    elif skips_times(axis) and schema.freq is None and axis != known:
        axis = _axis_of_all(axis, every_block())
    grids = (rows.lay_out(axis, schema.aggregate, repeats=True, events=events) for rows in every_block(last=True))
    return replace(found, axis=axis), grids


def _axis_of_all(axis: Axis, blocks: Iterable[SortedRows]) -> Axis:
    """The first series may be closed at times when later ones are open."""
    times = reduce(pd.Index.union, (rows.times.unique().sort_values() for rows in blocks))
    pooled = infer_axis(times, np.zeros(len(times), int))
    return pooled if same_pace(pooled, axis) else axis


def store(grids: Iterable[Grid], roles: Roles, source: str) -> Stored | None:
    """Write the grids' values end to end, and map them; None if there are none.

    The files have no names, so none can be left behind.
    """
    by_series, labels, changing = [], dict[str, pd.Index](), len(roles.past + roles.future)
    try:
        with ExitStack() as stack:
            scratch: list[IO[bytes]] = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(1 + changing)]
            for grid in (grid for grid in grids if len(grid.ids)):
                columns = [recoded(grid, name, labels) for name in roles.covariates]
                lengths, y = lengths_of(grid, roles), np.stack([grid.values[name] for name in roles.targets], axis=1)
                by_series.append([grid.ids, grid.starts, np.diff(grid.offsets), lengths, *columns[changing:]])
                for file, column in zip(scratch, [y, *columns[:changing]], strict=True):
                    file.write(column.tobytes())
                    file.flush()
            if not by_series:
                return None
            y, *columns = (np.asarray(np.memmap(file, float, "r")) for file in scratch)
    except OSError as error:
        raise InputError(
            f"Cannot prepare {source} in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with room."
        ) from None
    ids, starts, sizes, lengths, *static = map(np.concatenate, zip(*by_series, strict=True))
    y = y.reshape(-1, len(roles.targets))
    values = dict(zip(roles.targets + roles.covariates, [*y.T, *columns, *static], strict=True))
    texts = {name: each.to_numpy(str) for name, each in labels.items()}
    offsets = np.r_[0, np.cumsum(sizes)]
    return Stored(replace(grid, ids=ids, starts=starts, offsets=offsets, values=values, labels=texts), y, lengths)


def blocks_of(grid: Grid) -> list[np.ndarray]:
    """The numbers of the series, in runs that are light on memory."""
    return np.split(np.arange(len(grid.ids)), np.flatnonzero(np.diff(grid.offsets[:-1] // pieces.ROWS_AT_ONCE)) + 1)


def sample_of(grid: Grid, turn: int) -> np.ndarray:
    """The numbers of some series at random. The turns go through all of them."""
    order = np.random.default_rng(0).permutation(len(grid.ids))
    parts = np.array_split(order, min(len(order), -(-grid.offsets[-1] // _SAMPLE_ROWS)))
    return np.sort(parts[turn % len(parts)])
