"""`DefaultMethod`: regress, forecast, correct and weigh."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from recurra.data.panel import Panel
from recurra.forecasting.methods.result import FitResult
from recurra.forecasting.methods.split import ForwardSplit
from recurra.forecasting.methods.weights import Weigher
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.calibrated import Calibrated
from recurra.forecasting.predictors.corrector.covariates import Covariates
from recurra.forecasting.predictors.corrector.errors import PastErrors
from recurra.forecasting.predictors.corrector.linear import linear_correction
from recurra.forecasting.predictors.corrector.predictor import Corrected, Reader
from recurra.forecasting.predictors.corrector.training import corrections, linear_coefficients, trained
from recurra.forecasting.predictors.neural.encoding import require_steps_within
from recurra.forecasting.predictors.neural.settings import Settings
from recurra.forecasting.predictors.pretrained.predictor import Pretrained
from recurra.forecasting.predictors.regression.predictor import Regressed, Regression
from recurra.forecasting.predictors.seasons import LONGEST_SEASON, Seasons
from recurra.forecasting.predictors.steps import vocabularies_of
from recurra.training.loop import Check
from recurra.training.run import Run

MADE_OF = "The forecast comes from "
_ORIGINS_TO_TRAIN, _ORIGINS_TO_CALIBRATE = 5000, 300  # at most, of all series and targets together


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
        panel = panel.sample()
        seasons = Seasons.of(panel, self.given)
        regression = self.run.ranks.agree(Regression.fit(panel, seasons.period, seasons.others, self.settings.calendar))
        adjusted = regression.applied(panel) if regression else panel
        if not self.given:
            seasons = seasons.with_own_cycles(adjusted)
        inner, factors, checks = self._corrected(adjusted, seasons)

        made_of = "the pretrained network" + " and a corrector trained on this data" * isinstance(inner, Corrected)
        notes = []
        if regression:
            made_of, notes = f"{made_of}, with {regression.description()}", regression.notes()
            inner = Regressed(regression, inner)
        vocabularies = vocabularies_of(panel, panel.roles.covariates)
        predictor = Calibrated(inner, factors, self.median, panel.roles, vocabularies)
        return FitResult(predictor, seasons.whole, [f"{MADE_OF}{made_of}.", *notes], checks)

    def _corrected(self, panel: Panel, seasons: Seasons) -> tuple[Predictor, tuple[float, float], list[Check]]:
        """The network with a corrector, if that helps on later data than it learned from; and the calibration."""
        training, horizon = self.settings.training, self.settings.horizon
        pretrained = Pretrained(seasons, panel.y.shape[1], horizon, self.nonnegative)
        reader = Reader(pretrained, Covariates.fit(panel, seasons, self.settings.calendar))
        split = ForwardSplit.of(panel, seasons.period, horizon, training)
        origins = split.origins(_ORIGINS_TO_TRAIN if split.trains else _ORIGINS_TO_CALIBRATE)
        if not len(origins.series):
            return reader.pretrained, (1, 1), []
        errors = PastErrors.of(reader, panel, origins, self.run.generator)
        learned, later = split.rows(errors)
        if not (split.trains and len(learned) and len(later)):
            return reader.pretrained, self._factors(errors, panel), []
        validation = errors.select(later)
        network, checks = trained(errors, learned, validation, reader.covariates, training, self.run)
        linear = linear_correction(validation.inputs, linear_coefficients(errors, learned))
        weigher, parts = self._weigher(validation, panel), (linear, corrections(network, validation))
        trust = self.run.ranks.agree(weigher.trust(*parts))
        if trust is None:
            return reader.pretrained, self._factors(errors, panel), checks
        factors = self.run.ranks.agree(weigher.factors(trust.correction(*parts)))
        best = min(checks, key=lambda check: check.validation_loss).step
        again = replace(training, steps=round(best * len(errors.series) / len(learned)))
        everything = np.arange(len(errors.series))
        network = trained(errors, everything, None, reader.covariates, again, self.run)[0]
        coefficients = self.run.ranks.agree(linear_coefficients(errors, everything))
        return Corrected(reader.pretrained, reader.covariates, coefficients, network, trust), factors, checks

    def _weigher(self, errors: PastErrors, panel: Panel) -> Weigher:
        return Weigher(errors, panel.units(errors.series, errors.origins) // panel.axis.step, self.settings.horizon)

    def _factors(self, errors: PastErrors, panel: Panel) -> tuple[float, float]:
        """The calibration of the pretrained network alone."""
        return self._weigher(errors, panel).factors(torch.zeros(3)) if len(errors.series) else (1, 1)
