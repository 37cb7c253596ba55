"""neuralforecast's models with their defaults. They are given only what they cannot do without."""

import logging
import time
import warnings

import pandas as pd
from forecast_data import Job


def neuralforecast(name: str, job: Job) -> tuple[float, pd.DataFrame]:
    """Seconds to fit, and rows of `series`, `origin`, `time`, `forecast` and `actual`."""
    from neuralforecast import NeuralForecast, models
    from neuralforecast.losses.pytorch import MAE, MSE

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    table = pd.concat([job.train, job.test])
    text = [column for column in job.future if not pd.api.types.is_numeric_dtype(table[column])]
    table = pd.get_dummies(table, columns=text, dtype=float)
    zone = getattr(table.ds.dtype, "tz", None)
    if zone:
        table["ds"] = table.ds.dt.tz_convert(None)
    model = getattr(models, name)(
        h=job.horizon,
        input_size=max(3 * job.horizon, 56),  # its default of three horizons, or the textbook's window
        hist_exog_list=job.past or None,
        futr_exog_list=[column for column in table if column.startswith(tuple(job.future))] or None,
        loss=MSE() if job.loss == "mse" else MAE(),
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
    )
    seconds = []
    fit = type(model).fit

    def timed_fit(*args: object, **kwargs: object) -> object:
        start = time.perf_counter()
        result = fit(*args, **kwargs)
        seconds.append(time.perf_counter() - start)
        return result

    type(model).fit = timed_fit
    try:
        size = len(job.test) // job.test.unique_id.nunique()
        rows = NeuralForecast([model], job.freq).cross_validation(table, n_windows=None, test_size=size, step_size=1)
    finally:
        type(model).fit = fit
    rows = rows.rename(
        columns={"unique_id": "series", "cutoff": "origin", "ds": "time", name: "forecast", "y": "actual"}
    )
    for column in ("origin", "time") if zone else ():
        rows[column] = rows[column].dt.tz_localize("UTC").dt.tz_convert(zone)
    return seconds[0], rows
