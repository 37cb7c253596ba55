"""Splits a Parquet table into portions, which the workers of a cluster read where it lies."""

from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.errors import InputError
from recurra.io import files, pieces
from recurra.io.parquet import ALL_ROWS, ParquetFiles, Stretch, is_parquet
from recurra.io.places import Place, find, is_glob, is_url, is_web, name_of, reaching
from recurra.io.table import Reading, Table
from recurra.io.workers import Workers

_FILES_AT_ONCE = 64  # whose sizes one task looks up


class Portion(NamedTuple):
    """The part of a Parquet table that one task reads, and the number of its first row in the whole."""

    stretches: list[Stretch]
    first_row: int


class ParquetPieces:
    """A Parquet table that the workers of a cluster read where it lies."""

    def __init__(self, source: Place, reading: Reading) -> None:
        self.source = source
        self.blank = Table(pd.DataFrame(), name_of(source), reading)
        with self._reading():
            self.files = ParquetFiles.at(source)
        self.names: set[str] | None = None

    def _reading(self) -> AbstractContextManager[None]:
        return reaching(self.source, "read") if is_url(self.source) else files.reading_from(self.source)

    def first(self) -> Table | None:
        """The first of `read_pieces`, whose columns all the others must have; None if there are no rows."""
        with self._reading():
            cells = next(self.files.read(pieces.ROWS_AT_ONCE), None)
        if cells is None:
            return None
        self.names = set(cells)
        return replace(self.blank, cells=cells, notes=[], settled={})

    def portions(self, workers: Workers) -> list[Portion]:
        """Runs of row groups, as many for each thread as for any other."""
        paths = list(self.files.folders)
        batches = [paths[at : at + _FILES_AT_ONCE] for at in range(0, len(paths), _FILES_AT_ONCE)]
        counts = list(chain.from_iterable(workers.map(self._row_counts, batches)))
        groups = [(path, at) for path, own in zip(paths, counts, strict=True) for at, size in enumerate(own) if size]
        sizes = np.array([size for own in counts for size in own if size])
        firsts, portions = 1 + sizes.cumsum() - sizes, []
        for run in pieces.runs_of(sizes, pieces.tasks_for(sizes.sum(), workers.threads())):
            by_file = groupby((groups[at] for at in run), key=lambda group: group[0])
            stretches = [Stretch(path, [at for _, at in own]) for path, own in by_file]
            portions.append(Portion(stretches, int(firsts[run[0]])))
        return portions

    def _row_counts(self, paths: list[str]) -> list[list[int]]:
        with self._reading():
            try:
                return list(map(self.files.row_counts, paths))
            except FileNotFoundError:
                raise InputError(
                    f"A worker cannot find the files of {self.blank.source}. Put them on a disk that all the workers "
                    "share or in an object store, or read them in this process with mapped=False."
                ) from None

    def read(self, portion: Portion) -> Table:
        """Its rows, numbered as in the whole."""
        with self._reading():
            (cells,) = self.files.read(ALL_ROWS, *portion, self.names)
        return replace(self.blank, cells=cells, notes=[], settled={})


def is_parquet_table(source: Place) -> bool:
    """Whether `read_pieces` would take it for Parquet, in a place that can be read a part at a time."""
    if is_web(source):
        return False
    if files.format_of(source) == "parquet":
        return True
    if not (is_url(source) or is_glob(source)):
        return False
    found = find(source)
    with reaching(source, "read"):
        return any(is_parquet(path, found.system) for path in found.sizes) if is_glob(source) else bool(found.root)
