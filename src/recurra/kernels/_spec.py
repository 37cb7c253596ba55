"""The description of a recurrent layer and of a call, shared by the fused and plain forms."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

# In the order of the enums in csrc/job.h.
CELLS = ("rnn", "lstm", "gru", "gru_reset_before")
ACTIVATIONS = ("tanh", "relu", "softsign")
GATE_ACTIVATIONS = ("sigmoid", "hard_sigmoid")
RNN, LSTM, GRU, GRU_RESET_BEFORE = range(4)
GATES = (1, 4, 3, 3)
ALL_KEPT = 1 << 24


class ShapeError(ValueError, RuntimeError):
    """A wrong shape, dtype or length. `torch.nn` raises both base classes, so either catches it."""


class Spec(NamedTuple):
    """A layer's maths. The first three fields index the tuples above; `projection` is 0 for none."""

    cell: int
    activation: int
    gate_activation: int
    norm: int
    input: int
    hidden: int
    projection: int


class Weights(NamedTuple):
    """A layer's parameters in PyTorch's layout, then layer norm's gain and shift."""

    ih: Tensor
    hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    hr: Tensor | None
    gain: Tensor | None
    shift: Tensor | None


class Call(NamedTuple):
    """One run of a stack of layers. The tape's layout depends on it, so a backward pass takes its forward pass's.

    A *part* is one layer in one direction. Parts are counted as in the state.

    Attributes:
        variant: The build of the kernel.
        forwards, backwards: Whether each layer has a part that reads in this direction.
        kept: How many in `ALL_KEPT` values the dropout between layers keeps.
    """

    variant: int
    threads: int
    batch_first: int
    forwards: int = 1
    backwards: int = 0
    layers: int = 1
    kept: int = ALL_KEPT


def part_specs(first: Spec, layers: int, directions: int) -> list[Spec]:
    """The maths of each part of a stack."""
    later = first._replace(input=directions * (first.projection or first.hidden))
    return [first] * directions + [later] * (directions * (layers - 1))


def by_part(weights: Sequence[Tensor | None]) -> list[Weights]:
    """The weights of each part of a stack, from all of them in one list."""
    size = len(Weights._fields)
    return [Weights(*weights[at : at + size]) for at in range(0, len(weights), size)]  # type: ignore[arg-type]


@cache
def weight_shapes(spec: Spec) -> tuple[tuple[int, ...], ...]:
    """The shape of each of `Weights`."""
    rows, output = GATES[spec.cell] * spec.hidden, spec.projection or spec.hidden
    return (rows, spec.input), (rows, output), (rows,), (rows,), (output, spec.hidden), (rows,), (rows,)


def require_shape(name: str, tensor: object, shape: Sequence[int]) -> None:
    """Raise unless `tensor` has this shape."""
    if not isinstance(tensor, Tensor):
        raise ShapeError(f"Expected {name} to be a tensor of shape {tuple(shape)}, got {type(tensor).__name__}.")
    if tensor.shape != shape:
        raise ShapeError(f"Expected {name} of shape {tuple(shape)}, got {tuple(tensor.shape)}.")


def as_lengths(lengths: Tensor | Sequence[int], batch: int, steps: int) -> Tensor:
    """Check `lengths` against a batch, and return it as an int64 tensor."""
    lengths = torch.as_tensor(lengths)
    require_shape("lengths", lengths, (batch,))
    if batch and (lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool):
        raise ShapeError(f"Expected lengths to be integers, got {lengths.dtype}.")
    lengths = lengths.to(torch.int64).contiguous().resolve_neg()
    if torch.compiler.is_compiling():
        torch._assert_async(
            ((lengths >= 0) & (lengths <= steps)).all(), "Expected lengths from 0 to the input's steps."
        )
    elif batch:
        values = lengths.tolist()
        if min(values) < 0 or max(values) > steps:
            row = next(row for row, value in enumerate(values) if not 0 <= value <= steps)
            raise ShapeError(f"Expected lengths from 0 to {steps}, the input's steps, got {values[row]} in row {row}.")
    return lengths
