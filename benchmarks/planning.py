"""The default forecaster on a planner's questions, beside statsforecast and hierarchicalforecast.

    python benchmarks/planning.py [paths scale parts slow tourism stores reasons] [--peers PYTHON]

`--peers` is the Python of an environment with forecasting_requirements.txt. Without it the peers are left out.
"""

import argparse
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import holidays
import numpy as np
import pandas as pd
from common import DATA, table

import recurra as rc
from recurra.forecasting.predictors.runner import Origins

SUITE, CASES = DATA.parent / "suite" / "data", DATA.parent / "cases"
SLOW_SELLERS = [(200, 0.03, 14, False), (400, 0.01, 14, False), (30, 0.03, 28, False), (200, 0.1, 7, False)]
SLOW_SELLERS += [(200, 0.05, 14, True)]


def peer(job: str, history: pd.DataFrame) -> pd.DataFrame:
    """With a column for each of the peer's models, and an index of `series` and `time`."""
    if ARGS.peers is None:
        return pd.DataFrame(index=pd.MultiIndex.from_arrays([[], []], names=["series", "time"]))
    with tempfile.TemporaryDirectory() as folder:
        history.to_parquet(source := Path(folder, "history.parquet"))
        script, out = Path(__file__).with_name("planning_peers.py"), Path(folder, "forecasts.parquet")
        subprocess.run([ARGS.peers, script, job, source, out], check=True)
        return pd.read_parquet(out).rename(columns={"unique_id": "series", "ds": "time"}).set_index(["series", "time"])


def parts() -> None:
    """The last 12 months of the car parts."""
    wide = (rows := pd.read_parquet(SUITE / "carparts.parquet")).pivot(index="unique_id", columns="ds", values="y")
    history, past, actual = rows[rows.ds < wide.columns[-12]], wide.iloc[:, :-12], wide.iloc[:, -12:]
    models = {"Recurra": rc.Forecaster(12), "Recurra's Croston": rc.Croston(12), "Recurra's Mean": rc.Mean(12)}
    totals = {name: each.fit(history).predict().groupby("series").forecast.sum() for name, each in models.items()}
    totals |= dict(peer("intermittent", history).filter(["ADIDA", "IMAPA"]).groupby("series").sum().items())
    errors = pd.DataFrame(totals).sub(actual.sum(axis=1), axis=0)
    table(
        ["Model", "MAE of a part's year", "RMSE", "Bias of the grand total"],
        (
            [name, f"{e.abs().mean():.3f}", f"{(e**2).mean() ** 0.5:.3f}", f"{e.sum() / actual.sum().sum():+.1%}"]
            for name, e in errors.items()
        ),
    )

    def losses(months: int) -> list[object]:
        found = models["Recurra"].totals(steps=months, service=(80, 90, 95)).set_index("series").loc[wide.index]
        rng, y, cells = np.random.default_rng(0), actual.iloc[:, :months].sum(axis=1).to_numpy(), []
        sums = np.array([rng.choice(own, (1000, months)).sum(axis=1) for own in past.to_numpy()])
        for level in (80, 90, 95):
            misses = y - [found[f"service_{level}"], np.quantile(sums, p := level / 100, axis=1)]
            cells.append("{:.3f} ({:.3f})".format(*np.maximum(p * misses, (p - 1) * misses).mean(axis=1)))
        return [months, *cells]

    table(["Months", "Pinball loss at 80% (bootstrap)", "At 90%", "At 95%"], map(losses, (3, 6, 12)))


def slow() -> None:
    """Totals of generated slow sellers, beside the true quantiles of the total."""
    rng, rows = np.random.default_rng(0), []
    for count, rate, horizon, shared in SLOW_SELLERS:
        days = rng.gamma(4, 1 / 4, (10_150, horizon)) if shared else np.ones((10_150, horizon))
        y = rng.poisson(rate * days[:150, 0], (count, 150))
        series, step = np.indices(y.shape).reshape(2, -1)
        sales = pd.DataFrame(
            {"unique_id": series, "ds": pd.date_range("2021-01-04", periods=150)[step], "y": y.ravel()}
        )
        total = rc.Forecaster(horizon).fit(sales).totals(by=[], steps=horizon).iloc[0]
        low, high = np.quantile(rng.poisson(count * rate * days[150:].sum(axis=1)), [0.1, 0.9])
        found = f"{total.forecast:.0f}, from {total.lo_80:.0f} to {total.hi_80:.0f}"
        true = f"{count * rate * horizon:.0f}, from {low:.0f} to {high:.0f}"
        rows.append([count, rate, horizon, "Yes" if shared else "No", found, true])
    table(["Series", "Sales a day", "Days", "Share their good days", "Total, with its 80% interval", "The truth"], rows)


