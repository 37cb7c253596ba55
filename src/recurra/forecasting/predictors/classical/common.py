"""What the fitted forms of ETS and SARIMA share."""

import warnings
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
import pandas as pd

FEWEST_VALUES = 6  # the simplest forms have three parameters, and their AICc needs a few values more
T = TypeVar("T")


class Fitted(Protocol):
    """The model of one target of one series. Its state is a flat array of `size` numbers."""

    @property
    def first(self) -> int | None:
        """The period that its training data began at, if that is known."""

    @property
    def size(self) -> int: ...

    def start(self, period: int) -> np.ndarray | None:
        """The state before a series that begins at this period, for `run`."""

    def run(self, state: np.ndarray | None, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The `(steps, size)` states after each of these values, which have the regressors `x`."""

    def moments(self, states: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `(origins, horizon)` means and standard deviations, given `(origins, horizon, regressors)`."""


def attempt(function: Callable[..., T], *arguments: object) -> T | None:
    """The function's result, or None if these values defeat statsmodels."""
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            from statsmodels.tsa import api  # noqa: F401 (its import sets warning filters)

            warnings.simplefilter("ignore")
            return function(*arguments)
    except (ValueError, IndexError, ArithmeticError):
        return None


def can_be_fitted(y: np.ndarray) -> bool:
    """Whether there are enough values, and they vary."""
    seen = y[~np.isnan(y)]
    return len(seen) >= FEWEST_VALUES and bool(np.ptp(seen))


def without_gaps(y: np.ndarray, season: int) -> np.ndarray:
    """Fill each gap from the season before, or else from the nearest value."""
    return pd.Series(y).groupby(np.arange(len(y)) % season).ffill().ffill().bfill().to_numpy()
