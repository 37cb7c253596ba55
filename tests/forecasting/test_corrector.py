"""The corrector, and the weights that validation gives it."""

import numpy as np
import pandas as pd
import pytest
import torch
from samples import frame
from scipy import stats
from sklearn.linear_model import Ridge

import recurra as rc
from recurra.forecasting.methods.weights import Weigher
from recurra.forecasting.predictors.corrector.errors import PastErrors
from recurra.forecasting.predictors.corrector.slopes import recent_slopes

PROBABILITIES = [0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95]


def weigher_of(actual, horizon=1):
    """For one series whose forecast is the standard normal distribution at every origin."""
    rows, actual = np.arange(len(actual)), torch.tensor(actual).float().view(-1, 1, 1)
    quantiles = torch.tensor(stats.norm.ppf(PROBABILITIES)).float().expand(len(rows), 1, -1)
    tensors = quantiles, torch.full_like(actual, -1e6), actual, torch.ones_like(actual)
    return Weigher(PastErrors(None, *tensors, 0 * rows, rows, 0 * rows + 1, torch.tensor(PROBABILITIES)), rows, horizon)


def trust_in(weigher, linear, shift):
    parts = (torch.tensor(each).float().view(-1, 1, 1) for each in (linear, shift))
    return weigher.trust(*(torch.nn.functional.pad(each, (0, 2)) for each in parts))


@pytest.mark.parametrize("shares", [(0, 0.5), (0.5, 0), (0.25, 0.75), (1, 0)])
def test_each_shift_is_trusted_as_far_as_it_is_right(shares):
    first, second, noise = np.random.default_rng(0).normal(size=(3, 5000))
    trust = trust_in(weigher_of(shares[0] * first + shares[1] * second + noise), first, second)
    np.testing.assert_allclose(trust[:2], shares, atol=0.05)


def test_a_correction_that_does_harm_is_not_used():
    signal, noise = np.random.default_rng(0).normal(size=(2, 5000))
    assert trust_in(weigher_of(noise - 0.1 * signal), signal, signal) is None


def test_a_gain_over_few_independent_errors_is_trusted_less():
    signal, noise = np.random.default_rng(0).normal(size=(2, 600)) * [[0.3], [1]]
    many, few = (trust_in(weigher_of(signal + noise, horizon), signal, 0 * signal) for horizon in (1, 200))
    assert many.linear_shift > 0.7 and few.linear_shift < 0.4


@pytest.mark.parametrize("columns", [1, 3, 6])
def test_recent_slopes_are_those_of_a_weighted_ridge_regression(columns):
    random = np.random.default_rng(columns)
    x = random.normal(size=(300, columns)) + random.normal(size=(300, 1))
    y, seen = 1e4 * (x @ random.normal(size=columns) + random.normal(size=300)), random.random(300) < 0.9
    tensors = torch.tensor(y)[None, :, None], torch.tensor(seen)[None, :, None], torch.tensor(x).float()[None]
    pairs = seen[7:] & seen[:-7]
    x, y = (x[7:] - x[:-7])[pairs], (y[7:] - y[:-7])[pairs]
    weights = 1 / (1 + (y / np.abs(y).mean() / 2) ** 2)
    ridge = Ridge((0.05 + 1 / len(y)), fit_intercept=False)
    sizes = np.sqrt(weights @ x**2)
    expected = ridge.fit(x / sizes, y, weights).coef_ / sizes
    np.testing.assert_allclose(recent_slopes(*tensors, 7)[0, 0], expected, rtol=1e-3, atol=1)


def test_a_slope_that_changes_is_followed():
    random = np.random.default_rng(0)
    x, slope = random.normal(size=4000), 5 * np.sin(np.arange(4000) / 200)
    data = rc.Panel(frame(100 + slope * x + random.normal(size=4000), x=x), future="x")
    model = rc.Forecaster(1, season=1, calendar=False).fit(data.until(3000))
    assert mean_error(model, data, 3500) < 2  # against 4 with any fixed slope


@pytest.mark.parametrize("share", [0.5, 1])
def test_the_stretches_are_trusted_as_far_as_they_are_right(share):
    noise = np.random.default_rng(0).normal(size=20_000)
    stretches = torch.tensor([1, 0.6, 2]).log().expand(len(noise), 1, 3)
    trust = weigher_of(noise * np.where(noise > 0, 2, 0.6) ** share).trust(stretches, 0 * stretches)
    assert trust.linear_stretch == pytest.approx(share, abs=0.05)


def mean_error(model, data, first):
    return np.mean(
        [abs(model.predict(data.until(end)).forecast[0] - data.y[end, 0]) for end in range(first, first + 40)]
    )


