"""Hands tensors to the C++ kernel. Every address that reaches it has been checked here.

A small layer runs in about the time that this file's Python takes, so it is kept flat.
"""

from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter

import torch
from torch import Tensor

from recurra.kernels import _backend
from recurra.kernels._spec import LSTM, Call, ShapeError, Spec, Weights, part_specs, weight_shapes

Tensors = Sequence[Tensor | None]

_FLOAT = torch.float32


@lru_cache(256)
def _expected(spec: Spec, call: Call, batch: int) -> tuple[list[tuple[int, ...]], itemgetter]:
    """The shapes of the masks, h, c and each part's weights, and what picks those that the kernel cannot do without."""
    output = spec.projection or spec.hidden
    parts = part_specs(spec, call.layers, call.forwards + call.backwards)
    shapes: list[tuple[int, ...]] = [
        (len(parts) * batch, output),
        (len(parts), batch, output),
        (len(parts), batch, spec.hidden),
    ]
    own = ["ih", "hh", *(["hr"] if spec.projection else []), *(["gain", "shift"] if spec.norm else [])]
    needed = []
    for part in parts:
        needed += [len(shapes) + Weights._fields.index(name) for name in own]
        shapes += weight_shapes(part)
    return shapes, itemgetter(*needed)


def _addresses(spec: Spec, call: Call, batch: int, tensors: Tensors, alive: list[Tensor]) -> list[int]:
    """Where the values of each tensor that is `_expected` lie in row-major order. Any copies go in `alive`."""
    shapes, pick_needed = _expected(spec, call, batch)
    found = [0] * len(shapes)
    for i, tensor in enumerate(tensors):
        if tensor is None:
            continue
        if tensor.shape != shapes[i] or tensor.dtype is not _FLOAT or not tensor.is_cpu:
            names = "mask", "state h", "state c", *Weights._fields * len(tensors)
            raise ShapeError(
                f"Expected {names[i]} of shape {shapes[i]}, {_FLOAT}, on the CPU, "
                f"got {tuple(tensor.shape)}, {tensor.dtype}, on {tensor.device}."
            )
        if not tensor.is_contiguous() or tensor.is_neg():  # a negated view leaves the memory as it was
            alive.append(tensor := tensor.clone(memory_format=torch.contiguous_format))
        found[i] = tensor.data_ptr()
    if 0 in pick_needed(found):
        raise ShapeError("The layer lacks a weight that it needs: was one set to None?")
    return found


def _strided(tensor: Tensor, alive: list[Tensor]) -> tuple[int, int, int]:
    """The address of a 3-D tensor whose last axis is contiguous, and its other two strides."""
    first, second, last = tensor.stride()
    if last != 1 or tensor.is_neg():
        alive.append(tensor := tensor.clone(memory_format=torch.contiguous_format))
        first, second, _ = tensor.stride()
    return tensor.data_ptr(), first, second


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def forward_outputs(
    spec: Spec, call: Call, x: Tensor, train: bool
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Unwritten output, final h, final c (for an LSTM) and tape (for training)."""
    first, second, _ = x.shape
    batch, steps = (first, second) if call.batch_first else (second, first)
    directions = call.forwards + call.backwards
    parts = call.layers * directions
    output = spec.projection or spec.hidden
    empty, tape = x.new_empty, None
    if train:  # it is laid out as csrc/stack.h says
        records = parts * batch * (steps + 1) * _backend._core.record_size(call.variant, spec)
        size = records + (parts - directions) * batch * steps * output
        real = type(x) is Tensor and x.is_cpu  # the compiler traces this with stand-ins
        tape = torch.from_numpy(_backend._core.allocate(size)) if real else empty(size)
    return (
        empty(first, second, directions * output),
        empty(parts, batch, output),
        empty(parts, batch, spec.hidden) if spec.cell == LSTM else None,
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
    seed: Tensor | None,
    weights: Tensors,
    train: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Run a stack whose first part is `spec`.

    Args:
        x: Float32 on the CPU, not empty, with `spec.input` channels; the caller checks that.
        h, c: `(parts, batch, width)`; None for zeros.
        lengths: From `as_lengths`, on the CPU.
        mask: `(parts * batch, width of h)`, for recurrent dropout.
        seed: One int64 on the CPU, for dropout between layers.
        weights: The `Weights` of each part, one after another.
        train: Whether to keep the tape that `backward` reads.
    """
    alive: list[Tensor] = []
    first, second, _ = x.shape
    outputs = y, h_n, c_n, tape = forward_outputs(spec, call, x, train)
    _backend._core.forward(
        spec,
        call,
        (first, second, _address(lengths), _address(tape), _address(seed)),
        _addresses(spec, call, first if call.batch_first else second, (mask, h, c, *weights), alive),
        _strided(x, alive),
        (y.data_ptr(), h_n.data_ptr(), _address(c_n)),
    )
    return outputs


def backward_outputs(
    spec: Spec, call: Call, x: Tensor, weights: Tensors, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """Unwritten gradients of x, h and c, each if it is `wanted`, and of the weights."""
    first, second, width = x.shape
    batch = first if call.batch_first else second
    parts = call.layers * (call.forwards + call.backwards)
    empty = x.new_empty
    results = [
        empty(first, second, width) if wanted[0] else None,
        empty(parts, batch, spec.projection or spec.hidden) if wanted[1] else None,
        empty(parts, batch, spec.hidden) if wanted[2] else None,
    ]
    return results + [None if weight is None else empty(*weight.shape) for weight in weights]


def backward(
    spec: Spec,
    call: Call,
    x: Tensor,
    lengths: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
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
        (first, second, _address(lengths), tape.data_ptr(), _address(seed)),
        _addresses(spec, call, first if call.batch_first else second, (mask, dh, dc, *weights), alive),
        _strided(x, alive),
        (0, 0, 0) if dy is None else _strided(dy, alive),
        [0 if result is None else result.data_ptr() for result in results],
    )
    return results


def dropped(call: Call, seed: Tensor, y: Tensor, layer: int) -> Tensor:
    """A layer's output after the dropout that the kernel draws from `seed`, in operators that autograd follows."""
    mask = y.new_ones(y.shape, dtype=_FLOAT)
    _backend._core.drop(call, seed.data_ptr(), layer, mask.data_ptr(), mask.numel())
    return y * mask
