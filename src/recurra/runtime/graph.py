"""Builds an ONNX graph by running NumPy code on symbols.

A symbol carries its value for two examples with different batch and time sizes. NumPy itself then
says what type and shape each result has, and a size on which the two differ is a dynamic one.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper, numpy_helper

OPSET = 18
_SAME = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "maximum": "Max", "minimum": "Min"}
_SAME |= {"greater": "Greater", "greater_equal": "GreaterOrEqual", "less": "Less", "equal": "Equal", "matmul": "MatMul"}
_SAME |= {
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "invert": "Not",
    "isnan": "IsNaN",
    "negative": "Neg",
    "absolute": "Abs",
}
_SAME |= {name.lower(): name for name in ("Sqrt", "Exp", "Log", "Tanh", "Sin", "Cos", "Sign")} | {"remainder": "Mod"}
_END = 2**62


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _example(value: Any, which: int) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_example(each, which) for each in value)
    return value.examples[which] if isinstance(value, Symbol) else value


def examples(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """What `function` gives for each of the two examples."""
    with np.errstate(all="ignore"):
        return [function(*_example(arguments, which)) for which in range(2)]


class Graph:
    """The nodes and constants so far."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[Any, Any] = {}
        self.names = (f"_{i}" for i in count())

    def symbol(self, found: Sequence[Any], name: str | None = None) -> "Symbol":
        return Symbol(self, name or next(self.names), [np.asarray(each) for each in found])

    def name_of(self, value: Any, dtype: Any = None) -> str:
        """The name of a symbol or a constant, as this type. None is an input that is left out."""
        if value is None or isinstance(value, Symbol):
            return "" if value is None else value.astype(dtype or value.dtype).name
        array = np.asarray(value, dtype)
        key = array.dtype, array.shape, array.tobytes()
        return self.constants.setdefault(key, numpy_helper.from_array(array, next(self.names))).name

    def node(
        self, operator: str, inputs: Sequence[Any], found: Sequence[Any], dtype: Any = None, **attributes: Any
    ) -> "Symbol":
        """The output of an operator, whose inputs are made this type and whose examples have been `found`."""
        return self.nodes_of(operator, [self.name_of(each, dtype) for each in inputs], [found], **attributes)[0]

    def nodes_of(self, operator: str, names: Sequence[str], found: Sequence[Any], **attributes: Any) -> list["Symbol"]:
        outputs = list(map(self.symbol, found))
        self.nodes.append(helper.make_node(operator, names, [output.name for output in outputs], **attributes))
        return outputs

    def sizes(self, shape: Sequence[Any]) -> Any:
        """A shape whose sizes may be symbols, as one vector."""
        if not any(isinstance(size, Symbol) for size in shape):
            return np.array(shape, np.int64)
        return np.concatenate(
            [size[None] if isinstance(size, Symbol) else np.array([size], np.int64) for size in shape]
        )

    @contextmanager
    def inner(self) -> Iterator[list[Any]]:
        """Collect the nodes of a subgraph."""
        outer, self.nodes = self.nodes, []
        yield self.nodes
        self.nodes = outer


