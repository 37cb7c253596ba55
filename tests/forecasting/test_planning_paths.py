"""Joint paths, and the totals that are made of them."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from catalogues import ROLES, WEEKS, catalogue, panel_of, pretrained
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy.special import ndtri
from scipy.stats import norm, poisson

import recurra as rc
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.planning import marginals, past_errors, paths, scope, shapes, totals
from recurra.forecasting.planning.dependence import Dependence, Errors
from recurra.io import pieces


@cache
def fitted():
    return pretrained(4).fit(rc.Panel(catalogue(), **ROLES))


@cache
def drawn():
    return fitted().sample(n=200)


def deviation(table):
    return ((table.hi_80 - table.lo_80) / (2 * ndtri(0.9))).to_numpy()


def test_paths_of_counts_are_whole_and_average_to_the_forecast():
    rows, forecast = fitted().sample(n=3000), fitted().predict()
    assert list(rows) == ["series", "store", "sku", "time", "target", "path", "value"]
    assert (rows.value >= 0).all()
    assert (rows.value % 1 == 0).all()
    values = rows.value.to_numpy().reshape(len(forecast), -1)
    assert_frame_equal(rows[rows.path == 0].iloc[:, :5].reset_index(drop=True), forecast.iloc[:, :5])
    assert (np.abs(values.mean(axis=1) - forecast.forecast) < 4.5 * values.std(axis=1) / 3000**0.5).all()
    np.testing.assert_allclose(np.quantile(values, 0.9, axis=1), forecast.hi_80, rtol=0.04, atol=1)


def test_a_seed_fixes_the_paths_and_the_global_generator_is_left_alone():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    assert_frame_equal(fitted().sample(n=200), drawn())
    assert (fitted().sample(n=200, seed=1).value != drawn().value).any()
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


@settings(max_examples=12)
@given(
    by=st.none() | st.lists(st.sampled_from(["store", "sku", "brand"]), unique=True),
    steps=st.sampled_from([None, 1, 3, "lead"]),
    at_once=st.sampled_from([1, 4000, 1 << 18]),
)
def test_totals_are_the_quantiles_of_the_summed_paths(by, steps, at_once):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "_VALUES_AT_ONCE", at_once)
        found = fitted().totals(by=by, steps=steps, service=95, n=200)
    traits = catalogue()[["store", "sku", "brand", "lead"]].drop_duplicates()
    keys = [*(["series"] if by is None else by), "target", *["time"] * (steps is None)]

    def summed(rows, column, *more):
        step = (rows := rows.merge(traits)).time.rank(method="dense")
        return rows[step <= (rows.lead if steps == "lead" else steps or 4)].groupby([*keys, *more])[column].sum()

    sums = summed(drawn(), "value", "path").unstack()
    assert list(found[keys].itertuples(index=False)) == list(sums.index.to_frame().itertuples(index=False))
    np.testing.assert_allclose(found.forecast, summed(fitted().predict(), "forecast"))
    for column, probability in {"lo_80": 0.1, "hi_95": 0.975, "service_95": 0.95, "median": 0.5}.items():
        assert found[column].tolist() == np.quantile(sums, probability, axis=1, method="inverted_cdf").tolist()


def test_paths_that_are_drawn_in_blocks_give_the_same_answers_as_their_table(monkeypatch):
    model = rc.Mean(3).fit(panel_of(1.0 * np.random.default_rng(0).poisson(4, (3, 60)), shop=["a", "b", "a"]))
    monkeypatch.setattr(paths, "_VALUES_AT_ONCE", 900)
    monkeypatch.setattr(totals, "_ROWS_AT_ONCE", 2000)
    assert max(map(len, model.sample_batches(n=1001))) == 2000
    rows = model.sample(n=1001)
    assert rows.path.tolist() == 9 * list(range(1001))
    values = rows.value.to_numpy().reshape(3, 3, 1001)
    assert np.abs(np.corrcoef(values[0, 0, :333], values[0, 0, 334:667])[0, 1]) < 0.2

    found, sums = model.totals(by="shop", steps=3, n=1001), [values[[0, 2]].sum(axis=(0, 1)), values[1].sum(axis=0)]
    assert found.hi_95.tolist() == np.quantile(sums, 0.975, axis=1, method="inverted_cdf").tolist()
    np.testing.assert_allclose(found.forecast, model.predict().forecast.groupby(np.repeat([0, 1, 0], 3)).sum())
    chances = model.crossing(threshold=10, summed=True, n=1001).probability
    np.testing.assert_allclose(chances, (values.cumsum(axis=1) >= 10).mean(axis=2).ravel())


def test_the_columns_of_totals():
    bounds = ["forecast", "lo_80", "hi_80", "lo_95", "hi_95", "median"]
    assert list(fitted().totals(by="brand")) == ["brand", "time", "target", *bounds]
    assert list(rows := fitted().totals(steps="lead", levels=[90]))[:3] == ["series", "store", "sku"]
    assert list(rows)[-3:] == ["lo_90", "hi_90", "median"]
    assert (rows.time == WEEKS[80 + rows.sku % 3]).all()
    assert isinstance(fitted().totals(pl.from_pandas(catalogue()), by=[]), pl.DataFrame)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"by": ["brnd"]}, "'brnd', which is not an id or static column. Did you mean 'brand'"),
        ({"steps": 5}, "the horizon is 4"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"steps": "brand"}, "Column 'brand' is cheap for series 's0/0'"),
        ({"steps": "sku"}, "is 5 for series 's0/5'.* longer horizon"),
        ({"service": 0.95}, "service must be in per cent"),
        ({"n": 10**9}, "at most 12,500,000 paths"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_what_cannot_be_summed_is_refused(asked, message):
    with pytest.raises(rc.InputError, match=message):
        fitted().totals(**asked)


def test_errors_persist_in_walks_and_not_in_noise():
    """The sum of a walk's next 8 steps has the variance 1² + ... + 8² = 204."""
    shocks = np.random.default_rng(0).normal(size=(40, 300))
    for model, y, variance in ((rc.Naive(8), shocks.cumsum(axis=1), 204), (rc.Mean(8), shocks, 8)):
        assert deviation(model.fit(panel_of(y)).totals(steps=8)).mean() == pytest.approx(variance**0.5, rel=0.08)


