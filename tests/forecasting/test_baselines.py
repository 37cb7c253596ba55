"""Baselines against statsmodels and against published figures."""

import numpy as np
import pandas as pd
import pytest
from samples import frame, seasonal, shop
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

import recurra as rc

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")


@pytest.mark.parametrize(
    ("model", "orders"),
    [(rc.Naive(16), [(0, 1, 0), (0, 0, 0, 0)]), (rc.SeasonalNaive(16, 7), [(0, 0, 0), (0, 1, 0, 7)])],
)
def test_naive_forecasts_are_random_walks(model, orders):
    y = seasonal()
    lag = orders[1][3] or 1
    expected = (
        ARIMA(y, order=orders[0], seasonal_order=orders[1])
        .filter([np.mean((y[lag:] - y[:-lag]) ** 2)])
        .get_forecast(16)
    )
    table = model.set_params(nonnegative=False).fit(frame(y)).predict()
    np.testing.assert_allclose(
        table[["forecast", "lo_95", "hi_95"]], np.c_[expected.predicted_mean, expected.conf_int(alpha=0.05)], atol=1e-5
    )


def test_seasonal_naive_reaches_back_past_a_gap():
    assert list(rc.SeasonalNaive(3, 3).fit(frame([1, 2, 3, 4, np.nan, 6])).predict().forecast) == [4, 2, 6]


@pytest.mark.parametrize("orders", [[(1, 0, 1), (0, 0, 0, 0)], [(1, 0, 0), (0, 1, 1, 7)], [(0, 1, 1), (1, 0, 0, 7)]])
def test_sarima_with_regressors_equals_statsmodels(orders):
    rows = shop(120, ahead=9).query("unique_id == 'a'").copy()
    rows.loc[40, "y"] = np.nan
    x = np.c_[rows.promo == "sale", rows.price]
    expected = ARIMA(rows.y[:120].to_numpy(), x[:120], orders[0], orders[1]).fit().get_forecast(9, exog=x[120:])
    table = rc.Sarima(9, *orders).fit(rc.Panel(rows, future=["promo", "price"])).predict()
    np.testing.assert_allclose(
        table[["forecast", "lo_80", "hi_80"]], np.c_[expected.predicted_mean, expected.conf_int(alpha=0.2)], rtol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["aic", "bic", "backtest"])
def test_the_order_search_finds_an_autoregression(criterion):
    y = np.zeros(500)
    for t, shock in enumerate(np.random.default_rng(0).normal(size=498), 2):
        y[t] = 0.9 * y[t - 1] - 0.6 * y[t - 2] + shock
    models = {"search": rc.Sarima(2, season=1, criterion=criterion), "true": rc.Sarima(2, (2, 0, 0))}
    scores = rc.score(rc.backtest(models, frame(y))).mae
    assert scores[0] < 1.04 * scores[1]


@pytest.mark.slow
def test_the_order_search_differences_a_trend_and_a_season():
    fitted = rc.Sarima(7, season=7).fit(frame(seasonal(100) + 0.05 * np.arange(100) ** 2)).fitted_["a", "y"]
    assert (fitted.order[1], fitted.seasonal_order[1::2]) == (1, (1, 7))


@pytest.mark.parametrize(
    ("trend", "kind"),
    [("none", "none"), ("additive", "additive"), ("damped", "additive"), ("damped", "multiplicative")],
)
def test_ets_equals_statsmodels(trend, kind):
    y = seasonal(100) + 0.3 * np.arange(100)
    y = pd.Series(y / y.mean())
    form = {
        "trend": None if trend == "none" else "add",
        "damped_trend": trend == "damped",
        "seasonal": None if kind == "none" else kind[:3],
    }
    fitted = ETSModel(y, "mul" if kind == "multiplicative" else "add", **form, seasonal_periods=7).fit(disp=False)
    expected = fitted.get_prediction(100, 115, simulate_repetitions=2000).summary_frame(alpha=0.2)
    table = rc.Ets(16, 7, trend=trend, seasonal=kind).fit(frame(y)).predict()
    np.testing.assert_allclose(table.forecast, expected["mean"], rtol=2e-3)
    # Ours allow for the parameters that were fitted, so they are a little wider.
    np.testing.assert_allclose(
        table.hi_80 - table.lo_80,
        expected.pi_upper - expected.pi_lower,
        rtol=0.25 if kind == "multiplicative" else 0.08,
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", [rc.Sarima(3, (1, 0, 0)), rc.Ets(3, 7)])
def test_series_in_parallel_equal_series_in_turn(model):
    rows = pd.concat(frame(seasonal(50, seed=seed), seed) for seed in range(4))
    pd.testing.assert_frame_equal(*(model.set_params(jobs=jobs).fit(rows).predict() for jobs in (2, 1)))


@pytest.mark.slow
def test_the_textbooks_baselines(cta):
    data = rc.Panel(cta, target=["rail_boardings", "bus"]).since("2019-01-01").until("2019-05-31")
    naive = rc.score(rc.backtest(rc.SeasonalNaive(1), data, start="2019-03-01"), "target")
    assert list(naive.mae.round(2)) == [42_143.27, 43_915.61]
    rail, sarima = rc.Panel(data.to_frame(), target="rail_boardings"), rc.Sarima(1, (1, 0, 0), (0, 1, 1, 7))
    assert sarima.fit(rail).predict().forecast[0] == pytest.approx(427_758.6, rel=0.01)
    assert rc.score(rc.backtest(sarima, rail, start="2019-03-01", refit=True)).mae[0] == pytest.approx(
        32_040.7, rel=0.01
    )


def test_the_m4_competitions_seasonal_naive(shared):
    rows = pd.concat(pd.read_parquet(shared / "m4_hourly" / f"{part}.parquet") for part in ("train", "test"))
    rows["ds"] -= rows.groupby("unique_id").ds.transform("max")
    scores = rc.score(rc.backtest(rc.SeasonalNaive(48), rows, start=-47))
    assert list(scores.loc[0, ["smape", "mase"]].astype(float).round(3)) == [13.912, 1.193]
