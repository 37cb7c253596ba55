import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from onnx_runs import Runner
from samples import frame, quick, seasonal, waves
from sequence_models import BRIEF

import recurra as rc

ROWS = frame(seasonal(130))


@pytest.fixture(autouse=True)
def model(tmp_path):
    ROWS.to_csv(tmp_path / "all.csv", index=False)
    model = quick(2, season=7).fit(ROWS[:100])
    model.save(tmp_path / "m")
    return model


def assert_ends_with(found, expected):
    found = pd.read_csv(io.StringIO(found)) if isinstance(found, str) else found
    pd.testing.assert_frame_equal(found[-2:].reset_index(drop=True), expected, atol=1e-4)


def test_predict_and_export(run, model):
    assert_ends_with(run("predict m").out, model.predict())
    assert_ends_with(run("predict m all.csv").out, model.predict(ROWS))
    assert run("export m m.onnx").code == 0
    np.testing.assert_allclose(
        Runner("m.onnx", 1)({"target.y": ROWS.y.to_numpy()[None]})["forecast"][0, 0], model.predict(ROWS).forecast, 1e-5
    )
    assert "all.csv is not a Recurra model file" in run("predict all.csv").err


@pytest.mark.parametrize("first", [0, 100])
def test_stream_goes_on_from_the_training_data_or_starts_afresh(run, model, first):
    result = run("stream m", "\ufeff" + ROWS[first:].to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"))
    assert (result.code, len(result.out.splitlines())) == (0, 1 + 2 * (130 - first))
    assert ("starts afresh" in result.err) == (first == 0)
    assert_ends_with(result.out, model.predict(ROWS))


def test_stream_keeps_its_state_and_passes_over_bad_lines(run, model):
    lines = ROWS.to_json(orient="records", lines=True, double_precision=15).splitlines()
    assert run("stream m --state s", "\n".join(lines[100:110])).code == 0
    result = run(
        "stream m --state s", "\n".join([lines[109], "{oops", '{"unique_id": "a", "ds": 111, "y": [1]}', *lines[110:]])
    )
    assert result.code == 2
    assert [line[:14] for line in result.err.splitlines()] == [
        "Error in row 1",
        "Error in row 2",
        "Error in row 3",
        "Error: 3 of th",
    ]
    assert_ends_with(pd.DataFrame(map(json.loads, result.out.splitlines())), model.predict(ROWS))


def test_the_last_training_day_sent_again_is_refused_and_changes_nothing(run, model):
    result = run("stream m --state s", ROWS[99:101].to_csv(index=False))
    assert (result.code, "Error in row 2" in result.err, "late or repeated" in result.err) == (2, True, True)
    assert_ends_with(model.stream(resume="s").predict(), model.predict(ROWS[:101]))


def test_a_series_is_reset_when_asked(run):
    rows = pd.concat([frame(seasonal(50), 1), frame(seasonal(50, seed=1), 2)])
    model = rc.SeasonalNaive(2, 7).fit(rows)
    model.save("two")
    assert "no series '3'" in run("stream two --state s --reset 3").err
    assert run("stream two --state s --reset 2").code == 0
    assert model.stream(resume="s").series == [1]
    assert run("stream two --state s", rows[60:80].to_csv(index=False)).code == 0
    np.testing.assert_allclose(
        model.stream(resume="s").predict().hi_80[2:], model.predict(rows[60:80].assign(unique_id="new")).hi_80
    )
    assert run("stream two --state s --reset-all").code == 0
    assert model.stream(resume="s").series == []


def test_stream_answers_at_once_keeps_its_state_to_itself_and_survives_a_kill(run, tmp_path, model):
    command = [sys.executable, "-m", "recurra", "stream", "m", "--state", "s"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for row in ROWS[100:103].to_dict("records"):
            print(json.dumps(row), file=process.stdin, flush=True)
            assert [json.loads(process.stdout.readline())["time"] for _ in range(2)] == [row["ds"] + 1, row["ds"] + 2]
        second = run("stream m --state ./s", ROWS[103:105].to_csv(index=False))
        assert (second.code, second.out, "Another stream is using s" in second.err) == (2, "", True)
        process.kill()
    assert_ends_with(model.stream(resume=tmp_path / "s").predict(), model.predict(ROWS[:103]))
    assert_ends_with(run("stream m --state s", ROWS[103:].to_csv(index=False)).out, model.predict(ROWS))


def test_stream_of_a_classifier(run):
    X, y = waves(9)
    model = rc.SequenceClassifier(training=BRIEF).fit(X, y)
    model.save("c")
    for header in (True, False):
        found = pd.read_csv(
            io.StringIO(run("stream c", pd.DataFrame(X[0], columns=["u", "v"]).to_csv(index=False, header=header)).out)
        )
        assert len(found) == len(X[0])
        np.testing.assert_allclose(found.filter(like="p_")[-1:], model.predict_proba(X[:1]), atol=1e-4)


def test_a_classifiers_stream_takes_a_window_and_a_forecasters_takes_corrections(run, model):
    X, y = waves(9)
    classifier = rc.SequenceClassifier(training=BRIEF).fit(X, y)
    classifier.save("c")
    found = pd.read_csv(
        io.StringIO(run("stream c --window 12", pd.DataFrame(X[0]).to_csv(index=False, header=False)).out)
    )
    np.testing.assert_allclose(found.filter(like="p_")[-1:], classifier.predict_proba([X[0][-12:]]), atol=1e-4)
    assert "Only a classifier" in run("stream m --window 12").err
    corrected = ROWS[:100].assign(y=ROWS.y.mask(ROWS.ds == 98, 90))
    assert_ends_with(run("stream m --revise", corrected[97:98].to_csv(index=False)).out, model.predict(corrected))


def test_monitor_has_an_exit_code_for_cron(run):
    calm = run("monitor m all.csv --json --out timeline.csv")
    assert (calm.code, json.loads(calm.out)[0]["alarm"], len(pd.read_csv("timeline.csv"))) == (0, False, 30)
    ROWS.assign(y=ROWS.y + (ROWS.ds > 110) * np.random.default_rng(0).normal(0, 50, 130)).to_csv(
        "drifted.csv", index=False
    )
    drifted = run("monitor m drifted.csv")
    assert (drifted.code, "Drift alarm since" in drifted.out) == (3, True)
