"""The report of the unusual values in some series."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.errors import counted
from recurra.report import plots
from recurra.report.charts import COLOURS, INK, RED, Chart, Line
from recurra.report.page import Page, Section, View
from recurra.report.series import PICKING, file_name, picker, points_each, reading
from recurra.report.tables import Term, table
from recurra.report.text import decimals, number, on_the_clock, spelled
from recurra.runtime.alarms import KEYS

_MOST_LISTED = 12
_TALLEST = 3  # thresholds; one huge score would flatten all the others in a chart
_SCORE = "How far the value lay from the forecast, in standard deviations."
_TERMS = {
    "score": Term("Score", "deviations", _SCORE),
    "expected": Term("Expected", "data units", "The forecast, which was made before the value was seen."),
    "actual": Term("Actual", "data units"),
    "n": Term("Values", "count"),
    "unusual": Term("Unusual", "count"),
    "highest": Term("Highest score", "deviations", _SCORE),
}


def anomalies(
    panel: Panel, rows: pd.DataFrame, threshold: float, notes: Sequence[str] = (), wanted: Sequence[str] = ()
) -> Page:
    """The report of what `recurra.anomalies` gave for a panel. The `wanted` series get a chart first."""
    groups = rows.groupby(KEYS, sort=False)
    summary = groups.agg(n=("score", "size"), unusual=("unusual", "sum"), highest=("score", "max")).reset_index()
    own, most = groups.indices, points_each(len(summary))
    unusual, keys = rows[rows.unusual], [key for key in KEYS if summary[key].nunique() > 1]

    def draw(series: object, target: str) -> View:
        return View([_chart(rows.take(own[series, target]), threshold, 2 * most, panel.axis.seasons)])

    caption = f"Each value beside its forecast. A score above {threshold:g}, the dotted line, makes it unusual."
    sections = [Section("Timeline", caption, picks=True)]
    if len(unusual):
        listed = unusual.nlargest(_MOST_LISTED, "score")[[*keys, "time", "actual", "expected", "score"]]
        caption = f"These are the {len(listed)} highest scores of {len(unusual):,}." * (len(listed) < len(unusual))
        sections.append(Section("Unusual values", caption, table=table(listed, _TERMS)))
    if keys:
        sections.append(Section("All series", PICKING, lists=True))
    choices = picker(summary, draw, wanted, {"most unusual": summary.highest}, _TERMS)
    findings = _findings(rows, unusual, keys, panel.axis.kind)
    return Page("Anomalies", file_name(panel.source), findings, reading(panel, notes), sections, choices)


def _findings(rows: pd.DataFrame, unusual: pd.DataFrame, keys: list[str], kind: str) -> list[str]:
    if unusual.empty:
        return [f"Nothing is unusual in {counted(len(rows), 'value')}."]

    def described(row: pd.Series) -> str:
        places, of = decimals([row.actual, row.expected]), f" in {': '.join(map(str, row[keys]))}" * bool(keys)
        when = f"{spelled(row.time, kind)}{of}"
        return f"{when}, with {number(row.actual, places)} where {number(row.expected, places)} was expected."

    worst, latest = (unusual.loc[unusual[name].idxmax()] for name in ("score", "time"))
    headline = f"{len(unusual):,} of {counted(len(rows), 'value')} {'is' if len(unusual) == 1 else 'are'} unusual"
    if (count := rows.series.nunique()) > 1:
        headline += f", in {unusual.series.nunique():,} of {count:,} series"
    last = [f"The latest: {described(latest)}"] * bool(latest.time != worst.time)
    return [f"{headline}.", f"The most unusual: {described(worst)}", *last]


def _chart(rows: pd.DataFrame, threshold: float, most: int, cycles: Sequence[int]) -> Chart:
    """All of one series and target, with its scores below. Thinning keeps the highest scores."""
    x, actual, scores = on_the_clock(rows.time), rows.actual.to_numpy(), rows.score.to_numpy()
    lines = [Line("Expected", x, rows.expected.to_numpy(), width=1.2), Line("Actual", x, actual, INK, width=1.2)]
    title = plots.title(rows.series.iloc[0], rows.target.iloc[0])
    chart = Chart(lines, title, lower_title="Score", height=480).thinned(most, "Actual", cycles)
    times, tallest = chart.marks[-1].x, _TALLEST * threshold
    size = 1 if len(times) == len(x) else int(np.argmax(x == times[1]))
    peaks = np.maximum.reduceat(scores, np.arange(0, len(x), size))
    odd = np.sort(np.argsort(-scores)[: min(most, rows.unusual.sum())])
    marks = [
        Line("", x[[0, -1]], np.full(2, threshold), RED, "dotted", 1, lower=True),
        Line("Score", times, peaks.clip(max=tallest), COLOURS[1], width=1, lower=True),
        *chart.marks,
        Line("Unusual", x[odd], actual[odd], RED, "points"),
    ]
    notes = [chart.note, "A score is the highest of those." * (size > 1)]
    notes.append(f"Scores are drawn up to {tallest:g}." * bool(peaks.max() > tallest))
    return replace(chart, marks=marks, note=" ".join(filter(None, notes)))
