"""Causal convolutions side by side, with max pooling and a ReLU, on the C++ kernel."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from recurra.kernels import _backend
from recurra.kernels._autograd import eager_variant

_TASK_STEPS = 512  # a smaller share takes less time than waking a thread


def pooled_convolutions(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], dilations: Sequence[int], pool: int, first: int
) -> Tensor | None:
    """What `PooledConvolutions` gives from a blank state with a stride of 1, or None if PyTorch must work it out."""
    variant, shape = eager_variant(x, weights[0]), weights[0].shape
    if (
        variant is None
        or (x.requires_grad and torch.is_grad_enabled())
        or not (x.dim() == 3 and x.shape[2] == shape[1] and 0 <= first < min(pool, x.shape[1]))
        or any(each.shape != shape for each in weights)
        or any(each.shape != shape[:1] for each in biases)
        or not all(each.dtype is x.dtype and each.is_cpu and each.is_contiguous() for each in (*weights, *biases))
    ):
        return None
    (batch, steps, inputs), (outputs, _, taps) = x.shape, shape
    threads = max(1, min(torch.get_num_threads(), batch, batch * steps // _TASK_STEPS))
    jobs = [
        (variant, threads, batch, steps, inputs, outputs, taps, dilation, pool, first, outputs * len(weights))
        for dilation, _, _ in zip(dilations, weights, biases, strict=True)
    ]
    return _Pooling.apply(jobs, torch.is_grad_enabled(), x.contiguous(), *weights, *biases)


def _columns(tensor: Tensor | None, count: int) -> Iterator[int]:
    """The address of each of `count` equal parts of the last axis."""
    return (0 if tensor is None else tensor.data_ptr() + 4 * i * tensor.shape[2] // count for i in range(count))


class _Pooling(torch.autograd.Function):
    """Each job is as `pooling` in csrc/module.cpp takes it."""

    @staticmethod
    def forward(ctx: Any, jobs: list[tuple[int, ...]], train: bool, x: Tensor, *parameters: Tensor) -> Tensor:
        *_, pool, first, width = jobs[0]
        y, count = x.new_empty(len(x), -((first - x.shape[1]) // pool), width), len(jobs)
        winners = torch.empty_like(y) if train else None
        columns = _columns(y, count), _columns(winners, count)
        for job, weight, bias, *to in zip(jobs, parameters[:count], parameters[count:], *columns, strict=True):
            _backend._core.pooling_forward(job, (x.data_ptr(), weight.data_ptr(), bias.data_ptr(), *to))
        ctx.jobs = jobs
        ctx.save_for_backward(x, winners)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, winners), dy, count = ctx.saved_tensors, dy.contiguous(), len(ctx.jobs)
        _, threads, _, _, inputs, outputs, taps, *_ = ctx.jobs[0]
        weights, biases = x.new_empty(count, threads, outputs, inputs, taps), x.new_empty(count, threads, outputs)
        columns = _columns(dy, count), _columns(winners, count)
        for job, weight, bias, *given in zip(ctx.jobs, weights, biases, *columns, strict=True):
            _backend._core.pooling_backward(job, (x.data_ptr(), *given, weight.data_ptr(), bias.data_ptr()))
        return None, None, None, *weights.sum(dim=1), *biases.sum(dim=1)
