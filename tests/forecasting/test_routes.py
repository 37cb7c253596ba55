"""The default's second route, which leaves numeric columns to the corrector, and its share in the blend."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from samples import frame

import recurra as rc
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.methods.split import ForwardSplit
from recurra.forecasting.methods.weights import share_of_the_second
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.combining import Blend
from recurra.forecasting.predictors.regression.predictor import Regression
from recurra.forecasting.predictors.runner import Origins, forecast


@dataclass(eq=False)
class Fixed(Predictor):
    """Always forecasts one normal distribution, one step ahead."""

    mean: float
    deviation: float = 1

    histories = frozenset()

    def blank(self):
        return {}

    def advance(self, state, steps):
        return {}

    def predict(self, state, ahead):
        ones = torch.ones(len(ahead.y), 1, 1, dtype=torch.float64)
        return Distribution.normal(self.mean * ones, self.deviation * ones)


def test_a_blend_of_two_normal_forecasts_is_the_normal_one_between_them():
    panel = rc.Panel(frame(np.arange(10)))
    blended, expected = (
        forecast(each, panel, Origins.ends(panel), 1).distribution
        for each in (Blend(Fixed(10, 1), Fixed(20, 5), 0.25), Fixed(12.5, 2))
    )
    torch.testing.assert_close(blended[:2], expected[:2])


@pytest.mark.parametrize("share", [0, 0.25, 0.5, 1])
def test_the_share_is_the_one_that_later_data_bears_out(share):
    y = np.random.default_rng(0).normal(size=2000) + np.where(np.arange(2000) < 1400, 8, 4 * share)
    panel = rc.Panel(frame(y))
    split = ForwardSplit.of(panel, 1, 1, rc.Training())
    assert share_of_the_second(panel, split, 1, Fixed(0), Fixed(4)) == pytest.approx(share, abs=0.05)


def sales(slope):
    """With a column that has this slope, and a flag that adds 20."""
    random = np.random.default_rng(0)
    x, flag = random.normal(size=2001), random.random(2001) < 0.1
    y = 100 + slope * x + 20 * flag + random.normal(size=2001)
    return rc.Panel(frame(np.r_[y[:-1], np.nan], x=x, flag=flag), future=["x", "flag"])


def test_the_simpler_regression_keeps_the_flags():
    data = sales(5)
    simpler = Regression.fit(data, 1, (), False).without_quantities()
    assert not simpler.has_quantities() and simpler.description() == "a regression on 'flag'"
    left = simpler.applied(data).y[:2000, 0]
    with_x, with_flag = (np.corrcoef(left, data.grid.values[name][:2000])[0, 1] for name in ("x", "flag"))
    assert with_x > 0.9 and abs(with_flag) < 0.05


def test_a_steady_effect_is_left_to_the_regression():
    model = rc.Forecaster(1, season=1, calendar=False).fit(sales(5))
    assert not isinstance(model.predictor_.inner, Blend)


def test_an_effect_that_has_ended_is_dropped_and_explained_so():
    model = rc.Forecaster(1, season=1, calendar=False).fit(sales(np.where(np.arange(2001) < 1200, 10, 0)))
    assert model.composition_.endswith("with a regression on 'flag'")
    plan = frame([0], x=3.0, flag=True).assign(ds=2001).drop(columns="y")
    assert model.predict(future=plan).forecast[0] == pytest.approx(120, abs=3)  # against 138 with the mean slope
    effects = model.explain(future=plan).set_index("part").effect
    assert effects["flag"] == pytest.approx(20, abs=2) and abs(effects["x"]) < 3
