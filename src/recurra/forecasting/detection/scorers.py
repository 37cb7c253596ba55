"""The predictors that score each step from no later one. Streams, `anomalies` and the ONNX export all run these."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.errors import InputError
from recurra.forecasting.detection.evidence import (
    MARGIN,
    RECENT,
    Evidence,
    excused,
    expected,
    habit_of,
    in_deviations,
    on_its_side,
    overall,
    ranked,
    sharpness,
    significance,
    size_of,
    weighed,
    without_carryover,
)
from recurra.forecasting.detection.inputs import DetectorInputs
from recurra.forecasting.detection.learning import learned
from recurra.forecasting.detection.normal import Normal, Readings, padded
from recurra.forecasting.detection.views import CONTEXT, VIEWS, Viewpoint, distances, references_of, signals_of
from recurra.forecasting.detection.windows import moving_max
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, State, Steps

SCORED = "scored"  # what `advance` adds to the state: `(batch, time, targets, 2)` expected values and scores
FEWEST_STEPS = 12  # that anything is learned from
MEMORY = 4096  # the steps of its own past that a series learns from
_OWN_WINDOWS = 512
_RELEARNED_EVERY = 1536  # steps, once a series has that many
_WORSE = 1.3  # times the size of the steps before, from which a step counts in full
_NORMAL = "normal."


class Assessment(NamedTuple):
    """The evidence for some steps, and their `(batch, channels, time)` expected values, which are NaN without any.

    Attributes:
        recent: What the next steps need to know of these.
    """

    evidence: Evidence
    expected: Tensor
    recent: State

    def results(self, scores: Tensor) -> Tensor:
        """The expected values and these scores, laid out like `SCORED`."""
        scores = scores.double().masked_fill(self.expected.isnan(), torch.nan)
        return torch.stack([self.expected.mT, scores.mT], dim=3)


def nothing_recent(*shape: int) -> State:
    """`Assessment.recent` before the first step of so many series and channels."""
    return {"ratios": torch.zeros(*shape, len(VIEWS), RECENT).float(), "sharp": torch.zeros(*shape, RECENT).float()}


def assessed(
    normal: Normal,
    references: dict[Viewpoint, Tensor],
    readings: Readings,
    first: int,
    before: State,
    past: Tensor | None,
) -> Assessment:
    """Compare the steps from `first` on with what is normal. Those before it are their context.

    Args:
        before: It holds the `recent` of the earlier steps.
        past: `(batch, 1)` counts of those steps. Without them, any lasting change becomes the rule.
    """
    signals = signals_of(normal, readings)
    found = distances(normal, references, signals, first)
    silent = found.isnan() | (normal.unit == 0)
    ratios = ((found + normal.floor) / normal.customary).masked_fill(silent, 0)
    ratios = torch.cat([before["ratios"], ratios], dim=3)
    habit = habit_of(normal, ratios)
    if past is not None:
        habit = excused(normal, habit, past + torch.arange(found.shape[3]))
    windowed = weighed(normal, found / habit)
    sharp = torch.cat([before["sharp"], sharpness(windowed)], dim=2)
    evidence = Evidence(weighed(normal, found), windowed, without_carryover(windowed, sharp), silent)
    recent = {"ratios": ratios[..., -RECENT:], "sharp": sharp[..., -RECENT:]}
    return Assessment(evidence, expected(normal, signals, evidence), recent)


class Scorer(Predictor):
    """Keeps a series' latest readings, and what `assessed` needs of them. Its state has no histories, only carries.

    Args:
        kept: How many readings to keep.
    """

    histories = frozenset[str]()

    def __init__(self, inputs: DetectorInputs, channels: int, kept: int, series: Sequence[str] = ()) -> None:
        self.inputs = inputs
        self.reads = inputs.reads(series)
        self._channels = channels
        self._kept = kept

    def blank(self) -> State:
        return {
            "count": torch.zeros(1, dtype=torch.int64),
            "readings": torch.zeros(self._channels, self._kept, dtype=torch.float64),
            "phases": torch.zeros(len(self.inputs.periods.lengths), self._kept, dtype=torch.int32),
            "terms": torch.zeros(self.inputs.term_count, self._kept, dtype=torch.float64),
        } | nothing_recent(self._channels)

    def workload(self) -> tuple[int, int]:
        return 64 * self._channels, 0

    def predict(self, state: State, ahead: Steps) -> Distribution:
        raise InputError("An anomaly stream scores the rows that it is given. To forecast, use a forecaster's stream.")

    def advance(self, state: State, steps: Steps) -> State:
        new = self.inputs.readings(steps)
        unborn = torch.arange(self._kept) < self._kept - state["count"]
        y = torch.cat([state["readings"].masked_fill(unborn[:, None], torch.nan), new.y], dim=2)
        phases = torch.cat([state["phases"].long(), new.phases], dim=2)
        terms = torch.cat([state["terms"], new.terms], dim=2)
        after = {
            "count": state["count"] + new.y.shape[2],
            "readings": y[..., -self._kept :],
            "phases": phases[..., -self._kept :].int(),
            "terms": terms[..., -self._kept :],
        }
        return after | self._score(state, Readings(y, phases, terms), steps)

    @abstractmethod
    def _score(self, state: State, readings: Readings, steps: Steps) -> State:
        """`SCORED` and the rest of the next state, given the readings that were kept and then those of the `steps`."""


class FittedScorer(Scorer):
    """Compares each series with what was learned once.

    Args:
        normal: That of any other series, and then that of each of the `series`.
    """

    def __init__(self, inputs: DetectorInputs, normal: Normal, series: Sequence[str], threshold: float) -> None:
        super().__init__(inputs, normal.centre.shape[1], CONTEXT, series)
        self._normal = normal
        self._threshold = threshold

    @cached_property
    def _references(self) -> dict[Viewpoint, Tensor]:
        return references_of(self._normal.memory, self._normal.ends, self._normal.resolution)

    def _score(self, state: State, readings: Readings, steps: Steps) -> State:
        normal, references = self._normal, self._references
        if steps.series is not None:
            normal = normal.select(steps.series)
            references = {view: each[steps.series] for view, each in references.items()}
        found = assessed(normal, references, readings, CONTEXT, state, state["count"])
        scores = ranked(normal, overall(found.evidence.ranking), found.evidence.firm, self._threshold)
        return found.recent | {SCORED: found.results(scores)}


class OwnPastScorer(Scorer):
    """Compares each series with its own past, which it learns anew at set counts of steps and keeps in its state.

    Args:
        significant: The threshold of the false-alarm rate.
        threshold: The user's own threshold, or that one again.
    """

    def __init__(self, inputs: DetectorInputs, channels: int, significant: float, threshold: float) -> None:
        super().__init__(inputs, channels, MEMORY)
        self._significant = significant
        self._threshold = threshold

    @cached_property
    def _blank_normal(self) -> Normal:
        """All zeros, in the shapes that the longest past gives. It has no view with anything to say."""
        steps = Steps(torch.zeros(1, FEWEST_STEPS, self._channels, dtype=torch.float64), {})
        if self.reads.clock:
            steps = steps._replace(clock=torch.zeros(1, FEWEST_STEPS, dtype=torch.int64))
        normal = learned(self.inputs.readings(steps), self.inputs.periods.sizes, _OWN_WINDOWS)
        normal = normal._replace(memory=padded(normal.memory, MEMORY), ends=padded(normal.ends, _OWN_WINDOWS))
        return Normal(*(torch.zeros_like(each[0]) for each in normal))

    def blank(self) -> State:
        normal = {_NORMAL + name: each for name, each in self._blank_normal._asdict().items()}
        return super().blank() | normal | {"sizes": torch.zeros(self._channels, 2, RECENT, dtype=torch.float32)}

    @torch.inference_mode()
    def _score(self, state: State, readings: Readings, steps: Steps) -> State:
        normal = Normal(*(state[_NORMAL + name] for name in Normal._fields))
        counts, time = state["count"][:, 0].numpy(), steps.y.shape[1]
        recent = {key: state[key] for key in ("ratios", "sharp", "sizes")}
        results, done = [], 0
        while done < time:
            waits = _next_lesson(counts + done) - (counts + done)
            size = min(int(waits.min()), time - done)
            done += size
            end = MEMORY + done
            latest = readings.between(end - size - CONTEXT, end)
            found, recent = self._continued(normal.trimmed(), latest, recent)
            results.append(found)
            for count in np.unique((counts + done)[waits == size]).tolist():
                rows = torch.from_numpy(np.flatnonzero(counts + done == count))
                normal = self._relearned(normal, rows, readings.between(end - min(count, MEMORY), end))
        after = {_NORMAL + name: each for name, each in normal._asdict().items()}
        return after | recent | {SCORED: torch.cat(results, dim=1)}

    def _continued(self, normal: Normal, readings: Readings, before: State) -> tuple[Tensor, State]:
        """The results of the steps after the `CONTEXT`, and what the next steps need to know of them.

        A step scores by its size, but less unless it is clearly worse than the `RECENT` ones, so that one incident does
        not take all the highest ranks. An alarm is compared with alarms only, and does not sink below the threshold.
        """
        references = references_of(normal.memory, normal.ends, normal.resolution)
        found = assessed(normal, references, readings, CONTEXT, before, None)
        alarm = significance(normal, found.evidence.firm) > self._significant
        size = size_of(found.evidence.windowed)
        sizes = torch.cat([before["sizes"], torch.stack([size * alarm, size], dim=2)], dim=3)
        highest = moving_max(sizes, RECENT)[..., RECENT - 1 : -1]
        earlier = torch.where(alarm, highest[:, :, 0], highest[:, :, 1])
        novelty = (size / (_WORSE * earlier).clamp(min=1e-6)).clamp(max=1) ** 4
        scores = on_its_side(in_deviations(size * novelty), alarm, self._significant)
        large = alarm & (in_deviations(size) > self._threshold)
        scores = torch.where(large, scores.clamp(min=self._threshold * (1 + MARGIN)), scores)
        return found.results(scores), found.recent | {"sizes": sizes[..., -RECENT:]}

    def _relearned(self, normal: Normal, rows: Tensor, past: Readings) -> Normal:
        """`normal`, with these series' parts learned anew."""
        new = learned(past.select(rows), self.inputs.periods.sizes, _OWN_WINDOWS)
        pairs = zip(normal, new, strict=True)
        return Normal(*(old.index_copy(0, rows, padded(own, old.shape[-1])) for old, own in pairs))


def _next_lesson(counts: np.ndarray) -> np.ndarray:
    """The count of steps at which each series next learns: at each doubling at first, and then at even intervals."""
    doubled = FEWEST_STEPS << np.frexp(counts // FEWEST_STEPS)[1].astype(np.int64)
    return np.minimum(doubled, (counts // _RELEARNED_EVERY + 1) * _RELEARNED_EVERY)
