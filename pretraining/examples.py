"""Cuts generated series into training examples, and scores the network on them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from draws import Draws
from events import watched_steps
from generator import Job, draw_job, draw_series
from slow_sellers import draw_slow_seller
from torch import Tensor

from recurra.forecasting.predictors.pretrained.ahead import Ahead, describe_ahead, zero_in_frame
from recurra.forecasting.predictors.pretrained.architecture import Architecture
from recurra.forecasting.predictors.pretrained.context import TINY, Context
from recurra.forecasting.predictors.pretrained.network import PretrainedNetwork
from recurra.forecasting.predictors.pretrained.origin import Origin, describe_origin
from recurra.forecasting.predictors.tensors import fill_forward

ROWS = 96  # origins in a job
_STEPS = 10  # steps ahead of each origin that are scored
_AFTER_A_SURPRISE = 0.22  # the share of origins that closely follow an unusual value
_MEAN_WEIGHT, _RATE_WEIGHT = 0.1, 0.3
_SCORE_PENALTY = 2e-6  # without it the softmaxes saturate, and an estimate that is once dropped never comes back
_MARGIN = 0.05  # units
_LARGEST_GRADIENT = 15  # times that of the median example
_LARGEST_MISS = 10  # times the mean; the first sale of a new product does not foretell more
T = TypeVar("T")


class Examples(NamedTuple):
    """The last two are `(rows, steps, 1)` in the origin's frame, with NaN where there is nothing to score.

    Attributes:
        expected: The mean of the process that `actual` came from, which is known only for slow sellers.
    """

    origin: Origin
    ahead: Ahead
    nonnegative: Tensor
    actual: Tensor
    expected: Tensor


def combined(function: Callable[[list[Tensor]], Tensor], parts: list[T]) -> T:
    """The function of the tensors that stand at the same place in some nested tuples."""
    if isinstance(parts[0], Tensor):
        return function(parts)
    return type(parts[0])(*(combined(function, list(each)) for each in zip(*parts, strict=True)))


@torch.no_grad()
def draw_examples(draws: Draws, architecture: Architecture, rare: bool, slow: bool = False) -> Examples:
    """Those of one job, of slow sellers if `slow`. A long series takes longer to generate, so it gives more origins."""
    job = draw_job(draws)
    each = 3 if job.history < 100 else 4 if job.history < 500 else 8 if job.history < 3000 else 16
    if slow:
        series, rates = zip(*(draw_slow_seller(draws, job) for _ in range(ROWS // each)), strict=True)
        bounded, expected = (True,) * len(series), np.stack(rates)
    else:
        series, bounded = zip(*(draw_series(draws, job, rare) for _ in range(ROWS // each)), strict=True)
        expected = np.full((len(series), len(series[0])), np.nan)
    y = torch.from_numpy(np.stack(series))
    origins = torch.from_numpy(np.concatenate([_origins(draws, one, job, each) for one in series]))[:, None]
    rows = torch.arange(len(y)).repeat_interleave(each)[:, None]

    kept = min(architecture.steps_kept(job.season, job.long_season, job.horizon), job.history)
    filled = fill_forward(y[:, :1, None], y[..., None])[:, 1:, 0] if job.gaps else y

    def before_origins(values: Tensor) -> Tensor:
        latest_first = torch.nn.functional.pad(values[:, : job.history].flip(1), (0, kept))
        return latest_first.unfold(1, kept, 1)[rows[:, 0], job.history - 1 - origins[:, 0]]

    seasons = torch.tensor([job.season, job.long_season], dtype=torch.float64).expand(ROWS, 2)
    context = Context(before_origins(filled), before_origins(~y.isnan()), *seasons.split(1, dim=1))
    nonnegative = torch.tensor(bounded)[rows] & torch.from_numpy(draws.random((ROWS, 1)) < 0.95)
    steps = torch.from_numpy(1 + (draws.random((ROWS, _STEPS)) ** 1.5 * job.horizon).astype(int))
    origin = describe_origin(context, nonnegative, architecture)
    ahead = describe_ahead(context, origin, steps, architecture)

    def framed(values: Tensor) -> Tensor:
        values = ((values[rows, origins + steps] - context.offset) / context.scale - origin.level) / origin.unit
        return values.where(context.scale.abs() > TINY, torch.nan).clamp(-1e9, 1e9).float()[..., None]

    return Examples(origin, ahead, nonnegative, framed(y), framed(torch.from_numpy(expected)))


def _origins(draws: Draws, y: np.ndarray, job: Job, count: int) -> np.ndarray:
    """Positions near the end of the history. What follows a surprise matters most to people, so it is drawn more."""
    span = min(job.history - 1, watched_steps(round(job.season)))
    first, lag = job.history - span, round(job.season)
    origins = first + (draws.random(count) ** 0.6 * span).astype(int)
    chosen = draws.binomial(count, _AFTER_A_SURPRISE)
    if chosen:
        at = np.arange(first, job.history)
        surprises = np.fmin(np.abs(y[at] - y[at - 1]), np.abs(y[at] - y[(at - lag).clip(0)]))
        weights = np.nan_to_num(surprises) ** 2 + TINY
        delay = draws.pick(3, 3 * min(lag, 30) + 3)
        after = draws.choice(at, chosen, p=weights / weights.sum()) + draws.geometric(1 / delay, chosen) - 1
        origins[:chosen] = np.where(after < job.history, after, origins[:chosen])
    return origins


def loss(network: PretrainedNetwork, examples: Examples) -> Tensor:
    """The quantile loss and the squared error of the mean, each in units of the forecast's own width."""
    origin, ahead, nonnegative, actual, expected = examples
    quantiles, mean, scores = network(origin, ahead, nonnegative)
    scored, actual = ~actual.isnan(), actual.nan_to_num()
    # A 0 counts as a little less, so that the quantiles which stand for it come out as exactly 0 once they are floored.
    floor = torch.where(nonnegative[..., None], zero_in_frame(origin) - _MARGIN, -torch.inf)
    floored, above = quantiles.maximum(floor), actual > floor + 1.01 * _MARGIN
    # A quantile below the floor costs nothing if the value is at the floor, and is pulled up if it is not.
    errors = torch.where(above, actual - quantiles - (floored - quantiles).detach(), actual - _MARGIN - floored)
    probabilities = torch.tensor(network.architecture.probabilities)
    pinball = torch.maximum(probabilities * errors, (probabilities - 1) * errors).mean(dim=2, keepdim=True)
    floored = floored.detach()
    # Where the floor hides most of a forecast, a share of its whole width keeps the gradient in bounds.
    width = (floored[..., -3:-2] - floored[..., 2:3]) / 3.3 + (quantiles[..., -1:] - quantiles[..., :1]).detach() / 100
    width = 0.3 * width + 0.7 * width.mean(dim=1, keepdim=True) + 0.1
    # The mean need not allow for a value far beyond both the history and the forecast.
    reach = origin.limits[:, None, 1:2] - origin.limits[:, None, :1]
    sparse = origin.quantiles[:, None, -4:-3] <= floor + 1.01 * _MARGIN  # nearly all of its values are 0
    scores.register_hook(partial(_clipped, spared=sparse))
    reach = reach.minimum(30 * width + sparse * reach) + 3 * width
    miss = (actual.maximum(floored[..., :1] - reach).minimum(floored[..., -1:] + reach) - mean) / (width + reach / 10)
    losses = (pinball / width).clamp(max=1e4) + _MEAN_WEIGHT * miss.square()
    losses = losses * scored + _RATE_WEIGHT * _relative_miss(mean, expected, zero_in_frame(origin)).square()
    return losses.mean() + _SCORE_PENALTY * scores.square().sum(dim=2).mean()


def _relative_miss(mean: Tensor, expected: Tensor, zero: Tensor) -> Tensor:
    """How far the expected value lies above the mean, as a share of the mean. It is 0 where that is not known."""
    size = (mean.detach() - zero).clamp(min=0) + _MARGIN / 2
    target = expected.minimum(mean.detach() + _LARGEST_MISS * size)
    return (target.where(~expected.isnan(), mean.detach()) - mean) / size


def _clipped(gradient: Tensor, spared: Tensor) -> Tensor:
    """One example in a thousand would otherwise make up half of a batch's gradient.

    Slow sellers are `spared`, since their rare sales are all that can raise their upper quantiles and their mean.
    """
    sizes = gradient.norm(dim=2, keepdim=True)
    factors = (_LARGEST_GRADIENT * sizes.median() / sizes.clamp(min=1e-30)).clamp(max=1)
    return gradient * factors.masked_fill(spared, 1)
