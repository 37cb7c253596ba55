"""Our forecasters inside statsforecast, and statsforecast's inside our backtest."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import frame, seasonal, shop
from statsforecast import StatsForecast, models

import recurra as rc
from recurra.adapters import StatsForecastModel

UNTRAINED = rc.Forecaster(4, training=rc.Training(steps=0))
PLAIN = ["unique_id", "ds", "y"]
OURS = ["Recurra", "Recurra-lo-95", "Recurra-lo-80", "Recurra-hi-80", "Recurra-hi-95"]
COLUMNS = ["forecast", "lo_95", "lo_80", "hi_80", "hi_95"]


@pytest.mark.parametrize("refit", [True, False, 2])
def test_cross_validation_gives_the_numbers_of_our_backtest(refit):
    rows = frame(seasonal(90))
    runner = StatsForecast([StatsForecastModel(UNTRAINED, season_length=7)], freq=1)
    found = runner.cross_validation(h=4, df=rows, n_windows=3, step_size=4, level=[95, 80], refit=refit)
    expected = rc.backtest(UNTRAINED.clone().set_params(season=7), rows, windows=3, refit=refit)
    assert list(found.columns[4:]) == OURS
    np.testing.assert_allclose(found[OURS], expected[COLUMNS], rtol=1e-5)


def test_forecast_and_predict_read_the_exogenous_columns_of_each_series():
    rows = shop(100, ahead=5).assign(promo=lambda rows: (rows.promo == "sale") * 1.0)[[*PLAIN, "promo"]]
    known, ahead = rows.dropna(), rows[rows.y.isna()].drop(columns="y")
    runner = StatsForecast([StatsForecastModel(season_length=7)], freq="D")
    found = runner.forecast(h=5, df=known, X_df=ahead, level=[80, 95])
    pd.testing.assert_frame_equal(found, runner.fit(known).predict(h=5, X_df=ahead, level=[80, 95]))
    last = rows[rows.unique_id == "c"].assign(ds=np.arange(105))
    expected = rc.Forecaster(5, season=7).fit(rc.Panel(last, future="promo")).predict()
    np.testing.assert_allclose(found[OURS].tail(5), expected[COLUMNS], rtol=1e-5)


def test_the_exogenous_columns_are_needed_ahead():
    model = StatsForecastModel(rc.Naive(2)).fit(np.arange(9.0), np.ones((9, 1)))
    with pytest.raises(rc.InputError, match="needs them for 2 steps ahead"):
        model.predict(2)
    with pytest.raises(rc.InputError, match="has not been fitted"):
        StatsForecastModel().predict(2)


def test_fitted_values_are_those_of_statsforecasts_own_naive_model():
    runner = StatsForecast([StatsForecastModel(rc.Naive(1)), models.Naive()], freq="D")
    runner.forecast(h=3, df=shop(30)[PLAIN], level=[80], fitted=True)
    fitted = runner.forecast_fitted_values()
    np.testing.assert_allclose(fitted.Recurra, fitted.Naive)
    assert (fitted["Recurra-lo-80"] < fitted["Recurra-hi-80"]).sum() == 3 * 29
    runner.cross_validation(h=3, df=shop(30)[PLAIN], n_windows=2, fitted=True)
    fitted = runner.cross_validation_fitted_values()
    np.testing.assert_allclose(fitted.Recurra, fitted.Naive)


def test_it_runs_in_other_processes_after_this_one_has_used_threads_and_is_saved(tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    torch.ones(1000, 1000).exp()
    rows = shop(60)[PLAIN]
    expected = StatsForecast([StatsForecastModel(UNTRAINED)], freq="D").forecast(h=4, df=rows)
    StatsForecast([StatsForecastModel(UNTRAINED)], freq="D", n_jobs=2).fit(rows).save(tmp_path / "saved.pkl")
    pd.testing.assert_frame_equal(StatsForecast.load(tmp_path / "saved.pkl").predict(h=4), expected)


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("model", [models.AutoETS(7, "ANA"), models.ARIMA((1, 0, 0))], ids=repr)
def test_our_backtest_gives_the_numbers_of_their_cross_validation(model, refit):
    rows = shop(70)[[*PLAIN, "price"]]
    found = rc.backtest(model, rc.Panel(rows, future="price"), windows=2, refit=refit, horizon=4)
    assert not hasattr(model, "model_")
    runner = StatsForecast([model.new()], freq="D")
    expected = runner.cross_validation(h=4, df=rows, n_windows=2, step_size=4, level=[80, 95], refit=refit)
    np.testing.assert_allclose(found[["actual", *COLUMNS]], expected.iloc[:, 3:], rtol=1e-5)


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(1, 5), st.integers(0, 2), st.booleans())
def test_their_naive_model_gets_the_scores_and_intervals_of_ours(seed, horizon, gap, refit):
    panel = rc.Panel(shop(40, seed=seed), target=["y", "visits"])
    both = {"ours": rc.Naive(horizon, [50, 90], nonnegative=False), "theirs": models.Naive()}
    scores = rc.score(rc.backtest(both, panel, windows=3, gap=gap, refit=refit)).set_index("model")
    np.testing.assert_allclose(scores.loc["theirs"], scores.loc["ours"])


def test_a_model_without_intervals_is_scored_on_its_points():
    rows = rc.backtest(models.WindowAverage(2), np.arange(20.0), windows=2, horizon=1)
    assert rows.forecast.tolist() == [16.5, 17.5]
    assert rows.lo_80.isna().all()


def test_gaps_are_filled_without_any_later_value():
    y = np.r_[np.arange(10.0), np.nan, 1000]
    assert rc.backtest(models.Naive(), y, windows=1, horizon=1).forecast.tolist() == [9]


def test_a_series_that_a_model_cannot_fit_is_named_and_a_model_that_fits_none_is_an_error():
    rows = pd.concat([frame(seasonal(40)), frame([3, 4, 5, 6], "new").assign(ds=range(37, 41))])
    with pytest.warns(rc.FallbackWarning, match="1 series that AutoETS could not fit: 'new'"):
        found = rc.backtest(models.AutoETS(), rows, windows=1, horizon=2)
    assert found[found.series == "new"].forecast.tolist() == [4, 4]
    with pytest.raises(rc.InputError, match=r"AutoETS could forecast none of the series .* Invalid error type"):
        rc.backtest(models.AutoETS(model="QNN"), rows, windows=1, horizon=2)


def test_the_horizon_comes_from_our_models_or_is_asked_for():
    with pytest.raises(rc.InputError, match="Give horizon="):
        rc.backtest(models.Naive(), np.arange(20.0))
    assert rc.backtest([rc.Mean(3), models.Naive()], np.arange(20.0)).groupby("model").step.max().tolist() == [3, 3]
