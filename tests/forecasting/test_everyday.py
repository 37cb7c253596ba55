"""Everyday jobs with a known right answer: calendars, holidays, drivers and shocks."""

import importlib.util
import warnings

import holidays
import numpy as np
import pandas as pd
import pytest
from dateutil.easter import easter
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import recurra as rc

NO_STEPS = rc.Training(steps=0)


def fitted(times, truth, noise, horizon, spoil=None, season=None, holidays=None, **future):
    """A model fitted on a noisy copy of all but the last true values."""
    y = np.asarray(truth, float) + np.random.default_rng(1).normal(0, 1, len(times)) * noise
    if spoil:
        spoil(y)
    y[-horizon:] = np.nan
    table = pd.DataFrame({"ds": times, "y": y, **future})
    data = rc.Panel(table if future else table[:-horizon], future=list(future), holidays=holidays)
    return rc.Forecaster(horizon, training=NO_STEPS, season=season).fit(data)


def assert_near(model, truth, share, column="forecast", atol=0):
    found, truth = model.predict()[column].to_numpy(), np.asarray(truth, float)[-model.horizon :]
    np.testing.assert_allclose(np.where(np.abs(found - truth) <= atol, truth, found), truth, rtol=share)


def days(first, last):
    return pd.date_range(first, last)


def named(times, country, word):
    calendar = holidays.country_holidays(country, language="en_US")
    return np.array([word in calendar.get(day, "") for day in times])


def yearly(times):
    return np.sin(2 * np.pi * (times.day_of_year.to_numpy() - 40) / 365.25)


