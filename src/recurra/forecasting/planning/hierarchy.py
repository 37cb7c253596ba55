"""Forecasts the sums of groups of series too, and moves the series' forecasts to agree with them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy

from recurra.data.grid import Grid
from recurra.data.panel import Panel
from recurra.data.roles import Roles
from recurra.errors import InputError
from recurra.forecasting.distribution import Distribution, Probabilities
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.planning.groups import columns_named, group_numbers, summing, traits_of
from recurra.forecasting.planning.plans import repeated
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.bounded import Bounded
from recurra.forecasting.predictors.censored import demand_of
from recurra.forecasting.predictors.runner import Origins, forecast
from recurra.forecasting.predictors.steps import StepMaker
from recurra.store.records import stored

Levels = tuple[tuple[str, ...], ...]
_VALUES_AT_ONCE = 1 << 20
_MOST_LABELS = 12  # of a future column; a sum gets a column for the share of its series that have each
_FIRST_STEPS = 28  # a series' mean over this many stands in for the time before it began
WIDE = (0.025, 0.5, 0.975)  # the probabilities of an interval that has some width even for a slow seller


def levels_of(hierarchy: object, panel: Panel) -> Levels:
    """The setting `hierarchy`, checked against a panel."""
    if isinstance(hierarchy, str) or not isinstance(hierarchy, Iterable):
        raise InputError(f"hierarchy must be a list of levels, such as [['store'], ['brand'], []], not {hierarchy!r}.")
    traits = traits_of(panel)
    return tuple(dict.fromkeys(tuple(columns_named(level, traits, "hierarchy")) for level in hierarchy))


class Sums:
    """The groups of the series that have one origin. A group of one adds nothing to its series, and is left out.

    Args:
        sample: The numbers of the origins that stand for them all.

    Attributes:
        matrix: `(groups, sampled origins)`, which adds up each group.
        sizes: How many series it adds up for each group.
        scales: How many times more series each group has than that. The `panel` is scaled up by these.
    """

    def __init__(
        self, panel: Panel, origins: Origins, levels: Levels, sample: np.ndarray | slice = slice(None)
    ) -> None:
        self.source, self.origins = panel, origins.select(sample)
        traits = traits_of(panel).iloc[origins.series]
        matrices, names, full_sizes = [], list[str](), []
        for level in levels:
            groups = group_numbers(traits, columns_named(level, traits, "hierarchy"))
            _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
            kept = np.flatnonzero(np.bincount(groups[sample]) > 1)
            matrices.append(summing(groups)[kept][:, sample])
            full_sizes.append(sizes[kept])
            labels = traits[list(level)].iloc[firsts[kept]].to_numpy(object)
            names += [", ".join(map("{}={}".format, level, row)) or "all" for row in labels]
        self.matrix, self.names = scipy.sparse.vstack(matrices, format="csc"), np.array(names, object)
        self.sizes = self.matrix.sum(axis=1)
        self.scales = np.concatenate(full_sizes) / self.sizes

    def panel(self, pipeline: Pipeline) -> Panel:
        """The sums up to the origin, with the mean of each `future` column, in which large series count for more.

        Gaps are filled, and so is the time before a series began. Otherwise a sum would jump as its series come and go.
        """
        source, (series, positions), horizon = self.source, self.origins, pipeline.horizon
        steps, maker = int(positions.max()) + 1, StepMaker(pipeline.reads, source.axis)
        totals, weights = dict[str, np.ndarray](), dict[str, np.ndarray]()
        size = max(1, _VALUES_AT_ONCE // (steps + horizon))
        for part in (slice(at, at + size) for at in range(0, len(series), size)):
            block, matrix = demand_of(source.select(series[part])), self.matrix[:, part].tocsr()
            matrix = matrix[touched := np.flatnonzero(np.diff(matrix.indptr))]
            at = np.arange(len(block))[:, None], positions[part, None] + np.arange(1 - steps, horizon + 1)
            sizes = None
            for target in source.roles.targets:
                y = _filled(block.take(block.grid.values[target], at[0], at[1][:, :steps]))
                sizes = np.abs(y).mean(axis=1, keepdims=True) + 1e-12 if sizes is None else sizes
                totals.setdefault(target, np.zeros((len(self.names), steps + horizon)))[touched, :steps] += matrix @ y
            for name, column in _numbers(block, pipeline.future, maker):
                x = pd.DataFrame(block.take(column, *at)).ffill(axis=1).bfill(axis=1).to_numpy()
                known = sizes * ~np.isnan(x[:, :1])
                totals.setdefault(name, np.zeros((len(self.names), x.shape[1])))[touched] += matrix @ (
                    known * np.nan_to_num(x)
                )
                weights.setdefault(name, np.zeros((len(self.names), 1)))[touched] += matrix @ known
        for name, total in totals.items():
            if name in weights:
                total /= np.where(weights[name] > 0, weights[name], np.nan)
            else:
                total *= self.scales[:, None]
                total[:, steps:] = np.nan
        return self._laid_out(totals, tuple(weights), steps)

    def _laid_out(self, columns: dict[str, np.ndarray], future: tuple[str, ...], steps: int) -> Panel:
        """Each sum starts with the earliest of its series."""
        source, matrix = self.source, self.matrix.tocsr()
        lengths = np.maximum.reduceat(self.origins.positions[matrix.indices], matrix.indptr[:-1]) + 1
        kept = np.arange(columns[source.roles.targets[0]].shape[1]) >= steps - lengths[:, None]
        starts = source.units(*self.origins).max() - (lengths - 1) * source.axis.step
        values = {name: columns.pop(name)[kept] for name in list(columns)}
        grid = Grid(source.axis, self.names, starts, np.r_[0, kept.sum(axis=1).cumsum()], values, {})
        return source.with_grid(grid, Roles(source.roles.time, source.roles.targets, "sum", future=future))


def _filled(y: np.ndarray) -> np.ndarray:
    """`(series, time)` values with straight lines across gaps, and the first values' mean before them."""
    if not (missing := np.isnan(y)).any():
        return y
    counts, times = (~missing).cumsum(axis=1), np.arange(y.shape[1])
    early = np.nansum(y * (counts <= _FIRST_STEPS), axis=1) / counts[:, -1].clip(1, _FIRST_STEPS)
    for row in np.flatnonzero((missing & (counts > 0)).any(axis=1)):
        y[row] = np.interp(times, times[~missing[row]], y[row, ~missing[row]])
    return np.where(counts == 0, early[:, None], y)


