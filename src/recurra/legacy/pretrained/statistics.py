"""Running statistics of a series: its filled values, its level, its scale, and the errors of simple rules.

They have no weights, and each depends on the past alone. A *row* is one target of one series. Values are kept
relative to the row's first one, so that a constant series gives exact zeros and a large offset costs no precision.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from recurra.forecasting.predictors.tensors import fill_forward

SEASONS = 8  # how many earlier seasons a forecast looks back at
LONG_SEASONS = 4
TINY = 1e-100  # a divisor is held above this. Adding it would not do: ONNX Runtime drops so small a term
_TALLEST = 30.0  # times the largest value so far
_BLOCK = 1024  # steps; the powers of a decay stay within float64 for this many
_LONGEST_SHIFT = 240  # steps; a clock that seems to move further is that of the blank state
_MEANS = 13  # the running means of `_errors_and_means`


@dataclass(frozen=True)
class Cycles:
    """The steps in a season, such as a day of hours, and in a longer one, such as a week. 1 and 0 stand for none."""

    season: int
    long_season: int = 0

    @cached_property
    def stride(self) -> int:
        """The steps over which a slope is measured."""
        return max(self.season, 2)

    @cached_property
    def reach(self) -> int:
        """How many steps are kept of the values and levels."""
        return max(SEASONS * self.stride, LONG_SEASONS * self.long_season, 32) + 2 * self.stride + 4

    @cached_property
    def decays(self) -> tuple[Tensor, Tensor]:
        """The decay of each running mean, in the first pass and in the second. Each is followed by its count's."""
        fast, medium, slow = (
            1 - 1 / max(steps, seasons * self.season) for steps, seasons in ((4, 1), (16, 2), (96, 12))
        )
        first, second = [medium, medium, slow, medium, slow], [fast, slow] + [medium] * 4 + [slow] * 7
        return torch.tensor(first * 2, dtype=torch.float64), torch.tensor(second * 2, dtype=torch.float64)

    @cached_property
    def lags(self) -> Tensor:
        """The lags that each step is compared with."""
        season, long, stride = self.season, self.long_season, self.stride
        return torch.tensor([1, 2, season, 2 * season, 3 * season, long, long + 2 * stride, 2 * stride, 8 * stride])


class Statistics(NamedTuple):
    """What is known at each step of a chunk. `values` and `levels` also hold the `reach` steps before it.

    Attributes:
        values: `(rows, reach + time)`, with each gap filled from the season before.
        levels: `(rows, reach + time)`: the mean of the latest season, without its spikes.
        first: `(rows, time)`: the value that all others are relative to.
        age: `(rows, time)`: the steps since the first.
        scale: `(rows, time)`: the typical size of a surprise, which is the unit of the network's inputs and outputs.
        means: `(rows, time, 5)`: running means of the values, and the last one that was observed.
        errors: `(rows, time, 10)`: the mean sizes of several kinds of change.
        flags: `(rows, time, 6)`: whether the value is missing, whether it is 0, two running shares of zeros, whether
            no value has been negative, and whether the series has ever changed.
        shifts: `(rows, reach + time)`, if the seasons follow a clock with daylight saving: how many steps it is ahead.
            Only their differences count.
    """

    values: Tensor
    levels: Tensor
    first: Tensor
    age: Tensor
    scale: Tensor
    means: Tensor
    errors: Tensor
    flags: Tensor
    shifts: Tensor | None


def blank_statistics(cycles: Cycles) -> dict[str, Tensor]:
    """One row's state before its first step."""
    sizes = {"values": cycles.reach, "levels": cycles.reach, "cleaned": cycles.season, "surprises": 2}
    sizes |= {
        "first": 1,
        "last": 1,
        "largest": 1,
        "count": 1,
        "negative": 1,
        "first_sums": 10,
        "second_sums": 2 * _MEANS,
    }
    return {name: torch.zeros(size, dtype=torch.float64) for name, size in sizes.items()}


