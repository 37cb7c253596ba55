"""Counts what groups of rival causal filters find, on the C++ kernel where it can run."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.kernels import _backend
from recurra.kernels._autograd import eager_variant

TAPS, RIVALS = 9, 8  # as in csrc/job.h
_TASK_STEPS = 64  # a smaller share takes less time than waking a thread


def memory_of(dilations: list[int]) -> int:
    """How many earlier steps an output depends on."""
    return TAPS * dilations[-1] + 1


class FilterWeights(NamedTuple):
    """Contiguous tensors, with a *level* for each of some rising dilations.

    Attributes:
        strides: For each level. Only the outputs at the multiples of this step of a sequence are counted.
        mixes: `(levels, 2 * inputs, groups)`: what each group reads of the inputs' means between its taps, and then of
            their means over a stride.
        kernels, thresholds: `(levels, TAPS, RIVALS, groups)` and `(levels, RIVALS, groups)`.
    """

    dilations: list[int]
    strides: list[int]
    mixes: Tensor
    kernels: Tensor
    thresholds: Tensor

    def read(self, x: Tensor, sums: Tensor, level: int) -> Tensor:
        """`(batch, (TAPS - 1) * dilation + time, groups)`, from the `x` of `counts` and its float64 running sums."""
        dilation = self.dilations[level]
        start = memory_of(self.dilations) - (TAPS - 1) * dilation
        means = [(sums[:, start:] - sums[:, start - n : -n]) / n for n in (dilation + 1, self.strides[level])]
        return torch.cat(means, dim=2).float() @ self.mixes[level]

    def filtered(self, read: Tensor, level: int, dilation: int, stride: int = 1) -> Tensor:
        """The `(groups, RIVALS, batch, time)` outputs for what has been `read`, at every `stride` steps."""
        x = read.permute(2, 0, 1)
        taps = torch.stack(
            [x[..., i * dilation : (i + 1 - TAPS) * dilation or None : stride] for i in range(TAPS)], dim=1
        )
        return (self.kernels[level].permute(2, 1, 0) @ taps.flatten(2)).view(x.shape[0], RIVALS, x.shape[1], -1)

    def counts(self, x: Tensor, before: Tensor | None, lengths: Tensor | None) -> Tensor:
        """How often each filter passes its threshold, the sum of the steps at which it does, and how often it wins.

        A pass counts from 0 at the threshold to 1 at 1 above it. A win counts from 0 at 1 below the group's best to 1.

        Args:
            x: `(batch, memory + time, inputs)`.
            before: `(batch,)`: how many steps of each sequence came before these `time`. None stands for none.
            lengths: `(batch,)`: how many of the `time` steps are not padding. None stands for all.

        Returns:
            Float64 `(batch, 3, levels, groups, RIVALS)`.
        """
        if (variant := eager_variant(x, self.kernels)) is not None:
            counts = torch.empty(len(x), 3, len(self.dilations), self.mixes.shape[2], RIVALS, dtype=torch.float64)
            steps = len(x) * (x.shape[1] - memory_of(self.dilations))
            threads = max(1, min(torch.get_num_threads(), steps // _TASK_STEPS))
            arrays = self.mixes.numpy(), self.kernels.numpy(), self.thresholds.numpy()
            starts, ends = (None if each is None else each.numpy() for each in (before, lengths))
            given = x.contiguous().numpy(), self.dilations, self.strides
            _backend._core.count_filters(variant, threads, *given, *arrays, starts, ends, counts.numpy())
            return counts
        sums, parts = x.double().cumsum(dim=1), []
        for level, (dilation, stride) in enumerate(zip(self.dilations, self.strides, strict=True)):
            skip = stride if before is None else 1  # rows that go on from different steps count different outputs
            y = self.filtered(self.read(x, sums, level), level, dilation, skip)
            times = torch.arange(y.shape[3]) * skip
            passes = F.hardtanh(y - self.thresholds[level].T[..., None, None], 0, 1)
            wins = (y - (y.amax(dim=1, keepdim=True) - 1)).relu()
            if before is not None:
                counted = ((times + before[:, None]) % stride == 0).float()
                passes, wins = passes * counted, wins * counted
            if lengths is not None:
                passes, wins = (each.where(times < lengths[:, None], 0) for each in (passes, wins))
            moments = passes.flatten(0, 2) @ torch.stack([torch.ones_like(times), times], dim=1).float()
            wins = wins.sum(dim=3)
            parts.append(torch.stack([moments[:, 0].view_as(wins), moments[:, 1].view_as(wins), wins]))
        return torch.stack(parts).permute(4, 1, 0, 2, 3).double()
