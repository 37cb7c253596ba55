"""Calibrates a `Normal` on the distances that the normal data has from the rest of itself."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.detection.evidence import (
    FALSE_ALARM_RATE,
    POOLS,
    SPREADS,
    TAIL_SHARE,
    pooled,
    threshold_for,
    weighed,
    without_echo,
)
from recurra.forecasting.detection.fitting import mean_of, quantiles, winsorised
from recurra.forecasting.detection.normal import Normal
from recurra.forecasting.detection.views import VIEWS, Signals, distances, references_of
from recurra.forecasting.detection.windows import delayed
from recurra.forecasting.predictors.tensors import known

_WIDTHS = torch.tensor([view.width for view in VIEWS])
_FINEST = 1e-3  # of a channel's range; a smaller distance is never much evidence, however regular the data
_LEEWAY = 10  # times the range that a wandering channel has covered so far
_BLOCKS = 64  # the stretches whose means show whether it wanders
_WANDERING = 0.8
_NARROWEST_TAIL = torch.tensor([[0.2], [0.2], [0.2], [0.1]])  # for data that nearly always scores the same
_GROSS = 10  # spreads beyond the start of the tail
_STRETCH = 32  # steps; what happens within one is a single event
_STEPS_FOR_AN_INCIDENT = 48  # normal data of this length may hold one, and four times as much may hold two
# Each pool's tail is taken to fall as a power law, with an exponent of 1 / shape. The third pool's is heavier:
# a common value has a close match among the normal windows, but a rare one has none.
_USUAL_SHAPE = torch.tensor([[0.18], [0.18], [0.36], [0.18]])
_TRUST_IN_SHAPE = 0.5
_DOUBT = 3


def calibrated(normal: Normal, signals: Signals) -> Normal:
    """`normal` with its `typical`, `unit`, `leeway` and `tail`, given the held-out signals of the normal data."""
    references = references_of(normal.memory, normal.ends, normal.resolution)
    found = distances(normal, references, signals, 0, held_out=True)

    typical, high = (each[..., 0] for each in quantiles(found, 0.5, 0.95))
    rounding = normal.resolution * (8 / _WIDTHS).clamp(max=2)  # what a move by the smallest step adds to a window
    unit = 1.5 * (high - typical) + 0.05 * typical + rounding + _FINEST
    enough = (~found.isnan()).sum(dim=3) >= (2 * _WIDTHS).clamp(min=8)
    normal = normal._replace(typical=typical, unit=unit * enough, leeway=_leeway(signals, high))

    evidence = weighed(normal, found)
    firm = pooled(without_echo(evidence.firm)[0])
    unscored = evidence.silent.all(dim=2).all(dim=1, keepdim=True)
    return normal._replace(tail=_tail(firm.amax(dim=1).expm1().masked_fill(unscored, math.nan)))


def _leeway(signals: Signals, high: Tensor) -> Tensor:
    """A channel that wandered in the normal data will wander further, and the views that follow it must allow that."""
    followed = {"level": signals.remainder, "disagreement": signals.disagreement, "changes": signals.error.abs()}
    stacked = torch.stack(list(followed.values()), dim=2).masked_fill(signals.broken[:, :, None], math.nan)
    low, top = (each[..., 0] for each in quantiles(stacked, 0.05, 0.95))
    wanders, leeway = _wanders(winsorised(stacked)), torch.zeros_like(high)
    for i, view in enumerate(VIEWS):
        if view.follows:
            own = list(followed).index(view.follows)
            leeway[..., i] = wanders[..., own] * _LEEWAY * (top[..., own] - low[..., own] + high[..., i])
    return leeway


def _wanders(x: Tensor) -> Tensor:
    """Whether the means of neighbouring stretches resemble each other, by von Neumann's ratio.

    It is about 2 for a stationary series, and hardly ever above `_WANDERING` for a trend or a random walk.
    """
    size = max(1, x.shape[-1] // _BLOCKS)
    means = x[..., x.shape[-1] % size :].unflatten(-1, (-1, size)).nanmean(dim=-1)
    return (mean_of(means.diff() ** 2) < _WANDERING * mean_of((means - mean_of(means)) ** 2))[..., 0]


def _tail(sizes: Tensor) -> Tensor:
    """`Normal.tail`, by Pickands' estimate from three quantiles, each five times as rare as the one before.

    Quantiles let the normal data hold some incidents. Their estimate of the shape is noisy, so it only moves the usual
    shape part of the way. The fewer separate visits to the tail there were, the heavier it is taken to be.
    """
    steps = _count(~sizes.isnan())
    middle, start = quantiles(sizes, 1 - 5 * TAIL_SHARE, 1 - TAIL_SHARE)
    below = (start - middle).clamp(min=_NARROWEST_TAIL)
    reached = _reached_repeatedly(sizes, steps)
    incident = (sizes > start + _GROSS * below) & (sizes > reached)
    (high,) = quantiles(sizes.masked_fill(incident, math.nan), 1 - TAIL_SHARE / 5)
    above = (high - start).clamp(min=_NARROWEST_TAIL)

    shape = (_USUAL_SHAPE + _TRUST_IN_SHAPE * (above / below).log() / math.log(5)).clamp(0.03, 0.8)
    # The tail passes through the highest quantile, or is wider if it takes that to reach what recurs.
    rarer = (TAIL_SHARE * steps / _count(sizes >= reached).clamp(min=1)).clamp(min=5)
    scale = shape * torch.maximum(above / (5**shape - 1), (reached - start) / (rarer**shape - 1))

    beyond = sizes > start
    visits = TAIL_SHARE * steps * (1 + _bursts(beyond)) / (1 + _count(beyond))
    doubt = _DOUBT / (1 + visits)
    # A score that grows with the size must not reach the default threshold before the tail itself does.
    alarming = scale / shape * ((TAIL_SHARE * POOLS / FALSE_ALARM_RATE) ** shape - 1)
    least = alarming / (SPREADS * threshold_for(FALSE_ALARM_RATE))
    spread = torch.maximum(torch.maximum(below, above), least) * (1 + doubt)
    return torch.cat([start.clamp(min=_NARROWEST_TAIL), spread, scale, shape + doubt], dim=2)


def _reached_repeatedly(sizes: Tensor, steps: Tensor) -> Tensor:
    """The largest size that more stretches reach than could hold an incident, or 0.

    Their number grows as the root of the steps, so that an ever smaller share of the data is set aside.
    """
    stretches = F.pad(known(sizes), (0, _STRETCH + -sizes.shape[-1] % _STRETCH)).unflatten(-1, (-1, _STRETCH))
    peaks = stretches.amax(dim=-1).sort(descending=True).values
    incidents = (steps / _STEPS_FOR_AN_INCIDENT).sqrt().long()
    return peaks.gather(-1, incidents.clamp(max=peaks.shape[-1] - 1))


def _count(marked: Tensor) -> Tensor:
    return marked.sum(dim=-1, keepdim=True)


def _bursts(marked: Tensor) -> Tensor:
    """How many marked steps follow an unmarked one."""
    return _count(marked & (delayed(marked.float(), 1) == 0))
