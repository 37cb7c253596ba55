"""Newer data means to a fitted model what its training data did."""

import joblib
import numpy as np
import pandas as pd
import pytest
from samples import frame

import recurra as rc
from recurra.io.numbers import label_key


@pytest.mark.parametrize("freq", ["30min", "D", "B", "MS", "bh"])
@pytest.mark.parametrize("zone", ["Australia/Melbourne", "America/New_York"])
def test_the_same_instants_in_another_zone_are_put_on_the_fitted_one(freq, zone):
    table = pd.DataFrame({"ds": pd.date_range("2022-02-01", periods=500, freq=freq, tz=zone), "y": np.arange(500.0)})
    fitted, utc = rc.Panel(table), table.assign(ds=table.ds.dt.tz_convert("UTC"))
    for newer in (utc, rc.Panel(utc), utc.assign(ds=utc.ds.map(pd.Timestamp.isoformat))):
        pd.testing.assert_frame_equal(rc.Panel.like(newer, fitted.schema).to_frame(), fitted.to_frame())


def test_dates_at_midnight_keep_their_day_in_any_zone():
    local, utc = (frame(range(30)).assign(ds=pd.date_range("2024", periods=30, tz=z)) for z in ("US/Eastern", "UTC"))
    for newer in (utc, rc.Panel(utc)):
        assert rc.Panel.like(newer, rc.Panel(local).schema).describe() == rc.Panel(local).describe()


def test_events_are_summed_by_the_fitted_clock():
    table = pd.DataFrame({"ds": pd.date_range("2024", periods=240, freq="h", tz="Asia/Tokyo"), "y": np.arange(240.0)})
    fitted, utc = rc.Panel(table, freq="D", aggregate="sum"), table.assign(ds=table.ds.dt.tz_convert("UTC"))
    np.testing.assert_array_equal(rc.Panel.like(utc, fitted.schema).y, fitted.y)
    with pytest.raises(rc.InputError, match="timezone='Asia/Tokyo'"):
        rc.Panel.like(rc.Panel(utc, freq="D", aggregate="sum"), fitted.schema)


@pytest.mark.parametrize(("cells", "labels"), [([0, 1, None, 1], ["0", "1"]), ([0.5, 1, None, 1], ["0.5", "1"])])
def test_numbers_as_labels_are_the_same_in_a_frame_and_in_its_csv(cells, labels, tmp_path):
    table = frame(range(4), flag=cells)
    table.to_csv(tmp_path / "a.csv", index=False)
    for source in (table, tmp_path / "a.csv"):
        grid = rc.Panel(source, future="flag", categorical="flag").grid
        assert list(grid.labels["flag"]) == labels
        np.testing.assert_array_equal(grid.values["flag"], [0, 1, np.nan, 1])
    assert [label_key(each) for each in ("Yes", " yes", "1.0", "007", "1.05")] == ["yes", "yes", "1", "007", "1.05"]
    # A model from a format 1 file knows its labels as they were written, and tables are now read in a plain form.
    for written in ("Cafe\u0301 noir", "Caf\u00e9\u00a0noir", "\ufeffCaf\u00e9 noir\u200b"):
        assert label_key(written) == "caf\u00e9 noir"


def test_roles_are_part_of_a_panels_identity():
    table = frame(range(9), b=np.arange(9.0) ** 2)
    one, same, other = (rc.Panel(table, target=a, past=b) for a, b in ("yb", "yb", "by"))
    assert joblib.hash(one.identity) == joblib.hash(same.identity) != joblib.hash(other.identity)
