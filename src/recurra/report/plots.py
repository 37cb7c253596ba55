"""What each chart shows. A function here takes the rows of one series and target, or a panel of one series."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from itertools import cycle

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.errors import counted
from recurra.forecasting import diagnostics
from recurra.report.charts import COLOURS, GREY, INK, RED, SHADE, Band, Chart, Line
from recurra.report.text import on_the_clock


def title(series: object, target: str) -> str:
    """A lone series is named after its target, and needs saying only once."""
    return ": ".join(dict.fromkeys([str(series), target]))


def _values(panel: Panel, index: int, target: str) -> np.ndarray:
    return panel.history(index)[:, panel.roles.targets.index(target)]


def history(panel: Panel, index: int, target: str, most: int) -> Line:
    """The last `most` values of the series with this index."""
    y = _values(panel, index, target)
    positions = np.arange(max(0, len(y) - most), len(y))
    times = panel.axis.times(panel.grid.starts[index] + positions * panel.axis.step)
    return Line("History", on_the_clock(times), y[positions], INK)


def _title_of(rows: pd.DataFrame) -> str:
    return title(rows.series.iloc[0], rows.target.iloc[0])


def _column(rows: pd.DataFrame, name: str) -> np.ndarray:
    return rows[name].to_numpy(float)


def _bands(rows: pd.DataFrame, x: np.ndarray) -> list[Band]:
    """From the widest interval to the narrowest."""
    levels = [name[3:] for name in rows if name.startswith("lo_") and rows[name].notna().any()]
    return [
        Band(
            f"{level}%",
            x,
            _column(rows, f"lo_{level}"),
            _column(rows, f"hi_{level}"),
            f"rgba(9,105,218,{0.2 if i else 0.11})",
        )
        for i, level in enumerate(reversed(levels))
    ]


def _cut(shown: int, total: int) -> str:
    return f"This chart shows the last {shown:,} of {counted(total, 'value')}." if shown < total else ""


def forecast(past: Line, rows: pd.DataFrame, occasions: Mapping[str, Sequence[str]] | None = None) -> Chart:
    """The history, then the forecast within its bands. By kind, `occasions` has a text at the steps to mark on both."""
    x, y = on_the_clock(rows.time), _column(rows, "forecast")
    bridge = Line("", np.r_[past.x[-1:], x[0]], np.r_[past.y[-1:], y[0]], INK, "dotted", 1)
    marks: list[Line | Band] = [*_bands(rows, x), bridge, Line("Forecast", x, y, width=2.2), past]
    for (kind, texts), colour in zip((occasions or {}).items(), cycle(COLOURS[1:])):
        marked = np.array(list(map(bool, texts)))
        marks.append(Line(kind, np.r_[past.x, x][marked], np.r_[past.y, y][marked], colour, "rings"))
    return Chart(marks, _title_of(rows))


def latest_forecasts(rows: pd.DataFrame) -> pd.DataFrame:
    """Where a backtest forecast a time from several origins, the last of them. The rows come in order of time."""
    return rows.sort_values(["time", "step"], kind="stable").drop_duplicates(["model", "series", "target", "time"])


def backtest(rows: pd.DataFrame, models: Sequence[str], most: int) -> Chart:
    """The last `most` actual values beside each model's `latest_forecasts`, with the bands of the first model."""
    names = rows.model.to_numpy()
    tables = [rows[names == name][-most:] for name in models]
    xs = [on_the_clock(own.time) for own in tables]
    lines = [
        Line(name, x, _column(own, "forecast"), COLOURS[i % len(COLOURS)], width=1.2 if i else 1.8)
        for i, (name, x, own) in enumerate(zip(models, xs, tables, strict=True))
    ]
    actual = Line("Actual", xs[0], _column(tables[0], "actual"), INK)
    note = _cut(len(xs[0]), int((names == models[0]).sum()))
    return Chart([*_bands(tables[0], xs[0]), *lines[::-1], actual], _title_of(rows), note=note)


