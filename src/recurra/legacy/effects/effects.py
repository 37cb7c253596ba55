"""`Effects`: a fitted regression for one target."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recurra.legacy.effects.terms import Days, Number, Term
from recurra.store.records import stored

_LARGEST_LOG = 30.0
CLOSED = -1000.0  # the coefficient of a column that marks closed steps, whose factor is exactly 0


@stored("effects")
@dataclass(frozen=True)
class Effects:
    """How the calendar and the known covariates move a target.

    Attributes:
        multiplicative: Whether the effects are logarithms of factors, and not amounts to add.
        coefficients: `(1 + series, columns)`: the pooled ones, then those of each series that has its own.
        variances: `(columns,)`: their uncertainty, as far as it widens a forecast.
    """

    terms: tuple[Term, ...]
    multiplicative: bool
    coefficients: np.ndarray
    variances: np.ndarray

    @property
    def parts(self) -> list[str]:
        """What each column describes: a covariate's name, or a cycle or the holidays."""
        return [part for term in self.terms for part in term.parts]

    @cached_property
    def closing_days(self) -> Tensor | None:
        """Which columns mark days of the calendar as closed, if any do."""
        days = [isinstance(term, Days) for term in self.terms for _ in term.parts]
        return torch.from_numpy(found) if (found := (self.coefficients[0] == CLOSED) & days).any() else None

    def design(self, known: Mapping[str, Tensor], clock: Tensor | None) -> Tensor:
        """The `(batch, time, columns)` regressors."""
        return torch.cat([term.columns(known, clock) for term in self.terms], dim=2)

    def coefficients_of(self, series: Tensor | None) -> Tensor:
        """`(batch or 1, 1, columns)`, for series that are numbered as in `Steps`."""
        table = torch.from_numpy(self.coefficients)
        return table[None] if series is None or len(self.coefficients) == 1 else table[series][:, None]

    def total(self, design: Tensor, series: Tensor | None) -> Tensor:
        """The `(batch, time)` factor or amount."""
        total = (design * self.coefficients_of(series)).sum(dim=2)
        if not self.multiplicative:
            return total
        return total.clamp(-_LARGEST_LOG, _LARGEST_LOG).exp() * (total > CLOSED / 2)

    def variance(self, design: Tensor, series: Tensor | None) -> Tensor:
        """The `(batch, time)` uncertainty of the sum. Half of an effect beyond the range of training is in doubt."""
        variance, column = design.square() @ torch.from_numpy(self.variances), 0
        for term in self.terms:
            if isinstance(term, Number):
                share = design[..., column] + term.centre
                beyond = (share - share.clamp(0, 1)) * self.coefficients_of(series)[..., column]
                variance = variance + beyond.square() / 4
            column += len(term.parts)
        return variance