class Symbol(NDArrayOperatorsMixin):
    """Stands in for an array."""

    def __init__(self, graph: Graph, name: str, found: list[np.ndarray]) -> None:
        self.graph, self.name, self.examples = graph, name, found
        self.dtype, self.ndim = found[0].dtype, found[0].ndim

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on a value.")

    def info(self, labels: Sequence[str] = ()) -> Any:
        """Its type and shape, with these names for its dynamic sizes."""
        names = iter(labels)
        shape = [
            a if a == b else next(names, None) for a, b in zip(*(each.shape for each in self.examples), strict=True)
        ]
        return helper.make_tensor_value_info(self.name, onnx_type(self.dtype), shape)

    def named(self, name: str | None = None) -> "Symbol":
        """A copy that can be an output."""
        copy = self.graph.symbol(self.examples, name)
        self.graph.nodes.append(helper.make_node("Identity", [self.name], [copy.name]))
        return copy

    def _apply(self, operator: str, function: Callable[..., Any], *inputs: Any, **attributes: Any) -> "Symbol":
        return self.graph.node(operator, [self, *inputs], examples(function, self), **attributes)

    @property
    def shape(self) -> tuple[Any, ...]:
        pairs = enumerate(zip(*(each.shape for each in self.examples), strict=True))
        return tuple(
            a if a == b else self.graph.node("Shape", [self], [[a], [b]], start=i, end=i + 1)[0] for i, (a, b) in pairs
        )

    def astype(self, dtype: Any) -> "Symbol":
        return self if self.dtype == dtype else self._apply("Cast", lambda x: x.astype(dtype), to=onnx_type(dtype))

    def reshape(self, *shape: Any) -> "Symbol":
        found = examples(np.reshape, self, shape)
        shape = tuple(a if a == b else size for size, a, b in zip(shape, *(each.shape for each in found), strict=True))
        return self.graph.node("Reshape", [self, self.graph.sizes(shape)], found, allowzero=1)

    def transpose(self, *axes: int) -> "Symbol":
        return self._apply("Transpose", lambda x: x.transpose(axes), perm=axes)

    def _reduce(self, operator: str, function: Any, axis: int, keepdims: bool) -> "Symbol":
        return self._apply(operator, lambda x: function(x, axis, keepdims=keepdims), [axis], keepdims=int(keepdims))

    def sum(self, axis: int, keepdims: bool = False) -> "Symbol":
        return self._reduce("ReduceSum", np.sum, axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> "Symbol":
        return self._reduce("ReduceMax", np.max, axis, keepdims)

    def any(self, axis: int) -> Any:
        return self.astype(np.float32).max(axis) > 0

    def cumsum(self, axis: int) -> "Symbol":
        return self._apply("CumSum", lambda x: x.cumsum(axis), axis)

    def __getitem__(self, index: Any) -> "Symbol":
        """Slices, new axes, whole numbers, and at most one array."""
        index = index if isinstance(index, tuple) else (index,)
        rest = (slice(None),) * (self.ndim - sum(item is not None and item is not ... for item in index))
        x, axis = self, 0
        for item in [each for given in index for each in (rest if given is ... else (given,))]:
            if item is None:
                x = x._apply("Unsqueeze", lambda x, axis=axis: np.expand_dims(x, axis), [axis])
            elif not isinstance(item, slice):
                x, axis = np.take(x, item, axis), axis + np.ndim(_example(item, 0)) - 1  # type: ignore[call-overload]
            elif item != slice(None):
                start, stop = (0, _END) if (item.step or 1) > 0 else (-1, -_END)
                bounds = (
                    start if item.start is None else item.start,
                    stop if item.stop is None else item.stop,
                    axis,
                    item.step or 1,
                )
                x = x._apply(
                    "Slice", lambda x, key=(*[slice(None)] * axis, item): x[key], *([bound] for bound in bounds)
                )
            axis += 1
        return x

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any) -> Any:
        name, a, b = ufunc.__name__, inputs[0], inputs[-1]
        if name == "power":
            return a * a if b == 2 else NotImplemented
        if name == "floor_divide":  # ONNX divides whole numbers toward zero
            return self.graph.node("Div", [a - a % b, b], examples(ufunc, a, b), np.int64)
        if name == "fmax":
            return np.where(np.isnan(a) | (b > a), b, a)
        found = examples(ufunc, *inputs)
        dtype = np.result_type(*_example(inputs, 0)) if found[0].dtype == bool else found[0].dtype
        return self.graph.node(_SAME[name], inputs, found, dtype)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return _FUNCTIONS[function](self.graph, *arguments, **keywords)


def _concatenate(graph: Graph, parts: Sequence[Any], axis: int = 0) -> Symbol:
    found = examples(np.concatenate, parts, axis)
    return graph.node(
        "Concat", [part for part in parts if _example(part, 0).size] or parts, found, found[0].dtype, axis=axis
    )


def _where(graph: Graph, condition: Any, a: Any, b: Any) -> Symbol:
    found = examples(np.where, condition, a, b)
    return graph.nodes_of(
        "Where", [graph.name_of(condition), *(graph.name_of(x, found[0].dtype) for x in (a, b))], [found]
    )[0]


def _take_along_axis(graph: Graph, x: Any, index: Any, axis: int) -> Symbol:
    shape = [1 if i == axis else size for i, size in enumerate(x.shape)]
    found = examples(np.take_along_axis, x, index, axis)
    index = graph.node("Expand", [index, graph.sizes(shape)], [np.zeros(each.shape, np.int64) for each in found])
    return graph.node("GatherElements", [x, index], found, axis=axis)


def _clip(_: Graph, x: Any, low: Any, high: Any) -> Any:
    return np.where(np.isnan(x), x, np.minimum(np.maximum(x, low), high))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.concatenate: _concatenate,
    np.stack: lambda graph, parts, axis=0: _concatenate(
        graph, [part[(*[slice(None)] * axis, None)] for part in parts], axis
    ),
    np.where: _where,
    np.clip: _clip,
    np.cumsum: lambda _, x, axis: x.cumsum(axis),
    np.take: lambda graph, x, index, axis: graph.node(
        "Gather", [x, index], examples(np.take, x, index, axis), axis=axis
    ),
    np.take_along_axis: _take_along_axis,
    np.broadcast_to: lambda graph, x, shape: graph.node(
        "Expand", [x, graph.sizes(shape)], examples(np.broadcast_to, x, shape)
    ),
}
