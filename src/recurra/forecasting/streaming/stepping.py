"""`Stepping`: runs a predictor on a stream's arrays."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch

from recurra.errors import InputError
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.predictors.base import State, Steps
from recurra.forecasting.predictors.runner import numbers_at_once
from recurra.forecasting.predictors.steps import StepMaker
from recurra.store.slots import Arrays

# What a stream adds to the predictor's state: the steps so far, the unit of the next one, and the static values.
COUNT, NEXT, STATIC = "stream.count", "stream.next", "stream.static"


class Stepping:
    """A predictor's `advance` and `predict`, for the states of some series. Neither changes the state that it is given.

    Attributes:
        keys: Those of the predictor's own state.
        blank: The state of one series before its first step.
    """

    def __init__(self, pipeline: Pipeline, maker: StepMaker) -> None:
        self._pipeline = pipeline
        self._predictor = pipeline.predictor
        self._maker = maker
        self._step = pipeline.schema.axis.step
        self._series_at_once = max(1, numbers_at_once() // max(1, sum(self._predictor.workload())))
        own = {key: row.numpy() for key, row in self._predictor.blank().items()}
        self.keys = list(own)
        self.blank = own | {
            COUNT: np.zeros((), np.int64),
            NEXT: np.zeros((), np.int64),
            STATIC: np.zeros(len(pipeline.static)),
        }

    def check(self, rows: np.ndarray, names: Sequence[Hashable]) -> None:
        """Raise if `advance` cannot take these rows."""
        if self._pipeline.reads.logarithm and (negative := rows[..., : len(self._pipeline.targets)] < 0).any():
            name = names[np.argwhere(negative)[0, 0]]
            raise InputError(f"transform='log' needs values of 0 or more, but series '{name}' has a negative one.")

    @torch.inference_mode()
    def advance(self, state: Arrays, rows: np.ndarray, names: Sequence[Hashable]) -> Arrays:
        """The state after `(series, steps, columns)` rows of the targets and the `past` and `future` columns."""
        pipeline = self._pipeline
        y, covariates = np.split(rows, [len(pipeline.targets)], axis=2)
        self.check(rows, names)
        found = []
        for part in self.parts(len(names)):
            steps = self._steps(state, names, y, covariates, (*pipeline.past, *pipeline.future), part)
            found.append(self._predictor.trimmed(self._predictor.advance(self._tensors(state, part), steps)))
        after = {key: _joined([each[key] for each in found]) for key in found[0]}
        count = rows.shape[1]
        return state | after | {COUNT: state[COUNT] + count, NEXT: state[NEXT] + count * self._step}

    @torch.inference_mode()
    def forecast(self, state: Arrays, future: np.ndarray, names: Sequence[Hashable]) -> tuple[np.ndarray, Arrays]:
        """`Bounded.columns` of the forecast and `Predictor.fallbacks`, given `(series, horizon, future columns)`."""
        y = np.empty((len(names), 0, len(self._pipeline.targets)))
        values, fallbacks = [], Arrays()
        for part in self.parts(len(names)):
            own = self._tensors(state, part)
            ahead = self._steps(state, names, y, future, self._pipeline.future, part)
            values.append(self._predictor.columns(self._predictor.predict(own, ahead)))
            for message, rows in self._predictor.fallbacks(own, ahead).items():
                fallbacks.setdefault(message, np.zeros(len(names), bool))[part] = rows.numpy()
        return _joined(values), fallbacks

    def parts(self, series: int) -> list[slice]:
        """Cut so many series into the batches in which they are run."""
        return [slice(first, first + self._series_at_once) for first in range(0, series, self._series_at_once)]

    def _tensors(self, state: Arrays, part: slice) -> State:
        return {key: torch.from_numpy(state[key][part]) for key in self.keys}

    def _steps(
        self,
        state: Arrays,
        names: Sequence[Hashable],
        y: np.ndarray,
        covariates: np.ndarray,
        columns: Sequence[str],
        part: slice,
    ) -> Steps:
        found = {name: covariates[part, :, i] for i, name in enumerate(columns)}
        found |= {name: state[STATIC][part, i] for i, name in enumerate(self._pipeline.static)}
        units = state[NEXT][part, None] + self._step * np.arange(covariates.shape[1])
        return self._maker.steps(y[part], found, self._maker.series(names[part]), units)


def _joined(parts: list[torch.Tensor]) -> np.ndarray:
    return (torch.cat(parts) if len(parts) > 1 else parts[0]).numpy()
