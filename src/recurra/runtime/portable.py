"""Equivalents of the PyTorch functions that do not survive an export to ONNX Runtime 1.20 as they are.

The exporter lacks some of them, the runtime lacks a kernel for some types, and a few treat NaN, negative integers or
empty tensors otherwise than PyTorch does. Each equivalent takes the arguments of the function that it stands in for.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

Number = Tensor | float


def _tensor(value: Number, other: Number) -> Tensor:
    """A number as a tensor of the type that it takes beside `other`, since the exporter would round it to float32."""
    return value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.result_type(other, value))


def _promoted(a: Number, b: Number) -> tuple[Tensor, Tensor]:
    dtype = torch.result_type(a, b)
    return _tensor(a, b).to(dtype), _tensor(b, a).to(dtype)


def _empty(x: Tensor) -> bool:
    return 0 in map(int, x.shape)


def _where(condition: Tensor, input: Number, other: Number) -> Tensor:
    a, b = _promoted(input, other)
    if a.dim() == b.dim() == 0:  # the exporter would take both for float32
        a = a.expand_as(condition)
    return (condition & a) | (~condition & b) if a.dtype == torch.bool else torch.where(condition, a, b)


def _clamp(x: Tensor, min: Number | None = None, max: Number | None = None) -> Tensor:
    x = x if min is None else torch.maximum(*_promoted(x, min))
    return x if max is None else torch.minimum(*_promoted(x, max))


def _isinf(x: Tensor) -> Tensor:
    return x.abs() == math.inf


def _nan_to_num(x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    largest = torch.finfo(x.dtype).max
    ends = _where(x > 0, _tensor(largest if posinf is None else posinf, x), -largest if neginf is None else neginf)
    return _where(x.isnan(), nan, _where(_isinf(x), ends, x))


def _log1p(x: Tensor) -> Tensor:
    """The second factor undoes the rounding of `1 + x` (Goldberg 1991, theorem 4)."""
    rounded = 1 + x
    return _where((rounded == 1) | (x == math.inf), x, rounded.log() * (x / (rounded - 1)))


def _expm1(x: Tensor) -> Tensor:
    half = (x / 2).tanh()
    return _where(x.abs() < 1, 2 * half / (1 - half), x.exp() - 1)


def _asinh(x: Tensor) -> Tensor:
    size = x.abs()
    return x.sign() * _where(size > 1e8, size.log() + math.log(2), _log1p(size + x * x / (1 + (1 + x * x).sqrt())))


def _remainder(a: Number, b: Number) -> Tensor:
    a, b = _promoted(a, b)
    return a - (a / b).floor() * b if a.is_floating_point() else torch.remainder(a, b)


def _floor_divide(a: Number, b: Number) -> Tensor:
    a, b = _promoted(a, b)
    return (a / b).floor() if a.is_floating_point() else _Quotient.apply(a - torch.remainder(a, b), b)


class _Quotient(torch.autograd.Function):
    """Integer division, which the exporter would take through float32."""

    @staticmethod
    def forward(ctx: object, a: Tensor, b: Tensor) -> Tensor:
        return a // b

    @staticmethod
    def symbolic(graph: torch.Graph, a: torch.Value, b: torch.Value) -> torch.Value:
        return graph.op("Div", a, b)  # type: ignore[attr-defined]


def _div(a: Number, b: Number, *, rounding_mode: str | None = None) -> Tensor:
    return _floor_divide(a, b) if rounding_mode == "floor" else torch.div(a, b, rounding_mode=rounding_mode)


def _argsort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Tensor:
    """NaN sorts last in PyTorch, and anywhere in ONNX Runtime, whose order is always stable."""
    keys = _where(x.isnan(), math.inf, _clamp(x, max=torch.finfo(x.dtype).max)) if x.is_floating_point() else x
    return keys.sort(dim, descending)[1]


def _sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> tuple[Tensor, Tensor]:
    order = _argsort(x, dim, descending)
    return torch.return_types.sort((x.gather(dim, order), order))


def _take_along_dim(x: Tensor, indices: Tensor, dim: int) -> Tensor:
    dim %= x.dim()
    x, indices = (
        a + torch.zeros_like(b.narrow(dim, 0, 1), dtype=a.dtype) for a, b in ((x, indices), (indices, x))
    )  # each is broadcast to the other, except along `dim`
    return x.gather(dim, indices)


def _unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    dimension %= x.dim()
    positions = torch.arange(0, x.shape[dimension] - size + 1, step)[:, None] + torch.arange(size)
    windows = x.index_select(dimension, positions.flatten()).reshape(
        *x.shape[:dimension], -1, size, *x.shape[dimension + 1 :]
    )
    return windows.permute(*range(dimension + 1), *range(dimension + 2, x.dim() + 1), dimension + 1)


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    dtype = torch.cat(list(tensors), dim).dtype
    return torch.cat([x.to(dtype) for x in [x for x in tensors if not _empty(x)] or tensors], dim)


def _reshape(x: Tensor, *sizes: int) -> Tensor:
    """To ONNX, a size of 0 means the input's size on that axis."""
    shape = sizes[0] if isinstance(sizes[0], Sequence) else sizes
    return x.new_zeros([0 if size == -1 else size for size in shape]) if _empty(x) else x.reshape(shape)


