"""Decides when the kernel may run, and joins it to autograd."""

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from recurra.kernels import _backend, _fused
from recurra.kernels._backend import TRITON
from recurra.kernels._fused import Tensors
from recurra.kernels._spec import ALL_KEPT, Call, Spec, by_part, part_specs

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
        return not (is_exporting() or is_transformed())
    ordinary = type(x) in _ORDINARY and type(weight) in _ORDINARY
    return ordinary and not (torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack() or is_transformed())


def is_transformed() -> bool:
    """Whether forward mode or a transform of `torch.func` is on. PyTorch has no public way to ask."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def is_autocast(x: Tensor) -> bool:
    """Whether autocast is on for the device of `x`."""
    if x.is_cpu:
        return torch.is_autocast_enabled("cpu")
    return torch.amp.is_autocast_available(x.device.type) and torch.is_autocast_enabled(x.device.type)


def is_exporting() -> bool:
    """Whether `torch.export` is at work, and not `torch.compile`."""
    return is_compiling() and _operators().is_exporting()


def threads() -> int:
    """The number of threads for a `Call`."""
    return _operators().threads() if is_compiling() else torch.get_num_threads()


def _operators() -> ModuleType:
    from recurra.kernels import _ops

    return _ops


def _runner(variant: int) -> ModuleType:
    """The module with `forward` and `backward` for this build."""
    if variant == TRITON:
        from recurra.kernels import _triton

        return _triton
    return _operators() if is_compiling() else _fused


def run(
    plain: Callable[..., Result],
    spec: Spec,
    call: Call,
    x: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    lengths: Tensor | None,
    mask: Tensor | None,
    weights: Tensors,
) -> Result:
    """Run a stack on the kernel. The arguments are `_fused.forward`'s, and `plain` is `nn._equations.unroll_stack`."""
    seed = torch.randint(1 << 62, (), device="cpu") if call.kept < ALL_KEPT else None
    if torch.is_grad_enabled():
        for tensor in (*weights, x, h, c):
            if tensor is not None and tensor.requires_grad:
                return _Recurrence.apply((plain, spec, call), lengths, mask, seed, x, h, c, *weights)
    return _runner(call.variant).forward(spec, call, x, h, c, lengths, mask, seed, weights, False)[:3]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        settings: tuple[Callable[..., Result], Spec, Call],
        lengths: Tensor | None,
        mask: Tensor | None,
        seed: Tensor | None,
        x: Tensor,
        h: Tensor | None,
        c: Tensor | None,
        *weights: Tensor | None,
    ) -> Result:
        _, spec, call = ctx.settings = settings
        if lengths is not None:
            lengths = lengths.clone()  # the caller's may share memory with an array that changes
        y, h_n, c_n, tape = _runner(call.variant).forward(spec, call, x, h, c, lengths, mask, seed, weights, True)
        ctx.wanted = x.requires_grad, h is not None and h.requires_grad, c is not None and c.requires_grad
        ctx.save_for_backward(tape, lengths, mask, seed, x, h, c, *weights)
        if not is_compiling():
            ctx.set_materialize_grads(False)
        return y, h_n, c_n

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        tape, lengths, mask, seed, x, h, c, *weights = ctx.saved_tensors
        plain, spec, call = ctx.settings
        if not is_compiling() and (torch.is_grad_enabled() or _are_batched(gradients)):
            again = partial(_run_plain, plain, spec, call, lengths, mask, seed)
            results = _plain_backward(again, (x, h, c, *weights), gradients)
        else:
            backward = _runner(call.variant).backward
            results = backward(spec, call, x, lengths, mask, seed, weights, tape, gradients, ctx.wanted)
        return (None, None, None, None, *results)


def _are_batched(gradients: Tensors) -> bool:
    """Whether `vmap` has wrapped them, which leaves them no memory of their own."""
    try:
        for gradient in gradients:
            if gradient is not None:
                gradient.data_ptr()
    except RuntimeError:
        return True
    return False


def _run_plain(
    plain: Callable[..., Result],
    spec: Spec,
    call: Call,
    lengths: Tensor | None,
    mask: Tensor | None,
    seed: Tensor | None,
    inputs: Tensors,
) -> Result:
    """What the kernel gave for x, h, c and the weights, with the same values dropped."""
    x, h, c, *weights = inputs
    directions = [False] * call.forwards + [True] * call.backwards
    specs = part_specs(spec, call.layers, len(directions))
    drop = None if seed is None else partial(_fused.dropped, call, seed)
    return plain(specs, by_part(weights), x, h, c, lengths, mask, call.batch_first, directions, drop)


def _plain_backward(
    run_again: Callable[[Tensors], Result], inputs: Tensors, gradients: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """For second derivatives and batched gradients: run the layers again in plain PyTorch."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # A view stops each derivative here, also where one input was computed from another.
        inputs = [t if t is None else t.view_as(t) for t in inputs]
        outputs = run_again(inputs)
    pairs = [(output, g) for output, g in zip(outputs, gradients, strict=True) if output is not None and g is not None]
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
