"""`Forecaster`: the default around the pretrained network, or a network of the user's choice."""

import copy
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Self

from recurra.data.panel import Panel
from recurra.errors import InputError
from recurra.forecasting.methods.default import MADE_OF, DefaultMethod
from recurra.forecasting.methods.named import NamedMethod, composition, network_share
from recurra.forecasting.methods.result import FitResult
from recurra.forecasting.model import Model
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.predictors.base import Predictor
from recurra.forecasting.predictors.censored import demand_of
from recurra.forecasting.predictors.combining import Fallback
from recurra.forecasting.predictors.default import DefaultPredictor
from recurra.forecasting.predictors.limits import Bounds
from recurra.forecasting.predictors.neural.settings import Settings
from recurra.networks.specifications import Network, Recurrent
from recurra.store.records import stored
from recurra.training.loop import history_of
from recurra.training.run import Run, running
from recurra.training.settings import Training

# The settings that shape the trained network, with their defaults. Changing one asks for that network alone.
_OF_THE_NETWORK = {
    "network": None,
    "strategy": None,
    "block": None,
    "window": None,
    "lags": None,
    "transform": None,
    "difference": None,
    "intervals": "learned",
    "fallback": True,
}


@stored("forecaster")
class Forecaster(Model):
    """Forecasts one or many series with neural networks. Only `horizon` is needed.

    By default it starts from the pretrained network, and adds a regression and a corrector trained on the data
    where they help. With a `network`, or any of the settings from `strategy` to `fallback` other than `calendar` and
    `loss="mae"`, it trains that network alone.

    Args:
        horizon: Steps to forecast.
        network: `Recurrent`, `WaveNet`, `Dense`, `Linear`, or your own module.
        training: How long and how to train. With `Training(steps=0)`, the default skips its training.
        season: Steps per cycle, or a list of them; inferred if None.
        levels: The levels of the prediction intervals, in per cent.
        seed: The random seed.
        strategy: "sequence" takes the loss at every step of a window, and "direct" at its last.
            "recursive" learns `block` steps and feeds its forecasts back. "encoder-decoder" unrolls
            a second recurrent layer over the horizon. If None, "sequence" for a causal network and
            otherwise "direct".
        block: Steps that the recursive strategy forecasts at a time.
        window: The number of steps in a training window.
        lags: How many recent seasonal differences each step sees, besides the last season's values.
        loss: "mae", "mse", "huber" or "quantile". With one of these, `forecast` is what the loss asks for: the median
            under "mae". If None, `forecast` is the mean.
        calendar: Whether the dates are read, for the time of day and of year, the weekday and special days.
        transform: "log" to model the targets' logarithm.
        difference: A lag at which to difference the targets.
        intervals: How their width is estimated: "learned", or by Monte Carlo "dropout". Either is then
            calibrated on held-out origins.
        fallback: Whether to blend in simple rules, such as seasonal naive, where validation shows that they help.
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
        self.horizon = horizon
        self.network = network
        self.training = training
        self.season = season
        self.levels = levels
        self.seed = seed
        self.strategy = strategy
        self.block = block
        self.window = window
        self.lags = lags
        self.loss = loss
        self.calendar = calendar
        self.transform = transform
        self.difference = difference
        self.intervals = intervals
        self.fallback = fallback
        self.nonnegative = nonnegative
        self.bounds = bounds
        self.cumulative = cumulative
        self.hierarchy = hierarchy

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
        return network_share(self.predictor_) if isinstance(self.predictor_, Fallback) else 1.0

    @property
    def composition_(self) -> str:
        """What the forecast is made of, in a phrase."""
        if isinstance(self.predictor_, Fallback):
            return composition(self.predictor_)
        return self.notes_[0].removeprefix(MADE_OF).removesuffix(".")

    @property
    def _means(self) -> bool:
        return self.loss is None and not isinstance(self.predictor_, DefaultPredictor)

    @property
    def _is_default(self) -> bool:
        untouched = all(getattr(self, name) == value for name, value in _OF_THE_NETWORK.items())
        return untouched and self.loss in (None, "mae")

    def _settings(self) -> Settings:
        given = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        network = Recurrent("lstm") if self.network is None else self.network
        return replace(given, levels=self.levels_, network=network, loss="mae" if self.loss is None else self.loss)

    def _fit(self, panel: Panel) -> Predictor:
        settings = self._settings()
        settings.check(panel)
        with running(self, lambda: panel.identity) as run:
            if self._is_default:
                default = DefaultMethod(settings, self._given_seasons(), self._infers_floor, self.loss == "mae", run)
                result = default.fit(panel)
            else:
                result = self._named(run).fit(panel, inferred_season=self.season is None)
            self._keep(result, run)
        return self.predictor_

    def _named(self, run: Run) -> NamedMethod:
        return NamedMethod(self._settings(), self.season_, self._require_steps, run)

    def _keep(self, result: FitResult, run: Run) -> None:
        self.predictor_ = result.predictor
        self.season_ = result.season
        self._validation = result.validation
        self.history_ = history_of(result.checks)
        self.device_ = run.device
        self.notes_ += result.notes

    def train_further(self, data: object) -> Self:
        """Go on training on newer data, which is joined to the history. The default is simply fitted again.

        A named network keeps its scaling and vocabularies. If there are enough steps that it has not seen, its
        intervals are calibrated anew on the latest of them.
        """
        panel = self._joined(data)
        if not isinstance(self.predictor_, Fallback) or self.history_.empty:
            return self.fit(panel)
        with self._refitted(copy.copy(self)) as model, running(self, lambda: (panel.identity, self.identity())) as run:
            validation = self.validation_
            model._adopt(panel)
            result = model._named(run).train_further(demand_of(panel), self.predictor_, self.end_)
            model._keep(result, run)
            # The earlier fit's figures stay where the new data was too short to give any.
            model._validation = model._validation or validation
            if model.history_.empty:
                model.history_ = self.history_
            model.end_ = max(self.end_, model.end_)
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
        return super().pipeline(predictor, stepwise=stepwise)

    def _fitted(self) -> dict:
        return super()._fitted() | {"history": self.history_.to_numpy(float)}

    def _restore(self, fitted: dict) -> None:
        super()._restore(fitted)
        self.history_ = history_of(fitted["history"])
        self.device_ = "cpu"
