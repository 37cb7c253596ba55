"""`Calibrated`: the default's forecast, with its intervals widened or narrowed."""

from dataclasses import dataclass

import torch

from recurra.data.roles import Roles
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, Reads, State, Steps
from recurra.forecasting.predictors.combining import Composite
from recurra.forecasting.predictors.tensors import constant
from recurra.store.records import stored


@stored("calibrated")
@dataclass(eq=False)
class Calibrated(Composite):
    """Multiplies the distances from the median to the other quantiles of `inner`.

    Attributes:
        factors: For the quantiles below the median, and for those above it.
        point_is_median: Whether the point forecast is the median, and not the mean.
        roles, vocabularies: The covariates of the training data, and their labels. It takes them all, whichever of them
            `inner` has a use for, so that what a caller must supply does not depend on how a fit turned out.
    """

    inner: Predictor
    factors: tuple[float, float]
    point_is_median: bool
    roles: Roles
    vocabularies: dict[str, list[str]]

    def __post_init__(self) -> None:
        taken = Reads(self.roles.past, self.roles.future, self.roles.static, self.vocabularies)
        super().__init__({"default": self.inner}, taken)

    def predict(self, state: State, ahead: Steps) -> Distribution:
        mean, quantiles, probabilities = self.parts[0].predict(state, ahead)
        median = quantiles[..., probabilities.index(0.5), None]
        factors = constant(tuple(self.factors[each > 0.5] for each in probabilities), torch.float64)
        point = median[..., 0] if self.point_is_median else mean
        return Distribution(point, median + (quantiles - median) * factors, probabilities)