def test_a_panel_of_both_kinds_gets_both_widths():
    shocks = np.random.default_rng(1).normal(size=(40, 200))
    y = 100 + np.r_[shocks[:20], shocks[20:].cumsum(axis=1)]
    values = pretrained(8, season=1).fit(panel_of(y)).sample().value.to_numpy().reshape(40, 8, -1)
    found = np.sqrt(values.sum(axis=1).var(axis=1) / values.var(axis=2).sum(axis=1))
    assert np.median(found[:20]) == pytest.approx(1, rel=0.25)
    assert np.median(found[20:]) == pytest.approx((204 / 36) ** 0.5, rel=0.2)


@pytest.mark.parametrize("shared", [0, 0.5])
def test_series_move_together_as_far_as_their_errors_did(shared):
    rng, region = np.random.default_rng(0), np.arange(80) // 20
    y = rng.normal(size=(80, 400)) + shared * rng.normal(size=(4, 400))[region]
    model, expected = rc.Mean(4).fit(panel_of(y, region=region)), (20 + (20 * shared) ** 2) ** 0.5
    assert deviation(model.totals(by="region")).mean() == pytest.approx(expected, rel=0.12)
    assert deviation(model.totals(by=[], steps=4)) == pytest.approx(4 * expected, rel=0.25)


def test_pairs_among_a_few_series_keep_their_own_correlations():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 400))
    y = np.array([a, 1000 * (0.8 * a + 0.6 * b), -0.8 * a + 0.6 * c, d])
    values = rc.Mean(2).fit(panel_of(y)).sample(n=3000).value.to_numpy().reshape(4, -1)
    np.testing.assert_allclose(np.corrcoef(values), np.corrcoef(y), atol=0.17)


def test_targets_keep_their_correlation_and_their_kind():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"t": range(300), "units": (units := rng.poisson(50, 300)), "margin": units * 0.3 - 15.1})
    found = rc.Mean(3).fit(rc.Panel(rows, time="t", target=["units", "margin"])).sample()
    units, margin = found.value.to_numpy().reshape(2, -1)
    assert np.corrcoef(units, margin)[0, 1] > 0.9
    assert (units % 1 == 0).all()
    assert margin.min() < 0


