"""Predictions as a table, and beside their labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recurra.sequences.targets import Targets
from recurra.sequences.windows import RecordingWindows


def prediction_table(targets: Targets, cases: object, finished: Sequence[np.ndarray], per_step: bool) -> pd.DataFrame:
    """A row for each case, window or step. A long table gets one for each of its own rows, and none for its gaps."""
    if isinstance(cases, RecordingWindows):
        return pd.DataFrame(cases.keys() | targets.columns(np.asarray(finished)))
    ids = getattr(cases, "ids", np.arange(len(finished)))
    if not per_step:
        return pd.DataFrame({"id": ids} | targets.columns(np.asarray(finished)))
    positions = row_positions(cases, finished)
    first, *times = getattr(cases, "times", None) or [pd.Index(each + 1) for each in positions]
    rows = np.concatenate([each[steps] for each, steps in zip(finished, positions, strict=True)])
    keys = {"id": ids.repeat(list(map(len, positions))), "time": first.append(times)}
    return pd.DataFrame(keys | targets.columns(rows))


def row_positions(cases: object, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each case, the steps that have a row in its table."""
    return getattr(cases, "positions", None) or [np.arange(len(each)) for each in outputs]


@dataclass(frozen=True)
class Comparison:
    """Predictions beside labels, with a row for each case or for each step of one case after another.

    Attributes:
        finished: What the predictor gave for each case.
        lengths: Each case's number of rows.
        known: Which rows have a label.
    """

    cases: object
    finished: list[np.ndarray]
    lengths: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    known: np.ndarray
