"""`Limits`: the least and the most that each series can be, as the user gave them or as its values show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.errors import InputError, counted, listing, suggestion
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Reads, State, Steps
from recurra.forecasting.predictors.runner import Resumable, Starts
from recurra.forecasting.predictors.tensors import fill_forward, negatives_so_far

Bound = float | str | None  # a number, a static column, or no bound
Bounds = Sequence[Bound] | Mapping[str, Sequence[Bound]] | None
_NEGATIVES, _LATEST = "negatives", "latest value"


@dataclass(eq=False)
class Limits(Resumable):
    """A predictor that knows only the range of what is to come. Its quantiles are the floor and the cap.

    Attributes:
        pairs: The floor and the cap of each target.
        nonnegative: Whether a target without a floor gets one at 0, for as long as it has never been negative.
        cumulative: Whether the targets never fall, so that the latest value is a floor too.
        moves_mean: Whether the point forecast is a mean, which a bound moves as soon as it cuts off a tail.
    """

    pairs: tuple[tuple[Bound, Bound], ...]
    nonnegative: bool
    cumulative: bool
    starts: Starts | None = None
    moves_mean: bool = False

    def __post_init__(self) -> None:
        columns = (bound for pair in self.pairs for bound in pair if isinstance(bound, str))
        self.reads = Reads(static=tuple(dict.fromkeys(columns)))
        self.histories = frozenset(self.blank())

    @classmethod
    def of(cls, bounds: Bounds, targets: Sequence[str], nonnegative: bool, cumulative: bool) -> Self:
        """From a model's settings."""
        by_target = bounds if isinstance(bounds, Mapping) else dict.fromkeys(targets, bounds)
        for name in by_target:
            if name not in targets:
                raise InputError(f"bounds names {name!r}, which is not a target.{suggestion(name, targets)}")
        return cls(tuple(_checked_pair(by_target.get(name)) for name in targets), nonnegative, bool(cumulative))

    @property
    def infers_floor(self) -> bool:
        """Whether every target that has never been negative is sure to get no negative forecast."""
        return self.nonnegative and all(floor is None or floor == 0 for floor, _ in self.pairs)

    @property
    def _has_bounds(self) -> bool:
        return any(bound is not None for pair in self.pairs for bound in pair)

    def of_sums(self) -> "Limits":
        """The limits of sums of series, to which the series' own floors and caps do not apply."""
        return Limits(((None, None),) * len(self.pairs), self.infers_floor, self.cumulative)

    def blank(self) -> State:
        state = {_NEGATIVES: torch.zeros(1, len(self.pairs), dtype=torch.int64)}
        if self.cumulative:
            state[_LATEST] = torch.zeros(1, len(self.pairs), dtype=torch.float64)
        return state

    def advance(self, state: State, steps: Steps) -> State:
        counts = negatives_so_far(state[_NEGATIVES], steps.y)
        if self.cumulative:
            return {_NEGATIVES: counts, _LATEST: fill_forward(state[_LATEST], steps.y)}
        return {_NEGATIVES: counts}

    def predict(self, state: State, ahead: Steps) -> Distribution:
        floor, cap = self.floor_and_cap(state, ahead)
        return Distribution(floor, torch.stack([floor, cap], dim=-1), (0.0, 1.0))

    def floor_and_cap(self, state: State, ahead: Steps) -> tuple[Tensor, Tensor]:
        """Each is `(batch, targets, 1)`, and infinite where there is none."""
        floor = _inferred_floor(state, self.nonnegative)
        cap = torch.full_like(floor, torch.inf)
        if self._has_bounds:
            floors, caps = zip(*self.pairs, strict=True)
            floor, cap = _given(floors, floor, ahead), _given(caps, cap, ahead)
        if self.cumulative:
            floor = floor.maximum(state[_LATEST].mT)
        return floor.minimum(cap), cap

    def bounded_mean(self, found: Distribution, state: State, floor: Tensor, cap: Tensor) -> Tensor:
        """A predictor's own mean, less what the user's limits cut off. It has allowed for the inferred floor itself."""
        if not (self.moves_mean and (self._has_bounds or self.cumulative)):
            return found.mean
        known = _inferred_floor(state, self.infers_floor)[..., None]
        whole = found.mean_within(known, torch.full_like(known, torch.inf))
        return found.mean + (found.mean_within(floor[..., None], cap[..., None]) - whole)

    def clipped(self, found: Distribution, floor: Tensor, cap: Tensor) -> Distribution:
        """A forecast within a floor and a cap. The steps of a running total are put in rising order."""
        mean = found.mean.maximum(floor).minimum(cap)
        quantiles = found.quantiles.maximum(floor[..., None]).minimum(cap[..., None])
        if self.cumulative:
            mean, quantiles = mean.sort(dim=2).values, quantiles.sort(dim=2).values
        return Distribution(mean, quantiles, found.probabilities)

    def check(self, panel: Panel) -> None:
        """Raise unless the columns that it names are static numbers, with no floor above its cap."""
        for name in self.reads.static:
            if name not in panel.roles.static or name in panel.grid.labels:
                raise InputError(
                    f"bounds names {name!r}, which is not a static column of numbers."
                    f"{suggestion(name, set(panel.roles.static) - {name})} Add it to static= (--static)."
                )
        for pair in self.pairs:
            floor, cap = (_by_series(bound, panel) for bound in pair)
            if (crossed := floor > cap).any():
                row = crossed.argmax()
                raise InputError(
                    f"In bounds, the floor {floor[row]:g} is above the cap {cap[row]:g} for series '{panel.ids[row]}'. "
                    "Give the floor first."
                )

    def notes(self, panel: Panel) -> list[str]:
        """Which series have not kept to these limits so far."""
        outside, fallen = np.zeros((2, len(panel)), bool)
        for series, block in panel.blocks() if self._has_bounds or self.cumulative else ():
            firsts = block.grid.offsets[:-1]
            for name, (floor, cap) in zip(block.roles.targets, self.pairs, strict=True):
                outside[series] |= np.fmin.reduceat(block.grid.values[name], firsts) < _by_series(floor, block)
                outside[series] |= np.fmax.reduceat(block.grid.values[name], firsts) > _by_series(cap, block)
            if self.cumulative:
                fallen[series] = [(np.diff(block.history(i), axis=0) < 0).any() for i in range(len(block))]
        found = (
            (outside, "The history of {} goes outside the bounds, which the forecast keeps to"),
            (fallen, "The history of {} falls at times, but the forecast of a running total never does"),
        )
        return [
            f"{note.format(counted(rows.sum(), 'series'))}: {listing(panel.ids[rows])}."
            for rows, note in found
            if rows.any()
        ]


