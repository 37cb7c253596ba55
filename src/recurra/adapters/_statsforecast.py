"""`StatsForecastModel`: a forecaster among statsforecast's models. It needs no import of that library."""

import copy
import os
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
import torch

from recurra.adapters._fits import Fits, template_of
from recurra.data.panel import Panel
from recurra.errors import InputError, counted
from recurra.forecasting.checks import checked_levels
from recurra.forecasting.distribution import bound_probabilities
from recurra.forecasting.model import Model

Columns = dict[str, np.ndarray]
Level = Sequence[float] | None

# `n_jobs` forks its workers, and a forked process would wait for ever on the PyTorch threads that it did not inherit.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class StatsForecastModel:
    """A model for `StatsForecast(models=[...])`, which gives it one series at a time, and no dates.

    Args:
        model: Any of Recurra's forecasters; by default `Forecaster`. Its horizon grows to `h` if that is longer.
        season_length: Steps per cycle; by default the model's `season`, or else the one that the values show.
        alias: The name of its columns.
    """

    uses_exog = True

    def __init__(self, model: Model | None = None, season_length: int | None = None, alias: str = "Recurra") -> None:
        self.model = model
        self.season_length = season_length
        self.alias = alias

    def __repr__(self) -> str:
        return self.alias

    def new(self) -> Self:
        """A copy, for another series."""
        return copy.copy(self)

    def fit(self, y: np.ndarray, X: np.ndarray | None = None) -> Self:
        """Learn from the values `y`, and from the known-ahead columns `X`."""
        return self._fit(y, X, 1)

    def predict(self, h: int, X: np.ndarray | None = None, level: Level = None) -> Columns:
        """Forecast `h` steps, whose known-ahead values are `X`. The keys are `mean`, `lo-80`, `hi-80` and so on."""
        self._require_fitted()
        return self.forward(self._y, h, self._X, X, level)

    def predict_in_sample(self, level: Level = None) -> Columns:
        """Forecast each training value from the step before it. The keys are `fitted`, `fitted-lo-80` and so on."""
        self._require_fitted()
        return self._in_sample(self._fits.panel, len(self._y), level)

    def forecast(
        self,
        y: np.ndarray,
        h: int,
        X: np.ndarray | None = None,
        X_future: np.ndarray | None = None,
        level: Level = None,
        fitted: bool = False,
    ) -> Columns:
        """Fit a copy, and forecast with it."""
        return self.new()._fit(y, X, h).forward(y, h, X, X_future, level, fitted)

    def forward(
        self,
        y: np.ndarray,
        h: int,
        X: np.ndarray | None = None,
        X_future: np.ndarray | None = None,
        level: Level = None,
        fitted: bool = False,
    ) -> Columns:
        """Forecast after other values, without learning from them."""
        self._require_fitted()
        if X is not None:
            if X_future is None or len(X_future) < h:
                raise InputError(f"The model reads exogenous columns, so it needs them for {counted(h, 'step')} ahead.")
            X = np.concatenate([X, X_future])
        panel = self._fits.like(_rows(y, X))
        found = self._columns(panel, len(y) + np.arange(h), len(y), level, "mean", "")
        return found | self._in_sample(panel, len(y), level) if fitted else found

    def _fit(self, y: np.ndarray, X: np.ndarray | None, steps: int) -> Self:
        template = template_of(self.model)
        if self.season_length is not None:
            template = template.clone().set_params(season=self.season_length)
        rows = _rows(y, X)
        panel = Panel(rows, "step", "y", future=list(rows.columns.drop(["step", "y"])), freq=1)
        self._fits = Fits(template, panel, steps)
        self._y = y
        self._X = X
        self.model_ = self._fits.first
        return self

    def _require_fitted(self) -> None:
        if not hasattr(self, "model_"):
            raise InputError("This StatsForecastModel has not been fitted. Call fit first.")

    def _in_sample(self, panel: Panel, length: int, level: Level) -> Columns:
        return self._columns(panel, np.arange(length), length, level, "fitted", "fitted-")

    def _columns(self, panel: Panel, steps: np.ndarray, length: int, level: Level, point: str, prefix: str) -> Columns:
        """The forecasts of these steps of a series of this length, in the order of statsforecast's own columns."""
        checked_levels(level, "level")
        levels = [] if level is None else sorted(level)
        ids, cutoffs = panel.ids.repeat(len(steps)), pd.Index([length - 1]).repeat(len(steps))
        values = self._fits.values(panel, ids, pd.Index(steps), cutoffs, bound_probabilities(levels))[:, 0]
        lower = {f"{prefix}lo-{each}": values[:, 1 + 2 * i] for i, each in enumerate(levels)}
        upper = {f"{prefix}hi-{each}": values[:, 2 + 2 * i] for i, each in enumerate(levels)}
        return {point: values[:, 0]} | dict(reversed(lower.items())) | upper


def _rows(y: np.ndarray, X: np.ndarray | None) -> pd.DataFrame:
    """A table of `step`, `y`, and `X_0` and so on, which may go on after `y`."""
    rows = pd.DataFrame({"y": y}).join(pd.DataFrame(X).add_prefix("X_"), how="outer")
    return rows.assign(step=np.arange(len(rows)))
