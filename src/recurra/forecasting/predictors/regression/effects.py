"""`TargetEffects`: the fitted regression of one target, as it runs over steps."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from recurra.forecasting.distribution import Distribution
from recurra.forecasting.predictors.base import Predictor, Reads, State, Steps
from recurra.forecasting.predictors.regression.closures import Closures
from recurra.forecasting.predictors.regression.measures import Measure
from recurra.forecasting.predictors.regression.response import LARGEST_LOG
from recurra.forecasting.predictors.regression.terms import Covariate, Curve, Given, Term, is_quantity, of_series, reach
from recurra.forecasting.predictors.tensors import fill_forward, known, possibly
from recurra.store.records import stored

_ANY_CODE = (-1, np.inf)  # the range of a column of labels


class Restoration(NamedTuple):
    """How to put effects back: add the `amounts`, and multiply by the `factors`, which are 0 at closed steps.

    Attributes:
        relative_errors, errors: The standard errors of the factors, as shares of them, and those of the amounts.
    """

    factors: Tensor
    amounts: Tensor
    relative_errors: Tensor
    errors: Tensor


@stored("regression.coding")
@dataclass(frozen=True)
class Coding:
    """How series and labels are numbered.

    Attributes:
        series: The names of the series, if there are several.
        vocabularies: The labels of each categorical `future` column, and of the `calendar_column`.
        calendar_column: The static column that names each series' holidays, if there is one.
        calendars: The set of holidays for each label of that column, or else for each series.
    """

    series: tuple[str, ...]
    vocabularies: dict[str, list[str]]
    calendar_column: str | None
    calendars: np.ndarray


@stored("regression.effects")
@dataclass(eq=False)
class TargetEffects(Predictor):
    """The effects on one target. `advance` gives those of its steps, as the "factors" and "amounts" of `Restoration`.

    A numeric covariate that is missing or wild keeps its last value. Where it turns wild the effect is unknown, and
    the amount is NaN.

    Attributes:
        multiplicative: Whether the effects are logarithms of factors, and not amounts to add.
        coefficients: `(series, columns)`.
        variances: `(columns,)`: their uncertainty, as far as it widens a forecast, for an effect of the usual size.
        units: `(series,)`: the size of an added effect of 1.
        measures: Those of the numeric covariates that have an effect.
        parts_off, columns_off: What `without` has switched off.
    """

    target: int
    coding: Coding
    multiplicative: bool
    terms: tuple[Term, ...]
    coefficients: np.ndarray
    variances: np.ndarray
    units: np.ndarray
    measures: dict[str, Measure]
    closures: Closures | None
    parts_off: tuple[str, ...] = ()
    columns_off: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        coding, closing = self.coding, self.closures.terms if self.closures else ()
        self._names = list(dict.fromkeys(term.name for term in self.terms if isinstance(term, Covariate)))
        self._memory = max([1, *(reach(term) for term in self.terms if isinstance(term, Covariate))])
        self._all_terms = *self.terms, *closing
        self._own_variances = self.variances * _relative_sizes(self.coefficients).clip(max=1)
        self._sizes = [len(term.parts) for term in self.terms]
        future = tuple(dict.fromkeys(term.name for term in self._all_terms if isinstance(term, Covariate)))
        clock = any(not isinstance(term, Covariate) for term in self._all_terms)
        static = (coding.calendar_column,) if coding.calendar_column and clock else ()
        self.reads = Reads(
            future=future,
            static=static,
            vocabularies={name: labels for name, labels in coding.vocabularies.items() if name in future + static},
            series=coding.series,
            clock=clock,
            ranges={name: measure.familiar for name, measure in self.measures.items()},
        )
        self.histories = frozenset(self.blank()) & {"factors", "amounts", "recent", "wild", "shifts", "verdicts"}

    @property
    def parts(self) -> list[str]:
        """The names of all that has an effect."""
        return list(dict.fromkeys(part for term in self._all_terms for part in term.parts))

    def calendar_parts(self) -> tuple[str, ...]:
        terms = [term for term in self._all_terms if not isinstance(term, Covariate)]
        return tuple(dict.fromkeys(part for term in terms for part in term.parts))

    def without(self, parts: frozenset[str], columns: frozenset[str]) -> Self:
        return replace(self, parts_off=tuple(parts), columns_off=tuple(columns))

    def without_quantities(self) -> Self:
        """The same without the effects of the numeric covariates that are no flags."""
        kept = [not is_quantity(term) for term in self.terms]
        terms = tuple(compress(self.terms, kept))
        columns = np.repeat(np.array(kept, bool), self._sizes)
        return replace(
            self,
            terms=terms,
            coefficients=self.coefficients[:, columns].copy(),
            variances=self.variances[columns],
            measures={term.name: self.measures[term.name] for term in terms if isinstance(term, Curve)},
        )

    def workload(self) -> tuple[int, int]:
        columns = sum(len(term.parts) for term in self._all_terms) + 8 * len(self._names)
        return 3 * columns + 2, 100 * columns

    def blank(self) -> State:
        """For each covariate, "recent" has its last values and "wild" whether the very last was.

        A series that the model was not fitted on has no median of its own. So "shifts" holds how far its first value
        lay from the usual one, and whether that is known yet.
        """
        sizes: dict[str, tuple[int, ...]] = {"factors": (0,), "amounts": (0,)}
        if count := len(self._names):
            sizes |= {"recent": (self._memory, count), "wild": (1, count), "shifts": (1, 2 * count)}
        state = {key: torch.zeros(size, dtype=torch.float64) for key, size in sizes.items()}
        return state | (self.closures.blank() if self.closures else {})

    def advance(self, state: State, steps: Steps) -> State:
        y, given, after = steps.y[..., self.target], self._given(steps), State()
        total = torch.zeros_like(y)
        closed = unknown = total > 0
        if self.closures:
            after, closed = self.closures.advance(state, y, given)
        if self._names:
            remembered, unknown = self._remembered(state, steps, given)
            after, given = after | remembered, self._with_columns(given, remembered["recent"])
        for term, coefficients in zip(self.terms, self._coefficients(given), strict=True):
            total = total + _effect(term.columns(given), coefficients)
        restoration = self._restoration(total, 0 * total, closed, given)
        return after | {"factors": restoration.factors, "amounts": restoration.amounts.masked_fill(unknown, torch.nan)}

    def _remembered(self, state: State, steps: Steps, given: Given) -> tuple[State, Tensor]:
        """The covariates' histories after some steps, and at which of those a covariate turned wild."""
        values, shifts = self._values(given), state["shifts"]
        if possibly(given.series == 0) and self.coding.series:
            shifts = self._shifts(shifts, values, given.series)
            values = values - shifts[:, 1:, : len(self._names)]
        wild, turned = state["wild"], torch.zeros_like(values[..., 0], dtype=torch.bool)
        far = self._wild(values)
        if possibly(far | values.isnan() | (wild > 0)):
            missing = torch.stack([steps.columns[name].isnan() for name in self._names], dim=2)
            far = far | (values.isnan() & ~missing)
            wild = fill_forward(wild, far.double().masked_fill(missing, torch.nan))
            turned = (wild[:, 1:] > wild[:, :-1]).double().sum(dim=2) > 0
            values = fill_forward(state["recent"][:, -1:], values.masked_fill(far, torch.nan))[:, 1:]
        return {"recent": torch.cat([state["recent"], values], dim=1), "wild": wild, "shifts": shifts}, turned

    def restoration(self, state: State, ahead: Steps, like: Tensor) -> Restoration:
        """That of the steps ahead, in the `(batch, horizon)` shape of `like`."""
        given, zeros = self._given(ahead), torch.zeros_like(like)
        closed = self.closures.ahead(state, given, self._on(self.closures.terms)) if self.closures else zeros > 0
        total, error = self._effects_ahead(state, given, zeros) if self.terms else (zeros, zeros)
        return self._restoration(total, error, closed, given)

    def _restoration(self, total: Tensor, error: Tensor, closed: Tensor, given: Given) -> Restoration:
        opened = (~closed).double()
        if self.multiplicative:
            return Restoration(opened * total.clamp(-LARGEST_LOG, LARGEST_LOG).exp(), 0 * total, error, 0 * error)
        units = of_series(self.units, given.series)[:, None]
        return Restoration(opened, total * units, 0 * error, error * units)

    def predict(self, state: State, ahead: Steps) -> Distribution:
        """What the effects make of an adjusted value of 1."""
        times = next(each for each in (ahead.clock, *ahead.columns.values()) if each is not None and each.dim() == 2)
        factors, amounts, relative_errors, errors = self.restoration(state, ahead, torch.zeros_like(times).double())
        return Distribution.normal(((1 + amounts) * factors)[:, None], ((relative_errors + errors) * factors)[:, None])

    def _effects_ahead(self, state: State, given: Given, zeros: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of the effects, and its standard error, which takes in half of any beyond the usual range."""
        on = torch.from_numpy(self._on(self.terms)).double()
        variances = (of_series(self._own_variances, given.series) * on).T.split(self._sizes)
        given, usual = self._covariates_ahead(state, given) if self._names else (given, None)
        total = variance = beyond = rise = zeros
        for term, coefficients, own in zip(self.terms, self._coefficients(given, on), variances, strict=True):
            columns = term.columns(given)
            total = total + _effect(columns, coefficients)
            if possibly(own > 0):
                variance = variance + _effect(columns.square(), own)
            if usual and isinstance(term, Curve):
                extra = _effect(columns - term.columns(usual), coefficients)
                beyond = beyond + extra
                if self.multiplicative and not self.measures[term.name].logarithmic:
                    rise = rise + extra
        if usual:  # out there a factor rises along a straight line, and not exponentially
            rise = rise.clamp(min=0)
            total, variance = total - rise + rise.log1p(), variance + beyond.square() / 4
        return total, variance.sqrt()

    def _covariates_ahead(self, state: State, given: Given) -> tuple[Given, Given | None]:
        """The steps with their covariates, and the same with the numbers held within their usual range, if any is not.

        A wild value acts, unless such values have meant nothing, or have come to stay and are part of the level.
        """
        values, recent = self._values(given) - state["shifts"][..., : len(self._names)], state["recent"]
        measures = [self.measures.get(name) for name in self._names]
        low, high = _ends([(measure.low, measure.high) if measure else _ANY_CODE for measure in measures])
        if not possibly(~((values >= low) & (values <= high))):
            return self._with_columns(given, torch.cat([recent, values], dim=1)), None
        mistakes = torch.tensor([bool(measure and measure.mistakes) for measure in measures])
        ignored = values.isnan() | (self._wild(values) & (mistakes | (state["wild"] > 0)))
        values = torch.where(ignored, recent[:, -1:], values)
        pairs = zip(measures, values.unbind(2), strict=True)
        flattened = torch.stack([measure.flattened(column) if measure else column for measure, column in pairs], dim=2)
        usual = values.maximum(low).minimum(high)
        first, second = (self._with_columns(given, torch.cat([recent, each], dim=1)) for each in (flattened, usual))
        return first, second

    def _on(self, terms: tuple[Term, ...]) -> np.ndarray:
        """Which of their columns `without` has left on."""
        return np.array(
            [
                not (
                    reach(term) and part in self.columns_off if isinstance(term, Covariate) else part in self.parts_off
                )
                for term in terms
                for part in term.parts
            ],
            bool,
        )

    def _coefficients(self, given: Given, on: Tensor | float = 1.0) -> tuple[Tensor, ...]:
        """`(columns, batch)`: those of each term."""
        return (of_series(self.coefficients, given.series) * on).T.split(self._sizes) if self.terms else ()

    def _given(self, steps: Steps) -> Given:
        """With the covariates as they came."""
        series, coding = steps.series, self.coding
        if series is None or not coding.series:
            series = torch.zeros(steps.y.shape[0], dtype=torch.int64)
        codes = known(steps.columns[self.reads.static[0]]).long() if self.reads.static else series
        calendars = of_series(coding.calendars, codes) if self.reads.clock else series
        clock = steps.clock
        if clock is not None and not possibly(clock != clock[:1]):
            clock = clock[:1]
        return Given(lambda name, *_: steps.columns[name], clock, series, calendars)  # type: ignore[arg-type]

    def _with_columns(self, given: Given, values: Tensor) -> Given:
        """With the covariates from `(batch, time, covariates)` values, which begin with the recent ones."""

        def column(name: str, lag: int, window: int) -> Tensor:
            own = values[:, : -lag or None, self._names.index(name)]
            if window > 1:
                totals = torch.cat([0 * own[:, :1], own.cumsum(dim=1)], dim=1)
                own = (totals[:, window:] - totals[:, :-window]) / window
            return own[:, self._memory - lag - window + 1 :]

        return given._replace(column=column)

    def _values(self, given: Given) -> Tensor:
        """`(batch, time, covariates)`: the distances of the numbers, and the codes of the labels."""
        columns = {name: given.column(name, 0, 1) for name in self._names}
        for name, column in columns.items():
            measure = self.measures.get(name)
            columns[name] = measure.distances(column, given.series) if measure else known(column)
        return torch.stack(list(columns.values())).permute(1, 2, 0)  # each covariate's values stay side by side

    def _wild(self, values: Tensor) -> Tensor:
        low, high = _ends([self.measures[name].limits if name in self.measures else _ANY_CODE for name in self._names])
        return (values < low) | (values > high)

    def _shifts(self, before: Tensor, values: Tensor, series: Tensor) -> Tensor:
        shift, settled = before.chunk(2, dim=2)
        counts = settled + (~values.isnan()).double().cumsum(dim=1)
        relative = torch.tensor([name in self.measures and self.measures[name].logarithmic for name in self._names])
        new = (series == 0)[:, None, None] & relative
        first = (counts == 1) & (settled == 0) & new
        shifts = shift + (known(values) * first.double()).cumsum(dim=1)
        return torch.cat([before, torch.cat([shifts, counts.clamp(max=1) * new], dim=2)], dim=1)


def _effect(columns: Tensor, coefficients: Tensor) -> Tensor:
    """`(batch, time)`: the sum of a term's columns, each times its `(columns, batch)` coefficients."""
    return (columns * coefficients[..., None]).sum(dim=0)


def _relative_sizes(coefficients: np.ndarray) -> np.ndarray:
    """The square of each series' coefficient, over the mean square of those in its column that are not 0."""
    squares = np.square(coefficients)
    return squares * np.count_nonzero(squares, axis=0) / squares.sum(axis=0).clip(min=1e-100)


def _ends(ranges: list[tuple[float, float]]) -> tuple[Tensor, ...]:
    return torch.tensor(ranges, dtype=torch.float64).unbind(1)
