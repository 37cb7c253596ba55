"""Runs a predictor over a panel, in bounded memory. `predict`, the backtest and held-out scoring all use this."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.data.clock import ranges
from recurra.data.panel import Panel
from recurra.forecasting.distribution import Distribution, Probabilities
from recurra.forecasting.predictors.base import Predictor, State, Steps
from recurra.forecasting.predictors.steps import PanelSteps

NUMBERS_AT_ONCE = 1 << 22  # about how many a batch makes: enough to hide the fixed cost of each operator
_MOST_THREADS = 2  # that a batch grows for
_OVERHEAD = 32  # the numbers that any predictor makes for each target at a step, or at a step ahead
_SHORTEST_CHUNK = 256  # steps; a shorter chunk would spend much of its time on copying the histories


def numbers_at_once() -> int:
    """`NUMBERS_AT_ONCE` for each thread, since PyTorch splits only large operators among them."""
    return NUMBERS_AT_ONCE * min(torch.get_num_threads(), _MOST_THREADS)


class Origins(NamedTuple):
    """Where forecasts are made from: the numbers of the series, in order, and the positions of the last steps seen."""

    series: np.ndarray
    positions: np.ndarray

    @classmethod
    def ends(cls, panel: Panel) -> "Origins":
        """The last target value of each series."""
        return cls(np.arange(len(panel)), panel.lengths - 1)

    @classmethod
    def runs(cls, firsts: np.ndarray, counts: np.ndarray) -> "Origins":
        """For each series, `counts` consecutive positions from `firsts` on."""
        return cls(np.repeat(np.arange(len(counts)), counts), ranges(firsts, counts))

    def select(self, which: np.ndarray | slice) -> "Origins":
        """Some of them."""
        return Origins(self.series[which], self.positions[which])


class Starts(NamedTuple):
    """The states of series whose early rows are gone, with a row for each of the `ids`.

    Attributes:
        units: The unit of time of the step that each state goes on with.
    """

    ids: pd.Index
    units: np.ndarray
    state: Mapping[str, np.ndarray]

    def rows(self, panel: Panel) -> np.ndarray:
        """The row of each of a panel's series, or -1 if it does not begin with the step that a state goes on with."""
        rows = self.ids.get_indexer(pd.Index(panel.ids).astype(str))
        return np.where((rows >= 0) & (self.units[rows] == panel.grid.starts), rows, -1)

    def taken(self, rows: np.ndarray, blank: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The state in these rows, or `blank` for -1. A predictor that has met new series may have wider entries."""
        found = {key: np.zeros((len(rows), *row.shape), row.dtype) for key, row in blank.items()}
        for key, array in found.items():
            own = self.state[key][rows[rows >= 0]]
            array[:, *map(slice, own.shape[1:])][rows >= 0] = own
        return found


class Resumable(Predictor):
    """A predictor that goes on from its `starts`, for the series that have one, and not from a blank state."""

    starts: Starts | None = None


class Chunk(NamedTuple):
    """Some `steps` of a batch of `series` from position `first` on, and the `state` that `advance` returned."""

    series: np.ndarray
    first: int
    steps: Steps
    state: State


def batches(predictor: Predictor, lengths: np.ndarray, targets: int) -> Iterator[tuple[np.ndarray, int]]:
    """The numbers of some series of like length, the longest first, and how many steps to advance them at a time."""
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    positions = max(1, numbers_at_once() // (predictor.workload()[0] + _OVERHEAD * targets))
    most = numbers_at_once() // (1 + sum(row.numel() for row in predictor.blank().values()))
    while len(order):
        longest = lengths[order[0]]
        series = order[: max(1, min(most, positions // min(longest, _SHORTEST_CHUNK)))]
        series = series[2 * lengths[series] + _OVERHEAD >= longest]  # so that at most about half is padding
        yield series, max(1, positions // len(series))
        order = order[len(series) :]


@torch.no_grad()
def chunks(predictor: Predictor, source: PanelSteps, lengths: np.ndarray) -> Iterator[Chunk]:
    """Advance each series from its start over at least its first `lengths` steps."""
    blank = predictor.blank()
    starts = predictor.starts if isinstance(predictor, Resumable) else None
    rows = starts.rows(source.panel) if starts else np.zeros(0)
    for series, size in batches(predictor, lengths, source.panel.y.shape[1]):
        state = {key: row.new_zeros(len(series), *row.shape) for key, row in blank.items()}
        if starts:
            taken = starts.taken(rows[series], {key: row.numpy() for key, row in blank.items()})
            state = {key: torch.from_numpy(array) for key, array in taken.items()}
        for first in range(0, longest := lengths[series[0]], size):
            steps = source.at(series, first, min(size, longest - first))
            yield Chunk(series, first, steps, state := predictor.advance(state, steps))
            state = predictor.trimmed(state)


@torch.no_grad()
def at_origins(
    predictor: Predictor,
    panel: Panel,
    origins: Origins,
    horizon: int,
    read: Callable[[State, Steps, np.ndarray], Mapping[str, Tensor]],
) -> dict[str, Tensor]:
    """What `read` gives, with a row for each origin.

    Args:
        read: Takes the histories at some origins, the steps ahead of them, and their numbers among the `origins`.
    """
    source, lengths = PanelSteps(predictor.reads, panel), np.zeros(len(panel), int)
    np.maximum.at(lengths, origins.series, origins.positions + 1)
    counts = np.bincount(origins.series, minlength=len(panel))
    firsts, found = np.cumsum(counts) - counts, dict[str, Tensor]()
    size = max(1, numbers_at_once() // (predictor.workload()[1] + _OVERHEAD * horizon * panel.y.shape[1]))
    for series, first, steps, state in chunks(predictor, source, lengths):
        which, rows = ranges(firsts[series], counts[series]), np.repeat(np.arange(len(series)), counts[series])
        taken = origins.positions[which] + 1 - first
        inside = np.flatnonzero((taken > 0) & (taken <= steps.y.shape[1]))
        for part in (inside[at : at + size] for at in range(0, len(inside), size)):
            own, index = origins.select(which[part]), (torch.from_numpy(rows[part]), torch.from_numpy(taken[part]))
            histories = {
                key: cut_history(state[key], length, *index) for key, length in predictor.history_lengths.items()
            }
            ahead = source.at(own.series, own.positions + 1, horizon, ahead=True)
            for name, value in read(histories, ahead, which[part]).items():
                if name not in found:
                    found[name] = value.new_zeros(len(origins.series), *value.shape[1:])
                found[name][torch.from_numpy(which[part])] = value
    return found


def cut_history(history: Tensor, length: int, rows: Tensor, taken: Tensor) -> Tensor:
    """A history as it stood in these rows, once so many steps of its chunk had been taken."""
    if history.shape[1] == length:
        return history[rows]
    return history.unfold(1, length, 1).movedim(-1, 2)[rows, taken]


class Forecasts(NamedTuple):
    """A distribution with a row for each origin, and `Predictor.fallbacks` for those rows."""

    distribution: Distribution
    fallbacks: dict[str, Tensor]


def forecast(predictor: Predictor, panel: Panel, origins: Origins, horizon: int) -> Forecasts:
    """The forecasts from one or more origins, each from the data up to that origin alone."""
    probabilities: Probabilities = ()

    def read(state: State, ahead: Steps, _: np.ndarray) -> dict[str, Tensor]:
        nonlocal probabilities
        mean, quantiles, probabilities = predictor.predict(state, ahead)
        return {"mean": mean, "quantiles": quantiles} | predictor.fallbacks(state, ahead)

    found = at_origins(predictor, panel, origins, horizon, read)
    return Forecasts(Distribution(found.pop("mean"), found.pop("quantiles"), probabilities), found)
