"""From the views' distances to one calibrated score.

Evidence is weighed twice. All of it *ranks* the steps. An alarm needs the *firm* part: that which is beyond the
leeway of a wandering channel, and belongs to this step and not just to a window that holds it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.detection.normal import Normal
from recurra.forecasting.detection.views import CONTEXT, VIEWS, WIDEST, Signals
from recurra.forecasting.detection.windows import delayed, moving_max, moving_mean
from recurra.forecasting.predictors.tensors import known

FALSE_ALARM_RATE = 0.001
TAIL_SHARE = 0.1  # of normal steps, that the tail of the calibration starts at
SPREADS = 2.75  # of the tail, for each point of a high score
SLOWER = 6  # past the default threshold, so that a rate ten times as low takes twice the size, as a heavy tail needs
_AROUND = 48
HINDSIGHT = WIDEST + _AROUND  # the later steps that `in_hindsight` reads
NARROW = sum(view.width == 1 for view in VIEWS)  # these come first
POOLS = NARROW + 1
_SURPRISE, _LEVEL, _LATEST = 0, 1, 2
# The pools that compare a step with the despiked ones before it. They see a jump twice, since despiking lags a step.
ONSETS = torch.tensor([[pool in (_SURPRISE, _LATEST)] for pool in range(POOLS)])
_DISAGREEMENT = torch.tensor([[view.kind == "disagreement"] for view in VIEWS])


class Evidence(NamedTuple):
    """`(batch, channels, views, time)`, from 0 up. `silent` marks where a view has nothing to say."""

    ranking: Tensor
    firm: Tensor
    silent: Tensor


def weighed(normal: Normal, distances: Tensor, growth: Tensor | float = 1.0) -> Evidence:
    """Each distance in units of what normal data scores, on a logarithmic scale so that no view drowns the others.

    Args:
        growth: What each distance is divided by before it counts as firm.
    """
    unit = normal.unit[..., None]
    silent = distances.isnan() | (unit == 0)
    found = []
    for own in (distances, distances / growth - normal.leeway[..., None]):
        excess = known(own - normal.typical[..., None]).masked_fill(silent, 0)
        units = excess.clamp(min=0) / unit.clamp(min=1e-30)
        # A faulty channel spoils the estimates of all the others, but it disagrees the most itself.
        share = units / units.amax(dim=1, keepdim=True).clamp(min=1e-30)
        found.append((1 + torch.where(_DISAGREEMENT, units * share**8, units)).log())
    return Evidence(found[0], found[1], silent)


def overall(evidence: Tensor) -> Tensor:
    """`(batch, channels, 1, time)`: the root mean square over the views."""
    return (evidence * evidence).mean(dim=2, keepdim=True).sqrt()


def pooled(evidence: Tensor) -> Tensor:
    """`(batch, channels, pools, time)`: each narrow view by itself, and then all the wide ones together.

    Each pool has its own calibration, so that the other views do not dilute a spike that only one can see.
    """
    return torch.cat([evidence[:, :, :NARROW], overall(evidence[:, :, NARROW:])], dim=2)


def without_echo(firm: Tensor, sharp_before: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The firm evidence that belongs to each step, judged from no later one.

    A window stays odd for as long as it holds a sharp incident that is over. So each view with a window loses as much
    evidence as the narrower ones have lost since their peak within that window.

    Args:
        sharp_before: The narrow views' evidence at the `CONTEXT` earlier steps, if there were any.

    Returns:
        Also that evidence, continued over these steps.
    """
    narrow = firm[:, :, :NARROW]
    sharp = F.pad(narrow, (CONTEXT, 0)) if sharp_before is None else torch.cat([sharp_before, narrow], dim=3)
    single = sharp[:, :, :_LATEST].amax(dim=2, keepdim=True)
    lost = moving_max(single, VIEWS[_LATEST].reach) - single
    latest = (narrow[:, :, _LATEST:] - lost[..., CONTEXT:]).clamp(min=0)
    narrow = torch.cat([narrow[:, :, :_LATEST], latest], dim=2)

    peaks, width = {}, 1
    peak = moving_max(sharp.amax(dim=2), 3)  # despiking reads two steps more
    while width < WIDEST:
        peak = torch.maximum(peak, delayed(peak, width))
        width *= 2
        peaks[width] = peak[..., CONTEXT:]
    echo = torch.stack([peaks[view.width] for view in VIEWS[NARROW:]], dim=2) - narrow.amax(dim=2, keepdim=True)
    return torch.cat([narrow, (firm[:, :, NARROW:] - echo).clamp(min=0)], dim=2), sharp


