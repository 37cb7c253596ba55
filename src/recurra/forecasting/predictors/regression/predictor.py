"""`Regressed`: forecasts series without their known effects, and then puts those of the steps ahead back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.errors import listing
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, State, Steps
from recurra.forecasting.predictors.combining import Composite
from recurra.forecasting.predictors.regression.effects import Restoration, TargetEffects
from recurra.forecasting.predictors.regression.fitting import RegressionFitter
from recurra.forecasting.predictors.runner import chunks
from recurra.forecasting.predictors.steps import PanelSteps
from recurra.store.records import stored


@stored("regression")
@dataclass(eq=False)
class Regression(Composite):
    """The effects of the calendar, the events and the `future` columns on each target.

    Attributes:
        unused: The `future` columns and the events that showed no effect on any target.
    """

    targets: tuple[TargetEffects, ...]
    unused: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__init__({str(number): each for number, each in enumerate(self.targets)})

    @classmethod
    def fit(cls, panel: Panel, period: int, periods: Sequence[int], calendar: bool) -> Self | None:
        """The regression of a panel in memory, or None if nothing has an effect.

        Args:
            period: The steps in the season that each series has of its own, which is left in it.
            periods: Further seasons, in steps, which are taken out.
            calendar: Whether to look for the time of year and for special days besides the named holidays.
        """
        fitter = RegressionFitter(panel, period, periods, calendar)
        targets = tuple(map(fitter.fit, range(panel.y.shape[1])))
        parts = {part for each in targets for part in each.parts}
        supplied = dict.fromkeys([*panel.roles.future, *(event.name for event in panel.schema.events)])
        return cls(targets, tuple(name for name in supplied if name not in parts)) if parts else None

    def trusted(self, share: float) -> Self:
        """This regression with its effects scaled by a share from 0 to 1. Closures stay as they are."""
        return replace(self, targets=tuple(each.trusted(share) for each in self.targets))

    def description(self) -> str:
        """What has an effect, in a phrase."""
        return f"a regression on {listing(dict.fromkeys(part for each in self.targets for part in each.parts))}"

    def notes(self) -> list[str]:
        """Sentences for `notes_`."""
        message = f"No effect of {listing(self.unused)} could be told from chance, so the regression leaves it out."
        return [message] if self.unused else []

    def adjusted(self, state: State) -> Tensor:
        """`(batch, time, targets)`: the values without their effects, from what `advance` returned."""
        return torch.stack([state[part.keys["adjusted"]] for part in self.parts], dim=2)

    def restoration(self, state: State, ahead: Steps, like: Tensor) -> Restoration:
        """That of the steps ahead, in the `(batch, targets, horizon)` shape of `like`."""
        found = [
            cast(TargetEffects, part.predictor).restoration(*part.given(state, ahead), like[:, 0])
            for part in self.parts
        ]
        return Restoration(*(torch.stack(each, dim=1) for each in zip(*found, strict=True)))

    def predict(self, state: State, ahead: Steps) -> Distribution:
        """What the effects make of an adjusted value of 1."""
        times = ahead.clock if ahead.clock is not None else ahead.columns[self.reads.future[0]]
        ones = torch.ones_like(times).double()[:, None].expand(-1, len(self.targets), -1)
        return restored(Distribution.normal(ones, 0 * ones), self.restoration(state, ahead, ones))

    def applied(self, panel: Panel) -> Panel:
        """The panel with the effects taken out of its targets."""
        y, offsets = panel.y.copy(), panel.grid.offsets
        for series, first, steps, state in chunks(self, PanelSteps(self.reads, panel), panel.lengths):
            positions = first + np.arange(steps.y.shape[1])
            inside = positions < panel.lengths[series, None]
            y[(offsets[series, None] + positions)[inside]] = self.adjusted(state).numpy()[inside]
        values = panel.grid.values | dict(zip(panel.roles.targets, y.T, strict=True))
        adjusted = panel.with_grid(replace(panel.grid, values=values))
        adjusted.lengths = panel.lengths  # a series may end on closed steps
        return adjusted

    def without_effects(self, panel: Panel) -> tuple[Panel, tuple[bool, ...]]:
        return self.applied(panel), tuple(each.multiplicative and bool(each.terms) for each in self.targets)


def restored(forecast: Distribution, restoration: Restoration) -> Distribution:
    """A forecast of adjusted values with the effects put back, and widened by their standard errors."""
    factors, amounts, relative_errors, errors = (each[..., None] for each in restoration)
    median = forecast.at((0.5,)).quantiles
    scores = torch.special.ndtri(torch.tensor(forecast.probabilities, dtype=torch.float64))
    doubts = (relative_errors * median.abs() + errors) * scores
    offsets = ((forecast.quantiles - median).square() + doubts.square()).sqrt() * scores.sign()
    mean = (forecast.mean + restoration.amounts) * restoration.factors
    return Distribution(mean, (median + offsets + amounts) * factors, forecast.probabilities)


@stored("regressed")
@dataclass(eq=False)
class Regressed(Composite):
    """The forecast of `inner` for the adjusted values, with the effects and the closures put back."""

    regression: Regression
    inner: Predictor

    def __post_init__(self) -> None:
        super().__init__({"regression": self.regression, "inner": self.inner})

    def advance(self, state: State, steps: Steps) -> State:
        regression, inner = self.parts
        own = self.regression.advance(*regression.given(state, steps))
        return regression.named(own) | inner.advance(state, steps._replace(y=self.regression.adjusted(own)))

    def predict(self, state: State, ahead: Steps) -> Distribution:
        regression, inner = self.parts
        forecast = inner.predict(state, ahead)
        effects = cast(Regression, regression.predictor)
        return restored(forecast, effects.restoration(*regression.given(state, ahead), forecast.mean))

    def ready(self, state: State, steps: Steps) -> Tensor | None:
        return self.parts[1].ready(state, steps)
