"""`fill`: what it leaves alone, what it puts in the gaps, and whether its bounds hold."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import frame, seasonal
from scipy import sparse
from scipy.signal import lfilter
from scipy.sparse.linalg import lsqr

import recurra as rc

ORDERED = ["lo_95", "lo_80", "value", "hi_80", "hi_95"]


def with_gaps(y, *where):
    y = np.array(y, float)
    for each in where:
        y[each] = np.nan
    return y


def error(found, y):
    return np.abs(found.value - y)[found.filled].mean()


@settings(max_examples=25)
@given(st.lists(st.lists(st.none() | st.floats(-1e9, 1e9), min_size=1, max_size=30), min_size=1, max_size=3))
def test_any_series_keeps_its_values_and_gets_finite_ordered_ones(series):
    series = [[*values[:2], 1.5, *values[2:]] for values in series]
    data = pd.concat([frame(values, f"s{i}") for i, values in enumerate(series)], ignore_index=True)
    found = rc.fill(data)
    assert list(found) == ["series", "time", "target", "value", "filled", "lo_80", "hi_80", "lo_95", "hi_95"]
    assert found[["series", "time"]].to_numpy().tolist() == data[["unique_id", "ds"]].to_numpy().tolist()
    assert found.filled.equals(data.y.isna())
    assert found[ORDERED][~found.filled].eq(data.y.dropna(), axis=0).all(axis=None)
    assert np.isfinite(found[ORDERED]).all(axis=None)
    assert (np.diff(found[ORDERED]) >= 0).all()


def test_clean_patterns_are_continued_through_long_gaps_and_past_both_ends():
    steps = np.arange(400)
    for y, tolerance in ((np.full(400, 7.3), 0), (0.5 * steps + 0.1, 1), (np.sin(2 * np.pi * steps / 12) + 5, 0.1)):
        found = rc.fill(frame(with_gaps(y, slice(5), 50, slice(200, 240), slice(-5, None))))
        assert found.filled.sum() == 51
        np.testing.assert_allclose(found.value, y, atol=tolerance, rtol=0)


def test_a_gap_meets_the_values_on_both_sides_and_is_least_sure_in_its_middle():
    noise = np.random.default_rng(0).normal(size=400).cumsum()
    y = noise + 15 * np.clip((np.arange(400) - 200) / 30, 0, 1)
    gap = rc.fill(frame(with_gaps(y, slice(200, 230))))[200:230]
    np.testing.assert_allclose(gap.value.iloc[[0, -1]], y[[199, 230]], atol=2.5)
    widths = (gap.hi_80 - gap.lo_80).to_numpy()
    assert widths[15] > 1.5 * max(widths[[0, -1]])


@pytest.mark.parametrize("ends", [(0, 9), (9, 0), (5, 9)])
def test_the_bounds_of_a_gap_between_two_flat_stretches_hold_both(ends):
    gap = rc.fill(frame(np.repeat([ends[0], np.nan, ends[1]], [50, 5, 50]))).iloc[52]
    assert gap.lo_95 <= min(ends) < gap.value < max(ends) <= gap.hi_95


@pytest.mark.parametrize("length", [1, 10])
@pytest.mark.parametrize("kind", ["noise", "walk", "season"])
def test_bounds_hold_their_share_and_values_match_the_best_rule(kind, length):
    shocks = np.random.default_rng(1).normal(size=8000)
    y = {"noise": shocks, "walk": shocks.cumsum(), "season": seasonal(8000, seed=1)}[kind]
    firsts = np.arange(20, 7950, 40) + np.random.default_rng(0).integers(25, size=199)
    hidden = with_gaps(y, firsts[:, None] + np.arange(length))
    found = rc.fill(frame(hidden))
    for level, tolerance in ((80, 0.08), (95, 0.05)):
        inside = found[f"lo_{level}"].le(y) & found[f"hi_{level}"].ge(y)
        assert inside[found.filled].mean() == pytest.approx(level / 100, abs=tolerance)
    cycle = 10 * np.sin(2 * np.pi * np.arange(8000) / 7) * (kind == "season")
    best = 0 if kind == "noise" else cycle + pd.Series(hidden - cycle).interpolate()
    assert error(found, y) < 1.12 * error(found.assign(value=best), y)


def test_departures_that_last_for_days_are_filled_nearly_as_well_as_their_true_law_allows():
    steps, lags = 12_000, np.convolve([1, -0.9], np.r_[1, np.zeros(23), -0.6])
    departures = lfilter([1], lags, np.random.default_rng(0).normal(size=steps))
    y = 100 + 20 * np.sin(2 * np.pi * np.arange(steps) / 24) + departures
    rows = np.arange(300, steps - 300, 229)[:, None] + np.arange(24)
    # The conditional mean is what makes the shocks smallest.
    shocks = sparse.diags_array(lags, offsets=-np.arange(len(lags)), shape=(steps, steps)).tocsc()
    best = y.copy()
    best[rows.ravel()] -= lsqr(shocks[:, rows.ravel()], shocks @ departures)[0]
    found = rc.fill(frame(with_gaps(y, rows)), season=24)
    assert error(found, y) < 1.12 * error(found.assign(value=best), y)


@pytest.mark.parametrize("rate", [0.1, 3])
def test_counts_get_counts(rate):
    y = np.random.default_rng(0).poisson(rate, 600)
    found = rc.fill(frame(with_gaps(y, slice(3, None, 11), slice(300, 330))))
    assert (found[ORDERED] % 1 == 0).all(axis=None)
    assert found.lo_95.min() == 0
    assert (found.lo_95.le(y) & found.hi_95.ge(y))[found.filled].mean() > 0.88


@pytest.mark.parametrize("length", [1, 100])
def test_nights_stay_at_zero_and_do_not_widen_the_days(length):
    steps = np.arange(24 * 120)
    sun = np.maximum(0, -np.cos(2 * np.pi * steps / 24) - 0.1)
    y = 30 * sun * np.random.default_rng(0).uniform(0.6, 1.4, len(steps))
    hidden = steps % (4 * length + 7) >= 3 * length + 7
    found = rc.fill(frame(with_gaps(y, hidden)))
    assert not found.value[sun == 0].any()
    day = found[hidden & (sun > 0.5)]
    assert (day.lo_80.le(y[day.index]) & day.hi_80.ge(y[day.index])).mean() == pytest.approx(0.8, abs=0.1)
    assert (day.hi_80 - day.lo_80).mean() < 1.3 * (30 * sun[day.index] * 0.8 * 0.8).mean()


def test_mostly_dry_days_are_filled_as_dry_with_bounds_that_allow_rain():
    random = np.random.default_rng(0)
    y = (random.random(2000) < 0.25) * random.exponential(5, 2000)
    found = rc.fill(frame(with_gaps(y, slice(5, None, 9)))).query("filled")
    assert (found.value == 0).mean() > 0.95
    assert (found.lo_80 == 0).all()
    assert found.hi_80.mean() == pytest.approx(np.quantile(y, 0.9), rel=0.3)


def test_negative_values_come_only_if_they_have_been_seen_or_are_allowed():
    data = frame(with_gaps(np.r_[np.arange(40.5, 0, -1), np.zeros(15)], slice(-15, None)))
    assert rc.fill(data).lo_95.min() == 0
    assert rc.fill(data, nonnegative=False).lo_95.min() < 0


@pytest.mark.parametrize("role", ["past", "future", "target"])
def test_another_column_that_is_known_in_the_gap_is_used(role):
    random = np.random.default_rng(0)
    other = random.normal(size=500)
    y = 20 + 3 * other + 0.1 * random.normal(size=500)
    data = frame(with_gaps(y, slice(100, 130)), other=other)
    found = rc.fill(rc.Panel(data, **{role: ["y", "other"] if role == "target" else "other"}))
    assert error(found[found.target == "y"], y) < 0.2 * error(rc.fill(data), y)


def test_days_that_a_flag_or_the_calendar_closes_are_filled_with_zeros():
    random, days = np.random.default_rng(0), pd.date_range("2015-01-01", "2020-12-31")
    opened = random.random(len(days)) > 0.1
    y = random.normal(100, 5, len(days)) * opened * ((days.month != 12) | (days.day != 25))
    data = pd.DataFrame({"ds": days, "y": y, "opened": opened * 1})
    data.loc[data.ds.between("2018-12-01", "2019-01-20"), "y"] = np.nan
    found = rc.fill(rc.Panel(data, future="opened")).query("filled")
    closed = y[found.index] == 0
    assert closed.sum() > 3
    assert not found[ORDERED][closed].any(axis=None)
    np.testing.assert_allclose(found[["lo_80", "value", "hi_80"]][~closed].mean(), [93.6, 100, 106.4], atol=2)


def test_a_holiday_in_a_gap_is_filled_as_one():
    days = pd.date_range("2015-01-01", "2020-12-31")
    y = 100 + np.random.default_rng(0).normal(size=len(days)) - 60 * ((days.month == 12) & (days.day == 25))
    found = rc.fill(pd.DataFrame({"ds": days, "y": y}).query("not '2018-12-22' < ds < '2018-12-28'"))
    np.testing.assert_allclose(found.value[found.filled], [100, 100, 40, 100, 100], atol=8)


def test_a_target_without_any_value_in_a_series_stays_empty():
    data = pd.concat([frame([1, np.nan, 3], "a", z=np.nan), frame([1, 2, 3], "b", z=[np.nan, 5, 5])])
    found = rc.fill(rc.Panel(data, target=["y", "z"]))
    assert found.target.tolist() == list("yyyzzzyyyzzz")
    assert found.filled.to_numpy().nonzero()[0].tolist() == [1, 9]
    np.testing.assert_array_equal(found.value, [1, 2, 3, *[np.nan] * 3, 1, 2, 3, 5, 5, 5])


def test_a_panel_that_was_cut_is_not_filled_beyond_the_cut():
    panel = rc.Panel(frame(with_gaps(seasonal(60), slice(3), 30, slice(-3, None))))
    assert rc.fill(panel).time.tolist() == list(range(1, 61))
    assert rc.fill(panel.since(10).until(40)).time.tolist() == list(range(10, 41))


def test_several_ids_other_frames_and_mapped_files(tmp_path):
    parts = [frame(with_gaps(seasonal(80, seed=i), 0, 40 + i, -1), store="ab"[i // 2], sku=i % 2) for i in range(4)]
    data = pd.concat(parts, ignore_index=True).drop(columns="unique_id")
    data.to_parquet(file := tmp_path / "data.parquet")
    found = rc.fill(rc.Panel(data, id=["store", "sku"]), levels=[50])
    assert list(found) == ["series", "store", "sku", "time", "target", "value", "filled", "lo_50", "hi_50"]
    assert found[["store", "sku"]].to_numpy().tolist() == data[["store", "sku"]].to_numpy().tolist()
    pd.testing.assert_frame_equal(rc.fill(rc.Panel(file, id=["store", "sku"], mapped=True), levels=[50]), found)
    other = rc.fill(rc.Panel(pl.from_pandas(data), id=["store", "sku"]), levels=[])
    assert isinstance(other, pl.DataFrame)
    np.testing.assert_allclose(other["value"], found.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"levels": [0.8]}, "per cent"), ({"season": 0}, "from 1 up"), ({"season": 10**9}, "at most")],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(rc.InputError, match=message):
        rc.fill(frame([1, np.nan, 3]), **settings)
