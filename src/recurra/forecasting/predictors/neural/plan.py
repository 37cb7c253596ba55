"""The defaults that follow from the data: sizes, budget, and what is held out.

The sizes and rates were tuned on periods before the benchmarks' test splits, for fits of seconds on one core.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recurra.data.panel import Panel
from recurra.forecasting.predictors.neural.encoding import Encoding
from recurra.forecasting.predictors.runner import Origins
from recurra.training.loop import Check
from recurra.training.optimizers import peak_rate
from recurra.training.settings import Training

SAMPLE_SIZE_TO_CALIBRATE = 60  # independent errors among new steps; fewer would do worse than the earlier fit did
MOST_LAGS = 400  # more than a year of days
_LITTLE, _MUCH = 5000, 40_000  # values to learn from: below the first a network overfits, above the second it may grow
_LARGE_HIDDEN = 256  # the large recipe's hidden size, by which a fitted network is known to be of that recipe
_ENOUGH_HELD_OUT = 6000  # values to validate and calibrate by; any more are better spent on training
_ENOUGH_ERRORS = 400_000  # over all origins, targets and steps ahead. It keeps a long horizon's cost in bounds


def default_lags(panel: Panel, season: int, horizon: int) -> int:
    """How many seasonal changes a step sees: some seasons and horizons, as far as the data can teach."""
    seasons = 12 if season == 1 else 7 if season >= 24 else 1 if panel.lengths.sum() < _LITTLE else 4
    wanted = max(seasons * season, 4 * horizon)
    wanted = min(wanted, MOST_LAGS, int(np.median(panel.lengths)) // 4)
    return max(wanted // season * season, min(season, MOST_LAGS), 2)


def steps_held_out(lengths: np.ndarray, horizon: int, share: float | None) -> np.ndarray:
    """How many of each series' last steps are kept for validation. Many series need fewer each."""
    if share is not None:
        return np.rint(share * lengths).astype(int)
    share = float(np.clip(_ENOUGH_HELD_OUT / lengths.sum(), 0.05, 0.2))
    return np.minimum(np.maximum(share * lengths, 1.5 * horizon), lengths // 3).astype(int)


class Span:
    """The origins from `firsts` up to `limits - 2` of each series: those with an outcome before `limits`.

    Within a series, an origin's chance to be drawn grows as its position to the power `recency`.
    """

    def __init__(self, firsts: np.ndarray, limits: np.ndarray, recency: float = 0) -> None:
        self.firsts, self.limits, self.recency = firsts, limits, recency
        self.counts = (limits - 1 - firsts).clip(min=0)
        self.ends = np.cumsum(self.counts)

    def __len__(self) -> int:
        return int(self.ends[-1])

    def _at(self, numbers: np.ndarray) -> Origins:
        series = self.ends.searchsorted(numbers, "right")
        return Origins(series, self.limits[series] - 1 - (self.ends[series] - numbers))

    def draw(self, generator: np.random.Generator, count: int) -> Origins:
        """Origins at random, with replacement."""
        series, positions = self._at(generator.integers(len(self), size=count))
        if self.recency:
            along = generator.random(count) ** (1 / (1 + self.recency))
            positions = self.firsts[series] + (along * self.counts[series]).astype(int)
        return Origins(series, positions)

    def spaced(self, most: int) -> Origins:
        """All of them or, past `most`, a fixed sample in order."""
        if len(self) <= most:
            return Origins.runs(self.firsts, self.counts)
        return self._at(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))


class Split(NamedTuple):
    """The origins to train on, the later ones that are held out, and both."""

    earlier: Span
    later: Span
    everything: Span


def split_by_time(lengths: np.ndarray, held_out: np.ndarray, encoding: Encoding) -> Split:
    """Hold out so many last steps of each series. No outcome of an earlier origin is an outcome of a later one."""
    firsts, cuts = np.full_like(lengths, encoding.fewest_steps - 1), lengths - held_out
    # Finishing favours recent origins, unless that would leave few of them or favour one time of the year.
    everything = Span(firsts, lengths, recency=0 if "year" in encoding.cycles or lengths.sum() < _MUCH else 2)
    return Split(Span(firsts, cuts), Span(np.maximum(firsts, cuts - 1), lengths), everything)


def most_origins(horizon: int, targets: int) -> int:
    """How many origins' errors are enough to choose and calibrate by. Many targets are no substitute for origins."""
    fewest = min(200, _ENOUGH_ERRORS // horizon)
    return int(np.clip(_ENOUGH_ERRORS // (horizon * targets), fewest, 20_000))


def default_window(size: int, longest: int) -> int:
    """With much data, more and shorter windows make a more varied batch. Longer ones take less time for each loss."""
    return min(12 if size >= _MUCH else 56 if size < _LITTLE else 24, max(longest, 4))


class Recipe(NamedTuple):
    """The backbone's width, that of the layers around it, their dropout, and how to train them."""

    width: int
    hidden: int
    dropout: float
    training: Training
    finishing: float  # the steps and the rate of `finish`, as a share of the training's

    @property
    def finish(self) -> Training:
        """The further, gentler steps that take in the held-out data too."""
        steps = self.training.steps and max(1, round(self.finishing * self.training.steps))
        return replace(self.training, steps=steps, learning_rate=self.finishing * peak_rate(self.training))


class Recipes:
    """The two ways to build and train a network, with the user's settings in place of the defaults.

    Args:
        size: The values that there are to learn from.
        positions: The steps with a loss in each window.

    Attributes:
        to_try: The small recipe or, if there is data enough and no set budget, that one and then the large one.
    """

    def __init__(self, training: Training, size: int, targets: int, positions: int) -> None:
        def settings(steps: float, members: int, rate: float, decay: float, losses: int) -> Training:
            return training.with_defaults(
                steps=int(steps),
                members=members,
                learning_rate=rate if training.optimizer == "adamw" else None,
                weight_decay=decay,
                batch_size=int(np.clip(losses / positions / targets**0.5, 4, 128)),
            )

        steps = np.clip(9.5 * size**0.5, 50, 600)
        small = settings(steps, members=3, rate=0.01, decay=0.3, losses=min(size + 256, 640))
        large = settings(np.clip(3 * size**0.5, 50, 3000), members=2, rate=0.004, decay=0.1, losses=1024)
        hidden = 48 if size < _LITTLE else 64
        self.small = Recipe(width=32, hidden=hidden, dropout=0.1, training=small, finishing=0.7)
        self.large = Recipe(width=64, hidden=_LARGE_HIDDEN, dropout=0.02, training=large, finishing=0.3)
        little = size < _MUCH or training.steps is not None
        self.to_try = [self.small] if little else [self.small, self.large]

    def of(self, hidden: int) -> Recipe:
        """The one that made a network with this hidden size, however much data there is now."""
        return self.large if hidden == _LARGE_HIDDEN else self.small


def still_learning(checks: list[Check]) -> bool:
    """Whether the second half of training still cut the validation loss, so that more might."""
    losses = [check.validation_loss for check in checks]
    return min(losses) < 0.98 * min(losses[: max(1, len(losses) // 2)])
