"""The models of sktime and statsforecast in a backtest. They are known by their methods, so neither is imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from recurra.data.panel import Panel
from recurra.errors import InputError, require_counts
from recurra.forecasting.checks import checked_levels
from recurra.forecasting.distribution import Distribution, bound_probabilities
from recurra.forecasting.evaluation.libraries import Caller, Case, caller_type, regular_index
from recurra.forecasting.model import Model
from recurra.forecasting.pipeline import Pipeline, warn_of_fallbacks
from recurra.forecasting.predictors.naive import RandomWalk
from recurra.forecasting.predictors.runner import Origins


def adopted(models: Mapping[str, object], horizon: int | None) -> dict[str, Model]:
    """Our models as they are, and the others with the levels of ours and, unless one is given, their horizon."""
    ours = {name: model for name, model in models.items() if isinstance(model, Model)}
    others = {name: model for name, model in models.items() if name not in ours}
    if not models or not all(map(caller_type, others.values())):
        raise InputError(
            "Give the models first, as in backtest({'lstm': Forecaster(14)}, data). Each is a forecaster of Recurra "
            "or sktime, or one of statsforecast.models."
        )
    for model in ours.values():
        require_counts(horizon=model.horizon)
    if horizon is None:
        if not ours:
            raise InputError("The models of sktime and statsforecast have no horizon of their own. Give horizon=.")
        horizon = max(model.horizon for model in ours.values())
    elif not others:
        raise InputError("horizon is for the models of sktime and statsforecast. Ours each have their own.")
    require_counts(horizon=horizon)
    levels = sorted({level for model in ours.values() for level in checked_levels(model.levels)})
    wrapped = {name: Foreign(model, horizon, levels if ours else Model.levels) for name, model in others.items()}
    return {name: (ours | wrapped)[name] for name in models}


class Foreign(Model):
    """Another library's model, fitted on each series by itself. Where it fails, it is seasonal naive.

    Only a backtest makes one, since it has no state that could be saved or streamed.
    """

    def __init__(self, model: Any, horizon: int, levels: Sequence[float]) -> None:
        self.model = model
        self.horizon = horizon
        self.levels = levels

    def _fit(self, panel: Panel) -> RandomWalk:
        self._callers: dict[object, Caller] = {}
        return RandomWalk.fit(panel, self.horizon, self.season_)

    def _pipeline_for(self, panel: Panel, origins: Origins) -> Pipeline:
        limits = self._limits(self.schema_)
        return ForeignPipeline(self.predictor_, self.schema_, self.horizon, limits, False, self.levels_, foreign=self)

    def values_after(self, panel: Panel, series: int, position: int) -> np.ndarray:
        """`(horizon, targets, columns)` from one origin: the point forecast, then the bounds, or NaN without any."""
        name = panel.ids[series]
        if name not in self._callers:
            kind = caller_type(self.model)
            assert kind is not None
            self._callers[name] = kind(self.model, self.levels_)
        return self._callers[name].forecast(_case(panel, series, position + 1, self.horizon))


@dataclass(eq=False)
class ForeignPipeline(Pipeline):
    """Makes tables of a foreign model's forecasts. Its own predictor is the fallback."""

    foreign: Foreign = field(kw_only=True)

    def forecast(self, panel: Panel, origins: Origins) -> Distribution:
        probabilities = self.predictor.probabilities
        columns = [(0.5, *bound_probabilities(self.levels)).index(each) for each in probabilities]
        values = np.full((len(origins.series), self.horizon, len(self.targets), len(columns)), np.nan)
        reason = "its forecast has missing values"
        for row, (series, position) in enumerate(zip(*origins, strict=True)):
            try:
                values[row] = self.foreign.values_after(panel, series, position)[..., columns]
            except Exception as error:  # statsforecast raises this very type
                reason = f"{type(error).__name__}: {error}"
        quantiles = torch.from_numpy(values).transpose(1, 2)
        found = Distribution(quantiles[..., probabilities.index(0.5)].clone(), quantiles, probabilities)

        failed = ~np.isfinite(found.mean.numpy()).all(axis=(1, 2))
        name = type(self.foreign.model).__name__
        if failed.all():
            raise InputError(f"{name} could forecast none of the series in {panel.source}: {reason}")
        if failed.any():
            fallback = super().forecast(panel, origins.select(failed))
            found.mean[failed], found.quantiles[failed] = fallback.mean, fallback.quantiles
            message = f"Used the seasonal naive forecast for {{}} that {name} could not fit"
            warn_of_fallbacks({message: failed}, panel.ids[origins.series])
        return found


def _case(panel: Panel, series: int, length: int, horizon: int) -> Case:
    """A series' first steps. Most models take no missing values, so those are filled from what is known by then."""
    positions = np.arange(length + horizon)
    rows = np.full(len(positions), series)
    times = regular_index(panel.axis, panel.units(rows, positions))
    numeric = [name for name in panel.roles.future if name not in panel.roles.categorical]
    y = pd.DataFrame(panel.history(series)[:length], times[:length], list(panel.roles.targets))
    X = pd.DataFrame({name: panel.take(panel.grid.values[name], rows, positions) for name in numeric}, times)
    return Case(y.interpolate(limit_direction="both"), X.interpolate(limit_direction="both"))
