"""Hands tensors to the C++ kernel. Every address that reaches it has been checked here."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from recurra.kernels import _backend
from recurra.kernels._spec import LSTM, ShapeError, Spec, Weights, weight_shapes

Tensors = Sequence[Tensor | None]
_FLOAT = torch.float32


class Call(NamedTuple):
    """How a layer is run. A backward pass must use its forward pass's, since the tape depends on it."""

    variant: int
    threads: int
    batch_first: int
    reverse: int


def _address(name: str, tensor: Tensor | None, shape: tuple[int, ...], alive: list[Tensor]) -> int:
    """The address of `tensor`'s values in row-major order. A copy, if one is needed, goes in `alive`."""
    if tensor is None:
        return 0
    if tensor.shape != shape or tensor.dtype is not _FLOAT or not tensor.is_cpu:
        raise ShapeError(
            f"Expected {name} of shape {shape}, {_FLOAT}, on the CPU, "
            f"got {tuple(tensor.shape)}, {tensor.dtype}, on {tensor.device}."
        )
    if not tensor.is_contiguous():
        alive.append(tensor := tensor.contiguous())
    return tensor.data_ptr()


def _sequences(tensor: Tensor | None, call: Call, alive: list[Tensor]) -> tuple[int, int, int]:
    """Address, row stride and step stride."""
    if tensor is None:
        return 0, 0, 0
    first, second, last = tensor.stride()
    if last != 1:
        alive.append(tensor := tensor.clone(memory_format=torch.contiguous_format))
        first, second, _ = tensor.stride()
    return (tensor.data_ptr(), first, second) if call.batch_first else (tensor.data_ptr(), second, first)


def _batch_and_steps(x: Tensor, call: Call) -> tuple[int, int]:
    first, second, _ = x.shape
    return (first, second) if call.batch_first else (second, first)


def _weights(spec: Spec, weights: Tensors, alive: list[Tensor]) -> list[int]:
    ih, hh, _, _, hr, gain, shift = weights
    if ih is None or hh is None or (spec.projection and hr is None) or (spec.norm and (gain is None or shift is None)):
        raise ShapeError("The layer lacks a weight that it needs: was one set to None?")
    return [
        0 if weight is None else _address(name, weight, shape, alive)
        for name, weight, shape in zip(Weights._fields, weights, weight_shapes(spec), strict=False)
    ]


def forward_outputs(spec: Spec, call: Call, x: Tensor, train: bool) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Unwritten output, final h, final c (for an LSTM) and tape (for training)."""
    first, second, _ = x.shape
    batch, steps = (first, second) if call.batch_first else (second, first)
    output = spec.projection or spec.hidden
    return (
        x.new_empty((first, second, output)),
        x.new_empty((1, batch, output)),
        x.new_empty((1, batch, spec.hidden)) if spec.cell == LSTM else None,
        _tape(x, batch * (steps + 1) * _backend._core.record_size(call.variant, spec)) if train else None,
    )


def _tape(like: Tensor, size: int) -> Tensor:
    real = type(like) is Tensor and like.is_cpu  # the compiler traces this with stand-ins
    return torch.from_numpy(_backend._core.allocate(size)) if real else like.new_empty(size)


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
    batch, steps = _batch_and_steps(x, call)
    output = spec.projection or spec.hidden
    alive: list[Tensor] = []
    outputs = y, h_n, c_n, tape = forward_outputs(spec, call, x, train)
    _backend._core.forward(
        call.variant,
        spec,
        _job(call, batch, steps, lengths, _address("mask", mask, (batch, output), alive), tape),
        _weights(spec, weights, alive),
        _sequences(x, call, alive),
        (_address("h", h, (1, batch, output), alive), _address("c", c, (1, batch, spec.hidden), alive)),
        _sequences(y, call, alive),
        (h_n.data_ptr(), 0 if c_n is None else c_n.data_ptr()),
    )
    return outputs


def _job(call: Call, batch: int, steps: int, lengths: Tensor | None, mask: int, tape: Tensor | None) -> tuple[int, ...]:
    lengths_at, tape_at = 0 if lengths is None else lengths.data_ptr(), 0 if tape is None else tape.data_ptr()
    return batch, steps, call.reverse, lengths_at, mask, tape_at, call.threads, _backend.PARALLEL_FOR


def backward_outputs(spec: Spec, call: Call, x: Tensor, weights: Tensors, wanted: Sequence[bool]) -> list[Tensor | None]:
    """Unwritten gradients of x, h and c, each if it is `wanted`, and of the weights."""
    batch, _ = _batch_and_steps(x, call)
    shapes = x.shape, (1, batch, spec.projection or spec.hidden), (1, batch, spec.hidden)
    return [
        *(x.new_empty(shape) if needed else None for shape, needed in zip(shapes, wanted, strict=True)),
        *(None if weight is None else x.new_empty(weight.shape) for weight in weights),
    ]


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
    batch, steps = _batch_and_steps(x, call)
    output = spec.projection or spec.hidden
    alive: list[Tensor] = []
    dy, dh, dc = gradients
    results = backward_outputs(spec, call, x, weights, wanted)
    addresses = [0 if result is None else result.data_ptr() for result in results]
    _backend._core.backward(
        call.variant,
        spec,
        _job(call, batch, steps, lengths, _address("mask", mask, (batch, output), alive), tape),
        _weights(spec, weights, alive),
        _sequences(x, call, alive),
        _sequences(dy, call, alive),
        (_address("dh", dh, (1, batch, output), alive), _address("dc", dc, (1, batch, spec.hidden), alive)),
        _sequences(results[0], call, alive),
        addresses[1:3],
        addresses[3:],
    )
    return results
