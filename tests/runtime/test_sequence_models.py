"""A classifier's or regressor's `predict`, stream and ONNX graph give the same numbers."""

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx_runs import Runner
from samples import long_table, waves
from sequence_models import BRIEF, MODELS, assert_same, fitted, outputs

import recurra as rc

WHOLE = ("bilstm", "own module")
CUTS = [1, 2, 4, 5, 11, 18]


def long_case(name):
    X = MODELS[name][1]()[0]
    return [*" ".join(X).split(), "unheard"] if name == "text" else np.concatenate(X[1:8])


def expected(model, case, start, end):
    whole = outputs(model, [case[:end]])[0]
    return whole[start:] if model.output == "step" else whole


def numeric(model, found):
    return found if hasattr(model, "classes_") else model.targets_.predictions(found)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in WHOLE])
def test_streams_in_any_chunks_and_at_different_points(name, tmp_path):
    model, case = fitted(name), long_case(name)
    stream = model.stream(window="all")
    stream.update(case[:3], "ahead")
    for start, end in zip([0, *CUTS], [*CUTS, len(case) - 3], strict=True):
        found = stream.update([case[start:end], case[start + 3 : end + 3]], ["new", "ahead"], proba=True)
        for ours, shift in zip(found, (0, 3), strict=True):
            assert_same(
                [numeric(model, ours).ravel()], [expected(model, case, start + shift, end + shift).ravel()], 1e-4
            )
        stream.save(tmp_path / "state")
        stream = model.stream(window="all", resume=tmp_path / "state")
    stream.reset("new")
    assert stream.series == ["ahead"]
    assert np.array_equal(stream.update(case[:4], "new"), model.predict([case[:4]])[0]) or not hasattr(
        model, "classes_"
    )


@pytest.mark.parametrize("name", MODELS)
def test_onnx_in_any_chunks(name, tmp_path):
    model, case, batch = fitted(name), long_case(name), 1 + 3 * (len(name) % 2)
    rc.export_onnx(model, tmp_path / "m.onnx")
    run, cuts = Runner(tmp_path / "m.onnx", batch), [] if name in WHOLE else CUTS
    dtype = {"text": object, "video": np.float32, "numbers": float}[model.encoding_.kind]
    for start, end in zip([0, *cuts], [*cuts, len(case) - 3], strict=True):
        found, *_ = run({"x": np.array([case[i:][start:end] for i in range(batch)], dtype)}).values()
        assert_same(
            [numeric(model, row) for row in found], [expected(model, case[i:], start, end) for i in range(batch)], 1e-4
        )
    assert bool(run.state) == (name not in WHOLE)


@pytest.mark.parametrize(
    ("name", "reason"), [("bilstm", "bidirectional .* end of a sequence"), ("own module", "no state")]
)
def test_what_cannot_stream_says_why(name, reason):
    with pytest.raises(rc.InputError, match=reason):
        fitted(name).stream()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["step alarms", "pooled gru"])
def test_all_agree_after_100_000_steps(name, tmp_path):
    model, case = fitted(name), np.resize(long_case(name), (100_003, 2))
    rc.export_onnx(model, tmp_path / "m.onnx")
    stream, run = model.stream(window="all"), Runner(tmp_path / "m.onnx", 1)
    for part in np.split(case, [1, 40_000, 99_990]):
        found = stream.update(part, proba=True), run({"x": part[None]})["probabilities"][0]
    assert_same(found, [expected(model, case, 99_990, len(case))] * 2, 1e-4)
    assert ("LSTM" in {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}) == (name == "step alarms")


@pytest.mark.parametrize("name", ["responses", "step values", "step responses"])
def test_intervals_are_the_same_in_a_stream_a_table_and_onnx(name, tmp_path):
    model, case = fitted(name), long_case(name)[:30]
    rc.export_onnx(model, tmp_path / "m.onnx")
    graph, table = Runner(tmp_path / "m.onnx", 1)({"x": case[None]}), model.predict_table([case])
    for level in (80, 95):
        wanted = [part[0] for part in (model.predict([case]), *model.predict_interval([case], level))]
        assert (np.diff([wanted[1], wanted[0], wanted[2]], axis=0) >= 0).all()
        assert_same(model.stream().update(case, level=level), wanted, 1e-4)
        for key, values in zip(["prediction", f"lo_{level}", f"hi_{level}"], wanted, strict=True):
            assert_same([graph[key].ravel(), table.filter(like=key).to_numpy().ravel()], [values.ravel()] * 2, 1e-4)


def test_a_threshold_is_kept_in_a_file_a_stream_and_onnx(tmp_path):
    model, case = fitted("step alarms"), long_case("step alarms")
    model.save(tmp_path / "m")
    rc.export_onnx(loaded := rc.load(tmp_path / "m"), tmp_path / "m.onnx")
    chances = model.predict_proba([case])[0]
    wanted = np.where(chances[:, 1] <= 0.7, 2 * (chances[:, 2] > chances[:, 0]), 1)  # class 1 is the commonest
    assert model.expert_ is not None
    for found in (
        loaded.predict([case])[0],
        loaded.stream().update(case),
        Runner(tmp_path / "m.onnx", 1)({"x": case[None]})["class"][0],
    ):
        assert found.tolist() == wanted.tolist()


@pytest.mark.parametrize("name", ["default", "stack", "pooled gru", "wavenet", "step alarms", "step responses"])
def test_many_lone_steps_equal_one_call(name):
    model, case = fitted(name), long_case(name)[::-1][-90:]  # with gaps, and any wild reading, after the first steps
    stream = model.stream(window="all")
    found = [stream.update(step, proba=True) for step in case]
    ours = np.array(found) if model.output == "step" else found[-1]
    assert_same([ours], [expected(model, case, 0, len(case))], 1e-4)


def test_single_steps_gaps_and_bad_steps():
    model, x = fitted("step values"), long_case("step values")[10:20].copy()
    x[4:7] = np.nan
    stream, wanted = model.stream(), model.predict([x])[0]
    found = [stream.update(x[t], time=t) for t in (0, 1, 2, 3, 7)]
    for bad, time in ((x[7], 7), (x[7], 5), (x[8], 10**9), (x[8, :1], 8), (["a", "b"], 8), ([np.inf, 0], 8)):
        with pytest.raises(rc.InputError):
            stream.update(bad, time=time)
    np.testing.assert_allclose([*found, *stream.update(x[8:])], wanted[[0, 1, 2, 3, 7, 8, 9]], atol=1e-4)


def test_rows_of_a_long_table():
    table = long_table(*waves(6)).query("time != 11")
    model = rc.SequenceClassifier(training=BRIEF, output="step").fit(table)
    stream, wanted = model.stream(table[table.time < 11]), model.predict_table(table)
    with pytest.raises(rc.InputError, match="'c00' is late or repeated"):
        stream.update(table[table.time > 9])
    found = stream.update(table[table.time > 11].drop(columns="label"))
    pd.testing.assert_frame_equal(found, wanted[wanted.time > 11].reset_index(drop=True), atol=1e-4)


def test_a_row_with_next_years_date_is_refused_and_later_rows_are_not():
    table = long_table(*waves(6))
    table["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.time, "D")
    model, rows = rc.SequenceClassifier(rc.Linear(), BRIEF, "step").fit(table), table[table.id == "c00"]
    stream = model.stream(rows[:10])
    with pytest.raises(rc.InputError, match="Correct the time"):
        stream.update(rows[10:11].assign(time=pd.Timestamp("2025-01-11")))
    np.testing.assert_allclose(stream.update(rows[10:]).p_fast, model.predict_table(rows).p_fast[10:], atol=1e-5)
