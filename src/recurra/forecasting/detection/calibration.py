"""Calibrates a `Normal` on the distances that the normal data has from the rest of itself."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.detection.evidence import RECENT, overall, sharpness, weighed, without_carryover
from recurra.forecasting.detection.fitting import mean_of, quantiles, winsorised
from recurra.forecasting.detection.normal import Normal
from recurra.forecasting.detection.tails import tail_of
from recurra.forecasting.detection.views import ONSETS, VIEWS, WIDTHS, Signals, distances, references_of

_FINEST = 1e-3  # of a channel's range; a smaller distance is never much evidence, however regular the data
_AROUND = 7  # steps; a burst of up to so many counts as a spike
_BLOCKS = 8
_DRIFTING = 3  # a ratio of variances that independent blocks exceed once in a hundred times
_RETURNING = 0.6  # von Neumann's ratio, which a random walk exceeds about once in a thousand times


def calibrated(normal: Normal, signals: Signals) -> Normal:
    """`normal` with all that turns distances into scores, given the held-out signals of the normal data."""
    references = references_of(normal.memory, normal.ends, normal.resolution)
    found = distances(normal, references, signals, 0, held_out=True)

    typical, high = quantiles(found, 0.5, 0.95)
    rounding = normal.resolution[..., None] * (8 / WIDTHS).clamp(max=2)  # what the smallest move adds to a window
    floor = 0.05 * typical + rounding + _FINEST
    enough = (~found.isnan()).sum(dim=3, keepdim=True) >= (2 * WIDTHS).clamp(min=8)
    normal = normal._replace(
        typical=typical,
        unit=(1.5 * (high - typical) + floor) * enough,
        floor=floor,
        customary=mean_of((found + floor).log()).exp(),
        wanders=_wandering_views(signals),
    )

    evidence = weighed(normal, found)
    silent = found.isnan() | ~enough
    firm = without_carryover(evidence, F.pad(sharpness(evidence), (RECENT, 0)))
    changes = (signals.values.diff() != 0).sum(dim=2)[..., None, None]
    tail = tail_of(firm.masked_fill(silent, math.nan), WIDTHS, ONSETS, _lasting(signals), changes)
    unscored = silent.all(dim=2).all(dim=1)
    (ordinary,) = quantiles(overall(evidence).amax(dim=1).masked_fill(unscored, math.nan), 0.9)
    return normal._replace(tail=tail.packed(), ordinary=ordinary)


def _lasting(signals: Signals) -> Tensor:
    """For each view, whether most of what it sees stays in the median of the steps around, as a spike does not."""
    (around,) = quantiles(F.pad(signals.remainder, (_AROUND, _AROUND), "replicate").unfold(2, 2 * _AROUND + 1, 1), 0.5)
    spike = (signals.remainder - around[..., 0]).abs()
    jumps, stays = (spike < each.abs() / 2 for each in (signals.error, signals.remainder))
    return (WIDTHS > 1) | torch.where(ONSETS, jumps[:, :, None], stays[:, :, None])


def _wandering_views(signals: Signals) -> Tensor:
    """For each view, whether what it follows has wandered in the normal data."""
    followed = {"level": signals.remainder, "disagreement": signals.disagreement, "changes": signals.error.abs()}
    stacked = torch.stack(list(followed.values()), dim=2).masked_fill(signals.broken[:, :, None], math.nan)
    return _wanders(winsorised(stacked))[:, :, [list(followed).index(view.follows) for view in VIEWS]]


def _wanders(x: Tensor) -> Tensor:
    """Whether the data shows a trend, or fails to show that it is no random walk.

    The first is an analysis of variance of long blocks and the short ones within them. The second is von Neumann's
    ratio of the short ones' changes to their variance. A cycle that comes round eight times passes both.
    """
    padded = F.pad(x, (0, max(0, _BLOCKS**2 - x.shape[-1])), value=math.nan)
    short = padded[..., padded.shape[-1] % _BLOCKS**2 :].unflatten(-1, (_BLOCKS, _BLOCKS, -1)).nanmean(dim=-1)
    long = short.nanmean(dim=-1)
    within = mean_of(((short - long[..., None]) ** 2).flatten(-2))
    drifts = _BLOCKS * mean_of((long - mean_of(long)) ** 2) > _DRIFTING * within
    short = short.flatten(-2)
    return drifts | (mean_of(short.diff() ** 2) < _RETURNING * mean_of((short - mean_of(short)) ** 2))
