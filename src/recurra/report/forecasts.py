"""The reports of a forecast and of a backtest."""

import io
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from recurra.data.panel import Panel
from recurra.errors import counted
from recurra.forecasting.evaluation.backtest import Backtest
from recurra.forecasting.evaluation.scores import Totals
from recurra.forecasting.model import Model
from recurra.io.writing import write_csv
from recurra.report import explanations, plots, verdicts
from recurra.report.charts import INK, Line
from recurra.report.page import Download, Page, Section, View
from recurra.report.series import PICKING, file_name, history_chart, picker, points_each, reading
from recurra.report.tables import TERMS, Table, Term, table, term
from recurra.report.text import decimals, joined, number, on_the_clock, spelled, spelled_span, stamps
from recurra.runtime.alarms import KEYS

_MOST_VALUES = 1000  # rows of one series' table; the download has the rest
_MOST_CSV_BYTES = 1_800_000  # so that room is left for charts
_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


class _Scored:
    """The scores of a backtest, as a page shows them.

    Attributes:
        models: Their names, from the `subject`: the one that the page is about, by default the winner.
    """

    def __init__(self, test: Backtest, rows: pd.DataFrame, subject: str | None) -> None:
        totals = Totals([rows], ["model", *KEYS])
        self._by_step = Totals([rows], ["model", "step"]).scores(["model", "step"])
        self._by_series = totals.scores(["model", *KEYS])
        self._scores, self._by_target = totals.scores(["model"]), totals.scores(["model", "target"])
        several = len(self._by_series) > len(self._scores)
        self._metric = verdicts.metric(self._scores, several)
        self._ranked = list(verdicts.ranking(self._scores, several).index)
        self.models = list(dict.fromkeys([subject or self._ranked[0], *self._ranked]))
        self.findings = verdicts.verdicts(self._scores, self._by_target, several, test.rule_shares, subject)

    def series(self, keys: pd.MultiIndex) -> tuple[pd.DataFrame, dict[str, Term]]:
        """For each series and target: the best model, and the scores of the subject; and the terms of those columns."""
        losses = self._by_series.pivot(index=KEYS, columns="model", values="pinball")
        best = losses[verdicts.simplest_first(self.models)].dropna(how="all").idxmin(axis=1)
        own = self._by_series[self._by_series.model == self.models[0]].set_index(KEYS)
        names = [self._metric, "relative_bias", "mae"]
        terms = {name: TERMS[name]._replace(title=f"{TERMS[name].title} of {self.models[0]}") for name in names}
        terms["best"] = Term("Best model", meaning="The model with the lowest quantile loss on this series.")
        return own.assign(best=best)[["best", *names]].reindex(keys).fillna({"best": "not tested"}), terms

    def badness(self, rows: pd.DataFrame) -> pd.Series:
        """The column of `series` that says how badly each went."""
        return rows[self._metric]

    def sections(self) -> list[Section]:
        """The table of scores, and the loss by step ahead."""
        several = len(self._by_target) > len(self._scores)
        scores = self._by_target if several else self._scores
        scores = scores.sort_values("model", key=lambda names: names.map(self._ranked.index), kind="stable")
        names = ["model", *["target"] * several, self._metric, "relative_bias", *scores.filter(like="coverage_")]
        shown = table(scores[[*names, "mae", "mase", "wape", "rmse", "rmsse", "n"]])
        caption = "From the best model to the worst, on data that none of them had seen."
        sections = [Section("Scores", caption, table=shown)]
        if self._by_step.step.max() > 1:
            chart = plots.errors_by_step(self._by_step, self.models, self._metric, TERMS[self._metric].title)
            sections.append(Section("Error by step ahead", view=View([chart])))
        return sections


def _levels(rows: pd.DataFrame) -> list[str]:
    return [name[3:] for name in rows if name.startswith("lo_")]


def _bands_caption(rows: pd.DataFrame, values: str) -> str:
    parts = [f"the {level}% band should hold {level} in 100" for level in _levels(rows)]
    return f"Of {values}, {joined(parts)}." if parts else ""


