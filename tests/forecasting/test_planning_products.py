"""Plans, products that come and go, hierarchies, and the baselines for slow sellers."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from catalogues import BRANDS, ROLES, WEEKS, catalogue, panel_of, pretrained
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy import sparse
from scipy.special import ndtri

import recurra as rc
from recurra.forecasting.planning.hierarchy import reconciled

LEVELS = [["store"], ["brand"], ["store", "brand"], []]


@cache
def fitted(hierarchy=False):
    return pretrained(4, hierarchy=LEVELS if hierarchy else None).fit(rc.Panel(catalogue(ahead=0), **ROLES))


def plan(promo):
    return pd.DataFrame({"week": WEEKS[80:84], "promo": promo})


def without(rows, sku, weeks):
    return rows[(rows.sku != sku) | ~rows.week.isin(WEEKS[weeks])]


def test_a_plan_is_the_same_as_rows_ahead():
    rows = catalogue()
    found = fitted().predict(rows.dropna(), future=rows[rows.units.isna()][["sku", "store", "week", "promo"]])
    assert_frame_equal(found, fitted().predict(rows))
    with pytest.raises(rc.InputError, match="future= of predict"):
        fitted().predict()


@pytest.mark.parametrize("hierarchy", [False, True])
def test_two_plans_give_a_what_if(hierarchy):
    low, high = (fitted(hierarchy).totals(by=[], steps=4, future=plan(promo)).forecast[0] for promo in (0, 1))
    assert low == pytest.approx(4 * 9 * sum(BRANDS.values()), rel=0.06)
    assert high / low == pytest.approx(2, rel=0.08)


@pytest.mark.parametrize("last", [40, 78])
@pytest.mark.parametrize("ask", ["predict", "sample", "totals", "explain"])
def test_a_product_that_ended_is_left_out(ask, last):
    with pytest.warns(rc.DataWarning, match=f"Left out 3 series that ended by {WEEKS[last].date()}: 's0/2'"):
        found = getattr(fitted(), ask)(without(catalogue(), 2, slice(last + 1, None)))
    assert set(found.sku) == {0, 1, 3, 4, 5}


def test_an_end_is_noted_at_the_fit_and_can_be_kept():
    rows = without(catalogue(ahead=0, stores=1), 2, slice(41, None))
    model = rc.Mean(4).fit(rc.Panel(rows, time="week", target="units", id="sku"))
    assert model.notes_ == ["Left out 1 series that ended by 2022-10-10: '2'."]
    assert model.predict(keep_ended=True).query("series == 2").time.tolist() == WEEKS[41:45].tolist()


def test_the_name_of_the_id_column_does_not_keep_a_series_that_ended():
    rows = without(catalogue(ahead=0, stores=1), 2, slice(41, None)).rename(columns={"sku": "unique_id"})
    with pytest.warns(rc.DataWarning, match="Left out 1 series that ended"):
        assert rc.Mean(4).fit(rc.Panel(rows, time="week", target="units")).predict().series.nunique() == 5


def test_collections_are_forecast_from_each_series_own_end():
    y = np.where(np.arange(50) < np.array([[50], [20], [5]]), 1.0, np.nan)
    assert rc.Mean(4).fit(panel_of(y)).predict().groupby("series").time.min().tolist() == [50, 20, 5]


def test_a_series_that_lags_still_counts_in_the_totals():
    y = np.full((3, 30), 2.0)
    y[0, -2:] = np.nan
    found = rc.Mean(4).fit(panel_of(y)).totals(by=[])
    assert (found.time.tolist(), found.forecast.tolist()) == ([30, 31, 32, 33], [6] * 4)


@pytest.mark.parametrize("hierarchy", [False, True])
def test_a_new_product_is_forecast_from_its_brand_and_its_plan(hierarchy):
    rows = catalogue(skus=8).assign(promo=lambda rows: rows.promo.where(rows.units.notna(), rows.week == WEEKS[83]))
    rows = without(without(rows.astype({"promo": float}), 6, slice(80)), 7, slice(81))
    found = fitted(hierarchy).predict(rows)
    cheap, dear = (found[found.sku == sku].forecast.to_numpy().reshape(3, 4) for sku in (6, 7))
    np.testing.assert_allclose(cheap, np.tile([40, 40, 40, 80], (3, 1)), rtol=0.2)
    np.testing.assert_allclose(dear, np.tile([0, 4, 4, 8], (3, 1)), rtol=0.3)
    assert ((found.lo_80 <= found["median"]) & (found["median"] <= found.hi_80)).all()
    np.testing.assert_allclose(fitted(hierarchy).totals(rows, by=[]).forecast, found.groupby("time").forecast.sum())
    assert set(fitted(hierarchy).explain(rows).query("sku == 6").part) == {"similar series"}


def test_a_new_product_s_interval_holds_what_its_peers_sell():
    sizes = np.geomspace(10, 100, 41)
    y = np.r_[np.tile(sizes[:, None], 30), np.full((1, 30), np.nan)]
    new = rc.Naive(2).fit(panel_of(y, brand=["a"] * 42)).predict().iloc[-1]
    expected = [sizes.mean(), *np.quantile(sizes, [0.1, 0.9])]
    np.testing.assert_allclose(new[["forecast", "lo_80", "hi_80"]].to_numpy(float), expected, rtol=0.08)


@given(seed=st.integers(0, 1000), series=st.integers(2, 30), groups=st.integers(1, 20))
def test_reconciliation_is_the_dense_formula_of_mint(seed, series, groups):
    rng = np.random.default_rng(seed)
    matrix = 1.0 * (rng.random((groups, series)) < 0.4)
    forecasts, weights = rng.normal(size=(series + groups, 1)), rng.lognormal(0, 2, (series + groups, 1))
    whole = np.r_[np.eye(series), matrix]
    expected = np.linalg.solve(whole.T @ (whole / weights), whole.T @ (forecasts / weights))
    parts = forecasts[:series], weights[:series], forecasts[series:], weights[series:]
    np.testing.assert_allclose(reconciled(sparse.csr_array(matrix), *parts), expected, atol=1e-6)


def test_the_sums_show_a_season_that_no_single_series_does():
    rng, shape = np.random.default_rng(0), 1 + 0.3 * np.sin(np.arange(72) * np.pi / 6)
    data = panel_of(1.0 * rng.poisson(2 * shape[:60], (200, 60)))
    models = (pretrained(12, season=12, hierarchy=levels).fit(data) for levels in (None, [[]]))
    alone, together = (
        np.abs(each.predict().groupby("time").forecast.sum() - 400 * shape[60:]).mean() for each in models
    )
    assert together < 0.5 * alone


def test_a_hierarchy_of_series_that_come_and_go(tmp_path):
    rows = without(without(catalogue(), 0, slice(76)), 2, slice(60, None))
    rows = rows.assign(units=rows.units.mask((rows.sku == 4) & rows.week.isin(WEEKS[[70, 79]])))
    model = pretrained(4, hierarchy=LEVELS).fit(rc.Panel(rows, **ROLES))
    with pytest.warns(rc.DataWarning, match="Left out 3 series"):
        found, totals = model.predict(future=plan(0)), model.totals(by="store", future=plan(0))
    np.testing.assert_allclose(totals.forecast, found.groupby(["store", "time"]).forecast.sum())
    np.testing.assert_allclose(totals.forecast, 2 * 40 + 3 * 4, rtol=0.12)
    model.save(tmp_path / "model")
    with pytest.warns(rc.DataWarning):
        assert_frame_equal(rc.load(tmp_path / "model").predict(rows, future=plan(0)), found)


def test_a_backtest_reconciles_as_predict_would_have():
    data, model = rc.Panel(catalogue(ahead=0), **ROLES), pretrained(4, hierarchy=LEVELS)
    rows = rc.backtest(model, data, start=WEEKS[72])
    expected = model.fit(data.until(WEEKS[71])).predict(data.until(WEEKS[75]))
    assert_frame_equal(rows[rows.origin == WEEKS[75]][list(expected)].reset_index(drop=True), expected, rtol=1e-4)
    assert (np.abs(expected.forecast - fitted().predict(data.until(WEEKS[75])).forecast) > 1e-3).any()


def test_an_end_within_the_horizon_moves_no_other_series_of_a_hierarchy():
    rows, model = catalogue(ahead=0), pretrained(4, hierarchy=LEVELS)
    whole, ended = (
        rc.backtest(model, rc.Panel(each, **ROLES), start=WEEKS[72], end=WEEKS[75]).query("sku != 2")
        for each in (rows, without(rows, 2, slice(74, None)))
    )
    np.testing.assert_allclose(ended[["forecast", "hi_80"]], whole[["forecast", "hi_80"]], rtol=1e-5)


def test_what_a_hierarchy_cannot_do_is_refused():
    for levels, message in (("store", "a list of levels"), ([["shop"]], "'shop', which is not an id or static")):
        with pytest.raises(rc.InputError, match=message):
            pretrained(4, hierarchy=levels).fit(fitted().data_)
    with pytest.raises(rc.InputError, match="cannot go a step at a time"):
        fitted(True).stream()


@given(st.lists(st.sampled_from([0, 0, 0, 1, 2, 9, np.nan]), min_size=1, max_size=60))
def test_the_mean_and_croston_follow_their_definitions(values):
    y = pd.Series([3, *values, 0], dtype=float)
    mean, croston = (model.fit(panel_of(y.to_numpy()[None])).predict() for model in (rc.Mean(2), rc.Croston(2)))
    np.testing.assert_allclose(mean.forecast, y.mean())
    np.testing.assert_allclose(mean.hi_80, y.mean() + ndtri(0.9) * y.std() * (1 + 1 / y.count()) ** 0.5)
    chance, size = (each.ewm(alpha=0.1).mean().iloc[-1] for each in (1.0 * (y.dropna() > 0), y[y > 0]))
    np.testing.assert_allclose(croston.forecast, chance * size)
    assert croston.hi_95.isin(y).all()
