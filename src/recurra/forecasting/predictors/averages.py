"""The predictors that forecast an average: the mean of the whole history, and a form of Croston's method."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, State, Steps
from recurra.forecasting.predictors.statistics import grid_with
from recurra.forecasting.predictors.tensors import fill_forward, known
from recurra.store.records import stored

_WINDOW = 128  # steps; with a smoothing of 0.1, one before those would have a millionth of the latest one's weight


@stored("running mean")
@dataclass(eq=False)
class RunningMean(Predictor):
    """The mean of all the values so far, with the intervals of independent normal values.

    Its "sums" are the count, sum and sum of squares of the values less the "first", which keeps them precise.
    """

    horizon: int
    targets: int

    histories = frozenset({"first", "sums"})

    def blank(self) -> State:
        sizes = {"first": (1, self.targets), "sums": (1, self.targets, 3)}
        return {key: torch.zeros(size, dtype=torch.float64) for key, size in sizes.items()}

    def advance(self, state: State, steps: Steps) -> State:
        seen = (~steps.y.isnan()).double()
        counts = state["sums"][..., 0] + seen.cumsum(dim=1)
        first = fill_forward(state["first"], torch.where((counts == 1) & (seen > 0), steps.y, torch.nan))
        y = known(steps.y - first[:, 1:])
        sums = torch.cat([state["sums"], torch.stack([seen, y, y * y], dim=3)], dim=1).cumsum(dim=1)
        return {"first": first, "sums": sums}

    def predict(self, state: State, ahead: Steps) -> Distribution:
        count, total, squares = state["sums"].transpose(1, 2).unbind(3)
        mean = total / count
        variance = (squares - total * mean).clamp(min=0) / (count - 1).clamp(min=1) * (1 + 1 / count)
        moments = mean + state["first"].mT, variance.sqrt()
        return Distribution.normal(*(each.expand(-1, -1, self.horizon) for each in moments))

    def ready(self, state: State, steps: Steps) -> Tensor:
        return state["sums"][:, 0, :, 0] > 1


@stored("intermittent")
@dataclass(eq=False)
class Intermittent(Predictor):
    """The method of Teunter, Syntetos and Babai: the smoothed chance of a demand, times the smoothed size of one.

    Its quantiles are those of the recent values under the same weights, so their mean is the forecast.

    Attributes:
        smoothing: The weight of the latest step in the chance, and of the latest demand in the size.
    """

    horizon: int
    targets: int
    smoothing: float
    levels: tuple[float, ...]

    histories = frozenset({"recent"})

    def blank(self) -> State:
        return {"recent": torch.zeros(_WINDOW, self.targets, 2, dtype=torch.float64)}

    def workload(self) -> tuple[int, int]:
        return 2 * self.targets, 30 * _WINDOW * self.targets

    def advance(self, state: State, steps: Steps) -> State:
        latest = torch.stack([known(steps.y), (~steps.y.isnan()).double()], dim=3)
        return {"recent": torch.cat([state["recent"], latest], dim=1)}

    def predict(self, state: State, ahead: Steps) -> Distribution:
        values, seen = state["recent"].transpose(1, 2).unbind(3)
        demands = (values != 0).double()
        steps, sizes = (self._weights(each) for each in (seen, demands))
        chance = (steps * demands).sum(dim=2, keepdim=True)
        weights = chance * sizes + steps * (1 - demands)
        ordered, order = values.sort(dim=2)
        probabilities = grid_with(self.levels)
        below = weights.gather(2, order).cumsum(dim=2)[:, :, None] < torch.tensor(probabilities).double()[:, None]
        quantiles = ordered.gather(2, below.long().sum(dim=3).clamp(max=_WINDOW - 1))
        mean = (weights * values).sum(dim=2, keepdim=True).expand(-1, -1, self.horizon)
        return Distribution(mean, quantiles[:, :, None].expand(-1, -1, self.horizon, -1), probabilities)

    def ready(self, state: State, steps: Steps) -> Tensor:
        return state["recent"][..., 1].sum(dim=1) > 1

    def _weights(self, counted: Tensor) -> Tensor:
        """Weights that add up to 1, and fall from each step that is `counted` to the one before."""
        weights = counted * (1 - self.smoothing) ** (counted.sum(dim=2, keepdim=True) - counted.cumsum(dim=2))
        return weights / weights.sum(dim=2, keepdim=True).clamp(min=1)
