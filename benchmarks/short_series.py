"""The default forecaster on one short series at a time, where a network has little to learn from.

    python benchmarks/short_series.py [SERIES_PER_SET]

Errors are MASE on the horizon after each series, averaged over the series of a set.
"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from common import DATA, table

import recurra as rc

Case = tuple[np.ndarray, int, int]  # values, horizon, season


def from_panel(panel: rc.Panel, horizon: int, count: int, rng: np.random.Generator) -> Iterator[Case]:
    for series in rng.choice(len(panel), count, replace=False):
        yield panel.history(series)[-(rng.integers(36, 151) + horizon) :, 0], horizon, panel.season


def walks(horizon: int, season: int, count: int, rng: np.random.Generator) -> Iterator[Case]:
    for _ in range(count):
        yield 100 + rng.normal(size=rng.integers(36, 151) + horizon).cumsum(), horizon, season


def row(name: str, cases: Iterator[Case]) -> list[str]:
    scores = []
    for y, horizon, season in cases:
        models = {
            "ours": rc.Forecaster(horizon, season=season),
            "naive": rc.Naive(horizon),
            "seasonal": rc.SeasonalNaive(horizon, season),
        }
        scores.append(
            rc.score(rc.backtest(models, pd.DataFrame({"ds": range(len(y)), "y": y}), start=len(y) - horizon))
        )
    means = pd.concat(scores).groupby("model").mean()
    ratio = means.mase["ours"] / means.mase.drop("ours").min()
    covered = f"{means.coverage_80['ours']:.0%}, {means.coverage_95['ours']:.0%}"
    return [name, *(f"{means.mase[model]:.3f}" for model in ("ours", "naive", "seasonal")), f"**{ratio:.3f}**", covered]


def main(count: int) -> None:
    rng = np.random.default_rng(0)
    sets = {
        "m1_yearly, h = 6": from_panel(rc.Panel(DATA / "m1_yearly_tsf" / "m1_yearly_dataset.tsf"), 6, count, rng),
        "tourism_monthly, h = 12": from_panel(rc.Panel(DATA / "tourism_monthly" / "train.parquet"), 12, count, rng),
        "random walk, h = 6": walks(6, 1, count, rng),
        "random walk taken as monthly, h = 12": walks(12, 12, count, rng),
    }
    header = ["Series", "Ours", "Naive", "Seasonal naive", "Ours over the better", "80% and 95% coverage"]
    table(header, (row(name, cases) for name, cases in sets.items()))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 180)
