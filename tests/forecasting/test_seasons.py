"""Which cycles a forecast follows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import frame
from scipy.signal import lfilter

import recurra as rc
from recurra.forecasting.predictors.seasons import Seasons


def panel_of(freq, **series):
    parts = [frame(y, name).assign(ds=pd.date_range("2024", periods=len(y), freq=freq)) for name, y in series.items()]
    return rc.Panel(pd.concat(parts))


@pytest.mark.parametrize(
    ("freq", "steps", "given", "expected"),
    [
        ("D", 300, (), (7, 364, ())),
        ("B", 900, (), (5, 260, ())),
        ("W", 200, (), (365.2425 / 7, 0, ())),
        ("h", 190, (), (24, 168, ())),
        ("h", 900, (24, 168), (24, 168, ())),
        ("h", 900, (1,), (1, 0, ())),
        ("h", 900, (12, 24, 50), (12, 24, (50,))),
        ("min", 900, (), (60, 1440, ())),
        ("min", 30_000, (), (1440, 10_080, ())),
        ("s", 900, (), (20, 0, ())),
        ("MS", 10, (), (12, 0, ())),
    ],
)
def test_the_seasons_of_the_clock(freq, steps, given, expected):
    y = np.sin(np.arange(steps) * np.pi / 10) + np.random.default_rng(0).normal(0, 0.05, steps)
    found = Seasons.of(panel_of(freq, a=y), given)
    assert (found.season, found.long, found.others) == (pytest.approx(expected[0]), *expected[1:])


@settings(max_examples=25)
@given(st.floats(25, 300), st.integers(6, 25), st.booleans(), st.integers(0, 1000))
def test_a_period_that_is_not_whole_is_found(period, cycles, sawtooth, seed):
    phase = np.arange(round(period * cycles)) / period % 1
    wave = np.interp(phase, [0, 0.7, 1], [-1, 1, -1]) if sawtooth else np.sin(2 * np.pi * phase)
    found = Seasons(1).with_own_cycles(panel_of("s", a=wave + np.random.default_rng(seed).normal(0, 0.05, len(wave))))
    assert found.season == pytest.approx(period, rel=0.003)


def test_each_series_keeps_its_own_cycle():
    steps, noise = np.arange(1500), np.random.default_rng(0).normal(0, 0.1, (3, 1500))
    tide, day = np.sin(2 * np.pi * steps / 12.42), np.sin(2 * np.pi * steps / 24)
    panel = panel_of("h", tide=tide + noise[0], load=day + noise[1], disk=steps / 100 + noise[2])
    found = Seasons.of(panel, ()).with_own_cycles(panel)
    assert (found.season, found.long, found.series) == (24, 168, ("tide",))
    ahead = np.arange(1500, 1548)
    table = rc.Forecaster(48, training=rc.Training(steps=0)).fit(panel).predict().set_index("series").forecast
    np.testing.assert_allclose(table["tide"], np.sin(2 * np.pi * ahead / 12.42), atol=0.25)
    np.testing.assert_allclose(table["load"], np.sin(2 * np.pi * ahead / 24), atol=0.25)
    np.testing.assert_allclose(table["disk"], ahead / 100, atol=0.15)


@pytest.mark.parametrize("memory", [0, 0.9, 1])
@pytest.mark.parametrize("steps", [40, 300, 3000])
def test_noise_and_random_walks_have_no_cycle(memory, steps):
    noise = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(100, steps)))
    assert len(Seasons(24, 168).with_own_cycles(panel_of("h", **{f"s{i}": y for i, y in enumerate(noise)})).own) <= 1


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(2, 400))
def test_the_search_ends_on_any_sparse_series(seed, steps):
    random = np.random.default_rng(seed)
    y = random.poisson(random.exponential(0.3, (20, 1)) * (random.random((20, steps)) < random.random((20, 1)))) * 1.0
    y[:, 1:-1][random.random((20, steps - 2)) < random.random((20, 1)) ** 2] = np.nan
    y[0] = np.arange(steps) % 2
    found = Seasons(7, 364).with_own_cycles(panel_of("D", **{f"s{i}": each for i, each in enumerate(y)}))
    assert all(2 <= period < steps / 2 for (period,) in found.own.values())
