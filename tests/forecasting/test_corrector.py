"""The corrector, and the weights that validation gives it."""

import numpy as np
import pandas as pd
import pytest
import torch
from samples import frame
from scipy import stats

import recurra as rc
from recurra.forecasting.methods.weights import Weigher
from recurra.forecasting.predictors.corrector.errors import PastErrors

PROBABILITIES = [0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95]


def weigher_of(actual, horizon=1):
    """For one series whose forecast is the standard normal distribution at every origin."""
    rows, actual = np.arange(len(actual)), torch.tensor(actual).float().view(-1, 1, 1)
    quantiles = torch.tensor(stats.norm.ppf(PROBABILITIES)).float().expand(len(rows), 1, -1)
    tensors = quantiles, torch.full_like(actual, -1e6), actual, torch.ones_like(actual)
    return Weigher(PastErrors(None, *tensors, 0 * rows, rows, 0 * rows + 1, torch.tensor(PROBABILITIES)), rows, horizon)


def shifting(by):
    return torch.nn.functional.pad(torch.tensor(by).float().view(-1, 1, 1), (0, 2))


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_correction_is_trusted_as_far_as_it_is_right(share):
    signal, noise = np.random.default_rng(0).normal(size=(2, 5000))
    assert weigher_of(share * signal + noise).trust(shifting(signal))[0] == share


def test_a_gain_over_few_independent_errors_is_not_trusted():
    signal, noise = np.random.default_rng(0).normal(size=(2, 600))
    assert weigher_of(0.5 * signal + noise).trust(shifting(signal))[0] > 0
    assert weigher_of(0.5 * signal + noise, horizon=200).trust(shifting(signal))[0] == 0


def test_each_side_of_the_intervals_is_calibrated():
    noise = np.random.default_rng(0).normal(size=20_000)
    factors = weigher_of(noise * np.where(noise > 0, 1.5, 0.8)).factors(torch.zeros(3))
    np.testing.assert_allclose(factors, [0.8, 1.5], rtol=0.05)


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
