"""Reads a table that is larger than memory, and regroups its rows by series, a piece at a time."""

import gzip
import os
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard

import numpy as np
import pandas as pd
import pyarrow as pa

from recurra.io import files
from recurra.io.delimited import splitting
from recurra.io.layout import locate
from recurra.io.numbers import read_ids
from recurra.io.parquet import SUFFIXES, read_parquet
from recurra.io.places import Place, fetched, find, is_glob, is_url, name_of, path_of
from recurra.io.sql import Query
from recurra.io.table import Reading, Table

ROWS_AT_ONCE = 500_000  # enough to hide the fixed cost of a piece
# Reading a table whole is quicker, but takes many times its size in memory. Past these sizes that costs too much.
_MOST_ROWS_IN_MEMORY, _MOST_BYTES_IN_MEMORY = 3_000_000, 64 << 20
_GZIP_RATIO = 5  # about how far a table of numbers shrinks
_BYTES_AT_ONCE = 1 << 20
_ROW = "\0row"  # the column of row numbers, under a name that no text file can hold


def can_be_pieced(source: object) -> TypeGuard[Place]:
    """Whether `source` is Parquet, a folder of it, or delimited text."""
    if not isinstance(source, str | os.PathLike) or isinstance(source, Query) or source == "-":
        return False
    return files.format_of(source) in ("parquet", "text")


def is_large(source: object) -> bool:
    """Whether it is better read a piece at a time."""
    if not can_be_pieced(source):
        return False
    path = path_of(source)
    if is_url(source) or is_glob(source):
        size = sum(find(source).sizes.values())
    elif not path.exists():
        return False
    elif files.format_of(source) == "parquet":
        import pyarrow.parquet as pq  # slow to import

        with files.reading_from(source):
            return path.is_dir() or pq.read_metadata(path).num_rows > _MOST_ROWS_IN_MEMORY
    else:
        size = path.stat().st_size
    compressed = path.suffix.lower() in (".gz", *SUFFIXES) or (is_url(source) and not path.suffix)
    return size * (_GZIP_RATIO if compressed else 1) > _MOST_BYTES_IN_MEMORY


def read_pieces(source: Place, reading: Reading) -> Generator[Table, None, None]:
    """The table's rows in order, numbered as in the whole."""
    whole, names, last = Table(pd.DataFrame(), name_of(source), reading), None, 0
    with fetched(source) as local:
        paths = files.to_read(source, local)
        for path, name in paths.items():
            before = last
            for piece in _of_file(path, Table(pd.DataFrame(), name, reading)):
                if len(paths) > 1:
                    names = names or list(piece.cells)
                    piece.cells, piece.source = whole.continue_with(piece, before, names), whole.source
                    piece.files, last = whole.files, int(piece.cells.index.max())
                yield piece


def _of_file(path: Path, blank: Table) -> Iterator[Table]:
    with files.reading_from(blank.source, path):
        if files.format_of(path) == "parquet":
            yield from (replace(blank, cells=cells, notes=[]) for cells in read_parquet(path, ROWS_AT_ONCE))
        else:
            yield from (piece for piece in _of_text(path, blank) if len(piece.cells))


def _of_text(path: Path, blank: Table) -> Iterator[Table]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        head = file.read(_BYTES_AT_ONCE)
        head += b"" if b"\0" in head else file.readline(_BYTES_AT_ONCE)
        text, encoding = files.decoded(head, path, blank.reading.encoding)
        # The first letter that tells UTF-8 from Windows-1252 may be anywhere.
        while encoding == "utf-8" and (block := file.read(_BYTES_AT_ONCE) + file.readline(_BYTES_AT_ONCE)):
            encoding = encoding if block.isascii() else files.decoded(block, path, blank.reading.encoding)[1]
    split, header = splitting(text, blank), None
    with pd.read_csv(path, encoding=encoding, chunksize=ROWS_AT_ONCE, **split.options) as sheets:
        for sheet in sheets:
            piece = replace(blank, notes=[] if header else blank.notes)
            header = locate(piece, split.sheet(sheet), header)
            yield piece


class _Spool:
    """Tables in a scratch file that has no name, so that nothing is left however the process ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (see close)

    def put(self, table: pa.Table) -> tuple[int, int]:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return self.file.seek(0, os.SEEK_END), self.file.write(sink.getvalue())

    def get(self, start: int, size: int) -> pa.Table:
        self.file.seek(start)
        return pa.ipc.open_stream(self.file.read(size)).read_all()

    def close(self) -> None:
        self.file.close()


@contextmanager
def by_series(pieces: Iterable[Table], id: str, columns: list[str]) -> Iterator[Callable[[], Iterator[Table]]]:
    """Regroup these `columns`, so that each series is whole in one table and the tables are in the order of their ids.

    Yields:
        A function that goes through the tables. It may be called more than once.
    """
    with closing(_Spool()) as arrived, closing(_Spool()) as grouped:
        stored, counts = list[tuple[int, int]](), pd.Series(dtype=np.int64)
        for piece in pieces:
            codes, ids = read_ids(piece, id)
            own = pd.Series(np.bincount(codes), ids)
            counts = own.add(counts, fill_value=0) if stored else own
            cells = piece.cells[columns].assign(**{_ROW: piece.cells.index})
            plain = {name: object for name, kind in cells.dtypes.items() if isinstance(kind, pd.CategoricalDtype)}
            stored.append(arrived.put(pa.Table.from_pandas(cells.astype(plain), preserve_index=False)))
        counts = counts.sort_index()
        group_of = pd.factorize((counts.cumsum() - counts) // ROWS_AT_ONCE)[0]
        groups: list[list[tuple[int, int]]] = [[] for _ in range(group_of[-1] + 1)]
        for extent in stored:
            rows = arrived.get(*extent)
            codes, ids = read_ids(replace(piece, cells=rows.select([id]).to_pandas()), id)
            wanted = group_of[counts.index.get_indexer(ids)][codes]
            rows, sizes = rows.take(np.argsort(wanted, kind="stable")).replace_schema_metadata(), np.bincount(wanted)
            for group, end in zip(np.flatnonzero(sizes), np.cumsum(sizes[sizes > 0]), strict=True):
                groups[group].append(grouped.put(rows[end - sizes[group] : end]))
        arrived.close()

        def tables() -> Iterator[Table]:
            for parts in groups:
                rows = pa.concat_tables((grouped.get(*extent) for extent in parts), promote_options="permissive")
                yield replace(piece, cells=rows.to_pandas().set_index(_ROW), notes=[])

        yield tables
