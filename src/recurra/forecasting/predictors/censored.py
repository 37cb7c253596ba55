"""Turns sales into demand where a flag says that demand was at least the value, as in a stock-out.

A flagged value is compared with the latest values at the same point of the season. If it lies well below them it says
nothing of demand, and is hidden. Otherwise it is lifted to the mean of the demand above it, as in a Tobit model.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recurra.data.axis import Axis
from recurra.data.grid import Grid
from recurra.data.panel import Panel
from recurra.data.schema import Schema
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, State, Steps
from recurra.forecasting.predictors.tensors import counted_on, known, possibly

_COMPARED = 8  # earlier values: enough for a spread, and recent enough for the level
_ROUNDS = 4  # of expectation-maximisation
_RECENT, _COUNT = "censored.recent", "censored.count"


def _lags(axis: Axis) -> list[int]:
    """How far back the values lie that a step is compared with: a season apart, and then a step apart."""
    return [spacing * count for spacing in (min(axis.seasons, default=1), 1) for count in range(1, _COMPARED + 1)]


def _described(y: Tensor, flags: Tensor) -> Tensor:
    """On a new last axis: each value, whether it is exact, and whether it is a lower bound. A bound of 0 is neither."""
    flagged = known(flags)[..., None] > 0
    return torch.stack([known(y), (~y.isnan() & ~flagged).double(), ((known(y) > 0) & flagged).double()], dim=-1)


def _mean_above(z: Tensor) -> Tensor:
    """The mean beyond `z` of a logistic distribution with a mean of 0 and a deviation of 1."""
    scale = math.sqrt(3) / math.pi
    odds = torch.exp(z.clamp(-8, 8) / scale)
    return z.clamp(min=-8) + scale * torch.log(1 + 1 / odds) * (1 + odds)


def _demand(y: Tensor, earlier: Tensor) -> Tensor:
    """What stands in for flagged `(..., targets)` values, given the `_described` ones at the `_lags` on axis 0."""
    seasonal, latest = earlier[:_COMPARED], earlier[_COMPARED:]
    earlier = torch.where(seasonal[..., 1:2].sum(dim=0) > 1, seasonal, latest)
    values, exact, bound = torch.cat([_described(y, torch.ones_like(y[..., 0]))[None], earlier]).unbind(-1)
    weights = (exact + bound) / (exact + bound).sum(dim=0).clamp(min=1)
    mean = (exact * values).sum(dim=0) / exact.sum(dim=0).clamp(min=1)
    filled, unknown = torch.where(bound > 0, torch.maximum(values, mean), values), torch.zeros_like(values)
    for _ in range(_ROUNDS):
        mean = (weights * filled).sum(dim=0)
        variance = (weights * ((filled - mean) ** 2 + unknown)).sum(dim=0)
        deviation = variance.sqrt().clamp(min=1e-100)
        above = _mean_above(z := (values - mean) / deviation)
        filled = torch.where(bound > 0, mean + deviation * above, values)
        unknown = bound * variance * (1 + z.clamp(-8, 8) * above - above**2).clamp(0, 1)
    lifted = torch.where(y == y.floor(), (filled[0] + 0.5).floor(), filled[0])  # counts stay whole
    says_nothing = (y <= 0) | ((exact.sum(dim=0) > 0) & (y < mean - deviation))
    return torch.where(says_nothing | y.isnan(), torch.nan, lifted)


def demand_of(panel: Panel) -> Panel:
    """The panel to fit on: it has no flag, and the values that `Censored` would give a predictor."""
    if (flag := panel.roles.censored) is None:
        return panel
    lags = np.array(_lags(panel.axis))[:, None]

    def lifted(grid: Grid) -> Grid:
        y = torch.from_numpy(np.stack([grid.values[name] for name in panel.roles.targets], axis=1))
        described = _described(y, torch.tensor(grid.values[flag]))
        flagged = np.setdiff1d(np.flatnonzero(grid.values[flag] > 0), grid.offsets)
        for rows in np.array_split(flagged, 1 + len(flagged) // 100_000):
            firsts = grid.offsets[grid.offsets.searchsorted(rows) - 1]
            inside = torch.from_numpy(rows - lags >= firsts)[..., None, None]
            y[rows] = _demand(y[rows], described[torch.from_numpy((rows - lags).clip(min=0))] * inside)
        return replace(grid, values=grid.values | dict(zip(panel.roles.targets, y.numpy().T, strict=True)))

    return panel.without_flag(lifted)


def reading_flags(predictor: Predictor, schema: Schema) -> Predictor:
    """The predictor itself or, if the data has a `censored` flag, within `Censored`."""
    return predictor if schema.roles.censored is None else Censored(predictor, schema.roles.censored, schema)


class Censored(Predictor):
    """Another predictor, which is given demand in place of the flagged values. A series' first value stays as it is."""

    def __init__(self, inner: Predictor, flag: str, schema: Schema) -> None:
        self.inner, self.flag, self.lags, self.targets = inner, flag, _lags(schema.axis), len(schema.roles.targets)
        self.reads = replace(inner.reads, past=(*inner.reads.past, flag))
        self.histories = inner.histories

    def blank(self) -> State:
        recent = torch.zeros(max(self.lags), self.targets, 3, dtype=torch.float64)
        return self.inner.blank() | {_RECENT: recent, _COUNT: torch.zeros(1, dtype=torch.int64)}

    def advance(self, state: State, steps: Steps) -> State:
        y, flags, kept = steps.y, steps.columns[self.flag], max(self.lags)
        recent = torch.cat([state[_RECENT], _described(y, flags)], dim=1)
        counts = counted_on(state[_COUNT], y.shape[1])
        if possibly(flagged := (known(flags) > 0) & (counts[:, :-1] > 0)):
            earlier = torch.stack([recent[:, kept - lag : -lag] for lag in self.lags])
            y = torch.where(flagged[..., None], _demand(y, earlier), y)
        return self.inner.advance(state, steps._replace(y=y)) | {_RECENT: recent[:, -kept:], _COUNT: counts[:, -1:]}

    def predict(self, state: State, ahead: Steps) -> Distribution:
        return self.inner.predict(state, ahead)

    def fallbacks(self, state: State, ahead: Steps) -> dict[str, Tensor]:
        return self.inner.fallbacks(state, ahead)

    def seasons(self) -> tuple[int, ...]:
        return self.inner.seasons()

    def calendar_parts(self) -> tuple[str, ...]:
        return self.inner.calendar_parts()

    def without(self, parts: frozenset[str], columns: frozenset[str]) -> Predictor:
        return self.inner.without(parts, columns)

    def without_effects(self, panel: Panel) -> tuple[Panel, tuple[bool, ...]]:
        return self.inner.without_effects(demand_of(panel))

    def workload(self) -> tuple[int, int]:
        advancing, predicting = self.inner.workload()
        return advancing + 3 * len(self.lags) * self.targets, predicting
