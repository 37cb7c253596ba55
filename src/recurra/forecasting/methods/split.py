"""`ForwardSplit`: which past forecasts the default learns from, and which later ones validate what it has learned."""

from typing import NamedTuple, Self

import numpy as np

from recurra.data.panel import Panel
from recurra.forecasting.predictors.corrector.errors import PastErrors
from recurra.forecasting.predictors.neural.plan import Span
from recurra.forecasting.predictors.runner import Origins
from recurra.training.settings import Training

_FEWEST_ORIGINS = 100  # to train on; from fewer the corrector learns nothing that validation could bear out
_LATEST_STEPS = 30_000
_VALIDATION = 0.25


class ForwardSplit(NamedTuple):
    """Outcomes up to a cut are learned from, and the forecasts that are made from there on are validated.

    Attributes:
        firsts, cuts, lengths: For each series: its first origin, the position of the cut, and its steps.
        trains: Whether a corrector is trained.
    """

    firsts: np.ndarray
    cuts: np.ndarray
    lengths: np.ndarray
    targets: int
    trains: bool

    @classmethod
    def of(cls, panel: Panel, period: int, horizon: int, training: Training) -> Self:
        lengths, targets = panel.lengths, panel.y.shape[1]
        typical = int(np.median(lengths.clip(max=_LATEST_STEPS)))
        held_out = max(round(typical * (training.validation or _VALIDATION)), min(horizon, typical // 2))
        # The first steps of a series are forecast from less history than any later forecast has.
        firsts = np.maximum(lengths - _LATEST_STEPS, np.minimum(lengths // 5, 2 * period))
        earlier = len(Span(firsts, lengths - held_out)) * targets
        trains = earlier >= _FEWEST_ORIGINS if training.steps is None else training.steps > 0 and earlier > 0
        return cls(firsts, lengths - 1 - held_out, lengths, targets, trains)

    def origins(self, most: int) -> Origins:
        """Evenly spaced ones on both sides of the cut: about so many at most, of all series and targets together."""
        return Span(self.firsts, self.lengths).spaced(1 + most // self.targets)

    def later_origins(self, most: int) -> Origins:
        """Likewise, from the cut on."""
        return Span(np.maximum(self.firsts, self.cuts), self.lengths).spaced(1 + most // self.targets)

    def rows(self, errors: PastErrors) -> tuple[np.ndarray, np.ndarray]:
        """The rows to learn from, and those to validate on."""
        cuts = self.cuts[errors.series]
        return np.flatnonzero(errors.origins + errors.steps <= cuts), np.flatnonzero(errors.origins >= cuts)
