"""`FevModel`: a forecaster for the tasks of fev."""

import warnings

import numpy as np
import pandas as pd

from recurra.adapters._fits import Fits, template_of
from recurra.data.panel import Panel
from recurra.errors import FallbackWarning, InputError, counted
from recurra.forecasting.model import Model

try:
    import datasets
    import fev
except ImportError:
    raise InputError("FevModel needs fev. Install Recurra with its extra: pip install '.[fev]'") from None

_SQUARED_ERRORS = ("MSE", "RMSE", "RMSSE")  # the mean is the best point forecast for these, and the median for others


class FevModel(fev.ForecastingModel):
    """`fit_predict(task)` gives the predictions that `task.evaluation_summary` scores.

    One model is fitted on all the series and targets, with the task's known, past and static columns.

    Args:
        model: Any of Recurra's forecasters; by default `Forecaster`. Its horizon is set to the task's.
        refit: Whether to fit in every window, and not only in the first. A task with a `max_context_length` always
            is, since its later windows may not draw on the values of earlier ones.
    """

    model_name = "recurra"

    def __init__(self, model: Model | None = None, refit: bool = False) -> None:
        super().__init__()
        self.model = model
        self.refit = refit

    def _fit_predict(self, task: fev.Task) -> list[datasets.DatasetDict]:
        template = template_of(self.model).clone().set_params(horizon=task.horizon)
        fits = None
        predictions = []
        for window in task.iter_windows():
            rows, ahead = _tables(window)
            if fits is None or self.refit or task.max_context_length is not None:
                with self._record_training_time():
                    fits = Fits(template, _panel(rows, task))
            with self._record_inference_time():
                times, ids = pd.Index(ahead[task.timestamp_column]), ahead[task.id_column].to_numpy()
                cutoffs = pd.Index(rows.drop(ahead.index).groupby(task.id_column)[task.timestamp_column].max()[ids])
                values = fits.values(fits.like(rows), ids, times, cutoffs, task.quantile_levels)
            predictions.append(_predictions(values, task))
        return predictions


def _tables(window: fev.EvaluationWindow) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of the history and the horizon, and those of the horizon alone. Series are numbered in fev's order."""
    past, future, static = fev.convert_input_data(window, adapter="pandas")
    rows = pd.concat([past, future], ignore_index=True)
    if static is not None:
        rows = rows.join(static.set_index(window.id_column), on=window.id_column)
    rows[window.id_column] = pd.factorize(rows[window.id_column])[0]
    return rows, rows.iloc[len(past) :]


def _panel(rows: pd.DataFrame, task: fev.Task) -> Panel:
    return Panel(
        rows,
        time=task.timestamp_column,
        target=task.target_columns,
        id=task.id_column,
        past=task.past_dynamic_columns,
        future=task.known_dynamic_columns,
        static=task.static_columns,
    )


def _predictions(values: np.ndarray, task: fev.Task) -> datasets.DatasetDict:
    """`Fits.values` as a data set for each target."""
    values = values.reshape(-1, task.horizon, *values.shape[1:])
    empty = np.isnan(values).any(axis=(1, 2, 3))
    if empty.any():  # fev refuses a missing forecast
        message = f"Used a forecast of 0 for {counted(empty.sum(), 'series')} without any value before the cutoff."
        warnings.warn(message, FallbackWarning, stacklevel=2)
        values = np.nan_to_num(values)
    metric = task.eval_metric["name"] if isinstance(task.eval_metric, dict) else task.eval_metric
    columns = {"predictions": 0 if metric.upper() in _SQUARED_ERRORS else -1}
    columns |= {str(level): 1 + i for i, level in enumerate(task.quantile_levels)}
    by_target = {
        target: datasets.Dataset.from_dict({name: values[:, :, i, column] for name, column in columns.items()})
        for i, target in enumerate(task.target_columns)
    }
    return datasets.DatasetDict(by_target)
