"""`anomalies` and `anomaly_stream`: from data to scores."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from recurra.data.calendar import local_tick
from recurra.data.panel import Panel, as_panel
from recurra.data.seasons import detect_seasons, rival_seasons
from recurra.errors import InputError
from recurra.forecasting.detection.scorer import SCORED, THRESHOLD, Scorer
from recurra.forecasting.detection.stream import AnomalyStream, scores_table
from recurra.forecasting.ensemble.seasons import LONGEST_SEASON
from recurra.forecasting.model import Model
from recurra.forecasting.predictors.neural.encoding import require_steps_within
from recurra.forecasting.predictors.runner import chunks
from recurra.forecasting.predictors.steps import PanelSteps
from recurra.io.files import to_backend
from recurra.store import storage

_SEARCHED_AT = [50 << doublings for doublings in range(8)]  # the lengths of the starts that a season is sought in


class Detector(Model):
    """The form in which the line server takes a `Scorer`. Its fit only reads the columns, the axis and the season.

    Attributes:
        seasons_: The season and the long season.
        seasonal_from_: The position from which they are followed, having been found in the steps before it.
    """

    horizon = 1
    predictor_: Scorer
    seasons_: tuple[int, int]
    seasonal_from_: int
    _first_seasons: tuple[int, int]  # those that are followed before that

    def __init__(self, season: int | Sequence[int] | None = None, threshold: float = THRESHOLD) -> None:
        self.season, self.threshold = season, threshold

    def _fit(self, panel: Panel) -> Scorer:
        if isinstance(self.threshold, bool) or not isinstance(self.threshold, Real) or not self.threshold > 0:
            raise InputError(f"threshold must be a number of standard deviations above 0, not {self.threshold!r}.")
        axis, given = panel.axis, self._given_seasons()
        require_steps_within(LONGEST_SEASON, season=max(given, default=None))
        found, self.seasonal_from_ = list(axis.seasons), 0
        if axis.kind in ("day", "workday") and len(found) == 1 and found[0] <= 7:
            found.append(52 * found[0])
        self._first_seasons = self.seasons_ = _followed(given, found)
        if not (given or axis.kind == "month") and (axis.kind == "span" or not found):
            own, self.seasonal_from_ = _earliest_seasons(
                panel, partial(rival_seasons, axis) if found else detect_seasons
            )
            self.seasons_ = _followed(given, own or found)
        return self._scorer(self.seasons_, panel)

    def _scorer(self, seasons: tuple[int, int], panel: Panel) -> Scorer:
        return Scorer(*seasons, len(panel.roles.targets), self.threshold, local_tick(panel.axis, seasons[0]))

    def batches(self, panel: Panel) -> Iterator[pd.DataFrame]:
        """The scores of a panel, some series at a time."""
        for _, block in panel.blocks():
            found, offsets = np.stack([block.y] * 3, axis=-1), block.grid.offsets
            passes = [(self.predictor_, block.lengths)]
            if self.seasonal_from_:
                passes.append((self._scorer(self._first_seasons, block), block.lengths.clip(max=self.seasonal_from_)))
            for scorer, lengths in passes:
                for series, first, steps, state in chunks(scorer, PanelSteps(scorer.reads, block), lengths):
                    positions = first + np.arange(steps.y.shape[1])
                    inside = positions < lengths[series, None]
                    found[(offsets[series, None] + positions)[inside], :, 1:] = state[SCORED].numpy()[inside]
            yield scores_table(block.schema, block.ids, block.grid.starts, np.diff(offsets), found, self.threshold)

    def stream(self, data: object = None, *, resume: storage.File | None = None) -> AnomalyStream:
        stream = AnomalyStream(self.pipeline(stepwise=True), self.identity, self.threshold)
        if resume is None:
            stream.read_history(self._matching(data))
        else:
            stream.resume(resume)
        return stream

    def identity(self) -> str:
        """It leaves out the data's values, so that a stream resumes though its history has grown."""
        if self._identity is None:
            layout = [*self.schema_.roles.targets, str(self.schema_.axis), *self.seasons_]
            self._identity = storage.digest({"layout": layout, "weights": self.predictor_.inner.network.state_dict()})
        return self._identity


def _followed(given: Sequence[int], found: list[int]) -> tuple[int, int]:
    """The season and the long season. Unlike a forecaster's, they must not depend on the series' final length."""
    season, *longer = given or [each for each in found if each <= LONGEST_SEASON] or [1]
    multiples = (each for each in longer or found if 1 < season < each <= LONGEST_SEASON and each % season == 0)
    return season, max(multiples, default=0)


def _earliest_seasons(panel: Panel, search: Callable[[list[np.ndarray]], list[int]]) -> tuple[list[int], int]:
    """The seasons in the shortest start of the series that shows any, and its length."""
    histories = panel.sample_histories()
    for length in _SEARCHED_AT:
        if found := search([history[:length] for history in histories if len(history) >= length]):
            return found, length
    return [], 0


def anomalies(data: object, season: int | Sequence[int] | None = None, threshold: float = THRESHOLD) -> Any:
    """Score each observation by how far it lies from the pretrained network's forecast. No later value is looked at.

    Args:
        data: A `Panel`, or a frame or file whose columns need no naming. Each target is scored on its own.
        season: Steps per cycle, or a list of them; inferred if None.
        threshold: The score, in standard deviations, above which an observation is `unusual`.

    Returns:
        A table of `series`, `time`, `target`, `actual`, `expected`, `score` and `unusual`.
    """
    panel = as_panel(data)
    return to_backend(pd.concat(anomaly_batches(panel, season, threshold), ignore_index=True), panel.backend)


def anomaly_batches(
    data: object, season: int | Sequence[int] | None = None, threshold: float = THRESHOLD
) -> Iterator[pd.DataFrame]:
    """What `anomalies` gives, some series at a time, for data that is larger than memory."""
    return Detector(season, threshold).fit(panel := as_panel(data)).batches(panel)


def anomaly_stream(
    data: object,
    season: int | Sequence[int] | None = None,
    threshold: float = THRESHOLD,
    *,
    resume: storage.File | None = None,
) -> AnomalyStream:
    """A stream that has read `data`, and whose `update` scores the rows that follow it.

    Args:
        resume: A file from the stream's `save`, to go on from. `data` then only gives the columns and the frequency.
    """
    return Detector(season, threshold).fit(data).stream(resume=resume)
