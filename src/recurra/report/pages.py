"""The report of each job."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.inspection import Inspection
from recurra.data.panel import Panel
from recurra.errors import counted, listing
from recurra.forecasting.evaluation.scores import score
from recurra.io.files import to_pandas
from recurra.report import figures
from recurra.report.page import Page
from recurra.report.text import cells
from recurra.report.verdicts import interval_verdicts, verdicts
from recurra.runtime.monitoring import Monitoring
from recurra.sequences.evaluation import Evaluation

_MOST_CHOICES = 30
_MOST_POINTS = 1000
_KEYS = ["series", "target"]
_SCORES = "MAE is the mean error in the data's units. MASE divides it by the seasonal naive error before the test."


def _reading(panel: Panel, notes: Sequence[str] = ()) -> list[str]:
    roles = [
        f"{role.title()} columns: {listing(names)}."
        for role in ("past", "future", "static")
        if (names := getattr(panel.roles, role))
    ]
    return [f"Read {panel.describe()}.", *roles, *panel.notes, *notes]


def _name(source: str) -> str:
    """A report is sent on, so it does not say where the file lay."""
    return PurePath(source).name


def _choices(
    panel: Panel, sizes: pd.Series, badness: pd.Series | None, draw: Callable[[Any, str], list[Any]]
) -> Iterator[Any]:
    """The largest and the worst in turn. Both are indexed by series and target."""
    orders = [
        each.sort_values(ascending=False, kind="stable").index[:_MOST_CHOICES]
        for each in (sizes, badness)
        if each is not None
    ]
    keys = list(dict.fromkeys(chain(chain.from_iterable(zip(*orders, strict=False)), orders[0])))[:_MOST_CHOICES]
    for series, target in keys:
        label = (
            f"{series}: {target}"
            if len(panel) > 1 and len(panel.roles.targets) > 1
            else target
            if len(panel.roles.targets) > 1
            else series
        )
        yield str(label), partial(draw, series, target)


def _sizes(rows: pd.DataFrame, column: str) -> pd.Series:
    return rows[column].abs().groupby([rows[key] for key in _KEYS]).mean()


def _findings(rows: pd.DataFrame, panel: Panel, baseline: str) -> tuple[list[str], pd.Series, str]:
    """What a backtest shows, the first model's error by series, and the metric to go by."""
    scores, several = score(rows, "model"), len(panel) * len(panel.roles.targets) > 1
    model, metric = scores.model.iloc[0], "mase" if several and scores.mase.notna().all() else "mae"
    said = verdicts(scores, baseline, several) or [f"The MAE of {model} is {cells(scores.mae)[0]}."]
    return (
        [*said, *interval_verdicts(scores, model)],
        score(rows[rows.model == model], _KEYS).set_index(_KEYS)[metric],
        metric,
    )


def _add_scores(page: Page, rows: pd.DataFrame, metric: str) -> None:
    scores = score(rows, "model")
    page.table(
        "Scores",
        scores[["model", "mae", "mase", *scores.filter(like="coverage"), "rmse", "mape", "smape", "n"]],
        _SCORES,
    )
    if rows.step.max() > 1:
        page.chart("Error by step ahead", figures.errors(rows, "step", metric))
    page.chart("Error by model", figures.errors(rows, "model", metric))


def _add_lengths(page: Page, cases: Any) -> None:
    if np.ptp((figure := figures.lengths(cases)).data[0].y):
        page.chart("Lengths of the sequences", figure)


def backtest(panel: Panel, rows: pd.DataFrame, baseline: str, notes: Sequence[str] = ()) -> Page:
    """The report of a backtest whose models include the one named `baseline`."""
    findings, badness, metric = _findings(rows, panel, baseline)
    page = Page("Backtest", _name(panel.source), findings, _reading(panel, notes))
    choices = _choices(
        panel, _sizes(rows, "actual"), badness, lambda id, name: [figures.backtest(rows, id, name, _MOST_POINTS)]
    )
    page.picker(
        "Forecasts against what happened",
        choices,
        len(badness),
        "Each forecast was made from the data before it alone.",
        "the largest and the worst",
    )
    _add_scores(page, rows, metric)
    return page


