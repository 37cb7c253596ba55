"""`Replayed`: a PyTorch function on arrays, which becomes several times faster once it has been called often."""

from collections import Counter
from collections.abc import Callable
from threading import Lock

import numpy as np
import torch

from recurra.replay.program import Arrays, Program
from recurra.replay.recording import Recording, Tensors

CALLS_BEFORE_RECORDING = 32  # a recording costs about as much as this many plain calls
_MOST_PROGRAMS = 8  # each holds all that its function makes in a call

_Shapes = tuple[tuple[int, ...], ...]


class Replayed:
    """Calls a function without gradients, and replays it for inputs of shapes that keep coming.

    Args:
        function: Its results depend on its inputs alone. Those have the same names and types at each call.
    """

    def __init__(self, function: Callable[[Tensors], Tensors]) -> None:
        self._function, self._calls, self._lock = function, Counter[_Shapes](), Lock()
        self._untested: dict[_Shapes, Program] = {}
        self.programs: dict[_Shapes, Program | None] = {}  # None where the function cannot be replayed

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return type(self), (self._function,)  # a copy of a buffer would not be shared by the copies of its views

    def plainly(self, inputs: Arrays) -> Arrays:
        """Call the function itself."""
        with torch.inference_mode():
            return _arrays(self._function(_tensors(inputs)))

    def __call__(self, inputs: Arrays) -> Arrays:
        shapes = tuple([array.shape for array in inputs.values()])
        with self._lock, torch.inference_mode():
            if program := self.programs.get(shapes):
                return program(inputs)
            if shapes not in self.programs and len(self.programs) < _MOST_PROGRAMS:
                self._calls[shapes] += 1
                if self._calls[shapes] > CALLS_BEFORE_RECORDING:
                    try:
                        with np.errstate(all="ignore"):
                            self._record(shapes, inputs)
                    except Exception:  # a user's module may do anything; if it fails unrecorded too, that is raised
                        self.programs[shapes] = None
        return self.plainly(inputs)

    def _record(self, shapes: _Shapes, inputs: Arrays) -> None:
        """Make a program at one call, and accept it if it gives the function's results at the next."""
        recording = Recording(self._function, _tensors(inputs))
        if not recording.faithful:
            self.programs[shapes] = None
        elif program := self._untested.pop(shapes, None):
            found, expected = program(inputs), _arrays(recording.outputs)
            same = found.keys() == expected.keys() and all(_close(found[name], expected[name]) for name in found)
            self.programs[shapes] = program if same else None
        else:
            self._untested[shapes] = Program(recording)


def _tensors(arrays: Arrays) -> Tensors:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _arrays(tensors: Tensors) -> Arrays:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def _close(found: np.ndarray, expected: np.ndarray) -> bool:
    """Equal but for float32's rounding, which is relative to the largest of the numbers that were added up."""
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return found.shape == expected.shape and np.allclose(found, expected, 0, 1e-4 * largest, equal_nan=True)
