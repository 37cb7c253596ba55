"""The interface that every forecaster shares, and the table that a forecast comes in."""

import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from recurra.data.files import to_backend
from recurra.data.panel import Panel, as_panel
from recurra.errors import FallbackWarning, InputError, counted, listing, require_counts, suggestion

LONGEST_HORIZON = 10_000


class Origins(NamedTuple):
    """Where forecasts are made from: a series' number and the last step seen, in that order."""

    series: np.ndarray
    places: np.ndarray

    def select(self, which: Any) -> "Origins":
        """Some of them."""
        return Origins(self.series[which], self.places[which])

    def by_series(self) -> list[tuple[int, slice]]:
        """Each series that has origins, and which they are."""
        series, firsts = np.unique(self.series, return_index=True)
        return [(int(s), slice(a, b)) for s, a, b in zip(series, firsts, [*firsts[1:], len(self.series)], strict=True)]


def bound_names(levels: Sequence[float]) -> list[str]:
    """`lo_80`, `hi_80` and so on."""
    return [f"{side}_{level:g}" for level in levels for side in ("lo", "hi")]


def bound_probabilities(levels: Sequence[float]) -> np.ndarray:
    """The quantile that each of `bound_names` stands for."""
    return np.array([0.5 + side * level / 200 for level in levels for side in (-1, 1)])


