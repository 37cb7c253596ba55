"""Each figure shows the numbers that it was given."""

import numpy as np
import pandas as pd
import pytest
from samples import frame, quick, shop, waves
from sequence_models import fitted
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix
from statsmodels.tsa.stattools import acf

import recurra as rc
from recurra import figures
from recurra.report import plots

ROWS = shop(90)
B = ROWS.y[ROWS.unique_id == "b"].to_numpy()


def shown(figure, name, axis="y"):
    return np.asarray(next(trace[axis] for trace in figure.data if trace.name == name))


def test_forecast_backtest_and_errors():
    model = quick(3).fit(ROWS)
    table, rows = model.predict(), rc.backtest({"net": model, "naive": rc.Naive(3)}, ROWS)
    figure, own = figures.forecast(ROWS, table, "b"), table[table.series == "b"]
    np.testing.assert_array_equal(shown(figure, "History"), B[-60:])
    np.testing.assert_array_equal([trace.y for trace in figure.data if trace.name == "80%"], [own.lo_80, own.hi_80])
    np.testing.assert_array_equal(shown(figures.backtest(rows, "b"), "Actual"), B[-18:])
    naive = rows[rows.model == "naive"]
    np.testing.assert_allclose(
        shown(figures.errors(rows), "naive"), (naive.actual - naive.forecast).abs().groupby(naive.step).mean()
    )
    np.testing.assert_allclose(figures.errors(rows, "model").data[0].x, rc.score(rows).mae)
    np.testing.assert_array_equal(shown(figures.training(model), "Validation"), model.history_.validation_loss)
    assert "plotly" in figure._repr_html_()
    with pytest.raises(rc.InputError, match="no series 'z'"):
        figures.backtest(rows, "z")


def test_diagnostics():
    np.testing.assert_allclose(shown(figures.differences(ROWS, series="b"), "Difference")[7:], B[7:] - B[:-7])
    np.testing.assert_allclose(
        shown(figures.rolling_mean(ROWS, 5, "b"), "Mean over 5 days")[4:], np.convolve(B, np.ones(5) / 5, "valid")
    )
    np.testing.assert_allclose(shown(figures.correlations(ROWS, 10, "b"), "ACF"), acf(B, nlags=10)[1:])


@pytest.mark.parametrize(("freq", "cycle", "steps"), [("D", 7, 7700), ("h", 168, 33_600), ("30min", 48, 33_600)])
def test_a_thinned_chart_says_so_keeps_the_extremes_and_has_no_false_zigzag(freq, cycle, steps):
    y = np.resize(np.random.default_rng(0).normal(size=cycle), steps)
    figure = figures.rolling_mean(frame(y).assign(ds=pd.date_range("2000", periods=steps, freq=freq)), most=1000)
    low, high = (trace.y for trace in figure.data if trace.name == "Range")
    assert (len(low) <= 1000, low.min(), high.max()) == (True, y.min(), y.max())
    np.testing.assert_allclose(shown(figure, "Values"), y.mean())
    assert "thinned" in figure.layout.title.subtitle.text


def test_sequences():
    (X, y), predicted = waves(30), np.random.default_rng(0).choice(["fast", "mid", "slow"], 30)
    np.testing.assert_allclose(
        figures.confusion(y, predicted).data[0].z, confusion_matrix(y, predicted, normalize="true")
    )
    found = fitted("stack").activations(X[:1])[0]
    np.testing.assert_array_equal(
        shown(figures.activations(found), "lstm2.forget_gate", "z"), found["lstm2.forget_gate"].T
    )
    padded, steps = figures.lengths([np.zeros(n) for n in (9, 1, 4, 2)], batch_size=2).data
    assert (list(steps.y), list(padded.y)) == ([1, 2, 4, 9], [2, 2, 9, 9])


def test_reliability_equals_scikit_learns():
    rng = np.random.default_rng(0)
    p = rng.random(500)
    actual = rng.random(500) < p**2
    points = plots.reliability(pd.DataFrame({"actual": actual, "p_True": p, "p_False": 1 - p})).marks[-1]
    np.testing.assert_allclose([points.y, points.x], calibration_curve([*actual, *~actual], [*p, *(1 - p)], n_bins=10))


def test_monitor():
    found = rc.monitor(rc.SeasonalNaive(1).fit(rc.Panel(ROWS).until("2020-02")), ROWS)
    np.testing.assert_array_equal(
        shown(figures.monitor(found, "b"), "Drift"), found.timeline.query("series == 'b'").drift
    )
