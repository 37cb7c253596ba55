"""Scores of a backtest. Each is an error per row and a mean, so any grouping works."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.files import to_backend, to_pandas
from recurra.data.roles import as_names
from recurra.errors import InputError, listing, suggestion
from recurra.forecasting.model import bound_names, bound_probabilities


def score(rows: Any, by: str | Sequence[str] | None = None) -> Any:
    """Score a backtest, or any table with `forecast` and `actual`.

    Args:
        by: Columns to group by, such as "model", "series", "target" or "step"; by default "model".

    Returns:
        A row per group: `n` (rows with an actual value), `mae`, `mape` and `smape` (in per cent),
        `mse`, `rmse`, `mase`, `pinball` (the mean over the bounds and the point, as the median) and
        `coverage_80` and so on (as shares). MAPE skips rows whose actual value is 0, and MASE those
        whose scale is.
    """
    table, backend = to_pandas(rows)
    groups = as_names(by) if by is not None else ["model"] if "model" in table else []
    for name in ("forecast", "actual", *groups):
        if name not in table:
            raise InputError(
                f"There is no column '{name}' to score by.{suggestion(name, table)} The table has {listing(table)}."
            )
    actual, forecast = table["actual"].astype(float), table["forecast"].astype(float)
    error = (actual - forecast).abs()
    size = actual.abs() + forecast.abs()
    scale = table.get("mase_scale", error * np.nan)
    errors = {
        "mae": error,
        "mape": 100 * error / actual.abs().where(actual != 0),
        "smape": 200 * error / size.where(size != 0, 1),
        "mse": error**2,
        "mase": error / scale.where(scale > 0),
    }
    levels = [float(name[3:]) for name in table if name.startswith("lo_") and f"hi_{name[3:]}" in table]
    quantiles = dict(zip(["forecast", *bound_names(levels)], [0.5, *bound_probabilities(levels)], strict=True))
    misses = {p: actual - table[name] for name, p in quantiles.items()}
    errors["pinball"] = pd.DataFrame({p: np.maximum(p * miss, (p - 1) * miss) for p, miss in misses.items()}).mean(
        axis=1
    )
    for level in levels:
        low, high = (table[name] for name in bound_names([level]))
        errors[f"coverage_{level:g}"] = actual.between(low, high).astype(float).where(error.notna() & low.notna())

    grouped = pd.DataFrame(errors).groupby(
        [table[name] for name in groups] or np.zeros(len(table)), sort=False, dropna=False
    )
    scores = grouped.mean()
    scores.insert(0, "n", grouped["mae"].count())
    scores.insert(scores.columns.get_loc("mase"), "rmse", np.sqrt(scores["mse"]))
    return to_backend(scores.reset_index(drop=not groups), backend)


def verdicts(rows: pd.DataFrame, baseline: str) -> list[str]:
    """A plain sentence for each model on how it did against the model named `baseline`.

    One series is judged by MAE. Several are judged by MASE, so that the largest does not decide.
    """
    scores = score(rows, "model").set_index("model")
    several = rows.groupby(["series", "target"]).ngroups > 1 and scores["mase"].notna().all()
    metric = "MASE" if several else "MAE"
    errors, called = scores[metric.lower()], baseline.replace("-", " ")
    sentences = []
    for name, error in errors.drop(baseline).items():
        share = abs(error / errors[baseline] - 1) if errors[baseline] else np.inf
        if np.isnan(error):
            sentences.append(f"{name} could not be scored: the period has no actual values.")
        elif error == errors[baseline] or share < 0.0005:
            sentences.append(f"{name} ties with {called}: their {metric} is the same.")
        elif error < errors[baseline]:
            sentences.append(f"{name} beats {called}: its {metric} is {share:.1%} lower.")
        else:
            how_much = f"{share:.1%} higher" if np.isfinite(share) else "above zero"
            sentences.append(f"{name} loses to {called}: its {metric} is {how_much}. On this evidence, use {called}.")
    return sentences
