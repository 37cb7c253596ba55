"""The recurrent layers in plain PyTorch. The fused kernel computes exactly this."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import handle_torch_function, has_torch_function

from recurra.kernels._spec import GRU, LSTM, RNN, Spec, Weights
from recurra.nn._loops import Body, exported_loop, is_dynamic, traced_loop
from recurra.nn._padding import real_steps

_ACTIVATIONS: tuple[Callable[[Tensor], Tensor], ...] = (torch.tanh, torch.relu, F.softsign)
_GATE_ACTIVATIONS: tuple[Callable[[Tensor], Tensor], ...] = (torch.sigmoid, F.hardsigmoid)


def step(
    spec: Spec, w: Weights, from_x: Tensor, h: Tensor, c: Tensor | None, mask: Tensor | None
) -> tuple[Tensor, Tensor | None, dict[str, Tensor]]:
    """Advance the state by one step, and name the gates.

    `from_x` is `W_ih x + b_ih`, and `mask` is recurrent dropout's.
    """
    f, sigma, size = _ACTIVATIONS[spec.activation], _GATE_ACTIVATIONS[spec.gate_activation], spec.hidden
    dropped = h if mask is None else h * mask

    def norm(a: Tensor, gate: int) -> Tensor:
        if w.gain is None or w.shift is None:
            return a
        units = slice(gate * size, (gate + 1) * size)
        return F.layer_norm(a, (size,), w.gain[units], w.shift[units])

    def recurrent(v: Tensor, rows: slice) -> Tensor:
        return F.linear(v, w.hh[rows], None if w.bias_hh is None else w.bias_hh[rows])

    if spec.cell == RNN:
        return f(norm(from_x + F.linear(dropped, w.hh, w.bias_hh), 0)), None, {}

    if spec.cell == LSTM:
        assert c is not None
        i, forget, g, o = (from_x + F.linear(dropped, w.hh, w.bias_hh)).chunk(4, dim=-1)
        i, forget, g, o = sigma(norm(i, 0)), sigma(norm(forget, 1)), f(norm(g, 2)), sigma(norm(o, 3))
        c = forget * c + i * g
        h = o * f(c) if w.hr is None else F.linear(o * f(c), w.hr)
        return h, c, {"input_gate": i, "forget_gate": forget, "candidate": g, "output_gate": o}

    gates, candidate = slice(0, 2 * size), slice(2 * size, None)
    # The gradient of a slice needs the size of the batch, which an exported loop cannot keep.
    gates_from_x, candidate_from_x = from_x.split([2 * size, size], dim=-1)
    r, z = (gates_from_x + recurrent(dropped, gates)).chunk(2, dim=-1)
    r, z = sigma(norm(r, 0)), sigma(norm(z, 1))
    from_h = r * recurrent(dropped, candidate) if spec.cell == GRU else recurrent(r * dropped, candidate)
    n = f(norm(candidate_from_x + from_h, 2))
    return (1 - z) * n + z * h, None, {"reset_gate": r, "update_gate": z, "candidate": n}


def unroll(
    spec: Spec,
    w: Weights,
    x: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    lengths: Tensor | None,
    mask: Tensor | None,
    batch_first: bool,
    reverse: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Run one layer in one direction. `h` and `c` are `(1, batch, width)`, or None for zeros."""
    x = x if batch_first else x.transpose(0, 1)
    state = [x.new_zeros(x.shape[0], spec.projection or spec.hidden) if h is None else h[0]]
    if spec.cell == LSTM:
        state.append(x.new_zeros(x.shape[0], spec.hidden) if c is None else c[0])
    real = [] if lengths is None else [real_steps(lengths, x)]
    from_x = F.linear(x.where(real[0], 0) if real else x, w.ih, w.bias_ih)

    def advance(state: list[Tensor], now: list[Tensor], constants: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        given = iter(constants)
        *weights, own_mask = (None if tensor is None else next(given) for tensor in (*w, mask))
        h, c, _ = step(spec, Weights(*weights), now[0], state[0], state[1] if spec.cell == LSTM else None, own_mask)  # type: ignore[arg-type]
        after = [h] if c is None else [h, c]
        if lengths is None:
            return after, h
        return [new.where(now[1], old) for new, old in zip(after, state, strict=True)], h.where(now[1], 0)

    body = Body(advance, [tensor for tensor in (*w, mask) if tensor is not None])
    state, y = scan(body, state, [from_x, *real], reverse)
    y = y if batch_first else y.transpose(0, 1).contiguous()
    return y, state[0][None], state[1][None] if spec.cell == LSTM else None


def unroll_stack(
    specs: Sequence[Spec],
    weights: Sequence[Weights],
    x: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    lengths: Tensor | None,
    masks: Tensor | None,
    batch_first: bool,
    directions: Sequence[bool],
    drop: Callable[[Tensor, int], Tensor] | None,
    run_part: Callable[..., tuple[Tensor, Tensor, Tensor | None]] = unroll,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Run layers one after another. Each reads the outputs of all the directions of the one before, side by side.

    Args:
        specs, weights, h, c, masks: Those of each layer in each direction, in order along the first axis.
        directions: For each, whether it reads in reverse.
        drop: Applies dropout to the output of the layer with this number.
        run_part: What runs one layer in one direction.
    """
    final_h, final_c = [], []
    for layer in range(len(specs) // len(directions)):
        if layer and drop is not None:
            x = drop(x, layer - 1)
        outputs = []
        for part, reverse in enumerate(directions, layer * len(directions)):
            own_h, own_c = (None if state is None else state[part : part + 1] for state in (h, c))
            mask = None if masks is None else masks.unflatten(0, (len(specs), -1))[part]
            y, own_h, own_c = run_part(specs[part], weights[part], x, own_h, own_c, lengths, mask, batch_first, reverse)
            outputs.append(y)
            final_h.append(own_h)
            final_c.append(own_c)
        x = _joined(outputs, 2)
    return x, _joined(final_h, 0), _joined(final_c, 0) if specs[0].cell == LSTM else None


def _joined(tensors: list[Any], axis: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, axis)


def scan(body: Body, state: list[Tensor], sequences: list[Tensor], reverse: bool) -> tuple[list[Tensor], Tensor]:
    """Carry `state` along the second axis of `sequences`, and return it with `body`'s output at each step.

    While it is traced, it can be overridden as PyTorch's functions can, which lets a model's export make a `Scan`.
    """
    if torch.jit.is_tracing() and has_torch_function(sequences):
        return handle_torch_function(scan, sequences, body, state, sequences, reverse)
    if torch.jit.is_tracing():
        return traced_loop(body, state, sequences, reverse)
    if is_dynamic(sequences[0].shape[1]):
        return exported_loop(body, state, sequences, reverse)
    steps, outputs = list(zip(*(sequence.unbind(1) for sequence in sequences), strict=True)), []
    for now in steps[::-1] if reverse else steps:
        state, output = body(state, list(now))
        outputs.append(output)
    return state, torch.stack(outputs[::-1] if reverse else outputs, dim=1)


def insides(spec: Spec, w: Weights, x: Tensor, reverse: bool) -> dict[str, Tensor]:
    """`hidden`, an LSTM's `cell`, and the gates at each step of one `(time, inputs)` sequence, from a zero state."""
    h, c = x.new_zeros(spec.projection or spec.hidden), x.new_zeros(spec.hidden) if spec.cell == LSTM else None
    steps = []
    for from_x in F.linear(x.flip(0) if reverse else x, w.ih, w.bias_ih):
        h, c, gates = step(spec, w, from_x, h, c, None)
        steps.append({"hidden": h, **({} if c is None else {"cell": c}), **gates})
    return {name: torch.stack([each[name] for each in steps[:: -1 if reverse else 1]]) for name in steps[0]}
