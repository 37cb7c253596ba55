"""`FirstPretrained`: the predictor that runs the pretrained network."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from recurra.estimator import rebuilt
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, Reads, State, Steps
from recurra.legacy.pretrained.dormancy import awakened
from recurra.legacy.pretrained.inputs import LEVELS, SLOPES, STEP_INPUTS, Past, Situation, describe
from recurra.legacy.pretrained.network import PROBABILITIES, FirstNetwork
from recurra.legacy.pretrained.statistics import Cycles, advance_statistics, blank_statistics
from recurra.store.records import stored

_SERIES = ("values", "levels")


@stored("pretrained")
@dataclass(eq=False)
class FirstPretrained(Predictor):
    """Forecasts each target from its own past, from one value up. Its point forecast is the median.

    Attributes:
        nonnegative: Whether a target that has never been negative is taken to stay so. Its quantiles below 0 then
            stand for a mass at 0.
        tick: The microseconds in a step if the seasons follow a local clock through daylight saving, and otherwise 0.
    """

    network: FirstNetwork
    season: int
    long_season: int
    targets: int
    horizon: int
    nonnegative: bool
    tick: int = 0

    def __post_init__(self) -> None:
        self.reads = Reads(clock=self.tick > 0)
        self.histories = frozenset([*_SERIES, "frame", "features"] + ["ticks"] * (self.tick > 0))
        self.cycles = Cycles(self.season, self.long_season)
        self._statistics = blank_statistics(self.cycles)
        self._sizes = [LEVELS + SLOPES, STEP_INPUTS, self.network.lstm.hidden_size]
        self._steps = torch.arange(1, self.horizon + 1).view(1, 1, -1, 1)

    def to_fields(self) -> dict[str, object]:
        names = ("season", "long_season", "targets", "horizon", "nonnegative", "tick")
        return {"weights": self.network.state_dict()} | {name: getattr(self, name) for name in names}

    @classmethod
    def from_fields(cls, weights: dict[str, Tensor], **settings: Any) -> Self:
        return cls(rebuilt(FirstNetwork, weights), **settings)

    def blank(self) -> State:
        targets, width = self.targets, self._sizes[2]
        state = {key: row.new_zeros(len(row), targets) for key, row in self._statistics.items()}
        state |= {key: torch.zeros(width, targets, dtype=torch.float32) for key in ("h", "c")}
        if self.tick:
            state["ticks"] = torch.zeros(self.cycles.reach, targets, dtype=torch.int64)
        frame = torch.zeros(1, 7, targets, dtype=torch.float64)
        return state | {"frame": frame, "features": torch.zeros(1, sum(self._sizes), targets, dtype=torch.float32)}

    def workload(self) -> tuple[int, int]:
        return 300 * self.targets, (2 * self.cycles.reach + 300 * self.horizon) * self.targets

    def _rows(self, x: Tensor) -> Tensor:
        """From targets on the last axis to a row for each."""
        return x.squeeze(-1) if self.targets == 1 else x.movedim(-1, 1).flatten(0, 1)

    def _series(self, x: Tensor) -> Tensor:
        """Undo `_rows`."""
        return x.unsqueeze(-1) if self.targets == 1 else x.reshape(-1, self.targets, *x.shape[1:]).movedim(1, -1)

    def _ticks(self, state: State, steps: Steps) -> Tensor:
        """The local time, counted in steps, of each row's history and then of these steps."""
        assert steps.clock is not None
        latest = (steps.clock // self.tick)[..., None].expand(-1, -1, self.targets)
        return self._rows(torch.cat([state["ticks"], latest], dim=1))

    def _shifts(self, state: State, ahead: Steps) -> tuple[Tensor, Tensor]:
        """Those of `Past`."""
        reach = self.cycles.reach
        shifts = self._ticks(state, ahead) - torch.arange(reach + self.horizon)
        return shifts[:, :reach], shifts[:, None, reach:, None]

    def advance(self, state: State, steps: Steps) -> State:
        before, time = {key: self._rows(state[key]) for key in self._statistics}, int(steps.y.shape[1])
        if not self.nonnegative:
            before["negative"] = before["negative"].clamp(min=1)
        shifts = None
        if self.tick:
            ticks = self._ticks(state, steps)
            state, shifts = state | {"ticks": self._series(ticks)}, ticks - torch.arange(self.cycles.reach + time)
        statistics, after = advance_statistics(before, self._rows(steps.y), self.cycles, shifts)
        origins = describe(statistics, self.cycles, time)
        memory, (h, c) = self.network.read(origins.inputs, (self._rows(state["h"])[None], self._rows(state["c"])[None]))
        after |= {"h": h[0], "c": c[0]}
        for key, latest in (("frame", origins.frame), ("features", torch.cat([*origins[1:], memory], dim=2))):
            after[key] = torch.cat([self._rows(state[key]), latest], dim=1)
        return state | {key: self._series(value) for key, value in after.items()}

    def predict(self, state: State, ahead: Steps) -> Distribution:
        frame = self._rows(state["frame"])
        estimates, inputs, memory = self._rows(state["features"]).split(self._sizes, dim=2)
        values, levels = (self._rows(state[key]) for key in _SERIES)
        past = Past(values, levels, self.cycles.reach - 1)
        if self.tick:
            past = past._replace(shifts=self._shifts(state, ahead))
        found = self.network(past, Situation(frame, estimates, inputs), memory, self._steps, self.cycles)[:, 0]
        level, scale, first, *_, moved = frame.split(1, dim=2)
        even = (found - found.flip(2)).sign() * torch.minimum(found.abs(), found.flip(2).abs())
        found = torch.where(moved > 0, found, even)  # so that a constant is its own mean
        quantiles = level + first + scale * found
        if self.long_season > 20 * self.season:
            quantiles = awakened(quantiles[:, None], past, frame, self._steps, self.cycles)
        quantiles = quantiles.reshape(-1, self.targets, self.horizon, len(PROBABILITIES))
        return Distribution(quantiles[..., len(PROBABILITIES) // 2], quantiles, PROBABILITIES)
