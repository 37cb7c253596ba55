"""Takes the data that the regression and its searches work on from a panel, some series at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recurra.forecasting.predictors.base import Steps
from recurra.forecasting.predictors.effects.regression import Sample
from recurra.forecasting.predictors.effects.terms import LAGS, Term, earlier
from recurra.forecasting.predictors.steps import PanelSteps

POOLED_ROWS = 60_000  # to fit the pooled coefficients on; more would change little and take longer
ALWAYS = 0.98  # the share of the closed steps that must be 0
_FEWEST_SEASONS = 4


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


class Blocks:
    """Those of one target, with the last `lengths` steps of each series, whose own season has `period` steps.

    Attributes:
        closures: The terms that mark closed steps, once those are known.
    """

    def __init__(self, source: PanelSteps, target: int, lengths: np.ndarray, period: int) -> None:
        self.source, self.panel, self.target = source, source.panel, target
        self.lengths, self.period, self.closures = lengths, period, list[Term]()

    def spaced(self, rows: int) -> np.ndarray:
        """Evenly spaced series with about this many rows in all, the longest among them."""
        count = int(np.clip(rows // self.lengths.max(), 8, len(self.panel)))
        return np.unique(np.r_[np.linspace(0, len(self.panel) - 1, count).round().astype(int), self.lengths.argmax()])

    def others(self, series: np.ndarray) -> Iterator[Block]:
        """The `open` steps of all but these series."""
        rest = np.setdiff1d(np.arange(len(self.panel)), series)
        rest = rest[self.lengths[rest].argsort()]
        parts = np.unique(np.cumsum(self.lengths[rest]) // POOLED_ROWS, return_index=True)[1]
        return (self.open(np.sort(part)) for part in np.split(rest, parts[1:]) if len(part))

    def open(self, series: np.ndarray) -> Block:
        """The steps of these series, with those at which they are closed as missing."""
        block = self.whole(series)
        y = block.y.masked_fill(block.marked(self.closures), torch.nan)
        return block._replace(y=y.masked_fill(closed_phases(y, self.period), torch.nan))

    def whole(self, series: np.ndarray) -> Block:
        """The same with the closed steps."""
        lengths = self.lengths[series]
        steps = self.source.at(series, self.panel.lengths[series] - lengths, int(lengths.max()))
        unknown = {earlier(name): steps.y.new_full((len(series), LAGS), torch.nan) for name in steps.columns}
        return Block(series, steps._replace(columns=steps.columns | unknown), steps.y[..., self.target])

    def sample(self, block: Block, multiplicative: bool) -> Sample:
        """A block as the regression takes it."""
        y, count = block.y, block.seen.sum(dim=1, keepdim=True).clamp(min=1)
        zeros, mean = (y == 0).sum(dim=1, keepdim=True) / count, y.nansum(dim=1, keepdim=True) / count + 1e-100
        sparse = zeros > 0.3
        if multiplicative:  # among many zeros, the value over its mean stands in for the logarithm
            y = torch.where(sparse, y / mean, (y.clamp(min=0) + self.shift(block)).log())
        return Sample(y, sparse, self.period, self.slots(block))

    def slots(self, block: Block) -> Tensor:
        """Those of `Sample`."""
        positions = np.arange(block.y.shape[1]) + (self.panel.lengths - self.lengths)[block.series, None]
        slots = pd.factorize(self.panel.units(block.series[:, None], positions).ravel())[0]
        return torch.from_numpy(slots).view_as(block.y)

    @staticmethod
    def shift(block: Block) -> Tensor:
        """What is added before the logarithm: next to nothing, or more the more zeros there are."""
        count = block.seen.sum(dim=1, keepdim=True).clamp(min=1)
        mean, zeros = block.y.nansum(dim=1, keepdim=True) / count, (block.y == 0).sum(dim=1, keepdim=True) / count
        return mean.abs() * (0.01 + zeros) + 1e-100


def by_phase(x: Tensor, period: int) -> Tensor:
    """For each of `(series, time)` steps, the sum over those of its series that share its phase."""
    phases = torch.arange(x.shape[1]) % period
    return x.new_zeros(len(x), period).index_add_(1, phases, x)[:, phases]


def closed_phases(y: Tensor, period: int) -> Tensor:
    """Whether each step is in a phase at which its series is always 0, as on Sundays, while it seldom is otherwise."""
    zero, seen = (y == 0).double(), (~y.isnan()).double()
    counts = by_phase(seen, period)
    closed = (by_phase(zero, period) >= ALWAYS * counts) & (counts >= _FEWEST_SEASONS)
    return closed & ((zero * ~closed).sum(dim=1, keepdim=True) < 0.2 * (seen * ~closed).sum(dim=1, keepdim=True))
