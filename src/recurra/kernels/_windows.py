"""Values and window means at given lags, on the C++ kernel where it can run.

Rows hold their values latest first, so that an index is a lag. `count` is `(rows, 1)`: how many values each row has,
which is at least 1. Counts, lags and widths are int64, and results have at most four axes, of which the first is rows.
"""

import torch
from torch import Tensor

from recurra.kernels import _backend
from recurra.kernels._autograd import eager_variant


def values_at(values: Tensor, count: Tensor, lags: Tensor) -> Tensor:
    """The `(rows, time)` values at `(rows, ...)` lags from 0 up. A row's first value stands for any before it."""
    if values.requires_grad or eager_variant(values, values) is None:
        return take(values, lags.minimum(per_row(count, lags) - 1))
    return torch.from_numpy(_backend._core.values_at(values.numpy(), count.numpy(), lags.numpy()))


def window_means(sums: Tensor, count: Tensor, lags: Tensor, widths: Tensor) -> Tensor:
    """The means of the `widths` values from each lag back. A window that would not fit is moved until it does.

    Args:
        sums: `(rows, time + 1)`: the running sums of the values, from 0.
        lags, widths: They broadcast together to `(rows, ...)`. Widths are at least 1.
    """
    if sums.requires_grad or eager_variant(sums, sums) is None:
        ends = lags.clamp(min=0) + widths
        ends = ends.minimum(per_row(count, ends))
        starts = (ends - widths).clamp(min=0)
        return (take(sums, ends) - take(sums, starts)) / (ends - starts)
    return torch.from_numpy(_backend._core.window_means(sums.numpy(), count.numpy(), lags.numpy(), widths.numpy()))


def take(values: Tensor, index: Tensor) -> Tensor:
    """Each row's `(rows, time)` values at its `(rows, ...)` indices."""
    return values.gather(1, index.flatten(1)).view_as(index)


def per_row(column: Tensor, like: Tensor) -> Tensor:
    """A `(rows, 1)` column with as many axes as `like`."""
    return column.view(-1, *[1] * (like.dim() - 1))
