"""The loss that the network is pretrained on, and trained further on for a user's data."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from recurra.forecasting.predictors.pretrained.inputs import Origins, Past, bounded, describe
from recurra.forecasting.predictors.pretrained.network import PROBABILITIES, PretrainedNetwork
from recurra.forecasting.predictors.pretrained.statistics import (
    Cycles,
    Statistics,
    advance_statistics,
    blank_statistics,
)

_WARM_UP = 24  # steps that the LSTM reads from the middle of a series before its forecasts count
_STEPS_AHEAD = 3  # drawn for each origin
_MARGIN = 0.4  # scales; a 0 counts as this far below 0, so that the quantiles within its mass come out exactly 0


class Windows(NamedTuple):
    """`(rows, history + horizon)` values, with NaN for none. The LSTM reads the last `read` of the history."""

    y: Tensor
    history: int
    read: int
    cycles: Cycles


def quantile_loss(quantiles: Tensor, actual: Tensor, floor: Tensor) -> Tensor:
    """The pinball loss of each forecast over its own width, so that calm and wild series count alike.

    Quantiles below `floor` stand for a mass there, and cost nothing when the actual value is at it. The tails get more
    weight, since their loss is small by nature.
    """
    probabilities = torch.tensor(PROBABILITIES, dtype=torch.float32)
    clipped = torch.maximum(quantiles, floor)
    error = actual - torch.where(actual > floor, quantiles + (clipped - quantiles).detach(), clipped)
    pinball = torch.maximum(probabilities * error, (probabilities - 1) * error)
    weights = (4 * probabilities * (1 - probabilities)) ** -0.35
    width = (clipped[..., -3] - clipped[..., 2]).detach() / 4
    return (pinball * weights).mean(dim=-1) / (width + 0.15)


@dataclass(frozen=True)
class Reading:
    """What the network has made of some windows. Any number of losses can be drawn from it.

    Attributes:
        steps, memory: `(rows, read, ...)`: the steps that the LSTM read, as origins, and its output at each.
        state: The LSTM's, after the last of them.
    """

    windows: Windows
    statistics: Statistics
    steps: Origins
    memory: Tensor
    state: tuple[Tensor, Tensor]

    @classmethod
    def of(cls, network: PretrainedNetwork, windows: Windows, start: tuple[Tensor, Tensor] | None = None) -> Self:
        """Run the LSTM, from the state `start`."""
        y, history, read, cycles = windows
        blank = {name: each.expand(len(y), -1) for name, each in blank_statistics(cycles).items()}
        statistics = advance_statistics(blank, y[:, :history], cycles)[0]
        steps = describe(statistics, cycles, read)
        with torch.autocast("cpu", enabled=False):
            return cls(windows, statistics, steps, *network.read(steps.inputs, start))

    def loss(self, network: PretrainedNetwork, rows: np.ndarray, random: np.random.Generator) -> Tensor:
        """The mean loss at an origin drawn from each of these rows, and at some steps ahead drawn for it."""
        (y, history, read, cycles), statistics = self.windows, self.statistics
        # Later origins are drawn more often, since more forecasts are made from a long history than from a short one.
        ages = statistics.age[:, -1].numpy()[rows]
        skipped = np.where(ages < read, read - 1 - ages, min(_WARM_UP, read - 1))
        at = torch.from_numpy((skipped + random.random(len(rows)) ** 0.75 * (read - skipped)).astype(int))
        shares = random.random((1, len(rows), _STEPS_AHEAD, 1)) ** 1.5 * (y.shape[1] - history)
        ahead, chosen = torch.from_numpy(1 + shares.astype(int)), (torch.from_numpy(rows)[None], at[None])

        def end_to_end(values: Tensor, levels: Tensor, first: int) -> Past:
            positions = chosen[0] * values.shape[1] + first + history - read + at
            return Past(values.reshape(1, -1), levels.reshape(1, -1), positions[..., None, None])

        origins = Origins(*(part[chosen] for part in self.steps))
        past, later = end_to_end(statistics.values, statistics.levels, cycles.reach), end_to_end(y, y, 0)
        quantiles = network(past, origins, self.memory[chosen], ahead, cycles)

        level, scale, first, *_, positive, _ = origins.frame[:, :, None].split(1, dim=3)
        actual = ((later.take(later.values, ahead) - first - level) / scale).float()
        floor = torch.where(positive > 0, (0 - first - level) / scale, -torch.inf).clamp(max=1e4).float()
        counts = (~actual.isnan() & (scale > 1e-50))[..., 0]
        actual = bounded(actual.nan_to_num())
        margin = _MARGIN * (actual <= floor + 1e-4 * (1 + floor.abs()))
        return (quantile_loss(quantiles, actual - margin, floor - _MARGIN) * counts).mean()
