"""`Corrected`: the pretrained network's forecast, after the corrector."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from recurra.estimator import rebuilt
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import State, Steps
from recurra.forecasting.predictors.combining import Composite
from recurra.forecasting.predictors.corrector.covariates import Covariates
from recurra.forecasting.predictors.corrector.linear import linear_correction
from recurra.forecasting.predictors.corrector.network import CorrectorInputs, CorrectorNetwork, Frame, Sizes, corrected
from recurra.forecasting.predictors.pretrained.context import TINY
from recurra.forecasting.predictors.pretrained.predictor import Pretrained, Reasoned
from recurra.store.records import stored


class Reader(Composite):
    """The pretrained network beside the covariates: all that the corrector's inputs come from."""

    def __init__(self, pretrained: Pretrained, covariates: Covariates) -> None:
        self.pretrained, self.covariates = pretrained, covariates
        super().__init__({"network": pretrained}, covariates.reads)
        self.histories |= frozenset(covariates.blank())

    def blank(self) -> State:
        return super().blank() | self.covariates.blank()

    def advance(self, state: State, steps: Steps) -> State:
        return super().advance(state, steps) | self.covariates.advance(state, steps)

    def predict(self, state: State, ahead: Steps) -> Distribution:
        return self.parts[0].predict(state, ahead)

    def read(self, state: State, ahead: Steps, steps: Tensor) -> tuple[Reasoned, Frame, CorrectorInputs]:
        """The forecast for some `(batch, steps)` steps ahead, with the corrector's inputs."""
        own, own_ahead = self.parts[0].given(state, ahead)
        forecast = self.pretrained.at_steps(own, own_ahead, steps)
        frame = Frame.of(forecast)
        described = self.covariates.describe(state, ahead, steps, own["values"], own["seen"])
        return forecast, frame, CorrectorInputs.of(forecast, frame, described, steps)

    def workload(self) -> tuple[int, int]:
        return self.workload_for(self.pretrained.horizon)

    def workload_for(self, steps: int) -> tuple[int, int]:
        """The `workload` if only so many steps ahead are forecast."""
        advancing, forecasting = self.pretrained.workload_for(steps)
        kept = sum(each.numel() for each in self.covariates.blank().values())
        return advancing + self.covariates.numbers, forecasting + kept + 20 * steps * self.covariates.numbers


@stored("trust")
class Trust(NamedTuple):
    """The shares that are applied of the shifts and the stretches of the corrector's two parts."""

    linear_shift: float = 0
    network_shift: float = 0
    linear_stretch: float = 0
    network_stretch: float = 0

    def correction(self, linear: Tensor, network: Tensor) -> Tensor:
        """The shift and the two stretches, from those of the two parts."""
        on_linear = torch.tensor([self.linear_shift, self.linear_stretch, self.linear_stretch], dtype=torch.float32)
        on_network = torch.tensor([self.network_shift, self.network_stretch, self.network_stretch], dtype=torch.float32)
        return linear * on_linear + network * on_network


@stored("corrected")
@dataclass(eq=False)
class Corrected(Reader):
    """Shifts and stretches the pretrained network's quantiles. The mean moves with them.

    Attributes:
        coefficients: Those of the linear part.
    """

    pretrained: Pretrained
    covariates: Covariates
    coefficients: Tensor
    network: CorrectorNetwork
    trust: Trust

    def __post_init__(self) -> None:
        super().__init__(self.pretrained, self.covariates)

    def to_fields(self) -> dict[str, object]:
        fields = {name: getattr(self, name) for name in ("pretrained", "covariates", "coefficients", "trust")}
        return fields | {"sizes": tuple(self.network.sizes), "weights": self.network.state_dict()}

    @classmethod
    def from_fields(cls, sizes: tuple, weights: dict[str, Tensor], **fields: Any) -> Self:
        return cls(network=rebuilt(partial(CorrectorNetwork, Sizes(*sizes)), weights), **fields)

    def predict(self, state: State, ahead: Steps) -> Distribution:
        horizon = self.pretrained.horizon
        forecast, frame, inputs = self.read(state, ahead, torch.arange(1, horizon + 1).expand(ahead.y.shape[0], -1))
        correction = self.trust.correction(linear_correction(inputs, self.coefficients), self.network.averaged(inputs))
        correction = correction.unflatten(0, (-1, horizon)).transpose(1, 2).double()
        correction = correction * (forecast.unit > 0)  # it has learned nothing of series that have never changed
        before = forecast.distribution
        offsets = (before.quantiles - frame.median) / frame.width
        quantiles = frame.median + frame.width * corrected(offsets, correction)
        after = before._replace(quantiles=quantiles)
        return after._replace(mean=before.mean + _move_of_mean(before, after, forecast.floor))


def _move_of_mean(before: Distribution, after: Distribution, floor: Tensor) -> Tensor:
    """That of the mean which the quantiles describe, as far as their lower half is clear of the floor.

    A slow seller shows only its upper quantiles, and those say little of its rate.
    """

    def clear_share(forecast: Distribution) -> Tensor:
        low, median = forecast.at((0.1, 0.5)).quantiles.unbind(3)
        return ((median - floor[..., 0]) / (median - low).clamp(min=TINY)).clamp(0, 1)

    cap = torch.full_like(floor, torch.inf)
    move = after.mean_within(floor, cap) - before.mean_within(floor, cap)
    return move * clear_share(before).maximum(clear_share(after))
