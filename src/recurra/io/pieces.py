"""Reads a table that is larger than memory, a piece at a time."""

import gzip
import os
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard

import numpy as np
import pandas as pd

from recurra.io import files
from recurra.io.delimited import splitting
from recurra.io.layout import locate
from recurra.io.parquet import SUFFIXES, ParquetFiles
from recurra.io.places import Place, fetched, find, is_glob, is_url, name_of, path_of
from recurra.io.sql import Query
from recurra.io.table import Reading, Table

ROWS_AT_ONCE = 500_000  # enough to hide the fixed cost of a piece
# Reading a table whole is quicker, but takes many times its size in memory. Past these sizes that costs too much.
_MOST_ROWS_IN_MEMORY, _MOST_BYTES_IN_MEMORY = 3_000_000, 64 << 20
_PIECES_IN_A_TASK = 4  # each task that reads may need one more for each that regroups, so there should be few
_GZIP_RATIO = 5  # about how far a table of numbers shrinks
_BYTES_AT_ONCE = 1 << 20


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
            yield from (replace(blank, cells=cells, notes=[]) for cells in ParquetFiles.at(path).read(ROWS_AT_ONCE))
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


def runs_of(sizes: np.ndarray, count: int | None = None) -> list[np.ndarray]:
    """The positions of things with so many rows each, in about `count` equal runs; by default light on memory."""
    total = max(1, int(sizes.sum()))
    numbers = (sizes.cumsum() - sizes) * (count or -(-total // ROWS_AT_ONCE)) // total
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(numbers)) + 1)


def tasks_for(rows: int, threads: int) -> int:
    """Into how many tasks a cluster splits so many rows: as many for each thread as for any other."""
    return threads * -(-rows // (threads * _PIECES_IN_A_TASK * ROWS_AT_ONCE))
