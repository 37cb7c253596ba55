"""Calibrated probabilities, thresholds, scores by class, and intervals."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sequence_models import fitted, responses
from sklearn import metrics
from stored_sequences import FOLDER, arrays

import recurra as rc
from recurra.sequences.classes import Classes
from recurra.sequences.held_out import HeldOutScores
from recurra.sequences.intervals import ErrorScales
from recurra.sequences.scores import event_scores, scores_by_class

RNG = np.random.default_rng


def rare(count, seed):
    """Scores that are twice too sure and know nothing of how rare the class is, with the true probabilities."""
    rng = RNG(seed)
    chances = special.expit((evidence := rng.normal(0, 1.5, count)) - 4)
    y = (rng.random(count) < chances).astype(np.float32)
    return HeldOutScores(np.c_[-evidence, evidence], None, y[:, None], np.ones(count), False), chances


def calibrated(held):
    return Classes.fit(held.y).with_shares(held.y, held.weights).calibrated(held)


def test_calibration_recovers_the_probabilities_of_a_rare_class():
    new, chances = rare(1000, 1)
    np.testing.assert_allclose(calibrated(rare(40_000, 0)[0]).finish(*new.scores())[:, 1], chances, rtol=0.2)


def test_a_fitted_classifier_is_calibrated_where_a_class_is_rare():
    X, new = RNG(0).normal(size=(2, 20, 500, 1))
    y = RNG(1).random((20, 500)) < special.expit(1.5 * X[..., 0] - 4)
    found = np.array(
        rc.SequenceClassifier(training=rc.Training(steps=100, members=2), output="step").fit(X, y).predict_proba(new)
    )
    truth = special.expit(1.5 * new[..., 0] - 4)
    for these in (found[..., 1] < 0.02, found[..., 1] > 0.1):
        assert found[these, 1].mean() == pytest.approx(truth[these].mean(), rel=0.25)


def test_thresholds_for_f1_and_for_a_recall():
    (held, _), (new, _) = rare(20_000, 0), rare(20_000, 1)
    classes = calibrated(held)
    chances = classes.finish(*held.scores()).numpy()

    def predicted(setting, rows):
        return classes.with_threshold(setting, chances, held.y).predictions(classes.finish(*rows.scores()).numpy())

    precision, recall, _ = metrics.precision_recall_curve(held.y, held.network[:, 1])
    best = (2 * precision * recall / (precision + recall + 1e-12)).max()
    assert metrics.f1_score(held.y, predicted("f1", held)) == pytest.approx(best)
    assert metrics.recall_score(new.y, predicted("recall=0.9", new)) == pytest.approx(0.9, abs=0.03)
    with pytest.raises(rc.InputError, match="too few cases"):
        classes.with_threshold("f1", chances, 0 * held.y)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abd")), min_size=1))
def test_scores_by_class_are_scikit_learns(pairs):
    actual, predicted = np.array(pairs).T
    wanted = metrics.precision_recall_fscore_support(actual, predicted, zero_division=np.nan)
    np.testing.assert_allclose(scores_by_class(actual, predicted)[["precision", "recall", "f1", "n"]].T, wanted)


def test_events_false_alarms_and_delays():
    # The second sequence starts in an event of its own, and has a step with no label in the next.
    actual = np.array([None if c == "?" else c for c in "..xxx...xx" + "xx..x?xx..y"])
    predicted = np.array(list("x...xx.x.." + "x.....xx..."))
    found = event_scores(actual, predicted, np.array([10, 11]), ".")
    wanted = {
        "class": ["x", "y"],
        "events": [4, 1],
        "found": [3, 0],
        "false_alarms": [2, 0],
        "median_delay": [2, np.nan],
    }
    pd.testing.assert_frame_equal(found, pd.DataFrame(wanted))


def test_scales_recover_the_quantiles_of_skewed_errors_that_grow_with_the_prediction():
    values, noise = RNG(0).uniform(-1, 1, 20_000), stats.skewnorm(4, -0.77)
    errors, logs = noise.rvs(20_000, RNG(1)) * np.exp(values), RNG(2).normal(size=(20_000, 2))
    found, at = ErrorScales.fit(values, logs, errors, np.ones(20_000)), np.array([-0.8, 0, 0.8])
    ends = found.scales(torch.from_numpy(at), torch.zeros(3, 2)).numpy() * found.reach(90)
    np.testing.assert_allclose(ends, np.outer(np.exp(at), noise.interval(0.9)), rtol=0.1)


def test_intervals_from_few_errors_still_cover():
    held = []
    for seed in range(30):
        values, errors = RNG(seed).normal(size=(2, 330))
        found = ErrorScales.fit(values[:30], np.zeros((30, 2)), errors[:30], np.ones(30))
        scales = found.scales(torch.from_numpy(values[30:]), torch.zeros(300, 2)).numpy()
        for low, high in ((scales * found.reach(level)).T for level in (80, 99)):
            held.append(np.mean((low <= errors[30:]) & (errors[30:] <= high)))
    assert np.reshape(held, (-1, 2)).mean(axis=0) == pytest.approx([0.82, 0.99], abs=0.04)


@pytest.mark.parametrize("output", ["step", "sequence"])
def test_intervals_cover_and_are_narrower_where_an_input_says_that_noise_is_low(output):
    def data(seed):
        rng = RNG(seed)
        x = rng.normal(size=(500, 8, 2))
        x[..., 1] = rng.integers(2, size=(500, 1))
        y = x[..., 0] + rng.normal(size=(500, 8)) * (0.2 + x[..., 1])
        return x, y if output == "step" else y[:, -1]

    model = rc.SequenceRegressor(
        rc.Dense(16), rc.Training(steps=150), output, readout=None if output == "step" else "last"
    )
    (X, y), model = data(1), model.fit(*data(0))
    low, high = map(np.array, model.predict_interval(X, level=80))
    quiet = X[:, 0, 1] == 0
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.8, abs=0.05)
    assert (high - low)[quiet].mean() < 0.5 * (high - low)[~quiet].mean()


def test_intervals_that_cannot_be_given():
    model, X = fitted("responses"), responses()[0]
    stream = model.stream()
    for level in (0.8, 100, "80"):
        for call in (model.predict_interval, stream.update):
            with pytest.raises(rc.InputError, match="level must be a percentage"):
                call(X if call == model.predict_interval else X[0], level=level)
    assert not stream.series
    with pytest.raises(rc.InputError, match="no intervals"):
        rc.load(FOLDER / "1" / "sequences" / "regressor.recurra").predict_interval(arrays())
