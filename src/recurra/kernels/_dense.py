"""Dense layers for the estimators' own networks, on the C++ kernel where it can run."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from recurra.kernels import _backend
from recurra.kernels._autograd import eager_variant
from recurra.kernels._spec import ShapeError

_FEWEST_ROWS = 16  # of each member; for fewer, packing the weights costs more than it saves
_TASK_WORK = 1 << 20  # multiply-adds; a smaller share takes less time than waking a thread
_MOVING = 16  # multiply-adds that take as long as reading or writing a value


def dense(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool = False, mask: Tensor | None = None) -> Tensor:
    """`relu(x @ weight + bias) * mask`.

    Args:
        x: `(..., inputs)`. With several members, it holds the first one's rows, then the second's, and so on.
        weight, bias: `(members, inputs, outputs)` and `(members, 1, outputs)`, or those of a `torch.nn.Linear`.
        mask: It broadcasts to the result, and is the same all along the second last axis. It gets no gradient.
    """
    members = len(weight) if weight.dim() == 3 else 1
    variant = eager_variant(x, weight)
    if variant is None or x.numel() < _FEWEST_ROWS * members * x.shape[-1] or not weight.numel():
        return plain_dense(x, weight, bias, relu, mask)
    inputs, outputs = weight.shape[1:] if weight.dim() == 3 else weight.shape[::-1]
    rows = x.reshape(-1, x.shape[-1])
    if not (
        x.shape[-1] == inputs
        and len(rows) % members == 0
        and (bias is None or bias.numel() == members * outputs)
        and all(each is None or (each.dtype is x.dtype and each.is_cpu) for each in (weight, bias, mask))
    ):
        raise ShapeError(f"Float32 input of shape {tuple(x.shape)} does not fit this layer's weights, bias or mask.")
    rows, each = rows if rows.stride(1) == 1 else rows.contiguous(), len(rows) // members
    work = len(rows) * (inputs + _MOVING) * (outputs + _MOVING)
    threads = max(1, min(torch.get_num_threads(), len(rows) // _FEWEST_ROWS, work // _TASK_WORK))
    mask, steps = (None, 1) if mask is None else (mask.expand(*x.shape[:-2], 1, outputs), x.shape[-2])
    sizes = variant, threads, members, each, inputs, outputs, weight.dim() == 2, relu, rows.stride(0), steps
    others = (tensor if tensor is None else tensor.contiguous() for tensor in (weight, bias, mask))
    return _Dense.apply(sizes, rows, *others).view(*x.shape[:-1], outputs)


def plain_dense(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, mask: Tensor | None) -> Tensor:
    """The same in PyTorch's own operators."""
    if weight.dim() == 2:
        y = torch.nn.functional.linear(x, weight, bias)
    else:
        rows = x.reshape(len(weight), -1, x.shape[-1]) if x.numel() else x.new_zeros(len(weight), 0, x.shape[-1])
        y = torch.bmm(rows, weight) if bias is None else torch.baddbmm(bias, rows, weight)
        y = y.view(*x.shape[:-1], weight.shape[2])
    y = y.relu() if relu else y
    return y if mask is None else y * mask


def _addresses(*tensors: Tensor | None) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


class _Dense(torch.autograd.Function):
    """`sizes` are as `dense` in csrc/module.cpp takes them."""

    @staticmethod
    def forward(
        ctx: Any, sizes: tuple[int, ...], x: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor | None
    ) -> Tensor:
        y, relu = x.new_empty(len(x), sizes[5]), sizes[7]
        _backend._core.dense_forward(sizes, _addresses(x, weight, bias, mask), y.data_ptr())
        ctx.sizes = sizes
        ctx.save_for_backward(x, weight, bias, mask, y if relu else None)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, mask, y = ctx.saved_tensors
        _, _, members, _, _, outputs, *_ = ctx.sizes
        dy, dx = dy.contiguous(), x.new_empty(x.shape) if ctx.needs_input_grad[1] else None
        by_weight, by_bias = x.new_empty(weight.shape), x.new_empty(members * outputs if bias is None else bias.shape)
        _backend._core.dense_backward(
            ctx.sizes, _addresses(x, weight, bias, mask), _addresses(y, dy, dx, by_weight, by_bias)
        )
        return None, dx, by_weight, None if bias is None else by_bias, None
