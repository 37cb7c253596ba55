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
from recurra.errors import DataWarning, InputError, require_counts
from recurra.estimator import Estimator
from recurra.forecasting.checks import checked_levels, checked_seasons
from recurra.forecasting.pipeline import Pipeline, require_future
from recurra.forecasting.planning.hierarchy import Hierarchy, Levels, levels_of
from recurra.forecasting.planning.outlook import Fitted
from recurra.forecasting.planning.paths import MOST_VALUES
from recurra.forecasting.planning.planner import Forecast, Kept, KeptPlanner, PanelPlanner, Planner
from recurra.forecasting.planning.scope import Scope, with_plan
from recurra.forecasting.planning.totals import Totals, path_tables
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.held_out import HeldOut, Validation
from recurra.forecasting.predictors.runner import Origins
from recurra.forecasting.streaming.stream import Stream
from recurra.store import storage
from recurra.store.records import stored

LONGEST_HORIZON = 10_000
_STORED = ("schema", "levels", "season", "end", "predictor")  # attributes, without their last _


@stored("recent")
class Recent(NamedTuple):
    """What a model file keeps of the end of the training data: its forecast, a stream's contents, and its outlook."""

    forecast: Forecast | None
    stream: dict | None
    outlook: Kept | None = None


class Model(Estimator):
    """A forecaster.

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
    loss: str | None = None
    hierarchy: Sequence[Sequence[str]] | None = None
    hierarchy_: Hierarchy | None = None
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
        sums = () if self.hierarchy is None else levels_of(self.hierarchy, panel)
        with self._refitted(self.clone()) as fitted:
            fitted.levels_, fitted.season_ = levels, seasons[0] if seasons else panel.season
            fitted._adopt(panel)
            fitted.predictor_ = fitted._fit(panel)
            fitted.hierarchy_ = fitted._fit_sums(panel, sums) if sums else None
            fitted.notes_ += PanelPlanner(fitted.planning(), panel).scope().notes
        return self

    def _fit_sums(self, panel: Panel, levels: Levels) -> Hierarchy | None:
        """The sums get a model of their own with the same settings, since they are far smoother than their series."""
        model, pipeline = self.clone().set_params(hierarchy=None, training__checkpoint=None), self.pipeline()
        origins = Scope.together(panel, self.horizon, pipeline.future).origins
        return Hierarchy.fit(panel, origins, levels, pipeline, lambda sums: model.fit(sums).predictor_)

    def _adopt(self, panel: Panel) -> None:
        self.data_, self.schema_, self.end_ = panel, panel.schema, int(panel.ends.max())
        self._validation, self._recent = None, None

    def train_further(self, data: object) -> Self:
        """Learn from newer data, which should hold the history too. A baseline is simply fitted again."""
        return self.fit(self._matching(data))

    def predict(self, data: object = None, *, future: object = None, keep_ended: bool = False) -> Any:
        """Forecast from the end of each series of `data`, or of the data that `fit` was given.

        A series with no history yet is forecast from its peers, and one that has ended is left out with a warning.

        Args:
            future: A second file or frame with the known-ahead values; see `Panel.with_future`.
            keep_ended: Whether a series that has ended is forecast from its own end.

        Returns:
            A table of `series`, `time`, `target`, `forecast`, `lo_80`, `hi_80` and so on, and `median`.
        """
        planner = self._planner(data, future)
        return planner.joined(planner.forecast_tables(keep_ended))

    def predict_batches(
        self, data: object = None, *, future: object = None, keep_ended: bool = False
    ) -> Iterator[pd.DataFrame]:
        """What `predict` gives, some series at a time, for data that is larger than memory."""
        return self._planner(data, future).forecast_tables(keep_ended)

    def sample(self, data: object = None, n: int = 1000, *, future: object = None, seed: int = 0) -> Any:
        """Draw `n` joint paths, whose errors persist over time and move together across series as past errors did.

        Returns:
            A table of `series`, `time`, `target`, `path` and `value`. Counts are whole.
        """
        paths = (planner := self._planner(data, future)).paths(n, seed)
        if (rows := paths.series.whole.size * self.horizon * n) > MOST_VALUES:
            raise InputError(
                f"These paths would have {rows:,} rows; the limit in memory is {MOST_VALUES:,}. "
                "Lower n, use totals, or take the rows as they come from sample_batches."
            )
        return planner.joined(path_tables(paths, planner.schema))

    def sample_batches(
        self, data: object = None, n: int = 1000, *, future: object = None, seed: int = 0
    ) -> Iterator[pd.DataFrame]:
        """What `sample` gives, some series at a time."""
        planner = self._planner(data, future)
        return path_tables(planner.paths(n, seed), planner.schema)

    def totals(
        self,
        data: object = None,
        by: str | Sequence[str] | None = None,
        steps: int | str | None = None,
        *,
        future: object = None,
        levels: Sequence[float] | None = None,
        service: float | Sequence[float] = (),
        n: int = 1000,
        seed: int = 0,
    ) -> Any:
        """Forecast sums over groups of series, over the next steps, or both. The intervals come from joint paths.

        Args:
            by: The id or static columns that make the groups; `[]` for everything. By default each series stays apart.
            steps: How many steps to sum, or a static column that has that number for each series.
            levels: The intervals in per cent; by default the model's.
            service: Service levels in per cent. `service_95` is the total that is enough in 95% of the paths.
            n, seed: Those of `sample`.

        Returns:
            A table like that of `predict`, with the `by` columns in place of `series`. With `steps` it has a row for
            each group and target, whose `time` is the last step in the sum.
        """
        planner, service = self._planner(data, future), checked_levels(service, "service")
        levels = self.levels_ if levels is None else checked_levels(levels)
        paths = planner.paths(n, seed, together=by is not None)
        totals = Totals(paths.series.ids, paths.series.table(), self.horizon, by, steps)
        return planner.joined([totals.table(paths, planner.schema, levels, service)])

    def explain(self, data: object = None, *, future: object = None) -> Any:
        """Split each forecast into its level and trend, each cycle, the holidays and each `future` column.

        Returns:
            A table of `series`, `time`, `target`, `part` and `effect`. A step's effects add up to its `forecast`.
        """
        planner = self._planner(data, future)
        return planner.joined(planner.explanations())

    def explain_batches(self, data: object = None, *, future: object = None) -> Iterator[pd.DataFrame]:
        """What `explain` gives, some series at a time."""
        return self._planner(data, future).explanations()

    def planning(self) -> Fitted:
        """What the `planning` package needs of this model."""
        return Fitted(self.pipeline(), self._pipeline_for, self.hierarchy_, self.season_, self.loss in (None, "mse"))

    def _planner(self, data: object, future: object) -> Planner:
        fitted = self.planning()
        if data is None and self.data_ is None:
            forecast, _, kept = self._recent if self._recent and future is None else Recent(None, None)
            return KeptPlanner(fitted, forecast, kept)
        panel = with_plan(self._matching(data), future, self.horizon)
        for note in self._notes_on(panel):
            warnings.warn(note, DataWarning, stacklevel=3)
        return PanelPlanner(fitted, panel)

    def _notes_on(self, panel: Panel) -> list[str]:
        """What it makes of the steps of a panel that came after its training data."""
        return []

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
        if stepwise and self.hierarchy_:
            raise InputError(
                "A hierarchy is reconciled over all its series at once, so it cannot go a step at a time. "
                "Fit without hierarchy, or use predict."
            )
        return Pipeline(
            predictor or self.predictor_, self.schema_, self.horizon, self.levels_, self.nonnegative, self._means
        )

    def forecast_values(self, panel: Panel, origins: Origins) -> np.ndarray:
        """`Pipeline.values`, for a panel in memory. They are not reconciled."""
        return self._pipeline_for(panel, origins).values(panel, origins)

    def _pipeline_for(self, panel: Panel, origins: Origins) -> Pipeline:
        """The pipeline that can forecast a panel in memory from these origins."""
        return self.pipeline()

    def _matching(self, data: object) -> Panel:
        return self.pipeline().matching(self.data_ if data is None else data)

    def _require_horizon(self) -> None:
        require_counts(horizon=self.horizon)
        if self.horizon > LONGEST_HORIZON:
            raise InputError(f"horizon is {self.horizon:,}, but at most {LONGEST_HORIZON:,} steps can be forecast.")

    def require_future(self, panel: Panel) -> None:
        """Before a fit: raise unless the `future` columns that it would read have values for the horizon."""
        self._require_horizon()
        names = panel.roles.future if self._reads_future else ()
        scope = Scope.together if self.hierarchy else Scope.apart
        require_future(panel, scope(panel, self.horizon, names).origins, names, self.horizon)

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
        forecast = stream = kept = None
        with warnings.catch_warnings(action="ignore"):
            with suppress(InputError):  # the horizon's future values are not known yet
                planner = PanelPlanner(self.planning(), panel)
                ids, units, values = map(np.concatenate, zip(*planner.forecasts(), strict=True))
                forecast, kept = (ids, units, values), planner.kept()
            with suppress(InputError):  # it cannot stream
                stream = self.stream().contents()
        return Recent(forecast, stream, kept)

    def _fitted(self) -> dict:
        return {name: getattr(self, f"{name}_") for name in _STORED} | {"hierarchy": self.hierarchy_}

    def _restore(self, fitted: dict) -> None:
        self._require_horizon()
        for name in _STORED:
            setattr(self, f"{name}_", fitted[name])
        self.hierarchy_ = fitted.get("hierarchy")
        self.data_, self._validation, self._recent = None, fitted["validation"], fitted["recent"]
