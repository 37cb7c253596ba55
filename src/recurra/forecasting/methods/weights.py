"""Decides how far to trust a correction, and how wide the intervals should be, from errors that it never saw."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.forecasting.predictors.corrector.errors import PastErrors

_SHARES = (0, 0.25, 0.5, 0.75, 1)
_STRETCHES = np.linspace(-0.6, 0.6, 13)  # as logarithms
_SERIES_PER_PERIOD = 15  # series share the luck of a period, so any number of them count as at most this many
_PRIOR_SAMPLE_SIZE = 40  # with this many independent errors, the widths move halfway to the best ones


class Weigher:
    """Held-out errors, in blocks that are about independent: those of one series within one horizon of time.

    Attributes:
        size: The effective sample size.
    """

    def __init__(self, errors: PastErrors, times: np.ndarray, horizon: int) -> None:
        """`times` is the step of each row's origin, on a count that all series share."""
        self.errors = errors
        periods = (times - times.min()) // horizon
        blocks = len(pd.unique(errors.series * (periods.max() + 1) + periods))
        self._origins = torch.from_numpy(pd.factorize(errors.series * (errors.origins.max() + 1) + errors.origins)[0])
        self.size = min(blocks * errors.actual.shape[1] ** 0.5, len(np.unique(periods)) * _SERIES_PER_PERIOD)

    def trust(self, correction: Tensor) -> tuple[float, float, float]:
        """The share of the shift, and then that of the stretches, whose gain is largest less one standard error."""
        shift, stretches = correction * torch.tensor([1, 0, 0]), correction * torch.tensor([0, 1, 1])
        on_shift = self._surest([share * shift for share in _SHARES])
        on_stretches = self._surest([on_shift * shift + share * stretches for share in _SHARES])
        return on_shift, on_stretches, on_stretches

    def _surest(self, candidates: list[Tensor]) -> float:
        losses = torch.stack([self.errors.losses(each) for each in candidates], dim=1).double()
        gains = losses.new_zeros(int(self._origins.max()) + 1, len(candidates))
        gains.index_add_(0, self._origins, losses[:, :1] - losses)
        standard_errors = gains.std(dim=0, correction=0) / max(self.size - 2, 1e-6) ** 0.5
        return _SHARES[int((gains.mean(dim=0) - standard_errors).argmax())]

    def factors(self, correction: Tensor) -> tuple[float, float]:
        """For each side of the median, what the corrected quantiles' distances from it should be multiplied by."""
        probabilities = self.errors.probabilities
        emphasis = (probabilities * (1 - probabilities)) ** -0.5  # so that the tails count as much as the middle
        stretched = (correction + torch.tensor([0, each, each], dtype=torch.float32) for each in _STRETCHES)
        losses = torch.stack([self.errors.pinball(each).sum(dim=(0, 1)) * emphasis for each in stretched]).double()
        sides = torch.stack([losses[:, probabilities < 0.5].sum(dim=1), losses[:, probabilities > 0.5].sum(dim=1)])
        # A soft minimum lies between the stretches that were tried, and stays at 0 if they are all alike.
        closeness = (-500 * sides / sides.amin(dim=1, keepdim=True).clamp(min=1e-100)).softmax(dim=1)
        best = closeness @ torch.from_numpy(_STRETCHES)
        below, above = (best * self.size / (self.size + _PRIOR_SAMPLE_SIZE)).exp().tolist()
        return below, above
