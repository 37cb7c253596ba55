"""The reports of a forecast and of a backtest."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.forecasting.evaluation.backtest import Backtest
from recurra.forecasting.evaluation.scores import ErrorSums
from recurra.forecasting.model import Model
from recurra.report import explanations, headlines, plots, verdicts
from recurra.report.charts import Chart
from recurra.report.occasions import SeriesOccasions
from recurra.report.page import Download, Page, Section, View
from recurra.report.series import PICKING, file_name, history_chart, picker, points_each, reading
from recurra.report.tables import TERMS, Term, TextTable, table, term
from recurra.report.text import decimals, joined, natural_key, number, on_the_clock, stamps
from recurra.runtime.alarms import KEYS

_MOST_VALUES = 1000  # rows of one series' table; the download has the rest
_MOST_CSV_BYTES = 1_800_000  # so that room is left for charts
_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


class _Scored:
    """The scores of a backtest, as a page shows them.

    Attributes:
        models: Their names, from the `subject`: the one that the page is about, by default the winner.
        findings: For the first screen.
    """

    def __init__(self, test: Backtest, rows: pd.DataFrame, subject: str | None) -> None:
        totals = ErrorSums([rows], ["model", *KEYS])
        self._by_step = ErrorSums([rows], ["model", "step"]).scores(["model", "step"])
        self._by_series = totals.scores(["model", *KEYS])
        self._scores, self._by_target = totals.scores(["model"]), totals.scores(["model", "target"])
        several = len(self._by_series) > len(self._scores)
        self._metric = verdicts.metric(self._scores, several)
        self._ranked = list(verdicts.ranking(self._scores, several).index)
        self.models = list(dict.fromkeys([subject or self._ranked[0], *self._ranked]))
        self.findings = headlines.accuracy(self._scores, self._by_series, self._ranked, subject)
        self._verdict = verdicts.verdicts(self._scores, self._by_target, several, test.rule_shares, subject)[0]

    def series(self, keys: pd.MultiIndex) -> tuple[pd.DataFrame, dict[str, Term]]:
        """For each series and target: the best model, every model's loss and the subject's errors; and their terms."""
        losses = self._by_series.pivot(index=KEYS, columns="model", values="pinball")
        best = losses[verdicts.simplest_first(self.models)].dropna(how="all").idxmin(axis=1)
        terms = {"best": Term("Best model", meaning="The model with the lowest quantile loss on this series.")}
        columns = {"best": best}
        for i, model in enumerate(self.models):
            columns[f"loss {i}"] = self._by_series[self._by_series.model == model].set_index(KEYS)[self._metric]
            title, unit, meaning = TERMS[self._metric]
            terms[f"loss {i}"] = Term(f"{title} of {model}", unit, "" if i else meaning)
        for name in ("wape", "relative_bias", "mae"):
            columns[name] = self._by_series[self._by_series.model == self.models[0]].set_index(KEYS)[name]
            terms[name] = TERMS[name]._replace(title=f"{TERMS[name].title} of {self.models[0]}")
        return pd.DataFrame(columns).reindex(keys).fillna({"best": "not tested"}), terms

    def badness(self, rows: pd.DataFrame) -> pd.Series:
        """The column of `series` that says how badly each went."""
        return rows["loss 0"]

    def sections(self) -> list[Section]:
        """The table of scores, and the loss by step ahead."""
        several = len(self._by_target) > len(self._scores)
        scores = self._by_target if several else self._scores
        scores = scores.sort_values("model", key=lambda names: names.map(self._ranked.index), kind="stable")
        names = ["model", *["target"] * several, self._metric, "relative_bias", *scores.filter(like="coverage_")]
        shown = table(scores[[*names, "mae", "mase", "wape", "rmse", "rmsse", "n"]])
        caption = f"From the best model to the worst, on data that none of them had seen. The verdict: {self._verdict}"
        sections = [Section("Scores", caption, table=shown)]
        if self._by_step.step.max() > 1:
            chart = plots.errors_by_step(self._by_step, self.models, self._metric, TERMS[self._metric].title)
            sections.append(Section("Error by step ahead", view=View([chart])))
        return sections


def _in_natural_order(rows: pd.DataFrame) -> pd.DataFrame:
    """A table whose index is the series and the target."""
    keys = [natural_key(series) for series, _ in rows.index]
    return rows.iloc[sorted(range(len(keys)), key=keys.__getitem__)]


def _bands_caption(rows: pd.DataFrame, values: str) -> str:
    parts = [f"the {level}% band should hold {level} in 100" for level in headlines.levels_of(rows)]
    return f"Of {values}, {joined(parts)}." if parts else ""


def backtest(test: Backtest, rows: pd.DataFrame, notes: Sequence[str] = (), wanted: Sequence[str] = ()) -> Page:
    """The report of a backtest. The `wanted` series get a chart first."""
    panel, scored, latest = test.panel, _Scored(test, rows, None), plots.latest_forecasts(rows)
    listed, terms = scored.series(pd.MultiIndex.from_product([panel.ids, panel.roles.targets], names=KEYS))
    listed = _in_natural_order(listed.join(rows.groupby(KEYS).actual.mean().rename("mean"))).reset_index()
    own, most = latest.groupby(KEYS).indices, points_each(len(listed))

    def draw(series: object, target: str) -> View:
        if (series, target) not in own:
            return View([history_chart(panel, series, target, most)])
        return View([plots.backtest(latest.take(own[series, target]), scored.models, most)])

    caption = f"Each forecast was made from the data before it alone. The bands are those of {scored.models[0]}. "
    sections = [
        Section("Forecasts against what happened", caption + _bands_caption(rows, "the actual values"), picks=True),
        *scored.sections(),
        Section("All series", PICKING, lists=True),
    ]
    priorities = {"largest": listed["mean"].abs(), "worst": scored.badness(listed)}
    choices = picker(listed, draw, wanted, priorities, terms | {"mean": Term("Mean value", "data units")})
    first, *others = scored.findings
    return Page(
        "Backtest",
        file_name(panel.source),
        [first[0].upper() + first[1:], *others],
        reading(panel, notes),
        sections,
        choices,
    )


def tables(model: Model, panel: Panel, some: Panel, asked: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The forecast of `some` of a panel's series, and its parts. `asked` has the arguments of `predict`."""
    source = panel if model.hierarchy_ else some  # all the series of a hierarchy move each one's forecast

    def shown(batches: Iterable[pd.DataFrame]) -> Iterable[pd.DataFrame]:
        return batches if source is some else (rows[rows.series.isin(some.ids)] for rows in batches)

    table = pd.concat(shown(model.predict_batches(source, **asked)), ignore_index=True)
    return table, pd.concat(shown(model.explain_batches(source, origin=asked["origin"])), ignore_index=True)


