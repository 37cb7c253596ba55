"""The kernel as PyTorch operators, so that `torch.compile` keeps it whole inside its graph.

Eager calls skip these, and the dispatcher's cost. They do not import this module either, since it imports the
compiler, which takes seconds. An operator cannot return None, so the operators drop absent results and the functions
at the end put them back.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from recurra.kernels import _fused
from recurra.kernels._fused import Tensors
from recurra.kernels._spec import LSTM, Call, Spec, as_lengths

_LIBRARY = torch.library.Library("recurra", "DEF")
_LIBRARY.define(
    "_forward(int[] spec, int[] call, Tensor x, Tensor? h, Tensor? c, Tensor? lengths, Tensor? mask, Tensor? seed,"
    " Tensor?[] weights, bool train) -> Tensor[]"
)
_LIBRARY.define(
    "_backward(int[] spec, int[] call, Tensor x, Tensor? lengths, Tensor? mask, Tensor? seed, Tensor?[] weights,"
    " Tensor tape, Tensor?[] gradients, bool[] wanted) -> Tensor[]"
)


def _present(results: Tensors) -> list[Tensor]:
    return [result for result in results if result is not None]


def _restore(results: list[Tensor], present: Sequence[bool]) -> list[Tensor | None]:
    return [results[sum(present[:i])] if here else None for i, here in enumerate(present)]


def _run_forward(
    spec: Spec, call: Call, x: Tensor, h: Tensor, c: Tensor, lengths: Tensor | None, *rest: Any
) -> Tensors:
    if lengths is not None:  # the graph's own check may be scheduled after this operator
        lengths = as_lengths(lengths, *(x.shape[:2] if call.batch_first else x.shape[1::-1]))
    return _fused.forward(spec, call, x, h, c, lengths, *rest)


def _register(name: str, key: str, function: Callable[..., Tensors]) -> None:
    _LIBRARY.impl(name, lambda spec, call, *rest: _present(function(Spec(*spec), Call(*call), *rest)), key)


_register("_forward", "CPU", _run_forward)
_register("_backward", "CPU", _fused.backward)
_register("_forward", "Meta", lambda spec, call, x, *rest: _fused.forward_outputs(spec, call, x, rest[-1]))
_register("_backward", "Meta", lambda spec, call, x, *rest: _fused.backward_outputs(spec, call, x, rest[3], rest[-1]))


@torch.compiler.assume_constant_result
def threads() -> int:
    """The number of threads, which the compiler does not know how to ask for."""
    return torch.get_num_threads()


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """The compiler of PyTorch 2.10 replaces a direct call of `torch.compiler.is_exporting` by True."""
    return torch.compiler.is_exporting()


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
) -> list[Tensor | None]:
    """`_fused.forward`, through its operator."""
    results = torch.ops.recurra._forward(list(spec), list(call), x, h, c, lengths, mask, seed, list(weights), train)
    return _restore(results, [True, True, spec.cell == LSTM, train])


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
    """`_fused.backward`, through its operator."""
    results = torch.ops.recurra._backward(
        list(spec), list(call), x, lengths, mask, seed, list(weights), tape, list(gradients), list(wanted)
    )
    return _restore(results, [*wanted, *(weight is not None for weight in weights)])
