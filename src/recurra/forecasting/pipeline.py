"""`Pipeline`: from data to tables of forecasts, around a fitted predictor."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
from torch import Tensor

from recurra.data.calendar import warn_of_uncovered_years
from recurra.data.clock import ranges
from recurra.data.panel import Panel
from recurra.data.schema import Schema
from recurra.errors import FallbackWarning, InputError, counted, listing
from recurra.forecasting.distribution import Distribution, Probabilities, bound_names, bound_probabilities
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.bounded import Bounded
from recurra.forecasting.predictors.censored import reading_flags
from recurra.forecasting.predictors.limits import Limits
from recurra.forecasting.predictors.runner import NUMBERS_AT_ONCE, Origins, forecast
from recurra.forecasting.predictors.steps import StepMaker
from recurra.io.notes import Listed


@dataclass(eq=False)
class Pipeline:
    """What `predict`, the backtest, streams and the export need of a fitted forecaster.

    Attributes:
        means: Whether the point forecast is the mean of the quantiles, and not the `inner` predictor's own.
        levels, quantiles: The intervals in per cent, and the probabilities of any further quantiles.
        predictor: The `inner` one, within the `limits`.
        past, future, static: The covariates that the predictor reads, in the order of the training data.
        columns: The names of the values in a forecast, in the order of `Bounded.columns`.
    """

    inner: Predictor
    schema: Schema
    horizon: int
    limits: Limits
    means: bool
    levels: Sequence[float]
    quantiles: Probabilities = ()

    def __post_init__(self) -> None:
        shown = (*bound_probabilities(self.levels), *self.quantiles)
        self.predictor = Bounded(reading_flags(self.inner, self.schema), shown, self.limits, self.means)
        self.targets, self.reads = self.schema.roles.targets, self.predictor.reads
        self.past, self.future, self.static = (
            tuple(name for name in getattr(self.schema.roles, role) if name in getattr(self.reads, role))
            for role in ("past", "future", "static")
        )
        self.columns = ["forecast", *bound_names(self.levels), *(f"q_{each}" for each in self.quantiles), "median"]

    def at(
        self, levels: Sequence[float], predictor: Predictor | None = None, quantiles: Probabilities = ()
    ) -> "Pipeline":
        """This pipeline with other levels and quantiles, and around another predictor if one is given."""
        return replace(self, inner=predictor or self.inner, levels=levels, quantiles=quantiles)

    def matching(self, data: object) -> Panel:
        """`data` as a panel like the training data, or an error that says how it differs."""
        fitted = self.schema
        panel = Panel.like(data, fitted)
        if str(panel.axis) != str(fitted.axis):
            raise InputError(
                f"The model was fitted on data {fitted.axis}, but this is {panel.axis}. Set its freq, or fit again."
            )
        for role in ("targets", "past", "future", "static"):
            wanted, given = getattr(self, role), getattr(panel.roles, role)
            if wanted != given if role == "targets" else set(wanted) - set(given):
                raise InputError(
                    f"The model was fitted with {role} {listing(wanted)}, but this data has {listing(given) or 'none'}."
                )
            for name in wanted:
                if (labelled := name in fitted.roles.categorical) != (name in panel.roles.categorical):
                    kind = "labels: name it in categorical=" if labelled else "numbers, but here it has labels"
                    raise InputError(f"The model was fitted with column '{name}' as {kind}.")
        self.limits.check(panel)
        return panel

    def values(self, found: Distribution) -> np.ndarray:
        """A forecast at this pipeline's probabilities, as `(origins, targets, horizon, columns)`."""
        return self.predictor.columns(found).numpy()

    def forecast(self, panel: Panel, origins: Origins) -> Distribution:
        """With a row for each origin, each from the data up to that origin."""
        if self.reads.vocabularies or self.reads.ranges:
            ends = np.zeros(len(panel), int)
            np.maximum.at(ends, origins.series, origins.positions + 1 + self.horizon)
            rows = ranges(panel.grid.offsets[:-1], np.minimum(ends, np.diff(panel.grid.offsets)))
            StepMaker(self.reads, panel.axis).warn_of_news_in(panel.grid, rows)
        if self.reads.holidays:
            first, last = (panel.units(*origins).max() + steps * panel.axis.step for steps in (1, self.horizon))
            warn_of_uncovered_years(self.reads.holidays, panel.axis, first, last)
        distribution, fallbacks = forecast(self.predictor, panel, origins, self.horizon)
        warn_of_fallbacks(fallbacks, panel.ids[origins.series])
        return distribution

    def table(
        self,
        ids: Sequence | np.ndarray,
        units: np.ndarray,
        values: np.ndarray,
        schema: Schema,
        *,
        origins: bool = False,
    ) -> pd.DataFrame:
        """The `values` of these series, forecast at these units of time, with a row for each target and step ahead.

        Args:
            schema: That of the data which they come from.
            origins: Whether to add the columns `origin` and `step`.
        """
        axis = schema.axis
        origin, target, step = np.indices(values.shape[:3]).reshape(3, -1)
        columns = {"series": pd.Index(ids).take(origin)} | ({"origin": axis.times(units)[origin]} if origins else {})
        columns["time"] = axis.times(units[origin] + (step + 1) * axis.step)
        columns |= ({"step": step + 1} if origins else {}) | {"target": pd.Index(self.targets).take(target)}
        columns |= dict(zip(self.columns, values.reshape(-1, len(self.columns)).T, strict=True))
        return schema.with_id_columns(pd.DataFrame(columns))


def warn_of_fallbacks(fallbacks: Mapping[str, Tensor | np.ndarray], ids: Sequence | np.ndarray) -> None:
    """Give one warning for each kind of `Predictor.fallbacks`. `ids` has the series of each row."""
    for message, rows in fallbacks.items():
        if names := [ids[row] for row in np.asarray(rows).nonzero()[0].tolist()]:
            warnings.warn(Listed(message, names), FallbackWarning, stacklevel=2)


def require_future(panel: Panel, origins: Origins, names: Sequence[str], horizon: int) -> None:
    """Raise unless these `future` columns have values for the horizon after each origin."""
    size = max(1, NUMBERS_AT_ONCE // horizon)
    for first, name in product(range(0, len(origins.series), size), names):
        series, ends = origins.select(slice(first, first + size))
        positions = ends[:, None] + 1 + np.arange(horizon)
        if (absent := np.isnan(panel.take(panel.grid.values[name], series[:, None], positions))).any():
            i, step = np.unravel_index(absent.argmax(), absent.shape)
            when = panel.axis.label(panel.units(series[i], positions[i, step]))
            of = f" in series '{panel.ids[series[i]]}'" if len(panel) > 1 else ""
            raise InputError(
                f"In {panel.source}, future column '{name}' has no value for {when}{of}, "
                f"which is within the horizon of {counted(horizon, 'step')}. Add rows for the horizon with an "
                f"empty target and a value for '{name}', or make it a past column. The values may also come in a "
                "second table: future= of predict (--plan)."
            )
