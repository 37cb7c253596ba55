"""A fixed origin, other questions without a refit, calendar totals and crossings."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from catalogues import ROLES, WEEKS, catalogue, panel_of, pretrained
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from samples import frame
from scipy import stats

import recurra as rc

HOURS = pd.date_range("2026-02-01", "2026-03-01 23:00", freq="h")
DAYS = pd.date_range("2025-01-01", periods=400)


def meters(**lateness):
    """Each meter wanders about a daily cycle, and lacks its last hours."""
    rng = np.random.default_rng(0)
    y = 200 + 20 * np.sin(HOURS.hour.to_numpy() * np.pi / 12) + rng.normal(size=len(HOURS)).cumsum()
    parts = (pd.DataFrame({"unique_id": name, "ds": HOURS, "y": y})[: len(y) - late] for name, late in lateness.items())
    return pd.concat(parts, ignore_index=True)


def sales(days=380, **sizes):
    rng = np.random.default_rng(0)
    parts = (
        pd.DataFrame({"unique_id": name, "ds": DAYS[:days], "y": size + rng.normal(size=days)})
        for name, size in sizes.items()
    )
    return pd.concat(parts, ignore_index=True)


@cache
def planned():
    return pretrained(4).fit(rc.Panel(catalogue(), **ROLES))


@pytest.mark.parametrize("model", [pretrained(24), rc.SeasonalNaive(24, 24), rc.Naive(24)], ids=repr)
def test_late_series_get_the_same_times_and_wider_intervals(model):
    found = model.fit(meters(a=0, b=6, c=30)).predict(origin="2026-03-01")
    assert found.time.tolist() == 3 * list(pd.date_range("2026-03-02", periods=24, freq="h"))
    widths = (found.hi_80 - found.lo_80).groupby(found.series).mean()
    assert widths.a < widths.b < widths.c
    total = model.totals(by=[], origin="2026-03-01")
    np.testing.assert_allclose(total.forecast, found.groupby("time").forecast.sum())


def test_a_late_walk_is_as_wide_as_its_steps_from_the_last_value():
    rows = meters(a=6)
    late = rc.Naive(10).fit(rows).predict(origin=HOURS[-1])
    assert_frame_equal(late, rc.Naive(16).fit(rows).predict()[6:].reset_index(drop=True))


def test_nothing_after_the_origin_is_used():
    data = planned().data_
    for ask in (planned().predict, planned().explain, planned().totals):
        assert_frame_equal(ask(origin=WEEKS[70]), ask(data.until(WEEKS[70])))


def test_a_plan_reaches_the_horizon_of_a_late_series():
    rows = catalogue(ahead=0)
    rows = rows[(rows.sku != 2) | (rows.week < WEEKS[68])]
    found = planned().predict(rows, origin=WEEKS[80], future=pd.DataFrame({"week": WEEKS[81:85], "promo": 0}))
    assert found.groupby("time").size().to_dict() == dict.fromkeys(WEEKS[81:85], 18)
    with pytest.raises(rc.InputError, match="is 120 steps after the last value"):
        planned().predict(origin=WEEKS[199])


def test_a_shorter_horizon_needs_only_its_own_plan():
    whole = planned().predict()
    assert_frame_equal(planned().predict(horizon=2), whole[whole.time < WEEKS[82]].reset_index(drop=True))
    rows = catalogue()
    short = planned().predict(rows[rows.week < WEEKS[82]], horizon=2)
    np.testing.assert_allclose(short.forecast, whole[whole.time < WEEKS[82]].forecast, rtol=0.03)


@given(st.lists(st.floats(0.001, 0.999), min_size=1, max_size=5), st.integers(1, 99))
@settings(max_examples=15)
def test_any_quantiles_and_levels_of_a_normal_forecast(quantiles, level):
    y = np.random.default_rng(0).normal(size=(1, 50))
    found = rc.Mean(3).fit(panel_of(y)).predict(levels=[level], quantiles=quantiles).iloc[0]
    names = [f"lo_{level}", f"hi_{level}", *(f"q_{each}" for each in sorted(set(quantiles))), "median"]
    assert list(found.index[4:]) == names
    probabilities = [0.5 - level / 200, 0.5 + level / 200, *sorted(set(quantiles)), 0.5]
    expected = stats.norm.ppf(probabilities, y.mean(), y.std(ddof=1) * (1 + 1 / 50) ** 0.5)
    np.testing.assert_allclose(found[names].to_numpy(float), expected, atol=1e-6)


def test_a_loaded_model_answers_other_questions_without_the_data(tmp_path):
    planned().save(tmp_path / "model")
    asked = {"horizon": 3, "levels": [50], "quantiles": [0.1], "future": catalogue().assign(promo=1.0)}
    found = rc.load(tmp_path / "model").predict(**asked)
    assert_frame_equal(found, planned().predict(**asked))
    np.testing.assert_allclose(planned().predict(quantiles=0.1)["q_0.1"], planned().predict().lo_80)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"horizon": 5}, "the model's is 4"),
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"quantiles": [10, 90]}, "quantiles must lie between 0 and 1"),
        ({"levels": [0.5]}, "levels must be in per cent"),
        ({"origin": "soon"}, "'soon' is not a time"),
    ],
)
def test_bad_questions(asked, message):
    with pytest.raises(rc.InputError, match=message):
        planned().predict(**asked)


@pytest.mark.parametrize("period", ["W", "W-SAT", "MS", "ME", "QS", "QS-FEB"])
def test_calendar_totals_are_those_of_pandas_with_what_has_happened(period):
    rows = sales(a=10, b=20)
    model = rc.Mean(110).fit(rows)
    ahead = model.predict().rename(columns={"series": "unique_id", "time": "ds", "forecast": "y"})
    beyond = pd.DataFrame({"unique_id": ["a", "b"], "ds": ahead.ds.max() + pd.Timedelta(days=1), "y": np.inf})
    keys = ["unique_id", pd.Grouper(key="ds", freq=period)]
    sums, past = pd.concat([rows, ahead, beyond]).groupby(keys).y.sum(), rows.groupby(keys).y.sum()
    days = ahead.groupby(keys).size()[np.isfinite(sums)]
    found = model.totals(period=period, n=50).set_index(["series", "time"])
    assert list(found.index) == list(days.index)
    np.testing.assert_allclose(found.forecast, sums[days.index])
    np.testing.assert_allclose(found.observed, past.reindex(days.index, fill_value=0))
    paths = (
        model.sample(n=50).rename(columns={"series": "unique_id", "time": "ds"}).groupby([*keys, "path"]).value.sum()
    )
    highs = np.quantile(paths.unstack().loc[days.index], 0.9, axis=1, method="inverted_cdf")
    np.testing.assert_allclose(found.hi_80, found.observed + highs)


def test_the_period_under_way_counts_ended_series_and_estimates_missing_values():
    rows = sales(a=10, b=20, c=30)
    rows = rows[
        ((rows.unique_id != "c") | (rows.ds <= "2026-01-03")) & (rows.unique_id + rows.ds.astype(str) != "b2026-01-09")
    ]
    rows = rc.Panel(rows.assign(promo=0.0), future="promo")
    plan = pd.DataFrame({"unique_id": np.repeat(["a", "b"], 20), "ds": np.tile(DAYS[380:], 2), "promo": 0.0})
    model = rc.Sarima(20, (0, 0, 0), jobs=1).fit(rows)
    with pytest.warns(rc.DataWarning, match="Left out 1 series"), pytest.warns(rc.DataWarning, match="lacks 1 value"):
        found = model.totals(by=[], period="MS", future=plan)
    np.testing.assert_allclose(found[["observed", "forecast"]], [[15 * 30 + 90, 31 * 30 + 90]], rtol=0.03)


def test_days_from_hours_follow_the_local_clock():
    hours = pd.date_range("2026-03-20", "2026-03-28 05:00", freq="h", tz="Europe/Berlin")
    found = rc.Naive(70).fit(pd.DataFrame({"ds": hours, "y": 1.0})).totals(period="D")
    assert (found.observed.tolist(), found.forecast.tolist()) == ([6, 0, 0], [24, 23, 24])


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"period": "YS"}, "No period of 'YS' ends within the horizon"),
        ({"period": "monthly"}, "must be a pandas frequency"),
        ({"period": "D"}, "shorter than the steps"),
        ({"period": "MS", "steps": 2}, "Give one of"),
    ],
)
def test_bad_periods(asked, message):
    with pytest.raises(rc.InputError, match=message):
        planned().totals(**asked)


def test_a_walk_crosses_as_the_reflection_principle_says():
    """Steps that are seen one at a time must pass a level that is 0.58 deviations further (Siegmund's correction)."""
    y = np.random.default_rng(0).normal(size=(30, 600)).cumsum(axis=1)
    y += 500 - y[:, -1:]
    model = rc.Naive(40).fit(panel_of(y))
    expected = 2 * stats.norm.sf(5.58 / np.arange(1, 41) ** 0.5)
    for threshold, direction in ((505, "above"), (495, "below")):
        found = model.crossing(threshold=threshold, direction=direction)
        np.testing.assert_allclose(found.groupby("time").probability.mean(), expected, atol=0.05)


def test_a_disk_fills_and_a_shelf_empties_on_the_likely_day():
    noise = np.random.default_rng(0).normal(0, 0.1, (4, 200))
    y = np.array([np.linspace(0, 79.6, 200), np.linspace(109.5, 10, 200), np.linspace(50, 95, 200), np.full(200, 5)])
    model = pretrained(40, bounds=(0, None)).fit(panel_of(y + noise, limit=[90, 0, 90, 90]))
    found = model.crossing(threshold="limit").groupby("series")
    assert found.direction.first().tolist() == ["above", "below", "above", "above"]
    np.testing.assert_allclose(found.likely_time.first().astype(float), [225, 219, 200, np.nan], atol=5)
    assert found.probability.is_monotonic_increasing.all()
    assert found.probability.first().tolist() == [0, 0, 1, 0]


def test_sales_add_up_to_the_stock():
    model = rc.Mean(10).fit(sales(a=10))
    found = model.crossing(threshold=45, summed=True)
    assert found.likely_time[0] == DAYS[384]
    assert found.probability[3] < 0.05 < 0.95 < found.probability[4]
    with pytest.raises(rc.InputError, match="'stock', which is not an id or static column"):
        model.crossing(threshold="stock")


def test_a_total_does_not_depend_on_the_questions_before_it():
    random = np.random.default_rng(0)
    apart = pd.concat(frame(50 + random.normal(size=200), i) for i in range(4))
    alike = apart.assign(y=np.tile(apart.y.iloc[:200], 4))
    used = rc.Mean(5).fit(apart)
    for data in (None, alike, None):
        assert_frame_equal(used.totals(data, by=[]), rc.Mean(5).fit(apart).totals(data, by=[]))
    assert_frame_equal(used.fit(alike).totals(by=[]), rc.Mean(5).fit(alike).totals(by=[]))
    used, fresh = (each.set_params(bounds=(49.5, 50.5)) for each in (used, rc.Mean(5).fit(alike)))
    assert_frame_equal(used.totals(by=[]), fresh.totals(by=[]))
