import numpy as np
import pytest
import sklearn.base

import recurra as rc


@pytest.mark.slow
def test_unseen_digit_strings_are_reversed(tmp_path):
    rng = np.random.default_rng(0)
    X = list(dict.fromkeys("".join(map(str, rng.integers(10, size=rng.integers(3, 8)))) for _ in range(3000)))
    y = [string[::-1] for string in X]
    model = sklearn.base.clone(rc.EncoderDecoder()).fit(X[300:], y[300:])
    predicted = model.predict(X[:300])
    assert np.mean(np.array(predicted) == y[:300]) == model.score(X[:300], y[:300]) >= 0.99
    model.save(tmp_path / "m")
    assert [rc.load(tmp_path / "m").predict([x])[0] for x in X[:5]] == predicted[:5]


def test_words_and_tokens_come_out_as_they_went_in():
    X, training = ["one", "two cats", "nothing at all"] * 5, rc.Training(steps=80)
    for y in (["un", "deux chats", ""], [["Un"], ["Deux", "chats"], ["Rien"]]):
        model = rc.EncoderDecoder(training=training).fit(X, y * 5)
        assert model.predict(X[:3]) == y
        assert model.train_further(X, y * 5, steps=5).predict(X[:3]) == y


def test_a_vector_gives_a_sequence_of_its_own_length():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(3, 8, 300), rng.uniform(-1, 1, 300)]
    y = [100 + slope * np.arange(length) for length, slope in X]
    model = rc.VectorToSequence().fit(X[50:], y[50:])
    assert [each.shape for each in model.predict(X[:50])] == [each.shape for each in y[:50]]
    assert model.score(X[:50], y[:50]) > 0.97
    assert max(map(len, model.set_params(max_length=2).predict(X[:50]))) == 2


def test_bad_input():
    with pytest.raises(rc.InputError, match="X has 2 sequences, but y has 1"):
        rc.EncoderDecoder().fit(["a", "b"], ["c"])
    with pytest.raises(rc.InputError, match=r"\(cases, features\)"):
        rc.VectorToSequence().fit(np.zeros((2, 3, 4)), ["a", "b"])
    with pytest.raises(rc.InputError, match="Recurrent"):
        rc.EncoderDecoder(rc.WaveNet()).fit(["a"], ["b"])
