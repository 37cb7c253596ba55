"""The sentences that judge a backtest."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra as rc
from recurra.report.headlines import accuracy
from recurra.report.text import cells, spelled_span
from recurra.report.verdicts import coverage, verdicts


def judged(rows, several=False, shares=(), **more):
    return verdicts(rc.score(rows), rc.score(rows, ["model", "target"]), several, dict(shares), **more)


def points(**forecasts):
    names = [name.replace("_", "-") for name in forecasts]
    return pd.DataFrame({"model": names, "target": "y", "forecast": list(forecasts.values()), "actual": 10.0})


@given(st.permutations(range(4)))
def test_the_best_model_is_set_against_the_best_baseline_in_any_order(order):
    assert judged(points(lstm=18, ets=11, naive=8, seasonal_naive=14).take(order)) == [
        "ets beats naive: its quantile loss is 50.0% lower.",
        "Against ets, the loss is 300.0% higher for seasonal naive and 700.0% higher for lstm.",
        "The bias of ets: in total, its forecasts were 10.0% too high.",
    ]


def test_a_loss_a_tie_and_nothing_to_compare():
    assert judged(points(ets=7, seasonal_naive=12), subject="ets") == [
        "ets loses to seasonal naive: its quantile loss is 50.0% higher. On this evidence, use seasonal naive.",
        "The bias of ets: in total, its forecasts were 30.0% too low.",
    ]
    assert judged(points(naive=10, seasonal_naive=10))[0].startswith("naive ties with seasonal naive")
    assert judged(points(naive=11, seasonal_naive=10))[0].startswith("naive loses to seasonal naive")
    assert judged(points(seasonal_naive=12))[0] == "seasonal naive has a quantile loss of 1.000."
    assert judged(points(ets=1, naive=2).assign(actual=np.nan))[0].startswith("Nothing could be scored")


def test_forecasting_no_sales_wins_on_mae_but_not_the_verdict():
    sales = pd.DataFrame({"target": "y", "actual": [0, 0, 0, 4.0] * 25, "lo_80": 0})
    rows = pd.concat([sales.assign(model="ets", forecast=0, hi_80=0), sales.assign(model="naive", forecast=1, hi_80=4)])
    assert rc.score(rows).set_index("model").mae.idxmin() == "ets"
    first, bias, intervals = judged(rows, subject="ets")
    assert first.startswith("ets loses to naive")
    assert bias.endswith("100.0% too low.")
    assert intervals.startswith("The 80% interval of ets held: it covered 75.0% of 100 actual values")


@pytest.mark.parametrize(
    ("share", "count", "said"),
    [
        (0.77, 100_000, "held: it covered 77.0% of 100,000 actual values, which is within 5 points of its aim"),
        (0.69, 16, "cannot be judged yet: it covered 69.0% of 16 actual values, but with so few, chance could"),
        (0.69, 1000, "was too narrow: it covered 69.0% of 1,000 actual values, which is further below its aim"),
        (0.95, 1000, "was wider than needed"),
    ],
)
def test_a_verdict_on_coverage_gives_its_reason_and_is_each_interval_s_own(share, count, said):
    first, second = coverage(pd.Series({"n": count, "coverage_80": share, "coverage_95": 0.3}), "")
    assert first.startswith(f"The 80% interval {said}")
    assert second.startswith("The 95% interval was too narrow")


@given(st.floats(1e-3, 1e6))
def test_the_first_screen_is_the_same_in_any_units(unit):
    misses = {"a": 1, "b": 2, "c": 9}
    rows = pd.concat(points(auto=10.0 + miss, naive=10 - 2 * miss).assign(series=name) for name, miss in misses.items())
    rows.loc[rows.series == "c", ["forecast", "actual"]] *= unit
    assert accuracy(rc.score(rows), rc.score(rows, ["model", "series", "target"]), ["auto", "naive"], "auto") == [
        "this forecast missed by 20% on average for the typical one of the 3 series, against 40% for repeating the "
        "last value.",
        "Added up over the test, it was 20.0% too high for the typical series.",
    ]


def test_a_network_gets_no_credit_for_what_rules_did():
    firsts = [judged(points(lstm=11, naive=12), shares={"lstm": share})[0] for share in (0.01, 0.4, 1)]
    assert [first.removesuffix(" beats naive: its quantile loss is 50.0% lower.") for first in firsts] == [
        "lstm",
        "lstm, blended with 40% simple rules,",
        "the fallback of lstm, simple rules with no network,",
    ]


def test_a_large_series_does_not_outvote_the_small_ones():
    large, small = points(ets=110, naive=100).assign(mase_scale=100), points(ets=10, naive=11).assign(mase_scale=1)
    assert judged(pd.concat([large, small]), several=True)[0].startswith("ets beats naive")


def test_a_small_number_is_not_rounded_to_zero_beside_a_large_one():
    assert cells(pd.Series([52_000.4, 0.0123, 0, np.nan])) == ["52,000", "0.012", "0", ""]


def test_a_span_of_time_says_what_its_ends_share_once():
    def span(first, last, kind):
        return spelled_span(pd.Timestamp(first), pd.Timestamp(last), kind)

    assert span("2020-09-17", "2020-09-30", "day") == "17 to 30 September 2020"
    assert span("2020-01", "2021-01", "month") == "January 2020 to January 2021"
    assert span("2020-01-01 09:00", "2020-01-02 09:00", "span") == "1 January 2020 09:00 to 2 January 2020 09:00"
    assert spelled_span(5, 9, "integer") == "time 5 to time 9"
