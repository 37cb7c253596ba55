"""The pretrained network, and what it reads of a series."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from generated import Draws, draw_job, draw_series
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import frame, seasonal
from scipy import stats

import recurra as rc
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.pretrained.ahead import describe_ahead
from recurra.forecasting.predictors.pretrained.context import Context
from recurra.forecasting.predictors.pretrained.origin import describe_origin
from recurra.forecasting.predictors.pretrained.weights import shipped_network

ARCHITECTURE = shipped_network().architecture
PROBABILITIES = ARCHITECTURE.probabilities
NO_STEPS = rc.Training(steps=0)
ORDERED = ["lo_95", "lo_80", "median", "hi_80", "hi_95"]


def forecast(y, horizon=6, **given):
    return rc.Forecaster(horizon, training=NO_STEPS, **given).fit(frame(y)).predict()


def described(y, season, long=0, steps=range(1, 20)):
    values = torch.tensor(pd.Series(y).ffill().fillna(0).to_numpy()[::-1].copy())[None]
    seen = torch.tensor(~np.isnan(y)[::-1].copy())[None]
    context = Context(values, seen, *torch.tensor([[[season]], [[long]]], dtype=torch.float64))
    origin = describe_origin(context, torch.tensor([[True]]), ARCHITECTURE)
    return context, origin, describe_ahead(context, origin, torch.tensor([list(steps)]), ARCHITECTURE)


def in_data_units(x, context, origin):
    return (context.offset + context.scale * (origin.level + origin.unit * x.flatten())).view(x.shape).numpy()


def test_the_trailing_means_are_those_of_pandas():
    y = pd.Series(seasonal(700))
    context, origin, _ = described(y.to_numpy(), 7)
    expected = [y.tail(width).mean() for width in ARCHITECTURE.windows]
    np.testing.assert_allclose(in_data_units(origin.levels, context, origin)[0, : len(expected)], expected, rtol=1e-5)


@pytest.mark.parametrize("period", [7, 12.42, 52.1775])
def test_the_analogues_lie_whole_periods_before_each_step(period):
    context, origin, ahead = described(np.arange(1000.0), period, steps=range(1, 120))
    lags = 999 + np.arange(1, 120)[:, None] - in_data_units(ahead.values, context, origin)[0]
    cycles = np.rint(lags / period)
    assert np.abs(lags - cycles * period).max() < 0.51 and (np.diff(cycles) == 1).all()
    assert (lags[:, 0] > np.arange(1, 120) - 0.01).all() and (lags[:, 0] < np.arange(1, 120) + period).all()


def test_a_spike_hardly_moves_the_unit():
    spiked = (y := seasonal(200)).copy()
    spiked[190] *= 20
    (calm, first, _), (wild, second, _) = described(y, 7), described(spiked, 7)
    assert (wild.scale * second.unit) / (calm.scale * first.unit) < 4  # a mean of the changes would grow tenfold


def test_the_steps_before_the_first_value_change_nothing():
    y = seasonal(40)
    late, found = described(np.r_[np.full(90, np.nan), y], 4, 12), described(y, 4, 12)
    for a, b in zip([*late[1], *late[2]], [*found[1], *found[2]], strict=True):
        torch.testing.assert_close(a, b, atol=1e-4, rtol=1e-4)


def test_missing_steps_at_the_end_count_as_further_steps_ahead():
    y = seasonal(100)
    late, found = described(np.r_[y, np.full(5, np.nan)], 7, steps=range(1, 9)), described(y, 7, steps=range(6, 14))
    torch.testing.assert_close(late[2].inputs, found[2].inputs)


def test_a_negative_series_is_the_mirror_image_of_a_positive_one():
    plain, mirrored = (forecast(sign * seasonal(90), nonnegative=False) for sign in (1, -1))
    np.testing.assert_allclose(mirrored[["forecast", *ORDERED]], -plain[["forecast", *ORDERED[::-1]]], rtol=1e-4)


def test_a_steady_trend_goes_on_at_any_horizon():
    y = 50 + np.arange(4000) / 100
    found = forecast(y[:2500] + np.random.default_rng(0).normal(0, 0.1, 2500), 1500, season=1)
    np.testing.assert_allclose(found.forecast, y[2500:], rtol=0.03)


def test_a_last_spike_is_not_forecast_as_larger_than_itself():
    for seed in range(5):
        y = np.r_[np.random.default_rng(seed).normal(100, 5, 30 + 40 * seed), 1000]
        assert forecast(y, 14).forecast.max() < 1000


def test_a_series_keeps_to_its_ceiling():
    steps = np.arange(24 * 30)
    y = (90 + 40 * np.sin(steps / 24 * 2 * np.pi) + np.random.default_rng(0).normal(0, 8, len(steps))).clip(max=100)
    assert forecast(y, 24, season=24).hi_80.max() < 103


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 80), st.sampled_from([1e-12, 1, 1e15]))
def test_any_series_gets_a_finite_ordered_forecast_in_any_unit(seed, length, unit):
    draws = Draws(np.random.PCG64(seed))
    y = draw_series(draws, job := draw_job(draws))[0][:length]
    season = round(job.season)
    plain, scaled = (forecast(y * each, season=season)[["forecast", *ORDERED]].to_numpy() for each in (1, unit))
    assert np.isfinite(plain).all() and (np.diff(plain[:, 1:]) >= 0).all()
    assert plain.min() >= 0 or np.nanmin(y) < 0
    np.testing.assert_allclose(scaled / unit, plain, rtol=1e-3, atol=1e-3 * np.nanmax(np.abs(y)) + 1e-60)


@pytest.mark.parametrize("value", [0, 7, -3.5])
def test_a_constant_forecasts_itself(value):
    np.testing.assert_allclose(forecast(np.full(60, value), season=7)[["forecast", "median"]], value, atol=1e-9)


def test_one_value_is_enough_and_gives_a_wide_interval():
    table = forecast([100.0])
    assert (table["median"] == 100).all() and (table.hi_95 - table.lo_95 > 20).all()


def test_a_new_series_gets_the_network_and_no_warning():
    model = rc.Forecaster(3, training=NO_STEPS, season=1).fit(frame(seasonal()))
    np.testing.assert_allclose(
        model.predict(frame(100 + 10 * np.arange(8), "new")).forecast, [180, 190, 200], rtol=0.04
    )


def test_the_mean_of_slow_sellers_is_their_rate_and_their_median_is_zero():
    sales = np.random.default_rng(0).poisson(0.25, (40, 150))
    table = pd.concat(frame(y, str(i)) for i, y in enumerate(sales))
    found = rc.Forecaster(7, training=NO_STEPS).fit(table).predict()
    assert found.forecast.mean() == pytest.approx(0.25, rel=0.15) and (found["median"] == 0).mean() > 0.9
    by_loss = rc.Forecaster(7, training=NO_STEPS, loss="mae").fit(table).predict()
    np.testing.assert_array_equal(by_loss.forecast, found["median"])


@pytest.mark.parametrize(("steps", "sales"), [(36, 2), (150, 2), (150, 5), (730, 2), (730, 15)])
def test_a_few_sales_in_a_long_history_give_their_rate(steps, sales):
    y = np.random.default_rng(0).poisson(sales / steps, (200, steps))
    table = pd.concat(frame(own, str(i)) for i, own in enumerate(y))
    found = rc.Forecaster(7, training=NO_STEPS).fit(table).predict()
    assert found.forecast.mean() == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.parametrize(
    ("law", "floor"), [(stats.lognorm(0.6), 0), (stats.norm(-0.5, 1), 0), (stats.t(6, 3), -np.inf)]
)
def test_the_mean_is_integrated_from_the_quantiles(law, floor):
    quantiles = torch.tensor(law.ppf(PROBABILITIES))
    found = Distribution(quantiles[7], quantiles, PROBABILITIES).mean_within(*torch.tensor([floor, torch.inf]).double())
    assert found.item() == pytest.approx(law.expect(lambda x: max(x, floor)), rel=0.015)


def test_no_steps_takes_no_gradient_step_and_says_what_it_is_made_of():
    with mock.patch("torch.autograd.grad", side_effect=AssertionError):
        model = rc.Forecaster(1, training=NO_STEPS).fit(frame(seasonal(3000)))
    assert model.notes_[0] == "The forecast comes from the pretrained network." and model.history_.empty
    assert repr(model).endswith("# forecasts with the pretrained network")


def test_a_setting_inside_the_network_asks_for_an_lstm():
    assert rc.Forecaster(3).set_params(**{"network.hidden": 8}).network == rc.Recurrent("lstm", 8)


def test_a_float64_default_type_changes_nothing():
    expected = forecast(seasonal())
    torch.set_default_dtype(torch.float64)
    try:
        pd.testing.assert_frame_equal(forecast(seasonal()), expected)
    finally:
        torch.set_default_dtype(torch.float32)
