"""Backtests, scores, search and diagnostics."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import frame, quick, seasonal, shop
from sklearn import metrics
from statsmodels.tsa import stattools

import recurra as rc


@given(
    horizon=st.integers(1, 5),
    every=st.integers(1, 6),
    start=st.integers(2, 25),
    span=st.integers(5, 30),
    late=st.integers(0, 20),
)
def test_origins_are_those_whose_horizon_fits(horizon, every, start, span, late):
    rows = pd.concat([frame(np.arange(1, 41), "a"), frame(np.arange(1, 31), "b")[late:]])
    found = rc.backtest(rc.Naive(horizon), rows, start, start + span, every)
    expected = [
        (name, origin, origin + step, step)
        for name, first, last in (("a", 1, 40), ("b", late + 1, 30))
        for origin in range(start - 1, 99, every)
        if origin >= first and origin + horizon <= min(last, start + span)
        for step in range(1, horizon + 1)
    ]
    assert list(found[["series", "origin", "time", "step"]].itertuples(index=False)) == expected
    assert list(found.forecast) == list(found.origin)
    assert list(found.actual) == list(found.time)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 1}, "nothing before 1"),
        ({"start": 49}, "No horizon of 3 steps fits"),
        ({"every": 0}, "every must"),
        ({"start": "May"}, "whole number"),
    ],
)
def test_bad_backtests(options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.backtest(rc.Naive(3), frame(seasonal(50)), **options)


def test_scores_equal_scikit_learns():
    y = seasonal(120)
    y[110] = np.nan
    rows = rc.backtest(rc.SeasonalNaive(4, 7), frame(y), start=101, every=1)
    for step, scores in rc.score(rows, "step").set_index("step").iterrows():
        part = rows[rows.step == step].dropna()
        actual, forecast = part.actual, part.forecast
        quantiles = {"lo_95": 0.025, "lo_80": 0.1, "forecast": 0.5, "hi_80": 0.9, "hi_95": 0.975}
        pinball = np.mean([metrics.mean_pinball_loss(actual, part[name], alpha=p) for name, p in quantiles.items()])
        assert scores.to_dict() == pytest.approx(
            {
                "n": 16,
                "mae": metrics.mean_absolute_error(actual, forecast),
                "mape": 100 * metrics.mean_absolute_percentage_error(actual, forecast),
                "smape": np.mean(200 * abs(actual - forecast) / (abs(actual) + abs(forecast))),
                "mse": metrics.mean_squared_error(actual, forecast),
                "rmse": metrics.root_mean_squared_error(actual, forecast),
                "mase": metrics.mean_absolute_error(actual, forecast) / metrics.mean_absolute_error(y[7:100], y[:93]),
                "rmsse": (metrics.mean_squared_error(actual, forecast) / metrics.mean_squared_error(y[7:100], y[:93]))
                ** 0.5,
                "pinball": pinball,
                "scaled_pinball": pinball / metrics.mean_absolute_error(y[7:100], y[:93]),
                "wape": 100 * abs(actual - forecast).sum() / actual.sum(),
                "bias": forecast.mean() - actual.mean(),
                "relative_bias": forecast.sum() / actual.sum() - 1,
                "coverage_80": np.mean((part.lo_80 <= actual) & (actual <= part.hi_80)),
                "coverage_95": np.mean((part.lo_95 <= actual) & (actual <= part.hi_95)),
            }
        )


def test_scores_of_zeros_are_not_infinite():
    scores = rc.score(pd.DataFrame({"forecast": [0, 1, 3], "actual": [0, 0, 2]})).iloc[0]
    assert (scores.mape, scores.smape) == (50, 80)
    with pytest.raises(rc.InputError, match="Did you mean 'step'"):
        rc.score(rc.backtest(rc.Naive(1), frame(seasonal())), "steps")


def test_search_ranks_by_backtest_and_fits_the_winner():
    data = frame(seasonal())
    table, best = rc.search(rc.SeasonalNaive(5), {"season": [3, 7, 10]}, data, metric="mae")
    assert (table.season[0], best.season, best.predict().time[0]) == (7, 7, 201)
    assert table.mae.is_monotonic_increasing
    assert table.mae[0] == rc.score(rc.backtest(rc.SeasonalNaive(5, 7), data)).mae[0]


def test_search_reaches_inside_settings():
    table, best = rc.search(quick(2), {"network.cell": ["gru", "rnn"], "training.steps": [2, 9]}, frame(seasonal()))
    assert table.mase.nunique() == 4
    assert [best.network.cell, best.training.steps] == list(table.iloc[0, :2])
    for grid, message in (
        ({"network.hiden": [1]}, "Did you mean 'hidden'"),
        ({"loss": "mse"}, "list of values"),
        ({"horizon": [1, 2]}, "horizons"),
    ):
        with pytest.raises(rc.InputError, match=message):
            rc.search(quick(2), grid, frame(seasonal()))


def test_correlations():
    y = seasonal()
    centred = y - y.mean()
    np.testing.assert_allclose(
        rc.diagnostics.acf(frame(y), 20).acf, np.correlate(centred, centred, "full")[199:220] / (centred @ centred)
    )
    np.testing.assert_allclose(rc.diagnostics.pacf(frame(y), 20).pacf, stattools.pacf(y, 20, method="ywm"), atol=1e-9)
    assert rc.diagnostics.pacf(frame([3] * 9)).pacf[1:].isna().all()


def test_differences_means_and_resampling_equal_pandas():
    rows = shop(70)
    series = rows.groupby("unique_id").y
    np.testing.assert_allclose(
        rc.diagnostics.differences(rows, [7, 1]).difference, series.transform(lambda y: y.diff(7).diff())
    )
    np.testing.assert_allclose(rc.diagnostics.rolling_mean(rows)["mean"], series.rolling(7).mean())
    for freq in ("MS", "ME", "QE"):
        expected, found = (
            rows.set_index("ds").groupby("unique_id").y.resample(freq).sum(),
            rc.diagnostics.resample(rows, freq, "sum"),
        )
        assert list(zip(found.series, found.time, strict=True)) == list(expected.index)
        np.testing.assert_allclose(found.value, expected)


def test_detected_seasons():
    t, noise = np.arange(24 * 7 * 12), np.random.default_rng(0).normal(size=24 * 7 * 12)
    daily = np.sin(2 * np.pi * t / 24) * np.where(t // 24 % 7 < 5, 5, 3) - 2 * (t // 24 % 7 >= 5)
    found = rc.diagnostics.seasons(pd.concat([frame(daily + noise, "load"), frame(noise.cumsum(), "walk")]))
    assert list(zip(found.series, found.season, strict=True)) == [("load", 24), ("load", 168)]
    assert 0.7 < found.strength[0] < found.strength[1] < 1
