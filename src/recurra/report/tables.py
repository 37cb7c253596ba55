"""Tables for a page, in which each score has its unit and a line of explanation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from recurra.report.text import cells, on_the_clock, stamps
from recurra.runtime.alarms import KEYS


class Term(NamedTuple):
    """How a column is headed and explained."""

    title: str
    unit: str = ""
    meaning: str = ""


_UNITS = "data units"
_SHARE = "0 to 1"
TERMS = {
    "n": Term("Cases", "count", "How many values were scored."),
    "pinball": Term("Quantile loss", _UNITS, "The error of the forecast and its intervals together. Lower is better."),
    "scaled_pinball": Term(
        "Scaled quantile loss",
        "ratio",
        "The quantile loss over each series' usual change in a season, so that large and small series count alike. "
        "Lower is better.",
    ),
    "relative_bias": Term("Bias", "% of actual", "How far the forecasts' total lay above (+) or below (-) the actual."),
    "mae": Term("MAE", _UNITS, "Mean absolute error: how far off a prediction was on average."),
    "rmse": Term("RMSE", _UNITS, "Root mean squared error: like the MAE, but large errors count for more."),
    "mase": Term(
        "MASE", "ratio", "The MAE over that of repeating the last season, before the test. Below 1 is better than that."
    ),
    "rmsse": Term("RMSSE", "ratio", "The RMSE over that of repeating the last season, before the test."),
    "wape": Term("WAPE", "%", "The sum of the absolute errors, as a percentage of the sum of the actual values."),
    "accuracy": Term("Accuracy", _SHARE, "The share of the predictions that were right."),
    "balanced_accuracy": Term("Balanced accuracy", _SHARE, "The mean over the classes, so that rare ones count too."),
    "precision": Term("Precision", _SHARE, "Of the cases taken for a class, the share that belonged to it."),
    "recall": Term("Recall", _SHARE, "Of the cases of a class, the share that was found."),
    "f1": Term("F1", "0 to 1", "The harmonic mean of precision and recall, which is high only if both are."),
    "events": Term("Events", "count", "The runs of steps that belong to this class."),
    "found": Term("Found", "count", "The events within which the class was predicted at least once."),
    "false_alarms": Term("False alarms", "count", "The runs of predictions of this class that touch no event."),
    "median_delay": Term("Median delay", "steps", "How long after its start an event was found."),
    "r2": Term("R²", "at most 1", "The share of the variance that is explained: 1 is perfect, and 0 is no skill."),
    "validation_mae": Term("Usual MAE", _UNITS, "The MAE that the model had before the monitored period."),
    "error_ratio": Term("Error", "times usual", "The mean absolute error over the usual one; 1 is as before."),
    "unusual": Term(
        "Unusual", "count", "Observations whose error from the step before was over 4.5 times the MAE at validation."
    ),
}


def term(name: str) -> Term:
    """The term of a column, which need not be a score."""
    if name.startswith("coverage_"):
        level = name.removeprefix("coverage_")
        meaning = f"The share of the actual values within the {level}% interval. It should be near {level}%."
        return Term(f"Coverage {level}%", "% of cases", meaning)
    if name.startswith(("lo_", "hi_")):
        return Term(f"{name[3:]}% {'low' if name.startswith('lo_') else 'high'}")
    return TERMS.get(name) or Term(name.replace("_", " ").capitalize())


@dataclass(frozen=True)
class TextTable:
    """Cells as text, by column.

    Attributes:
        numeric: For each column, whether it is aligned and sorted as numbers.
    """

    terms: list[Term]
    numeric: list[bool]
    columns: list[list[str]]

    def __len__(self) -> int:
        return len(self.columns[0])

    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns, strict=True))


def table(frame: pd.DataFrame, terms: Mapping[str, Term] | None = None) -> TextTable:
    """A frame for people to read. `terms` are for columns that mean something of their own here."""
    return TextTable(
        [(terms or {}).get(name) or term(name) for name in frame],
        [column.dtype.kind in "iuf" and name != "series" for name, column in frame.items()],
        [_times(column) if column.dtype.kind == "M" else cells(column) for _, column in frame.items()],
    )


def _times(column: pd.Series) -> list[str]:
    times = on_the_clock(column)
    known = iter(stamps(times[~np.isnat(times)]))
    return ["" if missing else next(known) for missing in np.isnat(times)]


def monitor_status(summary: pd.DataFrame, alarms: pd.DataFrame) -> pd.DataFrame:
    """The monitor's summary with the columns that matter first, and the series in the worst state on top."""
    latest = summary[KEYS].merge(alarms.drop_duplicates(KEYS), how="left")
    silent, ended = latest.direction.eq("silent").to_numpy(), latest.direction.notna().to_numpy()
    states = {"silent": summary.alarm & silent, "drift": summary.alarm, "stopped": silent, "recovered": ended}
    rank = np.select(list(states.values()), range(len(states)), len(states))
    rows = summary.assign(
        status=np.array([*states, "fine"])[rank], error_ratio=summary.mae / summary.validation_mae, rank=rank
    ).sort_values(["rank", "error_ratio"], ascending=[True, False], kind="stable", ignore_index=True)
    coverage = [name for name in rows if name.startswith("coverage_")][:1]
    since = ["since"] if summary.alarm.any() else []
    return rows[[*KEYS, "status", "error_ratio", *since, "mae", "validation_mae", *coverage, "unusual"]]
