"""What the functions of `recurra.training.arrays` add to a graph when they are given a symbol."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper

from recurra.errors import InputError
from recurra.kernels._spec import GATES, GRU, LSTM, RNN
from recurra.nn import Stepper
from recurra.runtime.graph import OPSET, Symbol, examples
from recurra.training import arrays
from recurra.training.arrays import plain

_ACTIVATIONS = ("Tanh", "Relu", "Softsign")
_GATE_ORDER = ((0,), (0, 3, 1, 2), (1, 0, 2), (1, 0, 2))  # ONNX has i, o, f, g and z, r, n
_FUNCTIONS: tuple[Callable[[Any], Any], ...] = (np.tanh, lambda a: np.maximum(a, 0), lambda a: a / (1 + np.abs(a)))
_GATE_FUNCTIONS: tuple[Callable[[Any], Any], ...] = (arrays.sigmoid, lambda a: np.clip(a / 6 + 0.5, 0, 1))


def _positions(x: Symbol, axis: int) -> Symbol:
    return x.graph.node("Range", [0, x.shape[axis], 1], examples(arrays.positions, x, axis), np.int64)


def _zeros(like: Symbol, shape: tuple[int, ...], dtype: Any) -> Symbol:
    sizes = like.graph.sizes([like.shape[0], *shape])
    return like.graph.node("Expand", [np.zeros((), dtype), sizes], examples(arrays.zeros, like, shape, dtype))


def _dense(x: Symbol, weight: np.ndarray, bias: Any = None) -> Symbol:
    if weight.ndim == 3:
        between = (slice(None), *[None] * (x.ndim - 3))
        weight, bias = weight[between], bias if bias is None else bias[between]
    return x @ weight if bias is None else x @ weight + bias


def _rows_of(index: Symbol, table: np.ndarray) -> Symbol:
    return index.graph.node("Gather", [table, index], examples(arrays.rows_of, index, table))


def _windows(x: Symbol, size: int) -> Symbol:
    starts = _positions(x, -1)[: 1 - size or None]
    return x[..., starts[:, None] + np.arange(size)]


def _possibly(mask: Symbol) -> bool:
    return True


def _scan(step: Callable[..., tuple[list[Any], Any]], states: list[Symbol], xs: list[Symbol]) -> list[Symbol]:
    """Call `step(*states, *x)` along the first axis of `xs`. The last states, then its other result stacked."""
    graph = xs[0].graph
    inputs = [graph.symbol(state.examples) for state in states] + [
        graph.symbol([each[0] for each in x.examples]) for x in xs
    ]
    with graph.inner() as nodes:
        new, output = step(*inputs)
        outputs = [each.named() for each in (*new, output)]
    body = helper.make_graph(nodes, "step", [each.info() for each in inputs], [each.info() for each in outputs])
    stacked = [np.stack([one] * len(x)) for one, x in zip(output.examples, xs[0].examples, strict=True)]
    found = [*(state.examples for state in states), stacked]
    return graph.nodes_of("Scan", [each.name for each in (*states, *xs)], found, body=body, num_scan_inputs=len(xs))


def _carried(x: Symbol, before: Symbol) -> Symbol:
    def step(last: Any, value: Any) -> tuple[list[Any], Any]:
        filled = np.where(np.isnan(value), last[..., 0], value)
        return [np.concatenate([last, filled[..., None]], axis=-1)[..., 1:]], filled

    return _scan(step, [before], [x.transpose(x.ndim - 1, *range(x.ndim - 1))])[-1].transpose(*range(1, x.ndim), 0)


def _recur(x: Symbol, layer: Stepper, h: Symbol, c: Any, lengths: Any = None) -> tuple[Any, Any, Any]:
    states = [h, c] if layer.spec.cell == LSTM else [h]
    y, *last = (_scanned if layer.spec.norm else _native)(x.transpose(1, 0, 2), layer, states, lengths)
    return y.transpose(1, 0, 2), last[0], last[1] if len(last) > 1 else None


def _native(x: Any, layer: Stepper, states: list[Any], lengths: Any) -> list[Any]:
    spec, w, graph = layer.spec, layer.weights, x.graph

    def reordered(weight: Any) -> np.ndarray:
        blocks = np.split(np.zeros(len(w.hh), np.float32) if weight is None else plain(weight), GATES[spec.cell])
        return np.concatenate([blocks[i] for i in _GATE_ORDER[spec.cell]])[None]

    own = _ACTIVATIONS[spec.activation]
    activations = (
        [own]
        if spec.cell == RNN
        else ["HardSigmoid" if spec.gate_activation else "Sigmoid", own, own][: 1 + len(states)]
    )
    attributes: dict[str, Any] = {"hidden_size": spec.hidden, "activations": activations}
    attributes |= {"activation_alpha": [1 / 6], "activation_beta": [0.5]} if spec.gate_activation else {}
    attributes |= {"linear_before_reset": 1} if spec.cell == GRU else {}
    bias = np.concatenate([reordered(w.bias_ih), reordered(w.bias_hh)], axis=1)
    counts = None if lengths is None else np.maximum(lengths, 1).astype(np.int32)
    starts = [state[None] for state in states]
    found = [[np.zeros((len(each), 1, each.shape[1], spec.hidden), np.float32) for each in x.examples]]
    names = [graph.name_of(each) for each in (x, reordered(w.ih), reordered(w.hh), bias, counts, *starts)]
    y, *last = graph.nodes_of(
        ("RNN", "LSTM", "GRU", "GRU")[spec.cell], names, found + [each.examples for each in starts], **attributes
    )
    kept = (
        new[0] if lengths is None else np.where(lengths[:, None] > 0, new[0], old)
        for new, old in zip(last, states, strict=True)
    )
    return [y[:, 0], *kept]


def _scanned(x: Symbol, layer: Stepper, states: list[Symbol], lengths: Any) -> list[Any]:
    """The equations of `recurra.nn`, for layer norm, which ONNX's recurrent operators lack."""
    spec, size = layer.spec, layer.spec.hidden
    ih, hh, bias_ih, bias_hh, _, gain, shift = map(plain, layer.weights)
    f, sigma = _FUNCTIONS[spec.activation], _GATE_FUNCTIONS[spec.gate_activation]

    def part(a: Any, gate: int) -> Any:
        return a[..., gate * size : (gate + 1) * size]

    def norm(a: Any, gate: int) -> Any:
        return x.graph.node("LayerNormalization", [a, part(gain, gate), part(shift, gate)], a.examples, epsilon=1e-5)

    def step(*given: Any) -> tuple[list[Any], Any]:
        (*old, from_x, t), from_h = given, given[0] @ hh.T + bias_hh
        both = from_x + from_h
        if spec.cell == RNN:
            new = [f(norm(both, 0))]
        elif spec.cell == LSTM:
            i, forget, g, o = (norm(part(both, gate), gate) for gate in range(4))
            c = sigma(forget) * old[1] + sigma(i) * f(g)
            new = [sigma(o) * f(c), c]
        else:
            r, z = (sigma(norm(part(both, gate), gate)) for gate in range(2))
            reset = r * part(from_h, 2) if spec.cell == GRU else part((r * old[0]) @ hh.T + bias_hh, 2)
            new = [(1 - z) * f(norm(part(from_x, 2) + reset, 2)) + z * old[0]]
        return [
            a if lengths is None else np.where(t < lengths[:, None], a, b) for a, b in zip(new, old, strict=True)
        ], new[0]

    *last, y = _scan(step, states, [x @ ih.T + bias_ih, _positions(x, 0)])
    return [y, *last]


