"""Trains a forecaster's network, judges it on held-out origins, and finishes it on all the data."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.errors import InputError
from recurra.forecasting.calibration import calibrated, independent_cases, mean_over, sharpness, trust, with_bounds
from recurra.forecasting.encoding import Encoding
from recurra.forecasting.ensemble import Ensemble
from recurra.forecasting.features import Features
from recurra.forecasting.fitting import Objective
from recurra.forecasting.lags import inputs_of, lags_of
from recurra.forecasting.model import Origins, bound_probabilities
from recurra.forecasting.network import ForecastNetwork, Layout
from recurra.forecasting.plan import Recipe, Split, default_window, most_origins, recipes, still_learning
from recurra.networks.backbones import Backbone, Custom
from recurra.networks.specifications import Network, build_backbone
from recurra.store.records import stored
from recurra.training.loop import Check, train
from recurra.training.run import Run
from recurra.training.settings import Training

if TYPE_CHECKING:
    from recurra.forecasting.forecaster import Forecaster

_AMPLE_CASES = 500  # independent ones to train on
_STEPS_PER_SAMPLE = 100
Splitter = Callable[[Panel], Split]


@stored("Learned")
@dataclass
class Learned:
    """A trained network, with what held-out origins showed of it.

    Attributes:
        trust: Its share of the forecast.
        remaining: The size of the blend's errors over that of the anchor's.
        usual: `(horizon, widths)`: the size of errors, in spreads, that its widths are relative to.
        sharpness: The power to which its relative widths are taken.
        factors: `(horizon, bounds)`: the blend's bounds, in those widths.
    """

    ensemble: Ensemble
    trust: float
    remaining: float
    usual: np.ndarray
    sharpness: float
    factors: np.ndarray

    def blend(self, anchor: np.ndarray, spread: np.ndarray, point: np.ndarray, log_width: np.ndarray) -> np.ndarray:
        """Move the anchor's point and bounds toward the network's, as far as it is trusted."""
        point = anchor[..., 0] + self.trust * (point - anchor[..., 0])
        own = with_bounds(point, spread * self.usual * np.exp(self.sharpness * log_width), self.factors)
        # The anchor's bounds rest on far more origins, so they count for as much as it does.
        return self.trust * own + (1 - self.trust) * (own[..., :1] + self.remaining * (anchor - anchor[..., :1]))


class Learner:
    """Settles the strategy on construction, and refuses one that the network cannot honour.

    Attributes:
        checks: After `learn`, the losses of the network that was kept.
        held_out: The origins that it was judged at, and the forecasts of their next step.
    """

    def __init__(
        self, model: "Forecaster", whole: Panel, features: Features, splitter: Splitter, run: Run, window: int | None
    ) -> None:
        self.model, self.whole, self.features, self.splitter, self.run = model, whole, features, splitter, run
        self.anchor, self.split = anchor, split = model.anchor_, splitter(whole.sample())
        self._turn: tuple[int, Objective, Split] | None = None
        self.checks: list[Check] = []
        self.held_out: tuple[Origins, np.ndarray] | None = None
        self.size = len(split.earlier) * features.encoding.targets
        self.window = window or default_window(self.size, int(split.earlier.limits.max()))
        trial = _backbone(model.network, 8, 0.1, self.window)
        self.strategy = model.strategy or ("sequence" if trial.causal else "direct")
        if self.strategy == "sequence" and not trial.causal:
            raise InputError(
                "strategy='sequence' takes a loss at every step, but this network is not causal (a bidirectional "
                "one is not): it would read the answers. Use strategy='direct'."
            )
        drops = trial.dropout or any(isinstance(module, torch.nn.Dropout) and module.p for module in trial.modules())
        if model.intervals == "dropout" and not drops:
            raise InputError(
                "intervals='dropout' needs a network with dropout, such as Recurrent('lstm', dropout=0.2)."
            )

        stride = trial.stride if self.strategy in ("sequence", "recursive") and trial.causal else self.window
        steps = model.block or 1 if self.strategy == "recursive" else model.horizon
        probabilities = torch.tensor(bound_probabilities(model.levels_)).float()
        normal_bounds = 1.25 * torch.special.ndtri(probabilities).abs()  # in mean absolute errors
        self.usual = anchor.sizes[:, None] * (normal_bounds if model.loss == "quantile" else 1)
        resumable = self.strategy == "sequence" and trial.resumable and trial.stride == 1
        self.objective = Objective(
            features,
            anchor.rule[:, :steps],
            self.window,
            stride,
            resumable,
            model.loss,
            self.usual[:steps],
            probabilities,
        )

    def learn(self) -> Learned:
        """Train and judge on the two sides of the split; then, if the network is of use, train on both."""
        network, recipe = self._best_network()
        window = None if self.objective.resumable else self.window
        seed = self.model.seed if self.model.intervals == "dropout" else None
        return self._judged(Ensemble(network, self.model.horizon, window, seed), recipe.finish)

    def resume(self, learned: Learned, judge: bool) -> Learned:
        """Train a copy of a network further. If there are new origins enough to `judge` by, calibrate it anew."""
        ensemble = replace(learned.ensemble, network=copy.deepcopy(learned.ensemble.network))
        positions = -(-self.window // self.objective.stride)
        *_, recipe = (
            each
            for i, each in enumerate(recipes(self.model.training, self.size, self.features.encoding.targets, positions))
            if i == 0 or each.hidden == ensemble.network.layout.hidden
        )
        self.checks = self._train(ensemble.network, recipe.finish, "earlier" if judge else "everything")
        return self._judged(ensemble, recipe.finish) if judge else replace(learned, ensemble=ensemble)

    def _judged(self, ensemble: Ensemble, finish: Training) -> Learned:
        model, features = self.model, self.features
        origins = self.split.later.spaced(most_origins(model.horizon, features.encoding.targets))
        point, log_width = ensemble.run(features, origins)
        anchor, spread, noise = self.anchor.forecast(features, origins)
        actual, unit = features.actual_after(origins), np.where(spread > 0, spread, np.nan)[..., 0]
        share = self._trust((actual - anchor) / unit, (point - anchor) / unit, origins) if model.fallback else 1.0
        share = self.run.ranks.agree(share)
        errors = actual - anchor - share * (point - anchor)
        sizes, before = np.abs(errors) / unit, np.nansum(np.abs(actual - anchor) / unit)
        remaining = float(np.nansum(sizes) / before) if before else 1.0
        power = sharpness(sizes, log_width.mean(axis=3))
        widths = spread * self.usual.numpy() * np.exp(power * log_width)
        factors = calibrated(errors, widths, origins, model.levels_, learned=True)
        learned = Learned(ensemble, share, remaining, self.usual.numpy(), power, factors)
        values = learned.blend(self.anchor.with_bounds(anchor, noise), spread, point, log_width)
        self.held_out = origins, features.encoding.inverse(values)[:, :, 0]
        if not share:
            return learned
        self._train(ensemble.network, finish, "everything")
        # Having seen these origins the network narrows its widths there, half from real gain and half from memory.
        narrowing = (log_width - ensemble.run(features, origins)[1]).mean(axis=(0, 1))
        return replace(learned, factors=factors * np.exp(0.5 * power * narrowing))

    def _best_network(self) -> tuple[ForecastNetwork, Recipe]:
        targets, positions = self.features.encoding.targets, -(-self.window // self.objective.stride)
        validate = self.objective.validator(self.split.later, max(8, 8192 // targets // max(positions, 8)))
        trials: list[tuple[list[Check], ForecastNetwork, Recipe]] = []
        for recipe in recipes(self.model.training, self.size, targets, positions):
            if not trials or still_learning(trials[-1][0]):
                network = self._network(recipe)
                trials.append(
                    (
                        self._train(network, recipe.training, "earlier", partial(validate, network)),
                        network,
                        recipe,
                    )
                )
        self.checks, network, recipe = min(trials, key=lambda trial: min(check.validation_loss for check in trial[0]))
        return network, recipe

    def _train(
        self, network: ForecastNetwork, training: Training, side: str, validate: Callable[[], float] | None = None
    ) -> list[Check]:
        draw = partial(self._draw, network, side, training.batch_size or 1)
        positions = (training.batch_size or 1) * self.window * self.features.encoding.targets
        work = positions * sum(parameter.numel() for parameter in network.parameters())
        return train(network, draw, validate, training, self.run, work)

    def _draw(
        self, network: ForecastNetwork, side: str, batch_size: int, memory: dict[str, Any]
    ) -> Iterator[tuple[Tensor, float]]:
        """Batches from one side of the split. Mapped data is worked through a sample of its series at a time."""
        objective, split = self.objective, self.split
        if self.whole.mapped:
            turn = memory.setdefault("steps", 0) // _STEPS_PER_SAMPLE + 31 * self.run.stage
            if self._turn is None or self._turn[0] != turn:
                some = self.whole.sample(turn)
                features = Features(self.features.encoding, some, some.lengths, self.features.ahead)
                self._turn = turn, replace(objective, features=features), self.splitter(some)
            objective, split = self._turn[1:] if len(getattr(self._turn[2], side)) else (objective, split)
        for each in objective.draw(network, getattr(split, side), self.run, batch_size, memory):
            memory["steps"] = memory.get("steps", 0) + 1
            yield each

    def _network(self, recipe: Recipe) -> ForecastNetwork:
        encoding, window = self.features.encoding, self.features.window(np.zeros(1, int), np.zeros(1, int), 1)
        example = inputs_of(window, lags_of(window, encoding), encoding)
        sizes, decoder = (example.fixed.shape[3], example.known.shape[2]), self.strategy == "encoder-decoder"
        layout = Layout(
            recipe.training.members or 1,
            sizes,
            recipe.width,
            recipe.hidden,
            recipe.dropout,
            self.usual.shape[1],
            decoder,
        )
        return build_network(self.model.network, layout, encoding, self.objective.anchor, self.window)

    def _trust(self, missed: np.ndarray, correction: np.ndarray, origins: Origins) -> float:
        """The share of its `correction` that best makes up for what the anchor `missed`, less for doubt."""
        scored, horizon = ~np.isnan(missed).all(axis=(1, 2)), self.model.horizon
        if not scored.any():
            return 0.0

        def losses(share: float) -> np.ndarray:
            errors = np.abs(missed - share * correction)[scored].clip(max=50)
            return mean_over(errors**2 if self.model.loss == "mse" else errors, (1, 2))

        best = min(np.linspace(0.1, 1, 10), key=lambda share: losses(share).mean())
        share = float(
            best * trust(losses(0) - losses(best), independent_cases(origins.select(scored), horizon), caution=1.2)
        )
        # With much to learn from, an even blend is the better bet unless it is seen to lose.
        if self.size / (0.5 + horizon / 2) >= _AMPLE_CASES and losses(0.5).mean() < losses(0).mean():
            return max(share, 0.5)
        return share


def _backbone(network: Network, width: int, dropout: float, window: int) -> Backbone:
    backbone = build_backbone(network, width, dropout)
    backbone.from_end = True
    if isinstance(backbone, Custom):
        backbone.probe(window)
    return backbone


def build_network(
    network: Network, layout: Layout, encoding: Encoding, anchor: torch.Tensor, window: int
) -> ForecastNetwork:
    """An untrained ensemble."""
    backbones = [_backbone(network, layout.width, layout.dropout, window) for _ in range(layout.members)]
    return ForecastNetwork(backbones, encoding, anchor, layout)
