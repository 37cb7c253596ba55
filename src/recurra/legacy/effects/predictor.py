"""`Adjusted`: forecasts a series without its known effects, and then puts those of the steps ahead back."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from recurra.data.panel import Panel
from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, Reads, State, Steps
from recurra.forecasting.predictors.combining import Composite
from recurra.forecasting.predictors.runner import chunks
from recurra.forecasting.predictors.steps import PanelSteps
from recurra.forecasting.predictors.tensors import fill_forward
from recurra.legacy.effects.effects import Effects
from recurra.legacy.effects.terms import LAGS, Covariate, Lagged, Number, earlier
from recurra.store.records import stored


@stored("adjustment")
@dataclass(eq=False)
class Adjustment(Predictor):
    """Takes each target's effects out of its values, which it keeps as the history "adjusted".

    A missing value of a numeric covariate takes the last one that was known. A step at which a series is closed,
    so that its factor is 0, says nothing of the level and counts as missing.

    Attributes:
        effects: For each target; None if nothing has an effect on it.
        vocabularies: The labels of each categorical `future` column.
        series: The names of the series that have coefficients of their own.
    """

    effects: tuple[Effects | None, ...]
    vocabularies: dict[str, list[str]]
    series: tuple[str, ...]

    def __post_init__(self) -> None:
        terms = [term for each in self.effects if each for term in each.terms]
        names = dict.fromkeys(term.name for term in terms if isinstance(term, Covariate))
        self._numbers = [name for name in names if name not in self.vocabularies]
        labels = {name: self.vocabularies[name] for name in names if name in self.vocabularies}
        closing = (i for i, each in enumerate(self.effects) if each and each.closing_days is not None)
        self._defied = {target: f"defied{target}" for target in closing}
        self._lagged = list(dict.fromkeys(term.name for term in terms if isinstance(term, Lagged)))
        self.histories = frozenset(["adjusted", *self._defied.values(), *["recent"] * bool(self._lagged)])
        plain = [term.term if isinstance(term, Lagged) else term for term in terms]
        self.reads = Reads(
            future=(*self._numbers, *labels),
            vocabularies=labels,
            series=self.series,
            clock=any(not isinstance(term, Covariate) for term in terms),
            ranges={term.name: term.familiar for term in plain if isinstance(term, Number)},
        )

    def blank(self) -> State:
        sizes = {"adjusted": (0, len(self.effects)), "last": (1, len(self._numbers)), "known": (1, len(self._numbers))}
        sizes |= dict.fromkeys(self._defied.values(), (1, 1))
        if self._lagged:  # the values, and then whether each is known
            sizes["recent"] = LAGS, 2 * len(self._lagged)
        return {key: torch.zeros(size, dtype=torch.float64) for key, size in sizes.items()}

    def calendar_parts(self) -> tuple[str, ...]:
        terms = [term for each in self.effects if each for term in each.terms if not isinstance(term, Covariate)]
        return tuple(dict.fromkeys(part for term in terms for part in term.parts))

    def without(self, parts: frozenset[str], columns: frozenset[str]) -> "Adjustment":
        effects = []
        for each in self.effects:
            if each:
                on = [isinstance(term, Covariate) or part not in parts for term in each.terms for part in term.parts]
                each = replace(each, coefficients=each.coefficients * on, variances=each.variances * on)
            effects.append(each)
        return replace(self, effects=tuple(effects))

    def without_effects(self, panel: Panel) -> tuple[Panel, tuple[bool, ...]]:
        return self.applied(panel), tuple(bool(each and each.multiplicative) for each in self.effects)

    def workload(self) -> tuple[int, int]:
        columns = sum(len(each.parts) for each in self.effects if each)
        return 2 * columns, 50 * columns

    def _with_earlier(self, columns: dict[str, Tensor], state: State) -> dict[str, Tensor]:
        values, known = state["recent"].chunk(2, dim=2)
        return columns | dict(
            zip(map(earlier, self._lagged), values.where(known > 0, torch.nan).unbind(2), strict=True)
        )

    def advance(self, state: State, steps: Steps) -> State:
        columns, adjusted = steps.columns, []
        if self._numbers:
            latest = torch.stack([columns[name] for name in self._numbers], dim=2)
            filled = fill_forward(torch.where(state["known"] > 0, state["last"], torch.nan), latest)[:, 1:]
            columns = columns | dict(zip(self._numbers, filled.unbind(2), strict=True))
            state = state | {"last": filled[:, -1:].nan_to_num(), "known": (~filled[:, -1:].isnan()).double()}
        if self._lagged:
            columns, latest = self._with_earlier(columns, state), torch.stack([columns[n] for n in self._lagged], dim=2)
            latest = torch.cat([latest.nan_to_num(), (~latest.isnan()).double()], dim=2)
            state = state | {"recent": torch.cat([state["recent"], latest], dim=1)}
        for target, (y, effects) in enumerate(zip(steps.y.unbind(2), self.effects, strict=True)):
            if effects:
                design = effects.design(columns, steps.clock)
                if (closing := effects.closing_days) is not None:
                    key = self._defied[target]
                    state = state | {key: _tallied(state[key], y, (design * closing).sum(dim=2) > 0)}
                    design = _reopened(design, closing, state[key][:, 1:])
                total = effects.total(design, steps.series)
                y = y / total.where(total > 0, torch.nan) if effects.multiplicative else y - total
            adjusted.append(y)
        return state | {"adjusted": torch.stack(adjusted, dim=2)}

    def predict(self, state: State, ahead: Steps) -> Distribution:
        """The effects of the steps ahead, as factors or amounts, with their uncertainty."""
        found, columns = [], self._with_earlier(ahead.columns, state) if self._lagged else ahead.columns
        for target, effects in enumerate(self.effects):
            design = (own := effects or next(filter(None, self.effects))).design(columns, ahead.clock)
            if effects and (closing := effects.closing_days) is not None:
                design = _reopened(design, closing, state[self._defied[target]])
            both = torch.stack([own.total(design, ahead.series), own.variance(design, ahead.series).sqrt()])
            found.append(both if effects else torch.zeros_like(both))
        return Distribution.normal(*torch.stack(found, dim=2).unbind(0))

    def applied(self, panel: Panel) -> Panel:
        """The panel with the effects taken out of its targets."""
        y, offsets = panel.y.copy(), panel.grid.offsets
        for series, first, steps, state in chunks(self, PanelSteps(self.reads, panel), panel.lengths):
            positions = first + np.arange(steps.y.shape[1])
            inside = positions < panel.lengths[series, None]
            y[(offsets[series, None] + positions)[inside]] = state["adjusted"].numpy()[inside]
        values = panel.grid.values | dict(zip(panel.roles.targets, y.T, strict=True))
        adjusted = panel.with_grid(replace(panel.grid, values=values))
        adjusted.lengths = panel.lengths  # a series may end on closed steps
        return adjusted


def _tallied(tally: Tensor, y: Tensor, closed: Tensor) -> Tensor:
    """A `(batch, 1, 1)` tally, continued. It rises with each value on a closed day, and falls slowly with each 0."""
    totals = (((y > 0).double() - (y == 0).double() / 4) * closed)[..., None].cumsum(dim=1) + tally
    lowest = totals.cummin(dim=1).values if int(y.shape[1]) > 1 else totals
    return torch.cat([tally, totals - lowest.clamp(max=0)], dim=1)


def _reopened(design: Tensor, closing: Tensor, tally: Tensor) -> Tensor:
    """The design without the calendar's closures, for series that have shown that they do not keep to them."""
    return design * ~((tally >= 2) & closing)


