"""Events are combined by their own clock, and on pandas' anchored frequencies."""

import datetime

import dateutil.tz
import numpy as np
import pandas as pd
import pytest

import recurra as rc


def summed(table, freq):
    return rc.Panel(table, freq=freq, aggregate="sum")


def orders(first, last):
    """Orders at 09:30 and 23:30 in Los Angeles, on every day but Sunday."""
    days = pd.date_range(first, last)
    days = days[days.day_of_week < 6]
    times = (days + pd.Timedelta("9.5h")).union(days + pd.Timedelta("23.5h"))
    return pd.DataFrame({"ds": times.tz_localize("America/Los_Angeles"), "y": 25.0})


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M:%S %z", "%Y-%m-%dT%H:%M:%S%z", "%b %d, %Y %I:%M:%S %p %Z", "%m/%d/%Y %I:%M %p %z"]
)
@pytest.mark.parametrize("last", ["2024-10-26", "2024-11-30"])  # clocks go back between the two
def test_stamps_with_offsets_are_summed_by_their_own_day(form, last):
    table = orders("2024-10-01", last)
    table["ds"] += pd.to_timedelta(np.random.default_rng(0).integers(0, 1500, len(table)), "s")
    sums = summed(table.assign(ds=table.ds.dt.strftime(form)), "D").to_frame()
    assert sums.y.tolist() == np.where(sums.ds.dt.day_of_week == 6, 0, 50).tolist()


@pytest.mark.parametrize(("first", "last"), [("2024-10-01", "2024-10-26"), ("2024-03-01", "2024-03-30")])
def test_newer_stamps_go_by_their_own_day_whatever_their_offset(first, last, tmp_path):
    def written(table):
        return table.assign(ds=table.ds.astype(str))

    rc.SeasonalNaive(7).fit(summed(written(orders(first, last)), "D")).save(tmp_path / "m")
    found = rc.load(tmp_path / "m").predict(written(orders(first, "2024-11-30")))
    assert found.forecast.tolist() == [0] + [50] * 6


ANCHORED = "W-SAT W-MON W-SUN w-fri 2W-WED QS-FEB QE-NOV QE-JAN YS-APR YE-JUN BME BMS BQE-FEB BQS-MAR BYE-SEP"


@pytest.mark.parametrize("freq", ANCHORED.split())
def test_anchored_frequencies_give_the_sums_and_the_times_of_pandas(freq, tmp_path):
    days = pd.date_range("2019-01-09", "2024-05-16")
    table = pd.DataFrame({"ds": days, "y": np.random.default_rng(0).integers(1, 99, len(days)).astype(float)})
    expected = table.set_index("ds").y.resample(freq.upper()).sum()
    whole = summed(table, freq).to_frame().set_index("ds").y
    assert whole.to_dict() == expected[1:-1].to_dict()
    rc.Naive(1).fit(summed(table[:1200], freq)).save(tmp_path / "m")
    found = rc.load(tmp_path / "m").predict(table)
    assert (found.time[0], found.forecast[0]) == (expected.index[-1], expected.iloc[-2])


@pytest.mark.parametrize(("older", "name"), [("Q-NOV", "QE-NOV"), ("A-JUN", "YE-JUN"), ("2M", "2ME")])
def test_the_older_names_of_frequencies(older, name):
    table = pd.DataFrame({"ds": pd.date_range("2020", periods=1500), "y": 1.0})
    assert summed(table, older).to_frame().equals(summed(table, name).to_frame())


def test_a_week_that_ends_on_saturday_is_over_on_saturday():
    weeks = summed(pd.DataFrame({"ds": pd.date_range("2025-01-05", periods=70), "y": 1.0}), "W-SAT")
    assert weeks.until("2025-01-24").describe().endswith("to 2025-01-18")
    assert weeks.since("2025-01-13").until("2025-01-25").describe().endswith("2025-01-25 to 2025-01-25")


def test_a_model_with_a_zone_of_dateutil_is_saved(tmp_path):
    times = pd.date_range("2024-03-29", periods=48, freq="h", tz=dateutil.tz.gettz("Europe/Berlin"))
    rc.Naive(6).fit(pd.DataFrame({"ds": times, "y": 1.0})).save(tmp_path / "m")
    found = rc.load(tmp_path / "m").predict()
    assert (found.time[5].hour, found.time[5].utcoffset()) == (6, datetime.timedelta(hours=2))
