"""The parts of the trained forecaster that need no training."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import frame, quick, seasonal
from scipy import stats

import recurra as rc
from recurra.forecasting.predictors.held_out import effective_sample_size
from recurra.forecasting.predictors.neural.calendar import cycle_features
from recurra.forecasting.predictors.neural.calibration import best_power, quantile_factors, trust
from recurra.forecasting.predictors.neural.learner import Learner
from recurra.forecasting.predictors.neural.plan import Recipes
from recurra.forecasting.predictors.neural.rules import simple_rules
from recurra.forecasting.predictors.neural.settings import Settings
from recurra.forecasting.predictors.runner import Origins, forecast
from recurra.forecasting.predictors.statistics import grid_with
from recurra.training.run import Run


def test_each_rule_is_what_its_name_says():
    y, steps = np.random.default_rng(0).normal(size=12), np.arange(6)
    level, slope, profile = y[-4:].mean(), np.mean(y[4:] - y[:-4]) / 4, y.reshape(3, 4).mean(axis=0)
    expected = {
        "naive": y[-1] + 0 * steps,
        "drift": y[-1] + slope * (steps + 1),
        "mean": y.mean() + 0 * steps,
        "seasonal naive": y[8 + steps % 4],
        "seasonal drift": y[8 + steps % 4] + slope * 4 * (steps // 4 + 1),
        "seasonal mean": profile[steps % 4],
        "recent seasons": profile[steps % 4] - y.mean() + level,
        "seasonal step": y[-1] + profile[steps % 4] - profile[-1],
    }
    for name, rule in simple_rules(4, 8, 6).items():
        np.testing.assert_allclose(level + np.r_[y[-4:] - level, y[4:] - y[:-4]] @ rule, expected[name], err_msg=name)


def ruled(y, season):
    panel = rc.Panel(frame(y))
    learner = Learner(panel, season, Settings(7, rc.Linear(), rc.Training(), (80,)), Run(np.random.default_rng(0)))
    return forecast(learner.rules, panel, Origins.ends(panel), 7).distribution.mean.numpy().ravel()


def test_the_rules_follow_a_trend_and_a_season_but_not_a_random_walk():
    noise, t = np.random.default_rng(0).normal(size=400), np.arange(407)
    truth = 2.0 * t + 30 * np.sin(2 * np.pi * t / 7)
    np.testing.assert_allclose(ruled(truth[:400] + 0.1 * noise, 7), truth[400:], atol=0.5)
    np.testing.assert_allclose(ruled(noise.cumsum(), 7), noise.sum(), atol=1e-4)


def test_with_many_errors_the_factors_are_the_quantiles_of_the_errors():
    rng, grid = np.random.default_rng(0), grid_with([50])
    widths, shape = rng.uniform(1, 5, (40_000, 1, 1)), stats.expon(-np.log(2))
    errors = widths * shape.rvs((40_000, 1, 2), rng) * [1, 3]
    factors = quantile_factors(errors, widths, grid, 40_000, growing=False)
    np.testing.assert_allclose(factors / [[1], [3]], [shape.ppf(grid)] * 2, rtol=0.04, atol=0.02)


def test_with_few_errors_the_intervals_still_cover():
    rng = np.random.default_rng(0)
    bounds = [
        quantile_factors(rng.normal(size=(6, 1, 1)), np.ones(1), (0.1, 0.9), 6, growing=False) for _ in range(300)
    ]
    assert 0.77 < np.diff(stats.norm.cdf(bounds)).mean() < 0.85  # their own quantiles would cover about 0.6


@given(st.integers(1, 30), st.integers(0, 99))
def test_factors_are_finite_and_in_order_whatever_is_missing(count, seed):
    rng, grid = np.random.default_rng(seed), grid_with([33.3])
    errors = np.where(rng.random((count, 2, 5)) < 0.6, np.nan, 3 + rng.standard_cauchy((count, 2, 5)))
    factors = quantile_factors(errors, rng.integers(3, size=(count, 2, 1)), grid, count, growing=bool(seed % 2))
    assert (np.diff(factors) >= 0).all()
    assert not factors[:, grid.index(0.5)].any()


def test_trust_follows_a_t_test():
    gains = stats.zscore(np.random.default_rng(0).normal(size=200))
    for shift, expected in ((-1, 0), (0.05, 0), (1, 1)):
        assert trust(gains + shift, 200, 1) == expected
    score = stats.norm.isf(stats.ttest_1samp(gains + 0.14, 0, alternative="greater").pvalue)
    assert trust(gains + 0.14, 200, 1) == pytest.approx((score - 1.3) / 1.2)


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_the_power_of_the_widths_is_found(power):
    rng = np.random.default_rng(0)
    log_widths = rng.normal(size=(3000, 1, 2))
    assert best_power(rng.exponential(np.exp(power * log_widths)), log_widths) == power


def test_overlapping_origins_count_for_less():
    assert effective_sample_size(Origins(np.array([0, 0, 0, 1, 1]), np.array([3, 4, 5, 0, 50])), 7) == 1.5 + 2


def test_any_level_can_be_asked_of_a_trained_network():
    panel = rc.Panel(frame(seasonal(120)))
    found = forecast(quick(2, levels=[80]).fit(panel).predictor_, panel, Origins.ends(panel), 2).distribution
    expected = quick(2, levels=[90]).fit(panel).predict()
    np.testing.assert_allclose(found.at((0.05, 0.95)).quantiles[0, 0], expected[["lo_90", "hi_90"]], rtol=1e-6)


def test_further_training_is_gentler_than_the_first_however_little_data_there_is():
    for first in Recipes(rc.Training(), 10**6, 1, 12).to_try:
        further = Recipes(rc.Training(), 1000, 1, 12).of(first.hidden).finish
        assert further.learning_rate < first.training.learning_rate


def test_the_time_of_year_and_the_weekday_equal_those_of_pandas():
    days = pd.date_range("1899-12-01", "2101-02-01").as_unit("us")
    for monthly, phase in ((False, (days.day_of_year - 1) / (365 + days.is_leap_year)), (True, days.month / 12)):
        week, sines, _ = cycle_features(torch.tensor(days.asi8), ("week", "year"), monthly)
        np.testing.assert_allclose(sines[:, 0], np.sin(2 * np.pi * phase), atol=1e-6)
        np.testing.assert_equal(week.argmax(dim=1).numpy(), days.day_of_week)
