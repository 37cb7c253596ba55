"""`Model`: the interface that every forecaster shares. A subclass only has to fit a predictor."""

import copy
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import IO, Self

import numpy as np
import pandas as pd

from recurra.data.axis import Time
from recurra.data.panel import Panel, as_panel
from recurra.data.plausibility import LEFT_OUT
from recurra.data.schema import Schema
from recurra.errors import DataWarning, InputError, listing, require_counts
from recurra.estimator import Estimator
from recurra.forecasting.checks import checked_levels, checked_seasons
from recurra.forecasting.history import Answers, History, joined, notes_on_the_gap, starts_of
from recurra.forecasting.pipeline import Pipeline, require_future
from recurra.forecasting.planning.dependence import Dependence
from recurra.forecasting.planning.hierarchy import Hierarchy, Levels, levels_of
from recurra.forecasting.planning.outlook import FittedModel
from recurra.forecasting.planning.planner import NO_DATA, PanelPlanner, Planner
from recurra.forecasting.planning.plans import with_plan
from recurra.forecasting.planning.questions import Questions
from recurra.forecasting.planning.scope import Scope, known_at, origin_unit
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.censored import demand_of
from recurra.forecasting.predictors.held_out import HeldOut, Validation
from recurra.forecasting.predictors.limits import Bounds, Limits
from recurra.forecasting.predictors.runner import Origins, Starts
from recurra.forecasting.streaming.stream import Stream
from recurra.store import storage

LONGEST_HORIZON = 20_160  # two weeks of minutes
_STORED = ("schema", "levels", "season", "end", "predictor")  # attributes, without their last _


