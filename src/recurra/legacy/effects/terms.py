"""The terms of the regression. Each turns steps into some columns of its design matrix."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recurra.data.clock import DAY, HOUR
from recurra.store.records import stored

LAGS = 3  # the steps for which a covariate may go on acting


@stored("effect.number")
@dataclass(frozen=True)
class Number:
    """A numeric covariate: a straight line, and a bend at each knot.

    The line goes on for one whole range beyond the values of training. Further out it flattens to a logarithm.

    Attributes:
        logarithmic: Whether the logarithm of the values is taken first, which makes an effect an elasticity.
        low, width: Where the values of training start, and how far they reach.
        centre, knots: As shares of that range. The centre has no effect, and stands in for a missing value.
    """

    name: str
    logarithmic: bool
    low: float
    width: float
    centre: float
    knots: tuple[float, ...]

    @property
    def parts(self) -> list[str]:
        """What each column describes."""
        return [self.name] * (1 + len(self.knots))

    @property
    def familiar(self) -> tuple[float, float]:
        """The range of training and as much again to each side, in the column's own units."""
        ends = self.low - self.width, self.low + 2 * self.width
        return (math.exp(ends[0]), math.exp(ends[1])) if self.logarithmic else ends

    def share(self, values: Tensor) -> Tensor:
        """Where the values lie in the range of training, which is 0 to 1."""
        values = values.clamp(min=math.exp(self.low) / 100).log() if self.logarithmic else values
        share = ((values - self.low) / self.width).nan_to_num(self.centre)
        near = share.clamp(-1, 2)
        return near + (share - near).sign() * (share - near).abs().log1p()

    def columns(self, known: Mapping[str, Tensor], clock: Tensor | None) -> Tensor:
        share = self.share(known[self.name])[..., None]
        knots = torch.tensor(self.knots, dtype=torch.float64)
        bends = (share - knots).abs() - (self.centre - knots).abs()
        return torch.cat([share - self.centre, bends], dim=-1)


@stored("effect.labels")
@dataclass(frozen=True)
class Labels:
    """A categorical covariate: a column for each of these codes. Any other counts as the commonest label."""

    name: str
    codes: tuple[int, ...]

    @property
    def parts(self) -> list[str]:
        return [self.name] * len(self.codes)

    def columns(self, known: Mapping[str, Tensor], clock: Tensor | None) -> Tensor:
        return (known[self.name][..., None] == torch.tensor(self.codes, dtype=torch.float64)).double()


@stored("effect.flag")
@dataclass(frozen=True)
class Flag:
    """Whether a covariate has one value, which is a code if it holds labels."""

    name: str
    value: float

    @property
    def parts(self) -> list[str]:
        return [self.name]

    def columns(self, known: Mapping[str, Tensor], clock: Tensor | None) -> Tensor:
        return (known[self.name][..., None] == torch.tensor([self.value], dtype=torch.float64)).double()


@stored("effect.lagged")
@dataclass(frozen=True)
class Lagged:
    """A covariate as it was some steps before, as when sales dip after a promotion."""

    term: Number | Labels
    lag: int

    @property
    def name(self) -> str:
        return self.term.name

    @property
    def parts(self) -> list[str]:
        return self.term.parts

    def columns(self, known: Mapping[str, Tensor], clock: Tensor | None) -> Tensor:
        """`known` holds the `LAGS` values before the first step too, under the name that `earlier` gives."""
        values = torch.cat([known[earlier(self.name)], known[self.name]], dim=1)
        return self.term.columns({self.name: values[:, LAGS - self.lag : -self.lag]}, clock)


def earlier(name: str) -> str:
    """A name that no column has."""
    return f"{name}\0earlier"


@stored("effect.waves")
@dataclass(frozen=True)
class Waves:
    """A smooth cycle: a sine and a cosine for each harmonic of a period, which is in the units of the clock."""

    name: str
    period: float
    harmonics: tuple[float, ...]

    @property
    def parts(self) -> list[str]:
        return [self.name] * (2 * len(self.harmonics))

    def columns(self, known: Mapping[str, Tensor], clock: Tensor | None) -> Tensor:
        assert clock is not None
        rates = torch.tensor([2 * math.pi * harmonic / self.period for harmonic in self.harmonics], dtype=torch.float64)
        angles = clock.double()[..., None] * rates
        return torch.cat([angles.sin(), angles.cos()], dim=-1)


@stored("effect.days")
@dataclass(frozen=True)
class Days:
    """Holidays and other days of the calendar, looked up in a table that reaches far to both sides of the data.

    Attributes:
        first: The table's first day, counted from 1970.
        patterns: `(patterns, columns)`: the distinct rows of the design matrix. The first is all zeros.
        table: For each day, the pattern of a step that has that date. The first and last day have the first pattern.
    """

    parts: list[str]
    first: int
    patterns: np.ndarray
    table: np.ndarray

    def columns(self, known: Mapping[str, Tensor], clock: Tensor | None) -> Tensor:
        assert clock is not None
        days = (clock // DAY - self.first).clamp(0, len(self.table) - 1)
        return torch.from_numpy(self.patterns)[torch.from_numpy(self.table)[days].long()]


@stored("effect.hours")
@dataclass(frozen=True)
class HoursOfDays:
    """Some days, with a column for each of their hours, since a holiday changes the day and not the night."""

    days: Days

    @property
    def parts(self) -> list[str]:
        return self.days.parts * 24

    def columns(self, known: Mapping[str, Tensor], clock: Tensor | None) -> Tensor:
        assert clock is not None
        return self.days.columns(known, clock) * (clock[..., None] % DAY // HOUR == torch.arange(24)).double()


Covariate = Number | Labels | Flag | Lagged
Term = Covariate | Waves | Days | HoursOfDays
