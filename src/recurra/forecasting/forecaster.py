"""`Forecaster`: an ensemble of networks with calibrated intervals."""

import copy
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Self

import numpy as np

from recurra.data.panel import Panel
from recurra.errors import InputError, counted
from recurra.forecasting.model import Model
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.combining import Fallback
from recurra.forecasting.predictors.held_out import Validation, independent_cases
from recurra.forecasting.predictors.naive import RandomWalk
from recurra.forecasting.predictors.neural.learner import Judged, Learner, usable_season
from recurra.forecasting.predictors.neural.plan import steps_held_out
from recurra.forecasting.predictors.neural.predictor import TrainedNetwork
from recurra.forecasting.predictors.neural.rules import Rules
from recurra.forecasting.predictors.neural.settings import Settings
from recurra.networks.specifications import Network, Recurrent
from recurra.store.records import stored
from recurra.training.loop import history_of
from recurra.training.run import running
from recurra.training.settings import Training

_CASES_TO_JUDGE = 60  # independent errors; fewer would calibrate worse than the earlier fit did
_NOTED_SHARE = 0.65  # if the network has less of the forecast than this, a note says so


@stored("forecaster")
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
        intervals: Their width is "learned", or the deviation under Monte Carlo "dropout". Either is then
            calibrated on held-out origins.
        fallback: Whether to lean toward simple rules as far as held-out data shows no gain over them.
        nonnegative: Whether a series that has never been negative gets no negative forecast or bound.

    Attributes:
        history_: The training and validation loss over the steps.
        device_: Where it was trained.
    """

    predictor_: Fallback
    _reads_future = True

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

    @property
    def trust_(self) -> float:
        """The network's share of the forecast, from 0 to 1; the rest is the simple rules'."""
        return main.calibration.weight if isinstance(main := self.predictor_.main, TrainedNetwork) else 0.0

    def _settings(self) -> Settings:
        given = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        return replace(given, levels=self.levels_)

    def _fit(self, panel: Panel) -> Fallback:
        (settings := self._settings()).check(panel)
        self._require_steps(panel, max(4, self.horizon + 2 + (self.difference or 0)))
        season, notes = usable_season(panel.sample(), self.season_, settings, inferred=self.season is None)
        self.notes_ += notes
        with running(self, lambda: panel.identity) as run:
            learner = Learner(panel, season, settings, run)
            main = self._finished(learner, learner.learn()) if learner.can_learn else learner.rules
        return self._recorded(learner, main, RandomWalk.fit(learner.panel, self.horizon, 1))

    def _finished(self, learner: Learner, judged: Judged) -> Predictor:
        """The network, trained on all the data, if it is of any use. Otherwise the rules."""
        self._validation = Validation.of(learner.panel, judged.held_out, "network", self.levels_)
        return learner.finish(judged) if judged.predictor.calibration.weight else learner.rules

    def _recorded(self, learner: Learner, main: Predictor, naive: Predictor) -> Fallback:
        self.history_, self.device_ = history_of(learner.checks), learner.run.device
        warning = f"Used the naive forecast for {{}} with fewer than {counted(learner.encoding.fewest_steps, 'step')}"
        self.predictor_ = Fallback(main, naive, warning, lasting=True)
        if self.trust_ < _NOTED_SHARE:
            self.notes_.append(
                f"Held-out data shows {'little' if self.trust_ else 'no'} sure gain from the network, so "
                f"{1 - self.trust_:.0%} of the forecast comes from simple rules such as naive and seasonal naive."
            )
        return self.predictor_

    def train_further(self, data: object) -> Self:
        """Go on training on newer data, which should hold the history too. The scaling and vocabularies stay.

        If it has enough steps that the model has not seen, the intervals are calibrated anew on the latest of them.
        """
        panel, main = self._matching(data), self.predictor_.main
        if self.history_.empty:  # there was too little data to train on
            return self.fit(panel)
        network = main if isinstance(main, TrainedNetwork) else None
        rules = network.rules if network else main
        assert isinstance(rules, Rules)
        self._require_steps(panel, rules.encoding.fewest_steps + 1)
        settings = replace(self._settings(), window=network.network.layout.window if network else self.window)

        def held_out(some: Panel) -> np.ndarray:
            """At most half of the new steps, so that the network learns from the others."""
            new = ((some.ends - self.end_) // some.axis.step).clip(min=0)
            return np.minimum(steps_held_out(some.lengths, self.horizon, self.training.validation), new // 2)

        with self._refitted(copy.copy(self)) as model, running(self, lambda: (panel.identity, self.identity())) as run:
            learner, validation = Learner(panel, rules, settings, run, held_out), self.validation_
            model._adopt(panel)
            model._validation, model.end_ = validation, max(self.end_, model.end_)
            origins = learner.split.later.spaced(learner.most_origins)
            if judge := learner.can_learn and independent_cases(origins, self.horizon) >= _CASES_TO_JUDGE:
                main = model._finished(learner, learner.resume(network) if network else learner.learn())
            elif network:
                main = learner.resume_unjudged(network)
            model._recorded(learner, main, self.predictor_.backup)
            model.history_ = self.history_ if model.history_.empty else model.history_
            if not judge:
                model.notes_.append(
                    "There are too few new steps to calibrate on, so the intervals keep their calibration."
                )
        return self

    def pipeline(self, predictor: Predictor | None = None, *, stepwise: bool = False) -> Pipeline:
        if stepwise and getattr(self.network, "bidirectional", False):
            raise InputError(
                "A bidirectional network reads backwards too, so it cannot go a step at a time. Fit one that "
                "is not, or use predict."
            )
        if stepwise and self.intervals == "dropout":
            raise InputError(
                "intervals='dropout' runs 30 networks that were thinned at random, which is too slow to go a step at a "
                "time. Use intervals='learned'."
            )
        return super().pipeline(predictor)

    def _fitted(self) -> dict:
        return super()._fitted() | {"history": self.history_.to_numpy(float)}

    def _restore(self, fitted: dict) -> None:
        super()._restore(fitted)
        self.history_, self.device_ = history_of(fitted["history"]), "cpu"
