"""`Bounded`: the last touch to every forecast, whether it goes to a table, a stream or an ONNX graph."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recurra.forecasting.distribution import Distribution, bound_probabilities
from recurra.forecasting.predictors.base import Predictor, State, Steps
from recurra.forecasting.predictors.tensors import possibly

_NEGATIVES = "negatives"


class Bounded(Predictor):
    """Another predictor's median and the bounds at some levels, each interval inside the next wider one.

    Args:
        nonnegative: Whether a target that has never been negative gets no negative forecast or bound.
        means: Whether the mean is worked out from the quantiles, for a predictor whose point forecast is its median.
    """

    def __init__(
        self, inner: Predictor, targets: int, levels: Sequence[float], nonnegative: bool, means: bool = False
    ) -> None:
        self.inner, self.targets, self.nonnegative, self.means = inner, targets, nonnegative, means
        self.reads, self.histories = inner.reads, inner.histories | {_NEGATIVES}
        self.probabilities = tuple(sorted(shown := (*bound_probabilities(levels), 0.5)))
        self._order = torch.tensor([self.probabilities.index(probability) for probability in shown])

    def blank(self) -> State:
        return self.inner.blank() | {_NEGATIVES: torch.zeros(1, self.targets, dtype=torch.int64)}

    def advance(self, state: State, steps: Steps) -> State:
        counts = state[_NEGATIVES]
        if possibly(negative := steps.y < 0):
            counts = torch.cat([counts, counts + negative.long().cumsum(dim=1)], dim=1)
        return self.inner.advance(state, steps) | {_NEGATIVES: counts}

    def predict(self, state: State, ahead: Steps) -> Distribution:
        mean, quantiles, probabilities = (found := self.inner.predict(state, ahead)).at(self.probabilities)
        if self.means:
            floor = torch.where(state[_NEGATIVES].mT < int(self.nonnegative), 0.0, -torch.inf).double()
            mean = found.mean_above(floor[..., None])
        if len(probabilities) > 1 and possibly(quantiles.diff() < 0):
            parts, middle = list(quantiles.unbind(-1)), len(probabilities) // 2
            for i in range(1, middle + 1):
                parts[middle - i] = torch.minimum(parts[middle - i], parts[middle - i + 1])
                parts[middle + i] = torch.maximum(parts[middle + i], parts[middle + i - 1])
            quantiles = torch.stack(parts, dim=-1)
        if self.nonnegative and (possibly(quantiles < 0) or possibly(mean < 0)):
            never = state[_NEGATIVES].mT == 0
            mean = mean.masked_fill(never & (mean < 0), 0)
            quantiles = quantiles.masked_fill(never[..., None] & (quantiles < 0), 0)
        return Distribution(mean, quantiles, probabilities)

    def columns(self, distribution: Distribution) -> Tensor:
        """What `predict` gave, on a last axis in the order of a table: the mean, the bounds and the median."""
        return torch.cat([distribution.mean.unsqueeze(-1), distribution.quantiles.index_select(-1, self._order)], -1)

    def fallbacks(self, state: State, ahead: Steps) -> dict[str, Tensor]:
        return self.inner.fallbacks(state, ahead)

    def workload(self) -> tuple[int, int]:
        return self.inner.workload()
