"""What the network reads once for each origin: patches, trailing means, slopes, a variogram and order statistics."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.predictors.pretrained.architecture import Architecture
from recurra.forecasting.predictors.pretrained.context import Context, in_turn
from recurra.forecasting.predictors.tensors import constant, made_once
from recurra.kernels._short_rows import median, order_statistics
from recurra.kernels._windows import per_row, take

_SMALLEST = 1e-7  # of a row's range; float32 resolves no finer


class Origin(NamedTuple):
    """Apart from the frame, all values are counted in units from the level.

    Attributes:
        level, unit: `(rows, 1)`: the frame. They are the mean of the last season, and the typical size of a change.
        patches: `(rows, patches, inputs)` for the LSTM, from the coarsest view to the finest.
        inputs: `(rows, inputs)` for the dense layers.
        levels, ages: `(rows, estimates)`: estimates of the level, and how many steps ago each one held.
        slopes: `(rows, estimates)`: estimates of the change per step.
        quantiles: `(rows, probabilities)` of the whole history.
        limits: `(rows, 3)`: its least and greatest values, and the data's 0.
        season: `(rows, 1)`, in steps.
    """

    level: Tensor
    unit: Tensor
    patches: Tensor
    inputs: Tensor
    levels: Tensor
    ages: Tensor
    slopes: Tensor
    quantiles: Tensor
    limits: Tensor
    season: Tensor


def squashed(x: Tensor) -> Tensor:
    """About `x` near 0, and its logarithm far from it."""
    return x.sign() * x.abs().log1p()


def describe_origin(context: Context, nonnegative: Tensor, architecture: Architecture) -> Origin:
    """`nonnegative` is a `(rows, 1)` flag for the rows that cannot fall below 0."""
    level, unit = context.level, _typical_change(context, architecture.samples)

    def framed(values: Tensor) -> Tensor:
        return (values - level) / unit

    lags = constant(range(architecture.recent)).expand(level.shape[0], -1)
    recent = context.at(lags)
    usual, grown = _seasonal_shapes(context, lags, architecture.cycles)
    adjusted, scaled = recent - usual, recent - grown
    levels, ages = _levels(context, [recent, adjusted, scaled], architecture)
    sample = context.at(_spread_over(context.count, 2 * architecture.samples))
    quantiles = framed(order_statistics(sample, architecture.probabilities))
    levels = torch.cat([framed(levels), median(quantiles)], dim=1)
    ages = torch.cat([ages, context.count.float() / 2], dim=1)
    slopes = torch.cat([_latest_slopes(recent), _latest_slopes(scaled), _slopes(context, architecture)], 1) / unit
    values = context.values  # the padding before the first value is 0, as the latest value is
    limits = framed(torch.cat([values.amin(dim=1, keepdim=True), values.amax(dim=1, keepdim=True), context.zero], 1))

    stride = context.width.clamp(min=2)
    steps = (scaled[:, :-1] - scaled[:, 1:]) / unit
    numbers = [framed(recent), framed(adjusted), steps, levels, 2 * stride * slopes, quantiles, limits]
    facts = [
        context.count.float().log() / 4,
        (context.count.float() / context.width).clamp(max=8) / 4,
        context.season.float().log() / 3,
        (context.long_season / context.season).float().log1p() / 2,
        (context.long_season / context.count).float().clamp(max=2),
        context.seen.sum(dim=1, keepdim=True) / context.count,
        nonnegative.float(),
        (context.changes > 0).float().sum(dim=1, keepdim=True) / context.count,
        (recent == context.zero).float().mean(dim=1, keepdim=True),
        (sample == context.zero).float().mean(dim=1, keepdim=True),
    ]
    inputs = torch.cat([squashed(torch.cat(numbers, dim=1)), _variograms(context, unit, architecture), *facts], dim=1)
    patches = _patches(context, level, unit, architecture)
    return Origin(level, unit, patches, inputs, levels, ages, slopes, quantiles, limits, context.season.float())


def _spread_over(span: Tensor, count: int) -> Tensor:
    """So many lags below each row's `span`. Steps of the golden ratio fall on every phase of any season alike."""
    return (_golden_shares(count) * span).long()


@made_once
def _golden_shares(count: int) -> Tensor:
    return torch.tensor([i * (5**0.5 - 1) / 2 % 1 for i in range(count)], dtype=torch.float64)


def _typical_change(context: Context, samples: int) -> Tensor:
    """The size of a recent change over one step or, if that is smaller, mostly of one over a season."""

    def typical(changes: Tensor, count: Tensor | int) -> Tensor:
        """A mean of square roots, so that a spike counts little. Among many zeros it is the plain mean."""
        moves = (changes > 0).float().sum(dim=1, keepdim=True).clamp(min=1)
        return changes.sqrt().sum(dim=1, keepdim=True).square() / (moves * count)

    span = (2 * context.width).clamp(min=64).minimum(context.count)
    by_step = typical(context.changes * (torch.arange(context.changes.shape[1]) < span), span)
    pairs = span.minimum(context.count - context.width)
    lags = _spread_over(pairs.clamp(min=0), samples)
    by_season = typical((context.at(lags) - context.at(lags + context.width)).abs(), samples)
    least = torch.where(pairs > 2, by_season.minimum(by_step), by_step)
    return 0.85 * least + 0.15 * by_step + 0.05 * context.changes.sum(dim=1, keepdim=True) / context.count + _SMALLEST