class Model(ABC):
    """A forecaster. Its constructor only stores its arguments; what `fit` learns ends in `_`.

    Attributes:
        levels_: The intervals' levels in per cent, from the narrowest.
        season_: Steps per cycle, as given or inferred.
        notes_: What `fit` decided that the user may want to know, in sentences.
    """

    horizon: int
    season: int | None
    levels: Sequence[float]
    nonnegative: bool
    data_: Panel
    levels_: tuple[float, ...]
    season_: int
    notes_: list[str]
    _uses: tuple[str, ...] = ()  # the roles of the covariates that it reads

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **settings: Any) -> Self:
        """Change the constructor's arguments."""
        for name, value in settings.items():
            if name not in (known := self.get_params()):
                raise InputError(f"{type(self).__name__} has no setting '{name}'.{suggestion(name, known)}")
            setattr(self, name, value)
        return self

    def clone(self) -> Self:
        """An unfitted model with the same settings."""
        return type(self)(**self.get_params())

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name].default)
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def fit(self, data: Any) -> Self:
        """Learn from a `Panel`, or from a frame or file whose columns need no naming.

        If this fails or is interrupted, the model stays as it was.
        """
        fitted, panel = self.clone(), as_panel(data)
        self._require_horizon()
        require_counts(season=1 if self.season is None else self.season)
        levels = np.atleast_1d(() if self.levels is None else self.levels)
        if len(levels) and (levels.dtype.kind not in "iuf" or not ((levels >= 1) & (levels < 100)).all()):
            raise InputError(f"levels must be in per cent, from 1 to below 100, such as (80, 95), not {self.levels!r}.")
        fitted.levels_ = tuple(map(float, np.unique(levels)))
        fitted.season_ = self.season or panel.season
        fitted.notes_ = []
        fitted.data_ = panel
        fitted._fit(panel)
        self.__dict__ = fitted.__dict__
        return self

    def predict(self, data: Any = None) -> Any:
        """Forecast from the end of each series of `data`, or of the data that `fit` was given.

        Returns:
            A table of `series`, `time`, `target`, `forecast`, and `lo_80`, `hi_80` and so on.
        """
        if not hasattr(self, "data_"):
            raise InputError(f"This {type(self).__name__} has not been fitted. Call fit first.")
        panel = self.data_ if data is None else self._matching(data)
        self.require_future(panel)
        origins = Origins(np.arange(len(panel)), panel.lengths - 1)
        table = self.forecast_table(panel, origins).drop(columns=["origin", "step"])
        return to_backend(table, panel.backend)

    def forecast_table(self, panel: Panel, origins: Origins) -> pd.DataFrame:
        """The forecast made at each origin from the data up to it: a row per origin, target and step."""
        values = self._forecast(panel, origins)
        if self.nonnegative:
            negative = np.cumsum(np.r_[np.zeros((1, panel.y.shape[1])), panel.y < 0], axis=0)
            first = panel.grid.offsets[origins.series]
            never = negative[first + origins.places + 1] == negative[first]
            values = np.where(never[..., None, None], values.clip(min=0), values)
        point = values[..., :1]
        values[..., 1::2] = np.minimum.accumulate(np.minimum(values[..., 1::2], point), axis=-1)
        values[..., 2::2] = np.maximum.accumulate(np.maximum(values[..., 2::2], point), axis=-1)

        origin, target, step = np.indices(values.shape[:3]).reshape(3, -1)
        units = panel.units(*origins)
        columns = {
            "series": pd.Index(panel.ids)[origins.series[origin]],
            "origin": panel.axis.times(units)[origin],
            "time": panel.axis.times(units[origin] + (step + 1) * panel.axis.step),
            "step": step + 1,
            "target": pd.Index(panel.roles.targets)[target],
        }
        names = ["forecast", *bound_names(self.levels_)]
        return pd.DataFrame(columns | dict(zip(names, values.reshape(-1, len(names)).T, strict=True)))

    def _matching(self, data: Any) -> Panel:
        fitted = self.data_
        panel = data if isinstance(data, Panel) else fitted.like(data)
        if str(panel.axis) != str(fitted.axis):
            raise InputError(
                f"The model was fitted on data {fitted.axis}, but this is {panel.axis}. Set its freq, or fit again."
            )
        for role in ("targets", *self._uses):
            wanted, given = getattr(fitted.roles, role), getattr(panel.roles, role)
            if wanted != given if role == "targets" else set(wanted) - set(given):
                raise InputError(
                    f"The model was fitted with {role} {listing(wanted)}, but this data has {listing(given) or 'none'}."
                )
            for name in wanted:
                if (name in fitted.roles.categorical) != (name in panel.roles.categorical):
                    kind = (
                        "labels: name it in categorical="
                        if name in fitted.roles.categorical
                        else "numbers, but here it has labels"
                    )
                    raise InputError(f"The model was fitted with column '{name}' as {kind}.")
        return panel

    def _require_horizon(self) -> None:
        require_counts(horizon=self.horizon)
        if self.horizon > LONGEST_HORIZON:
            raise InputError(f"horizon is {self.horizon:,}, but at most {LONGEST_HORIZON:,} steps can be forecast.")

    def require_future(self, panel: Panel) -> None:
        """Raise unless the `future` columns that this model reads have values for its horizon."""
        self._require_horizon()
        for name in panel.roles.future if "future" in self._uses else ():
            series, places = np.arange(len(panel))[:, None], panel.lengths[:, None] + np.arange(self.horizon)
            if (absent := np.isnan(panel.take(panel.grid.values[name], series, places))).any():
                i, step = np.unravel_index(absent.argmax(), absent.shape)
                when = panel.axis.label(panel.units(i, places[i, step]))
                of = f" in series '{panel.ids[i]}'" if len(panel) > 1 else ""
                raise InputError(
                    f"In {panel.source}, future column '{name}' has no value for {when}{of}, "
                    f"which is within the horizon of {counted(self.horizon, 'step')}. Add rows for the horizon with an "
                    f"empty target and a value for '{name}', or make it a past column."
                )

    def _require_steps(self, panel: Panel, needed: int) -> None:
        if (longest := panel.lengths.max()) < needed:
            raise InputError(
                f"There is too little data in {panel.source}: with a horizon of {self.horizon}, "
                f"{type(self).__name__} needs a "
                f"series of at least {needed} steps, and the longest has {longest}. Give more history, or "
                "shorten the horizon."
            )

    def _warn_of_fallback(self, panel: Panel, series: np.ndarray, reason: str, method: str = "naive") -> None:
        if len(names := panel.ids[np.unique(series)]):
            message = f"Used the {method} forecast for {counted(len(names), 'series')} {reason}: {listing(names)}."
            warnings.warn(message, FallbackWarning, stacklevel=5)

    @abstractmethod
    def _fit(self, panel: Panel) -> None: ...

    @abstractmethod
    def _forecast(self, panel: Panel, origins: Origins) -> np.ndarray:
        """`(origins, targets, horizon, point and bounds)`. No target or past value after an origin may count."""
