"""Frequencies, gaps, repeats and zones. pandas' own ranges are the reference."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra as rc


def panel(times, **options):
    return rc.Panel(pd.DataFrame({"ds": times, "y": np.arange(len(times)) + 1.0}), **options)


def next_times(data, count=3):
    return list(rc.Naive(count, nonnegative=False).fit(data).predict().time)


FREQUENCIES = [
    "s",
    "10min",
    "h",
    "6h",
    "D",
    "2D",
    "B",
    "W-MON",
    "W-SUN",
    "2W",
    "4W",
    "MS",
    "ME",
    "BME",
    "BMS",
    "QS",
    "QE-NOV",
    "YS",
    "YE-JUN",
]


@pytest.mark.parametrize("freq", FREQUENCIES)
@given(
    start=st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2040").date()),
    holes=st.sets(st.integers(1, 38), max_size=4),
    zone=st.sampled_from([None, "Europe/Berlin"]),
)
def test_forecast_times_continue_the_frequency(freq, start, holes, zone):
    times = pd.date_range(start, periods=43, freq=freq, tz=zone)
    data = panel(times[:40].delete(list(holes))[::-1])
    assert next_times(data) == list(times[40:])
    assert set(np.flatnonzero(np.isnan(data.y))) == holes


@pytest.mark.parametrize(
    ("freq", "season"), [("h", 24), ("30min", 48), ("D", 7), ("B", 5), ("W", 52), ("MS", 12), ("QE", 4), ("YS", 1)]
)
def test_the_season_follows_the_frequency(freq, season):
    assert panel(pd.date_range("2020", periods=30, freq=freq)).season == season


@pytest.mark.parametrize("season", [4, 7, 12, 24, 50])
def test_with_whole_number_times_the_season_comes_from_the_data(season):
    t, noise = np.arange(12 * season), np.random.default_rng(0).normal(size=12 * season)
    assert rc.Panel(pd.DataFrame({"ds": t, "y": 0.1 * t + 4 * np.sin(2 * np.pi * t / season) + noise})).season == season
    assert rc.Panel(pd.DataFrame({"ds": t, "y": noise.cumsum()})).season == 1


def test_the_seasons_of_real_series(shared):
    assert rc.Panel(shared / "m4_hourly" / "train.parquet").season == 24


def test_gaps_are_missing_values_and_are_counted():
    data = panel([1, 2, 3, 8, 9, 10])
    np.testing.assert_array_equal(data.y[:, 0], [1, 2, 3, *[np.nan] * 4, 4, 5, 6])
    assert data.notes == ["4 steps without a row, the first after 3, are missing values."]


def test_identical_repeats_are_dropped_and_differing_ones_refused():
    rows = pd.DataFrame({"unique_id": "north", "ds": [1, 2, 2, 3], "y": [5, 6, 6, 7]})
    assert rc.Panel(rows).notes == ["Dropped 1 repeated row."]
    with pytest.raises(rc.InputError, match="row 2: the time 2 of series 'north' is also in row 1"):
        rc.Panel(rows.assign(y=[5, 6, 9, 7]))


def test_hours_step_in_utc_and_days_by_the_local_calendar():
    hours = pd.date_range("2022-10-29", "2022-10-30 01:00", freq="h", tz="Europe/Berlin")
    assert [t.strftime("%H:%M%z") for t in next_times(panel(hours))] == ["02:00+0200", "02:00+0100", "03:00+0100"]
    days = pd.date_range("2022-10-20", "2022-10-29", tz="Europe/Berlin")
    assert [t.strftime("%d %H:%M%z") for t in next_times(panel(days), 2)] == ["30 00:00+0200", "31 00:00+0100"]


@pytest.mark.parametrize("order", [1, -1])
def test_local_clock_times_need_their_zone(order):
    hours = pd.date_range("2022-10-29", periods=60, freq="h", tz="Europe/Berlin")
    rows = pd.DataFrame({"ds": hours.strftime("%Y-%m-%d %H:%M"), "y": range(60)})[::order]
    with pytest.raises(rc.InputError, match="--timezone"):
        rc.Panel(rows)
    read = rc.Panel(rows, timezone="Europe/Berlin").to_frame()
    assert (list(read.ds), list(read.y)) == (list(hours), list(range(60)))


def test_offsets_that_change_in_summer():
    for freq, expected in (("h", "every hour"), ("D", "every day")):
        times = pd.date_range("2022-03-26", periods=50, freq=freq, tz="Europe/Berlin")
        data = panel([time.isoformat() for time in times])
        assert (str(data.axis), len(data.y)) == (expected, 50)


def test_trading_days_with_a_holiday():
    data = panel(pd.bdate_range("2024-01-01", "2024-02-02").drop("2024-01-15"))
    assert [time.day_name() for time in next_times(data, 6)] == [
        "Monday",
        "Tuesday",
        "Wednesday",
        "Thursday",
        "Friday",
        "Monday",
    ]
    assert np.isnan(data.y).sum() == 1


def test_month_ends_and_other_anchors_are_kept():
    assert [t.day for t in next_times(panel(pd.date_range("2022-06-30", "2022-12-31", freq="ME")))] == [31, 28, 31]
    assert [
        t.day for t in next_times(panel(pd.date_range("2022-06", "2022-12", freq="MS") + pd.Timedelta(days=14)))
    ] == [15] * 3


def test_each_series_keeps_its_own_weekday():
    parts = [
        pd.DataFrame({"unique_id": day, "ds": pd.date_range("2024", periods=9, freq=f"W-{day}"), "y": 1})
        for day in ("MON", "THU")
    ]
    assert [t.day_name()[:3] for t in next_times(pd.concat(parts), 1)] == ["Mon", "Thu"]


def test_jitter_snaps_to_the_grid_and_a_stray_time_is_reported():
    minutes = pd.date_range("2024-01-01 08:00", periods=200, freq="min")
    data = panel(minutes + pd.to_timedelta(np.random.default_rng(0).integers(-1, 2, 200), "s"))
    assert list(data.to_frame().ds) == list(minutes)
    with pytest.raises(rc.InputError, match=r"row 200: .*08:10:27 is off the grid of every minute"):
        panel([*minutes, pd.Timestamp("2024-01-01 08:10:27")])


@pytest.mark.parametrize(("freq", "rule"), [("h", "h"), ("D", "D"), ("W", "W-MON"), ("MS", "MS")])
@pytest.mark.parametrize("how", ["sum", "mean"])
def test_events_are_aggregated_as_pandas_would(freq, rule, how):
    rng = np.random.default_rng(0)
    events = pd.DataFrame(
        {"ds": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(0, 10**7, 300), "s"), "y": rng.random(300)}
    )
    expected = events.resample(rule, on="ds", closed="left", label="left").y.agg(how)
    expected = expected[:-1] if how == "sum" and freq in ("W", "MS") else expected  # they end on Thursday, 25 April
    found = rc.Panel(events, freq=freq, aggregate=how).to_frame()
    assert list(found.ds) == list(expected.index)
    np.testing.assert_allclose(found.y, expected)


@pytest.mark.parametrize(("freq", "typo"), [("s", "2224-01-01"), ("D", "2042-01-01"), ("D", "1024-01-01")])
def test_a_mistyped_year_is_refused_before_it_fills_memory(freq, typo):
    with pytest.raises(rc.InputError, match=f"row 50: (the time {typo} is .* from its neighbour|'1024.* not a date)"):
        panel([*pd.date_range("2024", periods=50, freq=freq), pd.Timestamp(typo)])