def in_hindsight(evidence: Evidence) -> tuple[Tensor, Tensor]:
    """The overall ranking evidence and the pooled firm evidence of each step, from all the windows that hold it.

    A step ranks by their mean and, since incidents last, by that of the steps around it. It is firmly unusual only
    if all those windows are, and if a stream would say so too. That keeps an incident's edges sharp.
    """
    ranking, firm, silent = (each.flip(-1) for each in evidence)
    means, least = [], []
    for i, view in enumerate(VIEWS):
        heard = moving_mean((~silent[:, :, i]).float(), view.width)
        means.append(moving_mean(ranking[:, :, i], view.width) / heard.clamp(min=1 / view.width))
        negated = (-firm[:, :, i]).masked_fill(silent[:, :, i], -torch.inf)
        least.append(-moving_max(negated, view.width, start=-torch.inf))
    own = overall(torch.stack(means, dim=2)).flip(-1)
    streamed, _ = without_echo(evidence.firm)
    around = F.avg_pool2d(own, (1, 2 * _AROUND + 1), stride=1, padding=(0, _AROUND), count_include_pad=False)
    return (own + around) / 2, pooled(torch.minimum(torch.stack(least, dim=2).flip(-1), streamed))


def expected(normal: Normal, signals: Signals, evidence: Evidence) -> Tensor:
    """What the last steps, for which there is this evidence, should have been.

    That is their forecast. A forecast follows a lasting change, so it gives way to the usual level where that is
    clearly what they depart from.
    """
    steps = evidence.firm.shape[3]
    surprise, level = evidence.firm[:, :, _SURPRISE], evidence.firm[:, :, _LEVEL]
    departed = (level > surprise.clamp(min=math.log(2))) | evidence.silent[:, :, _SURPRISE]
    error = torch.where(departed, signals.remainder[..., -steps:], signals.error[..., -steps:])
    found = normal.centre + normal.scale * (signals.values[..., -steps:] - error).double()
    found = torch.where(normal.signed, found, found.clamp(min=0))
    return found.masked_fill(evidence.silent.all(dim=2), torch.nan)


def scored(normal: Normal, evidence: Tensor) -> Tensor:
    """The scores of pooled evidence, by its chance among normal steps. Overall evidence is scored as the last pool.

    Far beyond anything normal that chance says little, and the score grows with the anomaly's size instead.
    """
    start, spread, scale, shape = normal.tail[:, None, -evidence.shape[2] :].clamp(min=1e-6).split(1, dim=3)
    size = evidence.exp() - 1
    excess = (size - start).clamp(min=0)
    rarity = -math.log(TAIL_SHARE) * (size / start).clamp(max=1) + (1 + shape * excess / scale).log() / shape
    rarity = (rarity.amax(dim=2) - math.log(POOLS)).clamp(min=0)  # every pool has had its chance
    far = (excess / (SPREADS * spread)).amax(dim=2)
    usual = threshold_for(FALSE_ALARM_RATE)
    return torch.maximum(_deviations(rarity), torch.minimum(far, usual + (far - usual).clamp(min=0) / SLOWER))


def _deviations(rarity: Tensor) -> Tensor:
    """About the standard deviations that a normal variable exceeds, either way, with a chance of `exp(-rarity)`."""
    return (2 * rarity - (1 + 2 * rarity).log()).clamp(min=0).sqrt()


def threshold_for(false_alarm_rate: float) -> float:
    """The score that this share of normal steps exceeds."""
    return float(_deviations(torch.tensor(-math.log(false_alarm_rate), dtype=torch.float64)))


def ranked(ranking: Tensor, firm: Tensor, threshold: float) -> Tensor:
    """One score from the two: it passes the threshold where the firm one does, and otherwise orders steps below it."""
    below = torch.minimum(ranking, threshold * (1 - 0.1 / (1 + ranking.clamp(min=1).log())))
    return torch.where(firm > threshold, torch.maximum(ranking, firm), below)
