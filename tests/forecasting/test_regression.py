"""The regression alone, against effects that are known."""

import holidays
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import recurra as rc
from recurra.forecasting.predictors.regression.predictor import Regression
from recurra.forecasting.predictors.runner import Origins, forecast

DAYS = pd.date_range("2021-01-01", "2024-10-31")
WEEKEND = DAYS.day_of_week > 4


def noisy(truth, seed=0):
    return np.asarray(truth, float) * np.random.default_rng(seed).lognormal(0, 0.04, len(truth))


def table(y, horizon, name="a", times=DAYS, **columns):
    y = np.r_[np.asarray(y, float)[:-horizon], np.full(horizon, np.nan)]
    return pd.DataFrame({"unique_id": name, "ds": times[-len(y) :], "y": y, **columns})


def fit(*tables, period=7, **roles):
    panel = rc.Panel(pd.concat(tables), **roles)
    return Regression.fit(panel, period, (), calendar=True), panel


def ahead(regression, panel, horizon):
    """`(series, horizon)`: what the effects make of a 1."""
    return forecast(regression, panel, Origins.ends(panel), horizon).distribution.mean[:, 0].numpy()


def assert_proportional(found, truth, rtol=0.06):
    found, truth = np.atleast_2d(found), np.atleast_2d(np.asarray(truth, float))[:, -found.shape[-1] :]
    found, truth = (each / np.median(each, axis=1, keepdims=True) for each in (found, truth))
    np.testing.assert_allclose(found, truth, rtol=rtol)


def working(code, times=DAYS):
    calendar = holidays.country_holidays(code, years=range(times[0].year, times[-1].year + 1))
    return np.array([calendar.is_working_day(day) for day in times]), np.array(list(map(calendar.is_weekend, times)))


def nth(days, number):
    return DAYS.isin(days.to_series().groupby(days.to_period("M")).nth(number))


MARKED = {
    "the 15th": DAYS.day == 15,
    "the second working day": nth(DAYS[~WEEKEND], 1),
    "the last Tuesday": nth(DAYS[DAYS.day_of_week == 1], -1),
    "a payday that moves to Friday": DAYS.isin([pd.offsets.BDay().rollback(day) for day in DAYS[DAYS.day == 25]]),
    "the last four days": DAYS.days_in_month - DAYS.day < 4,
    "every other Friday": np.arange(len(DAYS)) % 14 == 0,
    "every fifth Monday": np.arange(len(DAYS)) % 35 == 3,
    "the end of a quarter": DAYS.is_quarter_end,
    "six days of September": (DAYS.month == 9) & (DAYS.day >= 18) & (DAYS.day <= 23),
    "three weeks of August": (DAYS.month == 8) & (DAYS.day < 22),
}


@pytest.mark.parametrize("name", MARKED)
def test_special_days_are_found_beside_a_week_and_a_wandering_level(name):
    factors = np.where(MARKED[name], 1.8, 1)
    level = np.exp(np.random.default_rng(1).normal(0, 0.005, len(DAYS)).cumsum())
    assert_proportional(ahead(*fit(table(noisy(level * (1 - 0.3 * WEEKEND) * factors), 100)), 100), factors)


def test_one_year_without_an_effect_does_not_hide_it():
    times = pd.date_range("2016", "2023-12-31")
    factors = np.where((times.month == 7) & (times.day == 14), 0.1, 1)
    y = noisy(np.where(times.year == 2018, 1, factors))
    assert_proportional(ahead(*fit(table(y, 200, times=times)), 200), factors)


def test_every_fourth_week_of_weekly_data():
    weeks = pd.date_range("2021", periods=150, freq="W")
    factors = np.where(np.arange(150) % 4 == 1, 1.5, 1)
    assert_proportional(ahead(*fit(table(noisy(factors), 26, times=weeks), period=52), 26), factors)


def test_a_total_that_runs_up_each_month():
    totals = pd.Series(noisy(np.ones(len(DAYS)))).groupby(DAYS.to_period("M")).cumsum()
    assert_proportional(ahead(*fit(table(totals, 31)), 31), DAYS.day)


@pytest.mark.parametrize("code", ["US", "EG", "CN"])
def test_holidays_follow_the_countrys_own_weekend_and_make_up_days(code):
    works, weekend = working(code)
    found = ahead(*fit(table(noisy(np.where(works, 100, 20)), 200), holidays=code), 200)
    assert_proportional(found, np.where(works, 5, 1) / np.where(weekend, 1, 5))