def _through(x: Symbol, module: torch.nn.Module) -> Symbol:
    graph, file = x.graph, io.BytesIO()
    dynamic = {i: f"size{i}" for i, size in enumerate(x.shape) if isinstance(size, Symbol)}
    try:
        with warnings.catch_warnings(action="ignore"):
            given, settings = (
                (torch.tensor(x.examples[0]),),
                {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": dynamic}},
            )
            torch.onnx.export(module, given, file, opset_version=OPSET, dynamo=False, **settings)  # type: ignore[arg-type]
    except RuntimeError as error:
        raise InputError(f"PyTorch cannot export your own module to ONNX: {error}") from error
    prefix = f"{next(graph.names)}_"
    own = onnx.compose.add_prefix_graph(onnx.load_from_string(file.getvalue()).graph, prefix)
    graph.constants |= {constant.name: constant for constant in own.initializer}
    graph.nodes += [helper.make_node("Identity", [x.name], [f"{prefix}x"]), *own.node]
    return graph.symbol(examples(arrays.through, x, module), f"{prefix}y")


_OWN: list[Any] = [_positions, _zeros, _dense, _rows_of, _windows, _possibly, _carried, _recur, _through]
arrays.ON_SYMBOLS.update({function.__name__.lstrip("_"): function for function in _OWN})
