"""Times that never occur get no step: opening hours, closed weekdays and fiscal periods. pandas is the reference."""

import holidays
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra as rc
from recurra.data.calendar import holiday_calendar, mean_span, step_span
from recurra.io import pieces

HOUR = 3_600_000_000


def rows(times, name="a"):
    return pd.DataFrame({"unique_id": name, "ds": times, "y": np.arange(len(times)) + 1.0})


def during(freq, *sessions, days=range(5), zone=None, start="2024-02-05", weeks=8):
    times = pd.date_range(start, pd.Timestamp(start) + pd.Timedelta(weeks=weeks), freq=freq, tz=zone, inclusive="left")
    times = times[np.sort(np.concatenate([times.indexer_between_time(*each.split("-")) for each in sessions]))]
    return times[times.day_of_week.isin(days)]


SHOP = during("h", "9:00-17:00")
# The times, and their cycles.
HOURS = {
    "office": (SHOP, (9, 45)),
    "every day": (during("h", "6:00-22:00", days=range(7)), (17, 119)),
    "exchange over the change of clocks": (during("5min", "9:30-15:55", zone="America/New_York"), (78, 390)),
    "lunch break": (during("30min", "9:30-11:00", "13:00-14:30", zone="Asia/Shanghai"), (8, 40)),
    "afternoon out of step": (during("h", "9:00-11:00").union(during("30min", "12:30-12:30", "13:30-13:30")), (5, 25)),
    "short saturday": (SHOP.union(during("h", "9:00-12:00", days=[5])), (49,)),
    "closed on monday": (during("h", "11:00-21:00", days=range(1, 7)), (11, 66)),
    "past midnight": (during("h", "20:00-2:00", days=range(7)), (7, 49)),
    "weekdays round the clock": (during("h", "0:00-23:00", zone="Europe/Berlin"), (24, 120)),
    "three meals": (during("h", "8:00-8:00", "12:00-12:00", "18:00-18:00", days=range(7)), (3, 21)),
    "three days a week": (during("D", "0:00-0:00", days=[0, 2, 4], weeks=30), (3,)),
    "weekends": (during("D", "0:00-0:00", days=[5, 6], weeks=40), (2,)),
    "no tuesdays": (during("D", "0:00-0:00", days=[0, 2, 3, 4, 5, 6], weeks=20), (6,)),
}


@pytest.mark.parametrize("share", [0, 0.1])
@pytest.mark.parametrize("name", HOURS)
def test_forecasts_fall_in_the_open_times(name, share):
    times, seasons = HOURS[name]
    horizon = seasons[-1] + 1
    history = rows(times[:-horizon])
    absent = np.r_[False, np.random.default_rng(0).random(len(history) - 2) < share, False]
    data = rc.Panel(history[~absent])
    assert data.axis.seasons == seasons
    np.testing.assert_array_equal(np.isnan(data.y[:, 0]), absent)
    assert list(rc.Naive(horizon).fit(data).predict().time) == list(times[-horizon:])


@pytest.mark.parametrize("freq", ["h", "D"])
@given(
    seed=st.integers(0, 999),
    share=st.sampled_from([0.02, 0.1, 0.3]),
    outage=st.integers(0, 60),
    weeks=st.integers(2, 6),
)
def test_random_gaps_and_an_outage_are_not_closed_times(freq, seed, share, outage, weeks):
    rng, times = np.random.default_rng(seed), pd.date_range("2024", periods=168 * weeks, freq=freq)
    kept = rng.random(len(times)) >= share
    kept[(first := rng.integers(len(times))) : first + outage] = False
    assert rc.Panel(rows(times[kept])).axis.kind == {"h": "span", "D": "day"}[freq]


def test_one_night_or_weekend_without_rows_is_an_outage():
    times = pd.date_range("2024-01-01", "2024-01-10", freq="h")
    for first, last in (("2024-01-01 18:00", "2024-01-02 08:00"), ("2024-01-06", "2024-01-07 23:00")):
        assert rc.Panel(rows(times[(times < first) | (times > last)])).axis.kind == "span"


