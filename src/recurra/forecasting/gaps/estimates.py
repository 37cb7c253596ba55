"""What the values in a gap might be: by forecasts into it from both sides, and by several kinds of interpolation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from recurra.data.axis import Axis
from recurra.data.calendar import mean_span
from recurra.data.clock import WEEK, ranges
from recurra.data.grid import Grid
from recurra.data.panel import Panel
from recurra.data.roles import Roles
from recurra.forecasting.distribution import Probabilities
from recurra.forecasting.gaps.layout import Column, Gaps
from recurra.forecasting.predictors.pretrained.predictor import Pretrained
from recurra.forecasting.predictors.runner import Origins, forecast
from recurra.forecasting.predictors.seasons import Seasons

CYCLES = 4  # how many seasons on each side of a gap are compared with it
_ROWS_AT_ONCE = 50_000
_WIDTH = 2 * float(ndtri(0.9))  # of a normal 80% interval, in standard deviations
_TINY = 1e-150


class Forecast(NamedTuple):
    """For each missing value: the median, a standard deviation, and the distances from the median to the bounds.

    Attributes:
        least: The part of those distances that comes from a jump within the gap, which no calibration may take away.
        floor: 0 in a series that cannot be negative, and otherwise minus infinity. A quantile below it stands for it.
    """

    median: np.ndarray
    deviation: np.ndarray
    distances: np.ndarray
    least: np.ndarray
    floor: np.ndarray


class BothWays:
    """Forecasts into gaps with the pretrained network, which reads each series forward and then backward.

    Args:
        like: A panel on the data's time axis.
        probabilities: Those of the bounds.
        nonnegative: Whether a series that is never negative is taken to be unable to be.
    """

    def __init__(self, like: Panel, seasons: Seasons, probabilities: Probabilities, nonnegative: bool) -> None:
        self._like, self._seasons = like, Seasons(seasons.season, seasons.long)
        self._probabilities, self._nonnegative = (0.5, 0.1, 0.9, *probabilities), nonnegative

    def forecast(self, column: Column) -> Forecast:
        """The mean of the two forecasts, each weighted by the inverse of its variance."""
        forward, backward, gaps = self._forward(column), self._forward(column.backwards())[::-1], column.gaps
        forward, backward = (
            np.where(np.isnan(forward), backward, forward),
            np.where(np.isnan(backward), forward, backward),
        )
        variances = [((each[:, 2] - each[:, 1]) / _WIDTH).clip(min=_TINY) ** 2 for each in (forward, backward)]
        # A side that has only ever been 0 has no width, but knows no more of the gap than the other side does.
        variances = [np.where(own < 1e-24 * sum(variances), sum(variances), own) for own in variances]
        bounded = column.everywhere(column.values >= 0) & self._nonnegative
        floor = gaps.per_row(np.where(bounded[gaps.series], 0, -np.inf))
        # If they differ by more than their widths allow, the series has jumped at some step of the gap.
        jump = ((forward[:, 0].clip(floor) - backward[:, 0].clip(floor)) ** 2 - sum(variances)).clip(min=0)
        through = (gaps.rows - gaps.per_row(gaps.firsts) + 1) / gaps.per_row(gaps.lengths + 1)
        share = (variances[0] + through * jump) / (sum(variances) + jump)
        mean, jump_deviation = forward + share[:, None] * (backward - forward), np.sqrt(through * (1 - through) * jump)
        scores = ndtri(self._probabilities[3:])
        return Forecast(
            mean[:, 0],
            np.hypot((mean[:, 2] - mean[:, 1]) / _WIDTH, jump_deviation).clip(min=_TINY),
            np.hypot(mean[:, 3:] - mean[:, :1], jump_deviation[:, None] * scores) * np.sign(scores),
            jump_deviation[:, None] * scores,
            floor,
        )

    def _forward(self, column: Column) -> np.ndarray:
        """The quantiles of each missing value as forecast from before its gap, or NaN if nothing comes before it."""
        gaps, count = column.gaps, len(column.offsets) - 1
        found = np.full((gaps.lengths.sum(), len(self._probabilities)), np.nan)
        starts, positions = gaps.lengths.cumsum() - gaps.lengths, gaps.firsts - column.offsets[gaps.series]
        grid = Grid(self._like.axis, np.arange(count), np.zeros(count, int), column.offsets, {"y": column.values}, {})
        panel, bands = self._like.with_grid(grid, Roles("time", ("y",))), gaps.bands
        for band in np.unique(bands[positions > 0]):
            which = np.flatnonzero((positions > 0) & (bands == band))
            lengths, origins = gaps.lengths[which], Origins(gaps.series[which], positions[which] - 1)
            predictor = Pretrained(self._seasons, 1, int(lengths.max()), self._nonnegative)
            quantiles = forecast(predictor, panel, origins, predictor.horizon).distribution.at(self._probabilities)[1]
            inside = np.arange(predictor.horizon) < lengths[:, None]
            found[ranges(starts[which], lengths)] = quantiles[:, 0].numpy()[inside]
        return found


class Interpolator:
    """Estimates a missing value from those around its gap, in several ways.

    The first two are straight lines, between the values next to the gap and between those one step further out. Each
    season adds three: what the same step held in the seasons around, as it is, and moved to meet each of those pairs.
    Data by the hour or minute gets one more, from the same step of the week at that time of other years.
    """

    def __init__(self, axis: Axis, season: int, long_season: int) -> None:
        self._seasons, self._other_years = [each for each in (season, long_season) if each > 1], None
        if long_season and abs(long_season * mean_span(axis) / WEEK - 1) < 0.01:
            self._other_years = long_season * np.add.outer([-104, -52, 52, 104], np.arange(-2, 3)).ravel()

    def moves(self, column: Column, forecast: np.ndarray) -> np.ndarray:
        """`(missing values, ways)`: each estimate less the forecast, or NaN if it lacks the values that it needs."""
        rows, gaps = column.gaps.rows, Gaps(*map(column.gaps.per_row, column.gaps))
        parts = in_parts(np.arange(len(rows)))
        found = (list(self._moves(column, gaps.select(part), rows[part], forecast[part])) for part in parts)
        return np.concatenate([np.stack(ways, axis=1) for ways in found])

    def _moves(self, column: Column, gaps: Gaps, rows: np.ndarray, forecast: np.ndarray) -> Iterator[np.ndarray]:
        """`gaps` has the gap of each of the `rows`."""

        def line(shifts: np.ndarray, out: int) -> np.ndarray:
            before, after = gaps.firsts - out, gaps.firsts + gaps.lengths - 1 + out
            left, right = (column.take(gaps.series, edge[:, None] + shifts) for edge in (before, after))
            return left + (right - left) * ((rows - before) / (after - before))[:, None]

        def typical(values: np.ndarray) -> np.ndarray:
            """This ignores the values next to the gap, so it fades out within an eighth of the gap from each end."""
            depth = np.minimum(rows + 1 - gaps.firsts, gaps.firsts + gaps.lengths - rows) / gaps.lengths
            return (middle_mean(values, values.shape[1]) - forecast) * -np.expm1(-8 * depth)

        lines = {out: line(np.zeros(1, int), out)[:, 0] - forecast for out in (1, 2)}
        yield from lines.values()
        for season in self._seasons:
            later = season * (np.maximum(1, gaps.lengths // season)[:, None] + np.arange(CYCLES))
            yield typical(values := column.take(gaps.series, rows[:, None] + (shifts := np.c_[-later, later])))
            for out, own in lines.items():
                yield own + middle_mean(values - line(shifts, out), 1)
        if self._other_years is not None:
            yield typical(column.take(gaps.series, rows[:, None] + self._other_years))


def in_parts(rows: np.ndarray) -> list[np.ndarray]:
    """Parts so small that some hundred numbers for each row are light on memory."""
    return np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))


def middle_mean(values: np.ndarray, most: int) -> np.ndarray:
    """The mean of each row's known values without the `most` lowest and highest. With enough, that is the median."""
    count = (~np.isnan(values)).sum(axis=1, keepdims=True)
    ranks, dropped = np.arange(values.shape[1]), ((count - 1) // 2).clip(0, most)
    kept = (ranks >= dropped) & (ranks < count - dropped)
    return np.where(kept, np.sort(values), 0).sum(axis=1) / np.where(count[:, 0], kept.sum(axis=1), np.nan)