def _flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    start, end = start_dim % max(x.dim(), 1), end_dim % max(x.dim(), 1) + 1
    return _reshape(x, *x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """The exporter's own takes the sizes of the example for constants from there on."""
    dim %= x.dim()
    return _reshape(x, *x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _cumsum(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
    return x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64)).cumsum(dim)


def _diff(x: Tensor, dim: int = -1) -> Tensor:
    before = [slice(None)] * (dim % x.dim())
    return x[(*before, slice(1, None))] - x[(*before, slice(None, -1))]


def _hardsigmoid(x: Tensor, inplace: bool = False) -> Tensor:
    return _clamp(x / 6 + 0.5, 0, 1)


def _softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return _where(x * beta > threshold, x, _log1p((x * beta).exp()) / beta)


_BY_NAME: dict[str, Callable[..., object]] = {
    "__floordiv__": _floor_divide,
    "__mod__": _remainder,
    "__rfloordiv__": lambda a, b: _floor_divide(b, a),
    "__rmod__": lambda a, b: _remainder(b, a),
    "argsort": _argsort,
    "asinh": _asinh,
    "clamp": _clamp,
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "clamp_min": _clamp,
    "clip": _clamp,
    "cos": lambda x: (x + math.pi / 2).sin() if x.dtype == torch.float64 else x.cos(),
    "cumsum": _cumsum,
    "diff": _diff,
    "div": _div,
    "expm1": _expm1,
    "flatten": _flatten,
    "floor_divide": _floor_divide,
    "fmax": lambda a, b: _where(a.isnan() | (b > a), b, a),
    "fmin": lambda a, b: _where(a.isnan() | (b < a), b, a),
    "gt": lambda a, b: torch.gt(*_promoted(a, b)),
    "isfinite": lambda x: x.abs() < math.inf,
    "isinf": _isinf,
    "log1p": _log1p,
    "lt": lambda a, b: torch.lt(*_promoted(a, b)),
    "masked_fill": lambda x, mask, value: _where(mask, _tensor(value, x).to(x.dtype), x),
    "movedim": lambda x, source, destination: x.movedim(source % x.dim(), destination % x.dim()),
    "nan_to_num": _nan_to_num,
    "nansum": lambda x, *axes, **keywords: _where(x.isnan(), 0, x).sum(*axes, **keywords),
    "remainder": _remainder,
    "reshape": _reshape,
    "sinh": lambda x: (_expm1(x) - _expm1(-x)) / 2,
    "sort": _sort,
    "take_along_dim": _take_along_dim,
    "unflatten": _unflatten,
}

EQUIVALENTS: dict[object, Callable[..., object]] = {
    torch.cat: _cat,
    torch.where: _where,
    Tensor.where: lambda x, condition, other: _where(condition, x, other),
    Tensor.unfold: _unfold,
    Tensor.view: _reshape,
    Tensor.mT.__get__: lambda x: x.transpose(-2, -1),  # type: ignore[attr-defined]
    Tensor.T.__get__: lambda x: x.permute(*reversed(range(x.dim()))),  # type: ignore[attr-defined]
    F.hardsigmoid: _hardsigmoid,
    F.softplus: _softplus,
}
for _name, _equivalent in _BY_NAME.items():
    EQUIVALENTS |= {getattr(owner, _name): _equivalent for owner in (torch, Tensor) if hasattr(owner, _name)}
