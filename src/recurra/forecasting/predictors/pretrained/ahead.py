"""What the network reads for each step ahead: the same phase of earlier cycles, and how well each may stand for it.

Each earlier cycle gives an *analogue*: the value one seasonal lag before the step, and what led up to it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from recurra.forecasting.predictors.pretrained.architecture import Architecture
from recurra.forecasting.predictors.pretrained.context import Context, in_turn
from recurra.forecasting.predictors.pretrained.origin import Origin, squashed
from recurra.forecasting.predictors.tensors import made_once
from recurra.kernels._short_rows import median, order_statistics
from recurra.kernels._windows import per_row, values_at


class Ahead(NamedTuple):
    """All have the shape `(rows, steps, ...)`, and are in the frame of the `Origin`.

    Attributes:
        steps: How far ahead each step is.
        inputs: For the dense layers.
        values: `(analogues,)`: those of the season, and then those of the long season.
        shapes: `(analogues,)`: how far each value lay from the level around it.
        growth: `(analogues,)`: by what share the level has grown since.
        shifts: `(windows, analogues)`: how far the means of the latest values lie above those that led up to each.
        traits: `(traits, analogues)`: what may count against each, such as its distance from the others.
        usual_shapes: Medians and smoothed means of the shapes.
        quantiles: Those of the values at this phase.
    """

    steps: Tensor
    inputs: Tensor
    values: Tensor
    shapes: Tensor
    growth: Tensor
    shifts: Tensor
    traits: Tensor
    usual_shapes: Tensor
    quantiles: Tensor


def describe_ahead(context: Context, origin: Origin, steps: Tensor, architecture: Architecture) -> Ahead:
    """`steps` is `(rows, steps)`, counted from the end of the history."""
    steps, cycles = (steps + context.delay)[..., None], architecture.cycles
    level, unit, width = origin.level[..., None], origin.unit[..., None], context.width[..., None]
    near, near_known = _same_phase(context, steps, context.season, 2 * cycles)
    far, far_known = _same_phase(context, steps, context.long_season.maximum(context.season), cycles)
    far_known = far_known * (context.long_season > 0)[..., None]
    lags = torch.cat([near[..., :cycles], torch.where(far_known > 0, far, near[..., cycles:]), near[..., cycles:]], 2)
    known = (near_known > 0) / unit  # a history shorter than the season may not hold this phase at all

    # The analogues come first. The season's older cycles follow, which count only toward the values at this phase.
    values, around = context.at(lags), context.level_around(lags)
    shapes = (values - around) * known
    values = (values - level) * known
    phase, phase_shapes = (torch.cat([each[..., :cycles], each[..., 2 * cycles :]], dim=2) for each in (values, shapes))
    lags, values, shapes, around = (each[..., : 2 * cycles] for each in (lags, values, shapes, around))
    reach = (width // 24).clamp(min=1)
    smoothed = context.mean(lags - reach, 2 * reach + 1)

    # What led up to an analogue lies as far before it as the origin lies before the step.
    leads = lags + steps
    windows = torch.cat([torch.ones_like(width), 2 * reach + 1, (width // 4).clamp(min=6), width.clamp(min=2)], dim=1)
    latest = context.mean(torch.zeros_like(windows), windows)[:, None]
    shifts = (latest - context.mean(leads[:, :, None], windows[:, None])) / unit[..., None]
    unknown = (leads + width > context.count[..., None]).float()

    near_shape, far_shape = median(shapes[..., :cycles]), median(shapes[..., cycles:])
    far_value = median(values[..., cycles:])
    # How well each lag did when it was used for this phase one and two long seasons ago.
    then = lags[..., cycles : cycles + 2, None] - reach[..., None]
    span = 2 * reach[..., None] + 1
    misses = context.mean(then, span) - context.mean(then + leads[:, :, None], span)
    missed = misses.abs().amin(dim=2) / unit
    distances = [shapes - near_shape, shapes - far_shape, values - far_value, missed]
    distances += [shifts[:, :, 2], shifts[:, :, 3], shifts[:, :, 1] - shifts[:, :, 3]]
    filled = 1 - values_at(context.seen, context.count, lags)
    traits = torch.cat([torch.stack(distances, dim=2).abs_().log1p_(), torch.stack([unknown, 2 * filled], dim=2)], 2)

    quantiles = order_statistics(phase, architecture.probabilities)
    halves = _halves(cycles)
    smoothed = ((smoothed - around) * known) @ halves
    usual_shapes = torch.cat([near_shape, far_shape, smoothed, phase_shapes.mean(dim=2, keepdim=True)], dim=2)

    # The level moved on from what led up to each analogue. Where all agree on that move, it is a season too.
    moves = (around - level) * known + shifts[:, :, 3]
    numbers = [shapes - near_shape, moves[..., cycles : cycles + 4], usual_shapes, quantiles[..., 1::2], far_value]
    numbers += [median(moves[..., cycles:]), shifts[..., 0], shifts[..., cycles], shifts.mean(dim=3)]
    numbers += [origin.slopes[:, None, -2:] * steps, far_value - zero_in_frame(origin)]
    summaries = (traits @ halves).flatten(2)
    h, season = steps.float(), context.season.float()[..., None]
    times = [h.log() / 2, 1 / h, (h / season).log1p(), (h - 1) % season / season]
    times += [(h / context.count[..., None]).log1p(), (h / 8).clamp(max=2)]
    times += [near_known.float().log1p(), far_known.float().log1p()]
    inputs = torch.cat([squashed(torch.cat(numbers, dim=2)), summaries, *times], dim=2)
    return Ahead(h, inputs, values, shapes, context.growth_since(around), shifts, traits, usual_shapes, quantiles)


@made_once
def _halves(cycles: int) -> Tensor:
    """The matrix that takes the analogues to the mean of those of the season, and that of the long season's."""
    return torch.eye(2).repeat_interleave(cycles, dim=0) / cycles


def zero_in_frame(origin: Origin) -> Tensor:
    """`(rows, 1, 1)`: where the data's 0 lies."""
    return origin.limits[:, None, 2:]


def _same_phase(context: Context, steps: Tensor, period: Tensor, cycles: int) -> tuple[Tensor, Tensor]:
    """The lags of the steps' phase in the latest cycles, and how many the history holds. Those repeat if too few."""
    period = per_row(period, steps)
    first = ((steps - 0.5) / period).ceil()
    known = ((context.count[..., None] - 0.5 + steps) / period).ceil() - first
    known = known.clamp(0, cycles)
    lags = ((first + in_turn(known[..., 0].long(), cycles)) * period + 0.5).floor().long() - steps
    return lags.clamp(min=0), known
