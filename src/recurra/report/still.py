"""Lays a chart out as a still picture, for a reader without JavaScript.

Positions are in per cent of a panel, so that the picture takes any width while its text keeps its size.
"""

from dataclasses import dataclass

import numpy as np

from recurra.report.charts import LOWER_SHARE, Band, Chart, Line
from recurra.report.text import stamps

_X_LABELS = 3  # as many dates as fit on a phone


@dataclass(frozen=True)
class Shape:
    """An SVG path, and how to paint it."""

    path: str
    fill: str = "none"
    stroke: str = "none"
    width: float = 0
    dashes: str = "none"


@dataclass(frozen=True)
class StillPanel:
    """One panel, with its labels as `(position, text)`."""

    title: str
    height: int
    shapes: list[Shape]
    y_labels: list[tuple[float, str]]
    x_labels: list[tuple[float, str]]


def panels(chart: Chart) -> list[StillPanel]:
    """The chart's panels from the top."""
    xs = np.unique(np.concatenate([*(mark.x for mark in chart.marks), *chart.shaded]))
    chosen = xs[np.unique(np.linspace(0, len(xs) - 1, _X_LABELS).round().astype(int))]
    texts = [f"{x:,.4g}" for x in chosen] if xs.dtype.kind == "f" else stamps(chosen)
    x_labels = list(zip(_across(chosen, xs).tolist(), texts, strict=True))
    room = chart.height - 100  # the title, labels and legend take the rest
    if not any(mark.lower for mark in chart.marks):
        return [_panel(chart, False, xs, room, x_labels)]
    lower = round(room * LOWER_SHARE)
    return [_panel(chart, False, xs, room - lower, []), _panel(chart, True, xs, lower, x_labels)]


def _across(x: np.ndarray, xs: np.ndarray) -> np.ndarray:
    return 100 * ((x - xs[0]) / (xs[-1] - xs[0])) if len(xs) > 1 else np.full(len(x), 50.0)


def _ticks(low: float, high: float, count: int) -> list[tuple[float, str]]:
    """About `count` round numbers between two values."""
    power = int(np.floor(np.log10((high - low) / count)))
    step = next(size for size in np.array([1, 2, 5, 10]) * 10.0**power if (high - low) / size <= count)
    values = np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step
    return [(value, f"{value:z,.{max(0, -int(np.floor(np.log10(step) + 1e-9)))}f}") for value in values]


def _panel(chart: Chart, lower: bool, xs: np.ndarray, height: int, x_labels: list[tuple[float, str]]) -> StillPanel:
    values = np.r_[chart.values(lower), [0] * chart.from_zero]
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    margin = 0.05 * max(np.ptp(values), 1e-9 * abs(values[0])) or 1
    low, high = values.min() - margin, values.max() + margin

    def points(x: np.ndarray, y: np.ndarray) -> list[list[str]]:
        """Those of each run of values that are not missing."""
        texts = [f"{a:.2f} {b:.1f}" for a, b in zip(_across(x, xs), 100 * (high - y) / (high - low), strict=True)]
        edges = np.flatnonzero(np.diff(np.r_[False, np.isfinite(y), False])).reshape(-1, 2)
        return [texts[start:stop] for start, stop in edges]

    def shape(mark: Line | Band) -> Shape:
        if isinstance(mark, Band):
            runs = zip(points(mark.x, mark.low), points(mark.x, mark.high), strict=True)
            path = "".join(f"M{' '.join(below + above[::-1])}Z" for below, above in runs)
            return Shape(path, mark.colour, mark.colour, 10 * (len(mark.x) == 1))
        own = points(mark.x, mark.y)
        if mark.style == "bars":
            path = "".join(f"M{point}V{100 * high / (high - low):.1f}" for run in own for point in run)
            return Shape(path, stroke=mark.colour, width=3)
        if mark.style in ("points", "rings") or len(mark.x) == 1:  # a stroke of no length with round ends is a dot
            return Shape("".join(f"M{point}h0" for run in own for point in run), stroke=mark.colour, width=6)
        path = "".join(f"M{' '.join(run)}h0" for run in own)
        return Shape(path, stroke=mark.colour, width=mark.width, dashes="2 4" if mark.style == "dotted" else "none")

    spans = (_across(span, xs) for span in chart.shaded)
    shapes = [Shape(f"M{start:.2f} 0H{end:.2f}V100H{start:.2f}Z", "rgba(207,34,46,0.1)") for start, end in spans]
    shapes += [shape(mark) for mark in chart.marks if mark.lower == lower]
    y_labels = [(100 * (high - value) / (high - low), text) for value, text in _ticks(low, high, 3 if lower else 6)]
    return StillPanel(chart.lower_title if lower else chart.y_title, height, shapes, y_labels, x_labels)
