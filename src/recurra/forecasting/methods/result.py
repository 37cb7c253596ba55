"""`FitResult`: what a method hands back to the `Forecaster`."""

from typing import NamedTuple

from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.held_out import Validation
from recurra.training.loop import Check


class FitResult(NamedTuple):
    """A fitted predictor, with what there is to say of its fit.

    Attributes:
        season: The steps in the cycle that the predictor follows.
        notes: What the fit decided that the user may want to know.
        checks: The losses of the network that was trained.
        validation: Its errors on held-out data, if the fit has measured them.
    """

    predictor: Predictor
    season: int
    notes: list[str]
    checks: list[Check]
    validation: Validation | None = None