class Model(Questions, Estimator):
    """A forecaster. `Questions` has `predict` and the other calls that give tables.

    Attributes:
        predictor_: What was fitted.
        levels_: The intervals' levels in per cent, from the narrowest.
        season_: Steps per cycle, as given or inferred.
        data_: The panel that it was fitted on; None after loading.
        end_: The axis unit of that panel's last value.
        hierarchy_: What forecasts the sums, if there are any to reconcile with.
    """

    horizon: int
    season: int | Sequence[int] | None = None
    levels: Sequence[float] = (80, 95)
    nonnegative: bool = True
    bounds: Bounds = None
    cumulative: bool = False
    loss: str | None = None
    hierarchy: Sequence[Sequence[str]] | None = None
    hierarchy_: Hierarchy | None = None
    predictor_: Predictor
    data_: Panel | None
    schema_: Schema
    levels_: tuple[float, ...]
    season_: int
    _validation: Validation | None
    _recent: History | Answers | None  # what its file kept of the training data
    _history: Panel | None  # the training data or, after loading, its recent rows
    _starts: Starts | None = None
    _dependences: dict[str, dict[bool, Dependence]]  # those of its own history, by the settings at the time
    _reads_future = False  # whether a fit would use the `future` columns

    @property
    def _means(self) -> bool:
        """Whether `forecast` is the mean of the quantiles, and not the predictor's own point forecast."""
        return False

    @property
    def _aims_at_mean(self) -> bool:
        """Whether the point forecast is meant as the mean, as it is unless the loss asks for something else."""
        return self.loss in (None, "mse")

    @property
    def _infers_floor(self) -> bool:
        """Whether a predictor may itself keep a series that has never been negative from going below 0."""
        return self._limits(self.schema_).infers_floor

    def _limits(self, schema: Schema) -> Limits:
        limits = Limits.of(self.bounds, schema.roles.targets, self.nonnegative, self.cumulative)
        return replace(limits, starts=self._starts, moves_mean=self._aims_at_mean)

    def _given_seasons(self) -> tuple[int, ...]:
        """The seasons that the user gave, shortest first. A model that follows only one takes the first."""
        return checked_seasons(self.season)

    @abstractmethod
    def _fit(self, panel: Panel) -> Predictor:
        """Learn from a panel, which may be mapped. `levels_` and `season_` are already set."""

    def fit(self, data: object) -> Self:
        """Learn from a `Panel`, from a frame or file whose columns need no naming, or from an array.

        If this fails or is interrupted, the model stays as it was.
        """
        panel = as_panel(data)
        self._require_horizon()
        seasons = self._given_seasons()
        levels = checked_levels(self.levels)
        sums = () if self.hierarchy is None else levels_of(self.hierarchy, panel)
        limits = self._limits(panel.schema)
        limits.check(panel)
        with self._refitted(self.clone()) as fitted:
            fitted.levels_ = levels
            fitted.season_ = seasons[0] if seasons else panel.season
            fitted._adopt(panel)
            if panel is not data:  # the user has no panel on which to read its notes
                fitted.notes_ += [note for note in panel.notes if note.startswith(LEFT_OUT)]
            fitted.predictor_ = fitted._fit(demand_of(panel))
            fitted.hierarchy_ = fitted._fit_sums(panel, sums) if sums else None
            fitted.notes_ += PanelPlanner(fitted.planning(), panel).scope().notes + limits.notes(panel)
        return self

    def _fit_sums(self, panel: Panel, levels: Levels) -> Hierarchy | None:
        """The sums get a model of their own with the same settings, since they are far smoother than their series."""
        model = self.clone()
        model.set_params(hierarchy=None, training__checkpoint=None, bounds=None, nonnegative=self._infers_floor)
        pipeline = self.pipeline()
        origins = Scope.together(panel, self.horizon, pipeline.future).origins
        return Hierarchy.fit(panel, origins, levels, pipeline, lambda sums: model.fit(sums).predictor_)

    def _adopt(self, panel: Panel) -> None:
        """Take a panel as the training data, and forget what belonged to earlier data."""
        self.data_ = panel
        self.schema_ = panel.schema
        self.end_ = int(panel.ends.max())
        self._validation = None
        self._recent = None
        self._starts = None
        self._history = panel
        self._dependences = {}

    def train_further(self, data: object) -> Self:
        """Learn from newer data, which is joined to the model's history. A baseline is simply fitted again."""
        return self.fit(self._joined(data))

    def planning(self) -> FittedModel:
        """What the `planning` package needs of this model."""
        return FittedModel(self.pipeline(), self._pipeline_for, self.hierarchy_, self.season_, self._aims_at_mean)

    def _planner(self, data: object, future: object, origin: Time | None, together: bool, steps: int) -> Planner:
        fitted = self.planning()
        if data is None and self._history is None:
            if self._answers is None or future is not None or origin is not None:
                raise InputError(NO_DATA)
            return self._answers.planner(fitted)
        panel = known_at(self._joined(data, together or origin is not None), origin)
        panel = with_plan(panel, future, steps, origin)
        own = data is None and future is None and origin is None
        return PanelPlanner(fitted, panel, origin, self._dependences.setdefault(repr(self), {}) if own else None)

    @property
    def _answers(self) -> Answers | None:
        """What the file of an earlier release kept in place of rows."""
        return None if isinstance(self._recent, History) else self._recent

    def _joined(self, data: object, everything: bool = False, *, warn: bool = True) -> Panel:
        """`data` like the training data, after the history that it continues or overlaps. None is that history.

        Args:
            everything: Whether the series that have no new row come along, as sums need them to.
            warn: Whether to warn of rows that are missing in front of `data`.
        """
        self._require_fitted()
        if data is None and self._history is not None:
            return self._history
        given = self._matching(data)
        if self._history is None:
            panel = given
            notes = self._notes_without_history(given)
        else:
            everything = everything or bool(self.hierarchy_) or self.schema_.aggregate == "sum"
            panel = joined(self._history, given, self.planning().recent_steps, everything)
            notes = [] if panel is given else notes_on_the_gap(self._history, given)
        if warn:
            for note in notes:
                warnings.warn(note, DataWarning, stacklevel=4)
        return panel

    def _notes_without_history(self, panel: Panel) -> list[str]:
        """What to tell the user of a loaded model whose file kept no rows to join this panel to."""
        if self._answers is not None and self._answers.stream is not None:
            return self._answers.notes_on(panel, self._resumed(panel) >= 0)
        if panel.grid.starts.min() == self.end_ + panel.axis.step:
            return [f"The model file keeps no rows to join {panel.source} to, so give the history before them too."]
        return []

    def _resumed(self, panel: Panel) -> np.ndarray:
        """Each series' row among the states that the model's file kept, or -1 if it goes on from none."""
        return np.full(len(panel), -1) if self._starts is None else self._starts.rows(panel)

    def stream(self, data: object = None, *, resume: storage.File | None = None) -> Stream:
        """A live stream that has read `data`, after any history that it continues, or else what `fit` was given.

        Args:
            resume: A file from the `save` of this model's stream, to go on from instead.
        """
        stream = Stream(self.pipeline(stepwise=True), copy.copy(self).identity)  # a later fit must not reach it
        if resume is not None:
            if data is not None:
                raise InputError("A stream starts from data or from a saved state. Give one of the two.")
            stream.resume(resume)
        elif data is not None or self._history is not None:
            panel = self._joined(data, warn=False)  # to a stream, skipped times are missing steps
            self._restore_earlier_states(stream, panel)
            stream.read_history(panel)
        elif self._recent is not None and self._recent.stream is not None:
            stream.restore(self._recent.stream)
        return stream

    def _restore_earlier_states(self, stream: Stream, panel: Panel) -> None:
        """Give a stream the states that the model's file kept of the rows before this panel's, if there are any."""
        if not (self._recent and self._recent.stream and self._starts):
            return
        rows = self._resumed(panel)
        if rows.max() >= 0:
            shapes = {key: array[0] for key, array in self._starts.state.items()}
            state = self._starts.taken(rows, shapes)
            stream.restore(self._recent.stream | {"series": list(pd.Index(panel.ids)), "state": state})

    def pipeline(self, predictor: Predictor | None = None, *, stepwise: bool = False) -> Pipeline:
        """The fitted predictor, or another, with what is needed to read data and make tables.

        Args:
            stepwise: Whether it is to go a step at a time, which a subclass may refuse.
        """
        self._require_fitted()
        if stepwise and self.hierarchy_:
            raise InputError(
                "A hierarchy is reconciled over all its series at once, so it cannot go a step at a time. "
                "Fit without hierarchy, or use predict."
            )
        limits = self._limits(self.schema_)
        return Pipeline(predictor or self.predictor_, self.schema_, self.horizon, limits, self._means, self.levels_)

    def forecast_values(self, panel: Panel, origins: Origins) -> np.ndarray:
        """`Pipeline.values`, for a panel in memory. They are not reconciled."""
        pipeline = self._pipeline_for(panel, origins)
        return pipeline.values(pipeline.forecast(panel, origins))

    def _pipeline_for(self, panel: Panel, origins: Origins) -> Pipeline:
        """The pipeline that can forecast a panel in memory from these origins."""
        return self.pipeline()

    def _matching(self, data: object) -> Panel:
        """`Pipeline.matching`, with a warning of events that the training data did not have."""
        panel = self.pipeline().matching(self.data_ if data is None else data)
        new = dict.fromkeys(event.name for event in panel.schema.events if event not in self.schema_.events)
        if new:
            message = f"The model has not seen some dates of the events {listing(new)}, so they have no effect."
            warnings.warn(f"{message} Fit it again with them.", DataWarning, stacklevel=2)
        return panel

    def _require_horizon(self) -> None:
        require_counts(horizon=self.horizon)
        if self.horizon > LONGEST_HORIZON:
            raise InputError(f"horizon is {self.horizon:,}, but at most {LONGEST_HORIZON:,} steps can be forecast.")

    def require_future(self, panel: Panel, origin: Time | None = None) -> None:
        """Before a fit: raise unless the `future` columns that it would read have values for the horizon."""
        self._require_horizon()
        names = panel.roles.future if self._reads_future else ()
        if origin is not None:
            scope = Scope.at(panel, origin_unit(panel, origin), names)
        elif self.hierarchy:
            scope = Scope.together(panel, self.horizon, names)
        else:
            scope = Scope.apart(panel, self.horizon, names)
        require_future(panel, scope.origins, names, self.horizon)

    def _require_steps(self, panel: Panel, needed: int) -> None:
        longest = panel.lengths.max()
        if longest < needed:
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
            self._validation = self._latest_errors(self.data_.sample())
        return self._validation

    def _latest_errors(self, panel: Panel) -> Validation:
        # A few hundred errors of a series are plenty, and each takes the time of a whole horizon.
        affordable = 100_000 // self.horizon // len(panel)
        counts = np.minimum(panel.lengths // 3, np.clip(affordable, 8, 400))
        origins = Origins.runs(panel.lengths - 1 - counts, counts)
        predictors = {"model": self.pipeline().predictor} if counts.any() else {}
        held_out = HeldOut.of(panel, origins, self.horizon, predictors)
        return Validation.of(panel, held_out, "model", self.levels_)

    def save(self, file: storage.File | IO[bytes], *, recent: bool = True) -> None:
        """Write the fitted model to one file, for `recurra.load`. An earlier file stays whole until this one is.

        Args:
            recent: Whether to keep the recent rows of each series, so that `predict` and the other calls
                go on from the training data. They are never kept of data that is larger than memory.
        """
        content = self._content()
        content["fitted"] |= {"validation": self.validation_, "recent": self._latest() if recent else None}
        storage.write(file, "model", content)

    def _latest(self) -> History | Answers | None:
        """What a model file keeps of the training data."""
        panel = self.data_
        if panel is None or panel.mapped:
            return self._recent

        def streamed(earlier: Panel) -> dict:
            stream = Stream(self.pipeline(), self.identity)
            with warnings.catch_warnings(action="ignore"):
                stream.read_history(earlier)
            return stream.contents(revisable=False)

        # A hierarchy's sums are made anew from all the rows of the series that are still running.
        steps = panel.lengths.max() if self.hierarchy_ else self.planning().recent_steps
        return History.of(panel, steps, streamed)

    def _fitted(self) -> dict:
        return {name: getattr(self, f"{name}_") for name in _STORED} | {"hierarchy": self.hierarchy_}

    def _restore(self, fitted: dict) -> None:
        self._require_horizon()
        for name in _STORED:
            setattr(self, f"{name}_", fitted[name])
        self.hierarchy_ = fitted.get("hierarchy")
        self.data_ = None
        self._dependences = {}
        self._validation = fitted["validation"]
        self._recent = fitted["recent"]
        self._starts = starts_of(self._recent.stream if self._recent else None, self.predictor_)
        self._history = self._recent.panel(self.schema_) if isinstance(self._recent, History) else None
