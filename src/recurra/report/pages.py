"""The reports of an inspection, of a classifier or regressor, and of the monitor."""

import shlex
from collections.abc import Sequence, Sized
from dataclasses import replace

import numpy as np
import pandas as pd

from recurra.data.inspection import Inspection
from recurra.data.panel import Panel
from recurra.errors import counted
from recurra.io.files import to_pandas
from recurra.report import plots
from recurra.report.page import Page, Picker, Section, View
from recurra.report.series import (
    PICKING,
    file_name,
    history_chart,
    in_memory,
    picker,
    points_each,
    reading,
    without_folder,
)
from recurra.report.tables import Term, monitor_status, table
from recurra.report.text import on_the_clock
from recurra.runtime.alarms import KEYS
from recurra.runtime.monitoring import Monitoring
from recurra.sequences.evaluation import Evaluation
from recurra.sequences.scores import confusion_matrix

_MOST_CLASSES = 40  # in a matrix, which must fit on paper
_MOST_PAIRS = 8
_MOST_ROWS = 5000  # of alarms or classes: about half a megabyte
_FEWEST_FOR_RELIABILITY = 200  # cases; with fewer, the chart shows little but chance
_PAIR_TERMS = {
    "actual": Term("Actual class"),
    "predicted": Term("Taken for"),
    "n": Term("Cases", "count"),
    "share": Term("Share", "0 to 1", "The share of the actual class's cases that went this way."),
}


def inspection(found: Inspection, wanted: Sequence[str] = ()) -> Page:
    """The report of what a file holds. The `wanted` series get a chart first."""
    name, findings, notes, sections, choices = file_name(found.source), found.facts, found.notes, [], None
    if found.problem:
        findings = [f"{name} cannot be used as it is.", str(found.problem), *findings]
    if found.command:
        words = shlex.split(found.command)
        command = shlex.join([*words[:2], f"./{name}" if name.startswith("-") else file_name(words[2]), *words[3:]])
        sections.append(Section("To go on", "Run this command in the folder of the file.", command=command))
    if found.panel is not None:
        some, sampled = in_memory(found.panel, wanted)
        notes, choices = reading(found.panel, sampled), _inspected(some, wanted)
        before = some.axis.duration(some.season)
        caption = f"All the values; the latest beside those {before} before; and the correlation with earlier values."
        sections += [Section("Series", caption, picks=True), Section("All series", PICKING, lists=True)]
    if found.cases is not None:
        sections += _lengths(found.cases)
    if len(found.columns):
        sections.append(Section("Columns", "A role with a question mark is a suggestion.", table=table(found.columns)))
    findings, notes = (without_folder(lines, found.source) for lines in (findings, notes))
    return Page("Inspection", name, findings, notes, sections, choices, warns=found.problem is not None)


def _inspected(panel: Panel, wanted: Sequence[str]) -> Picker:
    targets, lag = panel.roles.targets, panel.season
    series = np.arange(len(panel)).repeat(len(targets))
    values = [y[~np.isnan(y)] for i in range(len(panel)) for y in panel.history(i).T]
    rows = pd.DataFrame(
        {
            "series": pd.Index(panel.ids)[series],
            "target": targets * len(panel),
            "mean": [y.mean() if len(y) else np.nan for y in values],
            "steps": panel.lengths[series],
            "missing": panel.lengths[series] - list(map(len, values)),
            "first": panel.axis.times(panel.grid.starts[series]),
            "last": panel.axis.times(panel.ends[series]),
        }
    )
    most = points_each(len(rows))

    def draw(id: object, target: str) -> View:
        one = panel.select(pd.Index(panel.ids).get_indexer([id]))
        return View(
            [
                plots.rolling_mean(one, target, max(lag, 3), most),
                plots.differences(one, target, lag, min(most, max(100, 12 * lag))),
                plots.correlations(one, target, None),
            ]
        )

    return picker(rows, draw, wanted, {"largest": rows["mean"].abs()})


def _lengths(cases: Sequence[Sized]) -> list[Section]:
    chart = plots.lengths(cases, batch_size=32, most=1000)
    return [Section("Lengths of the sequences", view=View([chart]))] if np.ptp(chart.values(False)) else []


def evaluation(found: Evaluation, source: str) -> Page:
    """The report of a classifier or regressor."""
    findings, sections = list(found.findings), [Section("Scores", table=table(found.scores))]
    if classes := found.by_class is not None:
        if len(pairs := _confused_pairs(found.actual, found.predicted)):
            worst = pairs.iloc[0]
            times = "once" if worst.n == 1 else f"{worst.n:,} times"
            findings.append(f"The commonest mistake: '{worst.actual}' was taken for '{worst.predicted}' {times}.")
            sections.append(Section("Most confused pairs", table=table(pairs[:_MOST_PAIRS], _PAIR_TERMS)))
        sections += _class_sections(found)
    else:
        chart = plots.predictions(found.actual, found.predicted, 5000)
        caption = "A perfect prediction lies on the dotted line."
        sections.append(Section("Predicted against actual", caption, view=View([chart])))
    if len(found.model.history_):
        sections.append(Section("Training", view=View([plots.training(found.model.history_)])))
    title, notes = "Classification" if classes else "Regression", without_folder(found.notes, source)
    return Page(title, file_name(source), findings, notes, sections + _lengths(found.cases))


