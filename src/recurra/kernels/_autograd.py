"""Decides when the kernel may run, and joins it to autograd."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from recurra.kernels import _backend, _fused, _ops
from recurra.kernels._backend import TRITON
from recurra.kernels._fused import Call, Tensors
from recurra.kernels._spec import Spec, Weights

Result = tuple[Tensor, Tensor, Tensor | None]
_ORDINARY = (Tensor, torch.nn.Parameter)


def usable_variant(choice: str, spec: Spec, x: Tensor, weight: Tensor) -> int | None:
    """The build of the kernel that can take this input, or None if PyTorch must.

    The kernel reads memory behind PyTorch's back. So it stands aside for whatever watches or
    rewrites operators, which would otherwise miss it and give a wrong number.
    """
    variant = _backend.variant(choice)
    if not x.is_cpu:
        variant = TRITON if choice == "triton" and x.is_cuda else None
    if variant is None or not _suits(x, weight):
        return None
    if variant == TRITON and (is_compiling() or spec.projection or spec.hidden > _backend.WIDEST_ON_TRITON):
        return None
    return variant


def eager_variant(x: Tensor, weight: Tensor) -> int | None:
    """The same for the parts of the kernel that are no operators, so that nothing can compile them."""
    if is_compiling() or not (x.is_cpu and _suits(x, weight)):
        return None
    variant = _backend.variant(_backend.forced())
    return None if variant == TRITON else variant


def _suits(x: Tensor, weight: Tensor) -> bool:
    if x.dtype is not torch.float32 or not x.numel() or is_autocast(x):
        return False
    if is_compiling():
        watched = is_exporting()
    else:
        watched = (
            type(x) not in _ORDINARY
            or type(weight) not in _ORDINARY
            or torch.jit.is_tracing()
            or torch._C._len_torch_dispatch_stack() > 0
        )
    return not (watched or forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def is_autocast(x: Tensor) -> bool:
    """Whether autocast is on for the device of `x`."""
    if x.is_cpu:
        return torch.is_autocast_enabled("cpu")
    return torch.amp.is_autocast_available(x.device.type) and torch.is_autocast_enabled(x.device.type)


def _eager(variant: int) -> ModuleType:
    if variant != TRITON:
        return _fused
    from recurra.kernels import _triton

    return _triton


def _threads_when_compiled() -> int:
    return torch.get_num_threads()


def is_exporting() -> bool:
    """The compiler of PyTorch 2.10 replaces a direct call of `torch.compiler.is_exporting` by True."""
    return torch.compiler.is_exporting()


# What `torch.compiler.assume_constant_result` does, without the seconds that its import takes: the compiler calls
# these functions, and does not look inside them.
for _function in (_threads_when_compiled, is_exporting):
    _function._dynamo_marked_constant = True  # type: ignore[attr-defined]


def run(
    variant: int,
    plain: Callable[..., Result],
    spec: Spec,
    weights: Weights,
    x: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    lengths: Tensor | None,
    mask: Tensor | None,
    batch_first: bool,
    reverse: bool,
) -> Result:
    """Run one layer in one direction. `plain` takes the arguments after it and has the same result."""
    compiling = is_compiling()
    call = (variant, _threads_when_compiled() if compiling else torch.get_num_threads(), int(batch_first), int(reverse))
    if torch.is_grad_enabled():
        for tensor in (*weights, x, h, c):
            if tensor is not None and tensor.requires_grad:
                apply = _Recurrence.apply if compiling else _apply_directly
                return apply(plain, spec, call, lengths, mask, x, h, c, *weights)
    backend = _ops if compiling else _eager(variant)
    return backend.forward(spec, call, x, h, c, lengths, mask, weights, False)[:3]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        plain: Callable[..., Result],
        spec: Spec,
        call: Call,
        lengths: Tensor | None,
        mask: Tensor | None,
        x: Tensor,
        h: Tensor | None,
        c: Tensor | None,
        *weights: Tensor | None,
    ) -> Result:
        backend = _ops if is_compiling() else _eager(call[0])
        if lengths is not None:
            lengths = lengths.clone()  # the caller's may share memory with an array that changes
        y, h_n, c_n, tape = backend.forward(spec, call, x, h, c, lengths, mask, weights, True)
        ctx.plain, ctx.spec, ctx.call = plain, spec, call
        ctx.wanted = x.requires_grad, h is not None and h.requires_grad, c is not None and c.requires_grad
        ctx.save_for_backward(tape, lengths, mask, x, h, c, *weights)
        if backend is not _ops:
            ctx.set_materialize_grads(False)
        return y, h_n, c_n

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        tape, lengths, mask, x, h, c, *weights = ctx.saved_tensors
        if is_compiling():
            results = _ops.backward(ctx.spec, ctx.call, x, lengths, mask, weights, tape, gradients, ctx.wanted)
        elif torch.is_grad_enabled() or any(g is not None and not torch._C._has_storage(g) for g in gradients):
            results = _plain_backward(ctx, lengths, mask, (x, h, c, *weights), gradients)
        else:
            backend = _eager(ctx.call[0])
            results = backend.backward(ctx.spec, ctx.call, x, lengths, mask, weights, tape, gradients, ctx.wanted)
        return (None, None, None, None, None, *results)


# `Function.apply` only prepares for functorch, which never reaches the kernel, and then calls this.
_apply_directly = super(torch.autograd.Function, _Recurrence).apply


def _plain_backward(
    ctx: Any, lengths: Tensor | None, mask: Tensor | None, inputs: Tensors, gradients: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """For second derivatives and batched gradients: run the layer again in plain PyTorch."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # A view stops each derivative here, also where one input was computed from another.
        inputs = [t if t is None else t.view_as(t) for t in inputs]
        x, h, c, *weights = inputs
        outputs = ctx.plain(ctx.spec, Weights._make(weights), x, h, c, lengths, mask, *ctx.call[2:])
    pairs = [(output, g) for output, g in zip(outputs, gradients, strict=True) if g is not None]
    needed = [t is not None and t.requires_grad for t in inputs]
    found = iter(
        torch.autograd.grad(
            [output for output, _ in pairs],
            [t for t in inputs if t is not None and t.requires_grad],
            [g for _, g in pairs],
            create_graph=create_graph,
            allow_unused=True,
        )
    )
    return [next(found) if need else None for need in needed]