def _numbers(block: Panel, future: Sequence[str], maker: StepMaker) -> Iterator[tuple[str, np.ndarray]]:
    """The `future` columns as numbers that can be averaged."""
    labels: Mapping[str, list[str]] = maker.reads.vocabularies
    for name in future:
        column = maker.column(block.grid, name)
        if name not in labels:
            yield name, column
        for code, label in enumerate(labels.get(name, [])[:_MOST_LABELS], 1):
            yield f"{name}={label}", np.where(np.isnan(column), np.nan, column == code)


@stored("hierarchy")
@dataclass(frozen=True)
class Hierarchy:
    """The levels, and the predictor that was fitted on their sums.

    Attributes:
        reads_plan: Whether it reconciles the forecasts under the plan itself. Otherwise it takes those under the last
            season's `future` values, so that one series' plan, or the end of its rows, moves no other series.
        size_power: A sum's width is divided by this power of its count of series. At a half, independent series of
            one size weigh as much as their sum, as in ordinary least squares.
    """

    levels: Levels
    predictor: Predictor
    reads_plan: bool = True
    size_power: float = 0

    @classmethod
    def fit(
        cls, panel: Panel, origins: Origins, levels: Levels, pipeline: Pipeline, learn: Callable[[Panel], Predictor]
    ) -> Self | None:
        """None if no group has several series."""
        sums = Sums(panel, origins, levels)
        return cls(levels, learn(sums.panel(pipeline)), reads_plan=False, size_power=0.5) if len(sums.names) else None

    def compared(self, panel: Panel, origins: Origins, pipeline: Pipeline, season: int) -> Panel:
        """Series or sums in memory, with the `future` values under which their forecasts are compared."""
        return panel if self.reads_plan else repeated(panel, origins, panel.roles.future, pipeline.horizon, season)

    def means(self, panel: Panel, origins: Origins, pipeline: Pipeline, season: int, own: Distribution) -> np.ndarray:
        """The reconciled `(origins, targets, horizon)` forecasts of series that have one origin, given their `own`."""
        if not len((sums := Sums(panel, origins, self.levels)).names):
            return own.mean.numpy()
        upper = sums.panel(pipeline)
        upper = self.compared(upper, Origins.ends(upper), pipeline, season)
        totals = forecast(self.bounded(pipeline, WIDE), upper, Origins.ends(upper), pipeline.horizon).distribution
        return self.reconciled(sums, *_means_and_widths(own), *_means_and_widths(totals))

    def bounded(self, pipeline: Pipeline, probabilities: Probabilities) -> Bounded:
        """The predictor of the sums, within their limits."""
        return Bounded(self.predictor, probabilities, pipeline.limits.of_sums(), pipeline.means)

    def reconciled(
        self, sums: Sums, values: np.ndarray, widths: np.ndarray, totals: np.ndarray, total_widths: np.ndarray
    ) -> np.ndarray:
        """The series' values, moved toward their `totals`.

        The forecasts of single series all miss a trend or season that noise hides in each of them. That error does not
        cancel as they are added up, so a sum's own forecast counts for more the more series it has.
        """
        total_widths = total_widths.reshape(len(totals), -1) / sums.sizes[:, None] ** self.size_power
        return reconciled(sums.matrix.tocsr(), values, widths, totals, total_widths)


