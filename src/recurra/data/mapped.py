"""`MappedPanel`: a panel whose values lie in memory-mapped scratch files."""

import copy
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from recurra.data.grid import Grid, grid_on
from recurra.data.panel import NoValues, Panel, Schema
from recurra.errors import InputError
from recurra.io import pieces
from recurra.io.table import Table

_SAMPLE_ROWS = 1_000_000


class MappedPanel(Panel):
    """It is prepared, cut and read some series at a time. One series must fit in memory."""

    mapped = True

    def prepare(self, first: Table, rest: Iterator[Table], schema: Schema) -> None:
        """Set it up from the pieces of a table, the first of which has been given the schema's roles."""
        notes, roles = first.notes, schema.given

        def assigned() -> Iterator[Table]:
            for piece in rest:
                piece.settled = first.settled
                schema.assign(piece)
                notes.extend(piece.notes)
                yield piece

        def blocks() -> Iterator[Panel]:
            assert roles.id
            for table in pieces.by_series(
                chain([first], assigned()), roles.id, [roles.id, roles.time, *roles.targets, *roles.covariates]
            ):
                block = Panel.__new__(Panel)
                try:
                    if hasattr(self, "schema"):
                        block.hold(
                            table, self.schema, grid_on(table, roles, self.schema.axis, schema.aggregate, repeats=True)
                        )
                    else:
                        block.lay_out(table, schema)
                        self.roles, self.schema, self.holidays = roles, block.schema, schema.holidays
                    yield block
                except NoValues:
                    table.notes.append(f"Left out {table.cells[roles.id].nunique():,} series with no values.")
                notes.extend(table.notes)

        self.source, self.backend = first.source, first.backend
        self._store(blocks(), "")
        self.notes = _merged(notes)

    def _store(self, blocks: Iterable[Panel], description: str) -> None:
        """Write the blocks' values end to end, and map them. The files have no name, so none can be left behind."""
        by_series, labels = [], dict[str, pd.Index]()
        try:
            with ExitStack() as stack:
                scratch: list[Any] = []
                for block in blocks:
                    grid, roles = block.grid, block.roles
                    columns = [_recoded(grid, name, labels) for name in roles.covariates]
                    changing = len(roles.past + roles.future)
                    by_series.append([grid.ids, grid.starts, np.diff(grid.offsets), block.lengths, *columns[changing:]])
                    scratch = scratch or [stack.enter_context(tempfile.TemporaryFile()) for _ in range(1 + changing)]
                    for file, column in zip(scratch, [block.y, *columns[:changing]], strict=True):
                        file.write(column.tobytes())
                        file.flush()
                if not scratch:
                    raise InputError(f"There are no values {description} in {self.source}.")
                y, *columns = (np.asarray(np.memmap(file, float, "r")) for file in scratch)
        except OSError as error:
            raise InputError(
                f"Cannot prepare {self.source} in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room."
            ) from None
        ids, starts, sizes, self.lengths, *static = map(np.concatenate, zip(*by_series, strict=True))
        self.y = y.reshape(-1, len(roles.targets))
        values = dict(zip(roles.targets + roles.covariates, [*self.y.T, *columns, *static], strict=True))
        texts = {name: each.to_numpy(str) for name, each in labels.items()}
        self.grid = Grid(grid.axis, ids, starts, np.r_[0, np.cumsum(sizes)], values, texts)

    def blocks(self) -> Iterator[tuple[np.ndarray, Panel]]:
        firsts = np.flatnonzero(np.diff(self.grid.offsets[:-1] // pieces.ROWS_AT_ONCE)) + 1
        return ((series, self.select(series)) for series in np.split(np.arange(len(self)), firsts))

    def sample(self, turn: int = 0) -> Panel:
        order = np.random.default_rng(0).permutation(len(self))
        parts = np.array_split(order, min(len(self), -(-self.grid.offsets[-1] // _SAMPLE_ROWS)))
        return self.select(np.sort(parts[turn % len(parts)]))

    def _each(self, change: Callable[[np.ndarray, Panel], Panel], description: str) -> Self:
        def changed() -> Iterator[Panel]:
            for series, block in self.blocks():
                try:
                    yield change(series, block)
                except NoValues:
                    continue

        panel = copy.copy(self)
        panel.__dict__.pop("season", None)
        panel._store(changed(), description)
        return panel

    def since(self, time: Any) -> Self:
        return self._each(lambda _, block: block.since(time), f"from {time} on")

    def cut(self, lengths: np.ndarray, description: str = "there") -> Self:
        return self._each(lambda series, block: block.cut(lengths[series]), description)


def _recoded(grid: Grid, name: str, labels: dict[str, pd.Index]) -> np.ndarray:
    """A block's column, with its labels numbered among those of all blocks so far."""
    if name not in grid.labels:
        return grid.values[name]
    own = pd.Index(grid.labels[name], str)
    labels[name] = labels.get(name, own).union(own, sort=False)
    return np.r_[labels[name].get_indexer(own), np.nan][np.nan_to_num(grid.values[name], nan=-1).astype(int)]


def _merged(notes: list[str]) -> list[str]:
    """One note of each kind, with the counts of all the pieces added up."""
    kinds: dict[str, tuple[str, int]] = {}
    for note in notes:
        match = re.match(r"([^\d']*)(\d[\d,]*) ((?:repeated )?(?:step|time|row|serie|repeat))", note)
        key, count = (match[1] + match[3], int(match[2].replace(",", ""))) if match else (note, 0)
        first, total = kinds.get(key, (note, 0))
        kinds[key] = first, total + count
    return [re.sub(r"\d[\d,]*", f"{total:,}", note, count=1) if total else note for note, total in kinds.values()]
