"""What a model keeps of its training data, and how newer rows are joined to it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from recurra.data import slicing
from recurra.data.clock import ranges
from recurra.data.grid import Grid
from recurra.data.held import blocks_with, made, workers_with
from recurra.data.panel import Panel
from recurra.data.roles import Roles
from recurra.data.schema import Schema
from recurra.errors import counted
from recurra.forecasting.planning.outlook import FittedModel
from recurra.forecasting.planning.planner import Planner
from recurra.forecasting.planning.scope import parts_of
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.runner import Starts
from recurra.forecasting.streaming.stepping import NEXT
from recurra.io.workers import Kept
from recurra.store.records import stored

stored("grid")(Grid)


@stored("history")
class History(NamedTuple):
    """The end of the training data, in a model file. It gives the forecasts that all of that data would.

    Attributes:
        grid: The recent rows of each series, with those ahead, and the series that have no history yet.
        stream: The contents of a stream that has read the earlier rows; None if there were none.
    """

    grid: Grid
    stream: dict | None

    @classmethod
    def of(cls, panel: Panel, steps: int, streamed: Callable[[Panel], dict]) -> Self:
        """Keep at least the last `steps` of each series. `streamed` gives a stream's contents after a panel."""
        cuts = np.array([_cut(panel.history(i), steps) for i in range(len(panel))])
        grids = [slicing.selected(panel.grid, panel.roles, np.arange(len(panel)), cuts)]
        grids += [] if panel.upcoming is None else [panel.upcoming.grid]
        stream = None
        if len(long := np.flatnonzero(cuts)):
            stream = streamed(panel.with_grid(slicing.selected(panel.grid, panel.roles, long, sizes=cuts[long])))
        return cls(slicing.joined(grids, panel.grid.labels), stream)

    def panel(self, schema: Schema) -> Panel:
        """The recent rows."""
        return Panel.of_grids([self.grid], schema, "the model's recent rows", "pandas", mapped=False)


class Answers(Protocol):
    """What the files of earlier releases hold in place of a `History`."""

    @property
    def stream(self) -> dict | None:
        """The contents of a stream that has read the training data."""

    def planner(self, fitted: FittedModel) -> Planner:
        """What answers when the model is given no data."""

    def notes_on(self, panel: Panel, resumed: np.ndarray) -> list[str]:
        """Name the series that have to do without most of their rows."""


def starts_of(stream: dict | None, predictor: Predictor) -> Starts | None:
    """The states in a stream's contents, if they are laid out as this predictor's are."""
    if not (stream and stream["series"] and {NEXT, *predictor.blank()} <= stream["state"].keys()):
        return None
    return Starts(pd.Index(stream["series"]).astype(str), stream["state"][NEXT], stream["state"])


def _cut(y: np.ndarray, steps: int) -> int:
    """How many steps to leave behind. A stream stops at a value and a panel starts with one, so it cuts between two."""
    seen = ~np.isnan(y[: max(0, len(y) - steps + 1)]).all(axis=1)
    return int(np.flatnonzero(seen[:-1] & seen[1:]).max(initial=-1)) + 1


def notes_on_the_gap(history: Panel, new: Panel) -> list[str]:
    """Say so if as many steps are missing between the two as `new` has, as when a job sends only its last rows."""
    end, first = history.ends.max(), new.grid.starts.min()
    missed = (first - end) // new.axis.step - 1
    if missed < new.lengths.max():
        return []
    return [
        f"The model's history ends at {new.axis.label(end)}, and {new.source} begins at {new.axis.label(first)}. "
        f"The values of the {counted(missed, 'step')} between are missing: give all the rows since the fit."
    ]


