"""Scores of a backtest. Each is an error per row and a mean, so any grouping works."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.roles import as_names
from recurra.errors import InputError, listing, suggestion
from recurra.forecasting.distribution import bound_names, bound_probabilities
from recurra.io.batches import then
from recurra.io.files import to_backend, to_pandas


def score(rows: Any, by: str | Sequence[str] | None = None) -> Any:
    """Score a backtest, any table with `forecast` and `actual`, or an iterator of its batches.

    Args:
        by: Columns to group by, such as "model", "series", "target" or "step"; by default "model".

    Returns:
        A row per group: `n` (rows with an actual value), `mae`, `mape` and `smape` (in per cent),
        `mse`, `rmse`, `mase`, `pinball` (the mean over the bounds and the median), `coverage_80` and so on
        (as shares), `scaled_pinball` (scaled as MASE is), `bias` (the mean of forecast minus actual), `wape` (the
        MAE in per cent of the mean absolute actual value), `relative_bias` (the bias as a share of that) and
        `rmsse` (the RMSE of the errors over `rmsse_scale`).
        MAPE skips rows whose actual value is 0, and the scaled scores those whose scale is. The squared errors
        and the bias are those of `forecast`, and the other errors those of `median` if there is one.
    """
    groups = None if by is None else as_names(by)
    parts = then(rows if isinstance(rows, Iterator) else [rows], lambda batch: ErrorSums([batch], groups))
    totals = ErrorSums.joined(list(parts))
    return to_backend(totals.scores(totals.groups), totals.backend)


class ErrorSums:
    """The sums of errors in each group, over batches of rows. `groups` is by default "model", if there is one."""

    def __init__(self, batches: Iterable[Any], groups: list[str] | None) -> None:
        parts = []
        for batch in batches:
            table, self.backend = to_pandas(batch)
            self.groups = groups if groups is not None else ["model"] if "model" in table else []
            errors = _errors(table, self.groups)
            grouped = errors.groupby(
                [table[name] for name in self.groups] or np.zeros(len(table)), sort=False, dropna=False
            )
            parts.append(pd.concat({"sum": grouped.sum(), "count": grouped.count()}, axis=1))
        self._sums = pd.concat(parts)

    @staticmethod
    def joined(parts: Sequence["ErrorSums"]) -> "ErrorSums":
        """Those of all their batches."""
        whole = copy.copy(parts[0])
        whole._sums = pd.concat(part._sums for part in parts)
        return whole

    def scores(self, groups: list[str]) -> pd.DataFrame:
        """The table of `score`, by some or all of the groups."""
        totals = self._sums.groupby(level=groups or 0, sort=False, dropna=False).sum()
        scores = totals["sum"] / totals["count"]
        scores.insert(0, "n", totals["count"]["mae"])
        size = scores.pop("size").where(lambda size: size > 0)
        scores["wape"], scores["relative_bias"] = 100 * scores["mae"] / size, scores["bias"] / size
        scores["rmsse"] = np.sqrt(scores.pop("msse"))
        scores.insert(scores.columns.get_loc("mase"), "rmse", np.sqrt(scores["mse"]))
        return scores.reset_index(drop=not groups)


def _errors(table: pd.DataFrame, groups: list[str]) -> pd.DataFrame:
    for name in ("forecast", "actual", *groups):
        if name not in table:
            raise InputError(
                f"There is no column '{name}' to score by.{suggestion(name, table)} The table has {listing(table)}."
            )
    actual, forecast = table["actual"].astype(float), table["forecast"].astype(float)
    median = table.get("median", forecast).astype(float)
    error, size = (actual - median).abs(), actual.abs() + median.abs()
    scale = table.get("mase_scale", error * np.nan)
    errors = {
        "mae": error,
        "mape": 100 * error / actual.abs().where(actual != 0),
        "smape": 200 * error / size.where(size != 0, 1),
        "mse": (actual - forecast) ** 2,
        "mase": error / scale.where(scale > 0),
    }
    levels = [float(name[3:]) for name in table if name.startswith("lo_") and f"hi_{name[3:]}" in table]
    bounds = zip(bound_names(levels), bound_probabilities(levels), strict=True)
    misses = {0.5: actual - median} | {p: actual - table[name] for name, p in bounds}
    errors["pinball"] = pd.DataFrame({p: np.maximum(p * miss, (p - 1) * miss) for p, miss in misses.items()}).mean(
        axis=1
    )
    for level in levels:
        low, high = (table[name] for name in bound_names([level]))
        errors[f"coverage_{level:g}"] = actual.between(low, high).astype(float).where(error.notna() & low.notna())
    errors["scaled_pinball"] = errors["pinball"] / scale.where(scale > 0)
    errors["msse"] = errors["mse"] / table.get("rmsse_scale", error * np.nan).where(lambda scale: scale > 0) ** 2
    errors["bias"], errors["size"] = forecast - actual, actual.abs().where(error.notna())
    return pd.DataFrame(errors)
