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
ORIGINS = (28, 58, 88, 118)  # days before the end, on different weekdays
STARTS, LONGEST = 0.03, 7  # the chance that a stock-out starts on a day, and its most days


def shelves(rows: pd.DataFrame, seed: int) -> Iterator[tuple[str, pd.Series]]:
    """For each kind of stock-out, the most that can be sold on each day."""
    random, out = np.random.default_rng(seed), np.zeros(len(rows), bool)
    for first in np.flatnonzero(random.random(len(rows)) < STARTS):
        out[first : first + random.integers(1, LONGEST + 1)] = True
    usual = rows.groupby("unique_id").y.transform("mean")
    yield "Empty for 1 to 7 days", (0 * usual).where(out, np.inf)
    yield "Part of a day's demand, for 1 to 7 days", (random.random(len(rows)) * usual).round().where(out, np.inf)
    yield "Empty on the last 3 days", (0 * usual).where(rows.ds > rows.ds.max() - pd.Timedelta(days=3), np.inf)
    recent = rows.groupby("unique_id").y.transform(lambda y: y.rolling(28, 1).mean().shift().bfill())
    yield "Each day's stock is 1 to 2 times the recent mean", np.ceil(random.uniform(1, 2, len(rows)) * recent)


def totals(data: pd.DataFrame, back: int, steps: int | None) -> Iterator[tuple[str, float, float, float, float]]:
    """From the origin `back` days before the end: the share of days flagged, the demand, and its two forecasts."""
    origin = data.ds.max() - pd.Timedelta(days=back)
    rows = data[data.ds <= origin].groupby("unique_id").tail(DAYS)
    rows = rows[rows.unique_id.isin(rows.groupby("unique_id").y.mean().nlargest(SERIES).index)]
    ahead = (data.ds - origin).dt.days.between(1, HORIZON) & data.unique_id.isin(rows.unique_id)

    def forecast(rows: pd.DataFrame, censored: str | None = None) -> float:
        model = rc.Forecaster(HORIZON, training=rc.Training(steps=steps)).fit(rc.Panel(rows, censored=censored))
        return model.predict().forecast.sum()

    demand, plain = data.y[ahead].sum(), forecast(rows)
    yield "None", 0, demand, plain, plain
    for kind, stock in shelves(rows, seed=back):
        sold = rows.assign(y=np.minimum(rows.y, stock), out=rows.y >= stock)
        yield kind, sold.out.mean(), demand, forecast(sold), forecast(sold, "out")


def results(steps: int | None) -> Iterator[list[str]]:
    data = pd.read_parquet(DATA.parent / "suite" / "data" / "m5.parquet", columns=["unique_id", "ds", "y"])
    found = pd.DataFrame([row for back in ORIGINS for row in totals(data, back, steps)])
    for kind, (flagged, demand, *forecasts) in found.groupby(0, sort=False).mean().iterrows():
        yield [kind, f"{flagged:.1%}", *(f"{forecast / demand - 1:+.1%}" for forecast in forecasts)]


if __name__ == "__main__":
    warnings.simplefilter("ignore", rc.DataWarning)
    header = ["Stock-outs", "Days flagged", "Bias without the flag", "Bias with `censored`"]
    table(header, results(int(sys.argv[1]) if sys.argv[1:] else None))
