"""`transform` and `explain`."""

import numpy as np
import pytest
from samples import waves
from sequence_models import BRIEF, MODELS, assert_same, fitted
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import recurra as rc

STRETCH = np.s_[40:56, 1]


def cases(kind, count, seed):
    """Three channels of noise, of which one stretch holds the class."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    X, bump = rng.normal(size=(count, 100, 3)), 4 * np.hanning(16)
    burst = 3 * np.sin(np.arange(16) * np.array([0.8, 2])[y, None] + rng.uniform(0, 7, (count, 1)))
    X[:, *STRETCH] += {"sign": (2 * y[:, None] - 1) * bump, "presence": y[:, None] * bump, "pitch": burst}[kind]
    return X, y


@pytest.mark.parametrize("kind", ["sign", "presence", "pitch"])
def test_most_weight_lies_where_the_class_does(kind):
    model = rc.SequenceClassifier(training=BRIEF).fit(*cases(kind, 60, 0))
    shares = [each[STRETCH].sum() for each in model.explain(cases(kind, 4, 1)[0])]
    assert min(shares) > 0.5


@pytest.mark.parametrize("name", ["default", "own module", "text", "video", "step labels", "responses"])
def test_every_kind_of_model_explains_and_embeds(name):
    model, X = fitted(name), MODELS[name][1]()[0][3:6]
    (weights,) = model.explain(X[:1])
    assert weights.shape == ((4, 1) if name == "text" else (len(X[0]), X[0].shape[-1]))
    assert (weights >= 0).all()
    assert weights.sum() == pytest.approx(1)
    together = model.transform(X)
    assert together.std(axis=0).any()
    assert_same(together, [model.transform([x])[0] for x in X], 1e-4)


@pytest.mark.parametrize("network", [None, rc.Recurrent(hidden=16)])
def test_embeddings_of_new_cases_cluster_by_class(network):
    model = rc.SequenceClassifier(network, rc.Training(steps=60, members=1))
    pipeline, (X, y) = make_pipeline(model, KMeans(3, n_init=5, random_state=0)).fit(*waves(30)), waves(30, seed=1)
    assert adjusted_rand_score(y, pipeline.predict(X)) > 0.85
