"""`Pretrained`: the predictor that runs the pretrained network."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from recurra.estimator import rebuilt
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, Reads, State, Steps
from recurra.forecasting.predictors.pretrained.ahead import describe_ahead
from recurra.forecasting.predictors.pretrained.architecture import Architecture
from recurra.forecasting.predictors.pretrained.context import Context
from recurra.forecasting.predictors.pretrained.network import PretrainedNetwork
from recurra.forecasting.predictors.pretrained.origin import describe_origin
from recurra.forecasting.predictors.pretrained.weights import shipped_network
from recurra.forecasting.predictors.seasons import Seasons
from recurra.forecasting.predictors.tensors import fill_forward, negatives_so_far, possibly
from recurra.store.records import stored

_SPREAD_OF_ONE_VALUE = 0.2  # as a share of it


class Reasoned(NamedTuple):
    """A forecast with what it rests on. Each tensor is `(batch, targets, steps or 1, ...)`.

    Attributes:
        floor: 0 where the series cannot fall below it, and otherwise minus infinity.
        unit: The typical size of a change from one step to the next.
        level: The mean of the last season.
        levels, analogues: The estimates that the network weighed, in units from the level.
    """

    distribution: Distribution
    floor: Tensor
    unit: Tensor
    level: Tensor
    levels: Tensor
    analogues: Tensor


@stored("patch network")
@dataclass(eq=False)
class Pretrained(Predictor):
    """Forecasts each target from its own past, from one value up. Its state is the latest values and no more.

    Attributes:
        nonnegative: Whether a target that has never been negative is taken to stay so. Its quantiles below 0 then
            stand for a mass at 0.
    """

    cycles: Seasons
    targets: int
    horizon: int
    nonnegative: bool
    network: PretrainedNetwork = field(default_factory=shipped_network)

    def __post_init__(self) -> None:
        self.reads = Reads(clock=self.cycles.tick > 0, series=self.cycles.series)
        self.probabilities = self.network.architecture.probabilities
        self._periods = self.cycles.table(self.targets)
        season, long = self._periods.amax(dim=(0, 1)).tolist()
        self.kept = self.network.architecture.steps_kept(season, long, self.horizon)
        self.histories = frozenset(self.blank())

    def to_fields(self) -> dict[str, object]:
        settings = {name: getattr(self, name) for name in ("cycles", "targets", "horizon", "nonnegative")}
        return settings | {"architecture": self.network.architecture, "weights": self.network.state_dict()}

    @classmethod
    def from_fields(cls, architecture: Architecture, weights: dict[str, Tensor], **settings: Any) -> Self:
        return cls(**settings, network=rebuilt(partial(PretrainedNetwork, architecture), weights))

    def blank(self) -> State:
        state = {
            "values": torch.zeros(self.kept, self.targets, dtype=torch.float64),
            "seen": torch.zeros(self.kept, self.targets, dtype=torch.bool),
            "negatives": torch.zeros(1, self.targets, dtype=torch.int64),
        }
        return state | ({"ticks": torch.zeros(self.kept, dtype=torch.int64)} if self.cycles.tick else {})

    def workload(self) -> tuple[int, int]:
        return self.workload_for(self.horizon)

    def workload_for(self, steps: int) -> tuple[int, int]:
        """The `workload` if only so many steps ahead are forecast."""
        return 3 * self.targets, (3000 + 2 * self.kept + 200 * steps) * self.targets

    def advance(self, state: State, steps: Steps) -> State:
        missing = steps.y.isnan()
        values = fill_forward(state["values"][:, -1:], steps.y)[:, 1:] if possibly(missing) else steps.y
        latest = {"values": values, "seen": ~missing}
        if self.cycles.tick:
            assert steps.clock is not None
            latest["ticks"] = steps.clock // self.cycles.tick
        longer = {key: torch.cat([state[key], each], dim=1) for key, each in latest.items()}
        return longer | {"negatives": negatives_so_far(state["negatives"], steps.y)}

    def predict(self, state: State, ahead: Steps) -> Distribution:
        return self.at_steps(state, ahead, torch.arange(1, self.horizon + 1)[None]).distribution

    def seasons(self) -> tuple[int, ...]:
        return self.cycles.whole, self.cycles.long

    def at_steps(self, state: State, ahead: Steps, steps: Tensor) -> Reasoned:
        """The forecast for only these `(batch or 1, steps)` steps ahead, counted from 1."""
        values, seen = state["values"], state["seen"]
        if not torch.jit.is_tracing():  # young series need no work on the steps before their first
            first = max(0, int(seen.numpy().any(axis=(0, 2)).argmax()) - 3)
            values, seen = values[:, first:], seen[:, first:]
        values, seen, steps = values.flip(1), seen.flip(1), steps.expand(values.shape[0], -1)
        if self.cycles.tick:
            values, seen, steps = _on_local_clock(values, seen, steps, state["ticks"], ahead, self.cycles.tick)

        def rows(x: Tensor) -> Tensor:
            return x.movedim(2, 1).flatten(0, 1)

        codes = ahead.series if self.cycles.series else torch.zeros_like(steps[:, 0])
        context = Context(rows(values), rows(seen), *self._periods[codes].flatten(0, 1).split(1, dim=1))
        nonnegative = rows(state["negatives"]) < int(self.nonnegative)
        steps = rows(steps[..., None].expand(-1, -1, self.targets))
        architecture = self.network.architecture
        origin = describe_origin(context, nonnegative, architecture)
        described = describe_ahead(context, origin, steps, architecture)
        quantiles, mean, _ = self.network(origin, described, nonnegative)

        level, unit = context.offset + context.scale * origin.level, context.scale * origin.unit
        quantiles = torch.where(unit[..., None] < 0, quantiles.flip(2), quantiles)
        quantiles = level[..., None] + unit[..., None] * quantiles.double()
        if possibly(context.scale == 0):  # a series that has never changed has only its size to go by
            spread = _SPREAD_OF_ONE_VALUE * context.offset.abs() * steps.double().sqrt() / context.count
            scores = torch.special.ndtri(torch.tensor(self.probabilities, dtype=torch.float64))
            quantiles = quantiles + (spread * (context.scale == 0))[..., None] * scores
        mean = level + unit * mean[..., 0].double()

        def by_target(x: Tensor) -> Tensor:
            return x.unflatten(0, (-1, self.targets))

        floor, sign = torch.zeros_like(level).masked_fill(~nonnegative, -torch.inf), unit.sign().float()[..., None]
        frame = (each[..., None] for each in (floor, unit.abs(), level))
        reasons = *frame, sign * origin.levels[:, None], sign * described.values
        distribution = Distribution(by_target(mean), by_target(quantiles), self.probabilities)
        return Reasoned(distribution, *map(by_target, reasons))


def _on_local_clock(
    values: Tensor, seen: Tensor, steps: Tensor, ticks: Tensor, ahead: Steps, tick: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The history, latest first, and the steps ahead, with lags and steps counted on a clock that has changes."""
    assert ahead.clock is not None
    lags, now = torch.arange(values.shape[1]), ticks[:, -1:]
    earlier = ticks.flip(1)[:, : values.shape[1]]
    moved = (lags - (now - earlier - lags) * (earlier != 0)).clamp(0, values.shape[1] - 1)
    moved = moved[..., None].expand_as(values)
    steps = ((ahead.clock // tick).gather(1, steps - 1) - now).clamp(min=1)
    return values.gather(1, moved), seen.gather(1, moved), steps
