"""`Block`: the data that the regression and its searches work on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recurra.forecasting.predictors.base import Steps
from recurra.forecasting.predictors.effects.terms import Term


class Block(NamedTuple):
    """The latest steps of some series, with the values of one target as `(series, time)`."""

    series: np.ndarray
    steps: Steps
    y: Tensor

    def design(self, terms: Sequence[Term]) -> Tensor:
        return torch.cat([term.columns(self.steps.columns, self.steps.clock) for term in terms], dim=2).mT.contiguous()

    def marked(self, terms: Sequence[Term]) -> Tensor:
        """Whether any column of the terms is set at each step."""
        return self.design(terms).any(dim=1) if terms else torch.zeros_like(self.seen)

    @property
    def seen(self) -> Tensor:
        return ~self.y.isnan()
