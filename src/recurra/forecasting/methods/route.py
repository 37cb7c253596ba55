"""`Route`: the pretrained network and its corrector, after one regression."""

from dataclasses import replace

import numpy as np
import torch

from recurra.data.panel import Panel
from recurra.forecasting.methods.split import ForwardSplit
from recurra.forecasting.methods.weights import Weigher
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.corrector.covariates import Covariates
from recurra.forecasting.predictors.corrector.errors import PastErrors
from recurra.forecasting.predictors.corrector.linear import linear_correction
from recurra.forecasting.predictors.corrector.predictor import Corrected, Reader
from recurra.forecasting.predictors.corrector.training import corrections, linear_coefficients, teach, untrained
from recurra.forecasting.predictors.neural.settings import Settings
from recurra.forecasting.predictors.pretrained.predictor import Pretrained
from recurra.forecasting.predictors.regression.predictor import Regressed, Regression
from recurra.training.loop import Check
from recurra.training.run import Run

_ORIGINS_TO_TRAIN, _ORIGINS_TO_CALIBRATE = 3000, 300  # at most, of all series and targets together


class Route:
    """Trains a corrector on the earlier data, and weighs it on the later.

    Args:
        adjusted: The panel without the effects of the `regression`.

    Attributes:
        corrector: None unless it helped on the later data.
        factors: The calibration of the intervals, below the median and above it.
        checks: The losses of the corrector's training.
    """

    def __init__(
        self,
        regression: Regression | None,
        adjusted: Panel,
        pretrained: Pretrained,
        split: ForwardSplit,
        settings: Settings,
        run: Run,
    ) -> None:
        self.regression = regression
        self.corrector: Corrected | None = None
        self.factors = 1.0, 1.0
        self.checks: list[Check] = []
        self._panel, self._training, self._run = adjusted, settings.training, run
        self._reader = Reader(pretrained, Covariates.fit(adjusted, pretrained.cycles, settings.calendar))

        origins = split.origins(_ORIGINS_TO_TRAIN if split.trains else _ORIGINS_TO_CALIBRATE)
        if not len(origins.series):
            return
        self._errors = PastErrors.of(self._reader, adjusted, origins, run.generator)
        self._learned, later = split.rows(self._errors)
        if split.trains and len(self._learned) and len(later):
            self._validate(self._errors.select(later))
        if self.corrector is None and len(self._errors.series):
            self.factors = self._weigher(self._errors).factors(torch.zeros(3))

    def _validate(self, validation: PastErrors) -> None:
        pretrained, covariates, run = self._reader.pretrained, self._reader.covariates, self._run
        network = untrained(self._errors, covariates, self._training)
        self.checks = teach(network, self._errors, self._learned, validation, self._training, run)
        coefficients = linear_coefficients(self._errors, self._learned)
        parts = linear_correction(validation.inputs, coefficients), corrections(network, validation)
        weigher = self._weigher(validation)
        trust = run.ranks.agree(weigher.trust(*parts))
        if trust is not None:
            self.corrector = Corrected(pretrained, covariates, coefficients, network, trust)
            self.factors = run.ranks.agree(weigher.factors(trust.correction(*parts)))

    def _weigher(self, errors: PastErrors) -> Weigher:
        times = self._panel.units(errors.series, errors.origins) // self._panel.axis.step
        return Weigher(errors, times, self._reader.pretrained.horizon)

    def learn_from_all(self) -> None:
        """Train the corrector further, on the later data too, for half as long as did best before."""
        if self.corrector is None:
            return
        errors, run = self._errors, self._run
        best = min(self.checks, key=lambda check: check.validation_loss).step
        everything = np.arange(len(errors.series))
        teach(self.corrector.network, errors, everything, None, replace(self._training, steps=-(-best // 2)), run)
        self.corrector.coefficients = run.ranks.agree(linear_coefficients(errors, everything))

    def predictor(self) -> Predictor:
        """All of it, as it stands."""
        inner = self.corrector or self._reader.pretrained
        return Regressed(self.regression, inner) if self.regression else inner
