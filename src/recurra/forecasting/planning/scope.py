"""Which series of a panel are forecast, and from which step. One that has ended is left out."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from recurra.data.clock import ranges
from recurra.data.panel import Panel
from recurra.errors import counted, listing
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
    def apart(cls, panel: Panel, horizon: int, future: Sequence[str], keep_ended: bool = False) -> Self:
        """Each series from its own last value. The model reads the `future` columns."""
        past, stopped = _past(panel, horizon), _stopped(panel, horizon, future)
        if keep_ended or not (past.any() and shares_an_end(panel, horizon)):
            return cls._without(panel, stopped, panel.lengths - 1)
        if panel.roles.id != "unique_id" or panel.roles.static:
            return cls._without(panel, stopped | past, panel.lengths - 1)
        # That name marks the layout of forecasting archives, whose series are each forecast from their own end.
        origins, notes = cls._without(panel, stopped, panel.lengths - 1)
        if len(old := panel.ids[past & ~stopped]):
            notes.append(
                f"The forecast of {counted(len(old), 'series')} that ended early is for a time that is over in the "
                f"others: {listing(old)}."
            )
        return cls(origins, notes)

    @classmethod
    def together(cls, panel: Panel, horizon: int, future: Sequence[str]) -> Self:
        """All series from the latest step of any. The steps that one lacks up to there are missing values."""
        ended = _past(panel, horizon) | _stopped(panel, horizon, future)
        return cls._without(panel, ended, (panel.ends.max() - panel.grid.starts) // panel.axis.step)

    @classmethod
    def _without(cls, panel: Panel, ended: np.ndarray, positions: np.ndarray) -> Self:
        notes, kept = [], np.flatnonzero(~ended)
        if ended.any():
            last = panel.axis.label(panel.ends[ended].max())
            notes.append(
                f"Left out {counted(ended.sum(), 'series')} that ended by {last}: {listing(panel.ids[ended])}."
            )
        return cls(Origins(kept, positions[kept]), notes)


def with_plan(panel: Panel, future: object, horizon: int) -> Panel:
    """The panel with the known-ahead values of a second table, if there is one.

    A series that lags, and has not ended, may be forecast from the latest end, so it needs the steps up to there too.
    """
    if future is None:
        return panel
    behind = (panel.ends.max() - panel.ends) // panel.axis.step
    return panel.with_future(future, horizon + np.where(_past(panel, horizon), 0, behind))


def shares_an_end(panel: Panel, horizon: int) -> bool:
    """Whether the series are a range that runs up to one present, and not a collection from different times.

    Whole-number times may just count each series' own steps, so they need a larger majority.
    """
    current = 1 - _past(panel, horizon).mean()
    if panel.axis.kind == "integer":
        return bool(current >= 2 / 3)
    counts = np.unique(panel.ends, return_counts=True)[1]
    return bool(current >= 1 / 2 or counts[-1] == counts.max() > 1)


def parts_of(costs: np.ndarray) -> list[np.ndarray]:
    """The numbers of some series in runs that are light on memory, given how many steps each takes."""
    return np.split(np.arange(len(costs)), np.flatnonzero(np.diff(costs.cumsum() // _STEPS_AT_ONCE)) + 1)


def _past(panel: Panel, horizon: int) -> np.ndarray:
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
