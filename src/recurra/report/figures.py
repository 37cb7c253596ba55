"""Plotly figures, which show in a notebook.

Those of one series take the first unless `series` and `target` say which.
"""

from collections.abc import Mapping, Sequence, Sized

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from numpy.typing import ArrayLike
from plotly.subplots import make_subplots

from recurra.data.panel import Panel, as_panel
from recurra.errors import InputError, require_choice, suggestion
from recurra.forecasting.evaluation.scores import score
from recurra.io.files import to_pandas
from recurra.report import explanations, plots
from recurra.report.charts import COLOURS, Chart, plotly_layout, plotly_parts, plotly_text, plotly_title
from recurra.report.text import cells
from recurra.sequences.scores import confusion_matrix

__all__ = [
    "activations",
    "backtest",
    "confusion",
    "correlations",
    "differences",
    "errors",
    "explanation",
    "forecast",
    "lengths",
    "monitor",
    "predictions",
    "reasons",
    "rolling_mean",
    "training",
]

_MOST_CLASSES = 40


def _figure(chart: Chart) -> go.Figure:
    traces, layout = plotly_parts(chart)
    figure = go.Figure(traces, layout | {"title": plotly_title(chart.title), "template": "none"})
    if chart.note:
        note = {"text": chart.note, "font": {"size": 12}}
        figure.update_layout(title_subtitle=note, margin_t=56)
    return figure


def _styled(figure: go.Figure, x: str = "", y: str = "", height: int = 380) -> go.Figure:
    layout = plotly_layout(x, y, height)
    figure.update_xaxes(layout.pop("xaxis")).update_yaxes(layout.pop("yaxis"))
    return figure.update_layout(layout, template="none")


def _chosen(table: object, series: object, target: str | None) -> pd.DataFrame:
    rows = to_pandas(table)[0]
    for column, wanted in (("series", series), ("target", target)):
        if not (found := rows[column] == (rows[column].iloc[0] if wanted is None else wanted)).any():
            raise InputError(
                f"There is no {column} {wanted!r} in the table.{suggestion(wanted, rows[column].unique()[:1000])}"
            )
        rows = rows[found]
    return rows


def _one(data: object, series: object, target: str | None) -> tuple[Panel, str]:
    panel = as_panel(data)
    if (index := 0 if series is None else pd.Index(panel.ids).get_indexer([series])[0]) < 0:
        raise InputError(f"There is no series {series!r} in {panel.source}.{suggestion(series, panel.ids[:1000])}")
    require_choice("target", target := target or panel.roles.targets[0], panel.roles.targets)
    return panel.select(np.array([index])), target


def forecast(
    data: object, forecast: object, series: object = None, target: str | None = None, history: int | None = None
) -> go.Figure:
    """The last `history` steps of `data`, then a `forecast` table with its bands."""
    rows = _chosen(forecast, series, target)
    panel, target = _one(data, rows.series.iloc[0], rows.target.iloc[0])
    return _figure(plots.forecast(plots.history(panel, 0, target, history or max(60, 5 * len(rows))), rows))


def explanation(parts: object, series: object = None, target: str | None = None) -> go.Figure:
    """A table from `explain`: the forecast beside its level and trend, and below them the other parts."""
    series, target = (rows := _chosen(parts, series, target)).iloc[0][["series", "target"]]
    return _figure(explanations.chart(explanations.by_time(rows), plots.title(series, str(target))))


def backtest(rows: object, series: object = None, target: str | None = None, most: int = 2000) -> go.Figure:
    """The last `most` actual values beside each model's latest forecast of them, with the first model's bands."""
    own = _chosen(rows, series, target)
    return _figure(plots.backtest(plots.latest_forecasts(own), list(own.model.unique()), most))


def errors(rows: object, by: str = "step", metric: str = "mae") -> go.Figure:
    """A backtest's error by "step" ahead, with a line for each model, or by "model"."""
    require_choice("by", by, ("step", "model"))
    scores = to_pandas(score(rows, ["model", "step"][: 1 + (by == "step")]))[0]
    require_choice("metric", metric, scores.columns.drop(["model", "step"], errors="ignore"))
    if by == "step":
        return _figure(plots.errors_by_step(scores, list(scores.model.unique()), metric, metric.upper()))
    bars = go.Bar(
        y=scores.model.map(plotly_text),
        x=scores[metric],
        orientation="h",
        marker_color=COLOURS * len(scores),
        text=cells(scores[metric]),
    )
    figure = _styled(go.Figure(bars), x=metric.upper(), height=110 + 40 * len(scores))
    return figure.update_yaxes(type="category", autorange="reversed")


