"""Takes a `Grid` apart and puts grids together. Nothing here changes the grid that it is given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.data.clock import ranges
from recurra.data.grid import Grid
from recurra.data.roles import Roles


def _observed(grid: Grid, roles: Roles) -> np.ndarray:
    return np.flatnonzero(~np.all([np.isnan(grid.values[name]) for name in roles.targets], axis=0))


def lengths_of(grid: Grid, roles: Roles) -> np.ndarray:
    """Each series' steps up to its last target value."""
    seen = np.r_[-1, _observed(grid, roles)]
    return (seen[seen.searchsorted(grid.offsets[1:]) - 1] + 1 - grid.offsets[:-1]).clip(min=0)


def empty_ends(grid: Grid, roles: Roles) -> tuple[dict[object, int], dict[object, int]]:
    """By series, how many steps come before its first target value and after its last. Those with 0 are left out."""
    seen, starts, ends = np.r_[-1, _observed(grid, roles), grid.offsets[-1]], grid.offsets[:-1], grid.offsets[1:]
    before, after = seen[seen.searchsorted(starts)] - starts, ends - 1 - seen[seen.searchsorted(ends) - 1]
    first, last = (dict(zip(grid.ids[each > 0], each[each > 0].tolist(), strict=True)) for each in (before, after))
    return first, last


def selected(
    grid: Grid, roles: Roles, series: np.ndarray, skip: np.ndarray | int = 0, sizes: np.ndarray | None = None
) -> Grid:
    """These series, from step `skip` of each on. Given `sizes`, they have that many steps, missing past their ends."""
    held = (np.diff(grid.offsets)[series] - skip).clip(min=0)
    sizes = held if sizes is None else sizes
    held, offsets = np.minimum(held, sizes), np.r_[0, np.cumsum(sizes)]
    rows, values = ranges(grid.offsets[series] + skip, held), {}
    for name, column in grid.values.items():
        values[name] = np.asarray(column[series if name in roles.static else rows])
        if name not in roles.static and len(rows) < offsets[-1]:
            values[name], known = np.full(offsets[-1], np.nan), values[name]
            values[name][ranges(offsets[:-1], held)] = known
    starts = grid.starts[series] + skip * grid.axis.step
    return replace(grid, ids=grid.ids[series], starts=starts, offsets=offsets, values=values)


def trimmed(grid: Grid, roles: Roles, skip: np.ndarray | int = 0) -> Grid:
    """Each series from its first target value at or after step `skip`. Those with none are dropped."""
    seen = np.r_[_observed(grid, roles), grid.offsets[-1]]
    firsts = seen[seen.searchsorted(np.minimum(grid.offsets[:-1] + np.maximum(skip, 0), grid.offsets[-1]))]
    kept = np.flatnonzero(firsts < grid.offsets[1:])
    if np.array_equal(firsts[kept], grid.offsets[:-1]):
        return grid
    return selected(grid, roles, kept, (firsts - grid.offsets[:-1])[kept])


class Remainder(NamedTuple):
    """What `trimmed` takes from a grid.

    Attributes:
        seen: The targets that have a value in any series.
        empty: The series without any, if there are such.
        before, after: The `empty_ends`.
    """

    seen: set[str]
    empty: list[Grid]
    before: dict[object, int]
    after: dict[object, int]


def with_remainder(grid: Grid, roles: Roles) -> tuple[Grid, Remainder]:
    """The `trimmed` grid, and what it lacks."""
    kept, seen = trimmed(grid, roles), {name for name in roles.targets if not np.isnan(grid.values[name]).all()}
    empty = []
    if len(kept.ids) < len(grid.ids):
        empty.append(selected(grid, roles, np.flatnonzero(lengths_of(grid, roles) == 0)))
    return kept, Remainder(seen, empty, *empty_ends(grid, roles))


def hidden(grid: Grid, roles: Roles, lengths: np.ndarray) -> Grid:
    """The grid without the targets and `past` values that follow each series' first `lengths` steps."""
    sizes = np.diff(grid.offsets)
    known = np.arange(grid.offsets[-1]) < np.repeat(grid.offsets[:-1] + lengths, sizes)
    values = {name: np.where(known, grid.values[name], np.nan) for name in roles.targets + roles.past}
    return trimmed(replace(grid, values=grid.values | values), roles)


def recoded(grid: Grid, name: str, labels: dict[str, pd.Index]) -> np.ndarray:
    """A column, with its labels numbered by their positions in `labels`. Those that are new there are added."""
    if name not in grid.labels:
        return grid.values[name]
    own = pd.Index(grid.labels[name], str)
    labels[name] = labels.get(name, own).union(own, sort=False)
    return np.r_[labels[name].get_indexer(own), np.nan][np.nan_to_num(grid.values[name], nan=-1).astype(int)]


def joined(grids: Sequence[Grid], known: dict[str, np.ndarray]) -> Grid:
    """The series of several grids in one. The `known` labels keep their numbers."""
    labels = {name: pd.Index(each, str) for name, each in known.items()}
    values = {name: np.concatenate([recoded(grid, name, labels) for grid in grids]) for name in grids[0].values}
    return replace(
        grids[0],
        ids=np.concatenate([grid.ids for grid in grids]),
        starts=np.concatenate([grid.starts for grid in grids]),
        offsets=np.r_[0, np.cumsum(np.concatenate([np.diff(grid.offsets) for grid in grids]))],
        values=values,
        labels={name: each.to_numpy(str) for name, each in labels.items()},
    )


def upcoming(grid: Grid, roles: Roles, end: int) -> Grid:
    """Of series without a target value, those that have rows after the unit `end` or a static value, from there on."""
    skip = ((end - grid.starts) // grid.axis.step + 1).clip(min=0)
    sizes = np.diff(grid.offsets) - skip
    kept = np.flatnonzero(np.any([sizes > 0, *(~np.isnan(grid.values[name]) for name in roles.static)], axis=0))
    return selected(grid, roles, kept, skip[kept], sizes[kept].clip(min=1))


def long_table(grid: Grid, roles: Roles, *, keep_gaps: bool) -> pd.DataFrame:
    """A row for each step that has a value and, if `keep_gaps`, for those without one within a series' history."""
    sizes = np.diff(grid.offsets)
    series, positions = np.repeat(np.arange(len(sizes)), sizes), ranges(np.zeros_like(sizes), sizes)
    columns = {roles.id: grid.ids[series]} if roles.id else {}
    columns[roles.time] = grid.axis.times(grid.starts[series] + positions * grid.axis.step)
    for name, values in grid.values.items():
        values = values[series] if name in roles.static else np.asarray(values)
        if name in grid.labels:
            values = pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), grid.labels[name])
        columns[name] = values
    frame = pd.DataFrame(columns)
    kept = frame[[*roles.targets, *roles.past, *roles.future]].notna().any(axis=1) | (positions == 0)
    return frame[kept | (keep_gaps & (positions < lengths_of(grid, roles)[series]))].reset_index(drop=True)
