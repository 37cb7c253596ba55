"""`NamedMethod`: trains one network of the user's choice, and leans on simple rules as far as it gains nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from recurra.data.panel import Panel
from recurra.errors import counted
from recurra.forecasting.methods.result import FitResult
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.combining import Fallback
from recurra.forecasting.predictors.held_out import Validation, effective_sample_size
from recurra.forecasting.predictors.naive import RandomWalk
from recurra.forecasting.predictors.neural.learner import Learner, Validated, usable_season
from recurra.forecasting.predictors.neural.plan import SAMPLE_SIZE_TO_CALIBRATE, steps_held_out
from recurra.forecasting.predictors.neural.predictor import TrainedNetwork
from recurra.forecasting.predictors.neural.rules import Rules
from recurra.forecasting.predictors.neural.settings import Settings
from recurra.training.run import Run

_KEPT_CALIBRATION = "There are too few new steps to calibrate on, so the intervals keep their calibration."
_NOTED_SHARE = 0.65  # if the network has less of the forecast than this, a note says so


def network_share(predictor: Fallback) -> float:
    """The network's share of the forecast; the rest is the simple rules'."""
    return predictor.main.calibration.weight if isinstance(predictor.main, TrainedNetwork) else 0.0


def composition(predictor: Fallback) -> str:
    """What the forecast is made of, as in "a network trained on this data for 60% and simple rules for 40%"."""
    share = network_share(predictor)
    if 0.005 <= share < 0.995:
        return f"a network trained on this data for {share:.0%} and simple rules for {1 - share:.0%}"
    return "a network trained on this data" if share > 0.5 else "simple rules"


@dataclass
class NamedMethod:
    """Fits one network from scratch, or goes on from a fitted one.

    Attributes:
        require_steps: Raises unless a panel has a series of so many steps.
    """

    settings: Settings
    season: int
    require_steps: Callable[[Panel, int], None]
    run: Run

    def fit(self, panel: Panel, inferred_season: bool) -> FitResult:
        horizon = self.settings.horizon
        self.require_steps(panel, max(4, horizon + 2 + (self.settings.difference or 0)))
        season, notes = usable_season(panel.sample(), self.season, self.settings, inferred_season)
        learner = Learner(panel, season, self.settings, self.run)
        main, validation = self._finished(learner, learner.learn()) if learner.can_learn else (learner.rules, None)
        result = self._result(learner, main, RandomWalk.fit(learner.panel, horizon, 1), validation)
        return result._replace(notes=notes + result.notes)

    def train_further(self, panel: Panel, fitted: Fallback, end: int) -> FitResult:
        """Go on from a predictor whose data ended at the unit `end`. The steps after it may calibrate it anew."""
        main, horizon, validation = fitted.main, self.settings.horizon, None
        network = main if isinstance(main, TrainedNetwork) else None
        rules = network.rules if network else main
        assert isinstance(rules, Rules)
        self.require_steps(panel, rules.encoding.fewest_steps + 1)
        settings = replace(self.settings, window=network.network.layout.window) if network else self.settings

        def held_out(some: Panel) -> np.ndarray:
            """At most half of the new steps, so that the network learns from the others."""
            new = ((some.ends - end) // some.axis.step).clip(min=0)
            return np.minimum(steps_held_out(some.lengths, horizon, settings.training.validation), new // 2)

        learner = Learner(panel, rules, settings, self.run, held_out)
        origins = learner.split.later.spaced(learner.most_origins)
        if learner.can_learn and effective_sample_size(origins, horizon) >= SAMPLE_SIZE_TO_CALIBRATE:
            main, validation = self._finished(learner, learner.resume(network) if network else learner.learn())
        elif network:
            main = learner.resume_without_validation(network)
        result = self._result(learner, main, fitted.backup, validation)
        return result if validation else result._replace(notes=[*result.notes, _KEPT_CALIBRATION])

    def _finished(self, learner: Learner, validated: Validated) -> tuple[Predictor, Validation]:
        """The network, trained on all the data, if it is of any use. Otherwise the rules."""
        validation = Validation.of(learner.panel, validated.held_out, "network", self.settings.levels)
        return learner.finish(validated) if validated.predictor.calibration.weight else learner.rules, validation

    def _result(self, learner: Learner, main: Predictor, naive: Predictor, validation: Validation | None) -> FitResult:
        warning = f"Used the naive forecast for {{}} with fewer than {counted(learner.encoding.fewest_steps, 'step')}"
        predictor = Fallback(main, naive, warning, lasting=True)
        share, notes = network_share(predictor), []
        if share < _NOTED_SHARE:
            notes.append(
                f"Held-out data shows {'little' if share else 'no'} sure gain from the network, so "
                f"{1 - share:.0%} of the forecast comes from simple rules such as naive and seasonal naive."
            )
        return FitResult(predictor, self.season, notes, learner.checks, validation)