def test_jitter_is_snapped_and_a_stray_time_is_reported():
    jittered = SHOP + pd.to_timedelta(np.random.default_rng(0).integers(-90, 90, len(SHOP)), "s")
    assert list(rc.Panel(rows(jittered)).to_frame().ds) == list(SHOP)
    with pytest.raises(rc.InputError, match=r"10:27:00 .* is off the grid of every hour \(Mon-Fri 09:00-17:00\)"):
        rc.Panel(rows([*SHOP, pd.Timestamp("2024-02-06 10:27")]))


def test_a_given_frequency_keeps_every_hour():
    assert rc.Panel(rows(SHOP), freq="h").axis.seasons == (24, 168)


def test_spans_and_durations():
    axis = rc.Panel(rows(SHOP)).axis
    assert (step_span(axis), mean_span(axis)) == (HOUR, 168 * HOUR / 45)
    assert [axis.duration(n) for n in (4, 9, 18, 45)] == ["4 open hours", "a day", "2 days", "a week"]
    for freq, steps, words in [
        ("30min", 48, "a day"),
        ("30min", 336, "a week"),
        ("30min", 2, "an hour"),
        ("D", 14, "14 days"),
        ("B", 3, "3 working days"),
        ("W", 8, "8 weeks"),
        ("MS", 18, "18 months"),
        ("QS", 8, "2 years"),
    ]:
        assert rc.Panel(rows(pd.date_range("2024", periods=30, freq=freq))).axis.duration(steps) == words


def test_trading_hours_written_with_offsets_go_by_the_clock():
    times = during("h", "10:00-15:00", zone="America/New_York")
    model = rc.Naive(6).fit(rows([time.isoformat() for time in times[:-6]]))
    assert list(model.predict().time) == list(times[-6:].tz_localize(None))


def test_a_saved_model_and_its_stream_keep_the_hours(tmp_path):
    table = rows(SHOP)
    rc.SeasonalNaive(9).fit(table[:-45]).save(tmp_path / "m")
    model = rc.load(tmp_path / "m")
    expected = rc.SeasonalNaive(9).fit(table).predict()
    for newer in (table[-9:], rc.Panel(table[-9:])):  # one day shows no closed time
        with pytest.warns(rc.DataWarning, match="36 steps between are missing"):
            pd.testing.assert_frame_equal(model.predict(newer)[["time", "forecast"]], expected[["time", "forecast"]])
    assert list(model.stream().update(table[-45:]).time) == list(expected.time)
    with pytest.raises(rc.InputError, match=r"20:00:00 .* is off the grid"):
        model.predict(rows([*SHOP, pd.Timestamp("2024-03-29 20:00")]))


def test_a_model_that_was_fitted_on_every_hour_reads_newer_data_so():
    model = rc.Naive(1).fit(rc.Panel(rows(SHOP), freq="h"))
    assert model.predict(rc.Panel(rows(SHOP))).time[0].hour == 18