def backtest(test: Backtest, rows: pd.DataFrame, notes: Sequence[str] = (), wanted: Sequence[str] = ()) -> Page:
    """The report of a backtest. The `wanted` series get a chart first."""
    panel, scored, latest = test.panel, _Scored(test, rows, None), plots.latest_forecasts(rows)
    listed, terms = scored.series(pd.MultiIndex.from_product([panel.ids, panel.roles.targets], names=KEYS))
    listed = listed.join(rows.groupby(KEYS).actual.mean().rename("mean")).reset_index()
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
    return Page("Backtest", file_name(panel.source), scored.findings, reading(panel, notes), sections, choices)


def tables(model: Model, panel: Panel, some: Panel, asked: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The forecast of `some` of a panel's series, and its parts as `explanations.summed` gives them."""
    source = panel if model.hierarchy_ else some  # all the series of a hierarchy move each one's forecast

    def shown(batches: Iterable[pd.DataFrame]) -> Iterable[pd.DataFrame]:
        return batches if source is some else (rows[rows.series.isin(some.ids)] for rows in batches)

    table = pd.concat(shown(model.predict_batches(source, **asked)), ignore_index=True)
    return table, explanations.summed(
        shown(model.explain_batches(source, origin=asked["origin"])), panel.roles.targets[0]
    )


def forecast(
    panel: Panel,
    forecasts: pd.DataFrame,
    tested: tuple[Backtest, pd.DataFrame] | None,
    notes: Sequence[str] = (),
    wanted: Sequence[str] = (),
    parts: pd.DataFrame | None = None,
) -> Page:
    """The report of a forecast.

    Args:
        tested: A backtest whose first model is like this one, and its rows, if the data allowed one.
        wanted: The series that get a chart first.
        parts: The first target's, from `tables`.
    """
    groups = forecasts.groupby(KEYS, sort=False)
    own, horizon = groups.indices, int(groups.size().max())
    index = dict(zip(pd.Index(panel.ids), range(len(panel)), strict=True))
    listed = groups.forecast.mean().to_frame("ahead")
    listed["before"] = [
        _mean(panel.history(index[id])[-horizon:, panel.roles.targets.index(name)]) if id in index else np.nan
        for id, name in listed.index
    ]
    length = panel.axis.duration(horizon)
    terms = {"ahead": Term("Forecast", f"mean over {length}"), "before": Term("Latest values", f"mean over {length}")}
    findings, priorities = _outlook(panel, forecasts, listed.reset_index(), horizon), {"largest": listed.ahead.abs()}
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

    def draw(series: object, target: str) -> View:
        ahead = forecasts.take(own[series, target])
        nothing = Line("", on_the_clock(ahead.time)[:0], np.empty(0), INK)  # the history of a new series
        past = plots.history(panel, index[series], target, steps) if series in index else nothing
        chart = plots.forecast(past, ahead)
        values = _values(ahead, panel, decimals(chart.values(False)))
        return View([chart.thinned(2000, "Forecast", panel.axis.seasons)], values)

    choices = picker(listed.reset_index(), draw, wanted, priorities, terms)
    caption = _bands_caption(forecasts, "the values to come")
    caption += f" The table has the first {_MOST_VALUES:,} steps, and the download all." * (horizon > _MOST_VALUES)
    download = _download(forecasts, [own[listed.index[number]] for number in choices.order], file_name(panel.source))
    sections = [Section("Forecast", caption, download=download, picks=True), Section("All series", PICKING, lists=True)]
    if parts is not None and len(parts) == horizon:  # or else the series' forecasts are for different times
        subject = f"'{panel.roles.targets[0]}'" + " over all series" * (forecasts.series.nunique() > 1)
        chart = explanations.chart(parts, "").thinned(2000, "forecast", panel.axis.seasons)
        sections.append(
            Section("What the forecast is made of", explanations.sentence(parts, subject), view=View([chart]))
        )
    return Page("Forecast", file_name(panel.source), findings, reading(panel, notes), sections + scores, choices, trust)


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return known.mean() if len(known) else np.nan


def _outlook(panel: Panel, forecasts: pd.DataFrame, means: pd.DataFrame, horizon: int) -> list[str]:
    """The forecast in words: a sentence for each target, then what stands out in the first."""

    def when(time: pd.Timestamp | int) -> str:
        return spelled(time, panel.axis.kind)

    first, last, length = forecasts.time.min(), forecasts.time.max(), panel.axis.duration(horizon)
    period = f"From {spelled_span(first, last, panel.axis.kind)}" if first < last else f"For {when(first)}"
    if forecasts.time.nunique() > horizon:
        period = f"For {length} after each series' end, up to {when(last)}"
    sentences = []
    for target, own in means.groupby("target", sort=False):
        ahead, before = number(own.ahead.mean()), number(own.before.mean())
        verb = "to average" if horizon > 1 or len(own) > 1 else "at"
        across = f" across {counted(len(own), 'series')}" * (len(own) > 1)
        against = f", against {before} in the {length.removeprefix('a ').removeprefix('an ')} before" * bool(before)
        sentences.append(f"{period}, '{target}' is forecast {verb} {ahead}{across}{against}.")
    own = means[means.target == means.target.iloc[0]]
    of = f" of '{own.target.iloc[0]}'" * (len(sentences) > 1)
    if len(own) > 1:
        return sentences + _changes(own, of)
    rows = forecasts[forecasts.target == own.target.iloc[0]]
    places = decimals(rows.filter(regex="^(forecast|lo_|hi_)"))

    def value(row: pd.Series) -> str:
        return f"{number(row.forecast, places)} for {when(row.time)}"

    start, low, high = (rows.iloc[i] for i in (0, rows.forecast.argmin(), rows.forecast.argmax()))
    likely = "".join(
        f", with a chance of {level}% that the value lies between {number(start[f'lo_{level}'], places)} and "
        f"{number(start[f'hi_{level}'], places)}"
        for level in _levels(rows)[:1]
    )
    sentences.append(f"The {'first ' * (horizon > 1)}forecast{of} is {value(start)}{likely}.")
    if number(low.forecast, places) != number(high.forecast, places):
        sentences[-1] += f" The highest is {value(high)}, and the lowest {value(low)}."
    return sentences


def _changes(means: pd.DataFrame, of: str) -> list[str]:
    change, sentences = (means.ahead - means.before).fillna(0), []
    for word, sign in (("rise", 1), ("fall", -1)):
        row = means.iloc[(sign * change).argmax()]
        if sign * (row.ahead - row.before) > 0 and number(row.ahead) != number(row.before):
            sentences.append(
                f"The largest {word}{of} is in '{row.series}', from {number(row.before)} to {number(row.ahead)}."
            )
    return [" ".join(sentences)] if sentences else []


def _values(rows: pd.DataFrame, panel: Panel, places: int) -> Table:
    rows = rows[:_MOST_VALUES]
    times = stamps(clock := on_the_clock(rows.time))
    if panel.axis.kind not in ("integer", "month") and panel.axis.seasons:
        days = pd.DatetimeIndex(clock).day_of_week
        times = [f"{_WEEKDAYS[day]} {time}" for day, time in zip(days, times, strict=True)]
    names = ["forecast", *(f"{side}_{level}" for level in _levels(rows) for side in ("lo", "hi"))]
    columns = [[number(value, places) for value in rows[name].tolist()] for name in names]
    return Table([term(name) for name in ["time", *names]], [False, *[True] * len(names)], [times, *columns])


def _download(forecasts: pd.DataFrame, series: list[np.ndarray], source: str) -> Download:
    """The forecasts as CSV: all of them or, if that is too much, as many of the `series` (their rows) as fit."""
    count = min(len(series), max(1, _MOST_CSV_BYTES // 20 // len(series[0])))  # no row takes under 20 bytes
    while True:
        text = io.StringIO()
        write_csv(forecasts.take(np.sort(np.concatenate(series[:count]))), text)
        address = "data:text/csv;charset=utf-8," + quote(text.getvalue(), safe=",:+", errors="backslashreplace")
        if len(address) <= _MOST_CSV_BYTES or count == 1:
            break
        count = max(1, int(0.98 * count * _MOST_CSV_BYTES / len(address)))
    label = "Download CSV"
    if len(series) > 1:
        label += f" (all {count:,} series)" if count == len(series) else f" ({count:,} of {len(series):,} series)"
    return Download(label, f"{PurePath(source).stem}-forecast.csv", address)
