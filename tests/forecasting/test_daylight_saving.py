"""A daily pattern keeps to the local clock when that is put forward or back."""

import numpy as np
import pandas as pd
import pytest
from onnx_runs import Runner

import recurra as rc

NO_STEPS = rc.Training(steps=0)


def office(first, last, freq="h", zone="Europe/Berlin", clock=None):
    """A table with a step up from 08:00 to 18:00 on working days, and its values without noise."""
    times = pd.date_range(first, last, freq=freq, tz=zone)
    kept = times.tz_convert(clock or zone)
    truth = 200 + 200.0 * ((kept.hour >= 8) & (kept.hour < 18) & (kept.day_of_week < 5))
    return pd.DataFrame({"ds": times, "y": truth + np.random.default_rng(0).normal(0, 4, len(times))}), truth


@pytest.mark.parametrize(
    ("job", "horizon"),
    [
        (("2024-01-15", "2024-04-03"), 144),  # the change lies ahead
        (("2024-01-15", "2024-04-04"), 48),
        (("2023-08-15", "2023-11-13", "30min", "America/New_York"), 336),
        (("2024-01-15", "2024-04-12", "30min", "Australia/Lord_Howe"), 300),  # by half an hour
        (("2023-08-15", "2024-04-03", "h", "Europe/Berlin", "UTC"), 144),  # the autumn showed that it ignores the clock
    ],
)
def test_the_forecast_keeps_to_the_clock_that_the_data_does(job, horizon):
    table, truth = office(*job)
    found = rc.Forecaster(horizon, training=NO_STEPS).fit(table[:-horizon]).predict()
    np.testing.assert_allclose(found.forecast, truth[-horizon:], rtol=0.15)  # an hour off is 50% off


@pytest.fixture(scope="module")
def autumn():
    table, _ = office("2024-09-20", "2024-10-31")
    table["twice"] = 2 * table.y.mask(table.index < 30)
    return table, rc.Forecaster(40, training=NO_STEPS).fit(rc.Panel(table[:860], target=["y", "twice"]))


def test_a_stream_of_a_loaded_model_agrees_across_the_change(autumn, tmp_path):
    table, model = autumn
    model.save(tmp_path / "m")
    stream = rc.load(tmp_path / "m").stream()
    for row in range(860, 930):
        found = stream.update(table.iloc[row].to_dict())
        if row % 10 == 0:
            pd.testing.assert_frame_equal(found, model.predict(table[: row + 1]), rtol=1e-4)


@pytest.mark.slow
def test_onnx_agrees_across_the_change(autumn, tmp_path):
    table, model = autumn
    rc.export_onnx(model, tmp_path / "m.onnx")
    run, seen = Runner(tmp_path / "m.onnx", 1), 0
    clock = table.ds.dt.tz_localize(None).to_numpy("datetime64[us]").astype(np.int64)
    for end in (880, 892, 925):
        inputs = {f"target.{name}": table[name].to_numpy()[None, seen:end] for name in ("y", "twice")}
        outputs, seen = run(inputs | {"time": clock[None, seen : end + 40]}), end
        np.testing.assert_allclose(outputs["hi_80"].ravel(), model.predict(table[:end]).hi_80, rtol=1e-4)


def test_a_change_of_the_clock_is_no_anomaly_and_hides_none():
    table, _ = office("2024-02-01", "2024-04-20")
    table.loc[table.ds == "2024-03-31 12:00", "y"] = 500
    scores = rc.anomalies(table)
    assert list(scores[scores.unusual & (scores.time > "2024-03")].time.astype(str)) == ["2024-03-31 12:00:00+02:00"]
    streamed = rc.anomaly_stream(table[:1400]).update(table[1400:])
    np.testing.assert_allclose(streamed.score, scores.score[1400:], atol=1e-2)


@pytest.mark.parametrize("gap", ["2024-03-28", "2024-04-02", "2024-10-27", "2024-10-27 02:00:00+01", "2024-10-29"])
def test_a_gap_near_the_change_is_filled_by_the_clock(gap):
    table, truth = office("2024-02-01", "2024-12-01")
    hidden = table.ds.astype(str).str.startswith(gap)
    both = pd.concat([table[500:].assign(unique_id="a"), table.assign(unique_id="b", y=table.y.mask(hidden))])
    found = rc.fill(both).query("series == 'b'")
    assert list(found.filled) == list(hidden) and hidden.any()
    np.testing.assert_allclose(found.value[found.filled], truth[hidden], rtol=0.08)
    np.testing.assert_array_equal(found.value[~found.filled], table.y[~hidden])
