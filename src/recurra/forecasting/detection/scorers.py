"""The predictors that score each step from no later one. Streams, `anomalies` and the ONNX export all run these."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recurra.errors import InputError
from recurra.forecasting.detection.evidence import (
    FALSE_ALARM_RATE,
    NARROW,
    ONSETS,
    POOLS,
    SLOWER,
    Evidence,
    expected,
    overall,
    pooled,
    ranked,
    scored,
    threshold_for,
    weighed,
    without_echo,
)
from recurra.forecasting.detection.inputs import DetectorInputs
from recurra.forecasting.detection.learning import learned
from recurra.forecasting.detection.normal import Normal, Readings, padded
from recurra.forecasting.detection.views import CONTEXT, Viewpoint, distances, growth, references_of, signals_of
from recurra.forecasting.detection.windows import moving_max
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, State, Steps

SCORED = "scored"  # what `advance` adds to the state: `(batch, time, targets, 2)` expected values and scores
FEWEST_STEPS = 12  # that anything is learned from
MEMORY = 4096  # the steps of its own past that a series learns from
_OWN_WINDOWS = 512
_RELEARNED_EVERY = 1536  # steps, once a series has that many
_NORMAL = "normal."
_RECENT = 256  # the latest steps, which count as the past before the next lesson has learned from them


class Judgement(NamedTuple):
    """The evidence for some steps, and their `(batch, channels, time)` expected values, which are NaN without any."""

    evidence: Evidence
    expected: Tensor

    def results(self, scores: Tensor) -> Tensor:
        """The expected values and these scores, laid out like `SCORED`."""
        scores = scores.double().masked_fill(self.expected.isnan(), torch.nan)
        return torch.stack([self.expected.mT, scores.mT], dim=3)


def judged(normal: Normal, references: dict[Viewpoint, Tensor], readings: Readings, first: int) -> Judgement:
    """Compare the steps from `first` on with what is normal. Those before it are their context."""
    signals = signals_of(normal, readings)
    evidence = weighed(normal, distances(normal, references, signals, first), growth(normal, signals, first))
    return Judgement(evidence, expected(normal, signals, evidence))


class Scorer(Predictor):
    """Keeps a series' latest readings, and what `without_echo` needs. Its state has no histories, only carries.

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
            "sharp": torch.zeros(self._channels, NARROW, CONTEXT, dtype=torch.float32),
        }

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
        found = judged(normal, references, readings, CONTEXT)
        firm, sharp = without_echo(found.evidence.firm, state["sharp"])
        scores = ranked(scored(normal, overall(found.evidence.ranking)), scored(normal, pooled(firm)), self._threshold)
        return {"sharp": sharp[..., -CONTEXT:], SCORED: found.results(scores)}


class OwnPastScorer(Scorer):
    """Compares each series with its own past, which it learns anew at set counts of steps and keeps in its state."""

    def __init__(self, inputs: DetectorInputs, channels: int, threshold: float) -> None:
        super().__init__(inputs, channels, MEMORY)
        self._threshold = max(threshold, threshold_for(FALSE_ALARM_RATE))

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
        recent = {
            "evidence": torch.zeros(self._channels, POOLS, _RECENT),
            "excess": torch.zeros(self._channels, _RECENT),
        }
        return super().blank() | normal | {key: each.float() for key, each in recent.items()}

    @torch.inference_mode()
    def _score(self, state: State, readings: Readings, steps: Steps) -> State:
        normal = Normal(*(state[_NORMAL + name] for name in Normal._fields))
        counts, time = state["count"][:, 0].numpy(), steps.y.shape[1]
        recent = {key: state[key] for key in ("sharp", "evidence", "excess")}
        results, done = [], 0
        while done < time:
            waits = _next_lesson(counts + done) - (counts + done)
            size = min(int(waits.min()), time - done)
            done += size
            end = MEMORY + done
            latest = readings.between(end - size - CONTEXT, end)
            found, recent = _continued(normal.trimmed(), latest, recent, self._threshold)
            results.append(found)
            for count in np.unique((counts + done)[waits == size]).tolist():
                rows = torch.from_numpy(np.flatnonzero(counts + done == count))
                normal = self._relearned(normal, rows, readings.between(end - min(count, MEMORY), end))
        after = {_NORMAL + name: each for name, each in normal._asdict().items()}
        return after | recent | {SCORED: torch.cat(results, dim=1)}

    def _relearned(self, normal: Normal, rows: Tensor, past: Readings) -> Normal:
        """`normal`, with these series' parts learned anew."""
        new = learned(past.select(rows), self.inputs.periods.sizes, _OWN_WINDOWS)
        pairs = zip(normal, new, strict=True)
        return Normal(*(old.index_copy(0, rows, padded(own, old.shape[-1])) for old, own in pairs))


def _next_lesson(counts: np.ndarray) -> np.ndarray:
    """The count of steps at which each series next learns: at each doubling at first, and then at even intervals."""
    doubled = FEWEST_STEPS << np.frexp(counts // FEWEST_STEPS)[1].astype(np.int64)
    return np.minimum(doubled, (counts // _RELEARNED_EVERY + 1) * _RELEARNED_EVERY)


def _continued(normal: Normal, readings: Readings, before: State, threshold: float) -> tuple[Tensor, State]:
    """The results of the steps after the `CONTEXT`, and what the next steps need to know of them.

    The steps since the last lesson are a series' past too, and count in two ways. Their mean evidence is taken off, so
    that a lasting change becomes the rule. And a score keeps less of its excess over the threshold when it
    follows a high one, so that one incident does not take all the highest ranks. The step after a jump is no new jump.
    """
    found = judged(normal, references_of(normal.memory, normal.ends, normal.resolution), readings, CONTEXT)
    firm, sharp = without_echo(found.evidence.firm, before["sharp"])
    firm = pooled(firm)
    evidence = torch.cat([before["evidence"], firm], dim=3)
    ordinary = normal.tail[:, None, :, :1].log1p()
    habit = (_recent_mean(evidence, normal.length) - ordinary).clamp(min=0)
    repeated = ONSETS & (scored(normal, evidence[..., _RECENT - 1 : -1]) > threshold)[:, :, None]
    scores = scored(normal, (firm - habit).clamp(min=0).masked_fill(repeated, 0))

    now = (scores - threshold).clamp(min=0)
    excess = torch.cat([before["excess"], now], dim=2)
    earlier = moving_max(excess, _RECENT)[..., _RECENT - 1 : -1]
    kept = torch.maximum(now / (1 + SLOWER * earlier) ** 4, now.tanh() / 1000)  # some of it, so that it stays unusual
    scores = torch.where(now > 0, threshold + kept, scores)
    after = {"sharp": sharp[..., -CONTEXT:], "evidence": evidence[..., -_RECENT:], "excess": excess[..., -_RECENT:]}
    return found.results(scores), after


def _recent_mean(evidence: Tensor, learned_from: Tensor) -> Tensor:
    """The mean evidence before each step after the first `_RECENT`, over at most a quarter of the steps learned.

    A short past says little about what is rare, so a change outweighs it sooner.
    """
    width = (learned_from // 4).clamp(1, _RECENT)[:, :, None, None]
    sums = F.pad(evidence.double().cumsum(dim=3), (1, 0))
    latest = sums[..., _RECENT:-1]
    firsts = torch.arange(_RECENT, evidence.shape[3]) - width
    return ((latest - sums.gather(3, firsts.expand_as(latest))) / width).float()