def forecast(
    panel: Panel,
    forecasts: pd.DataFrame,
    tested: tuple[Backtest, pd.DataFrame] | None,
    notes: Sequence[str],
    wanted: Sequence[str],
    parts: pd.DataFrame,
) -> Page:
    """The report of a forecast.

    Args:
        forecasts, parts: From `tables`.
        tested: A backtest whose first model is like this one, and its rows, if the data allowed one.
        wanted: The series that get a chart first.
    """
    groups = forecasts.groupby(KEYS, sort=False)
    horizon, index = int(groups.size().max()), dict(zip(pd.Index(panel.ids), range(len(panel)), strict=True))
    listed = _in_natural_order(groups.forecast.mean().to_frame("ahead"))
    listed["before"] = [
        _mean(panel.history(index[id])[-horizon:, panel.roles.targets.index(name)]) if id in index else np.nan
        for id, name in listed.index
    ]
    length = panel.axis.duration(horizon)
    terms = {"ahead": Term("Forecast", f"mean over {length}"), "before": Term("Latest values", f"mean over {length}")}
    findings = headlines.outlook(panel, forecasts, listed.reset_index(), horizon)
    priorities = {"largest": listed.ahead.abs()}
    trust, scores = ["There is too little history to test it against a baseline."], []
    if tested is not None:
        test, rows = tested
        scored = _Scored(test, rows, rows.model.iloc[0])
        trust, scores = [f"In a test from {test.period}, {scored.findings[0]}", *scored.findings[1:]], scored.sections()
        by_series, more = scored.series(listed.index)
        listed, terms = listed.join(by_series), terms | more
        listed = listed[["ahead", *by_series, "before"]]
        priorities["worst"] = scored.badness(listed)
    steps = min(max(60, 5 * horizon), max(2 * horizon, points_each(len(listed))), 1000)
    choices = picker(listed.reset_index(), _Views(panel, forecasts, parts, steps).of, wanted, priorities, terms)
    caption = _bands_caption(forecasts, "the values to come")
    caption += f" The table has the first {_MOST_VALUES:,} steps, and the download all." * (horizon > _MOST_VALUES)
    own = [groups.indices[listed.index[number]] for number in choices.order]
    sections = [
        Section("Forecast", caption, download=_download(forecasts, own, file_name(panel.source)), picks=True),
        Section("What the forecast is made of", follows=True),
        Section("All series", PICKING, lists=True),
    ]
    return Page("Forecast", file_name(panel.source), findings, reading(panel, notes), sections + scores, choices, trust)


