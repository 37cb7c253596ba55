"""Floors, caps and running totals."""

import warnings

import numpy as np
import pandas as pd
import pytest
from catalogues import panel_of, pretrained
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy import stats

import recurra as rc

VALUES = ["forecast", "lo_80", "hi_80", "lo_95", "hi_95", "median"]
NOISE = np.random.default_rng(0).normal(size=(3, 120))
FILLING = (np.linspace(40, 97, 120) + NOISE).clip(max=99)


@settings(max_examples=15)
@given(floor=st.none() | st.floats(-20, 60), cap=st.none() | st.floats(60, 120))
def test_a_baseline_is_clipped_to_its_bounds(floor, cap):
    data = panel_of(FILLING + 15 * NOISE + 20)
    free = rc.Naive(30, nonnegative=floor is None).fit(data).predict()
    found = rc.Naive(30, bounds=(floor, cap)).fit(data).predict()
    np.testing.assert_allclose(found[VALUES[1:]], free[VALUES[1:]].clip(floor, cap))
    assert found.forecast.between(-np.inf if floor is None else floor, cap or np.inf).all()


def test_each_series_keeps_to_its_own_cap_everywhere(tmp_path):
    import onnxruntime

    caps = np.array([100, 99.5, np.nan])
    data = panel_of(FILLING, limit=caps)
    pretrained(40, bounds=(0, "limit")).fit(data).save(tmp_path / "model")
    model = rc.load(tmp_path / "model")
    found = model.predict()
    np.testing.assert_allclose(found.groupby("series").hi_95.max()[:2], caps[:2])
    assert found.query("series == 2").hi_95.max() > 101
    assert_frame_equal(model.stream().predict(), found, rtol=1e-4)
    paths = model.sample(n=2000)
    assert (paths.groupby("series").value.max()[:2] <= caps[:2]).all()
    np.testing.assert_allclose(paths.groupby(["series", "time"]).value.mean(), found.forecast, rtol=0.01)
    assert rc.backtest(model, data).query("series == 1")[VALUES].max().max() <= 99.5

    naive = rc.Naive(40, bounds=(96.5, "limit"), cumulative=True).fit(data)
    rc.export_onnx(naive, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    types = {"tensor(double)": float, "tensor(int64)": np.int64}
    states = (each for each in session.get_inputs() if each.name.startswith("state."))
    inputs = {each.name: np.zeros([3, *each.shape[1:]], types[each.type]) for each in states}
    outputs = session.run(VALUES, inputs | {"target.y": FILLING, "static.limit": caps})
    np.testing.assert_allclose(np.reshape(outputs, (6, -1)).T, naive.predict()[VALUES], rtol=1e-6)


def test_the_mean_is_that_of_the_clipped_distribution():
    y = 10 + NOISE[:1]
    found = rc.Mean(1, bounds=(9, 10.5)).fit(panel_of(y)).predict().forecast[0]
    expected = stats.norm(y.mean(), y.std()).expect(lambda x: np.clip(x, 9, 10.5))
    assert found == pytest.approx(expected, abs=0.005)


def test_a_running_total_never_falls():
    y = np.random.default_rng(1).poisson(0.4, (3, 150)).cumsum(axis=1) * 1.0
    for model in (pretrained(20, cumulative=True), rc.SeasonalNaive(20, 7, cumulative=True)):
        found = model.fit(panel_of(y)).predict()[VALUES].to_numpy().reshape(3, 20, -1)
        paths = model.sample(n=100).value.to_numpy().reshape(3, 20, -1)
        for values in (found, paths):
            assert (values[:, 0] >= y[:, -1:]).all()
            assert (np.diff(values, axis=1) >= 0).all()


def test_each_target_has_bounds_of_its_own():
    rows = pd.DataFrame({"t": range(120), "cpu": FILLING[0], "load": FILLING[0]})
    found = rc.Naive(30, bounds={"cpu": (0, 100)}).fit(rc.Panel(rows, "t", ["cpu", "load"])).predict()
    assert (found.groupby("target").hi_95.max() > 100).to_dict() == {"cpu": False, "load": True}


def test_a_hierarchy_and_a_new_series_keep_to_the_bounds():
    data = panel_of(np.r_[FILLING, np.full((1, 120), np.nan)], limit=[100, 100, 100, 60])
    found = pretrained(30, bounds=(0, "limit"), hierarchy=[[]]).fit(data).predict()
    assert (found.groupby("series")[VALUES].max().max(axis=1) <= [100, 100, 100, 60]).all()
    assert found.query("series == 0").forecast.min() > 90


def test_a_steady_fall_that_the_inferred_floor_cuts_off_is_named():
    data = panel_of(np.array([np.linspace(500, 20, 60) + 5 * NOISE[0, :60], 50 + NOISE[1, :60]]))
    with pytest.warns(rc.DataWarning, match=r"1 series below 0.*: '0'.*nonnegative=False \(--allow-negative\)"):
        assert pretrained(12).fit(data).predict().lo_95.min() == 0
    with warnings.catch_warnings(action="error"):
        assert pretrained(12, nonnegative=False).fit(data).predict().forecast.min() < -20
        assert pretrained(12, bounds=(-30, None)).fit(data).predict().lo_95.min() == -30
        assert pretrained(12, bounds=(0, None)).fit(data).predict().lo_95.min() == 0


def test_a_decline_that_levels_off_or_has_been_at_0_is_not_named():
    y = np.array([500 * 0.95 ** np.arange(60) + 20, np.r_[0, np.linspace(500, 20, 59)]])
    with warnings.catch_warnings(action="error"):
        rc.Naive(30).fit(panel_of(y)).predict()


def test_a_history_outside_the_limits_is_noted():
    first, second = rc.Naive(3, bounds=(0, 90), cumulative=True).fit(panel_of(FILLING)).notes_
    assert "3 series goes outside the bounds" in first
    assert "3 series falls at times" in second


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        (100, "must be a floor and a cap"),
        ((0, np.nan), "must be a floor and a cap"),
        ((100, 0), "the floor 100 is above the cap 0"),
        ((0, "limt"), "not a static column of numbers. Did you mean 'limit'"),
        ((50, "limit"), "above the cap 40 for series '1'"),
        ({"x": (0, 1)}, "'x', which is not a target"),
    ],
)
def test_bad_bounds(bounds, message):
    with pytest.raises(rc.InputError, match=message):
        rc.Naive(3, bounds=bounds).fit(panel_of(FILLING, limit=[100, 40, 100]))
