"""Hands tensors to the C++ kernel. Every address that reaches it has been checked here.

A small layer runs in about the time that this file's Python takes, so it is kept flat.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from recurra.kernels import _backend
from recurra.kernels._spec import LSTM, ShapeError, Spec, Weights, weight_shapes

Tensors = Sequence[Tensor | None]
# Variant, threads, batch_first and reverse. The tape's layout depends on them, so a backward pass
# takes those of its forward pass.
Call = tuple[int, int, int, int]

_FLOAT = torch.float32
_NAMES = (*Weights._fields, "mask", "state h", "state c")


@lru_cache(256)
def _shapes(spec: Spec, batch: int) -> tuple[tuple[int, ...], ...]:
    output = spec.projection or spec.hidden
    return (*weight_shapes(spec), (batch, output), (1, batch, output), (1, batch, spec.hidden))


def _addresses(spec: Spec, batch: int, tensors: Tensors, alive: list[Tensor]) -> list[int]:
    """Where the values of each of `_NAMES` lie in row-major order. Any copies go in `alive`."""
    shapes = _shapes(spec, batch)
    found: list[int] = []
    for tensor in tensors:
        if tensor is None:
            found.append(0)
            continue
        if tensor.shape != shapes[len(found)] or tensor.dtype is not _FLOAT or not tensor.is_cpu:
            raise ShapeError(
                f"Expected {_NAMES[len(found)]} of shape {shapes[len(found)]}, {_FLOAT}, on the CPU, "
                f"got {tuple(tensor.shape)}, {tensor.dtype}, on {tensor.device}."
            )
        if not tensor.is_contiguous() or tensor.is_neg():  # a negated view leaves the memory as it was
            alive.append(tensor := tensor.clone(memory_format=torch.contiguous_format))
        found.append(tensor.data_ptr())
    if not (found[0] and found[1] and (found[4] or not spec.projection) and ((found[5] and found[6]) or not spec.norm)):
        raise ShapeError("The layer lacks a weight that it needs: was one set to None?")
    return found


def _strided(tensor: Tensor, alive: list[Tensor]) -> tuple[int, int, int]:
    """The address of a 3-D tensor whose last axis is contiguous, and its other two strides."""
    first, second, last = tensor.stride()
    if last != 1 or tensor.is_neg():
        alive.append(tensor := tensor.clone(memory_format=torch.contiguous_format))
        first, second, _ = tensor.stride()
    return tensor.data_ptr(), first, second


def forward_outputs(
    spec: Spec, call: Call, x: Tensor, train: bool
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Unwritten output, final h, final c (for an LSTM) and tape (for training)."""
    cell, _, _, _, _, hidden, projection = spec
    first, second, _ = x.shape
    batch, steps = (first, second) if call[2] else (second, first)
    empty, tape = x.new_empty, None
    if train:
        size = batch * (steps + 1) * _backend._core.record_size(call[0], spec)
        real = type(x) is Tensor and x.is_cpu  # the compiler traces this with stand-ins
        tape = torch.from_numpy(_backend._core.allocate(size)) if real else empty(size)
    output = projection or hidden
    return (
        empty(first, second, output),
        empty(1, batch, output),
        empty(1, batch, hidden) if cell == LSTM else None,
        tape,
    )


def forward(
    spec: Spec,
    call: Call,
    x: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    lengths: Tensor | None,
    mask: Tensor | None,
    weights: Tensors,
    train: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Run one layer in one direction.

    Args:
        x: Float32 on the CPU, not empty, with `spec.input` channels; the caller checks that.
        h, c: `(1, batch, width)`; None for zeros.
        lengths: From `as_lengths`, on the CPU.
        mask: `(batch, width of h)`, for recurrent dropout.
        train: Whether to keep the tape that `backward` reads.
    """
    alive: list[Tensor] = []
    first, second, _ = x.shape
    outputs = y, h_n, c_n, tape = forward_outputs(spec, call, x, train)
    _backend._core.forward(
        spec,
        call,
        (first, second, 0 if lengths is None else lengths.data_ptr(), 0 if tape is None else tape.data_ptr()),
        _addresses(spec, first if call[2] else second, (*weights, mask, h, c), alive),
        _strided(x, alive),
        (y.data_ptr(), h_n.data_ptr(), 0 if c_n is None else c_n.data_ptr()),
    )
    return outputs


def backward_outputs(
    spec: Spec, call: Call, x: Tensor, weights: Tensors, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """Unwritten gradients of x, h and c, each if it is `wanted`, and of the weights."""
    first, second, width = x.shape
    batch, empty = first if call[2] else second, x.new_empty
    results = [
        empty(first, second, width) if wanted[0] else None,
        empty(1, batch, spec.projection or spec.hidden) if wanted[1] else None,
        empty(1, batch, spec.hidden) if wanted[2] else None,
    ]
    return results + [None if weight is None else empty(*weight.shape) for weight in weights]


def backward(
    spec: Spec,
    call: Call,
    x: Tensor,
    lengths: Tensor | None,
    mask: Tensor | None,
    weights: Tensors,
    tape: Tensor,
    gradients: Tensors,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """Take the `gradients` of output, h and c (None for zeros) back to what `backward_outputs` lists."""
    alive: list[Tensor] = []
    first, second, _ = x.shape
    dy, dh, dc = gradients
    results = backward_outputs(spec, call, x, weights, wanted)
    _backend._core.backward(
        spec,
        call,
        (first, second, 0 if lengths is None else lengths.data_ptr(), tape.data_ptr()),
        _addresses(spec, first if call[2] else second, (*weights, mask, dh, dc), alive),
        _strided(x, alive),
        (0, 0, 0) if dy is None else _strided(dy, alive),
        [0 if result is None else result.data_ptr() for result in results],
    )
    return results
