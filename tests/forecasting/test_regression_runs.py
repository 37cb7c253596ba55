"""A regression gives the same numbers in `predict`, the backtest, a loaded model, the stream and ONNX."""

import warnings
from functools import cache

import holidays
import numpy as np
import pandas as pd
import pytest
from onnx_runs import Runner

import recurra as rc
from recurra.forecasting.model import Model
from recurra.forecasting.predictors.naive import RandomWalk
from recurra.forecasting.predictors.regression import terms
from recurra.forecasting.predictors.regression.predictor import Regressed, Regression
from recurra.store.records import stored

H, DAYS, FITTED = 5, 860, 800
TIMES = pd.date_range("2020-01-01", periods=DAYS + H)
COLUMNS = ["forecast", "lo_80", "hi_80", "lo_95", "hi_95", "median"]
FAIRS = pd.DataFrame({"name": "fair", "start": TIMES[25::78], "unique_id": "a"})


@stored("test.regressed walk")
class RegressedWalk(Model):
    """The last adjusted value, with the effects put back."""

    def __init__(self, horizon):
        self.horizon = horizon

    def _fit(self, panel):
        regression = Regression.fit(panel, 7, (20,), calendar=True)
        return Regressed(regression, RandomWalk.fit(regression.applied(panel), self.horizon, 1))


@cache
def rows():
    """Three shops in two countries, with every kind of term, gaps, mistyped prices and a closure that ends."""
    rng, tables, count = np.random.default_rng(0), [], len(TIMES)
    for number, (name, country) in enumerate({"a": "US", "b": "US", "c": "DE"}.items()):
        price, promo = rng.uniform(1, 2, count), rng.choice(["none", "sale"], count, p=[0.8, 0.2])
        heat, weekday = rng.normal(size=count), TIMES.day_of_week < 5
        off = TIMES.isin(pd.to_datetime(list(holidays.country_holidays(country, years=[2020, 2021, 2022]))))
        logs = 0.3 * np.sin(TIMES.day_of_year.to_numpy() / 58) + 0.5 * (TIMES.day == 1) + 0.6 * (weekday & ~off)
        logs += 0.3 * (promo == "sale") - 0.2 * (np.roll(promo, 2) == "sale") - (number + 0.5) * np.log(price)
        logs += 0.1 * np.abs(heat) + 0.3 * pd.Series(heat).rolling(8, 1).mean().to_numpy()
        logs += (
            1.5 * (np.arange(count) % 20 == 0)
            + 0.2 * np.sin(np.arange(count) * np.pi / 10)
            + 0.5 * (TIMES.isin(FAIRS.start) & (name == "a"))
        )
        y = 100 * np.exp(logs + rng.normal(0, 0.03, count))
        promo[number::37] = "shut"
        y[(promo == "shut") | ((TIMES.day == 28) & (TIMES < "2022-03"))] = 0
        balance = 20 * heat + rng.normal(size=count)
        y[[20, 21, 805, 811, 812]], price[0], price[[90, 790, 808]] = np.nan, np.nan, 150
        y[DAYS:] = balance[DAYS:] = np.nan
        columns = {"y": y, "balance": balance, "promo": promo, "price": price * 10**number, "heat": heat}
        tables.append(pd.DataFrame({"unique_id": name, "ds": TIMES, "country": country, **columns}))
    return pd.concat(tables, ignore_index=True)


def panel(table):
    roles = {"future": ["promo", "price", "heat"], "static": "country", "holidays": "country", "events": FAIRS}
    return rc.Panel(table, target=["y", "balance"], **roles)


@cache
def fitted():
    return RegressedWalk(H).fit(panel(rows()).until(TIMES[FITTED - 1]))


@pytest.fixture(autouse=True)
def without_warnings_of_the_mistyped_prices():
    with warnings.catch_warnings(action="ignore", category=rc.DataWarning):
        yield


def test_the_fixture_has_every_kind_of_term():
    sales, balance = fitted().predictor_.regression.targets
    kinds = {terms.Curve, terms.Indicators, terms.Harmonics, terms.Phases, terms.MarkedDays, terms.EventSpans}
    assert set(map(type, sales.terms)) == kinds and len(sales.closures.terms) == 2
    assert any(getattr(term, "window", 1) > 1 for term in sales.terms) and sales.measures["price"].mistakes
    assert sales.multiplicative and not balance.multiplicative


