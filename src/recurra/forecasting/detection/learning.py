"""Learns a `Normal`. Each part also gives held-out estimates of the normal data, on which the whole is calibrated."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.forecasting.detection.calibration import calibrated
from recurra.forecasting.detection.fitting import from_the_others, mean_of, profile, quantiles, ridge, winsorised
from recurra.forecasting.detection.normal import Normal, Readings, centred_terms, lagged, limited, standardised
from recurra.forecasting.detection.views import Signals, changes_of
from recurra.forecasting.detection.windows import DOUBLINGS, bridged, delayed, despiked, moving_max
from recurra.forecasting.predictors.tensors import known

_ROUNDS = 3  # of fitting the covariates and the cycles in turn


def learned(readings: Readings, cycles: Sequence[tuple[int, int]], windows: int) -> Normal:
    """What is normal for each series of a batch.

    Args:
        cycles: The number of phases in each cycle, and of steps.
        windows: How many normal windows of each kind to keep, at most.
    """
    batch, _, time = readings.y.shape
    centre, scale = _centre_and_scale(readings.y)
    values = standardised(readings.y, centre, scale)
    term_means = mean_of(readings.terms)
    terms = centred_terms(readings.terms, term_means)
    effects, profiles, memory = _without_the_usual(values, terms, readings.phases, cycles)
    memory = bridged(memory)
    broken, remainder = memory.isnan(), known(memory)

    level, lags = lagged(remainder)
    unready = values.isnan() | (moving_max(broken.float(), 4, start=1.0) > 0)
    (lag_limits,) = quantiles(lags.mT.abs()[..., :: 1 + time // 512].contiguous(), 0.99)
    lag_weights, forecast = ridge(limited(lags, lag_limits[..., 0]), (remainder - level).masked_fill(unready, math.nan))
    error = remainder - level - forecast
    smooth = despiked(remainder)
    partners, estimate = from_the_others(smooth, ~broken.any(dim=1, keepdim=True))
    signals = Signals(known(bridged(values)), remainder, error, smooth - estimate, values.isnan(), broken)

    ends = torch.randperm(time, generator=torch.Generator().manual_seed(0))[:windows]  # even steps could miss a phase
    none = torch.zeros(batch, 0)  # until it is calibrated
    normal = Normal(
        centre=centre,
        scale=scale,
        signed=(readings.y < 0).any(dim=2, keepdim=True),
        resolution=_resolution(values),
        roughness=mean_of(winsorised(changes_of(signals.values).masked_fill(unready, math.nan))),
        term_means=term_means,
        effects=effects,
        profiles=profiles,
        lag_weights=lag_weights,
        lag_limits=lag_limits[..., 0],
        noise=mean_of(winsorised(error.abs().masked_fill(unready, math.nan))),
        moves=_moves(memory),
        partners=partners,
        memory=memory,
        typical=none,
        unit=none,
        floor=none,
        customary=none,
        wanders=none,
        ends=ends.sort().values.expand(batch, -1),
        length=torch.full((batch, 1), time),
        tail=none,
        ordinary=none,
    )
    return calibrated(normal, signals)


def _centre_and_scale(y: Tensor) -> tuple[Tensor, Tensor]:
    """The scale is the range of the middle 90%. If that is nothing it is the whole range, the value itself, or 1."""
    least, low, centre, high, most = quantiles(y, 0, 0.05, 0.5, 0.95, 1)
    scale = torch.ones_like(centre)
    for better in (centre.abs(), most - least, high - low):
        scale = torch.where(better > 1e-12 * centre.abs(), better, scale)
    return centre, scale


def _resolution(values: Tensor) -> Tensor:
    """The third smallest change, since one spike makes two. Counts and coarse readings move by this all the time."""
    changes = F.pad(values.diff().abs(), (0, 3))
    changes = changes.masked_fill(~(changes > 1e-6), math.inf)
    return changes.topk(3, largest=False).values[..., -1:].nan_to_num(posinf=0)


def _moves(memory: Tensor) -> Tensor:
    """`Normal.moves`. A change over some steps is taken to be at least as large as one over fewer."""
    changes = torch.stack([memory - delayed(memory, 1 << i, math.nan) for i in range(DOUBLINGS + 1)], dim=2)
    enough = (~changes.isnan()).sum(dim=3) >= 2 ** torch.arange(DOUBLINGS + 1)
    return mean_of(winsorised(changes).abs())[..., 0].cummax(dim=2).values * enough


def _without_the_usual(
    values: Tensor, terms: Tensor, phases: Tensor, cycles: Sequence[tuple[int, int]]
) -> tuple[Tensor, Tensor, Tensor]:
    """`Normal.effects` and `Normal.profiles`, and what remains of the values without their held-out estimates."""
    batch, channels, _ = values.shape
    has_covariates = terms.shape[1] > 1
    effects, explained = values.new_zeros(batch, channels, 1), torch.zeros_like(values)
    profiles, cyclic = _profiles(values, phases, cycles)
    # Each is fitted to what the other leaves. The weather follows the clock, so they need some rounds to settle.
    for _ in range(_ROUNDS if has_covariates else 0):
        effects, explained = ridge(terms.mT[:, None].expand(-1, channels, -1, -1), values - cyclic, penalty=0.1)
        profiles, cyclic = _profiles(values - explained, phases, cycles)
    return effects, profiles, values - explained - cyclic


def _profiles(values: Tensor, phases: Tensor, cycles: Sequence[tuple[int, int]]) -> tuple[Tensor, Tensor]:
    """Each cycle's profile of what the shorter ones leave, end to end, and the sum of their held-out estimates."""
    tables, total = values.new_zeros(*values.shape[:2], 0), torch.zeros_like(values)
    for i, (slots, steps) in enumerate(cycles):
        table, held_out = profile(values - total, phases[:, i] - tables.shape[2], slots, steps)
        tables = torch.cat([tables, table], dim=2)
        total = total + held_out
    return tables, total
