"""The files and commands behind the reports that the tests open."""

import numpy as np
import pandas as pd
from samples import frame, long_table, seasonal, shop, waves

import recurra as rc

NAMES = {"a": "<script>", "b": "</script><img src=x onerror=alert(1)>", "c": "<b>{{ 7 * 7 }}</b> & co"}
TARGET = '<a href="#x">sales</a>'
CLASSES = [f"Walking upstairs while carrying a load of {kilos:02} kilograms" for kilos in range(12)]
COMMANDS = {
    "forecast": "forecast {}/riders.csv --horizon 14 --model seasonal-naive --level 90 --level 50 --out riders-out.csv",
    "shops": "forecast {}/shops.csv --horizon 7 --model seasonal-naive --out shops-out.csv",
    "plans": "forecast {0}/plans.csv --horizon 14 --steps 0 --future promo --holidays US --events {0}/events.csv",
    "short": "forecast {}/short.csv --horizon 9 --model naive",
    "backtest": "backtest {}/forty.csv --horizon 7 --model naive --out forty-out.csv",
    "crowd": "forecast {}/crowd.parquet --horizon 14 --model naive --season 2 --chart 5000 --out crowd-out.parquet",
    "monitor": "monitor m {}/meters.csv",
    "anomalies": "anomalies {}/pumps.csv --id unique_id --normal-until 2020-02-10 --incidents pumps-out.csv",
    "inspect": "inspect {}/load.csv",
    "unusable": "inspect {}/closed.csv",
    "unreadable": "inspect {}/broken.xlsx",
    "classify": "classify {}/cases.csv --model linear --steps 2",
    "faults": "classify {}/faults.csv --output step --model linear --steps 2 --out faults-out.csv",
    "regress": "regress {}/sizes.csv --model linear --steps 2",
}


def dated(y, name="a", freq="D"):
    return frame(y, name).assign(ds=pd.date_range("2020-01-01", periods=len(y), freq=freq))


def pumps():
    """A pump with 30 spikes, a gap and a stretch that stays high; one with a single spike; and a sound one."""
    y = np.random.default_rng(0).normal(50, 1, (3, 3000)) + 10 * np.sin(np.arange(3000) * np.pi / 12)
    y[0, 1000:2200:40] += 20 + np.arange(30)
    y[0, 2300:2400] = np.nan
    y[0, 2600:2700] += 30
    y[1, 2000] += 20
    return pd.concat([dated(own, name, "h") for own, name in zip(y, ["<b>a", "b", "c"], strict=True)])


def write_files(folder):
    rng = np.random.default_rng(0)
    tables = {
        "pumps": pumps(),
        "riders": dated(10_000 * seasonal(200)).drop(columns="unique_id").rename(columns={"y": "riders"}),
        "shops": shop(120)[["unique_id", "ds", "y"]].replace({"unique_id": NAMES}).rename(columns={"y": TARGET}),
        "short": frame([5, 6, 7]),
        "closed": frame(range(20)).astype({"y": object}).replace({"y": {4: "closed"}}),
        "load": dated(100 + np.resize(seasonal(336, 48, noise=3), 20_160) + rng.normal(size=20_160), freq="30min"),
    }
    # Only M2 has promotions, and M10 is in other units.
    promo = 1.0 * (np.arange(180) % 10 == 0)
    sales = {"M10": 1e6 * seasonal(180), "M2": seasonal(180, seed=1) + 30 * promo}
    plans = pd.concat(dated(y, name).assign(promo=promo * (name == "M2")) for name, y in sales.items())
    plans["ds"] += pd.Timedelta(days=10)
    tables["plans"] = plans.assign(y=plans.y.where(plans.ds < "2020-06-25"))
    tables["events"] = pd.DataFrame({"name": ["<b>Fair</b>"], "start": ["2020-06-27"], "unique_id": ["M10"]})
    # The even series are seasonal, and the odd ones wander. The last ends too early to be tested.
    forty = [seasonal(5000, seed=i) if i % 2 == 0 else 1000 + rng.normal(size=5000).cumsum() for i in range(40)]
    tables["forty"] = pd.concat(dated(y[: 100 if i == 39 else None], f"s{i}") for i, y in enumerate(forty))
    # One meter collapses long before the end, one has tiny values, and one falls silent.
    large = 10_000 * seasonal(1800)
    large[300:] -= 7000 * np.arange(1500).clip(max=30)
    meters = [dated(large, "large"), dated(seasonal(1800, seed=1) / 1000, "tiny"), dated(seasonal(200), "quiet")]
    tables["meters"] = pd.concat(meters)
    rc.SeasonalNaive(1).fit(pd.concat(meter[:200] for meter in meters)).save(folder / "m")
    X, _ = waves(96)
    tables["cases"] = long_table(X, np.resize(CLASSES, 96))
    broken = np.arange(1200) % 100 >= 90
    tables["faults"] = pd.DataFrame({"time": range(1200), "a": broken + rng.normal(0, 0.3, 1200)}).assign(
        id="pump", label=np.where(broken, "fault", "fine")
    )
    tables["sizes"] = long_table(X[:24], list(map(len, X[:24])))
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    (folder / "broken.xlsx").write_text("not a workbook")
    y = rng.normal(100, 1, (10_000, 70))
    y[77] *= 1000
    y[4242, -3:] = 0
    y[5000] = 1 + np.arange(70) % 2  # neither large nor badly forecast
    series, steps = np.indices(y.shape).reshape(2, -1)
    pd.DataFrame({"unique_id": series, "ds": steps, "y": y.ravel()}).to_parquet(folder / "crowd.parquet")
