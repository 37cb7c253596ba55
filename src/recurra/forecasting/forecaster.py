"""`Forecaster`: the default ensemble around the pretrained network, or a network of the user's choice."""

import copy
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Self

import numpy as np

from recurra.data.panel import Panel
from recurra.errors import InputError, counted
from recurra.forecasting.ensemble.learning import DefaultLearner, Fit
from recurra.forecasting.ensemble.notes import composition, newer_notes, notes, shared
from recurra.forecasting.ensemble.seasons import LONGEST_SEASON, Seasons
from recurra.forecasting.model import Model
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.combining import Fallback
from recurra.forecasting.predictors.held_out import Validation, independent_cases
from recurra.forecasting.predictors.limits import Bounds
from recurra.forecasting.predictors.naive import RandomWalk
from recurra.forecasting.predictors.neural.encoding import require_steps_within
from recurra.forecasting.predictors.neural.learner import Judged, Learner, usable_season
from recurra.forecasting.predictors.neural.plan import CASES_TO_JUDGE, steps_held_out
from recurra.forecasting.predictors.neural.predictor import TrainedNetwork
from recurra.forecasting.predictors.neural.rules import Rules
from recurra.forecasting.predictors.neural.settings import Settings
from recurra.networks.specifications import Network, Recurrent
from recurra.store.records import stored
from recurra.training.loop import history_of
from recurra.training.run import Run, running
from recurra.training.settings import Training

# The settings that shape the trained network, with their defaults. Changing one asks for that network alone.
_OF_THE_NETWORK: dict[str, object] = {"intervals": "learned", "fallback": True}
_OF_THE_NETWORK |= dict.fromkeys(("network", "strategy", "block", "window", "lags", "transform", "difference"))
_KEPT_CALIBRATION = "There are too few new steps to calibrate on, so the intervals keep their calibration."
_NOTED_SHARE = 0.65  # if the network has less of the forecast than this, a note says so


