"""`Stepping`: runs a predictor on a stream's arrays."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from torch import Tensor

from recurra.forecasting.predictors.base import State, Steps
from recurra.forecasting.predictors.bounded import Bounded
from recurra.forecasting.predictors.runner import NUMBERS_AT_ONCE
from recurra.replay.replayed import Replayed
from recurra.store.slots import Arrays

# In numbers of `Predictor.workload`. Past this the arithmetic outweighs the fixed cost of an operator, which is all
# that a replay saves, and its buffers would take tens of megabytes.
_LARGEST_REPLAY = 100_000
_STEP, _COLUMN, _VALUES = "step.", "column.", ""


class Stepping:
    """A predictor's `advance` and `predict`. A single step is replayed for a few series, and batched for many."""

    def __init__(self, predictor: Bounded) -> None:
        self._keys, self._workload = list(predictor.blank()), max(1, sum(predictor.workload()))
        self.advancing = Replayed(partial(_advanced, predictor, self._keys))
        self.forecasting = Replayed(partial(_forecast, predictor, self._keys))

    def advance(self, state: Arrays, steps: Steps) -> Arrays:
        """The predictor's state after these steps."""
        inputs = self._inputs(state, steps)
        return self._run(self.advancing, inputs) if steps.y.shape[1] == 1 else self.advancing.plainly(inputs)

    def forecast(self, state: Arrays, ahead: Steps) -> tuple[np.ndarray, Arrays]:
        """`Bounded.columns` of the forecast, and `Predictor.fallbacks`."""
        found = self._run(self.forecasting, self._inputs(state, ahead))
        return found.pop(_VALUES), found

    def _run(self, function: Replayed, inputs: Arrays) -> Arrays:
        series, size = len(inputs[_STEP + "y"]), max(1, NUMBERS_AT_ONCE // self._workload)
        if series * self._workload <= _LARGEST_REPLAY:
            return function(inputs)
        if series <= size:
            return function.plainly(inputs)
        found = Arrays()
        for first in range(0, series, size):
            rows = slice(first, first + size)
            for name, part in function.plainly({name: array[rows] for name, array in inputs.items()}).items():
                if name not in found:  # a batch leaves out a fallback that none of its series needs
                    found[name] = np.zeros((series, *part.shape[1:]), part.dtype)
                found[name][rows] = part
        return found

    def _inputs(self, state: Arrays, steps: Steps) -> Arrays:
        inputs = {key: state[key] for key in self._keys}
        inputs |= {_STEP + name: x.numpy() for name, x in zip(Steps._fields, steps, strict=True) if type(x) is Tensor}
        return inputs | {_COLUMN + name: x.numpy() for name, x in steps.columns.items()}


def _arguments(keys: list[str], inputs: Mapping[str, Tensor]) -> tuple[State, Steps]:
    """Undo `Stepping._inputs`."""
    columns = {name.removeprefix(_COLUMN): x for name, x in inputs.items() if name.startswith(_COLUMN)}
    series, clock, holidays, periods = (inputs.get(_STEP + name) for name in ("series", "clock", "holidays", "periods"))
    return {key: inputs[key] for key in keys}, Steps(inputs[_STEP + "y"], columns, series, clock, holidays, periods)


def _advanced(predictor: Bounded, keys: list[str], inputs: Mapping[str, Tensor]) -> State:
    return predictor.trimmed(predictor.advance(*_arguments(keys, inputs)))


def _forecast(predictor: Bounded, keys: list[str], inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    arguments = _arguments(keys, inputs)
    return {_VALUES: predictor.columns(predictor.predict(*arguments))} | predictor.fallbacks(*arguments)
