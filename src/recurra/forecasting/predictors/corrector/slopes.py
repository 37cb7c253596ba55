"""How each target has lately moved with the `future` columns. It is measured anew at every origin.

So each series has slopes of its own, also one that the fit never saw, and they follow a relation that changes.
"""

import torch
from torch import Tensor

from recurra.forecasting.predictors.pretrained.context import TINY

_SHRINKAGE = 0.05  # of each column's own sum of squares, which keeps columns that move together from cancelling
_ITERATIONS = 6  # of conjugate gradients. They are exact for so many columns, and cost no more than linear for more


def recent_slopes(y: Tensor, seen: Tensor, x: Tensor, season: int) -> Tensor:
    """A ridge regression of the targets' changes over a season on those of the columns. Large changes count less.

    Args:
        y, seen: `(batch, time, targets)`: the latest values, and which of them were observed.
        x: `(batch, time, columns)` at the same steps.

    Returns:
        `(batch, targets, columns)` float64, in units of the target for one of the column.
    """
    pairs = (seen[:, season:] & seen[:, :-season]).transpose(1, 2)
    y = (y[:, season:] - y[:, :-season]).transpose(1, 2) * pairs
    x = x[:, season:] - x[:, :-season]
    count = pairs.sum(dim=2, keepdim=True).clamp(min=1)
    y_scale = (y.abs().sum(dim=2, keepdim=True) / count).clamp(min=TINY)
    y = (y / y_scale).float()
    weights = pairs / (1 + (y / 2).square())

    squares = weights @ x.square()
    diagonal = (1 + _SHRINKAGE) * squares + squares / count + 1e-6
    penalty = diagonal - squares
    residual = (weights * y) @ x
    slopes, direction = torch.zeros_like(residual), residual / diagonal
    size = _dot(residual, direction)
    for _ in range(min(int(x.shape[2]), _ITERATIONS)):
        product = (weights * (direction @ x.transpose(1, 2))) @ x + penalty * direction
        step = size / _dot(direction, product).clamp(min=1e-20)
        slopes, residual = slopes + step * direction, residual - step * product
        earlier, size = size, _dot(residual, residual / diagonal)
        direction = residual / diagonal + size / earlier.clamp(min=1e-20) * direction
    return slopes.double() * y_scale


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=2, keepdim=True)
