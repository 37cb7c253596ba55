"""`Scorer`: a predictor that compares each step with the pretrained network's forecasts for it, as it advances."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri
from torch import Tensor

from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, State, Steps
from recurra.forecasting.predictors.pretrained.predictor import Pretrained, shipped_network
from recurra.forecasting.predictors.runner import NUMBERS_AT_ONCE, cut_history
from recurra.forecasting.predictors.tensors import fill_forward

SCORED = "scored"  # what `advance` adds to the state: `(batch, time, targets, 2)` expected values and scores
THRESHOLD = 4.0  # normal noise goes beyond four standard deviations once in 16,000 values
# Steps from each forecast's origin. That from one step before follows a gradual change so closely that only those from
# further back show it.
_LEADS = np.array([1, 32, 256])
_FAR, _FURTHEST = _LEADS[1:].tolist()
# For each forecast: the errors that a score needs, and the number of values after which it has half its size.
# The errors of the far ones resemble their neighbours, and so say less.
_FEWEST_ERRORS, _WARM_UP = np.array([6, 48, 256]), np.array([8, 60, 300])
_WINDOW, _EXCEEDED = 1000, 0.01  # an error is large if only this share of those in so many steps were larger
_TAIL = 0.995  # the quantile of the forecast, and its mirror image, that an error is measured by
_HIGHEST = 1e6  # the score of any change in a series that has only ever been 0
_DAMPING = 0.85  # below 1, so that a score as high as the one that it follows stays above the threshold
_WILDEST = 10  # times the largest change so far; the network would take hundreds of steps to forget a larger one
_TINY = 1e-150


class _NearAndFar(Pretrained):
    """Its steps ahead are the `_LEADS`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._steps = torch.tensor(_LEADS).view(1, 1, -1, 1)

    def _shifts(self, state: State, ahead: Steps) -> tuple[Tensor, Tensor]:
        """It is not told the times ahead, and takes the clock to stay as it is."""
        shifts = self._rows(state["ticks"]) - torch.arange(self.cycles.reach)
        return shifts, shifts[:, -1:, None, None]


class _Carries:
    """Continues the entries of a state over a chunk of steps, and keeps what is needed of them for the next chunk."""

    def __init__(self, state: State) -> None:
        self._state, self.after = state, State()

    def continued(self, key: str, latest: np.ndarray) -> np.ndarray:
        """An entry followed by its values at these steps."""
        whole = np.concatenate([self._state[key].numpy(), latest], axis=1)
        self.after[key] = torch.from_numpy(whole[:, latest.shape[1] :].copy())
        return whole

    def total(self, key: str, latest: np.ndarray) -> np.ndarray:
        """A running total, before the first step and then after each."""
        return self.continued(key, self._state[key].numpy() + latest.cumsum(axis=1))

    def highest(self, key: str, latest: np.ndarray) -> np.ndarray:
        """The same for a running maximum."""
        return self.continued(key, np.maximum(self._state[key].numpy(), np.maximum.accumulate(latest, axis=1)))

    def windows(self, key: str, latest: np.ndarray) -> np.ndarray:
        """For each step, the entry as it stood before it, on a last axis."""
        return sliding_window_view(self.continued(key, latest), self._state[key].shape[1], axis=1)[:, :-1]