@stored("forecaster")
class Forecaster(Model):
    """Forecasts one or many series with neural networks. Only `horizon` is needed.

    By default it starts from the pretrained network, and adds a regression and a network trained on the data where
    they help. With a `network`, or any of the settings from `strategy` to `fallback` other than `calendar` and
    `loss="mae"`, it trains that network alone.

    Args:
        horizon: Steps to forecast.
        network: `Recurrent`, `WaveNet`, `Dense`, `Linear`, or your own module.
        training: The budget, optimiser and so on. With `steps=0` the default takes no gradient steps.
        season: Steps per cycle, or a list of them; inferred if None.
        levels: The intervals, in per cent.
        seed: Fixes the result.
        strategy: "sequence" takes the loss at every step of a window, and "direct" at its last.
            "recursive" learns `block` steps and feeds its forecasts back. "encoder-decoder" unrolls
            a second recurrent layer over the horizon. If None, "sequence" for a causal network and
            otherwise "direct".
        block: Steps that the recursive strategy forecasts at a time.
        window: Steps that the network runs over in training.
        lags: Seasonal changes that each of those steps sees, besides the last season.
        loss: "mae", "mse", "huber" or "quantile". With one of these, `forecast` is what the loss asks for: the median
            under "mae". If None, `forecast` is the mean.
        calendar: Whether the dates are read, for the time of day and of year, the weekday and special days.
        transform: "log" to model the targets' logarithm.
        difference: A lag at which to difference the targets.
        intervals: Their width is "learned", or the deviation under Monte Carlo "dropout". Either is then
            calibrated on held-out origins.
        fallback: Whether to lean toward simple rules as far as held-out data shows no gain over them.
        nonnegative: Whether a series that has never been negative gets no negative forecast or bound.
        bounds: A floor and a cap that every forecast keeps to. Each is a number, None or a static column. A dict gives
            a pair for each target.
        cumulative: Whether the targets are running totals, whose forecasts and paths never fall.
        hierarchy: The levels whose sums are forecast too and reconciled with the series. Each is a list of id or
            static columns, and `[]` is the sum of everything.

    Attributes:
        history_: The training and validation loss over the steps.
        device_: Where it was trained.
    """

    _reads_future = True

    def __init__(
        self,
        horizon: int,
        network: Network | None = None,
        training: Training = Training(),  # noqa: B008 (frozen)
        season: int | Sequence[int] | None = None,
        levels: Sequence[float] = (80, 95),
        seed: int = 0,
        *,
        strategy: str | None = None,
        block: int | None = None,
        window: int | None = None,
        lags: int | None = None,
        loss: str | None = None,
        calendar: bool = True,
        transform: str | None = None,
        difference: int | None = None,
        intervals: str = "learned",
        fallback: bool = True,
        nonnegative: bool = True,
        bounds: Bounds = None,
        cumulative: bool = False,
        hierarchy: Sequence[Sequence[str]] | None = None,
    ) -> None:
        self.horizon, self.network, self.training, self.season = horizon, network, training, season
        self.levels, self.seed, self.strategy, self.block = levels, seed, strategy, block
        self.window, self.lags, self.loss, self.calendar = window, lags, loss, calendar
        self.transform, self.difference, self.intervals = transform, difference, intervals
        self.fallback, self.nonnegative, self.hierarchy = fallback, nonnegative, hierarchy
        self.bounds, self.cumulative = bounds, cumulative

    def set_params(self, **settings: object) -> Self:
        """Change the constructor's arguments. One that reaches inside `network` starts from an LSTM if it is None."""
        if self.network is None and any(name.startswith(("network.", "network__")) for name in settings):
            settings = {"network": Recurrent("lstm")} | settings
        return super().set_params(**settings)

    def __repr__(self) -> str:
        if not self.__sklearn_is_fitted__():
            return super().__repr__()
        return f"{super().__repr__()}  # forecasts with {self.composition_}"

    @property
    def trust_(self) -> float:
        """The networks' share of the forecast, from 0 to 1; the rest is the simple rules'."""
        if fit := Fit.of(self.predictor_):
            trained = fit.ensemble.trained
            return 1 - fit.ensemble.weights.mean().item() * (1 - trained.calibration.weight) if trained else 1.0
        return main.calibration.weight if isinstance(main := self._alone.main, TrainedNetwork) else 0.0

    @property
    def composition_(self) -> str:
        """What the forecast is made of, in a phrase."""
        if fit := Fit.of(self.predictor_):
            return composition(fit)
        return shared({"a network trained on this data": self.trust_, "simple rules": 1 - self.trust_})

    @property
    def _alone(self) -> Fallback:
        assert isinstance(self.predictor_, Fallback)
        return self.predictor_

    @property
    def _means(self) -> bool:
        return self.loss is None

    def _settings(self) -> Settings:
        given = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        network = Recurrent("lstm") if self.network is None else self.network
        return replace(given, levels=self.levels_, network=network, loss="mae" if self.loss is None else self.loss)

    def _default_learner(self, panel: Panel, run: Run) -> DefaultLearner:
        some, given = panel.sample(), self._given_seasons()
        require_steps_within(LONGEST_SEASON, season=given[0] if given else None)
        return DefaultLearner(some, Seasons.of(some, given), self._settings(), self._infers_floor, run)

    def _keep(self, learner: DefaultLearner, fit: Fit) -> Predictor:
        self.history_, self.device_ = history_of(fit.checks), learner.run.device
        self.predictor_, self.season_ = fit.predictor, fit.ensemble.pretrained.season
        self.notes_ += notes(fit, learner.panel)
        return self.predictor_

    def _notes_on(self, panel: Panel) -> list[str]:
        return newer_notes(fit, panel, self.end_) if (fit := Fit.of(self.predictor_)) else []

    def _fit(self, panel: Panel) -> Predictor:
        (settings := self._settings()).check(panel)
        if self.loss in (None, "mae") and all(getattr(self, name) == value for name, value in _OF_THE_NETWORK.items()):
            with running(self, lambda: panel.identity) as run:
                return self._keep(default := self._default_learner(panel, run), default.learn())
        self._require_steps(panel, max(4, self.horizon + 2 + (self.difference or 0)))
        season, about = usable_season(panel.sample(), self.season_, settings, inferred=self.season is None)
        self.notes_ += about
        with running(self, lambda: panel.identity) as run:
            learner = Learner(panel, season, settings, run)
            main = self._finished(learner, learner.learn()) if learner.can_learn else learner.rules
        return self._recorded(learner, main, RandomWalk.fit(learner.panel, self.horizon, 1))

    def _finished(self, learner: Learner, judged: Judged) -> Predictor:
        """The network, trained on all the data, if it is of any use. Otherwise the rules."""
        self._validation = Validation.of(learner.panel, judged.held_out, "network", self.levels_)
        return learner.finish(judged) if judged.predictor.calibration.weight else learner.rules

    def _recorded(self, learner: Learner, main: Predictor, naive: Predictor) -> Predictor:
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
        panel, fit = self._joined(data), Fit.of(self.predictor_)
        if not (fit.ensemble.tuned or fit.ensemble.trained) if fit else self.history_.empty:  # nothing was trained
            return self.fit(panel)
        with self._refitted(copy.copy(self)) as model, running(self, lambda: (panel.identity, self.identity())) as run:
            validation, end = self.validation_, self.end_
            model._adopt(panel)
            model._validation, model.end_ = validation, max(end, model.end_)
            if fit:
                learner = model._default_learner(panel, run)
                fit, judged = learner.resume(fit.ensemble, _steps_after(learner.panel, end))
                model._keep(learner, fit)
            else:
                judged = model._resume_alone(panel, end, run)
            model.notes_ += [_KEPT_CALIBRATION] * (not judged)
        return self

    def _resume_alone(self, panel: Panel, end: int, run: Run) -> bool:
        """Train the one network further. Returns whether the steps after `end` were enough to calibrate it anew."""
        main, history = self._alone.main, self.history_
        network = main if isinstance(main, TrainedNetwork) else None
        rules = network.rules if network else main
        assert isinstance(rules, Rules)
        self._require_steps(panel, rules.encoding.fewest_steps + 1)
        settings = replace(self._settings(), window=network.network.layout.window if network else self.window)

        def held_out(some: Panel) -> np.ndarray:
            """At most half of the new steps, so that the network learns from the others."""
            wanted = steps_held_out(some.lengths, self.horizon, self.training.validation)
            return np.minimum(wanted, _steps_after(some, end) // 2)

        learner = Learner(panel, rules, settings, run, held_out)
        origins = learner.split.later.spaced(learner.most_origins)
        if judge := learner.can_learn and independent_cases(origins, self.horizon) >= CASES_TO_JUDGE:
            main = self._finished(learner, learner.resume(network) if network else learner.learn())
        elif network:
            main = learner.resume_unjudged(network)
        self._recorded(learner, main, self._alone.backup)
        self.history_ = history if self.history_.empty else self.history_
        return judge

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
        return super().pipeline(predictor, stepwise=stepwise)

    def _fitted(self) -> dict:
        return super()._fitted() | {"history": self.history_.to_numpy(float)}

    def _restore(self, fitted: dict) -> None:
        super()._restore(fitted)
        self.history_, self.device_ = history_of(fitted["history"]), "cpu"


def _steps_after(panel: Panel, end: int) -> np.ndarray:
    return ((panel.ends - end) // panel.axis.step).clip(min=0)
