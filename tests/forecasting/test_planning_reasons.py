"""`explain` finds known effects, and its parts add up for every model."""

import holidays
import numpy as np
import pandas as pd
import pytest
from catalogues import pretrained
from forecasters import MODELS, H, panel
from samples import shop

import recurra as rc
from recurra.forecasting.planning.cycles import smoothed
from recurra.report import explanations


def parts_of(model, **settings):
    return model.explain(**settings).pivot(index=["series", "time"], columns="part", values="effect")


def assert_within_15_percent(found, true):
    assert np.abs(found.to_numpy() - np.asarray(true)).sum() < 0.15 * np.abs(true).sum()


@pytest.mark.parametrize("horizon", [3, 7, 28])
def test_added_effects_are_found(horizon):
    rng, days = (
        np.random.default_rng(0),
        pd.date_range(end="2023-07-02", periods=1100).append(pd.date_range("2023-07-03", periods=horizon)),
    )
    promo, heat = 1.0 * (rng.random(len(days)) < 0.15), rng.normal(20, 4, len(days))
    promo[1102] = 1
    true = {
        "level and trend": 200 + 0.03 * np.arange(len(days)),
        "weekly cycle": np.array([-15, -10, -5, 0, 5, 30, -5])[days.day_of_week],
        "yearly cycle": -30 * np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365.25),
        "holidays": -50.0 * np.array([day in holidays.US(years=day.year) for day in days.date[::-1]])[::-1],
        "promo": 40 * promo,
        "heat": 3 * (heat - np.median(heat[:1100])),
    }
    y = np.where(np.arange(len(days)) < 1100, sum(true.values()) + rng.normal(0, 3, len(days)), np.nan)
    rows = pd.DataFrame({"ds": days, "y": y, "promo": promo, "heat": heat})
    found = parts_of(pretrained(horizon).fit(rc.Panel(rows, future=["promo", "heat"], holidays="US")))
    for name, effect in true.items():
        assert_within_15_percent(found[name], effect[1100:])


def test_a_price_is_measured_against_each_product_s_own():
    rng, tables = np.random.default_rng(0), []
    for sku, (size, usual) in enumerate([(100, 2.0), (1000, 3.0), (40, 9.0), (300, 5.0)]):
        price = usual * np.r_[rng.choice([1, 1, 1, 0.9, 0.7], 100), 1, 0.8]
        y = np.r_[size * (price[:100] / usual) ** -2 * rng.lognormal(0, 0.04, 100), np.nan, np.nan]
        tables.append(pd.DataFrame({"sku": sku, "t": range(102), "y": y, "price": price}))
    found = parts_of(pretrained(2, season=1).fit(rc.Panel(pd.concat(tables), "t", "y", "sku", future="price")))
    np.testing.assert_allclose(
        found.price, np.outer([100, 1000, 40, 300], [0, 0.8**-2 - 1]).ravel(), rtol=0.15, atol=1e-9
    )


@pytest.mark.parametrize("horizon", [2, 12, 18])
def test_a_growing_season_is_told_from_the_trend(horizon):
    months, level = pd.date_range("2015-01", periods=72 + horizon, freq="MS"), 100 + 3.0 * np.arange(72 + horizon)
    season = level * np.array([-3, -3, -1, 0, 1, 3, 4, 2, 0, -1, -3, 1])[months.month - 1] / 10
    found = parts_of(pretrained(horizon).fit(pd.DataFrame({"ds": months, "y": level + season})[:72]))
    assert_within_15_percent(found["yearly cycle"], season[72:])
    np.testing.assert_allclose(found["level and trend"], level[72:], rtol=0.06)


@pytest.mark.parametrize("horizon", [48, 200])
def test_hours_have_a_daily_and_a_weekly_cycle(horizon):
    t = np.arange(1050 + horizon)
    daily, weekly = 20 * np.sin(2 * np.pi * t / 24), 15 * np.sin(2 * np.pi * t / 168)
    y = 100 + daily + weekly + np.random.default_rng(0).normal(size=len(t))
    rows = pd.DataFrame({"ds": pd.date_range("2023-01-02", periods=len(t), freq="h"), "y": y})
    found = parts_of(pretrained(horizon).fit(rows[:1050]))
    assert_within_15_percent(found["daily cycle"], daily[1050:])
    assert_within_15_percent(found["weekly cycle"], weekly[1050:])


@pytest.mark.parametrize("season", [1, 4, 7])
def test_the_centred_mean_is_that_of_statsmodels(season):
    from statsmodels.tsa.seasonal import seasonal_decompose

    y = np.random.default_rng(0).normal(size=30)
    np.testing.assert_allclose(smoothed(y[None], season)[0], seasonal_decompose(y, period=season).trend)


@pytest.mark.parametrize("name", ["naive", "seasonal naive", "croston", "sarima", "lstm", "recursive", "hierarchy"])
def test_the_parts_add_up_and_the_paths_are_finite(name):
    model = pretrained(H, hierarchy=[["kind"], []]) if name == "hierarchy" else MODELS[name].clone()
    forecast = model.fit(panel(model, shop(60, H))).predict()
    sums = model.explain().groupby(["series", "target", "time"], sort=False).effect.sum()
    np.testing.assert_allclose(sums, forecast.forecast, rtol=1e-9)
    assert np.isfinite(model.sample(n=3).value).all()


def test_a_product_that_sells_in_a_few_weeks_of_the_year_has_no_wild_parts():
    rng, weeks = np.random.default_rng(0), pd.date_range("2018-01-07", periods=140, freq="W")
    sales = rng.poisson(0.03 * np.exp(np.sin(np.arange(140) * 2 * np.pi / 52.18)), (200, 140))
    rows = pd.DataFrame({"unique_id": np.arange(200).repeat(140), "ds": np.tile(weeks, 200), "y": sales.ravel()})
    parts = rc.Forecaster(8, training=rc.Training(steps=0)).fit(rows).explain()
    assert parts.effect.abs().max() < 2 * sales.max()


def test_the_sentence_and_the_figure():
    effects = {"level and trend": [100, 102], "weekly cycle": [-10, 12], "promo": [0, 30], "holidays": [0, 0]}
    rows = pd.DataFrame(effects).rename_axis("time").reset_index().melt("time", None, "part", "effect")
    rows = rows.assign(series="a", target="y")
    assert explanations.sentence(explanations.by_time(rows), "'y'") == (
        "The level and trend of 'y' average 101; in one step, 'promo' adds up to 30 and the weekly cycle adds up to 12 "
        "or takes away up to 10."
    )
    lines = {trace.name: list(trace.y) for trace in rc.figures.explanation(rows).data}
    assert lines == effects | {"forecast": [90, 144]}
