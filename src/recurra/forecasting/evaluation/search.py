"""Compares a grid of settings by backtest."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from recurra.data.axis import Time
from recurra.data.panel import as_panel
from recurra.errors import InputError, require_choice
from recurra.forecasting.evaluation.backtest import Backtest
from recurra.forecasting.evaluation.scores import score
from recurra.forecasting.model import Model
from recurra.io.files import to_backend

_METRICS = ("mae", "mape", "smape", "mse", "rmse", "mase", "pinball")
Grid = Mapping[str, Sequence[object]]


class Search(NamedTuple):
    """A row of settings and scores per candidate, best first, and the winner fitted on all the data."""

    table: Any
    best: Model


def search(
    model: Model,
    grid: Grid | Sequence[Grid],
    data: object,
    start: Time | None = None,
    end: Time | None = None,
    every: int | None = None,
    refit: bool | int = False,
    metric: str = "mase",
    *,
    windows: int | None = None,
    gap: int = 0,
    future: object = None,
    jobs: int | None = None,
) -> Search:
    """Backtest every combination of settings on the same origins.

    The winner's score is flattered by having been chosen: judge it on later data.

    Args:
        model: Any forecaster. It gives the settings that the grid leaves out.
        grid: Values to try by setting, or a list of such grids. A dotted name such as
            "network.hidden" or "training.steps" reaches inside a setting.
        start, end, every, refit, windows, gap, future, jobs: As for `backtest`.
        metric: The score to minimise: "mase", "mae", "mse", "rmse", "mape", "smape" or "pinball".
    """
    require_choice("metric", metric, _METRICS)
    panel, combinations = as_panel(data), []
    for part in [grid] if isinstance(grid, Mapping) else grid:
        for name, values in part.items():
            if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
                raise InputError(f"The grid must give a list of values for '{name}', not {values!r}.")
        combinations += [dict(zip(part, values, strict=True)) for values in itertools.product(*part.values())]
    candidates = {str(i): model.clone().set_params(**settings) for i, settings in enumerate(combinations)}
    if len({candidate.horizon for candidate in candidates.values()}) > 1:
        raise InputError("Scores over different horizons cannot be compared. Take horizon out of the grid.")
    test = Backtest(candidates, panel, start, end, every, windows, gap, future)
    scores = score(test.batches(refit, jobs), "model").drop(columns="model")
    if scores[metric].isna().all():
        raise InputError(f"{metric} is undefined on this data. Choose another metric, such as 'mae'.")
    settings = pd.DataFrame(combinations, dtype=object).map(
        lambda v: v if isinstance(v, str | int | float | None) else repr(v)
    )
    table = pd.concat([settings.infer_objects(), scores], axis=1).sort_values(metric, kind="stable")
    return Search(to_backend(table.reset_index(drop=True), panel.backend), candidates[str(table.index[0])].fit(panel))
