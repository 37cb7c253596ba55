"""Answers a planner's questions, from data or from what a model file keeps of the training data."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.data.schema import Schema
from recurra.errors import DataWarning, InputError
from recurra.forecasting.pipeline import require_future
from recurra.forecasting.planning import marginals
from recurra.forecasting.planning.explanation import Parts, explained, explanation_table
from recurra.forecasting.planning.outlook import Fitted, Outlook
from recurra.forecasting.planning.paths import LONGEST_HORIZON, Paths, Series, require_paths
from recurra.forecasting.planning.scope import Scope, shares_an_end
from recurra.forecasting.predictors.runner import Origins
from recurra.io.files import to_backend
from recurra.store.records import stored

_NO_DATA = "A model file does not hold the data. Pass it, as in {}(data)."


@stored("kept outlook")
class Kept(NamedTuple):
    """What `sample`, `totals` and `explain` need of the training data.

    Attributes:
        point, bounds: The first column and the others of the series' values at `marginals.LEVELS`.
        parts: Those of the forecast that the file keeps.
    """

    series: Series
    point: np.ndarray
    bounds: np.ndarray
    parts: Parts


Forecast = tuple[np.ndarray, np.ndarray, np.ndarray]  # the series, the units of their origins, and the values


class Planner(ABC):
    """The tables of a fitted model for some data.

    Attributes:
        backend: The kind of frame that the data came in.
    """

    def __init__(self, fitted: Fitted, schema: Schema, backend: str) -> None:
        self.fitted, self.pipeline, self.schema, self.backend = fitted, fitted.pipeline, schema, backend

    @abstractmethod
    def forecasts(self, keep_ended: bool = False) -> Iterator[Forecast]:
        """Some series at a time."""

    @abstractmethod
    def explanations(self) -> Iterator[pd.DataFrame]:
        """The rows of `Model.explain`, some series at a time."""

    @abstractmethod
    def paths(self, n: int, seed: int, together: bool = False) -> Paths:
        """The paths of series that share one origin if they must be `together`, or if they run up to one present."""

    def forecast_tables(self, keep_ended: bool) -> Iterator[pd.DataFrame]:
        """The rows of `Model.predict`, some series at a time."""
        return (self.pipeline.table(*forecast, self.schema) for forecast in self.forecasts(keep_ended))

    def joined(self, tables: Iterable[pd.DataFrame]) -> object:
        """One table, in the kind of frame that the data came in."""
        return to_backend(pd.concat(tables, ignore_index=True), self.backend)


class PanelPlanner(Planner):
    """For a panel, which may be mapped."""

    def __init__(self, fitted: Fitted, panel: Panel) -> None:
        super().__init__(fitted, panel.schema, panel.backend)
        self.panel = panel

    def scope(self, together: bool = False, keep_ended: bool = False) -> Scope:
        """The series that are forecast. Those of a hierarchy always have one origin."""
        if self.fitted.hierarchy and keep_ended:
            raise InputError("A hierarchy adds up its series at one time, so it cannot keep those that have ended.")
        if together or self.fitted.hierarchy:
            return Scope.together(self.panel, self.pipeline.horizon, self.pipeline.future)
        return Scope.apart(self.panel, self.pipeline.horizon, self.pipeline.future, keep_ended)

    def outlook(self, together: bool = False, keep_ended: bool = False) -> Outlook:
        origins, notes = self.scope(together, keep_ended)
        require_future(self.panel, origins, self.pipeline.future, self.pipeline.horizon)
        for note in notes:
            warnings.warn(note, DataWarning, stacklevel=2)
        return Outlook(self.fitted, self.panel, origins, self.panel.upcoming)

    def forecasts(self, keep_ended: bool = False) -> Iterator[Forecast]:
        outlook = self.outlook(keep_ended=keep_ended)
        for numbers in outlook.parts():
            yield outlook.ids[numbers], outlook.units[numbers], outlook.values(numbers, self.pipeline.levels)

    def explanations(self) -> Iterator[pd.DataFrame]:
        outlook = self.outlook()
        for numbers in outlook.parts():
            parts = explained(outlook, numbers)
            yield explanation_table(outlook.ids[numbers], outlook.units[numbers], parts, self.schema)

    def _joint(self, together: bool = False) -> Outlook:
        return self.outlook(together or shares_an_end(self.panel, self.pipeline.horizon))

    def paths(self, n: int, seed: int, together: bool = False) -> Paths:
        require_paths(n, seed, self.pipeline.horizon, len(self.pipeline.targets))
        outlook = self._joint(together)

        def source(order: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            return ((numbers, outlook.values(numbers)) for numbers in outlook.parts(order))

        return Paths(outlook.series(), source, self.pipeline.horizon, n, seed)

    def kept(self) -> Kept | None:
        """For a model file. None if the horizon is too long for paths."""
        if self.pipeline.horizon > LONGEST_HORIZON:
            return None
        joint, apart = self._joint(), self.outlook()
        values = (joint.values(numbers) for numbers in joint.parts())
        point, bounds = zip(*((each[..., :1].copy(), each[..., 1:].astype(np.float32)) for each in values), strict=True)
        parts = explained(apart, np.arange(len(apart.ids)))
        return Kept(joint.series(), np.concatenate(point), np.concatenate(bounds), parts)


class KeptPlanner(Planner):
    """For a loaded model that is given no data."""

    def __init__(self, fitted: Fitted, forecast: Forecast | None, kept: Kept | None) -> None:
        super().__init__(fitted, fitted.pipeline.schema, "pandas")
        self._forecast, self._kept = forecast, kept

    def forecasts(self, keep_ended: bool = False) -> Iterator[Forecast]:
        if self._forecast is None or keep_ended:
            raise InputError(_NO_DATA.format("predict"))
        yield self._forecast

    def explanations(self) -> Iterator[pd.DataFrame]:
        if self._forecast is None or self._kept is None:
            raise InputError(_NO_DATA.format("explain"))
        yield explanation_table(*self._forecast[:2], self._kept.parts, self.schema)

    def paths(self, n: int, seed: int, together: bool = False) -> Paths:
        require_paths(n, seed, self.pipeline.horizon, len(self.pipeline.targets))
        if (kept := self._kept) is None or (together and np.ptp(kept.series.units)):
            raise InputError(_NO_DATA.format("totals" if together else "sample"))

        def source(order: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            yield order, np.concatenate([kept.point[order], kept.bounds[order]], axis=-1)

        return Paths(kept.series, source, self.pipeline.horizon, n, seed)


class Reconciler:
    """Reconciles a backtest's forecasts. At each origin it sees the data up to there alone, as `predict` would."""

    def __init__(self, fitted: Fitted, panel: Panel) -> None:
        self.fitted, self.panel = fitted, panel
        self._found: dict[int, tuple[pd.Index, np.ndarray, np.ndarray]] = {}

    def __call__(self, values: np.ndarray, ids: np.ndarray, units: np.ndarray) -> np.ndarray:
        """The `values` of these series at these origins."""
        for unit in np.unique(units).tolist() if self.fitted.hierarchy else ():
            known, means, nonnegative = self._found.get(unit) or self._found.setdefault(unit, self._at(unit))
            rows = np.flatnonzero(units == unit)
            rows, own = rows[(own := known.get_indexer(ids[rows])) >= 0], own[own >= 0]
            values[rows] = marginals.with_point(values[rows], means[own], nonnegative[own])
        return values

    def _at(self, unit: int) -> tuple[pd.Index, np.ndarray, np.ndarray]:
        panel = self.panel.cut((unit - self.panel.grid.starts) // self.panel.axis.step + 1)
        series = PanelPlanner(self.fitted, panel).scope().origins.series
        outlook = Outlook(self.fitted, panel, Origins(series, (unit - panel.grid.starts[series]) // panel.axis.step))
        assert outlook.reconciled is not None
        return pd.Index(outlook.ids), outlook.reconciled, outlook.nonnegative
