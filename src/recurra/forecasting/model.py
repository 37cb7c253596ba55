"""The interface that every forecaster shares, and the table that a forecast comes in."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from recurra.data.axis import Axis
from recurra.data.grid import ranges
from recurra.data.panel import Panel, Schema, as_panel
from recurra.errors import FallbackWarning, InputError, counted, listing, require_counts
from recurra.estimator import Estimator
from recurra.forecasting.validation import Validation
from recurra.io.files import to_backend
from recurra.store import storage
from recurra.store.records import stored

if TYPE_CHECKING:
    from recurra.forecasting.live import Live
    from recurra.forecasting.stream import Stream

LONGEST_HORIZON = 10_000
_SHARED = ("schema", "levels", "season", "end", "relative_change")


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
        return [(int(s), slice(a, b)) for s, a, b in zip(series, firsts, [*firsts[1:], len(self.series)], strict=False)]


def bound_names(levels: Sequence[float]) -> list[str]:
    """`lo_80`, `hi_80` and so on."""
    return [f"{side}_{level:g}" for level in levels for side in ("lo", "hi")]


def bound_probabilities(levels: Sequence[float]) -> np.ndarray:
    """The quantile that each of `bound_names` stands for."""
    return np.array([0.5 + side * level / 200 for level in levels for side in (-1, 1)])


def in_order(values: Any, never_negative: Any) -> Any:
    """The point and bounds on the last axis, nested, and not below 0 for the `(batch, targets)` that never were."""
    values = np.maximum(values, np.where(never_negative, 0, -np.inf)[..., None, None])
    parts = [values[..., :1]]
    for i in range(1, values.shape[-1]):
        parts.append((np.minimum if i % 2 else np.maximum)(values[..., i : i + 1], parts[max(0, i - 2)]))
    return np.concatenate(parts, axis=-1)


def _ends(panel: Panel) -> Origins:
    return Origins(np.arange(len(panel)), panel.lengths - 1)


@stored("Recent")
class Recent(NamedTuple):
    """What a model file keeps of the end of the training data: the forecast from there, and a stream's state."""

    forecast: tuple[np.ndarray, np.ndarray, np.ndarray] | None
    stream: dict[str, Any] | None


