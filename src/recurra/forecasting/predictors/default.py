"""`DefaultPredictor`: what the default's fit hands over."""

from dataclasses import dataclass

from recurra.data.roles import Roles
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, Reads, State, Steps
from recurra.forecasting.predictors.combining import Composite
from recurra.store.records import stored


@stored("default predictor")
@dataclass(eq=False)
class DefaultPredictor(Composite):
    """The forecast of `inner`, behind inputs that do not depend on how a fit turned out.

    Attributes:
        point_is_median: Whether the point forecast is the median, and not the mean.
        roles, vocabularies: The covariates of the training data, and their labels. It takes them all, whichever of them
            `inner` has a use for.
    """

    inner: Predictor
    point_is_median: bool
    roles: Roles
    vocabularies: dict[str, list[str]]

    def __post_init__(self) -> None:
        taken = Reads(self.roles.past, self.roles.future, self.roles.static, self.vocabularies)
        super().__init__({"default": self.inner}, taken)

    def predict(self, state: State, ahead: Steps) -> Distribution:
        found = self.parts[0].predict(state, ahead)
        if self.point_is_median:
            return found._replace(mean=found.quantiles[..., found.probabilities.index(0.5)])
        return found
