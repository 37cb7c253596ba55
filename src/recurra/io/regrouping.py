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

from recurra.errors import InputError
from recurra.io import pieces
from recurra.io.numbers import read_ids, stable_order
from recurra.io.table import Table
from recurra.io.workers import Kept

_ROW = "\0row"  # the column of row numbers, under a name that no text file can hold


class SortedPiece(NamedTuple):
    """Some rows in the order of their series, and by the id of each series, how many it has."""

    rows: Kept[pa.Table]
    counts: pd.Series


def sorted_by_series(piece: Table, id: str, columns: list[str]) -> tuple[pa.Table, pd.Series]:
    """The two halves of a `SortedPiece` with these columns."""
    codes, ids = read_ids(piece, id)
    cells = piece.cells[columns].assign(**{_ROW: piece.cells.index})
    plain = {name: object for name, kind in cells.dtypes.items() if isinstance(kind, pd.CategoricalDtype)}
    rows = pa.Table.from_pandas(cells.astype(plain), preserve_index=False).replace_schema_metadata()
    return rows.take(stable_order(codes)), pd.Series(np.bincount(codes), ids)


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


def groups_of(sorted_pieces: Sequence[SortedPiece]) -> list[list[Kept[pa.Table]]]:
    """The rows in groups that are light on memory, in the order of their ids. Each series is whole in one group."""
    counts = sorted_pieces[0].counts
    for piece in sorted_pieces[1:]:
        counts = piece.counts.add(counts, fill_value=0)
    counts = counts.sort_index()
    runs = pieces.runs_of(counts.to_numpy(np.int64))
    group_of = np.repeat(np.arange(len(runs)), list(map(len, runs)))
    groups: list[list[Kept[pa.Table]]] = [[] for _ in runs]
    for rows, own in sorted_pieces:
        sizes = np.bincount(group_of[counts.index.get_indexer(own.index)], own).astype(np.int64)
        ends, used = sizes.cumsum(), np.flatnonzero(sizes)
        parts = rows.derived(*(partial(_rows_between, ends[group] - sizes[group], ends[group]) for group in used))
        for group, part in zip(used, parts, strict=True):
            groups[group].append(part)
    return groups


def _rows_between(first: int, end: int, rows: pa.Table) -> pa.Table:
    # A copy, since a slice would keep all the other rows in memory.
    columns = [pa.concat_arrays(column.chunks) for column in rows[first:end].columns]
    return pa.table(columns, schema=rows.schema)


def table_of(group: Iterable[Kept[pa.Table]], like: Table) -> Table:
    """A group's rows, with no notes yet."""
    rows = pa.concat_tables((part() for part in group), promote_options="permissive")
    return replace(like, cells=rows.to_pandas().set_index(_ROW), notes=[], settled=dict(like.settled))
