"""Events that are summed to longer steps: partial steps, silent series, cuts in time, and rows ahead."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra as rc
from recurra.io import pieces


def steady(first, last, freq="D", name="a"):
    return pd.DataFrame({"unique_id": name, "ds": pd.date_range(first, last, freq=freq), "y": 100.0})


def summed(table, freq, **options):
    return rc.Panel(table, freq=freq, aggregate="sum", **options)


@pytest.mark.parametrize(
    ("first", "last", "source", "freq", "kept"),
    [
        ("2022-01-01", "2024-01-03", "D", "MS", "2022-01-01 to 2023-12-01"),
        ("2022-01-02", "2024-01-30", "D", "MS", "2022-02-01 to 2023-12-01"),
        ("2022-01-01", "2024-01-31", "D", "MS", "2022-01-01 to 2024-01-01"),
        ("2022-02-10", "2024-01-03", "D", "QE", "2022-06-30 to 2023-12-31"),
        ("2022-01-03", "2024-03-29", "B", "MS", "2022-01-01 to 2024-03-01"),  # both months have a weekend at that end
        ("2022-01-04", "2024-02-28", "B", "MS", "2022-02-01 to 2024-01-01"),
        ("2024-01-01", "2024-03-29", "B", "W", "2024-01-01 to 2024-03-25"),
        ("2024-01-02", "2024-03-28", "B", "W", "2024-01-08 to 2024-03-18"),
        ("2024-01-01 05:00", "2024-01-09 22:00", "h", "D", "2024-01-02 to 2024-01-08"),
        ("2024-01-01 09:00", "2024-02-09 16:00", "bh", "D", "2024-01-01 to 2024-02-09"),
        ("2024-01-01 09:00", "2024-02-09 11:00", "bh", "D", "2024-01-01 to 2024-02-08"),
        ("2020-01-01", "2023-12-01", "MS", "YS", "2020-01-01 to 2023-01-01"),
        ("2020-02-01", "2023-11-30", "ME", "QS", "2020-04-01 to 2023-07-01"),
        ("2020-01-01", "2023-12-31", "ME", "QS", "2020-01-01 to 2023-10-01"),
        ("2020-01-01", "2023-12-01", "MS", "MS", "2020-01-01 to 2023-12-01"),
    ],
)
def test_a_partial_first_or_last_step_is_left_out(first, last, source, freq, kept):
    assert summed(steady(first, last, source), freq).describe().endswith(kept)


def test_a_partial_month_is_named_and_does_not_sink_the_forecast():
    data = summed(steady("2022-01-01", "2024-01-03"), "MS")
    assert "Left out the partial step 2024-01-01: the data ends within it." in data.notes
    assert rc.Naive(1).fit(data).predict().loc[0, ["time", "forecast"]].tolist() == [pd.Timestamp("2024"), 3100]
    with pytest.raises(rc.InputError, match="no whole step"):
        summed(steady("2024-01-01", "2024-01-20"), "MS")


@given(seed=st.integers(0, 99))
def test_events_at_random_times_are_whole_unless_they_are_cut(seed):
    times = pd.Timestamp("2024") + pd.to_timedelta(np.random.default_rng(seed).integers(0, 60 * 86_400, 3000), "s")
    events = pd.DataFrame({"ds": times, "y": 1.0})
    assert summed(events[events.ds < "2024-02-29 15:00"], "D").describe().endswith("to 2024-02-28")
    assert summed(events, "MS").describe().endswith("2024-01-01 to 2024-02-01")


SALES = pd.concat([steady("2023-01-01", "2023-08-28", name="ended"), steady("2023-01-01", "2024-01-03", name="live")])


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(("freq", "following"), [("D", "2024-01-04"), ("MS", "2024-01-01")])
def test_a_silent_series_is_zero_to_the_end_of_the_data(mapped, freq, following, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", 200)
    SALES.to_parquet(tmp_path / "a.parquet")
    data = summed(tmp_path / "a.parquet", freq, mapped=mapped)
    model = rc.Naive(1).fit(data)
    for table in (model.predict(), model.stream().predict()):
        assert (list(table.time), table.forecast[0]) == ([pd.Timestamp(following)] * 2, 0)
    tested = rc.backtest(rc.Naive(1), data, start="2023-11-01").groupby("series").head(1)
    assert list(tested.forecast) == list(model.predict(data.until("2023-10-31")).forecast)
    assert list(tested.forecast) == list(model.predict(SALES[SALES.ds < "2023-11"]).forecast)


def test_until_and_since_keep_no_event_from_outside():
    weeks, months = (summed(steady("2023-01-02", "2023-12-31"), freq) for freq in ("W", "ME"))
    for time, last in [("2023-06-05", "05-29"), ("2023-06-10", "05-29"), (pd.Timestamp("2023-06-11"), "06-05")]:
        assert weeks.until(time).describe().endswith(last)
    assert months.since("2023-03-15").until("2023-06-29").describe().endswith("2023-04-30 to 2023-05-31")
    days = rc.Panel(steady("2023-01-01", "2023-01-20", "h"), freq="D", aggregate="mean")
    assert days.until(pd.Timestamp("2023-01-10")).describe().endswith("01-09")


def test_an_absent_row_ahead_is_no_sum_of_zero():
    table = steady("2023-01-01", "2023-01-20").assign(price=2.0)
    table.loc[15:, "y"] = np.nan
    data = summed(table.drop(index=[3, 17]), "D", future="price")
    np.testing.assert_array_equal(data.y[:, 0], [100] * 3 + [0] + [100] * 11 + [np.nan] * 5)
    assert (data.grid.values["price"] == 2).all()


def test_a_stream_refuses_part_of_a_step_and_loses_nothing():
    stream = rc.Naive(1).fit(summed(steady("2022-01-01", "2024-01-03"), "MS")).stream()
    for first, last in (("2024-01-01", "2024-01-20"), ("2024-01-04", "2024-01-31")):
        with pytest.raises(rc.InputError, match="its sum would be partial"):
            stream.update(steady(first, last))
    assert list(stream.update(steady("2024-01-01", "2024-02-29")).forecast) == [2900]
    assert list(stream.update(steady("2024-03-01", "2024-03-01")).forecast) == [100]  # a sum already
