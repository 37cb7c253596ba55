"""Generated sales of products in stores, whose true structure is known."""

import numpy as np
import pandas as pd

import recurra as rc

ROLES = {"time": "week", "target": "units", "id": ["store", "sku"], "static": ["brand", "lead"], "future": ["promo"]}
WEEKS = pd.date_range("2022-01-03", periods=200, freq="W-MON")
BRANDS = {"cheap": 40.0, "dear": 4.0}  # the mean sales of a product


def pretrained(horizon, **settings):
    return rc.Forecaster(horizon, training=rc.Training(steps=0), **settings)


def catalogue(weeks=80, ahead=4, stores=3, skus=6, seed=0):
    """Counts that a promotion doubles. The last rows have only the promotions."""
    rng = np.random.default_rng(seed)
    keys = [[f"s{i}" for i in range(stores)], range(skus), WEEKS[: weeks + ahead]]
    rows = pd.MultiIndex.from_product(keys, names=["store", "sku", "week"]).to_frame(index=False)
    rows["brand"], rows["lead"] = np.take(list(BRANDS), rows.sku % 2), 1 + rows.sku % 3
    rows["promo"] = 1.0 * (rng.random(len(rows)) < 0.2)
    units = rng.poisson(rows.brand.map(BRANDS) * (1 + rows.promo))
    return rows.assign(units=np.where(rows.week < WEEKS[weeks], units, np.nan))


def panel_of(y, **static):
    """Rows of values as series on whole-number times."""
    series, time = np.indices(y.shape).reshape(2, -1)
    rows = pd.DataFrame({"sku": series, "t": time, "y": y.ravel()} | {k: np.take(v, series) for k, v in static.items()})
    return rc.Panel(rows, time="t", target="y", id="sku", static=list(static))
