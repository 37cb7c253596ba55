"""A small classifier or regressor of every kind, with data for it."""

from functools import cache

import numpy as np
import torch
from samples import waves

import recurra as rc

BRIEF = rc.Training(steps=8, members=2)


def own_module(width):
    return torch.nn.GRU(width, 6, batch_first=True, bidirectional=True)


def own_frames():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.BatchNorm2d(2), torch.nn.ReLU())


def numbers():
    X, y = waves(18)
    X[1][3:6, 0] = X[2][0] = np.nan
    return [*X, X[0][:1], X[3][:3]], np.r_[y, y[:2]]


def long_numbers():
    """Long enough that the filter bank skips outputs."""
    X, y = numbers()
    return [np.tile(x, (9, 1)) for x in X], y


def field_recordings():
    """With levels of their own, gaps and a wild reading. The label is a rule on one step, which suits trees."""
    X, _ = numbers()
    X = [x + np.r_[0, 30 * (i % 4)] for i, x in enumerate(X)]
    X[4][2, 1] = 1e9
    return X, [np.digitize(np.nan_to_num(x[:, 0]), [97, 104]) for x in X]


def text():
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(["good", "bad", "a", "film"], 1 + i % 7)) for i in range(20)], np.arange(20) % 2


def video():
    rng = np.random.default_rng(0)
    return [rng.integers(256, size=(1 + i % 6, 6, 5, 3), dtype=np.uint8) for i in range(20)], np.arange(20) % 2


def responses():
    X, _ = numbers()
    return X, np.array([[len(x), np.nanmean(x)] for x in X])


def each_step(make):
    def data():
        X, _ = numbers()
        return X, [make(np.nan_to_num(x, nan=100)) for x in X]

    return data


def faulty_runs(count, seed, steps=700):
    """Runs at operating points far apart. In each, a fault shifts one channel by a few times its noise."""
    rng = np.random.default_rng(seed)
    starts = rng.integers(steps // 4, steps * 3 // 4, (count, 1))
    y = ((np.arange(steps) >= starts) & (np.arange(steps) < starts + steps // 8)).astype(int)
    X = rng.normal(size=(count, steps, 2)) + rng.normal(0, 100, (count, 1, 2))
    X[..., 0] += 4 * y
    return list(X), list(y)


def classifier(network=None, **settings):
    return rc.SequenceClassifier(network, BRIEF, **settings)


def regressor(network=None, **settings):
    return rc.SequenceRegressor(network, BRIEF, **settings)


POOLED = rc.Conv(4, 3, stride=2, pool=2, dilations=(1, 2))
MODELS = {
    "default": (classifier(), numbers),
    "long cases": (classifier(), long_numbers),
    "stack": (classifier(rc.Recurrent("lstm", (7, 5), dropout=0.2), readout="last", normalization="none"), numbers),
    "bilstm": (classifier(rc.Recurrent(hidden=(6, 4), bidirectional=True, conv=POOLED)), numbers),
    "pooled gru": (classifier(rc.Recurrent("gru", 6, layer_norm=True, conv=POOLED), batching=rc.Batching(7)), numbers),
    "rnn": (classifier(rc.Recurrent("rnn", 6, activation="softsign"), batching=rc.Batching("shortest")), numbers),
    "wavenet": (classifier(rc.WaveNet((1, 2), 6, gated=True), readout="max", normalization="zerocenter"), numbers),
    "dense": (classifier(rc.Dense((6, 4)), readout="mean", class_weight="balanced"), numbers),
    "own module": (classifier(own_module), numbers),
    "text": (classifier(text=rc.Text(size=6)), text),
    "video": (classifier(rc.Recurrent(hidden=6)), video),
    "own frames": (classifier(rc.Recurrent(hidden=6, conv=POOLED), frames=own_frames()), video),
    "step labels": (classifier(output="step"), each_step(lambda x: np.where(x[:, 0] > 100, "up", "down"))),
    "step alarms": (classifier(output="step", threshold=0.3), field_recordings),
    "responses": (regressor(filters=True, network=rc.Linear()), responses),
    "step values": (
        regressor(rc.Recurrent(hidden=6, conv=POOLED), output="step", batching=rc.Batching(9)),
        each_step(lambda x: x[:, 0]),
    ),
    "step responses": (regressor(rc.WaveNet((1, 2), 6), output="step"), each_step(lambda x: x)),
}
SUPPLIED = {"own module": {"network": own_module}, "own frames": {"frames": own_frames()}}


@cache
def fitted(name):
    model, data = MODELS[name]
    model = model.clone().fit(*data())
    # So briefly trained, a network would get no share, and a test of it would prove nothing.
    object.__setattr__(model.targets_, "blend", (1.0, 1.0))
    return model


def outputs(model, X):
    """Probabilities or values."""
    return getattr(model, "predict_proba", model.predict)(X)


def assert_same(found, expected, tolerance=1e-5):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
