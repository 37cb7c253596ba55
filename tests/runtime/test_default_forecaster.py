"""The default forecaster gives the same numbers in `predict`, the backtest, a loaded model, the stream and ONNX."""

from functools import cache
from unittest import mock

import holidays
import numpy as np
import pandas as pd
import pytest
from onnx_runs import Runner
from samples import frame, seasonal
from single_steps import assert_steps_equal_predict, rough

import recurra as rc
from recurra.forecasting.methods import default
from recurra.forecasting.methods.weights import Weigher
from recurra.forecasting.predictors.combining import Blend
from recurra.forecasting.predictors.corrector.predictor import Trust

H, DAYS, FITTED = 5, 860, 800
COLUMNS = ["forecast", "lo_80", "hi_80", "lo_95", "hi_95", "median"]
KINDS = ["no steps", "corrected", "two targets"]


@cache
def rows():
    """Three shops with a yearly cycle, a payday, holidays, gaps, and each its own response to the price."""
    rng, days, parts = np.random.default_rng(0), pd.date_range("2020-01-01", periods=DAYS + H), []
    closed = days.isin(pd.to_datetime(list(holidays.US(years=[2020, 2021, 2022]))))
    for i, name in enumerate("abc"):
        price, promo = rng.uniform(1, 2, len(days)), rng.choice(["none", "sale"], len(days), p=[0.8, 0.2])
        calendar = 0.3 * np.sin(days.day_of_year / 58) + 0.5 * (days.day == 1) - 0.8 * closed
        y = seasonal(len(days), seed=i) * np.exp(calendar.to_numpy() + 0.3 * (promo == "sale")) * price ** -(i + 0.5)
        y *= np.where(np.roll(promo, 2) == "sale", 0.8, 1) * np.roll(price, 1) ** 0.3
        promo[i::37] = "shut"
        y[(promo == "shut") | ((days.day == 28) & (days < "2022-03"))] = 0
        visits = y + rng.normal(size=len(y))
        y[[20, 21, 805, 811, 812]], visits[[0, 1, 40, 806]], price[[0, 50]] = np.nan, np.nan, np.nan
        y[DAYS:] = visits[DAYS:] = np.nan
        parts.append(frame(y, name, visits=visits, promo=promo, price=price, kind="xxy"[i]).assign(ds=days))
    return pd.concat(parts, ignore_index=True)


def day(number):
    return rows().ds.min() + pd.Timedelta(days=number)


@cache
def data(kind):
    roles = {"target": ["y", "visits"]} if kind == "two targets" else {"past": "visits"}
    return rc.Panel(rows(), future=["promo", "price"], static="kind", holidays="US", **roles)


@cache
def fitted(kind):
    model = rc.Forecaster(H, training=rc.Training(steps=20 * (kind != "no steps")))
    with (
        mock.patch.object(Weigher, "trust", lambda *_: Trust(0.5, 0.75, 0.5, 0.75)),
        mock.patch.object(default, "share_of_the_second", lambda *_: 0.4 * (kind == "corrected")),
    ):
        return model.fit(data(kind).until(day(FITTED - 1)))


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-4)


