"""The terms of a fitted regression. Each turns what is known of some steps into columns of the design matrix.

Those are `(columns, batch, time)`, with a batch of 1 if all the series have the same values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.data.clock import DAY, WEEK
from recurra.store.records import stored


class Given(NamedTuple):
    """What is known of `(batch, time)` steps.

    Attributes:
        column: Gives a covariate by its name, as it was some steps before, and as its mean over a window of steps up to
            then. A label is its code, and a number is what its `Measure` makes of it.
        clock: It has a single row if all the series have the same times.
        series: `(batch,)` numbers from 1, or 0 for a series that the model was not fitted on.
        calendars: `(batch,)`: which set of holidays each series has.
    """

    column: Callable[[str, int, int], Tensor]
    clock: Tensor
    series: Tensor
    calendars: Tensor


def of_series(table: np.ndarray, series: Tensor) -> Tensor:
    """The rows of these series in a table that has one for each, or a single one for all."""
    return torch.from_numpy(table)[series if len(table) > 1 else 0 * series]


def _by_column(settings: tuple[float, ...]) -> Tensor:
    return torch.tensor(settings, dtype=torch.float64)[:, None, None]


@stored("regression.curve")
@dataclass(frozen=True)
class Curve:
    """A numeric covariate: a straight line if there are no `knots`, and otherwise a bend outward at each of them.

    Attributes:
        lag, window: It is the mean of `window` steps, of which the last lies `lag` steps back.
        flag: Whether the covariate is only on or off, and no quantity.
    """

    name: str
    lag: int = 0
    window: int = 1
    knots: tuple[float, ...] = ()
    flag: bool = False

    @property
    def parts(self) -> list[str]:
        """What each column describes."""
        return [self.name] * max(1, len(self.knots))

    def columns(self, given: Given) -> Tensor:
        values = given.column(self.name, self.lag, self.window)[None]
        if not self.knots:
            return values
        knots = _by_column(self.knots)
        return ((values - knots) * (1 - 2 * (knots < 0).double())).clamp(min=0)


@stored("regression.indicators")
@dataclass(frozen=True)
class Indicators:
    """Whether a covariate has each of some values, which are codes if it holds labels.

    Attributes:
        usual: The label that the others are compared with, if any. It has no effect, and neither has an unknown one.
    """

    name: str
    lag: int
    values: tuple[float, ...]
    usual: float = -1.0

    @property
    def parts(self) -> list[str]:
        return [self.name] * len(self.values)

    def columns(self, given: Given) -> Tensor:
        values, column = _by_column(self.values), given.column(self.name, self.lag, 1)
        return (column == values).double() - ((values == self.usual) & (column > 0)).double()


@stored("regression.harmonics")
@dataclass(frozen=True)
class Harmonics:
    """Waves of a `period` on the clock. A positive one of the `orders` is a sine, and a negative one a cosine."""

    name: str
    period: float
    orders: tuple[int, ...]

    @property
    def parts(self) -> list[str]:
        return [self.name] * len(self.orders)

    def columns(self, given: Given) -> Tensor:
        orders = _by_column(self.orders)
        turns = given.clock.double() * (orders / self.period) + (orders < 0).double() / 4
        return (2 * math.pi * (turns - turns.floor())).sin()


@stored("regression.phases")
@dataclass(frozen=True)
class Phases:
    """Single steps of a cycle, for a peak that is too sharp for waves. `period` and `width` are spans of the clock."""

    name: str
    period: int
    width: int
    phases: tuple[int, ...]

    @property
    def parts(self) -> list[str]:
        return [self.name] * len(self.phases)

    def columns(self, given: Given) -> Tensor:
        return ((given.clock % self.period // self.width).double() == _by_column(self.phases)).double()


def slots_of_week(clock: Tensor, count: int) -> Tensor:
    """Which of `count` equal parts of the week each time lies in."""
    return clock % WEEK // (WEEK // count)


@stored("regression.days")
@dataclass(frozen=True)
class MarkedDays:
    """Days of the calendar, looked up in a table that reaches far to both sides of the data.

    Attributes:
        first: The table's first day, counted from 1970.
        patterns: `(columns, patterns)`: the distinct rows of the design matrix.
        table: `(calendars, days)`: the pattern of a step that has that date. The first and last are all zeros.
        profile: `(series, slots of the week)`: what the columns are multiplied by, if anything.
    """

    parts: list[str]
    first: int
    patterns: np.ndarray
    table: np.ndarray
    profile: np.ndarray | None = None

    def columns(self, given: Given) -> Tensor:
        calendars, length = self.table.shape
        days = (given.clock // DAY - self.first).clamp(0, length - 1)
        if calendars > 1:
            days = days + length * given.calendars[:, None]
        marks = torch.from_numpy(self.patterns)[:, torch.from_numpy(self.table.ravel())[days].long()]
        if self.profile is None:
            return marks
        rows, slots = self.profile.shape
        positions = slots_of_week(given.clock, slots) + slots * (rows > 1) * given.series[:, None]
        return marks * torch.from_numpy(self.profile.ravel())[positions]


@stored("regression.events")
@dataclass(frozen=True)
class EventSpans:
    """The user's own events, with a column for each name, or for a step before or after it.

    Attributes:
        spans: `(audiences, occasions, 3)`: the first and last time of each on the clock, and its column.
        audiences: `(series,)`: which row of `spans` concerns each series.
    """

    parts: list[str]
    spans: np.ndarray
    audiences: np.ndarray

    def columns(self, given: Given) -> Tensor:
        spans = torch.from_numpy(self.spans)
        if len(spans) > 1:
            spans = spans[of_series(self.audiences, given.series)]
        first, last, column = spans.unbind(2)
        within = (first[:, None] <= given.clock[..., None]) & (given.clock[..., None] <= last[:, None])
        occasions = within.double() @ (column[..., None] == torch.arange(len(self.parts))).double()
        return occasions.clamp(max=1).permute(2, 0, 1)


Covariate = Curve | Indicators
Term = Covariate | Harmonics | Phases | MarkedDays | EventSpans


def is_quantity(term: Term) -> bool:
    """Whether a term reads a numeric covariate that is no flag."""
    return isinstance(term, Curve) and not term.flag


def reach(term: Covariate) -> int:
    """How many steps back a term reads its covariate."""
    return term.lag + (term.window - 1 if isinstance(term, Curve) else 0)


def design(terms: tuple[Term, ...], given: Given) -> Tensor:
    """The `(columns, batch, time)` design matrix."""
    zeros = 0 * given.series[:, None].double()
    return torch.cat([term.columns(given) + zeros for term in terms])
