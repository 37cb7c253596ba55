"""Grids whose rows stay on the workers of a cluster, while what is known of each series is here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin

from recurra.data import slicing
from recurra.data.grid import Grid
from recurra.data.roles import Roles
from recurra.io.workers import HERE, Kept, Needs, P, T, Workers, nothing

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class HeldGrid:
    """A grid on a worker.

    Attributes:
        outline: The grid without the values of its rows.
        lengths: Each series' steps up to its last target value.
    """

    whole: Kept[Grid]
    outline: Grid
    lengths: np.ndarray


AnyGrid = Grid | HeldGrid


def made(
    workers: Workers, function: Callable[[P], tuple[Grid, T]], parts: Iterable[P], roles: Roles, needs: Needs = nothing
) -> Iterator[tuple[AnyGrid, T]]:
    """`Workers.map` for a function that gives a grid and something small. On a cluster the grid stays there."""
    if not workers.remote:
        return map(function, parts)

    def outlined(part: P) -> tuple[Grid, tuple[Grid, np.ndarray, T]]:
        grid, small = function(part)
        values = {name: column if name in roles.static else np.zeros(0) for name, column in grid.values.items()}
        return grid, (replace(grid, values=values), slicing.lengths_of(grid, roles), small)

    kept = workers.keep(outlined, parts, needs)
    return ((HeldGrid(whole, outline, lengths), small) for whole, (outline, lengths, small) in kept)


def changed(
    function: Callable[[Grid], tuple[Grid, T]], grids: Iterable[AnyGrid], roles: Roles
) -> Iterator[tuple[AnyGrid, T]]:
    """`made`, from other grids and in the place where those are."""
    held, local = by_place(grids)
    if not held:
        return map(function, local)
    parts = [grid.whole for grid in held]
    return made(parts[0].workers(), lambda whole: function(whole()), parts, roles, lambda whole: [whole])


def by_place(grids: Iterable[AnyGrid]) -> tuple[list[HeldGrid], Iterator[Grid]]:
    """The grids if they are on workers, and the grids if they are here. Those are still made one at a time."""
    rest: Iterator[Any] = iter(grids)
    first = next(rest, None)
    if isinstance(first, HeldGrid):
        return [first, *rest], iter([])
    return [], chain([] if first is None else [first], rest)


def gathered(grids: Sequence[HeldGrid], roles: Roles) -> tuple[Grid, Any, np.ndarray] | None:
    """One grid of `HeldColumn`s, its targets as one more, and the series' lengths; None if there is no series."""
    if not (grids := [grid for grid in grids if len(grid.lengths)]):
        return None
    outline = slicing.joined([grid.outline for grid in grids], {})
    names = (*roles.targets, *roles.past, *roles.future)
    blocks = [grid.whole.derived(partial(_columns, names, outline.labels))[0] for grid in grids]
    edges = np.cumsum([0, *(grid.outline.offsets[-1] for grid in grids)])
    values: dict[str, Any] = {name: HeldColumn(blocks, edges, name) for name in names}
    grid = replace(outline, values=values | {name: outline.values[name] for name in roles.static})
    return grid, HeldColumn(blocks, edges, roles.targets), np.concatenate([grid.lengths for grid in grids])


def _columns(names: Sequence[str], labels: dict[str, np.ndarray], grid: Grid) -> Columns:
    known = {name: pd.Index(each, str) for name, each in labels.items()}
    return {name: slicing.recoded(grid, name, known) for name in names}


class HeldColumn(NDArrayOperatorsMixin):
    """It reads as an array does. Rows are fetched as they are asked for, and any other use fetches all of them.

    Args:
        edges: The first row of each block, and the end of the last.
        names: One column, or several that lie side by side.
    """

    dtype = np.dtype(float)

    def __init__(self, blocks: list[Kept[Columns]], edges: np.ndarray, names: str | tuple[str, ...]) -> None:
        self.blocks, self.edges, self.names = blocks, edges, names
        self.shape = (len(self),) if isinstance(names, str) else (len(self), len(names))

    def __len__(self) -> int:
        return int(self.edges[-1])

    @property
    def T(self) -> list["HeldColumn"]:
        """The columns that lie side by side."""
        return [HeldColumn(self.blocks, self.edges, name) for name in self.names]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options)

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, tuple):
            return self[:][index]
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index)
        rows = np.flatnonzero(rows) if rows.dtype == bool else np.where(rows < 0, rows + len(self), rows)
        flat = rows.ravel()
        owners = self.edges.searchsorted(flat, "right") - 1
        order, counts = np.argsort(owners, kind="stable"), np.bincount(owners)
        used = np.flatnonzero(counts)
        # All are asked for before any is waited for.
        parts = [
            self.blocks[at].derived(partial(_taken, self.names, flat[own] - self.edges[at]))[0]
            for at, own in zip(used, np.split(order, counts[used].cumsum())[:-1], strict=True)
        ]
        found = np.empty((len(flat), *self.shape[1:]))
        if parts:
            found[order] = np.concatenate([part() for part in parts])
        return found.reshape(rows.shape + self.shape[1:])


def _taken(names: str | tuple[str, ...], rows: np.ndarray, columns: Columns) -> np.ndarray:
    return columns[names][rows] if isinstance(names, str) else np.stack([columns[name][rows] for name in names], 1)


def _held_column(grid: Grid) -> HeldColumn | None:
    columns: Iterable[object] = grid.values.values()
    return next((column for column in columns if isinstance(column, HeldColumn)), None)


def workers_with(*grids: Grid) -> Workers:
    """The cluster that holds the rows of any of these grids, or else this process."""
    columns = [column for column in map(_held_column, grids) if column is not None]
    return columns[0].blocks[0].workers() if columns else HERE


def blocks_with(grid: Grid, series: np.ndarray) -> list[Kept[Columns]]:
    """The blocks on workers that have the rows of these series."""
    if (column := _held_column(grid)) is None:
        return []
    return [column.blocks[at] for at in np.unique(column.edges.searchsorted(grid.offsets[series], "right") - 1)]
