"""The baselines that repeat the last value or the last season."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from recurra.data.panel import Panel
from recurra.forecasting.live import LiveNaive
from recurra.forecasting.model import Model, Origins, bound_probabilities
from recurra.store.records import stored


def carry_forward(y: np.ndarray, lag: int = 1) -> np.ndarray:
    """Fill each gap in `(steps, columns)` with the last value a whole number of `lag` steps before."""
    if not np.isnan(y).any():
        return y
    cycles = np.pad(y, ((0, -len(y) % lag), (0, 0)), constant_values=np.nan).reshape(-1, lag * y.shape[1])
    last = np.maximum.accumulate(np.where(np.isnan(cycles), 0, np.arange(len(cycles))[:, None]), axis=0)
    return np.take_along_axis(cycles, last, axis=0).reshape(-1, y.shape[1])[: len(y)]


def changes(y: np.ndarray, lag: int) -> np.ndarray:
    """Each value less the one `lag` steps before; NaN for the first `lag`."""
    result = np.full_like(y, np.nan)
    result[lag:] = y[lag:] - y[:-lag]
    return result


def running_mean(y: np.ndarray) -> np.ndarray:
    """The mean of the values up to each step; NaN until there is one."""
    count = np.cumsum(~np.isnan(y), axis=0)
    return np.nancumsum(y, axis=0) / np.where(count, count, np.nan)


def relative_change(panel: Panel) -> float:
    """A typical step over the level: the spread for a series with one value, and so no change of its own."""
    ratios = np.concatenate(
        [
            np.sqrt(running_mean(changes(y, 1) ** 2)[-1]) / running_mean(np.abs(y))[-1].clip(min=1e-300)
            for y in panel.sample_histories()
        ]
    )
    return float(np.median(ratios[np.isfinite(ratios)])) if np.isfinite(ratios).any() else 1.0


@stored("seasonal naive")
class SeasonalNaive(Model):
    """Repeats the last season. The intervals are those of a seasonal random walk with normal steps.

    A series with less than a season of values gets the naive forecast, with a `FallbackWarning`.
    """

    def __init__(
        self, horizon: int, season: int | None = None, levels: Sequence[float] = (80, 95), *, nonnegative: bool = True
    ) -> None:
        self.horizon, self.season, self.levels, self.nonnegative = horizon, season, levels, nonnegative

    def _fit(self, panel: Panel) -> None:
        self.relative_change_ = relative_change(panel)

    @classmethod
    def standing_in(cls, model: Model, season: int) -> "SeasonalNaive":
        """A fitted one with the horizon and levels of a model that falls back to it."""
        naive = cls(model.horizon)
        naive.schema_, naive.levels_, naive.season_ = model.schema_, model.levels_, season
        naive.relative_change_ = model.relative_change_
        return naive

    def live(self) -> LiveNaive:
        return LiveNaive(self)

    def _forecast(self, panel: Panel, origins: Origins) -> np.ndarray:
        season, steps = self.season_, np.arange(self.horizon)
        quantiles = ndtri(np.r_[0.5, bound_probabilities(self.levels_)])
        result = np.empty((len(origins.series), panel.y.shape[1], self.horizon, len(quantiles)))
        short = []
        for series, these in origins.by_series():
            places = origins.places[these]
            y = panel.y[panel.grid.offsets[series] :][: places.max() + 1]
            point, spread = self._repeat(y, places, 1, steps)
            if season > 1:
                seasonal, seasonal_spread = self._repeat(y, places, season, steps)
                lacking = np.isnan(seasonal) | (places < season - 1)[:, None, None]
                point = np.where(lacking, point, seasonal)
                spread = np.where(lacking | np.isnan(seasonal_spread), spread, seasonal_spread)
                short += [series] * bool(lacking.any())
            spread = np.where(np.isnan(spread), self.relative_change_ * np.abs(point) * np.sqrt(steps + 1), spread)
            result[these] = point[..., None] + spread[..., None] * quantiles
        self._warn_of_fallback(panel, np.array(short, int), f"without a whole season of {season} values")
        return result

    @staticmethod
    def _repeat(y: np.ndarray, places: np.ndarray, lag: int, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The point and its standard deviation, as `(origins, targets, steps)`."""
        source = (places[:, None] + 1 - lag + steps % lag).clip(min=0)
        seen = carry_forward(np.where(np.isnan(y), np.nan, np.arange(len(y))[:, None]), lag)[source]
        cycles = ((places[:, None] + 1 + steps)[..., None] - seen) / lag
        spread = np.sqrt(running_mean(changes(y, lag) ** 2)[places, None] * cycles)
        return carry_forward(y, lag)[source].swapaxes(1, 2), spread.swapaxes(1, 2)


@stored("naive")
class Naive(SeasonalNaive):
    """Repeats the last value. The intervals are those of a random walk with normal steps."""

    def __init__(self, horizon: int, levels: Sequence[float] = (80, 95), *, nonnegative: bool = True) -> None:
        super().__init__(horizon, 1, levels, nonnegative=nonnegative)
