"""The loss that the network is pretrained on, and trained further on for a user's data."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.forecasting.predictors.pretrained.inputs import Origins, Past, bounded, describe
from recurra.forecasting.predictors.pretrained.network import PROBABILITIES, PretrainedNetwork
from recurra.forecasting.predictors.pretrained.statistics import Cycles, advance_statistics, blank_statistics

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


def window_loss(
    network: PretrainedNetwork,
    windows: Windows,
    random: np.random.Generator,
    start: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The mean loss at origins and steps ahead drawn at random, and the state of the LSTM, which begins at `start`."""
    y, history, read, cycles = windows
    rows, horizon = len(y), y.shape[1] - history
    blank = {name: each.expand(rows, -1) for name, each in blank_statistics(cycles).items()}
    statistics = advance_statistics(blank, y[:, :history], cycles)[0]
    steps = describe(statistics, cycles, read)
    with torch.autocast("cpu", enabled=False):
        memory, state = network.read(steps.inputs, start)

    # Later origins are drawn more often, since more forecasts are made from a long history than from a short one.
    ages, shape = statistics.age[:, -1:].numpy(), (rows, max(1, read // 3))
    skipped = np.where(ages < read, read - 1 - ages, min(_WARM_UP, read - 1))
    at = torch.from_numpy((skipped + random.random(shape) ** 0.75 * (read - skipped)).astype(int))
    ahead = torch.from_numpy(1 + (random.random((*shape, _STEPS_AHEAD, 1)) ** 1.5 * horizon).astype(int))
    chosen, positions = (torch.arange(rows)[:, None], at), (at + history - read)[..., None, None]
    origins = Origins(*(part[chosen] for part in steps))
    past = Past(statistics.values, statistics.levels, positions + cycles.reach)
    quantiles = network(past, origins, memory[chosen], ahead, cycles)

    level, scale, first, *_, positive, _ = origins.frame[:, :, None].split(1, dim=3)
    actual = ((Past(y, y, positions).take(y, ahead) - first - level) / scale).float()
    floor = torch.where(positive > 0, (0 - first - level) / scale, -torch.inf).clamp(max=1e4).float()
    counts = (~actual.isnan() & (scale > 1e-50))[..., 0]
    actual = bounded(actual.nan_to_num())
    margin = _MARGIN * (actual <= floor + 1e-4 * (1 + floor.abs()))
    return (quantile_loss(quantiles, actual - margin, floor - _MARGIN) * counts).mean(), state
