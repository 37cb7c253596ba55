"""What the network sees of a step, and of the past that resembles a step ahead. All of it is in scales."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from recurra.legacy.pretrained.statistics import (
    TINY,
    Cycles,
    Statistics,
    lagged,
    median_of_three,
    shift_between,
)

LEVELS, SLOPES = 16, 7  # how many estimates of each the network chooses among
STEP_INPUTS = 70
_FURTHEST = 1e4  # scales; this keeps float32 finite


class Situation(NamedTuple):
    """`(rows, origins, ...)`: all that a forecast needs to know of the step that it is made from.

    Attributes:
        frame: Float64: the level, the scale, the first value, the age, a cautious slope, whether no value has been
            negative, and whether the series has ever changed.
        estimates: The `LEVELS` estimates of the present level, less the level, and then the `SLOPES` ones of the slope.
        inputs: The `STEP_INPUTS` numbers that the recurrent layer reads.
    """

    frame: Tensor
    estimates: Tensor
    inputs: Tensor


class Past(NamedTuple):
    """The `(rows, steps)` values and levels of `Statistics`, and where in them `(rows, origins, 1, 1)` origins lie.

    Attributes:
        shifts: Those of `Statistics`, and those of the steps whose echoes are wanted, in the shape of those steps.
    """

    values: Tensor
    levels: Tensor
    positions: Tensor | int
    shifts: tuple[Tensor, Tensor] | None = None

    def take(self, history: Tensor, offsets: Tensor) -> Tensor:
        """Look a history up at `(rows, origins, a, b)` offsets from the origins."""
        index = self.positions + offsets
        return history.gather(1, index.flatten(1)).view_as(index)


class Echoes(NamedTuple):
    """The steps of earlier cycles that have the phase of some step, as `(rows, origins, steps, cycles)`, latest first.

    Where the series has too few cycles, those that it has are repeated.

    Attributes:
        offsets: Their distance from the origin.
        levels: The level around each, less the origin's.
        shapes: Their values less those levels.
        growth: The origin's level over theirs, or 1 if the series is not always positive.
        known: `(rows, origins, steps, 1)`: how many cycles the series has.
    """

    offsets: Tensor
    levels: Tensor
    shapes: Tensor
    growth: Tensor
    known: Tensor


def echoes(past: Past, frame: Tensor, steps: Tensor, season: int, period: int, cycles: int) -> Echoes:
    """Look back from `(..., steps, 1)` steps ahead, or behind, by whole periods."""
    level, scale, first, age, slope, positive, _ = frame[:, :, None].split(1, dim=3)
    age = age.long()
    latest = torch.where(steps > 0, (steps - 1) % period + 1, steps) - period
    count = ((age + latest + period).clamp(min=0) // period).clamp(max=cycles)
    offsets = latest - period * (torch.arange(cycles) % count.clamp(min=1))
    if past.shifts:
        offsets = (offsets + shift_between(past.take(past.shifts[0], offsets), past.shifts[1])).clamp(max=0)
    # A level describes the middle of its season. At both ends of the series it is carried on along the slope.
    ends = torch.maximum(offsets + season // 2, season - 1 - age).clamp(max=0)
    levels = past.take(past.levels, ends) + slope * (offsets - ends + (season - 1) / 2)
    unit = (count > 0) / scale
    growth = torch.where((positive > 0) & (levels + first > 0), (level + first) / (levels + first), 1).clamp(0.05, 3)
    shapes = (past.take(past.values, offsets) - levels) * unit
    return Echoes(offsets, bounded((levels - level) * unit), bounded(shapes), growth.float(), count.float())


def bounded(x: Tensor) -> Tensor:
    return x.clamp(-_FURTHEST, _FURTHEST).float()


def squashed(x: Tensor) -> Tensor:
    """Close to `x` near zero, and to its logarithm far from it."""
    return x.sign() * x.abs().log1p()


def describe(statistics: Statistics, cycles: Cycles, time: int) -> Situation:
    """The last `time` steps, as origins."""
    season, long, stride, end = cycles.season, cycles.long_season, cycles.stride, statistics.values.shape[1]
    first, age, scale, means, errors, flags = (part[:, -time:] for part in statistics[2:-1])
    positions = torch.arange(end - time, end)
    past = Past(statistics.values, statistics.levels, positions[None, :, None, None])
    if (shifts := statistics.shifts) is not None:
        past = past._replace(shifts=(shifts, shifts[:, -time:, None, None]))
    level, unit = statistics.levels[:, -time:, None], 1 / scale[..., None]
    recent = lagged(statistics.values, time, torch.tensor([*range(8), season, season - 1, long]), shifts)

    # Levels are compared only from the first whole season on.
    whole = (age[..., None] - (season - 1)).clamp(min=0).long()
    spans = torch.minimum(
        torch.tensor([1, stride, 2 * stride, 3 * stride, 5 * stride, 9 * stride + 16 * (season < 3)]), whole
    )
    spans = torch.cat([spans, torch.minimum(spans[..., 1:2], whole // 2)], dim=2)
    rises = level - past.take(past.levels, -spans[:, :, None])[:, :, 0]
    slopes = rises / spans.clamp(min=1)
    older = (rises[..., 3] - rises[..., 6]) / (spans[..., 3] - spans[..., 6]).clamp(min=1)
    cautious = median_of_three(slopes[..., 1], older, torch.zeros_like(older))
    frame = torch.stack([level[..., 0], scale, first, age, cautious], dim=2)
    frame = torch.cat([frame, flags[..., 4:]], dim=2)

    # The latest three values, with the season taken out in several ways.
    heights, behind = bounded((recent - level) * unit), -torch.arange(3)[:, None]
    short = echoes(past, frame, behind, season, season, 6)
    grown = short.shapes * short.growth
    by_mean = heights[..., :3] - grown.mean(dim=3)
    by_median = heights[..., :3] - median_of_three(grown[..., 0], grown[..., 1], grown[..., 2])
    by_last = heights[..., :1] - short.shapes[:, :, 0, :1]
    by_long, long_count = by_last, torch.zeros_like(by_last)
    if long:
        far = echoes(past, frame, behind[:1], season, long, 3)
        by_long, long_count = heights[..., :1] - (far.shapes * far.growth).mean(dim=3), far.known[:, :, 0]
    rises = bounded(rises * unit)
    levels = [
        torch.zeros_like(by_last),
        by_mean,
        by_median[..., :1],
        median_of_three(*by_median.split(1, dim=2)),
        by_last,
        by_long,
        -rises[..., 1:3],
        -rises[..., 1:4].sum(dim=2, keepdim=True) / 4,
        bounded((means - level) * unit),
    ]
    slopes = bounded(torch.cat([slopes[..., :6], cautious[..., None]], dim=2) * unit)
    estimates = torch.cat([*levels, slopes], dim=2)

    seasonal = heights[..., :1] - heights[..., 8:]
    moves = [estimates[..., 1:LEVELS], slopes * (2 * stride), heights[..., :10], seasonal, by_median[..., 1:]]
    moves += [rises[..., :1], heights[..., :1] - heights[..., 1:2], short.shapes[:, :, 0, :2]]
    moves[3] = seasonal * torch.cat([short.known[:, :, 0], short.known[:, :, 0], long_count], dim=2).clamp(max=1)
    sizes = (errors * unit + 0.01).log().float()
    height = squashed(bounded((level + first[..., None]) * unit))
    steps = age[..., None].float()
    ages = [(steps.clamp(max=500) + 1).log() / 3, 1 / (steps + 1), (steps / season).clamp(max=8) / 4, long_count / 2]
    cycle = torch.tensor(
        [math.log(min(season, 200)) / 2, float(season == 1), float(long > 0), float(long > 20 * season)],
        dtype=torch.float32,
    )
    ratios = 3 * (sizes[..., [4, 6, 1]] - sizes[..., [3, 7, 0]]).clamp(-1, 1)
    fade = (errors[..., :1] * unit < TINY).float()
    parts = [squashed(torch.cat(moves, dim=2)), sizes / 2, ratios, height / 2, flags.float(), *ages, fade]
    return Situation(frame, estimates, torch.cat([*parts, cycle + 0 * fade], dim=2))
