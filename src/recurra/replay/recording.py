"""Records the operators that a function applies to its inputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

Tensors = dict[str, Tensor]

# These hand a tensor's values to Python without any operator, so what is made from them would be frozen.
_ESCAPES = {"numpy", "tolist", "__array__", "__dlpack__", "data_ptr", "untyped_storage", "storage", "tensor"}
# These take only a shape and a type from their argument.
_FILLS = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_TYPES = {torch.bool, torch.int32, torch.int64, torch.float32, torch.float64}


class Operation(NamedTuple):
    """One call of an operator, with the very tensors that it read and returned."""

    operator: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, object]
    results: list[Tensor]

    @property
    def reads(self) -> Iterator[Tensor]:
        return tensors_in((*self.args, *self.kwargs.values()))


def tensors_in(values: Iterable[object]) -> Iterator[Tensor]:
    """The tensors among these values, and in lists of them."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def memory(tensor: Tensor) -> int:
    """What a tensor has in common with its views, and with no other tensor that is alive."""
    return tensor.untyped_storage().data_ptr()


class Recording(TorchDispatchMode):
    """One run of a function.

    It keeps every tensor alive, so their memory can serve as the buffers of a replay. A view of a buffer stays right
    when the buffer is rewritten, and what depends on no input is a constant, so neither needs an operation.

    Attributes:
        operations: Those that the outputs depend on, in order.
        faithful: Whether repeating them on other inputs must give what the function would. It need not if Python
            has read a value, a tensor was written in place, or a random number was drawn.
    """

    sees_kernel = True  # a recurrent layer then runs as the kernel's one operator

    def __init__(self, function: Callable[[Tensors], Tensors], inputs: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.inputs = {name: x.clone(memory_format=torch.contiguous_format) for name, x in inputs.items()}
        self._varying, self._made = set(map(memory, self.inputs.values())), list[Operation]()
        self.faithful = True
        with _Watching(self), self:
            self.outputs = function(dict(self.inputs))
        needed, self.operations = set(map(memory, self.outputs.values())), list[Operation]()
        for operation in reversed(self._made):
            if not needed.isdisjoint(map(memory, operation.results)):
                needed.update(map(memory, operation.reads))
                self.operations.append(operation)
        self.operations.reverse()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would import its compiler, which takes seconds

    def varies(self, value: object) -> bool:
        """Whether this is a tensor whose values depend on the inputs."""
        return isinstance(value, Tensor) and value.numel() > 0 and memory(value) in self._varying

    def __torch_dispatch__(self, func: OpOverload, types: object, args: Any = (), kwargs: Any = None) -> object:
        result = func(*args, **(kwargs or {}))
        operation, name = Operation(func, args, kwargs or {}, list(tensors_in([result]))), func._opname
        reads = list(operation.reads)
        if any(
            x.dtype not in _TYPES or x.layout != torch.strided or not x.is_cpu for x in (*reads, *operation.results)
        ):
            self.faithful = False
        if not self.faithful or name in _FILLS or name == "detach_":
            return result
        sources, filled = set(map(memory, reads)), [memory(x) for x in operation.results if x.numel()]
        views = [each in sources for each in filled]
        if func._schema.is_mutable or (torch.Tag.nondeterministic_seeded in func.tags and not all(views)):
            self.faithful = False
        elif any(map(self.varies, reads)):
            if not operation.results or (torch.Tag.dynamic_output_shape in func.tags and _selects(operation)):
                self.faithful = False
            elif any(views):  # of the first argument, at a place that no value may decide
                self.faithful = all(views) and (name.endswith("_as") or not any(map(self.varies, reads[1:])))
            elif filled:
                self._varying.update(filled)
                self._made.append(operation)
        return result


def _selects(operation: Operation) -> bool:
    """Whether an operator whose result can have any size has that freedom here. Indexing by numbers does not."""
    return operation.operator._opname != "index" or any(x.dtype == torch.bool for x in tensors_in(operation.args[1]))


class _Watching(TorchFunctionMode):
    """Tells a recording when values leave PyTorch."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_function__(self, func: Callable, types: object, args: tuple = (), kwargs: dict | None = None) -> object:
        if getattr(func, "__name__", "") in _ESCAPES and any(map(self.recording.varies, tensors_in(args))):
            self.recording.faithful = False
        return func(*args, **(kwargs or {}))
