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
from recurra.forecasting.predictors.regression.terms import is_quantity
from recurra.forecasting.predictors.runner import chunks
from recurra.forecasting.predictors.steps import PanelSteps
from recurra.store.records import stored
from recurra.training.blas import one_blas_thread

_SMALLEST_FACTOR = 0.02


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
        with one_blas_thread():
            targets = tuple(map(fitter.fit, range(panel.y.shape[1])))
        parts = {part for each in targets for part in each.parts}
        supplied = dict.fromkeys([*panel.roles.future, *(event.name for event in panel.schema.events)])
        return cls(targets, tuple(name for name in supplied if name not in parts)) if parts else None

    def has_quantities(self) -> bool:
        """Whether a numeric covariate that is no flag has an effect."""
        return any(is_quantity(term) for each in self.targets for term in each.terms)

    def without_quantities(self) -> Self | None:
        """The same without those effects, or None if no other is left."""
        targets = tuple(each.without_quantities() for each in self.targets)
        return replace(self, targets=targets) if any(each.parts for each in targets) else None

    def description(self) -> str:
        """What has an effect, in a phrase."""
        return f"a regression on {listing(dict.fromkeys(part for each in self.targets for part in each.parts))}"

    def notes(self) -> list[str]:
        """Sentences for `notes_`."""
        message = f"No effect of {listing(self.unused)} could be told from chance, so the regression leaves it out."
        return [message] if self.unused else []

    def effects(self, state: State) -> tuple[Tensor, Tensor]:
        """The `(batch, time, targets)` factors and amounts, from what `advance` returned."""
        factors, amounts = ([state[part.keys[key]] for part in self.parts] for key in ("factors", "amounts"))
        return torch.stack(factors, dim=2), torch.stack(amounts, dim=2)

    def restoration(self, state: State, ahead: Steps, like: Tensor) -> Restoration:
        """That of the steps ahead, in the `(batch, targets, horizon)` shape of `like`."""
        found = [
            cast(TargetEffects, part.predictor).restoration(*part.given(state, ahead), like[:, 0])
            for part in self.parts
        ]
        return Restoration(*(torch.stack(each, dim=1) for each in zip(*found, strict=True)))

    def predict(self, state: State, ahead: Steps) -> Distribution:
        """What the effects make of an adjusted value of 1."""
        found = [part.predict(state, ahead) for part in self.parts]
        means, quantiles, probabilities = zip(*found, strict=True)
        return Distribution(torch.cat(means, dim=1), torch.cat(quantiles, dim=1), probabilities[0])

    def effects_in(self, panel: Panel) -> tuple[Tensor, Tensor]:
        """The `(rows, targets)` factors and amounts at all the rows of a panel."""
        offsets, lengths = panel.grid.offsets, np.diff(panel.grid.offsets)
        found = np.zeros((2, *panel.y.shape))
        for series, first, steps, state in chunks(self, PanelSteps(self.reads, panel), lengths):
            positions = first + np.arange(steps.y.shape[1])
            inside = positions < lengths[series, None]
            found[:, (offsets[series, None] + positions)[inside]] = torch.stack(self.effects(state)).numpy()[:, inside]
        return torch.from_numpy(found[0]), torch.from_numpy(found[1])

    def applied(self, panel: Panel) -> Panel:
        """The panel with the effects taken out of its targets."""
        y = _adjusted(torch.tensor(panel.y), *self.effects_in(panel)).numpy()
        values = panel.grid.values | dict(zip(panel.roles.targets, y.T, strict=True))
        adjusted = panel.with_grid(replace(panel.grid, values=values))
        adjusted.lengths = panel.lengths  # a series may end on closed steps
        return adjusted

    def without_effects(self, panel: Panel) -> tuple[Panel, tuple[bool, ...]]:
        return self.applied(panel), tuple(each.multiplicative and bool(each.terms) for each in self.targets)


def _adjusted(y: Tensor, factors: Tensor, amounts: Tensor) -> Tensor:
    """The values without their effects. A step that is closed, or nearly, says nothing of the level and is missing."""
    return y / factors.where(factors > _SMALLEST_FACTOR, torch.nan) - amounts


def restored(forecast: Distribution, restoration: Restoration) -> Distribution:
    """A forecast of adjusted values with the effects put back, and widened by their standard errors."""
    factors, amounts, relative_errors, errors = (each[..., None] for each in restoration)
    median = forecast.at((0.5,)).quantiles
    scores = torch.special.ndtri(torch.tensor(forecast.probabilities, dtype=torch.float64))
    widenings = (relative_errors * median.abs() + errors) * scores
    offsets = ((forecast.quantiles - median).square() + widenings.square()).sqrt() * scores.sign()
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
        adjusted = _adjusted(steps.y, *self.regression.effects(own))
        return regression.named(own) | inner.advance(state, steps._replace(y=adjusted))

    def predict(self, state: State, ahead: Steps) -> Distribution:
        regression, inner = self.parts
        forecast = inner.predict(state, ahead)
        effects = cast(Regression, regression.predictor)
        return restored(forecast, effects.restoration(*regression.given(state, ahead), forecast.mean))

    def ready(self, state: State, steps: Steps) -> Tensor | None:
        return self.parts[1].ready(state, steps)
