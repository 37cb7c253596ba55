"""`AnomalyDetector`: learns what is normal once, and scores other data against it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

from recurra.data.jobs import job_for_blocks
from recurra.data.panel import Panel, as_panel
from recurra.data.schema import Schema
from recurra.errors import InputError, counted, listing
from recurra.estimator import Estimator
from recurra.forecasting.checks import checked_seasons
from recurra.forecasting.detection import tables
from recurra.forecasting.detection.arrays import (
    array_schema,
    holds_arrays,
    is_one_recording,
    recordings_of,
    require_only_values,
)
from recurra.forecasting.detection.base import Detector, chosen_threshold
from recurra.forecasting.detection.evidence import FALSE_ALARM_RATE, HINDSIGHT, RECENT, in_hindsight, ranked
from recurra.forecasting.detection.inputs import MOST_LABELS, DetectorInputs, Periods
from recurra.forecasting.detection.learning import learned
from recurra.forecasting.detection.normal import Normal, Readings, joined
from recurra.forecasting.detection.scorers import FEWEST_STEPS, MEMORY, FittedScorer, assessed, nothing_recent
from recurra.forecasting.detection.views import CONTEXT, references_of
from recurra.forecasting.detection.windows import LONGEST_BRIDGE
from recurra.forecasting.predictors.base import Steps
from recurra.forecasting.predictors.steps import PanelSteps, series_name
from recurra.io.batches import Batches, then
from recurra.store.records import stored

_WINDOWS = 2048
_VALUES_AT_ONCE = 1 << 18  # also the most that one normal is learned from, unless there are very many channels
_STRETCH = MEMORY // 2  # steps; longer normal data is learned from in evenly spaced stretches


class _Recordings(NamedTuple):
    """Some series, with their names and their first units of time."""

    schema: Schema
    ids: np.ndarray
    starts: np.ndarray
    readings: list[Readings]


@stored("anomaly detector")
class AnomalyDetector(Estimator, Detector):
    """Learns from data that is mostly normal, with no labels, and finds what departs from it.

    Data is a `(time, channels)` array, a list of such recordings of one kind of thing, or a `Panel`. Each series of a
    panel has a normal of its own, and any other series is compared with all of them.

    Args:
        false_alarm_rate: The share of normal steps that may be marked as unusual. It can be changed without a new fit.
        season: For a panel, the steps in a cycle other than those of the clock and the calendar, or a list of them.

    Attributes:
        series_: The names of the series that have a normal of their own.
        normal_: What is normal for any other series, and then for each of those.
    """

    inputs_: DetectorInputs
    series_: tuple[str, ...]
    normal_: Normal

    def __init__(self, false_alarm_rate: float = FALSE_ALARM_RATE, season: int | Sequence[int] | None = None) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.season = season

    @property
    def threshold_(self) -> float:
        return chosen_threshold(None, self.false_alarm_rate)

    def fit(self, data: object, y: object = None) -> Self:
        """Learn what is normal. `y` is not read, and is there for scikit-learn's tools."""
        chosen_threshold(None, self.false_alarm_rate)
        with self._refitted(self.clone()) as fitted:
            if holds_arrays(data):
                fitted._fit_arrays(recordings_of(data))
            else:
                fitted._fit_panel(as_panel(data))
        return self

    def _fit_arrays(self, recordings: list[np.ndarray]) -> None:
        if self.season is not None:
            raise InputError("An array has no times that would tell the phase of a season. Leave season out.")
        self.schema_, self.inputs_, self.series_ = array_schema(recordings[0].shape[1]), DetectorInputs(), ()
        self.normal_ = self._pooled(self._of_arrays(recordings).readings)

    def _fit_panel(self, panel: Panel) -> None:
        sample = panel.sample()
        periods = Periods.of(panel.axis, checked_seasons(self.season), int(panel.lengths.max()))
        self.schema_, self.inputs_ = panel.schema, DetectorInputs.of(sample, periods)
        read = (*self.inputs_.past, *self.inputs_.future)
        if unread := [name for name in (*panel.roles.past, *panel.roles.future) if name not in read]:
            self.notes_.append(f"Left out {listing(unread)}: a column needs a value, and at most {MOST_LABELS} labels.")
        normals, names = [self._pooled(self._of_panel(sample).readings)], []
        for _, block in panel.blocks() if len(panel) > 1 else ():
            for own, normal in self._of_each_series(self._of_panel(block)):
                names += own
                normals.append(normal)
        if len(panel) > max(1, len(names)):
            short = counted(len(panel) - len(names), "series")
            self.notes_.append(f"{short} had under {FEWEST_STEPS} values, and will be compared with all the series.")
        self.series_, self.normal_ = tuple(names), joined(normals)

    def _pooled(self, recordings: list[Readings]) -> Normal:
        """One normal from all of them."""
        whole = _end_to_end(recordings)
        if (steps := _observed(whole)) < FEWEST_STEPS:
            raise InputError(
                f"The normal data has {counted(steps, 'step')} with a value, and needs at least {FEWEST_STEPS}. "
                "Give more of it, with time on the first axis."
            )
        return learned(_thinned(whole), self.inputs_.periods.sizes, _WINDOWS)

    def _of_each_series(self, series: _Recordings) -> Iterator[tuple[list[str], Normal]]:
        """The names and the normals of those that are long enough, for some of equal length at a time."""
        alike = defaultdict(list)
        for id, readings in zip(series.ids, series.readings, strict=True):
            if _observed(readings) >= FEWEST_STEPS:
                readings = _thinned(readings)
                alike[readings.y.numel()].append((series_name(id), readings))
        for values, group in alike.items():
            size = max(1, _VALUES_AT_ONCE // values)
            for first in range(0, len(group), size):
                names, each = zip(*group[first : first + size], strict=True)
                batch = Readings(*map(torch.cat, zip(*each, strict=True)))
                yield list(names), learned(batch, self.inputs_.periods.sizes, _WINDOWS)

    def score_samples(self, data: object) -> np.ndarray | list[np.ndarray]:
        """One score for each step; higher is more unusual, and NaN where a step has no value.

        Every step of an unusual window is marked, so a score can depend on later steps. A `stream` uses none.

        Returns:
            An array, in which a panel's series lie end to end. For a list of recordings, a list of arrays.
        """
        found = [tables.step_scores(each[..., 2]) for series in self._read(data) for each in self._results(series)]
        return found if holds_arrays(data) and not is_one_recording(data) else np.concatenate(found)

    def predict_batches(self, data: object) -> Iterator[pd.DataFrame]:
        self._require_fitted()
        if holds_arrays(data):
            return map(self._table, self._read(data))
        panel = self.pipeline().matching(data)
        return Batches([job_for_blocks(panel, lambda block: self._table(self._of_panel(block)))])

    def _table(self, series: _Recordings) -> pd.DataFrame:
        found = self._results(series)
        sizes = np.array([len(each) for each in found])
        return tables.scores_table(
            series.schema, series.ids, series.starts, sizes, np.concatenate(found), self.threshold_
        )

    def incidents(self, data: object) -> Any:
        """A table of `series`, `start`, `end`, `peak`, `score` and the `channels` to blame, for each incident."""
        return self._joined(lambda matched: then(self.predict_batches(matched), tables.incidents), data)

    def scorer(self) -> FittedScorer:
        self._require_fitted()
        return FittedScorer(self.inputs_, self.normal_, self.series_, self.threshold_)

    def _read(self, data: object) -> Iterator[_Recordings]:
        self._require_fitted()
        if holds_arrays(data):
            require_only_values(self.inputs_.reads())
            yield self._of_arrays(recordings_of(data, len(self.schema_.roles.targets)))
            return
        for _, block in self.pipeline().matching(data).blocks():
            yield self._of_panel(block)

    def _of_arrays(self, recordings: list[np.ndarray]) -> _Recordings:
        readings = [self.inputs_.readings(Steps(torch.from_numpy(x)[None], {})) for x in recordings]
        return _Recordings(self.schema_, np.arange(len(readings)), np.zeros(len(readings), np.int64), readings)

    def _of_panel(self, panel: Panel) -> _Recordings:
        source = PanelSteps(self.inputs_.reads(), panel)
        source.maker.warn_of_news_in(panel.grid)
        inputs = self.inputs_.with_events_of(panel)
        readings = [inputs.readings(source.at(np.array([i]), 0, steps)) for i, steps in enumerate(panel.lengths)]
        return _Recordings(panel.schema, panel.ids, panel.grid.starts, readings)

    def _results(self, series: _Recordings) -> list[np.ndarray]:
        """For each series, `(steps, targets, 3)` actual values, expected ones and scores."""
        rows = {name: row for row, name in enumerate(self.series_, 1)}
        found = []
        for id, readings in zip(series.ids, series.readings, strict=True):
            normal = self.normal_.select(torch.tensor([rows.get(series_name(id), 0)])).trimmed()
            results = _in_hindsight(normal, readings, self.threshold_)
            found.append(torch.cat([readings.y[0].mT[..., None], results], dim=2).numpy())
        return found

    def _fitted(self) -> dict[str, Any]:
        return {"schema": self.schema_, "inputs": self.inputs_, "series": self.series_, "normal": self.normal_}

    def _restore(self, fitted: dict[str, Any]) -> None:
        self.schema_, self.inputs_, self.normal_ = fitted["schema"], fitted["inputs"], fitted["normal"]
        self.series_ = tuple(fitted["series"])


def _observed(readings: Readings) -> int:
    return int((~readings.y.isnan()).any(dim=1).sum())


def _end_to_end(recordings: list[Readings]) -> Readings:
    """One recording, with a gap between each and the next that no window reaches across."""
    gap = (LONGEST_BRIDGE + 1, 0)
    y = torch.cat([F.pad(each.y, gap, value=torch.nan) for each in recordings], dim=2)
    phases = torch.cat([torch.cat([each.phases[..., [0] * gap[0]], each.phases], 2) for each in recordings], dim=2)
    terms = torch.cat([F.pad(each.terms, gap, value=torch.nan) for each in recordings], dim=2)
    return Readings(y, phases, terms).between(gap[0], y.shape[2])


def _thinned(readings: Readings) -> Readings:
    """The readings or, if they are too many, stretches from all over them."""
    _, channels, time = readings.y.shape
    count = max(2, _VALUES_AT_ONCE // channels // _STRETCH)
    if time <= count * _STRETCH:
        return readings
    firsts = np.linspace(0, time - _STRETCH, count).astype(int)
    return _end_to_end([readings.between(first, first + _STRETCH) for first in firsts.tolist()])


def _in_hindsight(normal: Normal, readings: Readings, threshold: float) -> torch.Tensor:
    """`(steps, targets, 2)` expected values and scores of one series, worked out a stretch at a time."""
    references = references_of(normal.memory, normal.ends, normal.resolution)
    _, channels, time = readings.y.shape
    size, parts = max(_STRETCH, _VALUES_AT_ONCE // channels), []
    for first in range(0, time, size):
        start = max(0, first - CONTEXT - 2 * RECENT - HINDSIGHT)  # the carryover, and the habit before that
        stretch = readings.between(start, first + size + HINDSIGHT)
        found = assessed(normal, references, stretch, 0, nothing_recent(1, channels), torch.tensor([[start]]))
        scores = ranked(normal, *in_hindsight(found.evidence), threshold)
        parts.append(found.results(scores)[0, first - start :][:size])
    return torch.cat(parts)
