"""Our forecasters inside sktime, and sktime's inside our backtest."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import SHOP_ROLES, frame, seasonal, shop
from sklearn.linear_model import LinearRegression
from sktime.datasets import load_airline
from sktime.forecasting.compose import YfromX
from sktime.forecasting.model_evaluation import evaluate
from sktime.forecasting.model_selection import ForecastingGridSearchCV
from sktime.forecasting.naive import NaiveForecaster
from sktime.forecasting.theta import ThetaForecaster
from sktime.performance_metrics.forecasting import MeanAbsoluteError
from sktime.split import ExpandingWindowSplitter
from sktime.transformations.detrend import Deseasonalizer
from sktime.utils.estimator_checks import check_estimator

import recurra as rc
from recurra.adapters import SktimeForecaster

FH = [1, 2, 3, 4]
UNTRAINED = rc.Forecaster(4, training=rc.Training(steps=0))


@pytest.mark.filterwarnings("default:::recurra")  # its short, random series rightly get warnings
def test_sktimes_own_checks_pass():
    results = check_estimator(SktimeForecaster, verbose=False)
    assert len(results) > 500
    assert {name: result for name, result in results.items() if result != "PASSED"} == {}


def split(rows):
    """`y`, `X` and the `X` of the horizon, for rows of `shop`."""
    indexed = rows.set_index(["unique_id", "ds"])
    known = indexed.y.notna()
    return indexed.loc[known, ["y"]], indexed[known].drop(columns="y"), indexed.loc[~known, ["promo", "price"]]


def test_a_panel_with_covariates_gets_the_numbers_of_one_global_fit():
    rows = shop(120, ahead=4)
    y, X, ahead = split(rows)
    expected = rc.Forecaster(4).fit(rc.Panel(rows, **SHOP_ROLES, holidays="US")).predict(quantiles=[0.3, 0.99])
    forecaster = SktimeForecaster(past=["visits"], static=["kind"], holidays="US").fit(y, X, fh=FH)
    points = forecaster.predict(X=ahead)
    assert points.index.equals(ahead.index)
    np.testing.assert_allclose(points.y, expected.forecast)
    np.testing.assert_allclose(forecaster.predict_interval(X=ahead, coverage=0.8), expected[["lo_80", "hi_80"]])
    np.testing.assert_allclose(forecaster.predict_quantiles(X=ahead, alpha=[0.3, 0.99]), expected[["q_0.3", "q_0.99"]])


def test_a_shorter_horizon_needs_only_its_own_covariates_and_a_missing_one_is_named():
    rows = shop(120, ahead=2)
    y, X, ahead = split(rows)
    expected = UNTRAINED.clone().fit(rc.Panel(rows, **SHOP_ROLES)).predict(horizon=2)
    forecaster = SktimeForecaster(UNTRAINED, past="visits", static="kind").fit(y, X)
    np.testing.assert_allclose(forecaster.predict([1, 2], ahead).y, expected.forecast)
    with pytest.raises(rc.InputError, match="'promo' has no value for 2020-05-02"):
        forecaster.predict([1, 2, 3], ahead)


def test_a_hierarchy_is_reconciled_over_the_levels_of_the_index():
    rows = shop(80)[["kind", "unique_id", "ds", "y"]]
    model = UNTRAINED.clone().set_params(hierarchy=[["kind"], []])
    expected = model.clone().fit(rc.Panel(rows, static="kind")).predict()
    found = SktimeForecaster(model, static="kind").fit(rows.set_index(["kind", "unique_id", "ds"])).predict(FH)
    assert found.index.names == ["kind", "unique_id", "ds"]
    np.testing.assert_allclose(found.y, expected.forecast)


INDEXES = [
    pd.RangeIndex(5, 45),
    pd.period_range("2001Q2", periods=40, freq="Q-NOV"),
    pd.period_range("2001-01-07", periods=40, freq="W"),
    pd.date_range("2020-01-31", periods=40, freq="ME"),
    pd.date_range("2020-01-01", periods=40, freq="MS"),
    pd.date_range("2020-01-01", periods=40, freq="B"),
    pd.date_range("2022-10-28 20:00", periods=40, freq="h", tz="Europe/Berlin"),
]


@given(st.sampled_from(INDEXES), st.integers(12, 30), st.sets(st.integers(-8, 10), min_size=1), st.integers(0, 9))
def test_any_horizon_on_any_index_repeats_the_last_season(index, length, steps, seed):
    y, fh = pd.Series(seasonal(length, seed=seed), index[:length]), np.array(sorted(steps))
    found = SktimeForecaster(rc.SeasonalNaive(2, season=3)).fit(y).predict(fh)
    sources = length - 1 + np.where(fh > 0, (fh - 1) % 3 - 2, fh - 3)
    assert found.index.equals(index[length - 1 + fh])
    np.testing.assert_allclose(found, y.to_numpy()[sources])


def test_each_series_goes_on_from_its_own_cutoff_even_if_its_last_values_are_missing():
    rows = pd.concat([frame([1, 2, 3, 4, 5, 6, 7, 8], "Total"), frame([5, 6, np.nan], " 07")])
    found = SktimeForecaster(rc.Naive(1)).fit(rows.set_index(["unique_id", "ds"])).predict([1, 2])
    assert found.y.to_dict() == {("Total", 9): 8, ("Total", 10): 8, (" 07", 4): 6, (" 07", 5): 6}


def test_arrays_may_have_a_column_0_in_both_y_and_x():
    x = np.random.default_rng(0).normal(size=(64, 1))
    found = SktimeForecaster(UNTRAINED).fit(50 + 5 * x[:60], x[:60], fh=FH)
    ahead = pd.DataFrame(x[60:], index=range(60, 64))
    np.testing.assert_allclose(found.predict(X=ahead), 50 + 5 * x[60:], atol=1)


@pytest.mark.parametrize("update_params", [False, True])
def test_update_reads_the_new_values_and_learns_from_them_if_asked(update_params):
    y = load_airline()
    forecaster = SktimeForecaster(UNTRAINED).fit(y[:100])
    earlier = forecaster.model_
    found = forecaster.update(y[100:], update_params=update_params).predict(FH)
    expected = UNTRAINED.clone().fit(y if update_params else y[:100]).predict(y)
    np.testing.assert_allclose(found, expected.forecast)
    assert (forecaster.model_ is earlier) != update_params


def test_an_update_with_earlier_rows_moves_the_cutoff_back():
    y = pd.Series(np.arange(20.0))
    found = SktimeForecaster(rc.Naive(1)).fit(y).update(y[5:10], update_params=False).predict(1)
    assert found.to_dict() == {10: 9}


def test_it_works_in_a_pipeline_and_a_grid_search():
    y = load_airline()
    pipeline = Deseasonalizer(12) * SktimeForecaster(rc.Naive(4))
    expected = (Deseasonalizer(12) * NaiveForecaster()).fit(y).predict(FH)
    np.testing.assert_allclose(pipeline.fit(y).predict(FH), expected)
    folds = ExpandingWindowSplitter(FH, initial_window=120, step_length=10)
    search = ForecastingGridSearchCV(SktimeForecaster(rc.SeasonalNaive(4)), folds, {"model__season": [5, 12]})
    assert search.fit(y).best_params_ == {"model__season": 12}


@pytest.mark.parametrize("model", [ThetaForecaster(sp=12), NaiveForecaster("drift")])
def test_our_backtest_gives_the_errors_of_sktimes_evaluate(model):
    y = load_airline()
    folds = ExpandingWindowSplitter(FH, initial_window=132, step_length=4)
    expected = evaluate(model, folds, y, scoring=MeanAbsoluteError(), error_score="raise").test_MeanAbsoluteError
    rows = rc.backtest({"ours": rc.Naive(4, levels=[70]), "theirs": model}, y, windows=3).query("model == 'theirs'")
    np.testing.assert_allclose(rc.score(rows, "origin").mae, expected)
    bounds = model.clone().fit(y[:140]).predict_interval(FH, coverage=0.7)
    np.testing.assert_allclose(rows[["lo_70", "hi_70"]].tail(4), bounds)
    assert not model.is_fitted


def test_their_naive_forecast_scores_as_ours_does_on_several_series_and_targets():
    panel = rc.Panel(shop(60), target=["y", "visits"])
    rows = rc.backtest([rc.Naive(3), NaiveForecaster()], panel, windows=2, gap=1)
    ours, theirs = (part.drop(columns="model").reset_index(drop=True) for _, part in rows.groupby("model"))
    same = [name for name in ours if not name.startswith(("lo_", "hi_"))]
    pd.testing.assert_frame_equal(ours[same], theirs[same])
    assert (theirs.lo_95 < theirs.lo_80).all() and (theirs.hi_80 < theirs.hi_95).all()


def test_a_model_without_intervals_gets_the_known_ahead_columns():
    price = np.random.default_rng(0).normal(size=80)
    panel = rc.Panel(frame(50 + 5 * price, price=price), future="price")
    scores = rc.score(rc.backtest(YfromX(LinearRegression()), panel, windows=2, horizon=3))
    assert scores.mae[0] < 1e-6
    assert np.isnan(scores.coverage_80[0])


@pytest.mark.parametrize("index", [*INDEXES, pd.date_range("2020-01-01", periods=40, freq="15min")])
def test_their_seasonal_models_run_on_any_frequency(index):
    y = seasonal(40, season=4)
    expected = ThetaForecaster(sp=4).fit(y[:36]).predict(FH)
    found = rc.backtest(ThetaForecaster(sp=4), pd.Series(y, index.rename("time")), windows=1, horizon=4)
    np.testing.assert_allclose(found.forecast, expected.ravel())
