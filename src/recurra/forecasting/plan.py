"""The defaults that follow from the data: sizes, budget, and what is held out."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from recurra.data.panel import Panel
from recurra.forecasting.lags import X
from recurra.training.loop import Check
from recurra.training.optimizers import peak_rate
from recurra.training.settings import Training

MOST_LAGS = 400
_LARGE_FROM = 40_000  # values


def default_lags(panel: Panel, season: int, horizon: int) -> int:
    """How many seasonal changes a step sees: several seasons and horizons, as far as the series allow."""
    wanted = max((7 if season >= 24 else 2) * season, 4 * horizon, 12)
    wanted = min(wanted, MOST_LAGS, int(np.median(panel.lengths)) // 4)
    return max(wanted // season * season, min(season, MOST_LAGS), 2)


def held_out(lengths: np.ndarray, horizon: int, share: float | None) -> np.ndarray:
    """How many of each series' last steps are kept for validation. Many series need fewer each."""
    if share is not None:
        return np.rint(share * lengths).astype(int)
    share = float(np.clip(X.get("val", 6000) / lengths.sum(), 0.05, 0.2))
    return np.minimum(np.maximum(share * lengths, 1.5 * horizon), lengths // 3).astype(int)


def default_window(size: int, longest: int) -> int:
    """With much data, more and shorter windows make a more varied batch."""
    return X.get("window", min(56 if size < 5000 else 24 if size < 50_000 else 12, max(longest, 4)))


class Recipe(NamedTuple):
    """The backbone's width, that of the layers around it, their dropout, and how to train them."""

    width: int
    hidden: int
    dropout: float
    training: Training

    @property
    def finish(self) -> Training:
        """The further, gentler steps that take in the held-out data too."""
        steps = max(1, round(X.get("fin", 0.3) * (self.training.steps or 0)))
        return replace(self.training, steps=steps, learning_rate=X.get("finlr", 0.4) * peak_rate(self.training))


def recipes(training: Training, size: int, targets: int, positions: int) -> list[Recipe]:
    """A small recipe and, if there is data enough and no set budget, a large one to try after it.

    Args:
        size: The values that there are to learn from.
        positions: Those with a loss in each window.
    """

    def recipe(width: int, hidden: int, dropout: float, rate: float, at_once: int, **defaults: Any) -> Recipe:
        defaults["batch_size"] = int(np.clip(at_once // positions // targets, 4, 128))
        defaults["learning_rate"] = rate if training.optimizer == "adamw" else None
        return Recipe(width, hidden, dropout, training.with_defaults(**defaults))

    steps = int(np.clip(12 * size**0.5, 60, 700))
    hidden, rate = (48, 0.02) if size < 5000 else (64, 0.01)
    small = recipe(X.get("width", 32), X.get("hidden", hidden), X.get("dropout", 0.1), rate, min(size + 256, 640), steps=steps, members=3, weight_decay=0.3)
    if size < _LARGE_FROM or training.steps is not None:
        return [small]
    return [small, recipe(64, 256, X.get("ldrop", 0.02), X.get("llr", 0.004), 1024, steps=int(min(3 * size**0.5, 3000)), members=2, weight_decay=0.1)]


def still_learning(checks: list[Check]) -> bool:
    """Whether the second half of training still cut the validation loss, so that more might."""
    losses = [check.validation_loss for check in checks]
    return min(losses) < 0.98 * min(losses[: max(1, len(losses) // 2)])
