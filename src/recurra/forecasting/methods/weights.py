"""Decides how far to trust a correction or a route, from errors on later data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.forecasting.methods.split import ForwardSplit
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.corrector.errors import PastErrors, usual_widths
from recurra.forecasting.predictors.corrector.predictor import Trust
from recurra.forecasting.predictors.held_out import HeldOut

_SHARES = (0, 0.25, 0.5, 0.75, 1)
_LARGEST_TOTAL = 1.25  # of the two parts' shares. Each part is shrunk, so together they may count for over 1
_ERRORS_PER_BLOCK = 10  # independent ones; they set how much a lower loss counts against the prior
_PRIOR = 3.0  # a share is less likely beforehand by a factor of e to this power times the share
_SERIES_PER_PERIOD = 15  # series share the luck of a period, so any number of them count as at most this many
_ORIGINS_TO_BLEND = 400
_LEAST_GAIN = 0.005  # that is worth a blend, which doubles the time of a forecast


def _sample_size(series: np.ndarray, times: np.ndarray, horizon: int, targets: int) -> float:
    """The errors of one series within one horizon of time are a block, and blocks are about independent.

    Args:
        times: The step of each origin, on a count that all series share.
    """
    periods = (times - times.min()) // horizon
    blocks = len(pd.unique(series * (periods.max() + 1) + periods))
    return min(blocks * targets**0.5, len(np.unique(periods)) * _SERIES_PER_PERIOD)


def _posterior_mean(candidates: Sequence[Sequence[float]], losses: Sequence[float], size: float) -> list[float]:
    """That of some shares. Unlike the best candidate, it does not leap with the luck of a few errors."""
    shares = torch.tensor(candidates, dtype=torch.float64)
    evidence = -_ERRORS_PER_BLOCK * size * torch.tensor(losses, dtype=torch.float64).clamp(min=1e-100).log()
    return ((evidence - _PRIOR * shares.sum(dim=1)).softmax(dim=0) @ shares).tolist()


def share_of_the_second(panel: Panel, split: ForwardSplit, horizon: int, first: Predictor, second: Predictor) -> float:
    """Its share in a blend of two predictors that have the same probabilities, from their forecasts after the cut.

    It is exactly 0 or 1 if the one with the larger share does about as well alone.
    """
    origins = split.later_origins(_ORIGINS_TO_BLEND)
    held_out = HeldOut.of(panel, origins, horizon, {"first": first, "second": second})
    one, other = held_out.forecasts.values()
    actual, probabilities = torch.from_numpy(held_out.actual)[..., None], torch.tensor(one.probabilities)
    widths = (one.quantiles[..., -1:] - one.quantiles[..., :1]).mean(dim=2, keepdim=True)
    usual = usual_widths(widths, torch.from_numpy(origins.series))

    def loss(share: float) -> float:
        errors = (actual - one.quantiles.lerp(other.quantiles, share)) / usual
        return (errors * (probabilities - (errors < 0).double())).nan_to_num().mean().item()

    size = _sample_size(origins.series, panel.units(*origins) // panel.axis.step, horizon, panel.y.shape[1])
    [share] = _posterior_mean([[share] for share in _SHARES], list(map(loss, _SHARES)), size)
    return share if loss(share) < (1 - _LEAST_GAIN) * loss(round(share)) else round(share)


class Weigher:
    """Held-out errors of the pretrained network.

    Attributes:
        size: The effective sample size.
    """

    def __init__(self, errors: PastErrors, times: np.ndarray, horizon: int) -> None:
        """`times` is the step of each row's origin, on a count that all series share."""
        self.errors = errors
        self.size = _sample_size(errors.series, times, horizon, errors.actual.shape[1])

    def trust(self, linear: Tensor, network: Tensor) -> Trust | None:
        """The shares of the two shifts, and then of the stretches. None if they would not lower the loss."""

        def loss(trust: Trust) -> float:
            return self.errors.losses(trust.correction(linear, network)).double().mean().item()

        def likeliest(candidates: list[Trust]) -> Trust:
            return Trust(*_posterior_mean(candidates, list(map(loss, candidates)), self.size))

        pairs = [(a, b) for a in _SHARES for b in _SHARES if a + b <= _LARGEST_TOTAL]
        shifts = likeliest([Trust(*pair) for pair in pairs])
        trust = likeliest([Trust(shifts.linear_shift, shifts.network_shift, *pair) for pair in pairs])
        return trust if loss(trust) < loss(Trust()) else None
