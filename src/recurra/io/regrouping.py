"""Regroups the rows of a large table by series, in a scratch file or on the workers of a cluster."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recurra.errors import InputError
from recurra.io import pieces
from recurra.io.numbers import read_ids, stable_order
from recurra.io.table import Table
from recurra.io.workers import Kept, Workers

_ROW = "\0row"  # the column of row numbers, under a name that no text file can hold


class SortedPiece(NamedTuple):
    """Some rows in the order of their series, and by the id of each series, how many it has."""

    rows: Kept[pa.Table]
    counts: pd.Series


def sorted_by_series(piece: Table, id: str, columns: list[str]) -> tuple[pa.Table, pd.Series]:
    """The two halves of a `SortedPiece` with these columns, of which the id is the first.

    The rows are kept small, since on a cluster most of them travel: each id is held once for its whole run.
    """
    codes, ids = read_ids(piece, id)
    numbers = piece.cells.index.to_numpy()
    cells = piece.cells[columns].assign(**{_ROW: numbers.astype(np.min_scalar_type(numbers.max(initial=0)))})
    plain = {name: object for name, kind in cells.dtypes.items() if isinstance(kind, pd.CategoricalDtype)}
    rows = pa.Table.from_pandas(cells.astype(plain), preserve_index=False).replace_schema_metadata()
    rows = rows.take(stable_order(codes))
    return _with_ids(pc.run_end_encode, rows), pd.Series(np.bincount(codes), ids)


def _with_ids(change: Callable[[pa.ChunkedArray], pa.ChunkedArray], rows: pa.Table) -> pa.Table:
    return rows.set_column(0, rows.column_names[0], change(rows.column(0)))


@contextmanager
def using_scratch(source: str) -> Iterator[None]:
    """Turn the system's errors while scratch files are written into ours."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot prepare {source} in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with room."
        ) from None


def spool(stack: ExitStack, source: str) -> Callable[[pa.Table], Kept[pa.Table]]:
    """A function that keeps tables in a scratch file. That has no name, so nothing is left however the process ends."""
    with using_scratch(source):
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def put(table: pa.Table) -> Kept[pa.Table]:
        start = file.seek(0, os.SEEK_END)
        with using_scratch(source):
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            file.flush()
        return Kept(partial(_mapped_table, file, start, file.tell() - start))

    return put


def _mapped_table(file: IO[bytes], start: int, size: int) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(np.memmap(file, np.uint8, "r", start, size))).read_all()


def groups_of(sorted_pieces: Sequence[SortedPiece], workers: Workers) -> list[list[Kept[pa.Table]]]:
    """The rows in groups that are light on memory, in the order of their ids. Each series is whole in one group."""
    counts = sorted_pieces[0].counts
    for piece in sorted_pieces[1:]:
        counts = piece.counts.add(counts, fill_value=0)
    counts = counts.sort_index()
    sizes = counts.to_numpy(np.int64)
    runs = pieces.runs_of(sizes)
    if workers.remote and len(runs) > 1:  # the first stays as it is, since the frequency is read from it
        rest = sizes[len(runs[0]) :]
        count = min(len(runs) - 1, pieces.tasks_for(rest.sum(), workers.threads()))
        runs = [runs[0], *(len(runs[0]) + run for run in pieces.runs_of(rest, count))]
    group_of = np.repeat(np.arange(len(runs)), list(map(len, runs)))
    groups: list[list[Kept[pa.Table]]] = [[] for _ in runs]
    for rows, own in sorted_pieces:
        shares = np.bincount(group_of[counts.index.get_indexer(own.index)], own).astype(np.int64)
        ends, used = shares.cumsum(), np.flatnonzero(shares)
        parts = rows.derived(*(partial(_rows_between, ends[group] - shares[group], ends[group]) for group in used))
        for group, part in zip(used, parts, strict=True):
            groups[group].append(part)
    return groups


def _rows_between(first: int, end: int, rows: pa.Table) -> pa.Table:
    # A copy, since a slice would keep all the other rows in memory.
    columns = [pa.concat_arrays(column.chunks) for column in rows[first:end].columns]
    return pa.table(columns, schema=rows.schema)


def table_of(group: Iterable[Kept[pa.Table]], like: Table) -> Table:
    """A group's rows, with no notes yet."""
    rows = pa.concat_tables((_with_ids(pc.run_end_decode, part()) for part in group), promote_options="permissive")
    cells = rows.to_pandas().astype({_ROW: np.int64}).set_index(_ROW)
    return replace(like, cells=cells, notes=[], settled=dict(like.settled))
