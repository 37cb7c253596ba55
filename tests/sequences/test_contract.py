"""What holds for every classifier and regressor. scikit-learn's own checks skip estimators with no 2-D input."""

import pickle

import numpy as np
import pytest
import sklearn.base
import torch
from samples import quick, shop, waves
from sequence_models import BRIEF, MODELS, SUPPLIED, assert_same, fitted, outputs
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import recurra as rc
from recurra.data.batches import padded
from recurra.nn._padding import fill_padding
from recurra.sequences import learning

every_model = pytest.mark.parametrize("name", MODELS)


@every_model
def test_conventions(name):
    model, (X, y) = MODELS[name][0], MODELS[name][1]()
    copy, settings = sklearn.base.clone(model), repr(model)
    with pytest.raises(NotFittedError):
        copy.predict(X)
    states = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    assert copy.fit(X, y) is copy
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (np.random.get_state()[1] == states[1]).all()  # noqa: NPY002
    assert repr(copy) == settings
    assert getattr(copy, "n_features_in_", None) == (None if name == "text" else X[0].shape[-1])
    assert [np.shape(each) for each in copy.predict(X)] == [np.shape(each) for each in y]
    assert np.isfinite(copy.score(X, y))
    assert sklearn.base.is_classifier(copy) != sklearn.base.is_regressor(copy)
    if sklearn.base.is_classifier(copy):
        rows = np.vstack(list(copy.predict_proba(X)))
        np.testing.assert_allclose(rows.sum(axis=1), 1)
        assert copy.threshold or list(copy.classes_[rows.argmax(axis=1)]) == list(np.hstack(list(copy.predict(X))))
    assert_same(outputs(copy, X), outputs(model.clone().fit(X[:9], y[:9]).fit(X, y), X), 0)


@every_model
def test_a_prediction_is_the_same_alone_and_in_any_batch(name):
    model, X = pickle.loads(pickle.dumps(fitted(name))), MODELS[name][1]()[0]
    alone = [outputs(model, [x])[0] for x in X]
    assert np.ptp([np.ravel(each)[0] for each in alone]) > 1e-3
    assert_same(outputs(model, X[::-1])[::-1], alone)


@every_model
def test_padding_does_not_change_what_is_learned(name, monkeypatch):
    def with_other_padding(sequences):
        x, lengths = padded(sequences)
        return x if lengths is None else fill_padding(x, lengths, 3.0), lengths

    monkeypatch.setattr(learning, "padded", with_other_padding)
    odd = MODELS[name][0].clone().fit(*MODELS[name][1]())
    monkeypatch.undo()
    torch.testing.assert_close(fitted(name).members_.state_dict(), odd.members_.state_dict(), rtol=0, atol=1e-5)


@every_model
def test_saved_and_trained_further(name, tmp_path):
    model, (X, y) = fitted(name), MODELS[name][1]()
    model.save(tmp_path / "m")
    loaded, before = rc.load(tmp_path / "m", **SUPPLIED.get(name, {})), outputs(model, X)
    assert_same(outputs(loaded, X), before, 0)
    after = outputs(loaded.train_further(X[:9], y[:9], steps=3), X)
    assert 0 < np.abs(after[0] - before[0]).max() < 0.5 * np.abs(before[0]).max()


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("step")])
def test_an_output_per_step_is_causal(name):
    x = MODELS[name][1]()[0][0]
    assert_same([outputs(fitted(name), [x[:13]])[0]], [outputs(fitted(name), [x])[0][:13]])


@every_model
def test_activations_end_in_the_head(name):
    first, _ = fitted(name).activations(MODELS[name][1]()[0][:2])
    assert (next(iter(first)), list(first)[-1]) == ("input", "head")
    assert all(np.isfinite(values).all() for values in first.values())


def test_pipelines_and_searches():
    (X, y), training = waves(30), rc.Training(steps=30, members=1)
    pipeline = make_pipeline(
        FunctionTransformer(lambda X: [x[:, :1] for x in X]), rc.SequenceClassifier(training=training)
    )
    assert cross_val_score(pipeline, X, y, cv=2).min() > 0.8
    assert cross_val_predict(pipeline, X, y, cv=2, method="predict_proba").shape == (30, 3)
    model = rc.SequenceClassifier(rc.Recurrent(), training)
    search = GridSearchCV(model, {"network__hidden": [1, 32], "training__steps": [1, 60]}, cv=2, scoring="neg_log_loss")
    assert search.fit(X, y).best_params_ == {"network__hidden": 32, "training__steps": 60}
    ys = [x[:, 0] for x in X]
    assert cross_val_score(rc.SequenceRegressor(training=training, output="step"), X, ys, cv=2).min() > 0.7


def test_metadata_routing():
    (X, y), weights = waves(12), np.arange(12.0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = rc.SequenceClassifier(rc.Linear(), BRIEF)
        pipeline = make_pipeline(FunctionTransformer(), model).fit(X, y)
        assert pipeline.score(X, y) == model.score(X, y)
        with pytest.raises(ValueError, match="set_score_request"):
            pipeline.score(X, y, sample_weight=weights)
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        routed, direct = sklearn.base.clone(pipeline).fit(X, y, sample_weight=weights), model.clone().fit(X, y, weights)
        assert_same(routed.predict_proba(X), direct.predict_proba(X), 0)
        assert routed.score(X, y, sample_weight=weights) == direct.score(X, y, weights)
        words = make_pipeline(FunctionTransformer(), rc.EncoderDecoder(training=rc.Training(steps=1))).fit(["a"], ["b"])
        assert words.score(["a"], ["b"]) == words[-1].score(["a"], ["b"])


def test_a_failed_fit_leaves_the_model_as_it_was():
    X, y = waves(9)
    model = rc.SequenceClassifier(training=BRIEF).fit(X, y)
    before = model.predict_proba(X)
    for call in (lambda: model.fit(X, ["a"] * 9), lambda: model.train_further(X, ["new"] * 9)):
        with pytest.raises(rc.InputError, match="class"):
            call()
    assert_same(model.predict_proba(X), before, 0)


def test_numpy_sizes_and_a_default_dtype_of_float64_change_nothing():
    (X, y), data = waves(9), rc.Panel(shop(60), target=["y", "visits"])

    def results(size):
        forecaster = quick(2, rc.Recurrent(hidden=size), strategy="encoder-decoder")
        classifier = rc.SequenceClassifier(rc.Recurrent(hidden=size), BRIEF)
        return classifier.fit(X, y).predict_proba(X), forecaster.fit(data).predict().forecast

    expected = results(4)
    torch.set_default_dtype(torch.float64)
    try:
        assert_same(results(np.int64(4)), expected)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
