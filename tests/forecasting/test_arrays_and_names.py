"""Plain arrays as data, and the data's own column names in results."""

import io
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import frame, seasonal, shop

import recurra as rc

Y = seasonal(60)
FORMS = [np.asarray, list, tuple, torch.tensor, pd.Series, pl.Series, np.ma.asarray, lambda y: y[:, None]]


@pytest.mark.parametrize("fitted", FORMS[::4])
@pytest.mark.parametrize("form", FORMS)
def test_any_array_gives_the_numbers_of_a_table(form, fitted):
    model = rc.SeasonalNaive(3, season=7)
    expected = model.clone().fit(frame(Y, "y")).predict()
    pd.testing.assert_frame_equal(model.fit(form(Y)).predict(), expected)
    pd.testing.assert_frame_equal(model.fit(fitted(Y[:40])).predict(form(Y)), expected)


@given(st.lists(st.lists(st.integers(-99, 99), min_size=3, max_size=9), min_size=1, max_size=4), st.integers(1, 3))
def test_a_list_of_arrays_is_several_series_with_any_number_of_targets(series, targets):
    arrays = [np.outer(y, range(1, targets + 1)) for y in series]
    model = rc.Naive(1, nonnegative=False).fit(arrays)
    found = model.predict(keep_ended=True)
    assert found.forecast.tolist() == [value for y in arrays for value in y[-1]]
    assert found.time.tolist() == [len(y) + 1 for y in arrays for _ in range(targets)]
    assert model.predict(arrays[-1][:2]).forecast.tolist() == arrays[-1][1].tolist()


@pytest.mark.parametrize("wide", [False, True])
def test_the_columns_of_an_array_are_targets_or_series(wide):
    y = np.c_[Y, 2 * Y]
    found = rc.Naive(1).fit(rc.Panel(y[:30], wide=wide)).predict(y)
    assert found["series" if wide else "target"].tolist() == ["y_0", "y_1"]
    assert found.forecast.tolist() == y[-1].tolist()


def test_masked_and_absent_values_are_missing():
    assert rc.Mean(1).fit(np.ma.masked_equal([1, 99, 3], 99)).predict().forecast[0] == 2
    assert rc.Mean(1).fit([1, None, 3]).predict().forecast[0] == 2


def test_a_series_needs_no_name_or_any():
    dated = pd.Series(Y, pd.date_range("2020-01-01", periods=len(Y)))
    assert rc.Naive(1).fit(dated[:30].rename("sales")).predict(dated).forecast[0] == Y[-1]
    assert rc.Naive(1).fit(Y[:30]).predict(pd.Series(Y, name="sales")).forecast[0] == Y[-1]
    with pytest.raises(rc.InputError, match="no column 'sales'"):
        rc.Naive(1).fit(dated.rename("sales")).predict(dated.rename("visits"))


@pytest.mark.parametrize("y", [Y, np.c_[Y, 2 * Y]], ids=["one target", "two"])
def test_a_saved_model_and_its_stream_go_on_with_arrays(y):
    rc.SeasonalNaive(2, season=7).fit(y[:50]).save(file := io.BytesIO())
    model = rc.load(io.BytesIO(file.getvalue()))
    expected = model.predict(y)
    pd.testing.assert_frame_equal(model.stream().update(y[50:]), expected, check_dtype=False)
    pd.testing.assert_frame_equal(model.train_further(y).predict(), expected)


def test_the_other_calls_take_arrays():
    model = rc.Forecaster(3, training=rc.Training(steps=0)).fit(Y[:40])
    assert model.totals(Y, steps=3, n=50).time.tolist() == [63]
    assert rc.backtest(rc.Naive(1), Y, windows=2).forecast.tolist() == Y[-3:-1].tolist()
    assert rc.search(rc.SeasonalNaive(3), {"season": [3, 7]}, Y).best.season == 7
    assert rc.diagnostics.seasons(Y).equals(rc.diagnostics.seasons(frame(Y, "y")))
    assert len(rc.fill(np.where(np.arange(60) == 30, np.nan, Y)).dropna()) > 0
    assert len(rc.monitor(model, Y).timeline) > 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "with some values"),
        (["a", "b"], "must hold numbers"),
        ([[1, 2], [3]], "must hold numbers"),
        (np.arange(9).astype("datetime64[D]"), "must hold numbers"),
        (np.ones(9, complex), "must hold numbers"),
        (np.ones((2, 2, 2, 2)), "has shape"),
        (np.ones((0, 2, 2)), "with some values"),
        (np.ones((3, 50)), "3 steps of 50 targets"),
        ([np.ones((9, 2)), np.ones(9)], "one column for each of 'y_0', 'y_1'"),
        ([1, 2, np.inf], "inf"),
    ],
)
def test_bad_arrays_are_refused(data, message):
    with pytest.raises(rc.InputError, match=message):
        rc.Naive(1).fit(data)


