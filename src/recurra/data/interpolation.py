"""Fills the short gaps in known-ahead numbers, and the steps between the readings of a coarser feed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recurra.data.grid import Grid
from recurra.data.roles import Roles
from recurra.data.slicing import lengths_of
from recurra.io.notes import Tally

SHORT_GAP = 3  # steps


class Interpolated(NamedTuple):
    """A grid, a note on each column that was filled, and those of the notes that concern the steps ahead."""

    grid: Grid
    notes: list[str]
    ahead: list[str]


def interpolated(grid: Grid, roles: Roles) -> Interpolated:
    """Draw straight lines across such gaps in the `future` columns. Labels, and flags of 0 and 1, stay as they are."""
    found = Interpolated(replace(grid, values=dict(grid.values)), [], [])
    names = [name for name in roles.future if name not in grid.labels and np.isnan(grid.values[name]).any()]
    if not names:
        return found
    ahead = np.arange(grid.offsets[-1]) >= np.repeat(grid.offsets[:-1] + lengths_of(grid, roles), np.diff(grid.offsets))
    needed = ahead | np.any([~np.isnan(grid.values[name]) for name in roles.targets], axis=0)
    for name in names:
        column = grid.values[name]
        if np.isin(column[~np.isnan(column)], (0, 1)).all():
            continue
        rows, values = _filled(column, grid.offsets, np.flatnonzero(needed & np.isnan(column)))
        if len(rows):
            found.grid.values[name] = column.copy()
            found.grid.values[name][rows] = values
            found.notes.append(Tally(f"interpolated {name}", "Interpolated ", len(rows), "value", f" of '{name}'."))
            found.ahead.extend(found.notes[-1:] if ahead[rows].any() else [])
    return found


def _filled(column: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of these empty rows that can be filled, and their values.

    A gap is a feed's if one beside it is about as long. A feed's last reading holds until the next would be due.
    """
    known = np.flatnonzero(~np.isnan(column))
    series = offsets.searchsorted(known, "right")
    spans = np.r_[np.where(np.diff(series) == 0, np.diff(known), 0), 0]  # from each reading to its series' next
    earlier, later = np.r_[0, spans[:-1]], np.r_[spans[1:], 0]
    regular = np.minimum(np.abs(earlier - spans), np.abs(later - spans)) <= 0.15 * spans  # months differ in length
    reach = np.where(regular | (spans <= SHORT_GAP + 1), spans, 0)
    reach = np.where(spans > 0, reach, earlier * np.r_[False, regular[:-1]])
    last = known.searchsorted(rows) - 1
    fits = (last >= 0) & (series[last] == offsets.searchsorted(rows, "right")) & (rows - known[last] < reach[last])
    rows, last = rows[fits], last[fits]
    return rows, np.where(spans[last] > 0, np.interp(rows, known, column[known]), column[known[last]])


def usual_spacing(grid: Grid, names: tuple[str, ...]) -> int:
    """How many steps lie between the last readings of the coarsest of these columns."""
    spans = [np.diff(np.flatnonzero(~np.isnan(grid.values[name]))[-3:]) for name in names if name not in grid.labels]
    return int(max((each.min() for each in spans if len(each)), default=1))
