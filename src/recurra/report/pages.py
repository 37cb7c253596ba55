"""The reports of an inspection and of the monitor."""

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

_MOST_ROWS = 5000  # of alarms: about half a megabyte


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
        sections += lengths_section(found.cases)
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


def lengths_section(cases: Sequence[Sized]) -> list[Section]:
    """The chart of the lengths, unless they are all the same."""
    chart = plots.lengths(cases, batch_size=32, most=1000)
    return [Section("Lengths of the sequences", view=View([chart]))] if np.ptp(chart.values(False)) else []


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
            meaning="Whether the values ran above or below the forecast, were erratic on both sides, "
            "shifted to a new level, or fell silent.",
        ),
        "relative_bias": Term("Size", "% of forecast", "How far the values lay from the forecast in total."),
    }
    caption = "The ongoing ones first, then the latest."
    caption += f" These are {len(shown):,} of {len(alarms):,}." * (len(shown) < len(alarms))
    return Section("Alarms", caption, table=table(rows, terms))