def _seasonal_shapes(context: Context, lags: Tensor, cycles: int) -> tuple[Tensor, Tensor]:
    """How far the same phase lay from its level before these lags: the median, and the mean as grown with the level."""
    known = ((context.count - 1 - lags) / context.season).long()[..., None]
    back = 1 + in_turn(known[..., 0], cycles * 3 // 4)
    earlier = lags[..., None] + (back * context.season[..., None]).round().long()
    levels = context.level_around(earlier)
    shapes = (context.at(earlier) - levels) * (known > 0)
    return median(shapes)[..., 0], (shapes * (1 + context.growth_since(levels))).mean(dim=2)


def _levels(context: Context, latest: list[Tensor], architecture: Architecture) -> tuple[Tensor, Tensor]:
    """Means and medians of the history and of the `latest` values, and the age of each.

    Args:
        latest: As they are, and less each of the `_seasonal_shapes`.
    """
    now, width = torch.zeros_like(context.count), context.width
    widths = [now + constant(architecture.windows), width * constant(architecture.season_windows)]
    widths += [context.long_season.round().long().maximum(width), context.count]
    seasons = context.mean(width * constant(range(7)), width)
    levels = [context.mean(now, torch.cat(widths, dim=1)), median(seasons[:, :3]), median(seasons)]
    widths += [3 * width, 7 * width]
    plain, adjusted, scaled = latest
    medians = [(plain, 5), (adjusted, 1), (adjusted, 3), (adjusted, 7)]
    means = [(scaled, 1), (scaled, 2), (scaled, 4), (scaled, 8), (adjusted, architecture.recent)]
    levels += [median(values[:, :count]) for values, count in medians]
    levels += [values[:, :count].mean(dim=1, keepdim=True) for values, count in means]
    widths.append(now + constant(tuple(count for _, count in medians + means)))
    return torch.cat(levels, dim=1), (torch.cat(widths, dim=1).minimum(context.count).float() - 1) / 2


def _latest_slopes(recent: Tensor) -> Tensor:
    """Over two steps and over eight."""
    return torch.cat([(recent[:, :1] - recent[:, span, None]) / span for span in (2, 8)], dim=1)


def _slopes(context: Context, architecture: Architecture) -> Tensor:
    """Each compares the means of two stretches of whole seasons. The last spans the whole history."""
    width = context.width
    most = (context.count - width).clamp(min=0)
    spans = torch.cat([width * constant(architecture.slope_spans), context.count // 3, context.count * 3 // 4], 1)
    spans = spans.minimum(most)
    widths = (spans // (3 * width)).clamp(min=1) * width
    spans = spans.minimum((context.count - widths).clamp(min=0))
    return (context.mean(torch.zeros_like(spans), widths) - context.mean(spans, widths)) / spans.clamp(min=1)


def _variograms(context: Context, unit: Tensor, architecture: Architecture) -> Tensor:
    """The mean size of a change over each lag, lately and in the long run, and of how much those changes change."""
    seasonal = context.season * constant(architecture.season_lags, torch.float64)
    long = context.long_season * constant((1, 2))
    lags = torch.cat([seasonal, long], dim=1).round().long()
    lags = torch.cat([torch.zeros_like(context.count) + constant(architecture.lags), lags], dim=1)[..., None]
    pairs = (context.count[..., None] - lags).clamp(min=0)
    spans = torch.cat([pairs.minimum(context.width.clamp(min=16)[..., None]), pairs], dim=1)
    later = _spread_over(spans, architecture.samples)
    lags = torch.cat([lags, lags], dim=1)
    changes = (context.at(later) - context.at(later + lags)) / unit[..., None]
    sizes = changes.abs()
    deviations = (changes - changes.mean(dim=2, keepdim=True)).abs().sqrt().mean(dim=2).square()
    known = ((spans > 0) & (lags > 0)).transpose(1, 2)
    return ((torch.stack([sizes.mean(dim=2), deviations], dim=1) + 0.02).log() * known / 2).flatten(1)


def _patches(context: Context, level: Tensor, unit: Tensor, architecture: Architecture) -> Tensor:
    """Means over a width that shrinks from view to view. A width of half a season or more is whole seasons."""
    size, season = architecture.patches * architecture.patch, context.season
    coarsest = (context.count.double() / size).maximum(season).clamp(min=4)
    widths = coarsest ** torch.linspace(1, 0, architecture.views, dtype=torch.float64)
    widths = torch.where(2 * widths > season, (widths / season).round() * season, widths).round().long()[..., None]
    lags = widths * constant(range(size - 1, -1, -1))
    count = per_row(context.count, lags)
    means = context.mean(lags, widths)

    # How far each mean lies above those of a width, a season and a long season before it.
    long = torch.where(context.long_season > 0, context.long_season, 2 * season).round().long()
    backs = torch.stack(torch.broadcast_tensors(widths, context.width[..., None], long[..., None]), dim=1)
    earlier = lags[:, None] + backs
    changes = (means[:, None] - context.mean(earlier, widths[:, None])) * (earlier <= (count - widths)[:, None])

    def mean_of(values: Tensor) -> Tensor:
        sums = take(F.pad(values.double().cumsum(dim=1), (1, 0)), edges.clamp(max=values.shape[1]))
        return (sums[..., :-1] - sums[..., 1:]).float()[:, None] / widths[:, None]

    edges = widths * constant(range(size, -1, -1))
    channels = torch.cat([(means - level[..., None])[:, None], changes, mean_of(context.changes)], dim=1)
    channels = squashed(channels / per_row(unit, channels)) * (lags < count)[:, None]
    channels = torch.cat([channels, mean_of(context.seen)], dim=1).permute(0, 2, 3, 1)
    patches = channels.unflatten(2, (architecture.patches, architecture.patch)).flatten(3)
    resolution = (widths.float().log() / 2)[..., None].expand(-1, -1, architecture.patches, -1)
    return torch.cat([patches, resolution], dim=3).flatten(1, 2)