@stored("adjusted")
@dataclass(eq=False)
class Adjusted(Composite):
    """The forecast of `inner` for the adjusted values, with the effects put back and their uncertainty added."""

    adjustment: Adjustment
    inner: Predictor

    def __post_init__(self) -> None:
        super().__init__({"effects": self.adjustment, "inner": self.inner})
        factors = [bool(each and each.multiplicative) for each in self.adjustment.effects]
        self._multiplies = torch.tensor(factors).view(-1, 1)

    def advance(self, state: State, steps: Steps) -> State:
        effects = self.parts[0].advance(state, steps)
        return effects | self.parts[1].advance(state, steps._replace(y=effects["effects.adjusted"]))

    def predict(self, state: State, ahead: Steps) -> Distribution:
        effects, (point, quantiles, probabilities) = (part.predict(state, ahead) for part in self.parts)
        factor, amount = torch.where(self._multiplies, effects.mean, 1), torch.where(self._multiplies, 0, effects.mean)
        median = quantiles[..., probabilities.index(0.5)]
        doubt = (effects.quantiles[..., 1] - effects.mean) * torch.where(self._multiplies, median.clamp(min=0), 1)
        scores = torch.special.ndtri(torch.tensor(probabilities, dtype=torch.float64))
        offsets = (
            (quantiles - median[..., None]).square() + (doubt[..., None] * scores).square()
        ).sqrt() * scores.sign()
        quantiles = (median[..., None] + offsets) * factor[..., None] + amount[..., None]
        return Distribution(point * factor + amount, quantiles, probabilities)

    def ready(self, state: State, steps: Steps) -> Tensor | None:
        return self.parts[1].ready(state, steps)
