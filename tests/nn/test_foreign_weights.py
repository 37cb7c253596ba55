"""Layers from Keras' and MATLAB's weights, against those libraries' equations in NumPy."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.io import loadmat, savemat
from scipy.special import expit

from recurra import nn

X = np.random.default_rng(0).normal(size=(2, 6, 3)).astype(np.float32)


def weights(*shapes):
    return [np.random.default_rng(i).normal(size=shape) for i, shape in enumerate(shapes)]


def hard(x):
    return (0.2 * x + 0.5).clip(0, 1)


def lstm(x, kernel, recurrent, bias, gate=expit):
    h, c, found = np.zeros((2, 4)), 0, []
    for step in x.swapaxes(0, 1):
        i, f, g, o = np.hsplit(step @ kernel + h @ recurrent + bias, 4)
        c = gate(f) * c + gate(i) * np.tanh(g)
        h = gate(o) * np.tanh(c)
        found.append(h)
    return np.stack(found, axis=1)


def gru(kernel, recurrent, bias, order, after):
    h, found, (first, second) = np.zeros((2, 4)), [], np.r_[bias.ravel(), np.zeros(12)][:24].reshape(2, 12)
    for step in X.swapaxes(0, 1):
        a, b = (dict(zip(order, np.hsplit(v, 3), strict=True)) for v in (step @ kernel + first, h @ recurrent + second))
        r, z = expit(a["r"] + b["r"]), expit(a["z"] + b["z"])
        h = z * h + (1 - z) * np.tanh(a["h"] + (r * b["h"] if after else (r * h) @ recurrent[:, 8:]))
        found.append(h)
    return np.stack(found, axis=1)


def assert_gives(layer, wanted):
    np.testing.assert_allclose(layer(torch.from_numpy(X))[0].detach(), wanted, atol=1e-5)


def matlab(kernel, recurrent, bias, **settings):
    return {"InputWeights": kernel.T, "RecurrentWeights": recurrent.T, "Bias": bias.reshape(-1, 1)} | settings


def test_an_lstm_in_one_direction_and_in_both():
    both = weights((3, 32), (4, 32), (32,))
    forward, backward = ([each[..., half] for each in both] for half in (slice(16), slice(16, None)))
    wanted = np.dstack([lstm(X, *forward), lstm(X[:, ::-1], *backward)[:, ::-1]])
    for source in (forward, matlab(*forward)):
        assert_gives(nn.convert(source), wanted[..., :4])
    for source in (forward + backward, matlab(*both)):
        assert_gives(nn.convert(source), wanted)


@pytest.mark.parametrize(("bias", "after"), [((2, 12), True), ((12,), False)])
def test_keras_grus(bias, after):
    arrays = weights((3, 12), (4, 12), bias)
    assert_gives(nn.convert(arrays), gru(*arrays, "zrh", after))


@pytest.mark.parametrize("mode", ["after", "before", "recurrent-bias-after"])
def test_matlabs_grus_from_a_file(mode, tmp_path):
    arrays = weights((3, 12), (4, 12), (24 if "bias" in mode else 12,))
    savemat(tmp_path / "a.mat", matlab(*arrays, ResetGateMode=f"{mode}-multiplication"))
    assert_gives(nn.convert(loadmat(tmp_path / "a.mat")), gru(*arrays, "rzh", mode != "before"))


def test_a_steeper_hard_sigmoid_is_made_up_for():
    arrays, config = weights((3, 16), (4, 16), (16,)), {"activation": "tanh", "recurrent_activation": "hard_sigmoid"}
    keras_2 = SimpleNamespace(
        get_weights=lambda: arrays, get_config=config.copy, recurrent_activation=hard, go_backwards=False
    )
    for source in (keras_2, matlab(*arrays, GateActivationFunction="hard-sigmoid")):
        assert_gives(nn.convert(source), lstm(X, *arrays, hard))


@pytest.mark.parametrize("source", [[], weights((3, 4), (4, 4)), weights((3, 12), (4, 16)), {"Bias": 0}])
def test_other_weights_are_refused(source):
    with pytest.raises(ValueError, match="Expected"):
        nn.convert(source)