def forecast(
    panel: Panel, table: pd.DataFrame, rows: pd.DataFrame | None, baseline: str, notes: Sequence[str] = ()
) -> Page:
    """The report of a forecast, with the `rows` of a backtest of the same model if the data allowed one."""
    sizes, badness, metric = _sizes(table, "forecast"), None, ""
    horizon = len(table) // len(sizes)
    what = f"The forecast runs {counted(horizon, 'step')} ahead for {counted(len(panel), 'series')}."
    findings = [what, "There is too little history to test it against a baseline."]
    if rows is not None:
        (first, *rest), badness, metric = _findings(rows, panel, baseline)
        findings = [f"In a test on the latest data, {first}", *rest, what]
    page = Page("Forecast", _name(panel.source), findings, _reading(panel, notes))
    history = min(_MOST_POINTS, max(60, 5 * horizon))
    choices = _choices(panel, sizes, badness, lambda id, name: [figures.forecast(panel, table, id, name, history)])
    page.picker(
        "Forecast",
        choices,
        len(sizes),
        "An 80% band should hold four in five of the values to come.",
        "the largest and the worst",
    )
    if rows is not None:
        _add_scores(page, rows, metric)
    return page


def inspection(found: Inspection) -> Page:
    """The report of what a file holds."""
    panel = found.panel
    page = Page(
        "Inspection",
        _name(found.source),
        found.facts,
        _reading(panel) if panel else found.notes or ["Nothing was left out."],
    )
    if panel:
        some = panel.sample()
        sizes = pd.Series(
            {
                (id, name): np.nanmean(np.r_[np.abs(y), 0])
                for i, id in enumerate(some.ids)
                for name, y in zip(some.roles.targets, some.history(i).T, strict=True)
            }
        )

        def draw(series: Any, target: str) -> list[Any]:
            own = {"series": series, "target": target}
            lag = panel.season
            return [
                figures.rolling_mean(some, max(lag, 3), **own, most=2 * _MOST_POINTS),
                figures.differences(some, lag, **own, most=min(_MOST_POINTS, max(100, 12 * lag))),
                figures.correlations(some, **own),
            ]

        caption = "All the values; the latest beside those a season before; and the correlation with earlier steps."
        page.picker(
            "Series", _choices(panel, sizes, None, draw), len(panel) * len(panel.roles.targets), caption, "the largest"
        )
    if found.cases is not None:
        _add_lengths(page, found.cases)
    page.table("Columns", found.columns)
    return page


def evaluation(found: Evaluation, source: str) -> Page:
    """The report of a classifier or regressor."""
    classes = found.confusion is not None
    page = Page("Classification" if classes else "Regression", _name(source), found.findings, found.notes)
    page.table("Scores", found.scores)
    if classes:
        page.chart("Confusion matrix", figures.confusion(found.actual, found.predicted))
    else:
        page.chart("Predicted against actual", figures.predictions(found.actual, found.predicted))
    page.chart("Training", figures.training(found.model))
    _add_lengths(page, found.cases)
    return page


def monitoring(panel: Panel, found: Monitoring) -> Page:
    """The report of the monitor."""
    timeline, summary = (to_pandas(table)[0] for table in (found.timeline, found.summary))
    page = Page("Monitor", _name(panel.source), found.findings(), _reading(panel))
    badness = (1e6 * summary.alarm + summary.mae / summary.validation_mae).set_axis(
        pd.MultiIndex.from_frame(summary[_KEYS])
    )
    choices = _choices(
        panel, badness, _sizes(timeline, "actual"), lambda id, name: [figures.monitor(timeline, id, name, _MOST_POINTS)]
    )
    page.picker(
        "Timeline",
        choices,
        len(summary),
        "Each observation beside its forecast from the step before. Drift above 1 is an alarm.",
        "the worst and the largest",
    )
    page.table("Recent errors", summary.iloc[np.argsort(-badness.to_numpy(), kind="stable")])
    return page
