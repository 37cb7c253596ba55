"""Fits the rules, trains a network to correct them, validates it, and finishes it on all the data."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.data.seasons import detect_seasons
from recurra.errors import InputError
from recurra.forecasting.distribution import bound_probabilities
from recurra.forecasting.predictors.base import State, Steps
from recurra.forecasting.predictors.held_out import HeldOut, effective_sample_size
from recurra.forecasting.predictors.neural import plan
from recurra.forecasting.predictors.neural.calibration import Calibration, best_power, quantile_factors, trust
from recurra.forecasting.predictors.neural.dropout import dropout_shares
from recurra.forecasting.predictors.neural.encoding import LONGEST_SEASON, Encoding
from recurra.forecasting.predictors.neural.features import Features
from recurra.forecasting.predictors.neural.network import ForecastNetwork, Layout, new_backbone
from recurra.forecasting.predictors.neural.objective import Objective
from recurra.forecasting.predictors.neural.predictor import Parts, TrainedNetwork
from recurra.forecasting.predictors.neural.rules import OriginLoss, Rules
from recurra.forecasting.predictors.neural.settings import Settings
from recurra.forecasting.predictors.runner import Origins, at_origins
from recurra.training.loop import Check, train
from recurra.training.run import Run
from recurra.training.settings import Training

_REMEMBERED = 0.5  # the share of `finish`'s narrowing that comes from learning the data by heart
_AMPLE_SAMPLE_SIZE = 500  # independent errors to train on; with so many, a network is seldom worse than the rules
_STEPS_PER_SAMPLE = 100  # of mapped data, which takes about as long to prepare as these steps take
_STEPS_AT_EACH_ORIGIN = 500  # ahead; past this many, fewer origins have a loss, so that training costs little more
_VALIDATED_STEPS = 8192  # with a loss, in each check during training
_LARGEST_ERROR = 50.0  # scales; one after a long calm must not decide the network's share alone


class Validated(NamedTuple):
    """A calibrated network that has not seen the held-out steps, and what it forecast of them.

    Attributes:
        held_out: Its forecasts one step ahead, under the name "network". Whole horizons would take much memory.
        log_widths: The mean of its own at each step ahead.
    """

    predictor: TrainedNetwork
    held_out: HeldOut
    log_widths: Tensor


def usable_season(panel: Panel, season: int, settings: Settings, inferred: bool) -> tuple[int, list[str]]:
    """The season that the rules and the network can work with, and a note if it is another one."""
    if panel.lengths.max() < 2 * season + (settings.difference or 0):
        return 1, [f"No series has two seasons of {season} steps, so the season is not used."]
    if season > LONGEST_SEASON and inferred:
        found = next(iter(detect_seasons(panel.sample_histories())), 1)
        return found, [f"The calendar's season of {season} steps is too long to use, so the season is {found}."]
    return season, []


class Learner:
    """One fit of the rules and the network. Call `learn` or `resume` if it `can_learn`, and then `finish`.

    Construction fits the rules, and refuses a strategy that the network cannot honour.

    Args:
        start: The season, or the rules of an earlier fit to keep.
        held_out: Gives how many last steps of each series of a panel to hold out; by default `plan.steps_held_out`.

    Attributes:
        panel: The series that origins refer to: all of them or, if they are mapped, a sample.
        checks: After `learn`, the losses of the network that was kept.
    """

    def __init__(
        self,
        whole: Panel,
        start: int | Rules,
        settings: Settings,
        run: Run,
        held_out: Callable[[Panel], np.ndarray] | None = None,
    ) -> None:
        self.whole, self.settings, self.run, self.panel = whole, settings, run, (panel := whole.sample())
        self._held_out = held_out or (
            lambda some: plan.steps_held_out(some.lengths, settings.horizon, settings.training.validation)
        )
        self.encoding = encoding = start.encoding if isinstance(start, Rules) else self._encoding(start)
        self.features = Features(encoding, panel, settings.horizon)
        self.most_origins = plan.most_origins(settings.horizon, encoding.targets)
        self.rules, self.split = start if isinstance(start, Rules) else self._rules(), self._split(panel)
        self.can_learn = bool(len(self.split.earlier) and len(self.split.later))
        self.size = len(self.split.earlier) * encoding.targets
        self.window = settings.window or plan.default_window(self.size, int(self.split.earlier.limits.max()))
        self.objective = self._objective()
        self._recipes = plan.Recipes(settings.training, self.size, encoding.targets, self._positions)
        self._turn: tuple[int, Objective, plan.Split] | None = None
        self.checks: list[Check] = []

    def _encoding(self, season: int) -> Encoding:
        settings = self.settings
        lags = settings.lags or plan.default_lags(self.panel, season, settings.horizon)
        log, difference = settings.transform == "log", settings.difference or 0
        return Encoding.fit(self.panel, season, lags, log=log, difference=difference, calendar=settings.calendar)

    def _rules(self) -> Rules:
        """Rules are scored where their lags are mostly real, if that leaves enough origins."""
        lengths, encoding = self.panel.lengths, self.encoding
        span = plan.Span(np.maximum(encoding.fewest_steps - 1, np.minimum(encoding.reach, lengths // 3)), lengths)
        return self.features.fitted_rules(
            span.spaced(self.most_origins), self.settings.levels, self.settings.loss == "mse"
        )

    def _split(self, panel: Panel) -> plan.Split:
        return plan.split_by_time(panel.lengths, self._held_out(panel), self.encoding)

    def _objective(self) -> Objective:
        settings, trial = self.settings, new_backbone(self.settings.network, 8, 0.1, self.window)
        strategy = settings.strategy or ("sequence" if trial.causal else "direct")
        if strategy == "sequence" and not trial.causal:
            raise InputError(
                "strategy='sequence' takes a loss at every step, but this network is not causal (a bidirectional "
                "one is not): it would read the answers. Use strategy='direct'."
            )
        if settings.intervals == "dropout" and not (trial.dropout or dropout_shares(trial)):
            raise InputError(
                "intervals='dropout' needs a network with dropout, such as Recurrent('lstm', dropout=0.2)."
            )
        stride = trial.stride if strategy in ("sequence", "recursive") and trial.causal else self.window
        steps = settings.block or 1 if strategy == "recursive" else settings.horizon
        self._positions, self._thinning = -(-self.window // stride), -(-steps // _STEPS_AT_EACH_ORIGIN)
        stride *= self._thinning
        bounds = torch.tensor(bound_probabilities(settings.levels), dtype=torch.float32)
        normal = 1.25 * torch.special.ndtri(bounds).abs()  # where normal errors have their bounds, in their mean size
        self._base = self.rules.error_sizes[:, None] * (normal if settings.loss == "quantile" else 1)
        recurrent = strategy == "sequence" and trial.resumable and trial.stride == 1
        rule, base = self.rules.rule[:, :steps], self._base[:steps]
        return Objective(self.features, rule, self.window, stride, recurrent, settings.loss, base, bounds)

    def learn(self) -> Validated:
        """Train a new network on the earlier side of the split, and validate it on the later side."""
        windows = max(8, _VALIDATED_STEPS // self.encoding.targets // max(self._positions, 8) // self._thinning)
        validate = self.objective.validator(self.split.later, windows)
        trials: list[tuple[list[Check], ForecastNetwork]] = []
        for recipe in self._recipes.to_try:
            if not trials or plan.still_learning(trials[-1][0]):
                network = self._network(recipe)
                trials.append((self._train(network, recipe.training, "earlier", partial(validate, network)), network))
        self.checks, network = min(trials, key=lambda trial: min(check.validation_loss for check in trial[0]))
        return self._validated(network)

    def resume(self, predictor: TrainedNetwork) -> Validated:
        """Like `learn`, but go on gently from a copy of a trained network."""
        self.checks = self._further(network := copy.deepcopy(predictor.network), "earlier")
        return self._validated(network)

    def resume_without_validation(self, predictor: TrainedNetwork) -> TrainedNetwork:
        """Go on gently on all the data, and keep the calibration."""
        self.checks = self._further(network := copy.deepcopy(predictor.network), "everything")
        return replace(predictor, network=network)

    def finish(self, validated: Validated) -> TrainedNetwork:
        """Train a copy of the network on the held-out steps too, since they are the latest."""
        self._further(network := copy.deepcopy(validated.predictor.network), "everything")
        predictor, own = replace(validated.predictor, network=network), validated.predictor.calibration
        if not own.power:  # the network's widths are not used
            return predictor
        # Having seen these origins the network narrows its widths there, partly from real gain and partly from memory.
        log_widths = self._parts(predictor, validated.held_out.origins).log_widths.mean(dim=(0, 1))
        narrowing = validated.log_widths - log_widths
        factors = own.factors * (_REMEMBERED * own.power * narrowing[:, own.widths]).exp()
        return replace(predictor, calibration=own._replace(factors=factors))

    def _parts(self, predictor: TrainedNetwork, origins: Origins) -> Parts:
        def read(state: State, ahead: Steps, _: np.ndarray) -> dict[str, Tensor]:
            return predictor.parts(state, ahead)._asdict()

        found = at_origins(predictor, self.panel, origins, self.settings.horizon, read)
        return Parts(**{name: part.double() for name, part in found.items()})

    def _validated(self, network: ForecastNetwork) -> Validated:
        settings, probabilities = self.settings, self.rules.probabilities
        origins = self.split.later.spaced(self.most_origins)
        # Under the quantile loss there is a width for each bound, and other quantiles take the nearest bound's.
        bounds = self.objective.probabilities if settings.loss == "quantile" else torch.zeros(1)
        which = (torch.tensor(probabilities)[:, None] - bounds).abs().argmin(dim=1)
        seed = settings.seed if settings.intervals == "dropout" else None
        calibration = Calibration(1.0, 1.0, 1.0, which, self.rules.factors)
        predictor = TrainedNetwork(self.rules, settings.network, network, self.objective.recurrent, seed, calibration)
        parts = self._parts(predictor, origins)
        rules, point, log_widths, scale, _ = (part.numpy() for part in parts)

        missed, divisor = self.features.after(origins) - rules, np.where(scale > 0, scale, np.nan)[..., 0]
        weight = self._weight(missed / divisor, (point - rules) / divisor, origins) if settings.fallback else 1.0
        errors = missed - (weight := self.run.ranks.agree(weight)) * (point - rules)
        sizes, before = np.abs(errors) / divisor, np.nansum(np.abs(missed) / divisor)
        power, base = best_power(sizes, log_widths.mean(axis=3)), self._base.numpy()
        widths = scale * base * np.exp(power * log_widths)
        sample_size = effective_sample_size(origins, settings.horizon)
        each = [
            quantile_factors(errors, widths[..., i], probabilities, sample_size, growing=True) * base[:, i, None]
            for i in range(base.shape[1])
        ]
        factors = torch.from_numpy(np.stack(each, axis=2)[:, np.arange(len(which)), which.numpy()])
        ratio = float(np.nansum(sizes) / before) if before else 1.0
        predictor = replace(predictor, calibration=Calibration(weight, ratio, power, which, factors))
        held_out = HeldOut.of(self.panel, origins, 1, {})
        held_out.forecasts["network"] = predictor.distribution(Parts(*(part[:, :, :1] for part in parts)))
        return Validated(predictor, held_out, parts.log_widths.mean(dim=(0, 1)))

    def _weight(self, missed: np.ndarray, correction: np.ndarray, origins: Origins) -> float:
        """The share of the network's `correction` that surely makes up for what the rules `missed`."""
        scored, horizon = ~np.isnan(missed).all(axis=(1, 2)), self.settings.horizon
        if not scored.any():
            return 0.0

        loss = OriginLoss(missed, _LARGEST_ERROR, squared=self.settings.loss == "mse")
        missed, correction = loss.known(missed), loss.known(correction)

        def losses(share: float) -> np.ndarray:
            return loss(missed - share * correction)

        best = min(np.linspace(0.1, 1, 10), key=lambda share: losses(share).mean())
        sample_size = effective_sample_size(origins.select(scored), horizon)
        share = float(best * trust(losses(0) - losses(best), sample_size, caution=1.2))
        # With much to learn from, an even mix is the better bet unless it is seen to lose.
        if self.size / (0.5 + horizon / 2) >= _AMPLE_SAMPLE_SIZE and losses(0.5).mean() < losses(0).mean():
            return max(share, 0.5)
        return share

    def _network(self, recipe: plan.Recipe) -> ForecastNetwork:
        inputs = self.features.inputs(np.zeros(1, int), np.zeros(1, int), 1)[0].fixed.shape[3]
        (steps, widths), decoder = self.objective.base.shape, self.settings.strategy == "encoder-decoder"
        sizes = recipe.width, recipe.hidden, recipe.dropout
        layout = Layout(recipe.training.members or 1, inputs, steps, self.window, *sizes, widths, decoder)
        return ForecastNetwork(self.settings.network, layout, self.encoding, self.rules.rule)

    def _further(self, network: ForecastNetwork, side: str) -> list[Check]:
        return self._train(network, self._recipes.of(network.layout.hidden).finish, side)

    def _train(
        self, network: ForecastNetwork, training: Training, side: str, validate: Callable[[], float] | None = None
    ) -> list[Check]:
        draw = partial(self._draw, network, side, training.batch_size or 1)
        positions = (training.batch_size or 1) * self.window * self.encoding.targets
        work = positions * sum(parameter.numel() for parameter in network.parameters())
        return train(network, draw, validate, training, self.run, work)

    def _draw(
        self, network: ForecastNetwork, side: str, batch_size: int, memory: dict
    ) -> Iterator[tuple[Tensor, float]]:
        """Batches from one side of the split. Mapped data is worked through a sample of its series at a time."""
        objective, split = self.objective, self.split
        if self.whole.mapped:
            turn = memory.setdefault("steps", 0) // _STEPS_PER_SAMPLE + 31 * self.run.stage  # stages start far apart
            if self._turn is None or self._turn[0] != turn:
                features = Features(self.encoding, some := self.whole.sample(turn), self.settings.horizon)
                self._turn = turn, replace(objective, features=features), self._split(some)
            objective, split = self._turn[1:] if len(getattr(self._turn[2], side)) else (objective, split)
        for each in objective.draw(network, getattr(split, side), self.run, batch_size, memory):
            memory["steps"] = memory.get("steps", 0) + 1
            yield each