class Scorer(Predictor):
    """A score is a number of standard deviations. It depends on that step and those before it alone.

    An error is measured twice: by the width of its forecast, and by the series' own large errors of late. The score is
    the geometric mean of the two. So a burst in a series that often has bursts scores low, though none can be foreseen.

    Args:
        threshold: The score above which `expected` is that of the forecast which gave it, and not always the nearer.
        tick: As for `Pretrained`.
    """

    def __init__(self, season: int, long_season: int, targets: int, threshold: float, tick: int = 0) -> None:
        self.inner = _NearAndFar(
            shipped_network(), season, long_season, targets, len(_LEADS), nonnegative=True, tick=tick
        )
        self.reads = self.inner.reads
        self.histories, self.targets, self.threshold = self.inner.histories, targets, threshold

    def blank(self) -> State:
        shapes: dict[str, tuple[int, ...]] = {
            # For each lead: the median, the deviations below and above it, and the steps missed just before the origin.
            "forecasts": (_FURTHEST, len(_LEADS), 4),
            "errors": (_WINDOW + _FURTHEST, len(_LEADS)),  # their sizes; 0 stands for none
            "far_scores": (_FAR, len(_LEADS) - 1),
            "nearer_scores": (_FURTHEST,),
            "scores": (_FAR,),
        }
        if self.inner.tick:
            shapes["local_times"] = (_FURTHEST,)
        shapes |= dict.fromkeys(("age", "age_when_seen", "seen", "below_zero"), (1,))
        shapes |= dict.fromkeys(("previous", "largest_change", "fineness"), (1,))
        own = {key: torch.zeros(n, self.targets, *rest, dtype=torch.float64) for key, (n, *rest) in shapes.items()}
        return self.inner.blank() | own

    def workload(self) -> tuple[int, int]:
        return self.inner.workload()

    def predict(self, state: State, ahead: Steps) -> Distribution:
        mean, quantiles, probabilities = self.inner.predict(state, ahead)
        return Distribution(mean[:, :, :1], quantiles[:, :, :1], probabilities)

    def advance(self, state: State, steps: Steps) -> State:
        own, y = _Carries(state), steps.y.numpy()
        seen = own.total("seen", ~np.isnan(y))
        started, earlier = seen[:, 1:] > 0, seen[:, :-1]
        previous = own.continued("previous", fill_forward(state["previous"], steps.y)[:, 1:].numpy())[:, :-1]
        changes = np.nan_to_num(np.abs(y - previous)) * (earlier > 0)

        limit = _WILDEST * own.highest("largest_change", changes)[:, :-1]
        tamed = np.where((limit > 0) & (earlier >= _WARM_UP[0]), y.clip(previous - limit, previous + limit), y)
        after = self.inner.advance(state, steps._replace(y=torch.from_numpy(tamed)))
        ages = own.total("age", started)
        missed = (ages - own.highest("age_when_seen", ages[:, 1:] * ~np.isnan(y)))[:, 1:, :, None, None]
        latest = np.concatenate([self._forecasts(after, steps), missed.repeat(len(_LEADS), axis=3)], axis=4)
        forecasts = own.continued("forecasts", latest * started[..., None, None])
        median, below, above, missed = np.moveaxis(_at_origins(forecasts), -1, 0)
        median = np.where(own.total("below_zero", y < 0)[:, :-1, :, None] > 0, median, median.clip(min=0))
        errors = np.where(above > 0, y[..., None] - median, np.nan)
        if self.inner.tick:  # a far forecast from before a change of the clock was one for another hour
            ticks = own.continued("local_times", after["ticks"].numpy()[:, -y.shape[1] :])[..., None].repeat(
                len(_LEADS), 3
            )
            errors[(ticks[:, _FURTHEST:] - _at_origins(ticks) != _LEADS) & (_LEADS > 1)] = np.nan

        # The resolution is the smallest change so far, apart from the errors of floating point.
        fineness = own.highest("fineness", (changes > 1e-9 * np.abs(y)) / changes.clip(min=_TINY))[:, 1:, :, None]
        resolution = (fineness > 0) / fineness.clip(min=_TINY)
        record = own.continued("errors", np.nan_to_num(np.abs(errors) + _TINY))
        deviations = np.asarray(np.where(errors < 0, below, above))
        scores = _scores(record, deviations, ages[:, :-1], resolution, missed)
        near, far = np.split(scores * earlier[..., None] / (earlier[..., None] + _WARM_UP), [1], axis=-1)

        # After any change a far forecast is wrong for many steps. It counts only while that is getting worse, and
        # fades out a tenth below its latest peak.
        far = far * (10 * far / own.windows("far_scores", far).max(axis=-1).clip(min=_TINY) - 9).clip(0, 1)
        # The furthest does not report a change again that the nearer ones have shown since its origin.
        far[..., -1] *= own.windows("nearer_scores", np.maximum(near, far)[..., 0]).max(axis=-1) <= THRESHOLD
        chosen = np.concatenate([near.clip(min=self.threshold), far], axis=-1).argmax(axis=-1, keepdims=True)
        expected = np.take_along_axis(median, chosen, axis=-1)[..., 0]
        # What follows a high score is less of a surprise, so that one incident does not take all the highest ranks.
        score = np.maximum(near, far).max(axis=-1)
        fading = (own.windows("scores", score) * np.linspace(0, 1, _FAR)).max(axis=-1)
        score /= (fading / THRESHOLD).clip(min=1) ** _DAMPING
        scored = np.stack([np.where(earlier > 0, expected, y), score], axis=-1)
        return after | own.after | {SCORED: torch.from_numpy(scored)}

    def _forecasts(self, state: State, steps: Steps) -> np.ndarray:
        """`(batch, time, targets, leads, 3)`: what is forecast from each of the steps."""
        (batch, time), found = steps.y.shape[:2], list[Tensor]()
        for part in _slices(time, batch * self.inner.workload()[1]):
            taken = torch.arange(1, time + 1)[part]
            index = torch.arange(batch).repeat_interleave(len(taken)), taken.repeat(batch)
            histories = {key: cut_history(state[key], n, *index) for key, n in self.history_lengths.items()}
            quantiles = self.inner.predict(histories, steps).at((1 - _TAIL, 0.5, _TAIL)).quantiles
            found.append(quantiles.unflatten(0, (batch, -1)))
        quantiles = torch.cat(found, dim=1)
        deviations = (quantiles.diff() / ndtri(_TAIL)).clamp(min=_TINY)
        return torch.cat([quantiles[..., 1:2], deviations], dim=-1).numpy()


