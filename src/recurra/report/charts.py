"""A chart as plain data, from which both Plotly's figure and the page's still picture are drawn.

Plotly's own classes take about 50 ms to check a figure, and a report holds thousands.
"""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from recurra.forecasting.predictors.statistics import mean_over
from recurra.report.text import decimals

INK, GREY, GRID, RED = "#30363d", "#9aa4af", "#eaeef2", "#cf222e"
SHADE = "rgba(89,99,110,0.2)"
COLOURS = ["#0969da", "#d97706", "#1a7f37", "#8250df", "#bf3989", "#0e7490"]
LOWER_SHARE = 0.3  # of the height, for a chart's second panel
_FEW_POINTS = 40  # fewer get a marker each
_LONGEST_TITLE = 42  # characters that fit on a phone
Json = dict[str, object]


@dataclass(frozen=True)
class Line:
    """Values along `x`, which holds numbers or times without a zone.

    Attributes:
        name: For the legend and the hover; a line without one is a guide.
        lower: Whether it goes in the second panel.
        texts: What the hover says of each point. A chart that has any shows only the nearest point's values.
    """

    name: str
    x: np.ndarray
    y: np.ndarray
    colour: str = COLOURS[0]
    style: Literal["line", "dotted", "points", "rings", "bars"] = "line"
    width: float = 1.6
    lower: bool = False
    texts: Sequence[str] = ()


@dataclass(frozen=True)
class Band:
    """The area between two bounds."""

    name: str
    x: np.ndarray
    low: np.ndarray
    high: np.ndarray
    colour: str = "rgba(9,105,218,0.14)"
    lower: bool = False


@dataclass(frozen=True)
class Chart:
    """Lines and bands, the last on top, in one panel or in two with a common x axis.

    Attributes:
        title: The series that it shows.
        note: What a reader must know of how it was cut or thinned.
        shaded: Stretches of the x axis to mark in red, as `(2,)` arrays.
    """

    marks: Sequence[Line | Band]
    title: str = ""
    x_title: str = ""
    y_title: str = ""
    lower_title: str = ""
    note: str = ""
    height: int = 380
    from_zero: bool = False
    shaded: Sequence[np.ndarray] = ()

    def values(self, lower: bool) -> np.ndarray:
        """All the y values of one panel."""
        marks = (mark for mark in self.marks if mark.lower == lower)
        arrays = (y for mark in marks for y in ([mark.y] if isinstance(mark, Line) else [mark.low, mark.high]))
        return np.concatenate([[], *arrays])

    def thinned(self, most: int, of: str, cycles: Sequence[int]) -> "Chart":
        """With at most `most` points in a line. Each is a mean, and a band shows the range of the line named `of`.

        Joining each stretch's least and largest value instead would draw a zigzag that the data does not have.
        So would stretches that drift against the data's `cycles`, given in steps from the shortest.
        """
        longest = max(len(mark.x) for mark in self.marks)
        if longest <= most:
            return self
        size = _in_step_with(math.ceil(longest / most), [cycle for cycle in cycles if 1 < cycle < longest / 20])

        def stretches(values: np.ndarray) -> np.ndarray:
            return np.r_[values, np.full(-len(values) % size, np.nan)].reshape(-1, size)

        def means(values: np.ndarray) -> np.ndarray:
            return mean_over(stretches(values), 1)

        marks: list[Line | Band] = []
        for mark in self.marks:
            x = mark.x[::size]
            if isinstance(mark, Band):
                marks.append(replace(mark, x=x, low=means(mark.low), high=means(mark.high)))
            elif mark.style != "line":
                every = 1 + len(mark.x) // most
                marks.append(replace(mark, x=mark.x[::every], y=mark.y[::every]))
            else:
                if mark.name == of:
                    low, high = (extreme.reduce(stretches(mark.y), axis=1) for extreme in (np.fmin, np.fmax))
                    marks.insert(0, Band("Range", x, low, high, SHADE))
                marks.append(replace(mark, x=x, y=means(mark.y)))
        note = f"This chart is thinned: each point is the mean of {size:,} values, and the grey band is their range."
        return replace(self, marks=marks, note=f"{self.note} {note}".strip())


