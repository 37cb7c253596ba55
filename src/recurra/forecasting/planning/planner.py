"""Answers a planner's questions about some data."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from recurra.data.axis import Time
from recurra.data.panel import Panel
from recurra.data.schema import Schema
from recurra.errors import DataWarning, InputError
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.pipeline import Pipeline, require_future
from recurra.forecasting.planning import marginals
from recurra.forecasting.planning.dependence import Dependence
from recurra.forecasting.planning.explanation import explained, explanation_table
from recurra.forecasting.planning.floor import notes_on_the_floor
from recurra.forecasting.planning.outlook import Adjustments, FittedModel, Outlook
from recurra.forecasting.planning.past_errors import dependence_of
from recurra.forecasting.planning.paths import Paths, require_paths
from recurra.forecasting.planning.scope import Scope, origin_unit, shares_an_end
from recurra.forecasting.predictors.runner import Origins
from recurra.io.batches import Batches
from recurra.io.files import to_backend

NO_DATA = "This model file does not hold the data. Pass it, as in predict(data)."


class Planner(ABC):
    """The tables of a fitted model for some data.

    Attributes:
        backend: The kind of frame that the data came in.
    """

    def __init__(self, fitted: FittedModel, schema: Schema, backend: str) -> None:
        self.fitted, self.pipeline, self.schema, self.backend = fitted, fitted.pipeline, schema, backend

    @abstractmethod
    def forecasts(self, asked: Pipeline, steps: int, keep_ended: bool) -> Iterator[pd.DataFrame]:
        """The rows of `Model.predict` for the first `steps`, with the columns of `asked`, some series at a time."""

    @abstractmethod
    def explanations(self) -> Iterator[pd.DataFrame]:
        """The rows of `Model.explain`, some series at a time."""

    @abstractmethod
    def joint(self, together: bool = False) -> Outlook:
        """Its series share one origin if they must be `together`, or if they run up to one present."""

    @abstractmethod
    def paths(self, n: int, seed: int, together: bool = False) -> Paths:
        """The paths of the `joint` outlook."""

    def joined(self, tables: Iterable[pd.DataFrame]) -> object:
        """One table, in the kind of frame that the data came in."""
        return to_backend(pd.concat(tables, ignore_index=True), self.backend)


class PanelPlanner(Planner):
    """For a panel, which may be mapped.

    Args:
        origin: The time that all series are forecast from, if the user gave one. The panel has no value after it.
        dependences: Those that earlier calls have estimated for this model and panel, by `together`. It adds to them.
    """

    def __init__(
        self,
        fitted: FittedModel,
        panel: Panel,
        origin: Time | None = None,
        dependences: dict[bool, Dependence] | None = None,
    ) -> None:
        super().__init__(fitted, panel.schema, panel.backend)
        self.panel, self.origin = panel, origin
        self._joint: dict[bool, Outlook] = {}
        self._dependences = {} if dependences is None else dependences

    def scope(self, together: bool = False, keep_ended: bool = False, steps: int | None = None) -> Scope:
        """The series that are forecast, over the horizon or its first `steps`. A hierarchy always has one origin."""
        panel, horizon, future = self.panel, self.pipeline.horizon, self.pipeline.future
        if self.origin is not None:
            return Scope.at(panel, origin_unit(panel, self.origin), future)
        if self.fitted.hierarchy and keep_ended:
            raise InputError("A hierarchy adds up its series at one time, so it cannot keep those that have ended.")
        if together or self.fitted.hierarchy:
            return Scope.together(panel, horizon, future, steps)
        return Scope.apart(panel, horizon, future, steps, keep_ended)

    def outlook(self, together: bool = False, keep_ended: bool = False, steps: int | None = None) -> Outlook:
        steps = steps or self.pipeline.horizon
        origins, notes = self.scope(together, keep_ended, steps)
        require_future(self.panel, origins, self.pipeline.future, steps)
        outlook = Outlook(self.fitted, self.panel, origins, self.panel.upcoming)
        for note in notes + notes_on_the_floor(outlook, steps):
            warnings.warn(note, DataWarning, stacklevel=2)
        return outlook

    def forecasts(self, asked: Pipeline, steps: int, keep_ended: bool) -> Iterator[pd.DataFrame]:
        outlook = self.outlook(keep_ended=keep_ended, steps=steps)
        outlook.prepare()

        def table(numbers: np.ndarray) -> pd.DataFrame:
            values = asked.values(outlook.forecast(numbers, asked.predictor.probabilities))
            return asked.table(outlook.ids[numbers], outlook.units[numbers], values[:, :, :steps], self.schema)

        return Batches([outlook.job(table)])

    def explanations(self) -> Iterator[pd.DataFrame]:
        outlook = self.outlook()
        for numbers in outlook.parts():
            parts = explained(outlook, numbers)
            yield explanation_table(outlook.ids[numbers], outlook.units[numbers], parts, self.schema)

    def joint(self, together: bool = False) -> Outlook:
        if together not in self._joint:
            self._joint[together] = self.outlook(together or shares_an_end(self.panel, self.pipeline.horizon))
        return self._joint[together]

    def paths(self, n: int, seed: int, together: bool = False) -> Paths:
        require_paths(n, seed, self.pipeline.horizon, len(self.pipeline.targets))
        outlook = self.joint(together)

        def source(order: np.ndarray) -> Iterator[tuple[np.ndarray, Distribution]]:
            return ((numbers, outlook.forecast(numbers, marginals.PROBABILITIES)) for numbers in outlook.parts(order))

        series = outlook.series()
        if together not in self._dependences:
            self._dependences[together] = dependence_of(outlook, series)
        return Paths(series, self._dependences[together], source, self.pipeline.horizon, n, seed)


class Reconciler:
    """Reconciles a backtest's forecasts. At each origin it sees the data up to there alone, as `predict` would."""

    def __init__(self, fitted: FittedModel, panel: Panel) -> None:
        self.fitted, self.panel = fitted, panel
        self._found: dict[int, tuple[pd.Index, Adjustments]] = {}

    def __call__(self, found: Distribution, ids: np.ndarray, units: np.ndarray) -> Distribution:
        """The forecasts of these series at these origins, changed in place."""
        for unit in np.unique(units).tolist() if self.fitted.hierarchy else ():
            known, adjustments = self._found.get(unit) or self._found.setdefault(unit, self._at(unit))
            rows = np.flatnonzero((units == unit) & pd.Index(ids).isin(known))
            own = marginals.rows_of(found, rows)
            moved = adjustments.applied(own, known.get_indexer(ids[rows]), self.fitted.pipeline.limits)
            found.mean[rows], found.quantiles[rows] = moved.mean, moved.quantiles
        return found

    def _at(self, unit: int) -> tuple[pd.Index, Adjustments]:
        panel = self.panel.cut((unit - self.panel.grid.starts) // self.panel.axis.step + 1)
        series = PanelPlanner(self.fitted, panel).scope().origins.series
        outlook = Outlook(self.fitted, panel, Origins(series, (unit - panel.grid.starts[series]) // panel.axis.step))
        assert outlook.adjustments is not None
        return pd.Index(outlook.ids), outlook.adjustments
