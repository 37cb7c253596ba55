"""`Forecaster`: an ensemble of networks with calibrated intervals."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from recurra.data.panel import Panel
from recurra.errors import InputError, counted, listing, require_choice, require_counts
from recurra.estimator import rebuilt
from recurra.forecasting.anchor import Anchor
from recurra.forecasting.calibration import independent_cases
from recurra.forecasting.encoding import Encoding
from recurra.forecasting.features import Features
from recurra.forecasting.fitting import Span
from recurra.forecasting.learning import Learned, Learner, build_network
from recurra.forecasting.live_forecaster import LiveForecaster
from recurra.forecasting.losses import LOSSES
from recurra.forecasting.model import Model, Origins
from recurra.forecasting.naive import Naive, relative_change
from recurra.forecasting.plan import Split, default_lags, most_origins, split_by_time
from recurra.forecasting.validation import Validation
from recurra.networks.specifications import Network, Recurrent
from recurra.store.records import stored
from recurra.training.loop import history_of
from recurra.training.run import running
from recurra.training.settings import Training

STRATEGIES = ("sequence", "direct", "recursive", "encoder-decoder")
_CASES_TO_JUDGE = 60  # independent ones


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
        intervals: Their width is "learned", or the spread of Monte Carlo "dropout". Either is then
            calibrated on held-out origins.
        fallback: Whether to lean toward simple rules as far as held-out data shows no gain over them.
        nonnegative: Whether a series that has never been negative gets no negative forecast or bound.

    Attributes:
        history_: The training and validation loss over the steps.
        device_: Where it was trained.
    """

    _uses = ("past", "future", "static")
    _stored = ("encoding", "anchor", "window")
    learned_: Learned | None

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
        return self.learned_.trust if self.learned_ else 0.0

    def _check(self, panel: Panel) -> None:
        require_choice("loss", self.loss, LOSSES)
        require_choice("intervals", self.intervals, ("learned", "dropout"))
        for name, choices in (("strategy", STRATEGIES), ("transform", ("log",))):
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), choices)
        require_counts(
            **{name: n for name in ("block", "window", "lags", "difference") if (n := getattr(self, name)) is not None}
        )
        _require_sizes(season=self.season_, lags=self.lags, window=self.window)
        if self.block is not None and (self.strategy != "recursive" or self.block > self.horizon):
            raise InputError("block is for strategy='recursive', and cannot be longer than the horizon.")
        if self.strategy == "recursive" and panel.roles.past:
            raise InputError(
                "The recursive strategy needs every input ahead, but the past columns "
                f"{listing(panel.roles.past)} are not "
                "forecast. Make them targets too, or choose another strategy."
            )
        if self.loss == "quantile" and not self.levels_:
            raise InputError("The quantile loss learns the bounds of `levels`, so it needs at least one.")
        self._require_steps(panel, max(4, self.horizon + 2 + (self.difference or 0)))

    def _fit(self, whole: Panel) -> None:
        self._check(whole)
        panel, season = whole.sample(), self.season_
        if panel.lengths.max() < 2 * season + (self.difference or 0):
            self.notes_.append(f"No series has two seasons of {season} steps, so the season is not used.")
            season = 1
        lags = self.lags or default_lags(panel, season, self.horizon)
        self.encoding_ = encoding = Encoding.fit(
            panel, season, lags, log=self.transform == "log", difference=self.difference or 0, calendar=self.calendar
        )
        self.relative_change_, lengths = relative_change(panel), panel.lengths
        features = Features(encoding, panel, lengths, self.horizon)

        # Rules are judged where their lags are mostly real, if that leaves enough origins.
        settled = Span(np.maximum(encoding.fewest_steps - 1, np.minimum(encoding.reach, lengths // 3)), lengths)
        origins = settled.spaced(most_origins(self.horizon, encoding.targets))
        self.anchor_ = Anchor.fit(features, origins, self.levels_, squared=self.loss == "mse")
        with running(self, lambda: whole.identity) as run:
            learner = Learner(self, whole, features, self._split, run, self.window)
            self.learned_ = learner.learn() if len(learner.split.earlier) and len(learner.split.later) else None
        self._record(learner, panel)

    def _split(self, panel: Panel, after: int | None = None) -> Split:
        """With `after`, at most half the steps after that unit are held out."""
        most = None if after is None else ((panel.ends - after) // panel.axis.step).clip(min=0) // 2
        return split_by_time(panel.lengths, self.encoding_, self.horizon, self.training.validation, most)

    def _record(self, learner: Learner, panel: Panel) -> None:
        self.window_, self.device_ = learner.window, learner.run.device
        self.history_ = history_of(learner.checks)
        if learner.held_out:
            self._validation = Validation.of(panel, *learner.held_out)
        if self.trust_ < 0.65:
            self.notes_.append(
                f"Held-out data shows {'little' if self.trust_ else 'no'} sure gain from the network, so "
                f"{1 - self.trust_:.0%} of the forecast comes from simple rules such as naive and seasonal naive."
            )

    def train_further(self, data: Any) -> Self:
        """Go on training on newer data, which should hold the history too. The scaling and vocabularies stay.

        If it has enough steps that the model has not seen, the intervals are calibrated anew on the latest of them.
        """
        self._require_fitted()
        whole = self._matching(data)
        if self.learned_ is None:
            return self.fit(whole)
        self._require_steps(panel := whole.sample(), self.encoding_.fewest_steps + 1)
        split = (splitter := partial(self._split, after=self.end_))(panel)
        judge = (
            bool(len(split.earlier)) and independent_cases(split.later.spaced(20_000), self.horizon) >= _CASES_TO_JUDGE
        )
        with self._refitted(copy.copy(self)) as model, running(self, lambda: (whole.identity, self.history_)) as run:
            validation = self.validation_
            model._adopt(whole)
            model._validation, model.end_ = validation, max(self.end_, model.end_)
            features = Features(self.encoding_, panel, panel.lengths, self.horizon)
            learner = Learner(model, whole, features, splitter, run, self.window_)
            model.learned_ = learner.resume(self.learned_, judge)
            model._record(learner, panel)
            if not judge:
                model.notes_.append(
                    "There are too few new steps to calibrate on, so the intervals keep their calibration."
                )
        return self

    def live(self) -> LiveForecaster:
        return LiveForecaster(self)

    def _fitted(self) -> dict[str, Any]:
        fitted = super()._fitted() | {"history": self.history_.to_numpy(float), "learned": None}
        if self.learned_:
            network = self.learned_.ensemble.network
            fitted["learned"] = replace(self.learned_, ensemble=replace(self.learned_.ensemble, network=None))  # type: ignore[arg-type]
            fitted |= {"layout": network.layout, "weights": network.state_dict()}
        return fitted

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        self.learned_, self.device_ = fitted["learned"], "cpu"
        self.history_ = history_of(fitted["history"])
        _require_sizes(season=self.encoding_.season, lags=self.encoding_.lags, window=self.window_)
        if self.learned_:
            weights = fitted["weights"]
            make = partial(
                build_network, self.network, fitted["layout"], self.encoding_, weights["anchor"], self.window_
            )
            self.learned_.ensemble.network = rebuilt(make, weights)

    def _forecast(self, panel: Panel, origins: Origins) -> np.ndarray:
        lengths = np.zeros(len(panel), int)
        np.maximum.at(lengths, origins.series, origins.places + 1)
        features = Features(self.encoding_, panel, lengths, self.horizon)
        anchored = self.anchor_.forecast(features, origins)
        values = self.anchor_.with_bounds(anchored.point, anchored.noise)
        if self.learned_ and self.trust_:
            values = self.learned_.blend(values, anchored.spread, *self.learned_.ensemble.run(features, origins))
        values = self.encoding_.inverse(values)
        if (short := origins.places + 1 < (fewest := self.encoding_.fewest_steps)).any():
            values[short] = Naive.standing_in(self, 1)._forecast(panel, origins.select(short))
            self._warn_of_fallback(panel, origins.series[short], f"with fewer than {counted(fewest, 'step')}")
        return values


def _require_sizes(**sizes: int | None) -> None:
    for name, size in sizes.items():
        if (size or 0) > (most := 10_000 if name == "window" else 2000):
            raise InputError(f"{name} is {size:,} steps, but can be at most {most:,}. Aggregate to a longer freq.")