def _means_and_widths(found: Distribution) -> tuple[np.ndarray, np.ndarray]:
    low, _, high = found.at(WIDE).quantiles.unbind(-1)
    return found.mean.numpy(), (high - low).clamp(min=0).numpy()


def reconciled(
    matrix: "scipy.sparse.csr_array",
    means: np.ndarray,
    widths: np.ndarray,
    totals: np.ndarray,
    total_widths: np.ndarray,
) -> np.ndarray:
    """The values that lie nearest to the forecasts of the series and of their sums, by weighted least squares.

    This is MinT with a diagonal covariance. It is solved by conjugate gradients, so no dense matrix is ever formed.

    The intervals' widths take the place of the variances. True variances would treat the series' errors as independent,
    and so trust the sum of their forecasts far more than the forecast of their sum.
    """
    shape, transposed = means.shape, matrix.T.tocsr()
    means, widths = means.reshape(len(means), -1), widths.reshape(len(means), -1)
    totals, total_widths = totals.reshape(len(totals), -1), total_widths.reshape(len(totals), -1)
    scales = np.sqrt(matrix @ widths + total_widths)
    scales[scales == 0] = np.inf

    def moves(scaled: np.ndarray) -> np.ndarray:
        return widths * (transposed @ (scaled.reshape(scales.shape) / scales))

    def product(scaled: np.ndarray) -> np.ndarray:
        return ((matrix @ moves(scaled) + total_widths * scaled.reshape(scales.shape) / scales) / scales).ravel()

    gaps = ((totals - matrix @ means) / scales).ravel()
    system = scipy.sparse.linalg.LinearOperator((len(gaps),) * 2, product, dtype=float)
    solution = scipy.sparse.linalg.cg(system, gaps, rtol=1e-10, maxiter=2000)[0]
    return (means + moves(solution)).reshape(shape)
