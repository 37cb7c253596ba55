"""The predictor that repeats the last value or the last season."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, State, Steps
from recurra.forecasting.predictors.statistics import changes, mean_over
from recurra.forecasting.predictors.tensors import counted_on, fill_forward
from recurra.store.records import stored


@stored("random walk")
@dataclass(eq=False)
class RandomWalk(Predictor):
    """A seasonal random walk with normal steps. A phase of the season that has no value yet gets the last value.

    For the lags of 1 and of the season, it keeps a history of the last value in each phase and the number of the step
    that had it (0 for none), and a history of the sum of the squared changes and their count.

    Attributes:
        relative_change: A typical step over the level, for a series that has had no change of its own.
    """

    horizon: int
    targets: int
    season: int
    relative_change: float

    def __post_init__(self) -> None:
        self._lags = sorted({1, self.season})
        self.histories = frozenset(["count", *(f"{name}{lag}" for name in ("last", "squares") for lag in self._lags)])

    @classmethod
    def fit(cls, panel: Panel, horizon: int, season: int) -> Self:
        """Take the relative change from the median series."""
        ratios = np.concatenate(
            [
                np.sqrt(mean_over(changes(y, 1) ** 2, 0)) / mean_over(np.abs(y), 0).clip(min=1e-300)
                for y in panel.sample_histories()
            ]
        )
        ratios = ratios[np.isfinite(ratios)]
        return cls(horizon, len(panel.roles.targets), season, float(np.median(ratios)) if len(ratios) else 1.0)

    def blank(self) -> State:
        shapes = {f"last{lag}": lag for lag in self._lags} | {f"squares{lag}": 1 for lag in self._lags}
        state = {key: torch.zeros(length, self.targets, 2, dtype=torch.float64) for key, length in shapes.items()}
        return state | {"count": torch.zeros(1, dtype=torch.int64)}

    def advance(self, state: State, steps: Steps) -> State:
        y, after = steps.y, {"count": counted_on(state["count"], steps.y.shape[1])}
        numbers = after["count"][:, 1:, None] + 0 * y  # NaN where the value is missing
        now = torch.stack([y, numbers], dim=3)
        for lag in self._lags:
            after[f"last{lag}"] = last = fill_forward(state[f"last{lag}"], now)
            earlier, seen = last[:, :-lag].unbind(3)
            paired = (seen > 0) & (numbers - seen == lag)
            sums = torch.stack([torch.where(paired, y - earlier, 0) ** 2, paired.double()], dim=3)
            after[f"squares{lag}"] = torch.cat([state[f"squares{lag}"], sums], dim=1).cumsum(dim=1)
        return after

    def predict(self, state: State, ahead: Steps) -> Distribution:
        mean, deviation = self._repeated(state, 1)
        if self.season > 1:
            seasonal, own = self._repeated(state, self.season)
            lacking = seasonal.isnan() | (state["count"] < self.season)[..., None]
            mean, deviation = torch.where(lacking, mean, seasonal), torch.where(lacking | own.isnan(), deviation, own)
        typical = self.relative_change * torch.arange(1, self.horizon + 1, dtype=torch.float64).sqrt()
        return Distribution.normal(mean, torch.where(deviation.isnan(), typical * mean.abs(), deviation))

    def _repeated(self, state: State, lag: int) -> tuple[Tensor, Tensor]:
        """The `(batch, targets, horizon)` mean and standard deviation at one lag, or NaN where there is none."""
        steps = torch.arange(self.horizon)
        last, seen = state[f"last{lag}"].index_select(1, steps % lag).transpose(1, 2).unbind(3)
        squares, count = state[f"squares{lag}"].transpose(1, 2).unbind(3)
        cycles = (state["count"][..., None] + 1 + steps - seen) / lag
        return last.masked_fill(seen == 0, torch.nan), (squares / count * cycles).sqrt()

    def fallbacks(self, state: State, ahead: Steps) -> dict[str, Tensor]:
        if self.season == 1:
            return {}
        unseen = (state[f"last{self.season}"][:, : self.horizon, :, 1] == 0).flatten(1).any(dim=1)
        warning = f"Used the naive forecast for {{}} without a whole season of {self.season} values"
        return {warning: unseen | (state["count"][:, 0] < self.season)}
