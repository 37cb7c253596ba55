"""`SktimeForecaster`: a forecaster with sktime's interface."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from recurra.adapters._fits import Fits, template_of
from recurra.data.panel import Panel
from recurra.data.roles import Names, as_names
from recurra.errors import InputError
from recurra.forecasting.baselines import SeasonalNaive
from recurra.forecasting.model import Model
from recurra.io.table import unused_name

try:
    from sktime.forecasting.base import BaseForecaster, ForecastingHorizon
except ImportError:
    raise InputError("SktimeForecaster needs sktime. Install Recurra with its extra: pip install '.[sktime]'") from None

_FRAMES = ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"]
_SERIES, _TIME = "sktime series", "sktime time"  # the index of the rows that are kept: a number, and a time


class SktimeForecaster(BaseForecaster):
    """Fits one model on all the series and columns of `y`. The columns of `X` are known ahead, unless named here.

    Args:
        model: Any of Recurra's forecasters; by default `Forecaster`. Its horizon grows to reach `fh`.
        past: The columns of `X` that are known only up to the cutoff.
        static: The columns of `X`, or the levels of the index, that describe each series.
        holidays: As for `Panel`.

    Attributes:
        model_: The fitted copy of `model`.

    Examples:
        >>> from recurra.adapters import SktimeForecaster
        >>> from sktime.datasets import load_airline
        >>> forecaster = SktimeForecaster().fit(load_airline(), fh=[1, 2, 3])
        >>> forecaster.predict_interval(coverage=0.8).shape
        (3, 2)
    """

    _tags: ClassVar[dict[str, object]] = {
        "authors": "Recurra",
        "maintainers": "Recurra",
        "y_inner_mtype": _FRAMES,
        "X_inner_mtype": _FRAMES,
        "capability:multivariate": True,
        "capability:missing_values": True,
        "capability:pred_int": True,
        "capability:update": True,
        "requires-fh-in-fit": False,
        "X-y-must-have-same-index": False,
        "property:randomness": "deterministic",
    }

    def __init__(
        self, model: Model | None = None, past: Names = None, static: Names = None, holidays: Names = None
    ) -> None:
        self.model = model
        self.past = past
        self.static = static
        self.holidays = holidays
        super().__init__()

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """The settings that sktime's checks try."""
        return [{}, {"model": SeasonalNaive(2, season=3)}]

    def _fit(self, y: pd.DataFrame, X: pd.DataFrame | None, fh: ForecastingHorizon | None) -> Self:
        self._layout = y.iloc[:0]
        self._keys = _keys_of(y).unique()
        self._targets = self._numbered(y.rename(columns=str))
        self._covariates = self._targets[[]] if X is None else self._numbered(X)
        panel = self._panel()
        self._learn(panel, 1 if fh is None else self._steps(fh, panel))
        return self

    def _update(self, y: pd.DataFrame, X: pd.DataFrame | None = None, update_params: bool = True) -> Self:
        """A series then ends with its last new row, even if later ones were known."""
        self._keys = self._keys.append(_keys_of(y)).unique()
        new = self._numbered(y.rename(columns=str))
        targets = new.combine_first(self._targets)[self._targets.columns]
        ends = _ends(new).reindex(targets.index.get_level_values(_SERIES))
        self._targets = targets[~(targets.index.get_level_values(_TIME) > ends.array)]
        self._covariates = self._with_covariates(X)
        if update_params:
            self._learn(self._panel(), self.model_.horizon)
        return self

    def _predict(self, fh: ForecastingHorizon, X: pd.DataFrame | None) -> pd.DataFrame:
        index, values = self._forecast(fh, X, ())
        return pd.DataFrame(values[:, :, 0], index, self._layout.columns)

    def _predict_quantiles(self, fh: ForecastingHorizon, X: pd.DataFrame | None, alpha: list[float]) -> pd.DataFrame:
        index, values = self._forecast(fh, X, alpha)
        columns = self._get_columns(method="predict_quantiles", alpha=alpha)
        return pd.DataFrame(values[:, :, 1:-1].reshape(len(index), -1), index, columns)

    def _learn(self, panel: Panel, steps: int) -> None:
        self._fits = Fits(template_of(self.model), panel, steps)
        self.model_ = self._fits.first

    def _forecast(
        self, fh: ForecastingHorizon, X: pd.DataFrame | None, alpha: Sequence[float]
    ) -> tuple[pd.Index, np.ndarray]:
        """sktime's index of a forecast, and `Fits.values` for it."""
        panel = self._fits.like(self._rows(self._with_covariates(X)))
        series, times, cutoffs = self._wanted(fh, panel)
        return self._index(series, times), self._fits.values(panel, series, times, cutoffs, alpha)

    def _wanted(self, fh: ForecastingHorizon, panel: Panel) -> tuple[np.ndarray, pd.Index, pd.Index]:
        """The series, the time and the cutoff of each row of a forecast. Each series has a cutoff of its own."""
        ends = _ends(self._targets).repeat(len(fh))
        cutoffs = pd.Index(ends)
        given = fh.to_pandas().take(np.arange(len(ends)) % len(fh))
        if not fh.is_relative:
            times = _as_times(given)
        elif isinstance(given, pd.TimedeltaIndex):
            times = cutoffs + given
        else:
            times = panel.axis.times(panel.axis.units(cutoffs) + given.to_numpy() * panel.axis.step)
        return ends.index.to_numpy(), times, cutoffs

    def _steps(self, fh: ForecastingHorizon, panel: Panel) -> int:
        """How far ahead `fh` reaches."""
        _, times, cutoffs = self._wanted(fh, panel)
        return int((panel.axis.units(times) - panel.axis.units(cutoffs)).max() // panel.axis.step)

    def _numbered(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The rows of the known series, indexed by their numbers and by plain times."""
        series = self._keys.get_indexer(_keys_of(frame))
        times = _as_times(frame.index.get_level_values(-1))
        return frame.set_axis(pd.MultiIndex.from_arrays([series, times], names=[_SERIES, _TIME]))[series >= 0]

    def _index(self, series: np.ndarray, times: pd.Index) -> pd.Index:
        """Undo `_numbered`."""
        like = self._layout.index
        times = times.astype(like.get_level_values(-1).dtype)
        if like.nlevels == 1:
            return times.rename(like.name)
        keys = self._keys.take(series)
        return pd.MultiIndex.from_arrays([*map(keys.get_level_values, range(keys.nlevels)), times], names=like.names)

    def _with_covariates(self, X: pd.DataFrame | None) -> pd.DataFrame:
        """The values of `X` over the earlier ones, in the columns that `fit` was given."""
        known = self._covariates
        return known if X is None else self._numbered(X).combine_first(known)[known.columns]

    def _name(self, column: object) -> str:
        """That of a column of `X` in a panel. Arrays have a column 0 in both `y` and `X`."""
        return unused_name(str(column), self._targets.columns)

    def _rows(self, covariates: pd.DataFrame) -> pd.DataFrame:
        """One long table of the targets, these covariates and the `static` levels of the index."""
        rows = self._targets.join(covariates.rename(columns=self._name), how="outer").reset_index()
        for level in as_names(self.static):
            if level in self._keys.names:
                rows[self._name(level)] = self._keys.get_level_values(level).take(rows[_SERIES])
        return rows

    def _panel(self) -> Panel:
        rows = self._rows(self._covariates)
        past = [self._name(column) for column in as_names(self.past)]
        static = [self._name(column) for column in as_names(self.static)]
        future = [name for name in map(self._name, self._covariates.columns) if name not in past + static]
        freq = 1 if pd.api.types.is_integer_dtype(rows[_TIME]) else None
        return Panel(rows, _TIME, list(self._targets.columns), _SERIES, past, future, static, freq, self.holidays)


def _keys_of(frame: pd.DataFrame) -> pd.Index:
    """What names the series of each row: the levels of the index before the time, or 0 without any."""
    return frame.index.droplevel(-1) if frame.index.nlevels > 1 else pd.Index(np.zeros(len(frame), int))


def _as_times(index: pd.Index) -> pd.Index:
    return index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index


def _ends(numbered: pd.DataFrame) -> pd.Series:
    """The last time of each series, by its number."""
    return numbered.index.to_frame(index=False).groupby(_SERIES)[_TIME].max()
