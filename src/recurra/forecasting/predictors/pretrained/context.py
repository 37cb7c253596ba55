"""`Context`: the values before an origin, in the form that the network's inputs are computed from.

A *row* is one target of one series at one origin. Its values are held latest first, so that an index is a lag.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.predictors.tensors import constant, made_once, possibly
from recurra.kernels._windows import per_row, values_at, window_means

TINY = 1e-100  # a divisor is held above this. Adding it would not do: ONNX Runtime drops so small a term
_TALLEST_SPIKE = 30  # times the third largest value; pretraining has no taller ones
_FEW_CYCLES = 8


def in_turn(available: Tensor, count: int) -> Tensor:
    """The numbers from 0 up to `count` on a new last axis. They start again after as many as are `available`."""
    return F.embedding(available.clamp(0, count), _remainders(count))


@made_once
def _remainders(count: int) -> Tensor:
    """A table, since a remainder is slow to compute."""
    return torch.arange(count) % torch.arange(count + 1).clamp(min=1)[:, None]


class Context:
    """Rows of values without gaps, less their latest value and in units of their range.

    A row that is mostly negative is mirrored, so that costs are forecast just as revenues are.

    Args:
        values: `(rows, time)` float64, latest first. A missing value repeats the one before it.
        seen: Which of them were observed.
        season, long_season: `(rows, 1)` float64 steps, which need not be whole. 1 and 0 stand for none.

    Attributes:
        delay: `(rows, 1)`: the missing steps since the last observed value, which is where lags count from.
        count: `(rows, 1)`: the steps from the first observed value to that one.
        width: `(rows, 1)`: the season in whole steps.
        offset, scale: `(rows, 1)` float64. A value of the data is `offset + scale * x`. A constant has a scale of 0.
        zero, level: `(rows, 1)`: where the data's 0 lies in these units, and the mean of the last season.
    """

    def __init__(self, values: Tensor, seen: Tensor, season: Tensor, long_season: Tensor) -> None:
        self.season, self.long_season, self.width = season, long_season, season.round().long()
        lags = torch.arange(values.shape[1], dtype=torch.int32)
        self.delay = seen.float().argmax(dim=1, keepdim=True)
        if possibly(self.delay > 0):
            later = lags + self.delay
            inside = later.clamp(max=values.shape[1] - 1)
            values, seen = values.gather(1, inside), seen.gather(1, inside) & (later == inside)
        self.count = torch.where(seen, lags, 0).amax(dim=1, keepdim=True).long() + 1
        inside = lags < self.count.int()
        if possibly(gaps := inside & ~seen):
            values = self._filled(values, seen, gaps)
        values = _without_wild_values(values.where(inside, 0))

        self.offset = values[:, :1]
        centred = values.where(inside, self.offset).sub_(self.offset)
        size = centred.amax(dim=1, keepdim=True).maximum(-centred.amin(dim=1, keepdim=True))
        sign = 1 - 2 * (values.sum(dim=1, keepdim=True) < 0).double()
        self.scale, divisor = sign * size, sign * size.clamp(min=TINY)
        self.zero = (-self.offset / divisor).clamp(-1e9, 1e9).float()
        centred /= divisor
        self.values, self.seen = centred.float(), seen.float()
        self.changes = (self.values[:, :-1] - self.values[:, 1:]).abs_().mul_(inside[:, 1:])
        self._sums = F.pad(centred.cumsum(dim=1).float(), (1, 0))
        self.level, self._slope = self._level_and_slope()

    def _filled(self, values: Tensor, seen: Tensor, gaps: Tensor) -> Tensor:
        """Each gap takes the values of an earlier cycle. A week of days is preferred to a day, but a year is not."""
        near = (self.long_season > 0) & (self.long_season <= _FEW_CYCLES * self.season)
        period = torch.where(near, self.long_season, self.season)
        steps = values.shape[1]
        values, seen = values.flatten().clone(), seen.flatten().clone()
        places = gaps.flatten().nonzero()[:, 0]
        rows = places // steps
        room = self.count[:, 0][rows] - (places - rows * steps)  # the steps from each gap back to the first value
        for lag in (period, 2 * period, self.season, 2 * self.season, 4 * self.season):
            lag = lag.round().long()[:, 0][rows]
            sources = places + lag * (lag < room)
            sources = torch.where(seen[sources] & ~seen[places], sources, places)
            values.scatter_(0, places, values[sources])
            seen.scatter_(0, places, seen[sources])
        return values.view_as(gaps)

    def at(self, lags: Tensor) -> Tensor:
        """The values at `(rows, ...)` lags. A lag before the first value stands for that value."""
        return values_at(self.values, self.count, lags)

    def mean(self, lags: Tensor, widths: Tensor) -> Tensor:
        """The means of the `widths` values from each lag back. A window that would not fit is moved until it does."""
        return window_means(self._sums, self.count, lags, widths)

    def level_around(self, lags: Tensor) -> Tensor:
        """The mean of the season that is centred on each lag. Near either end it is carried on along the slope."""
        width = per_row(self.width, lags)
        starts = lags - width // 2
        fitting = starts.minimum(per_row(self.count, lags) - width).clamp(min=0)
        return self.mean(fitting, width) + per_row(self._slope, lags) * (fitting - lags + (width.float() - 1) / 2)

    def growth_since(self, levels: Tensor) -> Tensor:
        """By what share the last season lies above these levels, or 0 for those that are not positive."""
        zero = per_row(self.zero, levels)
        latest = per_row(self.level, levels)
        return ((latest - levels) / (levels - zero).clamp(min=1e-6)).clamp(-1, 2) * (levels > zero)

    def _level_and_slope(self) -> tuple[Tensor, Tensor]:
        """The slope is a cautious one: the lesser of the level's last two, or 0 if they disagree."""
        starts = (self.width * constant(range(3))).minimum((self.count - self.width).clamp(min=0))
        spans = starts[:, 1:] - starts[:, :1]
        levels = self.mean(starts, self.width)
        latest, longer = ((levels[:, :1] - levels[:, 1:]) / spans.clamp(min=1)).split(1, dim=1)
        earlier = 2 * longer - latest
        return levels[:, :1], latest.minimum(earlier).clamp(min=0) + latest.maximum(earlier).clamp(max=0)


def _without_wild_values(values: Tensor) -> Tensor:
    """A value that dwarfs the others, such as a code for "missing", is cut down to a spike."""
    largest = values.abs().topk(3, dim=1).values
    limit = torch.where(largest[:, 2:] > 0, _TALLEST_SPIKE * largest[:, 2:], torch.inf)
    return values.minimum(limit).maximum(-limit) if possibly(largest > limit) else values
