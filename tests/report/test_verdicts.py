"""The sentences that judge a backtest."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import recurra as rc
from recurra.report.text import cells, spelled_span
from recurra.report.verdicts import verdicts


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
    assert intervals == "The intervals of ets held: the 80% interval covered 75% of the actual values."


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
