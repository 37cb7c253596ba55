"""The report of the incidents in some series."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.errors import counted
from recurra.forecasting.detection.tables import incidents, with_channels_as_text
from recurra.report import plots
from recurra.report.charts import COLOURS, INK, RED, Band, Chart, Line
from recurra.report.page import Download, Page, Section, View
from recurra.report.series import PICKING, file_name, picker, points_each, reading
from recurra.report.tables import Term, table
from recurra.report.text import decimals, joined, number, on_the_clock, spelled, spelled_span, stamps
from recurra.runtime.alarms import KEYS

_MOST_LISTED = 5000  # incidents; more would leave no room for the charts
_MOST_SHADED = 100  # in one chart, since each takes Plotly some time
_TALLEST = 3  # thresholds; one huge score would flatten all the others in a chart
_SCORE = "How unusual it is, in standard deviations."
_TERMS = {
    "score": Term("Score", "at the peak", _SCORE),
    "expected": Term("Expected", "at the peak"),
    "actual": Term("Actual", "at the peak"),
    "channels": Term("Channels", "", "Those that were unusual, the most unusual first."),
    "n": Term("Values", "count"),
    "unusual": Term("Unusual", "count"),
    "highest": Term("Highest score", "deviations", _SCORE),
}


def anomalies(
    panel: Panel, rows: pd.DataFrame, threshold: float, notes: Sequence[str] = (), wanted: Sequence[str] = ()
) -> Page:
    """The report of a panel's table of scores. The `wanted` series get a chart first."""
    groups = rows.groupby(KEYS, sort=False)
    summary = groups.agg(n=("score", "size"), unusual=("unusual", "sum"), highest=("score", "max")).reset_index()
    keys, most = [key for key in KEYS if summary[key].nunique() > 1], 2 * points_each(len(summary))
    found = incidents(rows)
    listed = found.sort_values("score", ascending=False, kind="stable")[:_MOST_LISTED]
    numbers = rows.set_index("time")[["actual", "expected", "score"]]
    blamed = listed.sort_values("start").explode("channels")
    spans, spans_of = blamed[["start", "end", "score"]], blamed.groupby(["series", "channels"]).indices

    def draw(series: object, target: str) -> View:
        times = panel.times(pd.Index(panel.ids).get_loc(series))  # the missing ones too, so that lines break there
        own = numbers.take(groups.indices[series, target]).reindex(times)
        its = spans.take(spans_of.get((series, target), []))
        chart = _chart(own, its, threshold, most, panel.axis.seasons)
        values = table(_with_values_at_peaks(its, own), _TERMS) if len(found) else None
        return View([replace(chart, title=plots.title(series, target))], values)

    written = with_channels_as_text(listed)
    label = "Download CSV" + f" (all {counted(len(found), 'incident')})" * bool(keys)
    cut = ""
    if len(listed) < len(found):
        label = f"Download CSV ({len(listed):,} of {len(found):,} incidents)"
        cut = f"The page has room for the {len(listed):,} highest of {len(found):,}. --incidents FILE writes them all."
    download = Download.of_table(label, f"{PurePath(panel.source).stem}-incidents.csv", written.sort_index())
    caption = f"Each value beside what was expected. A score above {threshold:.3g}, the dotted line, makes it unusual."
    sections = [Section("Timeline", f"{caption} {cut}", download=download, picks=True, values_heading="Incidents")]
    if keys and len(found):
        columns = ["series"] * ("series" in keys) + ["start", "end", "score"] + ["channels"] * ("target" in keys)
        sections.append(Section("All incidents", f"The highest first. {cut}", table=table(written[columns], _TERMS)))
    if keys:
        sections.append(Section("All series", PICKING, lists=True))
    choices = picker(summary, draw, wanted, {"most unusual": summary.highest}, _TERMS)
    findings = _findings(rows, found, keys, panel.axis.kind)
    return Page("Anomalies", file_name(panel.source), findings, reading(panel, notes), sections, choices)


