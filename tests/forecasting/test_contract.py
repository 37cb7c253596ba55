"""What holds for every forecaster."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn.base
from forecasters import MODELS, H, panel
from samples import BOUNDS, SHOP_ROLES, frame, quick, seasonal, shop

import recurra as rc


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param].clone()


def test_the_table_and_the_estimator_conventions(model):
    rows = shop(90, ahead=H)
    data, settings = panel(model, rows), model.get_params()
    with pytest.raises(rc.InputError, match="not been fitted"):
        model.predict()
    assert model.fit(data) is model
    assert model.get_params() == settings
    table = model.predict()
    assert list(table) == ["series", "time", "target", "forecast", "lo_80", "hi_80", "lo_95", "hi_95", "median"]
    assert list(table[table.target == "y"].time) == list(rows[rows.y.isna()].ds)
    assert (np.diff(table[BOUNDS], axis=1) >= 0).all()
    assert (table.lo_95 < table.hi_95).all()

    again = sklearn.base.clone(model).fit(panel(model, rows.sample(frac=1, random_state=0)))
    for same in (model.predict(), model.predict(rows), pickle.loads(pickle.dumps(model)).predict(), again.predict()):
        pd.testing.assert_frame_equal(same, table, check_exact=True)
    alone = model.predict(rows[rows.unique_id == "b"])
    np.testing.assert_allclose(alone[BOUNDS], table[table.series == "b"][BOUNDS], rtol=1e-4)


@pytest.mark.filterwarnings("ignore::recurra.DataWarning")
def test_values_after_an_origin_change_nothing(model):
    rows, origin = shop(110), pd.Timestamp("2020-03-30")
    later, beyond = rows.ds > origin, rows.ds > origin + pd.Timedelta(days=H)
    changed = rows.assign(
        y=rows.y.mask(later, 1000),
        visits=rows.visits.mask(later, 0),
        price=rows.price.mask(beyond, 1e6),
        promo=rows.promo.mask(beyond, "new"),
    )
    first, second = (rc.backtest(model, panel(model, table), start="2020-03-25", every=2) for table in (rows, changed))
    made = first.origin <= origin
    pd.testing.assert_frame_equal(
        first[made].drop(columns="actual"), second[made].drop(columns="actual"), check_exact=True
    )
    assert (first[~made].forecast != second[~made].forecast).any()


@pytest.mark.parametrize("refit", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_backtest_gives_what_predict_would_have(model, refit):
    data = panel(model, shop(110))
    rows = rc.backtest(model, data, start="2020-03-25", end="2020-04-08", every=9, refit=refit)
    assert not hasattr(model, "data_")
    expected = model.fit(data.until("2020-04-02" if refit else "2020-03-24")).predict(data.until("2020-04-02"))
    np.testing.assert_allclose(rows[rows.origin == "2020-04-02"][BOUNDS], expected[BOUNDS], rtol=1e-4)


@pytest.mark.filterwarnings("ignore::recurra.FallbackWarning")
def test_constants_and_counts(model):
    cases = [[0] * 40, [7] * 40, [0.1] * 40, [10, 10, 10, 10, 12] * 8, [10] * 39 + [12], [0, 0, 3, 0, 0, 1] * 9]
    for some in (cases, cases[2:3]):
        table = model.fit(pd.concat(frame(values, i) for i, values in enumerate(some))).predict()
        assert np.isfinite(table[BOUNDS]).all(axis=None)
        assert (table[BOUNDS] >= 0).all(axis=None)
        for i, values in enumerate(some):
            if len(set(values)) == 1:
                np.testing.assert_allclose(table[table.series == i][BOUNDS], values[0], atol=1e-12)


def test_short_series_get_a_forecast_and_any_fallback_is_named(model):
    rows = pd.concat([frame(seasonal(200), "long"), frame(seasonal(5), "short"), frame([40], "single")])
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = model.fit(rows).predict()
    assert list(table.groupby("series").size()) == [H] * 3
    assert (table.lo_80 < table.hi_80).all()
    assert list(table[table.series == "single"]["median"]) == pytest.approx([40] * H)
    named = "'single'" if isinstance(model, rc.Mean | rc.Croston) else "'short', 'single'"
    assert [(named in str(w.message), w.category) for w in caught] == [(True, rc.FallbackWarning)] * (
        type(model) is not rc.Naive
    )


def test_missing_values_and_unseen_series_and_labels(model):
    rows = shop(90, ahead=H)
    rows.loc[:9, ["visits", "price", "promo"]] = None
    rows.loc[[30, 31, 32, 88, 150], "y"] = np.nan
    model.fit(panel(model, rows[rows.unique_id != "c"].drop(index=[50, 51])))
    rows.loc[(rows.unique_id == "c") & rows.y.isna(), "promo"] = "never seen"
    with warnings.catch_warnings(action="ignore", category=rc.DataWarning):
        table = model.predict(panel(model, rows))
    assert np.isfinite(table[BOUNDS]).all(axis=None)
    assert table[table.series == "c"].forecast.between(20, 110).all()


@pytest.mark.parametrize(("scale", "offset"), [(2.0**-40, 0), (2.0**200, 0), (1, 1e12)])
def test_the_data_s_units_do_not_matter(scale, offset):
    y = seasonal(120)
    for model in (rc.SeasonalNaive(H, 7), quick(H, season=7)):
        plain, moved = (model.fit(frame(values)).predict()[BOUNDS] for values in (y, y * scale + offset))
        np.testing.assert_allclose((moved - offset) / scale, plain, atol=0.5 if offset else 0.02)


def test_negative_forecasts_need_negative_data_or_permission():
    falling = np.linspace(50, 0.5, 60) + np.random.default_rng(0).normal(size=60) * 0.1
    with pytest.warns(rc.DataWarning, match="nonnegative=False"):
        assert quick(H).fit(frame(falling)).predict().lo_95.min() == 0
    assert quick(H, nonnegative=False).fit(frame(falling)).predict().forecast.min() < -2
    assert quick(H).fit(frame(falling - 2)).predict().forecast.min() < -4


def test_data_that_does_not_match_the_model_is_refused():
    rows = shop(60, ahead=H)
    model = quick(H).fit(rc.Panel(rows, **SHOP_ROLES))
    for data, message in [
        (rows.dropna(), "future column 'promo' has no value for 2020-03-01 in series 'a'"),
        (rows.drop(columns="visits"), "no column 'visits'"),
        (rc.Panel(rows), "fitted with past 'visits'"),
        (rows[rows.ds.dt.day_of_week == 0], "fitted on data every day, but this is every week"),
    ]:
        with pytest.raises(rc.InputError, match=message):
            model.predict(data)
