"""A flag that says that demand was at least the value."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch

import recurra as rc
from recurra.forecasting.predictors.censored import _mean_above, demand_of

WEEK = np.array([1, 1, 1, 1, 1.2, 2, 0.5])


def sales(stock, days=140, shops=3):
    """Demand of 40 a day and 80 on Saturdays, of which `stock(random, demand)` at most is sold."""
    random = np.random.default_rng(0)
    table = pd.MultiIndex.from_product([range(shops), pd.date_range("2024", periods=days)], names=["unique_id", "ds"])
    table = table.to_frame(index=False)
    table["demand"] = random.poisson(40 * WEEK[table.ds.dt.day_of_week]).astype(float)
    limit = stock(random, table)
    return table.assign(y=np.minimum(table.demand, limit), out=table.demand >= limit)


def three_days_out(random, table):
    return np.where((table.ds > table.ds.max() - pd.Timedelta(days=3)) | (table.ds == table.ds.min()), 0, np.inf)


def at_random(random, table):
    return np.where(random.random(len(table)) < 0.3, random.integers(0, 60, len(table)), np.inf)


def flagged(table, **options):
    return rc.Panel(table.drop(columns="demand"), censored="out", **options)


def quick():
    return rc.Forecaster(7, training=rc.Training(steps=0))


def test_the_mean_of_a_tail_is_that_of_scipy():
    z, logistic = np.linspace(-4, 4, 9), scipy.stats.logistic(scale=np.sqrt(3) / np.pi)
    expected = [logistic.expect(lb=each, conditional=True) for each in z]
    np.testing.assert_allclose(_mean_above(torch.from_numpy(z)), expected, atol=1e-6)


@pytest.mark.parametrize("stock", [three_days_out, at_random])
def test_stock_outs_do_not_lower_the_forecast(stock):
    table = sales(stock)
    found = quick().fit(flagged(table)).predict().groupby("time").forecast.mean()
    in_stock = quick().fit(table[["unique_id", "ds"]].assign(y=table.demand)).predict().groupby("time").forecast.mean()
    np.testing.assert_allclose(found, in_stock, rtol=0.08)
    assert found.mean() == pytest.approx(40 * WEEK.mean(), rel=0.04)


def test_a_shelf_that_sells_out_on_every_other_day_is_lifted_to_its_demand():
    table = sales(lambda random, table: 40 * WEEK[table.ds.dt.day_of_week].round(), days=400)
    lifted = demand_of(flagged(table)).y[:, 0]
    assert not (lifted < table.y).any()
    assert abs(np.nanmean(lifted - table.demand)) < 0.3 * (table.demand - table.y).mean()


def test_predict_the_backtest_a_stream_and_a_saved_model_agree(tmp_path):
    table = sales(at_random, days=200).assign(out=lambda table: table.out.map({True: "Yes", False: "no"}))
    early, late = table[table.ds < "2024-07-01"], table[table.ds >= "2024-07-01"]
    model = rc.SeasonalNaive(7).fit(flagged(early))
    model.save(tmp_path / "m")
    expected, stream = model.predict(table).forecast, model.stream()
    for _, rows in late.groupby("ds"):
        streamed = stream.update(rows)
    np.testing.assert_allclose(streamed.forecast, expected)
    np.testing.assert_allclose(rc.load(tmp_path / "m").predict(late).forecast, expected)
    tested = rc.backtest(rc.SeasonalNaive(7), flagged(table), start="2024-07-01")
    first = tested[tested.origin == tested.origin.min()]
    np.testing.assert_allclose(first.forecast, model.predict().forecast)
    assert first.actual.isna().tolist() == (late[late.ds < "2024-07-08"].out == "Yes").tolist()


def test_the_fit_sees_the_values_that_the_predictor_is_given():
    data = flagged(sales(at_random))
    expected = np.nanmean(demand_of(data).y.reshape(3, -1), axis=1)
    np.testing.assert_allclose(rc.Mean(1).fit(data).predict().forecast, expected)


def test_the_onnx_graph_reads_the_flag(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    table = sales(at_random, shops=1)
    rc.export_onnx(model := rc.Mean(2).fit(flagged(table)), tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    types = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}
    states = [each for each in session.get_inputs() if each.name.startswith("state.")]
    inputs = {each.name: np.zeros([1, *each.shape[1:]], types[each.type]) for each in states}
    inputs |= {"target.y": table.y.to_numpy()[None], "past.out": table.out.to_numpy(float)[None]}
    np.testing.assert_allclose(session.run(["forecast"], inputs)[0].ravel(), model.predict().forecast, rtol=1e-6)


def test_sums_and_explanations_are_of_demand_too():
    model = quick().set_params(hierarchy=[[]]).fit(flagged(sales(three_days_out)))
    total = model.predict().forecast.sum()
    assert total == pytest.approx(3 * 40 * WEEK.sum(), rel=0.05)
    assert model.explain().effect.sum() == pytest.approx(total)


def test_a_flag_that_cannot_be_used_is_refused():
    table = sales(at_random)
    with pytest.raises(rc.InputError, match="column 'out', row 0: 'maybe' is not a flag"):
        flagged(table.assign(out="maybe"))
    with pytest.raises(rc.InputError, match="fitted without a censored flag"):
        rc.Naive(1).fit(table).predict(flagged(table))
