"""How far random stock-outs in the faster sellers of `m5` bias the default forecast, with and without a flag.

Usage: python benchmarks/stock_outs.py [STEPS], where STEPS are those of training.
"""

import sys
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from common import DATA, table

import recurra as rc

HORIZON, SERIES, DAYS = 28, 60, 730
STARTS, LONGEST = 0.03, 7  # the chance that a stock-out starts on a day, and its most days


def shelves(rows: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    """For each kind of stock-out, the most that can be sold on each day."""
    random, out = np.random.default_rng(0), np.zeros(len(rows), bool)
    for first in np.flatnonzero(random.random(len(rows)) < STARTS):
        out[first : first + random.integers(1, LONGEST + 1)] = True
    usual = rows.groupby("unique_id").y.transform("mean")
    yield "Empty for 1 to 7 days", (0 * usual).where(out, np.inf)
    yield "Part of a day's demand, for 1 to 7 days", (random.random(len(rows)) * usual).round().where(out, np.inf)
    yield "Empty on the last 3 days", (0 * usual).where(rows.ds > rows.ds.max() - pd.Timedelta(days=3), np.inf)
    recent = rows.groupby("unique_id").y.transform(lambda y: y.rolling(28, 1).mean().shift().bfill())
    yield "Each day's stock is 1 to 2 times the recent mean", np.ceil(random.uniform(1, 2, len(rows)) * recent)


def results(steps: int | None) -> Iterator[list[str]]:
    data = pd.read_parquet(DATA.parent / "suite" / "data" / "m5.parquet", columns=["unique_id", "ds", "y"])
    data = data.groupby("unique_id").tail(DAYS + HORIZON)
    known = data.ds <= data.ds.max() - pd.Timedelta(days=HORIZON)
    faster = data.unique_id.isin(data[known].groupby("unique_id").y.mean().nlargest(SERIES).index)
    rows, demand = data[known & faster], data[~known & faster].y.sum()

    def bias(rows: pd.DataFrame, censored: str | None = None) -> str:
        model = rc.Forecaster(HORIZON, training=rc.Training(steps=steps)).fit(rc.Panel(rows, censored=censored))
        return f"{model.predict().forecast.sum() / demand - 1:+.1%}"

    yield ["None", "0%", bias(rows), ""]
    for kind, stock in shelves(rows):
        sold = rows.assign(y=np.minimum(rows.y, stock), out=rows.y >= stock)
        yield [kind, f"{sold.out.mean():.0%}", bias(sold), bias(sold, "out")]


if __name__ == "__main__":
    warnings.simplefilter("ignore", rc.DataWarning)
    header = ["Stock-outs", "Days flagged", "Bias without the flag", "Bias with `censored`"]
    table(header, results(int(sys.argv[1]) if sys.argv[1:] else None))