def test_each_series_has_the_holidays_of_its_own_country_and_a_new_one_too():
    def shop(name, code):
        return table(noisy(np.where(working(code)[0], 100, 20)), 200, name, country=code)

    regression, _ = fit(shop("a", "US"), shop("b", "DE"), holidays="country")
    newer = rc.Panel(pd.concat([shop("a", "US"), shop("new", "DE")]), holidays="country")
    truth = [np.where(working(code)[0] | WEEKEND, 1, 0.2) for code in ("US", "DE")]
    assert_proportional(ahead(regression, newer, 200), truth)


def test_several_calendars_and_further_categories():
    other = holidays.country_holidays("JP", categories=("public", "bank"), years=range(2021, 2025))
    off = ~working("US")[0] | DAYS.isin(pd.to_datetime(list(other)))
    found = ahead(*fit(table(noisy(np.where(off, 20, 100)), 330), holidays=["US", "JP+bank"]), 330)
    assert_proportional(found, np.where(off & ~WEEKEND, 0.2, 1))
    with pytest.raises(rc.InputError, match=r"Its categories: .*'bank'"):
        rc.Panel(table(np.ones(30), 1), holidays="JP+banks")


def test_the_locale_changes_nothing(monkeypatch):
    y, found = noisy(np.where(working("CN")[0], 100, 20)), []
    for language in ("en_US.UTF-8", "zh_CN.UTF-8"):
        monkeypatch.setenv("LANGUAGE", language)
        found.append(ahead(*fit(table(y, 200), holidays="CN"), 200))
    np.testing.assert_array_equal(*found)


def test_a_holiday_takes_away_the_working_hours_and_leaves_the_night():
    hours = pd.date_range("2023-10-01", "2024-07-05 23:00", freq="h")
    works, weekend = (each.repeat(24) for each in working("US", hours[::24]))
    busy = (hours.hour > 7) & (hours.hour < 18)
    rows = table(noisy(20 + 80 * (busy & works)), 72, times=hours)
    assert_proportional(ahead(*fit(rows, period=168, holidays="US"), 72), np.where(busy & ~works & ~weekend, 0.2, 1))


@pytest.mark.parametrize("freq", ["D", "W-MON", "MS", "ME"])
def test_an_event_acts_on_the_series_that_it_concerns(freq):
    times = pd.date_range("2015", periods=120, freq=freq)
    steps = np.array([10, 33, 59, 88, 116])
    events = pd.DataFrame({"name": "fair", "start": times[steps], "unique_id": "a"})
    events.loc[len(events)] = "refit", times[117], "b"
    factors = [np.where(np.isin(np.arange(120), steps), 2, 1), np.ones(120)]
    tables = (table(noisy(each, seed), 8, "ab"[seed], times) for seed, each in enumerate(factors))
    regression, panel = fit(*tables, period=1, events=events)
    assert_proportional(ahead(regression, panel, 8), factors)
    assert "'refit'" in regression.notes()[0] and "fair" in regression.description()


def products(spoil=None):
    rng, tables, truths = np.random.default_rng(0), [], []
    for number, (price, elasticity) in enumerate([(2, 2), (5, 2), (900, 2), (3, 2), (40, 0.5)]):
        share = np.r_[np.where(rng.random(144) < 0.25, rng.uniform(0.65, 0.9, 144), 1), 1, 0.7, 1, 0.8, 1, 1]
        prices = price * share
        if spoil:
            spoil(prices, rng)
        truths.append(share**-elasticity)
        tables.append(table(noisy(10**number * truths[-1], number), 6, number, np.arange(150), price=prices))
    return tables, truths