def test_a_loaded_model_equals_the_fitted_one(tmp_path):
    fitted().save(tmp_path / "m")
    data = panel(rows())
    pd.testing.assert_frame_equal(rc.load(tmp_path / "m").predict(data), fitted().predict(data), check_exact=True)


def test_the_stream_equals_predict_in_any_chunks():
    data, seen = panel(rows()), 0
    stream = fitted().stream(data.until(TIMES[0]))
    for end in (1, 2, 9, 10, 400, 804, 807, 808, 813, 850):
        found = stream.update(rows()[rows().ds.between(TIMES[seen + 1], TIMES[end])])
        pd.testing.assert_frame_equal(found, fitted().predict(data.until(TIMES[end])), rtol=1e-9)
        seen = end


def test_nothing_after_an_origin_changes_its_forecast():
    spoiled = rows().copy()
    spoiled.loc[(spoiled.ds > TIMES[FITTED + 9]) & spoiled.y.notna(), ["y", "balance"]] = 1000
    tested = rc.backtest(RegressedWalk(H), panel(spoiled), start=TIMES[FITTED])
    expected = fitted().predict(panel(rows()).until(TIMES[FITTED + 9]))
    np.testing.assert_allclose(tested[tested.origin == TIMES[FITTED + 9]][COLUMNS], expected[COLUMNS], rtol=1e-9)


@pytest.mark.parametrize("names", ["abc", "xyz"])
def test_onnx_equals_predict_for_known_and_new_series(names, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    rc.export_onnx(fitted(), tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    table, first, end = rows().replace({"unique_id": dict(zip("abc", names, strict=True))}), 0, 825
    wide = {column: table[column].to_numpy().reshape(3, -1) for column in table}
    inputs = {f"target.{name}": wide[name][:, first:end] for name in ("y", "balance")}
    inputs |= {f"future.{name}": wide[name][:, first : end + H] for name in ("promo", "price", "heat")}
    inputs |= {f"static.{name}": wide[name][:, 0] for name in ("country", "unique_id")}
    inputs["time"] = wide["ds"][:, first : end + H].astype("datetime64[us]").astype(np.int64)
    for each in filter(lambda each: each.name.startswith("state."), session.get_inputs()):
        inputs[each.name] = np.zeros([3, *each.shape[1:]], each.type[7:-1].replace("double", "float64"))
    known = table[table.ds.between(TIMES[first], TIMES[end + H - 1])].copy()
    known.loc[known.ds >= TIMES[end], ["y", "balance"]] = np.nan
    found = np.stack([each.ravel() for each in session.run(COLUMNS, inputs)], axis=1)
    np.testing.assert_allclose(found, fitted().predict(known)[COLUMNS], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("count", [4, 40])
def test_a_model_of_any_number_of_series_exports(count, tmp_path):
    rng = np.random.default_rng(0)
    series, step = np.indices((count, 100 + H)).reshape(2, -1)
    price = rng.uniform(1, 2, len(step))
    y = np.where(step < 100, 100 / price * rng.lognormal(0, 0.03, len(step)), np.nan)
    table = pd.DataFrame({"unique_id": series, "ds": step, "y": y, "price": price})
    model = RegressedWalk(H).fit(rc.Panel(table, future="price"))
    rc.export_onnx(model, tmp_path / "m.onnx")
    inputs = {"target.y": y.reshape(count, -1)[:, :100], "future.price": price.reshape(count, -1)}
    found = Runner(tmp_path / "m.onnx", count)(inputs | {"static.unique_id": np.arange(count).astype(str)})
    np.testing.assert_allclose(found["forecast"].ravel(), model.predict().forecast, rtol=1e-6)


def test_the_parts_of_an_explanation_add_up():
    parts = fitted().explain()
    assert {"fair", "holidays", "promo", "price", "day of month"} <= set(parts.part)
    sums = parts.groupby(["series", "target", "time"], sort=False).effect.sum()
    np.testing.assert_allclose(sums, fitted().predict().forecast, rtol=1e-9, atol=1e-9)


def test_a_series_forecast_does_not_depend_on_whether_the_others_share_its_times():
    def of_a(table):
        return fitted().predict(panel(table), keep_ended=True).query("series == 'a'")[COLUMNS]

    ragged = rows()[(rows().unique_id != "b") | (rows().ds >= TIMES[30])].copy()
    ragged.loc[(ragged.unique_id == "c") & (ragged.ds > TIMES[DAYS - 3]), ["y", "balance"]] = np.nan
    np.testing.assert_allclose(of_a(ragged), of_a(rows()), rtol=1e-9)
