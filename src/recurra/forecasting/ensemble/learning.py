"""Fits the default forecaster."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from recurra.data.calendar import step_span
from recurra.data.clock import DAY
from recurra.data.panel import Panel
from recurra.forecasting.ensemble.judge import Judge
from recurra.forecasting.ensemble.predictor import Ensemble, at_phases, pull, reading, stretched
from recurra.forecasting.ensemble.seasons import Seasons
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.effects.predictor import Adjusted, Adjustment
from recurra.forecasting.predictors.neural import plan
from recurra.forecasting.predictors.neural.learner import Learner, usable_season
from recurra.forecasting.predictors.neural.settings import Settings
from recurra.forecasting.predictors.pretrained import tuning
from recurra.forecasting.predictors.pretrained.network import PROBABILITIES
from recurra.forecasting.predictors.pretrained.predictor import Pretrained, shipped_network
from recurra.forecasting.predictors.runner import Origins
from recurra.forecasting.predictors.steps import vocabularies_of
from recurra.training.loop import Check
from recurra.training.run import Run
from recurra.training.settings import Training

# Independent cases to train on. With fewer, held-out data cannot tell a gain from luck.
_CASES_TO_TUNE, _CASES_TO_TRAIN = 400, 400
_MOST_TUNING_STEPS = 240  # about 3 seconds; the most data still gains a little beyond
_FEWEST_TO_TRAIN = 1000  # values
# Steps, without covariates and with them. On shorter series a second network gains under 1% and doubles the time, or
# learns the luck of the few periods that their covariates mark.
_LONG_SERIES, _LONG_WITH_COVARIATES = 500, 200
# Steps. On a series this long a network learns the covariates well by itself. It then errs otherwise than the
# regression, which makes their blend better than either.
_AMPLE_SERIES = 5000
# A trained network with a smaller share is not worth finishing and running. One that reads more columns may matter at
# only a few steps ahead.
_LEAST_SHARE, _LEAST_SHARE_WITH_MORE = 0.2, 0.1
_STEPS_FOR_HOURS, _ERRORS_FOR_HOURS = 80_000, 120_000  # each takes about a second or two


class Fit(NamedTuple):
    """A fitted default, with the losses of the network that was trained last."""

    adjustment: Adjustment | None
    ensemble: Ensemble
    checks: list[Check]

    @classmethod
    def of(cls, predictor: Predictor) -> "Fit | None":
        """Undo `predictor`. None if it is not the default's."""
        adjustment, inner = (
            (predictor.adjustment, predictor.inner) if isinstance(predictor, Adjusted) else (None, predictor)
        )
        return cls(adjustment, inner, []) if isinstance(inner, Ensemble) else None

    @property
    def predictor(self) -> Predictor:
        return Adjusted(self.adjustment, self.ensemble) if self.adjustment else self.ensemble


