"""The forecasting benchmarks' data, as long tables of `unique_id`, `ds`, `y` and covariates."""

from dataclasses import dataclass, field

import pandas as pd
from common import CTA, DATA


@dataclass
class Job:
    """Fit on `train`, then forecast `test` from every `every`-th origin without refitting."""

    train: pd.DataFrame
    test: pd.DataFrame
    horizon: int
    season: int
    freq: str | int
    metric: str
    every: int | None = None  # None: one forecast, from the end of each series
    past: list[str] = field(default_factory=list)
    future: list[str] = field(default_factory=list)
    loss: str = "mae"
    scored_from: pd.Timestamp | None = None


def cta() -> Job:
    table = pd.read_csv(CTA).drop_duplicates().rename(columns={"rail_boardings": "y"})
    table = table.assign(unique_id="rail", ds=pd.to_datetime(table.service_date, format="%m/%d/%Y")).sort_values("ds")
    table = table.loc[table.ds.between("2016-01-01", "2019-05-31"), ["unique_id", "ds", "y", "bus", "day_type"]]
    parts = table[table.ds < "2019"], table[table.ds >= "2019"]
    return Job(*parts, 1, 7, "D", "mae", 1, ["bus"], ["day_type"], scored_from=pd.Timestamp("2019-02-26"))


def competition(name: str, horizon: int, season: int, freq: str | int) -> Job:
    train, test = (pd.read_parquet(DATA / name / f"{part}.parquet") for part in ("train", "test"))
    return Job(train, test, horizon, season, freq, "mase")


def vic_elec() -> Job:
    table = pd.read_csv(DATA / "vic_elec" / "vic_elec.csv", parse_dates=["Time"], index_col="Time")
    table = table[["Demand", "Temperature", "Holiday"]].resample("h").mean().tz_convert("Australia/Melbourne")
    table = table.rename_axis("ds").reset_index().rename(columns={"Demand": "y"}).assign(unique_id="victoria")
    parts = table[table.ds.dt.year < 2014], table[table.ds.dt.year == 2014]
    return Job(*parts, 24, 24, "h", "mae", 1, future=["Temperature", "Holiday"])


def etth1() -> Job:
    """The conventional 12, 4 and 4 months, standardised by the first 12. Models may validate on the second part."""
    table = pd.read_csv(DATA / "etth1" / "ETTh1.csv", parse_dates=["date"], index_col="date")[:14400]
    table = (table - table[:8640].mean()) / table[:8640].std(ddof=0)
    parts = (
        part.rename_axis("ds").reset_index().melt("ds", var_name="unique_id", value_name="y")
        for part in (table[:11520], table[11520:])
    )
    return Job(*parts, 96, 24, "h", "mse", 1, loss="mse")


JOBS = {
    "cta": cta,
    "m4_hourly": lambda: competition("m4_hourly", 48, 24, 1),
    "tourism_monthly": lambda: competition("tourism_monthly", 24, 12, "MS"),
    "vic_elec": vic_elec,
    "etth1": etth1,
}