def joined(history: Panel, new: Panel, longest_gap: int, everything: bool) -> Panel:
    """`new`, with the history in front of each series whose rows begin within that history or soon after it.

    Args:
        longest_gap: Rows stand alone if more steps than this, or than the history has, lie between the two.
        everything: Whether the series that have no new row come along, if any other is joined.
    """
    grids = [new.grid] if new.upcoming is None else [new.grid, new.upcoming.grid]
    rows = slicing.joined([replace(grid, values={}) for grid in grids], {})
    step, own = new.axis.step, pd.Index(history.ids).astype(str).get_indexer(pd.Index(rows.ids).astype(str))
    shifts, off = np.divmod(rows.starts - history.grid.starts[own], step)
    gaps = shifts - history.lengths[own]
    continuing = (own >= 0) & (off == 0) & (shifts > 0) & (gaps <= np.minimum(history.lengths[own], longest_gap))
    if not continuing.any():
        return new
    first = rows.starts[continuing].min()
    absent = np.setdiff1d(np.arange(len(history)) if everything else [], own).astype(int)
    ids = pd.Index(rows.ids).append(pd.Index(history.ids[absent])) if len(absent) else pd.Index(rows.ids)
    ids = ids.astype(str) if ids.inferred_type.startswith("mixed") else ids
    old = np.r_[np.where(continuing, own, -1), absent]
    fresh = np.r_[np.arange(len(rows.ids)), np.full(len(absent), -1)]
    order, mapped = ids.argsort(), history.mapped or new.mapped
    sizes = (old >= 0) * np.diff(history.grid.offsets)[old] + (fresh >= 0) * np.diff(rows.offsets)[fresh]

    def merged(part: np.ndarray) -> tuple[Grid, None]:
        earlier, later = _some([history.grid], history.roles, old[part]), _some(grids, new.roles, fresh[part])
        grid = _laid_over(earlier, history.roles, later, new.roles)
        if new.schema.aggregate == "sum":
            grid = _without_events(grid, later, new.roles, first, new.ends.max())
        return replace(grid, ids=ids[part].to_numpy()), None

    def needs(part: np.ndarray) -> list[Kept]:
        earlier, later = old[part], fresh[part]
        later = later[(later >= 0) & (later < len(new))]
        return [*blocks_with(history.grid, earlier[earlier >= 0]), *blocks_with(new.grid, later)]

    parts = [order[part] for part in parts_of(sizes[order])] if mapped else [order]
    found = made(workers_with(history.grid, new.grid), merged, parts, new.roles, needs)
    return Panel.of_grids((grid for grid, _ in found), new.schema, new.source, new.backend, mapped=mapped)


def _some(grids: list[Grid], roles: Roles, series: np.ndarray) -> Grid:
    """These series, numbered on through the grids, and one without any row or static value for each -1."""
    grid, *others = grids
    if others:  # only the rows that are needed are joined, since the first grid may be larger than memory
        own = (series >= 0) & (series < len(grid.ids))
        later = np.where(series >= 0, series - len(grid.ids) + own.sum(), -1)
        grid = slicing.joined([slicing.selected(grid, roles, series[own]), *others], grid.labels)
        series = np.where(own, own.cumsum() - 1, later)
    some = slicing.selected(grid, roles, series.clip(min=0), sizes=(series >= 0) * np.diff(grid.offsets)[series])
    static = {name: np.where(series >= 0, some.values[name], np.nan) for name in roles.static}
    return replace(some, values=some.values | static)


def _laid_over(old: Grid, old_roles: Roles, new: Grid, roles: Roles) -> Grid:
    """The same series in both. A new value replaces the old, and a series' history ends with its last new value."""
    old_sizes, new_sizes = np.diff(old.offsets), np.diff(new.offsets)
    starts = np.where(old_sizes > 0, old.starts, new.starts)
    shifts = (new_sizes > 0) * (new.starts - starts) // new.axis.step
    sizes = np.maximum(old_sizes, shifts + new_sizes)
    offsets = np.r_[0, sizes.cumsum()]
    labels = {name: pd.Index(each, str) for name, each in new.labels.items()}
    values = {}
    for name, given in new.values.items():
        static = name in roles.static
        column = np.full(len(sizes) if static else offsets[-1], np.nan)
        if name in old.values and (static, name in new.labels) == (name in old_roles.static, name in old.labels):
            column[slice(None) if static else ranges(offsets[:-1], old_sizes)] = slicing.recoded(old, name, labels)
        places = slice(None) if static else ranges(offsets[:-1] + shifts, new_sizes)
        column[places] = np.where(np.isnan(given), column[places], given)
        values[name] = column
    texts = {name: each.to_numpy(str) for name, each in labels.items()}
    grid = replace(new, starts=starts, offsets=offsets, values=values, labels=texts)
    lengths = slicing.lengths_of(new, roles)
    cut = (lengths > 0) & (shifts + lengths < slicing.lengths_of(old, old_roles))
    return slicing.hidden(grid, roles, np.where(cut, shifts + lengths, sizes)) if cut.any() else grid


def _without_events(grid: Grid, new: Grid, roles: Roles, first: int, last: int) -> Grid:
    """Sums of 0 for the steps from `first` to `last`, which the new rows cover, before a series' first new event."""
    step = grid.axis.step
    stops = np.where(np.diff(new.offsets) > 0, np.minimum(new.starts, last + step), last + step)
    begins, ends = ((first - grid.starts) // step).clip(min=0), (stops - grid.starts) // step
    grid = slicing.selected(grid, roles, np.arange(len(grid.ids)), sizes=np.maximum(np.diff(grid.offsets), ends))
    rows = ranges(grid.offsets[:-1] + begins, (ends - begins).clip(min=0))
    for name in roles.targets:
        grid.values[name][rows] = np.nan_to_num(grid.values[name][rows])
    return grid
