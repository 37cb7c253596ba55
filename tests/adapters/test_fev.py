"""Our forecasters on fev's tasks, which are made from local files."""

import runpy

import fev
import numpy as np
import pandas as pd
import pytest
from samples import SHOP_ROLES, shop

import recurra as rc
from recurra.adapters import FevModel

pytestmark = pytest.mark.usefixtures("own_cache")
DECILES = [i / 10 for i in range(1, 10)]
UNTRAINED = rc.Forecaster(4, training=rc.Training(steps=0))


def task_of(path, rows=None, **settings):
    if rows is not None:
        rows.to_parquet(path := path / "rows.parquet")
    task = fev.Task(str(path), id_column="unique_id", timestamp_column="ds", **{"target": "y", **settings})
    task.load_full_dataset(num_proc=1)
    return task


def column(predictions, target, name):
    return np.ravel([list(window[target][name]) for window in predictions])


@pytest.mark.parametrize(("name", "steps"), [("aus_tourism", None), ("electricity_prices", 0)])
def test_fevs_score_is_that_of_the_suite(shared, name, steps):
    folder = shared.parent / "suite"
    suite = runpy.run_path(str(folder / "suite.py"))
    own = suite["load"](folder)[name]
    own["origins"] = min(own["origins"], 3)
    expected = suite["score"](own, suite["forecast"](own, steps))
    task = task_of(
        folder / "data" / f"{name}.parquet",
        horizon=own["horizon"],
        num_windows=own["origins"],
        window_step_size=own["every"],
        seasonality=own["season"],
        known_dynamic_columns=own["future"],
        quantile_levels=DECILES,
        eval_metric="SQL",
        extra_metrics=["MASE"],
    )
    model = FevModel(rc.Forecaster(1, training=rc.Training(steps=steps)))
    found = task.evaluation_summary(model.fit_predict(task), "recurra")
    assert (found["SQL"], found["MASE"]) == pytest.approx((expected["sql"], expected["mase"]), rel=1e-6)
    assert model.training_time > 0 and model.inference_time > 0


@pytest.mark.parametrize(("refit", "metric", "point"), [(False, "MASE", "median"), (True, "RMSE", "forecast")])
def test_several_targets_with_all_kinds_of_covariates_get_the_numbers_of_our_backtest(tmp_path, refit, metric, point):
    rows = shop(90).assign(other=lambda rows: rows.y**0.5)
    roles = {
        "known_dynamic_columns": ["promo", "price"],
        "past_dynamic_columns": ["visits"],
        "static_columns": ["kind"],
    }
    settings = {"horizon": 4, "num_windows": 2, "quantile_levels": [0.1, 0.9], "eval_metric": metric}
    task = task_of(tmp_path, rows, target=["other", "y"], **roles, **settings)
    predictions = FevModel(UNTRAINED, refit).fit_predict(task)
    panel = rc.Panel(rows, target=["other", "y"], **SHOP_ROLES | {"future": task.known_dynamic_columns})
    expected = rc.backtest(UNTRAINED, panel, windows=2, refit=refit).sort_values("origin", kind="stable")
    for target, own in expected.groupby("target"):
        np.testing.assert_allclose(column(predictions, target, "predictions"), own[point], rtol=1e-5)
        np.testing.assert_allclose(column(predictions, target, "0.9"), own.hi_80, rtol=1e-5)


def days(name, values, start):
    return pd.DataFrame({"unique_id": name, "ds": pd.date_range(start, periods=len(values)), "y": values})


def test_series_that_end_apart_or_in_missing_values_are_all_forecast(tmp_path):
    parts = [
        days("a", [1, 2, 3, 4, 5, 6.0], "2020-01-01"),
        days("b", [7, 8, np.nan, np.nan, 9, 9], "2023-05-01"),
        days("c", [np.nan] * 4 + [1, 1], "2020-01-01"),
    ]
    task = task_of(tmp_path, pd.concat(parts), horizon=2)
    with pytest.warns(rc.FallbackWarning, match="1 series without any value"):
        predictions = FevModel(rc.Naive(1)).fit_predict(task)
    assert column(predictions, "y", "predictions").tolist() == [4, 4, 8, 8, 0, 0]


def test_nothing_before_the_context_is_used(tmp_path):
    task = task_of(tmp_path, days("a", np.arange(20.0), "2020-01-01"), num_windows=2, max_context_length=5)
    assert column(FevModel(rc.Mean(1)).fit_predict(task), "y", "predictions") == pytest.approx([15, 16])
    assert fev.ForecastingModel.get_model_cls("recurra") is FevModel