def _inferred_floor(state: State, nonnegative: bool) -> Tensor:
    return torch.where(state[_NEGATIVES].mT < int(nonnegative), 0.0, -torch.inf).double()


def _checked_pair(pair: object) -> tuple[Bound, Bound]:
    if pair is None:
        return None, None
    if isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2:
        floor, cap = pair
        if all(
            bound is None or isinstance(bound, str) or (isinstance(bound, Real) and bound == bound) for bound in pair
        ):
            return floor, cap
    raise InputError(
        f"bounds must be a floor and a cap, such as (0, 100). Each is a number, None or a static column, not {pair!r}."
    )


def _by_series(bound: Bound, panel: Panel) -> np.ndarray:
    """A bound's value for each series; NaN for none."""
    return panel.grid.values[bound] if isinstance(bound, str) else np.full(len(panel), bound, float)


def _given(bounds: Sequence[Bound], otherwise: Tensor, ahead: Steps) -> Tensor:
    """One bound for each target, shaped like `otherwise`, which stands in where there is none."""
    columns = []
    for bound, default in zip(bounds, otherwise.unbind(1), strict=True):
        if isinstance(bound, str):
            own = ahead.columns[bound][:, None]
            columns.append(torch.where(own.isnan(), default, own))
        else:
            columns.append(default if bound is None else torch.full_like(default, float(bound)))
    return torch.stack(columns, dim=1)
