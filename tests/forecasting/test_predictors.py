"""The example of the developer's guide, the runner, and the predictors that are made of others."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx_runs import Runner
from samples import frame, seasonal
from scipy import stats

import recurra as rc
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.model import Model
from recurra.forecasting.predictors import runner
from recurra.forecasting.predictors.base import Predictor, Reads
from recurra.forecasting.predictors.combining import Fallback
from recurra.forecasting.predictors.runner import Origins, forecast
from recurra.forecasting.predictors.tensors import counted_on, fill_forward


@pytest.fixture(scope="module")
def guide():
    text = (Path(__file__).parents[2] / "docs" / "development.md").read_text()
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names := {"__name__": __name__})
    return names


def test_the_guides_example_predicts_backtests_streams_saves_and_exports(guide, tmp_path):
    y = pd.Series(seasonal(40)).mask(np.arange(40) == 36)
    mean, deviation = y.rolling(7, 1).mean(), y.rolling(7, 1).std(ddof=0)
    expected = np.c_[mean, mean + stats.norm.ppf(0.9) * deviation]
    model, columns = guide["Average"](2).fit(frame(y[:30])), ["forecast", "hi_80"]
    np.testing.assert_allclose(model.predict()[columns], expected[[29, 29]])
    rows = rc.backtest(model, frame(y), start=21, every=1)
    np.testing.assert_allclose(rows[columns], expected[rows.origin - 1])
    model.save(tmp_path / "m")
    np.testing.assert_allclose(rc.load(tmp_path / "m").stream().update(frame(y)[30:])[columns], expected[[39, 39]])
    rc.export_onnx(model, tmp_path / "m.onnx")
    outputs = Runner(tmp_path / "m.onnx", 1)({"target.y": y.to_numpy()[None]})
    np.testing.assert_allclose(np.c_[outputs["forecast"][0, 0], outputs["hi_80"][0, 0]], expected[[39, 39]])


@given(st.lists(st.integers(1, 90), min_size=1, max_size=5), st.integers(40, 5000), st.integers(0, 99))
def test_the_runner_cuts_any_origins_out_of_chunks_of_any_size(guide, lengths, numbers, seed):
    rng = np.random.default_rng(seed)
    series = [pd.Series(rng.normal(size=length)) for length in lengths]
    panel = rc.Panel(pd.concat(frame(y, i) for i, y in enumerate(series)), freq=1)
    which = np.sort(rng.integers(len(lengths), size=12))
    origins = Origins(which, rng.integers(np.array(lengths)[which]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "NUMBERS_AT_ONCE", numbers)
        found = forecast(guide["MovingAverage"](1, 1), panel, origins, 1).distribution.mean
    np.testing.assert_allclose(found.ravel(), [series[i][: at + 1][-7:].mean() for i, at in zip(*origins, strict=True)])


@given(st.lists(st.one_of(st.none(), st.integers(0, 9)), min_size=5, max_size=30), st.integers(1, 4))
def test_gaps_are_filled_as_pandas_fills_them(values, lag):
    y = pd.Series(values, dtype=float)
    x = torch.tensor(y.to_numpy())[None]
    np.testing.assert_equal(
        fill_forward(x[:, :lag], x[:, lag:])[0].numpy(), y.groupby(y.index % lag).ffill().to_numpy()
    )


@dataclass(eq=False)
class Echo(Predictor):
    """Forecasts the code of its static label plus ten times that of its series, once it has had enough steps."""

    reads: Reads
    fewest: int = 0

    histories = frozenset(["count"])

    def blank(self):
        return {"count": torch.zeros(1, dtype=torch.int64)}

    def advance(self, state, steps):
        return {"count": counted_on(state["count"], steps.y.shape[1])}

    def predict(self, state, ahead):
        mean = (ahead.columns["kind"] + 10 * ahead.series)[:, None, None].expand(-1, 1, 2)
        return Distribution(mean, mean[..., None], (0.5,))

    def ready(self, state, steps):
        return state["count"] >= self.fewest


class Given(Model):
    def __init__(self, horizon, predictor):
        self.horizon, self.predictor = horizon, predictor

    def _fit(self, panel):
        return self.predictor


def test_members_see_their_own_codes_and_one_that_is_not_ready_gives_way(tmp_path):
    first = Echo(Reads(static=("kind",), vocabularies={"kind": ["x", "y"]}, series=("a", "b")))
    second = Echo(Reads(static=("kind",), vocabularies={"kind": ["z", "x"]}, series=("b", "a")), fewest=3)
    rows = pd.concat([frame([1, 2, 3], "a", kind="x"), frame([1, 2], "b", kind="y"), frame([1, 2, 3], "c", kind="z")])
    model = Given(2, Fallback(second, first, "Used the first for {}"))
    expected = [22, 22, 22, 22, 1, 1]  # b is too short for the second, and c is a series that neither knows
    model.fit(rc.Panel(rows, static="kind"))
    with pytest.warns(rc.FallbackWarning, match="Used the first for 1 series"):
        tables = model.predict(), model.stream().predict()
    for table in tables:
        np.testing.assert_allclose(table.forecast, expected)
    rc.export_onnx(model, tmp_path / "m.onnx")
    inputs = {
        "target.y": np.ones((2, 3)),
        "static.kind": np.array(["X", "z"]),
        "static.unique_id": np.array(["a", "c"]),
    }
    np.testing.assert_allclose(Runner(tmp_path / "m.onnx", 2)(inputs)["forecast"], [[expected[:2]], [expected[4:]]])


def test_two_quantiles_describe_a_normal_distribution():
    found = Distribution.normal(torch.full((1, 1, 1), 3.0).double(), torch.tensor(2.0)).at((0.001, 0.3, 0.99))
    np.testing.assert_allclose(found.quantiles.ravel(), stats.norm.ppf([0.001, 0.3, 0.99], 3, 2))
