"""Robust statistics and linear fits over the last axis, for a batch of series with missing values."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.detection.windows import FOLDS
from recurra.forecasting.predictors.tensors import known

_REWEIGHTINGS = 2
_PRIOR = 0.01  # the weight of a 0 in each phase, so that a phase with only an outlier gets no profile
_PENALTY = 1.0  # in rows' worth of each input's mean square


def quantiles(x: Tensor, *shares: float | Tensor) -> list[Tensor]:
    """The quantiles of the values that are not NaN, each with a last axis of 1. They are 0 if there are none."""
    ordered = torch.from_numpy(np.sort(x.numpy(), axis=-1))  # many times faster than PyTorch's sort
    last = (~x.isnan()).sum(dim=-1, keepdim=True).clamp(min=1) - 1
    return [known(ordered.gather(-1, (share * last).round().long())) for share in shares]


def mean_of(x: Tensor) -> Tensor:
    """The mean of the values that are not NaN, or 0."""
    return known(x.nanmean(dim=-1, keepdim=True))


def winsorised(x: Tensor) -> Tensor:
    """`x`, with values that lie far outside its usual range moved in."""
    low, high = quantiles(x, 0.05, 0.95)
    return x.clamp(low - (high - low) / 2, high + (high - low) / 2)


def _folded(x: Tensor) -> Tensor:
    """`(..., time, columns)` as `(..., folds, time, columns)`, padded with zeros."""
    return F.pad(x, (0, 0, 0, -x.shape[-2] % FOLDS)).unflatten(-2, (FOLDS, -1))


def _grams(x: Tensor, weighted: Tensor) -> Tensor:
    """The products of folded columns without each fold in turn, and then with all of them."""
    parts = (weighted.mT @ x).double()
    total = parts.sum(dim=-3, keepdim=True)
    return torch.cat([total - parts, total], dim=-3)


def _penalised(grams: Tensor, rows: int, share: float) -> Tensor:
    squares = grams[..., -1:, :, :].diagonal(dim1=-2, dim2=-1)
    return grams + torch.diag_embed(squares * (share / rows + 1e-5) + 1e-6)


def ridge(x: Tensor, y: Tensor, penalty: float = _PENALTY) -> tuple[Tensor, Tensor]:
    """The weights of a ridge regression that gives little weight to outliers, and its held-out estimates.

    Args:
        x: `(batch, channels, time, inputs)`.
        y: `(batch, channels, time)`, with NaN at the steps to leave out.
    """
    time = y.shape[-1]
    both = _folded(torch.cat([x, known(y)[..., None]], dim=-1))
    trust = known(1 / (1 + (y - winsorised(y)) ** 2))  # so that an error code does not wreck the first fit
    for _ in range(_REWEIGHTINGS):
        grams = _grams(both, both * _folded(trust[..., None]))
        weights = torch.linalg.solve(_penalised(grams[..., :-1, :-1], time, penalty), grams[..., :-1, -1:]).float()
        trust = _trust(y - (x @ weights[..., -1, :, :])[..., 0])
    held_out = (both[..., :-1] @ weights[..., :-1, :, :]).flatten(-3)[..., :time]
    return weights[..., -1, :, 0], held_out


def from_the_others(x: Tensor, usable: Tensor) -> tuple[Tensor, Tensor]:
    """Regress each channel on all the others and a constant, which one inverse does for all of them.

    Args:
        x: `(batch, channels, time)`.
        usable: `(batch, 1, time)`, for the steps to learn from.

    Returns:
        The `(batch, channels, channels + 1)` weights, and the held-out estimates.
    """
    channels, time = x.shape[1:]
    inputs = _folded(F.pad(x.mT, (0, 1), value=1.0))
    tamed = _folded(F.pad(winsorised(x).mT, (0, 1), value=1.0) * usable.mT)
    precision = torch.linalg.inv(_penalised(_grams(tamed, tamed), time, _PENALTY))
    weights = torch.eye(channels + 1) - precision / precision.diagonal(dim1=-2, dim2=-1)[..., None]
    weights = weights[..., :channels, :].float()
    held_out = (inputs @ weights[:, :-1].mT).flatten(1, 2)[:, :time]
    return weights[:, -1], held_out.mT


def profile(x: Tensor, phases: Tensor, slots: int, steps: int) -> tuple[Tensor, Tensor]:
    """What each phase of a cycle of so many steps adds to `x`, and the same at each step without that step's own value.

    The phases' means are shrunk as far as it helps to predict the steps that are left out.
    """
    seen = (~x.isnan()).float()
    swing = known(x - _centred_mean(winsorised(x), steps))  # so that a trend is no profile
    index = phases[:, None].expand_as(x)
    blank = x.new_zeros(*x.shape[:2], slots)
    trust = seen
    for _ in range(_REWEIGHTINGS + 1):
        totals, counts = blank.scatter_add(2, index, trust * swing), blank.scatter_add(2, index, trust)
        counts = counts + _PRIOR
        others = (totals.gather(2, index) - trust * swing) / (counts.gather(2, index) - trust)
        trust = _trust((swing - others).masked_fill(x.isnan(), torch.nan))
    (large,) = quantiles((swing - others).abs().masked_fill(x.isnan(), torch.nan), 0.9)
    tamed = others + (swing - others).clamp(-3 * large, 3 * large)
    gain, power = ((seen * others * each).sum(dim=-1, keepdim=True) for each in (tamed, others))
    weight = known(gain / power).clamp(0, 1)
    return weight * totals / counts, weight * others


def _centred_mean(x: Tensor, width: int) -> Tensor:
    """The mean of the `width` steps around each, or of the first or last so many."""
    time = x.shape[-1]
    sums = F.pad(torch.stack([known(x).double(), (~x.isnan()).double()]).cumsum(dim=-1), (1, 0))
    firsts = (torch.arange(time) - width // 2).clamp(0, max(0, time - width))
    total, count = sums[..., (firsts + width).clamp(max=time)] - sums[..., firsts]
    return (total / count).float()


def _trust(errors: Tensor) -> Tensor:
    """Cauchy's weights, which are near 1 for ordinary errors and near 0 for outliers. A missing error gets 0."""
    (large,) = quantiles(errors.abs(), 0.9)
    return known(1 / (1 + (errors / (2 * large + 1e-4)) ** 2))
