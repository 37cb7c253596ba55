"""The table of scores, and the incidents in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.schema import Schema
from recurra.errors import InputError, listing
from recurra.forecasting.step_table import step_table
from recurra.io.files import to_backend, to_pandas

_LONGEST_LULL = 16  # ordinary steps within one incident
_NEEDED = ("series", "time", "target", "score", "unusual")


def scores_table(
    schema: Schema,
    ids: Sequence | np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    found: np.ndarray,
    threshold: float,
) -> pd.DataFrame:
    """A `step_table` of the observations among `(steps, targets, 3)` actual values, expected ones and scores."""
    actual, expected, score = np.moveaxis(found, -1, 0)
    columns = {"actual": actual, "expected": expected, "score": score, "unusual": score > threshold}
    table = step_table(schema, ids, starts, sizes, columns)
    return table[table.actual.notna()].reset_index(drop=True)


def step_scores(scores: np.ndarray) -> np.ndarray:
    """The highest of each step's `(steps, targets)` scores, or NaN if it has none."""
    return np.fmax.reduce(scores, axis=1)


def incidents(scores: object) -> Any:
    """Join the unusual values in a table of scores, such as that of `anomalies`, into incidents.

    Returns:
        A table of `series`, `start`, `end`, `peak`, `score` and `channels`, in order of series and time. `score` is
        that at the `peak`, and `channels` lists the targets that were unusual, the most unusual first.
    """
    table, backend = to_pandas(scores)
    if not set(_NEEDED) <= set(table.columns):
        raise InputError(f"incidents takes the table that anomalies returns, with the columns {listing(_NEEDED)}.")
    table = table.reset_index(drop=True)
    ids = list(table.columns[table.columns.get_loc("series") : table.columns.get_loc("time")]) or ["series"]
    steps = table.groupby("series").time.rank(method="dense")
    alarms = table.assign(_step=steps)[table.unusual].sort_values(["series", "time"])
    begins = alarms.series.ne(alarms.series.shift()) | (alarms._step.diff() > _LONGEST_LULL + 1)
    alarms = alarms.assign(_incident=begins.cumsum()).sort_values("score", ascending=False, kind="stable")

    groups = alarms.groupby("_incident")
    found = groups[ids].first()
    found["start"], found["end"] = groups.time.min(), groups.time.max()
    found["peak"], found["score"] = groups.time.first(), groups.score.first()
    found["channels"] = pd.Series([list(own) for own in groups.target.unique()], found.index, object)
    return to_backend(found.reset_index(drop=True), backend)


def with_channels_as_text(found: pd.DataFrame) -> pd.DataFrame:
    """Incidents as a file can hold them."""
    return found.assign(channels=found.channels.map(", ".join).astype(str))
