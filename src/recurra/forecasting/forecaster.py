"""`Forecaster`: an ensemble of networks with calibrated intervals."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri

from recurra.data.panel import Panel
from recurra.errors import InputError, counted, listing, require_choice, require_counts
from recurra.forecasting.anchor import choose_anchor, lags_at
from recurra.forecasting.calibration import independent_cases, interval_factors, mean_over, sharpness, trust
from recurra.forecasting.features import Encoding, Features
from recurra.forecasting.fitting import Objective, Span
from recurra.forecasting.ensemble import Ensemble
from recurra.forecasting.lags import X, inputs_of, lags_of
from recurra.forecasting.losses import LOSSES
from recurra.forecasting.model import Model, Origins, bound_probabilities
from recurra.forecasting.naive import Naive
from recurra.forecasting.network import ForecastNetwork
from recurra.forecasting.plan import Recipe, default_lags, default_window, held_out, recipes, still_learning
from recurra.training.backbones import Backbone, Custom
from recurra.training.loop import Check, seeded, train
from recurra.training.networks import Network, Recurrent, build_backbone
from recurra.training.optimizers import peak_rate
from recurra.training.settings import Training

STRATEGIES = ("sequence", "direct", "recursive", "encoder-decoder")
_DROPOUT_SAMPLES = 30
_MOST_ERRORS = 400_000  # that are looked at to choose the anchor and to calibrate


class Forecaster(Model):
    """Forecasts one or many series with a neural network. Only `horizon` is needed.

    Args:
        horizon: Steps to forecast.
        network: `Recurrent`, `WaveNet`, `Dense`, `Linear`, or your own module.
        training: The budget, optimiser and so on.
        season: Steps per cycle; inferred if None.
        levels: The intervals, in per cent.
        seed: Fixes the result.
        strategy: "sequence" takes the loss at every step of a window, and "direct" at its last.
            "recursive" learns `block` steps and feeds its forecasts back. "encoder-decoder" unrolls
            a second recurrent layer over the horizon. If None, "sequence" for a causal network and
            otherwise "direct".
        block: Steps that the recursive strategy forecasts at a time.
        window: Steps that the network runs over in training.
        lags: Seasonal changes that each of those steps sees, besides the last season.
        loss: "mae", "mse", "huber" or "quantile".
        calendar: Whether the time of day, the weekday and the time of year are inputs.
        transform: "log" to model the targets' logarithm.
        difference: A lag at which to difference the targets.
        intervals: Their width is "learned", or the spread of Monte Carlo "dropout". Either is then
            calibrated on held-out origins.
        fallback: Whether to lean toward simple rules as far as held-out data shows no gain over them.
        nonnegative: Whether a series that has never been negative gets no negative forecast or bound.

    Attributes:
        history_: Each member's training and validation loss over its steps.
        trust_: The network's share of the forecast, from 0 to 1; the rest is the simple rules'.
    """

    _uses = ("past", "future", "static")

    def __init__(
        self,
        horizon: int,
        network: Network = Recurrent("lstm"),  # noqa: B008 (frozen)
        training: Training = Training(),  # noqa: B008 (frozen)
        season: int | None = None,
        levels: Sequence[float] = (80, 95),
        seed: int = 0,
        *,
        strategy: str | None = None,
        block: int | None = None,
        window: int | None = None,
        lags: int | None = None,
        loss: str = "mae",
        calendar: bool = True,
        transform: str | None = None,
        difference: int | None = None,
        intervals: str = "learned",
        fallback: bool = True,
        nonnegative: bool = True,
    ) -> None:
        self.horizon, self.network, self.training, self.season = horizon, network, training, season
        self.levels, self.seed, self.strategy, self.block = levels, seed, strategy, block
        self.window, self.lags, self.loss, self.calendar = window, lags, loss, calendar
        self.transform, self.difference, self.intervals = transform, difference, intervals
        self.fallback, self.nonnegative = fallback, nonnegative

    def _check(self, panel: Panel) -> None:
        require_choice("loss", self.loss, LOSSES)
        require_choice("intervals", self.intervals, ("learned", "dropout"))
        for name, choices in (("strategy", STRATEGIES), ("transform", ("log",))):
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), choices)
        require_counts(**{name: n for name in ("block", "window", "lags", "difference") if (n := getattr(self, name)) is not None})
        if not isinstance(self.seed, int | np.integer) or not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be a whole number from 0 up, not {self.seed!r}.")
        if self.block is not None and (self.strategy != "recursive" or self.block > self.horizon):
            raise InputError("block is for strategy='recursive', and cannot be longer than the horizon.")
        if self.strategy == "recursive" and panel.roles.past:
            raise InputError(
                f"The recursive strategy needs every input ahead, but the past columns {listing(panel.roles.past)} are not "
                "forecast. Make them targets too, or choose another strategy."
            )
        if self.loss == "quantile" and not self.levels_:
            raise InputError("The quantile loss learns the bounds of `levels`, so it needs at least one.")
        self._require_steps(panel, max(4, self.horizon + 2 + (self.difference or 0)))

    def _fit(self, panel: Panel) -> None:
        self._check(panel)
        season = self.season_
        if panel.lengths.max() < 2 * season + (self.difference or 0):
            self.notes_.append(f"No series has two seasons of {season} steps, so the season is not used.")
            season = 1
        lags = self.lags or X.get("lags") or default_lags(panel, season, self.horizon)
        options = {"log": self.transform == "log", "difference": self.difference or 0, "calendar": self.calendar}
        self.encoding_ = Encoding.fit(panel, season, lags, **options)  # type: ignore[arg-type]
        self.naive_ = Naive(self.horizon, self.levels_).fit(panel)
        features = self._features(panel, panel.lengths)

        lengths = panel.lengths
        firsts = np.full_like(lengths, self._fewest_steps - 1)
        cuts = lengths - held_out(lengths, self.horizon, self.training.validation)
        everything, earlier, later = Span(firsts, lengths), Span(firsts, cuts), Span(np.maximum(firsts, cuts - 1), lengths)
        # Rules are judged where their lags are mostly real, if that leaves enough origins.
        settled = Span(np.maximum(firsts, np.minimum(self.encoding_.reach, lengths // 3)), lengths)
        origins = settled.spaced(self._most_origins)
        self.anchor_, sizes = choose_anchor(features, origins, self.horizon, self.loss == "mse")
        anchor, _, noise = self._anchored(features, origins)
        self.anchor_factors_ = self._calibrate(features, origins, anchor, noise, learned=False)

        self.ensemble_: Ensemble | None = None
        self.history_, self.trust_ = pd.DataFrame(columns=Check._fields), 0.0
        with seeded(int(self.seed)):
            objective = self._objective(features, sizes, earlier)
            if len(earlier) and len(later):
                self._fit_ensemble(objective, earlier, later, everything)
        if self.trust_ < 0.95:
            self.notes_.append(
                f"Held-out data shows {'little' if self.trust_ else 'no'} sure gain from the network, so {1 - self.trust_:.0%} of the "
                "forecast comes from simple rules such as naive and seasonal naive."
            )

    @property
    def _fewest_steps(self) -> int:
        """The history that a forecast needs: enough for a seasonal change to set the scale."""
        return self.encoding_.season + self.encoding_.difference + 1

    @property
    def _most_origins(self) -> int:
        return int(np.clip(_MOST_ERRORS // (self.horizon * self.encoding_.targets), 200, 20_000))

    def _features(self, panel: Panel, lengths: np.ndarray) -> Features:
        block = self.block or 1
        return Features(self.encoding_, panel, lengths, -(-self.horizon // block) * block)

    def _backbone(self, width: int, dropout: float, window: int) -> Backbone:
        backbone = build_backbone(self.network, width, dropout)
        if isinstance(backbone, Custom):
            backbone.probe(window)
        return backbone

    def _objective(self, features: Features, sizes: torch.Tensor, span: Span) -> Objective:
        """Settle the strategy, and with it the windows and the loss."""
        window = self.window or default_window(len(span) * self.encoding_.targets, int(span.limits.max()))
        trial = self._backbone(8, 0.1, window)
        self.strategy_ = self.strategy or ("sequence" if trial.causal else "direct")
        if self.strategy_ == "sequence" and not trial.causal:
            raise InputError(
                "strategy='sequence' takes a loss at every step, but this network is not causal (a bidirectional one is "
                "not): it would read the answers. Use strategy='direct'."
            )
        if self.intervals == "dropout" and not (trial.dropout or any(isinstance(m, torch.nn.Dropout) and m.p for m in trial.modules())):
            raise InputError("intervals='dropout' needs a network with dropout, such as Recurrent('lstm', dropout=0.2).")
        stride = trial.stride if self.strategy_ in ("sequence", "recursive") and trial.causal else window
        steps = self.block or 1 if self.strategy_ == "recursive" else self.horizon
        probabilities = torch.tensor(bound_probabilities(self.levels_)).float()
        usual = sizes[:, None] * (1.25 * torch.special.ndtri(probabilities).abs() if self.loss == "quantile" else 1)
        self.usual_ = usual.numpy()
        resumable = self.strategy_ == "sequence" and trial.resumable
        return Objective(features, self.anchor_[:, :steps], window, stride, resumable, self.loss, usual[:steps], probabilities)

    def _fit_ensemble(self, objective: Objective, earlier: Span, later: Span, everything: Span) -> None:
        features, targets = objective.features, self.encoding_.targets
        positions = -(-objective.steps // objective.stride)
        generator = np.random.default_rng(self.seed)
        validate = objective.validator(later, max(8, 8192 // targets // max(positions, 8)))

        def run(network: ForecastNetwork, training: Training, span: Span, last: bool) -> list[Check]:
            losses = objective.training_losses(network, span, generator, training.batch_size or 1, X.get("frecent", 2) if last else X.get("recent", 0))
            return train(network, losses, None if last else lambda: validate(network), training)

        trials: list[tuple[list[Check], ForecastNetwork, Recipe]] = []
        for recipe in recipes(self.training, len(earlier) * targets, targets, positions):
            if not trials or still_learning(trials[-1][0]):
                network = self._network(objective, recipe)
                trials.append((run(network, recipe.training, earlier, last=False), network, recipe))
        checks, network, recipe = min(trials, key=lambda trial: min(check.validation_loss for check in trial[0]))
        self.history_, self.training_ = pd.DataFrame(checks), recipe.training
        window, seed = None if objective.resumable else objective.steps, self.seed if self.intervals == "dropout" else None
        self.ensemble_ = Ensemble(network, self.horizon, window, seed)

        origins = later.spaced(self._most_origins)
        before = self._judge(features, origins)
        X.get("hook", lambda m: 0)(self)
        if self.trust_:
            run(network, recipe.finish, everything, last=True)
            # Having seen those origins, the network may narrow or widen them; the calibration stands.
            self.factors_ *= np.exp(self.sharpness_ * (before - self.ensemble_.run(features, origins)[1].mean(axis=(0, 1))))

    def _network(self, objective: Objective, recipe: Recipe) -> ForecastNetwork:
        encoding, window = self.encoding_, objective.features.window(np.zeros(1, int), np.zeros(1, int), 1)
        example = inputs_of(window, lags_of(window, encoding), encoding)
        backbones = [self._backbone(recipe.width, recipe.dropout, objective.steps) for _ in range(recipe.training.members or 1)]
        decoder = self.strategy_ == "encoder-decoder"
        return ForecastNetwork(backbones, encoding, example, objective.anchor, objective.usual.shape[1], recipe.hidden, decoder)

    def _judge(self, features: Features, origins: Origins) -> np.ndarray:
        """Calibrate the network on origins that it has not seen, and decide how far to trust it."""
        assert self.ensemble_ is not None
        point, log_width = self.ensemble_.run(features, origins)
        point = self._summed(features, origins, point)
        anchor, spread, _ = self._anchored(features, origins)
        actual, unit = self._outcomes(features, origins), np.where(spread > 0, spread, np.nan)[..., 0]

        def losses(share: float) -> np.ndarray:
            errors = (actual - anchor - share * (point - anchor)) / unit
            return mean_over(np.abs(errors).clip(max=50) ** (2 if self.loss == "mse" else 1), (1, 2))

        scored = ~np.isnan(losses(0))
        if not self.fallback:
            self.trust_ = 1.0
        elif scored.any():
            share = min(np.linspace(0.1, 1, 10), key=lambda share: losses(share)[scored].mean())
            cases = independent_cases(origins.select(scored), self.horizon)
            self.trust_ = float(share * trust((losses(0) - losses(share))[scored], cases))
        self.sharpness_ = sharpness(np.abs(actual - point) / unit, log_width.mean(axis=3))
        self.factors_ = self._calibrate(features, origins, point, self._widths(spread, log_width), learned=True)
        return log_width.mean(axis=(0, 1))

    def _widths(self, spread: np.ndarray, log_width: np.ndarray) -> np.ndarray:
        return spread * self.usual_ * np.exp(self.sharpness_ * log_width)

    def _outcomes(self, features: Features, origins: Origins) -> np.ndarray:
        places = origins.places[:, None] + 1 + np.arange(self.horizon)
        return features.outcomes(origins.series, places, features.lengths, differenced=False)

    def _calibrate(self, features: Features, origins: Origins, point: np.ndarray, width: np.ndarray, learned: bool) -> np.ndarray:
        errors = (self._outcomes(features, origins) - point)[..., None] / np.where(width > 0, width, np.nan)
        cases = independent_cases(origins, self.horizon) * self.encoding_.targets**0.5
        return interval_factors(errors.reshape(-1, *errors.shape[2:]).clip(-100, 100), self.levels_, max(cases, 1), learned)

    def _anchored(self, features: Features, origins: Origins) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The anchor's forecast, then the spread and the noise of `Lags`."""
        parts = []
        for at in range(0, max(1, len(origins.series)), 2048):
            lags = lags_at(features, origins.select(slice(at, at + 2048)))
            parts.append(((lags.level + lags.spread * lags.anchor(self.anchor_, self.encoding_.season))[:, :, 0], lags.spread, lags.noise))
        point, spread, noise = (torch.cat(part).double().numpy() for part in zip(*parts, strict=True))
        return self._summed(features, origins, point), spread, noise

    def _summed(self, features: Features, origins: Origins, point: np.ndarray) -> np.ndarray:
        """Undo differencing."""
        if lag := self.encoding_.difference:
            last = features.filled[:, features.rows(origins.series, origins.places[:, None] + np.arange(1 - lag, 1))]
            point = np.concatenate([last.swapaxes(0, 1), point], axis=2)
            for step in range(lag, point.shape[2]):
                point[..., step] += point[..., step - lag]
        return point[..., lag:]

    def _forecast(self, panel: Panel, origins: Origins) -> np.ndarray:
        lengths = np.zeros(len(panel), int)
        np.maximum.at(lengths, origins.series, origins.places + 1)
        features = self._features(panel, lengths)

        def quantiles(point: np.ndarray, width: np.ndarray, factors: np.ndarray) -> np.ndarray:
            return np.concatenate([point[..., None], point[..., None] + width * factors], axis=3)

        anchor, spread, noise = self._anchored(features, origins)
        values = quantiles(anchor, noise, self.anchor_factors_)
        if self.ensemble_ is not None and self.trust_:
            point, log_width = self.ensemble_.run(features, origins)
            learned = quantiles(self._summed(features, origins, point), self._widths(spread, log_width), self.factors_)
            values += self.trust_ * (learned - values)
        values = self.encoding_.inverse(values)
        short = origins.places + 1 < self._fewest_steps
        if short.any():
            values[short] = self.naive_._forecast(panel, origins.select(short))
            self._warn_of_fallback(panel, origins.series[short], f"with fewer than {counted(self._fewest_steps, 'step')}")
        return values
