"""A regressor's intervals: a scale for errors below and above each prediction, calibrated on held-out errors.

The network learns such scales from its training errors, which shows what in the inputs makes a value noisy. But its
errors on new sequences are larger, and not evenly so. So held-out errors then set how far to trust the network's
scales, and how the scales also vary with the prediction itself.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from recurra.sequences.held_out import independent_share
from recurra.store.records import stored

LOG_SCALES = -9, 4  # of the network, in standard deviations of the response: from float32's noise to 50
_MOST_KNOTS = 10  # enough to follow errors that shrink toward both ends of the range
_SMOOTHNESS = 1  # the precision of the prior on the change in log scale from one knot to the next
_MOST_ROWS = 20_000  # to fit a few parameters on
_MOST_ERRORS = 1999  # that are kept, which resolves levels up to 99.9


@stored("error scales")
@dataclass(frozen=True)
class ErrorScales:
    """For one response, in its standard deviations.

    A log scale is `power` times the network's, plus a piecewise linear function of the prediction.

    Attributes:
        span: The predictions at the function's first and last knot. It is flat beyond them.
        offsets: `(knots, 2)`, its values for the scales below and above.
        errors: The held-out errors over their scales, sorted.
    """

    power: float
    span: tuple[float, float]
    offsets: np.ndarray
    errors: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, logs: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> Self:
        """The most probable scales if errors follow an asymmetric Laplace distribution, and then their true quantiles.

        Args:
            values, logs: The held-out predictions, and the network's `(rows, 2)` log scales.
            errors: In order of time, if the rows are steps.
        """
        cases = max(1, len(errors) * independent_share(errors))
        low, high = np.quantile(values, [0.01, 0.99]).tolist()
        span, knots = (low, max(high, low + 1e-6)), int(np.clip(cases**0.5 / 1.5, 2, _MOST_KNOTS))
        rows = np.random.default_rng(0).permutation(len(values))[:_MOST_ROWS]
        own, basis = (
            weights[rows] * cases / weights[rows].sum(),
            _basis(torch.from_numpy(values[rows]), span, knots).numpy(),
        )
        size, centre = np.abs(errors).mean() + 1e-9, logs.clip(*LOG_SCALES).mean()
        sides, given = np.c_[-errors, errors][rows].clip(min=0) / size, logs[rows].clip(*LOG_SCALES) - centre
        differences = np.diff(np.eye(knots), axis=0)

        def loss(at: np.ndarray) -> tuple[float, np.ndarray]:
            power, offsets = at[0], at[1:].reshape(knots, 2)
            scales, bends = np.exp(power * given + basis @ offsets), differences @ offsets
            total = scales.sum(axis=1, keepdims=True)
            slopes = own[:, None] * (scales / total - sides / scales)
            # The other priors are that the power is about a half, and that the offsets are within a few units of 0.
            prior = _SMOOTHNESS / 2 * (bends**2).sum() + 2 * (power - 0.5) ** 2 + 0.05 * (offsets**2).sum()
            by_offset = basis.T @ slopes + _SMOOTHNESS * differences.T @ bends + 0.1 * offsets
            gradient = np.r_[(slopes * given).sum() + 4 * (power - 0.5), by_offset.ravel()]
            return own @ (np.log(total[:, 0]) + (sides / scales).sum(axis=1)) + prior, gradient

        bounds = [(0, 1.5), *[(-8, 8)] * 2 * knots]
        power, *offsets = optimize.minimize(loss, np.zeros(1 + 2 * knots), jac=True, bounds=bounds).x.tolist()
        found = cls(power, span, np.reshape(offsets, (knots, 2)) + np.log(size) - power * centre, np.zeros(0))
        below, above = found.scales(torch.from_numpy(values), torch.from_numpy(logs)).numpy().T
        # The scales suit these errors better than they will suit new ones, by about their parameters over the cases.
        count = min(len(errors), _MOST_ERRORS)
        scaled = errors / np.where(errors > 0, above, below)
        ranked = weights[order := scaled.argsort()] / weights.mean()
        ranks = (ranked.cumsum() + (1 - ranked) / 2) / (len(errors) + 1)
        kept = np.interp(np.arange(1, count + 1) / (count + 1), ranks, scaled[order])
        return cls(power, span, found.offsets, kept * (1 + found.offsets.size / cases))

    def scales(self, values: Tensor, logs: Tensor) -> Tensor:
        """`(..., 2)` for predictions of any shape, and the network's `(..., 2)` log scales."""
        offsets = _basis(values, self.span, len(self.offsets)) @ torch.from_numpy(self.offsets)
        return (self.power * logs.clamp(*LOG_SCALES) + offsets).exp()

    def reach(self, level: float) -> tuple[float, float]:
        """What the two scales are multiplied by, for an interval that holds this percentage of new values."""
        outside = (100 - level) / 200
        return -_upper_quantile(-self.errors[::-1], outside), _upper_quantile(self.errors, outside)


def _basis(values: Tensor, span: tuple[float, float], knots: int) -> Tensor:
    """The weight of each of some evenly spaced knots in the linear interpolation at these values."""
    position = ((values[..., None] - span[0]) * ((knots - 1) / (span[1] - span[0]))).clamp(0, knots - 1)
    return (1 - (position - torch.arange(knots, dtype=values.dtype)).abs()).clamp(min=0)


def _upper_quantile(errors: np.ndarray, outside: float) -> float:
    """What a new error exceeds with this probability, and at least 0, so that an interval holds its prediction.

    A new error is as likely to take any rank among the sorted ones. Past the largest, the tail is taken as exponential.
    """
    ranks = len(errors) + 1
    if outside * ranks < 1:
        return max(0, float(errors[-1] + np.abs(errors).mean() * -np.log(outside * ranks)))
    return max(0, float(np.interp((1 - outside) * ranks, np.arange(1, ranks), errors)))
