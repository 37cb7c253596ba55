"""The bank's views and its readout against other implementations, and what each of them is there for."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import optimize, signal
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut

import recurra as rc
from recurra.sequences import ridge
from recurra.sequences.bank import features_of
from recurra.sequences.ridge import FeatureBlocks, RidgeProblem, Weighing
from recurra.sequences.views import IntervalSums, Shapelets, Spectra

RNG = np.random.default_rng
BRIEF = rc.Training(steps=5)


def inputs(steps, seed=0):
    """Two channels of values, and two that stand for their changes."""
    return RNG(seed).normal(size=(steps, 4)).astype(np.float32)


def test_spectra_are_welchs():
    x, view = inputs(129), Spectra([32], 2)
    padded = np.pad(x[:, 2:].astype(float), ((31, 0), (0, 0)))
    window = np.hanning(34)[1:-1]
    frames = signal.spectrogram(padded.T, 1, window, noverlap=24, detrend=False, return_onesided=False)[2]
    power = frames[:, :17].sum(axis=2) * (window**2).sum() / len(x)
    np.testing.assert_allclose(features_of([view], [x])[0], np.log(power).ravel(), atol=1e-4)


def test_a_shapelets_feature_is_the_distance_to_its_best_match():
    view, x = Shapelets.draw([inputs(90, 1)], 90, 1, RNG(0)), inputs(70)
    found = features_of([view], [x])[0].reshape(len(view.dilations), 4, -1)
    for scale, dilation in enumerate(view.dilations):
        padded = np.pad(x[:, 0].astype(float), (11 * dilation - 1, 0))
        stretches = sliding_window_view(padded, 11 * dilation)[:: max(1, dilation // 2)]
        taps = stretches.reshape(len(stretches), 11, dilation).mean(axis=2)
        for form, own in enumerate((taps, taps - taps.mean(axis=1, keepdims=True))):
            np.testing.assert_allclose(found[scale, form], cdist(own, view.shapes[scale, form]).min(axis=0), 1e-5)


def test_intervals_are_summed_from_the_start():
    x = inputs(8)
    found = features_of([IntervalSums([0, 3, 6, 9, 12], 2)], [x])[0].reshape(4, 4)
    np.testing.assert_allclose(found, [*np.add.reduceat(x, [0, 3, 6]), np.zeros(4)], atol=1e-6)


@settings(max_examples=20, derandomize=True)
@given(typical=st.integers(1, 200), chunks=st.lists(st.integers(1, 70), min_size=1, max_size=4))
def test_views_give_the_same_in_any_chunks_and_beside_a_longer_case(typical, chunks):
    x = inputs(sum(chunks))
    shapelets = Shapelets.draw([inputs(typical, 1)], typical, 2, RNG(0))
    for view in (shapelets, Spectra.suiting(typical, 2), IntervalSums.suiting(typical, 2)):
        state, count = {}, 0
        for chunk in torch.from_numpy(x)[None].split(chunks, dim=1):
            found, state = view.advance(chunk, state, None)
            count += chunk.shape[1]
            state["count"] = torch.tensor([count])
        assert found.shape[1] == len(view.traits)
        np.testing.assert_allclose(found[0], features_of([view], [x, inputs(300)])[0], 1e-5, 1e-5)


def problem():
    x = RNG(0).normal(size=(30, 48)).astype(np.float32)
    y = x[:, :2] + x[:, 2:4] + RNG(1).normal(0, 0.3, (30, 2))
    return RidgeProblem(x, y, np.tile([0.5, 1.5], 15), np.arange(30) // 4)


def test_the_readout_and_its_left_out_scores_are_ridge_regressions():
    (x, y, weights, groups), weighing = problem(), Weighing(RNG(2).dirichlet(np.ones(48)), 0.3)
    scaled = x * np.sqrt(weighing.features)
    coefficients, intercept = problem().solved(weighing)
    wanted = Ridge(0.3).fit(scaled, y, weights).predict(scaled)
    np.testing.assert_allclose(x @ coefficients + intercept, wanted, atol=1e-3)
    for train, test in LeaveOneGroupOut().split(x, groups=groups):
        wanted = Ridge(0.3).fit(scaled[train], y[train], weights[train]).predict(scaled[test])
        np.testing.assert_allclose(problem().left_out(weighing)[test], wanted, atol=1e-3)


def test_the_weighing_follows_its_true_gradient_to_the_block_that_matters(monkeypatch):
    minimize = optimize.minimize

    def checking(loss, start, **options):
        at = RNG(3).normal(size=len(start))
        slopes = [(loss(at + step)[0] - loss(at - step)[0]) / 0.02 for step in 0.01 * np.eye(len(at))]
        np.testing.assert_allclose(loss(at)[1], slopes, atol=0.01)
        return minimize(loss, start, **options)

    monkeypatch.setattr(ridge.optimize, "minimize", checking)
    blocks = FeatureBlocks.of([[("signal",)] * 6, [("noise", "a")] * 21 + [("noise", "b")] * 21], [1, 3])
    assert problem().tuned(blocks, np.arange(30) > 3).features[:6].sum() > 0.9


def test_two_cases_of_each_slow_cycle_are_enough_whatever_its_phase():
    rng = RNG(0)
    harmonics = rng.normal(0, 0.1, (12, 5)) + np.eye(5)[0]

    def cycles(count):
        y = np.arange(count) % 12
        angles = (np.linspace(0, 9, 400) + rng.uniform(0, 7, (count, 1)))[..., None] * np.arange(1, 6)
        return (np.sin(angles) * harmonics[y, None]).sum(axis=2) + rng.normal(0, 0.01, (count, 400)), y

    assert rc.SequenceClassifier(training=BRIEF).fit(*cycles(24)).score(*cycles(48)) > 0.95


def test_with_one_case_of_each_class_the_bank_decides_alone():
    X = RNG(0).normal(size=(8, 60)).cumsum(axis=1)
    model = rc.SequenceClassifier(training=BRIEF).fit(X, np.arange(8))
    assert model.targets_.blend[0] == 0
    assert model.score(X + RNG(1).normal(0, 0.2, X.shape), np.arange(8)) == 1
