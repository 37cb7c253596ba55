"""The pretrained network, its statistics, its generator and its training script."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import frame, seasonal
from scipy import stats

import recurra as rc
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.ensemble.seasons import Seasons
from recurra.forecasting.predictors.pretrained.network import PROBABILITIES
from recurra.forecasting.predictors.pretrained.predictor import shipped_network
from recurra.forecasting.predictors.pretrained.statistics import Cycles, advance_statistics, blank_statistics

sys.path.insert(0, str(Path(__file__).parents[2] / "pretraining"))
import train
from generator import Generator, Job

NO_STEPS = rc.Training(steps=0)
ORDERED = ["lo_95", "lo_80", "median", "hi_80", "hi_95"]


def forecast(y, horizon=6, **given):
    return rc.Forecaster(horizon, training=NO_STEPS, **given).fit(frame(y)).predict()


def statistics_of(y, cycles):
    blank = {name: row[None] for name, row in blank_statistics(cycles).items()}
    return advance_statistics(blank, torch.tensor(y)[None], cycles)[0]


def test_the_level_and_the_running_means_are_those_of_pandas():
    y = pd.Series(seasonal(2500))
    found = statistics_of(y.to_numpy(), Cycles(7))
    level = found.levels[0, -len(y) :] + y[0]
    np.testing.assert_allclose(level, y.rolling(7, min_periods=1).mean(), atol=0.1)  # it trims the largest a little
    for column, steps in enumerate((16, 96)):
        np.testing.assert_allclose(found.means[0, :, column] + y[0], y.ewm(alpha=1 / steps).mean())


def test_a_spike_hardly_moves_the_level_or_the_scale():
    spiked = (y := seasonal(200)).copy()
    spiked[190] *= 50
    calm, found = (statistics_of(each, Cycles(7)) for each in (y, spiked))
    assert (found.levels - calm.levels).abs().max() < 0.5 and (found.scale / calm.scale).max() < 4  # a mean: 100


def test_a_row_starts_at_its_first_value():
    y = seasonal(40)
    late, found = statistics_of(np.r_[np.full(9, np.nan), y], Cycles(4, 12)), statistics_of(y, Cycles(4, 12))
    for a, b in zip(late[:-1], found[:-1], strict=True):  # the last is the clock, which they lack
        np.testing.assert_allclose(a[:, -40:], b[:, -40:], atol=1e-9)
    assert not late.first[:, :9].any()


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 80), st.sampled_from([1e-12, 1, 1e15]))
def test_any_series_gets_a_finite_ordered_forecast_in_any_unit(seed, length, unit):
    generator = Generator(np.random.default_rng(seed))
    y = generator.series(job := generator.job())[:length]
    plain, scaled = (forecast(y * each, season=job.season)[["forecast", *ORDERED]].to_numpy() for each in (1, unit))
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


@pytest.mark.slow
def test_a_leading_indicator_gives_the_trained_network_weight():
    x = np.random.default_rng(0).normal(size=2001)
    data = rc.Panel(frame(50 + 5 * x[:-1], x=x[1:]), past="x")
    model = rc.Forecaster(1).fit(data.until(1800))
    assert "a network trained on this data" in model.composition_
    errors = [model.predict(data.until(end)).forecast[0] - data.y[end, 0] for end in range(1800, 1830)]
    assert np.abs(errors).mean() < 1.5  # against 4 without the indicator
    before = model.predict(data)
    assert not model.train_further(data).predict().equals(before) and "trained on this data" in model.composition_


def test_the_generator_is_seeded_and_covers_the_everyday_kinds():
    def drawn(seed, count):
        generator = Generator(np.random.default_rng(seed))
        return [(job := generator.job(), generator.series(job)) for _ in range(count)]

    many = drawn(0, 500)
    assert all(np.array_equal(a[1], b[1], equal_nan=True) for a, b in zip(many, drawn(0, 20), strict=False))
    assert all(len(y) == job.history + job.horizon and np.isfinite(y[0]) and not np.isinf(y).any() for job, y in many)
    assert {1, 4, 7, 12, 24, 52} < {job.season for job, _ in many}
    kinds = {
        "gaps": lambda y: np.isnan(y).any(),
        "signed": lambda y: np.nanmin(y) < 0,
        "intermittent": lambda y: (y == 0).mean() > 0.5,
        "spikes": lambda y: np.nanmax(y) > 10 * np.nanquantile(y, 0.95) > 0,
    }
    shares = {name: np.mean([kind(y) for _, y in many]) for name, kind in kinds.items()}
    assert all(0.02 < share < 0.25 for share in shares.values()), shares


def test_generated_series_have_the_season_of_their_job():
    generator = Generator(np.random.default_rng(0))
    changes = pd.DataFrame([generator.series(Job(12, 0, 200, 0)) for _ in range(60)]).T.diff()
    at = {lag: changes.corrwith(changes.shift(lag)).median() for lag in (7, 12)}
    assert at[12] > 0.05 > abs(at[7])


def test_pretraining_can_go_on_from_given_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "_POSITIONS", 160)
    safetensors.torch.save_file(start := shipped_network().state_dict(), tmp_path / "start")
    train.train(tmp_path, 1, start=tmp_path / "start")
    found = safetensors.torch.load_file(tmp_path / "weights.safetensors")
    assert 0 < max((found[name] - weight).abs().max() for name, weight in start.items()) < 1e-3


def test_an_interrupted_pretraining_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "_POSITIONS", 160)
    monkeypatch.setattr(train, "_JOBS", 1)
    train.train(tmp_path / "whole", 4, save_every=2)
    with mock.patch("builtins.print", side_effect=[None, KeyboardInterrupt]), pytest.raises(KeyboardInterrupt):
        train.train(tmp_path / "parts", 4, save_every=2)
    train.train(tmp_path / "parts", 4, save_every=2)
    whole, parts = (safetensors.torch.load_file(tmp_path / each / "weights.safetensors") for each in ("whole", "parts"))
    assert whole["out.weight"].any() and all(torch.equal(whole[name], parts[name]) for name in whole)


@pytest.mark.parametrize(
    ("freq", "steps", "given", "expected"),
    [
        ("D", 300, (), (7, 0, (20,))),
        ("D", 900, (), (7, 364, (20,))),
        ("B", 900, (), (5, 260, (20,))),
        ("h", 900, (), (20, 0, ())),
        ("h", 190, (), (24, 0, ())),
        ("h", 900, (24, 168), (24, 168, ())),
        ("h", 900, (1,), (1, 0, ())),
        ("h", 900, (12, 24, 50), (12, 24, (50,))),
        ("min", 900, (), (60, 0, ())),
        ("min", 30_000, (), (1440, 0, (10_080,))),
        ("s", 900, (), (20, 0, ())),
        ("MS", 10, (), (1, 0, ())),
    ],
)
def test_the_seasons_that_are_followed(freq, steps, given, expected):
    y = np.sin(np.arange(steps) * np.pi / 10) + np.random.default_rng(0).normal(0, 0.05, steps)
    assert Seasons.of(rc.Panel(frame(y).assign(ds=pd.date_range("2024", periods=steps, freq=freq))), given) == expected


def test_a_float64_default_type_changes_nothing():
    expected = forecast(seasonal())
    torch.set_default_dtype(torch.float64)
    try:
        pd.testing.assert_frame_equal(forecast(seasonal()), expected)
    finally:
        torch.set_default_dtype(torch.float32)