def tourism() -> None:
    """Eight quarters from the end of each of some years, with a new fit each time."""
    for years in (range(2007, 2011), range(2012, 2016)):
        print(f"\nFrom the ends of {years[0]} to {years[-1]}:")
        tourism_from(years)


def tourism_from(years: range) -> None:
    rows, static = pd.read_parquet(CASES / "tourism_hierarchy.parquet"), ["State", "Region", "Purpose"]
    levels = [[], ["State"], ["Purpose"], ["State", "Region"], ["State", "Purpose"]]
    actual, found, gap = rows.rename(columns={"unique_id": "series", "ds": "time"}), [], 0.0
    for year in years:
        data = rc.Panel(history := rows[rows.ds.dt.year <= year], static=static)
        model, alone = rc.Forecaster(8, hierarchy=levels).fit(data), rc.Forecaster(8).fit(data)
        both = model.predict().assign(alone=alone.predict().forecast)
        peers = peer("reconciled", history).filter(["MinT (shrunk)", "MinT (OLS)"])
        both = both.merge(actual).join(peers, on=["series", "time"]) if len(peers) else both.merge(actual)
        for by in [*levels, static]:
            sums = both.groupby([*by, "time"])[["y", "forecast", "alone", *peers]].sum()
            totals = model.totals(by=by).set_index([*by, "time"]).loc[sums.index]
            gap, errors = max(gap, (totals.forecast - sums.forecast).abs().max()), sums.sub(y := sums.pop("y"), axis=0)
            covered = y.between(totals.lo_80, totals.hi_80)
            found.append(errors.assign(level=" and ".join(by) or "All", covered=covered).reset_index(drop=True))

    def scores(level: str, own: pd.DataFrame) -> list[str]:
        errors = (own[name] for name in ("forecast", "alone", *peers))
        return [
            level,
            *(f"{e.abs().mean():.1f}; {(e**2).mean() ** 0.5:.1f}" for e in errors),
            f"{own.covered.mean():.0%}",
        ]

    header = ["Level (MAE; RMSE)", "Recurra", "Without `hierarchy`", *peers, "80% covered"]
    table(header, (scores(str(level), own) for level, own in pd.concat(found).groupby("level", sort=False)))
    print(f"\nThe largest gap between a total and the sum of its series: {gap:.1g}.")


def stores() -> None:
    """The last twelve stretches of 28 days of M5, with one fit before the first."""
    rows = pd.read_parquet(SUITE / "m5.parquet")
    rows = rows.assign(store=rows.unique_id.str[-4:], item=rows.unique_id.str[:-5]).drop(columns="unique_id")
    data = rc.Panel(rows, "ds", "y", ["store", "item"], future=["sell_price", "snap", "event"])
    origins = rows.ds.max() - pd.to_timedelta(28 * np.arange(12, 0, -1), "D")
    model, covered = rc.Forecaster(28).fit(data.until(origins[0])), {}
    for origin in origins:
        paths = model.sample(data.until(origin), n=400)  # one draw serves all four sums, which `totals` would repeat
        keys = paths[paths.path == 0].merge(rows.rename(columns={"ds": "time"}), "left")
        values = pd.DataFrame(np.c_[keys.y, paths.value.to_numpy().reshape(len(keys), -1)])
        for name, by in {"Each store": [keys.store], "All": [keys.target]}.items():
            for sums in (values.groupby([*by, keys.time]).sum(), values.groupby(by).sum()):
                low, high = np.quantile(sums.iloc[:, 1:], [0.1, 0.9], axis=1, method="inverted_cdf")
                covered.setdefault((name, sums.index.nlevels), []).extend(sums[0].between(low, high))
    shares = {key: f"{np.mean(own):.0%} of {len(own):,}" for key, own in covered.items()}
    header = ["Total", "80% covered, each day", "The sum of 28 days"]
    table(header, ([name, shares[name, 2], shares[name, 1]] for name in ("Each store", "All")))


