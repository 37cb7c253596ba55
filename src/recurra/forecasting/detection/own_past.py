"""`anomalies` and `anomaly_stream`, which need no fit: each series' own past is its normal."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.jobs import job_for_blocks
from recurra.data.panel import Panel, as_panel
from recurra.forecasting.checks import checked_seasons
from recurra.forecasting.detection.base import Detector, chosen_threshold
from recurra.forecasting.detection.inputs import DetectorInputs, Periods
from recurra.forecasting.detection.scorers import MEMORY, SCORED, OwnPastScorer
from recurra.forecasting.detection.stream import AnomalyStream
from recurra.forecasting.detection.tables import scores_table
from recurra.forecasting.predictors.runner import chunks
from recurra.forecasting.predictors.steps import PanelSteps
from recurra.io.batches import Batches
from recurra.store import storage

Seasons = int | Sequence[int] | None


class OwnPastDetector(Detector):
    """It takes the columns and the frequency of a panel, which is also the history that its streams start from."""

    def __init__(self, panel: Panel, season: Seasons, threshold: float | None, false_alarm_rate: float | None) -> None:
        self.schema_ = panel.schema
        self._history = panel
        self._threshold = chosen_threshold(threshold, false_alarm_rate)
        periods = Periods.of(panel.axis, checked_seasons(season), MEMORY // 2)
        significant = chosen_threshold(None, false_alarm_rate)
        self._scorer = OwnPastScorer(DetectorInputs(periods), len(panel.roles.targets), significant, self._threshold)

    @property
    def threshold_(self) -> float:
        return self._threshold

    def scorer(self) -> OwnPastScorer:
        return self._scorer

    def identity(self) -> str:
        layout = [*self.schema_.roles.targets, str(self.schema_.axis), *self._scorer.inputs.periods.lengths]
        return storage.digest({"layout": layout})

    def stream(self, data: object = None, *, resume: storage.File | None = None) -> AnomalyStream:
        return super().stream(self._history if data is None and resume is None else data, resume=resume)

    def predict_batches(self, data: object) -> Iterator[pd.DataFrame]:
        return Batches([job_for_blocks(self.pipeline().matching(data), self._table)])

    def _table(self, block: Panel) -> pd.DataFrame:
        found, offsets = np.stack([block.y] * 3, axis=-1), block.grid.offsets
        source = PanelSteps(self._scorer.reads, block)
        for series, first, steps, state in chunks(self._scorer, source, block.lengths):
            positions = first + np.arange(steps.y.shape[1])
            inside = positions < block.lengths[series, None]
            found[(offsets[series, None] + positions)[inside], :, 1:] = state[SCORED].numpy()[inside]
        return scores_table(block.schema, block.ids, block.grid.starts, np.diff(offsets), found, self._threshold)


def anomalies(
    data: object, season: Seasons = None, threshold: float | None = None, *, false_alarm_rate: float | None = None
) -> Any:
    """Score each observation against its series' own past. No later value is looked at.

    Args:
        data: A `Panel`, or a frame or file whose columns need no naming. A series' targets are its channels.
        season: The steps in a cycle other than those of the clock and the calendar, or a list of them.
        threshold: The score above which an observation is `unusual`, in place of a `false_alarm_rate`.
        false_alarm_rate: The share of normal steps that may be `unusual`; 0.001 by default.

    Returns:
        A table of `series`, `time`, `target`, `actual`, `expected`, `score` and `unusual`.
    """
    panel = as_panel(data)
    return OwnPastDetector(panel, season, threshold, false_alarm_rate).predict(panel)


def anomaly_batches(
    data: object, season: Seasons = None, threshold: float | None = None, *, false_alarm_rate: float | None = None
) -> Iterator[pd.DataFrame]:
    """What `anomalies` gives, some series at a time, for data that is larger than memory."""
    panel = as_panel(data)
    return OwnPastDetector(panel, season, threshold, false_alarm_rate).predict_batches(panel)


def anomaly_stream(
    data: object,
    season: Seasons = None,
    threshold: float | None = None,
    *,
    false_alarm_rate: float | None = None,
    resume: storage.File | None = None,
) -> AnomalyStream:
    """A stream that has read `data`, and whose `update` gives what `anomalies` would for the rows that follow it.

    Args:
        resume: A file from the stream's `save`, to go on from. `data` then only gives the columns and the frequency.
    """
    return OwnPastDetector(as_panel(data), season, threshold, false_alarm_rate).stream(resume=resume)
