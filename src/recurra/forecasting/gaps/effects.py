"""How the calendar and the other columns move a target, as far as knowing it helps to fill gaps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.forecasting.gaps.estimates import CYCLES, middle_mean
from recurra.forecasting.gaps.layout import Column
from recurra.forecasting.predictors.regression.predictor import Regression
from recurra.forecasting.predictors.seasons import Seasons

_KNOWN_SHARE = 0.8  # another column helps only if it has a value at this share of the target's missing steps
_MOST_OTHER_TARGETS = 8  # more would add time and little else
_SCORED_ROWS = 50_000


class KnownEffects(NamedTuple):
    """A factor and an amount for each row of a column. The factor is 0 where a series is closed."""

    factors: np.ndarray
    amounts: np.ndarray

    def taken_out(self, column: Column) -> Column:
        """The column without them. A closed step says nothing of the others, so it is missing."""
        return Column(column.values / np.where(self.factors > 0, self.factors, np.nan) - self.amounts, column.offsets)

    def put_back(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Undo `taken_out`, for `(n, k)` values at `(n,)` rows."""
        return (values + self.amounts[rows, None]) * self.factors[rows, None]


def best_effects(panel: Panel, target: str, column: Column, seasons: Seasons) -> KnownEffects:
    """Those of a regression with the calendar, of one without it, or none: whichever leaves the least error."""
    names, grid = _known_columns(panel, column), panel.grid
    roles = replace(panel.roles, targets=(target,), past=(), future=names)
    values = {name: grid.values[name] for name in names + roles.static} | {target: column.values}
    whole = panel.with_grid(replace(grid, values=values), roles)
    observed = whole.select(np.flatnonzero(whole.lengths))
    candidates = [KnownEffects(np.ones(len(column.values)), np.zeros(len(column.values)))]
    for calendar in (False, True):
        if regression := Regression.fit(observed, seasons.period, seasons.others, calendar):
            candidates.append(KnownEffects(*(each[:, 0].nan_to_num().numpy() for each in regression.effects_in(whole))))
    return min(candidates, key=lambda effects: _error(column, effects, seasons.period))


def _known_columns(panel: Panel, column: Column) -> tuple[str, ...]:
    """The covariates that are known in the column's gaps, and those of the other targets that move most like it."""
    values, rows = panel.grid.values, column.gaps.rows

    def known(names: Sequence[str]) -> list[str]:
        return [name for name in names if np.isnan(values[name][rows]).mean() <= 1 - _KNOWN_SHARE]

    if len(others := known(panel.roles.targets)) > _MOST_OTHER_TARGETS:
        changes, own = pd.DataFrame({name: values[name] for name in others}).diff(), pd.Series(column.values).diff()
        with np.errstate(invalid="ignore", divide="ignore"):
            others = list(changes.corrwith(own).abs().nlargest(_MOST_OTHER_TARGETS).index)
    return *others, *known(panel.roles.past + panel.roles.future)


def _error(column: Column, effects: KnownEffects, period: int) -> float:
    """That of a quick estimate of the observed values, from the same step of the periods a gap's length away."""
    seen = np.flatnonzero(~np.isnan(column.values))
    rows = np.random.default_rng(0).permutation(seen)[:_SCORED_ROWS]
    series = column.offsets.searchsorted(rows, "right") - 1
    later = period * (max(1, int(column.gaps.lengths.mean()) // period) + np.arange(CYCLES))
    around = effects.taken_out(column).take(series, rows[:, None] + np.r_[-later, later])
    errors = np.abs(effects.put_back(middle_mean(around, 1)[:, None], rows)[:, 0] - column.values[rows])
    sizes = np.bincount(series, np.abs(column.values[rows])) / np.bincount(series).clip(min=1)
    return float(np.nansum(errors / sizes[series].clip(min=1e-150)))
