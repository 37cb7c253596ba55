"""`Detector`: what the fitted detector and the one that needs no fit have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

import pandas as pd

from recurra.data.schema import Schema
from recurra.errors import InputError
from recurra.forecasting.detection.arrays import holds_arrays
from recurra.forecasting.detection.evidence import FALSE_ALARM_RATE, threshold_for
from recurra.forecasting.detection.scorers import Scorer
from recurra.forecasting.detection.stream import AnomalyStream
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.predictors.limits import Limits
from recurra.io.files import to_backend
from recurra.store import storage

_MOST_ALARMS = 0.1


def chosen_threshold(threshold: float | None, false_alarm_rate: float | None) -> float:
    """The score above which a value is unusual, from whichever of the two the user gave."""
    if threshold is not None and false_alarm_rate is not None:
        raise InputError("threshold and false_alarm_rate both say which values are unusual. Give one of the two.")
    if threshold is not None:
        if isinstance(threshold, bool) or not isinstance(threshold, Real) or not threshold > 0:
            raise InputError(f"threshold must be a number of standard deviations above 0, not {threshold!r}.")
        return float(threshold)
    rate = FALSE_ALARM_RATE if false_alarm_rate is None else false_alarm_rate
    if not isinstance(rate, Real) or not 0 < rate <= _MOST_ALARMS:
        raise InputError(
            f"false_alarm_rate must be a share above 0 and at most {_MOST_ALARMS}, such as 0.001, not {rate!r}."
        )
    return threshold_for(rate)


class Detector(ABC):
    """Scores data like that which it was made for, at once or as a stream.

    Attributes:
        schema_: How that data was read.
        horizon: The rows that a stream answers with for each row and target, as for a forecaster.
    """

    schema_: Schema
    horizon = 1

    @property
    @abstractmethod
    def threshold_(self) -> float:
        """The score above which a value is unusual."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """The predictor that its streams run."""

    @abstractmethod
    def identity(self) -> str:
        """What its saved streams are marked with."""

    @abstractmethod
    def predict_batches(self, data: object) -> Iterator[pd.DataFrame]:
        """What `predict` gives, some series at a time, for data that is larger than memory."""

    def predict(self, data: object) -> Any:
        """A table of `series`, `time`, `target`, `actual`, `expected`, `score` and `unusual`, for each observation."""
        return self._joined(self.predict_batches, data)

    def _joined(self, batches: Callable[[object], Iterable[pd.DataFrame]], data: object) -> Any:
        """The batches of some data as one table, in the kind of frame that it came in."""
        if holds_arrays(data):
            return pd.concat(batches(data), ignore_index=True)
        panel = self.pipeline().matching(data)
        return to_backend(pd.concat(batches(panel), ignore_index=True), panel.backend)

    def pipeline(self) -> Pipeline:
        """Its scorer, with what is needed to read data."""
        limits = Limits.of(None, self.schema_.roles.targets, nonnegative=False, cumulative=False)
        return Pipeline(self.scorer(), self.schema_, self.horizon, limits, means=False, levels=())

    def stream(self, data: object = None, *, resume: storage.File | None = None) -> AnomalyStream:
        """A stream that scores rows as they arrive, each from no later one. It starts empty, or having read `data`.

        Args:
            resume: A file from the `save` of such a stream, to go on from instead.
        """
        if data is not None and resume is not None:
            raise InputError("A stream starts from data or from a saved state. Give one of the two.")
        pipeline, identity = self.pipeline(), self.identity()
        stream = AnomalyStream(pipeline, lambda: identity, self.threshold_)
        if resume is not None:
            stream.resume(resume)
        elif holds_arrays(data):
            stream.update(data)
        elif data is not None:
            stream.read_history(pipeline.matching(data))
        return stream
