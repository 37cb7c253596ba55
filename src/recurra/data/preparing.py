"""Prepares a table that is larger than memory some series at a time, in this process or on a cluster."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import reduce
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from recurra.data.axis import Axis
from recurra.data.events import Events
from recurra.data.frequency import infer_axis, same_pace, skips_times
from recurra.data.grid import Grid, SortedRows
from recurra.data.held import AnyGrid, made
from recurra.data.plausibility import notes_on_unused_columns, require_no_strays
from recurra.data.schema import UNKNOWN, Schema
from recurra.errors import InputError
from recurra.io import pieces
from recurra.io.notes import Tally
from recurra.io.places import Place
from recurra.io.portions import ParquetPieces, Portion
from recurra.io.regrouping import SortedPiece, groups_of, sorted_by_series, spool, table_of
from recurra.io.table import Reading, Table
from recurra.io.workers import HERE, Kept, Workers

Group = list[Kept[pa.Table]]
Remarks = tuple[list[str], dict[str, str]]  # a table's notes, and what it has settled


def _sorted(piece: Table, schema: Schema) -> tuple[pa.Table, pd.Series]:
    roles = schema.given
    assert roles.id
    return sorted_by_series(piece, roles.id, [roles.id, roles.time, *roles.targets, *roles.covariates])


class LocalSource:
    """A table that this process reads from its start to its end, into a scratch file."""

    workers = HERE

    def __init__(self, place: Place, reading: Reading, stack: ExitStack) -> None:
        self._stack = stack
        self._pieces = stack.enter_context(closing(pieces.read_pieces(place, reading)))

    def first(self) -> Table | None:
        """Its first piece, if it has rows."""
        return next(self._pieces, None)

    def sorted_pieces(self, first: Table, schema: Schema) -> Iterator[SortedPiece]:
        """All of its pieces. The first has been given the schema's roles, and gets the notes of the others."""

        def assigned(piece: Table) -> Table:
            piece.settled = first.settled
            schema.assign(piece)
            first.notes.extend(piece.notes)
            return piece

        put = spool(self._stack, first.source)
        for piece in chain([first], map(assigned, self._pieces)):
            rows, counts = _sorted(piece, schema)
            yield SortedPiece(put(rows), counts)


class ClusterSource:
    """A Parquet table of which each worker reads and keeps some portions. It has the calls of `LocalSource`."""

    def __init__(self, place: Place, reading: Reading, workers: Workers) -> None:
        self.workers = workers
        self._table = ParquetPieces(place, reading)

    def first(self) -> Table | None:
        return self._table.first()

    def sorted_pieces(self, first: Table, schema: Schema) -> Iterator[SortedPiece]:
        table, settled = self._table, first.settled

        def read(portion: Portion) -> tuple[pa.Table, tuple[pd.Series, list[str]]]:
            piece = replace(table.read(portion), settled=settled)
            schema.assign(piece)
            rows, counts = _sorted(piece, schema)
            return rows, (counts, piece.notes)

        first.notes[:] = _without_counts(first.notes)  # since its rows are read again
        for rows, (counts, notes) in self.workers.keep(read, table.portions(self.workers)):
            first.notes.extend(notes)
            yield SortedPiece(rows, counts)


def prepared(
    first: Table, schema: Schema, source: LocalSource | ClusterSource, *, warn: bool
) -> tuple[Schema, Iterator[AnyGrid]]:
    """The schema with its axis, and the grids of some series each.

    Args:
        first: The first piece of the table, which has been given the schema's roles. It gets the notes of all.
        warn: That of `Schema.filled`.
    """
    roles, workers = schema.given, source.workers
    if schema.axis is UNKNOWN and first.cells.shape[1] > 2 + len(roles.targets + roles.covariates):
        trial = replace(first, notes=[], settled=dict(first.settled))
        with suppress(InputError):  # a piece may not settle how its times are written
            first.notes.extend(notes_on_unused_columns(SortedRows(trial, roles)))
    groups = groups_of(list(source.sorted_pieces(first, schema)), workers)
    like = replace(first, cells=pd.DataFrame())

    def opening(group: Group) -> tuple[Schema, list[str]]:
        table = table_of(group, like)
        return schema.with_axis(table)[0], table.notes

    ((found, notes),) = workers.map(opening, groups[:1], list)
    first.notes.extend(_without_counts(notes))
    first.settled.update(found.settled)

    def rows_of(group: Group) -> SortedRows:
        rows = SortedRows(table_of(group, like), roles)
        rows.match(found.axis, schema.aggregate)
        require_no_strays(rows, found.axis, schema.aggregate == "sum")
        return rows

    def distinct(times: Callable[[SortedRows], pd.Index]) -> Iterator[pd.Index]:
        return workers.map(lambda group: times(rows_of(group)).unique(), groups, list)

    axis, events = found.axis, None
    if schema.aggregate is not None:
        events = Events(axis)
        for times in distinct(lambda rows: rows.times[rows.observed()]):
            events.add(times)
    elif skips_times(axis) and schema.freq is None and axis != schema.axis:
        axis = _axis_of_all(axis, distinct(lambda rows: rows.times))
    final = replace(found, axis=axis, settled=first.settled)

    def laid_out(group: Group) -> tuple[Grid, Remarks]:
        rows = rows_of(group)
        grid = rows.lay_out(axis, schema.aggregate, repeats=True, events=events)
        return final.filled(grid, rows.table.notes, warn=warn), (rows.table.notes, rows.table.settled)

    def grids() -> Iterator[AnyGrid]:
        for grid, (notes, settled) in made(workers, laid_out, groups, roles, list):
            first.notes.extend(notes)
            first.settled.update(settled)
            yield grid

    return final, grids()


def _without_counts(notes: list[str]) -> list[str]:
    return [note for note in notes if not isinstance(note, Tally)]


def _axis_of_all(axis: Axis, parts: Iterator[pd.Index]) -> Axis:
    """The first series may be closed at times when later ones are open."""
    times = reduce(pd.Index.union, (times.sort_values() for times in parts))
    pooled = infer_axis(times, np.zeros(len(times), int))
    return pooled if same_pace(pooled, axis) else axis
