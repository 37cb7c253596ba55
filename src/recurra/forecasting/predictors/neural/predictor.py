"""`TrainedNetwork`: the predictor that corrects the rules with a network."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from recurra.estimator import portable, rebuilt
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, State, Steps
from recurra.forecasting.predictors.neural.calibration import Calibration
from recurra.forecasting.predictors.neural.dropout import thinned
from recurra.forecasting.predictors.neural.encoding import require_steps_within
from recurra.forecasting.predictors.neural.history import (
    HISTORIES,
    advance_history,
    blank_history,
    extended,
    starting,
    undifferenced,
)
from recurra.forecasting.predictors.neural.lags import Inputs, Lags, Window, inputs_of, lags_of, running_in_scales
from recurra.forecasting.predictors.neural.losses import WIDEST
from recurra.forecasting.predictors.neural.network import ForecastNetwork, Layout
from recurra.forecasting.predictors.neural.rules import Rules, ruled
from recurra.networks.backbones import Backbone
from recurra.networks.specifications import Network
from recurra.store.records import stored

LONGEST_WINDOW = 10_000  # steps; training keeps the activations of a whole batch of windows in memory


class Parts(NamedTuple):
    """What a distribution is made from, in the units that are modelled.

    Attributes:
        rules, network: The `(batch, targets, horizon)` forecast of each.
        log_widths: The network's, on a further axis.
        scale, volatility: Those of `Lags`, as `(batch, targets, 1, 1)`.
    """

    rules: Tensor
    network: Tensor
    log_widths: Tensor
    scale: Tensor
    volatility: Tensor


@stored("trained network")
@dataclass(eq=False)
class TrainedNetwork(Predictor):
    """The mean forecast of a network's members, moved toward the rules as far as its calibration says.

    Attributes:
        recurrent: Whether the network reads each series once, carrying its state. Then the histories hold its features
            and the lags at the last step. Otherwise they hold a whole window, which it reads afresh for each forecast.
        dropout_seed: If it is set, the widths come from Monte Carlo dropout and not from the network's head.
    """

    rules: Rules
    specification: Network
    network: ForecastNetwork
    recurrent: bool
    dropout_seed: int | None
    calibration: Calibration

    def __post_init__(self) -> None:
        self.encoding, self.reads, self.horizon = self.rules.encoding, self.rules.reads, self.rules.rule.shape[1]
        self.window = 1 if self.recurrent else self.network.layout.window
        self._networks = [
            self.network,
            *([] if self.dropout_seed is None else thinned(self.network, self.dropout_seed)),
        ]
        self._carries: State = {}
        if self.recurrent:
            with torch.no_grad():
                backbone = self.network.backbones.first
                self._carries = backbone.advance(torch.zeros(1, 1, backbone.inputs, dtype=torch.float32), {}, None)[2]
        self._shapes = self._history_shapes()
        self.histories = HISTORIES.union(self._shapes)
        weight, error_ratio = self.calibration[:2]
        # The rules' quantiles rest on far more origins, so they count for as much as the rules do.
        self._factors = (1 - weight) * error_ratio * self.rules.factors, weight * self.calibration.factors

    def to_fields(self) -> dict[str, object]:
        own = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "network"}
        network = {"layout": self.network.layout, "weights": self.network.state_dict()}
        return own | network | {"specification": portable(self.specification)}

    @classmethod
    def from_fields(
        cls, rules: Rules, specification: Network, layout: Layout, weights: dict[str, Tensor], **others: Any
    ) -> Self:
        require_steps_within(LONGEST_WINDOW, window=layout.window)
        network = rebuilt(partial(ForecastNetwork, specification, layout, rules.encoding, rules.rule), weights)
        return cls(rules, specification, network, **others)

    def _history_shapes(self) -> dict[str, tuple[int, ...]]:
        """The histories that it keeps besides those of the rules."""
        encoding, network, shapes = self.encoding, self.network, dict[str, tuple[int, ...]]()
        if network.looks_ahead or not self.recurrent:
            shapes["future"] = encoding.reach + self.window, encoding.known_width + len(encoding.future.vocabularies)
        if not self.recurrent:
            return shapes | ({"past": (self.window, encoding.past.size)} if encoding.past.size else {})
        shapes |= {"level": (1, encoding.targets, 1), "lags": (1, encoding.targets, encoding.reach + 4)}
        features = 1, network.members, encoding.targets, network.features
        return shapes | {f"features{i}": features for i in range(len(self._networks))}

    def blank(self) -> State:
        state = blank_history(self.encoding, self.window)
        for key, shape in self._shapes.items():
            state[key] = torch.zeros(shape, dtype=torch.float64 if key == "level" else torch.float32)
        for member in range(len(self._networks) * self.network.members):
            for key, row in self._carries.items():
                state[f"member{member}_{key}"] = row.new_zeros(self.encoding.targets, *row.shape[1:])
        return state

    def workload(self) -> tuple[int, int]:
        (for_step, for_origin), layout = super().workload(), self.network.layout
        rows = layout.members * self.encoding.targets
        network = rows * (layout.inputs + self.network.features)
        head = rows * layout.steps * (4 + self.network.features * layout.decoder)
        return for_step + network * self.recurrent, for_origin + network * self.window + head

    def advance(self, state: State, steps: Steps) -> State:
        encoding, count = self.encoding, steps.y.shape[1]
        after, past = advance_history(encoding, state, steps), encoding.past.encoded(steps.columns)
        future = encoding.known_ahead(steps, count)
        for key, latest in (("future", future), ("past", past)):
            if key in self._shapes and latest is not None:
                after[key] = extended(state[key], latest, starting(state))
        if not self.recurrent:
            return after
        lags = lags_of(window := Window.latest(encoding, after, count), encoding)
        inputs = inputs_of(encoding, window, lags, past, future, encoding.static.encoded(steps.columns))
        for key, value in (("level", lags.level), ("lags", torch.cat(lags[1:], dim=3))):
            after[key] = torch.cat([state[key], value.transpose(1, 2)], dim=1)
        inputs = inputs.repeated(self.network.members)
        for i in range(len(self._networks)):
            after |= self._read(i, inputs, state)
        return after

    def _read(self, number: int, inputs: Inputs, state: State) -> State:
        """Run one network's backbones on from their state, in which each target is a row of its own."""
        network, targets, after, outputs = self._networks[number], self.encoding.targets, State(), []
        x = network.embedded(inputs, network.known(inputs.future).effects)
        rows = network.to_backbone(x)
        rows = rows.view(network.members, -1, *rows.shape[2:])
        for i, (backbone, own) in enumerate(zip(network.backbones, rows.unbind(0), strict=True)):
            assert isinstance(backbone, Backbone)
            keys = {key: f"member{number * network.members + i}_{key}" for key in self._carries}
            y, _, carries = backbone.advance(own, {key: state[name].flatten(0, 1) for key, name in keys.items()}, None)
            after |= {name: carries[key].reshape(state[name].shape) for key, name in keys.items()}
            outputs.append(y)
        features = torch.cat([x, torch.cat(outputs).view(*x.shape[:3], -1)], dim=3)
        features = features.view(network.members, -1, targets, x.shape[2], network.features).permute(1, 3, 0, 2, 4)
        return after | {f"features{number}": torch.cat([state[f"features{number}"], features], dim=1)}

    def parts(self, state: State, ahead: Steps) -> Parts:
        """The forecasts of the rules and the network, before they are mixed and calibrated."""
        encoding, future = self.encoding, None
        if "future" in self._shapes:
            future = torch.cat([state["future"], encoding.known_ahead(ahead, self.horizon)], dim=1)
        if self.recurrent:
            rest = state["lags"].transpose(1, 2).split([encoding.reach + 1, 1, 1, 1], dim=3)
            lags = Lags(state["level"].transpose(1, 2), *rest)
            rules = ruled(lags, self.rules.rule, encoding)
            found = [self._from_features(i, state, lags, rules, future) for i in range(len(self._networks))]
        else:
            assert future is not None
            lags = lags_of(Window.latest(encoding, state, 1), encoding)
            rules, static = ruled(lags, self.rules.rule, encoding), encoding.static.encoded(ahead.columns)
            found = [self._from_window(network, state, future, static) for network in self._networks]
        (point, log_widths), *samples = found
        if samples:
            deviation = torch.stack([sample - point for sample, _ in samples]).square().mean(dim=0).sqrt().unsqueeze(3)
            log_widths = (
                (deviation / torch.where(lags.scale > 0, lags.scale, 1)).log().clamp(min=-WIDEST).expand_as(log_widths)
            )
        rules, point = (undifferenced(each, state["filled"], encoding.difference) for each in (rules, point))
        return Parts(rules, point, log_widths, lags.scale, lags.volatility)

    def _averaged(self, correction: Tensor, log_widths: Tensor) -> tuple[Tensor, Tensor]:
        """The means over the members of what the head gave for one origin."""
        shape = self.network.members, -1, self.encoding.targets, self.network.steps
        log_widths = log_widths.clamp(-WIDEST, WIDEST).reshape(*shape, self.network.layout.widths)
        return correction.reshape(shape).mean(dim=0), log_widths.mean(dim=0)

    def _from_features(
        self, number: int, state: State, lags: Lags, rules: Tensor, future: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        network, members = self._networks[number], self.network.members
        features = state[f"features{number}"].permute(2, 0, 3, 1, 4).flatten(0, 1)
        running, known = lags.scale, None
        if future is not None:
            running = running_in_scales(state["summary"][:, :, : self.encoding.targets, 1:2].transpose(1, 2), lags)
            running, known = torch.cat([running] * members), network.known(torch.cat([future] * members))
        found = network.head(features, torch.cat([lags.squashed()] * members), running, known)
        correction, log_widths = self._averaged(*found)
        return rules + lags.scale[:, :, 0] * correction, log_widths

    def _from_window(
        self, network: ForecastNetwork, state: State, future: Tensor, static: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Past the steps that it was trained for, the network reads its own forecasts as data."""
        encoding, steps, size = self.encoding, network.steps, self.encoding.reach + self.window
        window, found = Window.latest(encoding, state, self.window), list[tuple[Tensor, Tensor]]()
        future = torch.cat([future, *[future[:, -1:]] * (-self.horizon % steps)], dim=1)  # to fill the last block
        for at in range(0, self.horizon, steps):
            window = window.advanced(found[-1][0]) if found else window
            lags, around = lags_of(window, encoding), future[:, at : at + size + steps]
            inputs = inputs_of(encoding, window, lags, state.get("past"), around[:, encoding.reach : size], static)
            outputs = network(inputs._replace(future=around).repeated(network.members), every=self.window)
            correction, log_widths = self._averaged(*outputs[:2])
            last = Lags(*(part[:, :, -1:] for part in lags))
            point = ruled(last, self.rules.rule[:, :steps], encoding) + last.scale[:, :, 0] * correction
            found.append((point, log_widths))
        point = torch.cat([block for block, _ in found], dim=2)[..., : self.horizon]
        return point, found[0][1].index_select(2, torch.arange(self.horizon) % steps)

    def predict(self, state: State, ahead: Steps) -> Distribution:
        return self.distribution(self.parts(state, ahead))

    def distribution(self, parts: Parts) -> Distribution:
        """Mix the two forecasts, and place the quantiles around the result. It may stop short of the horizon."""
        (weight, _, power, which, _), (from_rules, from_network) = self.calibration, self._factors
        if (steps := int(parts.rules.shape[2])) < self.horizon:
            from_rules, from_network = from_rules[:steps], from_network[:steps]
        widths = parts.scale * (power * parts.log_widths).exp()
        widths = widths if self.network.layout.widths == 1 else widths.index_select(3, which)
        point = parts.rules.add(parts.network - parts.rules, alpha=weight)
        return self.rules.around(point, parts.volatility * from_rules + widths * from_network)

    def ready(self, state: State, steps: Steps) -> Tensor:
        return self.rules.ready(state, steps)