def test_an_array_cannot_stand_in_for_names_or_times():
    with pytest.raises(rc.InputError, match="no columns to name"):
        rc.Panel(Y, target="sales")
    with pytest.raises(rc.InputError, match="data with times, which an array lacks"):
        rc.Naive(1).fit(frame(Y)).predict(Y)
    with pytest.raises(rc.InputError, match="no column 'step'"):
        rc.Naive(1).fit(Y).predict(shop(20))
    with pytest.raises(rc.InputError, match="one array at a time"):
        rc.Naive(1).fit(Y).predict([Y, Y])


SALES = shop(20).rename(columns={"unique_id": "shop", "ds": "day"})


@pytest.mark.parametrize(
    ("data", "roles", "first"),
    [
        (SALES, {"id": "shop"}, ["shop", "origin", "day"]),
        (pl.from_pandas(SALES), {"id": ["kind", "shop"]}, ["kind", "shop", "origin", "day"]),
        (SALES[:20], {}, ["origin", "day"]),
        (SALES.rename(columns={"shop": "origin"}), {"id": "origin"}, ["series", "origin", "day"]),
        (Y, {}, ["origin", "time"]),
    ],
)
def test_a_backtest_keeps_the_datas_names(data, roles, first):
    panel = rc.Panel(data, **roles)
    plain, named = (rc.backtest(rc.Naive(2), panel, keep_names=keep) for keep in (False, True))
    assert list(named.columns)[1:] == [*first, *list(plain.columns)[-11:]]
    assert rc.score(named).equals(rc.score(plain))
    assert list(next(rc.backtest_batches(rc.Naive(2), panel, keep_names=True))) == list(named.columns)


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("predict", {}),
        ("predict_batches", {}),
        ("explain", {}),
        ("explain_batches", {}),
        ("sample", {"n": 10}),
        ("sample_batches", {"n": 10}),
        ("totals", {"steps": 2, "n": 10}),
        ("totals", {"by": [], "n": 10}),
        ("crossing", {"threshold": 60, "n": 10}),
    ],
)
def test_a_models_tables_keep_the_datas_names(call, arguments):
    ask = getattr(rc.Naive(2).fit(rc.Panel(SALES, id="shop")), call)
    plain, named = (ask(**arguments, keep_names=keep) for keep in (False, True))
    if call.endswith("batches"):
        plain, named = pd.concat(plain), pd.concat(named)
    pd.testing.assert_frame_equal(named, plain.rename(columns={"series": "shop", "time": "day"}))


DATA = "sales.csv --id shop --time day --target y"


@pytest.mark.parametrize(
    "command",
    [
        f"forecast {DATA} --horizon 2 --model naive",
        f"backtest {DATA} --horizon 2 --model naive",
        f"fill {DATA}",
        "predict model",
        "predict model sales.csv",
        "totals model --steps 2 --n 10",
        "sample model --n 10",
        "crossing model --threshold 60 --n 10",
        "explain model",
    ],
)
def test_the_commands_keep_the_datas_names(run, command):
    SALES.to_csv("sales.csv", index=False)
    rc.Naive(2).fit(rc.Panel("sales.csv", id="shop")).save("model")
    for options in ("--out plain.csv", "--keep-names --out named.csv"):
        result = run(f"{command} {options}")
        assert result.code == 0, result.err
    expected = pd.read_csv("plain.csv").rename(columns={"series": "shop", "time": "day"})
    pd.testing.assert_frame_equal(pd.read_csv("named.csv"), expected)


@pytest.mark.parametrize(("name", "library"), [("SktimeForecaster", "sktime"), ("FevModel", "fev")])
def test_an_adapter_names_its_extra_if_the_library_is_missing(monkeypatch, name, library):
    monkeypatch.delitem(vars(rc.adapters), name, raising=False)
    monkeypatch.delitem(sys.modules, f"recurra.adapters._{library}", raising=False)
    for module in (library, "sktime.forecasting.base"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(rc.InputError, match=rf"pip install '.\[{library}\]'"):
        getattr(rc.adapters, name)
