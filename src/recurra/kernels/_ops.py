"""The kernel as PyTorch operators, so that `torch.compile` keeps it whole inside its graph.

Eager calls skip these, and the dispatcher's cost. An operator cannot return None, so the operators
drop absent results and the functions at the end put them back.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.kernels import _fused
from recurra.kernels._fused import Call, Tensors
from recurra.kernels._spec import LSTM, Spec, as_lengths

_LIBRARY = torch.library.Library("recurra", "DEF")
_LIBRARY.define(
    "_forward(int[] spec, int[] call, Tensor x, Tensor? h, Tensor? c, Tensor? lengths, Tensor? mask,"
    " Tensor?[] weights, bool train) -> Tensor[]"
)
_LIBRARY.define(
    "_backward(int[] spec, int[] call, Tensor x, Tensor? lengths, Tensor? mask, Tensor?[] weights, Tensor tape,"
    " Tensor?[] gradients, bool[] wanted) -> Tensor[]"
)


def _present(results: Tensors) -> list[Tensor]:
    return [result for result in results if result is not None]


def _restore(results: list[Tensor], present: Sequence[bool]) -> list[Tensor | None]:
    return [results[sum(present[:i])] if here else None for i, here in enumerate(present)]


def _run_forward(spec: list[int], call: Call, x: Tensor, *rest: Any) -> list[Tensor]:
    h, c, lengths, mask, weights, train = rest
    if lengths is not None:  # the graph's own check may be scheduled after this operator
        lengths = as_lengths(lengths, *(x.shape[:2] if call[2] else x.shape[1::-1]))
    return _present(_fused.forward(Spec(*spec), call, x, h, c, lengths, mask, weights, train))


_LIBRARY.impl("_forward", _run_forward, "CPU")
_LIBRARY.impl("_backward", lambda spec, call, *rest: _present(_fused.backward(Spec(*spec), call, *rest)), "CPU")
_LIBRARY.impl(
    "_forward",
    lambda spec, call, x, *rest: _present(_fused.forward_outputs(Spec(*spec), call, x, rest[-1])),
    "Meta",
)
_LIBRARY.impl(
    "_backward",
    lambda spec, call, x, *rest: _present(_fused.backward_outputs(Spec(*spec), call, x, rest[2], rest[-1])),
    "Meta",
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
) -> list[Tensor | None]:
    """`_fused.forward`, through its operator."""
    results = torch.ops.recurra._forward(list(spec), list(call), x, h, c, lengths, mask, list(weights), train)
    return _restore(results, [True, True, spec.cell == LSTM, train])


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
    """`_fused.backward`, through its operator."""
    results = torch.ops.recurra._backward(
        list(spec), list(call), x, lengths, mask, list(weights), tape, list(gradients), list(wanted)
    )
    return _restore(results, [*wanted, *(weight is not None for weight in weights)])
