"""A fit that is stopped and started again ends as an unbroken one does."""

import numpy as np
import pytest
from samples import SHOP_ROLES, shop, waves

import recurra as rc
from recurra.forecasting.predictors.neural.learner import Learner
from recurra.training import loop

DATA, (X, Y) = rc.Panel(shop(150, ahead=2), **SHOP_ROLES), waves(20)
LONG = [np.concatenate(X * 10)]
FITS = {
    "forecaster": (rc.Forecaster(2, rc.Recurrent(), fallback=False), [DATA], lambda model: model.predict().iloc[:, 3:]),
    "sgd": (
        rc.Forecaster(2, rc.Recurrent(), training=rc.Training(optimizer="sgd"), fallback=False),
        [DATA],
        lambda model: model.predict().forecast,
    ),
    "classifier": (rc.SequenceClassifier(), [X, Y], lambda model: model.predict_proba(X)),
    "windows": (rc.SequenceRegressor(output="step"), [LONG, LONG], lambda model: model.predict(X)[0]),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("share", [0.5, pytest.param(0.95, marks=pytest.mark.slow)])
def test_it_resumes_to_the_same_result(name, share, tmp_path, monkeypatch):
    model, data, result = FITS[name]
    model, step, taken, stop = model.clone().set_params(training__steps=40, training__members=2), loop._step, [], None

    def counted(*arguments):
        if len(taken) == stop:
            raise KeyboardInterrupt
        taken.append(step(*arguments))

    monkeypatch.setattr(loop, "_step", counted)
    expected, total = result(model.clone().fit(*data)), len(taken)
    stop = total + int(share * total)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(training__checkpoint=tmp_path, training__checkpoint_every=5).fit(*data)
    left = set(tmp_path.iterdir())
    stop = None
    model.clone().set_params(seed=1, training__steps=2).fit(*data)  # another fit leaves them alone
    assert set(tmp_path.iterdir()) == left
    taken.clear()
    np.testing.assert_array_equal(result(model.fit(*data)), expected)
    assert len(taken) <= (1 - share) * total + 16
    assert not list(tmp_path.iterdir())


def test_a_fit_with_the_roles_swapped_does_not_take_another_fits_checkpoint(tmp_path, monkeypatch):
    model, rows = (
        rc.Forecaster(2, rc.Recurrent(), training=rc.Training(8, checkpoint=tmp_path), fallback=False),
        shop(60),
    )
    first, second = (rc.Panel(rows, target=a, past=b) for a, b in (("y", "visits"), ("visits", "y")))
    expected = model.clone().fit(second).predict().forecast
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "finish", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        model.fit(first)
    assert (left := set(tmp_path.iterdir()))
    np.testing.assert_array_equal(model.fit(second).predict().forecast, expected)
    assert set(tmp_path.iterdir()) == left
