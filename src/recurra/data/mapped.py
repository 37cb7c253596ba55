"""Opens a table in memory or, if it is too large for that, with its values in scratch files or on a cluster."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import IO, NamedTuple

import numpy as np
import pandas as pd

from recurra.data.grid import Grid
from recurra.data.held import AnyGrid, blocks_with, by_place, gathered, made, workers_with
from recurra.data.preparing import ClusterSource, LocalSource, prepared
from recurra.data.roles import Roles
from recurra.data.schema import Schema
from recurra.data.slicing import lengths_of, recoded, selected
from recurra.errors import InputError
from recurra.io import pieces
from recurra.io.current import current_workers
from recurra.io.files import read_table
from recurra.io.places import name_of
from recurra.io.portions import is_parquet_table
from recurra.io.regrouping import using_scratch
from recurra.io.table import Reading, Table
from recurra.io.workers import T

_SAMPLE_ROWS = 1_000_000  # enough to fit on, and light on memory


class Stored(NamedTuple):
    """A grid, its targets as `(rows, targets)`, and each series' steps up to its last target value."""

    grid: Grid
    y: np.ndarray
    lengths: np.ndarray


def opened(
    data: object,
    reading: Reading,
    mapped: bool | None,
    assign: Callable[[Table], Schema],
    stack: ExitStack,
    *,
    warn: bool,
) -> tuple[Table, Schema, Iterator[AnyGrid], bool]:
    """The table or its first piece, its schema, its grids, and whether those are to be mapped.

    Args:
        mapped: Whether the user wants them to be; None if the size is to decide.
        assign: Gives a table its roles.
        stack: The grids can be read while it is open.
        warn: That of `Schema.filled`.
    """
    if mapped and not pieces.can_be_pieced(data):
        raise InputError("mapped=True needs a Parquet file or folder, or a file of delimited text.")
    if (mapped or (mapped is None and pieces.is_large(data))) and pieces.can_be_pieced(data):
        workers = current_workers()
        on_cluster = workers.remote and is_parquet_table(data)
        source = ClusterSource(data, reading, workers) if on_cluster else LocalSource(data, reading, stack)
        if (table := source.first()) is None:
            raise InputError(f"There are no rows of data in {name_of(data)}.")
        if (schema := assign(table)).given.id and not schema.wide:  # or else one series is the whole table
            return table, *prepared(table, schema, source, warn=warn), True
    table = read_table(data, reading)
    schema, rows = assign(table).with_axis(table)
    grid = rows.lay_out(schema.axis, schema.aggregate, repeats=True)
    return table, schema, iter([schema.filled(grid, table.notes, warn=warn)]), False


def store(grids: Iterable[AnyGrid], roles: Roles, source: str) -> Stored | None:
    """The grids as one, whose values are mapped from scratch files or stay on their workers; None if there are none."""
    held, local = by_place(grids)
    if not held:
        return _in_scratch_files(local, roles, source)
    found = gathered(held, roles)
    return None if found is None else Stored(*found)


def _in_scratch_files(grids: Iterable[Grid], roles: Roles, source: str) -> Stored | None:
    """The files have no names, so none can be left behind."""
    by_series, labels, changing = [], dict[str, pd.Index](), len(roles.past + roles.future)
    with using_scratch(source), ExitStack() as stack:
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
    ids, starts, sizes, lengths, *static = map(np.concatenate, zip(*by_series, strict=True))
    y = y.reshape(-1, len(roles.targets))
    values = dict(zip(roles.targets + roles.covariates, [*y.T, *columns, *static], strict=True))
    texts = {name: each.to_numpy(str) for name, each in labels.items()}
    offsets = np.r_[0, np.cumsum(sizes)]
    return Stored(replace(grid, ids=ids, starts=starts, offsets=offsets, values=values, labels=texts), y, lengths)


def remade(
    grid: Grid, roles: Roles, mapped: bool, change: Callable[[np.ndarray, Grid], tuple[Grid, T]]
) -> Iterator[tuple[AnyGrid, T]]:
    """What `change` gives for each block of a panel's grid, from the numbers of its series and their own grid."""
    if not mapped:
        return iter([change(np.arange(len(grid.ids)), grid)])

    def changed(series: np.ndarray) -> tuple[Grid, T]:
        return change(series, selected(grid, roles, series))

    return made(workers_with(grid), changed, blocks_of(grid), roles, partial(blocks_with, grid))


def blocks_of(grid: Grid) -> list[np.ndarray]:
    """The numbers of the series, in runs that are light on memory."""
    return pieces.runs_of(np.diff(grid.offsets))


def sample_of(grid: Grid, turn: int) -> np.ndarray:
    """The numbers of some series at random. The turns go through all of them."""
    order = np.random.default_rng(0).permutation(len(grid.ids))
    parts = np.array_split(order, min(len(order), -(-grid.offsets[-1] // _SAMPLE_ROWS)))
    return np.sort(parts[turn % len(parts)])
