"""Forecasts from past origins, beside what happened."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.files import to_backend
from recurra.data.grid import ranges
from recurra.data.panel import Panel, as_panel
from recurra.errors import InputError, counted, require_counts
from recurra.forecasting.calibration import mean_over
from recurra.forecasting.model import Model, Origins
from recurra.forecasting.naive import changes

MOST_ROWS = 50_000_000
Models = Model | Sequence[Model] | Mapping[str, Model]


def backtest(
    models: Models, data: Any, start: Any = None, end: Any = None, every: int | None = None, refit: bool = False
) -> Any:
    """Forecast from past origins, each time from the data up to that origin alone.

    Copies of the models are fitted on the data before `start`; the models given are not changed.

    Args:
        models: By name, or one or a list to be named by their classes.
        start, end: The first and last time to forecast. Only origins whose whole horizon lies
            between them are used. By default the latest fifth of the time, in whole horizons.
        every: Steps from one origin to the next; the horizon by default.
        refit: Whether to fit again at each origin.

    Returns:
        A table of `model`, `series`, `origin`, `time`, `step`, `target`, `forecast`, the bounds,
        `actual`, and `mase_scale`: the seasonal naive error before `start`, which MASE divides by.
    """
    panel = as_panel(data)
    return to_backend(Backtest(models, panel, start, end, every).run(refit), panel.backend)


class Backtest:
    """The origins of a backtest, which all its models share.

    Attributes:
        notes: After `run`, what each model noted when it was first fitted.
    """

    def __init__(self, models: Models, panel: Panel, start: Any, end: Any, every: int | None) -> None:
        self.models, self.panel = _named(models), panel
        self.notes: dict[str, list[str]] = {}
        for model in self.models.values():
            require_counts(horizon=model.horizon, every=1 if every is None else every)
        horizon, axis = max(model.horizon for model in self.models.values()), panel.axis
        every = every or horizon
        last = int(panel.ends.max()) if end is None else min(axis.bound(end, upper=True), int(panel.ends.max()))
        if start is None:
            steps = np.median((np.minimum(panel.ends, last) - panel.grid.starts).clip(min=0) // axis.step + 1)
            first = last - (max(1, int(steps / 5 / horizon)) * horizon - 1) * axis.step
        else:
            first = axis.bound(start, upper=False)

        # Each series' origins count from its last step before `first`, or where that would be.
        self.before = -((panel.grid.starts - first) // axis.step)
        limits = np.minimum(panel.lengths, (last - panel.grid.starts) // axis.step + 1)
        skipped = (-(-(1 - self.before) // every)).clip(min=0)
        counts = ((limits - horizon - self.before) // every + 1 - skipped).clip(min=0)
        self.period = f"{axis.label(first)} to {axis.label(last)}"
        if not (self.before > 0).any():
            raise InputError(
                f"There is too little data in {panel.source}: nothing before {axis.label(first)} to learn from."
            )
        if not counts.any():
            raise InputError(
                f"No horizon of {counted(horizon, 'step')} fits from {self.period}: the data runs from "
                f"{axis.label(panel.grid.starts.min())} to {axis.label(panel.ends.max())}. Move start or end, "
                "or shorten the horizon."
            )
        if (rows := int(counts.sum()) * horizon * len(panel.roles.targets) * len(self.models)) > MOST_ROWS:
            raise InputError(
                f"This backtest would have {rows:,} rows; the limit is {MOST_ROWS:,}. Raise every, or start later."
            )
        if not counts.all():
            self.period += f", leaving out {counted((counts == 0).sum(), 'series')} without a whole horizon there"
        series = np.repeat(np.arange(len(panel)), counts)
        self.rounds = ranges(skipped, counts)
        self.origins, self.every = Origins(series, self.before[series] - 1 + self.rounds * every), every

    def run(self, refit: bool) -> pd.DataFrame:
        """The table that `backtest` describes."""
        panel, training = self.panel, self.panel.cut(self.before)
        season = (
            next((model.season for model in self.models.values() if (model.season or 1) > 1), None) or training.season
        )
        scales = np.full((len(panel), len(panel.roles.targets)), np.nan)
        for i in np.unique(self.origins.series):
            y = panel.history(i)[: max(0, self.before[i])]
            scales[i] = mean_over(np.abs(changes(y, season if len(y) > season else 1)), 0)

        tables = []
        for name, model in self.models.items():
            parts = []
            for number in np.unique(self.rounds) if refit else [0]:
                origins = self.origins.select(self.rounds == number) if refit else self.origins
                fitted = model.clone().fit(panel.cut(self.before + number * self.every) if number else training)
                self.notes.setdefault(name, fitted.notes_)
                places = origins.places[:, None] + 1 + np.arange(model.horizon)
                parts.append(
                    fitted.forecast_table(panel, origins).assign(
                        actual=panel.take(panel.y, origins.series[:, None], places).swapaxes(1, 2).ravel(),
                        mase_scale=scales[origins.series].repeat(model.horizon),
                    )
                )
            table = pd.concat(parts).sort_values("series", kind="stable") if refit else parts[0]
            table.insert(0, "model", name)
            tables.append(table)
        rows = pd.concat(tables, ignore_index=True)
        return rows[[*rows.columns.drop(["actual", "mase_scale"]), "actual", "mase_scale"]]


def _named(models: Models) -> dict[str, Model]:
    if not isinstance(models, Mapping):
        listed = list(models) if isinstance(models, Sequence) else [models]
        kinds = [type(model).__name__ for model in listed]
        models = {
            kind + (f" {kinds[: i + 1].count(kind)}" if kinds.count(kind) > 1 else ""): listed[i]
            for i, kind in enumerate(kinds)
        }
    if not models or not all(isinstance(model, Model) for model in models.values()):
        raise InputError("Give the models first, as in backtest({'lstm': Forecaster(14)}, data).")
    return dict(models)
