"""`Bounded`: the last touch to every forecast, whether it goes to a table, a stream or an ONNX graph."""

from dataclasses import replace

import torch
from torch import Tensor

from recurra.forecasting.distribution import Distribution, Probabilities
from recurra.forecasting.predictors.base import Predictor, State, Steps
from recurra.forecasting.predictors.limits import Limits
from recurra.forecasting.predictors.runner import Resumable
from recurra.forecasting.predictors.tensors import possibly


class Bounded(Resumable):
    """Another predictor's median and some other quantiles, in order and within the limits.

    Args:
        shown: The probabilities of the other quantiles, in the order of a table's columns.
        means: Whether the mean is worked out from the quantiles, for a predictor whose point forecast is its median.
    """

    def __init__(self, inner: Predictor, shown: Probabilities, limits: Limits, means: bool) -> None:
        self.inner, self.limits, self.means = inner, limits, means
        self.starts = limits.starts
        self.reads = replace(inner.reads, static=tuple(dict.fromkeys((*inner.reads.static, *limits.reads.static))))
        self.histories = inner.histories | limits.histories
        self.probabilities = tuple(sorted({*shown, 0.5}))
        self._order = torch.tensor([self.probabilities.index(probability) for probability in (*shown, 0.5)])

    def blank(self) -> State:
        return self.inner.blank() | self.limits.blank()

    def advance(self, state: State, steps: Steps) -> State:
        return self.inner.advance(state, steps) | self.limits.advance(state, steps)

    def predict(self, state: State, ahead: Steps) -> Distribution:
        found = self.inner.predict(state, ahead)
        floor, cap = self.limits.floor_and_cap(state, ahead)
        mean, quantiles, probabilities = found.at(self.probabilities)
        if self.means:
            mean = found.mean_within(floor[..., None], cap[..., None])
        else:
            mean = self.limits.bounded_mean(found, state, floor, cap)
        if len(probabilities) > 1 and possibly(quantiles.diff() < 0):
            parts, middle = list(quantiles.unbind(-1)), probabilities.index(0.5)
            for i in reversed(range(middle)):
                parts[i] = torch.minimum(parts[i], parts[i + 1])
            for i in range(middle + 1, len(parts)):
                parts[i] = torch.maximum(parts[i], parts[i - 1])
            quantiles = torch.stack(parts, dim=-1)
        return self.limits.clipped(Distribution(mean, quantiles, probabilities), floor, cap)

    def columns(self, distribution: Distribution) -> Tensor:
        """What `predict` gave, on a last axis in the order of a table: the mean, the `shown` and the median."""
        return torch.cat([distribution.mean.unsqueeze(-1), distribution.quantiles.index_select(-1, self._order)], -1)

    def fallbacks(self, state: State, ahead: Steps) -> dict[str, Tensor]:
        return self.inner.fallbacks(state, ahead)

    def workload(self) -> tuple[int, int]:
        return self.inner.workload()
