"""Plotly figures, which show in a notebook.

Those of one series take the first unless `series` and `target` say which.
"""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from recurra.data.panel import Panel, as_panel
from recurra.errors import InputError, require_choice, suggestion
from recurra.forecasting import diagnostics
from recurra.forecasting.evaluation.scores import score
from recurra.io.files import to_pandas
from recurra.report.text import cells
from recurra.sequences.evaluation import confusion_matrix

__all__ = [
    "activations",
    "backtest",
    "confusion",
    "correlations",
    "differences",
    "errors",
    "forecast",
    "lengths",
    "monitor",
    "predictions",
    "rolling_mean",
    "training",
]

_INK, _GRID, _ALARM = "#30363d", "#eaeef2", "#cf222e"
_COLOURS = ["#0969da", "#d97706", "#1a7f37", "#8250df", "#bf3989", "#0e7490"]
_MOST_CLASSES = 40


def _text(value: object) -> str:
    """Plotly reads tags in any text, and a user's must stay as it is."""
    return html.escape(str(value), quote=False)


def _styled(figure: go.Figure, x: str | None = None, y: str | None = None, height: int = 380) -> go.Figure:
    figure.update_layout(
        template="none",
        height=height,
        colorway=_COLOURS,
        font={"family": "system-ui, sans-serif", "size": 13, "color": _INK},
        margin={"l": 10, "r": 10, "t": 30, "b": 10},
        legend={"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0, "traceorder": "normal"},
    )
    figure.update_xaxes(gridcolor=_GRID, zeroline=False, automargin=True, title=x and _text(x))
    return figure.update_yaxes(
        ticklabelstandoff=6,
        gridcolor=_GRID,
        zeroline=False,
        automargin=True,
        title=y and {"text": _text(y), "standoff": 8},
    )


def _line(x: Any, y: Any, name: str, colour: str | None = None, width: float = 1.6, **more: Any) -> go.Scatter:
    mode = "lines+markers" if np.count_nonzero(pd.notna(y)) < 40 else "lines"
    return go.Scatter(
        x=x,
        y=np.asarray(y, float),
        name=_text(name),
        mode=mode,
        line={"color": colour, "width": width},
        marker={"size": 4},
        **more,
    )


def _bands(rows: pd.DataFrame) -> list[go.Scatter]:
    """From the widest interval to the narrowest. A lone point gets a bar in place of a band."""
    traces: list[go.Scatter] = []
    for name in reversed([name for name in rows if name.startswith("lo_") and rows[name].notna().any()]):
        low, high, label = rows[name].to_numpy(), rows[f"hi{name[2:]}"].to_numpy(), f"{name[3:]}%"
        x = pd.concat([rows.time, rows.time[::-1]])
        edge = {"width": 10 * (len(rows) == 1), "color": "rgba(9,105,218,0.2)"}
        traces.append(
            go.Scatter(
                x=x,
                y=np.r_[low, high[::-1]],
                name=label,
                mode="lines",
                line=edge,
                fill="toself",
                fillcolor=f"rgba(9,105,218,{0.11 + 0.09 * bool(traces)})",
                hoverinfo="skip",
            )
        )
    return traces


def _chosen(table: Any, series: Any, target: str | None) -> pd.DataFrame:
    rows = to_pandas(table)[0]
    for column, wanted in (("series", series), ("target", target)):
        if not (found := rows[column] == (rows[column].iloc[0] if wanted is None else wanted)).any():
            raise InputError(
                f"There is no {column} {wanted!r} in the table.{suggestion(wanted, rows[column].unique()[:1000])}"
            )
        rows = rows[found]
    return rows


def _one(data: Any, series: Any) -> Panel:
    panel = as_panel(data)
    if (place := 0 if series is None else pd.Index(panel.ids).get_indexer([series])[0]) < 0:
        raise InputError(f"There is no series {series!r} in {panel.source}.{suggestion(series, panel.ids[:1000])}")
    return panel.select(np.array([place]))


def forecast(
    data: Any, forecast: Any, series: Any = None, target: str | None = None, history: int | None = None
) -> go.Figure:
    """The last `history` steps of `data`, then a `forecast` table with its bands."""
    rows = _chosen(forecast, series, target)
    panel, target = _one(data, rows.series.iloc[0]), rows.target.iloc[0]
    past = _chosen(diagnostics.rolling_mean(panel, 1), None, target).tail(history or max(60, 5 * len(rows)))
    traces = [
        _line(past.time, past.value, "History", _INK),
        *_bands(rows),
        _line(rows.time, rows.forecast, "Forecast", _COLOURS[0], 2.2),
    ]
    bridge = {
        "mode": "lines",
        "line": {"color": _INK, "width": 1, "dash": "dot"},
        "showlegend": False,
        "hoverinfo": "skip",
    }
    traces.append(
        go.Scatter(x=[past.time.iloc[-1], rows.time.iloc[0]], y=[past.value.iloc[-1], rows.forecast.iloc[0]], **bridge)
    )
    return _styled(go.Figure(traces), y=target).update_layout(hovermode="x unified")


def backtest(rows: Any, series: Any = None, target: str | None = None, most: int = 2000) -> go.Figure:
    """The last `most` actual values beside each model's latest forecast of them, with the first model's bands."""
    rows = _chosen(rows, series, target)
    models = [
        own.sort_values(["time", "step"]).drop_duplicates("time").tail(most)
        for _, own in rows.groupby("model", sort=False)
    ]
    lines = [
        _line(own.time, own.forecast, own.model.iloc[0], _COLOURS[i % len(_COLOURS)], 1.2 if i else 1.8)
        for i, own in enumerate(models)
    ]
    traces = [*_bands(models[0]), *lines[::-1], _line(models[0].time, models[0].actual, "Actual", _INK)]
    for rank, trace in enumerate(traces[::-1]):
        trace.legendrank = rank
    return _styled(go.Figure(traces), y=rows.target.iloc[0]).update_layout(hovermode="x unified")


def errors(rows: Any, by: str = "step", metric: str = "mae") -> go.Figure:
    """A backtest's error by "step" ahead, with a line for each model, or by "model"."""
    require_choice("by", by, ("step", "model"))
    scores = to_pandas(score(rows, ["model", "step"][: 1 + (by == "step")]))[0]
    require_choice("metric", metric, scores.columns.drop(["model", "step"], errors="ignore"))
    if by == "model":
        bars = go.Bar(
            y=scores.model.map(_text),
            x=scores[metric],
            orientation="h",
            marker_color=_COLOURS * len(scores),
            text=cells(scores[metric]),
        )
        return _styled(go.Figure(bars), x=metric.upper(), height=110 + 40 * len(scores)).update_yaxes(
            type="category", autorange="reversed", ticksuffix=" "
        )
    lines = [_line(own.step, own[metric], str(name)) for name, own in scores.groupby("model", sort=False)]
    figure = _styled(go.Figure(lines), "Steps ahead", metric.upper(), 320).update_yaxes(rangemode="tozero")
    return figure.update_xaxes(dtick=1 if scores.step.max() < 15 else None).update_layout(
        hovermode="x unified", showlegend=True
    )


def differences(
    data: Any, lag: int | None = None, series: Any = None, target: str | None = None, most: int = 2000
) -> go.Figure:
    """The last `most` values beside those `lag` steps before, a season by default, and below them the difference."""
    panel = _one(data, series)
    rows = _chosen(diagnostics.differences(panel, lag := lag or panel.season), None, target).tail(most)
    figure = make_subplots(2, 1, shared_xaxes=True, vertical_spacing=0.05)
    figure.add_traces(
        [
            _line(rows.time, rows.value - rows.difference, f"{lag} before", _COLOURS[1], 1),
            _line(rows.time, rows.value, rows.target.iloc[0], _INK, 1.2),
        ],
        1,
        1,
    )
    return _styled(
        figure.add_trace(_line(rows.time, rows.difference, "Difference", _COLOURS[0], 1.2), 2, 1), height=440
    )


def rolling_mean(
    data: Any, window: int | None = None, series: Any = None, target: str | None = None, most: int = 4000
) -> go.Figure:
    """All the values and their rolling mean. Past `most` steps, each stretch shows its least and largest value."""
    rows = _chosen(diagnostics.rolling_mean(_one(data, series), window), None, target).reset_index(drop=True)
    if len(rows) > most:
        stretches = rows.value.fillna(rows.value.median()).groupby(rows.index * (most // 2) // len(rows))
        rows = rows.loc[np.union1d(stretches.idxmin(), stretches.idxmax())]
    traces = [
        _line(rows.time, rows.value, "Values", "#9aa4af", 1),
        _line(rows.time, rows["mean"], "Rolling mean", _COLOURS[0]),
    ]
    return _styled(go.Figure(traces), y=rows.target.iloc[0])


def correlations(data: Any, lags: int | None = None, series: Any = None, target: str | None = None) -> go.Figure:
    """The ACF above the PACF, with the band that noise stays within."""
    panel, figure = _one(data, series), make_subplots(2, 1, shared_xaxes=True, vertical_spacing=0.05)
    for place, name in enumerate(("acf", "pacf"), 1):
        rows = _chosen(getattr(diagnostics, name)(panel, lags), None, target)
        figure.add_trace(go.Bar(x=rows.lag[1:], y=rows[name][1:], name=name.upper()), place, 1)
        figure.add_hrect(
            -rows.bound.iloc[0], rows.bound.iloc[0], row=place, col=1, fillcolor=_INK, opacity=0.12, line_width=0
        )
    return _styled(figure, height=400).update_xaxes(title="Lag", row=2)


def training(model: Any) -> go.Figure:
    """The losses of a fitted model, or of its `history_`, over the steps."""
    history = getattr(model, "history_", model)
    names = [name for name in ("training_loss", "validation_loss") if history[name].notna().any()]
    return _styled(
        go.Figure([_line(history.step, history[name], name.split("_")[0].title()) for name in names]),
        "Step",
        "Loss",
        300,
    )


def confusion(actual: Sequence[Any], predicted: Sequence[Any]) -> go.Figure:
    """How often each class was taken for each, shaded by its share of the actual class. It shows the 40 commonest."""
    counts = confusion_matrix(actual, predicted, _MOST_CLASSES)
    names, shares = list(map(_text, counts.index)), counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    text = counts.astype(str).where(counts > 0, "").to_numpy()
    heat = go.Heatmap(
        z=shares,
        x=names,
        y=names,
        text=text,
        texttemplate="%{text}",
        colorscale=[[0, "#f6f8fa"], [1, _COLOURS[0]]],
        zmin=0,
        zmax=1,
        showscale=False,
        xgap=2,
        ygap=2,
        hovertemplate="%{z:.0%}<extra></extra>",
    )
    figure = _styled(go.Figure(heat), "Predicted", "Actual", min(200 + 32 * len(names), 900))
    return figure.update_xaxes(type="category", showgrid=False).update_yaxes(
        type="category", autorange="reversed", showgrid=False, ticksuffix=" "
    )


def predictions(actual: Sequence[float], predicted: Sequence[float], most: int = 5000) -> go.Figure:
    """A regressor's predictions against the actual values, evenly thinned to `most`."""
    x, y = (np.asarray(values, float).ravel()[:: 1 + np.size(values) // most] for values in (actual, predicted))
    ends = [np.nanmin(x), np.nanmax(x)]
    traces = [
        go.Scatter(x=ends, y=ends, mode="lines", line={"color": _INK, "width": 1, "dash": "dot"}),
        go.Scatter(x=x, y=y, mode="markers", name="", marker={"color": _COLOURS[0], "opacity": 0.55}),
    ]
    return _styled(go.Figure(traces), "Actual", "Predicted").update_layout(showlegend=False)


def activations(found: Mapping[str, np.ndarray], layers: str | Sequence[str] | None = None) -> go.Figure:
    """Heat maps of one sequence's `activations`; by default those inside its recurrent layers, or else all."""
    timed = [name for name, values in found.items() if values.ndim == 2]
    names = [layers] if isinstance(layers, str) else list(layers or [name for name in timed if "." in name] or timed)
    for name in names:
        require_choice("layers", name, timed)
    figure = make_subplots(len(names), 1, subplot_titles=list(map(_text, names)), vertical_spacing=0.35 / len(names))
    for place, name in enumerate(names, 1):
        scale = (
            {"colorscale": "Blues", "zmin": 0, "zmax": 1}
            if name.endswith("gate")
            else {"colorscale": "RdBu", "zmid": 0}
        )
        figure.add_trace(go.Heatmap(z=found[name].T, name=_text(name), showscale=False, **scale), place, 1)
    return _styled(figure, y="Unit", height=60 + 170 * len(names)).update_xaxes(title="Step", row=len(names))


def lengths(X: Any, batch_size: int = 32, most: int = 1000) -> go.Figure:
    """The sequences by length, and the padding that each gets in a batch of its neighbours. Past `most`, a sample."""
    sample = (X[i] for i in range(0, len(X), 1 + len(X) // most))
    sizes = np.sort(
        [
            len(case.split() if isinstance(case, str) else case)
            for case in (each[0] if isinstance(each, tuple) else each for each in sample)
        ]
    )
    padding = np.concatenate(
        [batch[-1] - batch for batch in np.split(sizes, range(batch_size, len(sizes), batch_size))]
    )
    share = padding.sum() / max(1, padding.sum() + sizes.sum())
    figure = go.Figure(
        [go.Bar(y=sizes, name="Steps"), go.Bar(y=padding, name=f"Padding ({share:.0%})", marker_color="#c8d1da")]
    )
    return (
        _styled(figure, "Sequences by length", "Steps", 300)
        .update_layout(barmode="stack", bargap=0)
        .update_traces(marker_line_width=0)
    )


def monitor(result: Any, series: Any = None, target: str | None = None, most: int = 2000) -> go.Figure:
    """The last `most` steps of a monitor's timeline: forecasts, unusual observations and, below, the drift."""
    rows = _chosen(getattr(result, "timeline", result), series, target).tail(most)
    odd, figure = (
        rows[rows.unusual],
        make_subplots(2, 1, shared_xaxes=True, row_heights=[0.72, 0.28], vertical_spacing=0.05),
    )
    marks = go.Scatter(
        x=odd.time,
        y=odd.actual,
        name="Unusual",
        mode="markers",
        marker={"color": _ALARM, "size": 8, "symbol": "circle-open", "line_width": 2},
    )
    figure.add_traces(
        [
            *_bands(rows),
            _line(rows.time, rows.forecast, "Forecast", _COLOURS[0], 1.2),
            _line(rows.time, rows.actual, "Actual", _INK, 1.2),
            marks,
        ],
        1,
        1,
    )
    alarm = go.Scatter(
        x=rows.time, y=rows.drift.where(rows.alarm), name="Alarm", mode="lines", line={"color": _ALARM, "width": 3}
    )
    figure.add_traces([_line(rows.time, rows.drift, "Drift", _COLOURS[1]), alarm], 2, 1).add_hline(
        1, row=2, col=1, line={"color": _ALARM, "width": 1, "dash": "dot"}
    )
    return (
        _styled(figure, y=rows.target.iloc[0], height=480)
        .update_yaxes(title="Drift", range=[0, 1.6], row=2)
        .update_layout(hovermode="x unified")
    )
