"""Backtests by a number of windows, with a gap, with refits and with the forecasts that were known then."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import frame, seasonal
from sklearn.model_selection import TimeSeriesSplit

import recurra as rc
from recurra.forecasting.predictors.averages import RunningMean

Y = seasonal(80)
DAYS = pd.date_range("2024-01-01", periods=80)


@settings(max_examples=20)
@given(windows=st.integers(2, 6), gap=st.integers(0, 5), horizon=st.integers(1, 6), refit=st.integers(0, 3))
def test_windows_and_gaps_are_those_of_scikit_learn(windows, gap, horizon, refit):
    fits = []

    class Counted(rc.Mean):
        def _fit(self, panel):
            fits.append(int(panel.lengths[0]))
            return RunningMean(self.horizon, 1)

    rows = rc.backtest(Counted(horizon), frame(Y), windows=windows, gap=gap, refit=refit)
    splits = list(TimeSeriesSplit(windows, test_size=horizon, gap=gap).split(Y))
    assert fits == [len(train) for train, _ in splits[:: refit or windows]]
    assert rows.time.tolist() == [i + 1 for _, test in splits for i in test]
    assert rows.step.tolist() == (rows.time - rows.origin).tolist()
    np.testing.assert_allclose(rows.forecast, np.repeat([Y[train].mean() for train, _ in splits], horizon))
    np.testing.assert_allclose(rows.actual, Y[rows.time - 1])


def test_windows_count_from_the_start_or_back_from_the_end():
    for asked, origins in (({"start": 41}, [40, 43]), ({"end": 50}, [42, 45])):
        assert rc.backtest(rc.Naive(5), frame(Y), every=3, windows=2, **asked).origin.unique().tolist() == origins


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"windows": 40}, "Ask for fewer windows"),
        ({"windows": 4, "start": 70}, "take 20 steps, which do not fit from 70 to 80"),
        ({"windows": 0}, "windows must be a whole number"),
        ({"gap": -1}, "gap must be a whole number"),
        ({"refit": 1.5}, "refit must be True, False or the number"),
        ({"refit": "no"}, "refit must be True, False or the number"),
    ],
)
def test_bad_backtests(asked, message):
    with pytest.raises(rc.InputError, match=message):
        rc.backtest(rc.Naive(5), frame(Y), **asked)


def test_each_origin_reads_the_latest_weather_forecast_that_was_known():
    rng = np.random.default_rng(0)
    weather = rng.normal(size=80)
    load = pd.concat(frame(100 + 10 * weather + rng.normal(0, 0.01, 80), name, weather=weather) for name in "ab")
    data = rc.Panel(load.assign(ds=np.tile(DAYS, 2)), future="weather")
    issues = [pd.DataFrame({"origin": DAYS[i], "ds": DAYS[i + 1 : i + 5], "weather": i}) for i in range(60, 79, 2)]
    archive = pd.concat(issues).sample(frac=1, random_state=0)
    model = rc.Sarima(2, (0, 0, 0), jobs=1)
    rows = rc.backtest(model, data, every=1, windows=6, future=archive)
    issued = DAYS.get_indexer(rows.origin) // 2 * 2
    np.testing.assert_allclose(rows.forecast, 100 + 10 * issued, rtol=0.01)
    np.testing.assert_allclose(rows.actual, rc.backtest(model, data, every=1, windows=6).forecast, rtol=0.01)
    for table, message in (
        (archive.drop(columns="origin"), "when each row of the future values became known"),
        (archive[archive.origin > DAYS[74]], "No row of the future values was known by the origin 2024-03-13"),
        (archive[archive.origin != DAYS[74]], "as known at 2024-03-16, future column 'weather' has no value"),
    ):
        with pytest.raises(rc.InputError, match=message):
            rc.backtest(model, data, every=1, windows=6, future=table)