class _Views:
    """What a forecast's page shows of each series, with so many `steps` of its history."""

    def __init__(self, panel: Panel, forecasts: pd.DataFrame, parts: pd.DataFrame, steps: int) -> None:
        self.panel, self.forecasts, self.steps = panel, forecasts, steps
        self.parts = parts[["time", "part", "effect"]].astype({"part": "category"})  # text is slow to take rows from
        self._rows, self._parts = forecasts.groupby(KEYS).indices, parts.groupby(KEYS).indices
        last = panel.axis.units(pd.Index([forecasts.time.max()]))[0]
        self._places = {
            series: (occasions, number)
            for occasions in (SeriesOccasions(each, last) for each in (panel, panel.upcoming) if each is not None)
            for number, series in enumerate(pd.Index(occasions.panel.ids))
        }
        self._marked = bool(panel.roles.future or panel.calendars or panel.schema.events)

    def of(self, series: object, target: str) -> View:
        ahead, axis = self.forecasts.take(self._rows[series, target]), self.panel.axis
        occasions, index = self._places[series]
        past = plots.history(occasions.panel, index, target, self.steps)
        before = occasions.panel.units(np.array(index), occasions.panel.lengths[index] + np.arange(-len(past.x), 0))
        marks = occasions.of(index, np.r_[before, axis.units(pd.Index(ahead.time))]) if self._marked else {}
        chart = plots.forecast(past, ahead, marks)
        values = _values(ahead, self.panel, decimals(chart.values(False)))
        if self._marked:
            notes = [
                "; ".join(filter(None, (each[len(past.x) + i] for each in marks.values()))) for i in range(len(values))
            ]
            values = TextTable([*values.terms, Term("Notes")], [*values.numeric, False], [*values.columns, notes])
        return View([chart.thinned(2000, "Forecast", axis.seasons), self._explained(series, target, chart)], values)

    def _explained(self, series: object, target: str, forecast: Chart) -> Chart:
        if (series, target) not in self._parts:
            return replace(forecast, note="This series has ended, so its forecast is not split into parts.")
        parts = explanations.by_time(self.parts.take(self._parts[series, target]))
        parts = parts._replace(others={name: effects for name, effects in parts.others.items() if effects.any()})
        chart = replace(
            explanations.chart(parts, forecast.title), note=explanations.sentence(parts, f"'{forecast.title}'")
        )
        return chart.thinned(2000, "forecast", self.panel.axis.seasons)


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return known.mean() if len(known) else np.nan


def _values(rows: pd.DataFrame, panel: Panel, places: int) -> TextTable:
    rows = rows[:_MOST_VALUES]
    times = stamps(clock := on_the_clock(rows.time))
    if panel.axis.kind not in ("integer", "month") and panel.axis.seasons:
        days = pd.DatetimeIndex(clock).day_of_week
        times = [f"{_WEEKDAYS[day]} {time}" for day, time in zip(days, times, strict=True)]
    names = ["forecast", *(f"{side}_{level}" for level in headlines.levels_of(rows) for side in ("lo", "hi"))]
    columns = [[number(value, places) for value in rows[name].tolist()] for name in names]
    return TextTable([term(name) for name in ["time", *names]], [False, *[True] * len(names)], [times, *columns])


def _download(forecasts: pd.DataFrame, series: list[np.ndarray], source: str) -> Download:
    """The forecasts as CSV: all of them or, if that is too much, as many of the `series` (their rows) as fit."""
    count = min(len(series), max(1, _MOST_CSV_BYTES // 20 // len(series[0])))  # no row takes under 20 bytes
    while True:
        rows = forecasts.take(np.sort(np.concatenate(series[:count])))
        download = Download.of_table("Download CSV", f"{PurePath(source).stem}-forecast.csv", rows)
        if len(download.address) <= _MOST_CSV_BYTES or count == 1:
            break
        count = max(1, int(0.98 * count * _MOST_CSV_BYTES / len(download.address)))
    label = download.label
    if len(series) > 1:
        label += f" (all {count:,} series)" if count == len(series) else f" ({count:,} of {len(series):,} series)"
    return download._replace(label=label)