@pytest.mark.parametrize("roles", [{"past": "x"}, {"target": ["y", "x"]}], ids=["past column", "other target"])
def test_a_leading_indicator_is_used(roles):
    x = np.random.default_rng(0).normal(size=2001)
    data = rc.Panel(frame(50 + 5 * x[:-1], x=x[1:]), **roles)
    model = rc.Forecaster(1).fit(data.until(1800))
    assert "a corrector trained on this data" in model.composition_ and len(model.history_)
    assert mean_error(model, data, 1800) < 1.5  # against 4 without the indicator
    before = model.predict(data)
    assert not model.train_further(data).predict().equals(before) and "corrector" in model.composition_


def test_a_past_label_is_used():
    random = np.random.default_rng(0)
    warned = random.random(2001) < 0.3
    table = frame(50 + 10 * warned[:-1] + random.normal(size=2000), alert=np.where(warned[1:], "yes", "no"))
    data = rc.Panel(table, past="alert")
    assert mean_error(rc.Forecaster(1).fit(data.until(1800)), data, 1800) < 2  # against 4.3 without it


def test_a_static_column_tells_what_a_short_series_cannot():
    random, rising = np.random.default_rng(0), np.arange(400) % 2 == 0
    walks = 100 + (random.normal(size=(400, 12)) + np.where(rising, 0.5, -0.5)[:, None]).cumsum(axis=1)
    table = pd.concat(frame(y, f"s{i:03}", kind=str(rising[i])) for i, y in enumerate(walks))
    found = rc.Forecaster(1, season=1).fit(rc.Panel(table, static="kind")).predict().forecast
    alone = rc.Forecaster(1, season=1, training=rc.Training(steps=0)).fit(table).predict().forecast
    right = walks[:, -1] + np.where(rising, 0.5, -0.5)
    assert np.abs(found - right).mean() < 0.7 * np.abs(alone - right).mean()


def test_noise_is_left_as_the_pretrained_network_forecasts_it():
    random = np.random.default_rng(0)
    data = rc.Panel(frame(random.normal(100, 5, 600), x=random.normal(size=600)), past="x")
    found, plain = (rc.Forecaster(14, training=rc.Training(steps=steps)).fit(data).predict() for steps in (None, 0))
    np.testing.assert_allclose(found.forecast, plain.forecast, atol=1)


def test_very_slow_sellers_keep_their_rate():
    sales = np.random.default_rng(2).poisson(0.03, (200, 150))
    table = pd.concat(frame(y, f"s{i}") for i, y in enumerate(sales))
    assert rc.Forecaster(14, calendar=False).fit(table).predict().forecast.mean() == pytest.approx(0.03, rel=0.2)


def test_rare_large_orders_keep_their_mean_whatever_becomes_of_their_tails():
    rng = np.random.default_rng(0)
    sales = rng.poisson(0.02, (400, 90)) * rng.geometric(0.1, (400, 90))
    table = pd.concat(frame(y, f"s{i}") for i, y in enumerate(sales))
    model, bare = (rc.Forecaster(12, training=rc.Training(steps=steps)).fit(table) for steps in (60, 0))
    assert "a corrector trained on this data" in model.composition_
    assert model.predict().forecast.mean() == pytest.approx(bare.predict().forecast.mean(), rel=0.1)


def test_the_mean_of_slow_sellers_follows_their_price():
    rng = np.random.default_rng(0)
    cuts = 0.6 * (rng.random((100, 302)) < 0.15) * rng.random((100, 302))
    cuts[:, -2:] = 0, 0.4
    sales = np.c_[rng.poisson(0.05 * np.exp(2.5 * cuts[:, :-2])), np.full((100, 2), np.nan)]
    table = pd.concat(frame(y, f"s{i}", price=5 * np.exp(-cuts[i])) for i, y in enumerate(sales))
    found = rc.Forecaster(2).fit(rc.Panel(table, future="price")).predict()
    np.testing.assert_allclose(found.groupby("time").forecast.mean(), 0.05 * np.exp([0, 1]), rtol=0.2)


def test_a_series_that_has_never_changed_is_not_corrected():
    x = np.random.default_rng(0).normal(size=601)
    series = {"follows": 50 + 5 * x[:-1], "unsold": np.zeros(600), "fixed": np.full(600, 7.0)}
    data = rc.Panel(pd.concat(frame(y, name, x=x[1:]) for name, y in series.items()), past="x")
    model = rc.Forecaster(7).fit(data)
    assert "a corrector trained on this data" in model.composition_
    found = model.predict().set_index("series").forecast
    assert (found["unsold"] == 0).all()
    np.testing.assert_allclose(found["fixed"], 7, rtol=1e-9)
