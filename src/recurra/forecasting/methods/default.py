"""`DefaultMethod`: regress, forecast, correct and weigh."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from recurra.data.panel import Panel
from recurra.forecasting.methods.result import FitResult
from recurra.forecasting.methods.weights import Weigher
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.calibrated import Calibrated
from recurra.forecasting.predictors.corrector.covariates import Covariates
from recurra.forecasting.predictors.corrector.errors import PastErrors
from recurra.forecasting.predictors.corrector.predictor import Corrected, Reader
from recurra.forecasting.predictors.corrector.training import corrections, trained
from recurra.forecasting.predictors.neural.encoding import require_steps_within
from recurra.forecasting.predictors.neural.plan import Span
from recurra.forecasting.predictors.neural.settings import Settings
from recurra.forecasting.predictors.pretrained.predictor import Pretrained
from recurra.forecasting.predictors.regression.predictor import Regressed, Regression
from recurra.forecasting.predictors.seasons import LONGEST_SEASON, Seasons
from recurra.forecasting.predictors.steps import vocabularies_of
from recurra.training.loop import Check
from recurra.training.run import Run

MADE_OF = "The forecast comes from "
_ORIGINS_TO_TRAIN, _ORIGINS_TO_CALIBRATE = 5000, 300  # at most, of all series and targets together
_FEWEST_ORIGINS = 100  # to train on; from fewer the corrector learns nothing that validation could bear out
_LATEST_STEPS = 30_000
_VALIDATION = 0.25


@dataclass
class DefaultMethod:
    """Fits the four stages of the default, each once and in order.

    Attributes:
        given: The seasons that the user gave.
        nonnegative: Whether a series that has never been negative is taken to stay so.
        median: Whether the point forecast is the median, and not the mean.
    """

    settings: Settings
    given: tuple[int, ...]
    nonnegative: bool
    median: bool
    run: Run

    def fit(self, panel: Panel) -> FitResult:
        require_steps_within(LONGEST_SEASON, season=min(self.given, default=None))
        panel, calendar = panel.sample(), self.settings.calendar
        seasons = Seasons.of(panel, self.given)
        regression = self.run.ranks.agree(Regression.fit(panel, seasons.period, seasons.others, calendar))
        adjusted = regression.applied(panel) if regression else panel
        if not self.given:
            seasons = seasons.with_own_cycles(adjusted)
        pretrained = Pretrained(seasons, panel.y.shape[1], self.settings.horizon, self.nonnegative)
        reader = Reader(pretrained, Covariates.fit(adjusted, seasons, calendar))
        inner, factors, checks = self._corrected(reader, adjusted)

        made_of = "the pretrained network" + " and a corrector trained on this data" * isinstance(inner, Corrected)
        notes = []
        if regression:
            made_of, notes = f"{made_of}, with {regression.description()}", regression.notes()
            inner = Regressed(regression, inner)
        vocabularies = vocabularies_of(panel, panel.roles.covariates)
        predictor = Calibrated(inner, factors, self.median, panel.roles, vocabularies)
        return FitResult(predictor, seasons.whole, [f"{MADE_OF}{made_of}.", *notes], checks)

    def _corrected(self, reader: Reader, panel: Panel) -> tuple[Predictor, tuple[float, float], list[Check]]:
        """The network with a corrector, if that helps on later data than it learned from; and the calibration."""
        training, horizon, lengths = self.settings.training, self.settings.horizon, panel.lengths
        typical = int(np.median(lengths.clip(max=_LATEST_STEPS)))
        held_out = max(round(typical * (training.validation or _VALIDATION)), min(horizon, typical // 2))
        # The first steps of a series are forecast from less history than any later forecast has.
        firsts = np.maximum(lengths - _LATEST_STEPS, np.minimum(lengths // 5, 2 * reader.covariates.period))
        earlier = len(Span(firsts, lengths - held_out)) * panel.y.shape[1]
        trains = earlier >= _FEWEST_ORIGINS if training.steps is None else training.steps > 0 and earlier > 0
        span = Span(firsts if trains else np.maximum(firsts, lengths // 2), lengths)
        origins = span.spaced(1 + (_ORIGINS_TO_TRAIN if trains else _ORIGINS_TO_CALIBRATE) // panel.y.shape[1])
        if not len(origins.series):
            return reader.pretrained, (1, 1), []
        errors = PastErrors.of(reader, panel, origins, self.run.generator)

        # The corrector learns from outcomes up to a cut, and is validated on the origins from there on.
        cuts = lengths[errors.series] - 1 - held_out
        learned, later = np.flatnonzero(errors.origins + errors.steps <= cuts), np.flatnonzero(errors.origins >= cuts)
        if not (trains and len(learned) and len(later)):
            return reader.pretrained, self._factors(errors, panel), []
        validation = errors.select(later)
        network, checks = trained(errors, learned, validation, reader.covariates, training, self.run)
        weigher, correction = self._weigher(validation, panel), corrections(network, validation)
        trust = self.run.ranks.agree(weigher.trust(correction))
        if not any(trust):
            return reader.pretrained, self._factors(errors, panel), checks
        factors = self.run.ranks.agree(weigher.factors(correction * torch.tensor(trust)))
        best = min(checks, key=lambda check: check.validation_loss).step
        again = replace(training, steps=round(best * len(errors.series) / len(learned)))
        network = trained(errors, np.arange(len(errors.series)), None, reader.covariates, again, self.run)[0]
        return Corrected(reader.pretrained, reader.covariates, network, trust), factors, checks

    def _weigher(self, errors: PastErrors, panel: Panel) -> Weigher:
        return Weigher(errors, panel.units(errors.series, errors.origins) // panel.axis.step, self.settings.horizon)

    def _factors(self, errors: PastErrors, panel: Panel) -> tuple[float, float]:
        """The calibration of the pretrained network alone."""
        return self._weigher(errors, panel).factors(torch.zeros(3)) if len(errors.series) else (1, 1)
