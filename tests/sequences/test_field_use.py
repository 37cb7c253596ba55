"""Classifiers on other people, long recordings, and sensors that fail."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_runs import Runner
from samples import long_table, waves
from sequence_models import BRIEF, MODELS, assert_same, fitted, outputs, own_frames, video
from sklearn.model_selection import GroupKFold, cross_validate

import recurra as rc
from recurra.sequences.groups import dealt
from recurra.sequences.smoothing import smoothed

RNG = np.random.default_rng


def people(count, seed):
    """Each person has a pattern of their own, and a label that has nothing to do with it."""
    rng, groups = RNG(seed), np.arange(count).repeat(6)
    return rng.normal(size=(count, 24, 1))[groups] + rng.normal(0, 0.1, (len(groups), 24, 1)), groups % 2, groups


def recording(seed, stretches=12, steps=160):
    """Two channels, whose period changes from one stretch to the next."""
    rng, y = RNG(seed), (np.arange(stretches) % 3).repeat(steps)
    angles = (2 * np.pi / np.array([4, 8, 16])[y]).cumsum()
    return np.sin(angles[:, None] + [0, 1]) + np.array([1, 5]) + rng.normal(0, 0.2, (len(y), 2)), y


@pytest.fixture(scope="module")
def model():
    return rc.SequenceClassifier(training=BRIEF).fit(*recording(0), window=32)


def test_with_groups_a_model_knows_that_it_has_only_learned_the_people():
    (X, y, groups), new = people(24, 0), people(24, 1)[0]
    naive, grouped = (rc.SequenceClassifier(training=BRIEF).fit(X, y, groups=each) for each in (None, groups))
    assert grouped.predict_proba(new).max(axis=1).mean() < 0.65
    assert grouped.predict_proba(X).max(axis=1).mean() < 0.9 < naive.predict_proba(X).max(axis=1).mean()


@settings(derandomize=True, max_examples=30)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=40), st.integers(2, 5))
def test_a_group_lies_in_one_fold_and_the_folds_have_as_many(groups, count):
    folds = pd.Series(dealt(np.array(groups), np.arange(len(groups)) % 3, count, RNG(0))).groupby(groups)
    assert (folds.nunique() == 1).all()
    assert np.ptp(np.bincount(folds.first(), minlength=count)) <= 1


def test_groups_come_through_routing_or_from_a_column():
    (X, y), groups = waves(12), np.arange(12) // 3
    model, table = rc.SequenceClassifier(training=BRIEF), long_table(X, y)
    table["subject"] = table.id.str[1:].astype(int) // 3
    wanted = model.clone().fit(X, y, groups=groups).predict_proba(X)
    assert_same(model.clone().fit(table, groups="subject").predict_proba(X), wanted)
    assert "If 'subject' names a person" in " ".join(model.clone().fit(table).notes_)
    assert_same(model.clone().fit(rc.Sequences(table, group="subject")).predict_proba(X), wanted)
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"params": {"groups": groups}, "return_estimator": True, "return_indices": True}
        found = cross_validate(model.set_fit_request(groups=True), X, y, cv=GroupKFold(2), **options)
    rows = found["indices"]["train"][0]
    direct = model.clone().fit([X[i] for i in rows], y[rows], groups=groups[rows])
    assert_same(found["estimator"][0].predict_proba(X), direct.predict_proba(X))
    for bad, message in ((groups[1:], "each of the 12"), ([None, *groups[1:]], "Sequence 0 has no group")):
        with pytest.raises(rc.InputError, match=message):
            model.fit(X, y, groups=bad)
    with pytest.raises(rc.InputError, match=r"'a', row .* the group changes within case 'c00'"):
        model.fit(table, groups="a")


def test_windows_over_a_recording_are_those_cut_by_hand(model):
    x, y = recording(1, 3)
    table, starts = model.predict_table(x, window=32, stride=20), np.arange(0, len(x) - 31, 20)
    assert_same(table.filter(like="p_").to_numpy(), model.predict_proba([x[at : at + 32] for at in starts]))
    assert (table.start.tolist(), table.end.tolist()) == ((starts + 1).tolist(), (starts + 32).tolist())
    assert np.mean(table.prediction == y[starts + 16]) > 0.9
    assert model.predict_table([x[:20], x[:48]], window=32).id.tolist() == [0, 1, 1]
    for options in ({"stride": 2}, {"window": 0}, {"window": 8, "stride": 0.5}):
        with pytest.raises(rc.InputError, match=r"window|stride"):
            model.predict_table([x], **options)


def test_windows_of_a_table_have_its_times_and_their_steps_mean_response():
    x, y = recording(0, 3, 40)
    table = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=120, freq="s"), "a": x[:, 0], "label": y})
    model = rc.SequenceRegressor(training=BRIEF).fit(table, window=16, stride=8)
    np.testing.assert_allclose(model.compare(table, window=16, stride=8).actual, table.label.rolling(16).mean()[15::8])
    found = model.predict_table(table, window=16, stride=8)
    assert (found.start.tolist(), found.end.tolist()) == (table.time[:105:8].tolist(), table.time[15::8].tolist())


def test_by_default_a_stream_reads_as_much_as_training_did(model):
    (x, y), stream = recording(1, 6), model.stream()
    found = np.array([stream.update(chunk, proba=True) for chunk in np.split(x, 30)])
    assert_same(found, model.predict_proba(x.reshape(30, 32, 2)))
    assert np.mean(found.argmax(axis=1) == y[::32]) > 0.95


@pytest.mark.parametrize("name", ["default", "bilstm", "own frames"])
def test_a_stream_with_a_window_and_a_stride_in_any_chunks(name, tmp_path):
    model, case = fitted(name), np.concatenate(MODELS[name][1]()[0][3:12])
    stream, cuts = model.stream(window=6, stride=4), [1, 3, 6, 7, 9, 10, 23, 25]
    for start, end in zip([0, *cuts], cuts, strict=False):
        last = end if end < 6 else end - (end - 6) % 4
        assert_same([stream.update(case[start:end], proba=True)], outputs(model, [case[max(0, last - 6) : last]]))
        stream.save(tmp_path / "state")
        stream = model.stream(window=6, stride=4, resume=tmp_path / "state")
    with pytest.raises(rc.InputError, match="holds at most"):
        model.stream(window=10**12)
    with pytest.raises(rc.InputError, match="another window"):
        model.stream(window=5, resume=tmp_path / "state")


@pytest.mark.parametrize("fault", [np.nan, 0, 9.81, 1 / 9.81, 1000])
def test_a_dead_sensor_or_other_units_give_the_classes_shares_and_a_warning(model, fault):
    X = recording(1, 3)[0].reshape(-1, 32, 2)
    assert model.predict_proba(X).max(axis=1).min() > 0.9
    X[..., 1] *= fault
    for predict in (lambda: model.predict_proba(X), lambda: model.stream().update(X[0], proba=True)):
        with pytest.warns(rc.DataWarning, match="Channel '1' reads"):
            assert np.abs(predict() - 1 / 3).max() < 0.1


def test_a_few_missing_or_wild_readings_are_no_fault(model):
    X = recording(1, 3)[0].reshape(-1, 32, 2)
    X[:, 3:9, 0], X[:, 20, 1] = np.nan, 20
    assert model.predict_proba(X).max(axis=1).mean() > 0.7


def test_steps_are_steadied_and_a_sensor_that_dies_is_named_in_predict_a_stream_and_onnx(tmp_path):
    def noisy(seed):
        y = np.arange(3000) // 250 % 2
        return pd.DataFrame({"flow": y + RNG(seed).normal(0, 0.6, len(y)), "label": y})

    model, new = rc.SequenceClassifier(rc.Linear(), rc.Training(steps=300, members=1), "step").fit(noisy(0)), noisy(1)
    predicted = model.predict(new)[0]
    assert np.count_nonzero(np.diff(predicted)) < 2 * 11
    assert np.mean(predicted == new.label) > 0.9  # one step alone can tell 0.8
    new.loc[2600:, "flow"] = 0
    rc.export_onnx(model, tmp_path / "m.onnx")
    run, stream, chunks = (
        Runner(tmp_path / "m.onnx", 1),
        model.stream(),
        np.split(new[["flow"]].to_numpy(), [2, 9, 2700]),
    )
    with pytest.warns(rc.DataWarning, match="'flow'"):
        wanted = model.predict_proba(new)[0]
        assert_same(np.vstack([stream.update(chunk, proba=True) for chunk in chunks]), wanted)
    assert_same(np.vstack([run({"x": chunk[None]})["probabilities"][0] for chunk in chunks]), wanted)
    assert np.abs(wanted[-250:] - 0.5).max() < 0.05


def test_steps_without_a_label_do_not_hide_the_delay_of_a_long_average():
    y = np.arange(3000) // 50 % 2
    x, sparse = y + RNG(0).normal(0, 0.6, len(y)), np.where(np.arange(3000) % 5, y, None)
    model = rc.SequenceClassifier(rc.Linear(), rc.Training(steps=300, members=1), "step").fit([x], [sparse])
    assert 1 < model.targets_.span < 32


def test_the_moving_average_is_that_of_pandas():
    chances = RNG(0).dirichlet(np.ones(3), 16)
    found = smoothed(torch.from_numpy(chances)[None], {}, 8)[0][0]
    np.testing.assert_allclose(found, pd.DataFrame(chances).ewm(span=8).mean(), atol=1e-6)


def test_a_frozen_image_module_is_unchanged_run_once_and_stored_once(tmp_path):
    (X, y), frames, seen = video(), own_frames().requires_grad_(False), []
    frames.register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
    model = rc.SequenceClassifier(training=BRIEF, frames=frames).fit(X, y)
    assert sum(seen) == sum(map(len, X)) + 1  # and one to find its width
    model.train_further(X, y, steps=2).save(tmp_path / "m")
    loaded = rc.load(tmp_path / "m", frames=own_frames())
    torch.testing.assert_close(loaded.frames_.module.state_dict(), frames.state_dict(), rtol=0, atol=0)
    assert not [name for name in loaded.members_.state_dict() if "reader" in name]
    rc.export_onnx(loaded, tmp_path / "m.onnx")
    graph = Runner(tmp_path / "m.onnx", 1)({"x": X[5][None].astype(np.float32)})["probabilities"]
    assert_same([graph[0], loaded.stream().update(X[5], proba=True)], model.predict_proba([X[5]] * 2))


def test_the_frozen_part_of_an_image_module_keeps_its_batch_norm():
    frames = torch.nn.Sequential(own_frames().requires_grad_(False), torch.nn.Conv2d(2, 2, 1))
    trained = rc.SequenceClassifier(training=BRIEF, frames=frames).fit(*video()).members_.first.reader.module
    torch.testing.assert_close(trained[0].state_dict(), frames[0].state_dict(), rtol=0, atol=0)
    assert not torch.equal(trained[1].weight, frames[1].weight)
