"""Each forecast as parts that add up to it."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.data.axis import Axis
from recurra.data.calendar import YEAR, mean_span
from recurra.data.clock import DAY, WEEK, ranges
from recurra.data.panel import Panel
from recurra.data.schema import Schema
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.planning.cycles import CYCLES_SEEN, smoothed, without_cycle
from recurra.forecasting.planning.outlook import Outlook
from recurra.forecasting.predictors.base import HOLIDAYS, SEASON_OF, TIME_OF_YEAR, Predictor, State, Steps
from recurra.forecasting.predictors.runner import Origins, at_origins
from recurra.forecasting.predictors.steps import StepMaker

LEVEL, PEERS, RECONCILIATION = "level and trend", "similar series", "reconciliation"
Parts = dict[str, np.ndarray]  # by name, `(series, targets, horizon)`
Switch = tuple[bool, str]  # whether it is a covariate and not a part of the calendar, and its name


def explained(outlook: Outlook, numbers: np.ndarray) -> Parts:
    """The parts of the forecasts of some series."""
    count, parts = len(outlook.origins.series), Parts()
    shape = len(numbers), outlook.panel.y.shape[1], outlook.horizon
    if len(old := numbers[known := numbers < count]):
        panel, origins = outlook.block(old)
        own = _parts(outlook.fitted.pipeline_for(panel, origins), panel, origins, outlook.fitted.season)
        if outlook.reconciled is not None:
            own[RECONCILIATION] = outlook.reconciled[old] - sum(own.values())
        for name, effects in own.items():
            parts.setdefault(name, np.full(shape, np.nan))[known] = effects
    if not known.all():
        parts.setdefault(PEERS, np.full(shape, np.nan))[~known] = outlook.forecast(numbers[~known]).mean.numpy()
    return parts


def explanation_table(ids: np.ndarray, units: np.ndarray, parts: Parts, schema: Schema) -> pd.DataFrame:
    """A row for each series, target, step ahead and part. A part that is NaN does not apply."""
    effects, axis = np.stack(list(parts.values()), axis=-1), schema.axis
    row, target, step, part = np.nonzero(applies := ~np.isnan(effects))
    columns = {"series": pd.Index(ids).take(row), "time": axis.times(units[row] + (step + 1) * axis.step)}
    columns |= {"target": pd.Index(schema.roles.targets).take(target), "part": pd.Index(list(parts)).take(part)}
    return schema.with_id_columns(pd.DataFrame(columns | {"effect": effects[applies]}))


def _parts(pipeline: Pipeline, panel: Panel, origins: Origins, season: int) -> Parts:
    """The cycles are those of the forecast that is left when the covariates and the calendar have no effect."""
    plain, effects = _switched_off(pipeline, panel, origins)
    seasons = pipeline.predictor.inner.seasons() or (season,)
    panel, divided = pipeline.predictor.inner.without_effects(panel)
    ratios = np.broadcast_to(divided or False, plain.shape[:2])
    level, parts, shorter = plain.reshape(ratios.size, -1), Parts(), 1
    for steps in (each for each in seasons if each > 1):
        positions = origins.positions[:, None] + 1 + np.arange(-(CYCLES_SEEN + 1) * steps, 0)
        history = panel.take(panel.y, origins.series[:, None], positions).swapaxes(1, 2).reshape(ratios.size, -1)
        smooth = without_cycle(level, smoothed(history, shorter), steps, ratios.ravel())
        parts[_cycle_name(panel.axis, steps)] = (level - smooth).reshape(plain.shape)
        level, shorter = smooth, steps
    parts = {LEVEL: level.reshape(plain.shape)} | parts
    for (covariate, name), effect in effects.items():
        if not covariate and name.startswith(SEASON_OF):
            name = _cycle_name(panel.axis, int(name.split()[-1]))
        elif not covariate and name == TIME_OF_YEAR:
            name = "yearly cycle"
        elif covariate and (name in parts or name in (PEERS, RECONCILIATION)):
            name = f"column '{name}'"
        parts[name] = parts.get(name, 0) + effect
    return parts


def _cycle_name(axis: Axis, steps: int) -> str:
    for name, span in (("daily", DAY), ("weekly", WEEK), ("yearly", YEAR)):
        if abs(steps * mean_span(axis) / span - 1) < 0.02:
            return f"{name} cycle"
    return f"cycle of {axis.duration(steps)}"


def _switched_off(pipeline: Pipeline, panel: Panel, origins: Origins) -> tuple[np.ndarray, dict[Switch, np.ndarray]]:
    """The forecast without the covariates and the calendar, and the effect of each of them.

    Effects that multiply depend on the order in which they are switched off, so each is the mean over two opposite
    orders. For effects that interact in pairs, this is their Shapley value.
    """
    inner, typical = pipeline.predictor.inner, _typical(pipeline, panel)
    calendar = dict.fromkeys([*inner.calendar_parts(), *[HOLIDAYS] * bool(pipeline.reads.holidays)])
    switches = [(False, name) for name in calendar] + [(True, name) for name in pipeline.future]
    orders = [[frozenset(order[:i]) for i in range(len(order) + 1)] for order in (switches, switches[::-1])]
    keys = {off: str(i) for i, off in enumerate(dict.fromkeys(orders[0] + orders[1]))}

    @cache
    def predictor(off: frozenset[Switch]) -> Predictor:
        parts = frozenset(name for covariate, name in off if not covariate)
        columns = frozenset(name for covariate, name in off if covariate)
        return pipeline.at((), inner.without(parts, columns)).predictor

    def read(state: State, ahead: Steps, series: np.ndarray) -> Iterator[tuple[str, Tensor]]:
        for off, key in keys.items():
            columns = {name: torch.from_numpy(typical[name][series, None]) for covariate, name in off if covariate}
            steps = ahead._replace(
                columns=ahead.columns | {n: c.repeat(1, pipeline.horizon) for n, c in columns.items()}
            )
            if ahead.holidays is not None and (False, HOLIDAYS) in off:
                steps = steps._replace(holidays=0 * ahead.holidays)
            yield key, predictor(off).predict(state, steps).mean

    def reading(state: State, ahead: Steps, numbers: np.ndarray) -> dict[str, Tensor]:
        return dict(read(state, ahead, origins.series[numbers]))

    found = at_origins(pipeline.at(()).predictor, panel, origins, pipeline.horizon, reading)
    forward, backward = (np.stack([found[keys[off]].numpy() for off in order]) for order in orders)
    effects = (np.diff(backward[::-1], axis=0) - np.diff(forward, axis=0)) / 2
    return forward[-1], dict(zip(switches, effects + 0.0, strict=True))


def _typical(pipeline: Pipeline, panel: Panel) -> dict[str, np.ndarray]:
    """Each series' typical value of each `future` column: 0 for a flag, the commonest label, or else the median.

    A flag is typically 1 in a series that has always been 0 when the flag was.
    """
    rows, series = ranges(panel.grid.offsets[:-1], panel.lengths), np.repeat(np.arange(len(panel)), panel.lengths)
    maker, found = StepMaker(pipeline.reads, panel.axis), {}
    active = (np.nan_to_num(panel.y[rows]) != 0).any(axis=1)
    for name in pipeline.future:
        values = pd.Series(maker.column(panel.grid, name)[rows], series, name="value")
        if name in pipeline.reads.vocabularies:
            pairs = values.reset_index().value_counts().reset_index().sort_values(["count", "value"])
            typical = pairs.groupby("index").value.last()
        else:
            flags = (values.isin([0, 1]) | values.isna()).groupby(level=0).all()
            active_when_off = ((values == 0) & active).groupby(level=0).any()
            closes = (values == 0).groupby(level=0).any() & ~active_when_off
            typical = values.groupby(level=0).median().mask(flags, 1.0 * closes)
        found[name] = typical.reindex(range(len(panel))).to_numpy(float, copy=True)
    return found
