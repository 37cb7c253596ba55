"""The forecast of a daily series that is out of season: the network would take its long run of zeros for its end."""

import torch
from torch import Tensor

from recurra.legacy.pretrained.inputs import Past
from recurra.legacy.pretrained.network import PROBABILITIES
from recurra.legacy.pretrained.statistics import LONG_SEASONS, TINY, Cycles

_ASLEEP = 0.03  # the level at the origin, as a share of that in season
_DOUBT = 0.25  # the least standard deviation of the logarithm of a season's size


def awakened(quantiles: Tensor, past: Past, frame: Tensor, steps: Tensor, cycles: Cycles) -> Tensor:
    """The quantiles, or those of earlier years wherever each of two or more woke from as low a level as the origin's.

    Args:
        quantiles: `(rows, 1, steps, PROBABILITIES)`, in the data's units.
        past, frame, steps: As the network takes them, for one origin.
    """
    level, _, first, age, _, positive, _ = frame[:, :, None].split(1, dim=3)
    starts = -cycles.long_season * torch.arange(1, LONG_SEASONS + 1) + 0 * age.long()
    offsets = starts + (steps - 1) % cycles.long_season + 1
    known = (offsets >= cycles.season - age).double()
    count = known.sum(dim=3, keepdim=True)

    def mean(x: Tensor) -> Tensor:
        return (x * known).sum(dim=3, keepdim=True) / count.clamp(min=1)

    values, levels = past.take(past.values, offsets) + first, past.take(past.levels, offsets) + first
    before = (past.take(past.levels, starts) + first) * (starts >= -age)
    # A lone sale leaves the level far below the value, so a slow seller never counts as in season.
    woke = (values > 0) & (levels > values / 3) & (torch.maximum(before, level + first) < _ASLEEP * levels)
    usual = mean(values)
    spread = (mean((values - usual).square()) / usual.square().clamp(min=TINY) + _DOUBT**2).sqrt()
    scores = torch.special.ndtri(torch.tensor(PROBABILITIES, dtype=torch.float64))
    echoed = usual * (spread * (scores - spread / 2)).exp()
    return torch.where((mean(woke.double()) == 1) & (count > 1) & (positive > 0), echoed, quantiles)