CALENDARS = {
    "two years of days": (t := days("2022-03-01", "2025-02-28"), 300 + 90 * yearly(t) + 30 * (t.day_of_week == 4), 365),
    "the last of the month": (
        t := days("2022-01-01", "2024-04-05"),
        100 + 200 * t.is_month_end + 20 * (t.day == 15),
        70,
    ),
    "the first of a few months": (t := days("2023-01-01", "2023-07-10"), 100 + 150 * (t.day == 1), 45),
    "the last working day": (
        t := pd.bdate_range("2021", "2024-04-05"),
        100 + 80 * t.isin(pd.date_range("2021", "2025", freq="BME")),
        50,
    ),
    "a payday before the weekend": (
        t := days("2021", "2024-06-05"),
        100 + 100 * t.isin([pd.offsets.BDay().rollback(day) for day in t[t.day == 25]]),
        120,
    ),
    "a due date after the weekend": (
        t := days("2021", "2024-06-05"),
        100 + 100 * t.isin([pd.offsets.BDay().rollforward(day) for day in t[t.day == 10]]),
        120,
    ),
    "a fortnight's pay": (t := days("2022", "2024-04-20"), 100 + 100 * (np.arange(len(t)) % 14 == 6), 56),
    "every fourth week": (t := days("2022", "2024-04-20"), 100 + 100 * (np.arange(len(t)) % 28 == 6), 56),
    "a roster of eight days": (
        t := days("2023-09", "2024-04-20"),
        100 + 50 * (np.arange(len(t)) % 8 < 4) + 20 * (t.day_of_week > 4),
        32,
    ),
    "a fortnight in August": (t := days("2021-01-01", "2023-09-10"), 200 - 120 * ((t.month == 8) & (t.day < 15)), 60),
    "three weeks' works holiday": (t := days("2020", "2023-09-15"), 300 - 240 * ((t.month == 8) & (t.day < 22)), 70),
    "a high season over New Year": (t := days("2020-06", "2023-04"), 50 + 800 * t.month.isin([12, 1, 2]), 200),
    "Black Friday": (t := days("2019-01-01", "2023-12-10"), 100 + 250 * np.roll(named(t, "US", "Thanksgiving"), 1), 30),
    "years of 53 weeks": (
        t := pd.date_range("2014-01-06", "2027-02-01", freq="W-MON"),
        200 + 50 * yearly(t) + 150 * ((t.month == 12) & (t.day >= 19) & (t.day <= 25)),
        60,
    ),
    "hours of a week": (
        t := pd.date_range("2024-01-01", periods=168 * 7, freq="h"),
        100 + 40 * np.sin(t.hour / 24 * 2 * np.pi) * (t.day_of_week < 5),
        336,
    ),
    "a machine's 37 minutes": (
        pd.date_range("2024-01-01", periods=3000, freq="min"),
        100 + 3 * (np.arange(3000) % 37),
        120,
    ),
    "a growing year of weeks": (
        t := pd.date_range("2020-01-05", periods=170, freq="W"),
        (200 + np.arange(170) / 2) * (1 + 0.3 * yearly(t)),
        52,
    ),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_cycles_are_found_and_carried_on(name):
    times, truth, horizon = CALENDARS[name]
    assert_near(fitted(times, truth, 3, horizon), truth, 0.12)


def test_a_small_cycle_of_the_readings_own_does_not_displace_the_day():
    t = pd.date_range("2024-01-01", periods=2000, freq="15min")
    truth = 100 + 40 * np.sin(np.arange(2000) / 96 * 2 * np.pi) + 10 * (np.arange(2000) % 7 == 0)
    assert fitted(t, truth, 1, 96).season_ == 96


@pytest.mark.parametrize("idle", [0, 0.1])
@pytest.mark.parametrize(("freq", "steps"), [("h", 24), ("15min", 96)])
@pytest.mark.parametrize("day_off", [None, "2024-01-22", "2024-02-02"])
def test_an_office_comes_back_in_full_on_monday(idle, freq, steps, day_off):
    t = pd.date_range("2024-01-01", periods=36 * steps, freq=freq)
    opened = (t.day_of_week < 5) & (t.hour >= 8) & (t.hour < 18) & (t.normalize() != day_off)
    truth = 100 * np.where(opened, 1, idle)
    found = fitted(t, truth, 0.05 * truth, steps).predict().forecast.to_numpy()
    assert found[opened[-steps:]].mean() == pytest.approx(100, rel=0.15 if day_off else 0.05)
    np.testing.assert_allclose(found[~opened[-steps:]].mean(), 100 * idle, atol=3)


def test_a_list_of_seasons_that_do_not_divide_each_other():
    steps = np.arange(700)
    truth = 100 + 15 * (steps % 7 == 2) + 30 * np.sin(2 * np.pi * steps / 45)
    assert_near(fitted(steps, truth, 2, 100, season=[7, 45]), truth, 0.1)
    assert fitted(steps, truth, 2, 100, season=[45, 7]).season_ == 7


def test_each_holiday_has_its_own_effect_and_so_have_the_days_around_it():
    t = days("2018-01-01", "2023-12-31")
    thanks, christmas = named(t, "US", "Thanksgiving"), (t.month == 12) & (t.day == 25)
    truth = 200 + 20 * (t.day_of_week > 4) + 100 * np.roll(thanks, -1) - 120 * thanks + 150 * christmas
    assert_near(fitted(t, truth, 4, 60, holidays="US"), truth, 0.12)


def test_a_lunar_holiday_moves_earlier_each_year():
    t = days("2019-01-01", "2024-04-30")
    truth = 100 + 120 * named(t, "AE", "Eid al-Fitr")
    assert_near(fitted(t, truth, 4, 40, holidays="AE"), truth, 0.15)


@pytest.mark.parametrize("calendar", [None, "DE"])
def test_easter_moves_between_months(calendar):
    t = pd.date_range("2008-01-01", "2024-06-01", freq="MS")
    truth = 500 + 150 * t.isin(
        [pd.Timestamp(easter(year) - pd.Timedelta(days=2)).replace(day=1) for year in range(2008, 2025)]
    )
    assert_near(fitted(t, truth, 8, 6, holidays=calendar), truth, 0.07)


def test_a_holiday_in_hourly_data():
    t = pd.date_range("2022-01-01", "2023-12-27", freq="h")
    off = named(t.normalize(), "GB", "a") | (t.day_of_week > 4)
    truth = 100 + 60 * ~off * ((t.hour > 7) & (t.hour < 19))
    assert_near(fitted(t, truth, 3, 120, holidays="GB"), truth, 0.15)


def test_a_day_off_in_hourly_data_needs_no_calendar():
    t = pd.date_range("2021-01-01", "2023-12-27", freq="h")
    truth = 100 + 80 * ((t.hour > 7) & (t.hour < 20)) * ~((t.month == 12) & (t.day == 25))
    assert_near(fitted(t, truth, 3, 120), truth, 0.12)


def test_half_price_in_one_short_series():
    rng, t = np.random.default_rng(0), pd.date_range("2023-01-02", periods=44, freq="W-MON")
    price = np.r_[rng.choice([1, 1, 0.9, 0.8, 0.7], 40), 1, 0.5, 1, 0.8]
    truth = 100 * price**-2
    model = fitted(t, truth, 0.05 * truth, 4, price=price, weather=rng.normal(size=44))
    assert_near(model, truth, 0.12)
    assert "No effect of 'weather'" in model.notes_[1]


def test_heat_and_cold_both_raise_demand():
    rng, t = np.random.default_rng(0), days("2022-01-01", "2023-07-20")
    degrees = 15 - 10 * np.cos(t.day_of_year.to_numpy() / 58) + rng.normal(0, 4, len(t))
    truth = 200 + 6 * np.abs(degrees - 16)
    assert_near(fitted(t, truth, 3, 14, degrees=degrees), truth, 0.06)


@pytest.mark.parametrize("flag", [(0, 1), ("no", "yes")])
def test_a_promotion_acts_on_the_weeks_after_it_too(flag):
    t = pd.date_range("2021-01-04", periods=130, freq="W-MON")
    promo = np.r_[
        np.random.default_rng(0).random(120) < 0.12, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0
    ]  # one just before the origin
    truth = 100 * np.exp(np.convolve(promo, [0.7, -0.35, -0.2])[:130])
    assert_near(fitted(t, truth, 0.03 * truth, 8, promo=np.take(flag, promo)), truth, 0.06)


def test_labels_and_a_signed_target():
    rng, t = np.random.default_rng(0), days("2023-01-01", "2023-04-30")
    kind = rng.choice(["none", "leaflet", "radio"], len(t))
    truth = -20 + 40 * (kind == "radio") + 10 * (kind == "leaflet")
    np.testing.assert_allclose(fitted(t, truth, 2, 10, kind=kind).predict().forecast, truth[-10:], atol=2)


@pytest.mark.parametrize("flag", [(0, 1), ("shut", "trading")])
def test_a_shop_that_is_marked_closed_sells_nothing_and_keeps_its_level(flag):
    t = days("2023-01-01", "2023-12-31")
    trading = (t.day_of_week < 6) & ~t.isin(days("2023-12-04", "2023-12-10").union(days("2023-12-25", "2023-12-26")))
    promo = (np.arange(len(t)) // 7 % 2) * (t.day_of_week < 5)
    truth = 5000 * trading * (1 + 0.4 * promo)
    model = fitted(t, truth, 0.05 * truth, 21, open=np.take(flag, trading), promo=promo)
    assert_near(model, truth, 0.05)
    assert not model.predict().hi_95[~trading[-21:]].any()
    parts = model.explain().pivot(index="time", columns="part", values="effect")
    np.testing.assert_allclose(parts.sum(axis=1), model.predict().forecast, atol=1e-6)
    assert list(parts.open < -4000) == list(~trading[-21:]) and not parts.open[trading[-21:]].any()


@pytest.mark.parametrize("calendar", ["DE", None])
def test_a_shop_that_always_closes_at_christmas_sells_nothing_then(calendar):
    t = days("2019-01-01", "2024-01-10")
    truth = 100.0 * (t.day_of_week < 6) * ~((t.month == 12) & t.day.isin([25, 26]))
    assert_near(fitted(t, truth, 0.05 * truth, 28, holidays=calendar), truth, 0.05, atol=(t[-28:].day_of_week == 6) * 2)


OFF_SEASONS = {
    "before it opens": (t := days("2021", "2023-12-31"), 80 * t.month.isin([6, 7, 8]), 270),
    "before it closes": (
        t := days("2020", "2023-10-31"),
        t.month.isin([5, 6, 7, 8]) * (80 + 40 * (t.day_of_week > 4)),
        80,
    ),
    "a school": (t := days("2020", "2023-10-15"), 200 * ~t.month.isin([7, 8]) * (t.day_of_week < 5), 140),
}


@pytest.mark.parametrize("name", OFF_SEASONS)
def test_a_series_that_is_closed_for_part_of_each_year(name):
    times, truth, horizon = OFF_SEASONS[name]
    assert_near(fitted(times, truth, 0.04 * truth, horizon), truth, 0.12, atol=8 * (name == "a school"))


def test_each_of_several_products_comes_back_in_its_own_season():
    rng, t = np.random.default_rng(0), days("2021", "2024-08-31")
    truth = np.array([80 * t.month.isin([(5 + i + k) % 12 + 1 for k in range(3)]) for i in range(8)])
    y = (truth * rng.lognormal(0, 0.05, truth.shape))[:, :-150]
    table = pd.DataFrame({"unique_id": np.repeat(range(8), y.shape[1]), "ds": np.tile(t[:-150], 8), "y": y.ravel()})
    found = rc.Forecaster(150, training=NO_STEPS).fit(table).predict().forecast.to_numpy().reshape(8, -1)
    np.testing.assert_allclose(found[:3].sum(axis=1), truth[:3, -150:].sum(axis=1), rtol=0.25)
    assert found[3:6].max() < 20  # their seasons begin later


def test_a_series_that_does_not_keep_to_the_closed_days_is_followed():
    t, truth, _ = OFF_SEASONS["before it opens"]
    model = fitted(t[:-150], truth[:-150], 0.04 * truth[:-150], 14)
    y = np.where(t > "2023-06", 80, truth) * np.random.default_rng(0).normal(1, 0.04, len(t))
    later = pd.DataFrame({"ds": t, "y": y})
    assert not model.predict(later[later.ds <= "2023-09-01"]).forecast.any()
    np.testing.assert_allclose(model.predict(later[later.ds <= "2023-09-04"]).forecast, 80, rtol=0.1)
    np.testing.assert_allclose(model.stream().update(later[t > "2023-07-20"]).forecast, 80, rtol=0.1)


def test_stock_that_often_runs_out_closes_no_dates_and_no_price():
    rng, t = np.random.default_rng(0), days("2021-01-01", "2023-03-31")
    out = (rng.random(len(t) // 14 + 1) < 0.2).repeat(14)[: len(t)] | ((t.month == 3) & (t.day < 16) & (t < "2023"))
    price = np.where((t < "2021-01-20") | (t > "2023-03-20"), 3.5, 2.5)
    model = fitted(t, 50 * ~(out & (t < "2022-12") | (t < "2021-01-20")), 0, 31, price=price)
    assert (model.predict().hi_95 > 0).all()


def test_a_very_slow_seller_has_no_special_days():
    t = days("2021", "2024-12-31")
    for seed in range(8):
        sales = np.random.default_rng(seed).poisson(0.05, len(t))
        assert fitted(t, sales, 0, 365).predict().forecast.max() < 0.5


def test_a_flag_with_few_sales_does_not_close_a_very_slow_seller():
    t, rng = pd.date_range("2021", periods=1002), np.random.default_rng(0)
    flag = np.r_[t.day[:-2] <= 10, 0, 1]
    sales = rng.poisson(np.where(flag, 0.015, 0.06))
    sales[[-45, -12]] = 1  # without a sale for months, both forecasts would be all but 0
    off, on = fitted(t, sales, 0, 2, flag=flag).predict().forecast
    assert off / 20 < on < off


def test_a_late_launch_is_no_off_season():
    t = days("2020", "2023-12-31")
    truth = 100 * (t > "2023-03")
    assert_near(fitted(t, truth, 0.04 * truth, 120), truth, 0.2, "median")


def test_zeros_by_chance_and_one_outage_close_nothing():
    rng, t = np.random.default_rng(0), days("2020-01-01", "2023-12-31")
    rare = t.isin(["2021-03-03", "2023-06-06"]) * 1
    for y in (rng.poisson(0.7, len(t)), rng.poisson(50, len(t))):
        model = fitted(t, y * (1 - rare), 0, 365, holidays="US", rare=rare)
        assert (model.predict().hi_95 > 0).all()


def test_series_of_any_size_share_an_effect_or_keep_their_own():
    rng, t, tables = np.random.default_rng(0), days("2023-01-01", "2023-06-30"), []
    lifts = np.r_[np.full(20, 1.5), 1, 3]
    for i, lift in enumerate(lifts):
        promo = np.r_[rng.random(len(t) - 2) < 0.15, 0, 1]
        y = 10 ** (i % 4 + 1) * lift**promo * rng.lognormal(0, 0.1, len(t))
        tables.append(pd.DataFrame({"unique_id": i, "ds": t, "y": np.r_[y[:-2], np.nan, np.nan], "promo": promo}))
    table = rc.Forecaster(2, training=NO_STEPS).fit(rc.Panel(pd.concat(tables), future="promo")).predict()
    np.testing.assert_allclose(table.forecast[1::2].to_numpy() / table.forecast[::2], lifts, rtol=0.12)


@pytest.mark.parametrize(("freq", "age"), [("MS", 7), ("ME", 15), ("QS", 2)])
def test_a_young_product_gets_the_year_of_its_peers(freq, age):
    rng, t = np.random.default_rng(0), pd.date_range("2017", "2023-12-31", freq=freq)
    truth = np.outer(50 + 10 * np.arange(12), 1 + (t.month == t.month.max()))
    y = truth * rng.lognormal(0, 0.04, truth.shape)
    y[0, : -3 - age], y[:, -3:] = np.nan, np.nan
    table = pd.DataFrame({"unique_id": np.repeat(range(12), len(t)), "ds": np.tile(t, 12), "y": y.ravel()}).dropna()
    found = rc.Forecaster(3, training=NO_STEPS).fit(table).predict()
    np.testing.assert_allclose(found["median"], truth[:, -3:].ravel(), rtol=0.12)


def test_each_of_many_series_has_its_own_day_of_the_month():
    rng, t = np.random.default_rng(0), days("2022-06", "2024-03-31")
    truth = np.array([100 + 150 * (t.day == 1 + 3 * (i % 8)) for i in range(20)])
    y = rng.normal(truth, 4)[:, :-40]
    table = pd.DataFrame({"unique_id": np.repeat(range(20), y.shape[1]), "ds": np.tile(t[:-40], 20), "y": y.ravel()})
    found = rc.Forecaster(40, training=NO_STEPS).fit(table).predict()
    np.testing.assert_allclose(found.forecast, truth[:, -40:].ravel(), rtol=0.1)


def test_a_promotion_lifts_slow_sellers():
    rng, t = np.random.default_rng(0), days("2023-01-01", "2023-12-31")
    promo = np.c_[rng.random((40, len(t) - 2)) < 0.1, np.zeros(40), np.ones(40)]
    y = np.c_[rng.poisson(0.3 * 3**promo)[:, :-2], np.full((40, 2), np.nan)]
    table = pd.DataFrame(
        {"unique_id": np.repeat(range(40), len(t)), "ds": np.tile(t, 40), "y": y.ravel(), "promo": promo.ravel()}
    )
    found = rc.Forecaster(2, training=NO_STEPS).fit(rc.Panel(table, future="promo")).predict()
    np.testing.assert_allclose(found.groupby("time").forecast.mean(), [0.3, 0.9], rtol=0.2)


def test_a_far_covariate_carries_its_effect_on_and_widens_the_interval():
    rng, t = np.random.default_rng(0), days("2023-01-01", "2023-12-31")
    warmth = np.r_[rng.random(len(t) - 3), 0.9, 1.8, 25]
    model = fitted(t, 100 + 50 * warmth, 3, 3, warmth=warmth)
    with pytest.warns(rc.DataWarning, match="'warmth'.*25"):
        table = model.predict()
    np.testing.assert_allclose(table.forecast[:2], [145, 190], rtol=0.05)
    widths = (table.hi_95 - table.lo_95).to_numpy()
    assert table.forecast[2] > 250 and widths[2] > 3 * widths[1] > 6 * widths[0]


SHOCKS = {
    "an outage of three days": (
        t := days("2023-01-01", "2023-12-31"),
        100 + 20 * (t.day_of_week > 4),
        14,
        slice(-20, -17),
        0,
    ),
    "a spike a year ago": (t := days("2020-01-01", "2023-12-31"), 100 + 30 * yearly(t), 30, slice(-380, -379), 40),
    "a lockdown a year ago": (t := days("2017-01-01", "2021-06-30"), 100 + 30 * yearly(t), 120, slice(-470, -400), 0.2),
    "a long outage a year ago": (t := days("2018-01-01", "2021-06-30"), 400 + 0 * yearly(t), 30, slice(-390, -376), 0),
    "a lockdown in one of two years": (
        t := days("2019", "2021-06-30"),
        400 + 0 * yearly(t),
        150,
        slice(-472, -395),
        0.1,
    ),
    "a lockdown in weeks": (
        t := pd.date_range("2016", "2021-08", freq="W"),
        100 + 30 * yearly(t),
        26,
        slice(-72, -62),
        0.2,
    ),
    "a spike in months": (
        t := pd.date_range("2018", periods=60, freq="MS"),
        100 + 30 * yearly(t),
        12,
        slice(-17, -16),
        10,
    ),
    "an outage yesterday": (
        t := pd.date_range("2024", periods=900, freq="h"),
        100 + 40 * np.sin(t.hour / 3.82),
        48,
        slice(-64, -58),
        0,
    ),
}


@pytest.mark.parametrize("name", SHOCKS)
def test_a_one_off_event_does_not_repeat(name):
    times, truth, horizon, when, factor = SHOCKS[name]
    model = fitted(times, truth, 2, horizon, lambda y: y.__setitem__(when, y[when] * factor))
    assert_near(model, truth, 0.08)
    assert model.data_.y[when.start + horizon, 0] == pytest.approx(
        factor * np.asarray(truth)[when.start], abs=6 * factor
    )


def test_a_one_off_event_in_newer_data_does_not_repeat():
    t = days("2023-01-01", "2023-12-31")
    truth = 100.0 + 30 * (t.day_of_week.to_numpy() > 4)
    table = pd.DataFrame({"ds": t, "y": truth + np.random.default_rng(0).normal(0, 2, len(t))})[:-14]
    table.loc[100, "y"] *= 9
    model = rc.Forecaster(14, training=NO_STEPS).fit(table[:300])
    table.loc[345, "y"] *= 9
    np.testing.assert_allclose(model.predict(table).forecast, truth[-14:], rtol=0.1)


@pytest.mark.parametrize("factor", [0.2, 3])
def test_a_stream_follows_a_lasting_change_and_widens_meanwhile(factor):
    t = days("2022-01-01", "2023-12-31")
    truth = 100 + 30 * (t.day_of_week.to_numpy() > 4)
    stream = fitted(t[:-50], truth[:-50], 3, 7).stream()
    y = (truth + np.random.default_rng(2).normal(0, 3, len(t)))[-57:] * np.where(np.arange(57) < 7, 1, factor)
    found = np.array([stream.step(value)[0, 0] for value in y[:-7]])
    widths = (found[..., 4] - found[..., 3]).mean(axis=1)
    assert widths[8:12].min() > 2 * widths[6]
    np.testing.assert_allclose(found[7 + 21, :, 0], factor * truth[-28:-21], rtol=0.12)


def test_intervals_follow_the_hour():
    t, rng = pd.date_range("2024-01-01", periods=24 * 120, freq="h"), np.random.default_rng(0)
    rush = t.hour.isin([8, 17])
    table = pd.DataFrame({"ds": t, "y": 100 + 40 * rush + rng.normal(size=len(t)) * np.where(rush, 20, 4)})
    rows = rc.backtest(rc.Forecaster(24), table, start=t[24 * 60])
    covered = rows.actual.between(rows.lo_80, rows.hi_80).groupby(rows.time.dt.hour.isin([8, 17])).mean()
    assert covered.between(0.72, 0.88).all(), covered


@pytest.mark.xfail(reason="The ratio one step ahead is 1.5: the corrector learns only a part of it.")
def test_intervals_follow_the_hour_at_each_distance():
    """The level jumps once a day. That is the whole error of a near forecast, and at only one hour."""
    t, rng = pd.date_range("2024-01-01", periods=24 * 500, freq="h"), np.random.default_rng(0)
    table = pd.DataFrame({"ds": t, "y": 2000 + (rng.normal(size=len(t)) * np.where(t.hour == 5, 3, 1)).cumsum()})
    rows = rc.backtest(rc.Forecaster(24), table, start=t[24 * 400], every=5)
    widths = (rows.hi_80 - rows.lo_80).groupby([rows.time.dt.hour == 5, rows.step]).mean()
    ratios = widths[True] / widths[False]
    assert ratios[1] > 1.8  # at best 3
    assert ratios[16:].mean() == pytest.approx(1, abs=0.2)  # at best 1.05


@pytest.mark.parametrize("freq", ["D", "W", "MS"])
def test_nothing_is_found_in_a_random_walk(freq):
    found = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        times = pd.date_range("2000", periods={"D": 1100, "W": 200, "MS": 100}[freq], freq=freq)
        found.append(fitted(times, 500 + rng.normal(size=len(times)).cumsum(), 0, 5).composition_)
    assert sum(each != "the pretrained network" for each in found) <= 1, found


@pytest.fixture
def ordinary(shared):
    spec = importlib.util.spec_from_file_location("ordinary", shared.parent / "cases" / "ordinary.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with warnings.catch_warnings(action="ignore"):
        yield module


@pytest.mark.slow
def test_the_ordinary_cases_hold_with_the_defaults(ordinary, capsys):
    del ordinary.CASES["a_jump_after_a_flat_stretch"]  # the next test has it
    assert ordinary.run(ordinary.CASES) == 0, capsys.readouterr().out


def test_a_jump_after_a_flat_stretch_leaves_the_intervals_wide(ordinary):
    ordinary.a_jump_after_a_flat_stretch()


def test_a_feast_that_has_always_fallen_in_one_month_is_part_of_the_season():
    t, sales = pd.date_range("1998-01-01", periods=27, freq="MS"), np.random.default_rng(0).poisson(0.5, (300, 27))
    table = pd.DataFrame({"unique_id": np.repeat(range(300), 27), "ds": np.tile(t, 300), "y": sales.ravel()})
    found = rc.Forecaster(12, training=NO_STEPS).fit(table).predict()
    np.testing.assert_allclose(found.groupby("time").forecast.mean(), 0.5, rtol=0.25)


@settings(max_examples=30)
@given(st.data())
def test_no_covariate_or_calendar_spoils_a_forecast(data):
    rng = np.random.default_rng(data.draw(st.integers(0, 10**6)))
    freq, length = (
        data.draw(st.sampled_from(["h", "B", "D", "W", "MS", "QS"])),
        data.draw(st.sampled_from([9, 27, 130])),
    )
    t, count = pd.date_range("2001-03-05", periods=length + 3, freq=freq), data.draw(st.sampled_from([1, 3]))
    size = count * len(t)
    kinds = [
        np.zeros(size),
        np.full(size, 4.0),
        rng.poisson(0.3, size),
        rng.normal(size=size),
        rng.lognormal(9, 1, size),
    ]
    y, x = (np.array(kinds[data.draw(st.integers(0, 4))], float) for _ in range(2))
    table = pd.DataFrame({"unique_id": np.repeat(range(count), len(t)), "ds": np.tile(t, count), "y": y, "x": x})
    table = table.assign(twin=x, rare=(rng.random(size) < 0.02) * 1.0, y=table.y.where(table.ds < t[length]))
    model = rc.Forecaster(3, training=NO_STEPS).fit(rc.Panel(table, future=["x", "twin", "rare"], holidays="US"))
    with warnings.catch_warnings(action="ignore", category=rc.DataWarning):
        found = model.predict()
    assert np.isfinite(found[["forecast", "lo_95", "hi_95"]]).all(axis=None)
    assert (found["median"].abs() <= 5 * np.abs(y).max() + 1e-9).all()


def test_a_code_for_missing_values_does_not_spoil_the_days_after_it():
    t = pd.date_range("2024-01-01", periods=24 * 40, freq="h")
    truth = 50 + 20 * np.sin(2 * np.pi * t.hour / 24)
    assert_near(fitted(t, truth, 1, 24, lambda y: y.put(-60, 999_999)), truth, 0.12, "median")


def test_the_time_of_year_in_half_hours_is_no_larger_than_it_is():
    t, rng = pd.date_range("2022-01-01", "2024-02-01", freq="30min"), np.random.default_rng(0)
    weather = lfilter([1], [1, -0.99], rng.exponential(size=len(t)) - 1)
    y = (100 + 20 * np.sin(2 * np.pi * t.hour / 24) + weather) * (1 + 0.2 * yearly(t))
    model = fitted(t, y, 0, 48)
    factors = model.data_.y / model.predictor_.inner.regression.applied(model.data_).y
    np.testing.assert_allclose(factors[:, 0] / factors.mean(), 1 + 0.2 * yearly(t)[:-48], rtol=0.08)


@pytest.mark.parametrize("end", ["2000-03-01", "2001-03-01"])
def test_a_holiday_that_the_season_absorbs_leaves_slow_sellers_in_range(shared, end):
    rows = pd.read_parquet(shared.parent / "suite" / "data" / "carparts.parquet").query("ds <= @end")
    found = rc.Forecaster(12, training=NO_STEPS).fit(rows).predict()
    assert found.forecast.between(0, rows.y.max()).all()
