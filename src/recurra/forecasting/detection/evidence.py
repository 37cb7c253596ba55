"""From the views' distances to one calibrated score.

Evidence is weighed twice. All of it *ranks* the steps. An alarm needs the *firm* part: that which is beyond the
habit of the latest steps, and belongs to this step and not just to a window that holds it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.detection.normal import Normal
from recurra.forecasting.detection.tails import Tail
from recurra.forecasting.detection.views import LATEST, LEVEL, SURPRISE, UNREST, VIEWS, WIDEST, WIDTHS, Signals
from recurra.forecasting.detection.windows import delayed, moving_max, moving_mean
from recurra.forecasting.predictors.tensors import known

FALSE_ALARM_RATE = 0.001
_GROSS = 1.0  # the evidence of four standard deviations of normal noise
RECENT = WIDEST + 2  # the earlier steps whose evidence bears on that of a step
MARGIN = 1e-3  # so that no rounding takes a score across the threshold
_LATELY = 8  # steps; the fewest that say how things stand
_LONG_PAST = 2 * WIDEST  # steps learned, from which a habit takes its full time to form
_AROUND = 48
HINDSIGHT = WIDEST + _AROUND  # the later steps that `in_hindsight` reads
_PACE = 4  # times its customary distance that a wandering channel may add in the time that its normal data took
# A wide view says much the same at neighbouring steps, and the three narrow ones mostly raise the same alarms.
_WEIGHTS = WIDTHS**-0.5 / (WIDTHS == 1).sum()
_UNIT = 1.5  # about the standard deviations of normal noise in a unit of the narrow views
_VALUES = torch.tensor([[view.kind == "values"] for view in VIEWS])
_DISAGREEMENT = torch.tensor([[view.kind == "disagreement"] for view in VIEWS])


class Evidence(NamedTuple):
    """`(batch, channels, views, time)`, from 0 up. `silent` marks where a view has nothing to say.

    Attributes:
        windowed: That which is beyond the habit, for the window that ends at each step.
        firm: The part of that which belongs to the step.
    """

    ranking: Tensor
    windowed: Tensor
    firm: Tensor
    silent: Tensor


def weighed(normal: Normal, distances: Tensor) -> Tensor:
    """Each distance in units of what normal data scores, on a logarithmic scale so that no view drowns the others."""
    units = known(distances - normal.typical).clamp(min=0) * (normal.unit > 0) / normal.unit.clamp(min=1e-30)
    # A faulty channel spoils the estimates of all the others, but it disagrees the most itself.
    share = units / units.amax(dim=1, keepdim=True).clamp(min=1e-30)
    return (1 + torch.where(_DISAGREEMENT, units * share**8, units)).log()


def overall(evidence: Tensor) -> Tensor:
    """`(batch, channels, time)`: the root mean square over the views."""
    return (evidence * evidence).mean(dim=2).sqrt()


def habit_of(normal: Normal, ratios: Tensor) -> Tensor:
    """How many times its customary distance each view has had of late, or 1, at each step after the first `RECENT`.

    It is a geometric mean over the latest steps. A short past says little about what is rare, so there they are much
    fewer, and a change outweighs it sooner.

    Args:
        ratios: Each distance over the customary one, and 0 where there is none.
    """
    heard = ratios > 0
    both = torch.stack([ratios.masked_fill(~heard, 1).log().double(), heard.double()])
    sums = both.cumsum(dim=4)
    latest = sums[..., RECENT:]
    width = (WIDEST * normal.length**2 // _LONG_PAST**2).clamp(_LATELY, WIDEST)
    firsts = torch.arange(RECENT, ratios.shape[3]) - width[:, :, None, None]
    total, count = (latest - sums.gather(4, firsts.expand_as(latest))).float()
    return (total / count.clamp(min=1)).clamp(min=0).exp()


def excused(normal: Normal, habit: Tensor, elapsed: Tensor) -> Tensor:
    """As much of a habit as the normal data gave reason to expect, `(batch, time)` steps after the start of new data.

    What wandered there will wander further as time passes. And what grows by a share of itself outruns any pace, but
    then both its level and its changes grow, unlike those of a shifted or a noisy reading.
    """
    growth = torch.minimum(habit[:, :, LEVEL], habit[:, :, UNREST])
    growth = torch.where(normal.wanders[:, :, LEVEL], growth**2, 1.0)  # squared, since the two are only estimates
    further = 1 + normal.wanders * (_PACE * elapsed / normal.length)[:, None, None]
    return torch.minimum(habit, growth[:, :, None] * further)


def sharpness(evidence: Tensor) -> Tensor:
    """`(batch, channels, time)`: the evidence of each step's own value."""
    return torch.maximum(evidence[:, :, SURPRISE], evidence[:, :, LEVEL])