def test_the_fixture_has_every_part():
    said = fitted("corrected").composition_
    for part in ("corrector", "price", "promo", "time of year", "holidays", "month"):
        assert part in said
    blended = [isinstance(fitted(kind).predictor_.inner, Blend) for kind in KINDS]
    assert blended == [False, True, False]
    assert fitted("no steps").pipeline().reads.series == ("a", "b", "c")


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_carries_its_own_weights(kind, tmp_path):
    (model := fitted(kind)).save(tmp_path / "m")
    model.stream().save(tmp_path / "state")
    loaded = rc.load(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size > 2e6
    assert (repr(loaded), loaded.notes_) == (repr(model), model.notes_)
    pd.testing.assert_frame_equal(loaded.predict(data(kind)), model.predict(data(kind)), check_exact=True)
    for stream in (loaded.stream(), loaded.stream(resume=tmp_path / "state")):
        assert_same(stream.update(rows()[rows().ds >= day(FITTED)]), model.predict(data(kind)))


@pytest.mark.parametrize("kind", KINDS)
def test_the_stream_equals_predict_in_any_chunks(kind):
    model = fitted(kind)
    stream, seen = model.stream(data(kind).until(day(0))), 0
    for end in (1, 2, 9, 10, 400, 804, 807, 813, 814):
        new = rows()[rows().ds.between(day(seen + 1), day(end))]
        assert_same(stream.update(new), model.predict(data(kind).until(day(end))))
        seen = end


@pytest.mark.parametrize("kind", [KINDS[0], *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS[1:])])
def test_onnx_equals_predict_in_any_chunks(kind, tmp_path):
    rc.export_onnx(model := fitted(kind), tmp_path / "m.onnx")
    run, seen = Runner(tmp_path / "m.onnx", 3), 0
    wide = {column: rows()[column].to_numpy().reshape(3, -1) for column in rows()}
    wide["price"] = pd.DataFrame(wide["price"]).interpolate(axis=1).to_numpy()  # as a panel does, and a graph does not
    off = np.float32(
        [
            [when + pd.Timedelta(days=by) in holidays.US() for by in (0, -1, 1)]
            for when in wide["ds"][0].astype("M8[s]").tolist()
        ]
    )
    for end in (3, 4, 809, 830):
        inputs = {f"{role}.{name}": wide[name][:, seen:end] for role in ("target", "past") for name in ("y", "visits")}
        inputs |= {f"future.{name}": wide[name][:, seen : end + H] for name in ("promo", "price")}
        inputs |= {f"static.{name}": wide[name][:, 0] for name in ("kind", "unique_id")}
        inputs["time"] = wide["ds"][:, seen : end + H].astype("datetime64[us]").astype(np.int64)
        outputs, seen = run(inputs | {"holidays": np.stack([off[seen : end + H]] * 3)}), end
        expected = model.predict(data(kind).until(day(end - 1)))[COLUMNS]
        np.testing.assert_allclose(np.stack([outputs[each].ravel() for each in COLUMNS], 1), expected, 1e-4, 1e-4)


def test_the_backtest_equals_predict_and_nothing_after_an_origin_changes_it():
    model, spoiled = rc.Forecaster(H, training=rc.Training(steps=0)), rows().copy()
    spoiled.loc[(spoiled.ds > day(FITTED + 9)) & spoiled.y.notna(), ["y", "visits"]] = 1000
    roles = {"past": "visits", "future": ["promo", "price"], "static": "kind", "holidays": "US"}
    tested, other = (rc.backtest(model, rc.Panel(each, **roles), start=day(FITTED)) for each in (rows(), spoiled))
    early = tested.origin <= day(FITTED + 9)
    np.testing.assert_allclose(tested[early][COLUMNS], other[early][COLUMNS], rtol=1e-6)
    whole = rc.Panel(rows(), **roles)
    expected = model.fit(whole.until(day(FITTED - 1))).predict(whole.until(day(FITTED + 9)))
    np.testing.assert_allclose(tested[tested.origin == day(FITTED + 9)][COLUMNS], expected[COLUMNS], rtol=1e-4)


def test_a_long_stream_keeps_its_size_and_equals_predict_which_reads_only_the_end():
    table = frame(y := seasonal(20_000))
    model = rc.Forecaster(H, season=7, training=rc.Training(steps=0)).fit(table[:300])
    stream = model.stream(table[:300])
    size = sum(part.nbytes for part in stream.contents()["state"].values())
    stream.update(table[300:-20])
    *_, stepped = (stream.step(value) for value in y[-20:])
    assert sum(part.nbytes for part in stream.contents()["state"].values()) == size
    np.testing.assert_allclose(stepped[0, 0], model.predict(table)[COLUMNS[:-1]], rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_run_of_single_steps_equals_predict(kind):
    table = rough(rows(), day(FITTED))
    assert_steps_equal_predict(fitted(kind), rc.Panel.like(table, data(kind).schema), FITTED - 10)