def _with_values_at_peaks(found: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    """Some incidents, each with the values of one target at its own highest score there."""
    firsts, ends = steps.index.searchsorted(found.start), steps.index.searchsorted(found.end, "right")
    scores = steps.score.to_numpy()
    at = steps.take([first + np.nanargmax(scores[first:end]) for first, end in zip(firsts, ends, strict=True)])
    columns = {"start": found.start, "end": found.end, "score": at.score, "peak": at.index}
    columns |= {"actual": at.actual, "expected": at.expected}
    return pd.DataFrame({name: column.array for name, column in columns.items()})


def _findings(rows: pd.DataFrame, found: pd.DataFrame, keys: list[str], kind: str) -> list[str]:
    scored = int(rows.score.count())
    unscored = [f"{counted(len(rows) - scored, 'value')} came too early to have a score."] * (scored < len(rows))
    if found.empty:
        return [f"Nothing is unusual in {counted(scored, 'value')}.", *unscored]

    def described(incident: pd.Series) -> str:
        at_peak = (rows.series == incident.series) & (rows.time == incident.peak)
        row = rows[at_peak & (rows.target == incident.channels[0])].iloc[0]
        when = spelled(row.time, kind)
        if incident.start != incident.end:
            when = spelled_span(incident.start, incident.end, kind)
        names = {"series": str(incident.series), "target": joined(incident.channels)}
        where = f" in {': '.join(names[key] for key in keys)}" * bool(keys)
        places = decimals([row.actual, row.expected])
        return f"{when}{where}, with {number(row.actual, places)} where {number(row.expected, places)} was expected."

    headline = f"There {'is' if len(found) == 1 else 'are'} {counted(len(found), 'incident')}"
    if "series" in keys:
        headline += f", in {found.series.nunique():,} of {rows.series.nunique():,} series"
    findings = [f"{headline}.", f"The most unusual: {described(found.loc[found.score.idxmax()])}"]
    if found.end.idxmax() != found.score.idxmax():
        findings.append(f"The latest: {described(found.loc[found.end.idxmax()])}")
    return [*findings, f"In all, {int(rows.unusual.sum()):,} of {counted(scored, 'value')} are unusual.", *unscored]


def _chart(steps: pd.DataFrame, found: pd.DataFrame, threshold: float, most: int, cycles: Sequence[int]) -> Chart:
    """All of one series and target, with its scores below. Thinning keeps the highest scores."""
    x, actual, scores = on_the_clock(steps.index), steps.actual.to_numpy(), steps.score.to_numpy()
    lines = [Line("Expected", x, steps.expected.to_numpy(), width=1.2), Line("Actual", x, actual, INK, width=1.2)]
    chart = Chart(lines, lower_title="Score", height=480).thinned(most, "Actual", cycles)
    times, tallest = chart.marks[-1].x, _TALLEST * threshold
    size = 1 if len(times) == len(x) else int(np.argmax(x == times[1]))
    peaks = np.fmax.reduceat(scores, np.arange(0, len(x), size))
    marks = [
        Line("", x[[0, -1]], np.full(2, threshold), RED, "dotted", 1, lower=True),
        Line("Score", times, peaks.clip(max=tallest), COLOURS[1], width=1, lower=True),
        *(_pinched(mark) if isinstance(mark, Band) else mark for mark in chart.marks),
        _dots(steps, threshold, size),
    ]
    notes = [chart.note, "A score is the highest of those, and so is a red dot." * (size > 1)]
    notes.append(f"Scores are drawn up to {tallest:.3g}." * bool((peaks > tallest).any()))
    spans = np.c_[on_the_clock(found.start), on_the_clock(found.end)][np.argsort(-found.score.to_numpy())]
    shaded = list(spans[spans[:, 0] != spans[:, 1]][:_MOST_SHADED])
    return replace(chart, marks=marks, shaded=shaded, note=" ".join(filter(None, notes)))


def _pinched(band: Band) -> Band:
    """Plotly fills a band across its gaps, so there it is given no width."""
    middle = pd.Series((band.low + band.high) / 2).interpolate(limit_direction="both").to_numpy()
    low, high = (np.where(np.isnan(each), middle, each) for each in (band.low, band.high))
    return replace(band, name="", low=low, high=high)


def _dots(steps: pd.DataFrame, threshold: float, size: int) -> Line:
    """The highest unusual value among each `size` steps, with its own numbers to show."""
    actual, expected, scores = (steps[name].to_numpy() for name in ("actual", "expected", "score"))
    unusual = np.flatnonzero(scores > threshold)
    highest_first = unusual[np.argsort(-scores[unusual])]
    dots = highest_first[np.unique(highest_first // size, return_index=True)[1]]
    x, places = on_the_clock(steps.index[dots]), decimals(actual)
    texts = [
        f"{time}: {number(actual[dot], places)}, expected {number(expected[dot], places)}, score {scores[dot]:,.1f}"
        for time, dot in zip(stamps(x), dots, strict=True)
    ]
    return Line("Unusual", x, actual[dots], RED, "points", texts=texts)
