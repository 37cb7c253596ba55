"""`Route`: the pretrained network and its corrector, after one regression."""

from dataclasses import replace

import numpy as np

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

_ORIGINS_TO_TRAIN = 3000  # at most, of all series and targets together


class Route:
    """Trains a corrector on the earlier data, and weighs it on the later.

    Args:
        adjusted: The panel without the effects of the `regression`.

    Attributes:
        corrector: None unless it helped on the later data.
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
        self.checks: list[Check] = []
        self._pretrained, self._training, self._run = pretrained, settings.training, run
        if not split.trains:
            return
        covariates = Covariates.fit(adjusted, pretrained.cycles, settings.calendar)
        origins = split.origins(_ORIGINS_TO_TRAIN)
        self._errors = PastErrors.of(Reader(pretrained, covariates), adjusted, origins, run.generator)
        earlier, later = split.rows(self._errors)
        if len(earlier) and len(later):
            self._train(adjusted, covariates, earlier, self._errors.select(later))

    def _train(self, panel: Panel, covariates: Covariates, rows: np.ndarray, validation: PastErrors) -> None:
        network = untrained(self._errors, covariates, self._training)
        self.checks = teach(network, self._errors, rows, validation, self._training, self._run)
        coefficients = linear_coefficients(self._errors, rows)
        parts = linear_correction(validation.inputs, coefficients), corrections(network, validation)
        times = panel.units(validation.series, validation.origins) // panel.axis.step
        trust = self._run.ranks.agree(Weigher(validation, times, self._pretrained.horizon).trust(*parts))
        if trust is not None:
            self.corrector = Corrected(self._pretrained, covariates, coefficients, network, trust)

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
        inner = self.corrector or self._pretrained
        return Regressed(self.regression, inner) if self.regression else inner