def _in_step_with(size: int, cycles: Sequence[int]) -> int:
    """The least stretch from `size` up that is a small whole part of the shortest cycle, or whole cycles."""
    if not cycles:
        return size
    parts = [part for part in range(size, cycles[0] // 4 + 1) if cycles[0] % part == 0]
    return min(each for each in (*parts, *cycles, math.ceil(size / cycles[-1]) * cycles[-1]) if each >= size)


def plotly_text(value: object) -> str:
    """Plotly reads tags in any text, and a user's must stay as it is."""
    return html.escape(str(value), quote=False)


def plotly_layout(x_title: str = "", y_title: str = "", height: int = 380) -> Json:
    """The look that all figures share."""
    return {
        "height": height,
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": INK},
        "margin": {"l": 6, "r": 10, "t": 32, "b": 6},
        "legend": {"orientation": "h", "xref": "container", "yref": "container", "x": 0.005, "y": 0},
        "hoverlabel": {"namelength": -1},
        "xaxis": _axis(x_title),
        "yaxis": _axis(y_title),
    }


def _axis(title: str) -> Json:
    return {
        "title": {"text": plotly_text(title), "standoff": 8, "font": {"size": 13}},
        "gridcolor": GRID,
        "zeroline": False,
        "automargin": True,
        "ticklabelstandoff": 6,
    }


def plotly_title(title: str) -> Json:
    """A long name loses its middle, since names often differ only in their ends."""
    half = _LONGEST_TITLE // 2
    short = title if len(title) <= _LONGEST_TITLE else f"{title[: half - 1]}\N{HORIZONTAL ELLIPSIS}{title[-half:]}"
    return {"text": plotly_text(short), "x": 0.005, "y": 1, "yanchor": "top", "pad": {"t": 9}, "font": {"size": 14}}


def plotly_parts(chart: Chart) -> tuple[list[Json], Json]:
    """The traces and the layout, without the title. The traces' `x` and `y` are arrays."""
    layout = plotly_layout(chart.x_title, chart.y_title, chart.height)
    two = any(mark.lower for mark in chart.marks)
    for lower in (False, True)[: 1 + two]:
        layout["yaxis2" if lower else "yaxis"] = _axis(chart.lower_title if lower else chart.y_title) | {
            "hoverformat": f",.{decimals(chart.values(lower))}f",
            "rangemode": "tozero" if chart.from_zero else "normal",
            "domain": [0, LOWER_SHARE - 0.05] if lower else [LOWER_SHARE * two, 1],
        }
    x = chart.marks[0].x
    whole = {"dtick": 1} if x.dtype.kind in "iu" and np.ptp(np.r_[x, chart.marks[-1].x]) < 10 else {}
    layout["xaxis"] = _axis(chart.x_title) | whole | {"anchor": "y2" if two else "y"}
    scattered = all(isinstance(mark, Line) and mark.style in ("points", "dotted") for mark in chart.marks)
    nearest = scattered or any(isinstance(mark, Line) and mark.texts for mark in chart.marks)
    layout |= {"hovermode": "closest" if nearest else "x unified", "hoversubplots": "axis", "barmode": "overlay"}
    area = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "fillcolor": RED, "opacity": 0.1, "line": {"width": 0}}
    ends = (span.astype(str).tolist() if span.dtype.kind == "M" else span.tolist() for span in chart.shaded)
    layout["shapes"] = [area | {"x0": start, "x1": end} for start, end in ends]
    traces = [
        trace | {"x": trace.get("x", mark.x), "yaxis": "y2" if mark.lower else "y", "legendrank": -rank}
        for rank, mark in enumerate(chart.marks)
        for trace in (_band(mark) if isinstance(mark, Band) else [_line(mark)])
    ]
    return traces, layout | {"showlegend": not scattered}


def _line(line: Line) -> Json:
    trace: Json = {"name": plotly_text(line.name), "y": line.y, "showlegend": bool(line.name and len(line.x))}
    trace |= {} if line.name else {"hoverinfo": "skip"}
    if line.texts:
        trace |= {"text": list(map(plotly_text, line.texts)), "hovertemplate": "%{text}<extra></extra>"}
    if line.style == "bars":
        return trace | {"type": "bar", "marker": {"color": line.colour}}
    if line.style == "points":
        return trace | {"mode": "markers", "marker": {"color": line.colour, "size": 7, "opacity": 0.7}}
    if line.style == "rings":
        ring = {"color": line.colour, "size": 13, "symbol": "circle-open", "line": {"width": 2.5}}
        return trace | {"mode": "markers", "marker": ring}
    few = line.style == "line" and np.count_nonzero(~np.isnan(line.y)) < _FEW_POINTS
    stroke = {"color": line.colour, "width": line.width, "dash": "dot" if line.style == "dotted" else "solid"}
    return trace | {"mode": "lines+markers" if few else "lines", "line": stroke, "marker": {"size": 5}}


def _band(band: Band) -> list[Json]:
    common: Json = {"name": band.name, "legendgroup": band.name, "mode": "lines", "showlegend": False}
    low, high = (
        common
        | {"y": y, "line": {"width": 0, "color": band.colour}}
        | ({"hovertemplate": f"{band.name} {side}: %{{y}}<extra></extra>"} if band.name else {"hoverinfo": "skip"})
        for side, y in (("low", band.low), ("high", band.high))
    )
    if len(band.x) > 1:
        return [low, high | {"fill": "tonexty", "fillcolor": band.colour, "showlegend": bool(band.name)}]
    bar = {"x": band.x.repeat(2), "y": np.r_[band.low, band.high], "line": {"width": 10, "color": band.colour}}
    return [low, high, common | bar | {"hoverinfo": "skip", "showlegend": True}]  # one time has no area
