"""What the estimators can learn, and that they learn nothing from noise."""

import numpy as np
import pytest
import torch
from samples import waves
from scipy import signal
from sequence_models import fitted, numbers

import recurra as rc

ONE = rc.Training(steps=200, members=1)
RNG = np.random.default_rng


def test_an_lstm_recalls_a_symbol_after_200_steps_and_an_rnn_does_not():
    def task(count, rng):
        symbols, y = rng.integers(4, 8, (count, 220)), rng.integers(4, size=count)
        symbols[np.arange(count), rng.integers(10, 20, count)] = y
        return np.eye(8)[symbols], y

    lstm, rnn = (
        rc.SequenceClassifier(rc.Recurrent(cell, 32), ONE, readout="last")
        .fit(*task(400, RNG(0)))
        .score(*task(200, RNG(1)))
        for cell in ("lstm", "rnn")
    )
    assert (lstm > 0.97, rnn < 0.5) == (True, True)


def test_video_is_classed_by_the_order_of_its_frames():
    def clips(count, rng):
        y = rng.integers(2, size=count)
        return [(np.eye(6)[:, None, :, None] + rng.normal(0, 0.1, (6, 4, 6, 1)))[:: 1 - 2 * k] for k in y], y

    model, (X, y), rng = rc.SequenceClassifier(training=ONE).fit(*clips(40, RNG(0))), clips(300, RNG(1)), RNG(2)
    assert model.score(X, y) > 0.95
    assert 0.4 < model.score([rng.permutation(clip) for clip in X], y) < 0.6


def test_padded_frames_never_reach_the_image_module():
    seen = []

    class Spy(torch.nn.BatchNorm2d):
        def forward(self, frames):
            seen.append(frames.abs().amin().item())
            return super().forward(frames)

    X, settings = [np.full((1 + i, 2, 2, 1), 1.0 + i) for i in range(8)], {"normalization": "none", "frames": Spy(1)}
    rc.SequenceClassifier(training=rc.Training(steps=3), **settings).fit(X, np.arange(8) % 2)
    assert min(seen) >= 1


def test_chunks_carry_the_state():
    """The label is given only after the chunk that showed it."""
    y = RNG(0).integers(2, size=80)
    X = np.zeros((80, 12, 1))
    X[:, 0, 0] = 2 * y - 1
    ys = [[None] * 4 + [label] * 8 for label in y]
    assert rc.SequenceClassifier(rc.Recurrent(), ONE, "step", batching=rc.Batching(4)).fit(X, ys).score(X, ys) == 1


def test_one_long_sequence_is_learned_in_windows_and_holds_far_beyond_them():
    x = RNG(0).normal(size=40_000)
    y = signal.lfilter([1], [1, -0.8], x)
    model = rc.SequenceRegressor(training=ONE, output="step").fit([x[:3000]], [y[:3000]])
    assert np.std((model.predict([x])[0] - y)[-5000:]) < 0.15 * y.std()


def test_noise_gives_the_mean_and_the_class_shares():
    rng = RNG(0)
    X, new = rng.normal(size=(2, 120, 20, 1))
    regressor = rc.SequenceRegressor(training=ONE).fit(X, y := rng.normal(50, 10, 120))
    assert np.abs(regressor.predict(new) - y.mean()).max() < 3
    assert "close to it" in regressor.notes_[0]
    shares = rc.SequenceClassifier(training=ONE).fit(X, np.arange(120) % 4 == 0).predict_proba(new)[:, 1]
    assert np.abs(shares - 0.25).mean() < 0.12


@pytest.mark.parametrize("how", ["class_weight", "sample_weight"])
def test_weights_decide_between_classes_that_look_alike(how):
    X, y = np.tile(np.arange(5.0), (40, 1)), np.where(np.arange(40) < 30, "common", "rare")
    model = rc.SequenceClassifier(training=rc.Training(steps=60, members=1))
    assert model.fit(X, y).predict(X[:1]) == ["common"]
    model.set_params(class_weight={"rare": 9} if how == "class_weight" else None)
    assert model.fit(X, y, 1 + 8 * (y == "rare") if how == "sample_weight" else None).predict(X[:1]) == ["rare"]


def test_scaling_comes_from_the_training_data_and_units_do_not_matter():
    X, y = waves(12)
    model = rc.SequenceClassifier(training=rc.Training(steps=10))
    plain, scaled = (model.clone().fit([x * size + shift for x in X], y) for size, shift in ((1, 0), (2.0**-40, 0)))
    np.testing.assert_allclose(
        [plain.encoding_.mean, 1 / plain.encoding_.factor], [np.vstack(X).mean(0), np.vstack(X).std(0)]
    )
    np.testing.assert_allclose(scaled.predict_proba([x * 2.0**-40 for x in X]), plain.predict_proba(X), atol=1e-4)


def test_given_embeddings_carry_over_to_words_that_training_never_showed():
    vectors = {"good": [1, 0], "Fine": [0.9, 0], "bad": [-1, 0], "awful": [-0.9, 0], "film": [0, 1]}
    model = rc.SequenceClassifier(training=ONE, text=rc.Text(embeddings=vectors, trainable=False))
    model.fit(["A good film.", "A bad film."] * 10, ["yes", "no"] * 10)
    assert list(model.predict(["fine film", "AWFUL film!"])) == ["yes", "no"]
    assert model.predict_proba(["", "unheard of"]).shape == (2, 2)


def test_gates_are_those_of_the_equations():
    model = fitted("stack")
    found, layer = model.activations(numbers()[0][:1])[0], model.members_[0].backbone.layers[0]
    reference = torch.nn.LSTM(layer.input_size, 7)
    reference.load_state_dict(layer.state_dict())
    hidden, (_, cell) = reference.requires_grad_(False)(torch.from_numpy(found["input"]))
    i, f, g, o, c = (
        found[f"lstm1.{name}"] for name in ("input_gate", "forget_gate", "candidate", "output_gate", "cell")
    )
    for ours, expected in (
        (found["lstm1"], hidden),
        (found["lstm1.hidden"], hidden),
        (c[-1:], cell),
        (o * np.tanh(c), hidden),
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-4)
    np.testing.assert_allclose(c[1:], f[1:] * c[:-1] + i[1:] * g[1:], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "least"), [("japanese_vowels", 0.97), ("basic_motions", 1)])
def test_defaults_on_public_data(shared, folder, least):
    train, test = (rc.read_sequences(next(shared.glob(f"{folder}/*{part}.ts"))) for part in ("TRAIN", "TEST"))
    assert rc.SequenceClassifier().fit(*train).score(*test) >= least
