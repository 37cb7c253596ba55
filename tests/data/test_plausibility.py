"""Absent zeros, a mistyped year, an unfinished period and an unused column."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra as rc
from recurra.data.inspection import inspect

RANDOM = np.random.default_rng(0)


def rows(y, freq="D", start="2021-01-02", name="a"):
    return pd.DataFrame({"unique_id": name, "ds": pd.date_range(start, periods=len(y), freq=freq), "y": y})


@pytest.mark.parametrize("freq", ["D", "W-SAT", "h", "ME"])
@pytest.mark.parametrize(
    "y",
    [RANDOM.poisson(0.5, 300), 4.99 * RANDOM.poisson(2, 300), RANDOM.gamma(2, 20, 300) * (RANDOM.random(300) < 0.6)],
    ids=["units", "revenue", "baskets"],
)
def test_sales_without_rows_for_no_sale_are_asked_about_and_proposed_as_zeros(y, freq, tmp_path):
    whole = rows(np.r_[y.max(), y, y.max()], freq)
    whole[whole.y > 0].to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(rc.InputError, match=f"Does an absent row mean 0.*--freq {freq} --aggregate sum"):
        rc.Panel(tmp_path / "a.csv")
    found = inspect(str(tmp_path / "a.csv")).panel.to_frame()
    assert list(found.ds) == list(whole.ds)
    np.testing.assert_allclose(found.y, whole.y)
    assert np.isnan(rc.Panel(tmp_path / "a.csv", freq=freq, aggregate="mean").y).sum() == (y == 0).sum()


@pytest.mark.parametrize(
    "y",
    [
        RANDOM.normal(20, 3, 300),
        np.resize([99, 101, 98, 100, 102, 20, 21], 300),
        np.arange(1, 301),
        RANDOM.poisson(1, 300),
    ],
    ids=["sensor", "weekends", "trend", "with zeros"],
)
def test_rows_that_were_lost_stay_missing(y):
    assert np.isnan(rc.Panel(rows(y).sample(frac=0.7, random_state=0)).y).mean() > 0.25


SHOPS = pd.concat([rows([50] * 400, name=name) for name in "ab"], ignore_index=True)


@pytest.mark.parametrize(("freq", "aggregate"), [("D", "sum"), ("MS", "sum"), ("D", "mean"), (None, None)])
@pytest.mark.parametrize("count", [1, 2])
def test_rows_with_next_years_date_are_refused(freq, aggregate, count):
    table = pd.concat([SHOPS, rows([50] * count, start="2023-02-06")], ignore_index=True)
    with pytest.raises(rc.InputError, match="row 800: the time 2023-02-06 of series 'a' is 366 days after the rest"):
        rc.Panel(table, freq=freq, aggregate=aggregate)


def test_a_shop_that_has_paused_as_long_before_may_open_again():
    table = pd.concat([rows([50] * 90), rows([50] * 90, start="2022-01-02"), rows([50], start="2023-01-02")])
    assert rc.Panel(table, freq="D", aggregate="sum").describe().endswith("2023-01-02")


def test_columns_that_seem_meant_for_a_role_are_named():
    table = rows([1, 2, 3, np.nan]).assign(promo=1, visits=[1, 2, 3, np.nan])
    ahead, other = rc.Panel(table).notes
    assert "'promo', which have values past the last target" in ahead
    assert "'visits'. To use them, name them with past=" in other
    assert rc.Panel(table.rename(columns={"y": "sold"}), target="sold").notes == [ahead]
    assert not rc.Panel(table, past="visits", future="promo").notes


@given(seed=st.integers(0, 999), freq=st.sampled_from(["D", "W", "MS"]))
def test_a_last_period_that_is_half_over_gets_a_warning_and_a_whole_one_does_not(seed, freq):
    season = {"D": [1, 1, 1, 1, 1, 0.4, 0.3], "W": [1], "MS": [0.6, 1, 1, 1, 1, 1, 1.2, 1.2, 1, 1, 1.2, 2]}[freq]
    y = 100 * np.resize(season, 40 + seed % 12) * np.random.default_rng(seed).lognormal(0, 0.05, 40 + seed % 12)
    with warnings.catch_warnings(action="error"):
        rc.Panel(rows(y, freq))
    y[-1] /= 2
    with pytest.warns(rc.DataWarning, match="looks unfinished"):
        rc.Panel(rows(y, freq))
