"""`recurra anomalies` and `recurra fill`."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import frame, seasonal

import recurra as rc


@pytest.fixture
def readings(run):
    y = seasonal(200)
    y[[0, 90, 91]], y[150] = np.nan, 500
    days = pd.date_range("2024-01-01", periods=200)
    data = pd.concat([frame(y, "<b>a").assign(ds=days), frame(seasonal(200, seed=1), "b").assign(ds=days)])
    data.to_csv("readings.csv", index=False)
    return data


def test_fill_writes_every_step_and_the_observed_values_to_the_last_digit(run, readings):
    result = run("fill readings.csv --level 90")
    found = pd.read_csv(io.StringIO(result.out), converters={"value": float})
    assert "Filled 3 of 400 values." in result.err
    assert list(found)[3:] == ["value", "filled", "lo_90", "hi_90"]
    assert found.value[~found.filled].tolist() == readings.y.dropna().tolist()
    assert "is an input" in run("fill readings.csv --out readings.csv").err


def test_anomalies_writes_the_scores_and_a_report(run, readings):
    result = run("anomalies readings.csv --threshold 10 --out scores.parquet --report scores.html")
    assert "Found 1 unusual value among 397, in 1 incident." in result.err
    np.testing.assert_allclose(pd.read_parquet("scores.parquet").score, rc.anomalies(readings).score)
    page = Path("scores.html").read_text(encoding="utf-8")
    assert "There is 1 incident, in 1 of 2 series." in page
    assert "The most unusual: 30 May 2024 in &lt;b&gt;a, with 500" in page
    assert "<b>a" not in page


def test_a_report_says_so_if_nothing_is_unusual(run):
    frame(seasonal(5000)).to_csv("long.csv", index=False)
    assert run("anomalies long.csv --threshold 100 --report long.html").code == 0
    assert "Nothing is unusual in 4,988 values." in Path("long.html").read_text(encoding="utf-8")


def test_a_stream_answers_lines_as_the_batch_would_and_keeps_its_state(run, readings):
    readings[readings.index < 148].to_csv("history.csv", index=False)
    first, second = (readings[readings.index.isin(days)].sort_index(kind="stable") for days in ([148, 149], [150]))
    command = "anomalies history.csv --stream --state state"
    found = pd.read_csv(io.StringIO(run(command, first.to_csv(index=False)).out))
    lines = second.astype({"ds": str}).to_json(orient="records", lines=True)
    result = run(command, lines + lines.splitlines()[0])
    assert (result.code, result.err.count("late or repeated")) == (2, 1)
    found = pd.concat([found, pd.DataFrame(map(json.loads, result.out.splitlines()))])
    expected = rc.anomalies(readings).query("'2024-05-28' <= time <= '2024-05-30'").sort_values("time", kind="stable")
    np.testing.assert_allclose(found.score, expected.score, atol=1e-3, rtol=1e-3)
    assert found.unusual.tolist() == [False] * 4 + [True, False]


def test_a_stretch_or_a_file_can_be_the_normal_and_the_detector_is_saved(run, readings):
    readings[readings.ds <= "2024-04-30"].to_csv("normal.csv", index=False)
    run("anomalies readings.csv --normal normal.csv --false-alarm-rate 1e-5 --incidents found.csv --out first.csv")
    run("anomalies readings.csv --normal-until 2024-04-30 --false-alarm-rate 1e-5 --save detector --out second.csv")
    assert Path("first.csv").read_bytes() == Path("second.csv").read_bytes()
    found = pd.read_csv("found.csv").drop(columns="score")
    assert found.to_numpy().tolist() == [["<b>a", *["2024-05-30"] * 3, "y"]]
    np.testing.assert_allclose(pd.read_csv("first.csv").score, rc.load("detector").predict(readings).score, atol=1e-5)
    assert "is an input" in run("anomalies readings.csv --normal normal.csv --incidents normal.csv").err

    line = "unique_id,ds,y\nb,2024-07-19,900\n"
    for command in ("stream detector", "anomalies readings.csv --normal normal.csv --stream"):
        assert pd.read_csv(io.StringIO(run(command, line).out)).unusual.tolist() == [True]


@pytest.mark.parametrize(
    "options",
    [
        "--state state",
        "--stream --out scores.csv",
        "--threshold 0",
        "--save detector",
        "--threshold 4 --normal-until 2024-04-30",
    ],
)
def test_options_that_cannot_be_honoured_are_refused(run, readings, options):
    result = run(f"anomalies readings.csv {options}")
    assert result.code == 2
    assert options.split()[0].lstrip("-") in result.err
