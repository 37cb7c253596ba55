"""Hands tensors to the Triton kernels. `forward` and `backward` mean what `_fused`'s do, for a stack of one part."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.kernels import _triton_kernels
from recurra.kernels._fused import Tensors
from recurra.kernels._spec import GATES, GRU, GRU_RESET_BEFORE, LSTM, Call, ShapeError, Spec, Weights, weight_shapes

# A program per row reads all the weights at every step. Past this many reads, rows share them.
MOST_LONE_READS = 1 << 25


def _stored(tensor: Tensor) -> Tensor:
    """A tensor whose memory holds its values in row-major order."""
    return tensor.contiguous().resolve_neg()


def _launch(kernel: Any, spec: Spec, x: Tensor, batch: int, *arguments: object) -> None:
    gates, width = GATES[spec.cell], max(16, 1 << (spec.hidden - 1).bit_length())
    rows = 1 if batch * gates * spec.hidden**2 <= MOST_LONE_READS else 16
    maths = spec.cell, spec.activation, 3 + spec.gate_activation, gates, spec.hidden, width, rows
    with torch.cuda.device(x.device) if x.is_cuda else nullcontext():
        kernel[-(-batch // rows),](*arguments, *maths, num_warps=min(8, width // 16))


def _shared(
    spec: Spec, call: Call, x: Tensor, lengths: Tensor | None, mask: Tensor | None, w: Weights
) -> tuple[Tensor, tuple[Tensor | None, Tensor, Tensor], tuple[int, int, int, int]]:
    """The input without its padding; the kernels' `affine`, `mask` and `lengths`; and their sizes."""
    for name, weight, shape in zip(w._fields, w, weight_shapes(spec), strict=True):
        if weight is not None and (weight.shape, weight.dtype, weight.device) != (shape, x.dtype, x.device):
            raise ShapeError(
                f"Expected {name} of shape {shape}, {x.dtype}, on {x.device}, "
                f"got {tuple(weight.shape)}, {weight.dtype}, on {weight.device}."
            )
    first, second, _ = x.shape
    sizes = (first, second, second, 1) if call.batch_first else (second, first, 1, second)
    if lengths is None:
        lengths = x.new_full(sizes[:1], sizes[1], dtype=torch.int64)
    else:
        lengths = lengths.to(x.device, non_blocking=True)
        real = torch.arange(sizes[1], device=x.device) < lengths[:, None]
        x = x.where((real if call.batch_first else real.T)[..., None], 0)
    affine = torch.cat([w.gain, w.shift]) if spec.norm else None  # type: ignore[list-item]
    return x, (affine, x.new_ones(sizes[0], spec.hidden) if mask is None else mask, lengths), sizes


def _states(spec: Spec, x: Tensor, batch: int, h: Tensor | None, c: Tensor | None) -> tuple[Tensor, Tensor]:
    """Copies for a kernel to update. Only an LSTM's `c` is written."""
    h, *rest = (
        x.new_zeros(1, batch, spec.hidden) if part is None else part.clone(memory_format=torch.contiguous_format)
        for part in (h, c)[: 1 + (spec.cell == LSTM)]
    )
    return h, rest[0] if rest else h


def forward(
    spec: Spec,
    call: Call,
    x: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    lengths: Tensor | None,
    mask: Tensor | None,
    seed: None,
    weights: Tensors,
    train: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Run one layer in one direction."""
    w = Weights(*weights)  # type: ignore[arg-type]
    x, options, sizes = _shared(spec, call, x, lengths, mask, w)
    batch, record = sizes[0], (GATES[spec.cell] + 3) * spec.hidden + 16
    h, c = _states(spec, x, batch, h, c)
    y = x.new_empty(*x.shape[:2], spec.hidden)
    tape = x.new_empty(batch * sizes[1] if train else batch, record)
    bias = x.new_zeros(len(w.hh)) if w.bias_hh is None else _stored(w.bias_hh)
    tensors = F.linear(x, w.ih, w.bias_ih).contiguous(), _stored(w.hh.T), bias, *options, h, c, y, tape
    _launch(
        _triton_kernels.forward, spec, x, batch, *tensors, *sizes, *(sizes[2:] if train else (1, 0)), call.backwards
    )
    return y, h, c if spec.cell == LSTM else None, tape if train else None


def backward(
    spec: Spec,
    call: Call,
    x: Tensor,
    lengths: Tensor | None,
    mask: Tensor | None,
    seed: None,
    weights: Tensors,
    tape: Tensor,
    gradients: Tensors,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The gradients of x, h and c, each if it is `wanted`, and of the weights."""
    w, size = Weights(*weights), spec.hidden  # type: ignore[arg-type]
    x, options, sizes = _shared(spec, call, x, lengths, mask, w)
    dy, units = gradients[0], len(w.hh)
    dy = x.new_zeros(len(tape), size) if dy is None else _stored(dy)
    dh, dc = _states(spec, x, sizes[0], *gradients[1:])
    out = x.new_empty(len(tape), 2 * units + size)
    _launch(
        _triton_kernels.backward,
        spec,
        x,
        sizes[0],
        dy,
        _stored(w.hh),
        *options,
        dh,
        dc,
        tape,
        out,
        *sizes,
        call.backwards,
    )

    before, after, candidate = out.split([units, units, size], dim=1)
    operand, extra = tape[:, units + size : units + 2 * size], tape[:, units + 2 * size : units + 3 * size]
    d_bias = before.sum(dim=0)
    if spec.cell in (GRU, GRU_RESET_BEFORE):
        d_hh = torch.cat([before[:, : 2 * size].T @ operand, candidate.T @ (operand if spec.cell == GRU else extra)])
        d_bias_hh = torch.cat([d_bias[: 2 * size], candidate.sum(dim=0)])
    else:
        d_hh, d_bias_hh = before.T @ operand, d_bias.clone()
    norm = ((after * tape[:, :units]).sum(dim=0), after.sum(dim=0)) if spec.norm else (None, None)
    found = before.T @ x.flatten(0, 1), d_hh, d_bias, d_bias_hh, None, *norm
    return [
        (before @ w.ih).view(x.shape) if wanted[0] else None,
        dh if wanted[1] else None,
        dc if wanted[2] else None,
        *(None if weight is None else gradient for weight, gradient in zip(w, found, strict=True)),
    ]
