"""`Ensemble`: the pretrained network's forecast, moved toward the trained network's and calibrated."""

from dataclasses import dataclass

from torch import Tensor

from recurra.data.clock import DAY, HOUR
from recurra.data.panel import Panel
from recurra.data.roles import Roles
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, Reads, State, Steps
from recurra.forecasting.predictors.combining import Composite
from recurra.forecasting.predictors.neural.predictor import TrainedNetwork
from recurra.legacy.effects.predictor import Adjusted, Adjustment
from recurra.legacy.pretrained.network import PROBABILITIES
from recurra.legacy.pretrained.predictor import FirstPretrained
from recurra.store.records import stored

LOW, MEDIAN, HIGH = map(PROBABILITIES.index, (0.1, 0.5, 0.9))
_TOLERANCE = 1.5  # widths of the pretrained 80% interval; at this distance the trained network has half its weight


def pull(pretrained: Tensor, trained: Tensor) -> Tensor:
    """How far the quantiles move if the trained network has all the weight.

    It knows only the kind of data that it was trained on. Where it strays far from the pretrained network, as after a
    spike or a collapse, it is the one that is wrong, so its pull fades.
    """
    gap = trained - pretrained
    width = _TOLERANCE * (pretrained[..., HIGH] - pretrained[..., LOW])
    distance = (gap[..., LOW].square() + gap[..., HIGH].square()) / (2 * width.square()).clamp(min=1e-300)
    return (gap / (1 + distance.clamp(max=1e50).square())[..., None]).nan_to_num()


def reading(network: TrainedNetwork, restoring: Adjustment | None) -> Predictor:
    """The trained network as a predictor of the adjusted series."""
    return Adjusted(restoring, network) if restoring else network


def phases(clock: Tensor, count: int) -> Tensor:
    """The hour of the day if `count` is 24, and otherwise the day of the week."""
    return clock // (HOUR if count == 24 else DAY) % count


def at_phases(factors: Tensor, phases: Tensor) -> Tensor:
    """`(horizon, phases)` factors at `(batch, horizon)` phases, in the shape of quantiles."""
    return factors.gather(1, phases.T).T[:, None, :, None]


def stretched(quantiles: Tensor, factors: Tensor) -> Tensor:
    """The quantiles with their distances from the median multiplied."""
    median = quantiles[..., MEDIAN, None]
    return median + (quantiles - median) * factors


@stored("ensemble")
@dataclass(eq=False)
class Ensemble(Composite):
    """Its point forecast is the median.

    Attributes:
        weights: `(horizon,)`: the trained network's share at each step ahead.
        factors: `(horizon, probabilities)`: what each quantile's distance from the median is multiplied by.
        by_phase: `(horizon or none, phases)`: a further factor for each of the `phases`, if the errors showed a need.
        restoring: Puts the regression's effects back, if the trained network reads the series as they are.
        tuned: Whether the pretrained network has been trained further on the user's data.
        roles, vocabularies: The covariates of that data, and their labels. It takes them all, whichever of them it
            has a use for, so that what a caller must supply does not depend on how a fit turned out.
    """

    pretrained: FirstPretrained
    trained: TrainedNetwork | None
    weights: Tensor
    factors: Tensor
    tuned: bool
    roles: Roles
    vocabularies: dict[str, list[str]]
    by_phase: Tensor | None = None
    restoring: Adjustment | None = None

    def __post_init__(self) -> None:
        if self.by_phase is not None:
            self.by_phase = self.by_phase.expand(len(self.weights), -1).contiguous()
        self._phases = 0 if self.by_phase is None else self.by_phase.shape[1]
        members = {"pretrained": self.pretrained, "trained": self.trained and reading(self.trained, self.restoring)}
        taken = Reads(
            self.roles.past, self.roles.future, self.roles.static, self.vocabularies, clock=self.by_phase is not None
        )
        super().__init__({name: member for name, member in members.items() if member}, taken)

    def seasons(self) -> tuple[int, ...]:
        return self.pretrained.season, self.pretrained.long_season

    def without(self, parts: frozenset[str], columns: frozenset[str]) -> Predictor:
        return self  # `restoring` is no effect of its own: it only undoes the regression's

    def without_effects(self, panel: Panel) -> tuple[Panel, tuple[bool, ...]]:
        return panel, ()

    def predict(self, state: State, ahead: Steps) -> Distribution:
        quantiles = self.parts[0].predict(state, ahead).quantiles
        if self.trained:
            move = (
                pull(quantiles, self.parts[1].predict(state, ahead).at(PROBABILITIES).quantiles) * self.weights[:, None]
            )
            ready = self.parts[1].ready(state, ahead)
            quantiles = quantiles + (move if ready is None else move * ready[..., None, None])
        factors = self.factors
        if self.by_phase is not None and ahead.clock is not None:
            factors = factors * at_phases(self.by_phase, phases(ahead.clock, self._phases))
        quantiles = stretched(quantiles, factors)
        return Distribution(quantiles[..., MEDIAN], quantiles, PROBABILITIES)
