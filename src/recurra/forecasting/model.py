"""`Model`: the interface that every forecaster shares. A subclass only has to fit a predictor."""

import copy
import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from recurra.data.panel import Panel, as_panel
from recurra.data.schema import Schema
from recurra.errors import InputError, require_counts
from recurra.estimator import Estimator
from recurra.forecasting.checks import checked_levels, checked_seasons
from recurra.forecasting.pipeline import Pipeline, require_future
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.held_out import HeldOut, Validation
from recurra.forecasting.predictors.runner import Origins
from recurra.forecasting.streaming.stream import Stream
from recurra.io.files import to_backend
from recurra.store import storage
from recurra.store.records import stored

LONGEST_HORIZON = 10_000
_STORED = ("schema", "levels", "season", "end", "predictor")  # attributes, without their last _


@stored("recent")
class Recent(NamedTuple):
    """What a model file keeps of the end of the training data: the forecast from there, and a stream's contents."""

    forecast: tuple[np.ndarray, np.ndarray, np.ndarray] | None
    stream: dict | None


class Model(Estimator):
    """A forecaster.

    Attributes:
        predictor_: What was fitted.
        levels_: The intervals' levels in per cent, from the narrowest.
        season_: Steps per cycle, as given or inferred.
        data_: The panel that it was fitted on; None after loading.
        end_: The axis unit of that panel's last value.
    """

    horizon: int
    season: int | Sequence[int] | None = None
    levels: Sequence[float] = (80, 95)
    nonnegative: bool = True
    predictor_: Predictor
    data_: Panel | None
    schema_: Schema
    levels_: tuple[float, ...]
    season_: int
    _validation: Validation | None
    _recent: Recent | None
    _reads_future = False  # whether a fit would use the `future` columns

    @property
    def _means(self) -> bool:
        """Whether `forecast` is the mean of the quantiles, and not the predictor's own point forecast."""
        return False

    def _given_seasons(self) -> tuple[int, ...]:
        """The seasons that the user gave, shortest first. A model that follows only one takes the first."""
        return checked_seasons(self.season)

    @abstractmethod
    def _fit(self, panel: Panel) -> Predictor:
        """Learn from a panel, which may be mapped. `levels_` and `season_` are already set."""

    def fit(self, data: object) -> Self:
        """Learn from a `Panel`, or from a frame or file whose columns need no naming.

        If this fails or is interrupted, the model stays as it was.
        """
        panel = as_panel(data)
        self._require_horizon()
        seasons, levels = self._given_seasons(), checked_levels(self.levels)
        with self._refitted(self.clone()) as fitted:
            fitted.levels_, fitted.season_ = levels, seasons[0] if seasons else panel.season
            fitted._adopt(panel)
            fitted.predictor_ = fitted._fit(panel)
        return self

    def _adopt(self, panel: Panel) -> None:
        self.data_, self.schema_, self.end_ = panel, panel.schema, int(panel.ends.max())
        self._validation, self._recent = None, None

    def train_further(self, data: object) -> Self:
        """Learn from newer data, which should hold the history too. A baseline is simply fitted again."""
        return self.fit(self._matching(data))

    def predict(self, data: object = None) -> Any:
        """Forecast from the end of each series of `data`, or of the data that `fit` was given.

        Returns:
            A table of `series`, `time`, `target`, `forecast`, `lo_80`, `hi_80` and so on, and `median`.
        """
        pipeline = self.pipeline()
        if data is None and self.data_ is None:
            if self._recent is None or self._recent.forecast is None:
                raise InputError("A model file does not hold the data. Pass it, as in predict(data).")
            return pipeline.table(*self._recent.forecast, self.schema_)
        panel = self._matching(data)
        return to_backend(pd.concat(self.predict_batches(panel), ignore_index=True), panel.backend)

    def predict_batches(self, data: object = None) -> Iterator[pd.DataFrame]:
        """What `predict` gives, some series at a time, for data that is larger than memory."""
        pipeline, panel = self.pipeline(), self._matching(data)
        require_future(panel, pipeline.future, self.horizon)
        for _, block in panel.blocks():
            yield pipeline.table(block.ids, block.ends, self.forecast_values(block, Origins.ends(block)), block.schema)

    def stream(self, data: object = None, *, resume: storage.File | None = None) -> Stream:
        """A live stream that has read `data` or, by default, what `fit` was given.

        Args:
            resume: A file from the `save` of this model's stream, to go on from instead.
        """
        stream = Stream(self.pipeline(stepwise=True), copy.copy(self).identity)  # a later fit must not reach it
        if resume is not None:
            if data is not None:
                raise InputError("A stream starts from data or from a saved state. Give one of the two.")
            stream.resume(resume)
        elif data is not None or self.data_ is not None:
            stream.read_history(self._matching(data))
        elif self._recent is not None and self._recent.stream is not None:
            stream.restore(self._recent.stream)
        return stream

    def pipeline(self, predictor: Predictor | None = None, *, stepwise: bool = False) -> Pipeline:
        """The fitted predictor, or another, with what is needed to read data and make tables.

        Args:
            stepwise: Whether it is to go a step at a time, which a subclass may refuse.
        """
        self._require_fitted()
        return Pipeline(
            predictor or self.predictor_, self.schema_, self.horizon, self.levels_, self.nonnegative, self._means
        )

    def forecast_values(self, panel: Panel, origins: Origins) -> np.ndarray:
        """`Pipeline.values`, for a panel in memory."""
        return self.pipeline().values(panel, origins)

    def _matching(self, data: object) -> Panel:
        return self.pipeline().matching(self.data_ if data is None else data)

    def _require_horizon(self) -> None:
        require_counts(horizon=self.horizon)
        if self.horizon > LONGEST_HORIZON:
            raise InputError(f"horizon is {self.horizon:,}, but at most {LONGEST_HORIZON:,} steps can be forecast.")

    def require_future(self, panel: Panel) -> None:
        """Before a fit: raise unless the `future` columns that it would read have values for the horizon."""
        self._require_horizon()
        require_future(panel, panel.roles.future if self._reads_future else (), self.horizon)

    def _require_steps(self, panel: Panel, needed: int) -> None:
        if (longest := panel.lengths.max()) < needed:
            raise InputError(
                f"There is too little data in {panel.source}: with a horizon of {self.horizon}, "
                f"{type(self).__name__} needs a series of at least {needed} steps, and the longest has {longest}. "
                "Give more history, or shorten the horizon."
            )

    @property
    def validation_(self) -> Validation:
        """The errors that the monitor compares later ones with. If the fit held none out, they are its latest."""
        if self._validation is None:
            assert self.data_ is not None
            panel = self.data_.sample()
            # A few hundred errors of a series are plenty, and each takes the time of a whole horizon.
            counts = np.minimum(panel.lengths // 3, max(8, min(400, 100_000 // self.horizon // len(panel))))
            predictors = {"model": self.pipeline().predictor} if counts.any() else {}
            held_out = HeldOut.of(panel, Origins.runs(panel.lengths - 1 - counts, counts), self.horizon, predictors)
            self._validation = Validation.of(panel, held_out, "model", self.levels_)
        return self._validation

    def save(self, file: storage.File, *, recent: bool = True) -> None:
        """Write the fitted model to one file, for `recurra.load`. An earlier file stays whole until this one is.

        Args:
            recent: Whether to keep the last few seasons of each series, so that `predict()` and `stream()`
                go on from the training data. They are never kept of data that is larger than memory.
        """
        content = self._content()
        content["fitted"] |= {"validation": self.validation_, "recent": self._latest() if recent else None}
        storage.write(file, "model", content)

    def _latest(self) -> Recent | None:
        if (panel := self.data_) is None or panel.mapped:
            return self._recent
        forecast = stream = None
        with warnings.catch_warnings(action="ignore"):
            with suppress(InputError):  # the horizon's future values are not known yet
                require_future(panel, self.pipeline().future, self.horizon)
                forecast = panel.ids, panel.ends, self.forecast_values(panel, Origins.ends(panel))
            with suppress(InputError):  # it cannot stream
                stream = self.stream().contents()
        return Recent(forecast, stream)

    def _fitted(self) -> dict:
        return {name: getattr(self, f"{name}_") for name in _STORED}

    def _restore(self, fitted: dict) -> None:
        self._require_horizon()
        for name in _STORED:
            setattr(self, f"{name}_", fitted[name])
        self.data_, self._validation, self._recent = None, fitted["validation"], fitted["recent"]