def without_carryover(evidence: Tensor, sharp: Tensor) -> Tensor:
    """The evidence that belongs to each step, given the `sharpness` of these steps and the `RECENT` ones before.

    A window is odd for as long as it holds a few gross values, which are for the narrow views to judge. So a wide view
    loses as much evidence as the highest of those has over the latest steps. The views that compare a step with the
    despiked ones before it see a jump twice, since despiking lags a step, and so lose all that those steps had.
    """
    gross, lately = sharp * (sharp > _GROSS), moving_mean(sharp, _LATELY)
    lately = torch.minimum(lately, delayed(lately, _LATELY))  # so that a short burst does not vouch for itself
    peaks = {width: (moving_max(gross, width + 2) - lately).clamp(min=0) for width in {view.width for view in VIEWS}}
    earlier = delayed(gross, 1)
    led_up = moving_max(earlier, VIEWS[LATEST].reach - 1)
    narrow = {"surprise": earlier, "level": torch.zeros_like(sharp), "latest": led_up}
    lost = [narrow[view.kind] if view.width == 1 else peaks[view.width] for view in VIEWS]
    return (evidence - torch.stack([each[..., RECENT:] for each in lost], dim=2)).clamp(min=0)


def in_hindsight(evidence: Evidence) -> tuple[Tensor, Tensor]:
    """The overall ranking evidence and the firm evidence of each step, from all the windows that hold it.

    A step ranks by their mean and, since incidents last, by that of the steps around it. It is firmly unusual only
    if all those windows are, and if a stream would say so too. That keeps an incident's edges sharp.
    """
    ranking, windowed, silent = (each.flip(-1) for each in (evidence.ranking, evidence.windowed, evidence.silent))
    means, least = [], []
    for i, view in enumerate(VIEWS):
        heard = moving_mean((~silent[:, :, i]).float(), view.width)
        means.append(moving_mean(ranking[:, :, i], view.width) / heard.clamp(min=1 / view.width))
        negated = (-windowed[:, :, i]).masked_fill(silent[:, :, i], -torch.inf)
        least.append(-moving_max(negated, view.width, start=-torch.inf))
    own = overall(torch.stack(means, dim=2)).flip(-1)
    around = F.avg_pool1d(own, 2 * _AROUND + 1, stride=1, padding=_AROUND, count_include_pad=False)
    return (own + around) / 2, torch.minimum(torch.stack(least, dim=2).flip(-1), evidence.firm)


def expected(normal: Normal, signals: Signals, evidence: Evidence) -> Tensor:
    """What the last steps, for which there is this evidence, should have been.

    That is their forecast. A forecast follows a lasting change, so it gives way to the usual level where that is
    clearly what they depart from.
    """
    steps = evidence.firm.shape[3]
    surprise, level = evidence.windowed[:, :, SURPRISE], evidence.windowed[:, :, LEVEL]
    departed = (level > surprise.clamp(min=math.log(2))) | evidence.silent[:, :, SURPRISE]
    error = torch.where(departed, signals.remainder[..., -steps:], signals.error[..., -steps:])
    found = normal.centre + normal.scale * (signals.values[..., -steps:] - error).double()
    found = torch.where(normal.signed, found, found.clamp(min=0))
    return found.masked_fill(evidence.silent.all(dim=2), torch.nan)


def significance(normal: Normal, firm: Tensor) -> Tensor:
    """`(batch, channels, time)`: how rarely a normal step has such evidence in any view of any channel, as a score.

    A channel that wanders is bound to reach values that it never had, so that alone raises no alarm.
    """
    firm = firm.masked_fill(normal.wanders & _VALUES, 0)
    shares = _WEIGHTS / normal.tail.shape[1]  # of the false alarms
    rarity = (Tail.unpacked(normal.tail).rarity(firm) + shares.log()).amax(dim=2)
    return _deviations(F.softplus(rarity))


def _deviations(rarity: Tensor) -> Tensor:
    """About the standard deviations that a normal variable exceeds, either way, with a chance of `exp(-rarity)`."""
    return (2 * rarity - (1 + 2 * rarity).log()).clamp(min=0).sqrt()


def threshold_for(false_alarm_rate: float) -> float:
    """The score that this share of normal steps exceeds."""
    return float(_deviations(torch.tensor(-math.log(false_alarm_rate), dtype=torch.float64)))


def size_of(evidence: Tensor) -> Tensor:
    """`(batch, channels, time)`: the evidence of all views together, such that a spike has that of the narrow ones."""
    return (evidence * evidence * _WEIGHTS).sum(dim=2).sqrt()


def in_deviations(size: Tensor) -> Tensor:
    """About the standard deviations of a spike in normal noise that has this `size_of`."""
    return _UNIT * (size.exp() - 1)


def ranked(normal: Normal, ranking: Tensor, firm: Tensor, threshold: float) -> Tensor:
    """Scores that pass the threshold where the firm evidence does, and otherwise follow the overall ranking one."""
    order = threshold_for(0.1) * ranking / normal.ordinary[..., None].clamp(min=0.1)
    return on_its_side(order, significance(normal, firm) > threshold, threshold)


def on_its_side(scores: Tensor, unusual: Tensor, threshold: float) -> Tensor:
    """Scores that are above the threshold just where a step is unusual, in the same order on either side.

    Those that are well on their side already hardly change.
    """
    joint = (threshold**4 + scores**4) ** 0.25 * (1 + MARGIN)
    return torch.where(unusual, joint, scores * threshold / joint)