def _class_sections(found: Evaluation) -> list[Section]:
    assert found.by_class is not None
    matrix = confusion_matrix([found.actual], [found.predicted], _MOST_CLASSES)
    caption = "Each row counts what one class was taken for, with the columns in the same order. Blue is right."
    caption += f" These are the {_MOST_CLASSES} commonest classes." * (len(found.by_class) > _MOST_CLASSES)
    by_class = table(found.by_class.astype({"class": str}).sort_values("f1", kind="stable")[:_MOST_ROWS])
    sections = [
        Section("Confusion matrix", caption, matrix=matrix),
        Section("By class", "The worst first.", table=by_class),
    ]
    if found.events is not None and len(found.events):
        events = table(found.events.astype({"class": str})[:_MOST_ROWS])
        sections.append(Section("Events", "An event is a run of steps of one class.", table=events))
        name = found.events["class"][found.events.events.idxmax()]
        if f"p_{name}" in found.table and (ids := found.table.id[found.table.actual == name]).size:
            caption = f"The sequence with the most steps of '{name}', which are shaded in red."
            chart = plots.probability_over_time(found.table[found.table.id == ids.mode()[0]], name, 2000)
            sections.append(Section("Timeline", caption, view=View([chart])))
    if len(found.table) >= _FEWEST_FOR_RELIABILITY:
        caption = "On the dotted line, a class that is given a probability of 0.8 is right in 80 of 100 cases."
        sections.append(Section("Reliability", caption, view=View([plots.reliability(found.table)])))
    return sections


def _confused_pairs(actual: np.ndarray, predicted: np.ndarray) -> pd.DataFrame:
    """The mistakes, from the commonest."""
    cases = pd.DataFrame({"actual": actual.ravel(), "predicted": predicted.ravel()}).astype(str)
    pairs = cases[cases.actual != cases.predicted].value_counts().reset_index(name="n")
    pairs["share"] = pairs.n / pairs.actual.map(cases.actual.value_counts()).astype(float)
    return pairs.sort_values(["n", "share"], ascending=False, kind="stable")


def monitoring(panel: Panel, found: Monitoring, wanted: Sequence[str] = ()) -> Page:
    """The report of the monitor. The `wanted` series get a chart first."""
    timeline, summary, alarms = (to_pandas(each)[0] for each in (found.timeline, found.summary, found.alarms))
    rows = monitor_status(summary, alarms)
    own, silences = timeline.groupby(KEYS).indices, alarms[alarms.direction == "silent"].set_index(KEYS)
    most = points_each(len(rows))

    def draw(series: object, target: str) -> View:
        if (series, target) in own:
            chart = plots.monitor(timeline.take(own[series, target]), most, panel.axis.seasons)
        else:
            chart = history_chart(panel, series, target, most)
        if (series, target) in silences.index:
            span = on_the_clock(pd.Index(silences.loc[(series, target), ["start", "end"]].tolist()))
            chart = replace(chart, shaded=[*chart.shaded, span])
        return View([chart])

    caption = "Each observation beside its forecast from a horizon before. Drift above 1 is an alarm, shaded in red."
    sections = [Section("Timeline", caption, picks=True)]
    recent = f"The scores cover the last {counted(summary.n.max(), 'observation')} of each series."
    if len(rows) > 1:
        sections.append(Section("All series", f"{recent} {PICKING}", lists=True))
    else:
        sections.append(Section("Recent errors", recent, table=table(rows.drop(columns=KEYS))))
    if len(alarms):
        sections.insert(0, _alarms(alarms, [key for key in KEYS if rows[key].nunique() > 1], panel))
    choices = picker(rows, draw, wanted, {"worst": pd.Series(-np.arange(len(rows)))})
    findings = found.findings()
    if len(alarms) > 1:  # their table comes next
        findings = [*findings[:2], *findings[-1 - bool(found.absent) :]]
    return Page("Monitor", file_name(panel.source), findings, reading(panel), sections, choices, warns=found.alarm)


def _alarms(alarms: pd.DataFrame, keys: list[str], panel: Panel) -> Section:
    shown = alarms[:_MOST_ROWS]
    rows, periods = shown[keys].astype(str), table(shown[["start", "end"]]).rows()
    rows["when"] = [
        (f"Since {start}" if alarm.ongoing or alarm.direction == "silent" else f"{start} to {end}")
        + f" ({panel.axis.duration(alarm.steps)})"
        for (start, end), alarm in zip(periods, shown.itertuples(), strict=True)
    ]
    rows = rows.join(shown[["direction", "relative_bias", "error_ratio"]])
    terms = {
        "direction": Term(
            "Direction",
            meaning="Whether the values ran above or below the forecast, were erratic on both sides, or fell silent.",
        ),
        "relative_bias": Term("Size", "% of forecast", "How far the values lay from the forecast in total."),
    }
    caption = "The ongoing ones first, then the latest."
    caption += f" These are {len(shown):,} of {len(alarms):,}." * (len(shown) < len(alarms))
    return Section("Alarms", caption, table=table(rows, terms))