def _at_origins(history: np.ndarray) -> np.ndarray:
    """`(batch, earlier + time, targets, leads, ...)` to each lead's entries as they were that many steps before."""
    return np.stack([history[:, _FURTHEST - lead : -lead, :, i] for i, lead in enumerate(_LEADS)], axis=3)


def _slices(time: int, numbers_per_step: int) -> Iterator[slice]:
    size = max(1, NUMBERS_AT_ONCE // numbers_per_step)
    return (slice(first, first + size) for first in range(0, time, size))


def _scores(
    record: np.ndarray, deviations: np.ndarray, ages: np.ndarray, resolution: np.ndarray, missed: np.ndarray
) -> np.ndarray:
    """Those of the errors that a chunk has added to the `record`.

    Args:
        deviations, missed: Of their forecasts: the standard deviation, and the steps without a value before the origin.
    """
    errors, (large, rounding) = record[:, _WINDOW + _FURTHEST :], _from_record(record, ages, resolution)
    # An outlier widens the network's forecasts for long after its errors have become small again.
    widest = np.maximum(
        large, sliding_window_view(record[:, _WINDOW + _FURTHEST - _FAR : -1], _FAR, axis=1).max(axis=-1)
    )
    by_forecast, by_record = (
        errors / np.hypot(deviation, rounding).clip(min=errors / _HIGHEST + _TINY) * (errors > _TINY)
        for deviation in (np.minimum(deviations, widest), large)
    )
    # Across a gap a forecast reaches further. Its variance grows by each step as between the first two leads.
    ratio = (large[..., 1:2] / large[..., :1].clip(_TINY, 1 / _TINY)).clip(1, _FAR**0.5)
    growth = (ratio**2 - 1) / (_FAR - 1)
    widening = 1 + missed * growth / (1 + growth * (_LEADS - 1))
    # The limit keeps a wild stretch from scoring high all along, once the forecasts have widened to hold it.
    return np.sqrt(by_forecast * np.minimum(by_record, 2 * by_forecast) / widening)


def _from_record(errors: np.ndarray, ages: np.ndarray, resolution: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two standard deviations for each step and forecast, from the errors that were known when that was made.

    The first is that of a normal distribution with equally large errors. The second stands for rounding: a count or
    a coarse reading that now and then moves by its smallest step is not unusual for doing so again.
    """
    known = _at_origins(errors)[:, 1:]
    windows, large, moves = sliding_window_view(known, _WINDOW, axis=1), [], []
    for part in _slices(windows.shape[1], windows[:, 0].size):
        # The first third of a series is left out: those errors were made before its pattern could be known.
        ordered = windows[:, part] * (np.arange(_WINDOW) >= _WINDOW - ages[:, part, :, None, None] * 2 / 3)
        ordered.sort()
        count = np.count_nonzero(ordered, axis=-1, keepdims=True)
        found = np.take_along_axis(ordered, _WINDOW - 1 - (_EXCEEDED * count).astype(int), axis=-1)
        large.append(np.where(count[..., 0] < _FEWEST_ERRORS, np.inf, found[..., 0]))
        missed = np.count_nonzero(ordered > resolution[:, part, ..., None] / 2, axis=-1)
        moves.append((missed - 2) / count[..., 0].clip(min=1))  # one spike, up and down, is no habit
    # A move in one step of a hundred is enough for the whole allowance, which is half the resolution.
    rounding = resolution * (50 * np.concatenate(moves, axis=1)).clip(0.01, 0.5)
    return np.concatenate(large, axis=1) / ndtri(1 - _EXCEEDED / 2), rounding