def test_a_mapped_panel_has_the_hours_of_all_its_series(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", 300)
    table = pd.concat([rows(SHOP), rows(during("h", "8:00-18:00"), "b")])
    table.to_parquet(tmp_path / "a.parquet")
    assert rc.Panel(tmp_path / "a.parquet", mapped=True).axis == rc.Panel(table).axis


def periods(year_ends, weeks, first_days):
    """The last days of a fiscal calendar's periods, or their first."""
    offsets = pd.to_timedelta(7 * np.cumsum([0, *map(int, weeks * 4)])[:12] + first_days, "D")
    return pd.DatetimeIndex([end + offset for end in year_ends for offset in offsets])


@pytest.mark.parametrize("weeks", ["445", "454", "544"])
@pytest.mark.parametrize("first_days", [False, True])
@pytest.mark.parametrize("rule", ["364D", "RE-N-JAN-SAT", "RE-L-SEP-SAT", "RE-N-DEC-SAT", "RE-L-JUN-FRI"])
def test_fiscal_periods_go_on_with_their_53rd_weeks(weeks, first_days, rule):
    times = periods(pd.date_range("2010-01-01", periods=17, freq=rule), weeks, first_days)[4:]
    data = rc.Panel(rows(times[:160]).drop(index=[7, 30]))
    assert (str(data.axis), data.axis.seasons, data.season) == ("every fiscal period", (3, 12), 12)
    assert list(np.flatnonzero(np.isnan(data.y))) == [7, 30]
    assert list(rc.Naive(40).fit(data).predict().time) == list(times[160:])


@pytest.mark.parametrize("freq", ["WOM-1MON", "WOM-3FRI", pd.offsets.LastWeekOfMonth(weekday=3)])
def test_a_weekday_of_each_month_is_monthly(freq):
    times = pd.date_range("2019", periods=48, freq=freq)
    assert list(rc.Naive(12).fit(rows(times[:36])).predict().time) == list(times[36:])


@pytest.mark.skipif("Augsburg" not in holidays.DE.subdivisions, reason="this release of holidays lacks the city")
def test_regions_of_holidays_in_any_case_and_years_that_they_lack():
    table = rows(pd.date_range("2020", periods=30))
    for code in ("DE-Augsburg", "de-AUGSBURG"):
        assert "2020-08-08" in holiday_calendar(code, rc.Panel(table, holidays=code).axis)
    with pytest.raises(rc.InputError, match=r"Its regions: .*'Augsburg'"):
        rc.Panel(table, holidays="DE-Ulm")
    with pytest.warns(rc.DataWarning, match="'DE' are known from .* but the times run from 1900"):
        rc.Panel(rows(pd.date_range("1900", periods=30)), holidays="DE")


EVERY_DAY = pd.date_range("2020-01-01", "2024-04-30")
DAYS_OF_MONTHS = {
    "1 and 15": pd.date_range("2020", "2024-04-30", freq="SMS"),
    "15 and the last": pd.date_range("2020", "2024-04-30", freq="SME", tz="Europe/Berlin"),
    "10 and 28": EVERY_DAY[EVERY_DAY.day.isin([10, 28])] + pd.Timedelta(hours=9),
    "1, 11 and 21": EVERY_DAY[EVERY_DAY.day.isin([1, 11, 21])],
}


@pytest.mark.parametrize("name", DAYS_OF_MONTHS)
def test_a_few_days_of_each_month_go_on(name, tmp_path):
    times = DAYS_OF_MONTHS[name]
    table = pd.DataFrame({"ds": times, "y": 100.0 + 5 * times.day.to_numpy().clip(max=20)})
    data = rc.Panel(table[:-8].drop(index=20))
    assert (str(data.axis), data.lengths[0]) == (f"every month's days {name}", len(times) - 8)
    rc.Forecaster(6, training=rc.Training(steps=0)).fit(data).save(tmp_path / "m")
    stream = rc.load(tmp_path / "m").stream()
    found = stream.update(table[-8:-6])
    assert list(found.time) == list(times[-6:])
    np.testing.assert_allclose(found.forecast, table.y[-6:], rtol=0.02)
    with pytest.raises(rc.InputError, match="off the grid"):
        stream.update({"ds": times[-6] + pd.Timedelta(days=2), "y": 1})


@pytest.mark.parametrize(("freq", "days"), [("SMS", [1, 15]), ("SME", [15, 31])])
def test_half_months_can_be_named_and_days_can_be_kept(freq, days):
    table = pd.DataFrame({"ds": pd.date_range("2020", periods=12, freq=freq), "y": range(12)})
    assert list(rc.Naive(2).fit(rc.Panel(table, freq=freq)).predict().time.dt.day) == days
    daily = rc.Naive(2).fit(rc.Panel(table, freq="D"))
    assert daily.predict(table).time.diff()[1] == daily.predict(rc.Panel(table)).time.diff()[1] == pd.Timedelta(days=1)


@pytest.mark.parametrize("freq", ["7D", "10D", "14D", "15D"])
def test_a_fixed_number_of_days_is_no_days_of_the_month(freq):
    for count in range(3, 30):
        table = pd.DataFrame({"ds": pd.date_range("2021-02-01", periods=count, freq=freq), "y": 1})
        assert rc.Panel(table).axis.kind == "day"
