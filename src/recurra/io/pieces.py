"""Reads a table that is larger than memory, and regroups its rows by series, a piece at a time."""

import gzip
import os
import re
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recurra.errors import InputError
from recurra.io import files
from recurra.io.layout import locate
from recurra.io.numbers import read_labels
from recurra.io.table import Reading, Table

ROWS_AT_ONCE = 500_000
_MOST_ROWS_IN_MEMORY = 3_000_000
_MOST_BYTES_IN_MEMORY = 64 << 20  # of text
_ROW = "\0row"


def can_be_pieced(source: object) -> TypeGuard[str | os.PathLike[str]]:
    """Whether `source` is Parquet, a folder of it, or delimited text."""
    return isinstance(source, str | os.PathLike) and source != "-" and files.format_of(source) in ("parquet", "text")


def is_large(source: object) -> bool:
    """Whether it is better read a piece at a time."""
    if not can_be_pieced(source) or not (path := Path(source).expanduser()).exists():
        return False
    if files.format_of(source) == "text":
        return path.stat().st_size * (5 if path.suffix.lower() == ".gz" else 1) > _MOST_BYTES_IN_MEMORY
    with files.reading_from(source):
        return path.is_dir() or pq.read_metadata(path).num_rows > _MOST_ROWS_IN_MEMORY


def read_pieces(source: str | os.PathLike[str], reading: Reading) -> Generator[Table, None, None]:
    """The table's rows in order, numbered as in the whole."""
    path, blank = Path(source).expanduser(), Table(pd.DataFrame(), str(source), reading)
    with files.reading_from(source):
        pieces = _of_parquet(path, blank) if files.format_of(source) == "parquet" else _of_text(path, blank)
        yield from (piece for piece in pieces if len(piece.cells))


def _of_parquet(path: Path, blank: Table) -> Iterator[Table]:
    found = sorted(
        each.relative_to(path) for each in path.rglob("*") if files.format_of(each) == "parquet" and each.is_file()
    )
    parts = (
        [each for each in found if not any(name.startswith((".", "_")) for name in each.parts)]
        if path.is_dir()
        else [Path()]
    )
    row, names = 1, None
    for part in parts:
        keys = {
            key: unquote(value) for key, value in re.findall(r"([^/=]+)=([^/]*)/", part.as_posix())
        }  # as Hive names folders
        with pq.ParquetFile(path / part, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(ROWS_AT_ONCE):
                cells = files.tidy(batch.to_pandas(), row).assign(**keys)
                if set(cells) != (names := names or set(cells)):
                    raise InputError(f"{path / part} has other columns than the files before it. Give all the same.")
                row += len(cells)
                yield replace(blank, cells=cells, notes=[])


def _of_text(path: Path, blank: Table) -> Iterator[Table]:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        head = file.read(1 << 20)
    text, encoding = files.decoded(head[: head.rfind(b"\n") + 1] if b"\0" not in head and b"\n" in head else head, path)
    options, header = files.splitting(text, blank), None
    with pd.read_csv(
        path, encoding="utf-8" if encoding == "ascii" else encoding, chunksize=ROWS_AT_ONCE, **options
    ) as sheets:
        for sheet in sheets:
            piece, sheet = replace(blank, notes=[]), sheet.set_axis(sheet.index + 1)
            if header is None:
                row = locate(piece, sheet)
                header = sheet.loc[[] if row is None else [row]]
            else:
                locate(piece, pd.concat([header, sheet]), header.index.tolist())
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
        places, counts = list[tuple[int, int]](), pd.Series(dtype=np.int64)
        for piece in pieces:
            codes, ids = read_labels(piece, id)
            if (codes < 0).any():
                raise piece.error(id, piece.cells.index[codes.argmin()], "the series is not named. Fill it in.")
            counts = (
                pd.Series(np.bincount(codes), ids).add(counts, fill_value=0)
                if places
                else pd.Series(np.bincount(codes), ids)
            )
            cells = piece.cells[columns].assign(**{_ROW: piece.cells.index})
            plain = {name: object for name, kind in cells.dtypes.items() if isinstance(kind, pd.CategoricalDtype)}
            places.append(arrived.put(pa.Table.from_pandas(cells.astype(plain), preserve_index=False)))
        counts = counts.sort_index()
        group_of = pd.factorize((counts.cumsum() - counts) // ROWS_AT_ONCE)[0]
        groups: list[list[tuple[int, int]]] = [[] for _ in range(group_of[-1] + 1)]
        for place in places:
            rows = arrived.get(*place)
            codes, ids = read_labels(replace(piece, cells=rows.select([id]).to_pandas()), id)
            wanted = group_of[counts.index.get_indexer(ids)][codes]
            rows, sizes = rows.take(np.argsort(wanted, kind="stable")).replace_schema_metadata(), np.bincount(wanted)
            for group, end in zip(np.flatnonzero(sizes), np.cumsum(sizes[sizes > 0]), strict=True):
                groups[group].append(grouped.put(rows[end - sizes[group] : end]))
        arrived.close()

        def tables() -> Iterator[Table]:
            for parts in groups:
                rows = pa.concat_tables((grouped.get(*place) for place in parts), promote_options="permissive")
                yield replace(piece, cells=rows.to_pandas().set_index(_ROW), notes=[])

        yield tables
