"""`predict`, the backtest, a loaded model, the stream and ONNX Runtime give the same numbers."""

import warnings
from functools import cache

import holidays
import numpy as np
import pandas as pd
import pytest
from forecasters import MODELS, H, own_module, panel
from onnx_runs import Runner
from samples import frame, quick, seasonal, shop
from single_steps import assert_steps_equal_predict, rough

import recurra as rc

COLUMNS = ["forecast", "lo_80", "hi_80", "lo_95", "hi_95", "median"]
STREAMING = [name for name in MODELS if name not in ("bidirectional", "dense")]
EXPORTED = [name for name in STREAMING if name not in ("sarima", "ets")]
QUICK = ("seasonal naive", "lstm")
pytestmark = pytest.mark.filterwarnings("ignore::recurra.FallbackWarning", "ignore::recurra.DataWarning")


@cache
def rows():
    table = shop(130, ahead=H)
    day = (table.ds - table.ds.min()).dt.days
    table.loc[day.isin([20, 21, 97, 103, 104, 105]), "y"] = np.nan
    table.loc[day.isin([0, 40, 99]), "visits"] = np.nan
    table.loc[day == 110, "promo"] = "never seen"
    return table


@cache
def fitted(name):
    return MODELS[name].clone().fit(panel(MODELS[name], rows()).until("2020-03-30"))


def day(number):
    return rows().ds.min() + pd.Timedelta(days=number)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_the_one_that_was_saved(name, tmp_path):
    model = fitted(name)
    model.save(tmp_path / "m")
    loaded = rc.load(tmp_path / "m", own_module if name == "own module" else None)
    assert repr(loaded) == repr(model)
    pd.testing.assert_frame_equal(loaded.predict(), model.predict(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.predict(rows()), model.predict(rows()), check_exact=True)
    if name in STREAMING:
        model.stream().save(tmp_path / "state")
        for stream in (loaded.stream(), loaded.stream(resume=tmp_path / "state")):
            assert_same(stream.update(rows()[rows().ds > "2020-03-30"]), model.predict(rows()))


@pytest.mark.parametrize("name", STREAMING)
def test_the_stream_equals_predict_in_any_chunks(name):
    model, data = fitted(name), panel(MODELS[name], rows())
    stream, seen = model.stream(data.until(day(1))), 1
    for end in (2, 3, 9, 10, 17, 90, 96, 98, 106, 107, 129):
        new = rows()[rows().ds.between(day(seen + 1), day(end))]
        assert_same(stream.update(new), model.predict(data.until(day(end))))
        seen = end


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in EXPORTED]
)
def test_onnx_equals_predict_in_any_chunks(name, tmp_path):
    shops = "a" if EXPORTED.index(name) % 2 else "abc"
    model, table = fitted(name), rows()[rows().unique_id.isin(list(shops))]
    rc.export_onnx(model, tmp_path / "m.onnx")
    run, seen = Runner(tmp_path / "m.onnx", len(shops)), 0
    wide = {column: table[column].to_numpy().reshape(len(shops), -1) for column in table}
    off = [[when + pd.Timedelta(days=shift) in holidays.US() for shift in (0, -1, 1)] for when in table.ds]
    for end in (1, 2, 39, 40, 97, 130):
        inputs = {f"{role}.{name}": wide[name][:, seen:end] for role in ("target", "past") for name in ("y", "visits")}
        inputs |= {f"future.{name}": wide[name][:, seen : end + H] for name in ("promo", "price")}
        inputs["time"] = wide["ds"][:, seen : end + H].astype("datetime64[us]").astype(np.int64)
        inputs["holidays"] = np.float32(off).reshape(len(shops), -1, 3)[:, seen : end + H]
        outputs, seen = run(inputs | {"static.kind": wide["kind"][:, 0]}), end
        if end > 1:
            expected = model.predict(panel(model, table).until(day(end - 1)))
            np.testing.assert_allclose(
                np.stack([outputs[each].ravel() for each in COLUMNS], 1), expected[COLUMNS], 1e-4, 1e-4
            )


@pytest.mark.parametrize(("name", "reason"), [("bidirectional", "reads backwards"), ("dense", "at random")])
def test_what_cannot_stream_says_why(name, reason, tmp_path):
    for call in (fitted(name).stream, lambda: rc.export_onnx(fitted(name), tmp_path / "m.onnx")):
        with pytest.raises(rc.InputError, match=reason):
            call()


@pytest.mark.slow
@pytest.mark.parametrize(
    "network", [rc.Recurrent("lstm", 16), rc.Recurrent("rnn", 16), rc.WaveNet((1, 2), 8), rc.Dense(8)], ids=repr
)
def test_all_agree_and_stay_accurate_after_100_000_steps(network, tmp_path):
    data = frame(y := seasonal(100_600))
    model = quick(2, network, steps=100, season=7).fit(data[:600])
    tested = rc.backtest(model, data, start=601, every=2)
    errors = (tested.actual - tested.forecast).abs()
    assert errors[-5000:].mean() < 1.1 * errors[:5000].mean()

    stream = model.stream(data[:50_000])
    size = sum(part.nbytes for part in stream.contents()["state"].values())
    stream.update(data[50_000:-202])
    for value in y[-202:-2]:
        stepped = stream.step(value)
    assert sum(part.nbytes for part in stream.contents()["state"].values()) == size
    rc.export_onnx(model, tmp_path / "m.onnx")
    run = Runner(tmp_path / "m.onnx", 1)
    *_, outputs = (run({"target.y": part[None]}) for part in np.array_split(y[:-2], 7))
    expected = model.predict(data[:-2])[COLUMNS]
    np.testing.assert_allclose(stepped[0, 0], expected[COLUMNS[:-1]], rtol=0, atol=1e-4)
    for found in (np.stack([outputs[name].ravel() for name in COLUMNS], 1), tested[COLUMNS][-2:]):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


@pytest.mark.slow
def test_further_training_learns_a_new_regime_and_recalibrates():
    rng = np.random.default_rng(0)
    y = np.zeros(2400)
    for t in range(1, len(y)):
        y[t] = (0.9 if t < 600 else -0.9) * y[t - 1] + rng.normal()
    data = frame(y + 50)
    model = rc.Forecaster(1, rc.Recurrent(), training=rc.Training(steps=200), season=1).fit(data[:600])
    stream, encoding = model.stream(), model.predictor_.main.encoding

    def judged():
        return rc.score(rc.monitor(model, data, start=2001).timeline, []).iloc[0]

    before, held = judged(), stream.predict()
    after = model.train_further(data[:2000]) and judged()
    assert after.mae < 0.5 * before.mae
    assert 0.72 < after.coverage_80 < 0.88
    assert model.predictor_.main.encoding is encoding
    assert_same(stream.predict(), held)
    with warnings.catch_warnings(action="error"):
        assert "too few new steps" in model.train_further(data[:2010]).notes_[-1]


@pytest.mark.parametrize("name", STREAMING)
def test_a_long_run_of_single_steps_equals_predict(name):
    data = panel(MODELS[name], rough(rows(), day(70), negative=name != "linear"))
    assert_steps_equal_predict(fitted(name), data, 60)
