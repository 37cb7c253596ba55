"""Models with an output at each step hold up on new runs, and do not lose to a model of single rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from sequence_models import faulty_runs, field_recordings, fitted
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import f1_score

import recurra as rc
from recurra.sequences.classes import Classes
from recurra.sequences.responses import Responses
from recurra.sequences.trees import Trees

SHORT = rc.Training(steps=60, members=1)
RNG = np.random.default_rng


def f1(model, X, y):
    return f1_score(np.concatenate(y), np.concatenate(model.predict(X)))


def test_a_fault_is_found_in_runs_at_operating_points_that_training_never_saw():
    model = rc.SequenceClassifier(training=SHORT, output="step").fit(*faulty_runs(20, seed=0))
    assert f1(model, *faulty_runs(10, seed=1)) > 0.9


def test_departures_are_from_the_mean_of_the_values_so_far():
    encoding, x = fitted("step alarms").encoding_, field_recordings()[0][2]
    values = pd.DataFrame(encoding.normalised(torch.from_numpy(x)).numpy())
    wanted = np.arcsinh((values - values.expanding().mean()) * encoding.departure_factor).fillna(0)
    assert (encoding.departure_factor > 0).tolist() == [False, True]
    np.testing.assert_allclose(encoding.advance(torch.from_numpy(x)[None], {})[0][0, :, -2:], wanted, atol=1e-5)


def test_a_rare_rule_on_single_rows_is_learned_as_well_as_by_boosting():
    X, new = RNG(0).normal(size=(2, 10, 500, 4))
    y, truth = ((x[..., 0] > 1.3) & (x[..., 2] < -0.7) for x in (X, new))
    rows = HistGradientBoostingClassifier().fit(np.vstack(X), y.ravel()).predict(np.vstack(new))
    model = rc.SequenceClassifier(training=SHORT, output="step").fit(X, y)
    assert f1(model, new, truth) > f1_score(truth.ravel(), rows) - 0.02


@pytest.mark.parametrize("classes", [None, 2, 3])
def test_trees_are_as_accurate_as_scikit_learns_boosting(classes):
    x, new = RNG(0).normal(size=(2, 5000, 3)).astype(np.float32)
    y, truth = (each[:, 0] * each[:, 1] for each in (x, new))
    if classes:
        y, truth = (np.digitize(each, [-0.2, 0.4][: classes - 1]) for each in (y, truth))
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    theirs = kind(learning_rate=0.2, max_iter=50).fit(x, y).predict(new)
    ours = Trees.fit(x, y[:, None], np.ones(len(x)), (Classes if classes else Responses).fit(y)).scores(new)
    if classes:
        assert np.mean(ours.argmax(axis=1) == truth) > np.mean(theirs == truth) - 0.01
    else:
        assert np.std(ours[:, 0] - truth) < 1.1 * np.std(theirs - truth)


def test_trees_follow_newer_rows_and_a_class_that_they_never_saw_is_unlikely():
    x, ones = RNG(0).normal(size=(400, 1)).astype(np.float32), np.ones(400)
    values, classes = Responses.fit(x), Classes.fit(np.arange(3))
    assert 0.5 < np.mean(Trees.fit(x, x, ones, values).refitted(x, x + 1, ones, values).scores(x) - x) < 1
    assert set(Trees.fit(x, 2.0 * (x > 0), ones, classes).scores(x).argmax(axis=1)) == {0, 2}
    assert set(Trees.fit(x, 0 * x + 1, ones, classes).scores(x).argmax(axis=1)) == {1}


@pytest.mark.slow
def test_pump_faults_in_runs_held_out_from_the_training_file(shared):
    X, y = rc.read_sequences(shared.parent / "cases" / "pump_train.parquet", id="run", label="anomaly")
    kept = [i for i in range(len(X)) if i % 3 != 1]
    model = rc.SequenceClassifier(output="step").fit([X[i] for i in kept], [y[i] for i in kept])
    assert model.score_by_class(X[1::3], y[1::3]).f1[1] > 0.8