def median_of_three(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.maximum(torch.minimum(a, b), torch.minimum(torch.maximum(a, b), c))


def shift_between(earlier: Tensor, later: Tensor) -> Tensor:
    """The steps by which the clock was put forward between two `shifts`."""
    return torch.where((later - earlier).abs() <= _LONGEST_SHIFT, later - earlier, 0)


def lagged(history: Tensor, time: int, lags: Tensor, shifts: Tensor | None) -> Tensor:
    """`(rows, time, lags)` of a history's last `time` steps. A lag of about a day or more keeps to the clock."""
    end = int(history.shape[1])
    index = torch.arange(end - time, end)[:, None] - lags
    if shifts is None:
        return history[:, index]
    index = index + shift_between(shifts[:, index], shifts[:, -time:, None]) * (lags > 20)
    return history.gather(1, index.clamp(0, end - 1).flatten(1)).view_as(index)


def advance_statistics(
    state: dict[str, Tensor], y: Tensor, cycles: Cycles, shifts: Tensor | None = None
) -> tuple[Statistics, dict[str, Tensor]]:
    """The statistics of float64 `(rows, time)` values, and the state after them with its histories grown."""
    season, time = cycles.season, y.shape[1]
    missing = y.isnan()
    seen = (~missing).double()
    # A row starts at its first value, which for one of several targets may come later than the series' first step.
    found = state["count"] + seen.cumsum(dim=1)
    count = state["count"] + found.clamp(max=1).cumsum(dim=1)
    age = (count - 1).clamp(min=0)
    first = state["first"] + torch.where(count == 1, y, 0).nan_to_num().cumsum(dim=1) * (state["count"] == 0)
    # A value that dwarfs all before it, such as a code for "missing", is cut down to the spikes of pretraining.
    largest = torch.cat([state["largest"], y.abs().nan_to_num()], dim=1)
    largest = (
        largest.cummax(dim=1).values if int(time) > 1 else torch.cat([largest[:, :1], largest.amax(1, True)], dim=1)
    )
    ceiling = torch.where((age > 8) & (largest[:, :-1] > 0), _TALLEST * largest[:, :-1], torch.inf)
    centred = torch.where(y.abs() > ceiling, y.sign() * ceiling, y) - first
    last = fill_forward(state["last"], centred)[:, 1:]
    now = fill_forward(state["values"][:, -season:], torch.where(age < season, last, centred))[:, season:]
    values = torch.cat([state["values"], now], dim=1)
    before = lagged(values, int(time), cycles.lags, shifts)
    changes = now[..., None] - before
    sizes, known = changes.abs(), ((age[..., None] >= cycles.lags) & ~missing[..., None]).double()

    # Taking the smaller of two comparisons keeps a spike from counting again when it is the one compared with.
    typical = median_of_three(before[..., 2], before[..., 3], before[..., 4])
    surprise = torch.where(age >= 3 * season, now - typical, changes[..., 2])
    step = torch.minimum(sizes[..., 0], sizes[..., 1])
    size = torch.where(age >= season, torch.minimum(surprise.abs(), sizes[..., 2]) + 0.05 * step, 0.5 * step)
    zero = (y == 0).double()
    counts = torch.stack([known[..., 0], seen, seen, seen, seen], dim=2)
    early, first_sums = _running_means(
        torch.stack([size, now, now, zero, zero], dim=2), counts, state["first_sums"], cycles.decays[0]
    )
    earlier = state["first_sums"][:, :1] / state["first_sums"][:, 5:6].clamp(min=TINY)
    limit = torch.where(
        age > season + 2, (5 * torch.cat([earlier, early[:, :-1, 0]], dim=1)).clamp(min=TINY), torch.inf
    )

    # A value that stands far out from the two before it is left out of the level, until the next one confirms it.
    surprises = torch.cat([state["surprises"], surprise], dim=1)
    lone = surprise - median_of_three(surprise, surprises[:, 1:-1], surprises[:, :-2])
    clean = now - lone + lone / (1 + (lone / limit).clamp(-1e6, 1e6) ** 4)
    cleaned = torch.cat([state["cleaned"], clean], dim=1)
    totals = cleaned.cumsum(dim=1)
    level = (totals[:, season:] - totals[:, :-season]) / (age + 1).clamp(max=season)
    levels = torch.cat([state["levels"], level], dim=1)

    rises = level[..., None] - lagged(levels, int(time), cycles.lags, None)
    shape_changes = changes - rises
    errors = torch.stack(
        [
            changes[..., 0],
            changes[..., 2],
            shape_changes[..., 2],
            shape_changes[..., 2],
            shape_changes[..., 5],
            changes[..., 5],
            rises[..., 7] - rises[..., 6] + rises[..., 5],  # the level's latest move, less that of a long season ago
            rises[..., 7],
            rises[..., 8],
            changes[..., 0],
        ],
        dim=2,
    )
    errors = torch.minimum(errors.abs(), 8 * limit[..., None])
    late, second_sums = _running_means(
        torch.cat([torch.stack([clean, clean, torch.minimum(size, limit)], dim=2), errors], dim=2),
        torch.cat([counts[..., 1:3], known[..., [0, 0, 2, 2, 2, 5, 5, 6, 7, 8, 0]]], dim=2),
        state["second_sums"],
        cycles.decays[1],
    )

    # The scale ignores outliers, except after a flat stretch and among many zeros, where they are all that there is.
    # A series that has never changed has only its size to go by.
    moved = early[..., 0] > TINY
    robust, plain = late[..., 2], early[..., 0]
    scale = (
        robust
        + plain * (plain / (20 * plain + 4000 * robust).clamp(min=TINY))
        + early[..., 3] * (plain + 0.5 * late[..., -1])
    )
    scale = torch.where(moved, scale, 0.2 * (now + first).abs() / (age + 1)).clamp(min=TINY)
    negative = state["negative"] + (y < 0).cumsum(dim=1)
    flags = torch.stack([1 - seen, zero, early[..., 3], early[..., 4], (negative == 0).double(), moved.double()], dim=2)
    means = torch.cat([early[..., 1:3], late[..., :2], last[..., None]], dim=2)
    return Statistics(values, levels, first, age, scale, means, late[..., 3:], flags, shifts), {
        "values": values,
        "levels": levels,
        "cleaned": cleaned[:, -season:],
        "surprises": surprises[:, -2:],
        "first": first[:, -1:],
        "last": last[:, -1:],
        "largest": largest[:, -1:],
        "count": count[:, -1:],
        "negative": negative[:, -1:],
        "first_sums": first_sums,
        "second_sums": second_sums,
    }


def _running_means(x: Tensor, counts: Tensor, sums: Tensor, decays: Tensor) -> tuple[Tensor, Tensor]:
    """Exponentially weighted means along `(rows, time, channels)` of the values that count, and the new sums."""
    blocks, both = [], torch.cat([x * counts, counts], dim=2)
    for block in both.split(_BLOCK, dim=1) if int(x.shape[1]) > _BLOCK else [both]:
        powers = decays ** torch.arange(1, block.shape[1] + 1)[:, None]
        blocks.append((sums[:, None] + (block / powers).cumsum(dim=1)) * powers)
        sums = blocks[-1][:, -1]
    totals, weights = (torch.cat(blocks, dim=1) if len(blocks) > 1 else blocks[0]).chunk(2, dim=2)
    return totals / weights.clamp(min=TINY), sums
