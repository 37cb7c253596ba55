"""Which series of a panel are forecast, and from which step. One that has ended is left out."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from recurra.data.axis import Time
from recurra.data.clock import ranges
from recurra.data.panel import Panel
from recurra.errors import InputError, counted, listing
from recurra.forecasting.predictors.runner import Origins

_STEPS_AT_ONCE = 1_000_000


class Scope(NamedTuple):
    """The origins of the series that are forecast.

    Attributes:
        notes: Which series have ended, and what is done with them.
    """

    origins: Origins
    notes: list[str]

    @classmethod
    def apart(
        cls, panel: Panel, horizon: int, future: Sequence[str], steps: int | None = None, keep_ended: bool = False
    ) -> Self:
        """Each series from its own last value. The `future` columns are needed for the horizon, or for `steps`."""
        ended = _stopped(panel, steps or horizon, future)
        if not keep_ended and shares_an_end(panel, horizon):
            ended |= is_over(panel, horizon)
        return cls._without(panel, ended, panel.lengths - 1)

    @classmethod
    def together(cls, panel: Panel, horizon: int, future: Sequence[str], steps: int | None = None) -> Self:
        """All series from the latest step of any. The steps that one lacks up to there are missing values."""
        ended = is_over(panel, horizon) | _stopped(panel, steps or horizon, future)
        return cls._without(panel, ended, (panel.ends.max() - panel.grid.starts) // panel.axis.step)

    @classmethod
    def at(cls, panel: Panel, unit: int, future: Sequence[str]) -> Self:
        """All series from one unit of time, however late each is. One has ended only if its `future` values have."""
        series, positions = np.arange(len(panel)), (unit - panel.grid.starts) // panel.axis.step
        unplanned = [np.isnan(panel.take(panel.grid.values[name], series, positions + 1)) for name in future]
        return cls._without(panel, (panel.ends < panel.ends.max()) & np.any(unplanned, axis=0), positions)

    @classmethod
    def _without(cls, panel: Panel, ended: np.ndarray, positions: np.ndarray) -> Self:
        notes, kept = [], np.flatnonzero(~ended)
        if ended.any():
            last = panel.axis.label(panel.ends[ended].max())
            notes.append(
                f"Left out {counted(ended.sum(), 'series')} that ended by {last}: {listing(panel.ids[ended])}."
            )
        return cls(Origins(kept, positions[kept]), notes)


def origin_unit(panel: Panel, origin: Time) -> int:
    """The unit of the origin that the user gave, which must not lie further ahead than the history is long."""
    unit, last = panel.axis.bound(origin, upper=True), panel.ends.max()
    if (steps := (unit - last) // panel.axis.step) > panel.lengths.max():
        raise InputError(
            f"The origin {origin} is {counted(steps, 'step')} after the last value in {panel.source}, which is at "
            f"{panel.axis.label(last)}. Correct it, or give newer rows."
        )
    return unit


def known_at(panel: Panel, origin: Time | None) -> Panel:
    """The panel without what was observed after the origin, if there is one."""
    if origin is None or (unit := origin_unit(panel, origin)) >= panel.ends.max():
        return panel
    return panel.cut((unit - panel.grid.starts) // panel.axis.step + 1, f"up to {origin}")


def shares_an_end(panel: Panel, horizon: int) -> bool:
    """Whether the series are a range that runs up to one present, and not a collection from different times.

    Whole-number times may just count each series' own steps, so they need a larger majority.
    """
    current = 1 - is_over(panel, horizon).mean()
    if panel.axis.kind == "integer":
        return bool(current >= 2 / 3)
    counts = np.unique(panel.ends, return_counts=True)[1]
    return bool(current >= 1 / 2 or counts[-1] == counts.max() > 1)


def parts_of(costs: np.ndarray) -> list[np.ndarray]:
    """The numbers of some series in runs that are light on memory, given how many steps each takes."""
    return np.split(np.arange(len(costs)), np.flatnonzero(np.diff(costs.cumsum() // _STEPS_AT_ONCE)) + 1)


def is_over(panel: Panel, horizon: int) -> np.ndarray:
    """Whether the whole horizon of each series is over by the end of the latest. One late value is not an end."""
    return panel.ends + max(horizon, 2) * panel.axis.step <= panel.ends.max()


def _stopped(panel: Panel, horizon: int, future: Sequence[str]) -> np.ndarray:
    """Whether each series ends early, and lacks `future` values both for the latest end's next step and its own."""
    stopped, behind = np.zeros(len(panel), bool), (panel.ends.max() - panel.ends) // panel.axis.step
    if future and len(early := np.flatnonzero(behind > 0)):
        lengths = panel.lengths[early]
        positions = ranges(lengths, np.full(len(early), horizon)).reshape(-1, horizon)
        columns = [panel.grid.values[name] for name in future]
        lacking = np.any([np.isnan(panel.take(each, early[:, None], positions)) for each in columns], axis=(0, 2))
        unplanned = np.any([np.isnan(panel.take(each, early, lengths + behind[early])) for each in columns], axis=0)
        stopped[early] = lacking & (unplanned | (behind[early] >= horizon))
    return stopped
