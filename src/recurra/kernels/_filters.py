"""Counts what groups of rival causal filters find, on the C++ kernel where it can run."""

import torch
from torch import Tensor

from recurra.kernels import _backend
from recurra.kernels._autograd import eager_variant

TAPS, RIVALS = 9, 8  # as in csrc/job.h
_TASK_OUTPUTS = 1 << 14  # a smaller share takes less time than waking a thread


def filtered(x: Tensor, kernels: Tensor, dilation: int) -> Tensor:
    """The `(groups, rivals, batch, time)` outputs. See `count_filters` for the arguments."""
    x = x.permute(2, 0, 1)
    taps = torch.stack([x[..., i * dilation : (i + 1 - TAPS) * dilation or None] for i in range(TAPS)], dim=1)
    return (kernels.permute(2, 1, 0) @ taps.flatten(2)).view(x.shape[0], RIVALS, x.shape[1], -1)


def count_filters(x: Tensor, kernels: Tensor, thresholds: Tensor, dilation: int, lengths: Tensor | None) -> Tensor:
    """How often each filter passes its threshold, the sum of the steps at which it does, and how often it wins.

    A pass counts from 0 at the threshold to 1 at 1 above it. A win counts from 0 at 1 below the group's best to 1.

    Args:
        x: `(batch, (TAPS - 1) * dilation + time, groups)`. Each group reads its own column.
        kernels, thresholds: Contiguous `(TAPS, RIVALS, groups)` and `(RIVALS, groups)`.
        lengths: `(batch,)`: how many of the `time` steps are not padding. None stands for all.

    Returns:
        Float64 `(batch, groups, RIVALS, 3)`.
    """
    if (variant := eager_variant(x, kernels)) is not None:
        counts = torch.zeros(len(x), x.shape[2], RIVALS, 3, dtype=torch.float64)
        threads = torch.get_num_threads() if x.numel() >= 2 * _TASK_OUTPUTS else 1
        arrays = x.contiguous().numpy(), kernels.numpy(), thresholds.numpy()
        ends = None if lengths is None else lengths.numpy()
        _backend._core.count_filters(variant, threads, *arrays, dilation, ends, counts.numpy())
        return counts
    y = filtered(x, kernels, dilation)
    steps = torch.arange(y.shape[3])
    passes, wins = (y - thresholds.T[..., None, None]).clamp(0, 1), (y - (y.amax(dim=1, keepdim=True) - 1)).relu()
    if lengths is not None:
        passes, wins = (each.where(steps < lengths[:, None], 0) for each in (passes, wins))
    counts = torch.stack([passes.sum(dim=3), (passes * steps.float()).sum(dim=3), wins.sum(dim=3)], dim=3)
    return counts.permute(2, 0, 1, 3).double()
