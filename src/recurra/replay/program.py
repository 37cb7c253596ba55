"""Turns a recording into a list of NumPy calls, each of which writes into the memory of a recorded tensor."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recurra.kernels import _backend
from recurra.replay.recording import Operation, Recording, tensors_in

Arrays = dict[str, np.ndarray]
Operand = Tensor | float

_COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
_COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal}
_ELEMENTWISE: dict[str, np.ufunc] = {
    **{name: getattr(np, name) for name in ("add", "abs", "sqrt", "square", "exp", "log", "log1p", "sin", "cos")},
    **{name: getattr(np, name) for name in ("tanh", "maximum", "minimum", "fmax", "floor_divide", "remainder")},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "pow": np.power},
    **{"reciprocal": np.reciprocal, "bitwise_not": np.invert, "__and__": np.bitwise_and, "__or__": np.bitwise_or},
}
_REARRANGEMENTS = {"index", "index_select", "gather", "flip", "reshape", "flatten", "repeat"}


class _Untranslated(Exception):
    """An operator, or a form of one, that is left to PyTorch."""


def _only_if(condition: object) -> None:
    if not condition:
        raise _Untranslated


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()


class Program:
    """Repeats a recording on other inputs of the same shapes.

    A method named `_op_x` translates the usual forms of PyTorch's operator `x`. An operation without a
    translation is left to PyTorch, so the translations only save time.
    """

    def __init__(self, recording: Recording) -> None:
        self._varies, self._calls = recording.varies, list[Callable[[], object]]()
        self._inputs = {name: _array(x) for name, x in recording.inputs.items()}
        self._outputs = {name: _array(x) for name, x in recording.outputs.items()}
        for operation in recording.operations:
            try:
                self._translate(operation)
            except _Untranslated:
                self._calls.append(partial(_in_pytorch, *operation))

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        for name, buffer in self._inputs.items():
            buffer[...] = inputs[name]
        with np.errstate(all="ignore"):  # PyTorch makes NaN and infinity silently too
            for call in self._calls:
                call()
        return {name: buffer.copy() for name, buffer in self._outputs.items()}

    def _translate(self, operation: Operation) -> None:
        name, args, out = operation.operator._opname, operation.args, _array(operation.results[0])
        _only_if(not operation.kwargs)
        if name in _ELEMENTWISE and len(args) == _ELEMENTWISE[name].nin:
            self._apply(_ELEMENTWISE[name], out, *args)
        elif name in _COMPARISONS:
            common = torch.empty(0, dtype=torch.result_type(*args)).numpy().dtype
            self._apply(_COMPARISONS[name], out, *args, dtype=common)
        elif name in _REARRANGEMENTS and not any(map(self._varies, tensors_in(args[1:]))):
            self._rearrange(operation, out)
        elif name == "_forward":
            self._recur(list(map(_array, operation.results)), *args)
        else:
            _only_if(hasattr(self, f"_op_{name}"))
            getattr(self, f"_op_{name}")(out, *args)

    def _copy(self, out: np.ndarray, x: Operand | np.ndarray) -> None:
        """Fill `out` at each replay or, with a constant, only now. An array is a buffer, so it is no constant."""
        call = partial(out.__setitem__, ..., _array(x) if isinstance(x, Tensor) else x)
        if isinstance(x, np.ndarray) or self._varies(x):
            self._calls.append(call)
        else:
            call()

    def _operand(self, x: Operand | np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """`x` as one number, or with this shape less its axes of 1. NumPy is several times faster with those."""
        array = _array(x) if isinstance(x, Tensor) else np.asarray(x)
        flat = array.squeeze().ndim < 2 or array.flags.c_contiguous
        if not (array.dtype == dtype and flat and array.size in (1, np.prod(shape))):
            self._copy(array := np.empty(array.shape if array.size == 1 else shape, dtype), x)
        return array.squeeze()

    def _apply(
        self, ufunc: np.ufunc, out: np.ndarray, *args: Operand | np.ndarray, dtype: np.dtype | None = None
    ) -> None:
        operands = [self._operand(x, out.shape, dtype or out.dtype) for x in args]
        if ufunc in (np.maximum, np.minimum):  # they take `out` only by name, which is slower
            self._calls.append(partial(ufunc, *operands, out=out.squeeze()))
        else:
            self._calls.append(partial(ufunc, *operands, out.squeeze()))

    def _rearrange(self, operation: Operation, out: np.ndarray) -> None:
        """The operator moves values by a fixed rule, which shows when it is applied to their positions."""
        x, *rest = operation.args
        values = x.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0)
        positions = torch.arange(len(values)).as_strided(x.shape, x.stride(), x.storage_offset())
        self._calls.append(
            partial(_array(values).take, operation.operator(positions, *rest).numpy(), None, out, "clip")
        )

    def _recur(
        self,
        results: list[np.ndarray],
        spec: list[int],
        call: list[int],
        x: Tensor,
        h: Tensor | None,
        c: Tensor | None,
        lengths: Tensor | None,
        mask: Tensor | None,
        weights: list[Tensor | None],
        train: bool,
    ) -> None:
        """A recurrent layer, with its weights packed once."""
        variant, _, batch_first, reverse = call
        _only_if(batch_first and not reverse and lengths is None and mask is None)
        _only_if(not any(map(self._varies, weights)))
        weights = [weight if weight is None else weight.contiguous() for weight in weights]
        packed = _backend._core.Packed(
            variant, spec, [0 if weight is None else weight.data_ptr() for weight in weights]
        )
        y, *ends = results
        self._copy(steps := np.empty(x.shape, np.float32), x)
        for end, start in zip(ends, (h, c), strict=False):
            self._copy(end, np.zeros(()) if start is None else _array(start))
        self._calls.append(partial(packed.run, steps, y, ends[0][0], ends[1][0] if ends[1:] else None, None, 1))

    def _op_to(self, out: np.ndarray, x: Tensor, *_: object) -> None:
        self._copy(out, x)

    _op_clone = _op_contiguous = _op_to

    def _op_cat(self, out: np.ndarray, parts: Sequence[Tensor], dim: int = 0) -> None:
        parts = [part for part in parts if part.numel()]
        places = np.split(out, np.cumsum([part.shape[dim] for part in parts[:-1]], dtype=int), dim)
        for place, part in zip(places, parts, strict=True):
            self._copy(place.squeeze(), part.squeeze())

    def _op_stack(self, out: np.ndarray, parts: Sequence[Tensor], dim: int = 0) -> None:
        self._op_cat(out, [part.unsqueeze(dim) for part in parts], dim)

    def _op_rsub(self, out: np.ndarray, x: Tensor, other: Operand, alpha: float = 1) -> None:
        _only_if(alpha == 1)
        self._apply(np.subtract, out, other, x)

    def _op_addcmul(self, out: np.ndarray, x: Tensor, a: Tensor, b: Tensor) -> None:
        self._apply(np.multiply, product := np.empty_like(out), a, b)
        self._apply(np.add, out, x, product)

    def _op_isnan(self, out: np.ndarray, x: Tensor) -> None:
        self._apply(np.isnan, out, x, dtype=_array(x).dtype)

    def _op_sign(self, out: np.ndarray, x: Tensor) -> None:
        self._apply(np.sign, out, x)
        self._op_isnan(missing := np.empty(out.shape, bool), x)
        self._put(out, missing, 0)

    def _op_relu(self, out: np.ndarray, x: Tensor) -> None:
        self._op_clamp(out, x, 0)

    def _op_clamp(self, out: np.ndarray, x: Tensor, low: Operand | None, high: Operand | None = None) -> None:
        if low is not None:
            self._apply(np.maximum, raised := out if high is None else np.empty_like(out), x, low)
        if high is not None:
            self._apply(np.minimum, out, x if low is None else raised, high)

    def _put(self, out: np.ndarray, mask: Tensor | np.ndarray, x: Operand) -> None:
        chosen, values = self._operand(mask, out.shape, np.dtype(bool)), self._operand(x, out.shape, out.dtype)
        if chosen.size == out.size:
            self._calls.append(partial(np.putmask, out, chosen, values))
        else:
            self._calls.append(partial(np.copyto, out.squeeze(), values, where=chosen))

    def _op_where(self, out: np.ndarray, mask: Tensor, x: Operand, other: Operand) -> None:
        self._copy(out, _array(other) if isinstance(other, Tensor) else np.array(other, out.dtype))
        self._put(out, mask, x)

    def _op_masked_fill(self, out: np.ndarray, x: Tensor, mask: Tensor, value: Operand) -> None:
        self._op_where(out, mask, value, x)

    def _op_gather(self, out: np.ndarray, x: Tensor, dim: int, index: Tensor) -> None:
        _only_if(x.numel() == x.shape[dim])
        self._calls.append(partial(_array(x.reshape(-1)).take, _array(index), None, out))

    def _op_embedding(self, out: np.ndarray, x: Tensor, index: Tensor, *_: object) -> None:
        self._calls.append(partial(_array(x).take, _array(index), 0, out))

    def _op_index(self, out: np.ndarray, x: Tensor, indices: list[Tensor | None]) -> None:
        _only_if(len(indices) == 1)
        self._op_embedding(out, x, *tensors_in(indices))

    def _op_pad(self, out: np.ndarray, x: Tensor, widths: list[int], *mode: object) -> None:
        _only_if(not mode and len(widths) == 2 and min(widths) >= 0)
        self._copy(out[..., widths[0] : widths[0] + x.shape[-1]], x)

    def _op_cumsum(self, out: np.ndarray, x: Tensor, dim: int) -> None:
        _only_if(x.shape[dim] == 1)
        self._copy(out, x)

    def _op_sum(self, out: np.ndarray, x: Tensor, dims: Sequence[int] = (), keep: bool = False) -> None:
        # Older models divide by the scale of a flat stretch, and so magnify the last digit of a float64 mean.
        _only_if(dims and len(dims) == 1 and x.dtype == torch.float32)
        self._product(out, _array(x.movedim(dims[0], -1)), np.ones(x.shape[dims[0]], out.dtype))

    def _op_mean(self, out: np.ndarray, x: Tensor, dims: Sequence[int] = (), keep: bool = False) -> None:
        self._op_sum(total := np.empty_like(out), x, dims)
        self._apply(np.divide, out, total, x.numel() // out.size)

    def _product(self, out: np.ndarray, x: np.ndarray, matrix: np.ndarray) -> None:
        """`x @ matrix` for a matrix or a vector, in one product where the rows of `x` allow it."""
        rows = x.squeeze(tuple(axis for axis in range(x.ndim - 1) if x.shape[axis] == 1))
        out = out.reshape(rows.shape[:-1] + matrix.shape[1:])
        quick = rows.ndim <= 2 and out.ndim > 0 and out.flags.c_contiguous
        self._calls.append(partial(np.ndarray.dot if quick else np.matmul, rows, matrix, out))

    def _op_matmul(self, out: np.ndarray, x: Tensor, other: Tensor) -> None:
        self._calls.append(partial(np.matmul, _array(x), _array(other), out))

    _op_bmm = _op_mm = _op_matmul

    def _op_baddbmm(self, out: np.ndarray, bias: Tensor, x: Tensor, other: Tensor) -> None:
        self._op_matmul(product := np.empty_like(out), x, other)
        self._apply(np.add, out, product, bias)

    def _op_linear(self, out: np.ndarray, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> None:
        _only_if(not self._varies(weight))
        self._product(product := np.empty_like(out), _array(x), _array(weight).T.copy())
        self._apply(np.add, out, product, 0 if bias is None else bias)


def _in_pytorch(operator: Callable[..., object], args: tuple, kwargs: dict[str, object], results: list[Tensor]) -> None:
    found = operator(*args, **kwargs)
    for result, values in zip(results, [found] if isinstance(found, Tensor) else tensors_in([found]), strict=True):
        result.copy_(values)