def errors_by_step(scores: pd.DataFrame, models: Sequence[str], metric: str, name: str) -> Chart:
    """A line for each model, from scores by model and step."""
    tables = (scores[scores.model == model] for model in models)
    lines = [
        Line(str(model), own.step.to_numpy(), _column(own, metric), COLOURS[i % len(COLOURS)])
        for i, (model, own) in enumerate(zip(models, tables, strict=True))
    ]
    return Chart(lines[::-1], x_title="Steps ahead", y_title=name, height=320, from_zero=True)


def differences(panel: Panel, target: str, lag: int, most: int) -> Chart:
    """The last `most` values beside those `lag` steps before, and below them the difference."""
    whole = _values(panel, 0, target)
    x, y, difference = on_the_clock(panel.times(0)[-most:]), whole[-most:], diagnostics.differenced(whole, lag)[-most:]
    marks = [
        Line("Difference", x, difference, width=1.2, lower=True),
        Line(f"{panel.axis.duration(lag).capitalize()} before", x, y - difference, COLOURS[1], width=1),
        Line("Values", x, y, INK, width=1.2),
    ]
    return Chart(marks, title(panel.ids[0], target), note=_cut(len(y), len(whole)), height=440)


def rolling_mean(panel: Panel, target: str, window: int, most: int) -> Chart:
    """All the values and their rolling mean, thinned to `most` points."""
    x, y = on_the_clock(panel.times(0)), _values(panel, 0, target)
    means = diagnostics.trailing_means(y, window)
    marks = [Line("Values", x, y, GREY, width=1), Line(f"Mean over {panel.axis.duration(window)}", x, means)]
    if len(x) > most * max(1, window // 4):  # once thinned so far, each value is such a mean already
        marks = [Line("Values", x, y)]
    return Chart(marks, title(panel.ids[0], target)).thinned(most, "Values", panel.axis.seasons or [panel.season])


def correlations(panel: Panel, target: str, lags: int | None) -> Chart:
    """The ACF above the PACF, with the band that noise stays within."""
    found = diagnostics.autocorrelations(_values(panel, 0, target), lags, panel.season)
    lag, bound, acf = found["lag"], found["bound"], found["acf"]
    marks: list[Line | Band] = []
    for i, (name, values) in enumerate({"ACF": acf, "PACF": diagnostics.partial_autocorrelations(acf)}.items()):
        marks.append(Band("", np.r_[0, lag[-1] + 1], np.full(2, -bound), np.full(2, bound), SHADE, lower=i > 0))
        marks.append(Line(name, lag[1:], values[1:], COLOURS[i], "bars", lower=i > 0))
    unit = "steps" if panel.axis.kind == "integer" else f"steps of {panel.axis.duration(1)}"
    return Chart(marks, title(panel.ids[0], target), f"Lag, in {unit}", "ACF", "PACF", height=420)


def training(history: pd.DataFrame) -> Chart:
    """The losses over the steps of training."""
    lines = [
        Line(name.title(), history.step.to_numpy(), _column(history, f"{name}_loss"), colour)
        for name, colour in zip(("training", "validation"), COLOURS, strict=False)
        if name == "training" or history[f"{name}_loss"].notna().any()
    ]
    return Chart(lines[::-1], x_title="Training step", y_title="Loss", height=300)


def predictions(actual: np.ndarray, predicted: np.ndarray, most: int) -> Chart:
    """A regressor's predictions against the actual values, evenly thinned to `most`."""
    every = 1 + actual.size // most
    x, y = (np.asarray(values, float).ravel()[::every] for values in (actual, predicted))
    ends = np.array([np.nanmin(x), np.nanmax(x)])
    note = f"This chart is thinned to one point in {every:,}." if every > 1 else ""
    marks = [Line("", ends, ends, INK, "dotted", 1), Line("Predicted", x, y, style="points")]
    return Chart(marks, x_title="Actual", y_title="Predicted", note=note)


def reliability(table: pd.DataFrame) -> Chart:
    """For each tenth of the range of probabilities, how often a class that was given one was the actual class."""
    given = table.filter(regex="^p_")
    right = ("p_" + table.actual.astype(str)).to_numpy()[:, None] == given.columns.to_numpy()
    cases = pd.DataFrame({"given": given.to_numpy().ravel(), "right": right.ravel()})
    tenths = cases.groupby((10 * cases.given).clip(upper=9).astype(int)).mean()
    ends = np.array([0.0, 1.0])
    marks = [
        Line("", ends, ends, INK, "dotted", 1),
        Line("Right", _column(tenths, "given"), _column(tenths, "right"), style="points"),
    ]
    return Chart(marks, x_title="Probability given", y_title="Share that was right", height=320)


def probability_over_time(rows: pd.DataFrame, name: object, most: int) -> Chart:
    """The probability of one class at each step of a sequence, with the steps of that class shaded."""
    x, line = on_the_clock(rows.time), f"Probability of '{name}'"
    chart = Chart([Line(line, x, _column(rows, f"p_{name}"))], str(rows.id.iloc[0]), height=300, from_zero=True)
    return replace(chart, shaded=_spans(x, rows.actual == name)[:most]).thinned(most, line, ())


def reasons(case: np.ndarray, weights: np.ndarray, channels: Sequence[str] | None, title: str, most: int) -> Chart:
    """The three channels of a sequence with most weight in its prediction and, below, the weight of each reading."""
    values, steps, marks = np.asarray(case, float).reshape(len(case), -1), np.arange(1, len(case) + 1), []
    for channel, colour in zip(np.argsort(-weights.sum(axis=0))[:3], COLOURS, strict=False):
        name = f"{channels[channel] if channels else f'Channel {channel}'} ({weights[:, channel].sum():.0%})"
        marks.append(Line(name, steps, values[:, channel], colour))
        marks.append(Line("", steps, weights[:, channel], colour, lower=True))
    return Chart(marks, title, "Step", "Reading", "Weight").thinned(most, marks[0].name, ())


def _spans(x: np.ndarray, marked: pd.Series) -> list[np.ndarray]:
    """From the start of each run of marked steps to the step after it."""
    runs = np.flatnonzero(np.diff(np.r_[False, marked, False])).reshape(-1, 2)
    return list(x[runs.clip(max=len(x) - 1)])


def lengths(cases: Sequence[Sized], batch_size: int, most: int) -> Chart:
    """The sequences by length, and the length that each is padded to in a batch of its neighbours."""
    every = 1 + len(cases) // most
    sample = (each[0] if isinstance(each := cases[i], tuple) else each for i in range(0, len(cases), every))
    sizes = np.sort([len(case.split() if isinstance(case, str) else case) for case in sample])
    ranks = np.arange(len(sizes))
    padded = sizes[np.minimum(ranks // batch_size * batch_size + batch_size, len(sizes)) - 1]
    share = 1 - sizes.sum() / max(1, padded.sum())
    marks = [
        Line(f"With padding ({share:.0%} of all)", ranks + 1, padded.astype(float), "#c8d1da", "bars"),
        Line("Steps", ranks + 1, sizes.astype(float), style="bars"),
    ]
    note = f"This chart is thinned to one sequence in {every:,}." if every > 1 else ""
    return Chart(marks, x_title="Sequences by length", y_title="Steps", note=note, height=300, from_zero=True)


def monitor(timeline: pd.DataFrame, most: int, cycles: Sequence[int]) -> Chart:
    """Forecasts, unusual observations and, below, the drift: the last `most` steps, and back to the first alarm."""
    alarmed = np.flatnonzero(timeline.alarm)
    lead = 30  # steps before the first alarm, to show what led to it
    rows = timeline[max(0, min([len(timeline) - most, *(alarmed[:1] - lead)])) :]
    x, actual, odd = on_the_clock(rows.time), _column(rows, "actual"), rows.unusual.to_numpy()
    marks: list[Line | Band] = [
        Line("", x[[0, -1]], np.ones(2), RED, "dotted", 1, lower=True),
        Line("Drift", x, _column(rows, "drift"), COLOURS[1], lower=True),
        *_bands(rows, x),
        Line("Unusual", x[odd], actual[odd], RED, "points"),
        Line("Forecast", x, _column(rows, "forecast"), width=1.2),
        Line("Actual", x, actual, INK, width=1.2),
    ]
    spans, note = _spans(x, rows.alarm), _cut(len(rows), len(timeline))
    chart = Chart(marks, _title_of(rows), lower_title="Drift", note=note, height=480, shaded=spans)
    return chart.thinned(2 * most, "Actual", cycles)
