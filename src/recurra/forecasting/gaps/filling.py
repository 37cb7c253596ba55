"""`fill`: from data to a table without gaps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recurra.data import slicing
from recurra.data.clock import local_clock, ranges
from recurra.data.grid import Grid
from recurra.data.jobs import job_for_blocks
from recurra.data.panel import Panel, as_panel
from recurra.forecasting.checks import checked_levels, checked_seasons
from recurra.forecasting.distribution import bound_names, bound_probabilities
from recurra.forecasting.gaps.combining import Filler
from recurra.forecasting.gaps.effects import best_effects
from recurra.forecasting.gaps.layout import Column
from recurra.forecasting.predictors.neural.encoding import require_steps_within
from recurra.forecasting.predictors.seasons import LONGEST_SEASON, Seasons
from recurra.forecasting.step_table import step_table
from recurra.io.batches import Batches
from recurra.io.files import to_backend


def fill(
    data: object,
    season: int | Sequence[int] | None = None,
    levels: Sequence[float] = (80, 95),
    *,
    nonnegative: bool = True,
    keep_names: bool = False,
) -> Any:
    """Fill each gap from the values on both sides of it, the calendar, and the other columns that are known in it.

    Args:
        data: A `Panel`, or a frame or file whose columns need no naming.
        season: Steps per cycle, or a list of them; inferred if None.
        levels: The intervals, in per cent.
        nonnegative: Whether a series that has never been negative gets no negative value or bound.
        keep_names: Whether the data's own id and time columns take the place of `series` and `time`.

    Returns:
        A table of `series`, `time`, `target`, `value`, `filled`, `lo_80`, `hi_80` and so on, with a row for every
        step. Where `filled` is false, the value and its bounds are the observed value.
    """
    panel = as_panel(data)
    batches = fill_batches(panel, season, levels, nonnegative=nonnegative, keep_names=keep_names)
    return to_backend(pd.concat(batches, ignore_index=True), panel.backend)


def fill_batches(
    data: object,
    season: int | Sequence[int] | None = None,
    levels: Sequence[float] = (80, 95),
    *,
    nonnegative: bool = True,
    keep_names: bool = False,
) -> Iterator[pd.DataFrame]:
    """What `fill` gives, some series at a time, for data that is larger than memory."""
    panel, levels = as_panel(data), checked_levels(levels)
    require_steps_within(LONGEST_SEASON, season=min(given := checked_seasons(season), default=None))
    seasons = Seasons.of(panel, given)
    filler, tick = Filler(panel, seasons, bound_probabilities(levels), nonnegative), seasons.tick

    def table(block: Panel) -> pd.DataFrame:
        whole = block.with_grid(_with_empty_ends(block))
        slots = _local_slots(whole, tick) if tick else None
        values = np.repeat(whole.y.T[..., None], 1 + 2 * len(levels), axis=2)
        for name, own in zip(whole.roles.targets, values, strict=True):
            if len((column := Column(whole.grid.values[name], whole.grid.offsets)).gaps.firsts):
                effects, rows = best_effects(whole, name, column, seasons), column.gaps.rows
                found, plain = np.zeros_like(own), effects.taken_out(column)
                found[plain.gaps.rows] = _filled(filler, plain, slots)
                own[rows] = _like_the_observed(effects.put_back(found[rows], rows), column, nonnegative)
        value, *bounds = values.T
        columns = {"value": value, "filled": np.isnan(whole.y) & ~np.isnan(value)}
        columns |= dict(zip(bound_names(levels), bounds, strict=True))
        steps = step_table(whole.schema, whole.ids, whole.grid.starts, np.diff(whole.grid.offsets), columns)
        return whole.schema.with_own_names(steps) if keep_names else steps

    # The series of a block learn from each other, so the blocks are the same wherever the panel's values lie.
    return Batches([job_for_blocks(panel, table, divisible=False)])


def _local_slots(panel: Panel, tick: int) -> np.ndarray:
    """Each row's number on the local clock. Those of a repeated hour come twice, and a skipped hour's never."""
    offsets, sizes = panel.grid.offsets, np.diff(panel.grid.offsets)
    units = panel.units(np.repeat(np.arange(len(panel)), sizes), ranges(0 * sizes, sizes))
    ticks = local_clock(panel.axis.times(units)) // tick
    first, last = (each.reduceat(ticks, offsets[:-1]) for each in (np.minimum, np.maximum))
    return ticks + np.repeat(np.cumsum(last + 1 - first) - last - 1, sizes)


def _filled(filler: Filler, column: Column, slots: np.ndarray | None) -> np.ndarray:
    """What `Filler.fill` gives. With `slots` it works on the local clock, where each day has as many steps."""
    if slots is None:
        return filler.fill(column)
    values, missing = np.full(slots.max() + 1, np.nan), slots[column.gaps.rows]
    values[slots], values[missing] = column.values, np.nan
    local = Column(values, np.r_[np.minimum.reduceat(slots, column.offsets[:-1]), len(values)])
    return filler.fill(local)[local.gaps.rows.searchsorted(missing)]


def _with_empty_ends(panel: Panel) -> Grid:
    """The grid from each series' first row in the data to its last, whether or not those have a value."""
    before, after = (np.array([own.get(id, 0) for id in panel.ids]) for own in (panel.empty_before, panel.empty_after))
    grid = slicing.selected(panel.grid, panel.roles, np.arange(len(panel)), sizes=panel.lengths + after)
    at = np.repeat(grid.offsets[:-1], before)
    values = {
        name: own if name in panel.roles.static else np.insert(own, at, np.nan) for name, own in grid.values.items()
    }
    offsets = grid.offsets + np.r_[0, before.cumsum()]
    return replace(grid, starts=grid.starts - before * grid.axis.step, offsets=offsets, values=values)


def _like_the_observed(found: np.ndarray, column: Column, nonnegative: bool) -> np.ndarray:
    """Whole numbers for a series that has only those, and nothing negative for one that has never been so."""
    series = column.gaps.per_row(column.gaps.series)[:, None]
    found = np.where(column.everywhere(column.values == column.values.round())[series], found.round() + 0.0, found)
    return np.where(nonnegative & column.everywhere(column.values >= 0)[series], found.clip(min=0), found)