class Model(Estimator):
    """A forecaster.

    Attributes:
        levels_: The intervals' levels in per cent, from the narrowest.
        season_: Steps per cycle, as given or inferred.
        data_: The panel that it was fitted on; None after loading.
        end_: The axis unit of that panel's last value.
    """

    horizon: int
    season: int | None
    levels: Sequence[float]
    nonnegative: bool
    data_: Panel | None
    schema_: Schema
    _validation: Validation | None
    _recent: Recent | None
    levels_: tuple[float, ...]
    season_: int
    relative_change_: float
    _uses: tuple[str, ...] = ()  # the roles of the covariates that it reads
    _stored: tuple[str, ...] = ()  # the attributes that a model file holds, without their last _

    def fit(self, data: Any) -> Self:
        """Learn from a `Panel`, or from a frame or file whose columns need no naming.

        If this fails or is interrupted, the model stays as it was.
        """
        panel = as_panel(data)
        self._require_horizon()
        require_counts(season=1 if self.season is None else self.season)
        levels = np.atleast_1d(() if self.levels is None else self.levels)
        if len(levels) and (levels.dtype.kind not in "iuf" or not ((levels >= 1) & (levels < 100)).all()):
            raise InputError(f"levels must be in per cent, from 1 to below 100, such as (80, 95), not {self.levels!r}.")
        with self._refitted(self.clone()) as fitted:
            fitted.levels_, fitted.season_ = tuple(map(float, np.unique(levels))), self.season or panel.season
            fitted._adopt(panel)
            fitted._fit(panel)
        return self

    def _adopt(self, panel: Panel) -> None:
        self.data_, self.schema_, self.end_ = panel, panel.schema, int(panel.ends.max())
        self._validation, self._recent = None, None

    def train_further(self, data: Any) -> Self:
        """Learn from newer data, which should hold the history too. A baseline is simply fitted again."""
        self._require_fitted()
        return self.fit(self._matching(data))

    def predict(self, data: Any = None) -> Any:
        """Forecast from the end of each series of `data`, or of the data that `fit` was given.

        Returns:
            A table of `series`, `time`, `target`, `forecast`, and `lo_80`, `hi_80` and so on.
        """
        self._require_fitted()
        if data is None and self.data_ is None:
            if self._recent is None or self._recent.forecast is None:
                raise InputError("A model file does not hold the data. Pass it, as in predict(data).")
            return self.table_of(*self._recent.forecast).drop(columns=["origin", "step"])
        panel = self._matching(self.data_ if data is None else data)
        return to_backend(pd.concat(self.predict_batches(panel), ignore_index=True), panel.backend)

    def predict_batches(self, data: Any = None) -> Iterator[pd.DataFrame]:
        """What `predict` gives, some series at a time, for data that is larger than memory."""
        self._require_fitted()
        panel = self._matching(self.data_ if data is None else data)
        self.require_future(panel)
        for _, block in panel.blocks():
            yield self.forecast_table(block, _ends(block)).drop(columns=["origin", "step"])

    def stream(self, data: Any = None, *, resume: Any = None) -> "Stream":
        """A live stream that has read `data` or, by default, what `fit` was given.

        Args:
            resume: A file from the `save` of this model's stream, to go on from instead.
        """
        from recurra.forecasting.stream import Stream

        self._require_fitted()
        return Stream(self, data, resume)

    def forecast_values(self, panel: Panel, origins: Origins) -> np.ndarray:
        """`(origins, targets, horizon, point and bounds)`, each from the data up to its origin."""
        negative = np.cumsum(np.r_[np.zeros((1, panel.y.shape[1])), panel.y < 0], axis=0)
        first = panel.grid.offsets[origins.series]
        never = negative[first + origins.places + 1] == negative[first]
        return in_order(self._forecast(panel, origins), never & self.nonnegative)

    def forecast_table(self, panel: Panel, origins: Origins) -> pd.DataFrame:
        """`forecast_values` with a row per origin, target and step."""
        return self.table_of(
            panel.ids[origins.series], panel.units(*origins), self.forecast_values(panel, origins), panel.axis
        )

    def table_of(
        self, ids: np.ndarray, units: np.ndarray, values: np.ndarray, axis: Axis | None = None
    ) -> pd.DataFrame:
        """The table of forecasts for these series, made at these units of time."""
        axis = axis or self.schema_.axis
        origin, target, step = np.indices(values.shape[:3]).reshape(3, -1)
        columns = {
            "series": pd.Index(ids)[origin],
            "origin": axis.times(units)[origin],
            "time": axis.times(units[origin] + (step + 1) * axis.step),
            "step": step + 1,
            "target": pd.Index(self.schema_.roles.targets)[target],
        }
        names = ["forecast", *bound_names(self.levels_)]
        return pd.DataFrame(columns | dict(zip(names, values.reshape(-1, len(names)).T, strict=True)))

    def _matching(self, data: Any) -> Panel:
        fitted = self.schema_
        panel = Panel.like(data, fitted)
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
        for _, block in panel.blocks() if panel.mapped and panel.roles.future else ():
            self.require_future(block)
        for name in panel.roles.future if "future" in self._uses and not panel.mapped else ():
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

    @property
    def validation_(self) -> Validation:
        """The errors that the monitor compares later ones with."""
        if self._validation is None:
            assert self.data_ is not None
            panel = self.data_.sample()
            counts = np.minimum(panel.lengths // 3, max(8, min(400, 100_000 // self.horizon // len(panel))))
            origins = Origins(np.repeat(np.arange(len(panel)), counts), ranges(panel.lengths - 1 - counts, counts))
            with warnings.catch_warnings(action="ignore", category=FallbackWarning):
                self._validation = Validation.of(panel, origins, self.forecast_values(panel, origins)[:, :, 0])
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
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):
            with suppress(InputError):  # the horizon's future values are not known yet
                self.require_future(panel)
                forecast = panel.ids, panel.ends, self.forecast_values(panel, _ends(panel))
            with suppress(InputError):  # it cannot stream
                stream = self.stream().contents()
        return Recent(forecast, stream)

    def _fitted(self) -> dict[str, Any]:
        return {name: getattr(self, f"{name}_") for name in (*_SHARED, *self._stored)}

    def _restore(self, fitted: dict[str, Any]) -> None:
        self._require_horizon()
        for name in (*_SHARED, *self._stored):
            setattr(self, f"{name}_", fitted[name])
        self.data_, self._validation, self._recent = None, fitted["validation"], fitted["recent"]

    @abstractmethod
    def live(self) -> "Live":
        """The form that takes a step at a time."""

    @abstractmethod
    def _fit(self, panel: Panel) -> None: ...

    @abstractmethod
    def _forecast(self, panel: Panel, origins: Origins) -> np.ndarray:
        """`(origins, targets, horizon, point and bounds)`. No target or past value after an origin may count."""