class DefaultLearner:
    """One fit of the default. Construction fits the regression, and takes its effects out of `panel`."""

    def __init__(self, panel: Panel, seasons: Seasons, settings: Settings, nonnegative: bool, run: Run) -> None:
        self.seasons, self.settings, self.nonnegative, self.run = seasons, settings, nonnegative, run
        self.adjustment = run.ranks.agree(Adjustment.fit(panel, seasons.period, seasons.others, settings.calendar))
        self.panel = self.adjustment.applied(panel) if self.adjustment else panel
        self.horizon, self.targets, self.training = settings.horizon, panel.y.shape[1], settings.training

    def learn(self) -> Fit:
        """Train what there is data enough to train, and keep what the latest steps show to help."""
        panel, horizon = self.panel, self.horizon
        held_out = plan.steps_held_out(panel.lengths, horizon, self.training.validation)
        tick = self.seasons.tick(panel)
        start = Pretrained(shipped_network(), *self.seasons[:2], self.targets, horizon, self.nonnegative, tick)
        size = int((panel.lengths - held_out - 1).sum()) * self.targets
        cases, steps = size / (0.5 + horizon / 2), self.training.steps
        tunes = bool(held_out.any() and size) and (cases >= _CASES_TO_TUNE if steps is None else steps > 0)
        trains = self._trains(size, cases) if steps is None else tunes
        # A network that is not trained has seen none of the data, so more of it can be held out.
        judge = self._judge(
            held_out if tunes or trains else np.maximum(held_out, panel.lengths // 2), start, tunes or trains
        )
        ensemble, checks = self._alone(start), list[Check]()
        if judge is None:
            return Fit(self.adjustment, ensemble, checks)
        quantiles = judge.start
        if tunes:
            ensemble, quantiles, checks = self._tune(ensemble, judge, panel.lengths - held_out, size)
        if trains:
            restoring = self._restoring(bool(panel.roles.future) and np.median(panel.lengths) >= _AMPLE_SERIES)
            season = usable_season(panel, self.seasons.season, self.settings, False)[0]
            learner = Learner(
                restoring.applied(panel) if restoring else panel, season, self.settings, self.run, blended=True
            )
            if learner.can_learn:
                judged = learner.learn()
                trained = judge.quantiles(reading(judged.predictor, restoring))
                weights, checks = self.run.ranks.agree(judge.weights(quantiles, trained)), learner.checks
                if weights.mean() >= (_LEAST_SHARE_WITH_MORE if self._reads_more else _LEAST_SHARE):
                    quantiles = quantiles + weights[:, None] * pull(quantiles, trained)
                    ensemble = replace(ensemble, trained=learner.finish(judged), weights=weights, restoring=restoring)
        return Fit(self.adjustment, self._calibrated(ensemble, judge, quantiles), checks)

    def resume(self, ensemble: Ensemble, new: np.ndarray) -> tuple[Fit, bool]:
        """Train an ensemble further on data whose series have so many `new` steps.

        Returns:
            The fit, and whether those steps were enough to weigh and calibrate it anew.
        """
        panel, checks, restoring = self.panel, list[Check](), self._restoring(ensemble.restoring is not None)
        ensemble = replace(ensemble, restoring=restoring)
        judge = self._judge(np.minimum(new, panel.lengths - 1), ensemble.pretrained, True)
        if judge := judge if judge and judge.held_out.cases >= plan.CASES_TO_JUDGE else None:
            quantiles = judge.start
            if ensemble.trained:
                trained = judge.quantiles(reading(ensemble.trained, restoring))
                ensemble = replace(ensemble, weights=self.run.ranks.agree(judge.weights(quantiles, trained)))
                quantiles = quantiles + ensemble.weights[:, None] * pull(quantiles, trained)
            ensemble = self._calibrated(ensemble, judge, quantiles)
        if ensemble.tuned:
            training = _gentler(self._tuning(int(panel.lengths.sum()) * self.targets))
            pretrained, checks = tuning.tuned(ensemble.pretrained, panel, panel.lengths, training, self.run)
            ensemble = replace(ensemble, pretrained=pretrained)
        if network := ensemble.trained:
            settings = replace(self.settings, window=network.network.layout.window)
            learner = Learner(
                restoring.applied(panel) if restoring else panel, network.rules, settings, self.run, blended=True
            )
            ensemble, checks = replace(ensemble, trained=learner.resume_unjudged(network)), learner.checks
        return Fit(self.adjustment, ensemble, checks), judge is not None

    def _restoring(self, wanted: bool) -> Adjustment | None:
        return self.adjustment.inverse() if wanted and self.adjustment else None

    def _calibrated(self, ensemble: Ensemble, judge: Judge, quantiles: torch.Tensor) -> Ensemble:
        by_phase = self._by_phase(ensemble, judge, quantiles) if self.settings.calendar else None
        if by_phase is not None:
            quantiles = stretched(quantiles, at_phases(by_phase, judge.phases))
        return replace(ensemble, factors=judge.factors(quantiles), by_phase=by_phase)

    def _by_phase(self, ensemble: Ensemble, judge: Judge, quantiles: torch.Tensor) -> torch.Tensor | None:
        """The held-out steps of a few series have few errors for each hour, and all from one time of the year.

        So where the fit is a long one anyway, the hours are compared with each other on the steps before those too.
        """
        steps = np.minimum((lengths := self.panel.lengths) * 19 // 20, _STEPS_FOR_HOURS // 4)
        if ensemble.trained and 0 < step_span(self.panel.axis) < DAY and steps.sum() * self.targets <= _STEPS_FOR_HOURS:
            origins = plan.Span(lengths - 1 - steps, lengths).spaced(
                _ERRORS_FOR_HOURS // (self.horizon * self.targets) + 1
            )
            plain = replace(ensemble, factors=torch.ones_like(ensemble.factors), by_phase=None)
            judge = Judge(self.panel, origins, self.horizon, plain)
            quantiles = judge.start
        return judge.by_phase(quantiles)

    @property
    def _reads_more(self) -> bool:
        """Whether there are columns or other targets that only a network of the data's own can read."""
        roles = self.panel.roles
        return bool(roles.past or self.targets > 1 or (roles.static and len(self.panel) > 1))

    def _trains(self, size: int, cases: float) -> bool:
        """Whether to try a network of the data's own."""
        if self._reads_more:
            return cases >= _CASES_TO_TRAIN / 10
        long = np.median(self.panel.lengths) >= (_LONG_WITH_COVARIATES if self.panel.roles.future else _LONG_SERIES)
        return cases >= _CASES_TO_TRAIN and size >= _FEWEST_TO_TRAIN and bool(long)

    def _alone(self, pretrained: Pretrained) -> Ensemble:
        factors = torch.ones(self.horizon, len(PROBABILITIES), dtype=torch.float64)
        roles, weights = self.panel.roles, torch.zeros(self.horizon, dtype=torch.float64)
        return Ensemble(pretrained, None, weights, factors, False, roles, vocabularies_of(self.panel, roles.covariates))

    def _judge(self, held_out: np.ndarray, pretrained: Pretrained, thorough: bool) -> Judge | None:
        """It takes origins among the held-out steps of some series: enough to choose by, or else to calibrate by."""
        lengths, (forecasts, steps) = self.panel.lengths, (40_000, 80_000) if thorough else (6000, 10_000)
        order = np.random.default_rng(0).permutation(len(lengths))
        left_out = order[np.cumsum(np.minimum(lengths[order], 1500)) * self.targets > steps]
        firsts = lengths - 1 - np.minimum(held_out, max(steps // 4, 2 * self.horizon))
        firsts[np.setdiff1d(left_out, order[:10])] = lengths[np.setdiff1d(left_out, order[:10])]
        origins: Origins = plan.Span(firsts, lengths).spaced(max(10, forecasts // (self.horizon * self.targets)))
        return Judge(self.panel, origins, self.horizon, pretrained) if len(origins.series) else None

    def _tuning(self, size: int) -> Training:
        steps = self.training.steps or int(np.clip(size**0.5 / 2, 30, _MOST_TUNING_STEPS))
        return replace(self.training, steps=steps, learning_rate=tuning.RATE)

    def _tune(
        self, ensemble: Ensemble, judge: Judge, limits: np.ndarray, size: int
    ) -> tuple[Ensemble, torch.Tensor, list[Check]]:
        """Train the pretrained network further, and go as far toward the result as the held-out steps bear out."""
        start, training = ensemble.pretrained, self._tuning(size)
        tuned, checks = tuning.tuned(start, self.panel, limits, training, self.run)
        full = judge.quantiles(tuned)
        gains = {share: judge.gain(judge.start.lerp(full, share), judge.start) for share in (0.5, 1.0)}
        share = self.run.ranks.agree(max(gains, key=lambda share: gains[share][0]) * (gains[0.5][1] > 1))
        if not share:
            return ensemble, judge.start, checks
        finished = tuning.tuned(tuned, self.panel, self.panel.lengths, _gentler(training), self.run)[0]
        return (
            replace(ensemble, pretrained=tuning.between(start, finished, share), tuned=True),
            judge.start.lerp(full, share),
            checks,
        )


def _gentler(training: Training) -> Training:
    """The steps that take in the latest data, after the first ones have been judged on it."""
    return replace(training, steps=max(1, (training.steps or 0) // 2), learning_rate=tuning.RATE / 2)
