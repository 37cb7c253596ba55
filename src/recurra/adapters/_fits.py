"""What the adapters share. Other libraries name the horizon and the quantiles only when they ask for a forecast."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.errors import InputError
from recurra.forecasting.checks import checked_quantiles
from recurra.forecasting.forecaster import Forecaster
from recurra.forecasting.model import Model
from recurra.forecasting.planning.planner import Reconciler
from recurra.forecasting.planning.plans import carried_on
from recurra.forecasting.predictors.runner import Origins


def template_of(model: object) -> Model:
    """The forecaster that the user gave an adapter, or the default."""
    if model is None:
        return Forecaster(1)
    if not isinstance(model, Model):
        raise InputError(f"model must be one of Recurra's forecasters, such as Forecaster(14), not {model!r}.")
    return model


class Fits:
    """Copies of a forecaster, fitted on one panel: the first at once, and one for each longer horizon asked for.

    Attributes:
        first: The copy whose horizon is the template's, or the `steps` if those are more.
    """

    def __init__(self, template: Model, panel: Panel, steps: int = 1) -> None:
        self.panel = panel
        self.first = template.clone().set_params(horizon=max(template.horizon, steps)).fit(panel)
        self._by_horizon = {self.first.horizon: self.first}

    def like(self, data: object) -> Panel:
        """Newer data, read as the panel was."""
        return self.first.pipeline().matching(data)

    def values(
        self, panel: Panel, ids: np.ndarray, times: pd.Index, cutoffs: pd.Index, probabilities: Sequence[float]
    ) -> np.ndarray:
        """Forecast each of these series at its time, from the data up to its cutoff.

        A time that is not after its cutoff is forecast from the step before it.

        Returns:
            `(rows, targets, columns)`: the point forecast, the quantiles and the median. They are NaN where the series
            has no earlier value.
        """
        checked_quantiles(probabilities)
        series = pd.Index(panel.ids).get_indexer(ids)
        positions, ends = (
            (panel.axis.units(each) - panel.grid.starts[series]) // panel.axis.step for each in (times, cutoffs)
        )
        origins = np.minimum(ends, positions - 1)
        usable = (series >= 0) & (origins >= 0)
        ahead = positions > ends
        self._require_future(panel, series[usable & ahead], positions[usable & ahead])
        found = np.full((len(ids), len(panel.roles.targets), len(probabilities) + 2), np.nan)
        for rows in map(np.flatnonzero, (usable & ~ahead, usable & ahead)):
            if len(rows):
                steps = positions[rows] - origins[rows]
                distinct, which = np.unique([series[rows], origins[rows]], axis=1, return_inverse=True)
                values = _forecast(self._reaching(int(steps.max())), panel, Origins(*distinct), tuple(probabilities))
                found[rows] = values[which.ravel(), :, steps - 1]
        return found

    def _require_future(self, panel: Panel, series: np.ndarray, positions: np.ndarray) -> None:
        """Raise unless the known-ahead columns that the model reads have values at these steps."""
        for name in self.first.pipeline().future:
            absent = np.flatnonzero(np.isnan(panel.take(panel.grid.values[name], series, positions)))
            if len(absent):
                row = absent[0]
                when = panel.axis.label(panel.units(series[row], positions[row]))
                raise InputError(
                    f"The column '{name}' has no value for {when} in series '{panel.ids[series[row]]}'. The model "
                    "takes it as known ahead, so give it for each time that is forecast, or fit with it as a past one."
                )

    def _reaching(self, steps: int) -> Model:
        horizon = max(self.first.horizon, steps)
        if horizon not in self._by_horizon:
            self._by_horizon[horizon] = self.first.clone().set_params(horizon=horizon).fit(self.panel)
        return self._by_horizon[horizon]


def _forecast(model: Model, panel: Panel, origins: Origins, probabilities: tuple[float, ...]) -> np.ndarray:
    """`Pipeline.values`, reconciled. As in `predict`, the known-ahead values need not reach the end of the horizon."""
    fitted = model.planning()
    if np.array_equal(origins.series, np.arange(len(panel))):  # one origin for each series
        panel = carried_on(panel, origins, fitted.pipeline.future, model.horizon)
    pipeline = fitted.pipeline_for(panel, origins).at((), quantiles=probabilities)
    found = pipeline.forecast(panel, origins)
    return pipeline.values(Reconciler(fitted, panel)(found, panel.ids[origins.series], panel.units(*origins)))