def differences(
    data: object, lag: int | None = None, series: object = None, target: str | None = None, most: int = 2000
) -> go.Figure:
    """The last `most` values beside those `lag` steps before, a season by default, and below them the difference."""
    panel, target = _one(data, series, target)
    return _figure(plots.differences(panel, target, lag or panel.season, most))


def rolling_mean(
    data: object, window: int | None = None, series: object = None, target: str | None = None, most: int = 4000
) -> go.Figure:
    """All the values and their rolling mean. Past `most` steps, a point is the mean of a stretch, within its range."""
    panel, target = _one(data, series, target)
    return _figure(plots.rolling_mean(panel, target, panel.season if window is None else window, most))


def correlations(data: object, lags: int | None = None, series: object = None, target: str | None = None) -> go.Figure:
    """The ACF above the PACF, with the band that noise stays within."""
    return _figure(plots.correlations(*_one(data, series, target), lags))


def training(model: object) -> go.Figure:
    """The losses of a fitted model, or of its `history_`, over the steps."""
    return _figure(plots.training(to_pandas(getattr(model, "history_", model))[0]))


def confusion(actual: Sequence[ArrayLike], predicted: Sequence[ArrayLike]) -> go.Figure:
    """How often each class was taken for each, shaded by its share of the actual class. It shows the 40 commonest."""
    counts = confusion_matrix(actual, predicted, _MOST_CLASSES)
    names, shares = list(map(plotly_text, counts.index)), counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    heat = go.Heatmap(
        z=shares,
        x=names,
        y=names,
        text=counts.astype(str).where(counts > 0, "").to_numpy(),
        texttemplate="%{text}",
        colorscale=[[0, "#f6f8fa"], [1, COLOURS[0]]],
        zmin=0,
        zmax=1,
        showscale=False,
        xgap=2,
        ygap=2,
        hovertemplate="%{y} as %{x}: %{z:.0%}<extra></extra>",
    )
    figure = _styled(go.Figure(heat), "Predicted", "Actual", min(200 + 32 * len(names), 900))
    figure.update_xaxes(type="category", showgrid=False)
    return figure.update_yaxes(type="category", autorange="reversed", showgrid=False)


def predictions(actual: Sequence[float], predicted: Sequence[float], most: int = 5000) -> go.Figure:
    """A regressor's predictions against the actual values, evenly thinned to `most`."""
    return _figure(plots.predictions(np.asarray(actual, float), np.asarray(predicted, float), most))


def reasons(
    case: np.ndarray, weights: np.ndarray, channels: Sequence[str] | None = None, most: int = 2000
) -> go.Figure:
    """One sequence beside its weights from a classifier's or regressor's `explain`."""
    return _figure(plots.reasons(case, weights, channels, "", most))


def activations(found: Mapping[str, np.ndarray], layers: str | Sequence[str] | None = None) -> go.Figure:
    """Heat maps of one sequence's `activations`; by default those inside its recurrent layers, or else all."""
    timed = [name for name, values in found.items() if values.ndim == 2]
    names = [layers] if isinstance(layers, str) else list(layers or [name for name in timed if "." in name] or timed)
    for name in names:
        require_choice("layers", name, timed)
    titles = list(map(plotly_text, names))
    figure = make_subplots(len(names), 1, subplot_titles=titles, vertical_spacing=0.35 / len(names))
    for row, name in enumerate(names, 1):
        scale = (
            {"colorscale": "Blues", "zmin": 0, "zmax": 1}
            if name.endswith("gate")
            else {"colorscale": "RdBu", "zmid": 0}
        )
        figure.add_trace(go.Heatmap(z=found[name].T, name=plotly_text(name), showscale=False, **scale), row, 1)
    return _styled(figure, y="Unit", height=60 + 170 * len(names)).update_xaxes(title="Step", row=len(names))


def lengths(X: Sequence[Sized], batch_size: int = 32, most: int = 1000) -> go.Figure:
    """The sequences by length, and the padding that each gets in a batch of its neighbours. Past `most`, a sample."""
    return _figure(plots.lengths(X, batch_size, most))


def monitor(result: object, series: object = None, target: str | None = None, most: int = 2000) -> go.Figure:
    """A monitor's timeline, with its alarms shaded: the last `most` steps, and back to the first alarm."""
    rows = _chosen(getattr(result, "timeline", result), series, target)
    return _figure(plots.monitor(rows, most, result.axis.seasons if hasattr(result, "axis") else ()))
