"""A fitted forecaster, given other data than it was fitted on."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
import stored_forecasters
import stored_models
from samples import BOUNDS, frame, quick, seasonal, shop

import recurra as rc

ROWS = frame(seasonal(400) + 0.05 * np.arange(400))


@pytest.mark.parametrize(
    "model",
    [
        rc.Ets(7, 7, trend="additive", seasonal="additive"),
        rc.Ets(7, 7, trend="none", seasonal="multiplicative"),
        rc.Sarima(7, (1, 0, 0), (0, 1, 0, 7)),
    ],
    ids=repr,
)
def test_a_forecast_does_not_depend_on_where_the_file_starts(model):
    expected = model.fit(ROWS[100:350]).predict(ROWS[100:])[BOUNDS]
    for first in (0, 97, 103, 290, 361):
        tolerance = 1e-9 if first < 100 else 0.01  # a later start has fewer values to smooth
        np.testing.assert_allclose(model.predict(ROWS[first:])[BOUNDS], expected, tolerance)
        stream = model.stream(ROWS[first : first + 2])
        np.testing.assert_allclose(stream.update(ROWS[first + 2 :])[BOUNDS], expected, tolerance)


def test_a_stored_ets_from_format_1_keeps_its_season_in_phase():
    model, rows = rc.load(stored_models.FOLDER / "1" / "forecasters" / "ets.recurra"), stored_forecasters.rows()
    rows = rows[rows.unique_id == "a"]
    np.testing.assert_allclose(model.predict(rows[3:]).forecast, model.predict(rows).forecast, rtol=0.01)


@pytest.mark.parametrize("model", [quick(2), rc.Sarima(2, (1, 0, 0), jobs=1)], ids=["network", "sarima"])
def test_labels_match_however_they_are_written_and_a_new_one_is_named(model):
    rows = shop(60, ahead=2).assign(open=lambda rows: np.where(rows.price > 0, 1.0, 0.0))
    rows.loc[5, "open"] = np.nan
    expected = model.fit(rc.Panel(rows, future=["promo", "open"], categorical="open")).predict()
    written = rows.assign(promo=" " + rows.promo.str.title(), open=rows.open.map("{:.1f}".format, na_action="ignore"))
    written = pd.read_csv(io.StringIO(written.to_csv(index=False)), dtype={"open": str})
    with warnings.catch_warnings(action="error"):
        for found in (model.predict(written), model.stream(written).predict()):
            np.testing.assert_allclose(found[BOUNDS], expected[BOUNDS], rtol=1e-4)
    rows.loc[60, "promo"] = "clearance"
    future = {"promo": ["sale", "clearance"], "open": [1, 0]}
    for call in (model.predict, model.stream, lambda _: model.stream().step(50, "a", future)):
        with pytest.warns(rc.DataWarning, match="'promo' has labels .*: 'clearance'"):
            call(rows)


@pytest.mark.parametrize(("steps", "note"), [(500, "No series has two seasons"), (7500, "too long to use")])
def test_rows_a_second_apart_get_a_forecast(steps, note):
    rows = frame(seasonal(steps, 20)).assign(ds=pd.date_range("2024-01-01", periods=steps, freq="s"))
    model = quick(3).fit(rows)
    assert note in model.notes_[0]
    np.testing.assert_allclose(model.predict().forecast, seasonal(steps + 3, 20)[-3:], atol=10)


def test_mase_takes_its_scale_from_the_data_and_not_from_the_models():
    y = seasonal(140)
    for seasons in ((7, 3), (3, 7)):
        rows = rc.backtest([rc.SeasonalNaive(2, season) for season in seasons], frame(y), start=121)
        np.testing.assert_allclose(rows.mase_scale, np.abs(y[7:120] - y[:113]).mean())


def test_absolute_errors_are_those_of_the_median_and_squared_ones_those_of_the_mean():
    scores = rc.score(pd.DataFrame({"forecast": [3.0], "median": [0.0], "actual": [1.0]})).iloc[0]
    assert (scores.mae, scores.pinball, scores.mse) == (1, 0.5, 4)