@pytest.mark.parametrize("y", [[0] * 30, [7] * 30, [5], [2.5] * 3])
def test_a_constant_has_constant_paths(y):
    model = rc.Naive(3).fit(panel_of(np.array([[y[0]] * 30], float)))
    np.testing.assert_allclose(model.totals(panel_of(np.array([y * 2], float)), steps=3).hi_95, 3 * y[0])


def test_a_loaded_model_answers_without_the_data(tmp_path):
    fitted().save(tmp_path / "model")
    loaded = rc.load(tmp_path / "model")
    assert_frame_equal(loaded.sample(n=200), drawn())
    assert_frame_equal(loaded.totals(by="brand", steps="lead"), fitted().totals(by="brand", steps="lead"))
    assert_frame_equal(loaded.explain(), fitted().explain())
    assert_frame_equal(loaded.totals(catalogue(), by="store"), fitted().totals(by="store"))
    fitted().save(tmp_path / "bare", recent=False)
    with pytest.raises(rc.InputError, match="does not hold the data"):
        rc.load(tmp_path / "bare").totals()


def test_a_mapped_panel_gives_the_same(tmp_path, monkeypatch):
    catalogue().to_parquet(tmp_path / "sales.parquet")
    model = pretrained(4, hierarchy=[["store"], []]).fit(rc.Panel(catalogue(), **ROLES))
    asks = model.predict, model.explain, lambda data: model.totals(data, by="sku"), lambda data: model.sample(data, 5)
    expected = [ask(catalogue()) for ask in asks]
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", 500)
    monkeypatch.setattr(scope, "_STEPS_AT_ONCE", 800)
    mapped = rc.Panel(tmp_path / "sales.parquet", **ROLES, mapped=True)
    for ask, table in zip(asks, expected, strict=True):
        assert_frame_equal(ask(mapped), table, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("model", [rc.Mean(14), rc.Croston(14, smoothing=0.02)], ids=repr)
@pytest.mark.parametrize("rate", [0.03, 0.3])
def test_the_total_of_independent_slow_sellers_is_about_as_wide_as_a_poisson_s(model, rate):
    y = np.random.default_rng(0).poisson(rate, (100, 200))
    found = model.fit(panel_of(1.0 * y)).totals(by=[], steps=14, n=400)
    assert 0.7 < deviation(found)[0] / (1400 * rate) ** 0.5 < 2


def test_slow_sellers_that_share_their_good_days_have_a_wider_total():
    rng = np.random.default_rng(0)
    y = rng.poisson(0.1 * rng.gamma(4, 1 / 4, 300), (150, 300))
    found = rc.Mean(7).fit(panel_of(1.0 * y)).totals(by=[], n=400)
    assert deviation(found).mean() == pytest.approx((15 + 15**2 / 4) ** 0.5, rel=0.2)


def brought_to(mean, quantiles, floor):
    found = Distribution(torch.tensor([[[mean]]]).double(), torch.tensor(quantiles)[None, None, None], ())
    return marginals.of_paths(found, torch.tensor([[[floor]]]).double(), np.ones(1), means=True)[0, 0, 0]


@given(st.floats(0.001, 30), st.floats(0, 5))
def test_the_quantiles_of_paths_average_to_the_mean(rate, factor):
    found = brought_to(factor * rate, poisson.ppf(marginals.PROBABILITIES, rate), 0)
    assert marginals.finely(found) @ marginals.MASSES == pytest.approx(factor * rate, rel=1e-6, abs=1e-9)
    assert (np.diff(found) >= -1e-12).all()
    assert found[0] >= -1e-12


def test_a_higher_mean_moves_a_normal_distribution_and_makes_a_slow_seller_sell_more_often():
    found = brought_to(11.0, norm.ppf(marginals.PROBABILITIES, 10, 2), -np.inf)
    np.testing.assert_allclose(found[2:-2], norm.ppf(marginals.PROBABILITIES, 11, 2)[2:-2], atol=0.01)
    found = brought_to(0.06, poisson.ppf(marginals.PROBABILITIES, 0.02), 0)
    assert found.max() == pytest.approx(1)
    assert marginals.moments(found[None], whole=True)[1] == pytest.approx(0.06**0.5, rel=0.05)


@pytest.mark.parametrize("forecast_deviation", [1.2, 2.0])
def test_intervals_that_are_too_wide_do_not_add_to_what_series_share_or_keep(forecast_deviation):
    """Each error has a variance of 0.25 in common with other series, and of 0.16 with its series' other steps."""
    rng, steps, shape = np.random.default_rng(0), np.arange(1, 4), (30, 1, 600, 3)
    errors = rng.normal(size=shape) + rng.normal(0, 0.5, (600, 3)) + rng.normal(0, 0.4, (30, 1, 600, 1))
    deviations = np.full(shape, forecast_deviation)
    found = Errors(steps, errors, deviations, deviations, np.zeros(shape[:3], int))
    dependence = Dependence.fit(found, [np.tile(np.arange(600), 30)], 3, 1, overlap=1)
    shared, own = (shapes.mixed(each[0], steps[:, None], steps, 3, 1) for each in (dependence.shared, dependence.own))
    assert forecast_deviation**2 * np.diag(shared).mean() == pytest.approx(0.25, rel=0.15)
    assert forecast_deviation**2 * own[0, 1:].mean() == pytest.approx(0.16, rel=0.15)


@pytest.mark.parametrize(
    "errors", [pytest.param(200_000, marks=pytest.mark.slow), 8000], ids=["all series", "a sample"]
)
def test_an_error_that_reconciliation_removes_does_not_widen_the_total(errors, monkeypatch):
    """The series' own forecasts miss a season that their sum shows."""
    monkeypatch.setattr(past_errors, "_ERRORS", errors)
    shape = 1 + 0.3 * np.sin(np.arange(96) * np.pi / 2)
    data = panel_of(1.0 * np.random.default_rng(0).poisson(0.5 * shape, (300, 96)))
    found = pretrained(4, season=4, hierarchy=[[]]).fit(data).totals(by=[], n=400)
    assert 0.8 < deviation(found).mean() / 150**0.5 < 1.7


@given(st.lists(st.floats(-3, 50), min_size=1, max_size=40), st.floats(0, 0.999))
def test_rounding_keeps_the_sum_and_the_order(values, chance):
    values = np.sort(values)[None]
    found = marginals.rounded(values, np.linspace(-1, 1, values.size)[None], np.array([chance]))
    assert (found % 1 == 0).all()
    assert np.abs(found - values).max() <= 1
    assert abs(found.sum() - values.sum()) <= 1
    assert (np.diff(found) >= 0).all()


@pytest.mark.parametrize("shape", range(shapes.SHAPES))
def test_a_long_horizon_is_drawn_with_the_covariance_of_a_short_one(shape, monkeypatch):
    weights, steps = np.eye(shapes.SHAPES)[shape], np.arange(1, 12)
    monkeypatch.setattr(shapes, "_LONGEST_FACTORED", 0)
    (factor,) = shapes.Process(weights, 11, 3).drawn(lambda draw: np.eye(11)[None] * (draw == shape))
    np.testing.assert_allclose(factor @ factor.T, shapes.mixed(weights, steps[:, None], steps, 11, 3), atol=1e-5)


def test_a_week_of_minutes_has_paths():
    y = 1000 + np.random.default_rng(0).normal(size=(1, 3000)).cumsum(axis=1)
    values = rc.Naive(10_080).fit(panel_of(y)).sample(n=100).value.to_numpy().reshape(10_080, 100)
    assert values[-1].std() == pytest.approx(10_080**0.5, rel=0.2)
    assert np.corrcoef(values[5000], values[-1])[0, 1] > 0.4


def test_returns_among_sales_stay_as_rare_as_they_were():
    rng = np.random.default_rng(0)
    sales, flows = 1.0 * rng.poisson(0.6, 400), rng.normal(0, 2, 400).round()
    sales[[100, 300]] = -1
    paths = rc.Mean(10).fit(panel_of(np.array([sales, flows]))).sample().value.to_numpy().reshape(2, -1)
    np.testing.assert_allclose((paths < 0).mean(axis=1), [0.005, (flows < 0).mean()], rtol=0.1, atol=0.005)
    assert paths[0].mean() == pytest.approx(sales.mean(), rel=0.05)
