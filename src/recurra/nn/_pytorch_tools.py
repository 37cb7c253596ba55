"""Corrects the two tools of PyTorch's that take any subclass of its recurrent layers for the layer itself.

Each correction applies to Recurra's layers alone, so `torch.nn`'s are treated as before.
"""

import importlib.util
import sys
from collections.abc import Sequence
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType

import torch
from torch.ao.nn import quantizable

from recurra.nn._recurrent import _Stack

_COMPILER = "torch._dynamo.variables.builder"


def install() -> None:
    """Apply both corrections. The compiler takes a second to import, so its own waits until something imports it."""
    _guard_quantization()
    if _COMPILER in sys.modules:
        _admit_to_compiler(sys.modules[_COMPILER])
    else:
        sys.meta_path.insert(0, _WhenCompilerLoads())


def _guard_quantization() -> None:
    """`quantizable.LSTM.from_float` copies the weights into a plain LSTM, and would leave our options behind."""
    from_float = quantizable.LSTM.from_float.__func__  # type: ignore[attr-defined]

    @wraps(from_float)
    def guarded(cls: type, other: torch.nn.Module, *arguments: object, **keywords: object) -> object:
        if isinstance(other, _Stack):
            options = other.options
            if not options.builtin or options.recurrent_dropout or other.learn_initial_state:
                raise ValueError(f"PyTorch's quantizable LSTM lacks the options of {other}. Leave this layer in float.")
        return from_float(cls, other, *arguments, **keywords)

    quantizable.LSTM.from_float = classmethod(guarded)  # type: ignore[method-assign, assignment]


def _admit_to_compiler(builder: ModuleType) -> None:
    """`torch.compile` breaks its graph at a recurrent layer unless `allow_rnn` is set, but ours can be compiled."""
    wrap_module = getattr(getattr(builder, "VariableBuilder", None), "wrap_module", None)
    if wrap_module is None:  # a later PyTorch may move it, which costs a break in the graph and no more
        return

    @wraps(wrap_module)
    def admitting(self: object, value: torch.nn.Module) -> object:
        if not isinstance(value, _Stack):
            return wrap_module(self, value)
        with torch._dynamo.config.patch(allow_rnn=True):
            return wrap_module(self, value)

    builder.VariableBuilder.wrap_module = admitting


class _WhenCompilerLoads:
    """An import finder that finds nothing itself, but runs `_admit_to_compiler` once the compiler has loaded."""

    waiting = True

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _COMPILER or not self.waiting:
            return None
        self.waiting = False
        spec = importlib.util.find_spec(name)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_admit(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:  # a loader may serve other modules too
                    _admit_to_compiler(module)

            spec.loader.exec_module = load_and_admit  # type: ignore[method-assign]
        return spec
