"""How the models of sktime and statsforecast are called, for one series."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recurra.data.axis import Axis

_PERIODS = {("month", 1): "M", ("month", 3): "Q", ("month", 12): "Y", ("day", 1): "D", ("day", 7): "W"}


class Case(NamedTuple):
    """A series at one origin: the targets `y` up to it, and the covariates `X` over the horizon too."""

    y: pd.DataFrame
    X: pd.DataFrame

    @property
    def horizon(self) -> int:
        return len(self.X) - len(self.y)


def regular_index(axis: Axis, units: np.ndarray) -> pd.Index:
    """Consecutive steps as sktime can count them: as pandas' periods, as evenly spaced times, or else as numbers."""
    times = axis.times(units)
    if (axis.kind, axis.step) in _PERIODS:
        return times.tz_localize(None).to_period(_PERIODS[axis.kind, axis.step])
    if axis.kind == "span":  # without a zone, since sktime loses count of the steps where clocks change
        return pd.date_range(times[0].tz_localize(None), periods=len(times), freq=pd.Timedelta(axis.step, "us"))
    return pd.RangeIndex(len(times))


class Caller(ABC):
    """Forecasts one series from one origin after another. The model that it is given stays as it is."""

    def __init__(self, model: Any, levels: Sequence[float]) -> None:
        self.model = model
        self.levels = list(levels)
        self.fitted: dict[str, Any] = {}

    @abstractmethod
    def forecast(self, case: Case) -> np.ndarray:
        """`(horizon, targets, columns)`: the point forecast, then each level's two bounds, or NaN without any."""

    def _blank(self, case: Case) -> np.ndarray:
        return np.full((case.horizon, case.y.shape[1], 1 + 2 * len(self.levels)), np.nan)


class SktimeCaller(Caller):
    """Fits at every origin, since `update` leaves many of sktime's forecasters blind to the new values."""

    def forecast(self, case: Case) -> np.ndarray:
        length = len(case.y)
        known, ahead = (case.X.iloc[:length], case.X.iloc[length:]) if case.X.shape[1] else (None, None)
        model = self.model.clone().fit(case.y, known, fh=np.arange(1, case.horizon + 1))
        values = self._blank(case)
        values[..., 0] = model.predict(X=ahead)[case.y.columns]
        if self.levels and model.get_tag("capability:pred_int"):
            bounds = model.predict_interval(X=ahead, coverage=[level / 100 for level in self.levels])
            values[..., 1:] = np.stack([bounds[target] for target in case.y], axis=1)
        return values


class StatsForecastCaller(Caller):
    """Fits at the first origin, and then applies the fit to the longer history, if the model can do that."""

    def forecast(self, case: Case) -> np.ndarray:
        length = len(case.y)
        X = case.X.to_numpy(copy=True)
        known, ahead = (X[:length], X[length:]) if X.shape[1] and self.model.uses_exog else (None, None)
        keys = [f"{side}-{level}" for level in self.levels for side in ("lo", "hi")]
        values = self._blank(case)
        for i, target in enumerate(case.y):
            y = case.y[target].to_numpy(copy=True)
            if target in self.fitted:
                method = self.fitted[target].forward
            elif hasattr(self.model, "forward"):
                self.fitted[target] = self.model.new().fit(y=y, X=known)
                method = self.fitted[target].forward
            else:
                method = self.model.new().forecast
            arguments = {"y": y, "h": case.horizon, "X": known, "X_future": ahead}
            found = None
            with suppress(Exception):  # nothing but this says that a model has no intervals
                found = method(**arguments, level=self.levels or None)
            found = found or method(**arguments)
            for column, key in enumerate(["mean", *keys]):
                values[:, i, column] = found.get(key, np.nan)
        return values


def caller_type(model: object) -> type[Caller] | None:
    """What calls this model, or None if it is of neither library."""
    if isinstance(model, type):
        return None
    if hasattr(model, "get_tag") and hasattr(model, "predict_interval"):
        return SktimeCaller
    if hasattr(model, "uses_exog") and hasattr(model, "forecast"):
        return StatsForecastCaller
    return None
