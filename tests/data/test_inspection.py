"""What `inspect` proposes, and that its command runs."""

import shlex

import numpy as np
import pandas as pd
import pytest

from recurra.data.inspection import inspect

RANDOM = np.random.default_rng(0)
SALES = pd.MultiIndex.from_product(
    [pd.date_range("2024", periods=30), [11, 12, 13], ["a", "b"]], names=["date", "store", "sku"]
).to_frame(index=False)
SALES = SALES.assign(chain=SALES.store.map({11: "x", 12: "x", 13: "y"}), takings=RANDOM.normal(50, 9, 180).round(2))
ONE = SALES[::6][["date", "takings"]].reset_index(drop=True)
EVENTS = pd.DataFrame({"at": pd.Timestamp("2024") + pd.to_timedelta(RANDOM.integers(0, 60 * 86_400, 900), "s")})


@pytest.mark.parametrize(
    ("table", "proposed"),
    [
        (SALES, "--time date --id store --id sku --target takings"),
        (SALES.reset_index(), "--time date --id store --id sku --target takings"),
        (
            SALES.assign(date=SALES.date.dt.day).rename(columns={"date": "week"}).reset_index(),
            "--time week --id store --id sku --target takings",
        ),
        (SALES[SALES.sku == "a"].rename(columns={"store": "x"}), "--time date --id x --target takings"),
        (
            ONE.assign(year=2024, month=ONE.date.dt.day % 3, open=[0, 1] * 15).iloc[:, ::-1],
            "--time date --target takings",
        ),
        (
            ONE.assign(stamp=1_700_000_000 + 7 * np.arange(30) ** 2, store_no=np.arange(30) % 4).iloc[:, [0, 2, 3, 1]],
            "--time date --target takings",
        ),
        (ONE.rename_axis("").reset_index(), "--time date --target takings"),
        (EVENTS.assign(qty=RANDOM.integers(1, 5, 900)), "--time at --target qty --freq D --aggregate sum"),
        (EVENTS.assign(depth=RANDOM.random(900)), "--time at --target depth --freq h --aggregate mean"),
    ],
)
def test_proposals(table, proposed, tmp_path):
    table.to_csv(tmp_path / "a.csv", index=False)
    assert shlex.split(inspect(str(tmp_path / "a.csv")).command)[5:] == proposed.split()


def test_a_measurement_is_not_an_id_and_a_conflict_is_reported(tmp_path):
    table = ONE.assign(wind=np.arange(30) % 5, sky=RANDOM.choice(["sun", "rain"], 30))
    pd.concat([table, table[9:10].assign(takings=1, wind=7, sky="fog")]).to_csv(tmp_path / "a.csv", index=False)
    found = inspect(str(tmp_path / "a.csv"))
    assert (found.command, "id" in list(found.columns.role)) == (None, False)
    assert "is also in row 11" in str(found.problem)


@pytest.mark.parametrize(
    ("name", "proposed"),
    [
        ("files/array.json", "--time date --id store --target sales"),
        ("files/entsoe.csv", "--target 'Day-ahead Price [EUR/MWh]'"),
        ("files/eurostat.tsv", "--id geo"),
        ("files/giss.csv", "--horizon 12"),
        ("files/noaa_co2.txt", "--time column1 --time column2 --target column4"),
        ("files/ons.csv", "2015=100'"),
        ("files/unix_time.csv", "--time UNIXTime --target Temperature --freq 5min --aggregate mean"),
        ("files/world_bank.csv", "--id 'Country Name'"),
        ("files/yfinance.csv", "--time Date --target Close"),
        ("nab.parquet", "--id unique_id --target y --freq 5min --aggregate mean"),
        ("pump_test.parquet", "--id run --target Accelerometer1RMS"),
        ("pump_train.parquet", "--id run --target Accelerometer1RMS"),
    ],
)
def test_publishers_files(shared, name, proposed):
    found = inspect(str(shared.parent / "cases" / name))
    assert found.command.endswith(proposed)
    assert found.panel.axis.kind != "open"