def reasons() -> None:
    """Three years of six shops' daily sales, made of known parts, and the 28 days after."""
    rng, days = np.random.default_rng(0), pd.date_range("2020-06-20", periods=1096 + 28)
    calendar, ahead, tables, truths = holidays.US(years=range(2020, 2024)), np.arange(len(days)) >= 1096, [], []
    for shop, size in enumerate(np.geomspace(0.5, 5, 6)):
        promo, price = 1.0 * (rng.random(len(days)) < 0.15), rng.choice([4, 4.5, 5, 5.5, 6], len(days))
        true = size * pd.DataFrame(
            {
                "level and trend": 200 + 0.03 * np.arange(len(days)),
                "weekly cycle": np.array([-15, -10, -5, 0, 5, 30, -5])[days.day_of_week],
                "yearly cycle": -30 * np.cos(2 * np.pi * days.day_of_year / 365.25),
                "holidays": [-50.0 * (day in calendar) for day in days],
                "promo": 40 * promo,
                "price": -20 * (price - 5),
            }
        )
        y = (true.sum(axis=1) + size * rng.normal(0, 5, len(days))).mask(ahead)
        tables.append(pd.DataFrame({"unique_id": shop, "ds": days, "y": y, "promo": promo, "price": price}))
        truths.append(true[ahead])
    model = rc.Forecaster(28).fit(rc.Panel(pd.concat(tables), future=["promo", "price"], holidays="US"))
    found, true = model.explain().pivot(index=["series", "time"], columns="part", values="effect"), pd.concat(truths)
    errors = (true - found[true.columns].to_numpy()).abs().sum() / true.abs().sum()
    table(["Part", *errors.index], [["Error", *(f"{each:.1%}" for each in errors)]])


def scale() -> None:
    """The shape of M5: 3,000 items in 10 stores, at 12 levels with the series' own, over 84 days."""
    rng, (store, item) = np.random.default_rng(0), np.indices((10, 3000)).reshape(2, -1)
    traits = {"store": store, "item": item, "state": store % 3, "dept": item % 7, "cat": item % 7 % 3}
    week = 1 + 0.3 * np.sin(2 * np.pi * np.arange(84) / 7)
    y = rng.poisson(rng.lognormal(0, 1, (len(store), 1)) * week * rng.lognormal(0, 0.1, (10, 84))[store])
    rows = pd.DataFrame({name: each.astype(np.int16).repeat(84) for name, each in traits.items()})
    rows = rows.assign(day=np.tile(pd.date_range("2020-01-01", periods=84), len(y)), y=y.ravel())
    data = rc.Panel(rows, "day", "y", ["store", "item"], static=["state", "dept", "cat"])
    del rows, y
    levels = [[*place, *kind] for place in ([], ["state"], ["store"]) for kind in ([], ["cat"], ["dept"], ["item"])][
        :-1
    ]
    model, times = rc.Forecaster(28, hierarchy=levels), [time.process_time()]
    for job in (lambda: model.fit(data), model.predict, lambda: model.forecast_values(data, Origins.ends(data))):
        job()
        times.append(time.process_time())
    header = [
        "Fit, CPU seconds",
        "Forecast all levels and reconcile",
        "Forecast the series alone",
        "Peak memory of the whole run, GB",
    ]
    table(header, [[*(f"{each:.0f}" for each in np.diff(times)), f"{peak_memory():.2f}"]])


def paths() -> None:
    """The totals of 3.5 million paths of two series over 14 steps, which is near the limit."""
    y = np.random.default_rng(0).poisson(20, 400)
    sales = pd.DataFrame({"unique_id": np.arange(400) // 200, "ds": np.arange(400) % 200, "y": y})
    model, rows = rc.Mean(14).fit(sales), []
    for name, steps in (("The sum of 14 steps", 14), ("Each step", None)):
        start = time.process_time()
        model.totals(by=[], steps=steps, n=3_500_000)
        rows.append([name, f"{time.process_time() - start:.1f}", f"{peak_memory():.2f}"])
    table(["Total", "CPU seconds", "Peak memory so far, GB"], rows)


def peak_memory() -> float:
    """Of this process, in GB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


# The first two report the peak of memory, and the first needs less.
JOBS = {job.__name__: job for job in (paths, scale, parts, slow, tourism, stores, reasons)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--peers")
    ARGS = parser.parse_args()
    for name in ARGS.jobs:
        JOBS[name]()