MISTAKES = {
    "none": None,
    "zeros": lambda prices, rng: prices.put(rng.choice(144, 3), 0),
    "a lost decimal point": lambda prices, rng: prices.put(rng.choice(144, 2), 100 * prices[0]),
    "a run of them up to the origin": lambda prices, rng: prices.put(range(141, 144), prices[0] / 100),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_elasticities_survive_price_levels_and_mistakes(name):
    tables, truths = products(MISTAKES[name])
    regression, panel = fit(*tables, period=1, future="price")
    assert_proportional(ahead(regression, panel, 6), truths)
    adjusted = regression.applied(panel).y.reshape(5, -1)[:, :144]
    assert (np.nanmax(adjusted, axis=1) < 3 * np.nanmin(adjusted, axis=1)).all()


@pytest.mark.parametrize("known", [2, 5])
def test_a_new_product_at_another_price_gets_the_pooled_elasticity(known):
    tables, truths = products()
    regression, _ = fit(*tables[:known], period=1, future="price")
    new = rc.Panel(tables[2].assign(unique_id=9), future="price")
    assert_proportional(ahead(regression, new, 6), truths[2], rtol=0.2)


def test_one_jump_at_a_change_of_price_gives_a_series_no_elasticity_of_its_own():
    rng, steps = np.random.default_rng(0), np.arange(200)
    prices = 5 * np.exp(0.1 * (rng.normal(size=(20, 200)) * (rng.random((20, 200)) < 0.05)).cumsum(axis=1))
    tables = [table(noisy(np.ones(200), i), 4, i, price=price) for i, price in enumerate(prices)]
    tables.append(table(noisy(np.where(steps >= 50, 3, 1)), 4, 20, price=5 + 0.5 * (steps >= 50) + (steps >= 198)))
    regression, panel = fit(*tables, future="price")
    assert regression is None or np.ptp(ahead(regression, panel, 4), axis=1).max() < 0.1


def test_a_delay_is_found_among_useless_columns():
    rng = np.random.default_rng(0)
    promo = np.r_[rng.random(400) < 0.12, 1, 0, 0, 0, 1, 0, 0] * 1.0
    factors = (1 + 0.5 * promo) * (1 - 0.4 * np.roll(promo, 1))
    useless = {f"u{number}": rng.normal(size=407) for number in range(30)}
    regression, panel = fit(table(noisy(factors), 6, promo=promo, **useless), future=["promo", *useless])
    assert_proportional(ahead(regression, panel, 6), factors)
    assert len(regression.unused) >= 29


def test_hundreds_of_labels_each_have_their_effect():
    rng = np.random.default_rng(0)
    effects, codes = rng.lognormal(0, 0.5, 200), rng.integers(0, 200, (4, 1200))
    tables = (table(noisy(effects[own], i), 30, i, kind=[f"k{code}" for code in own]) for i, own in enumerate(codes))
    assert_proportional(ahead(*fit(*tables, future="kind"), 30), effects[codes])


def test_effects_add_in_signed_series_of_any_size():
    rng, sizes = np.random.default_rng(0), np.array([[1e-6], [1], [1e9]])
    heat = rng.normal(size=(3, 400))
    amounts = sizes * (3 * np.abs(heat) + 8 * (DAYS[-400:].day == 1))
    y = amounts + sizes * rng.normal(-3, 0.3, heat.shape)
    regression, panel = fit(*(table(y[i], 1, i, heat=heat[i]) for i in range(3)), future="heat")
    rest = regression.applied(panel).y.reshape(3, -1)[:, :-1] / sizes
    np.testing.assert_allclose(rest.std(axis=1), 0.3, rtol=0.25)


def test_a_promotion_triples_the_rate_of_slow_sellers():
    rng = np.random.default_rng(0)
    promo = np.c_[rng.random((40, 363)) < 0.1, np.zeros(40), np.ones(40)]
    sales = rng.poisson(0.2 * 3**promo)
    found = ahead(*fit(*(table(sales[i], 2, i, promo=promo[i]) for i in range(40)), future="promo"), 2)
    np.testing.assert_allclose(found[:, 1] / found[:, 0], 3, rtol=0.15)


@pytest.mark.parametrize(("rate", "share"), [(0.02, 0.15), (0.02, 0.04), (0.2, 0.15)])
def test_a_strong_promotion_of_slow_sellers_is_not_overstated(rate, share):
    rng = np.random.default_rng(0)
    promo = np.c_[rng.random((200, 75)) < share, np.zeros(200), np.ones(200)]
    tables = [table(rng.poisson(rate * 12**own), 2, i, promo=own) for i, own in enumerate(promo)]
    off, on = ahead(*fit(*tables, future="promo"), 2).mean(axis=0)
    assert on / off == pytest.approx(12, rel=0.3)


def test_a_few_sales_that_all_fall_on_promotions_give_no_wild_factor():
    promo, y = 1.0 * (np.arange(100) % 3 == 0), np.zeros(100)
    y[[9, 30, 51, 63, 84]] = 1
    regression, panel = fit(table(y, 3, promo=promo), period=1, future="promo")
    factors = ahead(regression, panel, 3)[0] if regression else np.ones(3)
    assert factors.max() < 10 * factors.min()


NOTHING = {
    "counts": lambda rng, n: rng.poisson(5, n),
    "a slow seller": lambda rng, n: rng.poisson(0.05, n),
    "a random walk": lambda rng, n: 500 + rng.normal(size=n).cumsum(),
    "weather": lambda rng, n: 50 + lfilter([1], [1, -0.9], rng.normal(size=n)),
    "spikes": lambda rng, n: 100 + rng.normal(size=n) + 80 * (rng.random(n) < 0.005),
    "a lockdown": lambda rng, n: rng.normal(100, 3, n) * np.where(abs(np.arange(n) - rng.integers(n)) < 40, 0.2, 1),
}


@pytest.mark.parametrize("name", NOTHING)
def test_little_is_found_where_there_is_nothing(name):
    found = [fit(table(NOTHING[name](np.random.default_rng(seed), 1100), 1))[0] for seed in range(10)]
    assert sum(each is not None for each in found) <= 1


@pytest.mark.parametrize(("rate", "series", "days"), [(0.03, 200, 150), (0.01, 400, 150), (0.005, 400, 400)])
def test_many_slow_sellers_have_no_days_of_their_own(rate, series, days):
    sales = np.random.default_rng(2).poisson(rate, (series, days))
    assert fit(*(table(own, 1, number) for number, own in enumerate(sales)))[0] is None


@pytest.mark.parametrize("seed", range(3))
def test_the_first_sales_of_slow_sellers_are_no_time_of_year(seed):
    weeks = pd.date_range("2021-01-03", periods=66, freq="W")
    sales = np.random.default_rng(seed).poisson(0.02, (300, 66))
    assert fit(*(table(own, 1, number, weeks) for number, own in enumerate(sales)), period=52)[0] is None


def test_a_storm_in_all_series_is_no_special_day():
    rng = np.random.default_rng(0)
    shared = rng.normal(0, 0.1, 800) - 1.0 * (np.arange(800) == 300)
    assert fit(*(table(noisy(np.exp(shared), seed), 1, seed) for seed in range(20)))[0] is None


def shops(closes, days=400):
    flag, rng = np.arange(days) % 9 == 4, np.random.default_rng(0)
    return [table(rng.poisson(50.0 * ~(flag & each)), 9, i, flag=1.0 * flag) for i, each in enumerate(closes)], flag[
        -9:
    ]


@pytest.mark.parametrize("closing", [1, 10, 19])
def test_a_flag_closes_just_the_shops_that_it_closed_before(closing):
    closes = np.arange(20) < closing
    tables, flag = shops(closes)
    np.testing.assert_array_equal(ahead(*fit(*tables, future="flag"), 9) == 0, np.outer(closes, flag))


@pytest.mark.parametrize("fitted", [250, 391])
def test_closures_are_revised_by_newer_values(fitted):
    later = np.arange(400) >= 300
    tables, flag = shops([later, ~later, True, False])
    panel = rc.Panel(pd.concat(tables), future="flag")
    regression = Regression.fit(panel.cut(np.full(4, fitted)), 7, (), calendar=True)
    np.testing.assert_allclose(ahead(regression, panel, 9), 1 - np.outer([1, 0, 1, 0], flag), atol=0.05)


def test_a_promotion_within_one_outage_closes_nothing():
    y, promo = np.random.default_rng(0).poisson(50, 214), np.zeros(214)
    promo[[100, 101, 205]], y[99:104] = 1, 0
    assert fit(table(y, 14, promo=promo), future="promo")[0] is None


def test_an_effect_that_varies_between_occasions_is_less_certain():
    first, deviations = DAYS.day == 1, []
    for spread in (0, 0.3):
        effects = np.random.default_rng(1).normal(1, spread, len(DAYS)) * first
        regression, panel = fit(table(noisy(np.exp(effects)), 31))
        mean, quantiles, _ = forecast(regression, panel, Origins.ends(panel), 1).distribution
        deviations.append((quantiles[..., 1] / mean - 1).item())
    assert deviations[0] < 0.04 and 0.2 < deviations[1] < 0.4


def test_an_effect_in_some_series_does_not_widen_the_others():
    first, rng = DAYS.day == 1, np.random.default_rng(0)
    moved = [table(noisy(np.exp(rng.normal(1, 0.3, len(DAYS)) * first), i), 31, f"moved {i}") for i in range(4)]
    regression, panel = fit(*moved, table(rng.normal(800, 0.1, len(DAYS)), 31, "steady"))
    mean, quantiles, _ = forecast(regression, panel, Origins.ends(panel), 1).distribution
    deviations = (quantiles[..., 1] / mean - 1).flatten()
    assert (deviations[:4] > 0.1).all() and deviations[4] < 0.001


def test_a_fit_is_repeatable():
    rows = table(noisy(np.where(DAYS.day == 1, 2, 1)), 31)
    np.testing.assert_array_equal(ahead(*fit(rows), 31), ahead(*fit(rows), 31))
